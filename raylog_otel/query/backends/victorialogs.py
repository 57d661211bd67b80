"""VictoriaLogs, through LogsQL."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import orjson

from raylog_otel.query.backends.dialect import (
    PagedByTime,
    Range,
    Term,
    any_of,
    in_order,
    joined,
    literal,
    parse_time,
    string,
)
from raylog_otel.query.store import Match, Query, from_backend, without_repeats
from raylog_otel.records import DAY, SECOND, SEVERITY_NAMES, Entry, rfc3339
from raylog_otel.schema import Tag

# What it adds of its own, or keeps twice.
_NOT_OURS = ("_stream", "_stream_id", "severity_text", "event_name", "scope.name", "scope.version")
_EMPTY_BODY = "missing _msg field; see "
# What it stored before April 2026 has the level's name in `severity`, and no `severity_number`.
_OLD_SEVERITIES = {name: str(number) for number, name in SEVERITY_NAMES.items()}


class VictoriaLogs(PagedByTime):
    name = "VictoriaLogs"
    default_past, longest_range = 0, 36500 * DAY
    longest_search = 16_000  # Of 16 KiB, with the range of time and the pipes.
    bulk_page_size = 15_000
    most_pages = 1  # `last_of_each` does the rest.

    def search(self, terms: Sequence[Term]) -> str:
        service = _filter(Match(Tag.SERVICE, (self._service,)))
        return " ".join([service, *any_of([_filters(term) for term in terms], " OR ", " ")])

    def page(self, terms: Sequence[Term], times: Range, limit: int, newest: bool) -> list[Entry]:
        pipe = f"| sort by (_time{' desc' * newest}) limit {limit}"
        return [_entry(row) for row in self._rows(terms, times, pipe)]

    def instant(self, terms: Sequence[Term], time: int) -> list[Entry]:
        return [_entry(row) for row in self._rows(terms, (time, time + 1), "")]

    def counts(self, terms: Sequence[Term], times: Range, step: int) -> dict[int, int]:
        rows = self._rows(terms, times, f"| stats by (_time:{step // SECOND}s) count() as n")
        return {parse_time(row["_time"]): int(row["n"]) for row in rows}

    def distinct(self, query: Query, fields: Sequence[str]) -> list[Entry]:
        pipe = f"| uniq by ({', '.join(map(string, fields))})"
        rows = self._rows([Term(query)], (query.since, query.until), pipe)
        return [Entry(0, "", 0, row) for row in rows]

    def last_of_each(self, query: Query) -> list[Entry]:
        """It counts a record each time it was delivered, so more may have to be read."""
        limit = wanted = query.last or 0
        fields = ", ".join(map(string, query.per_fields))

        def values(entry: Entry) -> tuple[str, ...]:
            return tuple(map(entry.get, query.per_fields))

        while True:
            pipe = f"| sort by (_time desc) partition by ({fields}) limit {limit}"
            found = list(map(_entry, self._rows([Term(query)], (query.since, query.until), pipe)))
            counts = Counter(map(values, found))
            tails: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
            for entry in without_repeats(sorted(found, key=in_order)):
                tails[values(entry)].append(entry)
            if all(len(tail) >= wanted or counts[value] < limit for value, tail in tails.items()):
                return [entry for tail in tails.values() for entry in tail[-wanted:]]
            limit *= 4

    def _rows(self, terms: Sequence[Term], times: Range, pipe: str) -> list[dict[str, str]]:
        text = f"_time:[{rfc3339(times[0])}, {rfc3339(times[1])}) {self.search(terms)} {pipe}"
        reply = self._client.get("/select/logsql/query", {"query": text})
        try:
            rows = [orjson.loads(line) for line in reply.split(b"\n") if line]
        except ValueError:
            raise self._client.not_understood() from None
        if not all(isinstance(row, dict) and ("_time" in row or "uniq" in pipe) for row in rows):
            raise self._client.not_understood()
        return rows


def _filters(term: Term) -> list[str]:
    query = term.query
    filters = [joined(" OR ", map(_filter, clause)) for clause in query.clauses]
    filters += (f"NOT {joined(' ', map(_filter, matches))}" for matches in term.unless)
    if query.min_severity:
        names = (name for number, name in SEVERITY_NAMES.items() if number >= query.min_severity)
        filters.append(
            f"(severity_number:>={query.min_severity} OR severity:in({','.join(names)}))"
        )
    if query.text:
        filters.append(f"_msg:~{string(literal(query.text))}")
    return filters


def _filter(match: Match) -> str:
    field, values = string(match.field), list(map(string, match.values))
    if match.prefix or len(values) == 1:
        return joined(" OR ", (f"{field}:={value}{'*' * match.prefix}" for value in values))
    return f"{field}:in({','.join(values)})"


def _entry(row: dict[str, str]) -> Entry:
    time, body = parse_time(row.pop("_time")), row.pop("_msg", "")
    for name in _NOT_OURS:
        row.pop(name, None)
    row.setdefault("severity_number", _OLD_SEVERITIES.get(row.pop("severity", ""), ""))
    return from_backend(time, "" if body.startswith(_EMPTY_BODY) else body, row)
