"""Containers that forget their oldest entries, so that a node's age costs no memory."""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from operator import itemgetter
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

LIMIT = 20_000


class Recent(OrderedDict[K, V]):
    """A dictionary that keeps only its latest keys."""

    def __init__(self, limit: int = LIMIT) -> None:
        super().__init__()
        self._limit = limit

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        if len(self) > self._limit:
            self.popitem(last=False)


class Series(Generic[V]):
    """Values by time. Adding the same one twice, as a second reading of a file does, adds one."""

    def __init__(self) -> None:
        self._entries: list[tuple[int, V]] = []

    def add(self, time: int, value: V) -> None:
        if (time, value) not in self.between(time, time):
            at = bisect_right(self._entries, time, key=itemgetter(0))
            self._entries.insert(at, (time, value))
            del self._entries[:-LIMIT]

    def between(self, first: int, last: int) -> list[tuple[int, V]]:
        start = bisect_left(self._entries, first, key=itemgetter(0))
        return self._entries[start : bisect_right(self._entries, last, key=itemgetter(0))]
