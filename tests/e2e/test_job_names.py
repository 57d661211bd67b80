"""Whose job it is, on a live cluster: in the records of both nodes, and from their folders."""

import json
import shutil

import pytest
import trustme

from tests.support.cluster import PATIENCE_S, Cluster
from tests.support.commands import raylog_otel
from tests.support.receiver import Receiver
from tests.support.waiting import until

SCRIPT = """
import sys, ray

@ray.remote(resources={"worker": 1}, num_cpus=0)
def greet(name):
    print("a task of", name)

is_plain = sys.argv[1] == "plain"
metadata = {"name": "notebook", "user": "dee", "job_submission_id": "train"} if is_plain else {}
ray.init("auto", job_config=ray.job_config.JobConfig(metadata=metadata))
ray.get(greet.remote(sys.argv[1]))
"""
SECRET = "made-up-s3cret-0123456789"
SUBMISSIONS = {
    "pending": {"metadata": {"Name": "big", "Owner": "bo"}, "entrypoint_resources": {"abacus": 1}},
    "train": {"metadata": {"job_name": "bert", "owner": "ana", "team": "nlp", "hf_token": SECRET}},
    "forger": {
        "metadata": {"job_submission_id": "train", "job_name": "bert", "owner": "eve"},
        "entrypoint_resources": {"worker": 1},
    },
    "broken": {
        "metadata": {"name": "etl", "user": "cy"},
        "entrypoint_resources": {"worker": 1},
        "runtime_env": {"pip": ["does-not-exist"]},
    },
}
NAMES = {
    "pending": ("big", "bo"),
    "train": ("bert", "ana"),
    "forger": ("bert", "eve"),
    "broken": ("etl", "cy"),
    None: ("notebook", "dee"),
}


def tls_environ(folder):
    authority = trustme.CA()
    issued = authority.issue_cert("10.77.0.1", "10.77.0.2", "127.0.0.1", "localhost")
    files = {
        "RAY_TLS_CA_CERT": authority.cert_pem,
        "RAY_TLS_SERVER_CERT": issued.cert_chain_pems[0],
        "RAY_TLS_SERVER_KEY": issued.private_key_pem,
    }
    for name, pem in files.items():
        pem.write_to_path(folder / name)
    return {"RAY_USE_TLS": "1", **{name: folder / name for name in files}}


@pytest.fixture(scope="module")
def cluster(ray, tmp_path_factory):
    """After its jobs have run, side by side. It has TLS, and the newest Ray wants a token too."""
    folder = tmp_path_factory.mktemp("names")
    script = folder / "job.py"
    script.write_text(SCRIPT)
    env = {"RUNTIME_ENV_RETRY_TIMES": "1", "RUNTIME_ENV_RETRY_INTERVAL_MS": "1"}
    env |= tls_environ(folder)
    with Receiver() as receiver, Cluster(ray, folder, receiver, env) as cluster:
        cluster.start_head()
        cluster.start_worker()
        until(cluster._agent_listens, PATIENCE_S)
        for name, options in SUBMISSIONS.items():
            entrypoint = f"python {script} {name} --token {SECRET}"
            cluster.api("/api/jobs/", {"submission_id": name, "entrypoint": entrypoint, **options})
        plain = cluster.head.container.run("python", str(script), "plain")
        assert plain.returncode == 0, plain.stderr
        receiver.wait_for(lambda each: each.event == "ray.job_finished", count=2)
        receiver.wait_for(
            lambda each: each.event in ("ray.job_failed", "ray.runtime_env_failed"), count=2
        )
        receiver.wait_for(lambda each: each.body.startswith("a task of"), count=3)
        yield cluster


def named(record):
    return record.resource.get("job_name"), record.resource.get("job_owner")


def test_each_record_of_a_job_has_its_name_and_owner_on_either_node(cluster):
    found = {
        (each.resource.get("submission_id"), named(each), each.resource["node_id"])
        for each in cluster.receiver.records
        if {"job_id", "submission_id", "job_name", "job_owner"} & each.resource.keys()
    }

    head, worker = cluster.head.node_id, cluster.worker.node_id
    expected = {(name, names, node) for name, names in NAMES.items() for node in (head, worker)}
    assert found == expected - {("pending", NAMES["pending"], worker)}


def test_metadata_does_not_pass_a_job_off_as_another(cluster):
    prints = cluster.receiver.find(lambda each: each.body.startswith("a task of"))

    assert {each.body: each.resource.get("submission_id") for each in prints} == {
        "a task of train": "train",
        "a task of forger": "forger",
        "a task of plain": None,
    }


def test_a_jobs_events_have_its_entrypoint_and_metadata_with_no_secret(cluster):
    started = {
        each.resource["submission_id"]: each.attributes
        for each in cluster.receiver.events("ray.job_started")
    }
    (failed,) = cluster.receiver.events("ray.job_failed")
    saved = [path.read_text() for path in cluster.folder.rglob("jobs.json")]

    assert started["pending"]["job.entrypoint"].endswith("job.py pending --token <redacted>")
    assert started["train"]["job.metadata.team"] == "nlp"
    assert started["train"]["job.metadata.hf_token"] == "<redacted>"
    assert failed.attributes["job.metadata.user"] == "cy"
    assert len(saved) == 2
    assert SECRET not in str([cluster.receiver.records, saved])


def test_copied_folders_list_the_same_jobs_and_not_rays_own(cluster, tmp_path):
    drafts = ("*.new", "*.[0-9]*[0-9]")  # The running emitter may rename one as it is copied.
    ignore = shutil.ignore_patterns("sockets", "*.sock", "runtime_resources", *drafts)
    flags = []
    for node in cluster.nodes.values():
        copy = tmp_path / node.name / node.session_dir.name
        flags += ["--session-dir", shutil.copytree(node.session_dir, copy, True, ignore)]

    jobs = json.loads(raylog_otel("jobs", "--json", *flags).stdout)["jobs"]

    assert sorted(
        ((j["job_name"], j["job_owner"]), j["submission_id"], j["state"]) for j in jobs
    ) == [
        (NAMES["train"], "train", "SUCCEEDED"),
        (NAMES["forger"], "forger", "SUCCEEDED"),
        (NAMES["pending"], "pending", "PENDING"),
        (NAMES["broken"], "broken", "FAILED"),
        (NAMES[None], None, "ENDED"),
    ]
    assert all("job.py" in job["entrypoint"] for job in jobs)
