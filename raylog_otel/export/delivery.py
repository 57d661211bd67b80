"""Sees one request through, until each of its records is acknowledged or proven unacceptable.

A backend says 400 both for a bad record and for a bad set-up. So a record is given up only if
it was refused between two probes that were accepted.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from raylog_otel.export import encode
from raylog_otel.export.encode import Block
from raylog_otel.export.reply import REFUSALS, Reply, Verdict
from raylog_otel.records import MAX_REQUEST_RECORDS

# The search for bad records ends soon if all are bad, and goes on while it saves good ones.
FIRST_SPLITS, SPLITS_FOR_EACH_SUCCESS, MAX_SPLITS = 64, 2, 512


@dataclass(frozen=True, slots=True)
class Receipt:
    """All records of one submission have been acknowledged, or refused for good."""

    ticket: int
    sent: int
    rejected: int = 0
    rejected_bytes: int = 0
    reason: str = ""
    in_doubt: bool = False  # It shared a request with rejected records, which may be its own.


@dataclass(frozen=True, slots=True)
class Health:
    """How sending goes. Times are seconds since the epoch, or None for never."""

    last_success: float | None = None
    failing_since: float | None = None  # None again after the next success.
    last_error: str = ""  # What happened, to what, and what to do. Never a header's value.
    last_error_time: float | None = None
    requests: int = 0
    wire_bytes: int = 0


@dataclass(slots=True)
class PendingReceipt:
    """A ticket's receipt so far."""

    ticket: int
    records: int
    sent: int = 0
    rejected: int = 0
    rejected_bytes: int = 0
    reason: str = ""
    in_doubt: bool = False

    def receipt(self) -> Receipt:
        return Receipt(
            self.ticket, self.sent, self.rejected, self.rejected_bytes, self.reason, self.in_doubt
        )


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive records of one ticket."""

    pending: PendingReceipt
    block: Block
    size: int  # The most that it adds to a request.

    @classmethod
    def of(cls, pending: PendingReceipt, block: Block) -> "Piece":
        return cls(pending, block, encode.overhead(block) + len(block.records))

    def __len__(self) -> int:
        return len(self.block.sizes)

    def cut(self, count: int) -> tuple["Piece", "Piece"]:
        first, rest = self.block.cut(count)
        return Piece.of(self.pending, first), Piece.of(self.pending, rest)

    def fitting(self, size: int) -> int:
        """How many of the first records fit in `size` bytes."""
        if self.size <= size:
            return len(self)
        ends = list(accumulate(self.block.sizes[:MAX_REQUEST_RECORDS]))
        return bisect_right(ends, size - encode.overhead(self.block))


class Payload:
    """Records in order: those that wait, or those of one request."""

    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self._pieces: deque[Piece] = deque()
        self.size = self.count = 0
        for piece in pieces:
            self.add(piece)

    @property
    def first_block(self) -> Block:
        return self._pieces[0].block

    def add(self, piece: Piece) -> None:
        self._pieces.append(piece)
        self.size += piece.size
        self.count += len(piece)

    def take(self, size: int, count: int = MAX_REQUEST_RECORDS) -> "Payload":
        """Removes the first records, as many as fit both limits, and at least one."""
        taken = Payload()
        while self._pieces:
            piece = self._pieces[0]
            fitting = min(piece.fitting(size - taken.size), count - taken.count)
            if not fitting and taken.count:
                break
            self._pieces.popleft()
            if len(piece) > max(fitting, 1):
                piece, rest = piece.cut(max(fitting, 1))
                self._pieces.appendleft(rest)
                self.size += encode.overhead(rest.block)
            taken.add(piece)
        self.size -= taken.size
        self.count -= taken.count
        return taken

    def halves(self) -> tuple["Payload", "Payload"]:
        rest = Payload(self._pieces)
        return rest.take(self.size, self.count // 2), rest

    def body(self) -> bytes:
        return encode.request(piece.block for piece in self._pieces)

    def settle(self, rejected: int, reason: str) -> Iterator[Receipt]:
        """Counts the outcome, and yields the receipts that it completes.

        A partial success does not say which records it left out. The largest pieces stand in, and
        negative tickets last, since nobody is told of their loss.
        """
        in_doubt = 0 < rejected < self.count
        for piece in sorted(self._pieces, key=lambda each: (each.pending.ticket < 0, -len(each))):
            pending, lost = piece.pending, min(rejected, len(piece))
            rejected -= lost
            pending.in_doubt |= in_doubt and not lost
            pending.sent += len(piece) - lost
            if lost:
                size = piece.size - encode.overhead(piece.block)
                pending.rejected += lost
                pending.rejected_bytes += size * lost // len(piece)
                pending.reason = reason
            if pending.sent + pending.rejected == pending.records:
                yield pending.receipt()


@dataclass(frozen=True, slots=True)
class Delivery:
    """Retries a payload, and halves it to find the records that the backend refuses."""

    send: Callable[[Payload], Reply]  # Waits out any back-off first, as does `probe`.
    probe: Callable[[], Reply]
    size_limit: Callable[[], int]
    settle: Callable[[Payload, Reply], None]  # For a reply that accepts it.
    give_up: Callable[[Payload, str], None]
    isolate: Callable[[Payload], list[Payload]]  # See `Isolation.deliver`.

    def deliver(self, payload: Payload) -> None:
        parts = [payload]
        while refused := self._bisect(parts):
            if self._backend_takes_records():
                for part, reply in refused:
                    self.give_up(part, reply.cause)
                return
            parts = [part for part, _ in refused]

    def _bisect(self, payloads: list[Payload]) -> list[tuple[Payload, Reply]]:
        """Delivers what the backend takes, and returns the rest."""
        parts, refused = deque(payloads), []
        probed, splits, allowed, doubts = False, 0, FIRST_SPLITS, 0
        while parts:
            part = parts.popleft()
            if part.count > 1 and part.size > self.size_limit():
                parts.extendleft(reversed(part.halves()))
                continue
            reply = self.send(part)
            doubts = doubts + 1 if reply.may_be_data else 0
            if reply.verdict is Verdict.ACCEPTED:
                self.settle(part, reply)
                allowed = min(allowed + SPLITS_FOR_EACH_SUCCESS, MAX_SPLITS)
            elif doubts > 1 and self.probe().verdict is Verdict.ACCEPTED:
                parts.extendleft(reversed(self.isolate(part)))
            elif reply.verdict not in REFUSALS:
                parts.appendleft(part)
            elif reply.verdict is Verdict.TOO_LARGE and part.count > 1:
                parts.extendleft(reversed(part.halves()))
            elif not probed:
                probed = True
                data_at_fault = self._backend_takes_records()
                parts.extendleft(
                    reversed(part.halves()) if data_at_fault and part.count > 1 else [part]
                )
            elif part.count > 1 and splits < allowed:
                splits += 1
                parts.extend(part.halves())  # Large parts first: they hold the most good records.
            else:
                refused.append((part, reply))
        return refused

    def _backend_takes_records(self) -> bool:
        """Returns once a probe is accepted; False if one was refused before that."""
        never_refused = True
        while (verdict := self.probe().verdict) is not Verdict.ACCEPTED:
            never_refused &= verdict not in REFUSALS
        return never_refused


def partial_reason(reply: Reply, part: Payload) -> str:
    if not reply.rejected:
        return ""
    what = f"backend rejected {reply.rejected} of a request's {part.count} records"
    if reply.rejected < part.count:
        what += ", and does not say which"
    return f"{what}: {reply.quote}" if reply.quote else what
