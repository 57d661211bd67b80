import json

import pytest

from raylog_otel.knowledge.prefixes import PREFIXES
from raylog_otel.parse import prefixes
from raylog_otel.records import ERROR, MAX_ATTRIBUTES, UNSET
from tests.parse.test_blocks import BLOCKS, TRACEBACK, UNCAUGHT, prefixed
from tests.parse.test_readers import FORMATS
from tests.support.stages import ERR, OUT

DRIVER = "job-driver-a.log"
ENGINE = "\x1b[1;36m(EngineCore_DP0 pid=7)\x1b[0;0m "
OF_ENGINE = {"process.title": "EngineCore_DP0", "process.pid": 7}
SAID = ("rank", "local_rank", "process.title", "process.pid")

# A prefix, and what it says.
CERTAIN = {
    "[rank12]: ": {"rank": 12},
    "[rank12]:": {"rank": 12},  # torchrun --tee --role rank
    "[default3]:": {"local_rank": 3},
    "[1,5]<stderr>:": {"rank": 5},
    "[1,5]<stdout>: ": {"rank": 5},
    "(EngineCore_DP0 pid=7) ": OF_ENGINE,
    ENGINE: OF_ENGINE,
    "\x1b[0;36m(APIServer pid=1)\x1b[0;0m ": {"process.title": "APIServer", "process.pid": 1},
    "(Worker pid=9) ": {"process.title": "Worker", "process.pid": 9},
    "(VllmWorker rank=2 pid=9) ": {"process.title": "VllmWorker", "process.pid": 9, "rank": 2},
    ENGINE + "(Worker_TP0 pid=9) ": {"process.title": "Worker_TP0", "process.pid": 9},
    ENGINE + "[rank0]: ": {**OF_ENGINE, "rank": 0},
    "[default1]:[rank9]: ": {"local_rank": 1, "rank": 9},
    " 1: [rank9]: ": {"rank": 9},
    "1: [default3]:": {"local_rank": 3},
}
UNCERTAIN = {"0: ": {"rank": 0}, "  12: ": {"rank": 12}, "[trainer2]:": {"local_rank": 2}}


def said(record):
    return {key: record.attributes[key] for key in SAID if key in record.attributes}


def has_prefix(text):
    return text.startswith(("[rank", "("))


@pytest.mark.parametrize("row", PREFIXES, ids=lambda row: row.example)
def test_a_rows_example_is_a_prefix(row):
    example = row.example.encode()

    writer, text = prefixes.ALL.split(example + b"step done")

    assert (text, writer.is_certain) == (b"step done", bool(row.literal))
    assert writer.fields.attributes
    assert example[0] in row.first_bytes
    assert row.literal in example


@pytest.mark.parametrize("name", [OUT, DRIVER])
@pytest.mark.parametrize("prefix", CERTAIN)
def test_a_line_is_parsed_as_it_is_without_its_prefix(stages, prefix, name):
    lines = [row[0] for row in FORMATS if not has_prefix(row[0])]
    lines += ["a print", "", "\r 5%|#| 1/9\r99%|#| 9/9", '{"loss": 0.3}']
    bare = stages().write(DRIVER, "".join(f"{line}\n" for line in lines)).read(DRIVER)

    records = stages().write(name, "".join(f"{prefix}{line}\n" for line in lines)).read(name)

    for record, alone in zip(records, bare, strict=True):
        assert (record.body, record.severity) == (alone.body, alone.severity)
        assert abs(record.time - alone.time) < 2_000_000
        assert (CERTAIN[prefix] | said(alone)).items() <= record.attributes.items()
        for key in ("code.file.path", "logger.name", "fields.loss"):
            assert record.attributes.get(key) == alone.attributes.get(key)


@pytest.mark.parametrize(("prefix", "attributes"), (CERTAIN | UNCERTAIN).items())
def test_a_block_with_a_prefix_is_the_record_that_it_is_without(stages, prefix, attributes):
    blocks = [row for row in BLOCKS.values() if not has_prefix(row[0])]
    if prefix in ("[rank12]:", "[1,5]<stderr>:"):
        # Where the space is optional, a first line's own indent cannot be told from it.
        blocks = [row for row in blocks if not row[0].startswith(" ")]
    text = "".join(f"{prefixed(prefix, row[0])}\n{prefix}INFO:app:next\n" for row in blocks)

    records = stages().write(DRIVER, text).read(DRIVER)[::2]

    found = [(each.body, each.severity, each.attributes.get("exception.type")) for each in records]
    assert found == [row[1:] for row in blocks]
    assert said(records[0]) == attributes


@pytest.mark.parametrize(
    "line",
    [
        "0: 640x480 4 persons, 12.1ms",
        " 3: ",
        "404: ERROR: not found",
        '1: {"loss": 0.3}',
        "[Epoch1]: loss 0.3",
        "[GPU0]:free",
        "(see below) the worker (pid=5) died",
    ],
)
def test_a_print_that_only_looks_like_it_has_a_prefix_arrives_unchanged(stages, line):
    (record,) = stages().write(DRIVER, line + "\n").read(DRIVER)

    assert (record.body, record.severity, said(record)) == (line, UNSET, {})


def test_numbered_frames_stay_in_their_traceback(stages):
    text = f"{TRACEBACK}\n   0: rust_begin_unwind\n   1: core::panicking::panic"

    records = stages().write(ERR, f"[rank0]: before\n{text}\n").read(ERR)

    assert [record.body for record in records] == ["before", text]


def test_a_marker_behind_a_prefix_is_a_print(stages):
    first, second = stages().write(OUT, "[rank0]: :task_name:f\nnext\n").read(OUT)

    assert (first.body, second.attributes.get("task_name")) == (":task_name:f", None)


@pytest.mark.parametrize("outer", ["", "[default1]:"])
def test_torchs_native_error_keeps_its_stack(stages, outer):
    stack = UNCAUGHT.partition("\n")[2]
    text = f"[rank1]:[E1225 10:16:01.190115000 ProcessGroupNCCL.cpp:607] timeout\n{stack}"

    (record,) = stages().write(ERR, prefixed(outer, text) + "\n").read(ERR)

    assert (record.body, record.attributes["rank"]) == (f"timeout\n{stack}", 1)


def test_a_traceback_whose_first_line_alone_has_the_prefix_is_one_record(stages):
    (record,) = stages().write(ERR, f"[rank1]: {TRACEBACK}\n").read(ERR)

    assert (record.body, record.attributes["rank"]) == (TRACEBACK, 1)


def test_vllms_error_line_and_its_traceback_are_one_record(stages):
    text = f"EngineCore failed to start.\n{TRACEBACK}"
    header = f"{ENGINE}ERROR 12-25 10:16:01 [core.py:718] "
    written = prefixed(header, f"{text}\nanother error").replace("\n", "\r\n")

    first, second = stages().write(DRIVER, written + "\n").read(DRIVER)

    assert (first.body, first.severity, said(first)) == (text, ERROR, OF_ENGINE)
    assert second.body == "another error"


def test_a_prefix_leaves_a_wide_json_line_within_the_limit(stages):
    line = json.dumps({f"k{number}": number for number in range(100)})
    prefix = "[default1]:(VllmWorker rank=2 pid=9) "

    bare, record = stages().write(OUT, f"{line}\n{prefix}{line}\n").read(OUT)

    assert len(record.attributes) <= len(bare.attributes) < MAX_ATTRIBUTES


@pytest.mark.parametrize(
    ("line", "is_echo"),
    [
        ("\x1b[36m(APIServer pid=5)\x1b[0m an actor with the name of vLLM's process", True),
        ("(Worker pid=77) INFO 12-25 10:16:01 [core.py:7] a worker here, no colours", True),
        ("(Judge pid=77) (EngineCore_DP0 pid=7) an actor's engine, no colours", True),
        (f"\x1b[36m(Judge pid=77)\x1b[0m {ENGINE}an actor's engine", True),
        (f"{ENGINE}\x1b[36m(RayWorkerWrapper pid=5)\x1b[0m the engine is the driver", True),
        (f"{ENGINE}(RayWorkerWrapper pid=5, ip=10.0.0.3) no colours", True),
        ("[default0]:(f pid=77) under torchrun", True),
        ("(Worker pid=5) no worker has this pid", False),
        ("(EngineCore_DP0 pid=77) a dead worker had this pid", False),
        ("\x1b[1;36m(Worker pid=77)\x1b[0;0m a dead worker had this pid", False),
        ("(EngineCore_DP0 pid=7) lost (Judge pid=77, ip=10.0.0.3) for good", False),
        ("[rank0]: lost (Judge pid=77) for good", False),
    ],
)
def test_an_echo_is_dropped_and_a_users_line_is_not(stages, line, is_echo):
    session = stages().write(OUT, "").write(DRIVER, line + "\n")

    assert (len(session.read(DRIVER)), session.dropped["copy"]) == (not is_echo, is_echo)


def test_an_echo_that_is_kept_keeps_rays_prefix(stages):
    session = stages(keep_copies="1").write(DRIVER, "\x1b[36m(f pid=77)\x1b[0m step\n")

    assert [record.body for record in session.read(DRIVER)] == ["(f pid=77) step"]


@pytest.mark.parametrize("unit", ["[rank0]: ", "(a pid=1) ", "0: ", " ", ENGINE, "[a1]:"])
def test_a_line_of_nothing_but_prefixes_arrives(stages, unit):
    """A pattern that is worse than linear would take hours on these."""
    text = unit * (180_000 // len(unit)) + "pid= end"

    (record,) = stages().write(DRIVER, text + "\n").read(DRIVER)

    assert record.body.endswith("end")
