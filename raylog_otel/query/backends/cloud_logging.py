"""Cloud Logging, through `entries.list`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from raylog_otel.query.backends.dialect import (
    PagedByCursor,
    Range,
    Term,
    any_of,
    joined,
    literal,
    parse_time,
    string,
)
from raylog_otel.query.backends.google_login import GoogleClient
from raylog_otel.query.store import Match, Query, from_backend
from raylog_otel.records import DEBUG, ERROR, FATAL, INFO, WARN, Entry, rfc3339
from raylog_otel.schema import Attr, Tag

ADDRESS = "https://logging.googleapis.com"

# It has no level for TRACE, which comes back as DEBUG.
_LEVELS = {DEBUG: "DEBUG", INFO: "INFO", WARN: "WARNING", ERROR: "ERROR", FATAL: "CRITICAL"}
_SEVERITIES = {
    **{name: number for number, name in _LEVELS.items()},
    "NOTICE": INFO,
    "ALERT": FATAL,
    "EMERGENCY": FATAL,
}
_SOURCE_LOCATION = {"file": Attr.CODE_FILE, "line": Attr.CODE_LINE, "function": Attr.CODE_FUNCTION}


class CloudLogging(PagedByCursor):
    name = "Cloud Logging"
    longest_search = 19_000  # Of 20,000 characters, with the times.
    most_pages, poll_s = 15, 5.0  # A project has 60 requests a minute.

    def __init__(self, client: GoogleClient, service: str) -> None:
        super().__init__(client, service)
        self._project = client.project

    def search(self, terms: Sequence[Term]) -> str:
        service = _test(Match(Tag.SERVICE, (self._service,)))
        conditions = [_conditions(term) + _holding(term.query.text) for term in terms]
        return " AND ".join([service, *any_of(conditions, " OR ", " AND ")])

    def request(
        self, terms: Sequence[Term], times: Range, arrivals: Sequence[Range], newest: bool, at: str
    ) -> tuple[list[Entry], str]:
        arrived = joined(" OR ", (_between("receiveTimestamp", each) for each in arrivals))
        conditions = _between("timestamp", times), arrived, self.search(terms)
        reply = self._client.post(
            "/v2/entries:list",
            {
                "resourceNames": [f"projects/{self._project}"],
                "filter": " AND ".join(filter(None, conditions)),
                "orderBy": "timestamp desc" if newest else "timestamp asc",
                "pageSize": self.page_size,
                **({"pageToken": at} if at else {}),
            },
        )
        try:
            return list(map(_entry, reply.get("entries", ()))), reply.get("nextPageToken", "")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._client.not_understood() from None


def to_paste(query: Query) -> str:
    conditions = _conditions(Term(query))
    if not query.clauses:
        conditions.insert(0, f"{_label(Attr.SOURCE)}:*")
    if pattern := query.pattern.pattern if query.pattern else literal(query.text):
        conditions.append(f"textPayload=~{string(pattern)}")
    if query.since:
        conditions.append(f'timestamp>="{rfc3339(query.since)}"')
    return " AND ".join(conditions)


def _conditions(term: Term) -> list[str]:
    conditions = [joined(" OR ", map(_test, clause)) for clause in term.query.clauses]
    conditions += (f"NOT {joined(' AND ', map(_test, matches))}" for matches in term.unless)
    if term.query.min_severity:
        level = max((level for level in _LEVELS if level <= term.query.min_severity), default=DEBUG)
        conditions.append(f"severity>={_LEVELS[level]}")
    return conditions


def _test(match: Match) -> str:
    label, tests = _label(match.field), []
    exact = [each for each in match.values if each and each.isprintable() and not match.prefix]
    if exact:
        tests.append(f"{label}={joined(' OR ', map(string, exact))}")
    if others := [_pattern(each) for each in match.values if each and each not in exact]:
        tests.append(f'{label}=~"(?s)^{joined("|", others)}"')
    if "" in match.values:  # Any comparison with a missing label is false.
        tests.append(f"({label}:* OR NOT {label}:*)" if match.prefix else f"(NOT {label}:*)")
    return joined(" OR ", tests)


def _pattern(text: str) -> str:
    """A regular expression with no backslash, which its examples write both once and twice."""
    return re.sub(r"[^\w -]", ".", text)


def _holding(text: str) -> list[str]:
    """Not with `:`, which compares normalised text, and so misses part of a composed letter."""
    return [f'textPayload=~"(?s){_pattern(text)}"'] if text else []


def _label(field: str) -> str:
    return f"labels.{field if re.fullmatch('[a-z_]+', field) else string(field)}"


def _between(field: str, times: Range) -> str:
    return f'({field}>="{rfc3339(times[0])}" AND {field}<"{rfc3339(times[1])}")'


def _entry(log: Mapping[str, Any]) -> Entry:
    location = log.get("sourceLocation", {})
    fields = {
        **{name: str(location.get(key, "")) for key, name in _SOURCE_LOCATION.items()},
        "trace_id": log.get("trace", "").rpartition("/")[2],
        "span_id": log.get("spanId", ""),
        **log.get("labels", {}),
        "severity_number": str(_SEVERITIES.get(log.get("severity", ""), "")),
    }
    kept = {name: value for name, value in fields.items() if value}
    return from_backend(parse_time(log["timestamp"]), log.get("textPayload", ""), kept)
