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
    exact = NO_NODE_TYPE.replace("'GPU': 1.0, 'CPU': 1.0", "'memory': 549755813888.0")
    scene.head.python(14, "monitor.log", exact)
    assert "waits for {memory: 512 GiB}, which no node type" in why()["summary"]


def ask_for_actor(scene, job, at):
    actor = f"{int(at * 1000):024x}{job.id}"
    scene.head.gcs(at, f"Creating actor job_id={job.id} actor_id={actor}")
    return actor


@pytest.mark.parametrize(
    "settled",
    [
        "Submitting actor creation task to worker. actor_id={}",
        "Start creating actor {} on worker 4f21 at node 30d6",
        "Finished creating actor. Status: SchedulingCancelled: Actor creation cancelled. id={}",
    ],
    ids=["2.61", "2.44", "killed"],
)
def test_a_job_waits_for_its_actor_until_that_has_a_worker(scene, job, why, settled):
    scene.submit("score", at=5)
    job.driver(9, "starting the evaluator")
    actor = ask_for_actor(scene, job, 10)
    assert why()["summary"].startswith("it waits for an actor to start")
    assert why()["summary"].endswith("its last line: starting the evaluator")
    assert not why("score")["kind"].startswith("waiting.")
    scene.head.gcs(20, settled.format(actor))
    assert not why()["kind"].startswith("waiting.")


def test_a_job_that_goes_on_does_not_wait_for_an_actor_that_it_may_not_need(scene, job, why):
    ask_for_actor(scene, job, 10)
    job.task(NOW, 11, "epoch 1")
    assert why()["kind"] == "none"


@pytest.mark.parametrize(("other_asks_at", "is_known"), [(9.5, True), (9.995, False)])
def test_a_refusal_is_for_the_actor_that_was_clearly_the_last_asked_for(
    scene, job, why, other_asks_at, is_known
):
    ask_for_actor(scene, scene.submit("score", at=5), other_asks_at)
    ask_for_actor(scene, job, 10)
    said = "cannot be scheduled right now. It requires {GPU: 1, CPU: 1} for placement, however"
    scene.head.raylet(10.004, f"The lease with ID {'0b' * 32} {said}")
    refuse(scene, 11, 200)
    assert ("GPU" in why()["summary"], "GPU" in why("score")["summary"]) == (is_known, False)


def test_a_program_that_gives_up_on_its_placement_group_gets_the_wait_too(scene, job, why):
    ask_for_group(scene, job, 10)
    job.driver(40, "could not reserve workers")
    job.exit(41, 1)
    assert "workers; it waited for a placement group" in why()["summary"]


def test_a_harmless_warning_is_not_the_last_line_of_a_silent_rank(job, why):
    job.task(100, 11, "[c10d] The hostname of the client socket cannot be retrieved. err=-3")
    job.task(700, 12, traceback(NCCL))
    job.die_of(701, NCCL)
    assert why()["summary"].endswith("task train (pid 11) on ray-worker/bbbbbb fell silent")


def test_a_node_that_the_autoscaler_has_asked_for_is_awaited_until_it_joins(scene, job, why):
    ask_for_gpu(scene, job, 10)
    scene.head.event(16, "AUTOSCALER", "Adding 1 node(s) of type gpu.")
    answer = why()
    assert answer["summary"].endswith("has not joined yet: Adding 1 node(s) of type gpu.")
    assert "kubectl describe pod" in answer["advice"][0]
    scene.head.gcs(90, f"Registering new node. node_id={WORKER_ID}")
    assert not why()["kind"].startswith("waiting.")
