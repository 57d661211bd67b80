"""Which files to `stat` now: the more lately one was written, the more often."""

import math
from collections import OrderedDict
from collections.abc import Iterator

from raylog_otel.tail.files import File

# The longest tick that delivers a line within 250 ms. A request costs as much as 150 records.
ACTIVE_TICK_S, IDLE_TICK_S = 0.18, 0.5
ACTIVE_FOR_S = 10.0

# A stat takes 6 µs after a sleep, and these keep them to 600 a second.
_MOST_ACTIVE, _MOST_RECENT, _MOST_QUIET = 1024, 300, 5000
MOST_IDLE = _MOST_RECENT + _MOST_QUIET  # The rest are dormant.
_MOST_ACTIVE_ON_TRUST = 128  # Being new is enough, until so many are active.
_RECENT_SWEEP_S, _QUIET_SWEEP_S = 0.5, 9.2
_CROWDED_TICK_S = 0.7
_DORMANT_STATS_PER_S = 1000


def dormant_share(count: int, elapsed_s: float) -> float:
    """How many of `count` dormant files are due after a time."""
    return min(elapsed_s, _QUIET_SWEEP_S) * min(count / _QUIET_SWEEP_S, _DORMANT_STATS_PER_S)


class _RoundRobin:
    """Goes round its files, latest first, at a given rate."""

    def __init__(self, files: dict[File, None]) -> None:
        self.files = files
        self._rest: list[File] = []
        self._credit = 0.0

    def take(self, share: float) -> list[File]:
        self._credit = min(self._credit + share, len(self.files))
        count = int(self._credit)
        self._credit -= count
        taken: list[File] = []
        while wanted := count - len(taken):
            self._rest = self._rest or list(self.files)
            taken += self._rest[-wanted:]
            del self._rest[-wanted:]
        return taken


class Polling:
    """Sorts files into active, recent, quiet and dormant ones, each polled at its own rate."""

    def __init__(self) -> None:
        self.next_tick = -math.inf
        self._last_tick = -math.inf
        self._active: OrderedDict[File, float] = OrderedDict()  # When each last grew.
        # Only an OrderedDict gives up its oldest key cheaply, but it takes twice the memory.
        self._recent, self._quiet = _RoundRobin(OrderedDict()), _RoundRobin(OrderedDict())
        self._dormant = _RoundRobin({})
        self._seen_dormant: list[File] = []

    def __iter__(self) -> Iterator[File]:
        for files in (self._active, self._recent.files, self._quiet.files, self._dormant.files):
            yield from files

    def __len__(self) -> int:
        groups = (self._recent, self._quiet, self._dormant)
        return len(self._active) + sum(len(group.files) for group in groups)

    def found(self, file: File, quiet_s: float, now: float) -> None:
        quiet = self._quiet.files
        if quiet_s <= ACTIVE_FOR_S and len(self._active) < _MOST_ACTIVE_ON_TRUST:
            self.grew(file, now)
            self._active[file] -= quiet_s
        elif quiet and len(quiet) >= _MOST_QUIET and file.mtime < next(iter(quiet)).mtime:
            self._make_dormant(file)  # An old backlog must not push out the files in use.
        else:
            self._demote(file)

    def is_dormant(self, file: File) -> bool:
        return file in self._dormant.files

    def take_dormant(self) -> list[File]:
        """The dormant files that are new or were due since the last call."""
        seen, self._seen_dormant = self._seen_dormant, []
        return seen

    def grew(self, file: File, now: float) -> None:
        self.remove(file)
        self._active[file] = now
        self.next_tick = min(self.next_tick, now + ACTIVE_TICK_S)
        if len(self._active) > _MOST_ACTIVE:
            self._demote(self._active.popitem(last=False)[0])

    def quiet_s(self, file: File, now: float) -> float | None:
        """For how long a file has not grown, if it is an active one."""
        return now - self._active[file] if file in self._active else None

    def remove(self, file: File) -> None:
        self._active.pop(file, None)
        for group in (self._recent, self._quiet, self._dormant):
            group.files.pop(file, None)

    def due(self, now: float) -> list[File]:
        if now < self.next_tick:
            return []
        elapsed, self._last_tick = min(now - self._last_tick, _QUIET_SWEEP_S), now
        active = list(self._active)
        for file in active:
            if now - self._active[file] > ACTIVE_FOR_S:
                del self._active[file]
                self._demote(file)
        # As the quiet files fill up, the recent ones slow to their pace, and rounds grow fewer.
        crowding = (len(self._quiet.files) / _MOST_QUIET) ** 2
        idle_tick_s = IDLE_TICK_S + crowding * (_CROWDED_TICK_S - IDLE_TICK_S)
        recent_sweep_s = _RECENT_SWEEP_S + crowding * (_QUIET_SWEEP_S - _RECENT_SWEEP_S)
        self.next_tick = now + (ACTIVE_TICK_S if self._active else idle_tick_s)
        quiet_rate = len(self._quiet.files) / _QUIET_SWEEP_S
        recent_rate = len(self._recent.files) / recent_sweep_s
        dormant = self._dormant.take(dormant_share(len(self._dormant.files), elapsed))
        self._seen_dormant += dormant
        return (
            active
            + self._recent.take(elapsed * recent_rate)
            + self._quiet.take(elapsed * quiet_rate)
            + dormant
        )

    def _demote(self, file: File) -> None:
        for group, most in ((self._recent, _MOST_RECENT), (self._quiet, _MOST_QUIET)):
            group.files[file] = None
            if len(group.files) <= most:
                return
            del group.files[file := next(iter(group.files))]
        self._make_dormant(file)

    def _make_dormant(self, file: File) -> None:
        self._dormant.files[file] = None
        self._seen_dormant.append(file)
