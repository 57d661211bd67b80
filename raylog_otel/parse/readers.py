"""Turns the table of formats into line readers, and says which apply in which kind of file."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from raylog_otel.knowledge import formats, messages, prefixes
from raylog_otel.knowledge.files import Kind
from raylog_otel.knowledge.formats import ATTRIBUTES, LEVELS, Format
from raylog_otel.parse import blocks
from raylog_otel.parse.blocks import Opener
from raylog_otel.parse.json_lines import REDRAW, json_reader
from raylog_otel.parse.prefixes import ALL, UNLIKE_ECHOES, Prefixes, is_echo
from raylog_otel.parse.timestamps import MILLISECONDS, Clock
from raylog_otel.records import Record, RecordFields

Reader = Callable[[bytes, int, Clock], Record | None]
"""Makes the record of a line at an offset, or None if the line is not in its format."""


_Row = tuple[bytes, Reader]  # With the bytes that its lines can begin with.

MARKER = RecordFields()
"""Marks the `:job_id:`, `:task_name:` and `:actor_name:` lines, which are not shipped."""


@dataclass(frozen=True, slots=True)
class Dialect:
    """How to parse one kind of file.

    Its tables go by a line's first byte, so that a bare print is tried against nothing at all.
    """

    readers: Sequence[tuple[Reader, ...]]
    openers: Sequence[tuple[Opener, ...]]
    writers: Prefixes = ALL
    # Where set, a line in one of these formats runs on until the next line in one of them.
    starts: Sequence[tuple[Reader, ...]] | None = None
    is_echo: Callable[[bytes], object] | None = None

    def read(self, line: bytes, clock: Clock) -> Record | None:
        """One line by itself, or None if it is in no known format."""
        readers = self.readers[line[0]] if line else ()
        return next(filter(None, (read(line, 0, clock) for read in readers)), None)

    def opener(self, text: bytes) -> Opener | None:
        for opener in self.openers[text[0]] if text else ():
            if opener.opens(text):
                return opener
        return None


RAW = Dialect([()] * 256, [()] * 256)


def dialects(max_fields: int, keep_copies: bool) -> dict[Kind, Dialect]:
    of_ray = [
        (formats.RAY_PYTHON.first_bytes, _quick_reader(formats.RAY_PYTHON, 0, b" -- ")),
        (formats.RAY_CPP.first_bytes, _quick_reader(formats.RAY_CPP, 1, b": ")),
        *_rows(formats.SERVE),
    ]
    text = [*of_ray, *_rows(*formats.USER_FORMATS, formats.WARNING)]
    openers, with_notices = _openers(blocks.OPENERS), _openers((*blocks.NOTICES, *blocks.OPENERS))

    def dialect(*own: _Row, in_worker: bool = False, writers: Prefixes = ALL) -> Dialect:
        json = json_reader(max_fields, in_worker)
        shorter_json = json_reader(max_fields - len(prefixes.ATTRIBUTES), in_worker)
        inner = Dialect(_readers([(b"{", shorter_json), *text]), openers, writers)
        prefixed = (prefixes.FIRST_BYTES, _prefixed_reader(inner))
        return replace(inner, readers=_readers([*own, (b"{", json), *text, prefixed]))

    plain = dialect()
    ray_starts = _readers([*of_ray, (b"{", _with(b'"asctime"', json_reader(max_fields)))])
    # An echo that is kept stays as Ray wrote it.
    driver = dialect(writers=UNLIKE_ECHOES) if keep_copies else replace(plain, is_echo=is_echo)
    return {
        **dict.fromkeys(Kind, replace(plain, starts=ray_starts)),
        **dict.fromkeys((Kind.CUSTOM, Kind.EVENTS, Kind.TRAIN), plain),
        Kind.WORKER: dialect((b":", _read_marker), in_worker=True),
        Kind.DRIVER: replace(driver, openers=with_notices),
        # The dashboard's agent is a driver too.
        Kind.SYSTEM: replace(plain, openers=with_notices, starts=ray_starts),
        Kind.TPU: replace(plain, starts=_readers(_rows(formats.GLOG))),
    }


def _prefixed_reader(inner: Dialect) -> Reader:
    """Reads what follows a writer's prefix as if it were the whole line."""
    match, split = inner.writers.match, inner.writers.split

    def read(line: bytes, offset: int, clock: Clock) -> Record | None:
        writer, text = split(line) if match(line) else (None, line)
        if writer is None:
            return None
        for read_text in inner.readers[text[0]] if text else ():
            if record := read_text(text, offset, clock):
                fields = record.fields
                is_log_line = fields.severity and (record.time or fields.attributes)
                if not (writer.is_certain or is_log_line):
                    return None
                if fields is not REDRAW:
                    record.fields = (_merged_once if fields.shared else _merged)(
                        writer.fields, fields
                    )
                return record
        if writer.is_certain or inner.opener(text):
            return Record(offset, 0, writer.fields, text)
        return None

    return read


def _merged(of_writer: RecordFields, of_line: RecordFields) -> RecordFields:
    return replace(of_line, attributes={**of_writer.attributes, **of_line.attributes})


_merged_once = lru_cache(maxsize=4096)(_merged)


def _reader(row: Format) -> Reader:
    # The clock takes the groups by position, so a stamp of whole seconds gets an empty fraction.
    is_whole = "<stamp>" in row.pattern and "<fraction>" not in row.pattern
    compiled = re.compile((row.pattern + "(?P<fraction>)" * is_whole).encode())
    groups = compiled.groupindex
    names = [name for name in groups if name == "level" or name in ATTRIBUTES]
    timing = [groups[name] for name in ("stamp", "fraction", "zone") if name in groups]
    facts = [groups[name] for name in names]
    match = compiled.match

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

    def read(line: bytes, offset: int, clock: Clock) -> Record | None:
        found = match(line)
        if found is None:
            return None
        time = clock.exact(*found.group(*timing)) if timing else 0
        if timing and not time:
            return None
        return Record(
            offset, time, fields_of(found.group(*facts) if facts else None), line[found.end() :]
        )

    return read


def _quick_reader(row: Format, stamp_at: int, separator: bytes) -> Reader:
    """A short cut for Ray's own formats, whose prefix is `asctime` and then text that recurs.

    Three slices and three look-ups take a third of the time of the pattern, which still reads
    every second and every prefix that is new.
    """
    read_by_pattern = _reader(row)
    fraction_at, rest_at = stamp_at + 19, stamp_at + 23
    known_prefixes: dict[bytes, RecordFields] = {}

    def read(line: bytes, offset: int, clock: Clock) -> Record | None:
        end = line.find(separator, rest_at) + len(separator)
        fields = known_prefixes.get(line[rest_at:end])
        second = clock.get(line[stamp_at:fraction_at])
        fraction = MILLISECONDS.get(line[fraction_at:rest_at])
        if fields and second and fraction is not None:
            return Record(offset, second + fraction, fields, line[end:])
        record = read_by_pattern(line, offset, clock)
        if record and rest_at < end == len(line) - len(record.body):
            if len(known_prefixes) >= 2048:
                known_prefixes.clear()
            known_prefixes[line[rest_at:end]] = record.fields
        return record

    return read


def _read_marker(line: bytes, offset: int, clock: Clock) -> Record | None:
    return Record(offset, 0, MARKER, line) if messages.MARKER.match(line) else None


def _with(text: bytes, read: Reader) -> Reader:
    return lambda line, offset, clock: read(line, offset, clock) if text in line else None


def _rows(*rows: Format) -> list[_Row]:
    return [(row.first_bytes, _reader(row)) for row in rows]


def _readers(rows: Sequence[_Row]) -> list[tuple[Reader, ...]]:
    return [tuple(read for first, read in rows if byte in first) for byte in range(256)]


def _openers(rows: Sequence[Opener]) -> list[tuple[Opener, ...]]:
    return [tuple(row for row in rows if byte in row.first_bytes) for byte in range(256)]
