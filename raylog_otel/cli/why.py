"""`raylog-otel why`: the cause of a job's failure, its evidence, and what to try."""

import argparse
from collections.abc import Iterator

from raylog_otel import schema
from raylog_otel.cli import sources, terminal
from raylog_otel.cli.terminal import BOLD, CYAN, DIM, GREEN, RED, YELLOW, Terminal
from raylog_otel.diagnose.diagnosis import Diagnosis, diagnose
from raylog_otel.diagnose.explanation import Explanation, explain
from raylog_otel.query.catalog import Catalog
from raylog_otel.query.store import Query, Store
from raylog_otel.records import ERROR, rfc3339
from raylog_otel.schema import Attr, Cause, JobState, Tag

_EPILOG = f"""\
causes: {", ".join(schema.names(Cause))}

examples:
  raylog-otel why train-7                                     from this node's files
  raylog-otel why 02000000 --session-dir head --session-dir worker
  raylog-otel why train-7 --from http://victorialogs:9428 --json

exit codes: 0 answered, 1 no such job or several, 2 a wrong flag, 3 the records cannot be read"""

_LONGEST_LINE = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", type=sources.text, metavar="JOB", help="a submission id or job id")
    sources.add_arguments(parser, _EPILOG, "look no further back")


def run(args: argparse.Namespace) -> int:
    def tell(store: Store) -> None:
        catalog = Catalog(store, args.since, args.cluster)
        job = catalog.find(args.job)
        found = diagnose(catalog.records_of([job])[job])
        told = explain(found)
        if args.json:
            print(terminal.as_json(_as_json(found, told, store.gaps())))
        else:
            print(*_lines(found, told, Terminal()), sep="\n")
        sources.tell_gaps(store)

    return sources.answer(args, tell, sources.by_either_id(Query(min_severity=ERROR), args.job))


def _lines(found: Diagnosis, told: Explanation, screen: Terminal) -> Iterator[str]:
    if found.cause == Cause.NONE:
        outcome, colour = "has not failed", GREEN
    elif found.job.state == JobState.FAILED or found.root:
        outcome, colour = f"failed ({found.cause})", RED
    else:
        outcome, colour = "has no known outcome", YELLOW
    summary = terminal.shortened(told.summary, _LONGEST_LINE)
    heading = screen.paint(f"{found.job.name} {outcome}:", f"{BOLD};{colour}")
    yield f"{heading} {screen.paint(summary, BOLD)}"
    if told.evidence:
        yield ""
    for entry, lines in told.evidence:
        when, where = screen.paint(terminal.clock(entry.time), DIM), screen.paint(entry.place, CYAN)
        yield f"  {when}  {where}  {screen.paint(entry.get(Attr.FILE), DIM)}".rstrip()
        yield from (f"    {screen.paint(terminal.shortened(e, _LONGEST_LINE))}" for e in lines)
    if told.notes:
        yield ""
        yield from (f"  {screen.paint(note)}" for note in told.notes)
    if told.advice:
        yield f"\n{screen.paint('What to try', BOLD)}"
        yield from (f"  - {screen.paint(advice)}" for advice in told.advice)


def _as_json(found: Diagnosis, told: Explanation, gaps: list[str]) -> dict[str, object]:
    return {
        "cause": found.cause,
        "summary": told.summary,
        **sources.identity(found.job),
        "details": told.details,
        "evidence": [
            {
                "time": rfc3339(entry.time),
                "node_id": entry.get(Tag.NODE_ID) or None,
                "host": entry.get(Tag.POD) or entry.get(Tag.HOST) or None,
                "file": entry.get(Attr.FILE) or None,
                "text": "\n".join(lines),
            }
            for entry, lines in told.evidence
        ],
        "advice": list(told.advice),
        "notes": told.notes,
        "missing": gaps,
    }
