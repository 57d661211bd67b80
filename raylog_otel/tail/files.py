"""A log, the files that it is made of, and how far each has come."""

import os
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from zlib import crc32

from raylog_otel.records import Mark
from raylog_otel.tail import disk

_FINEST_NS = 500_000_000

_HEAD_BYTES, _TAIL_BYTES = 256, 128


class Marks:
    """A file's earlier sizes, each with its time, by which lines with no timestamp are dated.

    Takes 16 bytes a mark. Past a given count, all of them grow coarser alike.
    """

    __slots__ = ("_ends", "_grain", "_times")

    def __init__(self) -> None:
        self._ends, self._times = array("q"), array("q")
        self._grain = _FINEST_NS

    def add(self, end: int, time: int, most: int) -> None:
        self._append(end, time)
        while len(self._ends) > max(most, 2):
            marks = list(self.after(0))
            self._ends, self._times = array("q"), array("q")
            self._grain *= 2
            for mark in marks:
                self._append(*mark)

    def after(self, offset: int) -> Iterator[Mark]:
        for index in range(bisect_right(self._ends, offset), len(self._ends)):
            yield Mark(self._ends[index], self._times[index])

    def forget(self, offset: int) -> None:
        count = bisect_right(self._ends, offset)
        del self._ends[:count], self._times[:count]

    def _append(self, end: int, time: int) -> None:
        if self._ends and end <= self._ends[-1]:
            return
        if len(self._times) > 1 and time - self._times[-2] < self._grain:
            self._ends[-1], self._times[-1] = end, time
        else:
            self._ends.append(end)
            self._times.append(time)


@dataclass(slots=True, eq=False)
class File:
    """One run of bytes, wherever it is moved or copied to. Always `done <= offset <= size`."""

    log: "Log"
    path: str  # Empty until a saved file is found again, and once it is gone.
    age: int
    home: int  # The inode of the watched folder, which tells a copied folder from a new file.
    inode: int
    size: int
    mtime: int
    fingerprint: int = 0  # Of the first `size` bytes.
    offset: int = 0  # The stages have consumed this much,
    parser_state: str = ""
    done: int = 0  # and the backend has acknowledged this much.
    done_state: str = ""
    ended: bool = False  # The next file replaced this one, and does not continue it.
    gone: bool = False  # No watched path leads to it. Only an open descriptor can.
    marks: Marks | None = None  # Its earlier sizes, while it has unread bytes.

    def looks_like(self, stat: os.stat_result) -> bool:
        return (
            stat.st_mtime_ns == self.mtime
            and stat.st_size == self.size
            and stat.st_ino == self.inode
        )

    def is_unchanged(self) -> bool:
        try:
            return self.looks_like(os.lstat(self.path))
        except OSError:
            return False

    def advance_to(self, size: int, mtime: int, fingerprint: int, most_marks: int) -> None:
        if self.offset < self.size:
            self.marks = self.marks or Marks()
            self.marks.add(self.size, self.mtime, most_marks)
        self.size, self.mtime, self.fingerprint = size, mtime, fingerprint


@dataclass(slots=True, eq=False)
class Log:
    """All files of one name, oldest first."""

    name: str
    files: list[File] = field(default_factory=list)
    assumed: bool = False  # Saved by release 0.1.0, which did not ask if a file had this name.
    rejected: bool = False  # The backend refused a record of it, or may have.

    @property
    def unread(self) -> int:
        return sum([file.size - file.offset for file in self.files])

    @property
    def unsent(self) -> int:
        return sum([file.size - file.done for file in self.files])

    @property
    def is_packable(self) -> bool:
        """Whether its checkpoint row and a folder tell all about it, when nothing is in flight."""
        if len(self.files) != 1 or self.assumed or self.name.startswith("/"):
            return False
        [file] = self.files
        return file.age == 0 and not file.ended and file.path.endswith(self.name)

    def state_at(self, index: int) -> str:
        """The parser state to go on with in a file. An unread one takes that of the part before."""
        for file in self.files[index::-1]:
            if file.ended and file is not self.files[index]:
                break
            if file.offset:
                return file.parser_state
        return ""

    def prune(self) -> None:
        """Forgets files that are gone and done with, unless a later one needs their state."""
        spent = [file for file in self.files if file.inode == 0 and file.done == file.size]
        if spent and len(spent) < len(self.files):
            begun = [file for file in self.files if file.done]
            spent = [file for file in spent if file.ended or file not in begun[-1:]]
        for file in spent:
            index = self.files.index(file)
            if index and file.ended:
                self.files[index - 1].ended = True
            del self.files[index]


class Loss(NamedTuple):
    """Part of a log will never reach the backend. `size` counts the bytes that are known of."""

    log: str
    size: int
    reason: str
    records: int = 0  # Known only where the backend refused them.


def looks_of(path: str) -> list[int]:
    """A file's inode, size and time, or nothing if they cannot be had."""
    try:
        status = os.lstat(path)
    except OSError:
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def take_fingerprint(descriptor: int, size: int) -> int | None:
    """The fingerprint of a file's first `size` bytes, or None if it has fewer."""
    if size == 0:
        return 0
    head = disk.pread(descriptor, min(size, _HEAD_BYTES), 0)
    if size <= _HEAD_BYTES:
        return crc32(head) << 32 if len(head) == size else None
    tail = disk.pread(descriptor, _TAIL_BYTES, size - _TAIL_BYTES)
    return crc32(head) << 32 | crc32(tail) if len(tail) == _TAIL_BYTES else None


def same_head(one: int, other: int) -> bool:
    return one >> 32 == other >> 32
