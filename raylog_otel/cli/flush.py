"""`raylog-otel flush`: waits until all that was written before the call is acknowledged."""

import argparse
import math
import time
from contextlib import suppress
from pathlib import Path

from raylog_otel.cli.status import NotFound, add_state_dir, complain, explain, find
from raylog_otel.emitter import control
from raylog_otel.emitter.telemetry import status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=20.0,
        metavar="SECONDS",
        help="give up and exit 1 after this long (default: 20)",
    )
    add_state_dir(parser)


def run(args: argparse.Namespace) -> int:
    deadline = time.monotonic() + args.timeout
    try:
        failed = [folder for folder in find(args) if not _flush(folder, deadline)]
    except (NotFound, PermissionError) as error:
        return complain(explain(error))
    for folder in failed:
        complain(_why(status.of(folder, 1.0), args.timeout))
    return 1 if failed else 0


def _flush(folder: Path, deadline: float) -> bool:
    """An emitter that crashes is started again, so a flush asks again."""
    while True:
        with suppress(control.NotRunning, TimeoutError):
            control.ask(folder, control.FLUSH, deadline - time.monotonic())
            return True
        if time.monotonic() >= deadline or not status.may_return(folder):
            return False
        time.sleep(0.1)


def _why(found: status.Status, timeout_s: float) -> str:
    if not found.running:
        return "nothing was flushed, since the emitter is not running; see raylog-otel status"
    if found.state == status.NOT_ANSWERING:
        return f"not flushed after {timeout_s:g} s: the emitter does not answer"
    cause = found.last_error if found.failing_since else "raise --timeout"
    return f"not flushed after {timeout_s:g} s, {found.backlog_bytes:,} bytes wait: {cause}"


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
