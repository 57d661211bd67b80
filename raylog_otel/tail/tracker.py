"""Brings a log up to date with what was found on disk, and accounts for what cannot be read."""

import time
from contextlib import suppress
from itertools import pairwise
from operator import attrgetter

from raylog_otel.tail import disk, files
from raylog_otel.tail.files import File, Log, Loss
from raylog_otel.tail.matching import Match
from raylog_otel.tail.polling import ACTIVE_FOR_S, Polling
from raylog_otel.tail.reading import Advance, Descriptors, Reader

MOST_DELETED_BYTES = 1024**3
_MOST_MARKS, _MOST_MARKS_A_FILE = 400_000, 16_384


class Tracker:
    """Applies matches and acknowledgements to logs, and holds deleted files until they are read."""

    def __init__(self, descriptors: Descriptors, reader: Reader, polling: Polling) -> None:
        self.unfinished: set[Log] = set()  # Those with bytes that are not acknowledged.
        self.unsaved: set[Log] = set()
        self.losses: list[Loss] = []
        self._descriptors, self._reader, self._polling = descriptors, reader, polling
        self._deleted: dict[File, float] = {}  # Held open, with the time when each last grew.

    def apply(self, log: Log, match: Match, now: float) -> None:
        for file, seen in match.copied.items():
            self._descriptors.close(file)
            if seen.size < file.size:
                self._shorten(file, seen)
        for file, seen in (*match.same.items(), *match.copied.items()):
            self._update(file, seen, now)
        for file in match.missing:
            self._note_gone(file, rotated=any(seen.age and seen.size for seen in match.new))
        for file in match.new:
            _insert(log, file)
            self._start_polling(file, now)
        if match.new or match.missing or match.copied:
            _mark_ends(log)
            self.unsaved.add(log)
        for file in match.missing:
            self._hold_deleted(file, now)
        for file in log.files:
            if file.done < file.size:
                self.unfinished.add(log)
                with suppress(OSError):  # Reading it will meet the same error, and deal with it.
                    self._descriptors.hold(file)
        self._tidy(log)

    def resume(self, finished: list[File], now: float) -> None:
        """For saved files that were found unchanged, with nothing left to send."""
        for file in sorted(finished, key=attrgetter("mtime")):
            self._start_polling(file, now)

    def release(self, file: File) -> None:
        """For a file that is packed."""
        self._polling.remove(file)
        self._descriptors.close(file)

    def acknowledge(self, advance: Advance) -> None:
        for file, offset in advance.offsets:
            file.done, file.done_state = min(offset, file.size), advance.parser_state
            if file.done == file.size and not file.gone:
                self._descriptors.release(file)
        self.unsaved.add(advance.log)
        self._tidy(advance.log)

    def follow_deleted(self, now: float) -> list[Log]:
        """Looks after files that only a descriptor leads to. Returns the logs that grew."""
        grown = []
        for file, grew_at in list(self._deleted.items()):
            try:
                grew = self._stat_deleted(file)
            except disk.NotAnswering:
                continue
            if grew:
                self._deleted[file] = now
                self.unfinished.add(file.log)
                grown.append(file.log)
            elif file.offset == file.size and now - grew_at > ACTIVE_FOR_S:
                self.abandon(file, "")
        return grown

    def cap_deleted(self) -> None:
        held = sum(file.size for file in self._deleted)
        while held > MOST_DELETED_BYTES:
            # Those that are read to their end cost nothing to give up; then the oldest go.
            file = min(self._deleted, key=lambda file: file.offset < file.size)
            held -= file.size
            self.abandon(file, "deleted unread, with too much deleted data held open already")

    def abandon(self, file: File, reason: str) -> None:
        """Gives up on whatever is neither consumed nor in memory."""
        reachable = file.offset + self._reader.kept(file)
        if reachable < file.size:
            self.losses.append(Loss(file.log.name, file.size - reachable, reason))
        self._descriptors.close(file)
        self._deleted.pop(file, None)
        file.size, file.inode = reachable, 0
        self.unsaved.add(file.log)
        self._tidy(file.log)

    def _update(self, file: File, seen: File, now: float) -> None:
        found, grew = not file.path, seen.size > file.size
        if (seen.age, seen.home, seen.inode) != (file.age, file.home, file.inode):
            self.unsaved.add(file.log)
        file.path, file.age, file.home, file.inode = seen.path, seen.age, seen.home, seen.inode
        if grew or seen.mtime != file.mtime:
            file.advance_to(seen.size, seen.mtime, seen.fingerprint, self._most_marks())
        if found:
            self._start_polling(file, now)
        elif grew:
            self._polling.grew(file, now)

    def _start_polling(self, file: File, now: float) -> None:
        self._polling.found(file, max(0.0, time.time() - file.mtime / 1e9), now)

    def _shorten(self, file: File, copy: File) -> None:
        """Makes do with a copy that lacks the last bytes of the truncated original."""
        if lost := file.size - max(copy.size, file.offset):
            self.losses.append(Loss(file.log.name, lost, "truncated after it was copied"))
        self._reader.forget(file)
        file.size, file.fingerprint = copy.size, copy.fingerprint
        file.offset, file.done = min(file.offset, copy.size), min(file.done, copy.size)

    def _note_gone(self, file: File, *, rotated: bool) -> None:
        self._polling.remove(file)
        file.path, file.gone = "", True
        was_current = file.age == 0 and not file.ended
        if rotated and was_current and file.offset == file.size and file not in self._descriptors:
            self.losses.append(Loss(file.log.name, 0, "rotated away before its end was seen"))

    def _hold_deleted(self, file: File, now: float) -> None:
        if file in self._descriptors:
            self._descriptors.hold(file)
            self._deleted[file] = now
            with suppress(disk.NotAnswering):
                self._stat_deleted(file)
        else:
            self.abandon(file, "deleted or truncated before it was acknowledged")

    def _stat_deleted(self, file: File) -> bool:
        """Whether it grew: its writer need not know that it is gone."""
        try:
            descriptor = self._descriptors.of(file)
            status = disk.fstat(descriptor)
            if file.looks_like(status):
                return False
            grown = files.take_fingerprint(descriptor, status.st_size)
            if files.take_fingerprint(descriptor, file.size) != file.fingerprint:
                self.abandon(file, "truncated before it was read")
            elif grown is not None and status.st_size > file.size:
                file.advance_to(status.st_size, status.st_mtime_ns, grown, self._most_marks())
                return True
        except disk.NotAnswering:
            raise
        except OSError as error:
            self.abandon(file, f"deleted before it was read ({error.strerror})")
        return False

    def _tidy(self, log: Log) -> None:
        log.prune()
        if not log.unsent:
            self.unfinished.discard(log)
        if not self.unfinished:
            self.unfinished.clear()  # Frees its table, which 200,000 files make slow to go through.

    def _most_marks(self) -> int:
        return min(_MOST_MARKS // (len(self.unfinished) + 1), _MOST_MARKS_A_FILE)


def _insert(log: Log, new: File) -> None:
    """Known files keep their order. A new one goes last, unless it is an older part."""
    index = len(log.files)
    while index:
        file = log.files[index - 1]
        if file.gone or file.ended or file.age >= new.age:
            break
        index -= 1
    log.files.insert(index, new)


def _mark_ends(log: Log) -> None:
    """A file that gives up its name without being rotated is the end of its log."""
    for file, later in pairwise([*log.files, None]):
        if file and file.age == 0 and not file.ended:
            if file.gone and later and later.age:
                file.age = later.age
            else:
                file.ended = file.gone or later is not None
