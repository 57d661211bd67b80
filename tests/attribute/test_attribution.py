"""`run --once` on the logs of real clusters, each node's folder alone and with no live Ray."""

from collections import Counter
from datetime import datetime

import pytest

from tests.support.commands import raylog_otel
from tests.support.receiver import Receiver
from tests.support.truth import CAPTURES, CORPUS, truth_of

TAGS = ("job_id", "submission_id")
CASES = [(name, case) for name in (*CAPTURES, "libtpu") for case in truth_of(name)["expect"]]

pytestmark = pytest.mark.xdist_group("shipped")  # One worker ships the captures.


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """The records of each (capture, node)."""

    def ship(zone, *flags):
        with Receiver() as receiver:
            state = ("--state-dir", tmp_path_factory.mktemp("state"))
            run = raylog_otel("run", "--once", *state, *flags, env={**receiver.environ, "TZ": zone})
        assert run.returncode == 0, run.stderr
        assert "cannot be parsed" not in run.stderr
        return receiver.records

    empty = tmp_path_factory.mktemp("session")
    (empty / "logs").mkdir()
    tpu = ("--tpu-log-dir", CORPUS / "libtpu" / "tpu_logs", "--tpu-worker-id", "0")
    return {
        ("libtpu", None): ship("UTC", "--session-dir", empty, *tpu),
        **{
            (name, node): ship(truth_of(name)["tz"], "--session-dir", CORPUS / name / node)
            for name in CAPTURES
            for node in ("head", "worker")
        },
    }


def has_tags(record, case):
    stated = all(record.resource.get(tag) == case[tag] for tag in TAGS if tag in case)
    return stated and not any(tag in record.resource for tag in TAGS if f"live_{tag}" in case)


@pytest.mark.parametrize(
    ("capture", "case"), CASES, ids=[f"{name}: {case['contains'][:30]}" for name, case in CASES]
)
def test_an_expected_record_arrives_with_its_tags(shipped, capture, case):
    records = shipped[capture, case.get("node")]

    found = [
        record
        for record in records
        if case["contains"] in record.body
        and case.get("file") in (None, record.attributes.get("log.file.name"))
    ]

    assert len(found) == case["count"] if "count" in case else found
    assert all(has_tags(record, case) for record in found)
    assert not found or any(
        case.get("also_contains", "") in record.body
        and record.severity >= case.get("min_severity", 0)
        for record in found
    )
    if "event" in case:
        assert any(record.event == case["event"] and has_tags(record, case) for record in records)


@pytest.mark.parametrize("node", ["head", "worker"])
@pytest.mark.parametrize("capture", CAPTURES)
def test_no_record_has_a_wrong_tag_or_a_secret(shipped, capture, node):
    truth, records = truth_of(capture), shipped[capture, node]

    pairs = {tuple(record.resource.get(tag) for tag in TAGS) for record in records}

    assert {record.resource["node_id"] for record in records} == {truth["nodes"][node]}
    assert not {job for job, _ in pairs} & {*truth["internal_jobs"], "ffffffff"}
    assert all(job in (None, truth["jobs"][submission]) for job, submission in pairs if submission)
    assert not [secret for secret in truth["secrets"] if secret in str(records)]


@pytest.mark.parametrize("capture", CAPTURES)
def test_each_occurrence_is_one_event(shipped, capture):
    causes = Counter(truth_of(capture)["causes"].values())

    events = Counter(each.event for node in ("head", "worker") for each in shipped[capture, node])

    assert events["ray.job_started"] == causes.total()
    assert events["ray.job_finished"] == causes["none"]
    assert events["ray.job_failed"] == causes.total() - causes["none"]
    assert events["ray.runtime_env_failed"] == causes["install"]
    assert events["ray.oom_kill"] == events["ray.worker_crash"] == events["ray.node_dead"] == 1
    assert events["ray.tpu_error"] == events["ray.gpu_error"] == 0


def test_a_copied_folder_is_read_in_the_zone_of_its_node(tmp_path):
    folder = CORPUS / "ray-2.44" / "worker"  # In Los Angeles, where it was 02:27:59.

    with Receiver() as receiver:
        env = {**receiver.environ, "TZ": "Asia/Tokyo"}
        raylog_otel("run", "--once", "--session-dir", folder, "--state-dir", tmp_path, env=env)

    (kill,) = receiver.events("ray.oom_kill")
    assert kill.time // 10**9 == datetime.fromisoformat("2026-12-25T10:27:59+00:00").timestamp()


def test_libtpus_failures_are_events_and_all_its_records_name_the_worker(shipped):
    records = shipped["libtpu", None]

    reasons = sorted(record.attributes["reason"] for record in records if record.event)

    assert reasons == ["crash", "hbm_out_of_memory"]
    assert {record.resource["tpu_worker_id"] for record in records} == {"0"}


@pytest.mark.parametrize(
    ("capture", "pid", "gibibytes", "threshold"),
    [("ray-2.61", 1412, 5.24, 0.22), ("ray-2.44", 1405, 5.92, 0.25)],
)
def test_a_memory_kill_has_its_facts(shipped, capture, pid, gibibytes, threshold):
    records = shipped[capture, "worker"]

    (facts,) = (record.attributes for record in records if record.event == "ray.oom_kill")

    assert (facts["task_name"], facts["process.pid"]) == ("hog", pid)
    assert facts["memory.used_bytes"] == round(gibibytes * 2**30)
    assert facts["memory.threshold"] == threshold
    assert any(
        record.attributes.get("worker_id") == facts["worker_id"]
        for record in records
        if record.body == "loading the whole table"
    )


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_hash_leads_each_job_that_shares_an_env_to_its_one_install(shipped, capture):
    head, worker = shipped[capture, "head"], shipped[capture, "worker"]

    (env_hash,) = {
        record.attributes["runtime_env.hash"]
        for record in head
        if record.event == "ray.job_finished" and "shared" in record.resource["submission_id"]
    }

    of_env = [each for each in worker if each.attributes.get("runtime_env.hash") == env_hash]
    ready = [each.attributes for each in of_env if each.event == "ray.runtime_env_ready"]
    assert sum("Successfully installed tinypkg" in each.body for each in of_env) == 1
    assert [each["cache_hit"] for each in ready] == [False, True]
    assert 3 < ready[0]["duration_s"] < 4


@pytest.mark.parametrize("capture", CAPTURES)
def test_installs_side_by_side_keep_every_line_and_their_reasons_apart(shipped, capture):
    records = shipped[capture, "head"]
    failed = {
        record.resource.get("submission_id"): record.attributes
        for record in records
        if record.event == "ray.runtime_env_failed"
    }

    assert failed["twin-a"]["reason"].endswith("No matching distribution found for missing-alpha")
    assert failed["twin-b"]["reason"].endswith("found for missing-beta==2.0")
    lines = Counter(
        (record.resource["submission_id"], record.attributes["runtime_env.hash"])
        for record in records
        if record.attributes["log.file.name"].startswith("runtime_env_setup")
        and record.resource.get("submission_id", "").startswith("twin")
    )
    assert lines == {(name, failed[name]["runtime_env.hash"]): 33 for name in ("twin-a", "twin-b")}


@pytest.mark.parametrize(
    ("node", "text", "file"),
    [
        ("worker", "greeting a visitor", "replica_greet_Greeter_dm4dlu06.log"),
        ("worker", "Started initializing replica", "replica_greet_Greeter_dm4dlu06.log"),
        ("head", "Job exits entrypoint command exited", "supervisor-exits.log"),
        ("head", "execution finished in 4.61 seconds", "job-driver-data-job.log"),
        ("head", "Registered dataset logger", "ray-data.log"),
    ],
)
def test_what_ray_writes_twice_arrives_once_with_its_job(shipped, node, text, file):
    (record,) = (record for record in shipped["ray-2.61", node] if text in record.body)

    assert record.attributes["log.file.name"] == file
    assert "job_id" in record.resource


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_line_that_the_raylet_sends_to_every_driver_is_no_jobs(shipped, capture):
    texts = ("have not registered within", "Raylet is terminated")

    found = [each for each in shipped[capture, "head"] if any(text in each.body for text in texts)]

    assert len(found) > 2
    assert not [tag for record in found for tag in TAGS if tag in record.resource]
