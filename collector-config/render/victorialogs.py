"""The alerts' queries in LogsQL."""

from alerts import (
    HEARTBEAT_MISSING,
    NODE_ENDS,
    START_OUTCOMES,
    STILL_STARTING,
    Alert,
    EventAlert,
)

from raylog_otel.schema import DEFAULT_SERVICE, Attr, Event, Tag, loki_label
from render import label_list, no_query, quoted

HEAD = """\
# Rules for vmalert 1.141 or later:
#
#   vmalert -rule=alerts.yaml -datasource.url=http://victorialogs:9428 -notifier.url=http://alertmanager:9093

groups:
  - name: ray
    type: vlogs
    interval: 1m
    rules:
"""


def query(alert: Alert) -> str:
    names = (*alert.all_labels, *alert.details)
    renames = ", ".join(f"{name} as {loki_label(name)}" for name in names if "." in name)
    stats = f"| rename {renames}\n| stats by ({label_list(alert.all_labels)})"

    if isinstance(alert, EventAlert):
        where = "".join(f" {name}:={quoted(value)}" for name, value in alert.where.items())
        counted = f"{_recent(f'{alert.minutes}m', alert.event)}{where}\n{stats} count() as events"
        enough = f"\n| filter events:>={alert.at_least}" if alert.at_least > 1 else ""
        if not alert.details:
            return counted + enough
        return f"""\
{counted},
    row_max(_time, {label_list(alert.details)}) as latest{enough}
| unpack_json from latest
| stats by ({label_list(names)}) sum(events) as events"""
    if alert is STILL_STARTING:
        return f"""\
{_recent("65m", Event.NODE_STARTING, *START_OUTCOMES)}
{stats}
    count() if ({_is_event(Event.NODE_STARTING)} _time:offset 5m) as starts,
    count() if (-{_is_event(Event.NODE_STARTING)}) as outcomes
| math starts - outcomes as waiting
| filter waiting:>0
| keep {label_list(alert.all_labels)}, waiting"""
    if alert is HEARTBEAT_MISSING:
        return f"""\
{_recent("30m", Event.HEARTBEAT)} {Tag.NODE_ID}:*
-{Tag.NODE_ID}:in({_recent("5m", Event.HEARTBEAT)} | keep {Tag.NODE_ID})
-{Tag.NODE_ID}:in({_recent("1d", *NODE_ENDS)} | keep {Tag.NODE_ID})
{stats} count() as heartbeats"""
    raise no_query(alert, "VictoriaLogs")


def _is_event(*events: str) -> str:
    listed = ", ".join(map(quoted, events))
    return f"{Attr.EVENT}:in({listed})" if len(events) > 1 else f"{Attr.EVENT}:={listed}"


def _recent(window: str, *events: str) -> str:
    return f'_time:{window} {{{Tag.SERVICE}="{DEFAULT_SERVICE}"}} {_is_event(*events)}'
