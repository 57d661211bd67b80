"""`raylog-otel why`: the cause of a job's failure, its evidence, and what to try."""

import argparse
from collections.abc import Iterator

from raylog_otel import schema
from raylog_otel.cli import sources, terminal
from raylog_otel.cli.terminal import BOLD, CYAN, DIM, GREEN, RED, YELLOW, Terminal
from raylog_otel.diagnose.diagnosis import diagnose
from raylog_otel.diagnose.explanation import Diagnosis
from raylog_otel.diagnose.job import Job
from raylog_otel.knowledge.failures import cluster
from raylog_otel.query import job_records
from raylog_otel.query.catalog import Catalog
from raylog_otel.query.store import Query, Store
from raylog_otel.records import ERROR, rfc3339
from raylog_otel.rules import failure_table
from raylog_otel.schema import Attr, Cause, JobState, Tag

_EPILOG = f"""\
causes: {", ".join(schema.names(Cause))}

examples:
  raylog-otel why train-7                                     from this node's files
  raylog-otel why 02000000 --session-dir head --session-dir worker
  raylog-otel why train-7 --from http://victorialogs:9428 --json

exit codes: 0 answered, 1 no such job or several, 2 a wrong setting, 3 the records cannot be read"""

_LONGEST_LINE = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", type=sources.text, metavar="JOB", help="a submission id or job id")
    sources.add_arguments(parser, _EPILOG, "look no further back")
    sources.add_rules_argument(parser)


def run(args: argparse.Namespace) -> int:
    table = failure_table(sources.rules_file(args))

    def tell(store: Store) -> None:
        catalog = Catalog(store, args.since, args.cluster)
        job = catalog.find(args.job)
        records = job_records.read(store, catalog, [job], table, with_notes=True)[job]
        found = diagnose(records, table)
        if args.json:
            print(terminal.as_json(_as_json(job, found, store.gaps())))
        else:
            print(*_lines(job, found, Terminal()), sep="\n")
        sources.tell_gaps(store)

    return sources.answer(args, tell, sources.by_either_id(Query(min_severity=ERROR), args.job))


def _lines(job: Job, found: Diagnosis, screen: Terminal) -> Iterator[str]:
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
    if found.evidence:
        yield ""
    for entry, lines in found.evidence:
        when, where = screen.paint(terminal.clock(entry.time), DIM), screen.paint(entry.place, CYAN)
        yield f"  {when}  {where}  {screen.paint(entry.get(Attr.FILE), DIM)}".rstrip()
        yield from (f"    {screen.paint(terminal.shortened(e, _LONGEST_LINE))}" for e in lines)
    if found.notes:
        yield ""
        yield from (f"  {screen.paint(note)}" for note in found.notes)
    if found.advice:
        yield f"\n{screen.paint('What to try', BOLD)}"
        yield from (f"  - {screen.paint(advice)}" for advice in found.advice)


def _as_json(job: Job, found: Diagnosis, gaps: list[str]) -> dict[str, object]:
    return {
        "cause": found.cause,
        "kind": found.failure.kind,
        "summary": found.summary,
        "fingerprint": found.fingerprint or None,
        **sources.identity(job),
        "details": found.details,
        "evidence": [
            {
                "time": rfc3339(entry.time),
                "node_id": entry.get(Tag.NODE_ID) or None,
                "host": entry.get(Tag.POD) or entry.get(Tag.HOST) or None,
                "file": entry.get(Attr.FILE) or None,
                "text": "\n".join(lines),
            }
            for entry, lines in found.evidence
        ],
        "advice": list(found.advice),
        "runbook": found.failure.runbook or None,
        "notes": found.notes,
        "missing": gaps,
    }
