"""A run's warnings, with those that differ only in their variable parts taken for one."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from raylog_otel.diagnose.job import Job
from raylog_otel.diagnose.output import first_line
from raylog_otel.records import ERROR, WARN, Entry
from raylog_otel.schema import Attr, Origin, Source, Tag

_COMPARED_CHARACTERS = 500
_TOKEN = re.compile(r"""[^\s=:,;()\[\]{}<>'"`]+""")
# Numbers, ids, times, addresses and paths; and the words that go with a number's size, or a date.
_VARIABLE = re.compile(
    r".*[\d/].*|[a-f]{6,}|raysubmit_.*|(?:[KMGTP]i?B|B|bytes|[mnµ]?s|-?nan|-?inf)\.?"
    r"|Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
)


@dataclass(slots=True)
class WarningLine:
    first: Entry
    constant_parts: list[str]
    count: int = 0

    @property
    def text(self) -> str:
        return first_line(self.first)


def distinct(job: Job, entries: Iterable[Entry]) -> dict[str, WarningLine]:
    """By their constant words, in the order in which each was first printed."""
    found: dict[str, WarningLine] = {}
    for entry in filter(_is_warning, entries):
        names = {job.name, entry.get(Tag.HOST), entry.get(Tag.POD), entry.get(Attr.REPLICA)}
        parts = _constant_parts(first_line(entry)[:_COMPARED_CHARACTERS], names)
        # Without a plural's ending, which goes by a number.
        words = (each.removesuffix("s") for each in re.findall(r"\w+", " ".join(parts)))
        if key := " ".join(words):
            found.setdefault(key, WarningLine(entry, parts)).count += 1
    return found


def _is_warning(entry: Entry) -> bool:
    """Ray's own count only where it tells the driver. The rest are mostly about a process's end."""
    is_told = entry.get(Attr.ORIGIN) != Origin.RAY or entry.get(Attr.SOURCE) == Source.DRIVER
    return WARN <= entry.severity < ERROR and is_told


def _constant_parts(line: str, names: set[str]) -> list[str]:
    def is_variable(token: str) -> bool:
        return token.rstrip(".") in names or bool(_VARIABLE.fullmatch(token))

    return _TOKEN.sub(lambda token: "\n" if is_variable(token[0]) else token[0], line).split("\n")
