"""What the read commands share: where the records come from, and how that can fail."""

import argparse
import atexit
import gc
import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from raylog_otel import config
from raylog_otel.cli import backend_source, terminal
from raylog_otel.cli.backend_source import FROM_VARIABLE, HEADERS_VARIABLE
from raylog_otel.config import SettingError, clean
from raylog_otel.diagnose.job import Job
from raylog_otel.query.backends.errors import NoCredentials
from raylog_otel.query.catalog import NoSuchJob
from raylog_otel.query.store import Match, Query, Store, StoreError
from raylog_otel.records import SECOND, rfc3339
from raylog_otel.schema import Tag

NO_SUCH_JOB, UNREADABLE = 1, 3

_RULES = next(option for option in config.OPTIONS if option.name == "rules")
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_MOST_CHOICES = 20


def add_arguments(parser: argparse.ArgumentParser, epilog: str, since_help: str) -> None:
    parser.epilog, parser.formatter_class = epilog, argparse.RawDescriptionHelpFormatter
    parser.set_defaults(rules=None)
    parser.add_argument(
        "--since", type=_moment, default=0, metavar="WHEN", help=f"{since_help}: 10m, 2h, a time"
    )
    parser.add_argument(
        "--cluster", type=clean, default="", metavar="NAME", help="only this cluster or session"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add = parser.add_argument_group(
        "where to read (default: this node's latest session)"
    ).add_argument
    add(
        "--session-dir",
        action="append",
        default=[],
        metavar="PATH",
        help="a session folder, a node's logs/, or a folder, .tar.gz or .zip that holds any number "
        "of them; can be repeated",
    )
    add(
        "--tpu-log-dir",
        action="append",
        default=[],
        metavar="DIR",
        help="libtpu's folder; one for each --session-dir, in the same order",
    )
    add(
        "--from",
        dest="backend",
        metavar="URL",
        help="the address of VictoriaLogs or Loki; or `datadog` or `cloud-logging`, with their "
        f"usual credentials (default: {FROM_VARIABLE})",
    )
    add(
        "--paste",
        action="store_true",
        help="only print a query for Datadog or Cloud Logging, as without credentials",
    )
    add(
        "--header",
        action="append",
        default=[],
        metavar="'NAME: VALUE'",
        help=f"the backend's key or tenant (also: {HEADERS_VARIABLE}, as name=value,…)",
    )


def add_rules_argument(parser: argparse.ArgumentParser) -> None:
    about = f"{_RULES.help} (default: {_RULES.variable})"
    parser.add_argument(_RULES.flag, action="append", metavar=_RULES.metavar, help=about)


def rules_file(args: argparse.Namespace) -> Path | None:
    environ = {_RULES.variable: os.environ.get(_RULES.variable, "")}
    return config.load(environ, {_RULES.name: args.rules}).rules


def answer(args: argparse.Namespace, tell: Callable[[Store], None], to_paste: Query) -> int:
    """Runs a command on the store that its flags name. Returns its exit code."""
    backend = backend_source.chosen(args)
    vendor = backend_source.vendor_of(backend)
    if args.paste:
        if not vendor:
            raise SettingError("--paste needs --from datadog or --from cloud-logging")
        return _paste(args, vendor, to_paste)
    # What is read mostly stays. Collecting it, also at exit, took a tenth of the time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    logging.basicConfig(format="raylog-otel: %(message)s")
    try:
        remote = backend_source.open_store(backend, vendor, args) if backend else None
        with nullcontext(remote) if remote else _open_folders(args) as store:
            try:
                tell(store)
            except NoSuchJob as error:
                _offer(error, args)
                tell_gaps(store)
                for reason in remote.reach() if remote and not error.ambiguous else ():
                    terminal.notice(reason)
                return NO_SUCH_JOB
    except NoCredentials as advice:
        terminal.notice(f"to have the answer read from there, {advice}")
        return _paste(args, vendor, to_paste)
    except StoreError as error:
        terminal.notice(str(error))
        return UNREADABLE
    return 0


def tell_gaps(store: Store) -> None:
    for gap in store.gaps():
        terminal.notice(gap)


def text(typed: str) -> str:
    """A pasted id may bring a line end along, and a shell may pass bytes that are no text."""
    if value := clean(typed).encode(errors="replace").decode():
        return value
    raise argparse.ArgumentTypeError("it is empty")


def by_either_id(query: Query, name: str) -> Query:
    job_ids = (name.lower(),) if re.fullmatch("[0-9a-fA-F]{8}", name) else ()
    return query.where_any(Match(Tag.SUBMISSION_ID, (name,)), Match(Tag.JOB_ID, job_ids))


def identity(job: Job) -> dict[str, object]:
    return {
        "submission_id": job.submission_id or None,
        "job_id": job.job_id or None,
        "job_name": job.given_name or None,
        "job_owner": job.owner or None,
        "entrypoint": job.entrypoint or None,
        "metadata": job.metadata,
        "cluster": job.scope.cluster or None,
        "session": job.scope.session or None,
        "state": job.state,
        "exit_code": job.exit_code,
        "started": job.started and rfc3339(job.started),
        "ended": job.ended and rfc3339(job.ended),
    }


def _paste(args: argparse.Namespace, vendor: str | None, query: Query) -> int:
    backend_source.paste(args, vendor, replace(query.of_cluster(args.cluster), since=args.since))
    return 0


def _open_folders(args: argparse.Namespace) -> AbstractContextManager[Store]:
    from raylog_otel.cli import folder_source  # It imports the whole pipeline.

    return folder_source.open_store(args, rules_file(args))


def _offer(error: NoSuchJob, args: argparse.Namespace) -> None:
    if args.json:
        kind = "ambiguous_job" if error.ambiguous else "unknown_job"
        print(terminal.as_json({"error": kind, "choices": list(map(identity, error.choices))}))
    if error.ambiguous:
        terminal.notice(str(error))
        for job in error.choices[-_MOST_CHOICES:]:
            scopes = [other.scope for other in error.choices]
            is_alone = sum(scope.session == job.scope.session for scope in scopes) == 1
            name = (job.scope.session if is_alone else "") or job.scope.cluster
            started = terminal.clock(job.started) if job.started else ""
            about = filter(None, (job.scope.cluster, job.name, job.state, started))
            terminal.notice(f"  {error.flag} {name}  ({', '.join(about)})")
    elif error.choices:
        terminal.notice(f"{error}; did you mean {', '.join(job.name for job in error.choices)}?")
    else:
        terminal.notice(f"{error}; `raylog-otel jobs` lists those there are")


def _moment(typed: str) -> int:
    typed = clean(typed).lower()
    if re.fullmatch(r"(?:\d{1,9}(?:\.\d+)? ?[smhdw] ?)+", typed):
        ago_s = sum(float(n) * _UNITS_S[unit] for n, unit in re.findall(r"([\d.]+) ?(\w)", typed))
        return max(time.time_ns() - int(ago_s * SECOND), 1)
    # Python 3.10 reads neither a Z nor nanoseconds.
    found = re.fullmatch(r"(\d{4}-.*?)(?:[.,](\d{1,9}))?(z|[+-]\d\d:\d\d)?", typed)
    with suppress(ValueError, OverflowError):
        if found:
            whole = datetime.fromisoformat(found[1] + (found[3] or "").replace("z", "+00:00"))
            fraction = int((found[2] or "").ljust(9, "0"))
            return min(max(int(whole.timestamp()) * SECOND + fraction, 1), 2**62)
    raise argparse.ArgumentTypeError(
        f"{typed!r} is neither a span such as 90s, 10m, 2h or 7d, nor a time such as "
        "'2026-01-31 14:00' or 2026-01-31T14:00:00Z"
    )
