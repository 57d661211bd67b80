"""What can be asked of the records, wherever they are kept."""

import heapq
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple, Protocol

from raylog_otel.records import Entry
from raylog_otel.schema import Attr, Source, Tag

PLACEMENT_FIELDS = (
    Tag.CLUSTER,
    Tag.SESSION,
    Tag.SUBMISSION_ID,
    Tag.JOB_ID,
    Tag.JOB_NAME,
    Tag.JOB_OWNER,
    Tag.NODE_ID,
    Tag.HOST,
    Tag.POD,
    Tag.ROLE,
    Tag.NODE_GROUP,
    Tag.TPU_TYPE,
)
WORK_SOURCES = (Source.DRIVER, Source.WORKER, Source.SERVE, Source.TPU)


class StoreError(Exception):
    """The records cannot be read. The message says why, and what to do."""


class Match(NamedTuple):
    """A field has one of these values, or begins with one. An absent field has the value ""."""

    field: str
    values: tuple[str, ...]
    prefix: bool = False

    def fits(self, fields: Mapping[str, str]) -> bool:
        value = fields.get(self.field, "")
        return value.startswith(self.values) if self.prefix else value in self.values


@dataclass(frozen=True, slots=True)
class Query:
    """Which records are wanted. A record must meet every condition."""

    clauses: tuple[tuple[Match, ...], ...] = ()  # In each clause, some match must fit.
    min_severity: int = 0
    text: str = ""  # Somewhere in the body.
    # Never sent to a backend, whose regular expressions would mean something a little different.
    pattern: re.Pattern[str] | None = None
    since: int = 0
    until: int = 0  # Exclusive; 0 for no end.
    last: int | None = None  # Only this many, the newest.
    per: str = ""  # With `last`: that many for each value of this field.
    # For many jobs at once. The caller keeps all records, so a backend may send them in few
    # replies, and `per` counts apart in each session.
    is_bulk: bool = False
    needs_diagnoses: bool = True  # On `ray.job_failed`. Folders have to work each one out.

    @property
    def per_fields(self) -> tuple[str, ...]:
        return ((Tag.SESSION, self.per) if self.is_bulk else (self.per,)) if self.per else ()

    def where(self, field: str, *values: str) -> "Query":
        return self.where_any(Match(field, values))

    def where_any(self, *matches: Match) -> "Query":
        clause = tuple(match for match in matches if match.values)
        return replace(self, clauses=(*self.clauses, clause))

    def of_cluster(self, name: str) -> "Query":
        """By a cluster's name or the start of a session's. An empty name stands for all."""
        either = Match(Tag.CLUSTER, (name,)), Match(Tag.SESSION, (name,), prefix=True)
        return self.where_any(*either) if name else self

    def on_nodes(self, typed: Sequence[str]) -> "Query":
        """By the start of an id, a host, a pod or a role. One may be pasted as host/id."""
        names = tuple(name.rpartition("/")[2] or name for name in typed)
        lower = tuple(name.lower() for name in names)
        return self.where_any(
            Match(Tag.NODE_ID, tuple({*names, *lower}), prefix=True),
            Match(Tag.HOST, names),
            Match(Tag.POD, names),
            Match(Tag.ROLE, tuple(name for name in lower if name in ("head", "worker"))),
        )

    def fits_fields(self, severity: int, fields: Mapping[str, str]) -> bool:
        return severity >= self.min_severity and all(
            any(match.fits(fields) for match in clause) for clause in self.clauses
        )

    def may_fit(self, some_fields: Mapping[str, str]) -> bool:
        """Whether a record could fit, given some of its fields."""
        return all(
            any(match.field not in some_fields or match.fits(some_fields) for match in clause)
            for clause in self.clauses
        )

    def fits_line(self, time: int, body: str) -> bool:
        return (
            self.since <= time < (self.until or time + 1)
            and self.text in body
            and (self.pattern is None or self.pattern.search(body) is not None)
        )


class Store(Protocol):
    """A source of records: session folders or a backend."""

    def read(self, queries: Sequence[Query]) -> Iterator[Entry]:
        """The records that fit any of the queries, each once, oldest first."""

    def follow(self, queries: Sequence[Query]) -> Iterator[Iterator[Entry]]:
        """What `read` gives; then, without end, each group of records that has come since."""

    def placements(self, query: Query) -> list[Entry]:
        """Where jobs ran: each set of PLACEMENT_FIELDS in WORK_SOURCES, with no time or body."""

    def with_file_times(self, entries: list[Entry]) -> list[Entry]:
        """The same, with a file's last line at the file's time, if its own is only an estimate."""

    def gaps(self) -> list[str]:
        """What the answers so far may have missed, as sentences."""


def newest(store: Store, queries: Sequence[Query], count: int) -> Iterator[Entry]:
    """The last records of all the queries together. The first should be the likeliest to fit.

    One that few records fit is then not searched for further back than the first one's reach.
    """
    first, *others = (replace(query, last=count) for query in queries)
    found = list(store.read([first]))
    since = found[0].time if found and len(found) >= count else 0
    others = [replace(query, since=max(query.since, since)) for query in others]
    merged = heapq.merge(found, store.read(others) if others else (), key=attrgetter("time"))
    return iter(deque(without_repeats(merged), count))


def from_backend(time: int, body: str, fields: dict[str, str]) -> Entry:
    severity, offset = fields.pop("severity_number", ""), fields.pop(Attr.OFFSET, "")
    return Entry(
        time,
        body,
        int(severity) if severity.isdecimal() else 0,
        fields,
        int(offset) if offset.isdecimal() else None,
    )


def without_repeats(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Delivery is at least once, and two queries may find one record. Takes them by time."""
    first: Entry | None = None
    seen: set[tuple[object, ...]] = set()
    for entry in entries:
        if first is None or entry.time != first.time:
            first, seen = entry, set()
        else:
            seen = seen or {first.identity}
            if entry.identity in seen:
                continue
            seen.add(entry.identity)
        yield entry
