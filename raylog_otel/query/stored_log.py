"""A log as it is on disk now: its parts as one run of bytes, cut into sections."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

from raylog_otel.knowledge import messages
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.parse import terminal
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.parse.timestamps import may_have_stamps
from raylog_otel.pipeline import Pipeline
from raylog_otel.records import CHUNK_BYTES, Chunk, Mark
from raylog_otel.tail import disk

_SHORTEST_SECTION, _RAYS_SECTION, _NEVER_CUT = 8 * 1024, 16 * 1024, 32 * 1024
_LINE_BYTES, _NEVER = 1024, 1 << 62
_NO_ECHO = re.compile(rb"\n(?!%b)[^\n]+" % messages.ECHO.pattern)
_MARKER = re.compile(rb"\n" + messages.MARKER.pattern.removeprefix(b"^"), re.M)
_NOT_INDENTED = re.compile(rb".*\n(?=\S)", re.DOTALL)

search_for = lru_cache(maxsize=64)(LiteralSearch)


class Place(NamedTuple):
    """Where a part was when its folder was listed."""

    path: str
    age: int
    inode: int


class Moved(Exception):
    """A part is no longer where it was, so the folder has to be listed again."""


class Kept(NamedTuple):
    """What spares a later reading of a log some of the work of an earlier one."""

    without_echoes: dict[object, bytes]
    first_stamps: dict[object, list[int]]


class _Part(NamedTuple):
    descriptor: int
    age: int
    size: int
    mtime: int


class _Outline(NamedTuple):
    """What a reader must know of a section to go on after it without parsing it."""

    may_have_stamps: bool
    markers: list[bytes]


class StoredLog:
    """Keeps the parts open, so that a rotation does not matter, and ignores what they gain.

    A line belongs to the section in which it begins. Sections grow shorter toward a part's end,
    since that is what is most often wanted.
    """

    def __init__(
        self, log: LogInfo, places: Sequence[Place], pipeline: Pipeline, kept: Kept
    ) -> None:
        """Raises Moved or OSError."""
        self.log, self._pipeline = log, pipeline
        self._without_echoes, self._first_stamps = kept
        self._inodes = tuple(place.inode for place in places)
        with ExitStack() as opened:
            parts = [part for place in places if (part := _open(place, opened)).size]
            self._opened = opened.pop_all()
        self._parts = sorted(parts, key=lambda part: (-part.age, part.mtime))
        *self.part_starts, self.size = accumulate((part.size for part in self._parts), initial=0)
        self.mtime = max((part.mtime for part in parts), default=0)
        dialect = pipeline.dialect(log)
        self.is_rays = bool(dialect.starts) or log.kind is Kind.EVENTS  # Each record has a stamp.
        self._drops_echoes = bool(dialect.is_echo)
        self._text: tuple[int, bytes] = -1, b""
        self._outlines: dict[int, _Outline] = {}

    def close(self) -> None:
        self._opened.close()

    @cached_property
    def bounds(self) -> list[int]:
        """Where each section begins, and where the last one ends."""
        cuts = map(self._cuts, self.part_starts, self._parts)
        return [0, *(cut for some in cuts for cut in some), self.size]

    @property
    def sections(self) -> range:
        return range(len(self.bounds) - 1 if self.size else 0)

    def read(self, start: int, end: int) -> bytes:
        return b"".join([data for _, _, data in self._pieces(start, end)])

    def chunk(self, start: int, end: int, parser_state: str, quiet_s: float) -> Chunk | None:
        """None if the bytes are gone. Unless it is the last, a record at its end is left over."""
        if not (pieces := self._pieces(start, end)):
            return None
        ends = list(accumulate(len(data) for _, _, data in pieces))
        is_last = end == self.size
        return Chunk(
            self.log.key,
            b"".join([data for _, _, data in pieces]),
            pieces[0][1],
            tuple(Mark(end, piece[0].mtime) for end, piece in zip(ends, pieces, strict=True)),
            parser_state,
            tuple(ends[:-1]),
            more=not is_last,
            final=is_last,
            quiet_s=quiet_s if is_last else 0.0,
        )

    def has_own_lines(self, section: int) -> bool:
        """Other than Ray's echoes of the workers, which may be nearly all of a driver's log."""
        return not self._drops_echoes or bool(self._own_lines(section))

    def holds(self, section: int, words: Sequence[frozenset[bytes]]) -> bool:
        """Whether a record may have a word of each set, also where a colour splits one."""
        if not words:
            return True
        text, (first, *others) = self._own_lines(section), map(search_for, words)
        if b"\x1b" in text:
            text = terminal.without_escapes(text)
        if self.log.kind is Kind.EVENTS:  # Each line is a record.
            return any(all(each.is_in(line) for each in others) for line in first.lines(text))
        return all(each.is_in(text) for each in (first, *others))

    def may_have_stamps(self, section: int) -> bool:
        return self._outline(section).may_have_stamps

    def markers(self, start: int, end: int) -> list[bytes]:
        """Ray's lines on a worker's job, actor and task, less some that a later one overrides.

        They may begin up to a section before `start`.
        """
        if self.log.kind is not Kind.WORKER:
            return []
        first, last = self.section_at(start), self.section_at(end)
        whole = [line for each in range(first, last) for line in self._outline(each).markers]
        return whole + _last_markers(self.read(self.bounds[last] - 1, end))

    def section_at(self, position: int) -> int:
        return bisect_right(self.bounds, position) - 1

    def times(self, section: int) -> tuple[int, int]:
        """The first and the last time that a line of it can have."""
        return self._times[section] if self._times else (self._start, _NEVER)

    def line_before(self, position: int) -> int:
        """The start of the last line that is not indented, as all but the first of a stack are."""
        reach = _LINE_BYTES
        while (start := position - reach) > 0:
            if found := _NOT_INDENTED.match(self.read(start, position)):
                return start + found.end()
            reach *= 4
        return 0

    def count_lines(self, start: int, end: int) -> int:
        blocks = (
            self.read(at, min(at + CHUNK_BYTES, end)) for at in range(start, end, CHUNK_BYTES)
        )
        return sum(map(count_lines, blocks))

    @cached_property
    def _start(self) -> int:
        """Ray begins a driver's log with a line of its own."""
        return self._first_stamp(0) if self.is_rays or self.log.kind is Kind.DRIVER else 0

    @cached_property
    def _times(self) -> list[tuple[int, int]]:
        """Only for Ray's own logs, and only if their clock never went back."""
        if not self.is_rays:
            return []
        if (key := (self._inodes, self.size, self.mtime)) not in self._first_stamps:
            self._first_stamps[key] = list(map(self._first_stamp, self.bounds[1:-1]))
        stamps = self._first_stamps[key]
        known = list(filter(None, stamps))
        if not known or known != sorted(known):
            return []
        firsts = accumulate([0, *stamps], max)
        lasts = accumulate([_NEVER, *(each or _NEVER for each in reversed(stamps))], min)
        return list(zip(firsts, reversed(list(lasts)), strict=True))

    def _first_stamp(self, position: int) -> int:
        """The time of the first stamped line from there on, or 0 if none is near."""
        data = self.read(position, position + _SHORTEST_SECTION // 4)
        written = self._parts[bisect_right(self.part_starts, position) - 1].mtime
        start = 0 if position in self.part_starts else data.find(b"\n") + 1
        stamps = self._pipeline.stamps(self.log.key, data, written, start, data.rfind(b"\n"))
        return next((time for _, time in stamps), 0)

    def _cuts(self, start: int, part: _Part) -> list[int]:
        end = start + part.size
        if part.size <= _NEVER_CUT:
            return []
        first = start + _SHORTEST_SECTION
        # The lines before a part's first stamp lead up to it, if the first chunk has it.
        if not self._first_stamp(start) and may_have_stamps(
            self.read(start, start + CHUNK_BYTES), 0
        ):
            first = start + CHUNK_BYTES
        if self.is_rays:
            return list(range(first, end, _RAYS_SECTION))
        cuts, from_end = {first, first + _SHORTEST_SECTION}, _SHORTEST_SECTION
        while end - from_end > first + _SHORTEST_SECTION:
            cuts.add(end - from_end)
            from_end += min(from_end, CHUNK_BYTES)
        return sorted(cut for cut in cuts if cut < end)

    def _outline(self, section: int) -> _Outline:
        if section not in self._outlines:
            text = self._own_lines(section)
            markers = _last_markers(text) if self.log.kind is Kind.WORKER else []
            self._outlines[section] = _Outline(may_have_stamps(text, 0), markers)
        return self._outlines[section]

    def _own_lines(self, section: int) -> bytes:
        """Whole, and each behind a line feed."""
        start, end = self.bounds[section : section + 2]
        key = self._inodes, start, end
        if self._text[0] != section and key not in self._without_echoes:
            data = self.read(start - 1, end) if start else b"\n" + self.read(0, end)
            while not data.endswith(b"\n") and (more := self.read(end, end + _LINE_BYTES * 16)):
                data += more[: more.find(b"\n") + 1 or None]
                end += len(more)
            self._text = section, b"".join(_NO_ECHO.findall(data)) if self._drops_echoes else data
            if len(self._text[1]) < len(data) // 16:
                self._without_echoes[key] = self._text[1]
        return self._without_echoes.get(key, self._text[1])

    def _pieces(self, start: int, end: int) -> list[tuple[_Part, int, bytes]]:
        """Each with its offset in its file. They stop short at a part that was truncated."""
        pieces = []
        for index in range(max(bisect_right(self.part_starts, start) - 1, 0), len(self._parts)):
            part, offset = self._parts[index], max(start - self.part_starts[index], 0)
            count = min(end - self.part_starts[index], part.size) - offset
            data = disk.pread(part.descriptor, count, offset) if count > 0 else b""
            pieces += [(part, offset, data)] if data else []
            if len(data) < count or count <= 0:
                break
        return pieces


def count_lines(data: bytes) -> int:
    return len(data) - len(data.replace(b"\n", b""))  # Faster than `count`, which has no memchr.


def _last_markers(text: bytes) -> list[bytes]:
    """The last of each kind, in their order."""
    found = {each[1]: (each.start(), each[0][1:]) for each in _MARKER.finditer(text)}
    return [terminal.clean(line) for _, line in sorted(found.values())]


def _open(place: Place, opened: ExitStack) -> _Part:
    try:
        descriptor = disk.open_file(place.path)
    except FileNotFoundError:
        raise Moved from None
    opened.callback(disk.close, descriptor)
    status = disk.fstat(descriptor)
    if status.st_ino != place.inode:
        raise Moved
    return _Part(descriptor, place.age, status.st_size, status.st_mtime_ns)
