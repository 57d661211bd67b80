import errno
import os
import shutil
import stat

import pytest

from raylog_otel.tail import catalog
from raylog_otel.tail.checkpoints import OffsetsInUse
from raylog_otel.tail.reading import Descriptors
from raylog_otel.tail.tailer import Tailer
from tests.support.shipping import Lines, Rig, numbered, tally


def saved(rig):
    return rig.offsets / "offsets.jsonl"


def test_a_restart_goes_on_from_the_acknowledged_offset_with_its_parser_state(rig):
    rig.write("a.out", ":job_id:02\nacknowledged\n")
    rig.flush()
    rig.backend.answering = False
    rig.write("a.out", "unanswered\n")
    rig.run()
    rig.kill()
    rig.backend.answering = True
    rig.start().flush()
    assert rig.bodies() == ["acknowledged", "unanswered", "unanswered"]
    assert rig.backend.records[-1].resource == {"job_id": "02"}


def test_a_later_receipt_does_not_save_past_an_earlier_request(rig):
    rig.backend.answering = False
    for text in ("first\n", "second\n"):
        rig.write("a.out", text)
        rig.run()
    rig.backend.receipts.append(rig.backend.unanswered.pop())
    rig.run()
    rig.kill()
    rig.backend.answering = True
    rig.start().flush()
    assert rig.bodies() == ["first", "second"] * 2


@pytest.mark.parametrize(
    "damage, said",
    [
        (lambda text: b"", "is empty or damaged"),
        (lambda text: bytes(len(text)), "is empty or damaged"),
        (lambda text: text[:5], "is empty or damaged"),
        (lambda text: b"[1]\n", "is empty or damaged"),
        (lambda text: text[:-9], "1 damaged row"),
        (lambda text: text.replace(b"false", b'"no"'), "damaged row"),
        (lambda text: text.replace(b'"version":1', b'"version":2'), "has version 2"),
    ],
)
def test_damaged_state_is_named_and_repeats_lines_but_loses_none(rig, damage, said):
    rig.write("a.out", "before\n")
    rig.flush()
    rig.stop()
    saved(rig).write_bytes(damage(saved(rig).read_bytes()))
    rig.write("a.out", "after\n")
    rig.start().flush()
    assert rig.bodies() == ["before", "before", "after"]
    assert said in rig.shipper.progress().state_trouble
    rig.stop()
    rig.start().flush()
    assert (len(rig.bodies()), rig.shipper.progress().state_trouble) == (3, "")


def test_shipping_goes_on_while_state_cannot_be_saved_and_saving_resumes(rig, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    rig.write("a.out", numbered(range(6000), 1000))
    rig.flush()
    assert "No space left on device" in rig.shipper.progress().state_trouble
    assert list(rig.offsets.iterdir()) == []
    monkeypatch.undo()
    rig.run(6)
    assert rig.shipper.progress().state_trouble == ""
    rig.kill()
    rig.start().flush()
    assert tally(rig.bodies()) == dict.fromkeys(range(6000), 1)


def test_a_state_folder_that_cannot_be_made_does_not_stop_shipping(tmp_path):
    rig = Rig(tmp_path)
    rig.offsets.parent.touch()
    rig.write("a.out", "line\n")
    rig.start().flush()
    assert rig.bodies() == ["line"]
    assert "cannot save offsets" in rig.shipper.progress().state_trouble
    rig.stop()


def test_a_session_that_was_cleaned_away_is_not_made_again(rig):
    rig.write("a.out", "line\n")
    rig.flush()
    shutil.rmtree(rig.session)
    rig.run(30)
    rig.stop()
    assert not rig.session.exists()


def test_a_second_shipper_is_refused_until_the_first_has_left(rig):
    second = Rig(rig.session)
    with pytest.raises(OffsetsInUse):
        second.start()
    rig.stop()
    second.start().stop()


def test_a_tailer_without_an_offsets_folder_holds_and_writes_nothing(tmp_path):
    (tmp_path / "a.out").write_text("line\n")
    before = os.listdir("/proc/self/fd")
    tailer = Tailer([tmp_path], Lines().identify, None, Descriptors(), wake=None)
    assert len(os.listdir("/proc/self/fd")) <= len(before)
    [log] = tailer.refresh(0)
    assert tailer.read(log, 100).data == b"line\n"
    tailer.save(0)
    tailer.close()
    assert (os.listdir(tmp_path), tailer.state_trouble) == (["a.out"], "")


def test_a_restart_matches_only_what_changed_and_still_follows_the_rest(rig, monkeypatch):
    for name in ("same.out", "not utf-8 \udcff.out", "grown.out"):
        rig.write(name, "before\n")
    rig.flush()
    rig.stop()
    rig.write("grown.out", "meanwhile\n")
    matched, match = set(), catalog.match
    monkeypatch.setattr(
        catalog, "match", lambda log, *rest: matched.add(log.name) or match(log, *rest)
    )
    rig.start().run()
    assert matched == {"grown.out"}
    rig.write("same.out", "after\n")
    rig.run()
    assert rig.bodies() == ["before"] * 3 + ["meanwhile", "after"]


def test_state_is_private_to_its_user(rig):
    rig.write("a.out", "line\n")
    rig.flush()
    paths = (rig.offsets.parent, rig.offsets, saved(rig))
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600]


@pytest.mark.parametrize("running", [True, False])
def test_deleted_files_are_forgotten(rig, running):
    paths = [rig.write(f"gone-{index}.out", "line\n") for index in range(20)]
    rig.write("kept.out", "line\n")
    rig.flush()
    if not running:
        rig.stop()
    for path in paths:
        path.unlink()
    (rig if running else rig.start()).run(15)
    assert "gone" not in saved(rig).read_text()
    assert "kept" in saved(rig).read_text()


def test_a_save_writes_only_the_log_that_changed_and_the_file_stays_small(rig):
    for index in range(100):
        rig.write(f"{index}.out", "line\n")
    rig.flush()
    before = saved(rig).read_text()
    rig.write("0.out", "more\n")
    rig.flush()
    assert saved(rig).read_text().removeprefix(before).count("\n") == 1
    for _ in range(2500):
        rig.write("0.out", "more\n")
        rig.step(0.2)
    assert saved(rig).read_text().count("\n") < 2300


def test_files_that_outlive_a_session_are_not_sent_again_by_the_next(tmp_path):
    (tpu := tmp_path / "tpu").mkdir()
    rigs = []
    for name in ("first", "second", "third"):
        rig = Rig(tmp_path / name, lambda name=name: Lines(tmp_path / name / "logs", tpu))
        rig.write("raylet.out", "the same in each session\n")
        with (tpu / "driver.INFO").open("a") as file:
            file.write(name + "\n")
        rig.start(inherit=[earlier.offsets for earlier in rigs]).flush()
        rig.stop()
        rigs.append(rig)
        assert sorted(rig.bodies()) == sorted([name, "the same in each session"])
        assert rig.losses == []
