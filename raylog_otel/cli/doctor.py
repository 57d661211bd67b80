"""`raylog-otel doctor`: checks each link from Ray to the backend, and says how to mend it."""

import argparse
import os
from collections.abc import Iterator

from raylog_otel import config
from raylog_otel.cli import terminal
from raylog_otel.cli.terminal import BOLD, GREEN, RED, YELLOW, Terminal
from raylog_otel.doctor import FAIL, NOTE, OK, Finding, backend
from raylog_otel.doctor.node import ThisNode

_EPILOG = """\
Run it on a node, as the user who starts Ray. It sends two test records to the backend that this
shell's OTEL_* variables name or, if it has none, to the one that Ray was started with.

examples:
  raylog-otel doctor
  OTEL_EXPORTER_OTLP_ENDPOINT=http://collector:4318 raylog-otel doctor --json

exit codes: 0 no check failed, 1 one did, 2 a wrong flag"""

_FOLDERS = ("session_dir", "tpu_log_dir", "state_dir")
_COLOURS = {OK: GREEN, NOTE: YELLOW, FAIL: RED}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _EPILOG, argparse.RawDescriptionHelpFormatter
    parser.add_argument("--json", action="store_true", help="print JSON")
    for option in config.OPTIONS:
        if option.name in _FOLDERS:
            parser.add_argument(option.flag, action="append", metavar="DIR", help="as for `run`")


def run(args: argparse.Namespace) -> int:
    node = ThisNode(config.load(os.environ, {name: getattr(args, name) or [] for name in _FOLDERS}))
    screen, found = Terminal(), []
    for finding in _findings(node):
        found.append(finding)
        if not args.json:
            _print(finding, screen)
    is_well = all(each.status != FAIL for each in found)
    if args.json:
        print(terminal.as_json({"ok": is_well, "checks": [each._asdict() for each in found]}))
    return 0 if is_well else 1


def _findings(node: ThisNode) -> Iterator[Finding]:
    yield from node.findings()
    # One set or the other, so that no key goes to a backend that it was not meant for.
    has_own = any(name.startswith(("OTEL_EXPORTER_OTLP", "OTEL_LOGS_")) for name in os.environ)
    yield from backend.findings(os.environ if has_own else node.environ)


def _print(finding: Finding, screen: Terminal) -> None:
    status = screen.paint(f"{finding.status:<4}", _COLOURS[finding.status])
    check = screen.paint(f"{finding.check:<10}", BOLD)
    print(f"{status}  {check}  {screen.paint(finding.detail)}", flush=True)
    if finding.fix:
        print(f"{'fix:':>16}  {screen.paint(finding.fix)}")
