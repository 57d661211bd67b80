import pytest

from raylog_otel.records import ERROR, FATAL, MAX_BODY_BYTES, UNSET, WARN, Chunk, Mark
from tests.support.stages import ERR, WRITTEN, unpack

TRACEBACK = """\
Traceback (most recent call last):
  File "/srv/app/train.py", line 88, in step
    loss = model(batch)
           ^^^^^^^^^^^^
ValueError: bad batch"""

CHAINED = f"""\
{TRACEBACK}

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "/srv/app/train.py", line 90, in step
    raise KeyboardInterrupt
KeyboardInterrupt"""

GROUP = """\
  + Exception Group Traceback (most recent call last):
  |   File "/srv/app/train.py", line 3, in <module>
  | ExceptionGroup: two failed (2 sub-exceptions)
  +-+---------------- 1 ----------------
    | ValueError: one
    +---------------- 2 ----------------
    | TypeError: two
    +------------------------------------"""

REMOTE = """\
Traceback (most recent call last):
  File "/srv/app/cases.py", line 51, in raises
    ray.get(parse_row.remote())
ray.exceptions.RayTaskError(RuntimeError): ray::parse_row() (pid=379, ip=127.0.0.3)
ValueError: invalid literal for int() with base 10: 'twelve'

The above exception was the direct cause of the following exception:

ray::parse_row() (pid=379, ip=127.0.0.3)
  File "/srv/app/cases.py", line 49, in parse_row
    raise RuntimeError("row 12 is not a number") from error
RuntimeError: row 12 is not a number"""

ACTOR = """\
Traceback (most recent call last):
  File "/srv/app/cases.py", line 51, in main
ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.
\tclass_name: Trainer
The actor is dead because its worker process has died."""

NATIVE = """\
*** SIGSEGV received at time=1798194950 on cpu 1 ***
PC: @     0x7f3f63974219  (unknown)  (unknown)
    @     0x7f3f6385a050  (unknown)  (unknown)"""

FAULT = """\
Fatal Python error: Segmentation fault

Stack (most recent call first):
  File "/srv/app/cases.py", line 72 in read_null

Extension modules: msgpack._cmsgpack (total: 1)"""

LOGURU = """\
Traceback (most recent call last):

  File "/srv/app/train.py", line 9, in <module>
    main()
    └ <function main at 0x7faf96f34b80>

> File "/srv/app/train.py", line 6, in main
    1 / 0

ZeroDivisionError: division by zero"""

RICH = """\
╭───── Traceback (most recent call last) ──────╮
│ /srv/app/train.py:4 in div                   │
│ ❱  4 def div(a, b): return a / b             │
╰──────────────────────────────────────────────╯
ZeroDivisionError: division by zero"""

NCCL = """\
Traceback (most recent call last):
  File "/srv/app/train.py", line 88, in step
torch.distributed.DistBackendError: unhandled system error
Last error:
socketStartConnect: Connect to 10.0.0.1<1234> failed"""

UNCAUGHT = """\
  what():  invalid device
Exception raised from check at Functions.cpp:44 (most recent call first):
frame #0: c10::Error::Error() + 0x96 (0x7f3f63974219 in libc10.so)"""

DUMP = """\
Thread 0x00007fcf875e6b80 (most recent call first):
  File "/srv/app/train.py", line 29 in wait"""

FROM_GROUP = f"""\
{GROUP}

The above exception was the direct cause of the following exception:

{TRACEBACK}"""

MEMORY_REPORT = """\
[2026-12-25 10:36:31,775 I 20 20] (raylet) node_manager.cc:3218: Killing 1 worker(s), kill details:
- bytes spillable: 0

Selected to kill: (Task: job ID=16000000, task name=hog, pid=1412, actual memory used=3.35GB)
Top 10 memory users: PID\tMEM(GB)\tCOMMAND
1412\t3.35\tray::hog"""


def prefixed(prefix, text):
    return "\n".join((prefix + line).rstrip() for line in text.split("\n"))


# What is written, and the body, severity and exception type of its one record.
BLOCKS = {
    "traceback": (TRACEBACK, TRACEBACK, ERROR, "ValueError"),
    "chained": (CHAINED, CHAINED, ERROR, "KeyboardInterrupt"),
    "group": (GROUP, GROUP, ERROR, "ExceptionGroup"),
    "remote": (REMOTE, REMOTE, ERROR, "RuntimeError"),
    "actor": (ACTOR, ACTOR, ERROR, "ray.exceptions.ActorDiedError"),
    "thread": (*[f"Exception in thread Thread-1:\n{TRACEBACK}"] * 2, ERROR, "ValueError"),
    "logged": (
        f"ERROR:app:it failed\n{CHAINED}",
        f"it failed\n{CHAINED}",
        ERROR,
        "KeyboardInterrupt",
    ),
    "torch": (prefixed("[rank1]: ", CHAINED), CHAINED, ERROR, "KeyboardInterrupt"),
    "vllm": (
        prefixed("ERROR 12-25 10:16:01 [core.py:7] ", TRACEBACK),
        TRACEBACK,
        ERROR,
        "ValueError",
    ),
    "vllm's print": (prefixed("(APIServer pid=9) ", TRACEBACK), TRACEBACK, ERROR, "ValueError"),
    "loguru": (LOGURU, LOGURU, ERROR, "ZeroDivisionError"),
    "rich": (RICH, RICH, ERROR, "ZeroDivisionError"),
    "nccl": (NCCL, NCCL, ERROR, "torch.distributed.DistBackendError"),
    "from a group": (FROM_GROUP, FROM_GROUP, ERROR, "ValueError"),
    "local class": (*[TRACEBACK.replace("ValueError", "f.<locals>.E")] * 2, ERROR, "f.<locals>.E"),
    "behind a bar": (f"\r  0%|  | 0/3 [00:00<?, ?it/s]{TRACEBACK}", TRACEBACK, ERROR, "ValueError"),
    "uncaught in C++": (UNCAUGHT, UNCAUGHT, ERROR, None),
    "stack dump": (DUMP, DUMP, UNSET, None),
    "native": (NATIVE, NATIVE, ERROR, None),
    "logged native": (
        prefixed("[2026-12-25 10:35:50,212 E 1 1] a.cc:4: ", NATIVE),
        NATIVE,
        ERROR,
        None,
    ),
    "faulthandler": (FAULT, FAULT, FATAL, None),
    "warning": ("/a.py:2: UserWarning: old\n  warn()", "UserWarning: old\n  warn()", WARN, None),
}

each_block = pytest.mark.parametrize(
    ("text", "body", "severity", "exception"), BLOCKS.values(), ids=BLOCKS
)


@each_block
def test_a_block_is_one_record_and_takes_no_neighbour(stages, text, body, severity, exception):
    records = stages().write(ERR, f"before\n{text}\n{text}\nNote: after\n").read(ERR)

    assert [record.body for record in records] == ["before", body, body, "Note: after"]
    assert records[1].severity == severity
    assert records[1].attributes.get("exception.type") == exception


@each_block
def test_a_block_written_a_byte_at_a_time_is_one_record(stages, text, body, severity, exception):
    session, records = stages(), []

    for character in f"{text}\nafter\n":
        records += session.write(ERR, character).read(ERR, final=False)
    if text.startswith(("[rank", "(API")):  # Another writer's line does not end it.
        records += session.read(ERR, final=False, quiet_s=1)

    assert [record.body for record in records] == [body, "after"]


@pytest.mark.parametrize(
    ("exception", "after"),
    [
        ("ValueError: bad batch", "\r 33%|#  | 1/3"),
        ("RuntimeError: the cache is running low on memory", "a print"),
        ("ray.exceptions.OutOfMemoryError: cut short", ":task_name:f\na print"),
    ],
)
def test_a_traceback_does_not_swallow_what_follows(stages, exception, after):
    text = TRACEBACK.replace("ValueError: bad batch", exception)

    records = stages().write(ERR, f"{text}\n{after}\n").read(ERR)

    assert [record.body for record in records] == [text, after.splitlines()[-1]]


def test_a_message_of_several_lines_does_not_split_a_chain(stages):
    text = CHAINED.replace("bad batch", "2 errors in Config\nbatch\n  is missing\n\nsee the docs")

    records = stages().write(ERR, f"{TRACEBACK}\nbetween\n{text}\nafter\n").read(ERR)

    assert [record.body for record in records] == [TRACEBACK, "between", text, "after"]


def test_an_open_record_waits_a_second_and_an_open_line_five(stages):
    session = stages().write(ERR, f"whole\n{TRACEBACK}\n")

    assert [record.body for record in session.read(ERR, final=False, quiet_s=0.25)] == ["whole"]
    assert session.retry_s == 0.75
    assert [record.body for record in session.read(ERR, final=False, quiet_s=1)] == [TRACEBACK]

    session.write(ERR, b"half a caf\xc3")
    assert session.read(ERR, final=False, held_s=4) == []
    assert session.retry_s == 1
    assert [record.body for record in session.read(ERR, final=False, held_s=5)] == ["half a caf"]
    assert [record.body for record in session.write(ERR, b"\xa9\n").read(ERR)] == ["é"]


def test_a_bar_that_is_being_drawn_is_sent_only_when_it_ends(stages):
    session = stages()

    for done in range(100):
        assert session.write(ERR, f"\r{done}%|#| {done}/100").read(ERR, final=False) == []

    assert [record.body for record in session.write(ERR, "\n").read(ERR)] == ["99%|#| 99/100"]


def test_a_report_that_a_rotation_cuts_is_one_record(stages):
    data = f"{MEMORY_REPORT}\n[2026-12-25 10:36:32,000 I 20 20] (raylet) a.cc:1: next\n".encode()
    cut = data.index(b"Top 10")
    chunk = Chunk(
        "raylet.out", data, 5000, (Mark(len(data), WRITTEN),), restarts=(cut,), final=True
    )

    report, following = unpack(stages().pipeline.process(chunk, 0))

    assert report.body == MEMORY_REPORT.partition("3218: ")[2]
    assert (report.offset, following.offset) == (5000, data.rindex(b"[2026") - cut)


def test_pips_output_is_one_record_whatever_its_lines_look_like(stages):
    output = (
        'Output of cmd[7]: Collecting x\nERROR: no x\n\n{"a": 1}\nWARNING:pip:old\n' + TRACEBACK
    )
    name = "runtime_env_setup-02000000.log"
    stamp = "2026-12-25 10:34:49,332\tINFO utils.py:101 -- "

    records = stages().write(name, f"{stamp}{output}\n\n{stamp}next\n").read(name)

    assert [record.body for record in records] == [output, "next"]


@pytest.mark.parametrize(
    "text",
    [
        "x" * 200_001,
        "é日" * 300_000,
        "word " * 200_000,
        TRACEBACK.replace("  File", "  File\n" * 90_000 + "  File"),
    ],
    ids=["just over", "wide characters", "words", "traceback"],
)
def test_a_long_record_goes_out_in_numbered_parts(stages, text):
    *parts, after = stages().write(ERR, f"{text}\nafter\n").read(ERR)

    assert "".join(part.body for part in parts) == text
    assert [part.attributes["part"] for part in parts] == list(range(1, len(parts) + 1))
    assert max(len(part.body.encode()) for part in parts) <= MAX_BODY_BYTES
    assert [part.time for part in parts] == sorted({part.time for part in parts})
    assert (after.body, after.attributes.get("part")) == ("after", None)


def test_bytes_that_grow_when_replaced_still_fit_a_body(stages):
    parts = stages().write(ERR, b"\xff" * 500_000 + b"\n").read(ERR)

    assert "".join(part.body for part in parts) == "\ufffd" * 500_000
    assert [part.attributes["part"] for part in parts] == list(range(1, len(parts) + 1))
    assert max(len(part.body.encode()) for part in parts) <= MAX_BODY_BYTES
