"""Holds collector-config/ to the table of alerts and to schema.py, with no Ray and no backend."""

import json
import re
import sys
from dataclasses import replace

import pytest
import yaml

from raylog_otel.schema import DATADOG_STATUS, Attr, Event, Source, Tag, loki_label, names
from tests.support.components import CONFIGS

sys.path.append(str(CONFIGS))  # Its name has a hyphen, so it is no package.

from alerts import ALERTS, Alert, EventAlert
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
    labels=(Attr.EXCEPTION_TYPE, Attr.STATUS),
    datadog_by=(Attr.STATUS,),
    summary=f"<{Attr.STATUS}>: <{Attr.EXCEPTION_TYPE}> #1",
    title="Jobs failed",
)


def rendered(path, row):
    """A file as parsed, once the row is added to the table."""
    return yaml.safe_load(files([*ALERTS, row])[path])


@pytest.mark.parametrize("path", GENERATED)
def test_a_generated_file_is_current(path):
    committed = (CONFIGS / path).read_text(encoding="utf-8")
    assert committed == GENERATED[path], f"collector-config/{path} is stale: run `make alerts`"


def test_each_alert_has_a_name_of_its_own():
    assert len({alert.name for alert in ALERTS}) == len(ALERTS)


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert.name)
def test_an_alert_uses_only_the_schemas_names(alert):
    assert set(alert.labels) <= ATTRIBUTES
    if isinstance(alert, EventAlert):
        assert alert.event in EVENTS
        assert {*alert.where, *alert.datadog_by} <= ATTRIBUTES


def test_a_summary_that_uses_a_label_which_the_query_drops_is_refused():
    with pytest.raises(ValueError, match="RayNew's summary uses <job_id>; add it to its labels"):
        replace(NEW_ROW, summary="Job <job_id> failed")


def test_an_alert_with_neither_an_event_nor_a_query_is_refused():
    with pytest.raises(ValueError, match=r"RayNew has no query .* make it an EventAlert"):
        files([Alert(name="RayNew", severity="warning", labels=(), summary="", title="")])


@pytest.mark.parametrize(
    ("backend", "query"),
    [
        (
            "loki",
            r"""sum by (ray_cluster_name, exception_type, status) (count_over_time(
            {service_name="ray"} | event_name="ray.job_failed" | status="FAILED"
            | reason="no \"x\"" [10m] )) >= 2""",
        ),
        (
            "victorialogs",
            r"""_time:10m {service.name="ray"} event.name:="ray.job_failed" status:="FAILED"
            reason:="no \"x\""
            | rename ray.cluster.name as ray_cluster_name, exception.type as exception_type
            | stats by (ray_cluster_name, exception_type, status) count() as events
            | filter events:>=2""",
        ),
    ],
    ids=["loki", "victorialogs"],
)
def test_a_new_row_becomes_a_rule(backend, query):
    (group,) = rendered(f"{backend}/alerts.yaml", NEW_ROW)["groups"]
    rule = group["rules"][-1]
    assert rule.pop("expr").split() == query.split()
    assert rule == {
        "alert": "RayNew",
        "labels": {"severity": "critical"},
        "annotations": {"summary": "{{ $labels.status }}: {{ $labels.exception_type }} #1"},
    }


def test_a_new_row_becomes_a_datadog_monitor_with_the_gateways_name_for_status():
    monitor = rendered("datadog/monitors.json", NEW_ROW)[-1]
    assert monitor["query"] == (
        r'logs("service:ray @event.name:ray.job_failed @ray.status:FAILED'
        r' @reason:\"no \\\"x\\\"\"")'
        '.index("*").rollup("count").by("@ray.status").last("10m") >= 2'
    )
    assert monitor["options"] == {"thresholds": {"critical": 2}}
    assert monitor["message"].startswith("{{log.attributes.ray.status}}: ")


def test_a_new_row_that_counts_is_added_to_cloud_loggings_metric():
    (condition,) = rendered("cloud-logging/policies.json", NEW_ROW)[-1]["conditions"]
    assert condition["conditionPrometheusQueryLanguage"]["query"] == (
        "sum by (ray_cluster_name, exception_type, status) (increase("
        'logging_googleapis_com:user_ray_events{event_name="ray.job_failed", status="FAILED",'
        r' reason="no \"x\""}[10m])) >= 2'
    )
    metric = rendered("cloud-logging/metric.json", NEW_ROW)
    assert '"ray.job_failed"' in metric["filter"]
    assert {"exception_type", "status", "reason"} <= set(metric["labelExtractors"])


# The files that are written by hand.

# The backends' own words that look like a name of ours.
QUERY_WORDS = {"count_over_time", "max_over_time", "line_format", "severity_text", "service"}


def names_in_query(query):
    """Words that have a dot or an underscore, and words that are compared with a value."""
    query = re.sub(r"\$\w+|`PROJECT[\w.]+`|\blabels\.", " ", query)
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


def collector_settings():
    paths = (p for p in CONFIGS.rglob("*.yaml") if str(p.relative_to(CONFIGS)) not in GENERATED)
    return "\n".join(path.read_text() for path in paths)


@pytest.mark.parametrize(
    ("place", "known"),
    [
        (r'attributes\["([^"]+)"\]', {*ATTRIBUTES, DATADOG_STATUS, "gcp.project_id"}),
        (r"(?:keep_keys|delete_key)\(\w+\.attributes, ([^)]+)\)", ATTRIBUTES),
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
