"""`--delete-after`: which dead workers' files may go, and when."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.knowledge import files
from raylog_otel.knowledge.files import Kind
from raylog_otel.schema import Source
from raylog_otel.tail.files import File
from raylog_otel.tail.tailer import Tailer

VERSION = 1
_USER_JOBS = "user-jobs.json"
_LONGEST_PAUSE_S = 60.0
_WORKERS_A_ROUND = 200
_FILES_A_SWEEP = 25_000  # With more, workers take turns, since a sweep holds all their names.
_KINDS = (Kind.WORKER, Kind.CORE, Kind.TRAIN)


@dataclass(slots=True)
class _WorkerLogs:
    names: list[str] = field(default_factory=list)
    size: int = 0
    pid: int = 0
    job_id: str = ""
    is_delivered: bool = True


class Cleanup:
    """Deletes a worker's files together, since each is evidence for the others.

    They are evidence for other logs too, and a restart rebuilds the evidence from the files. So
    they stay until all that was written before is acknowledged, and which jobs they showed to be
    users' is saved.
    """

    def __init__(
        self, tailer: Tailer, index: OwnerIndex, session_dir: Path, offsets: Path, after_s: float
    ) -> None:
        self._tailer, self._index, self._after_s = tailer, index, after_s
        self._folder, self._offsets = os.path.realpath(session_dir), offsets
        self._user_jobs = _saved_user_jobs(offsets)
        # By the hash of a worker's id: since when it is finished, and its bytes.
        self._finished: dict[int, tuple[float, int]] = {}
        self._sweeps = 0
        self._due: list[list[str]] = []
        self._earlier: dict[File, int] = {}  # Sizes that must be acknowledged first.
        self._next_sweep = -math.inf

    def step(self, now: float) -> list[File]:
        """Returns the files that it deleted."""
        if not (self._due or self._tailer.has_waiting) and now >= self._next_sweep:
            self._next_sweep = now + min(self._after_s / 4, _LONGEST_PAUSE_S)
            self._sweep(now)
        if not (self._due and self._is_earlier_acknowledged()):
            return []
        batch, self._due = self._due[-_WORKERS_A_ROUND:], self._due[:-_WORKERS_A_ROUND]
        return [file for names in batch for file in self._tailer.delete(names, self._folder)]

    def _sweep(self, now: float) -> None:
        self._sweeps, turns = self._sweeps + 1, 1 + self._tailer.files // _FILES_A_SWEEP

        def has_turn(key: int) -> bool:
            return (key + self._sweeps) % turns == 0

        workers = self._workers(has_turn)
        job_ids = {worker.job_id for worker in workers.values()}
        self._save_user_jobs(set(filter(self._index.jobs.is_users, job_ids)))
        before = {key: self._finished.pop(key) for key in list(filter(has_turn, self._finished))}
        replica_starts = self._replica_starts()
        for worker_id, worker in workers.items():
            if not (worker.pid and worker.is_delivered) or os.path.exists(f"/proc/{worker.pid}"):
                continue
            since, size = before.get(hash(worker_id), (now, worker.size))
            since = since if size == worker.size else now
            self._finished[hash(worker_id)] = since, worker.size
            job_id = worker.job_id
            is_saved = job_id in self._user_jobs or not self._index.jobs.is_users(job_id)
            is_due = now - since >= self._after_s and is_saved
            if is_due and not self._is_evidence_for_serve(worker_id, replica_starts):
                self._due.append(worker.names)
        if self._due:
            behind = self._tailer.unfinished | self._tailer.unsettled
            self._earlier = {
                file: file.size
                for log in behind
                if not os.path.isabs(log.name)  # An included file gets no tag from a worker.
                for file in log.files
            }

    def _workers(self, has_turn: Callable[[int], bool]) -> dict[str, _WorkerLogs]:
        workers: dict[str, _WorkerLogs] = defaultdict(_WorkerLogs)
        for log in self._tailer.logs:
            info = files.describe(log.name)
            is_workers = log.files and info.kind in _KINDS and info.source == Source.WORKER
            if is_workers and has_turn(hash(info.worker_id)):
                worker, known = workers[info.worker_id], self._index.workers.get(info.worker_id)
                worker.names.append(log.name)
                worker.size += sum(file.size for file in log.files)
                worker.pid = worker.pid or info.pid
                worker.job_id = known.job_id if known else info.job_id
                worker.is_delivered &= self._tailer.is_delivered(log)
        return workers

    def _is_earlier_acknowledged(self) -> bool:
        while self._earlier:
            file, size = self._earlier.popitem()
            if file.done < min(size, file.size):
                self._earlier[file] = size
                return False
        return True

    def _replica_starts(self) -> list[int]:
        index = self._index
        running = (worker for worker in index.serve_workers.values() if not worker.ended)
        replicas = (index.applications.replicas.get(worker.serve_instance) for worker in running)
        return [] if index.on_head else [replica.started for replica in replicas if replica]

    def _is_evidence_for_serve(self, worker_id: str, replica_starts: list[int]) -> bool:
        """Without Serve's workers, or those that ran as a replica began, it may get a wrong job."""
        worker = self._index.workers.get(worker_id)
        return worker is not None and (
            worker_id in self._index.serve_workers
            or any(worker.spawned <= start <= (worker.ended or start) for start in replica_starts)
        )

    def _save_user_jobs(self, job_ids: set[str]) -> None:
        if new := sorted(job_ids - self._user_jobs.keys()):
            draft = self._offsets / f"{_USER_JOBS}.new"
            with suppress(OSError):
                draft.touch(0o600)
                draft.write_text(json.dumps({"version": VERSION, "jobs": [*self._user_jobs, *new]}))
                draft.replace(self._offsets / _USER_JOBS)
                self._user_jobs.update(dict.fromkeys(new))


def restore_user_jobs(index: OwnerIndex, offsets: Path) -> None:
    """Tells the index what deleted files showed, whether or not the setting is still on."""
    for job_id in _saved_user_jobs(offsets):
        index.jobs.saw_user_work(job_id)


def _saved_user_jobs(offsets: Path) -> dict[str, None]:
    """Oldest first. Empty if the file is missing, torn or of another version."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        content = json.loads((offsets / _USER_JOBS).read_bytes())
        if content["version"] == VERSION:
            return dict.fromkeys(map(str, content["jobs"]))
    return {}
