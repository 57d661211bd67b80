"""Which session folders an emitter ships, and how a flush reaches whoever ships them."""

import logging
import math
import os
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from raylog_otel.config import Settings
from raylog_otel.emitter.control import FLUSH, NotRunning, Request
from raylog_otel.emitter.shipping.cleanup import Cleanup, restore_user_jobs
from raylog_otel.emitter.shipping.scheduler import Session
from raylog_otel.emitter.shipping.shipper import Flush, Shipper
from raylog_otel.node import sessions
from raylog_otel.node.finder import NodeFinder
from raylog_otel.node.identity import Node
from raylog_otel.node.state import FolderLock, StateFolder, save_node, saved_nodes
from raylog_otel.parse.timestamps import Zone
from raylog_otel.pipeline import Pipeline
from raylog_otel.records import Part
from raylog_otel.tail.checkpoints import OffsetsInUse

log = logging.getLogger(__name__)

_NODE_CHECK_S, _LOCK_CHECK_S = 0.25, 0.5
_LEFTOVER_RETRY_S = 3.0  # The earlier emitter may still be at its last 20 s.


class SessionReader:
    """Ships one session folder's files, as far as this emitter has the right to.

    Two locks see to it that each file is sent once. The holder of the session's offsets ships the
    session's files, for all nodes on the host. The holder of the TPU folder ships that, and may be
    an emitter that otherwise stands by. Whoever lacks a lock takes over when its holder leaves.

    `own_id` and `earlier` are as for NodeFinder.
    """

    def __init__(
        self,
        shipper: Shipper,
        session_dir: Path,
        settings: Settings,
        own_id: str = "",
        *,
        earlier: bool = False,
        zone: Zone = None,
    ) -> None:
        self.session_dir = session_dir
        self.finder = NodeFinder(session_dir, settings, own_id, earlier=earlier, zone=zone)
        self.state = self.finder.state
        self.ships_session = False
        self._shipper, self._zone = shipper, zone
        # Files outside the session folder are the present session's to ship.
        self._settings = replace(settings, include=()) if earlier else settings
        raylet = self.finder.raylet(self.node.node_id)
        self._tpu_dir = None if earlier else sessions.tpu_dir(session_dir, settings, raylet)
        # --once with a folder named outright is a request to send it, whoever else does.
        shared = not (settings.once and settings.tpu_log_dir)
        self._tpu_lock = FolderLock(self._tpu_dir) if self._tpu_dir and shared else None
        self._live = not (earlier or settings.once)
        self._following: tuple[_TpuLockPipeline, Session] | None = None
        self._handover: Flush | None = None
        self._next_node_check = self._next_lock_check = -math.inf
        self._follow()

    @property
    def node(self) -> Node:
        return self.finder.nodes.own

    def update(self, now: float) -> None:
        if not self._live:
            return
        if now >= self._next_node_check:
            self._next_node_check = now + _NODE_CHECK_S
            if self.finder.refresh() and self._following:
                self._following[0].set_nodes(self.finder.nodes)
        if self._handover is None and now >= self._next_lock_check:
            self._next_lock_check = now + _LOCK_CHECK_S
            if self._may_ship_more():
                self._handover = self.flush()
        # Nothing may be in flight when the offsets get a new holder, or it would be sent again.
        if self._handover == () or (self._handover and self._shipper.reached(self._handover)):
            self._handover = None
            self._leave()
            self._follow()

    def flush(self) -> Flush:
        return self._shipper.flush(self._following[1]) if self._following else ()

    @property
    def taking_over(self) -> bool:
        return self._handover is not None

    def close(self) -> None:
        self._leave()
        if self._tpu_lock:
            self._tpu_lock.release()

    def _may_ship_more(self) -> bool:
        if not self.ships_session and FolderLock(self.state.offsets).is_free():
            return True
        lacks_tpu = not self._following or self._following[0].skipped_tpu
        return lacks_tpu and self._has_tpu_folder()

    def _has_tpu_folder(self) -> bool:
        lock = self._tpu_lock
        return bool(lock and os.path.isdir(lock.folder) and lock.take())

    def _follow(self) -> None:
        try:
            self._follow_with(self.state.offsets, tpu_only=False)
        except OffsetsInUse:
            if self._live and self._has_tpu_folder():
                self._follow_with(self.state.tpu_offsets(self.node.node_id), tpu_only=True)
        else:
            self.ships_session = True

    def _follow_with(self, offsets: Path, *, tpu_only: bool) -> None:
        if not tpu_only and not FolderLock(offsets).is_free():
            raise OffsetsInUse
        settings = replace(self._settings, include=()) if tpu_only else self._settings
        pipeline = _TpuLockPipeline(
            self.session_dir,
            self._tpu_dir,
            settings,
            self.finder.nodes,
            live=self._live,
            zone=self._zone,
        )
        pipeline.use_lock(self._tpu_lock, tpu_only=tpu_only)
        states = [*sessions.followed_before(self.session_dir, settings.state_dir), self.state]
        inherit = [
            folder for state in states for folder in state.all_offsets() if folder != offsets
        ]
        session = self._shipper.follow(pipeline, offsets, inherit=inherit, live=self._live)
        self._following = pipeline, session
        restore_user_jobs(pipeline.index, self.state.offsets)
        if (after_s := settings.delete_after) and self._live and not tpu_only:
            cleanup = Cleanup(session.tailer, pipeline.index, self.session_dir, offsets, after_s)
            self._shipper.clean_up(session, cleanup)

    def _leave(self) -> None:
        if self._following:
            _, session = self._following
            self._following, self.ships_session = None, False
            self._shipper.leave(session)


class _TpuLockPipeline(Pipeline):
    """Asks for the TPU folder's lock at its first file, since the folder may appear at any time."""

    skipped_tpu = False

    def use_lock(self, lock: FolderLock | None, *, tpu_only: bool) -> None:
        self._tpu_lock, self._tpu_only = lock, tpu_only
        self._tpu_prefix = f"{lock.folder}/" if lock else ""

    def identify(self, path: str) -> Part | None:
        if not (self._tpu_lock and path.startswith(self._tpu_prefix)):
            part = super().identify(path)  # Even so, for what the file says of a TPU log's job.
            return None if self._tpu_only else part
        # Once another emitter has had the folder, its offsets must be read before any file is.
        if not self.skipped_tpu and not self._tpu_lock.take():
            self.skipped_tpu = True
            log.info("another emitter ships %s", self._tpu_lock.folder)
        return None if self.skipped_tpu else super().identify(path)


class PendingFlush:
    """A flush of all that an emitter answers for, even where another emitter holds the files."""

    def __init__(self, shipper: Shipper, readers: Sequence[SessionReader]) -> None:
        self._shipper = shipper
        self._flush = shipper.flush()
        self._taking_over = [reader for reader in readers if reader.taking_over]
        self._forwarded: dict[SessionReader, Request | None] = {
            reader: None for reader in readers if not reader.ships_session
        }

    def done(self) -> bool:
        for reader in [reader for reader in self._taking_over if not reader.taking_over]:
            self._taking_over.remove(reader)
            self._flush += reader.flush()
        for reader in list(self._forwarded):
            if reader.ships_session:  # The holder has left meanwhile.
                self._flush += reader.flush()
            if reader.ships_session or self._holder_has_flushed(reader):
                self._withdraw(reader)
                del self._forwarded[reader]
        return not (self._taking_over or self._forwarded) and self._shipper.reached(self._flush)

    def close(self) -> None:
        for reader in self._forwarded:
            self._withdraw(reader)

    def _holder_has_flushed(self, reader: SessionReader) -> bool:
        try:
            request = self._forwarded[reader] = self._forwarded[reader] or _ask_holder(reader)
            return request is not None and request.answer(0) is not None
        except NotRunning:
            self._withdraw(reader)
            return False

    def _withdraw(self, reader: SessionReader) -> None:
        if request := self._forwarded[reader]:
            request.close()
            self._forwarded[reader] = None


def _ask_holder(reader: SessionReader) -> Request | None:
    for record in saved_nodes(reader.state):
        if record.holder and record.node.node_id != reader.node.node_id:
            with suppress(NotRunning, OSError):
                return Request(reader.state.node(record.node.node_id), FLUSH)
    return None


class LeftoverSessions:
    """Ships what earlier emitters left unsent, one ended session at a time."""

    def __init__(self, shipper: Shipper, settings: Settings) -> None:
        self._shipper, self._settings = shipper, settings
        self._queue: deque[Path] = deque()
        self._current: tuple[SessionReader, Flush] | None = None
        self._next_try = -math.inf

    @property
    def readers(self) -> list[SessionReader]:
        return [self._current[0]] if self._current else []

    def look_in(self, root: Path, but: Iterable[Path] = ()) -> None:
        """A session that no emitter ever followed is history, and is left alone."""
        spared = {*but, *sessions.live_sessions(root, self._settings)}
        for session_dir in sessions.under(root):
            if session_dir not in spared and self._unfinished(session_dir):
                self.add(session_dir)

    def add(self, session_dir: Path) -> None:
        if session_dir not in self._queue:
            self._queue.append(session_dir)

    def give_up(self, session_dir: Path) -> None:
        """For a session that has come to life again."""
        if session_dir in self._queue:
            self._queue.remove(session_dir)
        if self._current and self._current[0].session_dir == session_dir:
            self.close()

    def update(self, now: float) -> None:
        if self._current and self._shipper.reached(self._current[1]):
            state = self._current[0].state
            for record in saved_nodes(state):
                save_node(state, replace(record, holder=False, finished=True))
            self.close()
        if not self._current and self._queue and now >= self._next_try:
            session_dir = self._queue.popleft()
            if not self._begin(session_dir):
                self._queue.append(session_dir)
                self._next_try = now + _LEFTOVER_RETRY_S

    def close(self) -> None:
        if self._current:
            self._current[0].close()
            self._current = None

    def _begin(self, session_dir: Path) -> bool:
        state = StateFolder(session_dir, self._settings.state_dir)
        if not FolderLock(state.offsets).is_free():
            return False
        if not session_dir.is_dir() or (saved_nodes(state) and not self._unfinished(session_dir)):
            return True
        reader = SessionReader(self._shipper, session_dir, self._settings, earlier=True)
        if reader.ships_session:
            log.info("shipping what is left of %s", session_dir)
            self._current = reader, reader.flush()
        return reader.ships_session

    def _unfinished(self, session_dir: Path) -> bool:
        records = saved_nodes(StateFolder(session_dir, self._settings.state_dir))
        return not all(record.finished for record in records)
