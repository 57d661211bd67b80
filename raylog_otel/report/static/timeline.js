// A lane for each node, and below it one for each of its ranks, trials or replicas.

const LANES_AT_FIRST = 14;
const WIDEST_LANE_NAME = 30;
const SEVERITY_TONES = { 0: "", 13: "warn", 17: "bad" };
const REACH_PX = 9; // Within this, a pointer means a small mark and not the long one below it.

class Timeline {
  #data = report.timeline;
  #logs;
  #start;
  #end;
  #mostLines;

  constructor(logs) {
    const { start, end, step, lanes } = this.#data;
    const marks = lanes.flatMap((lane) => lane.marks);
    const length = Math.max(end - start, SECOND);
    const silentUntil = marks.reduce((latest, mark) => Math.max(latest, mark.until), end);
    this.#logs = logs;
    this.#start = start - length * 0.015;
    // A job may have been silent for much longer than it wrote.
    this.#end = start + length * 1.015 + step + Math.min(silentUntil - end, length / 2);
    this.#mostLines = lanes
      .flatMap((lane) => lane.output)
      .reduce((most, [, count]) => Math.max(most, count), 8);
    byId("timeline").hidden = !lanes.length;
    this.#draw(LANES_AT_FIRST);
  }

  #draw(most) {
    const { lanes, omitted_events, has_merged_lanes } = this.#data;
    const shown = this.#mostTellingFirst(lanes).slice(0, most);
    const byNode = Map.groupBy(
      shown.sort((a, b) => laneOrder(a.name, b.name)),
      (lane) => lane.node,
    );
    const nodes = [...byNode.keys()].sort(naturalOrder).map((node) => {
      const own = lanes.find((lane) => lane.node === node && !lane.name);
      const below = byNode.get(node).filter((lane) => lane.name);
      const rows = [own ?? { node, name: "", output: [], marks: [] }, ...below];
      return el(
        "div.node-lanes",
        rows.map((lane) => this.#lane(lane)),
      );
    });
    fill(byId("lanes"), el("div.lane", el("span"), axis(this.#start, this.#end)), nodes);
    const showAll = () => {
      this.#draw(Infinity);
      byId("lanes").querySelector("button").focus({ preventScroll: true });
    };
    fill(
      byId("timeline-notes"),
      el(
        "span",
        "Click a mark to see its lines, or a name to see only that lane. ",
        report.has_estimated_times &&
          "In log files, lines with no timestamp have estimated times, so a silence may be shorter. ",
        omitted_events > 0 && `The last ${counted(omitted_events, "event")} are not drawn. `,
        has_merged_lanes && "Writers beyond these share their node's lane of tasks and actors.",
      ),
      lanes.length > most && button("", showAll, `Show all ${number(lanes.length)} lanes`),
    );
  }

  /** Those with evidence or errors, then those that stopped first: the others may wait for them. */
  #mostTellingFirst(lanes) {
    const weight = ({ name, marks, output }) =>
      8 * marks.some((mark) => mark.kind === "evidence") +
      4 * (name === DRIVER_LANE || marks.some((mark) => mark.is_bad)) +
      2 * output.some(([, , severity]) => SEVERITY_TONES[severity] === "bad") +
      Boolean(name);
    const lastStep = ({ output }) => this.#stepOf(output.at(-1)?.[0] ?? this.#data.end);
    const ranked = lanes.map((lane) => ({ lane, weight: weight(lane), lastStep: lastStep(lane) }));
    ranked.sort(
      (a, b) =>
        b.weight - a.weight || a.lastStep - b.lastStep || laneOrder(a.lane.name, b.lane.name),
    );
    return ranked.map(({ lane }) => lane);
  }

  #stepOf(time) {
    return Math.floor((time - this.#data.start) / this.#data.step);
  }

  #share(time) {
    return Math.min(Math.max((time - this.#start) / (this.#end - this.#start), 0), 1);
  }

  #lane(lane) {
    const label = shortened(lane.name || lane.node, WIDEST_LANE_NAME);
    const name = button(".lane-name", () => this.#logs.showLane(lane.node, lane.name), label);
    name.title = `Show only ${lane.name ? `${lane.name} on ` : ""}${lane.node}`;
    const marks = [...lane.output.map((output) => this.#outputMark(output)), ...lane.marks];
    const unread = report.unread.map((stretch) => ({ kind: "unread", ...stretch }));
    const track = el(
      "div.track",
      [...unread, ...marks].map((mark) => this.#markElement(mark)),
    );
    if (marks.length)
      this.#makeInteractive(
        track,
        lane,
        marks.sort((a, b) => a.since - b.since),
      );
    return el(`div.lane.${lane.name ? "of-writer" : ""}`, name, track);
  }

  #outputMark([time, count, severity, line]) {
    const { start, step } = this.#data;
    const since = start + this.#stepOf(time) * step;
    const tone = SEVERITY_TONES[severity];
    const label =
      counted(count, "record") + { "": "", warn: ", with a warning", bad: ", with an error" }[tone];
    return { kind: "output", since, until: since + step, time, line, label, tone, count };
  }

  #markElement(mark) {
    const [left, right] = [this.#share(mark.since), this.#share(mark.until)];
    const style = { left: percent(left) };
    if (mark.until > mark.since) style.width = percent(right - left);
    if (mark.count)
      style.height = percent(0.3 + (0.5 * Math.log(mark.count)) / Math.log(this.#mostLines));
    const text = {
      evidence: () => [
        evidenceNumber(report.evidence_lines.indexOf(mark.line)),
        mark.label && el(`b.${left > 0.8 ? "to-the-left" : ""}`, mark.label.split(":")[0]),
      ],
      silence: () => el("span", `silent for ${duration(mark.until - mark.since)}`),
      unread: () => el("span", "not read"),
      setup: () => el("span", describe(mark)),
    }[mark.kind]?.();
    mark.element = el(
      `i.mark.${mark.kind}.${mark.is_bad ? "bad" : (mark.tone ?? "")}`,
      { style },
      text,
    );
    return mark.element;
  }

  /** A track is one stop for the Tab key, and the arrow keys step through its marks. */
  #makeInteractive(track, lane, marks) {
    let index = 0;
    const point = (at) => {
      marks[index].element.classList.remove("is-pointed");
      index = Math.min(Math.max(at, 0), marks.length - 1);
      const mark = marks[index];
      const when = dateTime(mark.time ?? mark.since);
      Object.assign(track, { ariaValueNow: index, ariaValueText: `${describe(mark)}, ${when}` });
      return [mark, when];
    };
    const show = (at) => {
      const [mark, when] = point(at);
      const box = mark.element.getBoundingClientRect();
      mark.element.classList.add("is-pointed");
      showTooltip(
        box.left + box.width / 2,
        track.getBoundingClientRect().top,
        el("b", describe(mark)),
        when,
      );
    };
    const leave = () => {
      point(index);
      hideTooltip();
    };
    const keys = {
      ArrowLeft: () => show(index - 1),
      ArrowRight: () => show(index + 1),
      Home: () => show(0),
      End: () => show(Infinity),
      Enter: () => this.#logs.jumpTo(marks[index].line),
    };
    point(0);
    Object.assign(track, {
      role: "slider",
      tabIndex: 0,
      ariaLabel: `Timeline of ${lane.name} ${lane.node}`,
      ariaValueMin: 0,
      ariaValueMax: marks.length - 1,
      onpointermove: (event) => show(this.#nearest(track, marks, event.clientX)),
      onpointerleave: leave,
      onfocus: () => track.matches(":focus-visible") && show(index),
      onblur: leave,
      onclick: (event) => this.#logs.jumpTo(marks[this.#nearest(track, marks, event.clientX)].line),
      onkeydown: (event) => {
        if (!keys[event.key]) return;
        event.preventDefault();
        keys[event.key]();
      },
    });
  }

  #nearest(track, marks, x) {
    const { left, width } = track.getBoundingClientRect();
    const distances = marks.map(({ kind, since, until }) => {
      const [from, to] = [since, until].map((time) => left + this.#share(time) * width);
      const distance = Math.max(from - x, x - to, 0);
      if (kind === "evidence" || kind === "event") return distance - REACH_PX * 0.7;
      return kind === "output" ? distance : distance + REACH_PX;
    });
    return distances.indexOf(Math.min(...distances));
  }
}

function describe({ kind, label, since, until, line }) {
  if (kind === "evidence")
    return [`Evidence ${report.evidence_lines.indexOf(line) + 1}`, label]
      .filter(Boolean)
      .join(". ");
  if (kind === "silence") return `Silent for ${duration(until - since)}`;
  return kind === "setup" ? `${label}, ${duration(until - since)}` : label;
}
