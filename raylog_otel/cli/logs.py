"""`raylog-otel logs`: the records of all nodes, merged in time order."""

import argparse
import re
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from raylog_otel import config, schema
from raylog_otel.cli import sources, terminal
from raylog_otel.cli.terminal import CYAN, DIM, RED, YELLOW, Terminal
from raylog_otel.query import job_output
from raylog_otel.query.backends.dialect import literal
from raylog_otel.query.catalog import Catalog, queries_of
from raylog_otel.query.store import Query, Store, newest
from raylog_otel.records import Entry, rfc3339
from raylog_otel.schema import Attr, Origin, Source, Tag

_EPILOG = """\
On a terminal, a job's records are its own output and what Ray says of its failures.
A pipe and --json get all of them. A filter that is given twice takes either value.
Different filters must all fit.

examples:
  raylog-otel logs train-7 --follow
  raylog-otel logs train-7 --rank 1
  raylog-otel logs train-7 --origin all                       with Ray's own lines
  raylog-otel logs train-7 --source runtime_env               its install
  raylog-otel logs --node 3f9c21 --tail 200 --from http://victorialogs:9428
  raylog-otel logs --tpu-worker 0 --level warning --since 10m --grep 'HBM|VMEM'

exit codes: 0 printed, 1 no such job or several, 2 a wrong flag, 3 the records cannot be read"""

_SOURCES = schema.names(Source)
_ORIGINS, _ALL = schema.names(Origin), "all"
_EXACT = {
    "tpu_worker": (Tag.TPU_WORKER_ID, "ID", "only this worker of a TPU slice"),
    "task": (Attr.TASK, "NAME", "only what this task printed"),
    "actor": (Attr.ACTOR, "NAME", "only what this actor printed"),
    "pid": (Attr.PID, "N", "only this process"),
    "rank": (Attr.RANK, "N", "only this rank"),
    "local_rank": (Attr.LOCAL_RANK, "N", "only this rank within a node, of torchrun --tee"),
    "run": (Attr.TRAIN_RUN, "NAME", "only this run of Ray Train"),
    "trial": (Attr.TRIAL, "NAME", "only this trial of Ray Tune"),
    "dataset": (Attr.DATASET, "NAME", "only this dataset of Ray Data"),
    "operator": (Attr.OPERATOR, "NAME", "only this operator of Ray Data"),
    "app": (Attr.APPLICATION, "NAME", "only this application of Ray Serve"),
    "deployment": (Attr.DEPLOYMENT, "NAME", "only this deployment of Ray Serve"),
    "replica": (Attr.REPLICA, "ID", "only this replica of Ray Serve"),
    "request_id": (Attr.REQUEST_ID, "ID", "only this request to Ray Serve"),
}
_WITH_USER_LINES = {Source.RUNTIME_ENV, Source.WORKER, Source.DRIVER, Source.SERVE}
_COLOURS = {"WARN": YELLOW, "ERROR": RED, "FATAL": RED}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("job", nargs="?", type=sources.text, metavar="JOB", help="a submission id or job id")
    add("-f", "--follow", action="store_true", help="go on printing records as they come")
    add("-n", "--tail", type=_count, metavar="N", help="only the last N records")
    for flag, choices in (("--origin", (*_ORIGINS, _ALL)), ("--source", _SOURCES)):
        add(flag, action="extend", type=partial(_some_of, choices), help=", ".join(choices))
    add("--node", action="append", type=sources.text, help="an id's start, a host, pod or `head`")
    for name, (_, metavar, summary) in _EXACT.items():
        flag = "--" + name.replace("_", "-")
        read = _count if metavar == "N" else sources.text
        add(flag, action="append", type=read, metavar=metavar, help=summary)
    add("--level", type=_level, default=0, help="only records that state this level or a higher")
    add("--grep", type=_pattern, metavar="REGEX", help="only records whose body has a match")
    sources.add_arguments(parser, _EPILOG, "only records since")


def run(args: argparse.Namespace) -> int:
    query = _filters(args)
    is_read_by_eye = sys.stdout.isatty() and not args.json
    asks_for_more = args.origin or not _WITH_USER_LINES.issuperset(args.source or ())
    hides_ray = args.job and is_read_by_eye and not asks_for_more
    if args.follow:  # As `timeout` would end it. An orderly exit removes the temporary folders.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    def tell(store: Store) -> None:
        if args.job:
            job = Catalog(store, cluster=args.cluster).find(args.job, with_failures=False)
            views = job_output.own(query) if hides_ray else [query]
            queries = [each for view in views for each in queries_of(job, view)]
        else:
            queries = [query.of_cluster(args.cluster)]
        write = _as_json if args.json else _Lines(with_job=not args.job).of
        groups = store.follow(queries) if args.follow else iter(())
        if args.follow:
            first = next(groups)
        else:
            first = store.read(queries) if args.tail is None else newest(store, queries, args.tail)
        printed = _print(first if args.tail is None else deque(first, args.tail), write)
        if not (printed or args.follow):
            terminal.notice("no record fits")
        if hides_ray:
            terminal.notice("Ray's and the device's other lines are hidden: add --origin all")
        sources.tell_gaps(store)
        for group in groups:
            _print(group, write)

    return sources.answer(args, tell, sources.by_either_id(query, args.job) if args.job else query)


def _filters(args: argparse.Namespace) -> Query:
    query = Query(min_severity=args.level, since=args.since, last=args.tail)
    if args.source:
        query = query.where(Attr.SOURCE, *args.source)
    if args.origin and _ALL not in args.origin:
        query = query.where(Attr.ORIGIN, *args.origin)
    if args.node:
        query = query.on_nodes(args.node)
    for name, (field, _, _) in _EXACT.items():
        if values := getattr(args, name):
            query = query.where(field, *map(str, values))
    if args.grep and literal(args.grep.pattern) == args.grep.pattern:
        return replace(query, text=args.grep.pattern)
    return replace(query, pattern=args.grep)


def _print(entries: Iterable[Entry], write: Callable[[Entry], str]) -> int:
    count = 0
    for entry in entries:
        sys.stdout.write(write(entry) + "\n")
        count += 1
    sys.stdout.flush()
    return count


class _Lines:
    def __init__(self, *, with_job: bool) -> None:
        self._screen, self._with_job = Terminal(), with_job
        self._last: tuple[Mapping[str, str], str] | None = None  # Most records share their prefix.

    def of(self, entry: Entry) -> str:
        paint = self._screen.paint
        if self._last is None or self._last[0] is not entry.fields:
            self._last = entry.fields, self._prefix(entry)
        level = f"{paint(entry.level, _COLOURS.get(entry.level, DIM))} " if entry.level else ""
        body = "\n    ".join(map(terminal.plain, entry.body.split("\n")))
        when = paint(terminal.clock(entry.time, exact=True), DIM)
        return f"{when} {self._last[1]} {level}{body}"

    def _prefix(self, entry: Entry) -> str:
        job = entry.get(Tag.SUBMISSION_ID) or entry.get(Tag.JOB_ID) or "-"
        writer = job_output.writer(entry)
        rest = f"{job} {writer}" if self._with_job else writer
        return f"{self._screen.paint(entry.place or '-', CYAN)} {self._screen.paint(rest, DIM)}"


def _as_json(entry: Entry) -> str:
    level = {"severity_text": entry.level, "severity_number": entry.severity} if entry.level else {}
    offset = {} if entry.offset is None else {Attr.OFFSET: str(entry.offset)}
    line = {"time": rfc3339(entry.time), "body": entry.body, **level}
    return terminal.as_json({**line, "attributes": {**entry.fields, **offset}})


def _count(typed: str) -> int:
    if not config.clean(typed).isdecimal():
        raise argparse.ArgumentTypeError(f"{typed!r} is not a whole number from 0 up")
    return min(int(config.clean(typed)), sys.maxsize - 1)


def _some_of(choices: Sequence[str], typed: str) -> list[str]:
    names = [config.clean(name).lower() for name in typed.split(",")]
    if not set(names) <= set(choices):
        raise argparse.ArgumentTypeError(f"{typed!r} is none of {', '.join(choices)}")
    return names


def _level(typed: str) -> int:
    try:
        return config.level(config.clean(typed))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{typed!r} is no level: {error}") from None


def _pattern(typed: str) -> re.Pattern[str]:
    try:
        return re.compile(typed)
    except (re.error, OverflowError, RecursionError) as error:
        message = f"{typed!r} is no regular expression ({error}): put \\ before ( [ * + and ?"
        raise argparse.ArgumentTypeError(message) from None
