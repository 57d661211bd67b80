"""Merges stdout and stderr into one log, without mixing their lines."""

_LONGEST_HELD_BYTES = 64 * 1024


class LineMerger:
    """Holds each stream's unfinished line back, unless it is a progress bar's or very long."""

    def __init__(self) -> None:
        self._held: dict[int, bytes] = {}
        self._unfinished: int | None = None  # The stream whose line the log ends in the middle of.

    def add(self, stream: int, data: bytes) -> bytes:
        """Returns what to append to the log."""
        data = self._held.get(stream, b"") + data
        end = data.rfind(b"\n") + 1
        if len(data) - end > _LONGEST_HELD_BYTES or data.find(b"\r", end, -1) >= 0:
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
