"""`raylog-otel report`: one HTML file on a job, or on the failures of a period."""

import argparse
import os
import time
from dataclasses import dataclass

from raylog_otel import __version__, config
from raylog_otel.cli import backend_source, failures, sources, terminal, why
from raylog_otel.cli.output_file import OutputFile
from raylog_otel.config import SettingError
from raylog_otel.diagnose.groups import DiagnosedJob
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.query import period as periods
from raylog_otel.query.answer import Question, answer
from raylog_otel.query.period import Period
from raylog_otel.query.store import Query, Store
from raylog_otel.records import rfc3339
from raylog_otel.report import document, job_page
from raylog_otel.report.job_log import JobLog
from raylog_otel.report.masked_store import MaskedStore
from raylog_otel.rules import failure_table

_EPILOG = """\
The file needs no server and no network. Secrets in it are masked, whatever the source holds.

examples:
  raylog-otel report train-7 -o train-7.html                  from this node's files
  raylog-otel report train-7 -o train-7.html --session-dir logs.tar.gz
  raylog-otel report -o night.html --since 12h --from http://victorialogs:9428

exit codes: 0 written, 1 no such job or several, 2 a wrong setting or FILE cannot be written,
3 the records cannot be read"""

_PATTERNS_VARIABLE = config.PREFIX + "MASK_PATTERN"


@dataclass(frozen=True, slots=True)
class _Page:
    kind: str
    title: str
    summary: str
    data: dict[str, object]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a submission id or job id (default: the failures of all jobs)"
    parser.add_argument("job", nargs="?", type=sources.text, metavar="JOB", help=about)
    parser.add_argument("-o", "--output", metavar="FILE", help="the page to write, or - for stdout")
    why.add_against_arguments(parser)
    sources.add_arguments(parser, _EPILOG, "only jobs, or a job's records, since")
    sources.add_rules_argument(parser)


def run(args: argparse.Namespace) -> int:
    _check_flags(args)
    table, question = failure_table(sources.rules_file(args)), why.question(args)
    patterns = config.load({_PATTERNS_VARIABLE: os.getenv(_PATTERNS_VARIABLE, "")}).mask_pattern
    output = None if args.output is None else OutputFile(args.output)

    def tell(unmasked: Store) -> None:
        store = MaskedStore(unmasked, patterns)
        if args.job:
            page = _of_job(store, question, table, is_of_folders=not backend_source.chosen(args))
        else:
            page = _of_period(store, periods.read(store, table, args.since, args.cluster))
        made = {"page": page.kind, "version": __version__, "made": rfc3339(time.time_ns())}
        data = {**made, **page.data, "missing": store.gaps()}
        if output:
            output.write(document.render(page.kind, page.title, page.summary, data))
        if args.json:
            print(terminal.as_json(data))
        sources.tell_gaps(store)

    to_paste = sources.by_either_id(Query(), args.job) if args.job else Query()
    code = sources.answer(args, tell, to_paste)
    if output and not (code or output.is_written or args.paste):  # It gave a query instead.
        terminal.notice("no page was written, since the records cannot be read without credentials")
        return sources.UNREADABLE
    return code


def _check_flags(args: argparse.Namespace) -> None:
    if args.output is None and not (args.json or args.paste):
        raise SettingError("name the file to write, as in -o report.html, or give --json")
    if args.output == OutputFile.STDOUT and args.json:
        raise SettingError("-o - and --json both print on stdout: give one of them")
    if args.against and not args.job:
        raise SettingError("--against needs a JOB to compare")


def _of_job(store: Store, question: Question, table: FailureTable, *, is_of_folders: bool) -> _Page:
    found = answer(store, question, table)
    evidence = [each.entry for each in found.diagnosis.evidence]
    log = JobLog(store, found.records, question.since, is_of_folders)
    logs = job_page.timeline_and_logs(log, evidence)
    if logs.is_cut:
        terminal.notice(
            "the job has more records than a page holds, so it has the start, the end and all "
            "around the evidence"
        )
    data = {
        "why": why.as_json(found, store.gaps()),
        "nodes": len(found.job.node_ids),
        **logs.data,
    }
    return _Page("job", f"{found.job.title}: {found.job.state}", found.diagnosis.summary, data)


def _of_period(store: Store, period: Period) -> _Page:
    examples = (group.latest for group in period.groups)
    data: dict[str, object] = {
        "failures": failures.as_json(period, store.gaps()),
        "diagnoses": [why.diagnosis_as_json(each.job, each.diagnosis) for each in examples],
        "jobs": [_job_as_json(each, period) for each in period.jobs],
    }
    summary = (
        f"{terminal.counted(len(period.jobs), 'job')}, "
        f"{terminal.counted(len(period.groups), 'group')} of failures."
    )
    return _Page("period", "Failures of Ray jobs", summary, data)


def _job_as_json(each: DiagnosedJob, period: Period) -> dict[str, object]:
    return {
        **sources.identity(each.job),
        "outcome": "failed" if each.has_failed else "waiting" if each.has_waited else None,
        "time": rfc3339(each.time) if each.time else None,
        "nodes": period.places_of(each),
        "summary": each.diagnosis.summary,
        "fingerprint": each.diagnosis.fingerprint or None,
    }
