"""The line formats. Each is one row: how its lines can begin, and a pattern for its prefix.

What a pattern matches is the prefix, and the rest of the line is the body. Its groups are `level`,
those of a shape in `timestamps`, and those in ATTRIBUTES. No pattern may take more than linear
time: a part with no fixed length is bounded or cannot overlap its neighbour.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from raylog_otel.knowledge import timestamps
from raylog_otel.knowledge.timestamps import ASCTIME, DATE_TIME, ISO_8601
from raylog_otel.records import DEBUG, ERROR, FATAL, INFO, SEVERITIES, UNSET, WARN
from raylog_otel.schema import Attr

LEVELS = {**SEVERITIES, "D": DEBUG, "I": INFO, "W": WARN, "E": ERROR, "F": FATAL, "C": FATAL}

ATTRIBUTES: dict[str, tuple[str, Callable[[bytes], str | int]]] = {
    "file": (Attr.CODE_FILE, bytes.decode),
    "line": (Attr.CODE_LINE, int),
    "function": (Attr.CODE_FUNCTION, bytes.decode),
    "logger": (Attr.LOGGER, bytes.decode),
    "pid": (Attr.PID, int),
    "request": (Attr.REQUEST_ID, bytes.decode),
    "component": (Attr.SERVE_COMPONENT, bytes.decode),
    "instance": (Attr.SERVE_INSTANCE, bytes.decode),
    "rank": (Attr.RANK, int),
}


@dataclass(frozen=True, slots=True)
class Format:
    first_bytes: bytes  # Each byte that a line can begin with. Other lines are not tried.
    pattern: str
    level: int = UNSET  # Where the pattern has no group for one.
    example: str = field(kw_only=True)  # How a real line begins. A test runs it.


_DIGITS = b"12"
_LEVEL_INITIALS = b"DIWECFT"
_LEVEL = r"(?P<level>TRACE|DEBUG|INFO|SUCCESS|WARNING|WARN|ERROR|CRITICAL|FATAL)"
_PLACE = r"(?P<file>[^\s:]{1,512}):(?P<line>\d{1,9})"
_LOGGER = r"(?P<logger>\w[\w.-]{0,199})"
_RANK = r"\[rank(?P<rank>\d{1,9})\]:"

# Ray's Python code
RAY_PYTHON = Format(
    _DIGITS,
    rf"{ASCTIME}\s{_LEVEL} {_PLACE} --(?: |$)",
    example="2026-12-25 10:16:01,154\tINFO worker.py:1680 -- ",
)
# Ray's C++
RAY_CPP = Format(
    b"[",
    rf"\[{ASCTIME} (?P<level>[DIWEFC]) (?P<pid>\d{{1,9}}) \d+\] (?:\(\w+\) )?{_PLACE}:(?: |$)",
    example="[2026-12-25 10:16:01,240 I 20 20] (raylet) main.cc:87: ",
)
# Ray Serve
SERVE = Format(
    _LEVEL_INITIALS,
    rf"{_LEVEL} {ASCTIME} (?P<component>\S{{1,300}}) (?P<instance>\S{{1,100}}) "
    rf"(?:(?P<request>\S{{1,200}}) )?--(?: |$)",
    example="INFO 2026-12-25 10:22:18,390 greet_Greeter dm4dlu06 a4179b8d -- ",
)
# For cutting a whole chunk, where these take half the time of the rows. The first fits every
# prefix of RAY_PYTHON and RAY_CPP, in four groups: a bracket, the stamp, its fraction and the rest.
# The second fits every other line that can begin a message in Ray's own logs.
RAY_TEXT_START = r"(\[|)([12]...-..-.. ..:..:..)(,...)([^:]*:[0-9]+(?::| --)(?: |$))"
RAY_OTHER_START = r'\{(?=.*"asctime")|[DIWECFTS](?=[A-Z]{3,7} [12]...-)'
# libtpu, absl and torch
GLOG = Format(
    b"IWEF",
    rf"(?P<level>[IWEF]){timestamps.GLOG} +\d+ {_PLACE}\](?: |$)",
    example="I1225 10:13:24.190115      18 tpu_runtime.cc:870] ",
)

# The first row that fits a line reads it.
USER_FORMATS = (
    GLOG,
    # absl, before it is set up
    Format(
        b"IWEF",
        rf"(?P<level>[IWEF])0000 00:00:[\d.]+ +\d+ {_PLACE}\] ",
        example="E0000 00:00:1798194950.123456   97 cuda_dnn.cc:12] ",
    ),
    # torch's C++
    Format(
        b"[",
        rf"(?:{_RANK})?\[(?P<level>[IWEF]){timestamps.GLOG} {_PLACE}\] ",
        example="[rank0]:[E1225 10:13:24.190115000 ProcessGroupNCCL.cpp:607] ",
    ),
    # TensorFlow
    Format(
        _DIGITS,
        rf"{DATE_TIME}\.(?P<fraction>\d{{6}}): (?P<level>[IWEF]) +{_PLACE}\] ",
        example="2026-12-25 10:16:01.154321: W tensorflow/core/util/port.cc:113] ",
    ),
    # loguru
    Format(
        _DIGITS,
        rf"{ISO_8601} \| {_LEVEL} *\| "
        rf"{_LOGGER}:(?P<function>[^\s:]{{1,200}}):(?P<line>\d{{1,9}}) - ",
        example="2026-12-25 10:16:01.154 | INFO     | train:step:88 - ",
    ),
    # structlog's console
    Format(
        _DIGITS, rf"{ISO_8601} \[(?i:{_LEVEL}) *\] ", example="2026-12-25 10:16:01 [info     ] "
    ),
    # The usual layouts of logging
    Format(
        _DIGITS + b"[",
        rf"\[?{ISO_8601}\]?[ |\[-]{{1,4}}(?:{_LOGGER}\]?[ |\[-]{{1,4}})??"
        rf"{_LEVEL}\]?:?(?: +[-|])? ",
        example="2026-12-25 10:16:01,154 - train - INFO - ",
    ),
    # vLLM
    Format(
        _LEVEL_INITIALS,
        rf"{_LEVEL} {timestamps.VLLM} \[?{_PLACE}\](?: |$)",
        example="INFO 12-25 10:16:01 [core.py:71] ",
    ),
    # JAX
    Format(
        _LEVEL_INITIALS,
        rf"{_LEVEL}:{ASCTIME}:{_LOGGER}:(?P<line>\d{{1,9}}): ",
        example="INFO:2026-12-25 10:16:01,154:jax._src.xla_bridge:924: ",
    ),
    # The default of logging
    Format(_LEVEL_INITIALS, rf"{_LEVEL}:{_LOGGER}:", example="WARNING:loader:"),
    # pip and uvicorn. The word is part of the message, so it stays.
    Format(_LEVEL_INITIALS, rf"(?={_LEVEL}: )", example="ERROR: "),
)

# The warnings module
WARNING = Format(
    b"/<",
    rf"{_PLACE}: (?=\w{{0,200}}Warning: )",
    WARN,
    example="/srv/app/hello.py:22: FutureWarning: ",
)
