"""Reads the stamps of log lines, most of which state neither a zone nor, at times, a year."""

import re
from datetime import datetime, timezone, tzinfo
from functools import lru_cache

from raylog_otel.knowledge import timestamps
from raylog_otel.records import DAY, MILLISECOND, SECOND

Zone = tzinfo | None
"""The zone of stamps that state none. As in `datetime`, None stands for this machine's."""

_NEAR = 300 * SECOND
_LATEST = 7_258_118_400 * SECOND  # The year 2200: some backends keep times as signed 64 bits.
_FIELDS = re.compile(timestamps.STAMP_FIELDS.encode())
_MINUTES = re.compile(timestamps.MINUTES.encode())
_ISO = re.compile(timestamps.ISO_8601.encode())

MILLISECONDS = {b",%03d" % count: count * MILLISECOND for count in range(1000)}
"""The end of a stamp of Python's logging, in nanoseconds."""

_SECONDS = {b"%02d" % count: count * SECOND for count in range(60)}
# What one unit of a fraction with this many digits is worth.
_FRACTION_UNITS = [10 ** (9 - digits) for digits in range(10)]


class Clock(dict[bytes, int]):
    """Maps `2026-12-25 10:16:01` or `1225 10:16:01` to nanoseconds, or to 0 if it is no date.

    One clock serves one stretch of one file, in order, since it takes the neighbours of a line
    to settle the hour that daylight saving repeats.
    """

    def __init__(
        self, zone: Zone, written: int, previous: int = 0, begun: int = 0, offset: int | None = None
    ):
        """`written` is when the bytes were there, `previous` the time of the record before them,
        `begun` when the file was made, and `offset` its writer's offset from UTC at that time.
        """
        self._zone = zone
        self._written = written
        self._previous = previous
        self._begun = begun
        self._shift = 0 if offset is None else _offset_at(begun, zone) - offset

    def __missing__(self, stamp: bytes) -> int:
        early, late = _local(stamp, 0, self._zone)
        if not early and (found := _FIELDS.fullmatch(stamp)) and not found[1]:
            early, late = self._in_likeliest_year(stamp)
        if not early:
            return 0
        early, late = early + self._shift, late + self._shift
        if early == late:
            time = self[stamp] = early
        elif abs(early - self._previous) < _NEAR:
            time = early
        elif early < self._previous or abs(self._written - late) < _NEAR:
            time = late
        else:
            time = early
        self._previous = time
        return time

    def exact(self, stamp: bytes, fraction: bytes | None, offset: bytes | None = None) -> int:
        whole = _with_offset(stamp, offset) if offset else self.get(stamp) or self[stamp]
        return (
            whole + int(fraction) * _FRACTION_UNITS[len(fraction)] if whole and fraction else whole
        )

    def of_match(self, found: re.Match[bytes]) -> int:
        """The time in a match of a shape that states no zone."""
        return self.exact(found["stamp"], found["fraction"])

    def of_field(self, value: object) -> int:
        """The time that a JSON field holds, as ISO 8601 or as a count since the epoch, or 0."""
        if isinstance(value, str):
            text = value.encode("utf-8", "replace")
            if text[19:] in MILLISECONDS and text[:19] in self:
                return self[text[:19]] + MILLISECONDS[text[19:]]
            if found := _ISO.fullmatch(text):
                return self.exact(*found.groups())
            value = int(value) if value.isdecimal() and len(value) < 20 else None
        if isinstance(value, int | float):
            for unit in (SECOND, MILLISECOND, 1000, 1):
                if 10**18 <= value * unit < _LATEST:
                    return (
                        value * unit if isinstance(value, int) else round(value * unit / 1e3) * 1000
                    )
        return 0

    def is_recent(self, time: int) -> bool:
        """Whether a time is within a day of when the bytes were written."""
        return abs(time - self._written) < DAY

    def _in_likeliest_year(self, stamp: bytes) -> tuple[int, int]:
        """A line is no older than its file and no newer than its bytes, give or take a zone."""
        slack = 2 * DAY
        year = datetime.fromtimestamp((self._begun or self._written) // SECOND, self._zone).year
        readings = [
            _local(stamp, candidate, self._zone) for candidate in (year - 1, year, year + 1)
        ]
        if self._begun:
            return next((each for each in readings if each[0] > self._begun - slack), (0, 0))
        return max((each for each in readings if each[0] < self._written + slack), default=(0, 0))


def may_have_stamps(data: bytes, start: int) -> bool:
    """Whether a line from `start` on may state its time. JSON can give it as a number."""
    return bool(_MINUTES.search(data, start)) or data.find(b'{"', start) >= 0


def name_time(stamp: str, zone: Zone, offset: int | None = None) -> int:
    """The time in the name of a file or a session, or 0. `offset` is its writer's, if known."""
    time = _local(stamp.encode(), 0, zone)[0]
    return time + _offset_at(time, zone) - offset if time and offset is not None else time


def utc_offset(text: bytes) -> int:
    """`-06:00`, `+0530` or `Z` in nanoseconds."""
    if text == b"Z":
        return 0
    offset = (int(text[1:3]) * 3600 + int(text[-2:]) * 60) * SECOND
    return -offset if text.startswith(b"-") else offset


def _offset_at(time: int, zone: Zone) -> int:
    offset = datetime.fromtimestamp(time // SECOND, timezone.utc).astimezone(zone).utcoffset()
    return int(offset.total_seconds()) * SECOND if offset else 0


def _civil(stamp: bytes, year: int) -> datetime | None:
    found = _FIELDS.fullmatch(stamp)
    if not found:
        return None
    stated, month, day, hour, minute, second = (int(text or year) for text in found.groups())
    try:
        return datetime(stated, month, day, hour, minute, second) if 1970 < stated < 2200 else None
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def _local(stamp: bytes, year: int, zone: Zone) -> tuple[int, int]:
    """Both readings of a local time. They differ only in the hour that is repeated."""
    seconds = _SECONDS.get(stamp[-2:])
    early, late = _local_minute(stamp[:-2] + b"00", year, zone)
    return (early + seconds, late + seconds) if early and seconds is not None else (0, 0)


@lru_cache(maxsize=1024)
def _local_minute(stamp: bytes, year: int, zone: Zone) -> tuple[int, int]:
    """Takes 6 µs, which a sparse log would otherwise pay for each line."""
    civil = _civil(stamp, year)
    if civil is None:
        return 0, 0
    first, second = (int(civil.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))
    return first * SECOND, max(first, second) * SECOND


@lru_cache(maxsize=256)
def _with_offset(stamp: bytes, offset: bytes) -> int:
    civil = _civil(stamp, 0)
    if civil is None:
        return 0
    return int(civil.replace(tzinfo=timezone.utc).timestamp()) * SECOND - utc_offset(offset)
