"""Numbered lines arrive whatever happens to their files while the real emitter runs."""

import os
import resource
import signal
import time
from pathlib import Path

import pytest

from tests.support.emitting import append, arrived, figure, worker_name
from tests.support.shipping import numbered, rotate


@pytest.mark.parametrize("copy", [False, True], ids=["rename", "copy and truncate"])
@pytest.mark.parametrize("outage", [False, True], ids=["backend up", "backend down"])
def test_forty_quick_rotations_keep_their_job_and_read_little_twice(node, backend, copy, outage):
    path = append(node.logs / worker_name(1).replace("02000000", "ffffffff"), ":job_id:07000000\n")
    node.start(backend.environ)
    node.flush()
    if outage:
        backend.stop()
    read_before = figure(node.process.pid, "io", "rchar")
    for start in range(0, 20_000, 500):
        rotate(append(path, numbered(range(start, start + 500), 499)), copy=copy)
        time.sleep(0.05)
    if outage:
        backend.start()
    node.flush()
    lines = backend.find(lambda record: record.body.startswith("seq="))
    assert arrived(backend) == dict.fromkeys(range(20_000), 1)
    assert {record.resource["job_id"] for record in lines} == {"07000000"}
    assert backend.events("raylog_otel.data_lost") == []
    assert figure(node.process.pid, "io", "rchar") - read_before < 1.5 * 20_000 * 500


def test_two_hundred_workers_that_print_the_same_and_are_moved_to_old_arrive_once(node, backend):
    node.start(backend.environ)
    paths = [node.logs / worker_name(index) for index in range(200)]
    for path in paths:
        append(path, ":job_id:02000000\n" + numbered(range(20), 100))
    (node.logs / "old").mkdir()
    for path in paths:
        append(path, numbered([20])).rename(node.logs / "old" / path.name)
    node.flush()
    assert arrived(backend) == dict.fromkeys(range(21), 200)


@pytest.mark.large
def test_ten_thousand_files_arrive_with_few_descriptors_through_an_inotify_overflow(node, backend):
    node.start(backend.environ)
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    node.process.send_signal(signal.SIGSTOP)
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    for index in range(10_000):
        append(node.logs / worker_name(index), numbered([index]))
    for _ in range(min(queue, 100_000) // 4):
        os.rename(node.logs / worker_name(0), node.logs / "aside")
        os.rename(node.logs / "aside", node.logs / worker_name(0))
    append(node.logs / worker_name(10_000), numbered([10_000]))
    node.process.send_signal(signal.SIGCONT)
    backend.wait_for(lambda record: record.body.startswith("seq="), 10_001, timeout=120)
    node.flush()
    assert arrived(backend) == dict.fromkeys(range(10_001), 1)
    assert figure(node.process.pid, "status", "VmHWM") < 70 * 1024


def test_a_deleted_file_arrives_if_it_could_be_held_and_is_reported_if_not(node, backend):
    node.start(backend.environ)
    node.flush()
    backend.stop()
    held = append(node.logs / "held.log", numbered(range(8000), 999))
    node.status_when(lambda status: status["backlog_bytes"] == 8_000_000)
    held.unlink()
    backend.start()
    node.flush()
    assert arrived(backend) == dict.fromkeys(range(8000), 1)

    backend.stop()
    lost = append(node.logs / "lost.log", "never sent\n")
    node.status_when(lambda status: status["backlog_bytes"])
    node.process.kill()
    node.process.wait()
    lost.unlink()
    backend.start()
    node.start(backend.environ)
    [report] = backend.wait_for(lambda record: record.event == "raylog_otel.data_lost")
    assert (report.attributes["file"], report.attributes["bytes"]) == ("lost.log", 11)
