"""How each contender is started on a folder of logs."""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path

from benchmarks.meter import Program, Usage, run_to_end
from benchmarks.workload import NODE_ID

HERE = Path(__file__).parent
BUILT = HERE.parent / ".cache/bin"
FIRST_RELEASE = HERE.parent / ".cache/first-release"  # `make bench` takes it from git.
_COMMAND = (sys.executable, "-m", "raylog_otel")


class Job(Enum):
    FULL = "same job"
    JSON = "parsing only JSON"
    RAW = "no parsing"


@dataclass(frozen=True)
class Shipper:
    program: str
    job: Job
    command: Callable[[Path, Path, int], list[object]]  # Given the logs, the state and the port.
    source: Path | None = None  # Of a release of ours: the folder that holds the package.

    @property
    def name(self) -> str:
        is_peer = not self.source and self is not FLOOR
        return f"{self.program}, {self.job.value}" if is_peer else self.program

    @property
    def environ(self) -> dict[str, object]:
        return {"PYTHONPATH": self.source} if self.source else {}

    def start(self, logs: Path, port: int, state: Path | None = None, **more: str) -> Program:
        """Starts from nothing, unless `state` is an earlier run's."""
        state = state or Path(tempfile.mkdtemp(prefix="state-", dir=logs.parents[1]))
        environ = self.environ | {
            "LOGS": logs,
            "STATE": state,
            "PORT": port,
            "NODE_ID": NODE_ID,
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "TPU_LOG_DIR": state / "no-tpu",
        }
        return Program(self.command(logs, state, port), environ | more, state / "output.txt")

    def run(self, *words: object, **more: str) -> Usage:
        """One of a release's commands, such as `why`, to its end."""
        return run_to_end([*_COMMAND, *words], self.environ | more)


def _ours(logs: Path, state: Path, _: int) -> list[object]:
    folders = [f"--session-dir={logs.parent}", f"--state-dir={state}/emitter"]
    return [*_COMMAND, "run", *folders]


def _floor(logs: Path, _: Path, port: int) -> list[object]:
    return [sys.executable, HERE / "floor.py", logs, port]


def _configured(binary: Path, config: str, *_: object) -> list[object]:
    return [binary, f"--config={HERE / 'peers' / config}"]


def _vlagent(binary: Path, logs: Path, state: Path, port: int) -> list[object]:
    """It speaks no OTLP, so it sends its own format, compressed with zstd.

    It parses JSON lines and no others, whatever its flags, so this is also its cheapest.
    """
    return [
        binary,
        f"-fileCollector.glob={logs}/**/*.*",
        f"-remoteWrite.url=http://127.0.0.1:{port}/insert/native",
        f"-tmpDataPath={state}",
        "-httpListenAddr=",
        "-fileCollector.hostnameField=",
        "-remoteWrite.flushInterval=200ms",
    ]


OURS = Shipper("raylog-otel", Job.FULL, _ours, HERE.parent)
FIRST = Shipper("first release", Job.FULL, _ours, FIRST_RELEASE)
FLOOR = Shipper("floor", Job.RAW, _floor)


def peers(fluent_bit: Path | None, collector: Path | None, vlagent: Path | None) -> list[Shipper]:
    """Each peer that has a binary, set up for the job and then at its cheapest."""
    found = [
        Shipper(program, job, partial(_configured, binary, f"{stem}{suffix}.yaml"))
        for program, stem, binary in (
            ("Fluent Bit", "fluent-bit", fluent_bit),
            ("Collector", "collector", collector),
        )
        if binary
        for job, suffix in ((Job.FULL, ""), (Job.RAW, "-raw"))
    ]
    if vlagent:
        found.append(Shipper("vlagent", Job.JSON, partial(_vlagent, vlagent)))
    return found
