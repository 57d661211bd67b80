"""What is on its way to the backend, and which offsets its receipts allow to be saved."""

import itertools
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from raylog_otel.emitter.shipping.volume import Volume, Volumes
from raylog_otel.export.encode import Block, encode, encode_all
from raylog_otel.export.sender import Sender
from raylog_otel.records import CHUNK_BYTES, MAX_REQUEST_RECORDS, Batch, Step
from raylog_otel.schema import Attr, DropReason, Event, Tag
from raylog_otel.tail.files import Log, Loss
from raylog_otel.tail.reading import Advance
from raylog_otel.tail.tailer import Tailer

MOST_UNSAVED_BYTES = 4 * 1024 * 1024
_MOST_OWN_BATCHES = 1000
_MOST_LOSSES = 100


@dataclass(slots=True)
class Progress:
    """How far shipping has come. Counts run from the emitter's start."""

    backlog_bytes: int = 0  # Written, and not yet acknowledged.
    files: int = 0
    sent: int = 0  # Records acknowledged, the emitter's own among them.
    sent_bytes: int = 0  # Bytes of log that are done with.
    rejected: int = 0  # Records that the backend refused for good.
    lost_bytes: int = 0  # Bytes that vanished before they could be read.
    deleted_files: int = 0  # By --delete-after.
    deleted_bytes: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # Records left out, by reason.
    events: Counter[str] = field(default_factory=Counter)
    skipped: dict[str, str] = field(default_factory=dict)  # Paths that are not read, and why.
    unreadable: int = 0  # Those of them that should have been. A flush does not wait for them.
    top_jobs: list[Volume] = field(default_factory=list)
    top_files: list[Volume] = field(default_factory=list)
    state_trouble: str = ""
    oldest_sent_ns: int | None = None  # The time of the oldest record of a log.


@dataclass(slots=True)
class _PendingChunk:
    """A chunk that was read, and whose offset cannot be saved yet."""

    tailer: Tailer
    advance: Advance
    size: int
    time_ns: float
    acknowledged: bool


class Outbox:
    """Encodes batches for the sender, and advances each log's offset as its receipts come."""

    def __init__(self, sender: Sender) -> None:
        self.progress = Progress()
        self.by_job, self.by_file = Volumes(), Volumes()
        self._sender = sender
        self._tickets = itertools.count(1)
        self._pending: dict[int, _PendingChunk] = {}
        self._by_log: dict[Log, deque[_PendingChunk]] = {}
        self._unsaved_bytes = 0
        self._packed: list[tuple[int, list[Block]]] = []
        self._packed_records = 0
        self._own: deque[tuple[bool, Block]] = deque()
        self._own_tickets: set[int] = set()
        self._losses: dict[tuple[str, str], Loss] = {}

    @property
    def own_pending(self) -> bool:
        return bool(self._own or self._own_tickets)

    def has_room(self) -> bool:
        """Whether one more chunk fits. What is sent but not saved is what a SIGKILL repeats."""
        return self._unsaved_bytes + CHUNK_BYTES <= MOST_UNSAVED_BYTES and self._sender.has_room()

    def times_ns(self) -> list[float]:
        return [pending.time_ns for pending in self._pending.values()]

    def add(self, tailer: Tailer, step: Step, advance: Advance, time_ns: float) -> None:
        self.progress.dropped.update(step.dropped)
        batches = [batch for batch in step.batches if batch.records]
        pending = _PendingChunk(tailer, advance, step.consumed, time_ns, acknowledged=not batches)
        self._by_log.setdefault(advance.log, deque()).append(pending)
        self._unsaved_bytes += pending.size
        if not batches:
            self._advance(advance.log)
            return
        oldest = min(batch.records[0].time for batch in batches)
        self.progress.oldest_sent_ns = min(self.progress.oldest_sent_ns or oldest, oldest)
        self.progress.events.update(step.events)
        blocks = encode_all(batches, time.time_ns())
        for batch, block in zip(batches, blocks, strict=True):
            self._count(batch, len(block.records))
        self._pending[self._pack(blocks)] = pending

    def add_own(self, batch: Batch) -> None:
        events = [record.fields.event for record in batch.records]
        self.progress.events.update(filter(None, events))
        routine = all(event == Event.HEARTBEAT for event in events)
        self._own.append((routine, encode(batch, time.time_ns())))
        if len(self._own) > _MOST_OWN_BATCHES:
            victim = next((own for own in self._own if own[0]), self._own[0])
            self._own.remove(victim)
            self.progress.dropped[DropReason.OUTAGE] += len(victim[1].sizes)

    def pack_own(self) -> None:
        if self._own and self._sender.has_room():
            self._own_tickets.add(self._pack([block for _, block in self._own], own=True))
            self._own.clear()

    def submit(self) -> None:
        if self._packed:
            self._sender.submit(self._packed)
            self._packed, self._packed_records = [], 0

    def collect(self) -> None:
        """The caller must save the offsets before it submits more."""
        for receipt in self._sender.collect():
            self.progress.sent += receipt.sent
            self.progress.rejected += receipt.rejected
            self._own_tickets.discard(receipt.ticket)
            if pending := self._pending.pop(receipt.ticket, None):
                log = pending.advance.log
                log.rejected |= receipt.in_doubt or receipt.rejected > 0
                if receipt.rejected:
                    self.lose(
                        Loss(log.name, receipt.rejected_bytes, receipt.reason, receipt.rejected)
                    )
                pending.acknowledged = True
                self._advance(log)

    def lose(self, loss: Loss) -> None:
        """Sums up losses, so that a flood of them takes little memory and few records."""
        if len(self._losses) >= _MOST_LOSSES and (loss.log, loss.reason) not in self._losses:
            loss = loss._replace(log="*", reason="more losses than can be named")
        if earlier := self._losses.get((loss.log, loss.reason)):
            loss = loss._replace(
                size=loss.size + earlier.size, records=loss.records + earlier.records
            )
        self._losses[loss.log, loss.reason] = loss

    def take_losses(self) -> list[Loss]:
        losses, self._losses = self._losses, {}
        return list(losses.values())

    def forget(self, tailer: Tailer) -> None:
        self._pending = {key: p for key, p in self._pending.items() if p.tailer is not tailer}
        for log, queue in list(self._by_log.items()):
            if queue[0].tailer is tailer:
                self._unsaved_bytes -= sum(pending.size for pending in self._by_log.pop(log))

    def _count(self, batch: Batch, size: int) -> None:
        self.by_file.add(str(batch.attributes.get(Attr.FILE)), len(batch.records), size)
        if job := batch.resource.get(Tag.SUBMISSION_ID) or batch.resource.get(Tag.JOB_ID):
            self.by_job.add(str(job), len(batch.records), size)

    def _pack(self, blocks: list[Block], *, own: bool = False) -> int:
        ticket = -next(self._tickets) if own else next(self._tickets)
        self._packed.append((ticket, blocks))
        self._packed_records += sum(len(block.sizes) for block in blocks)
        if self._packed_records >= MAX_REQUEST_RECORDS:
            self.submit()
        return ticket

    def _advance(self, log: Log) -> None:
        """Receipts come in any order, but an offset moves only over what is acknowledged."""
        queue = self._by_log[log]
        while queue and queue[0].acknowledged:
            pending = queue.popleft()
            pending.tailer.acknowledge(pending.advance)
            self._unsaved_bytes -= pending.size
            self.progress.sent_bytes += pending.size
        if not queue:
            del self._by_log[log]
