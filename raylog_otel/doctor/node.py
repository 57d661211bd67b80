"""Checks of this machine: the hook, the log folders, the emitter and the rules file."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from raylog_otel.config import SettingError, Settings, clean
from raylog_otel.doctor import FAIL, NOTE, OK, Finding
from raylog_otel.emitter.telemetry import status
from raylog_otel.knowledge import messages
from raylog_otel.launch.hook import CHAIN_VARIABLE, PYTHON_VARIABLE
from raylog_otel.launch.link import install_advice
from raylog_otel.node import finder, node_files, processes, sessions, state
from raylog_otel.node.processes import MARK_VARIABLE
from raylog_otel.rules import failure_table

_HOOK_VARIABLE, _HOOK = "RAY_START_HOOK", "raylog_otel.start_hook"
_SET_HOOK = f"set {_HOOK_VARIABLE}={_HOOK} for `ray start`"
_USE_EXEC = (
    "set OTEL_EXPORTER_OTLP_ENDPOINT, and start the program as in "
    "`raylog-otel exec -- python train.py`"
)
_OR_EXEC = "use `raylog-otel exec` where ray.init() starts Ray"
_RULES_VARIABLE = "RAYLOG_OTEL_RULES"
_SAME_USER = "run the emitter, and this, as the user who starts Ray"
_STATUS = "see `raylog-otel status`"
_SIGNS_OF_A_TPU = ("TPU_WORKER_ID", "TPU_NAME", "TPU_ACCELERATOR_TYPE", "TPU_LOG_DIR")
_UNBUFFERED = ("--logbuflevel=-1", "--logbufsecs=")
_PATIENCE_S = 5.0


class ThisNode:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._session: Path | None = None
        self._no_session = ""
        try:
            self._session = sessions.locate(replace(settings, once=True))
        except SettingError as error:
            self._no_session = str(error)
        except OSError as error:
            self._no_session = f"{error.filename} cannot be read: {error.strerror}"
        # Anyone can name a process raylet, and its variables name interpreters to run.
        ours = (each for each in processes.running_raylets() if processes.is_ours(each.process.pid))
        self._raylet = next((each for each in ours if each.session_dir == self._session), None)
        self._is_from_ray_init = bool(self._session and sessions.is_from_ray_init(self._session))

    @property
    def environ(self) -> Mapping[str, str]:
        """What Ray was started with, which a shell that is opened later may lack."""
        return self._raylet.environ if self._raylet and self._raylet.environ else os.environ

    def findings(self) -> Iterator[Finding]:
        emitters = list(self._emitters())
        yield self._hook(is_needed=any(each.status == FAIL for each in emitters))
        yield self._ray_logs()
        if self._session:
            yield self._ray_version(self._session)
        yield from self._tpu_logs()
        yield from emitters
        yield from map(_rules, self._rules_files())

    def _hook(self, *, is_needed: bool) -> Finding:
        environ = self.environ
        named = environ.get(_HOOK_VARIABLE, "")
        where = "in this shell" if environ is os.environ else "for the Ray that runs"
        if self._is_from_ray_init:
            detail = "a program began this cluster with ray.init(), which never calls the hook"
            if is_needed:
                return Finding("hook", FAIL, detail, _USE_EXEC)
            return Finding("hook", OK, f"not needed: {detail}, and it has had an emitter")
        if named != _HOOK and MARK_VARIABLE not in environ:
            if not is_needed:
                return Finding("hook", OK, "not needed, since an emitter was started by hand")
            if not named:
                fix = _SET_HOOK if self._raylet else f"{_SET_HOOK}, or {_OR_EXEC}"
                return Finding("hook", FAIL, f"{_HOOK_VARIABLE} is not set {where}", fix)
            fix = f"{_SET_HOOK}, and name a hook of your own in {CHAIN_VARIABLE}"
            return Finding("hook", FAIL, f"{_HOOK_VARIABLE} is {named!r} {where}", fix)
        python = self._ray_python()
        own = os.path.expanduser(clean(environ.get(PYTHON_VARIABLE, ""))) or python
        for interpreter, module in ((python, "launch.hook"), (own, "cli.run")):
            if error := _import_error(interpreter, f"raylog_otel.{module}", environ):
                fix = f"install it there: {install_advice(interpreter)}"
                return Finding("hook", FAIL, f"{interpreter} cannot import it: {error}", fix)
        detail = f"set {where}, and {python} can import it"
        if self._raylet:
            return Finding("hook", OK, detail)
        return Finding("hook", OK, f"{detail}; only `ray start` calls it, so {_OR_EXEC}")

    def _ray_python(self) -> str:
        # Anyone can name a process raylet, and this interpreter is going to be run.
        if self._raylet and processes.is_ours(self._raylet.process.pid):
            with suppress(ValueError, LookupError):
                python = shlex.split(self._raylet.flags["python_worker_command"])[0]
                if os.access(python, os.X_OK):
                    return python
        with suppress(OSError), open(shutil.which("ray") or "", "rb") as script:
            python = os.fsdecode(script.readline(4096)).removeprefix("#!").strip()
            if os.path.basename(python).startswith("python") and os.path.isfile(python):
                return python
        return sys.executable

    def _ray_logs(self) -> Finding:
        if self._session is None:
            detail, _, fix = self._no_session.rpartition(": ")
            if self._no_session.endswith("Permission denied"):
                return Finding("ray_logs", FAIL, self._no_session, _SAME_USER)
            return Finding("ray_logs", FAIL, detail, f"start Ray, or {fix}")
        return _readable("ray_logs", self._session / "logs")

    def _ray_version(self, session: Path) -> Finding:
        installed = finder.describe_raylet(self._raylet).ray_version if self._raylet else ""
        version = installed or node_files.ray_version(session)
        if not version:
            detail = "Ray's version is not known here, so it may be one that was not tested"
            return Finding("ray", NOTE, detail, "run `raylog-otel doctor` on the head")
        if warning := messages.untested(version):
            return Finding("ray", NOTE, *warning)
        return Finding("ray", OK, f"Ray {version} is in the tested range")

    def _tpu_logs(self) -> Iterator[Finding]:
        environ, session = self.environ, self._session or sessions.temp_root() / sessions.LATEST
        folder = sessions.tpu_dir(session, self._settings, self._raylet)
        resources = self._raylet.flags.get("static_resource_list", "") if self._raylet else ""
        is_declared = self._settings.tpu_log_dir or any(map(environ.get, _SIGNS_OF_A_TPU))
        has_files = folder is not None and not _is_empty(folder)
        if not (is_declared or has_files or "TPU" in resources.split(",")):
            return
        if clean(environ.get("TPU_LOG_DIR", "")) == "disabled":
            yield Finding("tpu_logs", FAIL, "TPU_LOG_DIR is `disabled`", "unset it for `ray start`")
        elif folder and os.path.lexists(folder):
            yield _readable("tpu_logs", folder)
        elif folder and not folder.parent.is_dir():
            detail = f"libtpu cannot make {folder}, and writes to /tmp itself"
            yield Finding("tpu_logs", FAIL, detail, f"create {folder.parent}")
        else:
            yield Finding("tpu_logs", OK, f"libtpu will make {folder} when it is first used")
        if any(flag in environ.get("LIBTPU_INIT_ARGS", "") for flag in _UNBUFFERED):
            yield Finding("tpu_buffer", OK, "LIBTPU_INIT_ARGS has libtpu write its lines promptly")
        else:
            yield Finding(
                "tpu_buffer",
                NOTE,
                "libtpu buffers its INFO lines, so they come late, and never after a SIGKILL",
                "add --logbuflevel=-1 to LIBTPU_INIT_ARGS",
            )

    def _emitters(self) -> Iterator[Finding]:
        try:
            folders = self._state_folders()
            found = [status.of(folder, _PATIENCE_S) for folder in folders]
        except PermissionError:
            yield Finding("emitter", FAIL, "its state folder is another user's", _SAME_USER)
            return
        start = f"{_SET_HOOK} and restart Ray, or start one now: raylog-otel run"
        if self._is_from_ray_init:
            once = f"raylog-otel run --once --session-dir {shlex.quote(str(self._session))}"
            start = f"next time, {_USE_EXEC}; to ship this session: {once}"
        if not found:
            yield Finding("emitter", FAIL, "none has run for this session", start)
        for folder, each in zip(folders, found, strict=True):
            called = f"pid {each.pid}, for node {each.node_id[:6]}"
            if each.well:
                yield Finding("emitter", OK, f"{called}, has sent {each.sent:,} records")
            elif self._is_from_ray_init and _has_finished(folder):
                yield Finding("emitter", OK, f"{called}, sent all {each.sent:,} records, and ended")
            elif each.state == status.STUCK:
                yield Finding("emitter", FAIL, f"{called}, is stuck", each.last_error or _STATUS)
            elif each.running:
                yield Finding("emitter", FAIL, f"{called}, does not answer", _STATUS)
            else:
                yield Finding("emitter", FAIL, f"{called}, is {each.state}", start)

    def _rules_files(self) -> list[Path]:
        """The emitter's, which is named as from Ray's folder, and that of this shell's commands."""
        named = clean(self.environ.get(_RULES_VARIABLE, "")) if self._raylet else ""
        found = [self._settings.rules]
        if self._raylet and named:
            folder = os.path.realpath(f"/proc/{self._raylet.process.pid}/cwd")
            found.insert(0, Path(folder, os.path.expanduser(named)))
        return list(dict.fromkeys(filter(None, found)))

    def _state_folders(self) -> list[Path]:
        given = clean(self.environ.get("RAYLOG_OTEL_STATE_DIR", ""))
        state_dir = self._settings.state_dir or (Path(given) if given else None)
        if not (state_dir or self._session):
            return []
        found = status.find(Settings(session_dir=self._session, state_dir=state_dir))
        return found or list(filter(self._ships_here, status.held_by_running_emitters()))

    def _ships_here(self, folder: Path) -> bool:
        """For an emitter that was started by hand, with a --state-dir of its own."""
        return any(each.session_dir == self._session for each in state.read_nodes(folder.parent))


def _has_finished(folder: Path) -> bool:
    saved = state.read_nodes(folder.parent)
    return any(each.finished and each.node.node_id == folder.name for each in saved)


def _rules(path: Path) -> Finding:
    try:
        failure_table(path)
    except SettingError as error:
        fix = f"correct the file or {_RULES_VARIABLE}; an emitter reads it only when it starts"
        return Finding("rules", FAIL, str(error), fix)
    return Finding("rules", OK, f"{path} is valid")


def _import_error(python: str, module: str, environ: Mapping[str, str]) -> str:
    try:
        done = subprocess.run(
            [python, "-c", f"import {module}"],
            cwd="/",  # A checkout in the current folder would pass for an installed package.
            env=environ,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stderr.strip().rpartition("\n")[2] or "it failed") if done.returncode else ""


def _is_empty(folder: Path) -> bool:
    try:
        return not os.listdir(folder)
    except OSError as error:
        return not isinstance(error, PermissionError)


def _readable(check: str, folder: Path) -> Finding:
    try:
        with os.scandir(folder) as entries:
            files = [each.path for each in entries if each.is_file(follow_symlinks=False)]
    except PermissionError:
        return Finding(check, FAIL, f"{folder} cannot be listed", _SAME_USER)
    except OSError as error:
        return Finding(check, FAIL, f"{folder}: {error.strerror}", "name a folder of logs")
    closed = [path for path in files if not os.access(path, os.R_OK) and os.path.exists(path)]
    if closed:
        detail = f"{len(closed):,} of {len(files):,} files cannot be read, such as {closed[0]}"
        return Finding(check, FAIL, detail, _SAME_USER)
    return Finding(check, OK, f"{len(files):,} readable files in {folder}")
