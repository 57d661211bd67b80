import errno
import os
import resource
import shutil
import socket
import threading

import pytest
from watchdog.observers.api import BaseObserver

from raylog_otel.emitter.shipping.shipper import Shipper
from raylog_otel.tail.discovery import Notifications
from raylog_otel.transform.masking import Masker
from tests.support.shipping import Backend, Lines, Rig, numbered, rotate, tally


@pytest.fixture
def tpu_rig(tmp_path):
    rig = Rig(tmp_path / "session", lambda: Lines(rig.logs, tmp_path / "tpu"))
    rig.tpu = tmp_path / "tpu"
    yield rig
    rig.stop()


def test_files_in_new_subfolders_are_found(rig):
    rig.run()
    (rig.logs / "a" / "b").mkdir(parents=True)
    rig.write("a/b/deep.log", "deep\n")
    rig.write("state.txt", "not a log\n")
    rig.run()
    assert rig.bodies() == ["deep"]


def test_a_folder_that_appears_late_is_followed_and_never_created(tpu_rig):
    tpu_rig.start().run()
    for text in ("first", "second"):
        assert not tpu_rig.tpu.exists()
        tpu_rig.tpu.mkdir()
        (tpu_rig.tpu / f"{text}.INFO").write_text(text + "\n")
        tpu_rig.run(2)
        shutil.rmtree(tpu_rig.tpu)
        tpu_rig.run(2)
    assert tpu_rig.bodies() == ["first", "second"]


def test_links_into_the_watched_folders_are_passed_over_quietly(tpu_rig):
    tpu_rig.tpu.mkdir()
    (tpu_rig.tpu / "driver.INFO.1234x").write_text("once\n")
    (tpu_rig.tpu / "driver.INFO").symlink_to("driver.INFO.1234x")
    (tpu_rig.logs / "tpu_logs").symlink_to(tpu_rig.tpu)
    (tpu_rig.logs / "loop").symlink_to(".")
    tpu_rig.start().flush()
    assert tpu_rig.bodies() == ["once"]
    assert tpu_rig.shipper.progress().skipped == {}


def test_links_that_lead_outside_pipes_and_sockets_are_skipped_and_named(
    rig, tmp_path, monkeypatch
):
    (tmp_path / "private").write_text("not a log\n")
    (rig.logs / "link.log").symlink_to(tmp_path / "private")
    (rig.logs / "folder").symlink_to(tmp_path)
    os.mkfifo(rig.logs / "pipe.log")
    monkeypatch.chdir(rig.logs)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    rig.flush()
    assert rig.bodies() == []
    assert rig.shipper.progress().skipped == {
        f"{rig.logs}/link.log": "a link that leads outside the watched folders",
        f"{rig.logs}/folder": "a link that leads outside the watched folders",
        f"{rig.logs}/pipe.log": "not a regular file",
        f"{rig.logs}/socket": "not a regular file",
    }
    (rig.logs / "pipe.log").unlink()
    rig.write("pipe.log", "a file now\n")
    rig.flush()
    assert rig.bodies() == ["a file now"]
    assert len(rig.shipper.progress().skipped) == 3


def test_a_session_given_through_a_link_is_kept_when_the_link_moves_on(tmp_path):
    latest = tmp_path / "session_latest"
    rig = Rig(tmp_path / "first", lambda: Lines(latest / "logs"))
    latest.symlink_to(rig.session)
    rig.write("a.out", "one\n")
    rig.start().flush()
    latest.unlink()
    latest.symlink_to(Rig(tmp_path / "second").write("a.out", "other\n").parents[1])
    rig.write("a.out", "two\n")
    rig.flush()
    rig.stop()
    assert rig.bodies() == ["one", "two"]


def test_the_state_folder_is_not_shipped_from_within_a_watched_folder(tmp_path):
    rig = Rig(tmp_path, lambda: Lines(tmp_path, tmp_path / "logs"))
    rig.write("a.out", "once\n")
    rig.start().run(3)
    rig.stop()
    assert rig.bodies() == ["once"]


def test_a_name_that_is_not_utf8_is_shipped_and_remembered(rig):
    rig.write(os.fsdecode(b"caf\xe9\n.out"), "once\n")
    rig.flush()
    rig.stop()
    rig.start().flush()
    assert rig.bodies() == ["once"]


def test_a_new_file_wakes_the_loop_and_a_write_does_not(tmp_path):
    woken = threading.Event()
    (tmp_path / "old").touch()
    notifications = Notifications(woken.set)
    notifications.watch(str(tmp_path))
    (tmp_path / "old").write_text("more")
    (tmp_path / "new").touch()
    assert woken.wait(60)
    assert notifications.drain() == {str(tmp_path / "new")}
    notifications.close()


def no_watches_left(*_, **__):
    raise OSError(errno.ENOSPC, "inotify watch limit reached")


@pytest.mark.parametrize(
    "owner, name, fault",
    [(BaseObserver, "schedule", no_watches_left), (Notifications, "on_any_event", lambda *_: None)],
    ids=["no watches left", "events overflow or never come"],
)
def test_polling_alone_follows_new_rotated_and_moved_files(rig, monkeypatch, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    rig.run()
    for start in range(0, 30, 10):
        path = rig.write("a.out", numbered(range(start, start + 10)))
        rig.run()
        rotate(path)
    rig.write("a.out", numbered([30]))
    os.renames(path, rig.logs / "old" / "a.out")
    rig.run()
    assert tally(rig.bodies()) == dict.fromkeys(range(31), 1)


def test_more_new_files_than_notifications_or_descriptors_all_arrive(tmp_path):
    rig = Rig(tmp_path)
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, allowed[1]))
    try:
        rig.backend.up = False
        rig.start().run()
        for index in range(5000):
            rig.write(f"{index}.out", numbered([index]))
        rig.run(3)
        rig.backend.up = True
        rig.run(3)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, allowed)
        rig.stop()
    assert tally(rig.bodies()) == dict.fromkeys(range(5000), 1)


def fail(monkeypatch, name, code, times, concerns=lambda target: True):
    """Has a system call fail. Returns a list that holds an item for each failure still to come."""
    real, left = getattr(os, name), [None] * times

    def call(target, *args, **options):
        if left and concerns(target):
            left.pop()
            raise OSError(code, os.strerror(code), target if isinstance(target, str) else None)
        return real(target, *args, **options)

    monkeypatch.setattr(os, name, call)
    return left


@pytest.mark.parametrize("call", ["lstat", "fstat", "pread", "scandir"])
@pytest.mark.parametrize("times", [1, 2, 12])
def test_a_stale_nfs_handle_neither_loses_nor_repeats(rig, monkeypatch, call, times):
    rig.write("a.out", numbered(range(100)))
    rig.flush()
    left = fail(monkeypatch, call, errno.ESTALE, times)
    rig.write("a.out", numbered(range(100, 200)))
    rig.write("b.out", numbered(range(200, 300)))
    rig.run(20)
    assert not left
    assert tally(rig.bodies()) == dict.fromkeys(range(300), 1)
    assert (rig.losses, rig.shipper.progress().skipped) == ([], {})


@pytest.mark.parametrize("times", [1, 5])
def test_a_stale_size_is_not_taken_for_a_truncation(rig, monkeypatch, times):
    path = rig.write("a.out", numbered(range(10)))
    stale, real = [os.lstat(path)] * times, os.lstat
    rig.write("a.out", numbered(range(10, 100)))
    rig.flush()
    monkeypatch.setattr(
        os, "lstat", lambda at: stale.pop() if stale and at == str(path) else real(at)
    )
    rig.run()
    rig.write("a.out", numbered([100]))
    rig.run()
    assert not stale
    assert tally(rig.bodies()) == dict.fromkeys(range(101), 1)


@pytest.mark.parametrize("known", [False, True], ids=["from the start", "after a restart"])
def test_an_unreadable_file_is_named_and_shipped_once_it_is_readable(rig, monkeypatch, known):
    path = str(rig.write("a.out", "one\n"))
    if known:
        rig.flush()
    rig.stop()
    rig.write("a.out", "two\n")
    rig.write("b.out", "other\n")
    # Root may read anything, so the refusal is played here.
    left = fail(monkeypatch, "open", errno.EACCES, 10_000, lambda target: target == path)
    rig.start().flush()
    progress = rig.shipper.progress()
    assert (progress.unreadable, progress.skipped) == (
        1,
        {path: "cannot be read: Permission denied"},
    )
    assert rig.bodies("b.out") == ["other"]
    left.clear()
    rig.run(2)
    assert rig.bodies("a.out") == ["one", "two"]
    assert rig.shipper.progress().skipped == {}


def test_a_file_that_the_pipeline_no_longer_wants_is_not_reported_lost(rig):
    rig.backend.up = False
    rig.write("a.out", "unsent\n")
    rig.run()
    rig.stop()
    pipeline = Lines(rig.logs)
    pipeline.identify = lambda path: None
    shipper = Shipper(Backend(), lambda: None, Masker(True, ()))
    session = shipper.follow(pipeline, rig.offsets)
    shipper.step(0)
    shipper.leave(session)
    assert shipper.losses() == []
