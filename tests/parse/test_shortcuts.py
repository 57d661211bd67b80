"""Each quick way of reading gives what the plain way gives."""

import json
import re
from dataclasses import replace
from datetime import timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raylog_otel.knowledge.files import Kind
from raylog_otel.parse.framing import frame
from raylog_otel.parse.json_lines import json_reader
from raylog_otel.parse.readers import dialects
from raylog_otel.parse.recurring import for_recurring_text
from raylog_otel.parse.search import matching_lines
from raylog_otel.parse.timestamps import Clock
from raylog_otel.records import Chunk, Mark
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
        {"big": [-(10**300), 1]},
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


@pytest.mark.parametrize("number", [2**64, -(10**30), 10**300])
def test_an_integer_beyond_64_bits_keeps_its_digits(number):
    attributes = read(json.dumps(LINE | {"one": number, "list": [number, 1]}), in_worker=True)[3]

    assert attributes == {"fields.one": number, "fields.list": f"[{number}, 1]"}


def test_lines_share_their_fields_though_an_id_looks_like_a_number():
    read_line, clock = json_reader(8, in_worker=True), Clock(timezone.utc, WRITTEN)
    lines = [json.dumps(LINE | {"message": text, "task_id": "ab5e12"}) for text in "ab"]

    first, second = (read_line(line.encode(), 0, clock) for line in lines)

    assert first.fields is second.fields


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


CPP = "[2026-12-25 10:16:01,240 I 20 20] (raylet) main.cc:87:"
PYTHON = "2026-12-25 10:16:02,154\tERROR worker.py:1680 --"
USUAL_LINES = [f"{CPP} started", f"{PYTHON} failed", "", "a second line"]
ODD_LINES = [
    *(CPP, PYTHON, f"{CPP}x", f"{PYTHON}x", f"{CPP} größer", f"{CPP} ended\r", f"\ufeff{CPP} a"),
    *(CPP[1:], f"[{PYTHON} a", CPP.replace("12-25", "13-45"), CPP.replace(" I ", " X ")),
    *(f"{CPP} [state-dump] NodeManager:", "[state-dump] Node ID: 5c", " ", "\0\0after a hole"),
    *(f"{CPP} \x1b[36mblue\x1b[0m", f"\x1b[36m{CPP} blue", f"{CPP} \x1b[1m[state-dump]"),
    *(CPP.replace("main", "\x1b[1mmain"), "\r 5%|#| 1/9\x1b[A", json.dumps(LINE), '{"a": 1}'),
    "INFO 2026-12-25 10:22:18,390 greet_Greeter dm4dlu06 -- GET / 200",
    *("[rank0]: Traceback (most recent call last):", "[rank1]: a", "[rank0]: ValueError"),
]
DIALECTS = dialects(32, keep_copies=False)


def framed(data, dialect, final):
    chunk = Chunk("raylet.out", data, 0, (Mark(len(data), WRITTEN),), final=final)
    frames = frame(chunk, dialect, Clock(timezone.utc, WRITTEN))
    records = [
        (each.offset, each.time, each.fields.severity, each.fields.attributes, each.body)
        for each in frames.records
    ]
    return records, frames.consumed, frames.wait_s, frames.joined


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    lines=st.lists(st.sampled_from(USUAL_LINES) | st.sampled_from(ODD_LINES), max_size=8),
    kind=st.sampled_from([Kind.RAYLET, Kind.SYSTEM]),
    final=st.booleans(),
)
def test_rays_messages_read_the_same_from_a_whole_chunk_as_line_by_line(lines, kind, final):
    data = "\n".join([USUAL_LINES[0], *lines, *USUAL_LINES]).encode()
    by_line = replace(DIALECTS[kind], messages=None)

    assert framed(data, DIALECTS[kind], final) == framed(data, by_line, final)


def test_dumps_colours_and_other_alphabets_stay_on_the_quick_way():
    quick = f"{CPP} [state-dump] a\n[state-dump] b\n\n{PYTHON} \x1b[1mgrößer\x1b[0m\n  more\n"
    data = f"{quick}{CPP} last\n".encode()

    records, end = DIALECTS[Kind.RAYLET].messages.read(data, Clock(timezone.utc, WRITTEN))

    assert [each.body.decode() for each in records] == [
        "[state-dump] a\n[state-dump] b",
        "größer\n  more",
    ]
    assert end == len(quick.encode())
