"""The files that Ray and libtpu write, and what the name of one tells."""

import re
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from raylog_otel.knowledge import exec_jobs, layouts, timestamps
from raylog_otel.records import Part, Value
from raylog_otel.schema import Attr, Source

NO_JOB = "ffffffff"  # In the file names of a worker that was started before it had a job.
TPU_FOLDER = "tpu_logs/"
OLD_FOLDER = "old/"  # Where the log monitor moves the output of dead workers.
GCS_LOG = "gcs_server.out"  # Only a head has one.
# Every write to these has a stamp. Those that are written longest come first.
STAMPED_LOGS = ("raylet.out", "raylet.*.out", GCS_LOG, "python-core-*.log")
JOB_EVENTS = "events/event_JOBS.log"
AUTOSCALER_LOGS = ("monitor.log", "events/event_AUTOSCALER.log")
DATA_LOG = "ray-data/ray-data.log"  # Repeats each dataset's own file.
DRIVERS_CORE_LOGS = (
    "python-core-driver-",
    "java-core-driver-",
    "cpp-core-driver-",
)  # Their starts.
PROCESS_EVENTS = ("event_CORE_WORKER_", "event_EXPORT_TASK_")  # Nearly all stay empty.
SESSION_NAME = re.compile(rf"session_{timestamps.SESSION}_\d+")
RAYLET_LOG = re.compile(r"raylet(?:\.(\d+))?\.out(?:\.(\d+))?")  # The node's number, and the part.
PORT_FILE = re.compile(r"runtime_env_agent_port_([0-9a-f]+)")  # Beside logs/, named for its node.


class Kind(IntEnum):  # A plain Enum is hashed by Python code.
    WORKER = auto()
    DRIVER = auto()
    CORE = auto()
    SUPERVISOR = auto()
    SETUP = auto()
    AGENT = auto()
    RAYLET = auto()
    EVENTS = auto()
    SERVE = auto()
    DATA = auto()
    TRAIN = auto()
    TPU = auto()
    SYSTEM = auto()
    CUSTOM = auto()


class LogInfo(NamedTuple):
    """What a log's name tells.

    `key` is a path under logs/, or under TPU_FOLDER, or an absolute one for a user's file.
    """

    key: str
    kind: Kind
    source: str
    job_id: str = ""
    submission_id: str = ""
    worker_id: str = ""
    pid: int = 0
    node_number: int | None = None  # Where each node of a folder has a file of its own.
    stream: str = ""
    level: str = ""  # Of one of libtpu's files.
    begun: str = ""  # Its local time of creation, as 20261225-102256.

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def has_job_events(self) -> bool:
        """The head's file for all submitted jobs, or that of one job of `exec`."""
        return self.key == JOB_EVENTS or (self.kind is Kind.EVENTS and bool(self.submission_id))

    def attributes(self) -> dict[str, Value]:
        known: dict[str, Value] = {
            Attr.SOURCE: self.source,
            Attr.FILE: self.name,
            Attr.STREAM: {"out": "stdout", "err": "stderr"}.get(self.stream, ""),
            Attr.WORKER_ID: self.worker_id,
            Attr.PID: self.pid,
        }
        return {key: value for key, value in known.items() if value}


_JOB = r"(?P<job_id>[0-9a-f]{8})"
_WORKER = r"(?P<worker_id>[0-9a-f]{8,})"
_PID = r"(?P<pid>\d{1,9})"
_NUMBER = r"(?:\.(?P<node_number>\d{1,6}))?"
_STREAM = r"(?P<stream>out|err)"
_TPU_FILE = rf"[^/]*\.log\.(?P<level>INFO|WARNING|ERROR|FATAL)\.{timestamps.TPU_FILE}\.{_PID}"
WORKER_FILE = re.compile(rf"worker-{_WORKER}(?:-{_JOB})?-{_PID}\.{_STREAM}")
WORKER_CORE = re.compile(rf"\w+-core-worker-{_WORKER}_{_PID}\.log")

# The first row that matches a log's key says what it is.
_ROWS = [
    (kind, source, re.compile(pattern, re.DOTALL))
    for kind, source, pattern in (
        (Kind.WORKER, Source.WORKER, WORKER_FILE.pattern),
        (Kind.CORE, Source.WORKER, WORKER_CORE.pattern),
        (Kind.CORE, Source.DRIVER, rf"\w+-core-driver-(?P<worker_id>{_JOB}f*)_{_PID}\.log"),
        (Kind.DRIVER, Source.DRIVER, r"job-driver-(?P<submission_id>.+)\.log"),
        (Kind.SUPERVISOR, Source.DRIVER, r"jobs/supervisor-(?P<submission_id>.+)\.log"),
        (Kind.SETUP, Source.RUNTIME_ENV, rf"runtime_env_setup-(?:{_JOB}|.*)\.log"),
        (Kind.AGENT, Source.RUNTIME_ENV, rf"runtime_env_agent{_NUMBER}\.log"),
        (Kind.SYSTEM, Source.RUNTIME_ENV, rf"runtime_env_agent{_NUMBER}\.{_STREAM}"),
        (Kind.RAYLET, Source.SYSTEM, rf"raylet{_NUMBER}\.(?P<stream>out)"),
        (Kind.SYSTEM, Source.SYSTEM, rf"raylet{_NUMBER}\.(?P<stream>err)"),
        (Kind.SYSTEM, Source.SYSTEM, rf"dashboard_agent{_NUMBER}\.(?:log|{_STREAM})"),
        (Kind.EVENTS, Source.EVENT, r"(?:export_)?events/.*"),
        (Kind.EVENTS, Source.EVENT, exec_jobs.EVENTS_LOG),
        (Kind.SERVE, Source.SERVE, r"serve/.*"),
        (Kind.DATA, Source.SYSTEM, r"ray-data/.*"),
        (Kind.TRAIN, Source.WORKER, rf"train/ray-train-.*-{_WORKER}\.log"),
        (Kind.TPU, Source.TPU, rf"{TPU_FOLDER}(?:.*/)?{_TPU_FILE}"),
        (Kind.TPU, Source.TPU, rf"{TPU_FOLDER}.*"),
        (Kind.CUSTOM, Source.CUSTOM, r"/.*"),
        (Kind.SYSTEM, Source.SYSTEM, rf".*\.{_STREAM}"),
        (Kind.SYSTEM, Source.SYSTEM, r".*"),
    )
]
_MOST_ROTATION_DIGITS = 4
_TPU_NAME = re.compile(_TPU_FILE)
# Not text: profiles, spilled objects and archives.
_BINARY = {"gz", "tgz", "tar", "zip", "bz2", "xz", "zst", "bin", "prof", "nsys-rep", "svg", "pb"}
# Where Ray's profilers write, whatever the format: memray, Nsight, ROCm, torch, JAX and py-spy.
_PROFILE = re.compile(
    r"(?:memray|nsight|rocprof_sys|profiles)/.*|\w{1,40}_cpu_profiling\.\w+", re.DOTALL
)


def raylet_log(node_number: int) -> str:
    return f"raylet.{node_number}.out" if node_number else "raylet.out"


def driver_log(submission_id: str) -> str:
    return f"job-driver-{_in_name(submission_id)}.log"


def supervisor_log(submission_id: str) -> str:
    return f"jobs/supervisor-{_in_name(submission_id)}.log"


def _in_name(submission_id: str) -> str:
    """An id comes from a log's text, and must not make a path that leads out of the folder."""
    return submission_id.replace("/", "%2F")


def core_log(worker: LogInfo) -> str:
    return f"python-core-worker-{worker.worker_id}_{worker.pid}.log"


def part_of(key: str) -> Part | None:
    """The log that a file is a part of, given its key as if it had never been moved or rotated."""
    key = key.removeprefix(OLD_FOLDER)
    name = key.rpartition("/")[2]
    if _PROFILE.fullmatch(key) or layouts.MAC_METADATA.fullmatch(name):
        return None
    stem, dot, ending = key.rpartition(".")
    is_numbered = stem and ending.isdecimal() and len(ending) <= _MOST_ROTATION_DIGITS
    if is_numbered and not _TPU_NAME.fullmatch(name):
        return Part(stem, int(ending))
    is_rewritten = ending == "txt" and name.startswith("debug_state")
    return None if is_rewritten or (dot and ending.lower() in _BINARY) else Part(key, 0)


@lru_cache(maxsize=1024)
def describe(key: str) -> LogInfo:
    for kind, source, pattern in _ROWS:
        if found := pattern.fullmatch(key):
            return _described(key, kind, source, found.groupdict(""))
    raise AssertionError("the last row matches every key")


def _described(key: str, kind: Kind, source: str, stated: dict[str, str]) -> LogInfo:
    job_id = stated.get("job_id", "")
    number = stated.get("node_number")
    return LogInfo(
        key,
        kind,
        source,
        "" if job_id == NO_JOB else job_id,
        stated.get("submission_id", ""),
        stated.get("worker_id", ""),
        int(stated.get("pid") or 0),
        None if number is None else int(number or 0),
        stated.get("stream", ""),
        stated.get("level", ""),
        stated.get("stamp", ""),
    )
