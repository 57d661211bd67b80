"""Finds new records in a backend, where one may arrive hours after its time."""

import hashlib
import heapq
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from raylog_otel.query.backends.dialect import PagedByCursor, PagedByTime, Range, Term
from raylog_otel.query.backends.errors import Unavailable
from raylog_otel.query.backends.merging import fitting, searches
from raylog_otel.query.record_filter import scratch_database
from raylog_otel.query.store import Query
from raylog_otel.records import HOUR, MINUTE, SECOND, Entry

log = logging.getLogger(__name__)

# How late a record may arrive and still be followed.
LATEST = 6 * HOUR  # Loki gives at most 11,000 points.
LATEST_BEFORE_TAIL = 5 * MINUTE
_AHEAD = 15 * MINUTE

_STEP, _FRESH = 5 * SECOND, 2 * MINUTE
_PAUSE_S, _SWEEP_PAUSE_S = 0.5, 2.0

# A vendor takes some seconds to index what has arrived, and the clocks may differ.
_LOOK_AFTER = (0, 20 * SECOND, 3 * MINUTE)
_LONGEST_POLL = 40 * SECOND  # Datadog's search names each second.


class Follower(ABC):
    """Make one before the first read, so that nothing can fall between the two."""

    def __init__(self) -> None:
        self._seen = scratch_database(
            "CREATE TABLE seen (time, digest, PRIMARY KEY (time, digest)) WITHOUT ROWID"
        )
        self._earliest = time.time_ns() - LATEST
        self._newest_read = 0
        self._is_failing = False

    def remember(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            if entry.time >= self._earliest:
                self._is_new(entry)
            self._newest_read = entry.time
            yield entry

    def new_entries(self) -> Iterator[Entry]:
        """Waits a moment first. An outage only delays records."""
        try:
            yield from filter(self._is_new, self._poll())
        except Unavailable as error:
            if not self._is_failing:
                log.warning("%s; still following", error)
            self._is_failing = True
        else:
            self._is_failing = False

    def close(self) -> None:
        self._seen.close()

    @abstractmethod
    def _poll(self) -> Iterator[Entry]:
        """All that is new, and maybe more. If it fails, the next call makes up for it."""

    def _is_new(self, entry: Entry) -> bool:
        digest = hashlib.blake2b(repr(entry.identity).encode(), digest_size=8).digest()
        added = self._seen.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (entry.time, digest))
        return added.rowcount == 1

    def _forget_old(self) -> None:
        self._seen.execute("DELETE FROM seen WHERE time < ?", (self._earliest,))


class CountingFollower(Follower):
    """Counts the records of each few seconds, and reads again where a count has changed.

    Loki and VictoriaLogs cannot say what has arrived since some moment, and their own live tails
    skip what is late.
    """

    def __init__(self, dialect: PagedByTime, queries: Sequence[Query]) -> None:
        super().__init__()
        self._dialect = dialect
        self._searches = searches(dialect, (replace(query, last=None) for query in queries))
        self._counts: list[dict[int, int]] = [{} for _ in self._searches]
        self._next_sweep = 0.0
        now = time.time_ns()
        is_tail = any(query.last is not None for query in queries)
        self._earliest = (now - (LATEST_BEFORE_TAIL if is_tail else LATEST)) // _STEP * _STEP
        if is_tail:  # What is there already is not new, though the tail leaves it out.
            for entry in self._changes(self._earliest, now):
                self._is_new(entry)
        else:
            self._counts = [self._count(each, self._earliest, now) for each in self._searches]

    def _poll(self) -> Iterator[Entry]:
        time.sleep(_PAUSE_S)
        now, began = time.time_ns(), time.monotonic()
        is_sweep = began >= self._next_sweep
        self._earliest = max(self._earliest, (now - LATEST) // _STEP * _STEP)
        start = self._earliest if is_sweep else max(self._earliest, (now - _FRESH) // _STEP * _STEP)
        yield from self._changes(start, now)
        if is_sweep:
            self._forget_old()
            took_s = time.monotonic() - began
            self._next_sweep = began + max(_SWEEP_PAUSE_S, min(20 * took_s, 60))

    def _changes(self, start: int, now: int) -> Iterator[Entry]:
        numbers = range(len(self._searches))
        return heapq.merge(
            *(self._changed(each, start, now) for each in numbers), key=attrgetter("time")
        )

    def _changed(self, number: int, start: int, now: int) -> Iterator[Entry]:
        queries, before = self._searches[number], self._counts[number]
        counts = self._count(queries, start, now)
        changed = sorted(step for step, count in counts.items() if before.get(step) != count)
        for first, end in _joined((step, step + _STEP) for step in changed):
            yield from fitting(queries, self._dialect.pages(_terms(queries), (first, end + 1)))
        kept = {step: count for step, count in before.items() if self._earliest <= step < start}
        self._counts[number] = kept | counts

    def _count(self, queries: Sequence[Query], start: int, now: int) -> dict[int, int]:
        start = max(start, (queries[0].since - 1) // _STEP * _STEP)
        end = (max(now, start) + _AHEAD) // _STEP * _STEP
        return self._dialect.counts(_terms(queries), (start, end), _STEP)


class ArrivalFollower(Follower):
    """Asks a vendor, in one request, for what has arrived lately, whatever its own time is."""

    def __init__(self, dialect: PagedByCursor, queries: Sequence[Query]) -> None:
        super().__init__()
        self._dialect = dialect
        self._queries = [replace(query, last=None) for query in queries]
        self._is_tail = any(query.last is not None for query in queries)
        self._began = self._polled = time.time_ns()
        self._has_looked_back = False

    def _poll(self) -> Iterator[Entry]:
        time.sleep(self._dialect.poll_s)
        now = min(time.time_ns(), self._polled + _LONGEST_POLL)
        self._earliest = now - LATEST
        if not self._has_looked_back and now > self._began + _LOOK_AFTER[1]:
            # At what was not yet indexed at the first read. A tail leaves out what is older.
            since = (self._newest_read or self._began) + 1 if self._is_tail else 0
            yield from self._arrived([(self._began - MINUTE, self._began)], since)
            self._has_looked_back = True
        yield from self._arrived(
            _joined(
                (max(self._polled - SECOND - delay, self._began), now - delay)
                for delay in reversed(_LOOK_AFTER)
                if now - delay > self._began
            )
        )
        self._polled = now
        self._forget_old()

    def _arrived(self, arrivals: Sequence[Range], since: int = 0) -> Iterator[Entry]:
        times = max(self._earliest, since), time.time_ns() + _AHEAD
        # One search for all: few records have just arrived, so a range too wide costs little.
        unbounded = (replace(query, since=0, until=0) for query in self._queries)
        found = (
            fitting(self._queries, self._dialect.pages(_terms(each), times, arrivals=arrivals))
            for each in (searches(self._dialect, unbounded) if arrivals else ())
        )
        return heapq.merge(*found, key=attrgetter("time"))


def _terms(queries: Sequence[Query]) -> list[Term]:
    return [Term(query) for query in queries]


def _joined(ranges: Iterable[Range]) -> list[Range]:
    """Takes them in order, and makes one of those that touch."""
    joined: list[Range] = []
    for start, end in ranges:
        joined.append((joined.pop()[0] if joined and joined[-1][1] >= start else start, end))
    return joined
