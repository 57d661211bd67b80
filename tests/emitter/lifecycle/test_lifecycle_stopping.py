"""A signal to the emitter ends in `ray.node_stopped` if its node is stopping too, and only then."""

import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from tests.support.commands import running_emitter
from tests.support.pretend_ray import make_session, start_raylet
from tests.support.receiver import Reply
from tests.support.waiting import until

# A raylet whose GCS has gone first ends itself 10 s after the signal.
SLOW_STOP_S = 12
LONGER_THAN_THE_LINGER_S = 18  # For which an emitter reads on after a raylet's end, unsignalled.

SHUTDOWN = (
    "[2026-12-25 17:44:59,042 I 110 110] (raylet) main.cc:481: Raylet graceful shutdown triggered "
    "with death info: reason: EXPECTED_TERMINATION"
)
OLDEST_SHUTDOWN = (
    "[2026-12-25 17:45:52,950 I 115 115] (raylet) main.cc:300: Raylet graceful shutdown triggered, "
    "reason = EXPECTED_TERMINATION, reason message = received SIGTERM"
)
DRAIN = (
    "[2026-12-25 17:45:42,556 I 105 105] (raylet) node_manager.cc:2246: Drain raylet RPC has "
    "received. Deadline is 1798220772541. Drain reason: DRAIN_NODE_REASON_PREEMPTION."
)
JSON_SHUTDOWN = (
    '{"asctime":"2026-12-25 17:50:51,499","levelname":"I","message":"Raylet graceful shutdown '
    'triggered with death info: reason: AUTOSCALER_DRAIN_PREEMPTED","component":"raylet"}'
)
QUOTED = (
    "[2026-01-02 03:04:05,006 I 110 110] (raylet) node_manager.cc:1: Disconnecting worker, "
    "detail = Raylet graceful shutdown triggered by a task's own words"
)


def node_events(receiver):
    return [record.event for record in receiver.records if record.event.startswith("ray.node_")]


def wait_for_start(receiver):
    receiver.wait_for(lambda record: record.event == "ray.node_started")


def raylet_says(session_dir, line):
    with (session_dir / "logs" / "raylet.out").open("a") as file:
        file.write(line + "\n")


def signal_all(processes, number=signal.SIGTERM):
    for process in processes:
        process.send_signal(number)


def take_long_to_stop(processes):
    """Less long if the processes leave first, as they must not."""
    psutil.wait_procs([psutil.Process(process.pid) for process in processes], SLOW_STOP_S)


def end_node(host):
    (host.logs / "monitor.log").write_text("last words")
    host.raylet().kill()
    until(lambda: not host.supervisors and not host.emitters)


def assert_stop_was_shipped(receiver):
    (stopped,) = receiver.events("ray.node_stopped")
    assert "reason" not in stopped.attributes  # It was told to stop, however its raylet then went.
    assert "last words" in receiver.bodies()


@pytest.fixture
def node(host, receiver):
    host.start()
    wait_for_start(receiver)
    until((host.session_dir / "raylog-otel" / "nodes" / "a1" / "emitter.log").exists)
    return host


@pytest.mark.parametrize("line", [SHUTDOWN, ""], ids=["says so", "silent"])
def test_the_hooks_emitter_outlasts_a_raylet_that_is_slow_to_stop(node, receiver, line):
    signal_all(node.supervisors + node.emitters)
    raylet_says(node.session_dir, line)
    take_long_to_stop(node.supervisors)
    assert "ray.node_stopped" not in node_events(receiver)
    end_node(node)
    assert_stop_was_shipped(receiver)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_another_stop_signal_to_all_counts_once_though_it_is_passed_on(node, receiver, number):
    (supervisor,), (emitter,) = node.supervisors, node.emitters
    (node.logs / "dashboard.log").write_text("flushed by the signal")
    emitter.send_signal(number)
    receiver.wait_for(lambda record: record.body == "flushed by the signal")
    supervisor.send_signal(number)
    psutil.wait_procs([supervisor], 1)
    assert (node.supervisors, node.emitters) == ([supervisor], [emitter])
    end_node(node)
    assert_stop_was_shipped(receiver)


def test_a_signalled_emitter_reads_on_while_a_blocking_start_outlasts_its_raylet(host, receiver):
    process = host.ray_start("--block")
    wait_for_start(receiver)
    process.send_signal(signal.SIGSTOP)  # As if it were asking a GCS that has gone to drain.
    signal_all(host.supervisors + host.emitters)
    host.raylet().kill()
    receiver.wait_for(lambda record: record.event == "ray.node_stopped")
    psutil.wait_procs(host.supervisors, LONGER_THAN_THE_LINGER_S)
    (host.logs / "monitor.log").write_text("last words")
    process.send_signal(signal.SIGCONT)
    process.communicate(timeout=60)
    until(lambda: not host.supervisors)
    assert_stop_was_shipped(receiver)


def test_a_stop_while_the_emitter_is_down_is_announced(node, receiver):
    (supervisor,), (emitter,) = node.supervisors, node.emitters
    supervisor.suspend()
    emitter.kill()
    supervisor.terminate()
    supervisor.resume()
    end_node(node)
    assert_stop_was_shipped(receiver)


@pytest.mark.parametrize("raylet_first", [False, True])
def test_a_stop_before_the_emitter_catches_signals_is_announced(host, receiver, raylet_first):
    gate, python = host.folder / "gate", host.folder / "slow-python"
    python.write_text(
        f'#!/bin/sh\nif rm {gate} 2>/dev/null; then exec sleep 600; fi\nexec {sys.executable} "$@"'
    )
    python.chmod(0o755)
    host.start(env={"RAYLOG_OTEL_PYTHON": str(python)})
    wait_for_start(receiver)
    until((host.session_dir / "raylog-otel" / "nodes" / "a1" / "emitter.log").exists)
    (emitter,), raylet = host.emitters, host.raylet()
    gate.touch()
    emitter.suspend()
    (host.logs / "monitor.log").write_text("last words")
    if raylet_first:
        raylet.kill()
    emitter.kill()
    starting = until(lambda: host.processes("sleep 600"))
    signal_all(starting + host.supervisors)
    if not raylet_first:
        raylet.kill()
    until(lambda: not host.supervisors)
    assert_stop_was_shipped(receiver)


def test_an_emitter_that_dies_before_the_stop_is_acknowledged_sends_it_again(node, receiver):
    receiver.policy = lambda request: Reply(503)
    (emitter,) = node.emitters
    node.raylet().kill()
    log = node.session_dir / "raylog-otel" / "nodes" / "a1" / "emitter.log"
    until(lambda: "has died" in log.read_text())
    emitter.kill()
    receiver.policy = lambda request: None
    until(lambda: not node.supervisors)
    assert "ray.node_stopped" in node_events(receiver)


def test_the_hooks_emitter_is_replaced_if_it_alone_is_signalled(node, receiver):
    (first,) = node.emitters
    first.terminate()
    until(lambda: node.emitters and first not in node.emitters)
    (node.logs / "monitor.log").write_text("afterwards\n")
    receiver.wait_for(lambda record: record.body == "afterwards")
    assert node_events(receiver) == ["ray.node_starting", "ray.node_started"]


def test_a_supervisor_that_alone_is_signalled_ends_and_claims_no_stop(node, receiver):
    signal_all(node.supervisors)
    until(lambda: not node.supervisors and not node.emitters, 90)
    assert node_events(receiver) == ["ray.node_starting", "ray.node_started"]


@contextmanager
def by_hand(host, receiver, session_dir):
    with running_emitter("--session-dir", session_dir, env=host.environ) as emitter:
        wait_for_start(receiver)
        yield emitter


@pytest.fixture
def raylet(host):
    with start_raylet(make_session(host.root, node_id="a1"), "a1") as raylet:
        yield raylet
        raylet.kill()


def wait_past_the_first_seconds(emitter):
    until(lambda: "for the node to stop" in emitter.output or emitter.poll() is not None)


@pytest.mark.parametrize("line", [SHUTDOWN, OLDEST_SHUTDOWN, JSON_SHUTDOWN, DRAIN, None])
def test_an_emitter_started_by_hand_waits_for_a_raylet_that_is_stopping(
    host, receiver, raylet, line
):
    with by_hand(host, receiver, host.root if line == DRAIN else host.session_dir) as emitter:
        emitter.terminate()
        if line:
            raylet_says(host.session_dir, line)
        else:  # It has had no turn to take its signal.
            raylet.send_signal(signal.SIGSTOP)
            until(lambda: psutil.Process(raylet.pid).status() == psutil.STATUS_STOPPED)
            raylet.terminate()
        wait_past_the_first_seconds(emitter)
        assert node_events(receiver) == ["ray.node_started"]
        (host.logs / "monitor.log").write_text("last words")
        raylet.kill()
        assert emitter.wait(60) == 0
    assert_stop_was_shipped(receiver)


def test_a_sidecar_waits_for_a_raylet_that_shows_no_sign_of_stopping(
    host, receiver, tmp_path_factory
):
    session_dir = make_session(tmp_path_factory.mktemp("r"), "session_1", "a1")
    (session_dir / "sockets").mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(session_dir / "sockets" / "raylet"))
        with by_hand(host, receiver, session_dir) as emitter:
            emitter.terminate()
            wait_past_the_first_seconds(emitter)
            (session_dir / "logs" / "monitor.log").write_text("last words")
            listener.close()
            assert emitter.wait(60) == 0
    assert_stop_was_shipped(receiver)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_an_emitter_started_by_hand_leaves_a_live_node_soon_and_claims_no_stop(
    host, receiver, raylet, number
):
    with by_hand(host, receiver, host.session_dir) as emitter:
        raylet_says(host.session_dir, QUOTED)
        assert emitter.stop(number) == 0
        assert "for the node to stop" not in emitter.output
    assert node_events(receiver) == ["ray.node_started"]


@pytest.mark.parametrize(("line", "stopped"), [(SHUTDOWN, True), (DRAIN, False)])
def test_at_the_end_of_the_wait_a_shutdown_counts_as_a_stop_and_a_drain_does_not(
    host, receiver, raylet, line, stopped
):
    short_wait = (
        "from raylog_otel.launch import link; link.STOP_WAIT_S = 4;"
        "from raylog_otel.cli import main; raise SystemExit(main())"
    )
    command = [sys.executable, "-c", short_wait, "run", "--session-dir", host.session_dir]
    emitter = subprocess.Popen(command, env=host.environ)
    wait_for_start(receiver)
    raylet_says(host.session_dir, line)
    emitter.terminate()
    assert emitter.wait(60) == 0
    assert node_events(receiver).count("ray.node_stopped") == stopped
