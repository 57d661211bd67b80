"""Chooses the lines that fit on a page, in one pass and with bounded memory."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from raylog_otel.report.lines import Line

MOST_RECORDS, MOST_CHARACTERS = 150_000, 24_000_000

# Shares of the page. The end gets the rest, and so always more than one side of the evidence.
_START, _AROUND_EVIDENCE, _NOTABLE = 0.2, 0.4, 0.1


@dataclass(slots=True)
class Omission:
    """A stretch of lines that is left out."""

    first: int  # Its first line's number.
    count: int
    since: int
    until: int


class Excerpt:
    """Keeps all lines while they fit. Then it keeps the start, the end and those near evidence.

    Of the others it keeps some that `is_notable` picks, at the time when they would have to go.
    """

    def __init__(self, evidence_count: int, is_notable: Callable[[Line], bool]) -> None:
        self.omissions: list[Omission] = []
        self._is_notable, self._room_for_notable = is_notable, MOST_CHARACTERS * _NOTABLE
        self._reach = MOST_CHARACTERS * _AROUND_EVIDENCE / 2 / max(evidence_count, 1)
        self._kept: list[Line] = []
        self._latest: deque[Line] = deque()
        # Positions are sums of the sizes of all lines so far.
        self._evidence_positions: list[int] = []
        self._added = self._decided = self._omitted = 0

    @property
    def lines(self) -> list[Line]:
        return [*self._kept, *self._latest]

    def add(self, line: Line, *, is_evidence: bool) -> None:
        if is_evidence:
            self._evidence_positions.append(self._added)
        self._latest.append(line)
        self._added += _size(line)
        while self._added - self._omitted > MOST_CHARACTERS and self._latest:
            self._decide(self._latest.popleft())

    def _decide(self, line: Line) -> None:
        position, size = self._decided, _size(line)
        self._decided += size
        is_near = any(abs(position - each) <= self._reach for each in self._evidence_positions)
        if is_near or position < MOST_CHARACTERS * _START:
            self._kept.append(line)
        elif size <= self._room_for_notable and self._is_notable(line):
            self._room_for_notable -= size
            self._kept.append(line)
        else:
            self._omitted += size
            self._omit(line)

    def _omit(self, line: Line) -> None:
        last = self.omissions[-1] if self.omissions else None
        if last and last.first + last.count == line.number:
            last.count, last.until = last.count + 1, line.time
        else:
            self.omissions.append(Omission(line.number, 1, line.time, line.time))


def _size(line: Line) -> int:
    """A short line counts as more, so that one sum holds both limits."""
    return max(len(line.body), MOST_CHARACTERS // MOST_RECORDS)
