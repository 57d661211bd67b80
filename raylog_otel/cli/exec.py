"""`raylog-otel exec`: runs a command, and ships it as if it had been submitted as a job."""

import argparse
import getpass
import os
import time
from contextlib import suppress
from itertools import pairwise
from typing import NoReturn

from raylog_otel.capture import Job, command
from raylog_otel.config import SettingError, clean
from raylog_otel.knowledge import exec_jobs

_EPILOG = """\
The command keeps its terminal, input, signals and exit code. Its job's id is printed on stderr, for
`raylog-otel why` and `logs`. A node's emitter ships the job. Where none runs, `exec` ships it, and
any cluster that its ray.init() starts, to OTEL_EXPORTER_OTLP_ENDPOINT if that is set.

examples:
  raylog-otel exec -- python train.py --lr 0.1
  raylog-otel exec --name sweep-3 --owner vision -- ./sweep.sh

exit codes: the command's; 126 if it cannot be run, 127 if it is not found, 2 a wrong flag"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _EPILOG, argparse.RawDescriptionHelpFormatter
    parser.usage = "%(prog)s [-h] [--name NAME] [--owner NAME] [--tag-all-nodes] -- COMMAND ..."
    add = parser.add_argument
    add("--name", type=clean, help="the job's name (default: its script, module or program)")
    add("--owner", type=clean, metavar="NAME", help="whose job it is (default: your login)")
    add(
        "--tag-all-nodes",
        action="store_true",
        help="tell Ray the job's id, name and owner, so that other nodes tag its records too; Ray "
        "then leaves the driver out of its list of jobs, and ignores a JobConfig's runtime_env",
    )
    add("words", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program and its arguments")


def run(args: argparse.Namespace) -> NoReturn:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not (words and words[0]):
        raise SettingError("exec needs a command, as in: raylog-otel exec -- python train.py")
    name, owner = args.name or default_name(words), args.owner or _login()
    job = Job(exec_jobs.new_id(), words, name, owner, time.time_ns())
    command.run(job, tell_ray=args.tag_all_nodes)


def default_name(words: list[str]) -> str:
    """The first script or module, also behind a launcher such as `uv run`, or else the program."""
    for before, word in pairwise(["", *words]):
        if word.endswith((".py", ".sh")) and word.split() == [word] and not word.startswith("-"):
            return os.path.basename(word)
        if before == "-m" and all(part.isidentifier() for part in word.split(".")):
            return word
    return os.path.basename(words[0])


def _login() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return str(os.getuid())
