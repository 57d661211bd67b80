from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from tests.support.stages import ERR, OUT, nanoseconds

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
