"""Queries to paste, for the backends that are not read from here."""

import re
from collections.abc import Callable

from raylog_otel.query.backends.dialect import literal, string
from raylog_otel.query.store import Match, Query
from raylog_otel.records import DEBUG, ERROR, FATAL, INFO, WARN, rfc3339
from raylog_otel.schema import Attr

DATADOG, CLOUD_LOGGING = "datadog", "cloud-logging"

# Each level, as Datadog and as Cloud Logging call it.
_LEVELS = {
    DEBUG: ("debug", "DEBUG"),
    INFO: ("info", "INFO"),
    WARN: ("warn", "WARNING"),
    ERROR: ("error", "ERROR"),
    FATAL: ("critical OR alert OR emergency", "CRITICAL"),
}
_HOSTS = {
    DATADOG: re.compile(r"(?:.*\.)?(?:datadoghq\.(?:com|eu)|ddog-gov\.com)"),
    CLOUD_LOGGING: re.compile(
        r"(?:logging|telemetry)\.googleapis\.com|console\.cloud\.google\.com"
    ),
}


def named_by(name: str, host: str) -> str | None:
    name = re.sub("[ _]", "-", name.lower())
    return next(
        (each for each, hosts in _HOSTS.items() if each == name or hosts.fullmatch(host)), None
    )


def datadog(query: Query, service: str) -> str:
    """Its search has no regular expressions, and its range of time is set apart from the query."""
    terms = [f"service:{_word(service)}", *_clauses(query, _datadog_match)]
    if query.min_severity:
        levels = (names[0] for level, names in _LEVELS.items() if level >= query.min_severity)
        terms.append(f"status:({' OR '.join(levels)})")
    if query.text:
        terms.append(string(query.text))
    return " ".join(terms)


def cloud_logging(query: Query) -> str:
    terms = _clauses(query, _cloud_logging_match) or [f"labels.{Attr.SOURCE}:*"]
    if query.min_severity:
        terms.append(f"severity>={_LEVELS[max(query.min_severity, DEBUG)][1]}")
    if pattern := query.pattern.pattern if query.pattern else literal(query.text):
        terms.append(f"textPayload=~{string(pattern)}")
    if query.since:
        terms.append(f'timestamp>="{rfc3339(query.since)}"')
    return " AND ".join(terms)


def _clauses(query: Query, write: Callable[[Match, str], str]) -> list[str]:
    choices = [
        [write(match, value) for match in clause for value in match.values]
        for clause in query.clauses
    ]
    return [f"({' OR '.join(each)})" if len(each) > 1 else each[0] for each in choices]


def _datadog_match(match: Match, value: str) -> str:
    return f"@{match.field}:{_word(value) + '*' if match.prefix else string(value)}"


def _word(text: str) -> str:
    """A star is a wildcard only outside quotes."""
    return re.sub(r"[^\w.]", r"\\\g<0>", text)


def _cloud_logging_match(match: Match, value: str) -> str:
    label = f"labels.{string(match.field) if '.' in match.field else match.field}"
    return (
        f"{label}=~{string('^' + literal(value))}" if match.prefix else f"{label}={string(value)}"
    )
