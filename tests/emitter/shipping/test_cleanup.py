"""`--delete-after` takes dead workers' shipped files, and nothing else."""

import errno
import fcntl
import json
import os
import subprocess
import time
from contextlib import suppress
from dataclasses import replace

import pytest

from raylog_otel import config
from raylog_otel.tail import checkpoints, deletion
from tests.support.cleaning import DEAD_PID, CleaningRig
from tests.support.receiver import Reply
from tests.support.shipping import rotate
from tests.support.waiting import until

MARKERS = ":job_id:02000000\n:task_name:work\n"


def name(number=1, stream="out", pid=None):
    return f"worker-{number:056x}-02000000-{pid or DEAD_PID + number}.{stream}"


@pytest.fixture
def rig(tmp_path):
    rig = CleaningRig(tmp_path / "session", after_s=20).start()
    yield rig
    rig.stop()


def left(rig):
    return sorted(str(path.relative_to(rig.logs)) for path in rig.logs.rglob("*") if path.is_file())


def test_all_files_of_a_dead_worker_go_in_time_with_no_loss_and_no_repeat(rig):
    rotate(rig.write(name(), MARKERS + "one\n"))
    rig.write(name(), "two\n")
    rig.write("old/" + name(stream="err"), MARKERS + "three\n")
    rig.write(f"python-core-worker-{1:056x}_{DEAD_PID + 1}.log", "four\n")
    rig.write(f"train/ray-train-sys-worker-{1:056x}.log", "five\n")
    size = sum((rig.logs / each).stat().st_size for each in left(rig))
    others = ["job-driver-a.log", f"python-core-driver-02000000{'f' * 48}_{DEAD_PID}.log"]
    others += ["raylet.out", name(2, pid=os.getpid())]
    for other in others:
        rig.write(other, "")
    rig.flush()
    rig.run(19)
    assert len(left(rig)) == 9
    rig.run(15)
    assert left(rig) == others
    progress = rig.shipper.progress()
    assert (progress.deleted_files, progress.deleted_bytes, progress.files) == (5, size, 4)
    rig.kill()
    rig.start().flush()
    assert (sorted(rig.bodies()), rig.losses) == (["five", "four", "one", "three", "two"], [])


def test_a_file_stays_while_another_process_has_it_open_and_so_does_its_sibling(rig):
    paths = [rig.write(name(stream=stream), MARKERS + "line\n") for stream in ("out", "err")]
    with paths[1].open() as file:
        reader = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[file.fileno()])
    rig.run(60)
    assert len(left(rig)) == 2
    reader.communicate()
    rig.run(10)
    assert left(rig) == []


def test_a_file_that_is_opened_under_the_lease_stays_and_the_signal_is_harmless(rig, monkeypatch):
    path = rig.write(name(), MARKERS)

    def fingerprint_and_open(*args, take=deletion.take_fingerprint):
        with suppress(BlockingIOError):
            os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        return take(*args)

    monkeypatch.setattr(deletion, "take_fingerprint", fingerprint_and_open)
    rig.run(60)
    assert path.exists()


def test_nothing_goes_where_there_are_no_leases(rig, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EINVAL, "no leases")

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    path = rig.write(name(), MARKERS)
    rig.run(60)
    assert path.exists()


def test_bytes_that_no_poll_has_seen_keep_a_file(rig):
    path = rig.write(name(), MARKERS)
    rig.flush()
    rig.write(name(), "late\n")
    tailer = rig.handle.tailer
    assert (tailer.delete([name()], str(rig.session)), path.exists()) == ([], True)


@pytest.mark.parametrize("link", ["logs", "old", "file", "hard"])
def test_nothing_goes_through_a_link(tmp_path, link):
    (outside := tmp_path / "outside").mkdir()
    (logs := tmp_path / "session" / "logs").parent.mkdir()
    (target := outside / name()).write_text(MARKERS + "line\n")
    logs.symlink_to(outside) if link == "logs" else logs.mkdir()
    if link == "old":
        (logs / "old").symlink_to(outside)
    elif link != "logs":
        (os.link if link == "hard" else os.symlink)(target, logs / name())
    rig = CleaningRig(logs.parent, after_s=1).start()
    rig.run(10)
    deleted = rig.shipper.progress().deleted_files
    rig.stop()
    assert (target.exists(), deleted) == (True, 0)


@pytest.mark.parametrize("verdict", [{"rejected": 1, "sent": 0}, {"in_doubt": True}])
def test_a_rejected_record_keeps_its_workers_files_through_restarts(rig, verdict):
    rig.backend.answering = False
    rig.write(name(), MARKERS + "bad\n")
    rig.run()
    rig.backend.unanswered = [replace(each, **verdict) for each in rig.backend.unanswered]
    rig.backend.answering = True
    rig.run()
    for _ in range(3):
        rig.write(name(), "good\n")
        rig.write(name(2), MARKERS + "good\n")
        rig.run(60)
        assert left(rig) == [name()]
        rig.kill()
        rig.start()


@pytest.mark.parametrize(
    "change",
    [lambda text: text.replace(',"notes_rejected":true', ""), lambda text: text + '{"rejec'],
    ids=["saved by the first release", "damaged"],
)
def test_a_file_stays_if_its_rejections_are_not_known(rig, change):
    rig.write(name(), MARKERS + "line\n")
    rig.flush()
    rig.stop()
    saved = rig.offsets / "offsets.jsonl"
    saved.write_text(change(saved.read_text()))
    for _ in range(2):
        rig.write(name(2), MARKERS)
        rig.start().run(60)
        rig.stop()
        assert (left(rig), rig.bodies()) == ([name()], ["line"])


def test_a_file_stays_until_its_checkpoint_is_written(rig, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = rig.write(name(), MARKERS + "line\n")
    monkeypatch.setattr(checkpoints, "_write", full)
    rig.run(60)
    assert path.exists()
    monkeypatch.undo()
    rig.run(60)
    assert not path.exists()


def test_system_lines_keep_their_job_in_an_outage_and_after_the_workers_files_have_gone(rig):
    prefix = f"[{time.strftime('%F %T')},000 I 9 9] (raylet) node_manager.cc:1:"
    path = rig.write(name(), MARKERS + "line\n")
    rig.flush()
    rig.backend.up = False
    rig.write("raylet.out", f"{prefix} Disconnecting worker worker_id={1:056x}\n")
    rig.run(60)
    rig.kill()
    rig.backend.up = True
    rig.start().run(60)
    assert not path.exists()
    rig.kill()
    rig.write("raylet.out", f"{prefix} A later line job_id=02000000\n")
    rig.start().flush()
    assert [record.resource.get("job_id") for record in rig.backend.records] == ["02000000"] * 3


def test_serves_workers_keep_their_files(rig):
    path = rig.write(name(), ":job_id:02000000\n:actor_name:ServeReplica:app:Model\n")
    rig.run(60)
    assert path.exists()


@pytest.mark.parametrize(
    "text, seconds", [("90s", 90), ("30m", 1800), ("12H", 43200), ("7d", 604800), ("off", None)]
)
def test_the_time_has_a_unit(text, seconds):
    assert config.load({"RAYLOG_OTEL_DELETE_AFTER": text}).delete_after == seconds


@pytest.mark.parametrize("text", ["12", "0s", "-1h", "1.5h", "true", "h"])
def test_a_time_that_could_be_misread_is_refused(text):
    with pytest.raises(config.SettingError, match=r"DELETE_AFTER .* a unit"):
        config.load({"RAYLOG_OTEL_DELETE_AFTER": text})


def test_the_emitter_deletes_only_when_told_and_spares_each_file_of_a_partial_success(
    node, backend
):
    for number, text in ((1, "bad\n"), (2, "good\n" * 9)):
        (node.logs / name(number)).write_text(MARKERS + text)
    backend.policy = lambda request: Reply(rejects=lambda record: record.body == "bad")
    (kept := node.logs / name(3)).write_text(MARKERS)
    node.start(backend.environ, "--once", "--delete-after", "1s")
    node.process.wait(60)
    assert kept.exists()
    node.start(backend.environ, "--delete-after", "1s")
    until(lambda: not kept.exists())
    status = node.status()
    assert (status["deleted_files"], status["lost_bytes"]) == (1, 0)
    assert "files of dead workers: 1\n" in node.command("status").stdout
    assert sorted(os.listdir(node.logs)) == [name(1), name(2)]
    saved = json.loads((node.state / "offsets" / "user-jobs.json").read_text())
    assert saved == {"version": 1, "jobs": ["02000000"]}
