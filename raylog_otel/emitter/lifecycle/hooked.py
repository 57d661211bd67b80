"""The life of an emitter that the hook began: one node, from `ray start` to its last line."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from raylog_otel.emitter import loop
from raylog_otel.emitter.lifecycle import StopSigns, ship_while_node_stops
from raylog_otel.emitter.loop import LAST_TRY_S, Emitter
from raylog_otel.emitter.shipping.sessions import SessionReader
from raylog_otel.launch.link import INTERRUPTED, STOP_WAIT_S, Launch, StartSocket
from raylog_otel.node import node_files, processes, sessions
from raylog_otel.schema import Tag

log = logging.getLogger(__name__)

_JOIN_S = 30.0  # A raylet that has run this long has started, even if no file says so.
_LINGER_S = 15.0  # `ray stop` ends the raylet first, and the GCS up to 11 s later.
_AFTER_LINGER_S = LAST_TRY_S - _LINGER_S
_REAPER_S = 1.2  # Ray's reaper kills what is left 1 s after `ray start` has gone.


class HookLifecycle:
    def __init__(self, emitter: Emitter, launch: Launch) -> None:
        self._emitter, self._launch = emitter, launch
        self._start_socket = StartSocket()
        self._raylet: processes.Raylet | None = None
        self._signs = StopSigns()
        self._raylet_hangs = False
        self._next_search = 0.0
        self._began = time.monotonic()

    def run(self) -> int:
        emitter, launch = self._emitter, self._launch
        emitter.waker.signalled_at = launch.signalled_at or emitter.waker.signalled_at
        emitter.waker.wake_on_hang_up(self._start_socket.fileno())
        role = {Tag.ROLE: "head" if launch.head else "worker"}
        emitter.unnamed_node = replace(
            emitter.unnamed_node, resource={**role, **emitter.unnamed_node.resource}
        )
        if not launch.restarts:
            loop.announce_starting(emitter, launch.head_address)

        if not self._until_or_signal(self._search_is_over, every_s=0.1):
            return self._leave_early()
        if self._raylet:
            return self._follow(self._raylet.session_dir, self._raylet.node_id)
        if launch.session_dir:  # The node ended while its emitter was down.
            return self._follow(Path(launch.session_dir), launch.node_id)
        return self._fail_without_raylet()

    def _follow(self, session_dir: Path, node_id: str) -> int:
        emitter = self._emitter
        reader = SessionReader(emitter.shipper, session_dir, emitter.settings, node_id)
        emitter.readers.append(reader)
        lock = emitter.take_lock(reader)
        log.info("shipping %s to %s", session_dir, emitter.export.endpoint)
        emitter.leftovers.look_in(session_dir.parent, but=[session_dir])

        found = time.monotonic()

        def joined() -> bool:
            if lock.announced or node_files.has_joined(session_dir, reader.node.number):
                return True
            if self._raylet and not self._raylet.flags.get("stdout_filepath"):
                return True  # It writes no file to say so in.
            returned = self._start_socket.ended() and not self._start_socket.start_error()
            return not self._has_ended() and (returned or time.monotonic() > found + _JOIN_S)

        if not self._until_or_signal(lambda: joined() or self._has_ended(), every_s=0.1):
            return self._leave_early()
        if joined():
            loop.announce_started(emitter, lock)
        if not self._until_or_signal(self._has_ended, every_s=0.5):
            return self._leave_early()

        linger_s = self._linger_s()
        deadline = time.monotonic() + linger_s + _AFTER_LINGER_S
        if lock.announced:  # An emitter that crashed may have said so, but perhaps not been heard.
            loop.announce_stopped(emitter, lock)
        quiet = self._linger(linger_s)
        if not lock.announced:
            loop.announce_start_failed(
                emitter, self._start_socket.start_error() or "its raylet has exited"
            )
        drained = emitter.drain(deadline - time.monotonic())
        emitter.release_lock(lock, finished=drained and quiet)
        return 0

    def _linger_s(self) -> float:
        signalled_at = self._emitter.waker.signalled_at
        if signalled_at is None or not self._launch.block:
            return _LINGER_S
        # `ray start` sits out its drain even if the raylet has gone, and only then ends the GCS.
        return max(_LINGER_S, signalled_at + STOP_WAIT_S - time.monotonic())

    def _linger(self, linger_s: float) -> bool:
        """Ships on while the node's other processes say their last. Whether all of them have."""
        self._emitter.flush().close()
        others = processes.marked_processes(self._launch.mark)

        def gone() -> bool:
            return not any(process.alive() for process in others)

        run_until = self._emitter.run_until
        if not self._launch.block:
            return run_until(lambda: gone() and self._start_socket.ended(), linger_s, every_s=0.1)
        # `ray start` notes the cause of its exit last of all, and then waits for this emitter.
        run_until(self._start_socket.ended, linger_s)
        return run_until(gone, _REAPER_S, every_s=0.05)

    def _fail_without_raylet(self) -> int:
        emitter, launch = self._emitter, self._launch
        reason = self._start_socket.start_error() or "`ray start` ended before a raylet was running"
        loop.announce_start_failed(emitter, reason)
        root = Path(launch.temp_dir).resolve() if launch.temp_dir else sessions.temp_root()
        live = sessions.live_sessions(root, emitter.settings)
        for session_dir in sessions.under(root):
            if session_dir not in live and self._was_begun_here(session_dir):
                emitter.readers.append(
                    SessionReader(emitter.shipper, session_dir, emitter.settings, earlier=True)
                )
        emitter.drain()
        return 0

    def _was_begun_here(self, session_dir: Path) -> bool:
        """A head's session ends in the pid of `ray start`. A worker's log has a time."""
        launch = self._launch
        if not sessions.written_since(session_dir, launch.started_ns):
            return False
        if launch.head:
            return session_dir.name.endswith(f"_{launch.pid}")
        return node_files.nodes(session_dir)[-1].started_ns >= launch.started_ns

    def _search_is_over(self) -> bool:
        returned, now = self._start_socket.ended(), time.monotonic()
        if returned or now >= self._next_search:
            # A worker may wait many minutes for its head, and a search reads all of /proc.
            self._next_search = now + min(1.0, 0.1 + (now - self._began) / 100)
            self._raylet = processes.marked_raylet(self._launch.mark)
        return bool(self._raylet or returned or self._launch.session_dir)

    def _has_ended(self) -> bool:
        if self._raylet_hangs or (self._launch.block and self._start_socket.ended()):
            return True
        return not (self._raylet and self._raylet.process.alive())

    def _until_or_signal(self, done: Callable[[], bool], every_s: float) -> bool:
        emitter = self._emitter
        emitter.run_until(lambda: done() or emitter.waker.stopping, every_s=every_s)
        if done():
            return True
        ship_while_node_stops(emitter, done, self._is_stopping)
        self._raylet_hangs = self._signs.shutting_down and not done()
        return done()

    def _is_stopping(self) -> bool:
        for reader in self._emitter.readers:
            self._signs.look(reader.session_dir, reader.node.number, self._raylet)
        return self._signs.seen or self._launch.signalled_at is not None

    def _leave_early(self) -> int:
        self._emitter.drain()
        return INTERRUPTED
