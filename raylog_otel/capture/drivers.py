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
_RAYS_PROGRAMS = ("/raylet/raylet", "/ray/dashboard/", "ray.util.client.server")
_COARSE_TIME = SECOND // 10  # A file's time lags the clock.


class _Whose(Enum):
    COMMAND = auto()
    RAY = auto()
    OTHER = auto()


class DriverFinder:
    """Call `look` often: a process must be seen while it lives, though its log need not be."""

    def __init__(self, job: Job, pid: int) -> None:
        self._job, self._pid = job, pid
        self._whose = {pid: _Whose.COMMAND}
        self._running: set[int] = set()
        self._young: set[int] = set()
        self._listed_ns: dict[Path, int] = {}  # For each session, the time of its logs/.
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
        if changed_ns != self._listed_ns[session_dir]:
            is_second_look = -changed_ns == self._listed_ns[session_dir]
            self._listed_ns[session_dir] = changed_ns if is_second_look else -changed_ns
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
            if words := list(filter(None, processes.arguments(pid))):
                self._whose[pid] = self._judge(pid, words)
            elif pid in new and pid != self._pid:
                self._whose[pid] = _Whose.OTHER
            raylet = processes.raylet(pid) if processes.name(pid) == "raylet" else None
            if raylet and processes.is_ours(pid) and raylet.session_dir not in self.raylets:
                self.raylets[raylet.session_dir] = raylet
                self._listed_ns[raylet.session_dir] = 0
                if raylet.environ.get(JOB_VARIABLE) == self._job.submission_id:
                    yield raylet.session_dir
        self._young = new

    def _judge(self, pid: int, words: list[str]) -> _Whose:
        parent = self._whose.get(processes.parent(pid), _Whose.OTHER)
        if parent is _Whose.RAY or any(each in " ".join(words[:4]) for each in _RAYS_PROGRAMS):
            return _Whose.RAY
        # A process may clear its environment, and another `exec` within this one replaces the id.
        if named := processes.environ(pid).get(JOB_VARIABLE):
            return _Whose.COMMAND if named == self._job.submission_id else _Whose.OTHER
        return _Whose.COMMAND if pid == self._pid else parent
