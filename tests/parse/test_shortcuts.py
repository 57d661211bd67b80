"""Each quick way of reading gives what the plain way gives."""

import json
import re
from datetime import timezone

import pytest

from raylog_otel.parse.json_lines import json_reader
from raylog_otel.parse.recurring import for_recurring_text
from raylog_otel.parse.search import matching_lines
from raylog_otel.parse.timestamps import Clock
from tests.support.stages import JOB, NODE, OUT, WORKER, WRITTEN

LINE = {"asctime": "2026-12-25 10:16:01,154", "levelname": "INFO", "message": "step done"}
CONTEXT = {"filename": "a.py", "lineno": 8, "job_id": JOB, "worker_id": WORKER, "node_id": NODE}
EXACT = {"timestamp_ns": 1798193761154321987}


def read(line, in_worker):
    record = json_reader(8, in_worker)(line.encode(), 0, Clock(timezone.utc, WRITTEN))
    if record is None:
        return None
    fields, body = record.fields, record.body.decode().replace(line, "the whole line")
    return record.time, body, fields.severity, fields.attributes, fields.job_id


@pytest.mark.parametrize("in_worker", [False, True])
@pytest.mark.parametrize(
    "more",
    [
        {},
        CONTEXT,
        CONTEXT | EXACT,
        EXACT | CONTEXT,
        {"inner": EXACT},
        {"timestamp_ns": 9798193761154321987},
        {"timestamp": "2026-12-25T09:00:00Z"},
        {"asctime": "2026-13-45 10:16:01,154"},
        {"levelname": "LOUD"},
        {"message": ""},
        {"message": 'a "quoted" \\ word\n'},
        {"message": "größer │"},
        {"msg": "another"},
        {"exc_text": "Traceback (most recent call last):\nValueError"},
        {"loss": float("nan")},
        {"big": 10**30},
        {f"key{number}": number for number in range(9)},
    ],
)
def test_a_json_line_reads_the_same_in_rays_layout_as_in_another(more, in_worker):
    rays = json.dumps(LINE | more, ensure_ascii=False)
    other = json.dumps(LINE | more, ensure_ascii=False, separators=(",", ":"))

    assert read(rays, in_worker) == read(other, in_worker) is not None


@pytest.mark.parametrize(
    "end", ["", ", ", "} more", ', "a": {"timestamp_ns": 1798193761154321987}']
)
def test_a_line_that_only_begins_in_rays_layout_is_no_json(end):
    assert read(json.dumps(LINE)[:-1] + end, in_worker=True) is None


@pytest.mark.parametrize("start", [0, 1, 3, 6])
@pytest.mark.parametrize("data", [b"a1\na2 a3\n\nb\ra4\na5", b"b a1\na2\n"])
def test_matching_lines_finds_what_a_search_of_all_bytes_does(data, start):
    pattern = re.compile(rb"^a\d", re.M)

    found = [each.span() for each in matching_lines(pattern, data, start)]

    assert found == [each.span() for each in pattern.finditer(data, start)]


@pytest.mark.parametrize(("length", "calls"), [(100, 1), (100_000, 2)])
def test_only_a_short_text_is_remembered(length, calls):
    seen = []
    note = for_recurring_text(seen.append)

    note("x" * length)
    note("x" * length)

    assert len(seen) == calls


@pytest.mark.parametrize(
    ("stamp", "is_parsed"),
    [("2026-12-25 10:16:02", True), ("2026/12/25 10:16:02", False), ("2026-12-45 10:16:02", False)],
)
def test_a_known_prefix_of_rays_still_needs_a_stamp_of_rays(stages, stamp, is_parsed):
    lines = [f"{each},154\tINFO a.py:8 -- done\n" for each in ("2026-12-25 10:16:01", stamp)]

    records = stages().write(OUT, "".join(lines)).read(OUT)

    assert (records[1].body == "done") is is_parsed
