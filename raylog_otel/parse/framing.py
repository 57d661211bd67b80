"""Cuts a chunk into records. Where reads were cut makes no difference to the result.

Nothing is buffered here: a record that may not be whole is left unconsumed, and comes again. Only
a chain of exceptions that goes on after a message of several lines is not waited for.

Where writers share a file, a record takes its own writer's lines from among the others. The step
that consumes its first line sends all of it, and saves which lines the next step must skip.
"""

import codecs
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from operator import attrgetter

from raylog_otel.knowledge import messages
from raylog_otel.parse import blocks, terminal
from raylog_otel.parse.lines import Following, Lines
from raylog_otel.parse.readers import Dialect
from raylog_otel.parse.search import Interleaved
from raylog_otel.parse.timestamps import Clock
from raylog_otel.records import (
    CHUNK_BYTES,
    ERROR,
    MAX_BODY_BYTES,
    PLAIN,
    SECOND,
    WARN,
    Chunk,
    Record,
    RecordFields,
)
from raylog_otel.schema import Attr

_LINE_ENDS = frozenset(b"\r\n")
_BRACE = ord("{")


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
MAX_RECORDS = 2000  # In one step: a chunk of one-letter lines would otherwise take 60 MB.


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
    ahead: Sequence[int] = ()  # The indexes of the lines that these records took across others.
    joined: str = ""  # Which lines after `consumed` are in these records, or in earlier ones.


class _Grouper:
    """Makes the records of some whole lines.

    A record that may go on is left out, with all after it, unless its writer has been quiet for
    long enough. A method that adds lines to a record gives how many of them came right after its
    first, and how much longer it must wait.
    """

    def __init__(
        self,
        data: bytes,
        dialect: Dialect,
        clock: Clock,
        joined: Sequence[int],
        quiet_s: Callable[[int], float],
        start: int,
    ) -> None:
        """`quiet_s` gives how long the writer of the bytes up to a position has been silent."""
        self._dialect, self._clock, self._quiet_s = dialect, clock, quiet_s
        self._size = len(data)
        self._lines = Lines(data, dialect, joined, start)
        self._texts = self._lines.texts
        self._ahead: list[int] = []  # The lines that were added to a record across others.
        self._first_interleaved = len(data)

    def group(self, rest: Rest | None) -> Frames:
        lines, starts, clock = self._texts, self._lines.starts, self._clock
        dialect = self._dialect
        readers, is_special = dialect.readers, dialect.is_special
        # Most lines of a worker's file are whole records. Only an error, or a prefix with no
        # stamp, such as torch's rank or a warning's place, needs the closer look of `_claim`.
        claims_from = 0 if dialect.starts or dialect.is_echo else ERROR
        records: list[Record] = []
        index, wait_s = 0, 0.0
        if rest and lines:
            record, index, wait_s = self._resume(rest)
            if wait_s:
                return Frames(wait_s=wait_s, rest=rest)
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
                    has_prefix = False
                    break
            else:
                if not ((test := is_special[line[0]]) and test(line)):
                    records.append(Record(starts[index], 0, PLAIN, line))
                    index += 1
                    continue
                found = dialect.read_prefixed(line, starts[index], clock)
                record = found or Record(starts[index], 0, PLAIN, line)
                alone, has_prefix = False, bool(found)
                if not (record.body or record.fields.severity):  # An empty line with a prefix.
                    index += 1
                    continue
            if not alone:
                if dialect.starts and record.time and not has_prefix:
                    record, index = self._add_messages(record, index, stop, records)
                taken, wait_s = self._claim(record, index, has_prefix)
                if wait_s:
                    break
                index += taken
            records.append(record)
            index += 1
        if self._ahead:
            self._mark_interleaved(records)
        return Frames(
            records,
            consumed=min(starts[index], self._size),
            wait_s=wait_s,
            echoes=bisect_left(self._lines.echoes, index),
            rest=None if index else rest,
            ahead=self._ahead,
        )

    def _add_messages(
        self, record: Record, index: int, stop: int, records: list[Record]
    ) -> tuple[Record, int]:
        """A short cut through Ray's own logs, where the line that ends a message begins the next.

        It reads each line once, where `_claim` would read it twice. It returns the first message
        that it leaves to `_claim`, and its index.
        """
        lines, offsets, clock = self._texts, self._lines.starts, self._clock
        starts, dump = self._dialect.starts or (), messages.STATE_DUMP_PREFIX
        last = index
        for at in range(index + 1, stop):
            if not (line := lines[at]):
                continue
            if last == index and (lines[index][0] == _BRACE or record.body.startswith(dump)):
                break
            for read in starts[line[0]]:
                if found := read(line, offsets[at], clock):
                    if last > index:
                        _join(record, lines[index + 1 : last + 1])
                    records.append(record)
                    record, index = found, at
                    break
            last = at
        return record, index

    def _mark_interleaved(self, records: list[Record]) -> None:
        first, last = self._first_interleaved, self._lines.starts[max(self._ahead)]
        for index, each in enumerate(records):
            if first <= each.offset <= last:
                records[index] = Interleaved(each.offset, each.time, each.fields, each.body)

    def _resume(self, rest: Rest) -> tuple[Record, int, float]:
        """The last part of a long record, the index of the line after it, and its wait."""
        fields = RecordFields(rest.severity, {Attr.PART: rest.parts + 1})
        record = Record(0, 0, fields, self._texts[0])
        if not rest.multiline:
            taken, wait_s = 0, 0.0
        elif self._dialect.starts:
            taken, wait_s = self._extend_to_start(record, 0)
        else:
            header = b"Traceback (most recent call last):"
            following = self._lines.after(0, has_prefix=False)
            taken, wait_s = self._extend(record, following, blocks.traceback, header)
        return record, taken + 1, wait_s

    def _claim(self, record: Record, index: int, has_prefix: bool) -> tuple[int, float]:
        text, fields, dialect = self._texts[index], record.fields, self._dialect
        if text[0] == _BRACE:
            return 0, 0.0
        if record.time and dialect.starts:
            if record.body.startswith(messages.STATE_DUMP_PREFIX):
                return self._extend(record, self._lines.all_after(index), _state_dump)
            return self._extend_to_start(record, index)
        opener = dialect.opener(record.body)
        is_output = dialect.is_echo and record.body.startswith(messages.COMMAND_OUTPUT_PREFIX)
        if not (opener or fields.severity >= WARN or is_output):
            return 0, 0.0
        if has_prefix and (text := dialect.writers.split(text)[1]).startswith(b"{"):
            return 0, 0.0
        if opener:
            record.fields = _at_least(fields, opener.severity)
            following = self._lines.after(index, has_prefix)
            if record.body == text:
                return self._extend(record, following, opener.extent)
            return self._extend_repeated(record, following, opener.extent, fields)
        if fields.severity >= ERROR:
            return self._extend_error(record, self._lines.after(index, has_prefix))
        if fields.severity == WARN and text.startswith((b"/", b"<")):
            return self._extend(record, self._lines.after(index, has_prefix), blocks.source_line)
        if is_output:  # Ray's copy of pip's output.
            unstamped = blocks.lines_that(
                lambda line: not _is_stamped(dialect.read(line, self._clock))
            )
            return self._extend(record, self._lines.after(index, has_prefix), unstamped)
        return 0, 0.0

    def _extend(
        self, record: Record, following: Following, extent: blocks.Extent, first: bytes = b""
    ) -> tuple[int, float]:
        taken, ran_out = extent(first or record.body, following)
        if ran_out and (wait_s := self._wait_s(following, RECORD_WAIT_S)):
            return 0, wait_s
        return self._take(record, following, following.first_texts(taken)), 0.0

    def _extend_to_start(self, record: Record, index: int) -> tuple[int, float]:
        """In Ray's and libtpu's own logs, a message runs on until the next line with a prefix."""
        lines, starts, clock = self._texts, self._dialect.starts or (), self._clock
        last = index
        for at in range(index + 1, len(lines)):
            if line := lines[at]:
                for read in starts[line[0]]:
                    if read(line, 0, clock):
                        _join(record, lines[index + 1 : last + 1])
                        return last - index, 0.0
                last = at
        _join(record, lines[index + 1 : last + 1])
        return last - index, max(RECORD_WAIT_S - self._quiet_s(self._size), 0.0)

    def _extend_repeated(
        self, record: Record, following: Following, extent: blocks.Extent, fields: RecordFields
    ) -> tuple[int, float]:
        """For a stack whose every line has the level and place again, as vLLM writes its own."""
        bodies: list[bytes] = []

        def repeating() -> Iterator[bytes]:
            for index in following.indexes:
                if (body := self._body_if_like(index, fields)) is None:
                    return
                bodies.append(body)
                yield body

        taken, ran_out = extent(record.body, repeating())
        if not bodies:
            return self._extend(record, following, extent)
        at_end = len(bodies) == len(following.indexes)
        if ran_out and at_end and (wait_s := self._wait_s(following, RECORD_WAIT_S)):
            return 0, wait_s
        return self._take(record, following, bodies[:taken]), 0.0

    def _extend_error(self, record: Record, following: Following) -> tuple[int, float]:
        """`logger.exception` and a failed check put their stack under the line."""
        if not following.indexes:
            return 0, self._wait_s(following, TRACEBACK_WAIT_S)
        index = following.indexes[0]
        below = following.texts[index]
        if below.startswith((b"*** StackTrace", b"*** Check failure", b"Exception raised from")):
            return self._extend(record, following, blocks.native_stack)
        if blocks.HEADER.match(below):
            return self._extend(record, following, blocks.traceback)
        if b"Traceback" in below and blocks.HEADER.match(
            self._body_if_like(index, record.fields) or b""
        ):
            return self._extend_repeated(record, following, blocks.traceback, record.fields)
        return 0, 0.0

    def _body_if_like(self, index: int, fields: RecordFields) -> bytes | None:
        other = self._dialect.read(self._texts[index], self._clock)
        return other.body if other and other.fields.attributes == fields.attributes else None

    def _wait_s(self, following: Following, longest_s: float) -> float:
        """How much longer to wait for a writer's next line."""
        if following.is_complete:
            return 0.0
        last = following.indexes[-1] if following.indexes else following.first
        end = self._lines.starts[last + 1]
        return max(longest_s - self._quiet_s(min(end, self._size)), 0.0)

    def _take(self, record: Record, following: Following, texts: list[bytes]) -> int:
        if not texts:
            return 0
        _join(record, texts)
        if following.texts is not self._texts:
            record.body = blocks.with_blank_lines(record.body)
        if following.is_unbroken(len(texts)):
            return len(texts)
        indexes = following.indexes[: len(texts)]
        self._lines.remove(indexes)
        self._ahead += indexes
        self._first_interleaved = min(self._first_interleaved, record.offset)
        return 0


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
    """`rest` and `joined` are those of the step before."""
    before = _load_joined(joined, chunk.offset)

    def group(data: bytes, quiet_s: Callable[[int], float]) -> Frames:
        if not dialect.messages or rest or before:
            return _Grouper(data, dialect, clock, before, quiet_s, 0).group(rest)
        records, end = dialect.messages.read(data, clock)
        frames = _Grouper(data, dialect, clock, (), quiet_s, end).group(None)
        frames.records[:0] = records
        if frames.ahead:
            lines_before = data.count(b"\n", 0, end)
            frames.ahead = [lines_before + index for index in frames.ahead]
        return frames

    frames = _frame(chunk, group, rest)
    if before or frames.ahead:
        done, lines = chunk.data.count(b"\n", 0, frames.consumed), chunk.data.count(b"\n")
        # What is added to an unfinished line must not be skipped with it.
        ahead = before + [index for index in frames.ahead if index < lines]
        later = [index - done for index in ahead if index >= done]
        frames.joined = _dump_joined(later, chunk.position(frames.consumed))
    return frames


def _dump_joined(indexes: list[int], offset: int) -> str:
    """The offset in the file, and a bit for each line from there on."""
    return f"{offset}:{sum(1 << index for index in set(indexes)):x}" if indexes else ""


def _load_joined(saved: str, offset: int) -> list[int]:
    """At another offset the file has been replaced, and its lines are not those that were sent."""
    saved_offset, _, bits = saved.partition(":")
    if saved_offset != str(offset):
        return []
    return [index for index, bit in enumerate(reversed(f"{int(bits, 16):b}")) if bit == "1"]


_Group = Callable[[bytes, Callable[[int], float]], Frames]


def _still_writing(end: int) -> float:
    return 0.0


def _finished(end: int) -> float:
    return math.inf


def _writers_quiet_s(chunk: Chunk, whole: int, end: int) -> float:
    """One rank's last record must not hold up the others for as long as they go on printing."""
    if end == whole:
        # A partial line may belong to the record before it, which therefore waits as long.
        return chunk.quiet_s if whole == len(chunk.data) else 0.0
    if chunk.held_s >= LINE_WAIT_S:
        return math.inf
    written = chunk.marks[bisect_left(chunk.marks, end, key=attrgetter("end"))].time
    return chunk.quiet_s + max(chunk.marks[-1].time - written, 0) / SECOND


def _frame(chunk: Chunk, group: _Group, rest: Rest | None) -> Frames:
    data = chunk.data[:CHUNK_BYTES]
    full = len(data) == CHUNK_BYTES
    # Counting took 2% of a backlog's time, so a sample goes first. Its step is a prime.
    has_short_lines = data[::61].count(b"\n") * 61 > MAX_RECORDS // 2
    if has_short_lines and (lines := data.count(b"\n")) > MAX_RECORDS:
        # Only so many are taken, so the others are not split and cleaned again in every step.
        some = data.rfind(b"\n", 0, len(data) * MAX_RECORDS // lines) + 1
        frames = group(data[:some], _still_writing)
        if frames.consumed > some // 2:  # Or else a record needs to see further.
            return replace(frames, wait_s=0.0)
    if chunk.final and not full:
        return group(data, _finished)

    whole = data.rfind(b"\n") + 1
    quiet_s = _still_writing if full else partial(_writers_quiet_s, chunk, whole)
    frames = group(data[:whole], quiet_s)
    if whole == len(data) and not full:
        return frames
    if frames.consumed:
        return replace(frames, wait_s=0.0)
    # The last carriage return stays, since it shows that a bar may follow.
    if not (whole or rest) and (redrawn := data.rfind(b"\r", 0, terminal.superseded(data))) > 0:
        return Frames(consumed=redrawn)
    if full:
        return _first_part(data, group, rest)

    waited_s = max(chunk.held_s, chunk.quiet_s)
    characters = codecs.utf_8_decode(data[-4:], "replace", False)[1] + max(len(data) - 4, 0)
    if waited_s < LINE_WAIT_S or not characters:
        return Frames(wait_s=LINE_WAIT_S - waited_s % LINE_WAIT_S, rest=rest)
    return group(data[:characters], _finished)


def _first_part(data: bytes, group: _Group, rest: Rest | None) -> Frames:
    """Of a record that fills a chunk and has not ended."""
    cut = cut_point(data)
    whole = data.rfind(b"\n", 0, cut) + 1
    frames = group(data[: whole or cut], _finished)
    if not frames.records or (whole and data.find(b"\n", cut) < 0):
        return frames  # What is long is the line after this record.
    record = frames.records[-1]
    if whole:
        record.body += b"\n" + terminal.clean(data[whole:cut])
    multiline = bool(whole or (rest and rest.multiline))
    rest = Rest(rest.parts + 1 if rest else 1, record.fields.severity, multiline)
    record.fields = record.fields.adding({Attr.PART: rest.parts})
    return replace(frames, consumed=cut, rest=rest)
