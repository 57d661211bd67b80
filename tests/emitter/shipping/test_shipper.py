import os
import time
from dataclasses import replace
from itertools import pairwise

import pytest

from raylog_otel.emitter.shipping.outbox import MOST_UNSAVED_BYTES
from raylog_otel.records import CHUNK_BYTES, Batch, Record, RecordFields
from raylog_otel.tail.files import Marks
from tests.support.shipping import numbered, rotate, tally

SECOND = 10**9


def own(event):
    return Batch({}, {}, [Record(0, 1, RecordFields(event=event), event.encode())])


def write_at(rig, name, text, time_ns):
    os.utime(rig.write(name, text), ns=(time_ns, time_ns))


def test_no_more_than_four_mib_is_sent_before_it_is_saved(rig):
    rig.backend.answering = False
    for index in range(3):
        rig.write(f"{index}.out", numbered(range(3000), 999))
    rig.run()
    assert MOST_UNSAVED_BYTES - CHUNK_BYTES < len(rig.bodies()) * 1000 <= MOST_UNSAVED_BYTES
    assert rig.shipper.progress().backlog_bytes == 9_000_000
    rig.backend.answering = True
    rig.flush()
    assert tally(rig.bodies()) == dict.fromkeys(range(3000), 3)


def test_a_quiet_file_is_not_delayed_by_a_flood_in_many_files(rig):
    rig.write("quiet.out", "")
    for index in range(20):
        rig.write(f"{index}.out", numbered(range(1000), 999))
    rig.step()
    rig.write("quiet.out", "me too\n")
    rig.step(0.2)
    assert rig.bodies("quiet.out") == ["me too"]
    assert len(rig.bodies()) < 3000


def test_busy_files_take_turns_and_many_small_ones_do_not_starve_them(rig):
    for name in ("a.out", "b.out"):
        rig.write(name, numbered(range(3000), 999))
    for index in range(1000):
        rig.write(f"small-{index}.out", "line\n")
    for _ in range(3):
        rig.step()
    assert 0 < len(rig.bodies("a.out")) < 3000
    assert 0 < len(rig.bodies("b.out")) < 3000
    assert 0 < rig.bodies().count("line") < 1000


@pytest.mark.parametrize(
    "age_s, fresh_line_sent, goes_first",
    [
        (600, False, False),
        (2400, True, True),
        (7200, False, True),
        (7200, True, False),
        (9e5, False, False),
    ],
)
def test_an_old_backlog_goes_first_only_while_that_can_save_it(
    rig, age_s, fresh_line_sent, goes_first
):
    rig.write("quiet.out", "fresh\n" * fresh_line_sent)
    rig.flush()
    write_at(rig, "flood.out", numbered(range(3000), 999), time.time_ns() - int(age_s) * SECOND)
    rig.write("quiet.out", "me too\n")
    rig.flush()
    assert (rig.bodies()[-1] == "me too") == goes_first


def test_a_backlog_that_yields_no_records_does_not_make_the_loop_sleep(rig):
    for hours in range(1, 10):
        write_at(rig, f"{hours}.out", ":job_id:02\n", time.time_ns() - hours * 3600 * SECOND)
    rig.run(0.05)
    assert rig.shipper.progress().sent_bytes == 9 * len(":job_id:02\n")


def test_a_waiting_line_holds_up_only_its_own_file_and_a_flush_ends_the_wait(rig):
    rig.write("a.out", "no end yet")
    rig.write("b.out", "whole\n")
    rig.run(2)
    assert rig.bodies() == ["whole"]
    rig.flush()
    assert rig.bodies() == ["whole", "no end yet"]
    rig.write("a.out", "waits again")
    rig.run(2)
    assert len(rig.bodies()) == 2
    rig.run(4)
    assert rig.bodies()[2:] == ["waits again"]


def test_a_flush_ends_though_the_writer_goes_on_and_not_before_the_acknowledgement(rig):
    rig.backend.answering = False
    rig.write("a.out", "before\n")
    flush = rig.shipper.flush()
    assert not rig.shipper.reached(flush)
    rig.run()
    assert not rig.shipper.reached(flush)
    rig.backend.answering = True
    rig.write("a.out", "after\n")
    rig.step(0.2)
    assert rig.shipper.reached(flush)
    assert rig.shipper.progress().backlog_bytes == len("after\n")


def test_a_steady_writer_makes_five_or_six_requests_a_second(rig):
    for number in range(1000):
        rig.write("a.out", numbered([number]))
        rig.step(0.002)
    assert 9 <= rig.backend.submissions <= 13


@pytest.mark.parametrize("files, within_s, stats_per_s", [(300, 0.8, 650), (5000, 10, 620)])
def test_quiet_files_are_polled_within_a_budget(rig, monkeypatch, files, within_s, stats_per_s):
    for index in range(files):
        write_at(rig, f"{index}.out", "", time.time_ns() - 60 * SECOND)
    rig.stop()
    rig.start().run(3)
    stats, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: stats.append(path) or lstat(path))
    rig.run(20)
    assert len(stats) <= 20 * stats_per_s
    for index in range(0, files, files // 20):
        rig.write(f"{index}.out", "awake\n")
    rig.run(within_s)
    assert len(rig.bodies()) == 20


@pytest.mark.parametrize("up", [True, False])
def test_few_bytes_are_read_twice_through_forty_rotations(rig, monkeypatch, up):
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *args: sizes.append(len(data := pread(*args))) or data)
    rig.backend.up = up
    for start in range(0, 20_000, 500):
        rotate(rig.write("a.out", numbered(range(start, start + 500), 99)))
        rig.step(0.05)
    rig.backend.up = True
    rig.flush()
    assert list(tally(rig.bodies()).items()) == [(number, 1) for number in range(20_000)]
    assert sum(sizes) < 1.05 * 20_000 * 100


def test_unstamped_lines_keep_their_time_through_an_outage_and_a_rotation(rig):
    rig.backend.up = False
    times = [time.time_ns() - (600 - index) * SECOND // 5 for index in range(600)]
    for index, written in enumerate(times):
        write_at(rig, "a.out", numbered([index]), written)
        rig.step(0.6 if index in (0, 301) else 0.2)
        if index == 300:
            rotate(rig.logs / "a.out", copy=True)
    rig.backend.up = True
    rig.flush()
    errors = [record.time - at for record, at in zip(rig.backend.records, times, strict=True)]
    assert min(errors) >= 0
    assert max(errors) <= SECOND


def test_marks_grow_coarser_evenly_past_their_bound():
    marks = Marks()
    for second in range(1, 10_001):
        marks.add(second * 100, second * SECOND, most=100)
    times = [mark.time // SECOND for mark in marks.after(0)]
    assert (times[0], times[-1]) == (1, 10_000)
    assert len(times) <= 100
    assert max(later - time for time, later in pairwise(times)) <= 256


def test_records_that_the_backend_rejects_are_reported_as_lost(rig):
    rig.backend.answering = False
    rig.write("a.out", "good\nbad\n")
    rig.run()
    receipt = rig.backend.unanswered.pop()
    rig.backend.receipts.append(
        replace(receipt, sent=1, rejected=1, rejected_bytes=3, reason="400")
    )
    rig.flush()
    progress = rig.shipper.progress()
    assert rig.losses == [("a.out", 3, "400", 1)]
    assert (progress.sent, progress.rejected, progress.backlog_bytes) == (1, 1, 0)


def test_in_a_long_outage_heartbeats_give_way_to_other_events(rig):
    rig.backend.up = False
    rig.shipper.send_own(own("ray.node_started"))
    for _ in range(1500):
        rig.shipper.send_own(own("raylog_otel.heartbeat"))
    rig.backend.up = True
    rig.flush()
    progress = rig.shipper.progress()
    assert rig.bodies() == ["ray.node_started"] + ["raylog_otel.heartbeat"] * 999
    assert progress.dropped == {"own_records_in_outage": 501}
    assert progress.events == {"ray.node_started": 1, "raylog_otel.heartbeat": 1500}
