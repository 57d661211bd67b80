"""Finds the Ray drivers among the command's processes, and the nodes that the command starts.

Ray could be told the job's id through its driver's configuration, but it then treats the driver as
a submitted one. So the drivers are known by the pids in the names of their core logs.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from raylog_otel.capture import JOB_VARIABLE, Job
from raylog_otel.knowledge import files
from raylog_otel.node import processes, sessions
from raylog_otel.node.processes import Raylet
from raylog_otel.records import SECOND

# In the arguments of Ray's own processes that are drivers, or start some for other jobs.
_RAYS_PROGRAMS = ("/raylet/raylet", "/ray/dashboard/dashboard.py", "ray.util.client.server")
_COARSE_TIME = SECOND // 10  # A file's time lags the clock.


class _Whose(Enum):
    """Of a process that descends from the command."""

    COMMAND = auto()
    RAY = auto()


class DriverFinder:
    """Call `look` often: a process must be seen while it lives, though its log need not be."""

    def __init__(self, job: Job, pid: int) -> None:
        self._job, self._pid = job, pid
        self._whose = {pid: _Whose.COMMAND}
        recorder = processes.Process.find(os.getpid())  # It began just before the command.
        self._start_ticks = recorder.start_ticks if recorder else 0
        self._running: set[int] = set()
        self._young: set[int] = set()
        self._listed_ns: dict[
            Path, tuple[int, int]
        ] = {}  # The times of logs/ at the last listings.
        self._judged: set[Path] = set()
        self.raylets: dict[Path, Raylet] = {}  # This user's, by session.

    def look(self) -> Iterator[tuple[Path, str]]:
        """Each new driver's session and job id; and each session that the command has begun."""
        logs = [path for session_dir in self._listed_ns for path in self._new_logs(session_dir)]
        for session_dir in self._look_at_processes():
            yield session_dir, ""
        for path in logs:
            log = files.describe(path.name)
            is_new = sessions.changed_ns(path) >= self._job.started_ns - _COARSE_TIME
            if log.job_id and is_new and self._whose.get(log.pid) is _Whose.COMMAND:
                yield path.parent.parent, log.job_id

    def sessions_without_raylet(self) -> list[Path]:
        """Where its `ray.init()` failed. A session's name ends in the pid that began it."""
        pids = {str(pid) for pid, whose in self._whose.items() if whose is _Whose.COMMAND}
        return [
            session_dir
            for session_dir in sessions.under(sessions.temp_root())
            if session_dir not in self.raylets
            and session_dir.name.rpartition("_")[2] in pids
            and sessions.written_since(session_dir, self._job.started_ns)
        ]

    def _new_logs(self, session_dir: Path) -> list[Path]:
        logs_dir, found = session_dir / "logs", []
        changed_ns = sessions.changed_ns(logs_dir)
        # A time is trusted once it has been seen twice, since two files can come within one tick.
        if self._listed_ns[session_dir] != (changed_ns, changed_ns):
            self._listed_ns[session_dir] = self._listed_ns[session_dir][1], changed_ns
            with suppress(OSError):
                paths = (
                    logs_dir / name for name in os.listdir(logs_dir) if "-core-driver-" in name
                )
                found = sorted(set(paths) - self._judged)
        self._judged.update(found)
        return found

    def _look_at_processes(self) -> Iterator[Path]:
        """Looks twice at each, since it may at first be a fork that has yet to run its program."""
        running = set(processes.pids())
        new, self._running = running - self._running, running
        for pid in sorted(new | (self._young & running)):
            if pid in new and pid != self._pid:
                self._whose.pop(pid, None)  # Pids recur.
            process = processes.Process.find(pid)
            if process and process.start_ticks >= self._start_ticks:
                self._judge(pid)
            raylet = processes.raylet(pid) if processes.name(pid) == "raylet" else None
            if raylet and processes.is_ours(pid) and raylet.session_dir not in self.raylets:
                self.raylets[raylet.session_dir] = raylet
                self._listed_ns[raylet.session_dir] = 0, 0
                if raylet.environ.get(JOB_VARIABLE) == self._job.submission_id:
                    yield raylet.session_dir
        self._young = new

    def _judge(self, pid: int) -> None:
        parent = self._whose.get(processes.parent(pid))
        # A process may clear its environment, and another `exec` within this one replaces the id.
        named = processes.environ(pid).get(JOB_VARIABLE)
        if named and named != self._job.submission_id:
            self._whose.pop(pid, None)
        elif named or parent:
            is_rays = any(word.endswith(_RAYS_PROGRAMS) for word in processes.arguments(pid)[:4])
            self._whose[pid] = _Whose.RAY if is_rays else parent or _Whose.COMMAND
