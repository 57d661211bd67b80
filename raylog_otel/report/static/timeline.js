// A lane for each node, and below it one for each of its ranks, trials, replicas and other writers.

const LANES_AT_FIRST = 14;
const WIDEST_LANE_NAME = 30;

/** Where a time lies on a track, and how tall its output is drawn. */
function timelineScale({ start, end, step, lanes }) {
  const length = Math.max(end - start, SECOND);
  const silentUntil = greatest([
    end,
    ...lanes.flatMap((lane) => lane.marks.map((mark) => mark.until)),
  ]);
  const from = start - length * 0.015;
  // A job may have been silent for much longer than it wrote.
  const to = start + length * 1.015 + step + Math.min(silentUntil - end, length / 2);
  return {
    from,
    to,
    step,
    mostLines: greatest([8, ...lanes.flatMap((lane) => lane.output.map(([, count]) => count))]),
    share: (time) => shareOf(time, from, to),
    stepStart: (time) => start + Math.floor((time - start) / step) * step,
  };
}

/** Those with evidence or errors, then those that stopped first: the others may wait for them. */
function mostTellingFirst(lanes, scale) {
  const ranked = lanes.map((lane) => ({
    lane,
    weight:
      8 * lane.marks.some((mark) => mark.kind === "evidence") +
      4 * (lane.name === DRIVER_LANE || lane.marks.some((mark) => mark.is_bad)) +
      2 * lane.output.some(([, , severity]) => SEVERITY_TONES[severity] === "bad") +
      Boolean(lane.name),
    stop: scale.stepStart(lane.output.at(-1)?.[0] ?? scale.to),
  }));
  ranked.sort(
    (a, b) => b.weight - a.weight || a.stop - b.stop || laneOrder(a.lane.name, b.lane.name),
  );
  return ranked.map(({ lane }) => lane);
}

function laneRow(lane, scale, logs) {
  const label = shortened(lane.name || lane.node, WIDEST_LANE_NAME);
  const name = button(".lane-name", () => logs.showLane(lane.node, lane.name), label);
  name.title = `Show only ${lane.name && `${lane.name} on `}${lane.node}`;
  const track = new Track(lane, scale, (line) => logs.jumpTo(line));
  return el(`div.lane.${lane.name && "of-writer"}`, name, track.element);
}

function timelineNotes({ omitted_events, has_merged_lanes }) {
  const notes = [
    "Click a mark to see its lines, or a name to see only that lane.",
    report.has_estimated_times &&
      "Lines with no timestamp have estimated times, so a silence may be shorter.",
    omitted_events && `The last ${counted(omitted_events, "event")} are not drawn.`,
    has_merged_lanes && "Some writers share a lane.",
  ];
  return el("span", notes.filter(Boolean).join(" "));
}

function showTimeline(timeline, logs, most = LANES_AT_FIRST) {
  const { lanes } = timeline;
  const scale = timelineScale(timeline);
  const shown = mostTellingFirst(lanes, scale).slice(0, most);
  shown.sort((a, b) => naturalOrder(a.node, b.node) || laneOrder(a.name, b.name));
  const nodes = [...Map.groupBy(shown, (lane) => lane.node)].map(([node, some]) => {
    const own = lanes.find((lane) => lane.node === node && !lane.name);
    const rows = [
      own ?? { node, name: "", output: [], marks: [] },
      ...some.filter((lane) => lane.name),
    ];
    return el(
      "div.node-lanes",
      rows.map((lane) => laneRow(lane, scale, logs)),
    );
  });
  const showAll = () => {
    showTimeline(timeline, logs, Infinity);
    byId("lanes").querySelector("button").focus({ preventScroll: true });
  };
  const more = lanes.length > most && button("", showAll, `Show all ${number(lanes.length)} lanes`);
  fill(byId("lanes"), el("div.lane", el("span"), axis(scale.from, scale.to)), nodes);
  fill(byId("timeline-notes"), timelineNotes(timeline), more);
  byId("timeline").hidden = !lanes.length;
}
