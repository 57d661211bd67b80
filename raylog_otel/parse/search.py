"""Finds the few records of a chunk that are worth a regular expression."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import accumulate, filterfalse, repeat
from operator import attrgetter

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from raylog_otel.records import Record

# The library searches with SIMD for up to 64 literals, and takes 8 times as long for more.
_GROUP = 48
# For literals with few distinct bytes it looks for each of those bytes instead, which takes up to
# 30 times as long. These are in no text, and only make enough distinct bytes.
_PADDING = [bytes([byte]) * 16 for byte in range(0xF8, 0xFC)]
_OFFSET = attrgetter("offset")


def matching_lines(
    pattern: re.Pattern[bytes], data: bytes, start: int = 0
) -> Iterator[re.Match[bytes]]:
    """As `finditer` for a pattern that begins with `^`, which that would try at every byte."""
    lines = BytesIO(data)
    starts = accumulate(map(len, lines), initial=lines.seek(start))
    return filter(None, map(pattern.match, repeat(data), starts))


def _padded(literals: list[bytes]) -> list[bytes]:
    return literals + _PADDING if len(literals) > 1 else literals


class Interleaved(Record):
    """One of several records whose lines are mixed, so a byte's place does not show its record."""

    __slots__ = ()


class LiteralSearch:
    """A search for many literals at once: 0.06 µs a record for 35, against 3.5 one by one.

    That speed needs the leftmost kind of match, and no literal shorter than three bytes.
    A literal does not count where `unless` matches at its start.
    """

    def __init__(self, literals: Iterable[bytes], unless: re.Pattern[bytes] | None = None) -> None:
        groups = [sorted(set(literals))]
        if len(groups[0]) > _GROUP:
            # One literal of three bytes slows its whole group, so those are kept apart.
            groups = [
                [each for each in groups[0] if (len(each) > 3) is long] for long in (True, False)
            ]
        self._finders = [
            BytesAhoCorasick(_padded(group[at : at + _GROUP]), matchkind=MatchKind.LeftmostFirst)
            for group in groups
            for at in range(0, len(group), _GROUP)
        ]
        self._unless = unless

    def starts(self, data: bytes) -> list[int]:
        found = [hit[1] for finder in self._finders for hit in finder.find_matches_as_indexes(data)]
        return (
            list(filterfalse(partial(self._unless.match, data), found)) if self._unless else found
        )

    def is_in(self, data: bytes) -> bool:
        return bool(self.starts(data))

    def offsets(self, data: bytes, records: list[Record]) -> set[int]:
        return {records[index].offset for index in self.indexes(data, records)}

    def indexes(self, data: bytes, records: list[Record]) -> list[int]:
        """Of the records whose lines hold a literal. Their offsets are indexes into `data`."""
        if not (starts := self.starts(data)):
            return []
        if len(starts) * 16 > len(records):  # A search with a key takes twice as long.
            offsets = [record.offset for record in records]
            found = {bisect_right(offsets, start) - 1 for start in starts}
        else:
            found = {bisect_right(records, start, key=_OFFSET) - 1 for start in starts}
        found.discard(-1)
        if Interleaved in map(type, map(records.__getitem__, found)):
            found.update(
                index
                for index, record in enumerate(records)
                if type(record) is Interleaved and self.is_in(record.body)
            )
        return sorted(found)

    def lines(self, data: bytes) -> Iterator[bytes]:
        end = 0
        for start in sorted(self.starts(data)):
            if start >= end:
                end = data.find(b"\n", start) + 1 or len(data)
                yield data[data.rfind(b"\n", 0, start) + 1 : end]
