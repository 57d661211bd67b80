"""Numbered lines arrive whatever happens to the emitter."""

import random
import resource
import signal
import time

from tests.support.emitting import append, arrived, worker_name
from tests.support.receiver import Reply
from tests.support.shipping import numbered
from tests.support.waiting import until

WIDTH = 1000
FOUR_MIB = 4 * 1024 * 1024


def kill(node, number=signal.SIGKILL):
    node.process.send_signal(number)
    return node.process.wait(60)


def write_backlog(node, count):
    for index in range(4):
        append(node.logs / worker_name(index), numbered(range(index, count, 4), WIDTH - 1))


def test_each_sigkill_in_a_backlog_repeats_at_most_four_mib_and_loses_nothing(node, backend):
    write_backlog(node, 30_000)
    chance = random.Random(1)
    backend.policy = lambda request: Reply(delay=chance.choice([0, 0.02, 0.3]))
    for kills, goal in enumerate([1, 8_000, 18_000]):
        node.start(backend.environ)
        until(lambda goal=goal: len(backend.records) > goal)
        time.sleep(chance.random() / 20)
        kill(node)
        counts = arrived(backend)
        repeats = counts.total() - len(counts)
        assert repeats * WIDTH <= kills * FOUR_MIB
    node.start(backend.environ, "--once")
    assert node.process.wait(120) == 0
    counts = arrived(backend)
    assert set(counts) == set(range(30_000))
    assert (counts.total() - len(counts)) * WIDTH <= 3 * FOUR_MIB
    places = {
        (
            record.attributes["log.file.name"],
            record.attributes["log.file.record_offset"],
            record.body,
        )
        for record in backend.find(lambda record: record.body.startswith("seq="))
    }
    assert len(places) == 30_000


def test_a_sigkill_in_an_outage_neither_loses_nor_repeats(node, backend):
    path = append(node.logs / worker_name(1), numbered(range(100)))
    node.start(backend.environ)
    node.flush()
    backend.policy = lambda request: Reply(503)
    append(path, numbered(range(100, 5000)))
    until(lambda: backend.requests[-1].reply.status == 503)
    kill(node)
    append(path, numbered(range(5000, 6000)))
    backend.policy = lambda request: None
    node.start(backend.environ, "--once")
    assert node.process.wait(120) == 0
    assert arrived(backend) == dict.fromkeys(range(6000), 1)


def test_a_clean_stop_in_a_backlog_repeats_nothing_and_takes_a_file_made_just_before(node, backend):
    write_backlog(node, 10_000)
    node.start(backend.environ)
    append(node.logs / "new.log", "seq=10000 with no line end")
    assert kill(node, signal.SIGTERM) == 0
    assert 10_000 in arrived(backend)
    node.start(backend.environ, "--once")
    assert node.process.wait(120) == 0
    assert arrived(backend) == dict.fromkeys(range(10_001), 1)


def test_a_torn_state_file_is_named_and_only_repeats_lines(node, backend):
    append(node.logs / worker_name(1), numbered(range(100)))
    node.start(backend.environ, "--once")
    node.process.wait(120)
    saved = node.state / "offsets" / "offsets.jsonl"
    saved.write_bytes(saved.read_bytes()[:-10])
    node.start(backend.environ, "--once")
    assert node.process.wait(120) == 0
    assert arrived(backend) == dict.fromkeys(range(100), 2)
    assert "offsets.jsonl has 1 damaged row" in node.output.read_text()


def test_shipping_goes_on_when_no_state_can_be_written(node, backend):
    node.start(backend.environ)
    # To the emitter this is a full disk: each write to a file fails.
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (0, 0))
    write_backlog(node, 10_000)
    node.flush()
    assert arrived(backend) == dict.fromkeys(range(10_000), 1)
    assert "cannot save offsets" in node.status()["state_error"]
