import json

import pytest

from raylog_otel.records import DEBUG, ERROR, FATAL, INFO, UNSET, WARN
from tests.support.stages import ERR, JOB, NODE, OUT, WORKER, WRITTEN, nanoseconds

STAMP = "2026-12-25T10:16:01"
PLACE = {"code.file.path": "train.py", "code.line.number": 88}

# line, severity, time, attributes. The body is "step done".
FORMATS = [
    ("2026-12-25 10:16:01,154\tINFO train.py:88 -- step done", INFO, ".154", PLACE),
    ("2026-12-25 10:16:01,154\tCRITICAL train.py:88 -- step done", FATAL, ".154", PLACE),
    ("[2026-12-25 10:16:01,240 W 9 10] train.py:88: step done", WARN, ".240", {"process.pid": 9}),
    ("[2026-12-25 10:16:01,240 D 9 9] (raylet) train.py:88: step done", DEBUG, ".240", PLACE),
    (
        "INFO 2026-12-25 10:16:01,390 app_Model dm4d a41-b -- step done",
        INFO,
        ".390",
        {"serve.component": "app_Model", "serve.instance": "dm4d", "request_id": "a41-b"},
    ),
    ("I1225 10:16:01.190115      18 train.py:88] step done", INFO, ".190115", PLACE),
    ("[rank3]:W1225 10:16:01.190000 18 train.py:88] step done", WARN, ".190", {"rank": 3}),
    ("[rank3]:[W1225 10:16:01.190115000 train.py:88] step done", WARN, ".190115", {"rank": 3}),
    ("E0000 00:00:1798194950.123456   97 train.py:88] step done", ERROR, None, PLACE),
    ("[rank3]: step done", UNSET, None, {"rank": 3}),
    ("2026-12-25 10:16:01.154321: W train.py:88] step done", WARN, ".154321", PLACE),
    (
        "2026-12-25 10:16:01.154 | SUCCESS  | app.train:step:88 - step done",
        INFO,
        ".154",
        {"logger.name": "app.train", "code.function.name": "step", "code.line.number": 88},
    ),
    ("\x1b[32m2026-12-25 10:16:01.154\x1b[0m | ERROR | a:b:1 - step done", ERROR, ".154", {}),
    ("2026-12-25 12:16:01.154 +02:00 | INFO     | a:<module>:1 - step done", INFO, ".154", {}),
    ("INFO:2026-12-25 10:16:01,154:jax._src.a:88: step done", INFO, ".154", {}),
    ("WARNING:my-app:step done", WARN, None, {"logger.name": "my-app"}),
    ("(EngineCore_DP0 pid=91) step done", UNSET, None, {"process.pid": 91}),
    ("2026-12-25 10:16:01 [warning  ] step done", WARN, "", {}),
    ("2026-12-25T12:16:01.5+02:00 [info     ] step done", INFO, ".500", {}),
    ("2026-12-25 10:16:01,154 - app - INFO - step done", INFO, ".154", {"logger.name": "app"}),
    ("2026-12-25 10:16:01,154 WARNING step done", WARN, ".154", {}),
    ("2026-12-25 10:16:01,154 [ERROR] step done", ERROR, ".154", {}),
    ("[2026-12-25 10:16:01,154][app][INFO] - step done", INFO, ".154", {"logger.name": "app"}),
    ("INFO 12-25 10:16:01 [train.py:88] step done", INFO, "", PLACE),
    ("(EngineCore_0 pid=91) INFO 12-25 10:16:01 train.py:88] step done", INFO, "", PLACE),
    ("WARNING:app.loader:step done", WARN, None, {"logger.name": "app.loader"}),
    ('{"level": "error", "msg": "step done", "ts": 1798193761.25}', ERROR, ".250", {}),
    ('{"event": "step done", "level": "info", "timestamp": "2026-12-25T10:16:01Z"}', INFO, "", {}),
    ('{"message": "step done", "severity": "WARNING", "time": 1798193761250}', WARN, ".250", {}),
    (
        '{"text": "…", "record": {"message": "step done", "level": {"name": "DEBUG"}, "line": 88, '
        '"file": {"name": "train.py"}, "time": {"timestamp": 1798193761.25}, "extra": {"k": 1}}}',
        DEBUG,
        ".250",
        {**PLACE, "fields.k": 1},
    ),
]


@pytest.mark.parametrize("end", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize(("line", "severity", "fraction", "attributes"), FORMATS)
def test_a_format_gives_its_level_time_and_place(stages, line, severity, fraction, attributes, end):
    records = stages().write(OUT, (line + end) * 3).read(OUT)

    assert len(records) == 3
    stated = WRITTEN if fraction is None else nanoseconds(STAMP + fraction)
    for record in records:
        assert (record.body, record.severity) == ("step done", severity)
        assert attributes.items() <= record.attributes.items()
        assert 0 <= record.time - stated < 1_000_000


@pytest.mark.parametrize(
    "line",
    [
        "plain text",
        "  indented, with a space at its end ",
        "2026-12-25 10:16:01 no level here",
        "2026-02-30 10:16:01,154\tINFO train.py:88 -- no such day",
        "0001-01-01 00:00:00,000\tINFO train.py:88 -- before the epoch",
        "I1332 25:61:01.190115 18 train.py:88] no such time",
        "Information is not a level",
        "{not json}",
        '{"cut": "short',
        "[1, 2, 3]",
        ":job_id:is not a marker",
        "one\rtwo",
        "naïve café 日本語 ✓",
        "a NUL \0 inside",
    ],
)
def test_a_line_in_no_known_format_arrives_unchanged(stages, line):
    (record,) = stages().write(ERR, line + "\n").read(ERR)

    assert (record.body, record.severity) == (line, UNSET)


@pytest.mark.parametrize(
    ("written", "bodies"),
    [
        (b"\x1b[1;32mgreen\x1b[0m means go\n", ["green means go"]),
        (b"\xef\xbb\xbfafter a BOM\n", ["after a BOM"]),
        (b"bad \xff\xfe bytes\n", ["bad \ufffd\ufffd bytes"]),
        (b"a surrogate \xed\xa0\x80\n", ["a surrogate \ufffd\ufffd\ufffd"]),
        (b"\0\0\0after a hole\n", ["after a hole"]),
        (b"one\n\n\ntwo\n", ["one", "two"]),
        (b"no line end", ["no line end"]),
        (b"\r  0%|  | 0/2\r 50%|# | 1/2\r100%|##| 2/2\n", ["100%|##| 2/2"]),
        (b"\r1it [00:01, 1.0it/s]\r2it [00:02, 1.0it/s]\n", ["2it [00:02, 1.0it/s]"]),
        (b"\r 50%|# | 1/2\r      \rwritten by tqdm.write\n", ["written by tqdm.write"]),
        (
            b"\r 50%|# | 1/2 [00:01]a print\r100%|##| 2/2\n",
            [" 50%|# | 1/2 [00:01]a print\r100%|##| 2/2"],
        ),
        (b"\r  0%|  | 0/2\x1b[A\n\r100%|##| 2/2\x1b[A\n", ["100%|##| 2/2"]),
        (b"a print\r  0%|  | 0/2\x1b[A\n", ["a print"]),
        (b'{"__magic_token__": "t", "x": 1, "closed": false}\nafter\n', ["after"]),
    ],
)
def test_a_body_is_the_text_that_a_terminal_shows(stages, written, bodies):
    assert [record.body for record in stages().write(ERR, written).read(ERR)] == bodies


def json_record(stages, line, name=OUT):
    (record,) = stages().write(name, line + "\n").read(name)
    return record


def test_a_users_field_shadows_no_tag(stages):
    line = '{"message": "m", "job_id": "mine", "status": 500, "log": "l", "tags": {"a": [1]}}'

    record = json_record(stages, line)

    assert record.ids == (JOB, None)
    assert {key: value for key, value in record.attributes.items() if "fields." in key} == {
        "fields.job_id": "mine",
        "fields.status": 500,
        "fields.log": "l",
        "fields.tags": '{"a": [1]}',
    }


def test_the_date_in_a_printed_row_is_not_the_records_time(stages):
    row = json_record(stages, '{"timestamp": "2019-01-01 10:00:00", "fare": 3}')
    logged = json_record(stages, '{"timestamp": "2019-01-01 10:00:00", "level": "info"}')

    assert row.attributes["fields.timestamp"] == "2019-01-01 10:00:00"
    assert 0 <= row.time - WRITTEN < 1_000_000
    assert 0 <= logged.time - nanoseconds("2019-01-01T10:00:00") < 1_000_000


def test_rays_json_line_keeps_its_context_and_traceback(stages):
    fields = {
        "asctime": "2026-12-25 10:16:01,012",
        "levelname": "ERROR",
        "message": "empty split",
        "exc_text": 'Traceback (most recent call last):\n  File "a.py"\nZeroDivisionError: x',
    }
    fields |= {"job_id": JOB, "worker_id": WORKER, "node_id": NODE, "task_name": "evaluate"}
    fields |= {"trace_id": "0a" * 16, "request_id": "r-1", "timestamp_ns": 1798193761012404663}

    record = json_record(stages, json.dumps(fields))

    assert record.body == "empty split\n" + fields["exc_text"]
    assert (record.time, record.trace_id) == (fields["timestamp_ns"], b"\x0a" * 16)
    assert record.attributes["task_name"] == "evaluate"
    assert record.attributes["request_id"] == "r-1"
    assert record.attributes["exception.type"] == "ZeroDivisionError"
    assert not [key for key in record.attributes if key.startswith("fields.")]


def test_a_train_log_is_its_workers(stages):
    session = stages().write(OUT, f":job_id:{JOB}\n")
    name = f"train/ray-train-app-worker-{WORKER}.log"

    (record,) = session.write(name, '{"message": "epoch 1", "world_rank": 2}\n').read(name)

    assert (record.ids[0], record.attributes["rank"]) == (JOB, 2)


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        ("1", 1),
        ("1.0", 1.0),
        ("true", True),
        ("null", "null"),
        ("NaN", "NaN"),
        ("123456789012345678901234567890", 123456789012345678901234567890),
        ("[123456789012345678901234567890]", "[123456789012345678901234567890]"),
        ('"\\ud800"', "\ud800"),
        ("[" * 300 + "]" * 300, "[" * 300 + "]" * 300),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_field_keeps_its_value_and_type(stages, value, kept):
    session = stages().write(OUT, '{"message": "m", "v": 1}\n')

    _, record = session.write(OUT, f'{{"message": "m", "v": {value}}}\n').read(OUT)

    assert (record.attributes["fields.v"], type(record.attributes["fields.v"])) == (
        kept,
        type(kept),
    )


@pytest.mark.parametrize(
    "fields",
    [
        {f"key{number}": number for number in range(100)},
        {"big": "x" * 40_000},
        {"k" * 60: 1},
    ],
    ids=["many", "large", "long key"],
)
def test_fields_past_the_limits_stay_in_the_body(stages, fields):
    line = json.dumps({"message": "m", "level": "warn", **fields})

    record = json_record(stages, line)

    attributes = {**record.attributes, **record.resource}
    assert (record.body, record.severity) == (line, WARN)
    assert len(attributes) < 64
    assert max(map(len, attributes)) < 50
    assert len(str(attributes)) < 32 * 1024


def test_json_nested_too_deep_is_a_plain_line(stages):
    line = '{"a":' * 20_000 + "1" + "}" * 20_000

    assert json_record(stages, line).body == line
