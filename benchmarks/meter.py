"""Runs a program, and measures it together with its children."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_MEASURE = """
import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Failed(Exception):
    """A run gave no figure that could be trusted."""


class Program:
    """One that runs until it is killed."""

    def __init__(self, command: Sequence[object], environ: Mapping[str, object], log: Path) -> None:
        self._log = log
        self.started = time.monotonic()
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                env=_only(environ),
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()

    def cpu_s(self) -> float:
        return cpu_s(self._tree())

    def peak_mib(self) -> float:
        return peak_mib(self._tree())

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def check(self) -> None:
        if self._child.poll() is not None:
            said = self.output()[-2000:]
            raise Failed(f"{self._child.args[0]} ended with code {self._child.returncode}:\n{said}")

    def _tree(self) -> list[psutil.Process]:
        self.check()
        root = psutil.Process(self._child.pid)
        return [root, *root.children(recursive=True)]


@dataclass(frozen=True)
class Usage:
    """What a command used, and what it printed on stdout."""

    cpu_s: float
    peak_mib: float
    wall_s: float
    output: str


def run_to_end(command: Sequence[object], environ: Mapping[str, object]) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        # A child's peak memory begins at its parent's, so a small parent stands between.
        words = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
        done = subprocess.run(words, env=_only(environ), cwd=folder, capture_output=True, text=True)
        wall_s = time.monotonic() - began
    if done.returncode:
        raise Failed(f"{words[4:]} ended with code {done.returncode}:\n{done.stderr[-2000:]}")
    cpu_s, peak_kib = map(float, done.stderr.split()[-2:])
    return Usage(cpu_s, peak_kib / 1024, wall_s, done.stdout)


def _only(environ: Mapping[str, object]) -> dict[str, str]:
    """Without the user's variables, so that no OTEL_* setting sends anything away."""
    kept = {name: os.environ[name] for name in ("PATH", "TZ") if name in os.environ}
    return kept | {name: str(value) for name, value in environ.items()}


def cpu_s(processes: Iterable[psutil.Process]) -> float:
    """User and system time, with that of the children that have ended."""
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def peak_mib(processes: Iterable[psutil.Process]) -> float:
    """The kernel's own high-water marks of resident memory, which miss no short peak."""
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    return sum(int(kib) for text in statuses for kib in re.findall(r"VmHWM:\s*(\d+)", text)) / 1024
