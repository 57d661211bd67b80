"""Very many files: those that are finished, or that wait in a backlog, are kept packed."""

import errno
import os
import shutil
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest

from raylog_otel.config import Settings
from raylog_otel.emitter.shipping import cleanup, shipper
from raylog_otel.evidence import reader
from raylog_otel.node.identity import Node, SessionNodes
from raylog_otel.pipeline import Pipeline
from raylog_otel.tail import checkpoints, disk, polling
from tests.support.cleaning import DEAD_PID, CleaningRig
from tests.support.many_files import pack_early, whole_logs
from tests.support.shipping import Rig, real_pipeline, rotate

FIXTURES = Path(__file__).parents[1] / "fixtures"
MARKERS = ":job_id:02000000\n:task_name:work\n"


@pytest.fixture(autouse=True)
def _pack_early(monkeypatch):
    pack_early(monkeypatch)


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, lambda: real_pipeline(tmp_path))
    yield rig
    rig.stop()


def name(number):
    return f"worker-{number:056x}-ffffffff-{DEAD_PID + number}.out"


def write_old(rig, name, text, age_s=1200):
    os.utime(path := rig.write(name, text), (time.time() - age_s,) * 2)
    return path


def finish(rig, count=10):
    paths = [write_old(rig, name(number), f"{MARKERS}first\n") for number in range(count)]
    rig.start().flush()
    rig.run()
    assert (whole_logs(rig), rig.bodies()) == (set(), ["first"] * count)
    rig.backend.records.clear()
    return paths


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def move_to_old(path):
    (old := path.parent / "old").mkdir()
    return path.rename(old / path.name)


def replace(path):
    path.with_name("new.txt").write_text(":job_id:03000000\n")
    path.with_name("new.txt").rename(path)


@pytest.mark.parametrize("when", ["running", "stopped", "restarted"])
@pytest.mark.parametrize(
    ("change", "job"),
    [
        (lambda path: None, "02000000"),
        (rotate, "02000000"),
        (lambda path: rotate(path, copy=True), "02000000"),
        (move_to_old, "02000000"),
        (replace, "03000000"),
        (lambda path: path.write_text(":job_id:03000000\n"), "03000000"),
    ],
    ids=["grown", "rotated", "copied", "moved", "replaced", "truncated"],
)
def test_a_finished_file_is_followed_through_any_change(rig, change, job, when):
    path = finish(rig)[4]
    if when != "running":
        rig.kill()
    if when == "restarted":
        rig.start().run()
    moved = change(path)
    append(moved if isinstance(moved, Path) else path, "second\n")
    (rig.start() if when == "stopped" else rig).run(2)
    assert [(each.body, each.resource["job_id"]) for each in rig.backend.records] == [
        ("second", job)
    ]
    rig.kill()
    rig.start().flush()
    assert (rig.bodies(), rig.losses) == (["second"], [])


def test_a_restart_opens_no_finished_file_and_counts_them_all(rig, monkeypatch):
    move_to_old(finish(rig)[0])
    rig.run(2)
    rig.stop()
    opened = []
    monkeypatch.setattr(disk, "open_file", opened.append)
    monkeypatch.setattr(reader, "without_blocking", lambda path, _: opened.append(path))
    rig.start().flush()
    assert (opened, whole_logs(rig), rig.shipper.progress().files) == ([], set(), 10)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(',"assumed":[],"notes_rejected":true', ""),
        lambda text: text + '["worker-',
        lambda text: text.replace('{\\"j', "{"),
    ],
    ids=["saved by the first release", "torn", "with a damaged parser state"],
)
def test_an_old_or_damaged_checkpoint_is_packed_too_and_repeats_nothing(rig, change):
    finish(rig)
    rig.stop()
    saved = rig.offsets / "offsets.jsonl"
    text = saved.read_text()
    assert change(text) != text
    saved.write_text(change(text))
    rig.start().flush()
    assert (whole_logs(rig), rig.bodies(), rig.shipper.progress().files) == (set(), [], 10)


def test_the_files_that_were_written_last_stay_whole(rig, monkeypatch):
    monkeypatch.setattr(polling, "MOST_IDLE", 3)
    monkeypatch.setattr(polling, "_MOST_QUIET", 3)
    for number in range(20):
        write_old(rig, name(number), f"{MARKERS}line\n", 100 + number)
    for _ in range(2):
        rig.start().flush()
        rig.run()
        assert whole_logs(rig) == {name(0), name(1), name(2)}
        rig.stop()


def test_a_deleted_file_is_forgotten(rig):
    for path in finish(rig)[1:]:
        path.unlink()
    rig.run(3)
    assert (rig.shipper.progress().files, rig.losses) == (1, [])
    assert (rig.offsets / "offsets.jsonl").read_text().count("worker-") == 1


def test_a_file_that_is_excluded_for_a_while_keeps_its_offset(rig):
    path = finish(rig)[0]
    settings, make = Settings(exclude=(path.name,)), rig.make_pipeline
    rig.stop()
    rig.make_pipeline = lambda: Pipeline(
        rig.session, None, settings, SessionNodes(Node()), live=True
    )
    rig.start().run()
    append(path, "second\n")
    rig.flush()
    assert rig.bodies() == []
    rig.stop()
    rig.make_pipeline = make
    rig.start().flush()
    assert rig.bodies() == ["second"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_backlog_waits_packed_and_goes_by_its_first_lines(rig, restart):
    for number in range(12):  # The earlier one begins, the later it was last written.
        stamp = datetime.fromtimestamp(time.time() - 3600 * (number + 1))
        text = f"{MARKERS}{stamp:%F %T},000\tINFO main.py:1 -- {number}\n"
        write_old(rig, name(number), text, 100 - number)
    rig.backend.up = False
    rig.start().run()
    if restart:
        rig.kill()
        rig.start().run()
    size = sum(path.stat().st_size for path in rig.logs.iterdir())
    assert rig.shipper.progress().backlog_bytes == size
    rig.backend.up = True
    rig.flush()
    assert rig.bodies() == [str(number) for number in range(11, -1, -1)]


@pytest.mark.parametrize("most_new_rows", [100, 3])
@pytest.mark.parametrize("killed", [False, True])
def test_an_outage_unpacks_no_backlog_and_a_file_deleted_meanwhile_is_reported(
    rig, monkeypatch, killed, most_new_rows
):
    monkeypatch.setattr(checkpoints, "_MOST_NEW_ROWS", most_new_rows)
    finish(rig, 1)
    paths = [write_old(rig, name(each), f"{MARKERS}line\n", 600 * each) for each in range(1, 11)]
    rig.backend.up = False
    rig.run(5)
    assert whole_logs(rig) == {name(10)}
    size = paths[0].stat().st_size
    paths[0].unlink()
    if killed:
        rig.kill()
        rig.start()
    rig.backend.up = True
    rig.flush()
    assert (len(rig.bodies()), [loss[:2] for loss in rig.losses]) == (9, [(name(1), size)])


@pytest.mark.parametrize(
    ("older", "newer"), [("a.out.1", "a.out"), ("a.out.1", "old/a.out"), ("old/a.out", "a.out")]
)
def test_a_new_logs_parts_are_read_in_order_though_they_begin_alike(rig, older, newer):
    write_old(rig, older, "step\n", 200)
    write_old(rig, newer, "step\nlast\n", 100)
    rig.start().flush()
    assert rig.bodies() == ["step", "step", "last"]


def test_packed_files_are_deleted_unless_a_record_was_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(cleanup, "_FILES_A_SWEEP", 4)
    rig = CleaningRig(tmp_path, after_s=20)
    finish(rig)
    rig.stop()
    saved = rig.offsets / "offsets.jsonl"
    saved.write_text(saved.read_text().replace(f'["{name(3)}', f'{{"rejected":true}}\n["{name(3)}'))
    for count in 10, 1:
        rig.start().run(19)
        assert len(os.listdir(rig.logs)) == count
        rig.run(60)
        assert (os.listdir(rig.logs), rig.shipper.progress().files) == ([name(3)], 1)
        rig.stop()
    assert (rig.bodies(), rig.losses) == ([], [])


def test_with_a_full_disk_logs_are_packed_and_are_deleted_only_once_saved(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    rig = CleaningRig(tmp_path, after_s=20)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "_write", full)
        paths = finish(rig)
        rig.run(40)
    assert all(map(Path.exists, paths))
    rig.run(6)
    rig.kill()
    rig.start().run(40)
    rig.stop()
    assert (rig.bodies(), os.listdir(rig.logs)) == ([], [])


@pytest.mark.parametrize(
    "capture", ["corpus/ray-2.61/head", "corpus/ray-2.44/worker", "serve/ray-2.61/worker"]
)
def test_records_after_a_restart_have_the_tags_that_they_have_with_no_packing(
    tmp_path, monkeypatch, capture
):
    def after_restart(session):
        """The workers' files were shipped before, and all that tells of them comes after."""
        rig, source = Rig(session, lambda: real_pipeline(session)), FIXTURES / capture / "logs"
        workers = [Path(shutil.copy2(each, rig.logs)) for each in source.glob("*worker-*")]
        rig.start().flush()
        rig.stop()
        rig.backend.records.clear()
        shutil.copytree(source, rig.logs, ignore=ignore, dirs_exist_ok=True)
        rig.start().flush()
        for path in workers:
            append(path, "\none more line\n")
        rig.flush()
        rig.stop()
        return Counter(
            repr((each.body, sorted(each.resource.items()), sorted(each.attributes.items())))
            for each in rig.backend.records
        )

    def ignore(folder, names):
        return [each for each in names if "worker-" in each and folder.endswith("/logs")]

    packed = after_restart(tmp_path / "packed")
    monkeypatch.undo()
    assert packed == after_restart(tmp_path / "whole")
    assert any("job_id" in each and "raylet.out" in each for each in packed)


def test_an_actor_that_writes_again_is_known_by_its_class_and_not_its_repr(rig):
    text = ":job_id:02000000\n:actor_name:RayTrainWorker\n:actor_name:Rank 0\n"
    path = write_old(rig, name(0), text + "Setting up process group for: env:// [rank=0, size]\n")
    rig.start().flush()
    rig.stop()
    rig.start().run()
    append(path, "later\n")
    rig.run()
    assert [each.attributes["rank"] for each in rig.backend.records] == [0, 0]


def test_a_backlog_gets_turns_though_busy_logs_keep_the_queue_full(rig, monkeypatch):
    monkeypatch.setattr(shipper, "_ROUND_BYTES", 1)  # One turn a round.
    busy = finish(rig, 3)
    for round_number in range(100):
        for path in busy:
            append(path, "busy\n")
        if round_number == 5:
            for number in range(3, 6):
                write_old(rig, name(number), f"{MARKERS}waited\n", 600)
        rig.step(0.5)
    assert rig.bodies().count("waited") == 3
