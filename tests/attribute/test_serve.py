"""Each of Serve's applications belongs to the job that deployed it, and to no other."""

import io
import os
import pickle
import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from raylog_otel.attribute.applications import Application, Claim
from raylog_otel.evidence.serve_checkpoint import read_deploys
from raylog_otel.node.identity import SessionNodes
from raylog_otel.records import SECOND
from tests.support.emitting import figure
from tests.support.stages import JOB, OUT, nanoseconds
from tests.support.waiting import until

FIXTURES = Path(__file__).parents[1] / "fixtures" / "serve"
RAYS = ("ray-2.44", "ray-2.61")
JOB_IDS = {
    "ray-2.44": {"s1": "02000000", "s2": "03000000", "s3": "04000000", "s4": "05000000"},
    "ray-2.61": {"s1": "02000000", "s2": "05000000", "s3": "06000000", "s4": "07000000"},
}
OUTDATED = "Stopping 1 replicas of Deployment(name='M', app='a') with outdated versions."


def load(session, release, node):
    """Returns the files' names."""
    logs = FIXTURES / release / node / "logs"
    session.written = nanoseconds("2026-12-25T21:00:00")
    names = [str(path.relative_to(logs)) for path in sorted(logs.rglob("*.*"))]
    for name in names:
        session.write(name, (logs / name).read_bytes())
    return names


def deployer(body):
    found = re.match(r"S (s\d) ", body)
    return found and found[1]


@pytest.mark.parametrize("release", RAYS)
def test_the_head_gives_each_line_about_an_application_to_its_deployer(stages, release):
    session = stages()
    load(session, release, "head")

    records = session.read_all()

    def owners(text):
        return {each.ids[1] for each in records if text in each.body and each.body[0] != "{"}

    assert owners("S s1 ") == owners("GET /one") == {"s1"}
    assert owners("GET /two_b") == {"s2"}
    assert owners("Exception in Replica") == {"s4"}
    assert owners("Controller starting") == owners("Got updated endpoints") == {None}
    printed = next(each for each in records if each.body == "S s1 init").attributes
    assert (printed["serve.application"], printed["serve.deployment"]) == ("one", "Model_A")
    assert (session.logs / f"serve/replica_one_Model_A_{printed['serve.replica']}.log").exists()


@pytest.mark.parametrize(("release", "job_id"), [("ray-2.44", "04000000"), ("ray-2.61", None)])
def test_a_deploy_from_another_node_is_known_only_if_one_job_ran(stages, release, job_id):
    session = stages()
    load(session, release, "head")

    starts = [each for each in session.read_all() if re.match("Starting Rep.*'one'", each.body)]

    assert [each.ids[0] for each in starts] == ["02000000", "02000000", job_id]


@pytest.mark.parametrize(("then", "job_id"), [("", JOB), (OUTDATED, "03000000")])
def test_the_line_that_ray_repeats_after_a_replicas_start_is_no_deploy(stages, then, job_id):
    gcs = "[2026-12-25 10:00:{},000 I 7 7] (gcs_server) a.cc:1: {} job_id={}\n"
    session = stages().write(
        "gcs_server.out",
        gcs.format("00", "Registering job.", JOB)
        + gcs.format("10", "Marking job as finished.", JOB)
        + gcs.format("20", "Registering job.", "03000000"),
    )
    deploying = "Deploying new version of Deployment(name='M', app='a')"
    starting = "Starting Replica(id='r{}', deployment='M', app='a')."
    lines = {5: deploying, 30: starting.format(1), 31: deploying, 32: then, 33: starting.format(2)}
    for second, text in lines.items():
        stamp = f"INFO 2026-12-25 10:00:{second:02},000"
        session.write("serve/controller_7.log", f"{stamp} controller 7 -- {text}\n")

    assert session.read("serve/controller_7.log")[-1].ids[0] == job_id


@pytest.mark.parametrize("release", RAYS)
def test_a_worker_nodes_files_alone_name_no_wrong_job(stages, release):
    session = stages()
    load(session, release, "worker")

    records = [
        each
        for each in session.read_all()
        if deployer(each.body) in ("s2", "s3", "s4") or each.event or "Installing" in each.body
    ]

    assert {"S s2 init", "S s2 helper", "S s4 init"} <= {each.body for each in records}
    assert {each.ids for each in records} == {(None, None)}


def test_the_gcs_gives_a_worker_nodes_lines_and_events_to_their_deployers(stages, pretend_gcs):
    pretend_gcs.checkpoint = (FIXTURES / "ray-2.44" / "checkpoint.pickle").read_bytes()
    session = stages(live=True, nodes=SessionNodes(pretend_gcs.node()))
    names = load(session, "ray-2.44", "worker")
    first = next(name for name in names if name.startswith("serve/replica_two_b"))

    def read_first():
        session.now += 0.01
        session.pipeline.poll_gcs(session.now)
        return session.read(first, final=False, quiet_s=2)

    records = until(read_first) + session.read_all()

    def job_ids(text):
        return {each.ids[0] for each in records if each.body.startswith(text)}

    assert job_ids("S s2 logged") == job_ids("GET /two_b") == job_ids("A worker") == {"03000000"}
    assert job_ids("S s3 ") == job_ids("GET /one") == {"04000000"}
    assert job_ids("S s4 ") == {"05000000"}
    assert job_ids("S s1 ") == {None}  # The GCS has only the last deploy of its application.


@pytest.mark.parametrize(
    ("release", "job"),
    [(release, job) for release in RAYS for job in ("s1", "s2", "s4")] + [("ray-2.44", "s3")],
)
def test_logs_shows_a_jobs_applications_on_all_nodes_and_no_others(cli, release, job):
    folders = [f"--session-dir={FIXTURES / release / node}" for node in ("head", "worker")]
    everything = cli("logs", "--json", *folders).bodies

    shown = cli("logs", JOB_IDS[release][job], "--json", *folders).bodies

    expected = [body for body in everything if deployer(body) == job and "helper" not in body]
    assert Counter(filter(deployer, shown)) == Counter(expected) != {}


def test_a_replica_keeps_its_deployer_across_a_restart(stages):
    session = stages()
    name = next(each for each in load(session, "ray-2.61", "head") if "replica_" in each)
    session.read(name)
    for evidence in "gcs_server.out", "job-driver-s1.log":
        (session.logs / evidence).unlink()
    session.restart()

    assert [each.ids[0] for each in session.write(name, "more\n").read(name)] == ["02000000"]


@pytest.mark.parametrize(
    ("other_job", "job_id"), [("", JOB), ("03000000", None)], ids=["alone", "with another job"]
)
def test_a_lone_application_belongs_to_the_job_that_started_serve(stages, other_job, job_id):
    ends = (
        "[2026-12-25 10:00:{},000 I 5 5] (raylet) a.cc:1: Job {} already started in worker pool.\n"
    )
    session = stages().write(OUT, f":job_id:{JOB}\n:actor_name:ServeReplica:greet:Greeter\nhello\n")
    session.write(
        "serve/replica_greet_Greeter_dm4dlu06.log",
        "INFO 2026-12-25 10:00:10,000 greet_Greeter dm4dlu06 -- Started initializing replica.\n",
    )
    session.write("raylet.out", ends.format(20, other_job) + ends.format(30, JOB))

    assert [each.ids[0] for each in session.read(OUT)] == [job_id]


@pytest.mark.parametrize(
    ("claims", "claimants"),
    [
        ([(15, 5, "a"), (25, 18, "b")], ["a", "b"]),
        ([(15, 5, "a"), (25, 5, "a")], ["a", "a"]),
        ([(25, 5, "a")], ["", ""]),
        ([(25, 18, "a"), (26, 19, "b")], ["", ""]),
    ],
    ids=["in turn", "twice", "another deployed meanwhile", "at once"],
)
def test_a_driver_claims_a_deploy_only_where_one_fits(claims, claimants):
    application = Application(deploys=[10 * SECOND, 20 * SECOND])
    application.claims = {Claim(at * SECOND, since * SECOND, name) for at, since, name in claims}

    assert list(map(application.claimant, application.deploys)) == claimants


def test_nothing_in_serves_checkpoint_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for checkpoint in pickle.dumps({"app": MakesAFolder()}), b"junk":
        assert read_deploys(io.BytesIO(checkpoint)) == []
    assert not (tmp_path / "made").exists()


def test_a_models_weights_in_serves_checkpoint_take_no_memory(tmp_path):
    info = SimpleNamespace(weights=bytes(64 << 20), deployer_job_id=JOB, start_time_ms=5)
    target = SimpleNamespace(deployment_infos={"M": info}, api_type=SimpleNamespace())
    with (tmp_path / "checkpoint").open("w+b") as checkpoint:
        pickle.dump({"app": target}, checkpoint)
        checkpoint.seek(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before_kib = figure(os.getpid(), "status", "VmHWM")

        assert read_deploys(checkpoint) == [("app", JOB, 5)]

    assert figure(os.getpid(), "status", "VmHWM") - before_kib < 16 << 10


def test_a_replicas_memory_kill_is_an_event_of_its_deployer(stages):
    session = stages()
    load(session, "ray-2.61", "head")
    worker_id = "cd" * 28
    session.write(
        f"worker-{worker_id}-02000000-77.err",
        ":job_id:02000000\n:actor_name:ServeReplica:two_b:Model_A\n"
        "INFO 2026-12-25 20:41:58,315 two_b_Model_A 8kq0puxy -- Started initializing replica.\n",
    )
    session.write(
        "raylet.out",
        "[2026-12-25 20:42:30,000 I 21 21] (raylet) node_manager.cc:3276: Killing 1 worker(s), "
        "kill details: Memory on the node was 7.6GB / 7.8GB. Considered workers: [Selected to "
        "kill: (Actor(73): job ID=02000000, pid=77, actual memory used=5.00GB, "
        f"worker ID={worker_id})]\n",
    )

    (kill,) = (each for each in session.read("raylet.out") if each.event)

    assert (kill.event, kill.ids) == ("ray.oom_kill", ("05000000", "s2"))
    assert kill.attributes["serve.replica"] == "8kq0puxy"
