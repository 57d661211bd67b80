"""Cuts a chunk into records. Where reads were cut makes no difference to the result.

Nothing is buffered here: a record that may not be whole is left unconsumed, and comes again. Only
a chain of exceptions that goes on after a message of several lines is not waited for.
"""

import codecs
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate, count
from operator import add

from raylog_otel.knowledge import messages
from raylog_otel.parse import blocks, terminal
from raylog_otel.parse.readers import Dialect
from raylog_otel.parse.timestamps import Clock
from raylog_otel.records import (
    CHUNK_BYTES,
    ERROR,
    MAX_BODY_BYTES,
    PLAIN,
    WARN,
    Chunk,
    Record,
    RecordFields,
)
from raylog_otel.schema import Attr

_LINE_ENDS = frozenset(b"\r\n")


def cut_point(text: bytes) -> int:
    """Where to end a part: between characters, inside a line, and after a space if one is near.

    The space keeps a secret in one piece, so that it is still masked.
    """
    space = text.rfind(b" ", MAX_BODY_BYTES - 1000, MAX_BODY_BYTES)
    cut = space + 1 if space >= 0 else MAX_BODY_BYTES
    starts = [at for at in range(cut, cut - 16, -1) if text[at] & 0xC0 != 0x80] or [cut]
    return next((at for at in starts if _LINE_ENDS.isdisjoint(text[at - 1 : at + 1])), starts[0])


def split_long(record: Record) -> Iterator[Record]:
    """The record itself if it fits. Only the first part of an event is that event."""
    if len(record.body) <= MAX_BODY_BYTES:
        yield record
        return
    fields, rest, time = record.fields, record.body, record.time
    number = int(fields.attributes.get(Attr.PART, 1))
    while rest:
        cut = cut_point(rest) if len(rest) > MAX_BODY_BYTES else len(rest)
        yield Record(record.offset, time, fields.adding({Attr.PART: number}), rest[:cut])
        fields, rest, time, number = replace(fields, event=""), rest[cut:], time + 1, number + 1


RECORD_WAIT_S = 1.0
# An error line and its traceback are one write, so this only covers a read in mid-write.
TRACEBACK_WAIT_S = 0.05
MAX_RECORDS = 8000  # In one step: a chunk of one-letter lines would otherwise take 60 MB.


@dataclass(frozen=True, slots=True)
class Rest:
    """A record longer than a chunk is under way, and this many parts of it have gone."""

    parts: int
    severity: int
    multiline: bool


@dataclass(slots=True)
class Frames:
    """Records whose offsets are indexes into the chunk."""

    records: list[Record] = field(default_factory=list)
    consumed: int = 0
    wait_s: float = 0.0  # How long the unconsumed rest may yet wait for more.
    echoes: int = 0
    rest: Rest | None = None
    joined: str = ""  # Which lines after `consumed` are in these records, or in earlier ones.


def group(data: bytes, dialect: Dialect, clock: Clock, rest: Rest | None, quiet_s: float) -> Frames:
    """A record that may go on is left out, unless the file has been quiet for long enough."""
    return _Lines(data, dialect, clock).group(rest, quiet_s)


class _Lines:
    def __init__(self, data: bytes, dialect: Dialect, clock: Clock) -> None:
        self._dialect = dialect
        self._clock = clock
        self._size = len(data)
        self._lines = data.split(b"\n")
        if not self._lines[-1]:
            self._lines.pop()
        self._starts = list(map(add, accumulate(map(len, self._lines), initial=0), count()))
        self._echoes: list[int] = []
        if not terminal.is_clean(data) or dialect.is_echo:
            self._clean()

    def group(self, rest: Rest | None, quiet_s: float) -> Frames:
        lines, starts, clock = self._lines, self._starts, self._clock
        readers, openers = self._dialect.readers, self._dialect.openers
        # Most lines of a worker's file are whole records. Only an error, or a prefix with no
        # stamp, such as torch's rank or a warning's place, needs the closer look of `_claim`.
        claims_from = 0 if self._dialect.prefixes or self._dialect.is_echo else ERROR
        records: list[Record] = []
        index, wait_s = 0, 0.0
        if rest and lines:
            record, index, wait_s = self._resume(rest)
            if wait_s > quiet_s:
                return Frames(wait_s=wait_s - quiet_s, rest=rest)
            records.append(record)
        stop = min(len(lines), index + MAX_RECORDS)
        while index < stop:
            line = lines[index]
            if not line:
                index += 1
                continue
            for read in readers[line[0]]:
                if found := read(line, starts[index], clock):
                    record = found
                    fields = record.fields
                    alone = fields.severity < claims_from and (record.time or not fields.attributes)
                    break
            else:
                record = Record(starts[index], 0, PLAIN, line)
                alone = not (openers[line[0]] and self._opener(line))
            if not alone:
                taken, wait_s = self._claim(record, index)
                if wait_s > quiet_s:
                    break
                index += taken
            records.append(record)
            index += 1
        return Frames(
            records,
            consumed=min(starts[index], self._size),
            wait_s=wait_s - quiet_s if index < stop else 0.0,
            echoes=sum(line < index for line in self._echoes),
            rest=None if index else rest,
        )

    def _clean(self) -> None:
        is_echo = self._dialect.is_echo
        for index, line in enumerate(self._lines):
            if is_echo and is_echo(line):
                self._echoes.append(index)
                line = b""
            elif b"\r" in line:
                skipped = terminal.superseded(line)
                self._starts[index] += skipped
                line = line[skipped:]
            self._lines[index] = terminal.clean(line)

    def _resume(self, rest: Rest) -> tuple[Record, int, float]:
        """The last part of a long record, the index of the line after it, and its wait."""
        fields = RecordFields(rest.severity, {Attr.PART: rest.parts + 1})
        record = Record(0, 0, fields, self._lines[0])
        if not rest.multiline:
            taken, wait_s = 0, 0.0
        elif self._dialect.prefixes:
            taken, wait_s = self._extend_to_prefix(record, 0)
        else:
            header = b"Traceback (most recent call last):"
            taken, wait_s = self._extend(record, 0, blocks.traceback, header)
        return record, taken + 1, wait_s

    def _claim(self, record: Record, index: int) -> tuple[int, float]:
        """Adds to a record the lines that continue it: how many, and how long it may wait."""
        line, fields = self._lines[index], record.fields
        if line.startswith(b"{"):
            return 0, 0.0
        if record.time and self._dialect.prefixes:
            if record.body.startswith(messages.STATE_DUMP_PREFIX):
                return self._extend(record, index, _state_dump)
            return self._extend_to_prefix(record, index)
        if opener := self._opener(record.body):
            record.fields = _at_least(fields, opener.severity)
            if fields is PLAIN:
                return self._extend(record, index, opener.extent)
            return self._extend_prefixed(record, index, opener.extent, fields)
        if fields.severity >= ERROR:
            return self._extend_error(record, index)
        if fields.severity == WARN and line.startswith((b"/", b"<")):
            return self._extend(record, index, blocks.source_line)
        if self._dialect.is_echo and record.body.startswith(messages.COMMAND_OUTPUT_PREFIX):
            # Ray's copy of pip's output.
            unstamped = blocks.lines_that(
                lambda line: not _is_stamped(self._dialect.read(line, self._clock))
            )
            return self._extend(record, index, unstamped)
        return 0, 0.0

    def _extend(
        self, record: Record, index: int, extent: blocks.Extent, first: bytes = b""
    ) -> tuple[int, float]:
        taken, ran_out = extent(first or record.body, self._after(index))
        _join(record, self._lines[index + 1 : index + 1 + taken])
        return taken, RECORD_WAIT_S if ran_out else 0.0

    def _extend_to_prefix(self, record: Record, index: int) -> tuple[int, float]:
        """In Ray's and libtpu's own logs, a message runs on until the next line with a prefix."""
        lines, prefixes, clock = self._lines, self._dialect.prefixes or (), self._clock
        last = index
        for at in range(index + 1, len(lines)):
            if line := lines[at]:
                for read in prefixes[line[0]]:
                    if read(line, 0, clock):
                        _join(record, lines[index + 1 : last + 1])
                        return last - index, 0.0
                last = at
        _join(record, lines[index + 1 : last + 1])
        return last - index, RECORD_WAIT_S

    def _extend_prefixed(
        self, record: Record, index: int, extent: blocks.Extent, fields: RecordFields
    ) -> tuple[int, float]:
        """For a stack whose every line has the prefix, as torch and vLLM write theirs."""
        bodies: list[bytes] = []

        def following() -> Iterator[bytes]:
            for line in self._after(index):
                other = self._dialect.read(line, self._clock)
                if other is None or other.fields.attributes != fields.attributes:
                    return
                bodies.append(other.body)
                yield other.body

        taken, ran_out = extent(record.body, following())
        if not bodies:
            return self._extend(record, index, extent)
        _join(record, bodies[:taken])
        at_end = index + 1 + len(bodies) == len(self._lines)
        return taken, RECORD_WAIT_S if ran_out and at_end else 0.0

    def _extend_error(self, record: Record, index: int) -> tuple[int, float]:
        """`logger.exception` and a failed check put their stack under the line."""
        if index + 1 == len(self._lines):
            return 0, TRACEBACK_WAIT_S
        below = self._lines[index + 1]
        if below.startswith((b"*** StackTrace", b"*** Check failure", b"Exception raised from")):
            return self._extend(record, index, blocks.native_stack)
        if blocks.HEADER.match(below):
            return self._extend(record, index, blocks.traceback)
        return 0, 0.0

    def _opener(self, text: bytes) -> blocks.Opener | None:
        for opener in self._dialect.openers[text[0]] if text else ():
            if opener.opens(text):
                return opener
        return None

    def _after(self, index: int) -> Iterator[bytes]:
        return map(self._lines.__getitem__, range(index + 1, len(self._lines)))


_state_dump = blocks.lines_that(lambda line: line.startswith(messages.STATE_DUMP_PREFIX))


@lru_cache(maxsize=256)
def _at_least(fields: RecordFields, severity: int) -> RecordFields:
    return replace(fields, severity=max(fields.severity, severity))


def _is_stamped(record: Record | None) -> bool:
    return bool(record and record.time)


def _join(record: Record, lines: list[bytes]) -> None:
    if lines:
        record.body = b"\n".join([record.body, *lines])


LINE_WAIT_S = 5.0


def frame(
    chunk: Chunk, dialect: Dialect, clock: Clock, rest: Rest | None = None, joined: str = ""
) -> Frames:
    data = chunk.data[:CHUNK_BYTES]
    full = len(data) == CHUNK_BYTES
    if (lines := data.count(b"\n")) > MAX_RECORDS:
        # Only so many are taken, so the others are not split and cleaned again in every step.
        some = data.rfind(b"\n", 0, len(data) * MAX_RECORDS // lines) + 1
        frames = group(data[:some], dialect, clock, rest, quiet_s=0.0)
        if frames.consumed:
            return replace(frames, wait_s=0.0)
    if chunk.final and not full:
        return group(data, dialect, clock, rest, quiet_s=math.inf)

    whole = data.rfind(b"\n") + 1
    tail = len(data) - whole
    # A partial line may belong to the record before it, which therefore waits as long.
    quiet_s = 0.0 if full or tail else chunk.quiet_s
    frames = group(data[:whole], dialect, clock, rest, quiet_s)
    if not (full or tail):
        return frames
    if frames.consumed:
        return replace(frames, wait_s=0.0)
    # The last carriage return stays, since it shows that a bar may follow.
    if not (whole or rest) and (redrawn := data.rfind(b"\r", 0, terminal.superseded(data))) > 0:
        return Frames(consumed=redrawn)
    if full:
        return _first_part(data, dialect, clock, rest)

    waited_s = max(chunk.held_s, chunk.quiet_s)
    characters = codecs.utf_8_decode(data[-4:], "replace", False)[1] + max(len(data) - 4, 0)
    if waited_s < LINE_WAIT_S or not characters:
        return Frames(wait_s=LINE_WAIT_S - waited_s % LINE_WAIT_S, rest=rest)
    return group(data[:characters], dialect, clock, rest, quiet_s=math.inf)


def _first_part(data: bytes, dialect: Dialect, clock: Clock, rest: Rest | None) -> Frames:
    """Of a record that fills a chunk and has not ended."""
    cut = cut_point(data)
    whole = data.rfind(b"\n", 0, cut) + 1
    frames = group(data[: whole or cut], dialect, clock, rest, quiet_s=math.inf)
    if not frames.records or (whole and data.find(b"\n", cut) < 0):
        return frames  # What is long is the line after this record.
    record = frames.records[-1]
    if whole:
        record.body += b"\n" + terminal.clean(data[whole:cut])
    multiline = bool(whole or (rest and rest.multiline))
    rest = Rest(rest.parts + 1 if rest else 1, record.fields.severity, multiline)
    record.fields = record.fields.adding({Attr.PART: rest.parts})
    return replace(frames, consumed=cut, rest=rest)
