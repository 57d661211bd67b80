"""The records of a whole cluster, from the backend that they were shipped to."""

import hashlib
import heapq
import itertools
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from operator import attrgetter

from raylog_otel.query.backends.client import Client, Refused, Unavailable
from raylog_otel.query.backends.dialect import Dialect, in_order, read_pages
from raylog_otel.query.backends.loki import Loki
from raylog_otel.query.backends.victorialogs import VictoriaLogs
from raylog_otel.query.record_filter import scratch_database
from raylog_otel.query.store import (
    PLACEMENT_FIELDS,
    WORK_SOURCES,
    Query,
    StoreError,
    without_repeats,
)
from raylog_otel.records import DAY, HOUR, MINUTE, SECOND, Entry
from raylog_otel.schema import Attr

log = logging.getLogger(__name__)

_REQUESTS_AT_ONCE, _MOST_TAILS = 4, 400
_AHEAD = DAY  # Stamps that were read in the wrong zone can lie in the future.

# How late a record may arrive and still be followed.
LATEST = 6 * HOUR  # Loki gives at most 11,000 points.
LATEST_BEFORE_TAIL = 5 * MINUTE

_STEP = 5 * SECOND
_FRESH, _FOLLOWED_AHEAD = 2 * MINUTE, 15 * MINUTE
_PAUSE_S, _SWEEP_PAUSE_S = 0.5, 2.0


class Backend:
    """A `Store` over Loki or VictoriaLogs, whichever answers at the client's address."""

    def __init__(self, client: Client, service: str) -> None:
        self._dialect = _recognise(client, service)
        self._gaps: list[str] = []

    def read(self, queries: Sequence[Query]) -> Iterator[Entry]:
        tails = [query for query in queries if query.last is not None]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            found: list[Iterable[Entry]] = list(pool.map(self._tail, tails))
        whole = (query for query in queries if query.last is None)
        found += [read_pages(self._dialect, query, *self._range(query)) for query in whole]
        return without_repeats(heapq.merge(*found, key=attrgetter("time")))

    def follow(self, queries: Sequence[Query]) -> Iterator[Iterator[Entry]]:
        with closing(Follower(self._dialect, queries)) as follower:
            yield follower.remember(self.read(queries))
            while True:
                yield follower.new_entries()

    def placements(self, query: Query) -> list[Entry]:
        try:
            return self._distinct(query.where(Attr.SOURCE, *WORK_SOURCES), PLACEMENT_FIELDS)
        except StoreError as error:  # The heaviest query, and the one that an answer needs least.
            self._gaps.append(f"the nodes of jobs may be missing, since {error}")
            return []

    def with_file_times(self, entries: list[Entry]) -> list[Entry]:
        return entries

    def gaps(self) -> list[str]:
        return self._gaps

    def _tail(self, query: Query) -> list[Entry]:
        if query.per:
            return sorted(self._tails(query), key=attrgetter("time"))
        newest = read_pages(self._dialect, query, *self._range(query), newest=True)
        return list(itertools.islice(newest, query.last))[::-1]

    def _tails(self, query: Query) -> Iterator[Entry]:
        """Where the backend cannot do it in one query, there is one for each value."""
        if (found := self._tails_at_once(query)) is not None:
            yield from found
            return
        values = sorted({each.get(query.per) for each in self._distinct(query, (query.per,))})
        if len(values) > _MOST_TAILS:
            self._gaps.append(
                f"the last lines of only {_MOST_TAILS} of {len(values):,} files were read"
            )
        for value in values[:_MOST_TAILS]:
            yield from self._tail(replace(query.where(query.per, value), per=""))

    def _tails_at_once(self, query: Query) -> list[Entry] | None:
        """A backend counts a record each time it was delivered, so more may have to be read."""
        limit = wanted = query.last or 0
        while limit:
            found = self._dialect.last_of_each(replace(query, last=limit), *self._range(query))
            if found is None:
                return None
            counts = Counter(each.get(query.per) for each in found)
            tails: dict[str, list[Entry]] = defaultdict(list)
            for entry in without_repeats(sorted(found, key=in_order)):
                tails[entry.get(query.per)].append(entry)
            if all(len(tail) >= wanted or counts[value] < limit for value, tail in tails.items()):
                return [entry for tail in tails.values() for entry in tail[-wanted:]]
            limit *= 4
        return []

    def _distinct(self, query: Query, fields: Sequence[str]) -> list[Entry]:
        (start, end), longest = self._range(query), self._dialect.longest_range()
        return [
            each
            for first in range(start, end, longest)
            for each in self._dialect.distinct(query, fields, first, min(first + longest, end))
        ]

    def _range(self, query: Query) -> tuple[int, int]:
        now = time.time_ns()
        return self._dialect.earliest(query.since, now), query.until or now + _AHEAD


def _recognise(client: Client, service: str) -> Dialect:
    """By which of them answers a query for one nanosecond."""
    now, refusals = time.time_ns(), []
    for dialect in (Loki(client, service), VictoriaLogs(client, service)):
        try:
            dialect.page(Query(), now, now + 1, 1, newest=False)
        except Refused as refusal:
            refusals.append(refusal)
        else:
            return dialect
    raise next(
        (e for e in refusals if e.status not in (400, 404, 405, 501)), client.not_understood()
    )


class Follower:
    """Finds new records in a backend, where one may arrive hours after its time.

    Neither backend can say what has arrived since some moment, and their own live tails skip what
    is late. So this counts the records of each few seconds, and reads again where a count has
    changed. Make one before the first read, so that nothing can fall between the two.
    """

    def __init__(self, dialect: Dialect, queries: Sequence[Query]) -> None:
        self._dialect = dialect
        self._queries = [replace(query, last=None) for query in queries]
        self._seen = scratch_database(
            "CREATE TABLE seen (time, digest, PRIMARY KEY (time, digest)) WITHOUT ROWID"
        )
        self._counts: list[dict[int, int]] = [{} for _ in queries]
        self._next_sweep, self._is_failing = 0.0, False
        now = time.time_ns()
        is_tail = any(query.last is not None for query in queries)
        self._earliest = (now - (LATEST_BEFORE_TAIL if is_tail else LATEST)) // _STEP * _STEP
        if is_tail:  # What is there already is not new, though the tail leaves it out.
            for _ in self._changes(self._earliest, now):
                pass
        else:
            self._counts = [self._count(query, self._earliest, now) for query in self._queries]

    def remember(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            if entry.time >= self._earliest:
                self._is_new(entry)
            yield entry

    def new_entries(self) -> Iterator[Entry]:
        """Waits a moment first. An outage only delays records."""
        time.sleep(_PAUSE_S)
        now, began = time.time_ns(), time.monotonic()
        is_sweep = began >= self._next_sweep
        self._earliest = max(self._earliest, (now - LATEST) // _STEP * _STEP)
        start = self._earliest if is_sweep else max(self._earliest, (now - _FRESH) // _STEP * _STEP)
        try:
            yield from self._changes(start, now)
        except Unavailable as error:
            if not self._is_failing:
                log.warning("%s; still following", error)
            self._is_failing = True
            return
        self._is_failing = False
        if is_sweep:
            self._seen.execute("DELETE FROM seen WHERE time < ?", (self._earliest,))
            took_s = time.monotonic() - began
            self._next_sweep = began + max(_SWEEP_PAUSE_S, min(20 * took_s, 60))

    def close(self) -> None:
        self._seen.close()

    def _changes(self, start: int, now: int) -> Iterator[Entry]:
        numbers = range(len(self._queries))
        found = heapq.merge(
            *(self._changed(each, start, now) for each in numbers), key=attrgetter("time")
        )
        return filter(self._is_new, found)

    def _changed(self, number: int, start: int, now: int) -> Iterator[Entry]:
        query, before = self._queries[number], self._counts[number]
        counts = self._count(query, start, now)
        changed = sorted(step for step, count in counts.items() if before.get(step) != count)
        for first, end in _runs(changed):
            yield from read_pages(self._dialect, query, first, end + 1)
        kept = {step: count for step, count in before.items() if self._earliest <= step < start}
        self._counts[number] = kept | counts

    def _count(self, query: Query, start: int, now: int) -> dict[int, int]:
        start = max(start, (query.since - 1) // _STEP * _STEP)
        end = (max(now, start) + _FOLLOWED_AHEAD) // _STEP * _STEP
        return self._dialect.counts(query, start, end, _STEP)

    def _is_new(self, entry: Entry) -> bool:
        digest = hashlib.blake2b(repr(entry.identity).encode(), digest_size=8).digest()
        added = self._seen.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (entry.time, digest))
        return added.rowcount == 1


def _runs(steps: list[int]) -> list[tuple[int, int]]:
    """Neighbouring steps are read as one."""
    runs: list[tuple[int, int]] = []
    for step in steps:
        first = runs.pop()[0] if runs and runs[-1][1] == step else step
        runs.append((first, step + _STEP))
    return runs
