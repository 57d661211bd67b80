"""Jobs whose end no event tells, because the head went down under them."""

import pytest

from tests.support.scenes import WORKER_ID

GCS_LOST = "Failed to connect to GCS within 60 seconds. GCS may have been killed."


def raylet_ends(node, at, level, text):
    node.write(at, "raylet.out", f"[{node.stamp(at)} {level} 9 9] (raylet) main.cc:1: {text}")


@pytest.mark.parametrize(("gcs_noticed", "state"), [(False, "FAILED"), (True, "RUNNING")])
def test_a_raylet_without_a_gcs_ends_the_job_unless_the_gcs_lived_on(
    scene, job, why, gcs_noticed, state
):
    raylet_ends(scene.worker, 160, "E", GCS_LOST)
    if gcs_noticed:
        scene.lose_worker_node(130)
    answer = why()
    assert (answer["state"], answer["kind"] == "cluster.gcs_lost") == (state, not gcs_noticed)


def test_a_job_that_had_ended_is_not_blamed_on_the_gcs(scene, job, why):
    job.exit(50, 0)
    raylet_ends(scene.worker, 160, "E", GCS_LOST)
    assert why()["summary"] == "it succeeded"


def test_a_head_that_was_shut_down_is_named(scene, job, why):
    scene.head.gcs(100, "GCS server received SIGTERM, shutting down...")
    assert why()["summary"].startswith("the head node ray-head/aaaaaa was shut down")


def test_a_head_whose_raylet_crashed_is_named_with_its_last_words(scene, job, why):
    raylet_ends(scene.head, 100, "C", "Check failed: assigned_job_id_ == job_id")
    assert why()["summary"] == (
        "the head node ray-head/aaaaaa died; after Check failed: assigned_job_id_ == job_id"
    )


def test_the_crash_of_another_raylet_does_not_end_a_running_job(scene, job, why):
    job.task(90, 11, "step 1")
    raylet_ends(scene.worker, 100, "C", "Check failed: assigned_job_id_ == job_id")
    answer = why()
    assert answer["cause"] == "none" and WORKER_ID[:6] not in answer["summary"]


def test_a_second_raylet_of_a_host_that_crashes_is_a_lost_node(scene, job, why):
    second = "cc" * 28
    prefix = f"[{scene.head.stamp(0)} I 9 9] (raylet) main.cc:1:"
    scene.head.write(0, "raylet.1.out", f"{prefix} Setting node ID node_id={second}")
    core = f"python-core-worker-{job.worker_id(11)}_11.log"
    scene.head.write(2, core, f"{prefix} Initializing worker at address: a node_id={second}")
    scene.head.write(3, f"worker-{job.worker_id(11)}-{job.id}-11.out", "step 1")
    fatal = f"[{scene.head.stamp(50)} C 9 9] (raylet) main.cc:1: Check failed: is_leased"
    scene.head.write(50, "raylet.1.out", fatal)
    job.die_of(55, "ray.exceptions.ActorUnavailableError: The actor is unavailable")

    found = why()

    assert found["cause"] == "node_dead" and "cccccc" in found["summary"]


def test_a_head_whose_raylet_was_killed_has_died_though_its_gcs_said_nothing(scene, job, why, cli):
    ended = "Raylet is terminated. Termination is unexpected. Possible reasons include: (1) SIGKILL"
    scene.head.python(100, "dashboard_agent.log", ended, "ERROR")
    assert why()["summary"] == "the head node ray-head/aaaaaa died"
    (group,) = cli("failures", "--json", *scene.flags).json["groups"]
    assert (group["kind"], group["jobs"]) == ("node.dead", ["train"])
    assert "Jobs that it hit\n  train failed" in cli("why", "--node", "head", *scene.flags).out
