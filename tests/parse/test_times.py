import json
import time
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from raylog_otel.node.identity import Node, SessionNodes
from tests.parse.test_readers import FORMATS, STAMP
from tests.support.stages import ERR, JOB, NODE, OUT, WORKER, WRITTEN, nanoseconds

MILLISECOND = 1_000_000
LOS_ANGELES = ZoneInfo("America/Los_Angeles")


def line(stamp, text="text"):
    return f"{stamp}\tINFO a.py:1 -- {text}\n"


def to_the_millisecond(records):
    return [record.time // MILLISECOND * MILLISECOND for record in records]


def test_stamps_are_local_and_survive_the_hour_that_is_repeated(stages):
    stamps = ["00:59:00", "01:30:00", "01:59:59", "01:00:00", "01:30:00", "02:00:00"]
    in_utc = ["07:59:00", "08:30:00", "08:59:59", "09:00:00", "09:30:00", "10:00:00"]

    at_once = stages(zone=LOS_ANGELES).write(
        ERR, "".join(line(f"2026-11-01 {at},000") for at in stamps)
    )
    records = at_once.read(ERR)
    session = stages(zone=LOS_ANGELES)
    one_by_one = [session.write(ERR, line(f"2026-11-01 {at},000")).read(ERR)[0] for at in stamps]

    expected = [nanoseconds(f"2026-11-01T{at}+00:00") for at in in_utc]
    assert to_the_millisecond(records) == to_the_millisecond(one_by_one) == expected


def test_a_fresh_line_in_the_repeated_hour_is_read_by_when_it_was_written(stages):
    session = stages(zone=LOS_ANGELES)
    session.written = nanoseconds("2026-11-01T09:30:00+00:00")
    records = session.write(ERR, line("2026-11-01 01:30:00,000")).read(ERR)

    assert to_the_millisecond(records) == [session.written]


@pytest.mark.parametrize(
    "name", ["tpu_logs/tpu_driver.h.u.log.INFO.20261231-235958.7", ERR], ids=["libtpu", "absl"]
)
def test_a_stamp_with_no_year_crosses_new_year(stages, name):
    session = stages()
    session.written = nanoseconds("2027-01-01T00:00:05")
    session.write(
        name, "I1231 23:59:59.000001 7 a.cc:1] old\nI0101 00:00:01.000001 7 a.cc:1] new\n"
    )

    expected = [nanoseconds("2026-12-31T23:59:59"), nanoseconds("2027-01-01T00:00:01")]
    assert to_the_millisecond(session.read(name)) == expected


def test_libtpus_own_zone_counts_in_all_its_files(stages):
    info, fatal = (f"tpu_logs/d.h.u.log.{level}.20261225-042253.7" for level in ("INFO", "FATAL"))
    session = stages()
    session.write(info, "I1225 04:22:53.000001 7 a.cc:1] timezone is CST (currently UTC -06:00)\n")
    session.write(fatal, "F1225 04:22:54.000001 7 a.cc:1] Check failed\n")

    expected = [nanoseconds("2026-12-25T10:22:53"), nanoseconds("2026-12-25T10:22:54")]
    assert to_the_millisecond(session.read_all()) == expected


def test_equal_lines_have_distinct_rising_times_in_one_file_and_across_two(stages):
    text = line("2026-12-25 10:16:01,154") * 50 + "bare\n" * 50
    session = stages()

    files = [
        [each for _ in range(3) for each in session.write(name, text).read(name)]
        for name in (OUT, ERR)
    ]

    assert all(a.time < b.time for records in files for a, b in pairwise(records))
    assert len({record.time for records in files for record in records}) == 600


def test_a_second_reading_gives_the_same_times(stages):
    text = "first\n" + line("2026-12-25 10:16:01,154") + "bare\n"

    first, again = (stages().write(OUT, text).read(OUT) for _ in range(2))

    assert first == again


def test_a_bare_line_in_an_old_file_takes_its_time_from_its_neighbours(stages):
    text = "first\n" + line("2026-12-25 10:16:01,154") + "last\n"

    records = stages().write(OUT, text).read(OUT)

    stamp = nanoseconds("2026-12-25T10:16:01.154")
    assert to_the_millisecond(records) == [stamp - MILLISECOND, stamp, stamp]


def test_a_bare_line_written_later_has_the_time_of_its_writing(stages):
    session = stages().write(OUT, line("2026-12-25 12:00:00,000"))
    session.read(OUT)
    session.written = nanoseconds("2026-12-25T12:30:00")

    records = session.write(OUT, line("2020-01-01 00:00:00,000", "quoted") + "bare\n").read(OUT)

    assert to_the_millisecond(records) == [nanoseconds("2020-01-01T00:00:00"), session.written]


SESSION = SessionNodes(Node(NODE, {"ray.session": "session_2026-12-01_08-00-00_000000_7"}))
CORE = f"python-core-worker-{WORKER}_77.log"


def row(timestamp):
    return json.dumps({"level": "info", "message": "a row", "timestamp": timestamp}) + "\n"


@pytest.mark.parametrize("nodes", [SESSION, None], ids=["in a session", "in any folder"])
@pytest.mark.parametrize("name", [OUT, "job-driver-a.log"])
@pytest.mark.parametrize(
    "old",
    [row("2019-03-04T05:06:07Z"), line("2019-03-04 05:06:07,000"), row("2026-12-10T00:00:00Z")],
)
def test_an_old_line_does_not_move_the_prints_around_it(stages, nodes, name, old):
    records = stages(nodes=nodes).write(name, "bare\n" * 500 + old + "bare\n" * 500).read(name)

    assert to_the_millisecond(each for each in records if each.body == "bare") == [WRITTEN] * 1000


def test_a_line_moves_prints_only_within_the_life_of_its_process(stages):
    session = stages(nodes=SESSION).write(CORE, "[2026-12-20 11:00:00,000 I 7 7] a.cc:1: begins\n")
    text = row("2026-12-20T10:00:00Z") + "first\n" + line("2026-12-20 11:30:00,000") + "second\n"

    records = session.write(OUT, text).read(OUT)

    times = ["10:00:00", "11:29:59.999", "11:30:00", "11:30:00"]
    assert to_the_millisecond(records) == [nanoseconds(f"2026-12-20T{each}") for each in times]


def test_a_line_moves_no_print_to_before_its_file_was_made(stages):
    session = stages(nodes=SESSION)
    born = time.time_ns()
    session.write(OUT, row(born // 10**9 - 3600) + "bare\n")
    session.written = time.time_ns()

    assert session.read(OUT)[1].time >= born - MILLISECOND


@pytest.mark.parametrize(
    ("text", "stated"),
    [
        (row("2019-03-04T05:06:07Z"), "2019-03-04T05:06:07"),
        (line("2026-12-01 07:59:00,000"), "2026-12-01T07:59:00"),
        (line("2026-12-25 12:01:00,000"), "2026-12-25T12:01:00"),
        ("2026-12-25T12:00:00-08:00 [info     ] text\n", "2026-12-25T20:00:00"),
    ],
)
def test_a_time_before_the_session_or_after_the_writing_is_only_an_attribute(stages, text, stated):
    (record,) = stages(nodes=SESSION).write(OUT, text).read(OUT)

    assert to_the_millisecond([record]) == [WRITTEN]
    assert record.attributes["log.stated_time"] == f"{stated}.000000000Z"


def test_a_job_in_utc_on_a_node_in_los_angeles_is_not_ahead_and_keeps_its_owner(stages):
    session = stages(nodes=SESSION, zone=LOS_ANGELES)
    session.write("job-driver-a.log", line("2026-12-25 12:00:00,000", "Connected to Ray cluster."))
    session.write(
        f"python-core-driver-{JOB}{'f' * 48}_5.log",
        "[2026-12-25 12:00:00,010 I 5 5] a.cc:1: Constructing CoreWorkerProcess. pid: 5\n",
    )

    records = session.read_all()

    assert to_the_millisecond(records) == [WRITTEN] * 2
    assert [record.ids for record in records] == [(JOB, "a")] * 2


def test_libtpus_lines_may_be_older_than_the_session(stages):
    name = "tpu_logs/d.h.u.log.INFO.20261130-100000.7"

    records = stages(nodes=SESSION).write(name, "I1130 10:00:01.000001 7 a.cc:1] old\n").read(name)

    assert to_the_millisecond(records) == [nanoseconds("2026-11-30T10:00:01")]


@pytest.mark.parametrize(("text", "_level", "fraction", "_attributes"), FORMATS)
def test_a_backlog_is_put_in_order_by_the_times_that_its_records_get(
    stages, text, _level, fraction, _attributes
):
    data = f"bare\n{text}\n".encode()

    found = list(stages().pipeline.stamps(OUT, data, WRITTEN, 0, len(data)))

    assert found == ([] if fraction is None else [(5, nanoseconds(STAMP + fraction))])
