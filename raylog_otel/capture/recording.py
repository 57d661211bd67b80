"""Decides where a job's output and events go, and sees that an emitter ships each such folder.

A job writes to the session that its latest driver has joined. Before it has one, that is this
node's session or, where no node runs, a folder of the job's own.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from raylog_otel.capture import Job
from raylog_otel.capture.drivers import DriverFinder
from raylog_otel.capture.job_files import JobFiles
from raylog_otel.capture.lines import LineMerger
from raylog_otel.capture.shipping import Shipping
from raylog_otel.knowledge import exec_jobs
from raylog_otel.launch.link import PREFIX, say
from raylog_otel.node import exec_folders, sessions
from raylog_otel.node.processes import Raylet
from raylog_otel.node.state import FolderLock
from raylog_otel.schema import JobState

# Between looks for drivers. On a crowded node a look takes longer, and so does the pause.
_LEAST_PAUSE_S, _LONGEST_PAUSE_S, _PAUSE_PER_LOOK = 0.2, 1.0, 50


class Recording:
    def __init__(self, job: Job, pid: int) -> None:
        self._job = job
        self._drivers, self._shipping = DriverFinder(job, pid), Shipping(job)
        self._lines = LineMerger()
        self._folders: dict[Path, JobFiles] = {}
        self._current: JobFiles | None = None
        self._own: FolderLock | None = None
        self._writing = threading.Lock()
        self._ended = threading.Event()
        self._unrecorded_bytes = 0
        self._has_complained = False
        with self._complaining():
            self._own = exec_folders.create(job.submission_id)
        if node := sessions.started_node():
            self._move_to(node.session_dir, node)
        if self._own and not self._current:
            self._move_to(self._own.folder, None)
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def add_output(self, stream: int, data: bytes) -> None:
        with self._writing:
            self._write(self._lines.add(stream, data))

    def end_lines(self) -> None:
        with self._writing:
            self._write(self._lines.end_lines())

    def finish(self, code: int, stop_signal: str) -> None:
        self._ended.set()
        self._watcher.join()
        self._look()
        self._look()  # A session that is found only now has drivers too.
        for session_dir in self._drivers.sessions_without_raylet():
            self._move_to(session_dir, None, takes_output=False)
        self.end_lines()
        status = JobState.SUCCEEDED if not code else JobState.STOPPED if stop_signal else None
        message = exec_jobs.ENDED.format(self._job.submission_id, status or JobState.FAILED)
        message += f" It got {stop_signal}." if status == JobState.STOPPED else ""
        if self._current:
            with self._complaining():
                self._current.add_event(message, 0, **{exec_jobs.EXIT_CODE_KEY: code})
        self._shipping.finish()

    def _watch(self) -> None:
        with suppress(OSError):
            exec_folders.remove_oldest()
        pause_s = 0.0
        try:
            while not self._ended.wait(pause_s):
                began_s = time.thread_time()
                self._look()
                spent_s = time.thread_time() - began_s
                pause_s = min(max(spent_s * _PAUSE_PER_LOOK, _LEAST_PAUSE_S), _LONGEST_PAUSE_S)
        except Exception as error:
            say(f"the command runs on, but its drivers are no longer looked for ({error!r})")

    def _look(self) -> None:
        for session_dir, job_id in self._drivers.look():
            self._move_to(session_dir, self._drivers.raylets[session_dir])
            if job_id and (files := self._folders.get(session_dir)):
                message = exec_jobs.DRIVER.format(self._job.submission_id, job_id)
                with self._complaining():
                    files.add_event(message, 0, **{exec_jobs.DRIVER_KEY: job_id})

    def _move_to(self, folder: Path, raylet: Raylet | None, *, takes_output: bool = True) -> None:
        with self._complaining():
            is_new = folder not in self._folders
            with self._writing:  # The output moves at once, before the slow start of an emitter.
                if is_new:
                    self._folders[folder] = self._begin(folder)
                if takes_output:
                    self._current = self._folders[folder]
            if is_new:
                self._shipping.add(folder, raylet)
            if is_new and self._own and folder != self._own.folder:
                exec_folders.add_session(self._own.folder, folder)

    def _begin(self, folder: Path) -> JobFiles:
        files = JobFiles(folder, self._job)
        first_words = exec_jobs.CONTINUED if self._folders else exec_jobs.STARTED
        began_ns = 0 if self._folders else self._job.started_ns
        files.add_event(first_words.format(self._job.submission_id), began_ns)
        return files

    def _write(self, data: bytes) -> None:
        """The log says what is missing from it, once it can be written again."""
        missing, self._unrecorded_bytes = self._unrecorded_bytes, self._unrecorded_bytes + len(data)
        if self._current and (data or missing):
            gap = f"\n{PREFIX}up to {missing:,} bytes of output could not be recorded here\n"
            with self._complaining():
                self._current.add_output(gap.encode() + data if missing else data)
                self._unrecorded_bytes = 0

    @contextmanager
    def _complaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._has_complained:
                self._has_complained = True
                where = (
                    error.filename
                    or (self._current and self._current.folder)
                    or exec_folders.root()
                )
                say(f"the command runs on, but its log is incomplete: {where}: {error.strerror}")
