"""Finds processes and raylets in /proc. Standard library only, for the supervisor."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

NICENESS = 5

# The hook sets this before Ray starts anything, so that every process of the node inherits it.
MARK_VARIABLE = "RAYLOG_OTEL_MARK"


@dataclass(frozen=True, slots=True)
class Process:
    """Known by its pid and its start together, since pids recur."""

    pid: int
    start_ticks: int

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        """None for a zombie too: a container's process 1 may never reap it."""
        fields = _read(pid, "stat").rpartition(")")[2].split()
        return cls(pid, int(fields[19])) if fields and fields[0] not in "ZX" else None

    def alive(self) -> bool:
        return self.find(self.pid) == self

    def has_pending(self, number: int) -> bool:
        """Whether it was sent that signal, and has not yet run to take it."""
        mask = _read(self.pid, "status").partition("\nShdPnd:")[2].split()[:1]
        return bool(mask and int(mask[0], 16) >> (number - 1) & 1)

    def started_ns(self) -> int:
        boot_ns = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        return boot_ns + self.start_ticks * 10**9 // os.sysconf("SC_CLK_TCK")


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def name(pid: int) -> str:
    return _read(pid, "comm").rstrip("\n")


def arguments(pid: int) -> list[str]:
    return _read(pid, "cmdline").split("\0")


def parent(pid: int) -> int:
    """0 if the process has gone."""
    fields = _read(pid, "stat").rpartition(")")[2].split()
    return int(fields[1]) if fields else 0


def is_in_foreground(pid: int) -> bool:
    """Whether its process group is the one that its terminal sends keys to."""
    fields = _read(pid, "stat").rpartition(")")[2].split()
    return bool(fields) and fields[2] == fields[5]


def environ(pid: int) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in _read(pid, "environ").split("\0") if entry)
    return {variable: value for variable, _, value in pairs}


def is_ours(pid: int) -> bool:
    return f"\nUid:\t{os.getuid()}\t" in _read(pid, "status")


def be_nice() -> None:
    """Lets Ray go first on a busy node. Call it before any thread starts: each has its own."""
    os.nice(max(0, NICENESS - os.nice(0)))


def _read(pid: int, file: str) -> str:
    """Empty if the process has gone, or is not ours to inspect."""
    try:
        with open(f"/proc/{pid}/{file}", "rb", buffering=0) as opened:
            return os.fsdecode(opened.read())
    except OSError:
        return ""


@dataclass(frozen=True, slots=True)
class Raylet:
    """A running raylet, with the flags and variables that it was started with."""

    process: Process
    flags: Mapping[str, str] = field(repr=False)  # Without dashes: `--gcs-address` is gcs_address.
    environ: Mapping[str, str] = field(repr=False)

    @property
    def node_id(self) -> str:
        return self.flags["node_id"]

    @property
    def session_dir(self) -> Path:
        return Path(self.flags["session_dir"]).resolve()


def running_raylets() -> list[Raylet]:
    """Oldest first."""
    found = (raylet(pid) for pid in pids() if name(pid) == "raylet")
    return sorted(filter(None, found), key=lambda each: each.process.start_ticks)


def marked_raylet(mark: str) -> Raylet | None:
    """The raylet that one `ray start` began. A job may start another, which inherits the mark."""
    return next(
        (raylet for raylet in running_raylets() if raylet.environ.get(MARK_VARIABLE) == mark), None
    )


def marked_processes(mark: str) -> list[Process]:
    marked = (pid for pid in pids() if environ(pid).get(MARK_VARIABLE) == mark)
    return list(filter(None, map(Process.find, marked)))


def raylet(pid: int) -> Raylet | None:
    pairs = (argument.partition("=") for argument in arguments(pid)[1:])
    flags = {flag.lstrip("-").replace("-", "_"): value for flag, _, value in pairs}
    process = Process.find(pid)
    if process and flags.get("node_id") and flags.get("session_dir"):
        return Raylet(process, flags, environ(pid))
    return None
