"""VictoriaLogs, through LogsQL."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

import orjson

from raylog_otel.query.backends.client import Client
from raylog_otel.query.backends.dialect import literal, string
from raylog_otel.query.store import Match, Query, from_backend
from raylog_otel.records import DAY, SECOND, Entry, rfc3339
from raylog_otel.schema import Tag

# What it adds of its own, or keeps twice.
_NOT_OURS = ("_stream", "_stream_id", "severity_text", "event_name", "scope.name", "scope.version")
_EMPTY_BODY = "missing _msg field; see "


class VictoriaLogs:
    """The `Dialect` for VictoriaLogs' HTTP API."""

    def __init__(self, client: Client, service: str) -> None:
        self._client, self._service = client, service

    def earliest(self, since: int, now: int) -> int:
        return since

    def longest_range(self) -> int:
        return 36500 * DAY

    def page(self, query: Query, start: int, end: int, limit: int, newest: bool) -> list[Entry]:
        pipe = f"| sort by (_time{' desc' * newest}) limit {limit}"
        return [_entry(row) for row in self._rows(query, start, end, pipe)]

    def instant(self, query: Query, time: int) -> list[Entry]:
        return [_entry(row) for row in self._rows(query, time, time + 1, "")]

    def counts(self, query: Query, start: int, end: int, step: int) -> dict[int, int]:
        rows = self._rows(query, start, end, f"| stats by (_time:{step // SECOND}s) count() as n")
        return {_time(row["_time"]): int(row["n"]) for row in rows}

    def last_of_each(self, query: Query, start: int, end: int) -> list[Entry] | None:
        pipe = f"| sort by (_time desc) partition by ({string(query.per)}) limit {query.last}"
        return [_entry(row) for row in self._rows(query, start, end, pipe)]

    def distinct(self, query: Query, fields: Sequence[str], start: int, end: int) -> list[Entry]:
        pipe = f"| uniq by ({', '.join(map(string, fields))})"
        return [Entry(0, "", 0, row) for row in self._rows(query, start, end, pipe)]

    def _rows(self, query: Query, start: int, end: int, pipe: str) -> list[dict[str, str]]:
        span = f"_time:[{rfc3339(start)}, {rfc3339(end)})"
        text = f"{span} {logsql(query.where(Tag.SERVICE, self._service))} {pipe}"
        reply = self._client.get("/select/logsql/query", {"query": text})
        try:
            rows = [orjson.loads(line) for line in reply.split(b"\n") if line]
        except ValueError:
            raise self._client.not_understood() from None
        if not all(isinstance(row, dict) and ("_time" in row or "uniq" in pipe) for row in rows):
            raise self._client.not_understood()
        return rows


def logsql(query: Query) -> str:
    filters = [f"({' OR '.join(map(_filter, clause))})" for clause in query.clauses]
    if query.min_severity:
        filters.append(f"severity_number:>={query.min_severity}")
    if query.text:
        filters.append(f"_msg:~{string(literal(query.text))}")
    return " ".join(filters)


def _filter(match: Match) -> str:
    star = "*" if match.prefix else ""
    return " OR ".join(f"{string(match.field)}:={string(value)}{star}" for value in match.values)


def _entry(row: dict[str, str]) -> Entry:
    time, body = _time(row.pop("_time")), row.pop("_msg", "")
    for name in _NOT_OURS:
        row.pop(name, None)
    return from_backend(time, "" if body.startswith(_EMPTY_BODY) else body, row)


def _time(text: str) -> int:
    whole, _, fraction = text.removesuffix("Z").partition(".")
    return _seconds(whole) * SECOND + int(fraction.ljust(9, "0"))


@lru_cache(maxsize=64)
def _seconds(text: str) -> int:
    return int(datetime.fromisoformat(text + "+00:00").timestamp())
