"""`raylog-otel why --node`: what became of a node, and which jobs that hit."""

import argparse
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from raylog_otel.cli import evidence, failures, sources, terminal
from raylog_otel.cli.terminal import BOLD, GREEN, RED, YELLOW, Terminal, counted
from raylog_otel.diagnose.groups import DiagnosedJob
from raylog_otel.diagnose.job import host_of
from raylog_otel.diagnose.node_fate import Fate
from raylog_otel.diagnose.suspects import Suspect
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.query import nodes
from raylog_otel.query.nodes import NodeAnswer, NoSuchNode
from raylog_otel.query.store import Query, Store
from raylog_otel.records import ERROR, Entry, rfc3339
from raylog_otel.schema import NodeState, Tag

_ID = re.compile(r"(?i)(?:.+/)?[0-9a-f]{6,56}")  # Also as `why` prints it, after its host.
_COLOURS = {
    **dict.fromkeys((NodeState.RUNNING, NodeState.STOPPED, NodeState.DRAINED), GREEN),
    **dict.fromkeys((NodeState.DIED, NodeState.START_FAILED), RED),
}
_MOST_JOBS, _MOST_CHOICES = 10, 20


def run(args: argparse.Namespace, table: FailureTable) -> int:
    code = 0

    def tell(store: Store) -> None:
        nonlocal code
        try:
            _tell(store, args.node, args, table)
        except NoSuchNode as error:
            _offer(error, args)
            sources.tell_gaps(store)
            code = sources.NO_SUCH_JOB

    return sources.answer(args, tell, Query(min_severity=ERROR).on_nodes([args.node])) or code


def tell_if_node(store: Store, args: argparse.Namespace, table: FailureTable) -> bool:
    """For a JOB that is no job, and may be a node's id from an alert."""
    if not _ID.fullmatch(args.job):
        return False
    try:
        _tell(store, args.job, args, table)
    except NoSuchNode:
        return False
    return True


def _tell(store: Store, name: str, args: argparse.Namespace, table: FailureTable) -> None:
    found = nodes.answer(store, name, table, args.since, args.cluster)
    if args.json:
        print(terminal.as_json(_as_json(found, store.gaps())))
    else:
        print(*_lines(found, Terminal()), sep="\n")
    sources.tell_gaps(store)


def _lines(found: NodeAnswer, screen: Terminal) -> Iterator[str]:
    fate, node = found.fate, found.fate.records
    title = f"{'head ' * node.is_head}node {node.last.place} {fate.summary}"
    yield from screen.wrap(title, f"{BOLD};{_COLOURS.get(fate.state, YELLOW)}")
    if found.suspect:
        case = f"It is suspect: {failures.case_against(found.suspect)}"
        yield from screen.wrap(case, f"{BOLD};{YELLOW}")
    if fate.evidence:
        yield ""
        yield from evidence.lines(fate.evidence, screen)
    started = f"It had started at {terminal.clock(node.started)}."
    earlier = [
        f"Earlier on this host, node {each.records.node_id[:12]} {each.summary}"
        + (f" ({terminal.clock(each.ended)})." if each.ended else ".")
        for each in found.earlier
    ]
    if notes := [*[started] * bool(node.started and node.node_id), *fate.notes, *earlier]:
        yield ""
        yield from (f"  {screen.paint(note)}" for note in notes)
    yield from _jobs("Jobs that it hit", found.hit, screen)
    failed = [each for each in found.others if each.has_failed]
    yield from _jobs(
        f"{'Other j' if found.hit else 'J'}obs that ran on it and failed", failed, screen
    )
    if node.node_id:
        yield ""
        yield from screen.wrap(_totals(found))
    yield f"\n{screen.paint('What to try', BOLD)}"
    yield from (f"  - {screen.paint(each)}" for each in _advice(fate, found.suspect))


def _jobs(heading: str, runs: Sequence[DiagnosedJob], screen: Terminal) -> Iterator[str]:
    if runs:
        yield f"\n{screen.paint(heading, BOLD)}"
    if len(runs) > _MOST_JOBS:
        yield f"  {len(runs) - _MOST_JOBS:,} earlier ones, which --json lists, and:"
    for run in runs[-_MOST_JOBS:]:
        outcome = f" failed ({run.diagnosis.cause})" if run.has_failed else ""
        text = f"{run.job.title}{outcome}: {run.diagnosis.summary}"
        yield from screen.wrap(text, indent="  ", most_lines=1)


def _totals(found: NodeAnswer) -> str:
    runs = [*found.hit, *found.others]
    if not runs:
        return "No record shows a job on it."
    states = Counter("failed" if each.has_failed else each.job.state.lower() for each in runs)
    listed = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    none_hit = " Its end hit none of them." * bool(found.fate.ended and not found.hit)
    return f"{counted(len(runs), 'job')} ran on it: {listed}.{none_hit}"


def _advice(fate: Fate, suspect: Suspect | None) -> list[str]:
    own = suspect.failed_here[-1].diagnosis.failure.advice[:1] if suspect else ()
    away = ["Keep jobs off this node until you know why they fail on it."] * bool(suspect)
    name = fate.records.node_id[:12] or host_of(fate.records.last)
    lines = f"Its last lines: raylog-otel logs --node {shlex.quote(name)} --tail 200"
    return list(dict.fromkeys([*away, *own, *fate.advice, lines]))


def _as_json(found: NodeAnswer, gaps: list[str]) -> dict[str, object]:
    return {
        **_fate_as_json(found.fate),
        "advice": _advice(found.fate, found.suspect),
        "suspect": found.suspect and failures.suspect_as_json(found.suspect),
        "jobs": [_job_as_json(each) for each in found.hit],
        "other_jobs": [_job_as_json(each) for each in found.others],
        "earlier_nodes": list(map(_fate_as_json, found.earlier)),
        "missing": gaps,
    }


def _fate_as_json(fate: Fate) -> dict[str, object]:
    node = fate.records
    times = {"started": node.started, "ended": fate.ended, "last_seen": node.last.time}
    return {
        **_identity(node.last),
        "state": fate.state,
        "summary": fate.summary,
        **{key: rfc3339(time) if time else None for key, time in times.items()},
        "evidence": evidence.as_json(fate.evidence),
        "notes": fate.notes,
    }


def _job_as_json(run: DiagnosedJob) -> dict[str, object]:
    return {**sources.identity(run.job), **evidence.verdict_as_json(run.diagnosis)}


def _identity(node: Entry) -> dict[str, object]:
    return {
        "node_id": node.get(Tag.NODE_ID) or None,
        "host": host_of(node) or None,
        "role": node.get(Tag.ROLE) or None,
        "cluster": node.get(Tag.CLUSTER) or None,
        "session": node.get(Tag.SESSION) or None,
    }


def _offer(error: NoSuchNode, args: argparse.Namespace) -> None:
    if args.json:
        kind = "ambiguous_node" if error.ambiguous else "unknown_node"
        print(terminal.as_json({"error": kind, "choices": list(map(_identity, error.choices))}))
    since = " with records since then" * bool(args.since and not error.ambiguous)
    terminal.notice(f"{error}{since}{'; try one of these' * bool(error.choices)}")
    for node in error.choices[-_MOST_CHOICES:]:
        about = ", ".join(filter(None, map(node.get, (Tag.ROLE, Tag.CLUSTER, Tag.SESSION))))
        name = node.get(Tag.NODE_ID)[:12] or host_of(node)
        terminal.notice(f"  --node {name}  {host_of(node)}" + f"  ({about})" * bool(about))
