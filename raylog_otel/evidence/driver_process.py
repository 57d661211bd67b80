"""What a live driver's process shows of its submission."""

import json
import os
from contextlib import suppress
from pathlib import Path

import psutil

from raylog_otel.knowledge import files
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.node import state

_STANDARD_STREAMS = (1, 2)


def submission_of_driver(core_log: LogInfo) -> str:
    """The one whose log is its stdout or stderr, or else the job of `exec` that it names, or "".

    A submitted driver's environment names one too, but the job's metadata can put any id there.
    """
    with suppress(psutil.Error, OSError, ValueError, LookupError, TypeError):
        process = psutil.Process(core_log.pid)
        opened = process.open_files()
        # Pids recur, but only the driver itself has its core log open.
        logs_dir = {Path(e.path).name: Path(e.path).parent for e in opened}[core_log.name]
        for each in opened:
            if each.fd in _STANDARD_STREAMS:
                log = files.describe(os.path.relpath(each.path, logs_dir))
                if log.kind is Kind.DRIVER:
                    return log.submission_id
        config = json.loads(process.environ()["RAY_JOB_CONFIG_JSON_ENV_VAR"])
        claim = str(config["metadata"]["job_submission_id"])
        if state.exec_job(logs_dir.parent, claim):
            return claim
    return ""
