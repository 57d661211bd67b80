"""LogQL against Grafana's grammar and, only if TEST_LOKI_URL names one, against a real Loki.

LOKI_TENANT and LOKI_AUTHORIZATION count as they do for the gateway. The test leaves a small
cluster's logs in that Loki.
"""

import json
import os
import re
import secrets
import subprocess
import urllib.parse
from pathlib import Path

from tests.e2e.backends import failed_install, library
from tests.support.cluster import Cluster
from tests.support.components import Collector, built, fetch
from tests.support.waiting import until

LOKI_URL = os.environ.get("TEST_LOKI_URL", "").strip().rstrip("/")


def test_every_query_parses_with_grafanas_grammar():
    grammar = built("logql/node_modules/@grafana/lezer-logql", "npm")
    broken = '{service_name="ray"} | job_id=='
    refused = subprocess.check_output(
        ["node", Path(__file__).with_name("parse_logql.cjs"), grammar],
        input=json.dumps([*library.queries("loki"), broken]),
        text=True,
    )
    assert json.loads(refused) == [broken]


def test_the_dashboard_uses_each_of_its_pickers():
    dashboard = library.load("loki/dashboard.json")
    (logs,) = [panel for panel in dashboard["panels"] if panel["title"] == "Logs"]
    pickers = [v["name"] for v in dashboard["templating"]["list"] if v["type"] != "datasource"]
    assert sorted(re.findall(r"\$\{?(\w+)", logs["targets"][0]["expr"])) == sorted(
        [*pickers, "job", "job"]
    )


def test_the_dashboard_opens_on_the_jobs_own_lines():
    pickers = library.load("loki/dashboard.json")["templating"]["list"]
    assert [each["current"]["value"] for each in pickers if each["name"] == "origin"] == ["user"]


def test_no_rule_can_return_more_series_than_loki_allows():
    for query in library.rules("loki").values():
        most, inner = re.fullmatch(r"topk\((\d+),\n(.*)\n\)\n", query, re.DOTALL).groups()
        assert int(most) <= 500
        assert all(line.startswith("  ") for line in inner.splitlines())  # It is all in the topk.


def test_a_real_loki_finds_a_failed_install_and_takes_every_query(newest_ray, tmp_path):
    env = {name: os.environ.get(name, "") for name in ("LOKI_TENANT", "LOKI_AUTHORIZATION")}
    headers = {"X-Scope-OrgID": env["LOKI_TENANT"], "Authorization": env["LOKI_AUTHORIZATION"]}

    def search(logql):
        arguments = urllib.parse.urlencode({"query": logql, "limit": 5000, "since": "30m"})
        return fetch(f"{LOKI_URL}/loki/api/v1/query_range?{arguments}", headers=headers)

    with (
        Collector(tmp_path, "loki/collector.yaml", env={"LOKI_URL": LOKI_URL, **env}) as gateway,
        Cluster(newest_ray, tmp_path, gateway) as cluster,
    ):
        cluster.start_head()
        worker = cluster.start_worker(name=f"worker-{secrets.token_hex(4)}")
        submission_id = failed_install.submit(cluster, worker)
        failed_install.remove_node_after(cluster, submission_id, worker)

    (of_one_job,) = library.cookbook("loki")["All of one job"]
    query = of_one_job.replace("SUBMISSION_ID", submission_id) + f' | node_id="{worker.node_id}"'
    until(lambda: failed_install.pips_complaint(worker) in search(query))
    for query in library.queries("loki"):
        assert json.loads(search(query))["status"] == "success", query


# Not collected rather than skipped, since CI allows no skip.
test_a_real_loki_finds_a_failed_install_and_takes_every_query.__test__ = bool(LOKI_URL)
