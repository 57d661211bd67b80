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
from raylog_otel.transform.train_prints import Copies, Message, Position

_MOST_LINES = MAX_RECORDS + 1000  # A step takes no more, but for the rest of its last record.
_SEARCHED_BYTES = 8 * 1024 * 1024  # The JSON of that many lines.
_NEAR = 8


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
            messages = _read(file, offset, as_text=log.kind is Kind.WORKER)
            # What is printed to stderr comes twice there: as it is, and through the logger.
            pairing = _Pairing(messages, used, passes=2 if log.stream == "err" else 1)
            return pairing.of(chunk)
        return None


def _read(file: BinaryIO, offset: int, *, as_text: bool) -> Iterator[Message]:
    end = file.seek(offset) + _SEARCHED_BYTES
    while (line := file.readline(end - offset)).endswith(b"\n"):
        with suppress(ValueError, LookupError, TypeError):
            fields = orjson.loads(line)
            text = f"{fields['message']}\n{fields.get('exc_text', '')}".encode()
            pieces = map(bytes.strip, (text if as_text else line).splitlines())
            if lines := list(filter(None, pieces)):
                yield Message(offset, int(fields["timestamp_ns"]), lines)
        offset += len(line)


class _Pairing:
    """Gives each line the next message that has it. A message is used up, so repeats count."""

    def __init__(self, unread: Iterator[Message], used: int, passes: int) -> None:
        self._unread, self._passes = unread, passes
        self._messages: list[Message] = []
        self._by_first_line: dict[bytes, list[int]] = defaultdict(list)
        self._at = 0, used  # Like a `Position`, but by the message's index.

    def of(self, chunk: Chunk) -> Copies:
        copies, end = Copies(), 0
        for line in chunk.data.splitlines(keepends=True)[:_MOST_LINES]:
            start, end = end, end + len(line)
            if not (text := line.strip()):
                continue
            after = self._next_in_order(text) or self._further_on(text) or self._in_pieces(text)
            copies.ends_in_other = after is None
            if after:
                self._at = after
                copies.starts.append(start)
                copies.positions.append((self._messages[after[0]].offset, after[1]))
            else:
                copies.others.append((start, end))
        copies.others.append((end, len(chunk.data) + 1))  # All that was not looked at.
        copies.passed = self._messages[self._at[0] + 1 :]
        return copies

    def _expected(self, index: int, used: int) -> Iterator[tuple[bytes, Position]]:
        if self._has(index):
            lines = self._messages[index].lines
            if used < self._passes * len(lines):
                yield lines[used % len(lines)], (index, used + 1)
        if self._has(index + 1):
            yield self._messages[index + 1].lines[0], (index + 1, 1)

    def _next_in_order(self, text: bytes) -> Position | None:
        for line, after in self._expected(*self._at):
            if line == text:
                return after
        return None

    def _in_pieces(self, text: bytes) -> Position | None:
        """Prints with `end=""` make one line of several messages."""
        first = self._at[0] + bool(self._at[1])
        for index, message in enumerate(self._messages[first : first + _NEAR], first):
            if text.startswith(message.lines[0]) and (after := self._pieces_from(index, text)):
                return after
        return None

    def _pieces_from(self, index: int, text: bytes) -> Position | None:
        at, done = (index, 0), 0
        while done < len(text):
            done += text.startswith(b" ", done)
            fitting = (each for each in self._expected(*at) if text.startswith(each[0], done))
            if (piece := next(fitting, None)) is None:
                return None
            at, done = piece[1], done + len(piece[0])
        return at

    def _further_on(self, text: bytes) -> Position | None:
        """What was logged, and not printed, is missing from stdout."""
        while True:
            indexes = self._by_first_line.get(text, ())
            if (found := bisect_right(indexes, self._at[0])) < len(indexes):
                return indexes[found], 1
            if not self._has(len(self._messages)):
                return None

    def _has(self, index: int) -> bool:
        while index >= len(self._messages) and (message := next(self._unread, None)):
            self._by_first_line[message.lines[0]].append(len(self._messages))
            self._messages.append(message)
        return index < len(self._messages)
