"""Holds collector-config/ to the table of alerts and to schema.py, with no Ray and no backend."""

import json
import re
import sys
from dataclasses import replace

import pytest
import yaml

from raylog_otel.schema import (
    DATADOG_ARRIVAL,
    DATADOG_STATUS,
    Attr,
    Event,
    Source,
    Tag,
    loki_label,
    names,
)
from tests.support.commands import raylog_otel
from tests.support.components import CONFIGS

sys.path.append(str(CONFIGS))  # Its name has a hyphen, so it is no package.

from alerts import ALERTS, WHY, Alert, EventAlert
from render_alerts import files

ATTRIBUTES = {*names(Tag), *names(Attr)}
EVENTS = set(names(Event))
GENERATED = files(ALERTS)

# It has what no row of the table has yet: a count with conditions, the attribute that Datadog's
# gateway renames, and text that needs quotes.
NEW_ROW = EventAlert(
    name="RayNew",
    severity="critical",
    event=Event.JOB_FAILED,
    where={Attr.STATUS: "FAILED", Attr.REASON: 'no "x"'},
    at_least=2,
    labels=(Attr.STATUS,),
    datadog_by=(Attr.STATUS,),
    summary=f"<{Attr.STATUS}> #1",
    quote=Attr.EXCEPTION_TYPE,
    command="jobs",
    title="Jobs failed",
)


def rendered(path, row):
    """A file as parsed, for a table of this one row."""
    return yaml.safe_load(files([row])[path])


@pytest.mark.parametrize("path", GENERATED)
def test_a_generated_file_is_current(path):
    committed = (CONFIGS / path).read_text(encoding="utf-8")
    assert committed == GENERATED[path], f"collector-config/{path} is stale: run `make alerts`"


def test_each_alert_has_a_name_of_its_own():
    assert len({alert.name for alert in ALERTS}) == len(ALERTS)


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert.name)
def test_an_alert_uses_only_the_schemas_names(alert):
    assert {*alert.labels, *alert.details} <= ATTRIBUTES
    if isinstance(alert, EventAlert):
        assert alert.event in EVENTS
        assert {*alert.where, *alert.datadog_by} <= ATTRIBUTES


RELEASED_LABELS = {
    "RayEnvironmentFailed": "submission_id job_id",
    "RayOutOfMemoryKill": "node_id submission_id job_id",
    "RayContainerOOMKilled": "k8s.pod.name",
    "RayWorkerCrashLoop": "submission_id job_id",
    "RayNodeDead": "dead_node_id",
    "RayNodeStartFailed": "host.name",
    "RayNodeStillStarting": "host.name",
    "RayTpuError": "tpu.slice tpu_worker_id node_id",
    "RayGpuError": "node_id submission_id job_id",
    "RayLogsLost": "host.name",
    "RayHeartbeatMissing": "host.name node_id",
}


@pytest.mark.parametrize(("name", "labels"), RELEASED_LABELS.items())
def test_a_released_alert_keeps_its_labels(name, labels):
    (alert,) = [alert for alert in ALERTS if alert.name == name]
    assert {Tag.CLUSTER, *labels.split()} <= set(alert.all_labels)


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert.name)
def test_an_alert_about_a_job_can_be_routed_by_its_owner(alert):
    assert (Tag.JOB_OWNER in alert.labels) == (alert.command == WHY)


@pytest.mark.parametrize("command", sorted({alert.command for alert in ALERTS} - {WHY}))
def test_an_alerts_command_is_one_that_the_program_takes(command, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "raylet.out").write_text("text\n")
    assert raylog_otel(*command.split(), "--session-dir", tmp_path).returncode in (0, 1)


def test_an_alert_with_neither_an_event_nor_a_query_is_refused():
    with pytest.raises(ValueError, match=r"RayNew has no query .* make it an EventAlert"):
        files(
            [Alert(name="RayNew", severity="warning", labels=(), summary="", command="", title="")]
        )


@pytest.mark.parametrize(
    ("backend", "query"),
    [
        (
            "loki",
            r"""topk(200, topk by (ray_cluster_name, status) (1, max_over_time(
            {service_name="ray"} | event_name="ray.job_failed" | status="FAILED" | reason="no \"x\""
            | label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at [10m]
            ) by (ray_cluster_name, status, exception_type) )
            and on (ray_cluster_name, status)
            sum by (ray_cluster_name, status) (count_over_time(
            {service_name="ray"} | event_name="ray.job_failed" | status="FAILED"
            | reason="no \"x\"" [10m] )) >= 2 )""",
        ),
        (
            "victorialogs",
            r"""_time:10m {service.name="ray"} event.name:="ray.job_failed" status:="FAILED"
            reason:="no \"x\""
            | rename ray.cluster.name as ray_cluster_name, exception.type as exception_type
            | stats by (ray_cluster_name, status) count() as events,
            row_max(_time, exception_type) as latest
            | filter events:>=2
            | unpack_json from latest
            | stats by (ray_cluster_name, status, exception_type) sum(events) as events""",
        ),
    ],
    ids=["loki", "victorialogs"],
)
def test_a_new_row_becomes_a_rule(backend, query):
    (group,) = rendered(f"{backend}/alerts.yaml", NEW_ROW)["groups"]
    rule = group["rules"][-1]
    assert rule["expr"].split() == query.split()
    assert rule["labels"] == {"severity": "critical", "exception_type": ""}
    assert re.findall(r"labels\.\w+|#1", rule["annotations"]["summary"]) == [
        *("labels.status", "#1", "labels.exception_type")
    ]


def test_a_new_row_becomes_a_datadog_monitor_with_the_gateways_name_for_status():
    monitor = rendered("datadog/monitors.json", NEW_ROW)[-1]
    assert monitor["query"] == (
        r'logs("service:ray @event.name:ray.job_failed @ray.status:FAILED'
        r' @reason:\"no \\\"x\\\"\"")'
        '.index("*").rollup("count").by("@ray.status").last("10m") >= 2'
    )
    assert monitor["options"] == {"thresholds": {"critical": 2}}


def test_a_new_row_that_counts_is_added_to_cloud_loggings_metric():
    row = replace(NEW_ROW, where={Attr.STATUS: "FAILED"})
    (condition,) = rendered("cloud-logging/policies.json", row)[-1]["conditions"]
    assert condition["conditionPrometheusQueryLanguage"]["query"] == (
        "sum by (ray_cluster_name, status) (increase(logging_googleapis_com:user_ray_events"
        '{monitored_resource="logging_bucket", event_name="ray.job_failed", status="FAILED"}'
        "[10m] offset 10m)) >= 2"
    )
    metric = rendered("cloud-logging/metric.json", row)
    assert '"ray.job_failed"' in metric["filter"]
    assert "status" in metric["labelExtractors"]


def test_a_row_that_needs_too_many_labels_for_cloud_loggings_metric_is_refused():
    with pytest.raises(ValueError, match="need 11 labels, and a log-based metric takes 10"):
        files([*ALERTS, NEW_ROW])


def test_cloud_logging_alerts_only_on_rays_records():
    policies = json.loads(GENERATED["cloud-logging/policies.json"])
    matches = [each["conditions"][0].get("conditionMatchedLog") for each in policies]
    for each in (*filter(None, matches), json.loads(GENERATED["cloud-logging/metric.json"])):
        assert each["filter"].startswith('labels."service.name"="ray" AND ')


def test_no_datadog_monitor_needs_a_billed_metric():
    monitors = json.loads(GENERATED["datadog/monitors.json"])
    assert {monitor["type"] for monitor in monitors} == {"log alert"}


# The files that are written by hand.

# The backends' own words that look like a name of ours.
QUERY_WORDS = {"count_over_time", "max_over_time", "line_format", "severity_text", "service"}


def names_in_query(query):
    """Words that have a dot or an underscore, and words that are compared with a value."""
    query = re.sub(r"\$\w+|\$\{.*?\}|`PROJECT[\w.]+`|\blabels\.", " ", query)
    words = re.findall(r"\b([a-z][\w.]*)([:=!]?)", query)
    return {word for word, compared in words if compared or re.search("[._]", word)} - QUERY_WORDS


def names_of(backend):
    if backend == "loki":
        return EVENTS | set(map(loki_label, ATTRIBUTES))
    return EVENTS | ATTRIBUTES | ({DATADOG_STATUS} if backend == "datadog" else set())


@pytest.mark.parametrize("backend", sorted(p.parent.name for p in CONFIGS.glob("*/queries.md")))
def test_a_page_of_queries_uses_only_the_schemas_names(backend):
    parts = (CONFIGS / backend / "queries.md").read_text().split("```")
    in_prose = set(re.findall(r"`@?([^`]+)`", "".join(parts[::2])))
    in_queries = names_in_query(" ".join(parts[1::2]))
    assert Event.OOM_KILL in in_queries
    assert (in_prose | in_queries) - names_of(backend) == set()


def test_the_dashboard_uses_only_the_schemas_names():
    dashboard = json.loads((CONFIGS / "loki/dashboard.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    texts = [target.get(key, "") for target in targets for key in ("expr", "legendFormat")]
    for picker in dashboard["templating"]["list"]:
        if picker["type"] == "query":
            texts += [picker["query"]["label"], picker["query"]["stream"]]
    used = names_in_query(" ".join(texts))
    assert {Event.JOB_FAILED, loki_label(Tag.INSTANCE)} <= used
    assert used - names_of("loki") == set()


OF_VENDORS = {
    *(DATADOG_ARRIVAL, DATADOG_STATUS, "otel.severity_number", "otel.timestamp"),
    "gcp.project_id",
}


def collector_settings():
    paths = (p for p in CONFIGS.rglob("*.yaml") if str(p.relative_to(CONFIGS)) not in GENERATED)
    return "\n".join(path.read_text() for path in paths)


@pytest.mark.parametrize(
    ("place", "known"),
    [
        (r'attributes\["([^"]+)"\]', {*ATTRIBUTES, *OF_VENDORS}),
        (r"(?:keep_keys|delete_key)\(\w+\.(?:attributes|cache), ([^)]+)\)", ATTRIBUTES),
        (r"attributes: \[([^\]]+)\]", ATTRIBUTES),
        (r"VL-Stream-Fields: (.+)", ATTRIBUTES),
        (rf'attributes\["{Attr.EVENT}"\], "([^"]+)"', EVENTS),
        (rf'attributes\["{Attr.SOURCE}"\], "([^"]+)"', set(names(Source))),
    ],
    ids=["attributes", "kept keys", "Loki's index", "stream fields", "events", "sources"],
)
def test_the_collectors_settings_use_only_the_schemas_names(place, known):
    used = set(re.findall(r"[\w.]+", " ".join(re.findall(place, collector_settings()))))
    assert used
    assert used - known == set()
