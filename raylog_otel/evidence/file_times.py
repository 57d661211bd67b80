"""When a log's file began and ended, which bounds the times of its lines that have no stamp."""

import ctypes
import os
import struct
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from raylog_otel.knowledge import files
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.node.node_files import STAMP_TO_WRITE, first_stamp, last_stamp, last_writes
from raylog_otel.parse.timestamps import Zone
from raylog_otel.records import SECOND, Chunk, Mark
from raylog_otel.tail import disk

_AT_FDCWD, _STATX_BTIME, _STATX_BYTES, _BTIME_AT = -100, 0x800, 256, 80
# `os.stat` has no time of birth on Linux. glibc has had this call since 2.28.
_statx = getattr(ctypes.CDLL(None), "statx", None)


class FileTimes:
    """The times of one session folder's files, which a plain copy sets to that of the copying."""

    def __init__(self, logs_dir: Path, zone: Zone, *, live: bool) -> None:
        self._logs_dir, self._zone = logs_dir, zone
        self._end, written = (0, 0) if live else next(last_writes(logs_dir, zone), (0, 0))
        self._are_lost = written > self._end + STAMP_TO_WRITE

    def start(self, log: LogInfo, written: int) -> int:
        """When a file that was there at `written` began, or 0. A copy is born after its lines."""
        born = 0 if self._are_lost else self._time_of(log.key, birth)
        if 0 < born <= written:
            return born
        process_log = self._process_log(log)
        return first_stamp(process_log, self._zone) if process_log else 0

    def mend(self, chunk: Chunk) -> Chunk:
        """Where the times are lost, the last stamp of the writer's process stands in."""
        if not self._are_lost:
            return chunk
        log = files.describe(chunk.log)
        name = files.core_log(log) if log.kind is Kind.WORKER else log.key
        end = self._time_of(name, lambda path: last_stamp(path, self._zone)) or self._end
        marks = tuple(Mark(mark.end, min(mark.time, end)) for mark in chunk.marks)
        return replace(chunk, marks=marks, copied=chunk.marks[-1].time)

    def _time_of(self, key: str, read: Callable[[Path], int]) -> int:
        path = self._logs_dir / key
        try:
            return disk.call(str(path), read, path)
        except disk.NotAnswering:
            return 0

    def _process_log(self, log: LogInfo) -> Path | None:
        """The log that Ray begins as it starts the file's writer."""
        if log.kind is Kind.WORKER:
            return self._logs_dir / files.core_log(log)
        if log.kind is Kind.DRIVER:
            return self._logs_dir / files.supervisor_log(log.submission_id)
        return None


def birth(path: Path) -> int:
    """0 where the file system does not keep it."""
    status = ctypes.create_string_buffer(_STATX_BYTES)
    if not _statx or _statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, status):
        return 0
    seconds, nanoseconds = struct.unpack_from("qI", status, _BTIME_AT)
    return int(seconds * SECOND + nanoseconds)
