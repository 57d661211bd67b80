"""The alerts as Datadog's log monitors. None needs a custom metric, which is billed by the node.

A message cannot escape a value, and an `@` in one would notify whoever it names. So messages show
only the safe copies, named `alert_*`, that datadog/collector.yaml adds to each event.
"""

import re
from collections.abc import Sequence

from alerts import (
    HEARTBEAT_MISSING,
    JOB,
    NODE_ENDS,
    PLACEHOLDER,
    START_OUTCOMES,
    STILL_STARTING,
    WHY,
    Alert,
    EventAlert,
)

from raylog_otel.schema import DATADOG_STATUS, DEFAULT_SERVICE, Attr, Event, Tag, loki_label
from render import no_query, quoted, threshold

_SERVICE = f"service:{DEFAULT_SERVICE}"
_PRIORITIES = {"critical": 2, "warning": 3}
_MOST_GROUPS = 1000


def monitor(alert: Alert) -> dict[str, object]:
    options: dict[str, object]
    if isinstance(alert, EventAlert):
        query = _count_query(alert)
        options = {"thresholds": {"critical": alert.at_least if alert.at_least > 1 else 0}}
    elif alert is STILL_STARTING:
        # Steps are starts and outcomes, so this is starts less outcomes, and has no empty term.
        query = 'formula("2 * starts - steps").last("1h") > 0'
        steps = [Event.NODE_STARTING, *START_OUTCOMES]
        options = _formula_options(
            0, 300, [Tag.HOST], "desc", starts=_search(steps[:1]), steps=_search(steps)
        )
    elif alert is HEARTBEAT_MISSING:
        # A heartbeat counts as 1 and a stop as 1,000. A node is judged from its 15th minute on.
        query = 'formula("1000 * signs - 999 * beats").last("15m") < 10'
        signs, beats = _search([Event.HEARTBEAT, *NODE_ENDS]), _search([Event.HEARTBEAT])
        options = _formula_options(
            10, 900, [Tag.NODE_ID, Tag.HOST], "asc", signs=signs, beats=beats
        )
    else:
        raise no_query(alert, "Datadog")
    cause = [f"{loki_label(Attr.FAILURE_CAUSE)}:{alert.cause}"] if alert.cause else []
    return {
        "name": alert.name,
        "type": "log alert",
        "query": query,
        "message": _message(alert),
        "tags": [_SERVICE, *cause],
        "priority": _PRIORITIES[alert.severity],
        "options": options,
    }


def _facet(name: str) -> str:
    if name == Tag.JOB_OWNER:  # A group leaves out events that lack it, and none lacks the copy.
        return f"@{_copy(name)}"
    return f"@{DATADOG_STATUS if name == Attr.STATUS else name}"


def _copy(name: str) -> str:
    return f"alert_{loki_label(name)}"


def _search(events: Sequence[str]) -> str:
    listed = f"({' OR '.join(events)})" if len(events) > 1 else events[0]
    return f"{_SERVICE} @{Attr.EVENT}:{listed}"


def _count_query(alert: EventAlert) -> str:
    search = _search([alert.event])
    for name, value in alert.where.items():
        literal = value if re.fullmatch(r"[\w.]+", value) else quoted(value)
        search += f" {_facet(name)}:{literal}"
    by = ",".join(map(_facet, alert.datadog_by))
    window = "5m" if alert.minutes <= 5 else "10m"  # The longer ones are for Alertmanager.
    return (
        f'logs({quoted(search)}).index("*").rollup("count").by("{by}").last("{window}")'
        f" {threshold(alert)}"
    )


def _formula_options(
    critical: int, delay_s: int, by: Sequence[str], order: str, **searches: str
) -> dict[str, object]:
    """The first of `by` tells the nodes apart, and `order` puts the likeliest to alert first."""
    sort = {"aggregation": "count", "order": order}
    groups = [
        {"facet": _facet(name), "limit": _MOST_GROUPS if name == by[0] else 1, "sort": sort}
        for name in by
    ]
    common = {"data_source": "logs", "indexes": ["*"], "compute": {"aggregation": "count"}}
    return {
        "thresholds": {"critical": critical},
        "new_group_delay": delay_s,
        "on_missing_data": "resolve",  # Else a node that has gone would count as 0.
        "group_retention_duration": "1h",
        "variables": [
            {"name": name, **common, "search": {"query": search}, "group_by": groups}
            for name, search in searches.items()
        ],
    }


def _message(alert: Alert) -> str:
    def value(name: str) -> str:
        if isinstance(alert, EventAlert):
            return "{{{log.attributes." + _copy(name) + "}}}"  # Two braces would show `&quot;`.
        return "{{[" + _facet(name) + "].name}}"

    def shown(name: str) -> str:
        return f"`{value(JOB)}` of `{value(Tag.JOB_OWNER)}`" if name == JOB else f"`{value(name)}`"

    summary = PLACEHOLDER.sub(lambda found: shown(found[1]), alert.text)
    command = PLACEHOLDER.sub(lambda found: value(found[1]), f"{alert.command} --from datadog")
    return f"{summary}\n\n`raylog-otel {value(WHY) if alert.command == WHY else command}`"
