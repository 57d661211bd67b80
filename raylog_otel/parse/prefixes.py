"""Recognises the prefix that says which process wrote a line, and tells it from Ray's echoes."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from raylog_otel.knowledge import messages
from raylog_otel.knowledge.prefixes import ATTRIBUTES, IN_VLLM_COLOURS, PREFIXES, PROCESS, Prefix
from raylog_otel.parse import terminal
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.records import RecordFields, Value
from raylog_otel.schema import Attr

_MAX_STACKED = 6

GROUP_NAME = re.compile(r"\(\?P<\w+>")
"""To take out of patterns that are joined, since no two groups may have one name."""


class Writer(NamedTuple):
    """The process that a prefix stands for."""

    key: bytes
    fields: RecordFields
    is_certain: bool  # If not, the prefix may be the start of an ordinary print, as `0: ` may.


def _any_of(rows: Iterable[Prefix], *others: str) -> str:
    patterns = [GROUP_NAME.sub("(?:", row.pattern) for row in rows]
    return f"(?:{'|'.join([*patterns, *others])})"


class Prefixes:
    """Finds any stack of these rows at the start of a line that has no colours."""

    def __init__(self, rows: Sequence[Prefix]) -> None:
        certain = _any_of(row for row in rows if row.literal)
        uncertain = _any_of(row for row in rows if not row.literal)
        stack = f"{uncertain}??{certain}{{1,{_MAX_STACKED}}}|{uncertain}"
        self.rows = rows
        self._match = re.compile(stack.encode()).match
        self.may_be_in = LiteralSearch(row.literal for row in rows if row.literal).is_in

    def split(self, line: bytes) -> tuple[Writer | None, bytes]:
        """A line's writer, and its text."""
        found = self._match(line)
        if found is None:
            return None, line
        text = line[found.end() :]
        return _writer(found[0]), text[terminal.superseded(text) :] if b"\r" in text else text


ALL = Prefixes(PREFIXES)
UNLIKE_ECHOES = Prefixes([row for row in PREFIXES if row is not PROCESS])

_ROWS = [(re.compile(row.pattern.encode()).match, bool(row.literal)) for row in PREFIXES]


@lru_cache(maxsize=4096)
def _writer(stack: bytes) -> Writer:
    """An inner prefix is nearer to the process, so what it says counts."""
    attributes: dict[str, Value] = {}
    at, is_certain = 0, False
    while at < len(stack):
        found, is_certain = next(
            (found, certain) for match, certain in _ROWS if (found := match(stack, at))
        )
        if "local_rank" in found.re.groupindex:
            attributes.pop(Attr.RANK, None)  # What srun or mpirun has numbered is torchrun itself.
        for group, value in found.groupdict().items():
            if value:
                attributes[ATTRIBUTES[group][0]] = ATTRIBUTES[group][1](value)
        at = found.end()
    return Writer(stack.rstrip(), RecordFields(attributes=attributes, shared=True), is_certain)


def _behind(rows: Iterable[Prefix], echo: re.Pattern[bytes]) -> re.Pattern[bytes]:
    """A driver that runs under a launcher, or in vLLM's engine, has a prefix before its echoes."""
    prefix = _any_of(rows, IN_VLLM_COLOURS)
    first = re.escape(b"".join(row.first_bytes for row in PREFIXES).decode())
    stack = rf"(?=[{first}\x1b]){prefix}{{0,{_MAX_STACKED}}}(?=[(\x1b])(?!{prefix})"
    start = rf"(?:(?=\x1b\[\d\d?m)|{stack})"  # Most echoes begin with Ray's colour.
    return re.compile(b"%b(?:%b)" % (start.encode(), echo.pattern))


is_echo = _behind(PREFIXES, messages.ECHO).match
"""Whether a line of a driver's log, with its colours, is certainly Ray's echo of a worker's."""

_MAYBE_ECHO = _behind((row for row in PREFIXES if row is not PROCESS), messages.UNCOLOURED_ECHO)


_STACK = re.compile(f"{_any_of(PREFIXES, IN_VLLM_COLOURS)}{{0,{_MAX_STACKED}}}".encode())


def text_start(data: bytes, start: int) -> int:
    """Where a line, with its colours, goes on after its prefixes."""
    found = _STACK.match(data, start)
    return found.end() if found else start


def echoed_pid(data: bytes, start: int = 0) -> int | None:
    """The pid in a line that looks like an echo without colours. It is one if a worker has it."""
    found = _MAYBE_ECHO.match(data, start)
    return int(found[1]) if found else None
