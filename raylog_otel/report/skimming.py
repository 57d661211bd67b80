"""Reads a huge job from a backend in a bounded number of requests."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace

from raylog_otel.query.store import Query, Store
from raylog_otel.records import Entry

MOST_FROM_START, MOST_BESIDE = 300_000, 20_000


class Skimmer:
    """Reads from the start. If that finds no end, it reads only around some times, and the end."""

    def __init__(self, store: Store, queries: Sequence[Query]) -> None:
        self.unread: list[tuple[int, int]] = []  # The times between which it read nothing.
        self._store, self._queries = store, queries
        self._reached = -1  # All up to this time was either read or skipped.

    def read(self, times: Iterable[int]) -> Iterator[Entry]:
        has_more = yield from self._forward(MOST_FROM_START)
        for time in sorted(times):
            if has_more and time > self._reached:
                yield from self._last_before(time)
                has_more = yield from self._forward(MOST_BESIDE)
        if has_more:
            yield from self._last_before(0)

    def _forward(self, most: int) -> Generator[Entry, None, bool]:
        """Returns whether more follow. It never stops between records of one time."""
        for count, entry in enumerate(self._store.read(self._rest(0))):
            if count >= most and entry.time > self._reached:
                return True
            self._reached = entry.time
            yield entry
        return False

    def _last_before(self, until: int) -> list[Entry]:
        queries = [replace(each, last=MOST_BESIDE) for each in self._rest(until)]
        entries = list(self._store.read(queries))[-MOST_BESIDE:]
        if len(entries) == MOST_BESIDE:
            self.unread.append((self._reached, entries[0].time))
        self._reached = until - 1
        return entries

    def _rest(self, until: int) -> list[Query]:
        """Each query's own range holds too. An `until` of 0 is no end."""
        narrowed = (
            replace(
                each,
                since=max(each.since, self._reached + 1),
                until=min(each.until or until, until or each.until),
            )
            for each in self._queries
        )
        return [each for each in narrowed if not each.until or each.since < each.until]
