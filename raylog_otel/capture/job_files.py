"""Writes a job's output and events into one folder of logs."""

import json
import os
import time
from pathlib import Path

from raylog_otel.capture import Job
from raylog_otel.knowledge import exec_jobs, files
from raylog_otel.node import state

ROTATE_BYTES = 256 * 1024 * 1024  # One older part is kept.


class JobFiles:
    """The job's files in a session folder, or in its own. Each method raises OSError."""

    def __init__(self, folder: Path, job: Job) -> None:
        self.folder, self._job = folder, job
        logs = folder / "logs"
        logs.mkdir(exist_ok=True)
        state.save_exec_job(folder, job.submission_id, job.entrypoint, job.metadata)
        self._path = logs / files.driver_log(job.submission_id)
        self._events = _create(logs / exec_jobs.events_log(job.submission_id))
        self._output, self._size = _create(self._path), 0

    def add_event(self, message: str, time_ns: int = 0, **fields: object) -> None:
        event = {
            "event_id": os.urandom(18).hex(),
            "source_type": "JOBS",
            "message": message,
            "timestamp": str(time_ns or time.time_ns()),
            "custom_fields": {"submission_id": self._job.submission_id, **fields},
            "severity": "INFO",
        }
        _append(self._events, json.dumps(event).encode() + b"\n")

    def add_output(self, data: bytes) -> None:
        if self._size >= ROTATE_BYTES:
            self._path.replace(f"{self._path}.1")
            self._output, older, self._size = _create(self._path), self._output, 0
            os.close(older)
        _append(self._output, data)
        self._size += len(data)


def _create(path: Path) -> int:
    """Any user may write to Ray's folder, so nothing that is already there is opened."""
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)


def _append(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
