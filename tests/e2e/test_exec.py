"""`raylog-otel exec` around real drivers: on a laptop, and on the nodes of a hooked cluster."""

import json
import re

import pytest

from tests.support.cluster import Cluster
from tests.support.pods import IDLE
from tests.support.receiver import Receiver

LOCAL = """\
import sys, ray
print("before", sys.argv[1])
config = ray.job_config.JobConfig(runtime_env={"env_vars": {"WORD": sys.argv[1]}})
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=10**8, job_config=config)

@ray.remote
def work():
    import os
    print("task of", os.environ["WORD"])
    if os.environ["WORD"] == "bad":
        raise ValueError("no such shard")

ray.get(work.remote())
"""
JOINS = """\
import sys, ray
word = sys.argv[1]
ray.init()
for node in ("head", "worker"):
    ray.get(ray.remote(resources={node: 1})(lambda: print(word, "on", node)).remote())
print(word, "is job", ray.get_runtime_context().get_job_id())
raise KeyError(word)
"""


@pytest.fixture
def cluster(ray, tmp_path):
    with Receiver() as receiver, Cluster(ray, tmp_path, receiver) as cluster:
        yield cluster


def job_in(stderr):
    (submission_id,) = re.findall(r"^raylog-otel: this is job (\S+)$", stderr, re.M)
    assert stderr.count("raylog-otel: ") == 1, stderr
    return submission_id


def only(receiver, text):
    (record,) = receiver.wait_for(lambda record: record.body.endswith(text))
    return record


def test_two_programs_on_a_laptop_each_ship_their_own_cluster(cluster, tmp_path):
    (tmp_path / "train.py").write_text(LOCAL)
    laptop, receiver = cluster.add_node("laptop").pod.start(*IDLE), cluster.receiver
    one = 'raylog-otel exec --owner $w -- python "$0" $w 2>"$0.$w"'

    laptop.run("sh", "-c", f"for w in good bad; do {one} & done; wait", tmp_path / "train.py")

    records, sessions = list(receiver.records), set()  # All is there when the commands return.
    ids = {word: job_in((tmp_path / f"train.py.{word}").read_text()) for word in ("good", "bad")}
    for word, end in (("good", "ray.job_finished"), ("bad", "ray.job_failed")):
        own = [each for each in records if each.resource.get("submission_id") == ids[word]]
        events = [each.event for each in own if each.event.startswith("ray.job_")]
        assert sorted(events) == sorted(["ray.job_started", end])
        assert {each.resource.get("job_owner") for each in own} == {word}
        assert only(receiver, f"before {word}") in own
        task = only(receiver, f"task of {word}")
        assert task in own and task.attributes["log_source"] == "worker"
        assert (task.resource["job_id"], task.resource["job_name"]) == ("01000000", "train.py")
        sessions.add(task.resource["ray.session"])
    assert len(sessions) == len(receiver.events("ray.node_stopped")) == 2
    assert "no such shard" in receiver.events("ray.job_failed")[0].attributes["failure.summary"]
    why = json.loads(laptop.run("raylog-otel", "why", ids["bad"], "--json").stdout)
    assert (why["cause"], why["exit_code"], why["job_id"]) == ("exception", 1, "01000000")
    jobs = json.loads(laptop.run("raylog-otel", "jobs", "--json").stdout)["jobs"]
    states = sorted((job["state"], job["submission_id"]) for job in jobs)
    assert states == [("FAILED", ids["bad"]), ("SUCCEEDED", ids["good"])]


def test_a_hooked_cluster_ships_a_driver_on_either_node(cluster, tmp_path, cli):
    (tmp_path / "train.py").write_text(JOINS)
    head, worker = cluster.start_head("--include-dashboard=false"), cluster.start_worker()
    receiver, folders = cluster.receiver, []
    for node in (head, worker):
        folders += ["--session-dir", node.session_dir]

    for node, other, flags in ((head, worker, ["--tag-all-nodes"]), (worker, head, [])):
        word = f"from-{node.name}"
        command = ("--name", word, *flags, "--", "python", tmp_path / "train.py", word)
        no_backend = {"OTEL_EXPORTER_OTLP_ENDPOINT": ""}
        result = node.container.run("raylog-otel", "exec", *command, env=no_backend)

        name, job_id = job_in(result.stderr), re.search(r"is job (\w+)", result.stdout)[1]
        assert result.returncode == 1
        (end,) = receiver.wait_for(
            lambda each, name=name: (
                (each.event, each.resource.get("submission_id")) == ("ray.job_failed", name)
            )
        )
        assert end.attributes["failure.summary"] == f"KeyError: '{word}'"
        assert (end.resource["node_id"], end.resource["job_id"]) == (node.node_id, job_id)
        near, far = (only(receiver, f"{word} on {each.name}").resource for each in (node, other))
        assert (near["submission_id"], near["job_name"], far["job_id"]) == (name, word, job_id)
        assert (far.get("submission_id"), far.get("job_name")) == (
            (name, word) if flags else (None, None)
        )
        assert f"{word} on {other.name}" in cli("logs", name, "--json", *folders).bodies
        why = cli("why", name, "--json", *folders).json
        assert (why["state"], why["cause"], why["job_id"]) == ("FAILED", "exception", job_id)
