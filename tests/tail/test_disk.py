"""An included folder whose mount hangs: a real one for the emitter, and a hang at each call."""

import itertools
import os
import shutil
import subprocess
import sys
import threading

import pytest

from raylog_otel.config import Settings
from raylog_otel.node.identity import Node, SessionNodes
from raylog_otel.pipeline import Pipeline
from raylog_otel.tail import disk
from tests.support.by_hand import NODE_ID, HandStarted
from tests.support.commands import COMMAND
from tests.support.emitting import append
from tests.support.fuse import Mount
from tests.support.pods import namespaces_allowed
from tests.support.receiver import Receiver
from tests.support.shipping import Rig, numbered, rotate, tally
from tests.support.waiting import until


@pytest.fixture
def mount(tmp_path):
    if not (namespaces_allowed() and os.access("/dev/fuse", os.R_OK | os.W_OK)):
        pytest.skip("needs FUSE in a mount namespace")
    for name in ("backing", "mnt"):
        (tmp_path / name).mkdir()
    with Mount(tmp_path / "backing", tmp_path / "mnt") as mounted:
        if not mounted.is_mounted:
            pytest.skip("FUSE cannot be mounted")
        yield mounted


def test_a_real_mount_that_hangs_stops_neither_rays_logs_nor_a_command_nor_the_end(mount, tmp_path):
    point, included = tmp_path / "mnt", tmp_path / "backing" / "train.log"
    with Receiver() as backend, HandStarted(tmp_path) as emitter:
        (emitter.logs / "link.log").symlink_to(point / "train.log")

        def start():
            words = ["run", "--session-dir", emitter.session, "--node-id", NODE_ID]
            emitter.output.touch()
            emitter.process = subprocess.Popen(
                [*mount.enter, *COMMAND, *words, "--include", point],
                env={**os.environ, **backend.environ, "TPU_LOG_DIR": str(tmp_path / "no-tpu")},
            )

        def check_hang():
            emitter.write(1)
            backend.wait_for(lambda record: record.body == emitter.written[-1])
            emitter.flush()
            emitter.status_when(
                lambda status: "not answer" in status["skipped"].get(str(point), "")
            )

        def check_answer(number):
            append(included, numbered([number]))
            mount.answer()
            until(lambda: number in tally(backend.bodies("seq=")))
            emitter.status_when(lambda status: str(point) not in status["skipped"])

        mount.hang()
        start()
        check_hang()
        check_answer(0)
        mount.hang()
        check_hang()
        check_answer(1)
        emitter.flush()
        mount.hang()
        check_hang()
        emitter.process.terminate()
        assert emitter.process.wait(60) == 0
        start()
        check_hang()
        check_answer(2)
        assert tally(backend.bodies("seq=")) == dict.fromkeys(range(3), 1)
        assert emitter.status()["lost_bytes"] == 0


def test_a_child_starts_while_a_file_is_held_on_a_real_mount_that_hangs(mount, tmp_path):
    (tmp_path / "backing" / "a").write_text("held")
    program = f"""
import subprocess
from raylog_otel.tail import disk
disk.isolate("{tmp_path}/mnt")
print(disk.pread(disk.open_file("{tmp_path}/mnt/a"), 9, 0).decode(), flush=True)
input()
subprocess.run("true")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    child = subprocess.Popen([*mount.enter, sys.executable, "-c", program], **pipes)
    assert child.stdout.readline() == "held\n"
    mount.hang()
    child.communicate("\n", timeout=60)
    assert child.returncode == 0


class Hang:
    """Fails the calls of the folders' threads whose numbers are in `calls`, as a hang would."""

    def __init__(self, monkeypatch):
        self.calls, self.count = (), 0
        collect = disk.FolderThread.collect

        def hanging(thread, *args):
            self.count += 1
            if self.count in self.calls:
                raise disk.NotAnswering(thread.name)
            return collect(thread, *args)

        monkeypatch.setattr(disk.FolderThread, "collect", hanging)

    def after(self, calls, length=10**9):
        self.calls = range(self.count + calls + 1, self.count + calls + 1 + length)

    def end(self):
        self.calls = ()


def including(session, folder):
    settings, nodes = Settings(include=(str(folder),)), SessionNodes(Node())
    return Rig(session, lambda: Pipeline(session, None, settings, nodes, live=True))


@pytest.mark.parametrize("length", [1, 10**9], ids=["one call", "all later calls"])
@pytest.mark.parametrize(
    "when, copy",
    [("running", False), ("running", True), ("restart", True), ("next session", False)],
)
def test_a_hang_at_any_call_neither_loses_nor_repeats(tmp_path, monkeypatch, copy, when, length):
    hang, folder = Hang(monkeypatch), tmp_path / "included"
    for calls in itertools.count():
        folder.mkdir()
        rig = including(tmp_path / f"session-{calls}", folder).start(live=False)
        path = append(folder / "a.log", numbered(range(20), 30))
        append(folder / "rank.0", numbered([20]))
        rig.flush()
        if when != "running":
            rig.stop()
        append(path, numbered([21]))
        rotate(path, copy=copy)
        append(path, numbered([22]))
        earlier = []
        if when == "next session":
            backend, earlier = rig.backend, [rig.offsets]
            rig = including(tmp_path / f"next-{calls}", folder)
            rig.backend = backend
        hang.after(calls, length)
        if not rig.shipper:
            rig.start(live=False, inherit=earlier)
        rig.write("raylet.err", numbered([23]))
        rig.flush()
        assert 23 in tally(rig.bodies())
        was_hit = hang.count >= hang.calls[0]
        hang.end()
        rig.flush()
        skipped = rig.shipper.progress().skipped
        rig.stop()
        assert (tally(rig.bodies()), rig.losses) == (dict.fromkeys(range(24), 1), []), calls
        assert skipped == {}
        shutil.rmtree(folder)
        if not was_hit:
            break
    assert calls > 10


def test_a_deleted_file_that_is_held_outlasts_a_hang(tmp_path, monkeypatch):
    hang = Hang(monkeypatch)
    (folder := tmp_path / "included" / "below").mkdir(parents=True)
    rig = including(tmp_path / "session", folder.parent).start()
    rig.backend.up = False
    path = append(folder / "a.log", numbered(range(10)))
    rig.run()
    path.unlink()
    rig.run()
    hang.after(0)
    rig.backend.up = True
    rig.run(30)
    assert list(rig.shipper.progress().skipped) == [str(folder.parent)]
    hang.end()
    rig.flush()
    rig.stop()
    assert (tally(rig.bodies()), rig.losses) == (dict.fromkeys(range(10), 1), [])


def test_rays_folder_gets_plain_calls_also_inside_an_included_one(tmp_path, monkeypatch):
    hang = Hang(monkeypatch)
    rig = including(tmp_path / "session", tmp_path).start()
    hang.after(0)
    rig.write("raylet.err", "line\n")
    rig.flush()
    rig.stop()
    assert rig.bodies() == ["line"]


def test_a_late_result_is_undone_and_calls_fail_at_once_until_then(monkeypatch):
    monkeypatch.setattr(disk, "PATIENCE_S", 0.1)
    thread, answer, undone = disk.FolderThread("/mnt"), threading.Event(), []
    with pytest.raises(disk.NotAnswering):
        thread.collect(map(answer.wait, [60]), undone.append)
    with pytest.raises(disk.NotAnswering):
        thread.call(undone.append, "never called")
    monkeypatch.undo()
    answer.set()
    until(lambda: undone)
    assert (undone, thread.call(len, "ab")) == ([True], 2)
