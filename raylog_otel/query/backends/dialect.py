"""What differs between backends: how a search is written, and how its pages are asked for.

A backend may give more than was asked for, since one ignores case and another searches only by
words. The callers check each record against the query.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from raylog_otel.query.backends.errors import TooLarge, TooLong
from raylog_otel.query.store import Match, Query
from raylog_otel.records import DAY, MILLISECOND, MINUTE, SECOND, Entry

if TYPE_CHECKING:  # `logs` needs `literal` for folders too, and urllib3 is slow to import.
    from raylog_otel.query.backends.client import Client

Range = tuple[int, int]  # Nanoseconds. It includes its start, and not its end.


class Term(NamedTuple):
    """One alternative of a search: the conditions of a query on fields, level and text."""

    query: Query
    unless: tuple[tuple[Match, ...], ...] = ()  # Not the records that fit all of one of these.


class Page(NamedTuple):
    """What one request settled. The records of one time are never spread over two pages."""

    entries: list[Entry]  # In the order that was asked for.
    rest: Range  # What is still to be read.


class Dialect(ABC):
    """One backend's query API."""

    name: str
    default_past = 28 * DAY  # How far back to look unless told; 0 for all.
    longest_search: int  # In bytes.
    most_pages: int  # To spend on the last records of each file, or on where a job ran.
    mixes_text = True  # Whether terms with and without text can share a search.
    delays: tuple[str, ...] = ()  # Why a record that it has taken may not be found yet.

    def __init__(self, client: "Client", service: str) -> None:
        self._client, self._service = client, service
        self.warnings: list[str] = []  # Where it said that a reply is not whole.

    @abstractmethod
    def search(self, terms: Sequence[Term]) -> str:
        """For the records that fit any of the terms."""

    @abstractmethod
    def pages(
        self, terms: Sequence[Term], times: Range, *, newest: bool = False, wanted: int = 0
    ) -> Iterator[Page]:
        """`wanted` is how many records the caller expects to stop after, if it knows."""

    def last_of_each(self, query: Query) -> list[Entry] | None:
        """The answer to a query with `per`, if the backend can give it in one request."""
        return None

    def size(self, terms: Sequence[Term]) -> int:
        return len(self.search(terms).encode())


class PagedByTime(Dialect):
    """A backend that has no cursor, and can count."""

    page_size = 2000
    bulk_page_size = 5000  # Loki's limit.
    longest_range: int

    @abstractmethod
    def page(self, terms: Sequence[Term], times: Range, limit: int, newest: bool) -> list[Entry]:
        """The oldest records, or the newest, in any order."""

    @abstractmethod
    def instant(self, terms: Sequence[Term], time: int) -> list[Entry]:
        """All records of one nanosecond, however many."""

    @abstractmethod
    def counts(self, terms: Sequence[Term], times: Range, step: int) -> dict[int, int]:
        """The records of each step that has some, by its start. Either edge may count."""

    @abstractmethod
    def distinct(self, query: Query, fields: Sequence[str]) -> list[Entry]:
        """Each set of values of these fields, with no time or body."""

    def pages(
        self, terms: Sequence[Term], times: Range, *, newest: bool = False, wanted: int = 0
    ) -> Iterator[Page]:
        """A full page may end amid the records of one time, so the next begins with all of those.

        Each request covers little more time than a page is likely to, or the backend would go
        through all that is left for every page.
        """
        (start, end), span = times, self.longest_range
        # One more than is wanted, since the page's last record is put off.
        is_bulk = any(term.query.is_bulk for term in terms)
        size = self.bulk_page_size if is_bulk else self.page_size
        limit = most = min(wanted + 1, size) if wanted else size
        while start < end:
            window = (max(end - span, start), end) if newest else (start, min(start + span, end))
            try:
                page = sorted(self.page(terms, window, limit, newest), key=in_order, reverse=newest)
            except TooLarge:
                if limit == 1:
                    raise
                limit = max(limit // 4, 1)
                continue
            except TooLong as error:
                span = self.shorten_range(window, error)
                continue
            if len(page) < limit:
                rest = (start, window[0]) if newest else (window[1], end)
                span *= 4
            elif (edge := page[-1].time) == page[0].time:
                page = sorted(self.instant(terms, edge), key=in_order, reverse=newest)
                rest = (start, edge) if newest else (edge + 1, end)
            else:
                page = [entry for entry in page if entry.time != edge]
                rest = (start, edge + 1) if newest else (edge, end)
                span = span if is_bulk else 2 * abs(edge - page[0].time) + MILLISECOND
            yield Page(page, rest)
            (start, end), span = rest, min(span, self.longest_range)
            limit = min(limit + limit // 4 + 1, most)

    def shorten_range(self, refused: Range, error: TooLong) -> int:
        """Halves `longest_range`, for all later requests too."""
        if refused[1] - refused[0] < MINUTE:
            raise error
        self.longest_range = (refused[1] - refused[0]) // 2
        return self.longest_range


class PagedByCursor(Dialect):
    """A vendor's API, which allows few requests a minute, and so always gets full pages."""

    page_size = 1000
    disorder = 0  # Records that are at most this far apart in time may come in either order.
    poll_s: float  # Between two requests of `logs --follow`.

    @abstractmethod
    def request(
        self, terms: Sequence[Term], times: Range, arrivals: Sequence[Range], newest: bool, at: str
    ) -> tuple[list[Entry], str]:
        """The page at a cursor, which may be empty, and the next cursor or ""."""

    def pages(
        self,
        terms: Sequence[Term],
        times: Range,
        *,
        newest: bool = False,
        wanted: int = 0,
        arrivals: Sequence[Range] = (),
    ) -> Iterator[Page]:
        """With `arrivals`, only the records that reached the backend at those times."""
        (start, end), cursor = times, ""
        held: list[Entry] = []
        while start < end:
            found, cursor = self.request(terms, times, arrivals, newest, cursor)
            held += (entry for entry in found if start <= entry.time < end)
            held.sort(key=in_order, reverse=newest)
            if not cursor:
                start, end = (start, start) if newest else (end, end)
            elif held and newest:
                end = min(end, held[-1].time + self.disorder + 1)
            elif held:
                start = max(start, held[-1].time - self.disorder)
            yield Page([entry for entry in held if not start <= entry.time < end], (start, end))
            held = [entry for entry in held if start <= entry.time < end]


def in_order(entry: Entry) -> tuple[int, int]:
    return entry.time, entry.offset or 0


def parse_time(text: str) -> int:
    """RFC 3339, in UTC."""
    whole, _, fraction = text.removesuffix("Z").removesuffix("+00:00").partition(".")
    return _seconds(whole) * SECOND + int(fraction.ljust(9, "0"))


@lru_cache(maxsize=64)
def _seconds(text: str) -> int:
    return int(datetime.fromisoformat(text + "+00:00").timestamp())


def string(text: str) -> str:
    """A quoted string as Go reads it."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def literal(text: str) -> str:
    """A regular expression for exactly this text. RE2 refuses some of `re.escape`'s escapes."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def joined(operator: str, conditions: Iterable[str]) -> str:
    """Several get brackets, since the languages differ in which operator binds first."""
    unique = list(dict.fromkeys(conditions))
    return f"({operator.join(unique)})" if len(unique) > 1 else "".join(unique)


def any_of(alternatives: Sequence[list[str]], either: str, both: str) -> list[str]:
    """Conditions that all hold where all those of some alternative do."""
    if len(alternatives) == 1:
        return alternatives[0]
    if not all(alternatives):
        return []
    return [joined(either, (joined(both, each) for each in alternatives))]
