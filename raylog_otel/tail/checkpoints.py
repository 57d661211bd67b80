"""Saves how far each log is acknowledged.

The file is JSON lines: a header, then a row for each change to a log, of which the last counts.
Appending keeps a save as cheap with 200,000 logs as with one. When many rows are outdated, the
file is replaced atomically. A row that is torn or missing only makes its log repeat.
The header lists the logs that are `assumed`. Without that list, all that are named by a path are.
Release 0.1.0 passes over the lines that mark a log as `rejected`, and drops them and the header's
`notes_rejected`, without which all logs may be.
"""

import fcntl
import json
import math
import os
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from os.path import isabs
from pathlib import Path
from typing import Any, BinaryIO

from raylog_otel.tail import disk, rows
from raylog_otel.tail.discovery import PendingFolder
from raylog_otel.tail.files import Log
from raylog_otel.tail.packed import key_of

VERSION = 1
_NAME = "offsets.jsonl"
_SLACK_ROWS, _MOST_NEW_ROWS = 2000, 10_000
_RETRY_S = 5.0
_OUTDATED = -math.inf
_ALL_AGAIN = "all lines are sent again"


class OffsetsInUse(Exception):
    """Another emitter holds the folder's lock, and ships its files."""


class Checkpoints:
    """The offsets file of one folder, and that folder's lock. `packed` has further logs' rows."""

    def __init__(self, folder: Path, packed: Collection[bytes] = ()) -> None:
        self.saved = SavedLogs(folder)
        self._folder, self._packed = folder, packed
        self._lock: int | None = None
        self._journal: int | None = None
        self._rows = self._forgotten = 0
        self._new_rows: list[bytes] = []
        self._retry_at = -math.inf
        self._failure = ""
        self._unwritten: set[int] = set()  # Keys of the logs changed since saving began to fail.
        try:
            for missing in reversed(
                [path for path in (folder, *folder.parents) if not path.exists()]
            ):
                missing.mkdir(mode=0o700, exist_ok=True)
            self._take_lock()
        except OSError as error:
            self._fail(error)

    @property
    def trouble(self) -> str:
        return self._failure or self.saved.damage

    def load(self) -> dict[str, Log]:
        return {log.name: log for log in self.saved.logs()}

    def add(self, log: Log) -> None:
        """For a new log that is about to be packed. With its size saved, a loss can be reported."""
        if len(self._new_rows) >= _MOST_NEW_ROWS:
            self._new_rows.clear()
            self._close_journal()  # So the next save writes everything.
        self._new_rows.append(rows.encode(log))

    def is_written(self, log: Log) -> bool:
        return key_of(log.name) not in self._unwritten

    def save(self, changed: Collection[Log], logs: Collection[Log], now: float) -> None:
        """A failure is only noted: shipping goes on, and a later save writes everything."""
        if now < self._retry_at or not (changed or self._new_rows or self._failure):
            self._note_unwritten(changed)
            return
        new_rows, self._new_rows = self._new_rows, []
        self._rows += len(new_rows) + len(changed)
        self._forgotten += sum(not log.files for log in changed)
        count = len(logs) + len(self._packed)
        wasteful = self._rows > 1.5 * count + _SLACK_ROWS or self._forgotten * 4 > count
        try:
            if self._journal is None or wasteful:
                self._rewrite(logs)
            else:
                _write(self._journal, chain(new_rows, map(rows.encode, changed)))
        except OSError as error:
            self._fail(error)
            self._note_unwritten(changed)
            self._retry_at = now + _RETRY_S + count * 1e-3

    def close(self, changed: Collection[Log], logs: Collection[Log]) -> None:
        self.save(changed, logs, math.inf)
        self._close_journal()
        if self._lock is not None:
            os.close(self._lock)

    def _note_unwritten(self, changed: Collection[Log]) -> None:
        self._unwritten.update(key_of(log.name) for log in changed)
        self._unwritten.difference_update(key_of(log.name) for log in changed if not log.files)

    def _take_lock(self) -> None:
        # The folder itself is locked, which a full or read-only disk still allows.
        lock = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise OffsetsInUse(f"another emitter is using {self._folder}") from None
        except OSError:
            pass  # The file system has no locks. Offsets are still worth saving.
        if self._lock is not None:
            os.close(self._lock)
        self._lock = lock

    def _rewrite(self, logs: Collection[Log]) -> None:
        self._close_journal()
        if not self._folder.is_dir():
            # Never the folders further up: they went with a session that was cleaned away.
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            self._folder.mkdir(mode=0o700)
            with suppress(OffsetsInUse):
                self._take_lock()
        draft = self._folder / (_NAME + ".new")
        self._journal = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
        assumed = [log.name for log in logs if log.assumed]
        header = {"version": VERSION, "assumed": assumed, "notes_rejected": True}
        try:
            _write(self._journal, [rows.line_of(header)])
            _write(self._journal, self._packed)
            _write(self._journal, map(rows.encode, logs))
            os.fsync(self._journal)
            draft.replace(self._folder / _NAME)
        except OSError:
            draft.unlink()
            raise
        self._rows, self._forgotten, self._failure = len(logs) + len(self._packed), 0, ""
        self._unwritten.clear()

    def _fail(self, error: OSError) -> None:
        self._close_journal()
        self._failure = (
            f"cannot save offsets in {self._folder} ({error.strerror}); shipping goes on, but a "
            "restart will repeat lines: free the disk, or set RAYLOG_OTEL_STATE_DIR"
        )

    def _close_journal(self) -> None:
        if self._journal is not None:
            with suppress(OSError):
                os.close(self._journal)
            self._journal = None


class SavedLogs:
    """The logs in a folder's file, one at a time, since there may be very many."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _NAME
        self.damage = ""  # What was wrong with the file, once it has been read.

    def logs(self, divert: Callable[[bytes], bool] | None = None, but: int = 0) -> Iterator[Log]:
        """`divert` may take a log's row instead, `but` not of so many that were written last."""
        try:
            with self._path.open("rb") as lines:
                header = json.loads(lines.readline())
                if (version := header["version"]) == VERSION:
                    yield from self._read(header, lines, divert, but)
                else:
                    self.damage = (
                        f"{self._path} has version {version!r}, not {VERSION}; {_ALL_AGAIN}"
                    )
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            self.damage = f"cannot read {self._path} ({error.strerror}); {_ALL_AGAIN}"
        except (ValueError, TypeError, KeyError):
            self.damage = f"{self._path} is empty or damaged; {_ALL_AGAIN}"

    def _read(
        self, header: Any, lines: BinaryIO, divert: Callable[[bytes], bool] | None, but: int
    ) -> Iterator[Log]:
        is_assumed = set(header["assumed"]).__contains__ if "assumed" in header else isabs
        start = lines.tell()
        times, damaged = _survey(lines)
        if damaged:
            self.damage = f"{self._path} has {damaged} damaged row(s); some lines are sent again"
        is_in_doubt = damaged or not header.get("notes_rejected")
        latest_diverted = sorted(times)[-but - 1] if len(times) > but else _OUTDATED
        lines.seek(start)
        for time, row in zip(times, _rows(lines), strict=False):
            if time == _OUTDATED:
                continue
            if is_in_doubt:
                row = rows.as_rejected_if_begun(row)
            if not (divert and time <= latest_diverted and divert(row)):
                log = rows.decode(row)
                log.assumed = is_assumed(log.name)
                yield log


def _rows(lines: Iterable[bytes]) -> Iterator[bytes]:
    mark = b""
    for line in lines:
        if line == rows.REJECTED:
            mark = line
        else:
            yield mark + line
            mark = b""


def _survey(lines: Iterable[bytes]) -> tuple["array[float]", int]:
    """For each row that counts, when its log was last written. And how many rows are damaged."""
    times, damaged = array("d"), 0
    numbers: dict[int, int] = {}  # By key, which takes less room than the name.
    for number, row in enumerate(_rows(lines)):
        try:
            name, time = rows.check(row)
        except (ValueError, TypeError):
            time, damaged = None, damaged + 1
        else:
            if (earlier := numbers.get(key := key_of(name))) is not None:
                times[earlier] = _OUTDATED
            numbers[key] = number
        times.append(_OUTDATED if time is None else time)
    return times, damaged


def inherit(
    offset_folders: Iterable[Path], watched: Iterable[Path | PendingFolder]
) -> dict[str, Log]:
    """The furthest that other emitters came with the logs of folders that are watched now."""
    homes, are_all_known = set(), True
    for each in watched:
        try:
            path = str(each if isinstance(each, Path) else each.resolve())
            homes.add(disk.call(path, os.stat, path).st_ino)
        except OSError as error:
            are_all_known &= not isinstance(error, disk.NotAnswering)

    def is_unwatched(row: bytes) -> bool:
        name, *_, (_, home, *_) = rows.parse(row)
        return home not in homes and (are_all_known or not isabs(name))

    furthest: dict[str, Log] = {}
    for folder in offset_folders:
        for log in SavedLogs(folder).logs(divert=is_unwatched):
            furthest[log.name] = max(furthest.get(log.name, log), log, key=how_far)
    return furthest


def how_far(log: Log) -> list[tuple[int, int]]:
    return [(file.done, file.mtime) for file in log.files[-1:]]


def _write(descriptor: int, lines: Iterable[bytes]) -> None:
    with open(descriptor, "wb", buffering=65536, closefd=False) as out:
        out.writelines(lines)
