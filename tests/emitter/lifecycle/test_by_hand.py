"""`raylog-otel run`, started by hand."""

import os
import signal
import socket

import pytest

from tests.support.commands import raylog_otel, running_emitter
from tests.support.pretend_ray import make_session, start_raylet
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("flags", "env", "named"),
    [
        (["--min-level", "loud"], {}, "--min-level"),
        ([], {"RAYLOG_OTEL_MASK": "maybe"}, "RAYLOG_OTEL_MASK"),
        ([], {"OTEL_EXPORTER_OTLP_ENDPOINT": "?"}, "OTEL_EXPORTER_OTLP_ENDPOINT"),
        (["--session-dir", "/no/such/session"], {}, "/no/such/session"),
    ],
)
def test_a_wrong_value_gets_one_line_that_names_it(receiver, flags, env, named):
    result = raylog_otel("run", *flags, env=env)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert named in line


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_flushes_a_file_made_just_before_it(receiver, copy, number):
    with running_emitter("--session-dir", copy) as emitter:
        receiver.wait_for(lambda record: record.body == "line 1")
        (copy / "logs" / "dashboard.log").write_text("line 3")
        assert emitter.stop(number) == 0
    assert raylog_otel("run", "--once", "--session-dir", copy).returncode == 0
    assert sorted(receiver.bodies("line")) == ["line 1", "line 2", "line 3"]


@pytest.mark.parametrize("flags", [[], ["--once"]])
@pytest.mark.parametrize("state_dir", [False, True])
def test_a_second_emitter_on_the_same_state_refuses(receiver, copy, tmp_path, flags, state_dir):
    same = ["--session-dir", copy, *(["--state-dir", tmp_path / "state"] if state_dir else [])]
    with running_emitter(*same):
        receiver.wait_for(lambda record: record.body == "line 1")
        second = raylog_otel("run", *same, *flags)
    assert second.returncode == 2
    assert "another emitter" in second.stderr


def test_the_tpu_folder_is_awaited_and_never_made(receiver, copy, tmp_path):
    with running_emitter("--session-dir", copy):
        receiver.wait_for(lambda record: record.body == "line 1")
        (tmp_path / "tpu_logs").mkdir()  # Would fail if it were there.
        log = tmp_path / "tpu_logs" / "tpu_driver.host.user.log.INFO.20260102-030405.77"
        log.write_text("I0102 03:04:05.000006      77 init.cc:1] chip\n")
        receiver.wait_for(lambda record: record.attributes["log_source"] == "tpu")
    assert os.listdir(log.parent) == [log.name]


def test_with_no_folder_named_it_passes_over_a_stale_session_and_follows_each_next(
    receiver, tmp_path
):
    stale = make_session(tmp_path / "ray", "session_2025-01-02_03-04-05_000006_7", "0d")
    (tmp_path / "ray" / "session_latest").symlink_to(stale)
    with running_emitter() as emitter:
        until(lambda: "waiting" in emitter.output)
        for count, node_id in enumerate(("a1", "b2"), 1):
            name = f"session_2026-01-0{count}_03-04-05_000006_7"
            session_dir = make_session(tmp_path / "ray", name, node_id)
            with start_raylet(session_dir, node_id) as raylet:
                try:
                    receiver.wait_for(lambda record: record.event == "ray.node_started", count)
                    (session_dir / "logs" / "monitor.log").write_text(f"last of {node_id}")
                finally:
                    raylet.kill()
            receiver.wait_for(lambda record: record.event == "ray.node_stopped", count)
        assert emitter.stop() == 0
    last = receiver.find(lambda record: record.body.startswith("last"))
    assert [record.body for record in last] == [f"last of {r.resource['node_id']}" for r in last]
    assert len(last) == 2
    assert not receiver.find(lambda record: record.resource.get("node_id") == "0d")


def test_a_sidecar_knows_a_raylet_by_its_socket_and_follows_a_restart(
    receiver, monkeypatch, tmp_path_factory
):
    root = tmp_path_factory.mktemp("r")
    session_dir = make_session(root, "session_1", "a1")
    (session_dir / "sockets").mkdir()
    with running_emitter("--session-dir", root / "session_latest") as emitter:
        for number, node_id in enumerate(("a1", "b2")):
            make_session(root, "session_1", node_id, number)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(session_dir / "sockets" / f"raylet{'.1' * number}"))
                receiver.wait_for(lambda record: record.event == "ray.node_started", number + 1)
            receiver.wait_for(lambda record: record.event == "ray.node_stopped", number + 1)
        assert emitter.stop() == 0
    events = receiver.find(lambda record: record.event.startswith("ray.node_"))
    assert [record.resource["node_id"] for record in events] == ["a1", "a1", "b2", "b2"]
