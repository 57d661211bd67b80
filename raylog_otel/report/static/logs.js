// The logs of a job: which records are shown, which one is current, and the keys that move it.

/** An item is a record, or a stretch of them that was left out or not read. Each has a line. */
function logItems({ records, writers, left_out, unread }) {
  const lines = records.map(([line, time, writer, body]) => ({
    line,
    time,
    writer: writers[writer],
    body,
  }));
  const lineBefore = (time) => lines[countWhile(lines, (item) => item.time <= time) - 1]?.line ?? 0;
  const omissions = [
    ...left_out.map((omission) => ({ line: omission.first, omission })),
    ...unread.map((omission) => ({ line: lineBefore(omission.since) + 0.5, omission })),
  ];
  return omissions.length ? [...lines, ...omissions].sort((a, b) => a.line - b.line) : lines;
}

/** The index of the last item at or before a line. */
const indexOfLine = (items, line) =>
  Math.max(countWhile(items, (item) => item.line <= line) - 1, 0);

const WIDEST_NAME = 22;

class Logs {
  #items = logItems(report);
  #shown = [];
  #current = null;
  #open = new Set();
  #pattern = null;
  #scroller = byId("log");
  #filters = new LogFilters(byId("filters"), report.writers);
  #list = new VirtualList(this.#scroller, (index) => this.#row(index));
  #hasManyDays = new Set([report.timeline.start, report.timeline.end].map(date)).size > 1;

  constructor() {
    this.#fitColumns();
    this.#scroller.onkeydown = (event) => this.#onKey(event);
    byId("filters").oninput = () => this.filter(this.#filters.values);
    byId("filters").onkeydown = (event) => {
      if (event.key === "Enter" && event.target.name === "q") this.#focus();
    };
    addEventListener("hashchange", () => this.followAddress());
    addEventListener("click", (event) => this.#onLinkToLine(event));
    this.#apply({});
    // So that the page does not shrink under the reader, who filters it.
    this.#scroller.style.minHeight = `min(${this.#scroller.offsetHeight}px, var(--most-height))`;
  }

  /** Shows what these filters keep, and stays at the current line if that is among it. */
  filter(values) {
    this.#apply(values);
    if (!this.#shown.includes(this.#current)) this.#current = null;
    else this.#list.scrollTo(this.#currentIndex, { withContext: true });
    history.replaceState(null, "", this.#address);
  }

  /** Scrolls the list, and leaves the page and the current line as they are. */
  startAt(line) {
    if (line) this.#list.scrollTo(indexOfLine(this.#shown, line), { withContext: true });
  }

  showLane(node, lane) {
    const { origin } = this.#filters.values;
    this.filter({ node, lane, origin });
    this.#reveal();
  }

  /** Leads to a line, and lifts the filters that hide it. The browser's Back undoes that. */
  jumpTo(line) {
    this.#goTo(line);
    history.pushState(null, "", this.#address);
  }

  get #currentIndex() {
    return this.#current ? indexOfLine(this.#shown, this.#current.line) : -1;
  }

  /** As in `#L120&lane=rank+1`. */
  get #address() {
    const filters = `${new URLSearchParams(this.#filters.values)}`;
    return `#${[this.#current && `L${this.#current.line}`, filters].filter(Boolean).join("&")}`;
  }

  followAddress() {
    if (byId(location.hash.slice(1))) return; // A section, to which the browser scrolls.
    const values = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    const line = location.hash.match(/^#L(\d+)/)?.[1];
    if (!line && !this.#current && !Object.keys({ ...values, ...this.#filters.values }).length)
      return;
    this.#current = null;
    this.#apply(values);
    if (line) this.#goTo(Number(line));
    else if (Object.keys(values).length) this.#reveal();
  }

  #onLinkToLine(event) {
    const line = event.target.closest("a")?.hash.match(/^#L(\d+)$/)?.[1];
    if (!line || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (!this.#scroller.contains(event.target)) this.jumpTo(Number(line));
  }

  #goTo(line) {
    const item = this.#items[indexOfLine(this.#items, line)];
    if (!item) return;
    this.#current = item;
    this.#open.add(item);
    this.#apply(
      item.omission ? this.#filters.values : this.#filters.admitting(item.writer, item.body),
    );
    this.#list.scrollTo(this.#currentIndex, { withContext: true });
    this.#reveal();
  }

  #reveal() {
    byId("logs").scrollIntoView({ block: "nearest" });
    this.#focus();
  }

  #focus() {
    this.#scroller.focus({ preventScroll: true });
  }

  #apply(values) {
    this.#filters.values = values;
    const writers = new Set(report.writers.filter(this.#filters.fits));
    const pattern = (this.#pattern = this.#filters.pattern);
    const fits = ({ writer, body }) => writers.has(writer) && (!pattern || pattern.test(body));
    this.#shown = this.#items.filter((item) => item.omission || fits(item));
    this.#list.reset(this.#shown.length, this.#noLines());
    const count = this.#shown.length - report.left_out.length - report.unread.length;
    const all = counted(report.records.length, "record");
    fill(
      byId("count"),
      count === report.records.length ? all : `${number(count)} of ${all}`,
      Object.keys(this.#filters.values).length > 0 &&
        button(".quiet", () => this.#clear(), "Reset filters"),
    );
  }

  #clear() {
    this.filter({});
    this.#focus();
  }

  #noLines() {
    if (!this.#items.length) return el("p.empty", "No record of this job was found.");
    const { values } = this.#filters;
    const widen = button(
      "",
      () => this.filter({ ...values, origin: "all" }),
      "Look in all origins",
    );
    return el("p.empty", "No record fits.", values.origin !== "all" && widen);
  }

  #fitColumns() {
    const style = this.#scroller.style;
    style.setProperty("--time-width", this.#hasManyDays ? "18ch" : "12ch");
    for (const key of ["node", "name"]) {
      const longest = greatest([0, ...report.writers.map((writer) => writer[key].length)]);
      style.setProperty(`--${key}-width`, `${Math.min(longest, WIDEST_NAME)}ch`);
    }
  }

  #row(index) {
    const [previous, item] = [this.#shown[index - 1], this.#shown[index]];
    const row = item.omission ? this.#omissionRow(item.omission) : this.#recordRow(item);
    row.classList.toggle(
      "continues",
      Boolean(item.writer) && previous?.writer === item.writer && previous?.time === item.time,
    );
    row.dataset.line = item.line;
    row.ariaCurrent = item === this.#current || null;
    return row;
  }

  #omissionRow({ count, since, until }) {
    const when = `${dateTime(since)} to ${dateTime(until)}`;
    return el(
      "div.omission",
      count ? `${counted(count, "record")} left out, from ${when}` : `Not read: ${when}`,
    );
  }

  #recordRow(item) {
    const { line, time, writer, body } = item;
    const evidence = report.evidence_lines.indexOf(line);
    const text = logText(body, {
      isTraceback: writer.is_traceback,
      isOpen: this.#open.has(item),
      pattern: this.#pattern,
      onToggle: () => this.#toggle(item),
    });
    const when = `${this.#hasManyDays ? `${shortDate(time)} ` : ""}${exactClock(time)}`;
    return el(
      `div.record.${levelTone(writer.level)}.${writer.origin === "ray" ? "of-ray" : ""}`,
      { onclick: (event) => this.#onClick(event, item) },
      el("span.gutter", evidence >= 0 && evidenceNumber(evidence)),
      el("a.time", { href: `#L${line}`, tabindex: -1, title: `Link to line ${line}` }, when),
      el("span.node", { title: writer.node }, shortened(writer.node, WIDEST_NAME)),
      el(
        "span.writer",
        { title: `${writer.name}\n${writer.file}` },
        shortened(writer.name, WIDEST_NAME),
      ),
      el("span.level", writer.level),
      el("span.text", text),
    );
  }

  #onClick(event, item) {
    if (event.target.closest("button") || !getSelection().isCollapsed) return;
    this.#select(item);
    if (event.target.closest("a") && !(event.ctrlKey || event.metaKey)) this.#copyLink();
  }

  #select(item) {
    this.#list.row(this.#currentIndex)?.removeAttribute("aria-current");
    this.#current = item;
    this.#list.row(this.#currentIndex)?.setAttribute("aria-current", true);
    history.replaceState(null, "", this.#address);
  }

  #toggle(item) {
    if (!this.#open.delete(item)) this.#open.add(item);
    this.#select(item);
    this.#list.redraw(this.#currentIndex);
  }

  #copyLink() {
    copy(new URL(this.#address, location).href);
  }

  /** To the next item that passes a test, from the current one or else from those in sight. */
  #move(direction, test = () => true) {
    const isAtHand = this.#list.row(this.#currentIndex); // The reader may have scrolled far away.
    let index = isAtHand ? this.#currentIndex + direction : this.#list.firstInSight;
    while (this.#shown[index] && !test(this.#shown[index])) index += direction;
    this.#moveTo(index);
  }

  #moveTo(index) {
    if (!this.#shown[index]) return;
    this.#select(this.#shown[index]);
    this.#list.scrollTo(index);
  }

  #onKey(event) {
    const isError = (item) => item.writer && levelTone(item.writer.level) === "bad";
    if (event.target.closest(".empty")) return; // Enter is for its button.
    actOnKey(event, {
      j: () => this.#move(1),
      k: () => this.#move(-1),
      ArrowDown: () => this.#move(1),
      ArrowUp: () => this.#move(-1),
      e: () => this.#move(1, isError),
      E: () => this.#move(-1, isError),
      Home: () => this.#moveTo(0),
      End: () => this.#moveTo(this.#shown.length - 1),
      Enter: () => this.#current && this.#toggle(this.#current),
      c: () => this.#current && this.#copyLink(),
      Escape: () => this.#clear(),
    });
  }
}
