"""Reads the messages of Ray's own logs from a whole chunk, without splitting it into lines.

That saves a quarter to a half of the time, most in state dumps. It reads only what is plain, and
leaves the rest to `framing`, which would make the same records of all of it.
"""

import re
from collections.abc import Callable

from raylog_otel.knowledge import formats, messages
from raylog_otel.parse import terminal
from raylog_otel.parse.timestamps import MILLISECONDS, Clock
from raylog_otel.records import Record, RecordFields

_START = re.compile(rf"\n(?:{formats.RAY_TEXT_START}|{formats.RAY_OTHER_START})".encode(), re.M)
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,64}m")
_DUMP = messages.STATE_DUMP_PREFIX
_AFTER_DUMP = re.compile(rb"\n(?!%b)" % re.escape(_DUMP))
_NEWLINE = ord("\n")  # `in` takes a sixth of the time for a number that it takes for bytes.
_MOST_PREFIXES = 2048


class RayMessages:
    """`read_line` reads each prefix that is new, so the table of formats decides what it says."""

    def __init__(self, read_line: Callable[[bytes, Clock], Record | None]) -> None:
        self._read_line = read_line
        # By the text after the stamp: the bracket before it, its fields, and the bytes that a
        # message has beside its body.
        self._prefixes: dict[bytes, tuple[bytes, RecordFields, int]] = {}

    def read(self, data: bytes, clock: Clock) -> tuple[list[Record], int]:
        """The messages with which `data` begins, and where they end.

        The last that it finds is left out, since what follows may belong to it.
        """
        if not _START.match(b"\n" + data[:1024]):
            return [], 0
        is_clean = terminal.is_clean(data)
        pieces = iter(_START.split(b"\n" + data)[1:])
        prefix_of, second_of, part_of = self._prefixes.get, clock.get, MILLISECONDS.get
        records, offset = [], 0
        for bracket, stamp, fraction, rest, body in zip(*[pieces] * 5, strict=True):
            prefix = prefix_of(rest) or (rest and self._learn(bracket, stamp, rest, clock))
            if not (prefix and (second := second_of(stamp) or clock[stamp])):
                break
            its_bracket, fields, size = prefix
            if bracket != its_bracket or (part := part_of(fraction)) is None:
                break
            record = Record(offset, second + part, fields, body)
            records.append(record)
            offset += size + len(body)
            if not (is_clean or terminal.is_clean(body)):
                body = record.body = _COLOUR.sub(b"", body)
                if not terminal.is_clean(body) or _START.search(body):
                    break
            if _NEWLINE in body:
                record.body = body.rstrip(b"\n")
                if body.startswith(_DUMP) and _AFTER_DUMP.search(record.body):
                    break
        return records, records.pop().offset if records else 0

    def _learn(
        self, bracket: bytes, stamp: bytes, rest: bytes, clock: Clock
    ) -> tuple[bytes, RecordFields, int] | None:
        prefix = b"%b%b,000%b" % (bracket, stamp, rest)
        is_plain = _NEWLINE not in prefix and terminal.is_clean(prefix)
        record = self._read_line(prefix, clock) if is_plain else None
        if record is None or record.body:
            return None
        if len(self._prefixes) >= _MOST_PREFIXES:
            self._prefixes.clear()
        return self._prefixes.setdefault(rest, (bracket, record.fields, len(prefix) + 1))
