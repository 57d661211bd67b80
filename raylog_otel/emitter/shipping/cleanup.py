"""`--delete-after`: which dead workers' files may go, and when."""

import json
import math
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.knowledge import files
from raylog_otel.knowledge.files import Kind
from raylog_otel.schema import Source
from raylog_otel.tail.files import File, Log
from raylog_otel.tail.tailer import Tailer

VERSION = 1
_USER_JOBS = "user-jobs.json"
_LONGEST_PAUSE_S = 60.0
_WORKERS_A_ROUND = 200
_KINDS = (Kind.WORKER, Kind.CORE, Kind.TRAIN)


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
        self._finished: dict[str, tuple[float, int]] = {}  # By worker: since when, and its bytes.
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
        by_worker: dict[str, list[Log]] = defaultdict(list)
        pids, jobs = {}, {}
        for log in self._tailer.logs:
            info = files.describe(log.name)
            if log.files and info.kind in _KINDS and info.source == Source.WORKER:
                by_worker[info.worker_id].append(log)
                if info.pid:
                    pids[info.worker_id] = info.pid
                known = self._index.workers.get(info.worker_id)
                jobs[info.worker_id] = known.job_id if known else info.job_id
        self._save_user_jobs(set(filter(self._index.jobs.is_users, set(jobs.values()))))
        finished, replica_starts = {}, self._replica_starts()
        for worker_id, pid in pids.items():
            logs, job_id = by_worker[worker_id], jobs[worker_id]
            if not all(map(self._tailer.is_delivered, logs)) or os.path.exists(f"/proc/{pid}"):
                continue
            size = sum(file.size for log in logs for file in log.files)
            since, size_then = self._finished.get(worker_id, (now, size))
            finished[worker_id] = (since := since if size == size_then else now), size
            is_saved = job_id in self._user_jobs or not self._index.jobs.is_users(job_id)
            is_due = now - since >= self._after_s and is_saved
            if is_due and not self._is_evidence_for_serve(worker_id, replica_starts):
                self._due.append([log.name for log in logs])
        self._finished = finished
        if self._due:
            behind = self._tailer.unfinished | self._tailer.unsettled
            self._earlier = {
                file: file.size
                for log in behind
                if not os.path.isabs(log.name)  # An included file gets no tag from a worker.
                for file in log.files
            }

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
