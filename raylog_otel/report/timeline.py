"""When each node and rank set up, wrote and was silent. It counts the lines left out too."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from raylog_otel.records import ERROR, SEVERITIES, WARN
from raylog_otel.report.lines import Line, Writer
from raylog_otel.schema import Origin

MOST_LANES, MOST_EVENTS = 400, 2000

_MOST_STEPS, _FIRST_STEP_MS = 256, 5
_SHORTEST_SILENCE_MS, _SHORTEST_SILENCE_SHARE = 5000, 0.02
_FEW_PAUSES = 4


@dataclass(slots=True)
class Output:
    """A lane's lines in one step of the time axis."""

    since: int
    until: int
    count: int
    severity: int  # ERROR, WARN or 0.
    line: int  # The first one of that severity.
    last_line: int

    def extend(self, later: "Output") -> None:
        self.until, self.last_line = max(self.until, later.until), later.last_line
        self.count += later.count
        if later.severity > self.severity:
            self.severity, self.line = later.severity, later.line


@dataclass(frozen=True, slots=True)
class Mark:
    kind: str  # `setup`, `event`, `evidence` or `silence`.
    since: int
    until: int
    line: int  # Where a click leads.
    label: str = ""
    is_bad: bool = False


@dataclass(slots=True)
class _Lane:
    output: list[Output] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)


class Timeline:
    """Takes lines by time. Its steps double in width as the time grows, which bounds its size."""

    def __init__(self, first_lanes: Sequence[Writer]) -> None:
        """These writers have a lane, however many others come before them."""
        self._lanes = {_key(each): _Lane() for each in first_lanes}
        self._start: int | None = None
        self._end, self._step = 0, _FIRST_STEP_MS
        self._events, self._has_merged_lanes = 0, False

    def add(self, line: Line) -> None:
        writer, time = line.writer, line.time
        if not (writer.is_default or writer.event):
            return
        start = self._start = time if self._start is None else self._start
        self._end = max(self._end, time)
        while time - start >= self._step * _MOST_STEPS:
            self._widen()
        if not writer.event:
            severity = SEVERITIES.get(writer.level, 0)
            severity = ERROR if severity >= ERROR else WARN if severity >= WARN else 0
            output = Output(time, time, 1, severity, line.number, line.number)
            self._append(self._lane_of(writer).output, output)

    def mark(self, writer: Writer, mark: Mark) -> None:
        self._events += mark.kind != "evidence"
        if self._events <= MOST_EVENTS or mark.kind == "evidence":
            self._lane_of(writer).marks.append(mark)

    def is_last_of_its_lane(self, line: Line) -> bool:
        lane = self._lanes.get(_key(line.writer))
        return bool(lane and lane.output and lane.output[-1].last_line == line.number)

    def as_json(self, job_end: int | None, unread: Sequence[tuple[int, int]]) -> dict[str, object]:
        """`job_end` ends each lane's last silence. It is the present while the job runs."""
        start = self._start or 0
        shortest = max(_SHORTEST_SILENCE_MS, (self._end - start) * _SHORTEST_SILENCE_SHARE)

        def silences(name: str, lane: _Lane) -> Iterator[Mark]:
            for each in _silences(lane.output, job_end or self._end, shortest) if name else ():
                if not any(each.since < until and since < each.until for since, until in unread):
                    yield each

        return {
            "start": start,
            "end": max(self._end, start),
            "step": self._step,
            "lanes": [
                {
                    "node": node,
                    "name": name,
                    "output": [[e.since, e.count, e.severity, e.line] for e in lane.output],
                    "marks": [asdict(mark) for mark in (*silences(name, lane), *lane.marks)],
                }
                for (node, name), lane in self._lanes.items()
            ],
            "omitted_events": max(self._events - MOST_EVENTS, 0),
            "has_merged_lanes": self._has_merged_lanes,
        }

    def _lane_of(self, writer: Writer) -> _Lane:
        key = _key(writer)
        if key not in self._lanes and key[1] and len(self._lanes) >= MOST_LANES:
            key, self._has_merged_lanes = (writer.node, "others"), True
        return self._lanes.get(key) or self._lanes.setdefault(key, _Lane())

    def _append(self, outputs: list[Output], output: Output) -> None:
        if outputs and self._step_of(output) <= self._step_of(outputs[-1]):
            outputs[-1].extend(output)
        else:
            outputs.append(output)

    def _step_of(self, output: Output) -> int:
        return (output.since - (self._start or 0)) // self._step

    def _widen(self) -> None:
        self._step *= 2
        for lane in self._lanes.values():
            narrow, lane.output = lane.output, []
            for output in narrow:
                self._append(lane.output, output)


def _key(writer: Writer) -> tuple[str, str]:
    # Serve's controller writes about replicas that run on other nodes.
    is_about_it = writer.origin == Origin.RAY and not writer.event
    return writer.node, "" if is_about_it else writer.lane


def _silences(outputs: Sequence[Output], end: int, shortest: float) -> Iterator[Mark]:
    """A lane that writes at long intervals is silent only when it is late."""
    resumptions = [*(each.since for each in outputs[1:]), end]
    pauses = [
        Mark("silence", before.until, resumed, before.last_line)
        for before, resumed in zip(outputs, resumptions, strict=False)
        if resumed - before.until >= shortest
    ]
    lengths = [each.until - each.since for each in pauses]
    usual = statistics.median(lengths) if len(pauses) > _FEW_PAUSES else 0
    return (each for each, length in zip(pauses, lengths, strict=True) if length > 2 * usual)
