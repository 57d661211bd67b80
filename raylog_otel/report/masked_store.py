"""Masks what is read for a report, since a backend may hold records that nobody masked."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from raylog_otel import schema
from raylog_otel.parse.terminal import without_escapes
from raylog_otel.query.store import Query, Store
from raylog_otel.records import PLAIN, Entry, Record
from raylog_otel.schema import Attr, Tag
from raylog_otel.transform.masking import Masker, Wrap

# Queries are made of these, and the emitter does not mask them either.
_UNMASKED = {*schema.names(Tag), Attr.SOURCE, Attr.ORIGIN, Attr.FILE, Attr.EVENT}
_UNMASKED -= {Tag.JOB_NAME, Tag.JOB_OWNER}


class MaskedStore:
    """A `Store` whose records hold no secret, no colour code and no lone surrogate.

    Masking comes before the diagnosis, which may quote a secret without the name that shows it.
    """

    def __init__(self, store: Store, patterns: Sequence[re.Pattern[str]]) -> None:
        self._store, self._masker = store, Masker(True, patterns)
        self._fields = lru_cache(maxsize=1024)(self._masked_fields)

    def read(self, queries: Sequence[Query]) -> Iterator[Entry]:
        return self._masked(self._store.read(queries))

    def follow(self, queries: Sequence[Query]) -> Iterator[Iterator[Entry]]:
        return map(self._masked, self._store.follow(queries))

    def placements(self, query: Query) -> list[Entry]:
        return list(self._masked(self._store.placements(query)))

    def with_file_times(self, entries: list[Entry]) -> list[Entry]:
        return self._store.with_file_times(entries)

    def gaps(self) -> list[str]:
        return [_valid(gap) for gap in self._store.gaps()]

    def _masked(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        wraps: dict[tuple[str, str], Sequence[Wrap]] = {}  # A key's lines are several records.
        for time, body, severity, fields, offset in entries:
            file = fields.get(Tag.NODE_ID, ""), fields.get(Attr.FILE, "")
            record = Record(0, 0, PLAIN, without_escapes(body.encode(errors="replace")))
            if left := self._masker.mask_record(record, wraps.pop(file, ())):
                wraps[file] = left
            masked = self._fields(tuple(fields.items()))
            yield Entry(time, record.body.decode(), severity, masked, offset)

    def _masked_fields(self, items: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
        fields = {_valid(key): _valid(value) for key, value in items}
        texts = {key: value for key, value in fields.items() if key not in _UNMASKED}
        return fields | {key: str(value) for key, value in self._masker.attributes(texts).items()}


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()
