"""Answers many queries with few searches: a scan costs a backend much, and vendors have quotas.

Every query here has its `since` and `until` set.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from raylog_otel.query.backends.dialect import Dialect, Page, Term, in_order
from raylog_otel.query.store import Match, Query, without_repeats
from raylog_otel.records import Entry

Values = tuple[str, ...]


def searches(dialect: Dialect, queries: Iterable[Query]) -> list[list[Query]]:
    """Groups queries without `last`. Those of a group share their range of time."""
    alike: dict[tuple[int, int], list[Query]] = defaultdict(list)
    for query in queries:
        alike[query.since, query.until] += pieces(dialect, query)
    return [
        [each[number] for number in group]
        for each in alike.values()
        for group in _groups(dialect, each)
    ]


def fitting(queries: Sequence[Query], pages: Iterable[Page]) -> Iterator[Entry]:
    by_fields = _by_fields(queries)
    return without_repeats(
        entry
        for page in pages
        for entry in page.entries
        if any(queries[each].fits_line(entry.time, entry.body) for each in by_fields(entry))
    )


class Tail:
    """Gathers the newest records of a query, for each set of values of the fields in `per`."""

    def __init__(self, query: Query, per: Values, most_pages: int = 0) -> None:
        self.query, self.per = query, per
        self.most_pages = most_pages  # Or 0 for no limit. Tails that share a search share theirs.
        self.is_cut = False  # Reading stopped at the limit of pages.
        self.is_put_off = False  # Left out of searches, until they reach its range of time.
        self._kept: dict[Values, list[Entry]] = defaultdict(list)
        self._full: dict[Values, None] = {}  # The last to have had a record comes last.

    @property
    def entries(self) -> list[Entry]:
        return [entry for kept in self._kept.values() for entry in kept]

    @property
    def is_done(self) -> bool:
        return self.is_cut or (not self.per and bool(self._full))

    def add(self, entry: Entry) -> None:
        """Takes records newest first."""
        values, last = tuple(map(entry.get, self.per)), self.query.last or 0
        kept = self._kept[values]
        if len(kept) < last:
            kept.append(entry)
        if len(kept) == last:
            self._full.pop(values, None)
            self._full[values] = None

    def term(self, most: int) -> Term:
        """Leaves out up to `most` sets of values that have all their records."""
        if not (self.per and most):
            return Term(self.query)
        by_others: dict[Values, list[str]] = defaultdict(list)
        for values in sorted(list(self._full)[-most:]):
            by_others[values[:-1]].append(values[-1])
        unless = (
            tuple(map(Match, self.per, [*((each,) for each in others), tuple(values)]))
            for others, values in by_others.items()
        )
        return Term(self.query, tuple(unless))


def read_tails(dialect: Dialect, tails: Sequence[Tail]) -> None:
    parts = {
        tail: [Tail(piece, tail.per, tail.most_pages) for piece in pieces(dialect, tail.query)]
        for tail in tails
        if tail.query.last
    }
    each_part = [part for some in parts.values() for part in some]
    for group in _groups(dialect, [part.query for part in each_part]):
        _read_backwards(dialect, [each_part[number] for number in group])
    for tail, some in parts.items():
        found = sorted((each for part in some for each in part.entries), key=in_order, reverse=True)
        for entry in without_repeats(found):
            tail.add(entry)
        tail.is_cut = any(part.is_cut for part in some)


def _read_backwards(dialect: Dialect, tails: Sequence[Tail]) -> None:
    """One search for all, which narrows after each page to what is still wanted."""
    by_fields = _by_fields([tail.query for tail in tails])
    pages_left = sum(tail.most_pages for tail in tails)
    only = tails[0].query if len(tails) == 1 and not tails[0].per else Query()
    wanted = 0 if only.pattern else only.last or 0
    end = max(tail.query.until for tail in tails)
    while search := _next_search(dialect, tails, end):
        terms, start, end = search
        for page in dialect.pages(terms, (start, end), newest=True, wanted=wanted):
            for entry in without_repeats(filter(by_fields, page.entries)):
                for tail in map(tails.__getitem__, by_fields(entry)):
                    if tail.query.fits_line(entry.time, entry.body):
                        tail.add(entry)
                    elif entry.time >= tail.query.until:
                        tail.is_put_off = True
            end, pages_left = page.rest[1], pages_left - 1
            for tail in tails if pages_left <= 0 else ():
                tail.is_cut |= bool(tail.most_pages) and tail.query.since < end
            if _next_search(dialect, tails, end) != (terms, start, end):
                break


def _next_search(
    dialect: Dialect, tails: Sequence[Tail], end: int
) -> tuple[list[Term], int, int] | None:
    """For what is wanted of the time before `end`."""
    left = [tail for tail in tails if not tail.is_done and tail.query.since < end]
    if not (left := [tail for tail in left if tail.query.since < tail.query.until]):
        return None
    end = min(end, max(tail.query.until for tail in left))
    later = [tail for tail in left if tail.is_put_off and tail.query.until < end]
    asked = [tail for tail in left if tail not in later]
    start = max([min(tail.query.since for tail in asked), *(tail.query.until for tail in later)])
    most = 2000
    while True:
        terms = [tail.term(most) for tail in asked]
        if not most or dialect.size(terms) <= dialect.longest_search:
            return terms, start, end
        most = most * 7 // 8


def _by_fields(queries: Sequence[Query]) -> Callable[[Entry], list[int]]:
    """Gives the numbers of the queries that a record's fields and level fit."""
    names = list({match.field for query in queries for each in query.clauses for match in each})

    @lru_cache(maxsize=4096)
    def numbers(severity: int, *values: str) -> list[int]:
        fields = dict(zip(names, values, strict=True))
        return [n for n, query in enumerate(queries) if query.fits_fields(severity, fields)]

    return lambda entry: numbers(entry.severity, *map(entry.get, names))


def _groups(dialect: Dialect, queries: Sequence[Query]) -> list[list[int]]:
    """The numbers of the queries that fit in each search."""
    groups: list[list[int]] = []
    filling: dict[bool, tuple[list[int], int]] = {}
    for number, query in enumerate(queries):
        kind = bool(query.text) and not dialect.mixes_text
        size = dialect.size([Term(query)]) * (2 if query.per else 1)  # Room for `unless`.
        group, used = filling.get(kind, ([], dialect.longest_search))
        if used + size > dialect.longest_search:
            group, used = [], 0
            groups.append(group)
        group.append(number)
        filling[kind] = group, used + size
    return groups


def pieces(dialect: Dialect, query: Query) -> list[Query]:
    """Halves the longest list of values, for as long as the query is too long for a search."""
    if not all(query.clauses):
        return []
    counts = [sum(len(match.values) for match in clause) for clause in query.clauses]
    if max(counts, default=0) < 2 or dialect.size([Term(query)]) <= dialect.longest_search:
        return [query]
    at = counts.index(max(counts))
    clause = query.clauses[at]
    halves = clause[:1], clause[1:]
    if len(clause) == 1:
        values = clause[0].values
        halves = (
            (clause[0]._replace(values=values[: len(values) // 2]),),
            (clause[0]._replace(values=values[len(values) // 2 :]),),
        )
    return [
        piece
        for half in halves
        for piece in pieces(
            dialect, replace(query, clauses=(*query.clauses[:at], half, *query.clauses[at + 1 :]))
        )
    ]
