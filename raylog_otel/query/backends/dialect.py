"""The little that differs between backends, and how to page through one that has no cursor."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Protocol

from raylog_otel.query.store import Query, without_repeats
from raylog_otel.records import MILLISECOND, Entry

PAGE = 2000  # Records in one reply.


class Dialect(Protocol):
    """One backend's query API. Times are nanoseconds; a range includes its start, not its end."""

    def earliest(self, since: int, now: int) -> int:
        """Where to begin, given where the user asked to, or 0."""

    def longest_range(self) -> int: ...

    def page(self, query: Query, start: int, end: int, limit: int, newest: bool) -> list[Entry]:
        """The oldest records, or the newest, in any order."""

    def instant(self, query: Query, time: int) -> list[Entry]:
        """All records of one nanosecond, however many."""

    def counts(self, query: Query, start: int, end: int, step: int) -> dict[int, int]:
        """The records of each step that has some, by its start. Either edge may count."""

    def distinct(self, query: Query, fields: Sequence[str], start: int, end: int) -> list[Entry]:
        """Each set of values of these fields, with no time or body."""

    def last_of_each(self, query: Query, start: int, end: int) -> list[Entry] | None:
        """The answer to a query with `per`, or None if it takes more than one request."""


def string(text: str) -> str:
    """A quoted string as Go reads it, which both query languages do."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def literal(text: str) -> str:
    """A regular expression for exactly this text. RE2 refuses some of `re.escape`'s escapes."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def read_pages(
    dialect: Dialect, query: Query, start: int, end: int, *, newest: bool = False
) -> Iterator[Entry]:
    entries = without_repeats(_pages(dialect, query, start, end, newest))
    return (entry for entry in entries if query.fits_line(entry.time, entry.body))


def _pages(dialect: Dialect, query: Query, start: int, end: int, newest: bool) -> Iterator[Entry]:
    """A full page may end amid the records of one time, so the next begins with all of those.

    Each request covers little more time than a page is likely to, or the backend would go through
    all that is left for every page.
    """
    span = dialect.longest_range()
    # One more than is wanted, since the page's last record is put off.
    limit = PAGE if query.last is None or query.pattern else min(query.last + 1, PAGE)
    while start < end:
        window = (max(end - span, start), end) if newest else (start, min(start + span, end))
        page = dialect.page(query, *window, limit, newest)
        page.sort(key=in_order, reverse=newest)
        if len(page) < limit:
            yield from page
            rest = (start, window[0]) if newest else (window[1], end)
            span *= 4
        elif (edge := page[-1].time) == page[0].time:
            yield from sorted(dialect.instant(query, edge), key=in_order, reverse=newest)
            rest = (start, edge) if newest else (edge + 1, end)
        else:
            yield from (entry for entry in page if entry.time != edge)
            rest = (start, edge + 1) if newest else (edge, end)
            span = 2 * abs(edge - page[0].time) + MILLISECOND
        (start, end), span = rest, min(span, dialect.longest_range())


def in_order(entry: Entry) -> tuple[int, int]:
    return entry.time, entry.offset or 0
