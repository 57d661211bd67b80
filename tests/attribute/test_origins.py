"""Whether a line is the user's, Ray's or the device's."""

import pytest

from raylog_otel.records import Chunk, Mark
from tests.support.stages import ERR, JOB, WORKER, WRITTEN, unpack

DRIVER = "job-driver-train-7.log"
AT = "2026-12-25 10:16:01,154"
IDS = f"job_id={JOB} worker_id={JOB}{48 * 'f'} node_id={WORKER}"


def origins(records):
    return [record.attributes["log_origin"] for record in records]


@pytest.mark.parametrize(
    ("name", "origin"),
    [
        (ERR, "user"),
        (DRIVER, "user"),
        (f"runtime_env_setup-{JOB}.log", "user"),
        ("serve/replica_greet_Greeter_dm4dlu06.log", "user"),
        (f"train/ray-train-app-worker-{WORKER}.log", "user"),
        (f"train/ray-train-sys-worker-{WORKER}.log", "ray"),
        ("serve/controller_77.log", "ray"),
        ("serve/proxy_10.0.0.2.log", "ray"),
        (f"python-core-worker-{WORKER}_77.log", "ray"),
        ("jobs/supervisor-train-7.log", "ray"),
        ("runtime_env_agent.log", "ray"),
        ("raylet.out", "ray"),
        ("ray-data/ray-data.log", "ray"),
        ("events/event_GCS.log", "ray"),
        ("tpu_logs/d.h.u.log.INFO.20261225-102253.19", "device"),
    ],
)
def test_a_file_has_an_origin(stages, name, origin):
    assert origins(stages().write(name, "a line\n").read(name)) == [origin]


@pytest.mark.parametrize(
    ("actor", "origin"),
    [
        ("JobSupervisor", "ray"),
        ("ServeController", "ray"),
        ("_StatsActor", "ray"),
        ("RayTrainWorker", "user"),
        ("ServeReplica:greet:Greeter", "user"),
    ],
)
def test_what_rays_own_actors_print_is_rays(stages, actor, origin):
    session = stages().write(ERR, f":job_id:{JOB}\n:actor_name:{actor}\na line\n")

    assert origins(session.read(ERR)) == [origin]


@pytest.mark.parametrize(
    ("line", "origin"),
    [
        (f"{AT}\tINFO job_manager.py:587 -- Runtime env is setting up.", "ray"),
        ("Running entrypoint for job train-7: python train.py", "ray"),
        (f"{AT}\tINFO worker.py:2024 -- Connected to Ray cluster.", "ray"),
        (f"[{AT} E 77 91] core_worker.cc:2194: Failed to register actor.", "ray"),
        ("\x1b[33m(raylet)\x1b[0m Task f failed. The task will be retried.", "ray"),
        ("\x1b[33m(autoscaler +28s)\x1b[0m Error: No available node types can fulfill", "ray"),
        ('{"levelname": "INFO", "message": "Connected", "name": "ray._private.worker"}', "ray"),
        (f"{AT}\tINFO tune.py:1009 -- Wrote the latest version of all result files", "user"),
        (f"{AT}\tINFO logging_progress.py:225 -- Total Progress: 200/200", "user"),
        (f"{AT}\tINFO worker.py:12 -- my own module {IDS}", "user"),
        ("W1225 10:13:24.190115      18 port.cc:113] oneDNN is on", "user"),
        ("the (raylet) said so in worker.py:12", "user"),
    ],
)
@pytest.mark.parametrize("prefix", ["", "[default0]:", "\x1b[1;36m(EngineCore pid=5)\x1b[0;0m "])
def test_rays_lines_amid_a_drivers_output_are_rays(stages, prefix, line, origin):
    session = stages().write(DRIVER, f"before\n{prefix}{line}\nafter\n")

    assert origins(session.read(DRIVER)) == ["user", origin, "user"]


@pytest.mark.parametrize(
    "text",
    [
        "Error: No available node types can fulfill resource request {'GPU': 1.0}. Add suitable",
        "No available node types can fulfill resource requests {'GPU': 1.0}*1. Add suitable",
    ],
    ids=["autoscaler v1", "autoscaler v2"],
)
def test_rays_notice_of_a_demand_is_in_each_drivers_records_and_blames_none(stages, text):
    notice = f"\x1b[33m(autoscaler +21s)\x1b[0m {text}\n"

    (record,) = stages().write(DRIVER, notice).read(DRIVER)

    assert (record.ids[1], record.attributes["log_origin"], record.event) == ("train-7", "ray", "")
    assert "failure.kind" not in record.attributes


def test_rays_lines_among_a_workers_prints_do_not_split_its_batch(stages):
    data = b"step done\n[2026-12-25 11:00:00,000 W 7 7] core_worker.cc:1: slow\n" * 50
    chunk = Chunk(ERR, data, 0, (Mark(len(data), WRITTEN),), final=True)

    step = stages().pipeline.process(chunk, 0)

    assert len(step.batches) == 1
    assert [each.attributes["log_origin"] for each in unpack(step)] == ["user", "ray"] * 50
