"""Turns the table of formats into line readers, and says which apply in which kind of file."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

from raylog_otel.knowledge import formats, messages, prefixes
from raylog_otel.knowledge.files import Kind
from raylog_otel.knowledge.formats import ATTRIBUTES, LEVELS, Format
from raylog_otel.parse import blocks
from raylog_otel.parse.blocks import Opener
from raylog_otel.parse.json_lines import REDRAW, json_reader
from raylog_otel.parse.prefixes import ALL, GROUP_NAME, UNLIKE_ECHOES, Prefixes, is_echo
from raylog_otel.parse.ray_messages import RayMessages
from raylog_otel.parse.timestamps import MILLISECONDS, Clock
from raylog_otel.records import Record, RecordFields

Reader = Callable[[bytes, int, Clock], Record | None]
"""Makes the record of a line at an offset, or None if the line is not in its format."""


_Row = tuple[bytes, Reader]  # With the bytes that its lines can begin with.
_Table = Sequence[tuple[Reader, ...]]
_Test = Callable[[bytes], object]

MARKER = RecordFields()
"""Marks the `:job_id:`, `:task_name:` and `:actor_name:` lines, which are not shipped."""


@dataclass(frozen=True, slots=True)
class Dialect:
    """How to parse one kind of file.

    Its tables go by a line's first byte, so that a bare print is tried against nothing at all.
    """

    readers: _Table
    openers: Sequence[tuple[Opener, ...]]
    # For a line in no format, one test for whether it opens a record or has a writer's prefix.
    is_special: Sequence[_Test | None]
    writers: Prefixes
    behind_prefix: _Table
    # Where set, a line in one of these formats runs on until the next line in one of them.
    starts: _Table | None = None
    messages: RayMessages | None = None  # A short cut, where those formats are Ray's.
    is_echo: _Test | None = None

    def read(self, line: bytes, clock: Clock) -> Record | None:
        """One line by itself, or None if it is in no known format."""
        if not line:
            return None
        for read in self.readers[line[0]]:
            if record := read(line, 0, clock):
                return record
        return self.read_prefixed(line, 0, clock) if self.is_special[line[0]] else None

    def read_prefixed(self, line: bytes, offset: int, clock: Clock) -> Record | None:
        """Reads what follows a writer's prefix as if it were the whole line."""
        writer, text = self.writers.split(line)
        if writer is None:
            return None
        for read in self.behind_prefix[text[0]] if text else ():
            if record := read(text, offset, clock):
                fields = record.fields
                is_logged = fields.severity and (record.time or fields.attributes)
                if not (writer.is_certain or is_logged):
                    return None
                if fields is not REDRAW:
                    merged = _merged_once if fields.shared else _merged
                    record.fields = merged(writer.fields, fields)
                return record
        if writer.is_certain or self.opener(text):
            return Record(offset, 0, writer.fields, text)
        return None

    def opener(self, text: bytes) -> Opener | None:
        for opener in self.openers[text[0]] if text else ():
            if opener.pattern.match(text):
                return opener
        return None


RAW = Dialect([()] * 256, [()] * 256, [None] * 256, ALL, [()] * 256)


@cache
def dialects(max_fields: int, keep_copies: bool) -> Mapping[Kind, Dialect]:
    of_ray = [
        (formats.RAY_PYTHON.first_bytes, _quick_reader(formats.RAY_PYTHON, 0, b" -- ")),
        (formats.RAY_CPP.first_bytes, _quick_reader(formats.RAY_CPP, 1, b": ")),
    ]
    text = [*of_ray, *_rows(formats.SERVE, *formats.USER_FORMATS, formats.WARNING)]

    def dialect(
        openers: tuple[Opener, ...], writers: Prefixes = ALL, in_worker: bool = False
    ) -> Dialect:
        markers: list[_Row] = [(b":", _read_marker)] if in_worker else []
        readers = _readers([*markers, (b"{", json_reader(max_fields, in_worker)), *text])
        shorter_json = json_reader(max_fields - len(prefixes.ATTRIBUTES), in_worker)
        behind_prefix = _readers([(b"{", shorter_json), *text])
        return Dialect(readers, *_openers(openers, writers), writers, behind_prefix)

    with_notices = (*blocks.NOTICES, *blocks.OPENERS)
    plain, of_driver = dialect(blocks.OPENERS), dialect(with_notices)
    ray_json = (b"{", _with(b'"asctime"', json_reader(max_fields)))
    ray_starts = _readers([*of_ray, *_rows(formats.SERVE), ray_json])
    ray_messages = RayMessages(replace(RAW, readers=_readers(of_ray)).read)
    return {
        **dict.fromkeys(Kind, replace(plain, starts=ray_starts, messages=ray_messages)),
        **dict.fromkeys((Kind.CUSTOM, Kind.EVENTS, Kind.TRAIN), plain),
        Kind.WORKER: dialect(blocks.OPENERS, in_worker=True),
        Kind.DRIVER: (
            dialect(with_notices, UNLIKE_ECHOES)  # An echo that is kept stays as Ray wrote it.
            if keep_copies
            else replace(of_driver, is_echo=is_echo)
        ),
        # The dashboard's agent is a driver too.
        Kind.SYSTEM: replace(of_driver, starts=ray_starts, messages=ray_messages),
        Kind.TPU: replace(plain, starts=_readers(_rows(formats.GLOG))),
    }


def _merged(of_writer: RecordFields, of_line: RecordFields) -> RecordFields:
    return replace(of_line, attributes={**of_writer.attributes, **of_line.attributes})


_merged_once = lru_cache(maxsize=4096)(_merged)


class _Groups(NamedTuple):
    """The numbers of a format's groups in a pattern, and what their values say."""

    timing: list[int]
    facts: list[int]
    fields_of: Callable[[tuple[bytes | None, ...] | bytes | None], RecordFields]


def _reader(*rows: Format) -> Reader:
    """Reads a line by the first of these rows that fits.

    They are one pattern: a call for each would double the cost of a print like "Epoch 3".
    """
    patterns: list[str] = []
    by_last_group: dict[int | None, _Groups] = {}
    before = 0
    for row in rows:
        # The clock takes groups by position, so a stamp of whole seconds gets an empty fraction.
        is_whole = "<stamp>" in row.pattern and "<fraction>" not in row.pattern
        compiled = re.compile(f"(?:{row.pattern}){'(?P<fraction>)' * is_whole}()")
        numbers = {name: before + number for name, number in compiled.groupindex.items()}
        before += compiled.groups
        by_last_group[before] = _groups(row, numbers)
        patterns.append(GROUP_NAME.sub("(", compiled.pattern))
    match = re.compile("|".join(patterns).encode()).match

    def read(line: bytes, offset: int, clock: Clock) -> Record | None:
        found = match(line)
        if found is None:
            return None
        timing, facts, fields_of = by_last_group[found.lastindex]
        time = clock.exact(*found.group(*timing)) if timing else 0
        if timing and not time:
            return None
        return Record(
            offset, time, fields_of(found.group(*facts) if facts else None), line[found.end() :]
        )

    return read


def _groups(row: Format, numbers: dict[str, int]) -> _Groups:
    names = [name for name in numbers if name == "level" or name in ATTRIBUTES]

    @lru_cache(maxsize=1024)
    def fields_of(values: tuple[bytes | None, ...] | bytes | None) -> RecordFields:
        # Match.group gives a tuple only for two groups or more.
        found = dict(zip(names, values if isinstance(values, tuple) else [values], strict=False))
        stated = found.pop("level", None)
        attributes = {
            ATTRIBUTES[name][0]: ATTRIBUTES[name][1](value)
            for name, value in found.items()
            if value
        }
        return RecordFields(
            LEVELS[stated.decode().upper()] if stated else row.level, attributes, shared=True
        )

    timing = [numbers[name] for name in ("stamp", "fraction", "zone") if name in numbers]
    return _Groups(timing, [numbers[name] for name in names], fields_of)


def _quick_reader(row: Format, stamp_at: int, separator: bytes) -> Reader:
    """A short cut for Ray's own formats, whose prefix is `asctime` and then text that recurs.

    Three slices and three look-ups take a third of the time of the pattern, which still reads
    every prefix that is new. A new second must have the separators of `asctime`.
    """
    read_by_pattern = _reader(row)
    seconds, milliseconds = slice(stamp_at, stamp_at + 19), slice(stamp_at + 19, stamp_at + 23)
    rest = slice(stamp_at + 23, None)
    last, fraction_of = separator.rstrip(), MILLISECONDS.get
    known_prefixes: dict[bytes, RecordFields] = {}

    def read(line: bytes, offset: int, clock: Clock) -> Record | None:
        prefix, found, body = line.partition(separator)
        if not found:  # Only a line with no message can do without the space.
            return read_by_pattern(line, offset, clock) if line.endswith(last) else None
        fields = known_prefixes.get(prefix[rest])
        if fields and (fraction := fraction_of(prefix[milliseconds])) is not None:
            stamp = prefix[seconds]
            if second := clock.get(stamp) or (stamp[4::3] == b"-- ::" and clock[stamp]):
                return Record(offset, second + fraction, fields, body)
        record = read_by_pattern(line, offset, clock)
        if record and len(record.body) == len(body):
            if len(known_prefixes) >= 2048:
                known_prefixes.clear()
            known_prefixes[prefix[rest]] = record.fields
        return record

    return read


def _read_marker(line: bytes, offset: int, clock: Clock) -> Record | None:
    return Record(offset, 0, MARKER, line) if messages.MARKER.match(line) else None


def _with(text: bytes, read: Reader) -> Reader:
    return lambda line, offset, clock: read(line, offset, clock) if text in line else None


def _rows(*rows: Format) -> list[_Row]:
    """One reader for all the formats that a line with each first byte can be in."""
    first_bytes: dict[tuple[Format, ...], bytes] = defaultdict(bytes)
    for byte in set(b"".join(row.first_bytes for row in rows)):
        first_bytes[tuple(row for row in rows if byte in row.first_bytes)] += bytes([byte])
    return [(first, _reader(*of_byte)) for of_byte, first in first_bytes.items()]


def _readers(rows: Sequence[_Row]) -> _Table:
    table: list[tuple[Reader, ...]] = [()] * 256
    for first_bytes, read in rows:
        for byte in first_bytes:
            table[byte] += (read,)
    return table


@cache
def _openers(
    rows: tuple[Opener, ...], writers: Prefixes
) -> tuple[list[tuple[Opener, ...]], list[_Test | None]]:
    """A dialect's `openers` and `is_special`."""
    openers = [tuple(row for row in rows if byte in row.first_bytes) for byte in range(256)]
    is_special: list[_Test | None] = []
    for byte, of_byte in enumerate(openers):
        patterns = [row.pattern.pattern for row in of_byte] + [
            GROUP_NAME.sub("(?:", row.pattern).encode()
            for row in writers.rows
            if byte in row.first_bytes
        ]
        is_special.append(re.compile(b"|".join(patterns)).match if patterns else None)
    return openers, is_special
