"""`raylog-otel status`: is this node's emitter shipping, and if not, why."""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from raylog_otel import config
from raylog_otel.emitter.telemetry import status
from raylog_otel.emitter.telemetry.status import Status

_PATIENCE_S = 5.0
_MEANINGS = {
    status.SHIPPING: "shipping",
    status.STANDING_BY: "standing by: another node's emitter ships this session's files",
    status.STUCK: "stuck: records are not getting through; they wait in their files",
    status.NOT_ANSWERING: f"not answering within {_PATIENCE_S:.0f} s: frozen, or short of CPU",
    status.STOPPED: "not running: it has stopped",
    status.DEAD: "not running: it was killed, or has crashed",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object an emitter")
    add_state_dir(parser)


def add_state_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state-dir", metavar="DIR", help="the emitter's state folder (default: find it)"
    )


def run(args: argparse.Namespace) -> int:
    try:
        found = [(folder, status.of(folder, _PATIENCE_S)) for folder in find(args)]
    except (NotFound, PermissionError) as error:
        if args.json:
            print(json.dumps(Status(state="not_found", last_error=explain(error)).as_json()))
        return complain(explain(error))
    if args.json:
        for folder, each in found:
            print(json.dumps({**each.as_json(), "folder": str(folder)}))
    else:
        print("\n\n".join(describe(each, folder, time.time()) for folder, each in found))
    return 0 if all(each.well for _, each in found) else 1


class NotFound(Exception):
    pass


def find(args: argparse.Namespace) -> list[Path]:
    places = ("RAYLOG_OTEL_STATE_DIR", "RAYLOG_OTEL_SESSION_DIR")
    environ = {name: os.environ.get(name, "") for name in places}
    settings = config.load(environ, {"state_dir": [args.state_dir] if args.state_dir else []})
    if folders := status.find(settings):
        return folders
    given = settings.state_dir or settings.session_dir
    raise NotFound(
        f"found no emitter {f'in {given}' if given else 'on this machine'}: start Ray with "
        "RAY_START_HOOK=raylog_otel.start_hook, or name the emitter's folder with --state-dir"
    )


def explain(error: Exception) -> str:
    if isinstance(error, PermissionError):
        return "the emitter's state folder is private: run this as the user who started Ray"
    return str(error)


def complain(message: str) -> int:
    print(f"raylog-otel: {_plain(message)}", file=sys.stderr)
    return 1


def describe(found: Status, folder: Path, now: float) -> str:
    return "\n".join(f"{name:<13} {_plain(text)}" for name, text in _rows(found, folder, now))


def _rows(found: Status, folder: Path, now: float) -> Iterator[tuple[str, str]]:
    yield "state", _MEANINGS.get(found.state, found.state)
    yield "node", found.node_id or "not known yet"
    yield "folder", str(folder)
    if not found.updated:
        return
    yield "emitter", f"pid {found.pid}, started {_ago(found.started, now)}"
    if not (found.well or found.state == status.STUCK):
        yield "figures from", _ago(found.updated, now)
    yield "ray", found.ray_version or "version not known here; `status` on the head gives it"
    if found.ray_warning:
        yield "warning", found.ray_warning
    yield "endpoint", found.endpoint
    yield "backlog", f"{_size(found.backlog_bytes)}; files followed: {found.files:,}"
    yield "last success", _ago(found.last_success, now)
    if found.last_error:
        yield "last error", f"{_ago(found.last_error_time, now)}: {found.last_error}"
    yield "sent", f"{found.sent:,} records"
    reasons = f" ({_counts(found.dropped_by_reason)})" if found.dropped else ""
    yield "dropped", f"{found.dropped:,} records{reasons}"
    yield "rejected", f"{found.rejected:,} records"
    yield "lost", _size(found.lost_bytes)
    if found.deleted_files:
        yield (
            "deleted",
            f"{_size(found.deleted_bytes)}; files of dead workers: {found.deleted_files:,}",
        )
    if found.events:
        yield "events", _counts(found.events)
    for title, senders in (("top jobs", found.top_jobs), ("top files", found.top_files)):
        for place, each in enumerate(senders):
            amount = f"{_size(each['bytes'])} in {each['records']:,} records"
            yield title * (place == 0), f"{amount}: {each['name']}"
    if found.state_error:
        yield "offsets", found.state_error
    for path, reason in found.skipped.items():
        yield "skipped", f"{path}: {reason}"


def _ago(then: float | None, now: float) -> str:
    if then is None:
        return "never"
    seconds = max(now - then, 0)
    if seconds < 120:
        return f"{seconds:.0f} s ago"
    return f"{seconds / 60:.0f} min ago" if seconds < 7200 else f"{seconds / 3600:.0f} h ago"


def _size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count:,} bytes"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))


def _plain(text: str) -> str:
    """A file's name may hold terminal escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
