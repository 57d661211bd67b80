"""The life of an emitter started by hand: it follows a folder, or each session that comes along."""

import logging
import math
import time
from pathlib import Path

from raylog_otel.emitter import loop
from raylog_otel.emitter.lifecycle import StopSigns, ship_while_node_stops
from raylog_otel.emitter.lock import LockTaken
from raylog_otel.emitter.loop import LAST_TRY_S, Emitter
from raylog_otel.emitter.shipping.sessions import PendingFlush, SessionReader
from raylog_otel.node import node_files, sessions

log = logging.getLogger(__name__)

_LOOK_S = 0.5
_LOOK_WHILE_FOLLOWING_S = 2.0
_NAMING_S = 60.0


def follow_folder(emitter: Emitter, session_dir: Path) -> int:
    watch = Watch(emitter, session_dir)

    def update() -> bool:
        watch.update(time.monotonic())
        return emitter.waker.stopping

    emitter.run_until(update)
    return _stop(emitter, [watch])


def follow_sessions(emitter: Emitter, root: Path) -> int:
    log.info("waiting for a Ray session in %s", root)
    finder = _SessionFinder(emitter, root)

    def update() -> bool:
        finder.update(time.monotonic())
        return emitter.waker.stopping

    emitter.run_until(update, every_s=_LOOK_S)
    finder.look(patience_s=0)  # A session may have come and gone since the last look.
    return _stop(emitter, list(finder.watches.values()))


def _stop(emitter: Emitter, watches: list["Watch"]) -> int:
    def count_running() -> int:
        for watch in watches:
            watch.look(time.monotonic())
        return sum(watch.running for watch in watches)

    def is_stopping() -> bool:
        return sum(watch.is_stopping() for watch in watches if watch.running) > 0

    ship_while_node_stops(emitter, lambda: not count_running(), is_stopping)
    for watch in watches:
        watch.stop_waiting()
    running = count_running()
    drained = emitter.drain()
    if count_running() < running:  # A node has ended during a long flush.
        drained = emitter.drain()
    for watch in watches:
        watch.close(finished=drained and watch.ended_at is not None and not watch.raylet_hangs)
    return 0


class Watch:
    """A session folder, and the comings and goings of the node that writes it."""

    def __init__(self, emitter: Emitter, session_dir: Path) -> None:
        self._emitter = emitter
        self.reader = SessionReader(emitter.shipper, session_dir, emitter.settings)
        try:
            self._lock = emitter.take_lock(self.reader)
        except LockTaken:
            self.reader.close()
            raise
        emitter.readers.append(self.reader)
        self.running = False
        self.ended_at: float | None = None
        self.raylet_hangs = False
        self._signs = StopSigns()
        self._next_look = -math.inf
        log.info("shipping %s to %s", session_dir, emitter.export.endpoint)

    def update(self, now: float) -> None:
        if now >= self._next_look:
            self._next_look = now + 1.0
            self.look(now)

    def look(self, now: float) -> None:
        if self.running and not self._node_runs():
            self.running, self.ended_at = False, now
            loop.announce_stopped(self._emitter, self._lock)
            self.reader.flush()
        if self._lock.outdated and not self.running:
            self._change_lock()
        if not self.running and self._lock.node.node_id and self._node_runs():
            self.running, self.ended_at = True, None
            loop.announce_started(self._emitter, self._lock)

    def is_stopping(self) -> bool:
        node = self._lock.node
        raylet = self.reader.finder.raylet(node.node_id)
        self._signs.look(self.reader.session_dir, node.number, raylet)
        # A sidecar, which sees no raylet, is signalled when its pod ends. Its raylet may show
        # nothing for 30 s, while `ray start` asks a GCS that has gone to drain the node.
        return self._signs.seen or not (raylet or self._emitter.waker.interrupted)

    def stop_waiting(self) -> None:
        self.raylet_hangs = self.running and self._signs.shutting_down

    def close(self, *, finished: bool) -> None:
        self._emitter.release_lock(self._lock, finished=finished)
        self._emitter.readers.remove(self.reader)
        self.reader.close()

    def _node_runs(self) -> bool:
        if self.raylet_hangs:
            return False
        node = self._lock.node
        if raylet := self.reader.finder.raylet(node.node_id):
            return raylet.process.alive()
        # A restarted raylet takes over its forerunner's socket, but not its log's number.
        sockets = self.reader.session_dir / "sockets"
        return not self._lock.outdated and any(
            s.parent == sockets for s in sessions.raylet_sockets()
        )

    def _change_lock(self) -> None:
        try:
            lock = self._emitter.take_lock(self.reader)
        except LockTaken:
            return  # That node has its own emitter to speak for it.
        self._emitter.release_lock(self._lock)
        self._lock = lock


class _SessionFinder:
    """Takes up each session that runs, or is written to, and drops it some time after its end."""

    def __init__(self, emitter: Emitter, root: Path) -> None:
        self._emitter, self._root = emitter, root
        self.watches: dict[Path, Watch] = {}
        self._began_ns = time.time_ns()
        self._dropped_ns: dict[Path, int] = {}
        self._leaving: dict[Path, PendingFlush] = {}
        self._noticed_at: dict[Path, float] = {}
        self._served: set[Path] = set()
        self._next_look = -math.inf
        self.look()
        emitter.leftovers.look_in(root, but=self.watches)

    def update(self, now: float) -> None:
        if now >= self._next_look:
            self._next_look = now + (_LOOK_WHILE_FOLLOWING_S if self.watches else _LOOK_S)
            self.look()
        for session_dir, watch in list(self.watches.items()):
            watch.update(now)
            if watch.ended_at is None or now < watch.ended_at + LAST_TRY_S:
                if flushing := self._leaving.pop(session_dir, None):
                    flushing.close()
            elif session_dir not in self._leaving:
                self._leaving[session_dir] = self._emitter.flush()
            elif self._leaving[session_dir].done():
                del self._leaving[session_dir]
                self.watches.pop(session_dir).close(finished=True)
                self._dropped_ns[session_dir] = time.time_ns()

    def look(self, patience_s: float = _NAMING_S) -> None:
        live = sessions.live_sessions(self._root, self._emitter.settings)
        written = [
            session_dir
            for session_dir in sessions.under(self._root)
            if sessions.written_since(
                session_dir, self._dropped_ns.get(session_dir, self._began_ns)
            )
        ]
        for session_dir in dict.fromkeys(live + written):
            if session_dir not in self.watches and self._is_ready(session_dir, patience_s):
                self._take_up(session_dir)

    def _is_ready(self, session_dir: Path, patience_s: float) -> bool:
        """A head writes for seconds before it has a raylet, and those lines want its id too."""
        now = time.monotonic()
        starting = (session_dir / "sockets").is_dir() and not node_files.nodes(session_dir)[
            -1
        ].node_id
        return not starting or now >= self._noticed_at.setdefault(session_dir, now) + patience_s

    def _take_up(self, session_dir: Path) -> None:
        self._emitter.leftovers.give_up(session_dir)
        try:
            watch = Watch(self._emitter, session_dir)
        except LockTaken as refusal:
            if session_dir not in self._served:
                log.warning("leaving %s alone: %s", session_dir, refusal)
            self._served.add(session_dir)
            self._dropped_ns[session_dir] = time.time_ns()
            return
        for older in self.watches.values():
            # Of a node that was never seen to run, only a successor shows the end.
            if not older.running and older.ended_at is None:
                older.ended_at = time.monotonic()
        self.watches[session_dir] = watch
