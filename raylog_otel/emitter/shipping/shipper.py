"""Reads the sessions that an emitter follows in rounds, and tunes memory use for that work."""

import ctypes
import gc
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from raylog_otel.emitter.shipping.cleanup import Cleanup
from raylog_otel.emitter.shipping.outbox import Outbox, Progress
from raylog_otel.emitter.shipping.scheduler import Session
from raylog_otel.export.sender import Sender
from raylog_otel.records import CHUNK_BYTES, Batch
from raylog_otel.tail.files import Loss
from raylog_otel.tail.reading import Descriptors
from raylog_otel.tail.tailer import Tailer
from raylog_otel.transform.masking import Masker

if TYPE_CHECKING:
    from raylog_otel.pipeline import Pipeline


_ROUND_BYTES = 4 * CHUNK_BYTES  # About 50 ms of work, after which files are polled again.
_LONGEST_SLEEP_S = 1.0
_MOST_NAMED_PATHS = 100
_TOP_SENDERS = 5
_M_ARENA_MAX = -8  # From glibc's malloc.h.

Flush = tuple[Session, ...]  # The sessions that a flush waits for.


class Shipper:
    """Moves records from files to the sender. The caller repeats `step`, and sleeps in between."""

    def __init__(self, sender: Sender, wake: Callable[[], None], masker: Masker) -> None:
        self._masker = masker
        self._sender, self._wake = sender, wake
        self._outbox = Outbox(sender)
        self._descriptors = Descriptors()
        self._sessions: list[Session] = []
        self._cleanups: dict[Session, Cleanup] = {}

    def follow(
        self,
        pipeline: "Pipeline",
        offsets_dir: Path,
        *,
        inherit: Sequence[Path] = (),
        live: bool = True,
    ) -> Session:
        """Raises OffsetsInUse if another emitter ships these files.

        `inherit` names earlier sessions' offset folders, for files that outlive a session.
        Where nothing writes any more (`live` is False), no record waits for its end.
        """
        with _gc_paused():
            tailer = Tailer(
                pipeline.folders,
                pipeline.identify,
                offsets_dir,
                self._descriptors,
                wake=self._wake if live else None,
                inherit=inherit,
                history=pipeline,
            )
        self._sessions.append(Session(pipeline, tailer, self._outbox, live))
        return self._sessions[-1]

    def clean_up(self, session: Session, cleanup: Cleanup) -> None:
        self._cleanups[session] = cleanup

    def leave(self, session: Session) -> None:
        """Saves what is acknowledged, and lets go of the files and the lock."""
        self._outbox.collect()
        self._outbox.forget(session.tailer)
        self._sessions.remove(session)
        self._cleanups.pop(session, None)
        self._gather_losses(session)
        session.tailer.close()

    def step(self, now: float) -> float:
        """Takes monotonic time. Returns the seconds until the next step, unless woken sooner."""
        self._outbox.collect()
        for session in self._sessions:
            with _gc_paused():
                session.refresh(now)
            session.tailer.save(now)
        self._outbox.pack_own()
        for session in self._sessions:
            if self._outbox.has_room():
                with _gc_paused():
                    session.take_turns(now, _ROUND_BYTES)
            session.tailer.cap_deleted()
            session.tailer.save(now)
            self._gather_losses(session)
        self._outbox.submit()
        for cleanup in self._cleanups.values():
            deleted = cleanup.step(now)
            self._outbox.progress.deleted_files += len(deleted)
            self._outbox.progress.deleted_bytes += sum(file.size for file in deleted)
        if len(self._sessions) > 1:
            self._sessions.append(self._sessions.pop(0))
        if any(session.busy for session in self._sessions) and self._outbox.has_room():
            return 0.0
        sleeps_s = [session.next_refresh(now) - now for session in self._sessions]
        return max(0.0, min([_LONGEST_SLEEP_S, *sleeps_s]))

    def send_own(self, batch: Batch) -> None:
        for record in batch.records:
            self._masker.mask_record(record)
        self._outbox.add_own(batch)
        self._wake()

    def flush(self, session: Session | None = None) -> Flush:
        """Has the next step look at every file, and ends all waits for what it finds."""
        sessions = (session,) if session else tuple(self._sessions)
        for each in sessions:
            each.flush()
        self._sender.hurry()
        self._wake()
        return sessions

    def reached(self, flush: Flush) -> bool:
        """Whether all of that, and the emitter's own records, are acknowledged and saved."""
        return not self._outbox.own_pending and all(
            session.flushed() for session in flush if session in self._sessions
        )

    def progress(self) -> Progress:
        tailers = [session.tailer for session in self._sessions]
        unreadable = [item for tailer in tailers for item in tailer.unreadable.items()]
        skipped = itertools.chain(unreadable, *(tailer.skipped.items() for tailer in tailers))
        counts = self._outbox.progress
        return replace(
            counts,
            backlog_bytes=sum(tailer.unsent for tailer in tailers),
            files=sum(tailer.files for tailer in tailers),
            dropped=Counter(counts.dropped),
            events=Counter(counts.events),
            skipped=dict(itertools.islice(skipped, _MOST_NAMED_PATHS)),
            top_jobs=self._outbox.by_job.largest(_TOP_SENDERS),
            top_files=self._outbox.by_file.largest(_TOP_SENDERS),
            unreadable=len(unreadable),
            state_trouble="; ".join(filter(None, (tailer.state_trouble for tailer in tailers))),
        )

    def losses(self) -> list[Loss]:
        """What was lost since the last call."""
        return self._outbox.take_losses()

    def _gather_losses(self, session: Session) -> None:
        for loss in session.tailer.take_losses():
            self._outbox.progress.lost_bytes += loss.size
            self._outbox.lose(loss)


def share_heap_among_threads() -> None:
    """Call it before any thread starts.

    glibc gives each thread a heap of its own, which keeps what that thread once needed: about
    2 MiB for each sender. Under the GIL they seldom allocate at the same time anyway.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has no such heaps.
        mallopt(_M_ARENA_MAX, 1)


@contextmanager
def _gc_paused() -> Iterator[None]:
    """For a round, whose records all die with it: looking for cycles among them took 5% of it.

    And for taking in files, whose objects all stay.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
