"""The lines of a chunk, and which of them each writer wrote next, where several share a file."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count, islice
from typing import NamedTuple

from raylog_otel.parse import terminal
from raylog_otel.parse.readers import Dialect
from raylog_otel.records import CHUNK_BYTES

# How far a record may stretch over other writers' lines. With half a chunk, every record that
# begins in the first half of a full one is settled, so no byte is looked at more than twice.
REACH_BYTES = CHUNK_BYTES // 2

# Right under a line with a prefix, this shows that only the message's first line was given one.
_BARE_STACK = re.compile(
    rb'  File "|PC: @| {1,64}@ |\*\*\* (?:StackTrace|Check failure)|Exception raised from'
)


@dataclass(slots=True)
class Following:
    """The lines that a writer wrote after the line `first`."""

    first: int
    indexes: Sequence[int]
    texts: list[bytes]  # Of the whole chunk, without this writer's prefix.
    is_complete: bool  # No later line can be within reach.

    def __iter__(self) -> Iterator[bytes]:
        return map(self.texts.__getitem__, self.indexes)

    def first_texts(self, number: int) -> list[bytes]:
        if self.is_unbroken(number):
            return self.texts[self.first + 1 : self.first + 1 + number]
        return list(islice(self, number))

    def is_unbroken(self, number: int) -> bool:
        """Whether so many of them come right after the line `first`."""
        return not number or self.indexes[number - 1] == self.first + number


class _Writers(NamedTuple):
    """The indexes of a chunk's lines by their writer, in arrays: a slice of one needs no copy."""

    of_line: dict[int, "array[int]"]  # For a line with a prefix, all lines with that prefix.
    unprefixed: "array[int]"  # With the lines whose prefix may be none.
    prefixed: list[int]  # All others.
    texts: list[bytes]


class Lines:
    """An echo, and a line that is in an earlier record, is empty here."""

    def __init__(self, data: bytes, dialect: Dialect, joined: Sequence[int], start: int) -> None:
        """Those of `data` from `start` on."""
        self._size, data = len(data), data[start:]
        self.texts = data.split(b"\n")
        if not self.texts[-1]:
            self.texts.pop()
        self.starts = [start, *[start := start + len(text) + 1 for text in self.texts]]
        self.echoes: list[int] = []
        self._data, self._prefixes = data, dialect.writers
        self._removed: dict[int, bytes] = {}
        if (is_echo := dialect.is_echo) and b"pid=" in data:
            self.echoes = list(compress(count(), map(is_echo, self.texts)))
            for index in self.echoes:
                self.texts[index] = b""
        if not terminal.is_clean(data):
            self._clean()
        self.remove(joined[: bisect_left(joined, len(self.texts))])

    def remove(self, indexes: Sequence[int]) -> None:
        for index in indexes:
            self._removed.setdefault(index, self.texts[index])
            self.texts[index] = b""

    def all_after(self, index: int) -> Following:
        return Following(index, range(index + 1, len(self.texts)), self.texts, False)

    def after(self, index: int, has_prefix: bool) -> Following:
        total = len(self.texts)
        if has_prefix and index + 1 < total and _BARE_STACK.match(self.texts[index + 1]):
            has_prefix = False
        if not (has_prefix or self._may_have_prefixes):
            return self.all_after(index)
        writers = self._writers
        reach = self.starts[index] + REACH_BYTES
        end, is_complete = bisect_left(self.starts, reach), reach <= self._size
        if has_prefix:
            indexes, texts = writers.of_line[index], writers.texts
        else:
            # With no other writer's line in it, a record may be of any length.
            indexes, texts = writers.unprefixed, self.texts
            other = bisect_right(writers.prefixed, index)
            if other < len(writers.prefixed):
                end = max(end, writers.prefixed[other])
            else:
                end, is_complete = total, False
        start, stop = bisect_right(indexes, index), bisect_left(indexes, end)
        return Following(index, memoryview(indexes)[start:stop], texts, is_complete)

    def _clean(self) -> None:
        for index in terminal.unclean(self.texts):
            line = self.texts[index]
            if terminal.CR in line:
                skipped = terminal.superseded(line)
                self.starts[index] += skipped
                line = line[skipped:]
            self.texts[index] = terminal.clean(line)

    @cached_property
    def _may_have_prefixes(self) -> bool:
        return self._prefixes.may_be_in(self._data)

    @cached_property
    def _writers(self) -> _Writers:
        """Made only for a chunk with both a prefix and a record that may have several lines."""
        writers = _Writers({}, array("i"), [], [])
        by_key: dict[bytes, array[int]] = defaultdict(lambda: array("i"))
        is_spaced: dict[bytes, bool] = {}
        for index, line in enumerate(self.texts):
            line = self._removed.get(index, line)
            writer, text = self._prefixes.split(line)
            (writers.prefixed if writer and writer.is_certain else writers.unprefixed).append(index)
            if writer:
                writers.of_line[index] = by_key[writer.key]
                by_key[writer.key].append(index)
                # Some prefixes come with a space and without. A line that is not indented tells.
                if text.startswith(b" "):
                    text = text if is_spaced.get(writer.key, True) else line[len(writer.key) :]
                elif text:
                    is_spaced[writer.key] = line.startswith(b" ", len(writer.key))
            writers.texts.append(text)
        return writers
