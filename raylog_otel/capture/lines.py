"""Merges stdout and stderr into one log, without mixing their lines."""

import re

from raylog_otel.knowledge import messages
from raylog_otel.parse.terminal import without_escapes

_LONGEST_HELD_BYTES = 64 * 1024
_ERASE_LINE = b"\r\x1b[2K"  # How Rich redraws, ten times a second.
_MAYBE_ECHO = re.compile(rb"\x1b\[\d\dm\(")


class LineMerger:
    """Holds each stream's unfinished line back, unless it is tqdm's bar or very long."""

    def __init__(self) -> None:
        self._held: dict[int, bytes] = {}
        self._unfinished: int | None = None  # The stream whose line the log ends in the middle of.

    def add(self, stream: int, data: bytes) -> bytes:
        """Returns what to append to the log."""
        data = self._held.get(stream, b"") + data
        if b"\x1b" in data:
            lines = data.split(b"\n")
            data = b"\n".join(_as_left_on_screen(line) for line in lines)
            if self._unfinished == stream and messages.ECHO.match(data):
                data = b"\n" + data
        end = data.rfind(b"\n") + 1
        is_bar = data.find(b"\r", end, -1) >= 0 and not data.startswith(_ERASE_LINE, end)
        if is_bar or len(data) - end > _LONGEST_HELD_BYTES:
            end = len(data)
        self._held[stream] = data[end:]
        return self._in_turn(stream, data[:end])

    def end_lines(self) -> bytes:
        held, self._held = self._held, {}
        streams = sorted(held, key=lambda stream: stream != self._unfinished)
        rest = b"".join(self._in_turn(stream, held[stream]) for stream in streams)
        has_end, self._unfinished = self._unfinished is None, None
        return rest if has_end else rest + b"\n"

    def _in_turn(self, stream: int, data: bytes) -> bytes:
        if not data:
            return b""
        line_end = b"" if self._unfinished in (None, stream) else b"\n"
        self._unfinished = None if data.endswith(b"\n") else stream
        return line_end + data


def _as_left_on_screen(line: bytes) -> bytes:
    """Without what was erased. Ray's echo of a worker's line is known only at a line's start."""
    if messages.ECHO.match(line):
        return line
    line = line[max(line.rfind(_ERASE_LINE), 0) :]
    echoes = (each.start() for each in _MAYBE_ECHO.finditer(line))
    if start := next((at for at in echoes if messages.ECHO.match(line, at)), 0):
        if not without_escapes(line[:start]).strip():
            return line[start:]
        if b"\r" in line[:start]:  # A bar, and not a launcher's prefix.
            return line[:start] + b"\n" + line[start:]
    return line
