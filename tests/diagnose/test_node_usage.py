"""What the emitter's own records add to a worker's unexplained death."""

import pytest

from tests.support.scenes import HEAD_ID, SESSION, WORKER_ID
from tests.support.stores import row, shipped_rows


@pytest.fixture
def why_with(scene, job, loki, cli, tmp_path):
    """A worker dies at 100 s. Takes a further record of an emitter."""
    job.task(50, 11, "working")
    job.crash(100, 11)
    job.die_of(101, "ray.exceptions.WorkerCrashedError: The worker died unexpectedly")
    loki.add(shipped_rows([scene.head.folder, scene.worker.folder], tmp_path))

    def ask(at, event, node_id=WORKER_ID, **fields):
        fields |= {"event.name": event, "log_source": "raylog_otel", "ray.session": SESSION}
        loki.add([row((scene.began + at) * 10**9, event, node_id=node_id, **fields)])
        return cli("why", "train", "--json", *loki.flags).json

    return ask


def test_a_kill_by_the_kernel_explains_a_crash_on_that_node_at_that_time(why_with):
    assert why_with(30, "ray.kernel_oom_kill")["kind"] == "crash.killed"
    assert why_with(102, "ray.kernel_oom_kill", HEAD_ID)["kind"] == "crash.killed"
    answer = why_with(103, "ray.kernel_oom_kill")
    assert (answer["cause"], answer["kind"]) == ("oom", "oom.killed_by_kernel")
    assert "task train (pid 11)" in answer["summary"]


def test_the_nodes_last_heartbeat_before_a_crash_says_what_was_nearly_full(why_with):
    def notes(at, node_id=WORKER_ID, memory=10, free_disk=90, free_shm=90):
        usage = {"memory.used_bytes": memory, "disk.free_bytes": free_disk}
        usage |= {"shm.free_bytes": free_shm}
        usage |= {f"{name}.total_bytes": 100 for name in ("memory", "disk", "shm")}
        return why_with(at, "raylog_otel.heartbeat", node_id, **usage)["notes"]

    assert notes(60, memory=97) == ["40 s before, the node's memory was 97% full."]
    assert notes(70, memory=89) == []
    assert notes(75, HEAD_ID, memory=99) == []
    assert notes(110, memory=99) == []
    assert notes(80, free_disk=0, free_shm=5) == [
        "20 s before, the node's disk was 100% full.",
        "20 s before, the node's /dev/shm was 95% full.",
    ]
