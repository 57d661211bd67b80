"""Gives every record of a log a time of its own, whether or not its line has a stamp."""

import zlib
from bisect import bisect_left
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from raylog_otel.records import DAY, MILLISECOND, SECOND, Chunk, Record, rfc3339
from raylog_otel.schema import Attr

_SLACK = 2 * SECOND  # File times are coarse, and a buffered line is written after its stamp.
_ASSUMED_AGE = DAY  # Of a file whose start nothing shows.


class Starts(NamedTuple):
    """When a log's writer and its file began, or 0 where that is not known."""

    session: int = 0  # Only for the files of Ray's processes.
    file: int = 0

    def possible(self, written: int) -> tuple[int, int]:
        """The first and the last time that a line can have, if it was there by `written`."""
        return self.session - _SLACK if self.session <= written else 0, written + _SLACK

    def of_file(self, written: int) -> int:
        """How far back a stamp may move the lines around it."""
        file = self.file if 0 < self.file <= written + _SLACK else written - _ASSUMED_AGE
        return min(max(file, self.possible(written)[0]), written)


@dataclass(slots=True)
class Timeline:
    """Where a log's times have got to.

    Loki merges equal lines of equal time, so the digits below a stamp's precision come from the
    log's name and the line's offset, and count up while the stamp stays the same.
    """

    last: int = 0  # The time of the record before.
    anchor: int = 0  # What a line with no stamp follows: an estimate, or a stamp that is credible.
    written: int = 0  # When the bytes of the record before were there.
    not_before: int = 0  # The same for the mark before. No byte since then is older.

    def place(self, log: str, records: list[Record], chunk: Chunk, starts: Starts) -> None:
        """Sets the times of records, whose offsets are indexes into the chunk."""
        if not self.written:
            self.not_before = starts.of_file(chunk.marks[0].time)
        salt = zlib.crc32(log.encode(errors="replace"))
        start = 0
        for mark in chunk.marks:
            end = bisect_left(records, mark.end, start, key=attrgetter("offset"))
            if under := records[start:end]:
                _drop_impossible_stamps(under, *starts.possible(chunk.copied or mark.time))
                written = mark.time // MILLISECOND * MILLISECOND
                if written != self.written:
                    self.not_before, self.written = self.written or self.not_before, written
                    self._estimate_first(under, salt)
                # By the offset in the file, so that where the chunk was cut makes no difference.
                self._place_under(under, salt + chunk.position(under[0].offset) - under[0].offset)
            start = end

    def _place_under(self, records: list[Record], salt: int) -> None:
        earliest, latest = self.not_before - _SLACK, self.written + _SLACK
        last, anchor = self.last, self.anchor
        for record in records:
            stamp = record.time
            if not stamp:
                last = anchor = anchor + 1
            else:
                if not stamp % MILLISECOND:
                    same = 0 <= last - stamp < MILLISECOND - 1
                    last = last + 1 if same else stamp + (salt + record.offset) % 500_000
                elif stamp <= last < stamp + 999:
                    last += 1
                else:
                    last = stamp if stamp % 1000 else stamp + (salt + record.offset) % 500
                if earliest <= stamp <= latest:
                    anchor = last
            record.time = last
        self.last, self.anchor = last, anchor

    def _estimate_first(self, records: list[Record], salt: int) -> None:
        """Lines before a mark's first stamp lead up to it. With no stamp, they take the mark's."""
        earliest, latest = self.not_before - _SLACK, self.written + _SLACK
        stamps = (record.time for record in records if record.time)
        first = next((stamp for stamp in stamps if earliest <= stamp <= latest), latest)
        estimate = min(self.written, (first // MILLISECOND - 1) * MILLISECOND) + salt % 500_000
        self.anchor = max(estimate, self.anchor) if self.anchor <= latest else estimate


def _drop_impossible_stamps(records: list[Record], first: int, last: int) -> None:
    """Such a line is a row of data, or from a process in another zone. Its stamp is kept aside."""
    for record in [each for each in records if each.time and not first <= each.time <= last]:
        stated = {**record.fields.attributes, Attr.STATED_TIME: rfc3339(record.time)}
        record.fields = replace(
            record.fields, attributes=stated, stated_time=record.time, shared=False
        )
        record.time = 0
