"""One module for each backend, and here the syntax that several of them share."""

import json
from collections.abc import Iterable, Mapping

from alerts import Alert, EventAlert

from raylog_otel.schema import Attr, Tag, loki_label

# A word that no shell, Markdown or command line takes for anything else.
PLAIN_WORD = "[A-Za-z0-9][A-Za-z0-9_.:+=/-]*"
NODE_IDS = (Tag.NODE_ID, Attr.DEAD_NODE_ID)
NODE_ID_DIGITS = 12  # Enough for `--node`.


def quoted(text: str) -> str:
    """A string literal, as YAML, Go's templates and each of the query languages read one."""
    return json.dumps(text, ensure_ascii=False)


def threshold(alert: EventAlert) -> str:
    return "> 0" if alert.at_least == 1 else f">= {alert.at_least}"


def no_query(alert: Alert, backend: str) -> ValueError:
    return ValueError(
        f"{alert.name} has no query for {backend}; make it an EventAlert, or write its query in"
        " each module of render/"
    )


def label_list(names: Iterable[str]) -> str:
    return ", ".join(map(loki_label, names))


def matcher(name: str, *values: str) -> str:
    """Several values become a regular expression, so they must be plain names."""
    return loki_label(name) + ("=~" if len(values) > 1 else "=") + quoted("|".join(values))


def matchers(values: Mapping[str, str]) -> list[str]:
    return [matcher(name, value) for name, value in values.items()]
