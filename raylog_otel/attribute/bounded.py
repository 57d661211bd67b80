"""Containers that forget their oldest entries, so that a node's age costs no memory."""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from itertools import islice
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
        OrderedDict.__setitem__(self, key, value)  # Faster than through `super`.
        if len(self) > self._limit:
            self.popitem(last=False)


def forget_oldest(entries: dict[K, V], limit: int) -> None:
    """For a plain dictionary, which takes half the memory of `Recent` but must shrink in steps."""
    if len(entries) > limit + limit // 32:
        for key in list(islice(entries, len(entries) - limit)):
            del entries[key]


class Series(Generic[V]):
    """Values by time. Adding the same one twice, as a second reading of a file does, adds one."""

    def __init__(self) -> None:
        self._entries: list[tuple[int, V]] = []
        self._times: list[int] = []  # Bisecting with a key takes three times as long.

    def add(self, time: int, value: V) -> None:
        entries, times = self._entries, self._times
        at = len(times)
        if times and time <= times[-1]:
            if (time, value) in self.between(time, time):
                return
            at = bisect_right(times, time)
        entries.insert(at, (time, value))
        times.insert(at, time)
        if len(times) > LIMIT:
            del entries[0], times[0]

    def between(self, first: int, last: int) -> list[tuple[int, V]]:
        return self._entries[bisect_left(self._times, first) : bisect_right(self._times, last)]
