import os
import shutil

import pytest

from raylog_otel.tail import tracker
from tests.support.shipping import Rig, numbered, rotate, tally


@pytest.fixture(params=["running", "backend down", "stopped"])
def meanwhile(request, rig):
    """Does something to the files while the emitter is in each of its states, then flushes."""

    def do(*actions):
        if request.param == "stopped":
            rig.stop()
        rig.backend.up = request.param == "running"
        for action in actions:
            action()
            if rig.shipper:
                rig.run(0.6)
        rig.backend.up = True
        if not rig.shipper:
            rig.start()
        rig.flush()

    return do


def jobs(rig):
    return [(record.body, record.resource.get("job_id")) for record in rig.backend.records]


@pytest.mark.parametrize("copy", [False, True], ids=["rename", "copy and truncate"])
def test_rotated_parts_arrive_once_in_order_with_the_first_parts_job(rig, meanwhile, copy):
    path = rig.write("a.out", ":job_id:02\n" + numbered(range(10)))
    rig.flush()

    def write_and_rotate(start):
        rig.write("a.out", numbered(range(start, start + 50)))
        rotate(path, copy=copy)
        rig.write("a.out", numbered(range(start + 50, start + 200)))

    meanwhile(*(lambda start=start: write_and_rotate(start) for start in range(10, 1010, 200)))
    assert jobs(rig) == [(f"seq={number} ", "02") for number in range(1010)]
    assert rig.losses == []


def test_a_line_cut_by_a_rotation_is_one_record(rig, meanwhile):
    path = rig.write("a.out", "whole\nfirst half, ")
    rig.run()
    meanwhile(lambda: (rotate(path), rig.write("a.out", "second half\nnext\n")))
    assert rig.bodies() == ["whole", "first half, second half", "next"]
    assert [record.attributes["log.file.record_offset"] for record in rig.backend.records] == [
        0,
        6,
        12,
    ]


def test_a_copy_is_not_read_while_its_original_waits_to_be_truncated(rig):
    path = rig.write("a.out", numbered(range(100)))
    rig.flush()
    for size in (0, 300, None):
        (rig.logs / "a.out.1").write_bytes(path.read_bytes()[:size])
        rig.flush()
    path.write_text(numbered(range(100, 300)))
    rig.flush()
    assert tally(rig.bodies()) == dict.fromkeys(range(300), 1)


def test_a_copy_is_not_read_either_when_the_rotation_before_it_was_missed(rig):
    path = rig.write("a.out", numbered(range(100)))
    rig.flush()
    rotate(path, copy=True)
    rig.write("a.out", numbered(range(100, 200)))
    (rig.logs / "a.out.1").rename(rig.logs / "a.out.2")
    shutil.copy(path, rig.logs / "a.out.1")
    rig.flush()
    path.write_text(numbered(range(200, 400)))
    rig.flush()
    assert tally(rig.bodies()) == dict.fromkeys(range(400), 1)


@pytest.mark.parametrize("read_in_time", [True, False])
def test_lines_written_between_the_copy_and_the_truncation_arrive_or_are_reported(
    rig, read_in_time
):
    path = rig.write("a.out", numbered(range(100)))
    rig.flush()
    rig.backend.up = read_in_time
    shutil.copy(path, rig.logs / "a.out.1")
    rig.write("a.out", "between\n")
    rig.run()
    path.write_text("after\n")
    rig.backend.up = True
    rig.flush()
    assert rig.bodies()[100:] == ["between"] * read_in_time + ["after"]
    assert [loss.size for loss in rig.losses] == [8] * (not read_in_time)


def test_a_truncated_file_that_regrows_with_the_same_start_is_read_again(rig, meanwhile):
    banner = "banner " * 200 + "\n"
    path = rig.write("a.out", banner + numbered(range(10)))
    rig.flush()
    meanwhile(lambda: path.write_text(banner + numbered(range(10, 50))))
    assert tally(rig.bodies()) == dict.fromkeys(range(50), 1)


def test_a_writer_may_go_on_writing_to_a_renamed_part(rig):
    path = rig.write("a.out", ":job_id:02\none\n")
    rig.run()
    with path.open("a", buffering=1) as old:
        rotate(path)
        rig.write("a.out", "new\n")
        rig.run()
        old.write("late\n")
        rig.write("a.out", "newer\n")
        rig.run()
    assert jobs(rig) == [("one", "02"), ("new", "02"), ("late", "02"), ("newer", "02")]


def test_the_job_outlives_the_part_that_named_it(rig):
    path = rig.write("a.out", ":job_id:02\n")
    rig.flush()
    rotate(path)
    rig.flush()
    rig.stop()
    (rig.logs / "a.out.1").unlink()
    rig.start().flush()
    rig.stop()
    rig.write("a.out", "later\n")
    rig.start().flush()
    assert jobs(rig) == [("later", "02")]


def test_a_file_moved_to_old_is_not_sent_again(rig, meanwhile):
    path = rig.write("a.out", ":job_id:02\none\n")
    rig.flush()
    meanwhile(
        lambda: rig.write("a.out", "two\n"), lambda: os.renames(path, rig.logs / "old" / "a.out")
    )
    assert jobs(rig) == [("one", "02"), ("two", "02")]
    assert rig.losses == []


@pytest.mark.parametrize("how", ["rename over", "delete and create", "move to old and create"])
def test_a_replacement_is_a_new_log_even_with_the_same_first_lines(rig, meanwhile, how):
    rig.write("other.out", "")
    path = rig.write("a.out", "hello\n:job_id:02\nunfinished")
    rig.flush()

    def replace():
        if how == "rename over":
            rig.write("draft.txt", "hello\n").rename(path)
        elif how == "delete and create":
            path.unlink()
            rig.write("a.out", "hello\n")
        else:
            os.renames(path, rig.logs / "old" / "a.out")
            rig.write("a.out", "hello\n")

    meanwhile(replace, lambda: rig.write("a.out", "a line that is longer than the first file\n"))
    assert [job for _, job in jobs(rig)] == [None, "02", None, None]
    assert rig.bodies()[:3] == ["hello", "unfinished", "hello"]


def test_a_replaced_files_last_line_does_not_wait_or_join_the_next(rig):
    path = rig.write("a.out", "unfinished")
    rig.run()
    rig.write("draft.txt", "new\n").rename(path)
    rig.run()
    assert rig.bodies() == ["unfinished", "new"]


def test_a_reused_inode_with_the_same_bytes_under_another_name_is_a_new_file(rig, meanwhile):
    path = rig.write("a.out", "hello\n")
    rig.flush()
    meanwhile(lambda: path.rename(rig.logs / "b.out"))  # All that can be seen of a reuse.
    assert rig.bodies("b.out") == ["hello"]


def test_workers_that_print_identical_bytes_are_all_shipped(rig, meanwhile):
    text = ":job_id:02\n" + numbered(range(50), 40)
    rig.write("first.out", text)
    rig.flush()
    meanwhile(lambda: [rig.write(f"worker-{index}.out", text) for index in range(199)])
    assert tally(rig.bodies()) == dict.fromkeys(range(50), 200)


def test_a_copied_session_goes_on_where_the_original_stopped(rig, tmp_path):
    path = rig.write("a.out", ":job_id:02\none\n")
    rotate(path)
    rig.write("a.out", "two\n")
    rig.flush()
    rig.stop()
    rig.write("a.out", "three\n")
    copy = Rig(shutil.copytree(rig.session, tmp_path / "copy")).start(live=False)
    copy.flush()
    copy.stop()
    assert jobs(copy) == [("three", "02")]
    assert copy.losses == []


def test_a_file_deleted_in_an_outage_arrives_whole(rig):
    rig.backend.up = False
    path = rig.write("a.out", numbered(range(1000)))
    rig.run()
    with path.open("a") as writer:
        path.unlink()
        rig.run()
        writer.write(numbered(range(1000, 1100)))
    rig.run(60)
    rig.backend.up = True
    rig.flush()
    assert tally(rig.bodies()) == dict.fromkeys(range(1100), 1)
    assert rig.losses == []


def test_a_deleted_file_is_let_go_once_it_is_read(rig):
    path = rig.write("a.out", "one\n")
    rig.run()
    assert open_files(rig) == [str(path)]
    path.unlink()
    rig.run(15)
    assert open_files(rig) == []


def test_deleted_bytes_past_the_cap_are_given_up_oldest_first_and_reported(rig, monkeypatch):
    monkeypatch.setattr(tracker, "MOST_DELETED_BYTES", 2500)
    rig.backend.up = False
    for index in range(4):
        path = rig.write(f"{index}.out", numbered([index], 999))
        rig.run()
        path.unlink()
        rig.run()
    assert len(open_files(rig)) == 2
    rig.backend.up = True
    rig.flush()
    assert sorted(tally(rig.bodies())) == [2, 3]
    assert [(loss.log, loss.size) for loss in rig.losses] == [("0.out", 1000), ("1.out", 1000)]
    assert rig.shipper.progress().lost_bytes == 2000


@pytest.mark.parametrize("fate", [os.unlink, lambda path: os.truncate(path, 0)])
def test_unsent_bytes_that_vanish_while_the_emitter_is_stopped_are_reported(rig, fate):
    path = rig.write("a.out", "sent\n")
    rig.flush()
    rig.backend.up = False
    rig.write("a.out", "not sent\n")
    rig.run()
    rig.stop()
    fate(path)
    rig.backend.up = True
    rig.start().flush()
    assert [(loss.log, loss.size) for loss in rig.losses] == [("a.out", 9)]


def test_bytes_that_may_have_arrived_are_not_said_to_be_unread(rig):
    rig.backend.answering = False
    path = rig.write("a.out", "stored\n")
    rig.run()
    rig.stop()
    path.unlink()
    rig.start().flush()
    assert rig.bodies() == ["stored"]
    assert [loss.reason.split()[-1] for loss in rig.losses] == ["acknowledged"]


def test_a_part_rotated_away_unseen_is_reported(rig):
    path = rig.write("a.out", "sent\n")
    rig.flush()
    rig.stop()
    for text in ("lost\n", "kept in the one part\n"):
        rig.write("a.out", text)
        rotate(path, keep=1)
    rig.start().flush()
    assert rig.bodies() == ["sent", "kept in the one part"]
    assert [loss.log for loss in rig.losses] == ["a.out"]


def test_deleting_a_finished_file_beside_an_empty_copy_is_no_loss(rig):
    path = rig.write("a.out", "")
    rig.flush()
    rotate(path, copy=True)
    rig.write("a.out", "sent\n")
    rig.flush()
    rig.stop()
    path.unlink()
    rig.start().flush()
    assert (rig.bodies(), rig.losses) == (["sent"], [])


def open_files(rig):
    links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
    return [link for link in links if link.startswith(f"{rig.logs}/")]
