"""What Loki's source does that its API's docs would not lead one to expect."""

import json
import subprocess
import time
from base64 import b64encode
from pathlib import Path

import pytest
import yaml

from raylog_otel.query.backends.loki import Loki
from raylog_otel.records import DAY, HOUR, SECOND
from tests.support.components import CONFIGS, built
from tests.support.stores import row, shipped_rows

STARTED = {"event.name": "ray.job_started", "submission_id": "s"}
FAILED = {"event.name": "ray.job_failed", "submission_id": "s", "status": "FAILED"}


@pytest.mark.parametrize("step", [SECOND, 0], ids=["one after another", "all of one time"])
def test_a_page_shrinks_when_its_reply_is_too_large(loki, cli, step):
    loki.largest_reply, began = 50_000, time.time_ns() - HOUR
    bodies = [f"{n} " + "x" * (9000 if n % 7 == 0 else 900) for n in range(100)]
    loki.add(row(began + n * step, e, log__file__record_offset=n) for n, e in enumerate(bodies))
    assert cli("logs", "--json", *loki.flags).bodies == bodies
    assert cli("logs", "--json", "--tail", 60, *loki.flags).bodies == bodies[-60:]


def test_a_record_too_large_for_any_reply_names_the_setting(loki, cli):
    loki.largest_reply = 1000
    loki.add([row(time.time_ns() - HOUR, "x" * 2000)])
    refused = cli("logs", *loki.flags)
    assert refused.code == 3 and "grpc_server_max_recv_msg_size" in refused.err


def test_a_prefix_does_not_match_in_the_middle(loki, cli):
    now = time.time_ns()
    loki.add([row(now, "start", node_id="abc123"), row(now + 1, "middle", node_id="12abc3")])
    assert cli("logs", "--json", "--node", "abc", "--tail", 1, *loki.flags).bodies == ["start"]


def test_names_get_their_dots_back(loki, cli):
    names = ("logger.name", "serve.deployment", "tune.trial", "fields.a_b", "job.metadata.team")
    loki.add([row(time.time_ns(), "there", **dict.fromkeys(names, "v"))])
    (record,) = cli("logs", "--json", *loki.flags).records
    assert {name for name, value in record["attributes"].items() if value == "v"} == set(names)


def test_a_lower_limit_on_the_range_of_time_is_kept_to(loki, cli):
    loki.longest_range, began = DAY, time.time_ns() - 20 * DAY
    work = row(began + 1, "works", submission_id="s", log_source="worker", node_id="bb")
    loki.add([row(began, "started", **STARTED), work])
    listed = cli("jobs", "--json", *loki.flags).json
    assert ([job["nodes"] for job in listed["jobs"]], listed["missing"]) == ([["bb"]], [])


@pytest.mark.parametrize("age", [HOUR, 20 * DAY], ids=["new", "old"])
def test_why_scans_the_whole_range_only_twice(loki, cli, age):
    """Once for events, and once for lines by their text."""
    began = time.time_ns() - age
    loki.add([row(began, "started", **STARTED), row(began + SECOND, "failed", **FAILED)])
    assert cli("why", "s", "--json", *loki.flags).json["state"] == "FAILED"
    assert loki.scanned < 2.5 * 29 * DAY


def test_an_old_line_is_found_at_once_with_our_settings_and_explained_without(loki, cli):
    loki.add([row(time.time_ns() - 4 * HOUR, "started", **STARTED)], flushed=False)
    refused = cli("why", "s", *loki.flags)
    assert refused.code == 1 and "query_ingesters_within" in refused.err
    settings = yaml.safe_load((CONFIGS / "loki" / "limits.yaml").read_text())
    loki.ingesters_within = int(settings["querier"]["query_ingesters_within"][:-1]) * SECOND
    assert cli("why", "s", *loki.flags).code == 0


def test_grafana_cloud_takes_its_login_in_the_url_and_is_named_in_a_refusal(loki, cli):
    loki.login = "Authorization", "Basic " + b64encode(b"123456:glc_to+ken==").decode()
    loki.add([row(time.time_ns(), "there")])
    refused = cli("logs", "--from", loki.url)
    assert refused.code == 3 and "Grafana Cloud takes USER:TOKEN@" in refused.err
    url = loki.url.replace("//", "//123456:glc_to+ken==@") + "/loki/api/v1/push"
    assert cli("logs", "--json", "--from", url).bodies == ["there"]


@pytest.mark.external
def test_every_query_of_the_commands_parses_with_grafanas_grammar(
    scene, loki, cli, tmp_path, monkeypatch
):
    job = scene.submit("train")
    for pid in (11, 12):
        job.task(pid, pid, "\n".join(f"step {n}" for n in range(50)))
    monkeypatch.setattr(Loki, "page_size", 30)
    loki.add(shipped_rows([scene.head.folder, scene.worker.folder], tmp_path))
    for words in (["why", "train"], ["jobs"], ["logs", "train", "--node", "a.", "--grep", '"']):
        assert cli(*words, *loki.flags).code == 0
    assert any("log_file_name!=" in query for query in loki.queries)
    grammar = built("logql/node_modules/@grafana/lezer-logql", "npm")
    script = Path(__file__).parents[1] / "e2e" / "backends" / "parse_logql.cjs"
    queries = json.dumps(loki.queries)
    assert subprocess.check_output(["node", script, grammar], input=queries, text=True) == "[]\n"
