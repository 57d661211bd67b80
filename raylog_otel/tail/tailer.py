"""Follows every log in some folders. The rest of this package works behind it."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

from raylog_otel.records import Part
from raylog_otel.tail import checkpoints, disk
from raylog_otel.tail.catalog import Catalog
from raylog_otel.tail.deletion import delete_unused
from raylog_otel.tail.discovery import Discovery, Notifications, PendingFolder
from raylog_otel.tail.files import File, Log, Loss
from raylog_otel.tail.packed import PackedLogs, key_of
from raylog_otel.tail.packing import History, Packing
from raylog_otel.tail.polling import ACTIVE_TICK_S, Polling
from raylog_otel.tail.reading import Advance, Descriptors, Reader, Reading
from raylog_otel.tail.tracker import Tracker


class Tailer:
    """Finds logs, reads them, and saves how far each is acknowledged."""

    def __init__(
        self,
        folders: Sequence[Path | PendingFolder],
        identify: Callable[[str], Part | None],
        offsets_dir: Path | None,
        descriptors: Descriptors,
        *,
        wake: Callable[[], None] | None,
        inherit: Sequence[Path] = (),
        history: History | None = None,
    ) -> None:
        """Raises OffsetsInUse. Without `wake` there are no notifications.

        Without `offsets_dir` every log is read from its start, and nothing is locked or written.
        With it `history` is needed too: where there are very many logs they are packed, and some
        wait for `admit`.
        """
        self._packed = PackedLogs()
        self._checkpoints = (
            checkpoints.Checkpoints(offsets_dir, self._packed) if offsets_dir else None
        )
        self._descriptors = descriptors
        self._notifications = Notifications(wake) if wake else None
        self._discovery = Discovery(
            folders, self._notifications, ignore=offsets_dir and offsets_dir.parent
        )
        self._polling, self._reader = Polling(), Reader(descriptors)
        self._tracker = Tracker(descriptors, self._reader, self._polling)
        self._catalog = Catalog(
            self._packed,
            checkpoints.inherit(inherit, folders),
            identify,
            self._discovery,
            descriptors,
            self._tracker,
        )
        self._started = False
        self._packing: Packing | None = None
        if self._checkpoints:
            assert history
            self._discovery.packer = self._packing = Packing(
                self._packed, self._catalog, self._checkpoints, identify, history, descriptors
            )
            self._packing.load(self._discovery.homes())

    def refresh(self, now: float, *, thorough: bool = False) -> list[Log]:
        """Looks at the disk. Returns the logs that may have more to read than before."""
        catalog = self._catalog
        if thorough or not self._started:
            self._discovery.invalidate()
            catalog.poll(self._polling)
            catalog.note(self._discovery.full_scan(now), now)
            catalog.hurry()
        else:
            catalog.note(self._discovery.quick_scan(now), now)
        catalog.poll(self._polling.due(now))
        if self._packing:
            self._packing.unpack_newest()
            self._packing.poll(now, thorough=thorough)
        self._pack(file.log for file in self._polling.take_dormant())
        self._started = True
        catalog.note_missing()
        return catalog.settle(now) + self._tracker.follow_deleted(now)

    def admit(self, count: int) -> None:
        """Has the next refresh return up to so many of the logs that wait, oldest lines first."""
        if self._packing:
            self._packing.admit(count)

    def next_refresh(self, now: float) -> float:
        return min(self._polling.next_tick, now + ACTIVE_TICK_S if self.unsettled else math.inf)

    def check(self, log: Log) -> None:
        """Has the next refresh notice if this log has grown, however seldom it is polled."""
        self._catalog.poll(log.files)

    def read(self, log: Log, limit: int) -> Reading | None:
        """None if there is nothing to read for now. `refresh` says when that changes."""
        if log in self.unsettled:
            return None
        try:
            reading = self._reader.read(log, limit)
        except OSError as error:
            self._catalog.fail(log, error, in_reading=True)
            is_hopeless = self.is_stuck(log) and not isinstance(error, disk.NotAnswering)
            for file in log.files:
                if file.gone and (file.inode == 0 or is_hopeless):
                    self._tracker.abandon(file, "deleted or truncated, and no longer readable")
            return None
        self._catalog.errors.clear(log, has_read=True)
        return reading

    def consume(self, reading: Reading, count: int, parser_state: str) -> Advance:
        return self._reader.consume(reading, count, parser_state)

    def acknowledge(self, advance: Advance) -> None:
        """Advances must come in the order in which their log was consumed."""
        self._tracker.acknowledge(advance)

    def quiet_s(self, log: Log, now: float) -> float:
        """Since the log last grew."""
        file = max(log.files, key=lambda file: file.mtime)
        quiet_s = self._polling.quiet_s(file, now)
        return abs(time.time() - file.mtime / 1e9) if quiet_s is None else quiet_s

    def is_delivered(self, log: Log) -> bool:
        """Whether all of it is acknowledged, none was rejected, and a restart would know that."""
        is_saved = self._checkpoints is not None and self._checkpoints.is_written(log)
        return is_saved and self._is_finished(log) and not log.rejected

    def delete(self, names: Sequence[str], folder: str) -> list[File]:
        """Deletes the files of all these logs or of none, as `delete_unused` does."""
        catalog = self._catalog
        logs = [catalog.logs.get(name) or self._packed.get(key_of(name)) for name in names]
        if not all(log and self.is_delivered(log) for log in logs):
            return []
        files = [file for log in filter(None, logs) for file in log.files if file.path]
        for file in files:
            self._descriptors.close(file)
        deleted = delete_unused(files, folder)
        catalog.poll(file for file in files if file.log.name in catalog.logs)
        catalog.unpack(key_of(file.log.name) for file in deleted)
        return deleted

    def cap_deleted(self) -> None:
        self._tracker.cap_deleted()

    def save(self, now: float) -> None:
        unsaved = self._take_unsaved()
        if self._checkpoints:
            self._checkpoints.save(unsaved, self._catalog.logs.values(), now)
        self._pack(unsaved)

    def close(self) -> None:
        # With its latest size saved, a file that is deleted meanwhile can be reported as lost.
        self._tracker.unsaved |= self.unfinished
        if self._checkpoints:
            self._checkpoints.close(self._take_unsaved(), self._catalog.logs.values())
        for log in self._catalog.logs.values():
            for file in log.files:
                self._descriptors.close(file)
        if self._notifications:
            self._notifications.close()

    @property
    def logs(self) -> Iterable[Log]:
        """Those that are packed come as copies."""
        return chain(self._catalog.logs.values(), self._packed.logs())

    @property
    def unsent(self) -> int:
        return self._packed.unsent + sum(log.unsent for log in self.unfinished)

    @property
    def has_waiting(self) -> bool:
        """Whether logs wait for `admit`. They are not among the `unfinished`."""
        return self._packed.unsent > 0

    @property
    def waiting_since(self) -> float:
        """None of their lines is older than this."""
        return self._packing.waiting_since if self._packing else math.inf

    @property
    def unsettled(self) -> set[Log]:
        """The logs that have changed on disk in a way that is not yet understood."""
        return self._catalog.unsettled

    @property
    def unfinished(self) -> set[Log]:
        """The logs with bytes that are not acknowledged."""
        return self._tracker.unfinished

    @property
    def files(self) -> int:
        return len(self._polling) + len(self._packed)

    @property
    def state_trouble(self) -> str:
        return self._checkpoints.trouble if self._checkpoints else ""

    @property
    def skipped(self) -> dict[str, str]:
        return self._discovery.skipped

    @property
    def unreadable(self) -> dict[str, str]:
        return self._discovery.unreadable | self._catalog.unreadable()

    def is_stuck(self, log: Log) -> bool:
        """Whether reading it has failed so often that nothing should wait for it."""
        return self._catalog.errors.is_stuck(log)

    def take_losses(self) -> list[Loss]:
        losses, self._tracker.losses = self._tracker.losses, []
        return losses

    def _is_finished(self, log: Log) -> bool:
        is_pending = log.unsent or log in self._tracker.unsaved
        return not is_pending and self._catalog.is_settled(log)

    def _pack(self, logs: Iterable[Log]) -> None:
        """Those that are dormant, and have nothing left to do."""
        for log in logs if self._packing else ():
            is_dormant = log.files and self._polling.is_dormant(log.files[0])
            if is_dormant and log.is_packable and self._is_finished(log) and not self.is_stuck(log):
                self._catalog.pack(log)

    def _take_unsaved(self) -> list[Log]:
        logs = self._catalog.logs
        unsaved = [log for log in self._tracker.unsaved if logs.get(log.name) is log]
        self._tracker.unsaved.clear()
        for log in unsaved:
            self._catalog.forget_if_empty(log)
        return unsaved
