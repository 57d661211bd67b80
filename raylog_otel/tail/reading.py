"""Reads a log as one stream of bytes across its files, within a budget of open descriptors."""

import errno
import resource
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from raylog_otel.records import Mark
from raylog_otel.tail import disk, files
from raylog_otel.tail.files import File, Log

_MOST_OPEN = 768
_MOST_KEPT_BYTES, _MOST_KEPT_FILES = 4 * 1024 * 1024, 10_000


class Descriptors:
    """Open files. Those with unsent bytes are held; the rest are closed when room is needed."""

    def __init__(self) -> None:
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._limit = min(allowed // 2, _MOST_OPEN) if allowed > 0 else _MOST_OPEN
        self._held: dict[File, int] = {}
        self._spare: OrderedDict[File, int] = OrderedDict()

    def __contains__(self, file: File) -> bool:
        return file in self._held or file in self._spare

    def of(self, file: File) -> int:
        """A descriptor that is good until the next call.

        Raises FileNotFoundError if the file's path no longer leads to it.
        """
        if file in self._held:
            return self._held[file]
        if file in self._spare:
            self._spare.move_to_end(file)
            return self._spare[file]
        while self._spare and len(self._spare) + len(self._held) >= self._limit:
            disk.close(self._spare.popitem(last=False)[1])
        self._spare[file] = descriptor = disk.open_file(file.path)
        try:
            if disk.fstat(descriptor).st_ino != file.inode:
                raise FileNotFoundError(errno.ENOENT, "another file has its name", file.path)
        except OSError:
            self.close(file)
            raise
        return descriptor

    def hold(self, file: File) -> None:
        """Keeps a file open if the budget allows. One that is gone could not be opened again."""
        if file.gone or len(self._held) < self._limit * 3 // 4:
            self._held[file] = self.of(file)
            self._spare.pop(file, None)

    def release(self, file: File) -> None:
        if file in self._held:
            self._spare[file] = self._held.pop(file)

    def close(self, file: File) -> None:
        self.release(file)
        if file in self._spare:
            disk.close(self._spare.pop(file))


@dataclass(frozen=True, slots=True)
class Reading:
    """The next unconsumed bytes of a log. See `Chunk` for the fields that it shares."""

    log: Log
    pieces: list[tuple[File, bytes]]
    data: bytes
    parser_state: str
    marks: tuple[Mark, ...]
    restarts: tuple[int, ...]
    more: bool
    sealed: bool  # Whatever comes next does not continue these bytes.


class Advance(NamedTuple):
    """Where a log will stand once a step's records are acknowledged."""

    log: Log
    offsets: list[tuple[File, int]]
    parser_state: str


class Reader:
    """Keeps the bytes that were read but not consumed, so that few are ever read twice."""

    def __init__(self, descriptors: Descriptors) -> None:
        self._descriptors = descriptors
        self._kept: OrderedDict[File, bytes] = OrderedDict()  # From each file's offset on.
        self._kept_bytes = 0

    def read(self, log: Log, limit: int) -> Reading | None:
        """Raises OSError if a file cannot be read, or is no longer what it was."""
        files = log.files
        first = next((index for index, file in enumerate(files) if file.offset < file.size), None)
        if first is None:
            return None
        pieces: list[tuple[File, bytes]] = []
        marks: list[Mark] = []
        restarts: list[int] = []
        length, more, sealed = 0, False, False
        for index, file in enumerate(files[first:], first):
            if pieces and file.offset:
                # These are late bytes of a rotated part. They must not hold up the newer ones.
                sealed = any(later.offset < later.size for later in files[index:])
                break
            if count := min(file.size - file.offset, limit - length):
                if pieces:
                    restarts.append(length)
                pieces.append((file, self._read(file, count)))
                marks += _marks(file, count, length)
                length += count
            if more := file.offset + count < file.size:
                break
            if sealed := file.ended or (file.gone and file is files[-1]):
                break
        data = b"".join([piece for _, piece in pieces])
        parser_state = log.state_at(first)
        return Reading(log, pieces, data, parser_state, tuple(marks), tuple(restarts), more, sealed)

    def consume(self, reading: Reading, count: int, parser_state: str) -> Advance:
        offsets = []
        for file, piece in reading.pieces:
            taken = min(count, len(piece))
            if taken == 0:
                break
            count -= taken
            file.offset, file.parser_state = file.offset + taken, parser_state
            self._keep(file, self._kept.get(file, piece)[taken:])
            if file.offset == file.size:
                file.marks = None
            elif file.marks:
                file.marks.forget(file.offset)
            offsets.append((file, file.offset))
        return Advance(reading.log, offsets, parser_state)

    def kept(self, file: File) -> int:
        return len(self._kept.get(file, b""))

    def forget(self, file: File) -> None:
        self._kept_bytes -= len(self._kept.pop(file, b""))

    def _read(self, file: File, count: int) -> bytes:
        data = self._kept.get(file, b"")
        if len(data) < count:
            descriptor = self._descriptors.of(file)
            data += disk.pread(descriptor, count - len(data), file.offset + len(data))
            # Checked after the read, since the file may be truncated and written at any moment.
            if len(data) < count or not (
                file.looks_like(disk.fstat(descriptor))
                or files.take_fingerprint(descriptor, file.size) == file.fingerprint
            ):
                raise FileNotFoundError(file.path)
            self._keep(file, data)
        return data[:count]

    def _keep(self, file: File, data: bytes) -> None:
        self.forget(file)
        if data:
            self._kept[file] = data
            self._kept_bytes += len(data)
        while self._kept_bytes > _MOST_KEPT_BYTES or len(self._kept) > _MOST_KEPT_FILES:
            self.forget(next(iter(self._kept)))


def _marks(file: File, count: int, start: int) -> list[Mark]:
    marks: list[Mark] = []
    for end, time in file.marks.after(file.offset) if file.marks else ():
        if end - file.offset >= count:
            return [*marks, Mark(start + count, time)]
        marks.append(Mark(start + end - file.offset, time))
    return [*marks, Mark(start + count, file.mtime)]
