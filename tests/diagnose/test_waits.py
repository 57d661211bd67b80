"""Jobs that wait, hang, or lose the processes that run them."""

import pytest

from tests.support.scenes import WORKER_ID, traceback

NO_NODE_TYPE = (
    ":event_summary:Error: No available node types can fulfill resource request "
    "{'GPU': 1.0, 'CPU': 1.0}. Add suitable node types to this cluster to resolve this issue."
)
LAUNCH_FAILED = (
    ":event_summary:Failed to launch 1 node(s) of type gpu-worker. (InsufficientInstanceCapacity)"
)
NCCL = "torch.distributed.DistBackendError: Watchdog caught collective operation timeout"
NOW = 3600  # A scene began an hour ago.


def ask_for_gpu(scene, job, at):
    scene.head.raylet(
        at,
        f"The lease with ID 00000000{job.id}{'f' * 48} cannot be scheduled right now. It requires "
        "{GPU: 1, CPU: 1} for placement, however the cluster currently cannot provide it.",
    )


def refuse(scene, start, end):
    for at in range(start, end, 35):
        scene.head.python(at, "monitor.log", NO_NODE_TYPE)


def ask_for_group(scene, job, at):
    group = "33efd0fbf60621690015f2a7f1b3" + job.id
    said = f"Registering placement group, placement group id = {group}, name = , strategy = 3"
    scene.head.gcs(at, said)
    return group


@pytest.mark.parametrize(
    ("is_stopped", "lead"), [(False, "it waits"), (True, "it was stopped while it waited")]
)
def test_a_demand_that_no_node_type_fits_is_named(scene, job, why, is_stopped, lead):
    ask_for_gpu(scene, job, 10)
    refuse(scene, 11, 200)
    if is_stopped:
        job.end(200, "STOPPED")
    answer = why()
    assert answer["summary"] == (
        f"{lead} for {{CPU: 1, GPU: 1}}, which no node type of the cluster has"
    )
    assert answer["cause"] == "none"


def test_a_timeout_says_what_the_job_waited_for(scene, job, why):
    ask_for_gpu(scene, job, 10)
    refuse(scene, 11, 200)
    job.die_of(200, "ray.exceptions.GetTimeoutError: Get timed out")
    assert "; it waited for {CPU: 1, GPU: 1}" in why()["summary"]


def test_another_jobs_demand_is_not_blamed(scene, job, why):
    ask_for_gpu(scene, scene.submit("score", at=5), 10)
    refuse(scene, 11, 200)
    assert why("score")["details"]["resources"] == "{CPU: 1, GPU: 1}"
    assert "GPU" not in str(why())


def test_a_demand_of_one_of_two_jobs_is_only_a_note(scene, job, why):
    scene.submit("score", at=5)
    refuse(scene, 100, 200)
    answer = why()
    assert "GPU" not in answer["summary"]
    assert answer["notes"][0].endswith("No record shows whether it is this one.")


def test_a_job_that_went_on_after_a_demand_waits_no_more(scene, job, why):
    ask_for_gpu(scene, job, 10)
    assert why()["kind"] == "waiting.resources"
    job.task(NOW, 11, "epoch 1")
    assert why()["kind"] == "none"


def test_a_failed_launch_is_named_until_a_node_joins(scene, job, why):
    ask_for_gpu(scene, job, 10)
    scene.head.python(20, "monitor.log", LAUNCH_FAILED)
    answer = why()
    assert answer["kind"] == "waiting.no_capacity"
    assert "InsufficientInstanceCapacity" in answer["summary"]
    scene.head.gcs(30, f"Registering new node. node_id={WORKER_ID}")
    assert not why()["kind"].startswith("waiting.")


def test_a_placement_group_is_its_own_jobs_wait_until_it_is_placed(scene, job, why):
    scene.submit("score", at=5)
    group = ask_for_group(scene, job, 10)
    assert why()["summary"] == "it waits for a placement group that does not fit: STRICT_SPREAD"
    assert not why("score")["kind"].startswith("waiting.")
    scene.head.gcs(20, f"Successfully created placement group , id: {group}")
    assert not why()["kind"].startswith("waiting.")


def test_a_silent_job_shows_first_the_worker_that_stopped_first(job, why):
    job.task(100, 11, "step 8")
    job.task(50, 12, "saving a checkpoint")
    answer = why()
    assert (answer["state"], answer["kind"]) == ("RUNNING", "running.silent")
    assert answer["summary"].endswith("its last line: step 8")
    assert answer["evidence"][0]["text"] == "task train (pid 12): saving a checkpoint"


def test_a_silent_job_names_the_thread_that_died(job, why):
    job.driver(10, "Exception in thread feed:\n" + traceback("KeyError: 1", "_bootstrap_inner"))
    assert "a thread of its driver died of KeyError: 1" in why()["summary"]


def test_the_rank_that_fell_silent_is_named_beside_those_that_timed_out(job, why):
    job.task(100, 11, "saving a checkpoint")
    job.task(50, 20, "a line of other code", name="report")
    for pid in (10, 12):
        job.task(700, pid, traceback(NCCL))
    job.die_of(701, NCCL)
    assert why()["summary"].endswith(
        "task train (pid 11) on ray-worker/bbbbbb fell silent after: saving a checkpoint"
    )


def test_a_lost_gcs_ends_a_job_although_no_event_says_so(scene, job, why):
    said = "Failed to connect to GCS within 60 seconds. GCS may have been killed."
    job.driver(100, f"[{scene.head.stamp(100)} E 50 50] rpc_client.h:203: {said}")
    answer = why()
    assert (answer["state"], answer["kind"]) == ("FAILED", "cluster.gcs_lost")


def test_a_dead_supervisor_is_named_and_not_an_error_that_the_driver_printed(job, why):
    job.driver(10, traceback("OSError: busy", "fetch"))
    job.end(100, "FAILED", "Job supervisor actor died: The actor died unexpectedly.")
    answer = why()
    assert answer["kind"] == "crash.supervisor" and "OSError" not in answer["summary"]


def test_a_start_timeout_ends_the_job_that_was_submitted_that_long_before(scene, why):
    for at, name in ((10, "train"), (300, "score")):
        scene.head.event(at, "JOBS", f"Started a ray job {name}.", submission_id=name)
    said = "Job supervisor actor failed to start within 900.0 seconds. This can be configured."
    scene.head.python(911, "dashboard_agent.log", said, level="ERROR")
    assert (why()["state"], why()["kind"]) == ("FAILED", "waiting.start_timeout")
    assert why("score")["kind"] == "waiting.not_started"


def test_a_demand_for_memory_is_told_in_gib(scene, job, why):
    said = "cannot be scheduled right now. It requires {memory: 5.49756e+11} for placement, however"
    scene.head.raylet(10, f"The lease with ID 00000000{job.id}{'f' * 48} {said}")
    assert "waits for {memory: 512 GiB}" in why()["summary"]
