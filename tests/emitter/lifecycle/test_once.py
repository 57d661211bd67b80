"""`raylog-otel run --once`."""

import json
import os
import pty
import shutil
import subprocess
import time
from contextlib import suppress

import pytest

from tests.support.commands import COMMAND, raylog_otel
from tests.support.receiver import Reply


def once(session_dir, *flags, env=None):
    return raylog_otel("run", "--once", "--session-dir", session_dir, *flags, env=env)


def test_once_ships_what_is_there_with_a_count_and_then_only_what_is_new(receiver, copy):
    first = once(copy, "--node-id", "mine", "--tpu-worker-id", "0")
    assert (first.returncode, first.stdout, first.stderr) == (0, "sent 2 records from 1 file\n", "")
    tags = [(r.body, r.resource["node_id"], r.resource["tpu_worker_id"]) for r in receiver.records]
    assert tags == [("line 1", "mine", "0"), ("line 2", "mine", "0")]
    second = once(f"{copy}/logs/")
    assert (second.returncode, len(receiver.records)) == (0, 2)
    assert "--state-dir" in second.stderr


def test_once_ships_from_a_folder_that_takes_no_state_and_says_so(receiver, copy):
    (copy / "raylog-otel").touch()  # Permissions would not stop root.
    result = once(copy)
    assert result.returncode == 0
    assert "cannot save offsets" in result.stderr
    assert receiver.bodies() == ["line 1", "line 2"]


def test_one_state_folder_serves_several_copied_folders(receiver, copy, tmp_path):
    twin = shutil.copytree(copy, tmp_path / "other" / "copy")
    for session_dir in (copy, twin, copy, twin):
        assert once(session_dir, "--state-dir", tmp_path / "state").returncode == 0
    assert receiver.bodies() == ["line 1", "line 2"] * 2


def test_once_fails_if_a_record_is_rejected(receiver, copy):
    receiver.script(Reply(rejects=lambda record: record.body == "line 2", message="too old"))
    result = once(copy)
    assert result.returncode == 1
    assert "1 rejected" in result.stdout
    assert receiver.events("raylog_otel.data_lost")


def test_once_gives_up_on_a_dead_backend_and_the_next_run_resumes(receiver, copy):
    receiver.stop()
    result = once(copy)
    assert result.returncode == 1
    assert "13 bytes are unsent" in result.stderr
    receiver.start()
    assert once(copy).returncode == 0
    assert receiver.bodies() == ["line 1", "line 2"]


@pytest.mark.parametrize(
    ("days", "named"), [(0.1, []), (1, ["Datadog"]), (8, ["Datadog", "Loki", "VictoriaLogs"])]
)
def test_once_warns_of_data_older_than_backends_keep(receiver, copy, days, named):
    stamp = time.strftime("%F %T", time.localtime(time.time() - days * 86400))
    (copy / "logs" / "dashboard.log").write_text(f"{stamp},000\tINFO head.py:1 -- old\n")
    result = once(copy)
    backends = ("Datadog", "Loki", "VictoriaLogs", "Cloud Logging")
    assert (result.returncode, [name for name in backends if name in result.stderr]) == (0, named)


def test_once_shows_progress_on_a_terminal(receiver, copy):
    screen, terminal = pty.openpty()
    receiver.script(Reply(delay=0.5))
    subprocess.run([*COMMAND, "run", "--once", "--session-dir", copy], stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as output:
        while piece := output.read(4096):
            shown += piece
    assert b"% of 0.0 MB" in shown


def test_console_output_holds_nothing_but_records(receiver, copy):
    result = once(copy, env={"OTEL_LOGS_EXPORTER": "console"})
    assert [json.loads(line)["body"] for line in result.stdout.splitlines()] == ["line 1", "line 2"]
    assert not receiver.requests


def test_the_off_switch_sends_and_saves_nothing(receiver, copy):
    assert once(copy, env={"OTEL_LOGS_EXPORTER": "none"}).returncode == 0
    assert not receiver.requests
    assert os.listdir(copy) == ["logs"]
