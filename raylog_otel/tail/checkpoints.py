"""Saves how far each log is acknowledged.

The file is JSON lines: a header, then a row for each change to a log, of which the last counts.
Appending keeps a save as cheap with 200,000 logs as with one. When many rows are outdated, the
file is replaced atomically. A row that is torn or missing only makes its log repeat.
The header lists the logs that are `assumed`. Without that list, all that are named by a path are.
A line `{"rejected":true}` comes before each row of a log that is `rejected`. Release 0.1.0 passes
over such lines, and drops them and the header's `notes_rejected`, without which all logs may be.
"""

import fcntl
import json
import math
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from operator import attrgetter
from os.path import isabs
from pathlib import Path
from typing import Any

import orjson

from raylog_otel.tail import disk
from raylog_otel.tail.discovery import PendingFolder
from raylog_otel.tail.files import File, Log

VERSION = 1
_NAME = "offsets.jsonl"
_REJECTED = '{"rejected":true}\n'
_SLACK_ROWS = 2000
_RETRY_S = 5.0
_COLUMNS = attrgetter(
    "age", "home", "inode", "size", "mtime", "fingerprint", "done", "done_state", "ended"
)
_TYPES = [int, int, int, int, int, int, int, str, bool]
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class OffsetsInUse(Exception):
    """Another emitter holds the folder's lock, and ships its files."""


class Checkpoints:
    """The offsets file of one folder, and that folder's lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock: int | None = None
        self._journal: int | None = None
        self._rows = self._forgotten = 0
        self._retry_at = -math.inf
        self._damage = self._failure = ""
        self.unwritten: set[Log] = set()  # Changed since saving began to fail.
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
        return self._failure or self._damage

    def load(self) -> dict[str, Log]:
        logs, self._damage = read(self._folder)
        return logs

    def save(self, changed: Collection[Log], logs: Collection[Log], now: float) -> None:
        """A failure is only noted: shipping goes on, and a later save writes everything."""
        if now < self._retry_at or not (changed or self._failure):
            self._note_unwritten(changed)
            return
        self._rows += len(changed)
        self._forgotten += sum(not log.files for log in changed)
        wasteful = self._rows > 1.5 * len(logs) + _SLACK_ROWS or self._forgotten * 4 > len(logs)
        try:
            if self._journal is None or wasteful:
                self._rewrite(logs)
            else:
                _write(self._journal, map(_row, changed))
        except OSError as error:
            self._fail(error)
            self._note_unwritten(changed)
            self._retry_at = now + _RETRY_S + len(logs) * 1e-3

    def close(self, changed: Collection[Log], logs: Collection[Log]) -> None:
        self.save(changed, logs, math.inf)
        self._close_journal()
        if self._lock is not None:
            os.close(self._lock)

    def _note_unwritten(self, changed: Collection[Log]) -> None:
        self.unwritten.update(changed)
        self.unwritten.difference_update([log for log in changed if not log.files])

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
            _write(self._journal, [_to_json(header) + "\n"])
            _write(self._journal, map(_row, logs))
            os.fsync(self._journal)
            draft.replace(self._folder / _NAME)
        except OSError:
            draft.unlink()
            raise
        self._rows, self._forgotten, self._failure = len(logs), 0, ""
        self.unwritten.clear()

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


def read(folder: Path) -> tuple[dict[str, Log], str]:
    """The logs saved in a folder, and what was wrong with the file, if anything."""
    path = folder / _NAME
    logs: dict[str, Log] = {}
    damaged = 0
    try:
        with path.open("rb") as lines:
            header = json.loads(lines.readline())
            version = header["version"]
            if version != VERSION:
                return (
                    {},
                    f"{path} has version {version!r}, not {VERSION}; all lines are sent again",
                )
            is_assumed = set(header["assumed"]).__contains__ if "assumed" in header else isabs
            mark, is_marked = _REJECTED.encode(), False
            for line in lines:
                if line == mark:
                    is_marked = True
                    continue
                try:
                    log = _log(line)
                    log.assumed, log.rejected, is_marked = is_assumed(log.name), is_marked, False
                    logs.pop(log.name, None)  # Or an outdated row's copy of the name would stay.
                    logs[log.name] = log
                except (ValueError, TypeError):
                    damaged += 1
    except (FileNotFoundError, NotADirectoryError):
        return {}, ""
    except OSError as error:
        return {}, f"cannot read {path} ({error.strerror}); all lines are sent again"
    except (ValueError, TypeError, KeyError):
        return {}, f"{path} is empty or damaged; all lines are sent again"
    if damaged or not header.get("notes_rejected"):
        for log in logs.values():
            log.rejected |= any(file.done for file in log.files)
    damage = f"{path} has {damaged} damaged row(s); some lines are sent again" if damaged else ""
    return {name: log for name, log in logs.items() if log.files}, damage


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
    furthest: dict[str, Log] = {}
    for folder in offset_folders:
        for name, log in read(folder)[0].items():
            if log.files[-1].home in homes or (isabs(name) and not are_all_known):
                furthest[name] = max(furthest.get(name, log), log, key=how_far)
    return furthest


def how_far(log: Log) -> list[tuple[int, int]]:
    return [(file.done, file.mtime) for file in log.files[-1:]]


def _write(descriptor: int, lines: Iterable[str]) -> None:
    with open(descriptor, "wb", buffering=65536, closefd=False) as out:
        out.writelines(map(str.encode, lines))


def _row(log: Log) -> str:
    return _REJECTED * log.rejected + _to_json([log.name, *map(_COLUMNS, log.files)]) + "\n"


def _log(line: bytes) -> Log:
    try:
        name, *rows = orjson.loads(line)
    except ValueError:  # It refuses the escapes of a name that is not UTF-8.
        name, *rows = json.loads(line.decode())
    if not isinstance(name, str):
        raise TypeError(name)
    log = Log(name)
    log.files = [_file(log, row) for row in rows]
    return log


def _file(log: Log, row: list[Any]) -> File:
    age, home, inode, size, mtime, fingerprint, done, parser_state, ended = row
    if list(map(type, row)) != _TYPES or not 0 <= done <= size < 1 << 63:
        raise ValueError(row)
    size = done if done == size else size  # One object for both.
    return File(
        log,
        "",
        age,
        home,
        inode,
        size,
        mtime,
        fingerprint,
        done,
        parser_state,
        done,
        parser_state,
        ended,
    )
