"""`raylog-otel failures`: which jobs had the same failure, whose they are, and on which nodes."""

import argparse
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping

from raylog_otel.cli import evidence, sources, terminal
from raylog_otel.cli.terminal import BOLD, CYAN, DIM, RED, YELLOW, Terminal, counted
from raylog_otel.diagnose.groups import FailureGroup
from raylog_otel.diagnose.job import Job, host_of
from raylog_otel.diagnose.suspects import Suspect
from raylog_otel.query import period as periods
from raylog_otel.query.period import Period
from raylog_otel.query.store import Query, Store
from raylog_otel.records import rfc3339
from raylog_otel.rules import failure_table
from raylog_otel.schema import Attr, Event

_EPILOG = """\
NEW marks a failure that no job had in the 7 days before --since.

examples:
  raylog-otel failures                                        from this node's files
  raylog-otel failures --session-dir head --session-dir worker
  raylog-otel failures --from http://victorialogs:9428 --since 12h

exit codes: 0 listed, 2 a wrong setting, 3 the records cannot be read"""

_MOST_NAMED, _LONGEST_NAME = 3, 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, _EPILOG, "only jobs that failed or waited since")
    sources.add_rules_argument(parser)


def run(args: argparse.Namespace) -> int:
    table = failure_table(sources.rules_file(args))

    def tell(store: Store) -> None:
        period = periods.read(store, table, args.since, args.cluster)
        if args.json:
            print(terminal.as_json(as_json(period, store.gaps())))
        elif period.jobs:
            print(*_lines(period, Terminal()), sep="\n")
        else:
            terminal.notice(f"found no jobs{_since(period)}")
        sources.tell_gaps(store)

    troubles = Query().where(Attr.EVENT, Event.JOB_FAILED, Event.JOB_WAITING)
    return sources.answer(args, tell, troubles)


def as_json(period: Period, gaps: list[str]) -> dict[str, object]:
    history = {"since": rfc3339(period.earlier_since), "jobs": len(period.earlier)}
    return {
        "since": rfc3339(period.since) if period.since else None,
        "jobs": len(period.jobs),
        "failed": sum(each.has_failed for each in period.jobs),
        "waiting": sum(each.has_waited for each in period.jobs),
        "groups": [_group_as_json(each, period) for each in period.groups],
        "suspect_nodes": list(map(suspect_as_json, period.suspects)),
        "silent": [sources.identity(each.job) for each in period.jobs if each.is_silent],
        "history": history if period.earlier else None,
        "missing": gaps,
    }


def _group_as_json(group: FailureGroup, period: Period) -> dict[str, object]:
    found = group.latest.diagnosis
    return {
        **evidence.verdict_as_json(found),
        "count": len(group.members),
        "new": group.is_new,
        "earlier": group.earlier,
        "first_seen": rfc3339(group.first_seen),
        "last_seen": rfc3339(group.last_seen),
        "owners": group.owners,
        "names": group.names,
        "nodes": [
            {"node_id": node_id, "host": host_of(period.node(node_id)) or None, "count": count}
            for node_id, count in group.node_ids.items()
        ],
        "example": sources.identity(group.latest.job),
        "jobs": [each.job.name for each in group.members],
        "advice": list(found.advice),
        "runbook": found.failure.runbook or None,
    }


def suspect_as_json(suspect: Suspect) -> dict[str, object]:
    return {
        "host": suspect.host or None,
        "node_ids": sorted(suspect.node_ids),
        "failed_here": len(suspect.failed_here),
        "runs_here": len(suspect.here),
        "failed_elsewhere": len(suspect.failed_elsewhere),
        "runs_elsewhere": len(suspect.elsewhere),
        "fingerprints": sorted({each.diagnosis.fingerprint for each in suspect.failed_here}),
        "jobs": [each.job.name for each in suspect.failed_here],
    }


def case_against(suspect: Suspect) -> str:
    passed = len(suspect.elsewhere) - len(suspect.failed_elsewhere)
    jobs = dict.fromkeys((e.job.given_name or e.job.entrypoint for e in suspect.here), 1)
    return (
        f"{len(suspect.failed_here):,} of {len(suspect.here):,} runs of {_listed(jobs)} failed "
        f"on it. Elsewhere, {passed:,} of {len(suspect.elsewhere):,} succeeded."
    )


def _lines(period: Period, screen: Terminal) -> Iterator[str]:
    yield from screen.wrap(_heading(period), BOLD)
    for suspect in period.suspects:
        yield ""
        yield from _suspect_lines(suspect, period, screen)
    if screen.width:
        for group in period.groups:
            yield ""
            yield from _group_lines(group, period, screen)
    elif period.groups:
        yield ""
        yield from _table(period, screen)
    if notes := list(_notes(period)):
        yield ""
        yield from (line for note in notes for line in screen.wrap(note, DIM))


def _heading(period: Period) -> str:
    failed = sum(each.has_failed for each in period.jobs)
    waited = sum(each.has_waited for each in period.jobs)
    jobs = counted(len(period.jobs), "job") + _since(period)
    if not period.groups:
        return f"{jobs}: none failed, and none waits."
    outcomes = ", ".join(
        f"{n:,} {word}" for n, word in ((failed, "failed"), (waited, "waited")) if n
    )
    new = sum(bool(each.is_new) for each in period.groups)
    groups = counted(len(period.groups), "group") + (f", {new:,} new" if period.earlier else "")
    return f"{jobs}: {outcomes}. {groups}."


def _since(period: Period) -> str:
    return f" since {terminal.clock(period.since)}" if period.since else ""


def _suspect_lines(suspect: Suspect, period: Period, screen: Terminal) -> Iterator[str]:
    node_id, *others = suspect.node_ids
    name, handle = (suspect.host,) * 2 if others else (period.node(node_id).place, node_id[:12])
    yield from screen.wrap(f"Suspect node {name}: {case_against(suspect)}", f"{BOLD};{YELLOW}")
    yield screen.paint(f"  raylog-otel why --node {shlex.quote(handle)}", CYAN)


def _group_lines(group: FailureGroup, period: Period, screen: Terminal) -> Iterator[str]:
    digits = len(f"{len(period.groups[0].members):,}")
    style = f"{BOLD};{RED if group.latest.has_failed else YELLOW}"
    lead = screen.paint(f"{len(group.members):>{digits},}x ", style)
    indent = " " * (digits + 2)
    if any(each.is_new for each in period.groups):
        lead += screen.paint("NEW ", f"{BOLD};{YELLOW}") if group.is_new else " " * 4
        indent += " " * 4
    first, *rest = screen.wrap(group.latest.diagnosis.summary, BOLD, indent, most_lines=2)
    yield lead + first.removeprefix(indent)
    yield from rest
    facts = (
        _listed(group.names),
        group.owners and f"by {_listed(group.owners)}",
        group.node_ids and f"on {_listed(_places(group, period))}",
        _times(group),
    )
    command = f"raylog-otel why {_handle(group.latest.job, period)}"
    parts = [*((f"{each};", "") for each in facts if each), (command, CYAN)]
    yield from screen.fill(parts, indent)


def _table(period: Period, screen: Terminal) -> Iterator[str]:
    """One line for each group, for a pipe."""
    rows = [("JOBS", "NEW", "FIRST SEEN", "LAST SEEN", "OWNERS", "NODES", "LOOK AT", "SUMMARY")]
    rows += [
        (
            str(len(each.members)),
            "NEW" if each.is_new else "-",
            terminal.clock(each.first_seen)[5:],
            terminal.clock(each.last_seen)[5:],
            _listed(each.owners) or "-",
            _listed(_places(each, period)) or "-",
            _handle(each.latest.job, period),
            each.latest.diagnosis.summary,
        )
        for each in period.groups
    ]
    kept = [row if period.earlier else (row[0], *row[2:]) for row in rows]
    return screen.table([[(cell, "") for cell in row] for row in kept])


def _notes(period: Period) -> Iterator[str]:
    if silent := Counter(each.job.name for each in period.jobs if each.is_silent):
        yield f"Still running, but silent for over 5 minutes: {_listed(silent)}."
    if not period.groups:
        return
    if period.earlier:
        jobs, since = counted(len(period.earlier), "job"), terminal.clock(period.earlier_since)
        yield f"A failure is new if it is not among the {jobs} from {since} to this period."
    elif period.since:
        yield "No job is on record in the 7 days before, so no failure is marked as new."
    else:
        yield "With --since, such as --since 12h, new failures are marked."


def _places(group: FailureGroup, period: Period) -> dict[str, int]:
    counts = Counter(name for member in group.members for name in period.places_of(member))
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))


def _listed(counts: Mapping[str, int]) -> str:
    shows_counts = len(counts) > 1 and max(counts.values()) > 1
    named = [
        terminal.shortened(name, _LONGEST_NAME) + f" ({count:,})" * shows_counts
        for name, count in counts.items()
    ]
    if len(named) > _MOST_NAMED + 1:
        return f"{', '.join(named[:_MOST_NAMED])} and {len(named) - _MOST_NAMED:,} more"
    return ", ".join(named)


def _times(group: FailureGroup) -> str:
    first, last = (terminal.clock(each)[5:-3] for each in (group.first_seen, group.last_seen))
    return first if first == last else f"{first} to {last.removeprefix(first[:6])}"


def _handle(job: Job, period: Period) -> str:
    """What `why` needs to find just this job."""
    namesakes = [e.job for e in (*period.earlier, *period.jobs) if e.job.name == job.name]
    scope = job.scope.session or job.scope.cluster
    return shlex.join([job.name, *(["--cluster", scope] if len(namesakes) > 1 else [])])
