"""How `why` shows what changed since another run."""

from collections.abc import Iterator
from itertools import groupby, takewhile
from operator import attrgetter, eq

from raylog_otel.cli import sources, terminal
from raylog_otel.cli.terminal import BOLD, DIM, YELLOW, Terminal
from raylog_otel.diagnose.changes import Changes, Difference
from raylog_otel.diagnose.job import Job
from raylog_otel.records import rfc3339
from raylog_otel.schema import Attr, Tag

_MOST_OF_A_TOPIC, _MOST_WARNINGS = 10, 5
_LONGEST_VALUE, _LONGEST_WARNING = 120, 200
_WIDEST_PAIR = 80
_LABEL_WIDTH = 13


def headline(changes: Changes, screen: Terminal) -> Iterator[str]:
    if changes.summary:
        lead = screen.paint(f"Changed since {changes.against.name}:", f"{BOLD};{YELLOW}")
        yield f"{lead} {screen.paint(changes.summary)}"


def section(job: Job, changes: Changes, screen: Terminal) -> Iterator[str]:
    title = screen.paint(f"What changed since {changes.against.name}", BOLD)
    yield f"\n{title} {screen.paint(f'({_about(changes, job)})', DIM)}"
    for topic, differences in groupby(changes.differences, attrgetter("topic")):
        rows = list(map(_difference, differences))
        yield from _labelled(topic, rows, _MOST_OF_A_TOPIC, screen)
    warnings = [
        [
            terminal.shortened(each.text, _LONGEST_WARNING)
            + f" ({each.count:,} times)" * (each.count > 1)
        ]
        for each in changes.warnings
    ]
    yield from _labelled("warnings", warnings, _MOST_WARNINGS, screen)
    if not changes.summary:
        yield "  Nothing that the logs show."
    yield from (f"  {screen.paint(note, DIM)}" for note in changes.notes)


def as_json(changes: Changes) -> dict[str, object]:
    return {
        "against": sources.identity(changes.against),
        "is_last_good_run": changes.is_last_good_run,
        "summary": changes.summary,
        "differences": [
            {key: value or None for key, value in each._asdict().items()}
            for each in changes.differences
        ],
        "warnings": [
            {
                "text": each.text,
                "count": each.count,
                "time": rfc3339(each.first.time),
                "node_id": each.first.get(Tag.NODE_ID) or None,
                "file": each.first.get(Attr.FILE) or None,
            }
            for each in changes.warnings
        ],
        "notes": list(changes.notes),
    }


def _about(changes: Changes, job: Job) -> str:
    other = changes.against
    what = "the last good run" if changes.is_last_good_run else other.state
    time, event = (other.ended, "ended") if other.ended else (other.started, "began")
    when = f"{event} {terminal.clock(time)}" if time else ""
    is_elsewhere = other.scope.cluster != job.scope.cluster
    where = (other.scope.cluster if is_elsewhere else "") or other.scope.session
    return ", ".join(filter(None, (what, when, f"in {where}" * (other.scope != job.scope))))


def _difference(each: Difference) -> list[str]:
    """Long values stand one above the other, from a little before where they part."""
    if len(each.before + each.after) <= _WIDEST_PAIR or not (each.before and each.after):
        return [terminal.shortened(str(each), 2 * _LONGEST_VALUE)]
    values = each.before, each.after
    if max(map(len, values)) > _LONGEST_VALUE:
        alike = sum(1 for _ in takewhile(bool, map(eq, *values)))
        start = max(alike - _LONGEST_VALUE // 3, 0)
        values = "…" * bool(start) + each.before[start:], "…" * bool(start) + each.after[start:]
    was, now = (terminal.shortened(value, _LONGEST_VALUE) for value in values)
    name, remark = f"{each.name} " * bool(each.name), f" ({each.remark})" * bool(each.remark)
    return [f"{name}was {was}", f"{' ' * len(name)}now {now}{remark}"]


def _labelled(label: str, rows: list[list[str]], most: int, screen: Terminal) -> Iterator[str]:
    lines = [line for row in rows[:most] for line in row]
    if len(rows) > most:
        lines.append(f"and {len(rows) - most:,} more, which --json lists")
    for number, line in enumerate(lines):
        margin = ("" if number else label).ljust(_LABEL_WIDTH)
        yield f"  {screen.paint(margin, DIM)}{screen.paint(line)}"
