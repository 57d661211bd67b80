"""`raylog-otel demo`: the whole path, from `ray start` to a receiver, on this machine."""

import argparse
import importlib.util
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from raylog_otel.cli import main
from raylog_otel.cli.terminal import BOLD, DIM, RED, YELLOW, Terminal, notice, shortened
from raylog_otel.config import SettingError
from raylog_otel.demo.cluster import Cluster, DemoError
from raylog_otel.demo.receiver import ReceivedRecord, Receiver, destination, forward
from raylog_otel.knowledge import messages
from raylog_otel.records import ERROR, FATAL, SEVERITY_NAMES, WARN
from raylog_otel.schema import Attr, Event, Source, Tag

REPORT = "raylog-otel-demo.html"

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_MOST_SHOWN = 12
_COLUMNS = "{:<12} {:<9} {:<9.8} {:<14} {:<6} "
_TAGS = (Attr.SOURCE, Tag.JOB_ID, Tag.NODE_ID, Tag.TPU_WORKER_ID)


@dataclass(frozen=True, slots=True)
class Job:
    """One of the demo's jobs, and the status that it must end with."""

    submission_id: str
    description: str
    ends_as: str
    script: str = "train.py"
    runtime_env: Mapping[str, object] = field(default_factory=dict)

    @property
    def entrypoint(self) -> str:
        return shlex.join(["python", str(resources.files("raylog_otel.demo") / self.script)])


JOBS = (
    Job("train", "prints from a task on the worker node, and writes a TPU log", "SUCCEEDED"),
    Job(
        "broken-install",
        'asks for pip: ["does-not-exist"], which fails on the worker node',
        "FAILED",
        runtime_env={"pip": ["does-not-exist"]},
    ),
    Job(
        "memory-hog",
        "fills the head node's memory, up to a threshold that is set low",
        "FAILED",
        script="hog.py",
    ),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--endpoint",
        metavar="URL",
        help="also send the records to this OTLP backend, such as http://localhost:4318; "
        "OTEL_EXPORTER_OTLP_LOGS_HEADERS and the other standard variables apply",
    )


def run(args: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise SettingError("the demo runs only on Linux")
    if not all(map(importlib.util.find_spec, ("ray", "aiohttp", "virtualenv"))):
        raise SettingError("the demo needs Ray with its dashboard: pip install 'ray[default]'")
    backend = None if args.endpoint is None else destination(args.endpoint)
    with closing(Receiver()) as receiver:
        try:
            with _cluster(receiver) as cluster:
                _run_jobs(cluster, receiver)
                for job in JOBS:
                    _show_job(job, receiver.records)
                _show_total(receiver.records)
                _ask_why(cluster)
            if backend:
                with _step(f"Sending them to {backend.endpoint}"):
                    forward(receiver.requests, backend)
        except DemoError as error:
            _show_failure(str(error), receiver.records)
            return 1
    return 0


def _run_jobs(cluster: Cluster, receiver: Receiver) -> None:
    with _step("Starting a head node with RAY_START_HOOK=raylog_otel.start_hook"):
        cluster.start_head()
    with _step("Starting a worker node, as a simulated TPU worker"):
        cluster.start_worker()
    for job in JOBS:
        with _step(f"Running the job {job.submission_id}"):
            _run_job(cluster, job)
    with _step("Stopping Ray"):
        # Ray notes a job's end up to a second after its status says so.
        cluster.wait(lambda: _ended_jobs(receiver) == len(JOBS), "the record of each job's end")
        cluster.stop()


def _ended_jobs(receiver: Receiver) -> int:
    return sum(
        each.event in (Event.JOB_FINISHED, Event.JOB_FAILED) for each in list(receiver.records)
    )


def _run_job(cluster: Cluster, job: Job) -> None:
    name = job.submission_id
    cluster.submit(name, job.entrypoint, job.runtime_env)
    cluster.wait(lambda: cluster.status(name) not in ("PENDING", "RUNNING"), f"the job {name}")
    if (status := cluster.status(name)) != job.ends_as:
        raise DemoError(f"the job {name} ended as {status}, and not as {job.ends_as}")


def _ask_why(cluster: Cluster) -> None:
    """The commands read the nodes' folders, as they would read a backend with --from."""
    flags = [
        flag
        for session, tpu in cluster.folders()
        for flag in (f"--session-dir={session}", f"--tpu-log-dir={tpu}")
    ]
    failed = (job.submission_id for job in JOBS if job.ends_as == "FAILED")
    for words in (["jobs"], *(["why", name] for name in failed)):
        if not _show_command(words, flags):
            raise DemoError(f"`raylog-otel {' '.join(words)}` failed")
    # Where the current folder cannot be written, the command says so and the demo goes on.
    if _show_command(["report", JOBS[-1].submission_id, "-o", REPORT], flags):
        print(f"Open it in a browser: {Path(REPORT).absolute().as_uri()}")


def _show_command(words: Sequence[str], flags: Sequence[str]) -> bool:
    print("\n" + Terminal().paint(f"$ raylog-otel {' '.join(words)}", BOLD))
    return main([*words, *flags]) == 0


@contextmanager
def _cluster(receiver: Receiver) -> Iterator[Cluster]:
    for number in _INTERRUPTS:
        signal.signal(number, _interrupt)
    # Not TMPDIR: Ray's sockets go below this folder, and their paths may have only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="raylog-demo-", dir="/tmp") as folder:
        cluster = Cluster(Path(folder), receiver.endpoint)
        try:
            yield cluster
        finally:
            cluster.kill()


def _interrupt(_number: int, _frame: object) -> None:
    for number in _INTERRUPTS:  # A second Ctrl-C must not cut the cleaning short.
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


@contextmanager
def _step(doing: str) -> Iterator[None]:
    began = time.monotonic()
    print(f"{doing} ... ", end="", file=sys.stderr, flush=True)
    try:
        yield
        print(f"{time.monotonic() - began:.0f} s", end="", file=sys.stderr)
    finally:
        print(file=sys.stderr)


def _show_job(job: Job, records: Sequence[ReceivedRecord]) -> None:
    terminal = Terminal()
    own = [each for each in records if each.tags.get(Tag.SUBMISSION_ID) == job.submission_id]
    shown = sorted(filter(_is_worth_showing, own), key=lambda record: record.time)[-_MOST_SHOWN:]
    print(f"\n{terminal.paint(f'submission_id = {job.submission_id}', BOLD)}  {job.description}")
    print(terminal.paint(_COLUMNS.format(*_TAGS, "level") + "body", DIM))
    for record in shown:
        _show(record, terminal)
    print(terminal.paint(f"and {len(own) - len(shown)} more records with this tag", DIM))


def _show_total(records: Sequence[ReceivedRecord]) -> None:
    sources = Counter(record.tags[Attr.SOURCE] for record in records)
    nodes = {record.tags[Tag.NODE_ID] for record in records if Tag.NODE_ID in record.tags}
    counts = ", ".join(f"{count:,} {source}" for source, count in sources.most_common())
    print(f"\n{len(records):,} records arrived from {len(nodes)} nodes: {counts}")


def _show_failure(message: str, records: Sequence[ReceivedRecord]) -> None:
    """`ray start` seldom says why it failed, but its logs have arrived."""
    notice(message)
    if fatal := [record for record in records if record.severity >= FATAL]:
        first_line = fatal[0].body.strip().partition("\n")[0]
        notice(f"{fatal[0].tags.get(Attr.FILE)} says: {first_line}")


def _is_worth_showing(record: ReceivedRecord) -> bool:
    """Events, pip's own words, and what the job's code wrote."""
    source = record.tags[Attr.SOURCE]
    if record.event or source == Source.TPU:
        return True
    if source == Source.RUNTIME_ENV:
        return record.body.startswith("Output of cmd") and "ERROR" in record.body
    by_ray = (
        Attr.CODE_FILE in record.tags or record.tags.get(Attr.ACTOR) == messages.SUPERVISOR_ACTOR
    )
    by_ray = by_ray or Attr.EXCEPTION_TYPE in record.tags  # `why` tells of it more briefly.
    return source in (Source.DRIVER, Source.WORKER) and Tag.JOB_ID in record.tags and not by_ray


def _show(record: ReceivedRecord, terminal: Terminal) -> None:
    tags = (str(record.tags.get(name, "-")) for name in _TAGS)
    columns = _COLUMNS.format(*tags, SEVERITY_NAMES.get(record.severity, "-"))
    text = f"[{record.event}] {record.tags.get(Attr.REASON, '')}" if record.event else record.body
    room = max(shutil.get_terminal_size((140, 0)).columns - len(columns), 40)
    style = RED if record.severity >= ERROR else YELLOW if record.severity >= WARN else ""
    for line in text.strip().splitlines():
        print(columns + terminal.paint(shortened(line, room), style))
        columns = " " * len(columns)
