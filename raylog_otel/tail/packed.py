"""Holds logs as their checkpoint rows, compressed: about 160 bytes each, in place of 1,000."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

from isal import isal_zlib

from raylog_otel.tail import rows
from raylog_otel.tail.files import Log, looks_of

_PAGE_ROWS = 64
_REMOVED = -1


def key_of(name: str) -> int:
    """Stands in for a name. At 60 bits, which make a small `int`, no two collide in practice."""
    return hash(name) & 0xFFF_FFFF_FFFF_FFFF


@dataclass(slots=True, eq=False)
class _Page:
    """Rows that are compressed together, of logs whose paths are their names behind one prefix."""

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
        self._page_of: dict[int, _Page] = {}
        self._pages: dict[_Page, None] = {}  # In the order in which they will be polled.
        self._filling: dict[str, _Page] = {}  # By prefix.

    def __len__(self) -> int:
        return len(self._page_of)

    def __contains__(self, key: object) -> bool:
        return key in self._page_of

    def __iter__(self) -> Iterator[bytes]:
        return (row for page in self._pages for _, row in page.items())

    def logs(self) -> Iterator[Log]:
        """Copies."""
        return (page.log(row) for page in list(self._pages) for _, row in page.items())

    def has_path(self, path: str) -> bool:
        for prefix in self._filling:
            page = self._page_of.get(key_of(path.removeprefix(prefix)))
            if page and page.prefix == prefix:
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
            page = self._filling[prefix] = _Page(page.prefix if page else prefix)
            self._pages[page] = None
        filled = page.rows()
        filled.append(row)
        page.keys.append(key := key_of(name))
        if len(filled) == _PAGE_ROWS:
            page.compress(filled)
        self._page_of[key] = page
        return key

    def get(self, key: int) -> Log | None:
        """A copy."""
        page = self._page_of.get(key)
        return page.log(page.rows()[page.keys.index(key)]) if page else None

    def pop(self, key: int) -> Log:
        page = self._page_of.pop(key)
        index = page.keys.index(key)
        log = page.log(page.rows()[index])
        page.keys[index] = _REMOVED
        if page.keys.count(_REMOVED) * 2 > len(page.keys):
            self._shrink(page)
        self.unsent -= log.unsent
        return log

    def poll(self, count: int) -> tuple[list[int], int]:
        """Polls at least the next `count`. Returns the keys that changed, and the true count."""
        changed, polled = [], 0
        while polled < min(count, len(self)):
            page = next(iter(self._pages))
            self._pages[page] = self._pages.pop(page)
            for key, row in page.items():
                polled += 1
                name, columns = rows.parse(row)
                if columns[rows.LOOKS] != looks_of(page.prefix + name):
                    changed.append(key)
        return list(dict.fromkeys(changed)), polled

    def _shrink(self, page: _Page) -> None:
        items = page.items()
        page.keys = array("q", [key for key, _ in items])
        page.compress([row for _, row in items])
        if not items:
            del self._pages[page]
