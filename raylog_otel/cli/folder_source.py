"""`--session-dir`: opens the folders that it names, or else this node's."""

import argparse
import itertools
import os
from dataclasses import replace
from pathlib import Path

from raylog_otel import config
from raylog_otel.cli import terminal
from raylog_otel.config import SettingError
from raylog_otel.node import exec_folders
from raylog_otel.query.folders import Folders
from raylog_otel.query.store import Store

# Of the emitter's settings, those that say where files are and what is secret in them.
_KEPT = ("SESSION_DIR", "TPU_LOG_DIR", "STATE_DIR", "INCLUDE", "MASK", "MASK_PATTERN")


def open_store(args: argparse.Namespace, rules: Path | None) -> Store:
    if args.header:
        raise SettingError("--header is for a backend: add --from URL")
    if len(args.tpu_log_dir) > max(len(args.session_dir), 1):
        raise SettingError("give at most one --tpu-log-dir for each --session-dir")
    if not (args.session_dir or args.tpu_log_dir or os.getenv(config.PREFIX + "SESSION_DIR")):
        job = (args.job or "") if "job" in args else None
        args.session_dir = list(map(str, exec_folders.to_read(job)))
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
    folders = [replace(config.load(environ, each), rules=rules) for each in flags]
    return Folders(
        folders, terminal.ProgressBar(f"reading {terminal.counted(len(folders), 'folder')}").show
    )
