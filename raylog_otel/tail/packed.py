"""Holds logs as their checkpoint rows, compressed: about 100 bytes each, in place of 1,000."""

import itertools
import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from isal import isal_zlib

from raylog_otel.tail import rows
from raylog_otel.tail.files import Log, looks_of

_PAGE_ROWS = 64
_BUCKETS = 4096
_KEY, _ENTRY = struct.Struct("q"), struct.Struct("=qI")
_REMOVED = -1  # No hash has this value.

key_of = hash  # Stands in for a name. Among a million, two collide once in 30 million runs.


class _Index:
    """Page numbers by key, at about 16 bytes a key. A dictionary takes up to 190."""

    def __init__(self) -> None:
        self._buckets: dict[int, bytearray] = defaultdict(bytearray)

    def get(self, key: int) -> int:
        """0 if there is none."""
        bucket = self._buckets.get(key % _BUCKETS, b"")
        at = bucket.find(_KEY.pack(key))
        return 0 if at < 0 else int(_ENTRY.unpack_from(bucket, at)[1])

    def add(self, key: int, number: int) -> None:
        self._buckets[key % _BUCKETS] += _ENTRY.pack(key, number)

    def remove(self, key: int) -> None:
        bucket = self._buckets[key % _BUCKETS]
        at = bucket.index(_KEY.pack(key))
        del bucket[at : at + _ENTRY.size]


@dataclass(slots=True)
class _Page:
    """Rows that are compressed together, of logs whose paths are their names behind one prefix."""

    number: int
    prefix: str
    keys: "array[int]" = field(default_factory=lambda: array("q"))
    content: list[bytes] | bytes = field(default_factory=list)  # A list until it is full.

    def rows(self) -> list[bytes]:
        content = self.content
        return content if isinstance(content, list) else isal_zlib.decompress(content).split(b"\0")

    def items(self) -> list[tuple[int, bytes]]:
        return [item for item in zip(self.keys, self.rows(), strict=True) if item[0] != _REMOVED]

    def compress(self, rows: list[bytes]) -> None:
        self.content = isal_zlib.compress(b"\0".join(rows), 1)

    def log(self, row: bytes) -> Log:
        log = rows.decode(row)
        log.files[0].path = self.prefix + log.name
        return log


class PackedLogs:
    """Logs of one file each, whose path ends in the log's name. Iterating gives their rows."""

    def __init__(self) -> None:
        self.unsent = 0  # Bytes.
        self._count, self._index, self._numbers = 0, _Index(), itertools.count(1)
        self._pages: dict[int, _Page] = {}  # In the order in which they will be polled.
        self._filling: dict[str, _Page] = {}  # By prefix.

    def __len__(self) -> int:
        return self._count

    def __contains__(self, key: object) -> bool:
        return isinstance(key, int) and self._index.get(key) > 0

    def __iter__(self) -> Iterator[bytes]:
        return (row for page in self._pages.values() for _, row in page.items())

    def logs(self) -> Iterator[Log]:
        """Copies."""
        return (page.log(row) for page in self._pages.values() for _, row in page.items())

    def get(self, key: int) -> Log | None:
        """A copy."""
        page = self._pages.get(self._index.get(key))
        return page.log(page.rows()[page.keys.index(key)]) if page else None

    def has_path(self, path: str) -> bool:
        for prefix in self._filling:
            number = self._index.get(key_of(path.removeprefix(prefix)))
            if number and self._pages[number].prefix == prefix:
                return True
        return False

    def add(self, log: Log) -> int:
        """Empties the log, and returns its key."""
        [file] = log.files
        key = self.add_row(file.path.removesuffix(log.name), log.name, rows.encode(log))
        self.unsent += log.unsent
        log.files.clear()  # They refer to each other, and cycles are not collected during a scan.
        return key

    def add_row(self, prefix: str, name: str, row: bytes) -> int:
        """For a log that is acknowledged to its end."""
        page = self._filling.get(prefix)
        if not (page and isinstance(page.content, list)):
            page = self._filling[prefix] = _Page(next(self._numbers), prefix)
            self._pages[page.number] = page
        (filled := page.rows()).append(row)
        page.keys.append(key := key_of(name))
        if len(filled) == _PAGE_ROWS:
            page.compress(filled)
        self._index.add(key, page.number)
        self._count += 1
        return key

    def pop(self, key: int) -> Log | None:
        if not (log := self.get(key)):
            return None
        page = self._pages[self._index.get(key)]
        page.keys[page.keys.index(key)] = _REMOVED
        if page.keys.count(_REMOVED) * 2 > len(page.keys):
            self._shrink(page)
        self._index.remove(key)
        self._count -= 1
        self.unsent -= log.unsent
        return log

    def poll(self, count: int) -> tuple[list[int], int]:
        """Polls at least the next `count`. Returns the keys that changed, and the true count."""
        changed, polled = [], 0
        while polled < min(count, len(self)):
            page = self._pages.pop(next(iter(self._pages)))
            self._pages[page.number] = page
            for key, row in page.items():
                polled += 1
                name, columns = rows.parse(row)
                if columns[rows.LOOKS] != looks_of(page.prefix + name):
                    changed.append(key)
        return changed, polled

    def _shrink(self, page: _Page) -> None:
        items = page.items()
        page.keys = array("q", [key for key, _ in items])
        page.compress([row for _, row in items])
        if not items:
            del self._pages[page.number]
