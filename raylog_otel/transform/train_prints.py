"""The prints that Ray Train has wrapped in JSON lines, and their copies in other files."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace
from operator import itemgetter

from raylog_otel.knowledge import libraries
from raylog_otel.knowledge.files import LogInfo
from raylog_otel.parse import blocks
from raylog_otel.parse.framing import Frames
from raylog_otel.parse.json_lines import REDRAW
from raylog_otel.parse.readers import Dialect
from raylog_otel.parse.state import ParserState
from raylog_otel.parse.timestamps import Clock
from raylog_otel.records import ERROR, INFO, SECOND, Chunk, Record

_SLACK = 2 * SECOND
_WRITE_GAP_S = 0.5  # On a busy node a process can lose the CPU between its two writes.
_LONGEST_HOLD_S = 1.0

Position = tuple[int, int]
"""The offset of a message in the `app` log, and how many lines have been paired with it."""


@dataclass(slots=True)
class Copies:
    """The lines of a chunk that are copies, by where each begins."""

    starts: list[int] = field(default_factory=list)
    positions: list[Position] = field(default_factory=list)  # After each of them.
    others: list[tuple[int, int]] = field(default_factory=list)  # The other lines' extents.
    # The times and offsets of some messages after the last that is paired.
    passed: list[tuple[int, int]] = field(default_factory=list)
    ends_in_other: bool = False

    def may_grow(self, chunk: Chunk) -> bool:
        """A print reaches stdout a moment before the `app` log.

        A chunk that was held for one print may end in the next by now, so it can be held again.
        """
        is_fresh = chunk.quiet_s < _WRITE_GAP_S and chunk.held_s < _LONGEST_HOLD_S
        return self.ends_in_other and is_fresh and not (chunk.final or chunk.more)

    def take(self, data: bytes, frames: Frames, state: ParserState) -> set[int]:
        """The offsets of the records that hold nothing but copies. `state` moves past them."""
        if count := bisect_left(self.starts, frames.consumed):
            state.copied = self.positions[count - 1]
        # No line that follows can be the copy of a message that is older than it.
        old = [offset for time, offset in self.passed if time < state.timeline.not_before - _SLACK]
        if old and count == len(self.starts):
            state.copied = old[-1], 0
        if frames.consumed <= self.others[0][0] and not frames.joined:
            return {record.offset for record in frames.records}
        ends = [*(record.offset for record in frames.records[1:]), frames.consumed]
        return {
            record.offset
            for record, end in zip(frames.records, ends, strict=False)
            if end <= self.others[bisect_right(self.others, record.offset, key=itemgetter(1))][0]
            and not _reaches_past(record, data, end)
        }


def _reaches_past(record: Record, data: bytes, end: int) -> bool:
    """A record may also hold lines from further on, where processes interleave."""
    if record.body.count(b"\n") <= data.count(b"\n", record.offset, end - 1):
        return False
    text = data[record.offset : end].rstrip()
    is_decoded = text.startswith(b"{") and not record.body.startswith(text.partition(b"\n")[0])
    return not is_decoded  # One line of JSON can hold a message of many.


def parse_prints(log: LogInfo, records: list[Record], dialect: Dialect, clock: Clock) -> None:
    """As it would be done on stdout. Each keeps Train's time, which is exact."""
    for record in records if log.key.startswith(libraries.TRAIN_PRINTS) else ():
        fields, body = record.fields, record.body
        if fields.severity != INFO or not body:
            continue
        if dialect.openers[body[0]] and blocks.HEADER.match(body):
            record.fields = replace(fields, severity=ERROR, shared=False)
        elif dialect.readers[body[0]] and b"\n" not in body and (own := dialect.read(body, clock)):
            attributes = {**fields.attributes, **own.fields.attributes}
            if own.fields is REDRAW:
                record.fields = REDRAW
            else:
                severity = own.fields.severity or INFO
                record.body = own.body
                record.fields = replace(
                    own.fields, severity=severity, attributes=attributes, shared=False
                )
