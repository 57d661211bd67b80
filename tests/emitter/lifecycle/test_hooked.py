"""An emitter's life under the hook, from `ray start` to the last line."""

import os
import signal
import time

import pytest

from raylog_otel.launch import supervisor
from raylog_otel.records import ERROR, INFO
from tests.support.commands import raylog_otel
from tests.support.pretend_ray import SESSION, make_session
from tests.support.receiver import Reply
from tests.support.waiting import until

LATER_SESSION = "session_2026-02-02_03-04-05_000006_7"


def node_events(receiver):
    return [record.event for record in receiver.records if record.event.startswith("ray.node_")]


def started(receiver, count=1):
    receiver.wait_for(lambda record: record.event == "ray.node_started", count)


def write_tpu_line(folder, text):
    folder.mkdir(exist_ok=True)
    with (folder / "tpu_driver.host.user.log.INFO.20260102-030405.77").open("a") as file:
        file.write(f"I0102 03:04:05.000006      77 init.cc:1] {text}\n")


def end(host, node_id="a1"):
    host.raylet(node_id).kill()
    until(lambda: not host.supervisors)


def test_when_the_raylet_ends_the_last_lines_arrive_and_nothing_is_left(host, receiver):
    host.start()
    started(receiver)
    (host.logs / "monitor.log").write_text("no line end")
    end(host)
    assert "no line end" in receiver.bodies()
    assert node_events(receiver) == ["ray.node_starting", "ray.node_started", "ray.node_stopped"]
    until(lambda: not host.processes())


@pytest.mark.parametrize(
    ("last_line", "severity", "reason"),
    [
        ("Raylet graceful shutdown triggered, reason = EXPECTED_TERMINATION", INFO, None),
        ("Started worker process with pid 7", ERROR, "its raylet was killed or crashed"),
    ],
)
def test_the_last_event_says_if_the_raylet_did_not_shut_down(
    host, receiver, last_line, severity, reason
):
    host.start()
    started(receiver)
    with (host.logs / "raylet.out").open("a") as file:
        file.write(f"[{time.strftime('%F %T')},000 I 9 9] (raylet) main.cc:1: {last_line}\n")
    end(host)
    (stopped,) = receiver.events("ray.node_stopped")
    assert (stopped.severity, stopped.attributes.get("reason")) == (severity, reason)


@pytest.mark.parametrize(("victim", "code"), [("raylet", 4), ("ray start", 3)])
def test_a_blocking_start_keeps_its_exit_code_and_waits_for_the_flush(host, receiver, victim, code):
    process = host.ray_start("--block")
    assert process.stdout.readline() == "blocking\n"
    started(receiver)
    receiver.policy = lambda request: Reply(delay=0.2)
    (host.logs / "monitor.log").write_text("no line end")
    host.raylet().kill() if victim == "raylet" else process.terminate()
    assert process.wait(60) == code
    assert "no line end" in receiver.bodies()
    assert "ray.node_stopped" in node_events(receiver)
    assert ("the raylet has crashed" in receiver.bodies()) == (victim == "raylet")


def test_a_dead_backend_does_not_hold_the_exit_for_as_long_as_the_emitter_tries(host, receiver):
    receiver.stop()
    process = host.ray_start("--block")
    assert process.stdout.readline() == "blocking\n"
    until(lambda: list(host.session_dir.glob("raylog-otel/nodes/*/node.json")))
    host.raylet().kill()
    assert process.wait(60) == 4
    receiver.start()
    receiver.wait_for(lambda record: record.body == "the raylet has crashed")


def test_a_start_that_fails_is_reported_and_leaves_nothing(host, receiver):
    assert host.ray_start("--fail").wait(60) == 1
    until(lambda: not host.processes())
    assert node_events(receiver) == ["ray.node_starting", "ray.node_start_failed"]


def test_a_crashed_emitter_is_restarted_and_announces_nothing_twice(host, receiver):
    host.start()
    started(receiver)
    (first,) = host.emitters
    first.kill()
    (host.logs / "monitor.log").write_text("after the crash\n")
    receiver.wait_for(lambda record: record.body == "after the crash")
    assert [process.nice() >= 5 for process in host.emitters + host.supervisors] == [True, True]
    assert node_events(receiver) == ["ray.node_starting", "ray.node_started"]
    log = host.session_dir / "raylog-otel" / "nodes" / "a1" / "emitter.log"
    assert "killed by signal 9" in log.read_text()
    assert log.stat().st_mode & 0o077 == log.parent.stat().st_mode & 0o077 == 0


def test_an_emitter_that_dies_with_its_raylet_is_restarted_for_the_last_lines(host, receiver):
    host.start()
    started(receiver)
    until((host.session_dir / "raylog-otel" / "nodes" / "a1" / "emitter.log").exists)
    (emitter,) = host.emitters
    emitter.suspend()
    (host.logs / "monitor.log").write_text("last words")
    host.raylet().kill()
    emitter.kill()
    until(lambda: not host.supervisors)
    (record,) = receiver.find(lambda record: record.body == "last words")
    assert record.resource["node_id"] == "a1"
    assert node_events(receiver)[-1] == "ray.node_stopped"


def test_after_sigterm_to_all_the_emitter_reads_until_ray_is_gone(host, receiver):
    host.start()
    started(receiver)
    (host.logs / "monitor.log").write_text("before")
    for process in host.supervisors + host.emitters:
        process.send_signal(signal.SIGTERM)
    receiver.wait_for(lambda record: record.body == "before")
    (host.logs / "dashboard.log").write_text("while draining")
    end(host)
    assert "while draining" in receiver.bodies()
    assert node_events(receiver)[-1] == "ray.node_stopped"


def test_a_second_emitter_for_the_node_refuses(host, receiver):
    host.start()
    started(receiver)
    second = raylog_otel("run", "--session-dir", host.session_dir, env=host.environ)
    assert second.returncode == 2
    assert "another emitter" in second.stderr


def test_of_two_nodes_in_one_folder_one_ships_and_the_other_takes_over(host, receiver):
    host.start()
    started(receiver)
    host.start("--node=b2", "--number=1")
    started(receiver, 2)
    (host.logs / "monitor.log").write_text("both run")
    standby = host.session_dir / "raylog-otel" / "nodes" / "b2"
    assert raylog_otel("flush", "--state-dir", standby, env=host.environ).returncode == 0
    assert "both run" in receiver.bodies()

    host.raylet("a1").kill()
    until(lambda: len(host.supervisors) == 1)
    (host.logs / "dashboard.log").write_text("one is left\n")
    end(host, "b2")
    bodies = [record.body for record in receiver.records if not record.event]
    assert "one is left" in bodies
    assert len(bodies) == len(set(bodies))


def test_a_node_that_stands_by_ships_a_tpu_folder_of_its_own(host, receiver):
    host.start(env={"TPU_WORKER_ID": "0"})
    started(receiver)
    own = {"TPU_WORKER_ID": "1", "TPU_LOG_DIR": str(host.folder / "second")}
    host.start("--node=b2", "--number=1", env=own)
    started(receiver, 2)
    write_tpu_line(host.folder / "tpu_logs", "chip 0")
    write_tpu_line(host.folder / "second", "chip 1")
    receiver.wait_for(lambda record: record.body.startswith("chip"), 2)
    host.raylet("a1").kill()
    until(lambda: len(host.supervisors) == 1)
    end(host, "b2")
    records = receiver.find(lambda record: record.body.startswith("chip"))
    tags = [(r.body, r.resource["node_id"], r.resource["tpu_worker_id"]) for r in records]
    assert sorted(tags) == [("chip 0", "a1", "0"), ("chip 1", "b2", "1")]


def test_two_sessions_side_by_side_and_a_later_one_ship_each_tpu_line_once(host, receiver):
    tpu_dir = host.folder / "tpu_logs"
    write_tpu_line(tpu_dir, "chip older than any node")
    host.start()
    receiver.wait_for(lambda record: record.body == "chip older than any node")
    host.start("--node=b2", f"--session={LATER_SESSION}")
    started(receiver, 2)
    write_tpu_line(tpu_dir, "chip with both")
    host.raylet("a1").kill()
    until(lambda: len(host.supervisors) == 1)
    write_tpu_line(tpu_dir, "chip after the first")
    end(host, "b2")
    write_tpu_line(tpu_dir, "chip between sessions")
    host.start("--node=c3", "--session=session_2026-03-02_03-04-05_000006_7")
    started(receiver, 3)
    end(host, "c3")
    assert receiver.bodies("chip") == [
        "chip older than any node",
        "chip with both",
        "chip after the first",
        "chip between sessions",
    ]


@pytest.mark.parametrize("state_dir", [False, True])
def test_the_next_session_ships_what_was_left_under_the_earlier_node(host, receiver, state_dir):
    if state_dir:
        host.environ["RAYLOG_OTEL_STATE_DIR"] = str(host.folder / "state")
    never_followed = make_session(host.root, "session_2025-01-02_03-04-05_000006_7", "0d")
    (never_followed / "logs" / "monitor.log").write_text("line of history\n")
    host.start(env={"TPU_WORKER_ID": "3"})
    started(receiver)
    (host.logs / "monitor.log").write_text("line sent\n")
    folder = host.environ.get("RAYLOG_OTEL_STATE_DIR", host.session_dir / "raylog-otel")
    assert raylog_otel("flush", "--state-dir", folder, env=host.environ).returncode == 0
    host.__exit__()
    until(lambda: not host.processes())
    with (host.logs / "monitor.log").open("a") as file:
        file.write("line left")

    host.start("--node=b2", f"--session={LATER_SESSION}")
    (left,) = receiver.wait_for(lambda record: record.body == "line left")
    end(host, "b2")
    assert receiver.bodies("line") == ["line sent", "line left"]
    tags = [left.resource[name] for name in ("node_id", "ray.session", "tpu_worker_id")]
    assert tags == ["a1", SESSION, "3"]


def test_the_emitters_own_log_is_bounded_and_keeps_its_latest_lines(tmp_path):
    log = supervisor.EmitterLog()
    log.add("before there was a folder")
    log.path = tmp_path / "emitter.log"
    log.add("first")
    assert "before there was a folder" in log.path.read_text()
    for number in range(3000):
        log.add(f"{number} {'x' * 5000}")
    assert sorted(os.listdir(tmp_path)) == ["emitter.log", "emitter.log.1"]
    assert max(path.stat().st_size for path in tmp_path.iterdir()) <= supervisor.LIMIT_BYTES
    assert " 2999 x" in log.path.read_text()
