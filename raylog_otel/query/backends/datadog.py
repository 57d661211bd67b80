"""Datadog, through its log search API."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from raylog_otel.config import SettingError, clean
from raylog_otel.export.settings import parse_header_line
from raylog_otel.query.backends.client import Client, seconds_after
from raylog_otel.query.backends.dialect import (
    PagedByCursor,
    Range,
    Term,
    any_of,
    joined,
    parse_time,
    string,
)
from raylog_otel.query.backends.errors import NoCredentials
from raylog_otel.query.backends.vendors import DATADOG_HOST
from raylog_otel.query.record_filter import as_fields
from raylog_otel.query.store import Match, Query, from_backend
from raylog_otel.records import DEBUG, ERROR, FATAL, INFO, MILLISECOND, SECOND, WARN, Entry
from raylog_otel.schema import DATADOG_ARRIVAL, DATADOG_STATUS, Attr, Tag

_KEYS = {"dd-api-key": ("DD_API_KEY",), "dd-application-key": ("DD_APP_KEY", "DD_APPLICATION_KEY")}
_STATUSES = {
    DEBUG: "debug",
    INFO: "info",
    WARN: "warn",
    ERROR: "error",
    FATAL: "critical OR alert OR emergency",
}
# Its own time is in milliseconds, and its own status is "info" for a line with no level.
_EXACT_TIME, _SEVERITY = "otel.timestamp", "otel.severity_number"
_RENAMED = {
    DATADOG_STATUS: Attr.STATUS,
    _SEVERITY: "severity_number",
    "otel.trace_id": "trace_id",
    "otel.span_id": "span_id",
}
_NOT_OURS = re.compile(
    r"(?:otel|dd|datadog)\..*|alert_.*|@?timestamp|status|level|service|host|hostname|ddtags|ddsource"
)
# These are also the names of its reserved attributes, which may take their place.
_RESERVED = {Tag.HOST: "host", Tag.SERVICE: "service"}
# The gateway puts this before a body that Datadog would parse as JSON.
_JSON_MARK = re.compile(r'\Ajson=(?=(?:json=)*\s*\{\s*["}])', re.ASCII)
_MOST_WORDS = 3


def address(named_host: str, environ: Mapping[str, str]) -> str:
    """The API of the site that a host in --from belongs to, or else that of DD_SITE."""
    site = named_host or clean(environ.get("DD_SITE", "")).lower() or "datadoghq.com"
    if not (found := DATADOG_HOST.fullmatch(site.removeprefix("https://").rstrip("/"))):
        raise SettingError("DD_SITE is not a site such as datadoghq.eu or us5.datadoghq.com")
    return f"https://api.{found[1]}"


def with_keys(typed: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """The headers that were typed, and the keys that are not among them."""
    headers, missing = dict(typed), []
    for header, names in _KEYS.items():
        if header in headers:
            continue
        if name := next((name for name in names if clean(environ.get(name, ""))), None):
            headers |= parse_header_line(f"{header}: {clean(environ[name])}", name)
        else:
            missing.append(names[0])
    if missing:
        raise NoCredentials(f"set {' and '.join(missing)}")
    return headers


class DatadogClient(Client):
    expected = "Datadog's API does"
    key_fix = "check DD_SITE, DD_API_KEY and DD_APP_KEY, whose key needs logs_read_data"

    def _quota_wait_s(self, headers: Mapping[str, str]) -> int:
        return seconds_after(headers.get("x-ratelimit-reset", "")) or 10


class Datadog(PagedByCursor):
    name = "Datadog"
    longest_search = 16_000  # It documents no limit.
    # Some organisations may search only twice in 10 s.
    most_pages, poll_s = 5, 10.0
    disorder = MILLISECOND
    delays = ("Datadog finds only what an index has kept, and not what its filters exclude",)

    def search(self, terms: Sequence[Term]) -> str:
        return _search(terms, self._service)

    def request(
        self, terms: Sequence[Term], times: Range, arrivals: Sequence[Range], newest: bool, at: str
    ) -> tuple[list[Entry], str]:
        # A millisecond more, since it does not say whether an edge counts.
        start, end = max(times[0] // MILLISECOND - 1, 0), times[1] // MILLISECOND + 1
        query = " ".join(filter(None, (self.search(terms), _arrived(arrivals))))
        reply = self._client.post(
            "/api/v2/logs/events/search",
            {
                "filter": {"query": query, "from": str(start), "to": str(end)},
                "sort": "-timestamp" if newest else "timestamp",
                "page": {"limit": self.page_size, **({"cursor": at} if at else {})},
            },
        )
        try:
            found, meta = [_entry(log) for log in reply["data"] or ()], reply.get("meta") or {}
            self._note_warnings(meta)
            cursor = (meta.get("page") or {}).get("after") or ""
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._client.not_understood() from None
        entries = [
            entry
            for entry, arrival in found
            if not arrivals or any(_is_within(arrival, each) for each in arrivals)
        ]
        return entries, cursor if found else ""  # As its own client does.

    def _note_warnings(self, meta: Mapping[str, Any]) -> None:
        said = [each.get("detail") or each.get("title") for each in meta.get("warnings") or ()]
        said += ["its search timed out"] * (meta.get("status") == "timeout")
        self.warnings += (
            f"Datadog may have left records out ({self._client.quote(str(each))})" for each in said
        )


def to_paste(query: Query, service: str) -> str:
    """Its search has no regular expressions, and its range of time is set apart from the query."""
    phrase = f" {string(query.text)}" if query.text else ""
    return _search([Term(replace(query, text=""))], service) + phrase


def _search(terms: Sequence[Term], service: str) -> str:
    conditions = any_of([_conditions(term) for term in terms], " OR ", " AND ")
    return " ".join([f"service:{_pattern(service)}", *conditions])


def _conditions(term: Term) -> list[str]:
    query = term.query
    conditions = [joined(" OR ", map(_test, clause)) for clause in query.clauses]
    conditions += (f"-{joined(' AND ', map(_test, matches))}" for matches in term.unless)
    if query.min_severity:
        names = (name for level, name in _STATUSES.items() if level >= query.min_severity)
        conditions.append(f"status:({' OR '.join(names)})")
    return [*conditions, *_words(query.text)]


def _test(match: Match) -> str:
    name = DATADOG_STATUS if match.field == Attr.STATUS else match.field
    attribute = "@" + re.sub(r"[^\w.]", r"\\\g<0>", name)
    names = [attribute, *filter(None, [_RESERVED.get(name)])]
    values = joined(" OR ", (_value(each, match.prefix) for each in match.values if each))
    tests = [f"{each}:{values}" for each in names if values]
    if "" in match.values:
        tests.append(f"({attribute}:* OR -{attribute}:*)" if match.prefix else f"(-{attribute}:*)")
    return joined(" OR ", tests)


def _value(text: str, is_prefix: bool) -> str:
    if is_prefix or not text.isprintable():
        return _pattern(text) + "*" * is_prefix
    return text if re.fullmatch("[1-9][0-9]{0,8}", text) else string(text)


def _pattern(text: str) -> str:
    """For outside quotes, where a star is a wildcard, and so is ?, for a special character."""
    return re.sub(r"[^\w./-]", "?", text).replace("-", r"\-")


def _words(text: str) -> list[str]:
    """A message is searched by words, without punctuation. A text may begin or end inside one."""
    words = sorted(re.findall("[A-Za-z0-9]+", text), key=len, reverse=True)[:_MOST_WORDS]
    return [string(word) if f" {word} " in text else f"*{word}*" for word in words]


def _arrived(arrivals: Sequence[Range]) -> str:
    """By the first digits, since a range of numbers would need a facet.

    A record that came through no gateway, or through an older one, counts by its own time.
    """
    seconds = (range(start // SECOND, end // SECOND + 1) for start, end in arrivals)
    if not (values := joined(" OR ", (f"{second}*" for each in seconds for second in each))):
        return ""
    arrival = f"@{DATADOG_ARRIVAL}"
    return f"({arrival}:{values} OR (-{arrival}:* AND @{_EXACT_TIME}:{values}))"


def _is_within(arrival: int, times: Range) -> bool:
    return times[0] // MILLISECOND * MILLISECOND <= arrival <= times[1]


def _entry(log: Mapping[str, Any]) -> tuple[Entry, int]:
    """With the time of its arrival."""
    log = log["attributes"]
    found = as_fields(dict(_flat(log.get("attributes") or {})))
    time = parse_time(log["timestamp"])
    # Pages go by the first, so the second counts only if no pipeline has moved the first.
    if (exact := found.get(_EXACT_TIME, "")).isdecimal() and abs(int(exact) - time) < MILLISECOND:
        time = int(exact)
    arrival = found.pop(DATADOG_ARRIVAL, "")
    fields = {name: log[reserved] for name, reserved in _RESERVED.items() if log.get(reserved)}
    for name, value in found.items():
        if name in _RENAMED or not _NOT_OURS.fullmatch(name):
            fields[_RENAMED.get(name, name)] = value
    body = log.get("message") or ""
    entry = from_backend(time, _JSON_MARK.sub("", body) if arrival else body, fields)
    return entry, int(arrival) * MILLISECOND if arrival.isdecimal() else time


def _flat(attributes: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """It gives a name with dots back as objects within objects."""
    for name, value in attributes.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value
