"""`why --node`. The lines of Ray are those of real clusters of 2.44 and 2.61, with other ids."""

import time

import pytest

from raylog_otel.records import MINUTE, SECOND
from tests.support.scenes import HEAD_ID, SESSION, WORKER_ID, traceback
from tests.support.stores import row, shipped_rows

SHUTDOWN = {
    "2.44": "Raylet graceful shutdown triggered, reason = {}, reason message = {}",
    "2.61": 'Raylet graceful shutdown triggered with death info: reason: {}\nreason_message: "{}"',
}
REMOVAL = {
    "2.44": "Removing node, node name = 10.0.0.7, death reason = {}, death message = {} "
    f"node_id={WORKER_ID}",
    "2.61": f", death reason = {{}}, death message = {{}} node_id={WORKER_ID} node_name=10.0.0.7",
}
UNANSWERED = "UNEXPECTED_TERMINATION", "health check failed due to missing too many heartbeats"
ON_SIGTERM = "AUTOSCALER_DRAIN_PREEMPTED", "Node received SIGTERM; draining before shutdown."
RAYLET_ENDED = (
    "Raylet is terminated. Termination is unexpected. Possible reasons include: (1) SIGKILL by the "
    "user or system OOM killer, (2) Invalid memory access from Raylet causing SIGSEGV or SIGBUS"
)
NODE_DIED = (
    "ray.exceptions.NodeDiedError: Task failed due to the node (where this task was running)  was "
    f"dead or unavailable.\n\nThe node IP: 10.0.0.7, node ID: {WORKER_ID}\n\nThis can happen if "
    "the instance where the node was running failed, the node was preempted, or raylet crashed "
    "unexpectedly (e.g., due to OOM) etc."
)
NOW = time.time_ns()

pytestmark = pytest.mark.usefixtures("fresh_now")


@pytest.fixture
def why(scene, cli):
    return lambda *words, flags=scene.flags: cli("why", *words, *flags)


def kill_raylet(scene, at=100):
    scene.worker.python(at, "dashboard_agent.log", RAYLET_ENDED, "ERROR")
    scene.head.gcs(at + 15, REMOVAL["2.44"].format(*UNANSWERED))
    scene.lose_worker_node(at + 15)


def of_node(node_id, ago, body, event="", host="pod-1", **fields):
    fields = {"log_source": "raylog_otel", "event__name": event, "ray__session": SESSION, **fields}
    return row(NOW - ago, body, node_id=node_id, host__name=host, k8s__pod__name=host, **fields)


def life(node_id, began, ended=None, **fields):
    yield of_node(node_id, began, "has started", "ray.node_started", **fields)
    yield of_node(node_id, (ended or 0) + SECOND, "has sent", "raylog_otel.heartbeat", **fields)


@pytest.mark.parametrize("ray", SHUTDOWN)
@pytest.mark.parametrize(
    ("said", "state", "summary"),
    [
        (("EXPECTED_TERMINATION", "received SIGTERM"), "STOPPED", "was shut down: {}"),
        (ON_SIGTERM, "STOPPED", "was shut down: {}"),
        (("AUTOSCALER_DRAIN_IDLE", "for 60 s"), "DRAINED", "was drained since it was idle: {}"),
        (("AUTOSCALER_DRAIN_PREEMPTED", "spot reclaimed"), "PREEMPTED", "was preempted: {}"),
        (
            ("UNEXPECTED_TERMINATION", "dashboard_agent/42 failed and raylet fate-shares with it."),
            "DIED",
            "died: its dashboard_agent failed",
        ),
    ],
    ids=["ray stop", "SIGTERM", "idle", "preempted", "agent"],
)
def test_either_the_raylet_or_the_gcs_tells_how_it_ended(scene, why, ray, said, state, summary):
    scene.worker.raylet(100, SHUTDOWN[ray].format(*said))
    scene.head.gcs(100, REMOVAL[ray].format(*said))
    for node in (scene.head, scene.worker):
        answer = why("--node", "bbbb", "--json", flags=["--session-dir", node.folder]).json
        assert (answer["state"], answer["summary"]) == (state, summary.format(said[1]))


def test_a_killed_raylet_and_the_jobs_that_it_hit(scene, why, any_backend, tmp_path):
    jobs = {name: scene.submit(name, at) for at, name in enumerate("abcd", start=1)}
    for pid, name in enumerate("abc", start=11):
        jobs[name].task(10, pid, "working")
    jobs["a"].die_of(20, "KeyError: 'label'")
    kill_raylet(scene)
    jobs["b"].die_of(116, NODE_DIED)
    jobs["c"].exit(200, 0)
    jobs["d"].exit(200, 0)
    any_backend.add(shipped_rows([scene.head.folder, scene.worker.folder], tmp_path))

    for flags in (scene.flags, any_backend.flags):
        answer = why(WORKER_ID, "--json", flags=flags).json
        assert answer["summary"] == "died: its raylet was killed or crashed"
        assert [(each["submission_id"], each["kind"]) for each in answer["jobs"]] == [
            ("b", "node.dead"),
            ("c", "none"),
        ]
        assert [each["submission_id"] for each in answer["other_jobs"]] == ["a"]
    out = why("--node", "ray-worker").out
    assert out.startswith("node ray-worker/bbbbbb died")
    assert "Jobs that it hit\n  b failed (node_dead): node ray-worker/bbbbbb died\n" in out


def test_a_raylet_that_is_killed_while_it_drains_has_died(scene, why):
    scene.worker.python(100, "dashboard_agent.log", RAYLET_ENDED, "ERROR")
    exited = "Some Ray subprocesses exited unexpectedly:\n  raylet [exit code=-9 (signal 9)]"
    scene.worker.python(101, "ray_process_exit.log", exited, "ERROR")
    scene.head.gcs(115, REMOVAL["2.61"].format(*ON_SIGTERM))
    assert (
        why("--node", "bbbb", "--json").json["summary"] == "died: its raylet was killed by SIGKILL"
    )


def test_a_killed_head_has_died_though_its_gcs_was_stopped_later(scene, why):
    scene.head.python(100, "dashboard_agent.log", RAYLET_ENDED, "ERROR")
    scene.head.gcs(500, "GCS server received SIGTERM, shutting down...")
    assert why("--node", "head").out.startswith("head node ray-head/aaaaaa died: its raylet was")


@pytest.mark.parametrize(
    ("file", "heading", "is_shown"),
    [
        ("dashboard_agent.log", "Agent failed to run.", True),
        ("dashboard_agent.log", "Error publishing node physical stats.", False),
        ("runtime_env_setup-01000000.log", "Failed to install pip packages", False),
    ],
)
def test_an_error_before_the_end_is_shown_if_it_may_be_the_cause(
    scene, why, file, heading, is_shown
):
    scene.worker.python(99, file, f"{heading}\n{traceback('KeyError: 7')}", "ERROR")
    kill_raylet(scene)
    summary = why("--node", "bbbb", "--json").json["summary"]
    assert summary == "died: its raylet was killed or crashed" + "; after KeyError: 7" * is_shown


@pytest.mark.parametrize(
    ("rows", "state", "words"),
    [
        ([], "SILENT", "no record of an end"),
        ([of_node("b1", SECOND, "has sent", "raylog_otel.heartbeat")], "RUNNING", "is running"),
        (
            [of_node("b1", 10 * MINUTE, "has stopped", "ray.node_stopped")],
            "ENDED",
            "no record shows",
        ),
        (
            [of_node("b1", 10 * MINUTE, "died", "ray.node_stopped", reason="x")],
            "DIED",
            "was killed",
        ),
        (
            [
                of_node("b1", 10 * MINUTE, "died", "ray.node_stopped", reason="x"),
                of_node("b1", 10 * MINUTE + SECOND, "the kernel killed", "ray.kernel_oom_kill"),
            ],
            "DIED",
            "the kernel's OOM killer",
        ),
        ([of_node("", MINUTE, "is starting", "ray.node_starting")], "STARTING", "still starting"),
        (
            [of_node("", MINUTE, "did not start", "ray.node_start_failed", reason="no GCS")],
            "START_FAILED",
            "did not start: no GCS",
        ),
    ],
)
def test_by_the_emitters_events_alone(loki, why, rows, state, words):
    loki.add([*life("b1", 30 * MINUTE, 10 * MINUTE), *rows])
    answer = why("--node", "pod-1", "--json", flags=loki.flags).json
    assert answer["state"] == state and words in answer["summary"]


def test_a_restarted_pod_shows_its_latest_node_and_what_became_of_the_one_before(backend, why):
    killed = {"log_source": "kubernetes", "reason": "OOMKilled", "ray__session": ""}
    exit_ = of_node("", 10 * MINUTE, "OOMKilled", "k8s.container_exit", **killed)
    backend.add(
        [*life("b1", 30 * MINUTE, 10 * MINUTE), exit_, *life("b2", 9 * MINUTE + 55 * SECOND)]
    )
    answer = why("--node", "pod-1", "--json", flags=backend.flags).json

    (earlier,) = answer["earlier_nodes"]
    assert (answer["node_id"], answer["state"]) == ("b2", "RUNNING")
    assert (earlier["node_id"], earlier["state"]) == ("b1", "DIED")
    assert "node b1 died: Kubernetes killed" in why("--node", "pod-1", flags=backend.flags).out


@pytest.mark.parametrize(("name", "host"), [("pod-1", "pod-1"), ("b", "pod-2")])
def test_nodes_side_by_side_are_listed_to_pick_from(loki, why, name, host):
    loki.add([*life("b1", 30 * MINUTE), *life("b2", 20 * MINUTE, host=host)])
    told = why("--node", name, "--json", flags=loki.flags)
    assert (told.code, told.json["error"]) == (1, "ambiguous_node")
    assert "--node b1 " in told.err and "--node b2 " in told.err


@pytest.mark.parametrize(
    "words",
    [["--node", "BBBB\r\n"], ["--node", "10.0.0.7"], ["ray-worker/bbbbbb"], [WORKER_ID[:8]]],
    ids=["id", "address", "as why prints it", "in place of a job"],
)
def test_a_node_goes_by_any_of_its_names(scene, why, words):
    kill_raylet(scene)
    assert why(*words, "--json").json["node_id"] == WORKER_ID


def test_a_job_beats_a_node_whose_id_begins_alike(scene, why):
    scene.submit(HEAD_ID[:8]).exit(5, 0)
    assert why(HEAD_ID[:8], "--json").json["state"] == "SUCCEEDED"


def test_an_unknown_name_gets_near_ones(scene, why):
    scene.worker.raylet(1, f"Raylet of id, {WORKER_ID} started.")
    told = why("--node", "ray-wroker", "--json")
    assert (told.code, told.json["error"]) == (1, "unknown_node")
    assert "--node bbbbbbbbbbbb  ray-worker" in told.err


@pytest.mark.parametrize("words", [[], ["a", "--node", "b"], ["--node", "b", "--against", "a"]])
def test_it_takes_a_job_or_a_node(why, words):
    assert why(*words).code == 2
