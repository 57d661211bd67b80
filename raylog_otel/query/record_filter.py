"""Keeps the records of a pass over folders that fit any of many queries, and sorts them."""

import heapq
import itertools
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter

import orjson

from raylog_otel.query.store import Query, without_repeats
from raylog_otel.records import Attributes, Entry, Record, RecordFields
from raylog_otel.schema import Attr

Line = tuple[int, int, str]  # Time, offset and body.

_NEVER = 1 << 62


class RecordFilter:
    """Takes records in any order, and gives back by time those that fit a query."""

    def __init__(self, queries: Sequence[Query]) -> None:
        self._queries = queries
        self._sorter = RecordSorter()
        self._newest: dict[tuple[object, ...], list[tuple[int, int, Entry]]] = defaultdict(list)
        self._arrivals = itertools.count()
        # By the values in their first clause, so that a query for each of 500 jobs costs little.
        self._indexed: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._unindexed: list[int] = []
        for number, query in enumerate(queries):
            first = query.clauses[0] if query.clauses else ()
            if not first or any(match.prefix for match in first):
                self._unindexed.append(number)
                continue
            for match in first:
                for value in match.values:
                    self._indexed[match.field][value].append(number)

    def add(self, shared: Mapping[str, str], records: Sequence[Record]) -> None:
        by_fields: dict[RecordFields, list[Record]] = defaultdict(list)
        for record in records:
            by_fields[record.fields].append(record)
        for own, alike in by_fields.items():
            fields = {**shared, **_of_record(own)}
            if fitting := self._fitting(own.severity, fields):
                self._keep(fitting, own.severity, fields, alike)

    def wanted_since(self, number: int, some_fields: Mapping[str, str]) -> int:
        """The time before which one of the queries takes no more records with these fields."""
        query = self._queries[number]
        if query.last is None or any(each not in some_fields for each in query.per_fields):
            return query.since
        heap = self._newest.get((number, *map(some_fields.get, query.per_fields)), ())
        if len(heap) < query.last:
            return query.since
        return heap[0][0] if heap else _NEVER

    def sorted(self) -> Iterator[Entry]:
        newest = sorted(kept for heap in self._newest.values() for kept in heap)
        entries = (entry for _, _, entry in newest)
        return without_repeats(heapq.merge(self._sorter.sorted(), entries, key=attrgetter("time")))

    def close(self) -> None:
        self._sorter.close()

    def _fitting(self, severity: int, fields: Mapping[str, str]) -> list[int]:
        numbers = set(self._unindexed)
        for field, by_value in self._indexed.items():
            numbers.update(by_value.get(fields.get(field, ""), ()))
        return [each for each in numbers if self._queries[each].fits_fields(severity, fields)]

    def _keep(
        self, numbers: list[int], severity: int, fields: Mapping[str, str], records: list[Record]
    ) -> None:
        lines = [(each.time, each.offset, each.body.decode(errors="replace")) for each in records]
        for number in numbers:
            query = self._queries[number]
            fitting = [line for line in lines if query.fits_line(line[0], line[2])]
            if query.last is not None:
                heap = self._newest[(number, *map(fields.get, query.per_fields))]
                for time, offset, body in heapq.nlargest(query.last, fitting):
                    push = heapq.heappush if len(heap) < query.last else heapq.heappushpop
                    entry = Entry(time, body, severity, fields, offset)
                    push(heap, (time, next(self._arrivals), entry))
            elif fitting:
                self._sorter.add(severity, fields, fitting)


def as_fields(attributes: Attributes) -> dict[str, str]:
    """As a backend gives them back."""
    return {key: _as_text(value) for key, value in attributes.items() if value != ""}


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return str(value).lower().removesuffix(".0")


def _of_record(fields: RecordFields) -> dict[str, str]:
    others = {
        Attr.EVENT: fields.event,
        "trace_id": fields.trace_id.hex(),
        "span_id": fields.span_id.hex(),
    }
    return as_fields({**fields.attributes, **others})


def scratch_database(schema: str) -> sqlite3.Connection:
    """It spills into a private file under TMPDIR that has no name, and so is never left behind."""
    database = sqlite3.connect("")
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {schema}")
    return database


class RecordSorter:
    """Sorts more records than fit in memory. Records that share their fields store them once."""

    def __init__(self) -> None:
        self._database = scratch_database(
            "CREATE TABLE field_sets (severity, fields);"
            "CREATE TABLE lines (field_set, time, at, body)"
        )

    def add(self, severity: int, fields: Mapping[str, str], lines: Sequence[Line]) -> None:
        row = (severity, orjson.dumps(fields))
        field_set = self._database.execute("INSERT INTO field_sets VALUES (?, ?)", row).lastrowid
        self._database.executemany(
            "INSERT INTO lines VALUES (?, ?, ?, ?)", [(field_set, *line) for line in lines]
        )

    def sorted(self) -> Iterator[Entry]:
        fields_of = lru_cache(maxsize=4096)(self._field_set)
        rows = self._database.execute("SELECT field_set, time, at, body FROM lines ORDER BY time")
        for field_set, time, offset, body in rows:
            yield Entry(time, body, *fields_of(field_set), offset)

    def close(self) -> None:
        self._database.close()

    def _field_set(self, number: int) -> tuple[int, Mapping[str, str]]:
        found = self._database.execute("SELECT * FROM field_sets WHERE rowid = ?", (number,))
        severity, fields = found.fetchone()
        return severity, orjson.loads(fields)
