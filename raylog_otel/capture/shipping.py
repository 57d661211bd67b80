"""Leaves a folder to the emitter that ships it, or else gives it to one that ends with the job."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from raylog_otel import config
from raylog_otel.capture import JOB_VARIABLE, Job
from raylog_otel.config import SettingError, clean
from raylog_otel.emitter import control
from raylog_otel.emitter.telemetry import status
from raylog_otel.export import settings as export_settings
from raylog_otel.launch.link import PREFIX, say
from raylog_otel.node import state
from raylog_otel.node.processes import MARK_VARIABLE, Raylet

# Without one of these, the default of localhost is more likely a guess than a backend.
_BACKEND_VARIABLES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT",
    "OTEL_LOGS_EXPORTER",
)
_STATUS_WAIT_S = 1.0
_EMITTER_WAIT_S = 40.0  # Longer than its own limits, so only one that is stuck meets this.


class Shipping:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._emitter: subprocess.Popen[bytes] | None = None
        self._may_start = any(clean(os.environ.get(name, "")) for name in _BACKEND_VARIABLES)
        self._of_nodes: list[Path] = []

    def add(self, folder: Path, raylet: Raylet | None) -> None:
        environ = raylet.environ if raylet else {}
        is_commands = environ.get(JOB_VARIABLE) == self._job.submission_id
        inherited = os.environ.get(MARK_VARIABLE) if is_commands else None
        is_hooked = environ.get(MARK_VARIABLE, inherited) != inherited
        if is_hooked or (raylet and _emitters_of(folder)):
            self._of_nodes.append(folder)
            return
        if self._may_start:
            self._may_start = False
            self._start()
        if self._emitter and self._emitter.stdin:
            with suppress(OSError):  # `finish` tells of its death.
                self._emitter.stdin.write(json.dumps([str(folder), is_commands]).encode() + b"\n")

    def finish(self) -> None:
        """A node's emitter outlives the job, so only this job's own is waited for."""
        for session_dir in self._of_nodes:
            if trouble := _trouble(session_dir):
                say(f"this job's logs are not sent yet, and wait in {session_dir}: {trouble}")
        if not self._emitter:
            return
        try:
            said = self._emitter.communicate(timeout=_EMITTER_WAIT_S)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            self._emitter.kill()
            said = "it does not answer"
        if self._emitter.returncode != 0:
            last_line = said.strip().rpartition("\n")[2] or "it was killed"
            say(f"this job's logs may not all have been sent, as its emitter failed: {last_line}")
            return
        for line in said.splitlines():
            if line.startswith(PREFIX):
                say(line.removeprefix(PREFIX))

    def _start(self) -> None:
        try:
            export = export_settings.load(os.environ)
            if export.exporter == "none":
                return
            config.load(os.environ)
            self._emitter = subprocess.Popen(
                [sys.executable, "-m", "raylog_otel.emitter.lifecycle.for_exec"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=2 if export.exporter == "console" else subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={**os.environ, "PYTHONSAFEPATH": "1"},
            )
        except (SettingError, OSError) as error:
            say(f"{error}. The command runs, and its logs are kept, but they are not shipped.")
        else:
            for warning in export.warnings:
                say(warning)


def _emitters_of(session_dir: Path) -> list[Path]:
    """The state folders of those that run, wherever they are."""
    saved = state.StateFolder(session_dir).nodes.glob("*")
    with suppress(OSError):
        return [
            folder
            for folder in {*saved, *status.held_by_running_emitters()}
            if any(each.session_dir == session_dir for each in state.read_nodes(folder.parent))
            and control.listening(folder)
        ]
    return []


def _trouble(session_dir: Path) -> str:
    if not (folders := _emitters_of(session_dir)):
        return "this node's emitter is not running; see `raylog-otel doctor`"
    found = (status.of(folder, _STATUS_WAIT_S) for folder in folders)
    return next((each.last_error for each in found if each.failing_since), "")
