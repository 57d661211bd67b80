"""Finds out which of Tune's trials a worker runs, and when. No log says so.

Tune moves an actor into its trial's folder, and into the next one's if it is reused. A live emitter
watches for that. Afterwards only the driver's node can tell, by the trials' results.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from raylog_otel.attribute.bounded import Recent
from raylog_otel.attribute.index import OwnerIndex, TrialSpan, Worker
from raylog_otel.evidence.file_times import birth
from raylog_otel.evidence.reader import without_blocking
from raylog_otel.knowledge import libraries
from raylog_otel.knowledge.files import NO_JOB, Kind, LogInfo
from raylog_otel.node.identity import Node
from raylog_otel.records import MILLISECOND, SECOND

_LOOK_EVERY_S = 0.1
_NEW_FOR = 60 * SECOND  # A worker that is in no trial by then is looked at when it writes.
_FILE_CLOCK_LAG = 20 * MILLISECOND
_MOST_WATCHED = 2000
_PEEK_BYTES = 16 * 1024
_NEVER = 1 << 62


@dataclass(slots=True)
class _Watch:
    worker: Worker
    began: int
    looked: int = 0
    folder: str = ""


class Trials:
    """Gives workers their `trials`. In a session with no experiment, a look is one `stat`."""

    def __init__(self, logs_dir: Path, index: OwnerIndex, *, live: bool) -> None:
        self._logs_dir, self._index, self._live = logs_dir, index, live
        self._artifacts = logs_dir.parent / libraries.ARTIFACTS
        self._watches: Recent[str, _Watch] = Recent(_MOST_WATCHED)
        self._claimed: Recent[str, None] = Recent()  # The folders in which a worker was seen.
        self._next_look = 0.0
        self._has_read_results = False

    def notice(self, log: LogInfo) -> None:
        if self._live and log.kind is Kind.WORKER and log.worker_id not in self._watches:
            worker = self._index.worker(log.worker_id)
            if not worker.ended and worker.name != "":
                self._watches[log.worker_id] = _Watch(worker, time.time_ns())

    def poll(self, now: float) -> None:
        """It goes on while nothing is shipped, so a backlog can be tagged later."""
        if self._watches and now >= self._next_look:
            self._next_look = now + _LOOK_EVERY_S
            if self._artifacts.exists():
                self._look()

    def prepare(self, log: LogInfo, node: Node) -> None:
        """What is known of a chunk's writer must be at least as new as the chunk."""
        worker = self._index.workers.get(log.worker_id)
        if log.kind is not Kind.WORKER or not (worker and worker.name and self._artifacts.exists()):
            return
        if not self._has_read_results:
            self._has_read_results = True
            self._read_results(node)
        self.notice(log)
        if watch := self._watches.get(log.worker_id):
            looked = time.time_ns()
            if self._folder_of(worker) == watch.folder:
                self._stays(watch, looked)
            else:
                self._look()

    def _look(self) -> None:
        looked = time.time_ns()
        folders = {key: self._folder_of(watch.worker) for key, watch in self._watches.items()}
        self._claimed.update(dict.fromkeys(filter(None, folders.values())))
        for worker_id, folder in folders.items():
            watch = self._watches[worker_id]
            if folder == watch.folder:
                self._stays(watch, looked)
            else:
                self._moves(worker_id, watch, folder or "", looked)
            is_other = watch.worker.name == "" or (not folder and looked > watch.began + _NEW_FOR)
            if folder is None or is_other:
                del self._watches[worker_id]

    def _folder_of(self, worker: Worker) -> str | None:
        """It is "" outside this session's trials, and None once the process has gone."""
        try:
            found = libraries.TRIAL_FOLDER.match(os.readlink(f"/proc/{worker.pid}/cwd"))
        except OSError:
            return None
        if worker.ended:  # Its pid is another's.
            return None
        is_ours = found and found["session"] == self._logs_dir.parent.name
        return f"{self._artifacts}/{found['folder']}" if found and is_ours else ""

    def _stays(self, watch: _Watch, looked: int) -> None:
        watch.looked = looked
        if watch.folder:
            watch.worker.trials[-1].end = max(watch.worker.trials[-1].end, looked)

    def _moves(self, worker_id: str, watch: _Watch, folder: str, looked: int) -> None:
        """A trial's folder is made just before the move, unless the trial is resumed."""
        spans, since = watch.worker.trials, watch.looked or watch.worker.spawned
        was_direct = not self._may_have_missed(folder or watch.folder, since)
        made = birth(Path(folder)) if folder else looked
        is_timed = made > since - _FILE_CLOCK_LAG
        if watch.folder and was_direct and is_timed:
            spans[-1].end = made - 1
        if folder:
            start = 0 if was_direct and not spans else made + 1 if is_timed and spans else looked
            experiment, name = libraries.trial_of_folder(folder)
            span = TrialSpan(name, experiment, start, looked, self._writes(worker_id, watch.worker))
            watch.worker.trials = (*spans[-_MOST_WATCHED:], span)
        watch.folder, watch.looked = folder, looked

    def _may_have_missed(self, folder: str, since: int) -> bool:
        """Whether a trial has begun since then in which no worker was seen."""
        try:
            with os.scandir(os.path.dirname(folder)) as entries:
                return any(
                    (birth(Path(each)) or each.stat().st_mtime_ns) > since - _FILE_CLOCK_LAG
                    for each in entries
                    if each.path not in self._claimed
                )
        except OSError:
            return True

    def _writes(self, worker_id: str, worker: Worker) -> dict[str, int]:
        writes = {}
        for job_id in worker.job_id, NO_JOB:
            for stream in "out", "err":
                with suppress(OSError):
                    path = self._logs_dir / f"worker-{worker_id}-{job_id}-{worker.pid}.{stream}"
                    writes[stream] = path.stat().st_mtime_ns
        return writes

    def _read_results(self, node: Node) -> None:
        """A line with no stamp cannot be dated afterwards, so reused actors are left out."""
        found: dict[int, set[tuple[str, str]]] = {}
        for state in self._artifacts.glob(libraries.EXPERIMENT_STATE):
            is_reused = libraries.NO_REUSE not in _peek(state, -_PEEK_BYTES)
            for folder in state.parent.glob("*/"):
                trial = ("", "") if is_reused else libraries.trial_of_folder(str(folder))
                for pid, address in _processes(folder):
                    if address == node.address:
                        found.setdefault(pid, set()).add(trial)
        for pid, trials in found.items():
            workers = self._index.by_pid.get(pid, ())
            experiment, name = trials.pop()
            if name and not trials and len(workers) == 1 and not workers[0].trials:
                workers[0].trials = (TrialSpan(name, experiment, 0, _NEVER, {}),)


def _processes(folder: Path) -> set[tuple[int, str]]:
    """The pids and addresses that a trial's results and its error name. A retry has another."""
    results = folder / "result.json"
    texts = _peek(results, 0), _peek(results, -_PEEK_BYTES)
    found = [each for text in texts for each in libraries.RESULT_PROCESS.finditer(text)]
    found += filter(None, [libraries.ERROR_PROCESS.search(_peek(folder / "error.txt", 0))])
    return {(int(each["pid"]), each["address"].decode()) for each in found}


def _peek(path: Path, offset: int) -> bytes:
    with suppress(OSError), open(path, "rb", opener=without_blocking) as file:
        size = os.fstat(file.fileno()).st_size
        return os.pread(file.fileno(), _PEEK_BYTES, max(size + offset, 0) if offset else 0)
    return b""
