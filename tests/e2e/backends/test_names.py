"""Holds every word of every query to its language, or to what real Ray made the emitter send."""

import re

import pytest

from raylog_otel.schema import ABRUPT_END
from tests.e2e.backends import library
from tests.e2e.backends.node import shipping
from tests.e2e.backends.stand_ins import STAND_INS
from tests.support.components import CONFIGS

PLACEHOLDERS = "SUBMISSION_ID NODE_ID ENV_HASH OWNER NAME TRIAL APPLICATION"
# The incident runs none of Ray's libraries. tests/collector_config holds these to the schema.
OF_LIBRARIES = {"rank", "tune.trial", "serve.application", "serve.deployment", "serve.replica"}
# No emitter of the incident outlives a killed raylet. tests/e2e/test_pods.py has one that does.
OF_A_KILLED_RAYLET = ABRUPT_END.split()
LANGUAGES = {
    "loki": """by count_over_time line_format max max_over_time offset or sum topk unless unwrap
        and on at label_format unixEpochMillis if end __line__ __timestamp__
        __error__ severity_text ERROR FATAL""",
    "victorialogs": """_time as by count desc fields filter if in keep limit math offset rename
        sort stats or _msg row_max unpack_json from sum""",
    "datadog": """by count formula index last logs OR rollup service starts steps signs beats
        alert_job_owner""",
    "cloud-logging": """AND OR labels by increase logging_googleapis_com offset sum unless
        monitored_resource logging_bucket
        user_ray_events AS BY COUNT COUNTIF DESC FLOAT64 FROM JSON_VALUE LIMIT ORDER SAFE_CAST
        SAFE_DIVIDE SELECT WHERE PROJECT.global._Default._AllLogs""",
}


def words(query):
    query = re.sub(r'\[0-9a-f\]|\blabels\.|REGEXP_EXTRACT|, "\^.*?"\)', " ", query)
    return set(re.findall(r"(?<![\w])[A-Za-z_](?:[\w.]*\w)?", query))


@pytest.fixture(scope="module")
def sent(incident):
    """The names of attributes and events, and the few values that queries ask for."""
    added_by_the_store = re.compile(r"_|scope\.|severity_|event_name")
    names = {name for row in incident.rows for name in row if not added_by_the_store.match(name)}
    keys = ("event.name", "service.name", "reason", "cache_hit", "log_origin")
    values = {row[key] for row in incident.rows for key in keys if key in row}
    return names | OF_LIBRARIES, {*values, *OF_A_KILLED_RAYLET}


@pytest.mark.parametrize("backend", library.BACKENDS)
def test_queries_and_rules_name_only_what_is_sent(sent, backend):
    names, values = sent
    if backend == "loki":
        names = {name.replace(".", "_") for name in names}
    known = {*names, *values, *LANGUAGES[backend].split(), *PLACEHOLDERS.split()}
    for query in library.queries(backend):
        made = set(re.findall(r"\bas (\w+)", query, re.IGNORECASE))
        if "user_ray_events" in query:
            made = set(library.load("cloud-logging/metric.json")["labelExtractors"])
        assert words(query) - known - made == set(), query

    page = (CONFIGS / backend / "queries.md").read_text()
    advice = re.sub(r"```.*?```", "", page[page.index("\n## ") :], flags=re.DOTALL)
    assert set(re.findall(r"`@?(.*?)`", advice)) <= names


@pytest.mark.parametrize("backend", ["loki", "victorialogs"])
def test_a_rules_summary_names_only_labels_that_its_query_keeps(backend):
    (group,) = library.load(f"{backend}/alerts.yaml")["groups"]
    for rule in group["rules"]:
        kept = max(re.findall(r"by \((.*?)\)", rule["expr"]), key=len).split(", ")
        texts = " ".join([*rule["annotations"].values(), *rule["labels"].values()])
        assert set(re.findall(r"\$labels\.(\w+)", texts)) <= set(kept)


@pytest.mark.parametrize("backend", library.BACKENDS[1:])
def test_every_backend_has_the_same_recipes_and_rules(backend):
    assert list(library.cookbook(backend)) == list(library.cookbook("loki"))
    assert all(library.cookbook(backend).values())
    assert list(library.rules(backend)) == list(library.rules("loki"))


@pytest.mark.parametrize("name", STAND_INS)
def test_a_real_heads_logs_fit_each_backend_with_their_jobs_searchable(incident, tmp_path, name):
    backend = STAND_INS[name]()
    session_dir = incident.nodes["head"].session_dir
    with backend.gateway(tmp_path) as gateway, shipping(session_dir, tmp_path, gateway.environ()):
        pass
    assert {request.reply.status for request in backend.requests} == {backend.success}
    ends = [backend.searchable(record) for record in backend.events("ray.job_finished")]
    status = "ray.status" if name == "datadog" else "status"
    assert ("healthy", "SUCCEEDED") in [(end["submission_id"], end[status]) for end in ends]
