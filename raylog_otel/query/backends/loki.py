"""Loki 3, through LogQL."""

import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import orjson

from raylog_otel import schema
from raylog_otel.query.backends.dialect import (
    PagedByTime,
    Range,
    Term,
    any_of,
    joined,
    literal,
    string,
)
from raylog_otel.query.backends.errors import Refused, TooLarge, TooLong
from raylog_otel.query.store import Match, Query, StoreError, from_backend
from raylog_otel.records import DAY, SECOND, Entry
from raylog_otel.schema import FIELD_PREFIX, METADATA_PREFIX, Attr, Tag, loki_label

_MOST_ENTRIES = 5000
# Loki turns each dot of a name into an underscore. These give ours back.
_NAMES = {loki_label(name): name for name in (*schema.names(Tag), *schema.names(Attr))}
_PREFIXES = {loki_label(prefix): prefix for prefix in (FIELD_PREFIX, METADATA_PREFIX)}
_NOT_OURS = re.compile(r"detected_level|observed_timestamp|severity_text|flags|scope_.*|__.*")
# Loki has no cursor. Where a reply would pass a limit, it is asked for in parts, by one character.
_BY_ID = [(name, f".{{{at}}}%s.*") for at in (1, 0, 3, 2) for name in ("job_id", Tag.NODE_ID)]
_BY_ORIGIN = [(loki_label(Attr.OFFSET), f".*%s.{{{at}}}") for at in range(9)] + _BY_ID
_CHARACTERS = ("[048c]", "[159d]", "[26ae]")


class Loki(PagedByTime):
    name = "Loki"
    longest_range = 7 * DAY  # Its default limit is 30 days.
    longest_search = 60_000  # Of 128 KiB, which must hold it again with more brackets.
    most_pages = 100
    mixes_text = False  # A line filter cannot be an alternative to a label filter.
    delays = (
        "Loki hides a record that was over 3 hours old when it arrived until it has flushed it, "
        "which can take 2 hours, unless query_ingesters_within is set as in limits.yaml",
    )

    def search(self, terms: Sequence[Term]) -> str:
        # Loki caches empty results and counts, which would hide late records, and up to 3.7 it
        # does so despite `Cache-Control: no-cache`. No stream has this label.
        never_cached = f'raylog_otel_request!="{secrets.token_hex(4)}"'
        stages = [f"{{{loki_label(Tag.SERVICE)}={string(self._service)}, {never_cached}}}"]
        if all(texts := dict.fromkeys(term.query.text for term in terms)):
            stages.append("|= " + " or ".join(map(string, texts)))
        stages += (f"| {each}" for each in any_of(list(map(_filters, terms)), " or ", " and "))
        return " ".join(stages)

    def page(self, terms: Sequence[Term], times: Range, limit: int, newest: bool) -> list[Entry]:
        return _entries(self._streams(self.search(terms), times, limit, newest), terms)

    def instant(self, terms: Sequence[Term], time: int) -> list[Entry]:
        return _entries(self._all_at(self.search(terms), time, _BY_ORIGIN), terms)

    def counts(self, terms: Sequence[Term], times: Range, step: int) -> dict[int, int]:
        """A point of Loki's counts the step that ends at it."""
        (start, end), step_s = times, step // SECOND
        text = f"sum(count_over_time({self.search(terms)} [{step_s}s]))"
        series = self._result("query_range", query=text, start=start + step, end=end, step=step_s)
        points = (point for each in series for point in each["values"])
        return {round(time) * SECOND - step: int(float(count)) for time, count in points}

    def distinct(self, query: Query, fields: Sequence[str]) -> list[Entry]:
        text, start, series = self.search([Term(query)]), query.since, []
        while start < query.until:
            window = start, min(start + self.longest_range, query.until)
            try:
                series += self._series(text, fields, window, _BY_ID)
                start = window[1]
            except TooLong as error:
                self.shorten_range(window, error)
        names = {_label(field): field for field in fields}
        return [Entry(0, "", 0, _fields(each["metric"], names)) for each in series]

    def _streams(self, text: str, times: Range, limit: int, newest: bool) -> list[Any]:
        (start, end), direction = times, "backward" if newest else "forward"
        return self._result(
            "query_range", query=text, start=start, end=end, limit=limit, direction=direction
        )

    def _all_at(self, text: str, time: int, splits: Sequence[tuple[str, str]]) -> list[Any]:
        try:
            streams = self._streams(text, (time, time + 1), _MOST_ENTRIES, newest=False)
            if sum(len(stream["values"]) for stream in streams) < _MOST_ENTRIES:
                return streams
        except TooLarge:
            if not splits:
                raise
        if not splits:
            raise StoreError(f"over {_MOST_ENTRIES} like records share the time {time} in Loki")
        parts = _parts(text, *splits[0])
        return [stream for part in parts for stream in self._all_at(part, time, splits[1:])]

    def _series(
        self, text: str, fields: Sequence[str], times: Range, splits: Sequence[tuple[str, str]]
    ) -> list[Any]:
        labels, range_s = ", ".join(map(_label, fields)), -((times[0] - times[1]) // SECOND)
        counted = f"sum by ({labels}) (count_over_time({text} [{range_s}s]))"
        try:
            return self._result("query", query=counted, time=times[1])
        except Refused as error:
            if not (splits and "series" in str(error)):
                raise
        parts = _parts(text, *splits[0])
        return [each for part in parts for each in self._series(part, fields, times, splits[1:])]

    def _result(self, api: str, **arguments: object) -> list[Any]:
        reply = self._client.get(f"/loki/api/v1/{api}", arguments)
        try:
            return list(orjson.loads(reply)["data"]["result"] or ())
        except (ValueError, LookupError, TypeError):
            raise self._client.not_understood() from None


def _filters(term: Term) -> list[str]:
    filters = [
        joined(" or ", (_test(match, value) for match in clause for value in match.values))
        for clause in term.query.clauses
    ]
    filters += (joined(" or ", map(_none_of, matches)) for matches in term.unless)
    if term.query.min_severity:
        filters.append(f"severity_number>={term.query.min_severity}")
    return filters


def _test(match: Match, value: str) -> str:
    # Without the ^, Loki simplifies the expression to "contains".
    test = f"=~{string(f'^{literal(value)}.*')}" if match.prefix else f"={string(value)}"
    return _label(match.field) + test


def _none_of(match: Match) -> str:
    return joined(" and ", (f"{_label(match.field)}!={string(each)}" for each in match.values))


def _parts(text: str, label: str, shape: str) -> list[str]:
    """Four queries that together find what one does, and nothing twice."""
    patterns = [string(shape % characters) for characters in _CHARACTERS]
    the_rest = "".join(f" | {label}!~{pattern}" for pattern in patterns)
    return [*(f"{text} | {label}=~{pattern}" for pattern in patterns), text + the_rest]


def _entries(streams: Iterable[Any], terms: Sequence[Term]) -> list[Entry]:
    """A user's own key gets its dots back only where a query names it."""
    fields = {match.field for term in terms for clause in term.query.clauses for match in clause}
    names = {_label(field): field for field in fields}
    return [
        from_backend(int(time), body, _fields(stream["stream"], names))
        for stream in streams
        for time, body, *_ in stream["values"]
    ]


def _label(field: str) -> str:
    return re.sub("[^a-zA-Z0-9]", "_", field)


def _fields(labels: Mapping[str, str], names: Mapping[str, str]) -> dict[str, str]:
    return {
        field: value
        for label, value in labels.items()
        if value and (field := names.get(label) or _field(label))
    }


@lru_cache(maxsize=1024)
def _field(label: str) -> str:
    if _NOT_OURS.fullmatch(label):
        return ""
    for start, prefix in _PREFIXES.items():
        if label.startswith(start):
            return prefix + label.removeprefix(start)
    return _NAMES.get(label, label)
