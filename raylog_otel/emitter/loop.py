"""The emitter's one loop. The lifecycles say what to follow, and for how long."""

import logging
import math
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from raylog_otel.config import Settings
from raylog_otel.emitter.control import FLUSH, Call
from raylog_otel.emitter.lock import EmitterLock
from raylog_otel.emitter.shipping.sessions import LeftoverSessions, PendingFlush, SessionReader
from raylog_otel.emitter.shipping.shipper import Shipper
from raylog_otel.emitter.telemetry import own_records
from raylog_otel.emitter.telemetry.metrics import Metrics
from raylog_otel.emitter.telemetry.reporter import Reporter
from raylog_otel.emitter.telemetry.status import Status
from raylog_otel.export.sender import Sender
from raylog_otel.export.settings import ExportSettings
from raylog_otel.launch.link import stop_signals
from raylog_otel.node import finder, node_files
from raylog_otel.node.identity import Node
from raylog_otel.records import ERROR, INFO, Attributes
from raylog_otel.schema import ABRUPT_END, Attr, Event, Tag
from raylog_otel.transform.masking import Masker


class Waker:
    """The loop's sleep, which a thread, a signal or a socket can cut short."""

    def __init__(self) -> None:
        self.signalled_at: float | None = None  # When a signal first asked for an orderly end.
        self.interrupted = False  # Ctrl-C was pressed.
        self.impatient = False  # It was pressed again.
        # Not a threading.Event, whose lock a signal handler may find taken.
        self._event = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._waits = select.poll()
        self._waits.register(self._event, select.POLLIN)

    @property
    def stopping(self) -> bool:
        return self.signalled_at is not None

    def catch_signals(self) -> None:
        for number in stop_signals():
            signal.signal(number, self._on_signal)

    def wake_on_hang_up(self, descriptor: int) -> None:
        self._waits.register(descriptor, select.POLLRDHUP)

    def wake(self) -> None:
        os.eventfd_write(self._event, 1)

    def sleep(self, seconds: float) -> None:
        for descriptor, _ in self._waits.poll(seconds * 1000):
            if descriptor != self._event:
                self._waits.unregister(descriptor)
        with suppress(BlockingIOError):
            os.eventfd_read(self._event)

    def _on_signal(self, number: int, _frame: object) -> None:
        # Under systemd two signals come, one of them a SIGTERM from the supervisor.
        if number == signal.SIGINT:
            self.impatient, self.interrupted = self.interrupted, True
        self.signalled_at = self.signalled_at or time.monotonic()
        self.wake()


log = logging.getLogger(__name__)

LAST_TRY_S = 20.0  # From a node's end, or the end of the wait for it, to the emitter's exit.


class Emitter:
    """All that one emitter process holds, and the loop that runs it."""

    def __init__(self, settings: Settings, export: ExportSettings) -> None:
        self.settings, self.export = settings, export
        self.waker = Waker()
        self.sender = Sender(export, self.waker.wake, lambda: own_records.probe(self.node))
        self.shipper = Shipper(
            self.sender, self.waker.wake, Masker(settings.mask, settings.mask_pattern)
        )
        self.leftovers = LeftoverSessions(self.shipper, settings)
        self.readers: list[SessionReader] = []
        self.locks: list[EmitterLock] = []
        # Speaks for the node until Ray has one.
        self.unnamed_node = finder.with_declared_tags(
            Node(resource=finder.local_tags(settings)), settings
        )
        self._flushes: dict[Call, PendingFlush] = {}
        self.reporter = Reporter(self.sender, self.shipper, export.endpoint)
        self._state_trouble = ""
        self._metrics = None if settings.once else Metrics(os.environ, self._observe)

    @property
    def node(self) -> Node:
        readers = self.readers[-1:]  # A copy, since the sender's threads ask too.
        return readers[0].node if readers else self.unnamed_node

    def run_until(
        self, done: Callable[[], object], timeout_s: float = math.inf, *, every_s: float = 1.0
    ) -> bool:
        """Ships until `done`, which is asked after each round and at least once in `every_s`."""
        deadline = time.monotonic() + timeout_s
        while True:
            pause_s = self._round(time.monotonic())
            if done():
                return True
            if (left_s := deadline - time.monotonic()) <= 0 or self.waker.impatient:
                return False
            self.waker.sleep(min(pause_s, every_s, left_s))

    def flush(self) -> PendingFlush:
        return PendingFlush(self.shipper, self.readers)

    def drain(self, timeout_s: float = LAST_TRY_S) -> bool:
        """The last flush. Says so if it does not get through."""
        flushing = self.flush()
        drained = self.run_until(flushing.done, timeout_s, every_s=0.1)
        flushing.close()
        if not drained:
            backlog = self.shipper.progress().backlog_bytes
            what = f"{backlog:,} bytes of log" if backlog else "the last records"
            log.warning("stopping with %s unsent; the next emitter resumes from the files", what)
        return drained

    def announce(
        self,
        node: Node,
        name: str,
        body: str,
        severity: int = INFO,
        facts: Attributes | None = None,
    ) -> None:
        log.log(logging.INFO if severity == INFO else logging.WARNING, "%s", body)
        self.shipper.send_own(
            own_records.event(node, name, body, severity=severity, attributes=facts)
        )

    def take_lock(self, reader: SessionReader) -> EmitterLock:
        """Raises LockTaken."""
        self.locks.append(EmitterLock(reader, self.waker.wake))
        return self.locks[-1]

    def release_lock(self, lock: EmitterLock, *, finished: bool = False) -> None:
        if lock is self.locks[-1]:
            self.reporter.stop(time.monotonic())
        self.locks.remove(lock)
        lock.close(finished=finished)

    def close(self) -> None:
        for lock in self.locks[::-1]:
            self.release_lock(lock)
        self.leftovers.close()
        for reader in self.readers:
            reader.close()
        self.sender.close()
        if self._metrics:
            self._metrics.close()

    def _observe(self) -> tuple[Attributes, Status]:
        return own_records.resource(self.node), self.reporter.latest

    def _round(self, now: float) -> float:
        for reader in self.readers:
            reader.update(now)
        self.leftovers.update(now)
        for lock in self.locks:
            lock.update()
            for call in lock.control.calls():
                if call.command == FLUSH:
                    self._flushes[call] = self.flush()
                else:
                    call.answer(self.reporter.status(now).as_json())
        pause_s = self.shipper.step(now)
        self._report(now)
        self._answer_flushes()
        return min(pause_s, 0.1) if self._flushes else pause_s

    def _report(self, now: float) -> None:
        if not self.locks:
            self.reporter.report_losses(self.node)
            return
        lock = self.locks[-1]
        self.reporter.step(
            now,
            lock.node,
            lock.folder,
            standing_by=not lock.reader.ships_session,
            session_dir=lock.reader.session_dir,
            raylet=lock.reader.finder.raylet(lock.node.node_id),
        )
        trouble = self.reporter.latest.state_error
        if trouble and trouble != self._state_trouble:
            log.warning("%s", trouble)
        self._state_trouble = trouble

    def _answer_flushes(self) -> None:
        for call, flushing in list(self._flushes.items()):
            if done := flushing.done():
                call.answer()
            if done or call.withdrawn():
                self._flushes.pop(call).close()


def announce_starting(emitter: Emitter, head_address: str) -> None:
    joining = f", and joining {head_address}" if head_address else ""
    facts = {Attr.HEAD_ADDRESS: head_address} if head_address else {}
    body = f"{_called(emitter.node)} is starting{joining}"
    emitter.announce(emitter.node, Event.NODE_STARTING, body, facts=facts)


def announce_started(emitter: Emitter, lock: EmitterLock) -> None:
    """Once for a node, however often its emitter is restarted."""
    if not lock.announced:
        lock.note_announced()
        emitter.announce(lock.node, Event.NODE_STARTED, f"{_called(lock.node)} has started")


def announce_start_failed(emitter: Emitter, reason: str) -> None:
    emitter.reporter.report_last_kills(emitter.node)
    body = f"{_called(emitter.node)} did not start: {reason}"
    emitter.announce(emitter.node, Event.NODE_START_FAILED, body, ERROR, {Attr.REASON: reason})


def announce_stopped(emitter: Emitter, lock: EmitterLock) -> None:
    lock.note_ended()
    emitter.reporter.report_last_kills(lock.node)
    emitter.reporter.stopped_nodes.add(lock.node.node_id)
    # Ray kills a raylet that is slow to act on the signal to stop.
    was_asked = emitter.waker.signalled_at is not None
    if not was_asked and node_files.ended_abruptly(lock.reader.session_dir, lock.node.number):
        body = f"{_called(lock.node)} has died: {ABRUPT_END}"
        emitter.announce(lock.node, Event.NODE_STOPPED, body, ERROR, {Attr.REASON: ABRUPT_END})
    else:
        emitter.announce(lock.node, Event.NODE_STOPPED, f"{_called(lock.node)} has stopped")


def _called(node: Node) -> str:
    role, host = node.resource.get(Tag.ROLE), node.resource.get(Tag.HOST)
    return " ".join(
        map(str, filter(None, ("Ray", role, "node", node.node_id[:8], host and f"on {host}")))
    )
