"""Decides which logs are packed, so that a folder's history costs little memory and time.

A packed log is either finished and long idle, or waits for its first turn in a large backlog. It
is only polled. Once anything happens to it, it is unpacked and matched as if after a restart.
"""

import heapq
import math
import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from raylog_otel.records import CHUNK_BYTES, SECOND, Part
from raylog_otel.tail import disk, polling, rows
from raylog_otel.tail.catalog import Catalog
from raylog_otel.tail.checkpoints import Checkpoints
from raylog_otel.tail.discovery import Root
from raylog_otel.tail.files import File, Log, looks_of, take_fingerprint
from raylog_otel.tail.packed import PackedLogs, key_of
from raylog_otel.tail.reading import Descriptors

MOST_NEW = 1000  # With so many logs still to be read, further new ones are packed.
_SLOT_NS = 300 * SECOND  # Logs that begin within one slot get their turns in any order.


class History(Protocol):
    """What only the owner of the logs knows."""

    @property
    def prefixes(self) -> Sequence[str]:
        """Each, followed by a saved log's name, is a path at which its file may be."""

    def recall(self, path: str, name: str, parser_state: str) -> bool:
        """Stands in for `identify`, for a file that was read to its end. False if it is no log."""

    def stamps(
        self, name: str, data: bytes, written: int, start: int, end: int
    ) -> Iterable[tuple[int, int]]:
        """The index and time of each line that states one."""


class Packing:
    """Packs logs as they are loaded or found, and unpacks them when they change or are due."""

    def __init__(
        self,
        packed: PackedLogs,
        catalog: Catalog,
        checkpoints: Checkpoints,
        identify: Callable[[str], Part | None],
        history: History,
        descriptors: Descriptors,
    ) -> None:
        self._packed, self._catalog, self._descriptors = packed, catalog, descriptors
        self._checkpoints, self._identify, self._history = checkpoints, identify, history
        self._waiting: dict[int, array[int]] = defaultdict(lambda: array("q"))  # Keys, by slot.
        self._newest: list[tuple[int, int]] = []  # A heap of the times and keys of one scan's.
        self._expected = 0  # Paths that the first scan will report, though they are not new.
        self._polled_at, self._credit = math.inf, 0.0

    @property
    def waiting_since(self) -> float:
        """No line of a packed log that is still to be sent is older than this."""
        return min(self._waiting) * _SLOT_NS if self._packed.unsent else math.inf

    def load(self, homes: set[int]) -> None:
        """The logs that were written last stay whole, to be polled often."""
        pack = partial(self._pack_saved, homes)
        for log in self._checkpoints.saved.logs(pack, but=polling.MOST_IDLE):
            self._catalog.add_saved(log)
        self._expected = len(self._catalog.logs)

    def has_path(self, path: str) -> bool:
        return self._packed.has_path(path)

    def offer(self, path: str, root: Root, new_count: int) -> bool:
        """Packs a file that was just found, if very many are to be read. Returns whether it did."""
        to_read = max(new_count - self._expected, 0) + len(self._catalog.unfinished)
        if to_read < MOST_NEW or disk.thread_for(path):
            return False
        part = self._identify(root.as_given(path))
        if not part or self._has_other_parts(path, part.log):
            return False
        if self._catalog.knows(part.log):  # A notification may follow the listing that packed it.
            known = self._packed.get(key_of(part.log))
            return bool(known and known.files[0].path == path and known.files[0].is_unchanged())
        log = Log(part.log)
        try:
            status = os.lstat(path)
            file = File(
                log, path, part.age, root.inode, status.st_ino, status.st_size, status.st_mtime_ns
            )
            log.files.append(file)
            if not log.is_packable:
                return False
            begins, file.fingerprint = self._peek(file)
        except OSError:
            return False  # Matching it will meet the same error, and deal with it.
        self._checkpoints.add(log)
        heapq.heappush(self._newest, (file.mtime, self._add_waiting(log, begins)))
        if len(self._newest) > polling.MOST_IDLE:
            heapq.heappop(self._newest)
        return True

    def unpack_newest(self) -> None:
        """After a scan: those that were written last may be in use, so they do not wait."""
        self._expected = 0
        if self._newest:
            room = polling.MOST_IDLE - len(self._catalog.unfinished)
            self._catalog.unpack([key for _, key in heapq.nlargest(room, self._newest)][::-1])
            self._newest.clear()

    def admit(self, count: int) -> None:
        """Unpacks up to so many waiting logs, those that begin first."""
        while count > 0 and self._packed.unsent:
            keys = self._waiting[slot := min(self._waiting)]
            count -= len(some := keys[-count:])
            del keys[-len(some) :]
            if not keys:
                del self._waiting[slot]
            self._catalog.unpack(some)
        if not self._packed.unsent:
            self._waiting.clear()

    def poll(self, now: float, *, thorough: bool) -> None:
        elapsed_s, self._polled_at = max(0.0, now - self._polled_at), now
        self._credit += polling.dormant_share(len(self._packed), elapsed_s)
        changed, count = self._packed.poll(len(self._packed) if thorough else int(self._credit))
        self._credit = 0.0 if thorough else self._credit - count
        self._catalog.unpack(changed)

    def _has_other_parts(self, path: str, name: str) -> bool:
        """New parts must be matched together, or an older one could be taken for a spare copy."""
        places = {path, *(prefix + name for prefix in self._history.prefixes)}
        others = {*places, *(f"{place}.1" for place in places)} - {path}
        return any(os.access(other, os.F_OK, follow_symlinks=False) for other in others)

    def _pack_saved(self, homes: set[int], row: bytes) -> bool:
        """If its file is just as it was. This is most of a restart's work, so it makes no Log."""
        name, columns, *more = rows.parse(row)
        age, home, _, size, _, _, done, parser_state, ended = columns
        if more or age or ended or home not in homes or self._catalog.is_inherited(name):
            return False
        for prefix in () if name.startswith("/") else self._history.prefixes:
            if looks_of(path := prefix + name) == columns[rows.LOOKS]:
                if done < size:
                    return self._pack_unfinished(path, rows.decode(row))
                if is_log := self._history.recall(path, name, parser_state):
                    self._packed.add_row(prefix, name, row)
                return is_log
        return False

    def _pack_unfinished(self, path: str, log: Log) -> bool:
        log.files[0].path = path
        with suppress(OSError):
            if self._identify(path):
                self._add_waiting(log, self._peek(log.files[0])[0])
                return True
        return False

    def _add_waiting(self, log: Log, begins: int) -> int:
        key = self._packed.add(log)
        self._waiting[begins // _SLOT_NS].append(key)
        return key

    def _peek(self, file: File) -> tuple[int, int]:
        """The time of its first unsent line, and its fingerprint. Raises OSError."""
        try:
            descriptor = self._descriptors.of(file)
            data = os.pread(descriptor, min(file.size - file.done, CHUNK_BYTES), file.done)
            fingerprint = take_fingerprint(descriptor, file.size)
        finally:
            self._descriptors.close(file)
        if fingerprint is None:
            raise FileNotFoundError(file.path)
        stamps = self._history.stamps(file.log.name, data, file.mtime, 0, len(data))
        return next((time for _, time in stamps), file.mtime), fingerprint
