"""Reads the few files that hold evidence of ownership, ahead of shipping and apart from it.

So it does not matter in which order files are shipped, nor which were shipped before a restart.
"""

import math
import os
import re
import time
from dataclasses import dataclass
from sys import intern

from raylog_otel.attribute import ownership_facts
from raylog_otel.attribute.bounded import Recent
from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.attribute.ownership_facts import Excerpt
from raylog_otel.evidence.driver_process import submission_of_driver
from raylog_otel.evidence.replicas import Replicas
from raylog_otel.knowledge import files, libraries, messages
from raylog_otel.knowledge.files import NO_JOB, Kind, LogInfo
from raylog_otel.node.identity import SessionNodes
from raylog_otel.parse.state import saved_markers
from raylog_otel.parse.timestamps import Clock
from raylog_otel.records import Chunk
from raylog_otel.schema import Attr, Tag

_LOOK_EVERY_S = 0.2
_BLOCK_BYTES = 1024 * 1024
_HEAD_BYTES = 8 * 1024
_FOLLOWED_BYTES = 32 * 1024 * 1024  # The end of a system log, or the start of a driver's.
_WARM_S = 900  # A file that has been quiet for longer is looked at again when it is shipped.
_HEAD_ONLY = (Kind.WORKER, Kind.CORE, Kind.SUPERVISOR, Kind.TPU, Kind.TRAIN)
_MOST_UNNAMED = 2000  # Of workers' files that lack a marker, the latest are looked at again.
# The first lines of actors with these words in their names tell of other processes and jobs.
_TELLING_ACTOR = re.compile(
    "|".join((*libraries.SERVE_ACTORS, messages.SUPERVISOR_ACTOR, "Trainer"))
)


@dataclass(slots=True)
class _Cursor:
    """How far a file has been read for evidence."""

    log: LogInfo
    inode: int = 0
    offset: int = 0


class EvidenceReader:
    """Fills an index. With `live`, it looks again at files that grow, and at drivers' processes."""

    def __init__(self, logs_dir: str, index: OwnerIndex, *, live: bool) -> None:
        self._looked_at = -math.inf
        self._logs_dir = logs_dir
        self._index = index
        self._live = live
        self._replicas = Replicas(index, live=live)
        self._cursors: dict[str, _Cursor] = {}
        self._unnamed: Recent[str, _Cursor] = Recent(_MOST_UNNAMED)
        # Each rotation gives every part a new path, under which it need not be read again.
        self._heads_read: Recent[tuple[str, int, int, int], None] = Recent(128)

    def notice(self, path: str, log: LogInfo) -> None:
        self._index.notice(log)
        if log.kind is Kind.WORKER and (worker := self._index.worker(log.worker_id)).is_recalled:
            worker.name, worker.is_recalled = None, False
        # A worker's core log only names its node, which matters only where there are two.
        if (log.job_id or log.kind is not Kind.CORE) and ownership_facts.reader_for(log):
            if not _is_head_only(log):
                self._cursors.setdefault(path, _Cursor(log))
            elif not self._is_settled(log) and self._read(path, cursor := _Cursor(log)):
                (self._unnamed if log.kind is Kind.WORKER else self._cursors)[path] = cursor

    def recall(self, key: str, parser_state: str) -> bool:
        """Takes what a worker's file shows from the saved state of its log. False if it cannot."""
        index = self._index
        if not (named := files.WORKER_FILE.fullmatch(key)):
            if named := files.WORKER_CORE.fullmatch(key):
                index.notice_worker(named["worker_id"], "", int(named["pid"]))
            return bool(named)
        worker_id, named_job, pid, _ = named.groups(NO_JOB)
        if (worker := index.workers.get(worker_id)) and worker.is_recalled and worker.job_id:
            return True  # Its other stream has the same markers.
        try:
            marked_job, actor, task = saved_markers(parser_state)
        except (ValueError, AttributeError):  # The state is damaged.
            return False
        if actor and _TELLING_ACTOR.search(actor):
            return False
        job_id = (marked_job if named_job == NO_JOB else named_job).replace(NO_JOB, "")
        worker = index.notice_worker(worker_id, job_id, int(pid))
        if worker.name is None and (actor or task):
            worker.name, worker.is_recalled = intern(actor), True
        if worker.job_id and worker.is_recalled:
            index.jobs.saw_user_work(worker.job_id)
        return True

    def prepare(self, log: LogInfo, chunk: Chunk, nodes: SessionNodes, now: float) -> None:
        """A chunk is about to be attributed: the evidence must be at least as new as it is."""
        # A busy worker's chunks are too many to look around for each.
        pause_s = _LOOK_EVERY_S if log.kind is Kind.WORKER and not chunk.final else 0.0
        if self._looked_at == -math.inf or (self._live and now > self._looked_at + pause_s):
            self.look_around(nodes, now)
        self._see(log, chunk)
        if log.worker_id in self._index.serve_workers:
            self._replicas.look_at(self._index.worker(log.worker_id), nodes.own.node_id)
        self._index.on_head |= nodes.own.resource.get(Tag.ROLE) == "head"
        if nodes.others:
            self._find_node(log)

    def look_around(self, nodes: SessionNodes, now: float = 0.0) -> None:
        self._looked_at = now
        self._catch_up()
        self._replicas.look(nodes.own.node_id)

    def _see(self, log: LogInfo, chunk: Chunk) -> None:
        read = ownership_facts.reader_for(log)
        if read is None or (_is_head_only(log) and chunk.offset > _HEAD_BYTES):
            return
        if _is_head_only(log) or log.kind in (Kind.DRIVER, Kind.SETUP):
            data = chunk.data[:_HEAD_BYTES] if _is_head_only(log) else chunk.data
            self._take(
                Excerpt(
                    log,
                    _whole_lines(data),
                    chunk.offset,
                    Clock(self._index.zone, chunk.marks[-1].time),
                    chunk.marks[-1].time,
                )
            )
        elif cursor := self._cursors.get(path := os.path.join(self._logs_dir, log.key)):
            self._read(path, cursor)

    def _catch_up(self) -> None:
        # Rotated parts sort oldest first, and an install's lines must be read in order.
        for cursors in self._unnamed, self._cursors:
            for path in sorted(cursors, key=lambda path: (len(path), path), reverse=True):
                if not self._read(path, cursors[path]):
                    del cursors[path]

    def _find_node(self, log: LogInfo) -> None:
        """Looks up which node a worker's file is from, in the worker's core log."""
        if log.kind in (Kind.WORKER, Kind.CORE) and not self._index.worker(log.worker_id).node_id:
            key = files.core_log(log)
            core = LogInfo(key, Kind.CORE, log.source, worker_id=log.worker_id)
            self._read(os.path.join(self._logs_dir, key), _Cursor(core))

    def _read(self, path: str, cursor: _Cursor) -> bool:
        """Reads what is new in a file, and says whether it is worth another look."""
        log = cursor.log
        try:
            status = os.stat(path)
            if (status.st_ino, status.st_size) != (cursor.inode, cursor.offset):
                descriptor = without_blocking(path, os.O_RDONLY)
                try:
                    self._read_on(descriptor, cursor, status)
                finally:
                    os.close(descriptor)
        except OSError:
            return False  # Moved or gone. Shipping reports a file that cannot be read.
        if _is_head_only(log) or log.kind is Kind.DRIVER:
            return not self._is_settled(log) and time.time() - status.st_mtime < _WARM_S
        if log.kind is Kind.EVENTS and log.submission_id:
            return self._index.submission(log.submission_id).closing_event is None
        if log.kind is Kind.SETUP and not self._index.jobs.is_internal(log.job_id):
            return time.time() - status.st_mtime < _WARM_S
        return True

    def _read_on(self, descriptor: int, cursor: _Cursor, status: os.stat_result) -> None:
        clock = Clock(self._index.zone, status.st_mtime_ns)
        if _is_head_only(cursor.log):
            cursor.inode, cursor.offset = status.st_ino, status.st_size
            version = (cursor.log.key, status.st_ino, status.st_size, status.st_mtime_ns)
            if version not in self._heads_read:
                self._heads_read[version] = None
                head = _whole_lines(os.pread(descriptor, _HEAD_BYTES, 0))
                self._take(Excerpt(cursor.log, head, 0, clock, status.st_mtime_ns))
            return
        if status.st_ino != cursor.inode or status.st_size < cursor.offset:
            cursor.inode, cursor.offset = status.st_ino, 0
        end = status.st_size
        if cursor.log.kind is Kind.DRIVER:
            end = min(end, _FOLLOWED_BYTES)
        else:
            cursor.offset = max(cursor.offset, end - _FOLLOWED_BYTES)
        is_pythons = cursor.log.kind is not Kind.RAYLET and cursor.log.key != files.GCS_LOG
        while cursor.offset < end:
            # Python allocates all that is asked for, and most of these files are short.
            count = min(_BLOCK_BYTES, status.st_size - cursor.offset)
            block = os.pread(descriptor, count, cursor.offset)
            full = len(block) == _BLOCK_BYTES
            # An error's lines stay together where the block can end before a stamp.
            data = (full and is_pythons and block[: block.rfind(b"\n2") + 1]) or _whole_lines(block)
            if not (data or full):
                return
            self._take(Excerpt(cursor.log, data, cursor.offset, clock, status.st_mtime_ns))
            cursor.offset += len(data or block)

    def _take(self, excerpt: Excerpt) -> None:
        log = excerpt.log
        if read := ownership_facts.reader_for(log):
            read(excerpt, self._index)
        is_driver = log.kind is Kind.CORE and log.job_id and excerpt.offset == 0
        if is_driver and self._live and not self._index.jobs.is_certain(log.job_id):
            self._ask_process(log)

    def _ask_process(self, log: LogInfo) -> None:
        if submission_id := submission_of_driver(log):
            self._index.jobs.state(log.job_id, submission_id)

    def _is_settled(self, log: LogInfo) -> bool:
        index = self._index
        if log.kind is Kind.WORKER:
            worker = index.worker(log.worker_id)
            lacks_instance = log.worker_id in index.serve_workers and not worker.serve_instance
            return bool(worker.job_id) and worker.name is not None and not lacks_instance
        if log.kind is Kind.CORE:
            return bool(index.worker(log.worker_id).node_id)
        if log.kind is Kind.SERVE:
            replica = index.applications.replicas.get(libraries.replica_of_file(log.name)[1])
            return bool(replica and replica.logged)
        if log.kind is Kind.TRAIN:
            return Attr.TRAIN_RUN in index.worker(log.worker_id).names
        if log.kind is Kind.SUPERVISOR:
            return index.submission(log.submission_id).supervisor is not None
        if log.kind is Kind.DRIVER:
            # Ray Data's lines must be known as copies while they are written, and so must deploys.
            return index.submission(log.submission_id).connected > 0 and not (
                index.has_data_log or index.applications.by_name
            )
        return log.level != "INFO" or log.pid in index.tpu_offsets


def _is_head_only(log: LogInfo) -> bool:
    return log.kind in _HEAD_ONLY or log.key.startswith(libraries.REPLICA_LOG)


def _whole_lines(data: bytes) -> bytes:
    return data[: data.rfind(b"\n") + 1]


def without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)
