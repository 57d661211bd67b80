"""`raylog-otel why`: the cause of a job's failure, its evidence, what changed, and what to try."""

import argparse
from collections.abc import Iterator

from raylog_otel import schema
from raylog_otel.cli import changes, evidence, sources, terminal, why_node
from raylog_otel.cli.terminal import BOLD, GREEN, RED, YELLOW, Terminal
from raylog_otel.config import SettingError
from raylog_otel.diagnose.explanation import Diagnosis
from raylog_otel.diagnose.job import Job
from raylog_otel.knowledge.failures import cluster
from raylog_otel.query.answer import Answer, Question, answer
from raylog_otel.query.catalog import NoSuchJob
from raylog_otel.query.runs import NoSuchRun
from raylog_otel.query.store import Query, Store
from raylog_otel.records import ERROR
from raylog_otel.rules import failure_table
from raylog_otel.schema import Cause, JobState

_EPILOG = f"""\
causes: {", ".join(schema.names(Cause))}

examples:
  raylog-otel why train-7                                     from this node's files
  raylog-otel why train-7 --against train-5                   what differs from that run
  raylog-otel why --node gpu-3                                what became of a node
  raylog-otel why 02000000 --session-dir head --session-dir worker
  raylog-otel why train-7 --from http://victorialogs:9428 --json

exit codes: 0 answered, 1 no match or several, 2 a wrong setting, 3 the records cannot be read"""

_LONGEST_LINE = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("job", nargs="?", type=sources.text, metavar="JOB", help="a submission id or job id")
    add("--node", type=sources.text, metavar="NAME", help="a node's id or its start, a host or pod")
    add_against_arguments(parser)
    sources.add_arguments(parser, _EPILOG, "look no further back")
    sources.add_rules_argument(parser)


def add_against_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--against",
        type=sources.text,
        metavar="JOB",
        help="the run to compare with (default: the same job's last good run)",
    )
    parser.add_argument(
        NoSuchRun.flag, type=sources.text, metavar="NAME", help="that run's cluster or session"
    )


def question(args: argparse.Namespace) -> Question:
    if args.against_cluster and not args.against:
        raise SettingError(f"{NoSuchRun.flag} needs --against JOB")
    against = args.against or "", args.against_cluster or ""
    return Question(args.job, args.since, args.cluster, *against)


def run(args: argparse.Namespace) -> int:
    table, asked = failure_table(sources.rules_file(args)), question(args)
    if args.node and args.against:
        raise SettingError("--against compares two jobs, so give a JOB in place of --node")
    if args.node:
        return why_node.run(args, table)

    def tell(store: Store) -> None:
        try:
            found = answer(store, asked, table)
        except NoSuchJob as error:
            if error.ambiguous or args.against or not why_node.tell_if_node(store, args, table):
                raise
            return
        if args.json:
            print(terminal.as_json(as_json(found, store.gaps())))
        else:
            print(*_lines(found, Terminal()), sep="\n")
        sources.tell_gaps(store)

    return sources.answer(args, tell, sources.by_either_id(Query(min_severity=ERROR), args.job))


def _lines(whole: Answer, screen: Terminal) -> Iterator[str]:
    job, found = whole.job, whole.diagnosis
    if found.cause == Cause.NONE:
        is_well = found.failure is cluster.NONE
        outcome, colour = "has not failed", GREEN if is_well else YELLOW
    elif job.state == JobState.FAILED or found.cause != Cause.UNKNOWN:
        outcome, colour = f"failed ({found.cause})", RED
    else:
        outcome, colour = "has no known outcome", YELLOW
    summary = terminal.shortened(found.summary, _LONGEST_LINE)
    heading = screen.paint(f"{job.title} {outcome}:", f"{BOLD};{colour}")
    yield f"{heading} {screen.paint(summary, BOLD)}"
    if whole.changes:
        yield from changes.headline(whole.changes, screen)
    if found.evidence:
        yield ""
    yield from evidence.lines(found.evidence, screen)
    if found.notes:
        yield ""
        yield from (f"  {screen.paint(note)}" for note in found.notes)
    if whole.changes:
        yield from changes.section(job, whole.changes, screen)
    if found.advice:
        yield f"\n{screen.paint('What to try', BOLD)}"
        yield from (f"  - {screen.paint(advice)}" for advice in found.advice)


def as_json(found: Answer, gaps: list[str]) -> dict[str, object]:
    return {
        **diagnosis_as_json(found.job, found.diagnosis),
        "changes": found.changes and changes.as_json(found.changes),
        "missing": gaps,
    }


def diagnosis_as_json(job: Job, found: Diagnosis) -> dict[str, object]:
    return {
        **evidence.verdict_as_json(found),
        **sources.identity(job),
        "details": found.details,
        "evidence": evidence.as_json(found.evidence),
        "advice": list(found.advice),
        "runbook": found.failure.runbook or None,
        "notes": found.notes,
    }
