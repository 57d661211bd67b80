"""The alerts as Cloud Monitoring's policies.

A policy can match a record but cannot count, so those that count query a log-based metric.
"""

from collections.abc import Sequence

from alerts import (
    HEARTBEAT_MISSING,
    JOB,
    JOB_IDS,
    NODE_ENDS,
    PLACEHOLDER,
    START_OUTCOMES,
    STILL_STARTING,
    WHY,
    Alert,
    EventAlert,
)

from raylog_otel.schema import DEFAULT_SERVICE, Attr, Event, Tag, loki_label
from render import (
    NODE_ID_DIGITS,
    NODE_IDS,
    PLAIN_WORD,
    label_list,
    matcher,
    matchers,
    no_query,
    quoted,
    threshold,
)

_METRIC = "logging_googleapis_com:user_ray_events"  # `ray_events`, as PromQL names it.
# PromQL must name one resource type. A metric of a bucket has this one, whatever the records have.
_RESOURCE = 'monitored_resource="logging_bucket"'
_BUCKET = "projects/PROJECT/locations/global/buckets/_Default"
_LAG_MINUTES = 10  # A log-based metric can be this late.
_MOST_METRIC_LABELS = 10

# A message cannot escape a value, so a label ends before what could end a code span or be a tag.
_TEXT = "^((?:[^<`[:cntrl:]]|<[ ='0-9])*)"
# The same, up to the first number that stands alone: a fingerprint leaves numbers out.
_TEXT_BEFORE_NUMBERS = "^((?:[A-Za-z_][0-9]*|[^<`0-9[:cntrl:]]|<[ ='])*)"
_WORD = f"^({PLAIN_WORD})$"
_WORDS = (*JOB_IDS, Tag.SESSION, Tag.HOST, Tag.POD, Attr.FAILURE_FINGERPRINT)  # In commands.
_SHORT_ID = "short_id"


def policy(alert: Alert) -> dict[str, object]:
    condition: dict[str, object] = {"displayName": alert.title}
    content: dict[str, object] = {
        "displayName": alert.name,
        "severity": alert.severity.upper(),
        "combiner": "OR",
        "conditions": [condition],
        "documentation": {"mimeType": "text/markdown", "content": _message(alert)},
    }
    if alert.cause:
        content["userLabels"] = {loki_label(Attr.FAILURE_CAUSE): alert.cause}
    if isinstance(alert, EventAlert) and not _counts(alert):
        condition["conditionMatchedLog"] = {
            "filter": _filter({Attr.EVENT: alert.event, **alert.where}),
            "labelExtractors": _matched_labels(alert),
        }
        content["alertStrategy"] = {
            # One that repeats itself would soon use up a policy's notifications for the day.
            "notificationRateLimit": {
                "period": "3600s" if alert.event == Event.JOB_STILL_WAITING else "300s"
            },
            "autoClose": "1800s",
        }
    else:
        condition["conditionPrometheusQueryLanguage"] = {
            "query": _query(alert),
            "evaluationInterval": "60s",
            "disableMetricValidation": True,
        }
    return content


def metric(alerts: Sequence[Alert]) -> dict[str, object]:
    counted = [alert for alert in alerts if _counts(alert)]
    of_events = [alert for alert in counted if isinstance(alert, EventAlert)]
    events = [alert.event for alert in of_events]
    events += [Event.NODE_STARTING, *START_OUTCOMES, *NODE_ENDS, Event.HEARTBEAT]
    names = [Attr.EVENT, *(name for alert in counted for name in _counted_labels(alert))]
    names += [name for alert in of_events for name in alert.where]
    extractors = {loki_label(name): _extractor(name) for name in names}
    if len(extractors) > _MOST_METRIC_LABELS:
        raise ValueError(
            f"the alerts that count need {len(extractors)} labels, and a log-based metric takes"
            f" {_MOST_METRIC_LABELS}: use fewer of {', '.join(extractors)}"
        )
    listed = " OR ".join(map(quoted, dict.fromkeys(events)))
    return {
        "description": "Events of Ray that alerts count or miss",
        "bucketName": _BUCKET,
        "filter": f"{_filter({})} AND {_field(Attr.EVENT)}=({listed})",
        "metricDescriptor": {
            "metricKind": "DELTA",
            "valueType": "INT64",
            "labels": [{"key": key} for key in extractors],
        },
        "labelExtractors": extractors,
    }


def _counts(alert: Alert) -> bool:
    return not isinstance(alert, EventAlert) or alert.at_least > 1


def _by_fingerprint(alert: Alert) -> bool:
    """Each set of extracted values is an incident, so such an alert can show no job's id."""
    return Attr.FAILURE_FINGERPRINT in alert.labels


def _field(name: str) -> str:
    return f'labels."{name}"' if "." in name else f"labels.{name}"


def _filter(values: dict[str, str]) -> str:
    wanted = {Tag.SERVICE: DEFAULT_SERVICE, **values}
    return " AND ".join(f"{_field(name)}={quoted(value)}" for name, value in wanted.items())


def _extractor(name: str, pattern: str = "") -> str:
    pattern = pattern or (_WORD if name in _WORDS else _TEXT)
    return f"REGEXP_EXTRACT({_field(name)}, {quoted(pattern)})"


def _matched_labels(alert: Alert) -> dict[str, str]:
    left_out = (*JOB_IDS, Tag.SESSION) if _by_fingerprint(alert) else ()
    names = [name for name in (*alert.all_labels, *alert.details) if name not in left_out]
    labels = {loki_label(name): _extractor(name) for name in names}
    if _by_fingerprint(alert) and alert.quote:
        labels[loki_label(alert.quote)] = _extractor(alert.quote, _TEXT_BEFORE_NUMBERS)
    for name in set(NODE_IDS).intersection(PLACEHOLDER.findall(alert.command)):
        labels[_SHORT_ID] = _extractor(name, f"^([0-9a-f]{{{NODE_ID_DIGITS}}})")
    return labels


def _counted_labels(alert: Alert) -> tuple[str, ...]:
    """Not its quote, which would split the count."""
    return (*alert.all_labels, *(name for name in alert.details if name != alert.quote))


def _message(alert: Alert) -> str:
    def value(name: str) -> str:
        prefix = "metric.label" if _counts(alert) else "log.extracted_label"
        return f"${{{prefix}.{_SHORT_ID if name in NODE_IDS else loki_label(name)}}}"

    def shown(name: str) -> str:
        if name != JOB:
            return f"`{value(name)}`"
        submission = "" if _by_fingerprint(alert) else f" (`{value(Tag.SUBMISSION_ID)}`)"
        return f"`{value(Tag.JOB_NAME)}`{submission} of `{value(Tag.JOB_OWNER)}`"

    def run(command: str) -> str:
        filled = PLACEHOLDER.sub(lambda found: value(found[1]), command)
        return f"`raylog-otel {filled} --from cloud-logging`"

    text = alert.summary if _counts(alert) else alert.text
    summary = PLACEHOLDER.sub(lambda found: shown(found[1]), text)
    if alert.command != WHY:
        return f"{summary}\n\n{run(alert.command)}"
    if _by_fingerprint(alert):
        return f"{summary}\n\n{run(f'why <{Attr.FAILURE_FINGERPRINT}>')}"
    by_submission, by_job = (run(f"why <{name}> --cluster <{Tag.SESSION}>") for name in JOB_IDS)
    return f"{summary}\n\n{by_submission}\n\nIf that names no job: {by_job}"


def _query(alert: Alert) -> str:
    labels, lag = label_list(_counted_labels(alert)), _LAG_MINUTES

    def count(events: Sequence[str], window: str, *filters: str) -> str:
        selector = ", ".join([_RESOURCE, matcher(Attr.EVENT, *events), *filters])
        return f"sum by ({labels}) (increase({_METRIC}{{{selector}}}{window}))"

    if isinstance(alert, EventAlert):
        window = f"[{alert.minutes}m] offset {lag}m"
        return f"{count([alert.event], window, *matchers(alert.where))} {threshold(alert)}"
    if alert is STILL_STARTING:
        starts = count([Event.NODE_STARTING], f"[1h] offset {5 + lag}m")
        return f"{starts} > 0 unless {count(START_OUTCOMES, f'[{65 + lag}m]')} >= {starts}"
    if alert is HEARTBEAT_MISSING:
        known = count([Event.HEARTBEAT], f"[30m] offset {lag}m", f'{Tag.NODE_ID}!=""')
        alive = count([Event.HEARTBEAT], f"[{5 + lag}m]")
        return f"{known} > 0 unless {alive} > 0 unless {count(NODE_ENDS, '[1d]')} > 0"
    raise no_query(alert, "Cloud Logging")
