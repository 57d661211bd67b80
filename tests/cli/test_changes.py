"""What `why` says has changed since another run."""

import itertools
import json
import time

import pytest

from raylog_otel.query import runs as queries
from raylog_otel.query.store import StoreError
from raylog_otel.records import DAY, SECOND
from tests.support.stores import row

ENV, TASKS_ENV = "a" * 40, "b" * 40
BEGAN = (time.time_ns() - 2 * DAY) // SECOND * SECOND


class Cluster:
    """Adds the records of a session to a backend. Times are seconds since the first began."""

    def __init__(self, backend, number):
        self.backend, self.session = backend, f"session_2026-01-0{number}_03-04-05_000006_7"
        self.name, self._job_numbers = f"cluster-{number}", itertools.count(2)

    def add(self, at, *bodies, node="head", **fields):
        node_id = f"{node}{self.name}".encode().hex().ljust(56, "0")
        tags = {"node_id": node_id, "ray__session": self.session, "ray__cluster__name": self.name}
        fields = {"host__name": f"{self.name}-{node}", **tags, **fields}
        self.backend.add(
            [row(BEGAN + at * SECOND + n, body, **fields) for n, body in enumerate(bodies)]
        )

    def install(self, at, result, env=ENV, node="head"):
        begins = f"Creating virtualenv at /tmp/ray/runtime_resources/pip/{env}/virtualenv"
        log = {"log_source": "runtime_env", "log__file__name": "runtime_env_setup-01000000.log"}
        self.add(at, begins, f"Output of cmd[3]: {result}", node=node, runtime_env__hash=env, **log)

    def run(self, name, at, status, *, job_name="etl", env="", warnings=(), nodes=None, **info):
        """It takes 10 s. `nodes` has the tags of each node that it ran on."""
        ids = {"submission_id": name, "job_id": f"{next(self._job_numbers):02}000000"}
        ids |= {"job_name": job_name} if job_name else {}
        info = {"job__entrypoint": "python etl.py", **info, **ids, "log_source": "event"}
        info = {key: value for key, value in info.items() if value}
        self.add(at, "Started", event__name="ray.job_started", **info)
        output = {"log_source": "worker", "log__file__name": f"worker-{name}.err", **ids}
        for node, tags in (nodes or {"head": {}}).items():
            self.add(at + 1, "working", node=node, **output, **tags)
        if warnings:
            self.add(at + 2, *warnings, severity_number=13, **output)
        event = "ray.job_failed" if status == "FAILED" else "ray.job_finished"
        info |= {"runtime_env__hash": env} if env else {}
        self.add(at + 10, "Completed", event__name=event, status=status, **info)
        return ids


@pytest.fixture
def yesterday(loki):
    return Cluster(loki, 1)


@pytest.fixture
def today(loki):
    return Cluster(loki, 2)


@pytest.fixture
def why(loki, cli):
    return lambda *words: cli("why", *words, *loki.flags)


def differences(result):
    return [tuple(each.values())[:4] for each in result.json["changes"]["differences"]]


def test_a_package_that_moved_overnight_is_in_the_second_line(any_backend, cli):
    yesterday, today = Cluster(any_backend, 1), Cluster(any_backend, 2)
    entrypoint = {"job_name": "", "job__entrypoint": 'sh -c "python a.py | tee *"\\\n  --é'}
    yesterday.install(0, "Successfully installed Pandas-2.2.3 six-1.17.0")
    yesterday.run("good", 100, "SUCCEEDED", env=ENV, warnings=["shard 1 is slow"], **entrypoint)
    today.install(200, "Installed 2 packages in 1ms\n + pandas==3.0.0\n + six==1.17.0")
    today.run("bad", 200, "FAILED", env=ENV, warnings=["shard 2 is slow", "lazy"], **entrypoint)
    yesterday.install(300, "Successfully installed Pandas-3.0.0 six-1.17.0")

    lines = cli("why", "bad", *any_backend.flags).out.split("\n")

    assert lines[1] == "Changed since good: pandas 2.2.3 → 3.0.0; 1 new warning"
    assert "  warnings     lazy" in lines


def test_the_last_good_run_is_the_same_jobs_last_success_before_the_end(yesterday, today, why):
    yesterday.run("older", 0, "SUCCEEDED")
    yesterday.run("good", 20, "SUCCEEDED", job__entrypoint="python old.py")
    today.run("failed", 40, "FAILED")
    today.run("stopped", 60, "STOPPED")
    today.run("other", 80, "SUCCEEDED", job_name="report")
    today.run("unnamed", 100, "SUCCEEDED", job_name="")
    today.run("bad", 120, "FAILED")
    today.run("later", 140, "SUCCEEDED")
    today.run("renamed", 160, "FAILED", job_name="etl-v2")

    def against(*words):
        return why(*words, "--json").json["changes"]["against"]["submission_id"]

    assert against("bad") == against("bad", "--cluster", today.name) == against("later") == "good"
    assert (against("unnamed"), against("renamed")) == ("other", "unnamed")


def test_a_job_with_no_good_run_gets_no_word_of_it(today, why):
    today.run("other", 0, "SUCCEEDED", job_name="report")
    today.run("bad", 20, "FAILED")

    for name in ("bad", "other"):
        assert "changed" not in (result := why(name)).out.lower() and not result.err
        assert why(name, "--json").json["changes"] is None


def test_runs_that_differ_only_in_their_cluster_do_not_differ(yesterday, today, why):
    pods = [{"head": {}, "gpu": {"k8s__pod__name": name}} for name in ("gpu-x7k2p", "gpu-bcdfg")]
    yesterday.run("good", 0, "SUCCEEDED", nodes=pods[0])
    today.run("bad", 20, "FAILED", nodes=pods[1])

    changes = why("bad", "--json").json["changes"]

    assert (changes["summary"], changes["differences"], changes["notes"]) == ("", [], [])
    assert "Changed since" not in why("bad").out and "Nothing that the logs show" in why("bad").out


def test_the_kinds_of_nodes_and_the_hosts_that_last_are_compared(yesterday, today, why):
    def nodes(group, *hosts):
        return {host: {"host__name": host, "ray__node__group": group} for host in hosts}

    yesterday.run("good", 0, "SUCCEEDED", nodes=nodes("a100", "gpu-1", "gpu-2", "gpu-3"))
    today.run("bad", 20, "FAILED", nodes=nodes("t4", "gpu-1", "gpu-9"))

    assert differences(why("bad", "--json")) == [
        ("nodes", None, "3 nodes (3 a100)", "2 nodes (2 t4)"),
        ("nodes", "hosts", "gpu-2, gpu-3", "gpu-9"),
    ]


def test_rays_and_pythons_versions_are_compared(yesterday, today, why):
    for cluster, ray, python in ((yesterday, "2.44.1", "3.11"), (today, "2.61.0", "3.12")):
        said = {
            "gcs_server.out": f"Ray cluster metadata ray_version={ray} ray_commit=daca7b2b",
            "monitor.log": f"Starting monitor using ray installation: /lib/python{python}/ray.py",
        }
        for file, line in said.items():
            cluster.add(0, line, log_source="system", log__file__name=file)
    yesterday.run("good", 1, "SUCCEEDED")
    today.run("bad", 20, "FAILED")

    assert "Changed since good: Ray 2.44.1 → 2.61.0; Python 3.11 → 3.12\n" in why("bad").out


def test_metadata_is_compared_key_by_key_where_it_is_known(today, why):
    today.run("unknown", 0, "SUCCEEDED", job_name="", job__entrypoint="")
    today.run("good", 20, "SUCCEEDED", job__metadata__commit="3f9c", job__metadata__pr="7")
    today.run("bad", 40, "FAILED", job__metadata__commit="8d41", job__metadata__seed="1")

    assert differences(why("bad", "--json")) == [
        ("metadata", "commit", "3f9c", "8d41"),
        ("metadata", "pr", "7", None),
        ("metadata", "seed", None, "1"),
    ]
    changes = why("bad", "--against", "unknown", "--json").json["changes"]
    assert not changes["differences"] and "entrypoint and metadata" in changes["notes"][0]


def test_long_values_are_shown_from_where_they_part(today, why):
    command = "python etl.py " + "--flag value " * 40
    today.run("good", 0, "SUCCEEDED", job__entrypoint=f"{command}--lr 0.1 \x1b[2J")
    today.run("bad", 20, "FAILED", job__entrypoint=f"{command}--lr 9")

    was, now = (each for each in why("bad").out.split("\n") if "--lr" in each)

    assert was.endswith(r"--lr 0.1 \x1b[2J") and now.endswith("--lr 9") and len(was) < 100


@pytest.mark.parametrize("known", ["good", "bad"])
def test_packages_that_are_not_known_are_neither_new_nor_gone(yesterday, today, why, known):
    (yesterday if known == "good" else today).install(0, "Successfully installed six-1.17.0")
    yesterday.run("good", 0, "SUCCEEDED", env=ENV)
    today.run("bad", 20, "FAILED", env=ENV)

    changes = why("bad", "--json").json["changes"]

    which = "this run" if known == "good" else "the other run"
    note = f"Packages were not compared: a whole install log is missing for {which}."
    assert (changes["differences"], changes["notes"]) == ([], [note])


def test_a_package_of_the_image_counts_only_where_both_runs_name_it(yesterday, today, why):
    found = "Requirement already satisfied: {} in /usr/lib (from -r r.txt (line 1)) ({})\n".format
    old = found("numpy", "1.26.4") + found("six", "1.0") + found("rich", "13.0")
    yesterday.install(0, f"{old}Successfully installed gone-1.0")
    today.install(0, found("six", "1.1") + found("idna", "3") + "Successfully installed numpy-2.0")
    yesterday.run("good", 0, "SUCCEEDED", env=ENV)
    today.run("bad", 20, "FAILED", env=ENV)

    assert differences(why("bad", "--json")) == [
        ("packages", "numpy", "1.26.4", "2.0"),
        ("packages", "six", "1.0", "1.1"),
        ("packages", "gone", "1.0", None),
    ]


def test_a_node_that_installed_later_than_the_others_is_named(today, why):
    today.install(0, "Successfully installed six-1.0")
    today.run("good", 0, "SUCCEEDED", env=ENV)
    today.install(20, "Successfully installed six-2.0", node="gpu")
    today.install(20, "Successfully installed six-3.0", node="unused")
    today.run("bad", 20, "FAILED", env=ENV, nodes={"head": {}, "gpu": {}})

    by_node = "1.0 on cluster-2-head/686561 and 2.0 on cluster-2-gpu/677075"
    assert differences(why("bad", "--json"))[0] == ("packages", "six", "1.0", by_node)


def test_the_environment_of_a_task_that_a_run_did_not_reach_is_not_gone(today, why):
    today.install(0, "Successfully installed six-1.0")
    today.install(0, "Successfully installed six-0.9 rich-13.0", env=TASKS_ENV)
    for name, at, status in (("good", 0, "SUCCEEDED"), ("older", 20, "STOPPED")):
        ids = today.run(name, at, status, env=ENV)
    in_use = {"log_source": "runtime_env", "runtime_env__hash": TASKS_ENV, **ids}
    today.add(25, "Runtime env already created successfully. Env: {}", **in_use)
    today.run("bad", 40, "FAILED", env=ENV)

    assert differences(why("bad", "--against", "older", "--json")) == []
    assert ("packages", "rich", None, "13.0") in differences(why("older", "--json"))


def test_the_package_that_the_failure_names_comes_first_of_many(yesterday, today, why):
    others = " ".join(f"lib{n:02}-{{0}}.0" for n in range(30))
    yesterday.install(0, f"Successfully installed {others.format(1)} tiny-loader-1.4.2")
    today.install(0, f"Successfully installed {others.format(2)} tiny-loader-1.4.3")
    yesterday.run("good", 0, "SUCCEEDED", env=ENV)
    ids = today.run("bad", 20, "FAILED", env=ENV)
    error = 'Traceback (most recent call last):\n  File "/lib/tiny_loader/io.py", line 9, in load\n'
    driver = {"log_source": "driver", "log__file__name": "job-driver-bad.log", **ids}
    today.add(29, f"{error}    read()\nKeyError: 'x'", severity_number=17, **driver)

    printed = why("bad").out

    assert "Changed since good: tiny-loader 1.4.2 → 1.4.3; lib00 1.0 → 2.0;" in printed
    assert "and 21 more, which --json lists" in printed
    assert len(differences(why("bad", "--json"))) == 31


def ready(cluster, at, ids, **env):
    body = f"Successfully created runtime env: {json.dumps(env)}, context: {{}}"
    cluster.add(at, body, event__name="ray.runtime_env_ready", log_source="runtime_env", **ids)


@pytest.mark.parametrize(
    ("env", "remark"),
    [
        ({"pip": {"packages": ["Tiny_Loader>=1"]}}, "not pinned"),
        ({"uv": {"packages": ["its-parent==1.0"]}}, "not pinned"),
        ({"pip": {"packages": ["Tiny_Loader[s3] == 2.0"]}}, None),
        ({"conda": {"dependencies": ["pip", {"pip": ["tiny-loader==2.0"]}]}}, None),
        ({"pip": {"packages": ["-r requirements.txt"]}}, None),
        ({}, None),
    ],
)
def test_a_package_is_called_not_pinned_only_by_its_requirements(today, why, env, remark):
    today.install(0, "Successfully installed tiny-loader-1.0")
    today.run("good", 0, "SUCCEEDED", env=ENV)
    today.install(20, "Successfully installed tiny-loader-2.0")
    ready(today, 21, today.run("bad", 20, "FAILED", env=ENV), **env)

    (moved,) = why("bad", "--json").json["changes"]["differences"]

    assert (moved["after"], moved["remark"]) == ("2.0", remark)


def test_other_code_and_the_requirements_of_a_failed_install_are_compared(today, why):
    good, bad = today.run("good", 0, "SUCCEEDED"), today.run("bad", 20, "FAILED")
    ready(today, 1, good, working_dir="gcs://a.zip", pip={"packages": ["six", "torch==2.6"]})
    env = {"working_dir": "gcs://b.zip", "pip": {"packages": ["six", "torch==26"]}}
    agent = {"log_source": "runtime_env", **bad}
    today.add(21, f"Failed to create runtime env {json.dumps(env)}.", **agent)
    today.add(22, 'Failed to create runtime env {"pip": <redacted>', **agent)
    today.add(23, "giving up", event__name="ray.runtime_env_failed", **agent)

    assert differences(why("bad", "--json")) == [
        ("runtime_env", "requirements", "torch==2.6", "torch==26"),
        ("runtime_env", "working_dir", "gcs://a.zip", "gcs://b.zip"),
    ]
    assert "Packages were not compared: an install failed in this run." in why("bad").out


@pytest.mark.parametrize(
    "status, env, is_new",
    [("SUCCEEDED", "", True), ("SUCCEEDED", ENV, False), ("FAILED", "", False)],
)
def test_a_jobs_first_requirements_are_a_change(today, why, status, env, is_new):
    today.run("good", 0, status, env=env)
    agent = {"log_source": "runtime_env", **today.run("bad", 20, "FAILED")}
    today.add(21, 'Failed to create runtime env {"pip": {"packages": ["torhc"]}}.', **agent)
    today.add(23, "giving up", event__name="ray.runtime_env_failed", **agent)

    summary = why("bad", "--against", "good", "--json").json["changes"]["summary"]

    assert summary == "requirements torhc (the other run shows none)" * is_new
    assert differences(why("good", "--against", "bad", "--json")) == []


def test_what_an_entrypoint_installs_is_compared(today, why):
    said = "Successfully installed six-1.0", "Requirement already satisfied: six in /usr/lib (2.0)"
    for name, at, status, line in zip(
        ("a", "b"), (0, 20), ("SUCCEEDED", "FAILED"), said, strict=True
    ):
        ids = today.run(name, at, status)
        today.add(
            at + 1, line, log_source="driver", log__file__name=f"job-driver-{name}.log", **ids
        )

    assert differences(why("b", "--json")) == [("packages", "six", "1.0", "2.0")]


def test_a_warning_before_a_flood_in_the_good_run_is_not_new(today, why, monkeypatch):
    monkeypatch.setattr(queries, "MOST_WARNINGS", 5)
    today.run("good", 0, "SUCCEEDED", warnings=["no cache in /a", *["slow"] * 9])
    today.run("bad", 20, "FAILED", warnings=["no cache in /b", "slow", "lr is 9", "lr is 8"])

    (new,) = why("bad", "--json").json["changes"]["warnings"]

    assert (new["text"], new["count"]) == ("lr is 9", 2)
    assert "Not all warnings of this run" in why("good", "--against", "bad").out


def test_an_id_that_was_deleted_and_used_again_is_compared_with_its_earlier_use(today, why):
    today.run("etl", 0, "SUCCEEDED", warnings=["slow"], job__metadata__commit="3f9c")
    today.run("etl", 20, "FAILED", warnings=["slow", "lazy"], job__metadata__commit="8d41")

    assert why("etl", "--json").json["changes"]["summary"] == "commit 3f9c → 8d41; 1 new warning"


def test_against_takes_any_other_run_and_says_how_to_pick_one(yesterday, today, loki, why):
    earlier = Cluster(loki, 3)
    yesterday.run("nightly", 0, "FAILED", job_name="report")
    today.run("nightly", 20, "FAILED")
    this = "nightly", "--cluster", today.name, "--against"

    changes = why(*this, "nightly", "--json").json["changes"]
    assert (changes["against"]["cluster"], changes["is_last_good_run"]) == (yesterday.name, False)

    earlier.run("nightly", 0, "STOPPED")
    several = why(*this, "nightly")
    assert (several.code, several.out) == (1, "")
    assert f"  --against-cluster {earlier.session}  (" in several.err
    assert "(STOPPED, " in why(*this, "nightly", "--against-cluster", earlier.name).out

    unknown = why(*this, "nightlx", "--json")
    assert (unknown.code, unknown.json["error"]) == (1, "unknown_job")
    assert "--against: found no job 'nightlx'; did you mean nightly" in unknown.err
    assert "no other job" in why(*this, "nightly", "--against-cluster", today.name).err
    assert why("nightly", "--against-cluster", today.name).code == 2


def test_the_diagnosis_outlasts_a_comparison_that_the_backend_refuses(today, why, monkeypatch):
    def refuse(*_):
        raise StoreError("the quota is used up")

    today.run("good", 0, "SUCCEEDED")
    today.run("bad", 20, "FAILED")
    monkeypatch.setattr(queries, "read", refuse)

    result = why("bad")

    assert result.code == 0 and "last good run, since the quota is used up" in result.out
    assert why("bad", "--against", "good").code == 3
