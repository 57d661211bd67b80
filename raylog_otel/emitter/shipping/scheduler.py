"""Decides which log is read next, and passes its chunks through the pipeline."""

import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from raylog_otel.emitter.shipping.outbox import Outbox
from raylog_otel.records import CHUNK_BYTES, Chunk, Mark
from raylog_otel.tail.files import File, Log
from raylog_otel.tail.reading import Reading
from raylog_otel.tail.tailer import Tailer

if TYPE_CHECKING:
    from raylog_otel.pipeline import Pipeline

Item = TypeVar("Item", bound=Hashable)

LEAD_NS = 30 * 60 * 10**9  # How far a log may run ahead of the oldest backlog.

_PEEK_BYTES = 4096
_MOST_QUEUED = 500  # Logs that wait in the tailer are taken in as the queue falls below this,
_TURNS_AN_ADMISSION = 4  # and one for so many turns, since busy logs may keep it full for ever.
_SHORTEST_WAIT_S = 0.05
_LEAST_TURN_BYTES = 4096  # What a turn costs beside its bytes.
_KEPT_NS = 7 * 24 * 3600 * 10**9  # Backends refuse older lines by default, in any order.


class ReadScheduler(Generic[Item]):
    """Logs take turns, so that a flood delays nobody.

    But Loki refuses a line that is an hour behind the newest of its stream, so while there is an
    old backlog no log may run far ahead of the oldest.
    """

    def __init__(self) -> None:
        self.horizon: float = math.inf  # No line later than this may be sent yet.
        self._times: dict[Item, float] = {}  # Of each queued log's next line.
        self._small: deque[Item] = deque()  # Logs with less than a chunk to read.
        self._large: deque[Item] = deque()
        self._small_bytes = 0
        self._early: list[tuple[float, int, Item]] = []  # A heap of those beyond the horizon.
        self._order = itertools.count()
        self._oldest = math.inf  # No log in the two queues is older.
        self._taken = 0  # Since that was exact.

    def __contains__(self, item: Item) -> bool:
        return item in self._times

    def __len__(self) -> int:
        """Those beyond the horizon do not count."""
        return len(self._small) + len(self._large)

    @property
    def held_back(self) -> bool:
        """Whether all that is queued lies beyond the horizon."""
        return bool(self._early) and not self

    def add(self, item: Item, time_ns: float, unread: int) -> None:
        """A time of minus infinity lets a log take its turns without holding others back."""
        self._times[item] = time_ns
        self._track_oldest(time_ns)
        (self._small if unread < CHUNK_BYTES else self._large).append(item)

    def set_horizon(self, others_ns: list[float], now_ns: int) -> None:
        """`others_ns` are the times of lines that are neither queued here nor acknowledged."""
        # Going through 200,000 queued logs each round would cost more than shipping them.
        if self._taken * 16 >= len(self):
            queued = map(self._times.__getitem__, itertools.chain(self._small, self._large))
            self._oldest, self._taken = min(filter(math.isfinite, queued), default=math.inf), 0
        times = [*others_ns, self._oldest, *(time_ns for time_ns, _, _ in self._early[:1])]
        oldest = min(filter(math.isfinite, times), default=math.inf)
        self.horizon = oldest + LEAD_NS if oldest < now_ns - LEAD_NS else math.inf
        while self._early and self._early[0][0] <= self.horizon:
            time_ns, _, item = heapq.heappop(self._early)
            self._track_oldest(time_ns)
            self._large.append(item)

    def take(self) -> tuple[Item, float] | None:
        """Logs with little to read go first, but together they get no more than a busy one."""
        while self:
            self._taken += 1
            if self._small and (self._small_bytes < CHUNK_BYTES or not self._large):
                item = self._small.popleft()
            else:
                item, self._small_bytes = self._large.popleft(), -CHUNK_BYTES
            if self._times[item] <= self.horizon:
                return item, self._times.pop(item)
            heapq.heappush(self._early, (self._times[item], next(self._order), item))
        return None

    def charge(self, count: int) -> None:
        self._small_bytes += count

    def _track_oldest(self, time_ns: float) -> None:
        if math.isfinite(time_ns):
            self._oldest = min(self._oldest, time_ns)


class _Wait(NamedTuple):
    """A log whose last record is unfinished: when to read it again, and that record's time."""

    until: float
    time_ns: float


class Session:
    """The logs of one session folder: reads each in its turn, and hands its records on."""

    def __init__(self, pipeline: "Pipeline", tailer: Tailer, outbox: Outbox, live: bool) -> None:
        self.tailer = tailer
        self._pipeline, self._outbox, self._live = pipeline, outbox, live
        self._scheduler: ReadScheduler[Log] = ReadScheduler()
        self._undated: dict[Log, None] = {}
        self._waits: dict[Log, _Wait] = {}
        self._offered_at: dict[Log, float] = {}
        self._newest_ns = self._turns = 0
        self._flush_wanted = False
        self._flush_unsettled: set[Log] = set()
        self._flush_sizes: dict[File, int] = {}

    @property
    def busy(self) -> bool:
        return bool(self._scheduler or self._undated or self.tailer.has_waiting)

    def refresh(self, now: float) -> None:
        flushes = self._flush_wanted and not self.tailer.has_waiting
        share, self._turns = divmod(self._turns, _TURNS_AN_ADMISSION)
        self.tailer.admit(max(share, _MOST_QUEUED - len(self._scheduler) - len(self._undated)))
        due = [log for log, wait in self._waits.items() if wait.until <= now or flushes]
        for log in due:
            self.tailer.check(log)
        for log in (*self.tailer.refresh(now, thorough=flushes), *due):
            self._waits.pop(log, None)
            if not log.unread:
                self._offered_at.pop(log, None)
            elif log not in self._scheduler:
                self._undated[log] = None
        if flushes and not self.tailer.has_waiting:
            self._flush_wanted = False
            self._flush_unsettled |= self.tailer.unsettled | self.tailer.unfinished
        if self._flush_unsettled:
            for log in self._flush_unsettled - self.tailer.unsettled:
                self._flush_sizes.update({file: file.size for file in log.files})
            self._flush_unsettled = self._flush_unsettled & self.tailer.unsettled
        self._pipeline.poll_gcs(now)

    def next_refresh(self, now: float) -> float:
        return min([self.tailer.next_refresh(now), *(wait.until for wait in self._waits.values())])

    def flush(self) -> None:
        self._flush_wanted = True

    def flushed(self) -> bool:
        # From the end, so that asking costs little however many files there are.
        while self._flush_sizes:
            file, size = self._flush_sizes.popitem()
            if file.done < min(size, file.offset if self.tailer.is_stuck(file.log) else file.size):
                self._flush_sizes[file] = size
                return False
        return not (self._flush_wanted or self._flush_unsettled)

    def take_turns(self, now: float, budget: int) -> None:
        undated, self._undated = self._undated, {}
        for log in undated:
            self._enqueue(log)
        self._move_horizon()
        while budget > 0 and self._outbox.has_room() and (turn := self._scheduler.take()):
            cost = max(self._read_chunk(*turn, now), _LEAST_TURN_BYTES)
            self._scheduler.charge(cost)
            self._turns += 1
            budget -= cost
        if self._scheduler.held_back:
            self._move_horizon()  # No receipt may come to wake the loop, if all was left out.

    def _move_horizon(self) -> None:
        pending_ns = self._outbox.times_ns() + [wait.time_ns for wait in self._waits.values()]
        if not self._is_too_late(waiting_ns := self.tailer.waiting_since):
            pending_ns.append(waiting_ns)
        self._scheduler.set_horizon(pending_ns, time.time_ns())

    def _enqueue(self, log: Log, before: Mark | None = None, last_ns: int = 0) -> None:
        """`last_ns` is the time of the record before, and `before` the mark that it was under."""
        reading = self.tailer.read(log, _PEEK_BYTES)
        if reading is None:
            return
        mark = reading.marks[0]
        stamp_ns = self._first_stamp(reading)
        if stamp_ns is None and before and before.time == mark.time:
            stamp_ns = last_ns
        elif stamp_ns is None and reading.more and not self._newest_ns:
            # What was there at the start may be of any age, and is worth a longer look.
            reading = self.tailer.read(log, CHUNK_BYTES) or reading
            stamp_ns = self._first_stamp(reading)
        time_ns: float = stamp_ns or mark.time
        if self._is_too_late(time_ns) or (self._live and time_ns < time.time_ns() - _KEPT_NS):
            time_ns = -math.inf  # Going first would not save it.
        self._scheduler.add(log, time_ns, log.unread)

    def _is_too_late(self, time_ns: float) -> bool:
        return time_ns < self._newest_ns - 2 * LEAD_NS

    def _read_chunk(self, log: Log, time_ns: float, now: float) -> int:
        reading = self.tailer.read(log, CHUNK_BYTES)
        if reading is None:
            return 0
        chunk = self._chunk(reading, now)
        step = self._pipeline.process(chunk, now)
        if step.consumed:
            advance = self.tailer.consume(reading, step.consumed, step.parser_state)
            self._outbox.add(self.tailer, step, advance, time_ns)
            self._offered_at[log] = now
        mark = next(mark for mark in chunk.marks if mark.end >= step.consumed)
        times_ns = [batch.records[-1].time for batch in step.batches if batch.records]
        last_ns = min(max(times_ns, default=0), mark.time)
        self._newest_ns = max(self._newest_ns, last_ns)
        if not log.unread:
            del self._offered_at[log]
        elif step.consumed and (not step.retry_s or step.consumed == len(chunk.data)):
            self._enqueue(log, mark, last_ns)
        else:
            self._waits[log] = _Wait(now + max(step.retry_s, _SHORTEST_WAIT_S), time_ns)
        return step.consumed

    def _chunk(self, reading: Reading, now: float) -> Chunk:
        log, file = reading.log, reading.pieces[0][0]
        chunk = Chunk(
            log.name,
            reading.data,
            file.offset,
            reading.marks,
            reading.parser_state,
            reading.restarts,
            more=reading.more,
            final=reading.sealed or not self._live or self._is_flushing(reading),
            quiet_s=self.tailer.quiet_s(log, now),
            held_s=now - self._offered_at.setdefault(log, now),
        )
        count = self._count_until(chunk, self._scheduler.horizon)
        return chunk if count == len(chunk.data) else _cut(chunk, count)

    def _first_stamp(self, reading: Reading) -> int | None:
        end, written = reading.marks[0]
        stamps = self._pipeline.stamps(reading.log.name, reading.data, written, 0, end)
        return next((time_ns for _, time_ns in stamps), None)

    def _count_until(self, chunk: Chunk, horizon: float) -> int:
        """How many bytes come before the first line that is later than the horizon. At least one.

        As in the stages, a line goes by its stamp, else by the stamps near it, else by its mark.
        """
        data, start = chunk.data, 0
        for end, written in chunk.marks:
            if written > horizon:
                stamps = partial(self._pipeline.stamps, chunk.log, data, written)
                # A look at the end spares most chunks a look at each line.
                near_end = _line_start(data, max(start, end - _PEEK_BYTES))
                last_line = max(data.rfind(b"\n", near_end, end - 1) + 1, near_end)
                last = list(stamps(last_line, end)) or list(stamps(near_end, end))
                if not last or last[-1][1] > horizon:
                    index = None
                    for index, time_ns in stamps(_line_start(data, start or 1), end):
                        if time_ns > horizon:
                            return index
                    if start and index is None:
                        return _line_start(data, start)
            start = end
        return len(data)

    def _is_flushing(self, reading: Reading) -> bool:
        return any(file.offset < self._flush_sizes.get(file, 0) for file, _ in reading.pieces)


def _line_start(data: bytes, index: int) -> int:
    """That of the first line which begins at or after `index`."""
    return (data.find(b"\n", index - 1) + 1 or len(data)) if index else 0


def _cut(chunk: Chunk, count: int) -> Chunk:
    """The chunk as it was when its last line had been the last for a long time."""
    marks = [mark for mark in chunk.marks if mark.end < count]
    marks.append(Mark(count, chunk.marks[len(marks)].time))
    return replace(
        chunk,
        data=chunk.data[:count],
        marks=tuple(marks),
        restarts=tuple(index for index in chunk.restarts if index < count),
        more=False,
        quiet_s=LEAD_NS / 1e9,
    )
