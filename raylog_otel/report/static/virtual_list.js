// A scrolling list that has elements only for the rows in sight. Rows may have any height.

const BLOCK_ROWS = 25;
const OVERSCAN_PX = 400;

/** Rows come in blocks. One out of sight is an empty element of its last or estimated height. */
class VirtualList {
  #scroller;
  #renderRow;
  #count = 0;
  #blocks = [];
  #filled = new Set();

  constructor(scroller, renderRow) {
    this.#scroller = scroller;
    this.#renderRow = renderRow;
    scroller.addEventListener("scroll", () => this.#update(), { passive: true });
    new ResizeObserver(() => this.#update()).observe(scroller);
  }

  /** Starts again from the top. `empty` is shown in place of no rows. */
  reset(count, empty) {
    const rowHeight = parseFloat(getComputedStyle(this.#scroller).getPropertyValue("--row-height"));
    this.#count = count;
    this.#filled.clear();
    this.#blocks = Array.from({ length: Math.ceil(count / BLOCK_ROWS) }, (_, block) => {
      const rows = Math.min(BLOCK_ROWS, count - block * BLOCK_ROWS);
      return el("div.block", { style: { height: `${rows * rowHeight}px` } });
    });
    fill(this.#scroller, count ? this.#blocks : empty);
    this.#scroller.scrollTop = 0;
    this.#update();
  }

  /** The element of a row, if it has one now. */
  row(index) {
    return this.#blocks[Math.floor(index / BLOCK_ROWS)]?.children[index % BLOCK_ROWS];
  }

  redraw(index) {
    const row = this.row(index);
    if (!row) return;
    this.#keepFocusOutOf(row);
    row.replaceWith(this.#renderRow(index));
    this.#update();
  }

  /** Scrolls as little as shows the row, or with `withContext` puts it in the upper half. */
  scrollTo(index, { withContext = false } = {}) {
    const scroller = this.#scroller;
    // The second time, its neighbours have their true heights.
    for (let time = 0; time < 2; time++) {
      this.#fill(Math.floor(index / BLOCK_ROWS));
      const row = this.row(index).getBoundingClientRect();
      const top = scroller.scrollTop + row.top - scroller.getBoundingClientRect().top;
      const slack = Math.max(scroller.clientHeight - row.height, 0);
      const nearest = Math.min(Math.max(scroller.scrollTop, top - slack), top);
      scroller.scrollTop = withContext ? top - slack * 0.35 : nearest;
      this.#update();
    }
  }

  /** The index of the row at the top of the view. */
  get firstInSight() {
    const block = this.#blockAt(this.#scroller.scrollTop);
    const top = this.#scroller.getBoundingClientRect().top;
    const rows = [...(this.#blocks[block]?.children ?? [])];
    const found = rows.findIndex((row) => row.getBoundingClientRect().bottom > top + 1);
    return block * BLOCK_ROWS + Math.max(found, 0);
  }

  #update() {
    if (!this.#count) return;
    const scroller = this.#scroller;
    const bottom = () => scroller.scrollTop + scroller.clientHeight;
    const isAtEnd = scroller.scrollTop > 0 && bottom() >= scroller.scrollHeight - 1;
    const inSight = this.#blocksBetween(scroller.scrollTop, bottom());
    const wanted = this.#blocksBetween(scroller.scrollTop - OVERSCAN_PX, bottom() + OVERSCAN_PX);
    // What the reader sees must stay in place while the blocks above it get their true heights.
    const anchor = this.#blocks[inSight.find((block) => this.#filled.has(block)) ?? inSight[0]];
    const [anchorTop, scrollTop] = [anchor.offsetTop, scroller.scrollTop];
    const unwanted = [...this.#filled].filter((block) => !wanted.includes(block));
    const added = wanted.filter((block) => !this.#filled.has(block));
    // All are measured first, since a measurement after a change lays out the whole list again.
    const heights = unwanted.map((block) => this.#blocks[block].getBoundingClientRect().height);
    unwanted.forEach((block, at) => this.#empty(block, heights[at]));
    added.forEach((block) => this.#fill(block));
    if (!added.length) return;
    const moved = anchor.offsetTop - anchorTop;
    if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
    else if (moved) scroller.scrollTop = scrollTop + moved;
  }

  #blocksBetween(top, bottom) {
    const first = this.#blockAt(top);
    return Array.from({ length: this.#blockAt(bottom) - first + 1 }, (_, at) => first + at);
  }

  #blockAt(top) {
    return Math.max(countWhile(this.#blocks, (block) => block.offsetTop <= top) - 1, 0);
  }

  #fill(block) {
    if (this.#filled.has(block)) return;
    const first = block * BLOCK_ROWS;
    const length = Math.min(BLOCK_ROWS, this.#count - first);
    fill(
      this.#blocks[block],
      Array.from({ length }, (_, at) => this.#renderRow(first + at)),
    );
    this.#blocks[block].style.height = "";
    this.#filled.add(block);
  }

  #empty(block, height) {
    const element = this.#blocks[block];
    this.#keepFocusOutOf(element);
    element.style.height = `${height}px`;
    fill(element);
    this.#filled.delete(block);
  }

  /** The focus would otherwise fall back to the start of the page with its element. */
  #keepFocusOutOf(element) {
    if (element.contains(document.activeElement)) this.#scroller.focus({ preventScroll: true });
  }
}

/** How many of the first items pass a test, which none passes after one has failed. */
function countWhile(items, test) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(items[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}
