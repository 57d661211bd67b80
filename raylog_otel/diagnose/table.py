"""Finds the row of the table of failures that an error's text fits."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from string import Formatter
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick

from raylog_otel.knowledge.failures import FAILURES
from raylog_otel.knowledge.failures.devices import ABOUT_TPU, EVERYDAY_WORDS
from raylog_otel.knowledge.failures.row import Failure, Role
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.schema import Cause, Event

DEVICE_EVENTS = {Cause.TPU: Event.TPU_ERROR, Cause.GPU: Event.GPU_ERROR}

# A line with no level reports an error only with one of these, or as a device's own message.
_ERROR_WORDS = (
    "rror",
    "RROR",
    "xception",
    "ailed",
    "aught",
    "atal",
    "ATAL",
    "what():",
    "WARN",
    "Assertion",
    "panic",
)
_EVERYDAY_WORDS = re.compile("|".join(EVERYDAY_WORDS))
_LONGEST_TEXT, _MOST_HITS, _MOST_HITS_IN_A_LINE = 20_000, 200, 2
_BEFORE_A_MENTION = re.compile(
    r"(?i)\b(?:if|in case of|to avoid|to prevent|such as|for example)\b[^.:;,]{0,80}$"
    r"|^\W{0,4}(?:hint|tip|note)\b"
)
_QUOTED = re.compile(r"""(?<![\w'])b?'[^'\n]{0,1000}'(?!\w)|"[^"\n]{0,1000}\"""")
# One error often quotes another's message.
_BEFORE_A_MESSAGE = re.compile(
    r"""(?:Error|Exception)\(|(?i:\b(?:error|details|message|reason|msg))["']? ?[:=] ?$|: \($"""
)


class Match(NamedTuple):
    failure: Failure
    summary: str
    words: str  # The deciding ones.


class FailureTable:
    """The built-in rows, behind those of a site."""

    def __init__(self, site_rows: Sequence[Failure] = ()) -> None:
        self.rows = (*site_rows, *FAILURES)
        self._site_count = len(site_rows)
        numbers = defaultdict(list)
        for number, row in enumerate(self.rows):
            for pattern in row.patterns:
                numbers[pattern].append(number)
        self._numbers = list(numbers.values())
        self._finder = AhoCorasick(list(numbers))
        # One search for all patterns would take eight times as long as these few.
        bare = (
            pattern
            for row in self.rows
            if row.reason or row in site_rows
            for pattern in row.patterns
        )
        rest = [each for each in bare if not any(word in each for word in _ERROR_WORDS)]
        self.search = LiteralSearch(each.encode() for each in (*_ERROR_WORDS, *rest))

    def matches(self, message: str, *, is_native: bool = False) -> list[Match]:
        """The rows that fit, the best first. Words that are only mentioned do not count."""
        message = message[:_LONGEST_TEXT]
        if not (is_native or ABOUT_TPU.search(message)):
            message = _EVERYDAY_WORDS.sub("", message)
        lines: dict[int, str] = {}
        tries: Counter[tuple[int, int]] = Counter()
        hits = self._finder.find_matches_as_indexes(message, overlapping=True)
        for pattern, start, end in hits[:_MOST_HITS]:
            line_start = message.rfind("\n", 0, start) + 1
            tries[pattern, line_start] += 1
            if tries[pattern, line_start] > _MOST_HITS_IN_A_LINE:
                continue
            line = message[line_start:].partition("\n")[0]
            if not _is_mention(line, start - line_start, end - line_start):
                for number in self._numbers[pattern]:
                    # A harmless line further down says nothing of the error above it.
                    if not (line_start and self.rows[number].role is Role.HARMLESS):
                        lines.setdefault(number, line)
        return [
            _match(self.rows[number], message, lines[number])
            for number in sorted(lines, key=self._priority)
            if _has_its_conditions(self.rows[number], message)
        ]

    def is_sites(self, row: Failure) -> bool:
        return row in self.rows[: self._site_count]

    def is_harmless(self, message: str) -> bool:
        match = self.match(message)
        return match is not None and match.failure.role is Role.HARMLESS

    def has_pattern_in(self, text: str) -> bool:
        return bool(
            self._finder.find_matches_as_indexes(
                text[:_LONGEST_TEXT] + text[_LONGEST_TEXT:][-_LONGEST_TEXT:]
            )
        )

    def match(self, message: str, *, is_native: bool = False) -> Match | None:
        return next(iter(self.matches(message, is_native=is_native)), None)

    def device_failure(self, message: str, *, is_native: bool) -> Failure | None:
        """For the event, which goes by the table's order alone."""
        rows = [each.failure for each in self.matches(message, is_native=is_native)]
        if rows and rows[0].role is Role.HARMLESS:
            return None
        return min((each for each in rows if each.reason), key=self.rows.index, default=None)

    def _priority(self, number: int) -> tuple[bool, bool, bool, int]:
        role = self.rows[number].role
        return number >= self._site_count, role is not Role.HARMLESS, role is not Role.ROOT, number


def _is_mention(line: str, start: int, end: int) -> bool:
    """As in a hint, or in a row of data that an error quotes."""
    if _BEFORE_A_MENTION.search(line, 0, start):
        return True
    for quoted in _QUOTED.finditer(line):
        if quoted.start() < start and end < quoted.end():
            return not _BEFORE_A_MESSAGE.search(line, 0, quoted.start())
    return False


def _has_its_conditions(row: Failure, message: str) -> bool:
    has_needs = all(re.search(pattern, message) for pattern in row.needs)
    return has_needs and not any(text in message for text in row.unless)


def _match(row: Failure, message: str, line: str) -> Match:
    quoted = re.search(row.quote, message) if row.quote else None
    if not any(name for _, name, _, _ in Formatter().parse(row.summary)):
        words = quoted and (quoted.groupdict().get("words") or quoted[0])
        return Match(row, row.summary.format(), words or line.strip())
    if quoted is None:
        return Match(row, "", line.strip())
    groups = quoted.groupdict("")
    return Match(row, row.summary.format_map(groups), groups.get("words", ""))
