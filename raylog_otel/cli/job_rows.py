"""Lays out the rows of `jobs` to fit the terminal."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from raylog_otel.cli import terminal
from raylog_otel.cli.terminal import BOLD, DIM, GREEN, RED, YELLOW, Terminal, plain, shortened, span
from raylog_otel.diagnose.explanation import Diagnosis
from raylog_otel.diagnose.job import Job
from raylog_otel.records import SECOND
from raylog_otel.schema import Cause, JobState

Cells = dict[str, tuple[str, str]]  # A text and its style, by heading.

_COLOURS = {
    JobState.SUCCEEDED: GREEN,
    JobState.FAILED: RED,
    JobState.RUNNING: YELLOW,
    JobState.PENDING: YELLOW,
}
_NONE, _GAP = "-", "  "
_ONLY_IF_FILLED = ("NAME", "OWNER", "SILENT")
# Where the columns are too wide, these go to a line below their row, one after the other.
_MOVABLE = ("CAUSE", "CLUSTER", "CACHE", "SET-UP", "NODES", "JOB", "STARTED", "OWNER", "NAME")
_WIDEST = {"NAME": 24, "OWNER": 16}
_LEAST_SUMMARY, _LONGEST_SUMMARY = 50, 100


@dataclass(frozen=True, slots=True)
class Row:
    job: Job
    diagnosis: Diagnosis
    setup_s: float | None
    cache_hit: bool | None
    last_output: int  # Of a job that has not ended, or 0.


def lines(rows: Sequence[Row], screen: Terminal, now: int) -> Iterator[str]:
    """A pipe gets one line for each job, unless COLUMNS is set."""
    width = screen.width or sys.maxsize
    table = [_cells(row, now) for row in rows]
    unused = {name for name in _ONLY_IF_FILLED if all(each[name][0] == _NONE for each in table)}
    unused |= {"CLUSTER"} if len({row.job.scope for row in rows}) == 1 else set()
    for name, widest in _WIDEST.items() if screen.width else ():
        for cells in table:
            cells[name] = shortened(cells[name][0], widest), cells[name][1]
    widths = {
        name: max(len(name), *(len(plain(each[name][0])) for each in table)) + len(_GAP)
        for name in table[0]
        if name not in unused
    }
    room = min(width - sum(widths.values()), _LONGEST_SUMMARY)
    if room >= _LEAST_SUMMARY:
        for cells, row in zip(table, rows, strict=True):
            cells["SUMMARY"] = shortened(_summary(row), room), ""
        yield from _columns(table, [*widths, "SUMMARY"], screen)
        return
    kept = dict(widths)
    for name in _MOVABLE:
        if name == "CAUSE" or sum(kept.values()) - len(_GAP) > width:
            kept.pop(name, None)
    moved = [name for name in widths if name not in kept and name != "CAUSE"]
    heading, *printed = _columns(table, list(kept), screen)
    yield heading
    for line, cells, row in zip(printed, table, rows, strict=True):
        yield line
        yield from _below(cells, moved, _summary(row), screen, max(width - len(_GAP), 20))


def _columns(table: list[Cells], headings: list[str], screen: Terminal) -> Iterator[str]:
    rows = [[cells[name] for name in headings] for cells in table]
    return screen.table([[(name, BOLD) for name in headings], *rows])


def _below(
    cells: Cells, moved: list[str], summary: str, screen: Terminal, room: int
) -> Iterator[str]:
    facts = [f"{name.lower()} {cells[name][0]}" for name in moved if cells[name][0] != _NONE]
    while facts:
        line = facts.pop(0)
        while facts and len(plain(f"{line}, {facts[0]}")) <= room:
            line += f", {facts.pop(0)}"
        yield _GAP + screen.paint(shortened(plain(line), room), DIM)
    cause, style = cells["CAUSE"]
    lead = "" if cause == _NONE else cause + _GAP
    if lead or summary:
        rest = screen.paint(shortened(plain(summary), room - len(lead)))
        yield (_GAP + (lead and screen.paint(lead, style)) + rest).rstrip()


def _summary(row: Row) -> str:
    return row.diagnosis.summary if row.diagnosis.fingerprint else ""


def _cells(row: Row, now: int) -> Cells:
    job, duration_s, silent_s = row.job, row.job.duration_s, None
    if job.is_active and job.started:
        duration_s = max(now - job.started, 0) / SECOND
        if job.state == JobState.RUNNING:
            silent_s = max(now - max(row.last_output, job.started), 0) / SECOND
    has_failed = job.state == JobState.FAILED
    is_blamed = has_failed or row.diagnosis.cause not in (Cause.NONE, Cause.UNKNOWN)
    return {
        "SUBMISSION": (job.submission_id or _NONE, ""),
        "JOB": (job.job_id or _NONE, DIM),
        "NAME": (job.given_name or _NONE, ""),
        "OWNER": (job.owner or _NONE, ""),
        "STATE": (job.state, _COLOURS.get(job.state, "")),
        "STARTED": (terminal.clock(job.started)[5:] if job.started else _NONE, DIM),
        "DURATION": (span(duration_s), ""),
        "SILENT": (span(silent_s), ""),
        "NODES": (str(len(job.node_ids) or _NONE), ""),
        "SET-UP": (span(row.setup_s), ""),
        "CACHE": ({True: "hit", False: "miss", None: _NONE}[row.cache_hit], ""),
        "CAUSE": (row.diagnosis.cause, RED) if is_blamed else (_NONE, ""),
        "CLUSTER": (str(job.scope) or _NONE, DIM),
    }
