"""Writes each backend's alert and metric files from the table in alerts.py: `make alerts`."""

import json
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from alerts import ALERTS, HEARTBEAT_MISSING, PLACEHOLDER, STILL_STARTING, Alert, EventAlert

from raylog_otel.schema import DATADOG_STATUS, DEFAULT_SERVICE, Attr, Event, Tag, loki_label

WINDOW = "10m"
START_OUTCOMES = (Event.NODE_STARTED, Event.NODE_START_FAILED)
NODE_ENDS = (Event.NODE_STOPPED, Event.NODE_START_FAILED)


def files(alerts: Sequence[Alert]) -> dict[str, str]:
    """The text of each file, by its path in this folder."""
    return {
        "loki/alerts.yaml": rule_file(LOKI_HEAD, alerts, loki_query),
        "victorialogs/alerts.yaml": rule_file(VICTORIALOGS_HEAD, alerts, victorialogs_query),
        "datadog/monitors.json": json_file([datadog_monitor(alert) for alert in alerts]),
        "datadog/metrics.json": json_file(datadog_metrics()),
        "cloud-logging/policies.json": json_file([cloud_policy(alert) for alert in alerts]),
        "cloud-logging/metric.json": json_file(cloud_metric(alerts)),
    }


def json_file(content: object) -> str:
    return json.dumps(content, indent=2) + "\n"


def quoted(text: str) -> str:
    """A string literal, as YAML and each of the query languages read one."""
    return json.dumps(text, ensure_ascii=False)


def threshold(alert: EventAlert) -> str:
    return "> 0" if alert.at_least == 1 else f">= {alert.at_least}"


def no_query(alert: Alert, backend: str) -> ValueError:
    return ValueError(
        f"{alert.name} has no query for {backend}; make it an EventAlert, or write its query in"
        f" {Path(__file__).name}"
    )


# Prometheus's rule files and label names, which Loki, vmalert and Cloud Monitoring share in part.


def rule_file(head: str, alerts: Sequence[Alert], query: Callable[[Alert], str]) -> str:
    notice = "# Generated from collector-config/alerts.py by `make alerts`.\n#\n"
    rules = (textwrap.indent(rule(alert, query(alert)), " " * 6) for alert in alerts)
    return notice + head + "\n".join(rules)


def rule(alert: Alert, query: str) -> str:
    summary = PLACEHOLDER.sub(lambda m: "{{ $labels." + loki_label(m[1]) + " }}", alert.summary)
    comment = "".join(f"# {line}\n" for line in textwrap.wrap(alert.comment, 90))
    return f"""{comment}\
- alert: {alert.name}
  expr: |
{textwrap.indent(query, "    ")}
  labels:
    severity: {alert.severity}
  annotations:
    summary: {quoted(summary)}
"""


def label_list(alert: Alert) -> str:
    return ", ".join(map(loki_label, alert.all_labels))


def matcher(name: str, *values: str) -> str:
    """Several values become a regular expression, so they must be plain names."""
    return loki_label(name) + ("=~" if len(values) > 1 else "=") + quoted("|".join(values))


def matchers(values: Mapping[str, str]) -> list[str]:
    return [matcher(name, value) for name, value in values.items()]


# Loki

LOKI_HEAD = f"""\
# Rules for Loki's ruler: put this file in <rules directory>/<tenant>/. With auth_enabled: false,
# the tenant is `fake`.
#
# Records from files are in streams whose {loki_label(Tag.INSTANCE)} is a node's id. Rules on the
# emitter's own records leave those streams out, so that a long window costs little.

groups:
  - name: ray
    interval: 1m
    rules:
"""
# A rule on an event that is missing here still works, but reads every stream.
NOT_FROM_FILES = {
    Event.NODE_STARTING,
    Event.NODE_STARTED,
    Event.NODE_START_FAILED,
    Event.NODE_STOPPED,
    Event.HEARTBEAT,
    Event.DATA_LOST,
    Event.POD_EVENT,
    Event.CONTAINER_EXIT,
}


def loki_query(alert: Alert) -> str:
    service = matcher(Tag.SERVICE, DEFAULT_SERVICE)

    def count(events: Sequence[str], window: str, *filters: str) -> str:
        if NOT_FROM_FILES.issuperset(events):
            streams = f'{{{service}, {loki_label(Tag.INSTANCE)}!~"[0-9a-f]{{56}}"}}\n  '
        else:
            streams = f"{{{service}}} "
        pipeline = " | ".join([matcher(Attr.EVENT, *events), *filters])
        return (
            f"sum by ({label_list(alert)}) (count_over_time(\n  {streams}| {pipeline} {window}\n))"
        )

    if isinstance(alert, EventAlert):
        return f"{count([alert.event], f'[{WINDOW}]', *matchers(alert.where))} {threshold(alert)}"
    if alert is STILL_STARTING:
        starts = count([Event.NODE_STARTING], "[1h] offset 5m")
        return f"{starts}\nunless\n{count(START_OUTCOMES, '[65m]')} >= {starts}"
    if alert is HEARTBEAT_MISSING:
        known = count([Event.HEARTBEAT], "[30m]", f'{Tag.NODE_ID}!=""')
        alive = count([Event.HEARTBEAT], "[5m]")
        return f"{known}\nunless\n{alive}\nunless\n{count(NODE_ENDS, '[1d]')}"
    raise no_query(alert, "Loki")


# VictoriaLogs

VICTORIALOGS_HEAD = """\
# Rules for vmalert:
#
#   vmalert -rule=alerts.yaml -datasource.url=http://victorialogs:9428 -notifier.url=http://alertmanager:9093

groups:
  - name: ray
    type: vlogs
    interval: 1m
    rules:
"""


def victorialogs_query(alert: Alert) -> str:
    def is_event(*events: str) -> str:
        listed = ", ".join(map(quoted, events))
        return f"{Attr.EVENT}:in({listed})" if len(events) > 1 else f"{Attr.EVENT}:={listed}"

    def recent(window: str, *events: str) -> str:
        return f'_time:{window} {{{Tag.SERVICE}="{DEFAULT_SERVICE}"}} {is_event(*events)}'

    renames = ", ".join(f"{name} as {loki_label(name)}" for name in alert.all_labels if "." in name)
    stats = f"| rename {renames}\n| stats by ({label_list(alert)})"

    if isinstance(alert, EventAlert):
        where = "".join(f" {name}:={quoted(value)}" for name, value in alert.where.items())
        enough = f"\n| filter events:>={alert.at_least}" if alert.at_least > 1 else ""
        return f"{recent(WINDOW, alert.event)}{where}\n{stats} count() as events{enough}"
    if alert is STILL_STARTING:
        return f"""\
{recent("65m", Event.NODE_STARTING, *START_OUTCOMES)}
{stats}
    count() if ({is_event(Event.NODE_STARTING)} _time:offset 5m) as starts,
    count() if (-{is_event(Event.NODE_STARTING)}) as outcomes
| math starts - outcomes as waiting
| filter waiting:>0
| keep {label_list(alert)}, waiting"""
    if alert is HEARTBEAT_MISSING:
        return f"""\
{recent("30m", Event.HEARTBEAT)} {Tag.NODE_ID}:*
-{Tag.NODE_ID}:in({recent("5m", Event.HEARTBEAT)} | keep {Tag.NODE_ID})
-{Tag.NODE_ID}:in({recent("1d", *NODE_ENDS)} | keep {Tag.NODE_ID})
{stats} count() as heartbeats"""
    raise no_query(alert, "VictoriaLogs")


# Datadog

DATADOG_SERVICE = f"service:{DEFAULT_SERVICE}"
DATADOG_PRIORITIES = {"critical": 2, "warning": 3}
SIGNS_OF_LIFE = "ray.node.signs_of_life"
START_STEPS = "ray.node.start_steps"


def datadog_name(name: str) -> str:
    return DATADOG_STATUS if name == Attr.STATUS else name


def datadog_monitor(alert: Alert) -> dict[str, object]:
    options: dict[str, object]
    if isinstance(alert, EventAlert):
        kind, query = "log alert", datadog_log_query(alert)
        message = PLACEHOLDER.sub(
            lambda m: "{{log.attributes." + datadog_name(m[1]) + "}}", alert.summary
        )
        options = {"thresholds": {"critical": alert.at_least if alert.at_least > 1 else 0}}
    elif alert is STILL_STARTING:
        host = loki_label(Tag.HOST)
        starts, steps = (
            f"moving_rollup(sum:{START_STEPS}{{{scope}}} by {{{host}}}.rollup(sum, 60),"
            " 3600, 'sum')"
            for scope in (f"event:{Event.NODE_STARTING}", "*")
        )
        # Steps are starts and outcomes, so this is starts less outcomes.
        kind, query = "query alert", f"min(last_5m):default_zero(2 * {starts} - {steps}) > 0"
        message = datadog_metric_message(alert.summary)
        options = {"thresholds": {"critical": 0}, "require_full_window": False}
    elif alert is HEARTBEAT_MISSING:
        signs, beats = (
            f"sum:{SIGNS_OF_LIFE}{{{scope}}} by {{{Tag.NODE_ID}}}.as_count()"
            for scope in ("*", f"event:{Event.HEARTBEAT}")
        )
        # A heartbeat counts as 1 and a stop as 1,000. A node is judged from its 15th minute on.
        kind, query = "query alert", f"sum(last_15m):1000 * {signs} - 999 * {beats} < 10"
        # The metric has no host.
        message = datadog_metric_message(alert.summary.replace(f" on <{Tag.HOST}>", ""))
        options = {
            "thresholds": {"critical": 10},
            "new_group_delay": 900,
            "require_full_window": False,
        }
    else:
        raise no_query(alert, "Datadog")
    return {
        "name": alert.name,
        "type": kind,
        "query": query,
        "message": f"{message}.",
        "tags": [DATADOG_SERVICE],
        "priority": DATADOG_PRIORITIES[alert.severity],
        "options": options,
    }


def datadog_log_query(alert: EventAlert) -> str:
    search = DATADOG_SERVICE
    for name, value in {Attr.EVENT: alert.event, **alert.where}.items():
        literal = value if re.fullmatch(r"[\w.]+", value) else quoted(value)
        search += f" @{datadog_name(name)}:{literal}"
    by = ",".join(f"@{datadog_name(name)}" for name in alert.datadog_by)
    return (
        f'logs({quoted(search)}).index("*").rollup("count").by("{by}").last("{WINDOW}")'
        f" {threshold(alert)}"
    )


def datadog_metric_message(summary: str) -> str:
    return PLACEHOLDER.sub(lambda m: "{{" + loki_label(m[1]) + ".name}}", summary)


def datadog_metrics() -> list[dict[str, object]]:
    def metric(name: str, search: str, events: Iterable[str], by: str) -> dict[str, object]:
        attributes = {
            "compute": {"aggregation_type": "count"},
            "filter": {"query": f"{search} @{Attr.EVENT}:({' OR '.join(events)})"},
            "group_by": [
                {"path": f"@{by}", "tag_name": loki_label(by)},
                {"path": f"@{Attr.EVENT}", "tag_name": "event"},
            ],
        }
        return {"data": {"type": "logs_metrics", "id": name, "attributes": attributes}}

    with_node_id = f"{DATADOG_SERVICE} @{Tag.NODE_ID}:*"
    return [
        metric(SIGNS_OF_LIFE, with_node_id, [Event.HEARTBEAT, *NODE_ENDS], Tag.NODE_ID),
        metric(START_STEPS, DATADOG_SERVICE, [Event.NODE_STARTING, *START_OUTCOMES], Tag.HOST),
    ]


# Cloud Logging. A policy can match a record but cannot count, so the others query a metric.

CLOUD_METRIC = "logging_googleapis_com:user_ray_events"  # `ray_events`, as PromQL names it.


def cloud_field(name: str) -> str:
    return f'labels."{name}"' if "." in name else f"labels.{name}"


def cloud_extractors(names: Iterable[str]) -> dict[str, str]:
    return {loki_label(name): f"EXTRACT({cloud_field(name)})" for name in names}


def cloud_policy(alert: Alert) -> dict[str, object]:
    condition: dict[str, object] = {"displayName": alert.title}
    policy: dict[str, object] = {
        "displayName": alert.name,
        "severity": alert.severity.upper(),
        "combiner": "OR",
        "conditions": [condition],
    }
    if isinstance(alert, EventAlert) and alert.at_least == 1:
        wanted = {Attr.EVENT: alert.event, **alert.where}
        condition["conditionMatchedLog"] = {
            "filter": " AND ".join(f"{cloud_field(k)}={quoted(v)}" for k, v in wanted.items()),
            "labelExtractors": cloud_extractors(alert.all_labels),
        }
        policy["alertStrategy"] = {
            "notificationRateLimit": {"period": "300s"},
            "autoClose": "1800s",
        }
    else:
        condition["conditionPrometheusQueryLanguage"] = {
            "query": cloud_query(alert),
            "evaluationInterval": "60s",
            "disableMetricValidation": True,
        }
    return policy


def cloud_query(alert: Alert) -> str:
    def count(events: Sequence[str], window: str, *filters: str) -> str:
        selector = ", ".join([matcher(Attr.EVENT, *events), *filters])
        return f"sum by ({label_list(alert)}) (increase({CLOUD_METRIC}{{{selector}}}{window}))"

    if isinstance(alert, EventAlert):
        return f"{count([alert.event], f'[{WINDOW}]', *matchers(alert.where))} {threshold(alert)}"
    if alert is STILL_STARTING:
        starts = count([Event.NODE_STARTING], "[1h] offset 5m")
        return f"{starts} > 0 unless {count(START_OUTCOMES, '[65m]')} >= {starts}"
    if alert is HEARTBEAT_MISSING:
        known = count([Event.HEARTBEAT], "[30m]", f'{Tag.NODE_ID}!=""')
        alive = count([Event.HEARTBEAT], "[5m]")
        return f"{known} > 0 unless {alive} > 0 unless {count(NODE_ENDS, '[1d]')} > 0"
    raise no_query(alert, "Cloud Logging")


def cloud_metric(alerts: Sequence[Alert]) -> dict[str, object]:
    counted = [alert for alert in alerts if isinstance(alert, EventAlert) and alert.at_least > 1]
    events = [alert.event for alert in counted]
    events += [Event.NODE_STARTING, *START_OUTCOMES, *NODE_ENDS, Event.HEARTBEAT]
    names = [Attr.EVENT, *STILL_STARTING.all_labels, *HEARTBEAT_MISSING.all_labels]
    names += [name for alert in counted for name in (*alert.labels, *alert.where)]
    extractors = cloud_extractors(names)
    return {
        "description": "Events of Ray that alerts count or miss",
        "filter": f"{cloud_field(Attr.EVENT)}=({' OR '.join(map(quoted, dict.fromkeys(events)))})",
        "metricDescriptor": {
            "metricKind": "DELTA",
            "valueType": "INT64",
            "labels": [{"key": key} for key in extractors],
        },
        "labelExtractors": extractors,
    }


if __name__ == "__main__":
    for path, text in files(ALERTS).items():
        (Path(__file__).parent / path).write_text(text, encoding="utf-8")
