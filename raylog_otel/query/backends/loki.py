"""Loki 3, through LogQL."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import orjson

from raylog_otel import schema
from raylog_otel.query.backends.client import Client, Refused
from raylog_otel.query.backends.dialect import literal, string
from raylog_otel.query.store import Match, Query, StoreError, from_backend
from raylog_otel.records import DAY, SECOND, Entry
from raylog_otel.schema import FIELD_PREFIX, Attr, Tag, loki_label

_MOST_ENTRIES = 5000
_RANGE = 7 * DAY  # Below the limit of 30 days, and below the lower ones that are common.
_DEFAULT_PAST = 28 * DAY
# Loki turns each dot of a name into an underscore. These give ours back.
_NAMES = {loki_label(name): name for name in (*schema.names(Tag), *schema.names(Attr))}
_NOT_OURS = re.compile(r"detected_level|observed_timestamp|severity_text|flags|scope_.*|__.*")
# Loki has no cursor. Where a reply would pass a limit, it is asked for in parts, by one character.
_BY_ID = [(name, f".{{{at}}}%s.*") for at in (1, 0, 3, 2) for name in ("job_id", Tag.NODE_ID)]
_BY_ORIGIN = [(loki_label(Attr.OFFSET), f".*%s.{{{at}}}") for at in range(6)] + _BY_ID
_CHARACTERS = ("[048c]", "[159d]", "[26ae]")


class Loki:
    """The `Dialect` for Loki's HTTP API."""

    def __init__(self, client: Client, service: str) -> None:
        self._client, self._service = client, service

    def earliest(self, since: int, now: int) -> int:
        return since or now - _DEFAULT_PAST

    def longest_range(self) -> int:
        return _RANGE

    def page(self, query: Query, start: int, end: int, limit: int, newest: bool) -> list[Entry]:
        return self._entries(logql(query, self._service), start, end, limit, newest)

    def instant(self, query: Query, time: int) -> list[Entry]:
        return self._all_at(logql(query, self._service), time, _BY_ORIGIN)

    def counts(self, query: Query, start: int, end: int, step: int) -> dict[int, int]:
        """A point of Loki's counts the step that ends at it."""
        step_s = step // SECOND
        text = f"sum(count_over_time({logql(query, self._service)} [{step_s}s]))"
        series = self._result("query_range", query=text, start=start + step, end=end, step=step_s)
        points = (point for each in series for point in each["values"])
        return {round(time) * SECOND - step: int(float(count)) for time, count in points}

    def last_of_each(self, query: Query, start: int, end: int) -> list[Entry] | None:
        return None

    def distinct(self, query: Query, fields: Sequence[str], start: int, end: int) -> list[Entry]:
        return self._series(logql(query, self._service), fields, start, end, _BY_ID)

    def _entries(self, text: str, start: int, end: int, limit: int, newest: bool) -> list[Entry]:
        direction = "backward" if newest else "forward"
        streams = self._result(
            "query_range", query=text, start=start, end=end, limit=limit, direction=direction
        )
        return [
            from_backend(int(time), body, _fields(stream["stream"]))
            for stream in streams
            for time, body, *_ in stream["values"]
        ]

    def _all_at(self, text: str, time: int, splits: Sequence[tuple[str, str]]) -> list[Entry]:
        entries = self._entries(text, time, time + 1, _MOST_ENTRIES, newest=False)
        if len(entries) < _MOST_ENTRIES:
            return entries
        if not splits:
            raise StoreError(f"over {_MOST_ENTRIES} like records share the time {time} in Loki")
        parts = _parts(text, *splits[0])
        return [entry for part in parts for entry in self._all_at(part, time, splits[1:])]

    def _series(
        self,
        text: str,
        fields: Sequence[str],
        start: int,
        end: int,
        splits: Sequence[tuple[str, str]],
    ) -> list[Entry]:
        labels, range_s = ", ".join(map(loki_label, fields)), -(-(end - start) // SECOND)
        counted = f"sum by ({labels}) (count_over_time({text} [{range_s}s]))"
        try:
            series = self._result("query", query=counted, time=end)
        except Refused as error:
            if not (splits and "series" in str(error)):
                raise
            parts = _parts(text, *splits[0])
            return [
                each
                for part in parts
                for each in self._series(part, fields, start, end, splits[1:])
            ]
        return [Entry(0, "", 0, _fields(each["metric"])) for each in series]

    def _result(self, api: str, **arguments: object) -> list[Any]:
        reply = self._client.get(f"/loki/api/v1/{api}", arguments)
        try:
            return list(orjson.loads(reply)["data"]["result"] or ())
        except (ValueError, LookupError, TypeError):
            raise self._client.not_understood() from None


def logql(query: Query, service: str) -> str:
    stages = [f"{{{loki_label(Tag.SERVICE)}={string(service)}}}"]
    if query.text:
        stages.append(f"|= {string(query.text)}")
    for clause in query.clauses:
        stages.append("| " + " or ".join(each for match in clause for each in _filters(match)))
    if query.min_severity:
        stages.append(f"| severity_number>={query.min_severity}")
    return " ".join(stages)


def _filters(match: Match) -> Iterator[str]:
    for value in match.values:
        test = f"=~{string(literal(value) + '.*')}" if match.prefix else f"={string(value)}"
        yield loki_label(match.field) + test


def _parts(text: str, label: str, shape: str) -> list[str]:
    """Four queries that together find what one does, and nothing twice."""
    patterns = [string(shape % characters) for characters in _CHARACTERS]
    the_rest = "".join(f" | {label}!~{pattern}" for pattern in patterns)
    return [*(f"{text} | {label}=~{pattern}" for pattern in patterns), text + the_rest]


def _fields(labels: Mapping[str, str]) -> dict[str, str]:
    return {field: value for label, value in labels.items() if value and (field := _field(label))}


@lru_cache(maxsize=1024)
def _field(label: str) -> str:
    if _NOT_OURS.fullmatch(label):
        return ""
    return _NAMES.get(label) or re.sub(f"^{loki_label(FIELD_PREFIX)}", FIELD_PREFIX, label)
