"""`--session-dir`: opens the folders that it names, or else this node's."""

import argparse
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from raylog_otel import config
from raylog_otel.cli import terminal
from raylog_otel.config import SettingError, Settings
from raylog_otel.node import exec_folders
from raylog_otel.query.folders import Folders
from raylog_otel.query.store import Store
from raylog_otel.staging.sessions import Staged, staged

# Of the emitter's settings, those that say where files are and what is secret in them.
_KEPT = ("SESSION_DIR", "TPU_LOG_DIR", "STATE_DIR", "INCLUDE", "MASK", "MASK_PATTERN")


class _StagedFolders(Folders):
    """Also names what was given and never became a session folder."""

    def __init__(self, found: Staged) -> None:
        title = f"reading {terminal.counted(len(found.sessions), 'folder')}"
        super().__init__(
            [each.settings for each in found.sessions], terminal.ProgressBar(title).show
        )
        self._unread_lines = found.unread.lines()

    def gaps(self) -> list[str]:
        return self._unread_lines + super().gaps()


@contextmanager
def open_store(args: argparse.Namespace, rules: Path | None) -> Iterator[Store]:
    given = [replace(settings, rules=rules) for settings in _given(args)]
    with staged(given, follow=getattr(args, "follow", False)) as found:
        for notice in found.unread.notices():
            terminal.notice(notice)
        yield _StagedFolders(found)


def _given(args: argparse.Namespace) -> list[Settings]:
    if args.header:
        raise SettingError("--header is for a backend: add --from URL")
    if len(args.tpu_log_dir) > max(len(args.session_dir), 1):
        raise SettingError("give at most one --tpu-log-dir for each --session-dir")
    if not (args.session_dir or args.tpu_log_dir or os.getenv(config.PREFIX + "SESSION_DIR")):
        job = (args.job or "") if "job" in args else None
        others = exec_folders.to_compare(job, args.against) if job and "against" in args else []
        args.session_dir = list(map(str, dict.fromkeys([*exec_folders.to_read(job), *others])))
    names = ("MASK", "MASK_PATTERN") if len(args.session_dir) > 1 else _KEPT
    environ = {config.PREFIX + name: os.environ.get(config.PREFIX + name, "") for name in names}
    pairs = itertools.zip_longest(args.session_dir or [""], args.tpu_log_dir, fillvalue="")
    flags = [
        {
            "once": ["true"],
            "session_dir": [session] * bool(session),
            "tpu_log_dir": [tpu] * bool(tpu),
        }
        for session, tpu in pairs
    ]
    return [config.load(environ, each) for each in flags]
