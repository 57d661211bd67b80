"""Finds the lines that Ray Train has also written to a process's `app` log, which is shipped.

Train turns each print into a JSON line there, with its time and rank, and writes it to stdout and
stderr as well. Other output goes only to those streams, so each line is looked up, in order.
"""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import orjson

from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.evidence.reader import without_blocking
from raylog_otel.knowledge import libraries
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.parse.framing import MAX_RECORDS
from raylog_otel.parse.state import ParserState
from raylog_otel.records import Chunk
from raylog_otel.transform.train_prints import Copies, Position

_MOST_LINES = MAX_RECORDS + 1000  # A step takes no more, but for the rest of its last record.
_SEARCHED_BYTES = 8 * 1024 * 1024  # The JSON of that many lines.
_BLOCK_BYTES = 64 * 1024
_NEAR = 8  # Messages that may lie between the last copy and a line in pieces.


class TrainCopies:
    """Where the `app` log is missing or is not shipped, no line is a copy."""

    def __init__(
        self, logs_dir: Path, index: OwnerIndex, is_shipped: Callable[[str], bool]
    ) -> None:
        self._logs_dir, self._index, self._is_shipped = logs_dir, index, is_shipped

    def find(self, log: LogInfo, chunk: Chunk) -> Copies | None:
        if log.kind not in (Kind.WORKER, Kind.TRAIN):
            return None
        key = libraries.train_app_log(log, self._index.worker(log.worker_id).name or "")
        if not key or not self._is_shipped(path := os.path.join(self._logs_dir, key)):
            return None
        offset, used = ParserState.loads(chunk.parser_state).copied or (0, 0)
        with suppress(OSError), open(path, "rb", opener=without_blocking) as file:
            return _Pairing(log, _blocks(file, offset), used).of(chunk)
        return None


def _blocks(file: BinaryIO, offset: int) -> Iterator[tuple[int, list[bytes]]]:
    """Whole lines, and the offset of the first."""
    end, rest = file.seek(offset) + _SEARCHED_BYTES, b""
    while file.tell() < end and (data := file.read(_BLOCK_BYTES)):
        *lines, rest = (rest + data).split(b"\n")
        if lines:
            yield offset, lines
            offset = file.tell() - len(rest)


def _as_printed(line: bytes) -> list[bytes]:
    """The lines of a message on the console. Few need decoding, which takes five times as long."""
    text = line.partition(b'"message": "')[2].partition(b'", "filename"')[0].strip()
    if text and b"\\" not in text and b'"exc_text"' not in line:
        return [text]
    try:
        fields = orjson.loads(line)
        text = f"{fields['message']}\n{fields.get('exc_text', '')}".encode()
    except (ValueError, LookupError, TypeError):
        return []
    return list(filter(None, map(bytes.strip, text.splitlines())))


class _Pairing:
    """Gives each line the next message that has it. A message is used up, so repeats count."""

    def __init__(self, log: LogInfo, blocks: Iterator[tuple[int, list[bytes]]], used: int) -> None:
        self._blocks, self._is_console = blocks, log.kind is Kind.WORKER
        # What is printed to stderr comes twice there: as it is, and through the logger.
        self._passes = 2 if log.stream == "err" else 1
        self._messages: list[list[bytes]] = []
        self._offsets: list[int] = []
        self._times: list[tuple[int, int]] = []  # Of each block's last message, with its offset.
        self._by_first_line: dict[bytes, list[int]] = defaultdict(list)
        self._indexed = 0
        self._at = 0, used  # Like a `Position`, but by the message's index.

    def of(self, chunk: Chunk) -> Copies:
        copies, end, after = Copies(), 0, None
        for line in chunk.data.splitlines(keepends=True)[:_MOST_LINES]:
            start, end = end, end + len(line)
            if not (text := line.strip()):
                continue
            after = self._next_in_order(text) or self._further_on(text) or self._in_pieces(text)
            if after:
                self._at = after
                copies.starts.append(start)
                copies.positions.append((self._offsets[after[0]], after[1]))
            else:
                copies.others.append((start, end))
        copies.ends_in_other = bool(copies.others) and after is None
        copies.others.append((end, len(chunk.data) + 1))  # All that was not looked at.
        reached = self._offsets[self._at[0]] if self._offsets else 0
        copies.passed = [each for each in self._times if each[1] > reached]
        return copies

    def _next_in_order(self, text: bytes) -> Position | None:
        index, used = self._at
        has_next = index + 1 < len(self._messages) or self._has(index + 1)
        if index < len(self._messages):
            lines = self._messages[index]
            if used < self._passes * len(lines) and lines[used % len(lines)] == text:
                return index, used + 1
        return (index + 1, 1) if has_next and self._messages[index + 1][0] == text else None

    def _further_on(self, text: bytes) -> Position | None:
        """What was logged, and not printed, is missing from stdout."""
        while True:
            for index in range(self._indexed, len(self._messages)):
                self._by_first_line[self._messages[index][0]].append(index)
            self._indexed = len(self._messages)
            indexes = self._by_first_line.get(text, ())
            if (found := bisect_right(indexes, self._at[0])) < len(indexes):
                return indexes[found], 1
            if not self._has(len(self._messages)):
                return None

    def _in_pieces(self, text: bytes) -> Position | None:
        """Prints with `end=""` make one line of several messages."""
        first = self._at[0] + bool(self._at[1])
        for index, lines in enumerate(self._messages[first : first + _NEAR], first):
            if text.startswith(lines[0]) and (after := self._pieces_from(index, text)):
                return after
        return None

    def _pieces_from(self, index: int, text: bytes) -> Position | None:
        used = done = 0
        while done < len(text):
            done += text.startswith(b" ", done)
            lines = self._messages[index]
            piece = lines[used % len(lines)]
            if used < self._passes * len(lines) and text.startswith(piece, done):
                used, done = used + 1, done + len(piece)
            elif used and self._has(index + 1):
                index, used = index + 1, 0
            else:
                return None
        return index, used

    def _has(self, index: int) -> bool:
        while index >= len(self._messages) and (block := next(self._blocks, None)):
            offset, lines = block
            for line in lines:
                if message := _as_printed(line) if self._is_console else [line.strip()]:
                    self._messages.append(message)
                    self._offsets.append(offset)
                offset += len(line) + 1
            if self._offsets and (stamp := libraries.TRAIN_TIME.search(lines[-1])):
                self._times.append((int(stamp[1]), self._offsets[-1]))
        return index < len(self._messages)
