"""The records of a whole cluster, from the backend that they were shipped to."""

import heapq
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from operator import attrgetter

from raylog_otel.query.backends.client import Client
from raylog_otel.query.backends.dialect import PagedByCursor, PagedByTime, Term, in_order
from raylog_otel.query.backends.errors import Refused
from raylog_otel.query.backends.following import ArrivalFollower, CountingFollower
from raylog_otel.query.backends.loki import Loki
from raylog_otel.query.backends.merging import Tail, fitting, pieces, read_tails, searches
from raylog_otel.query.backends.victorialogs import VictoriaLogs
from raylog_otel.query.store import (
    PLACEMENT_FIELDS,
    WORK_SOURCES,
    Query,
    StoreError,
    without_repeats,
)
from raylog_otel.records import DAY, Entry
from raylog_otel.schema import Attr, Tag

_AHEAD = DAY  # Stamps that were read in the wrong zone can lie in the future.
_PLACEMENT = (Tag.SUBMISSION_ID, Tag.JOB_ID, Tag.NODE_ID)  # The other fields follow from these.


class Backend:
    """A `Store` over a backend. `since` is the user's, and may widen its default range."""

    def __init__(self, dialect: PagedByTime | PagedByCursor, since: int = 0) -> None:
        self._dialect, self._since = dialect, since
        self._gaps: list[str] = []
        self._sparing = f", to limit the requests to {dialect.name}"

    def read(self, queries: Sequence[Query]) -> Iterator[Entry]:
        queries = self._bounded(queries)
        tails = self._tails([query for query in queries if query.last is not None])
        wholes = searches(self._dialect, (query for query in queries if query.last is None))
        found = heapq.merge(tails, *map(self._whole, wholes), key=attrgetter("time"))
        return without_repeats(found)

    def follow(self, queries: Sequence[Query]) -> Iterator[Iterator[Entry]]:
        follower = (
            CountingFollower(self._dialect, queries)
            if isinstance(self._dialect, PagedByTime)
            else ArrivalFollower(self._dialect, queries)
        )
        with closing(follower):
            yield follower.remember(self.read(queries))
            while True:
                yield follower.new_entries()

    def placements(self, query: Query) -> list[Entry]:
        (work,) = self._bounded([query.where(Attr.SOURCE, *WORK_SOURCES)])
        try:
            if isinstance(self._dialect, PagedByTime):
                return self._dialect.distinct(work, PLACEMENT_FIELDS)
            return self._placements_by_reading(work, of_all_jobs=not query.clauses)
        except StoreError as error:  # The heaviest query, and the one that an answer needs least.
            self._gaps.append(f"the nodes of jobs may be missing, since {error}")
            return []

    def with_file_times(self, entries: list[Entry]) -> list[Entry]:
        return entries

    def gaps(self) -> list[str]:
        return list(dict.fromkeys([*self._gaps, *self._dialect.warnings]))

    def reach(self) -> list[str]:
        """Why a job that ran may not have been found, as sentences."""
        name, days = self._dialect.name, self._dialect.default_past // DAY
        searched = f"{name} was searched for the last {days} days; --since goes further back"
        return [searched] * bool(days and not self._since) + list(self._dialect.delays)

    def _bounded(self, queries: Sequence[Query]) -> list[Query]:
        now, past = time.time_ns(), self._dialect.default_past
        earliest = min(self._since or now, now - past) if past else 0
        return [
            replace(query, since=query.since or earliest, until=query.until or now + _AHEAD)
            for query in queries
        ]

    def _whole(self, queries: Sequence[Query]) -> Iterator[Entry]:
        times = queries[0].since, queries[0].until
        return fitting(queries, self._dialect.pages([Term(each) for each in queries], times))

    def _tails(self, queries: Sequence[Query]) -> list[Entry]:
        found, tails = [], []
        for query in queries:
            # A first page would hardly hold the last records of hundreds of jobs.
            if query.is_bulk and query.per and isinstance(self._dialect, VictoriaLogs):
                for piece in pieces(self._dialect, query):
                    found += self._dialect.last_of_each(piece)
            else:
                tails.append(Tail(query, query.per_fields, self._most_pages(query)))
        read_tails(self._dialect, tails)
        for tail in tails:
            whole = self._dialect.last_of_each(tail.query) if tail.is_cut else tail.entries
            if whole is None:
                self._gaps.append(f"the last lines of some files were not read{self._sparing}")
            found += tail.entries if whole is None else whole
        return sorted(found, key=in_order)

    def _most_pages(self, query: Query) -> int:
        """An answer can do without the last lines of some files, but not without a session."""
        if query.is_bulk:
            return 0
        has_other_way = query.per and isinstance(self._dialect, VictoriaLogs)  # `last_of_each`
        return self._dialect.most_pages if query.per == Attr.FILE or has_other_way else 0

    def _placements_by_reading(self, query: Query, *, of_all_jobs: bool) -> list[Entry]:
        """One record of each job on each node."""
        most_pages = self._dialect.most_pages * (4 if of_all_jobs else 1)
        tail = Tail(replace(query, last=1), _PLACEMENT, most_pages)
        read_tails(self._dialect, [tail])
        if tail.is_cut:
            self._gaps.append(f"the nodes of jobs may be missing{self._sparing}")
        return [
            Entry(0, "", 0, {name: each.get(name) for name in PLACEMENT_FIELDS if each.get(name)})
            for each in tail.entries
        ]


def recognise(client: Client, service: str) -> PagedByTime:
    """Loki or VictoriaLogs, by which of them answers a query for one nanosecond."""
    now, refusals = time.time_ns(), []
    for dialect in (Loki(client, service), VictoriaLogs(client, service)):
        try:
            dialect.page([Term(Query())], (now, now + 1), 1, newest=False)
        except Refused as refusal:
            refusals.append(refusal)
        else:
            return dialect
    raise next(
        (e for e in refusals if e.status not in (400, 404, 405, 501)), client.not_understood()
    )
