"""The `raylog-otel` command. A command's module is imported only when that command runs."""

import argparse
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from raylog_otel import __version__
from raylog_otel.config import SettingError

COMMANDS = {
    "demo": "start a two-node Ray cluster here, and show its logs as they arrive",
    "run": "ship a node's logs in the foreground, or a copied folder with --once",
    "exec": "run a command such as `python train.py`, and ship it as a job",
    "why": "say why a job or a node failed, with the evidence and what to try",
    "logs": "print the records of a job or a cluster, from all nodes in time order",
    "jobs": "list the jobs with their state, set-up time and cause of failure",
    "failures": "group the failed and waiting jobs, and name a node that may be to blame",
    "report": "write one HTML page on a job, or on the failures of a period",
    "doctor": "check the hook, the log folders, the emitter and the backend",
    "status": "show what this node's emitter has sent, and whether it is stuck",
    "flush": "wait until all that was written so far is acknowledged",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="raylog-otel",
        description="Ships a Ray cluster's logs over OTLP, and says why its jobs fail.",
        epilog="On a cluster, set RAY_START_HOOK=raylog_otel.start_hook for `ray start`.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=summary[0].upper() + summary[1:]
        )
        if words[:1] == [name]:
            module = _load(name)
            module.add_arguments(command)
            command.set_defaults(command=module.run)
    # The command's own parser, so that a wrong flag gets the usage that lists the right ones.
    chosen = commands.choices.get(words[0]) if words else None
    args = chosen.parse_args(words[1:]) if chosen else parser.parse_args(words or ["--help"])
    try:
        code: int = args.command(args)
        sys.stdout.flush()
    except SettingError as error:
        print(f"raylog-otel: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits.
        return 128 + signal.SIGPIPE
    return code


def _load(command: str) -> ModuleType:
    """What an import makes all stays, and looking for garbage in it took 7% of the time."""
    gc.disable()
    try:
        return importlib.import_module(f"{__name__}.{command}")
    finally:
        gc.freeze()
        gc.enable()
