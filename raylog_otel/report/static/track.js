// The marks of one lane. A track is one stop for the Tab key, and the arrows step through it.

const SEVERITY_TONES = { 0: "", 13: "warn", 17: "bad" };
const OUTPUT_REMARKS = { "": "", warn: ", with a warning", bad: ", with an error" };
// Among marks that overlap, a pointer means an event before output, and output before a long mark.
const HANDICAPS_PX = { evidence: -7, event: -6, output: 0, setup: 9, silence: 9 };

const evidenceIndex = (mark) => report.evidence_lines.indexOf(mark.line);

function describe(mark) {
  const length = duration(mark.until - mark.since);
  if (mark.kind === "silence") return `Silent for ${length}`;
  if (mark.kind === "setup") return `${mark.label}, ${length}`;
  if (mark.kind !== "evidence") return mark.label;
  return `Evidence ${evidenceIndex(mark) + 1}${mark.label && `. ${mark.label}`}`;
}

/** Neighbours that look alike become one, which saves most elements of a busy lane. */
function joined(outputs) {
  const runs = [];
  for (const output of outputs) {
    const last = runs.at(-1);
    const isAlike = last?.tone === output.tone && last.height === output.height;
    if (isAlike && last.until === output.since) last.until = output.until;
    else runs.push({ ...output });
  }
  return runs;
}

class Track {
  #scale;
  #marks;
  #onPick;
  #index = 0;
  #pointer = el("i.pointer", { hidden: true });

  /** `onPick` gets the number of a line. */
  constructor(lane, scale, onPick) {
    this.#scale = scale;
    this.#onPick = onPick;
    const outputs = lane.output.map((output) => this.#outputMark(output));
    const unread = report.unread.map((stretch) => ({ kind: "unread", ...stretch }));
    const drawn = [...unread, ...joined(outputs), ...lane.marks].map((mark) => this.#draw(mark));
    this.#marks = [...outputs, ...lane.marks].sort((a, b) => a.since - b.since);
    this.element = el("div.track", drawn);
    if (this.#marks.length) this.#listen(`Timeline of ${lane.name} ${lane.node}`);
  }

  #outputMark([time, count, severity, line]) {
    const { step, stepStart, mostLines } = this.#scale;
    const [since, tone] = [stepStart(time), SEVERITY_TONES[severity]];
    const label = counted(count, "record") + OUTPUT_REMARKS[tone];
    const height = 0.35 + 0.1 * Math.round((4 * Math.log(count)) / Math.log(mostLines));
    return { kind: "output", since, until: since + step, time, line, label, tone, height };
  }

  #place({ since, until }) {
    const [left, right] = [since, until].map(this.#scale.share);
    return { left: percent(left), width: until > since ? percent(right - left) : "" };
  }

  #draw(mark) {
    const style = { ...this.#place(mark), height: mark.height ? percent(mark.height) : "" };
    const tone = mark.is_bad ? "bad" : (mark.tone ?? "");
    return el(`i.mark.${mark.kind}.${tone}`, { style }, this.#inscription(mark));
  }

  #inscription(mark) {
    if (mark.kind === "unread") return el("span", "Not read");
    if (mark.kind === "silence" || mark.kind === "setup") return el("span", describe(mark));
    if (mark.kind !== "evidence") return null;
    const side = this.#scale.share(mark.since) > 0.8 ? "to-the-left" : "";
    const event = mark.label && el(`b.${side}`, mark.label.split(":")[0]);
    return [evidenceNumber(evidenceIndex(mark)), event];
  }

  #listen(label) {
    this.element.append(this.#pointer);
    Object.assign(this.element, {
      role: "slider",
      tabIndex: 0,
      ariaLabel: label,
      ariaValueMin: 0,
      ariaValueNow: 0,
      ariaValueMax: this.#marks.length - 1,
      onpointermove: (event) => this.#pointAt(this.#nearest(event.clientX)),
      onpointerleave: () => this.#leave(),
      onfocus: () => this.#pointAt(this.#index),
      onblur: () => this.#leave(),
      onclick: (event) => this.#pick(this.#nearest(event.clientX)),
      onkeydown: (event) =>
        actOnKey(event, {
          ArrowLeft: () => this.#pointAt(this.#index - 1),
          ArrowRight: () => this.#pointAt(this.#index + 1),
          Home: () => this.#pointAt(0),
          End: () => this.#pointAt(Infinity),
          Enter: () => this.#pick(this.#index),
        }),
    });
  }

  #pointAt(index) {
    this.#index = Math.min(Math.max(index, 0), this.#marks.length - 1);
    const mark = this.#marks[this.#index];
    const when = dateTime(mark.time ?? mark.since);
    this.element.ariaValueNow = this.#index;
    this.element.ariaValueText = `${describe(mark)}, ${when}`;
    this.#pointer.hidden = false;
    Object.assign(this.#pointer.style, this.#place(mark));
    showTooltip(this.#pointer, el("b", describe(mark)), when);
  }

  #leave() {
    this.#pointer.hidden = true;
    hideTooltip();
  }

  #pick(index) {
    this.#onPick(this.#marks[index].line);
  }

  #nearest(x) {
    const { left, width } = this.element.getBoundingClientRect();
    const distances = this.#marks.map(({ kind, since, until }) => {
      const [from, to] = [since, until].map((time) => left + this.#scale.share(time) * width);
      return Math.max(from - x, x - to, 0) + HANDICAPS_PX[kind];
    });
    return distances.indexOf(Math.min(...distances));
  }
}
