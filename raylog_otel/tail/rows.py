"""A log as a row of the checkpoint file.

A row is one line of JSON, after a line `{"rejected":true}` if the log is `rejected`.
"""

import json
from operator import attrgetter
from typing import Any

import orjson

from raylog_otel.tail.files import File, Log

REJECTED = b'{"rejected":true}\n'
_COLUMNS = attrgetter(
    "age", "home", "inode", "size", "mtime", "fingerprint", "done", "done_state", "ended"
)
LOOKS = slice(2, 5)  # The columns that `looks_of` gives.
_TYPES = [int, int, int, int, int, int, int, str, bool]
_to_json = json.JSONEncoder(separators=(",", ":")).encode


def line_of(value: object) -> bytes:
    return f"{_to_json(value)}\n".encode()


def encode(log: Log) -> bytes:
    return REJECTED * log.rejected + line_of([log.name, *map(_COLUMNS, log.files)])


def check(row: bytes) -> tuple[str, int | None]:
    """The log's name and its last file's time. Raises ValueError or TypeError if it is damaged."""
    name, *files = parse(row)
    if not (isinstance(name, str) and row.endswith(b"\n")):
        raise ValueError(row)
    mtime = None
    for columns in files:
        _, _, _, size, mtime, _, done, _, _ = columns
        if list(map(type, columns)) != _TYPES or not 0 <= done <= size < 1 << 63:
            raise ValueError(row)
    return name, mtime


def decode(row: bytes) -> Log:
    """For a row that is known to be sound."""
    name, *files = parse(row)
    log = Log(name, [], False, row.startswith(REJECTED))
    for age, home, inode, size, mtime, crc, done, state, ended in files:
        file = File(log, "", age, home, inode, size, mtime, crc, done, state, done, state, ended)
        log.files.append(file)
    return log


def as_rejected_if_begun(row: bytes) -> bytes:
    is_begun = any(done for *_, done, _, _ in parse(row)[1:])
    return REJECTED + row.removeprefix(REJECTED) if is_begun else row


def parse(row: bytes) -> Any:
    """The log's name, and then the columns of each file."""
    line = row.removeprefix(REJECTED)
    try:
        return orjson.loads(line)
    except ValueError:  # It refuses the escapes of a name that is not UTF-8.
        return json.loads(line.decode())
