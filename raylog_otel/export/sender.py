"""Sends records on threads of its own, and hands back a receipt for each ticket.

A ticket is the number that the caller gives to one submission of records.

A worker is a thread with a connection, and delivers one request at a time. One worker is enough
until a whole request is waiting, so records arrive in order unless there is a backlog.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from queue import Empty, SimpleQueue

from raylog_otel.export import encode
from raylog_otel.export.connection import LIFETIME_S, Connection
from raylog_otel.export.delivery import (
    Delivery,
    Health,
    Payload,
    PendingReceipt,
    Piece,
    Receipt,
    partial_reason,
)
from raylog_otel.export.encode import Block
from raylog_otel.export.isolation import Isolation
from raylog_otel.export.pacing import MAX_IN_FLIGHT, Backoff, SizeLimit
from raylog_otel.export.reply import REFUSALS, Reply, Verdict
from raylog_otel.export.settings import ExportSettings
from raylog_otel.records import MAX_REQUEST_BYTES, MAX_REQUEST_RECORDS

log = logging.getLogger(__name__)

_REPEAT_WARNING_S = 300.0
_SHORT_OUTAGE_S = 5.0

_Worker = SimpleQueue[Payload | None]  # A worker is known by its inbox. None tells it to end.


class HealthMonitor:
    """Keeps the figures of `Health`, and logs each kind of failure at a limited rate."""

    def __init__(self) -> None:
        self._last_success: float | None = None
        self._failing_since: float | None = None
        self._error: tuple[str, float | None] = ("", None)
        self._requests = self._wire_bytes = 0
        self._warned_at: dict[Verdict, float] = {}

    def health(self) -> Health:
        return Health(
            self._last_success, self._failing_since, *self._error, self._requests, self._wire_bytes
        )

    def note(self, reply: Reply, *, probe: bool, failing: bool) -> bool:
        """Returns whether an outage has just ended."""
        now, since = time.time(), self._failing_since
        self._requests += 1
        self._wire_bytes += reply.wire_bytes
        if reply.verdict is Verdict.ACCEPTED:
            self._last_success = now
            if reply.quote and not reply.rejected:
                self._warn(reply.verdict, f"backend accepted all, and warns: {reply.quote}")
        elif probe or reply.verdict not in REFUSALS:  # Else it is not yet known whose fault it is.
            self._error = reply.advice, now
            self._warn(reply.verdict, reply.advice)
        self._failing_since = (since or now) if failing else None
        if since and not failing and now - since > _SHORT_OUTAGE_S:
            log.info("sending again after %.0f s", now - since)
            self._warned_at.clear()
        return bool(since and not failing)

    def gave_up(self, reason: str) -> None:
        self._error = f"{reason}; those records are lost, check the backend's limits", time.time()

    def _warn(self, kind: Verdict, message: str) -> None:
        now = time.monotonic()
        if kind not in self._warned_at or now - self._warned_at[kind] > _REPEAT_WARNING_S:
            self._warned_at[kind] = now
            log.warning("%s", message)


class _Closed(Exception):
    """Ends a worker's thread once the sender is closed."""


class Sender:
    """Queues encoded records, and hands them to its workers as the back-off allows.

    `wake` and `probe` are called from the workers; `probe` gives one small, fresh record.
    """

    def __init__(
        self, settings: ExportSettings, wake: Callable[[], None], probe: Callable[[], Block]
    ) -> None:
        self._settings, self._wake, self._probe = settings, wake, probe
        self._most_workers = _most_workers(settings)
        self._changed = threading.Condition()  # Guards all below.
        self._waiting = Payload()
        self._busy: list[_Worker] = []  # The one with the oldest records first.
        self._idle: list[_Worker] = []
        self._receipts: list[Receipt] = []
        self._backoff, self._limit = Backoff(), SizeLimit()
        self._monitor = HealthMonitor()
        self._closed = False

    def submit(self, submissions: Sequence[tuple[int, Sequence[Block]]]) -> None:
        """Queues the blocks of each ticket. Never blocks. Negative tickets are for own records."""
        with self._changed:
            for ticket, blocks in submissions:
                pending = PendingReceipt(ticket, sum(len(block.sizes) for block in blocks))
                if not pending.records:
                    self._receipts.append(pending.receipt())
                    self._wake()
                for block in blocks:
                    if block.records:
                        self._waiting.add(Piece.of(pending, block))
            self._dispatch()

    def has_room(self) -> bool:
        """False while the backend is failing, or a whole request waits for a worker."""
        with self._changed:
            return not self._backoff.failures and not self._request_is_waiting(MAX_REQUEST_BYTES)

    def collect(self) -> list[Receipt]:
        with self._changed:
            receipts, self._receipts = self._receipts, []
        return receipts

    def health(self) -> Health:
        with self._changed:
            return self._monitor.health()

    def hurry(self) -> None:
        """Cuts the current back-off short, but not a Retry-After."""
        with self._changed:
            self._backoff.hurry()
            self._changed.notify_all()

    def close(self) -> None:
        """Returns at once. A request in flight is left to its daemon thread."""
        with self._changed:
            self._closed = True
            for worker in self._busy + self._idle:
                worker.put(None)
            self._changed.notify_all()

    def _request_is_waiting(self, size: int) -> bool:
        return self._waiting.size >= size or self._waiting.count >= MAX_REQUEST_RECORDS

    def _dispatch(self) -> None:
        workers = min(self._backoff.window, self._most_workers)
        while self._waiting.count and len(self._busy) < workers and not self._closed:
            if self._busy and not self._request_is_waiting(self._limit.bytes):
                break
            if not (self._idle or self._add_worker()):
                break
            self._busy.append(self._idle.pop())
            self._busy[-1].put(self._waiting.take(self._limit.bytes))

    def _add_worker(self) -> bool:
        worker: _Worker = SimpleQueue()
        try:
            threading.Thread(target=self._run, args=(worker,), name="send", daemon=True).start()
        except RuntimeError:  # A busy node may be at its limit of threads. One worker will do.
            if not self._busy:
                raise
            return False
        self._idle.append(worker)
        return True

    def _run(self, worker: _Worker) -> None:
        with closing(Connection(self._settings)) as connection, suppress(_Closed):
            send = partial(self._send, worker, connection)

            def probe_like(suspect: Payload) -> Reply:
                return send(None, like=suspect.first_block)

            def isolate(payload: Payload) -> list[Payload]:
                search = partial(send, suspect=True)
                return Isolation(search, probe_like, self._accept, self._give_up).deliver(payload)

            delivery = Delivery(
                send=send,
                probe=partial(send, None),
                size_limit=lambda: self._limit.bytes,
                settle=self._accept,
                give_up=self._give_up,
                isolate=isolate,
            )
            while True:
                delivery.deliver(_next_payload(worker, connection))
                with self._changed:
                    self._busy.remove(worker)
                    self._idle.append(worker)
                    self._dispatch()
                    self._changed.notify_all()
                self._wake()

    def _send(
        self,
        worker: _Worker,
        connection: Connection,
        payload: Payload | None,
        *,
        suspect: bool = False,
        like: Block | None = None,
    ) -> Reply:
        """Sends a payload, or else a probe, as soon as it is this worker's turn."""
        with self._changed:
            while not self._closed:
                pause_s = self._backoff.resume_at - time.monotonic()
                if pause_s <= 0 and self._busy.index(worker) < self._backoff.window:
                    break
                self._changed.wait(pause_s if pause_s > 0 else None)
            else:
                raise _Closed
            round = self._backoff.round
        reply = connection.post(payload.body if payload else partial(self._probe_body, like))
        if suspect and reply.may_be_data:
            reply = reply._replace(verdict=Verdict.REFUSED)
        with self._changed:
            if self._closed:
                raise _Closed
            self._pace(reply, payload, round)
            if self._monitor.note(reply, probe=not payload, failing=bool(self._backoff.failures)):
                self._wake()
            self._changed.notify_all()
        return reply

    def _probe_body(self, like: Block | None) -> bytes:
        return encode.request([encode.in_place_of(self._probe(), like) if like else self._probe()])

    def _pace(self, reply: Reply, payload: Payload | None, round: int) -> None:
        now, verdict = time.monotonic(), reply.verdict
        divisible = payload.size if payload and payload.count > 1 else 0
        if verdict is Verdict.ACCEPTED:
            self._backoff.succeeded(round)
            self._limit.succeeded(now)
        elif verdict in REFUSALS and payload:
            if verdict is Verdict.TOO_LARGE and divisible:
                self._limit.refused(divisible, now)
        else:
            self._backoff.failed(round, now, reply.retry_after_s)
            if verdict in REFUSALS:
                self._limit.forget()
            elif verdict is Verdict.FAILED and divisible and self._backoff.failures > 1:
                self._limit.keeps_failing(divisible)

    def _accept(self, payload: Payload, reply: Reply) -> None:
        self._settle(payload, min(reply.rejected, payload.count), partial_reason(reply, payload))

    def _give_up(self, payload: Payload, reason: str) -> None:
        self._settle(payload, payload.count, reason)

    def _settle(self, payload: Payload, rejected: int, reason: str) -> None:
        with self._changed:
            self._receipts += payload.settle(rejected, reason)
            if rejected:
                self._monitor.gave_up(reason)


def _most_workers(settings: ExportSettings) -> int:
    return MAX_IN_FLIGHT if settings.exporter == "otlp" else 1


def _next_payload(worker: _Worker, connection: Connection) -> Payload:
    try:
        payload = worker.get(timeout=LIFETIME_S)
    except Empty:
        connection.close()
        payload = worker.get()
    if payload is None:
        raise _Closed
    return payload
