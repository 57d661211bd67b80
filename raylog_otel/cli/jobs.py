"""`raylog-otel jobs`: one row a job, and the time that went into their environments."""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase

from raylog_otel import schema
from raylog_otel.cli import evidence, job_rows, sources, terminal
from raylog_otel.cli.job_rows import Row
from raylog_otel.cli.terminal import BOLD, Terminal, counted, span
from raylog_otel.diagnose.diagnosis import diagnose
from raylog_otel.diagnose.history import History
from raylog_otel.diagnose.job import Job, JobRecords
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.query import job_records, setup_time
from raylog_otel.query.catalog import Catalog
from raylog_otel.query.setup_time import Environment
from raylog_otel.query.store import Query, Store
from raylog_otel.records import rfc3339
from raylog_otel.rules import failure_table
from raylog_otel.schema import Attr, Cause, Event, JobState, Tag

_EPILOG = """\
SILENT is the time since a running job's last output. SET-UP is how long the job waited for
environments. CACHE is `hit` if no node had to install one.

examples:
  raylog-otel jobs                                            from this node's files
  raylog-otel jobs --owner ana --state pending,running
  raylog-otel jobs --session-dir head --session-dir worker
  raylog-otel jobs --from http://loki:3100 --header 'X-Scope-OrgID: ml' --since 1d

exit codes: 0 listed, 2 a wrong setting, 3 the records cannot be read"""

_MOST_ENVIRONMENTS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, _EPILOG, "only jobs that ran or waited since")
    sources.add_rules_argument(parser)
    add = parser.add_argument_group("filters (repeat one for either value)").add_argument
    add("--owner", action="append", type=sources.text, help="in any letter case; * for any text")
    add("--name", action="append", type=sources.text, help="likewise; the id, if it has no name")
    for flag, group in (("--state", JobState), ("--cause", Cause)):
        choices = schema.names(group)
        add(flag, action="extend", type=_some_of(choices), help=", ".join(choices).lower())
    add("--node", action="append", type=sources.text, help="an id's start, a host, pod or `head`")


def run(args: argparse.Namespace) -> int:
    table = failure_table(sources.rules_file(args))
    is_filtered = any((args.owner, args.name, args.state, args.cause, args.node))

    def tell(store: Store) -> None:
        catalog = Catalog(store, args.since, args.cluster)
        every = catalog.jobs()
        jobs = [job for job in every if _fits(job, catalog, args)]
        records = job_records.read(store, catalog, jobs, table)
        rows = [_row(records.pop(job), table) for job in jobs]
        rows = [row for row in rows if not args.cause or row.diagnosis.cause in args.cause]
        jobs = [row.job for row in rows]
        own_setups = {id(each): each for job in jobs for each in job.setups}
        setups = list(own_setups.values()) if is_filtered else catalog.setups
        environments = setup_time.environments(jobs, setups)
        if args.json:
            print(terminal.as_json(_as_json(rows, environments, store.gaps())))
        elif rows:
            screen = Terminal()
            lines = job_rows.lines(rows, screen, time.time_ns())
            print(*lines, "", *_summary(rows, environments, screen), sep="\n")
        else:
            terminal.notice(
                f"the filters keep none of {counted(len(every), 'job')}"
                if every
                else "found no jobs"
            )
        sources.tell_gaps(store)

    ends = Event.JOB_STARTED, Event.JOB_FINISHED, Event.JOB_FAILED
    return sources.answer(args, tell, Query().where(Attr.EVENT, *ends))


def _some_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    by_lower = {each.lower(): each for each in choices}

    def read(typed: str) -> list[str]:
        words = [word.strip().lower() for word in typed.split(",")]
        if wrong := [word for word in words if word not in by_lower]:
            raise argparse.ArgumentTypeError(f"{wrong[0]!r} is not one of {', '.join(by_lower)}")
        return [by_lower[word] for word in words]

    return read


def _fits(job: Job, catalog: Catalog, args: argparse.Namespace) -> bool:
    """By all that is known before a diagnosis, so that none is read for a job left out."""
    nodes = (
        catalog.nodes[each].fields if each in catalog.nodes else {Tag.NODE_ID: each}
        for each in job.node_ids
    )
    return (
        (not args.owner or _is_like(job.owner, args.owner))
        and (not args.name or _is_like(job.given_name or job.name, args.name))
        and (not args.state or job.state in args.state)
        and (not args.node or any(Query().on_nodes(args.node).fits_fields(0, e) for e in nodes))
    )


def _is_like(value: str, patterns: Sequence[str]) -> bool:
    """Only `*` and `?` are special, since names often have brackets."""
    folded = (each.casefold().replace("[", "[[]") for each in patterns)
    return bool(value) and any(fnmatchcase(value.casefold(), each) for each in folded)


def _row(records: JobRecords, table: FailureTable) -> Row:
    job = records.job
    last_output = History(records, table).last_output_time if job.is_active else 0
    setup = setup_time.waited_s(job), setup_time.was_cached(job)
    return Row(job, diagnose(records, table), *setup, last_output)


def _summary(rows: list[Row], environments: list[Environment], screen: Terminal) -> Iterator[str]:
    states = Counter(row.job.state.lower() for row in rows)
    listed = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    yield screen.paint(f"{counted(len(rows), 'job')}: {listed}.")
    waited_s, hits, misses = _totals(rows)
    if not hits + misses:
        return
    yield (
        f"They waited {span(waited_s)} for set-up. {hits:,} of {counted(hits + misses, 'job')} "
        "with packages found them installed."
    )
    headings = ("ENVIRONMENT", "JOBS", "INSTALLS", "FAILED", "INSTALL TIME")
    cells = [
        (each.hash[:12], each.jobs, each.installs, each.failed_installs, span(each.install_s))
        for each in environments[:_MOST_ENVIRONMENTS]
    ]
    yield ""
    yield from screen.table(
        [[(each, BOLD) for each in headings], *([(str(c), "") for c in row] for row in cells)]
    )
    if rest := environments[_MOST_ENVIRONMENTS:]:
        yield f"and {len(rest):,} more, which took {span(sum(each.install_s for each in rest))}"


def _totals(rows: list[Row]) -> tuple[float, int, int]:
    caches = Counter(row.cache_hit for row in rows)
    return round(sum(row.setup_s or 0 for row in rows), 3), caches[True], caches[False]


def _as_json(rows: list[Row], environments: list[Environment], gaps: list[str]) -> object:
    waited_s, hits, misses = _totals(rows)
    return {
        "jobs": [
            {
                **sources.identity(row.job),
                "duration_s": row.job.duration_s,
                "last_output": rfc3339(row.last_output) if row.last_output else None,
                "nodes": sorted(row.job.node_ids),
                "setup_s": row.setup_s,
                "cache_hit": row.cache_hit,
                **evidence.verdict_as_json(row.diagnosis),
            }
            for row in rows
        ],
        "setup": {
            "waited_s": waited_s,
            "cache_hits": hits,
            "cache_misses": misses,
            "environments": list(map(asdict, environments)),
        },
        "missing": gaps,
    }
