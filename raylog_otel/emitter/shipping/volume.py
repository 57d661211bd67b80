"""Which jobs and files send most."""

from collections import Counter
from dataclasses import dataclass

_MOST_NAMES = 2000


@dataclass(frozen=True, slots=True)
class Volume:
    name: str
    records: int
    bytes: int  # Encoded, before compression.


class Volumes:
    """Counts by name, in bounded memory: with too many names, the smaller half is forgotten."""

    def __init__(self) -> None:
        self._records: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()

    def add(self, name: str, records: int, size: int) -> None:
        if len(self._bytes) >= _MOST_NAMES and name not in self._bytes:
            for small, _ in self._bytes.most_common()[_MOST_NAMES // 2 :]:
                del self._bytes[small], self._records[small]
        self._records[name] += records
        self._bytes[name] += size

    def largest(self, count: int) -> list[Volume]:
        return [
            Volume(name, self._records[name], size) for name, size in self._bytes.most_common(count)
        ]
