"""`raylog-otel jobs`: one row a job, and the time that went into their environments."""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from raylog_otel.cli import sources, terminal
from raylog_otel.cli.terminal import BOLD, DIM, GREEN, RED, YELLOW, Terminal, counted, span
from raylog_otel.diagnose.diagnosis import diagnose
from raylog_otel.diagnose.explanation import Diagnosis
from raylog_otel.diagnose.job import Job
from raylog_otel.query import job_records, setup_time
from raylog_otel.query.catalog import Catalog
from raylog_otel.query.setup_time import Environment
from raylog_otel.query.store import Query, Store
from raylog_otel.rules import failure_table
from raylog_otel.schema import Attr, Cause, Event, JobState

_EPILOG = """\
SET-UP is how long the job waited for environments. CACHE is `hit` if no node had to install one.

examples:
  raylog-otel jobs                                            from this node's files
  raylog-otel jobs --session-dir head --session-dir worker
  raylog-otel jobs --from http://loki:3100 --header 'X-Scope-OrgID: ml' --since 1d

exit codes: 0 listed, 2 a wrong setting, 3 the records cannot be read"""

_HEADINGS = (
    "SUBMISSION",
    "JOB",
    "STATE",
    "STARTED",
    "DURATION",
    "NODES",
    "SET-UP",
    "CACHE",
    "CAUSE",
)
_COLOURS = {JobState.SUCCEEDED: GREEN, JobState.FAILED: RED, JobState.RUNNING: YELLOW}
_MOST_ENVIRONMENTS, _SUMMARY_WIDTH = 5, 100


@dataclass(frozen=True, slots=True)
class _Row:
    job: Job
    diagnosis: Diagnosis
    setup_s: float | None
    cache_hit: bool | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, _EPILOG, "only jobs with records since")
    sources.add_rules_argument(parser)


def run(args: argparse.Namespace) -> int:
    table = failure_table(sources.rules_file(args))

    def tell(store: Store) -> None:
        catalog = Catalog(store, args.since, args.cluster)
        jobs = catalog.jobs()
        records = job_records.read(store, catalog, jobs, table)
        rows = [
            _Row(
                job,
                diagnose(records.pop(job), table),
                setup_time.waited_s(job),
                setup_time.was_cached(job),
            )
            for job in jobs
        ]
        environments = setup_time.environments(jobs, catalog.setups)
        if args.json:
            print(terminal.as_json(_as_json(rows, environments, store.gaps())))
        elif rows:
            screen = Terminal()
            print(*_table(rows, screen), "", *_summary(rows, environments, screen), sep="\n")
        else:
            terminal.notice("found no jobs")
        sources.tell_gaps(store)

    ends = Event.JOB_STARTED, Event.JOB_FINISHED, Event.JOB_FAILED
    return sources.answer(args, tell, Query().where(Attr.EVENT, *ends))


def _table(rows: list[_Row], screen: Terminal) -> Iterator[str]:
    cells = [[(heading, BOLD) for heading in _HEADINGS], *map(_cells, rows)]
    if len({row.job.scope for row in rows}) > 1:
        scopes = [("CLUSTER", BOLD), *((str(row.job.scope) or "-", DIM) for row in rows)]
        cells = [[*row, scope] for row, scope in zip(cells, scopes, strict=True)]
    summaries = ["SUMMARY", *(_summary_of(row.diagnosis) for row in rows)]
    styles = [BOLD, *[""] * len(rows)]
    return screen.table(
        [[*row, (text, style)] for row, text, style in zip(cells, summaries, styles, strict=True)]
    )


def _summary_of(diagnosis: Diagnosis) -> str:
    return terminal.shortened(diagnosis.summary, _SUMMARY_WIDTH) if diagnosis.fingerprint else ""


def _cells(row: _Row) -> list[tuple[str, str]]:
    job, has_failed = row.job, row.job.state == JobState.FAILED
    is_blamed = has_failed or row.diagnosis.cause not in (Cause.NONE, Cause.UNKNOWN)
    return [
        (job.submission_id or "-", ""),
        (job.job_id or "-", DIM),
        (job.state, _COLOURS.get(job.state, "")),
        (terminal.clock(job.started)[5:] if job.started else "-", DIM),
        (span(job.duration_s), ""),
        (str(len(job.node_ids) or "-"), ""),
        (span(row.setup_s), ""),
        ({True: "hit", False: "miss", None: "-"}[row.cache_hit], ""),
        (row.diagnosis.cause, RED) if is_blamed else ("-", ""),
    ]


def _summary(rows: list[_Row], environments: list[Environment], screen: Terminal) -> Iterator[str]:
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


def _totals(rows: list[_Row]) -> tuple[float, int, int]:
    caches = Counter(row.cache_hit for row in rows)
    return round(sum(row.setup_s or 0 for row in rows), 3), caches[True], caches[False]


def _as_json(rows: list[_Row], environments: list[Environment], gaps: list[str]) -> object:
    waited_s, hits, misses = _totals(rows)
    return {
        "jobs": [
            {
                **sources.identity(row.job),
                "duration_s": row.job.duration_s,
                "nodes": sorted(row.job.node_ids),
                "setup_s": row.setup_s,
                "cache_hit": row.cache_hit,
                "cause": row.diagnosis.cause,
                "kind": row.diagnosis.failure.kind,
                "summary": row.diagnosis.summary,
                "fingerprint": row.diagnosis.fingerprint or None,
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
