"""How long a wait has lasted. Ray logs no end of a wait, but the autoscaler stops repeating it."""

from dataclasses import dataclass, field

from raylog_otel.attribute.bounded import Recent
from raylog_otel.attribute.waits import Demands
from raylog_otel.records import MINUTE

LONG_WAIT = 10 * MINUTE
_LONGEST_GAP = 2 * MINUTE  # The autoscaler repeats a demand every 5 to 35 s.
_GROUPS = "placement_group"


@dataclass(slots=True)
class _Span:
    start: int
    end: int
    reporters: Recent[int, object] = field(default_factory=lambda: Recent(100))  # By the minute.


class LongWaits:
    """Follows the autoscaler's lines about each demand. A restart begins the count again."""

    def __init__(self, demands: Demands) -> None:
        self._demands = demands
        self._spans: Recent[tuple[str, str], list[_Span]] = Recent(1000)

    def start(self, reason: str, resources: str, time: int) -> int | None:
        """Notes a line. Returns when its wait began, if that is long ago."""
        start = self._span(reason, resources, time).start
        if reason == _GROUPS:  # A queue of groups is listed for hours, though each one soon fits.
            start = max(start, min(self._demands.pending_groups(time).values(), default=time))
        return start if time - start >= LONG_WAIT else None

    def is_first_of_minute(self, reason: str, resources: str, time: int, line: object) -> bool:
        """True also when that line is offered again."""
        reporters = self._span(reason, resources, time).reporters
        return reporters.setdefault(time // MINUTE, line) == line

    def _span(self, reason: str, resources: str, time: int) -> _Span:
        # One line lists all pending groups, so its resources change as other groups come and go.
        spans = self._spans.setdefault((reason, "" if reason == _GROUPS else resources), [])
        for span in spans:
            if span.start - _LONGEST_GAP < time < span.end + _LONGEST_GAP:
                span.start, span.end = min(span.start, time), max(span.end, time)
                return span
        spans[:] = [*spans[-15:], _Span(time, time)]
        return spans[-1]
