"""Runs inside `ray start`, before Ray starts anything. No fault here may reach Ray."""

import atexit
import importlib
import os
import re
import shutil
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from raylog_otel import config
from raylog_otel.config import SettingError, clean
from raylog_otel.export import settings as export_settings
from raylog_otel.launch.link import Launch, say
from raylog_otel.node.processes import MARK_VARIABLE

PYTHON_VARIABLE = "RAYLOG_OTEL_PYTHON"
CHAIN_VARIABLE = "RAYLOG_OTEL_CHAIN_HOOK"

_HEADERS = "OTEL_EXPORTER_OTLP_HEADERS"
_METRICS_HEADERS = "OTEL_EXPORTER_OTLP_METRICS_HEADERS"
_called = False


def start(ray_params: object, head: bool) -> None:
    global _called
    if _called:  # The chained hook may be this one, or call it.
        return
    _called = True
    # The site's hook goes first, since it may set what is read below. Its errors are its own.
    if chained := _chained_hook():
        chained(ray_params, head)
    try:
        _launch(ray_params, head)
    except SettingError as error:
        say(f"{error}. Ray starts, but its logs are not shipped.")
    except Exception as error:
        say(f"cannot start the emitter ({error!r}). Ray starts, but its logs are not shipped.")


def _chained_hook() -> Callable[[object, bool], object] | None:
    if not (path := clean(os.environ.get(CHAIN_VARIABLE, ""))):
        return None
    module, _, name = path.rpartition(".")
    try:
        hook: Callable[[object, bool], object] = getattr(importlib.import_module(module), name)
    except Exception as error:
        say(f"{CHAIN_VARIABLE} is {path!r}, which is skipped: use package.function ({error!r})")
        return None
    return hook


def _launch(ray_params: object, head: bool) -> None:
    environ = {name: value for name, value in os.environ.items() if name != MARK_VARIABLE}
    _keep_headers_from_ray()
    export = export_settings.load(environ)
    for warning in export.warnings:
        say(warning)
    if (exporter := export.exporter) == "none":
        return
    if sys.platform != "linux":
        raise SettingError("the emitter runs only on Linux")
    _check(config.load(environ))
    _warn_of_missing_files(ray_params)
    launch = Launch(
        mark=os.urandom(8).hex(),
        pid=os.getpid(),
        head=head,
        block="--block" in sys.argv,  # Ray does not pass it to the hook.
        started_ns=time.time_ns(),
        python=_emitter_python(),
        temp_dir=str(getattr(ray_params, "temp_dir", None) or ""),
        head_address=str(_start_flags().get("address") or ""),
    )
    if exporter == "console" and not launch.block and _caller_waits_for_stdout():
        raise SettingError(
            "OTEL_LOGS_EXPORTER=console would keep the pipe of `ray start` open: "
            "add --block, or redirect its output to a file"
        )
    near_end, far_end = socket.socketpair()
    with far_end:
        # A session of its own keeps it from Ctrl-C, a closing terminal and Ray's reaper.
        subprocess.Popen(
            [sys.executable, "-m", "raylog_otel.launch.supervisor"],
            stdin=far_end.fileno(),
            stdout=None if exporter == "console" else subprocess.DEVNULL,
            env={**environ, **launch.as_environ(), "PYTHONSAFEPATH": "1"},
            start_new_session=True,
        )
    os.environ[MARK_VARIABLE] = launch.mark
    arrange_exit_wait(near_end, hold=launch.block)


def _keep_headers_from_ray() -> None:
    """Ray's own metrics exporter reads these variables, and aborts on a capital in a name."""
    if re.search(r"(?:^|,)[^=,]*[A-Z]", os.environ.get(_METRICS_HEADERS, "")):
        del os.environ[_METRICS_HEADERS]
        say(f"{_METRICS_HEADERS} would abort Ray, so only the emitter gets it")
    if not clean(headers := os.environ.get(_HEADERS, "")):
        return
    del os.environ[_HEADERS]
    forms = ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")
    for name in forms:
        os.environ[name] = os.environ.get(name) or headers
    say(f"the general OTLP header variable can abort Ray, so Ray gets it as {' and '.join(forms)}")


def _check(settings: config.Settings) -> None:
    for name in ("once", "session_dir"):
        if getattr(settings, name):
            variable = config.PREFIX + name.upper()
            raise SettingError(f"{variable} is for `raylog-otel run`: unset it for `ray start`")


def _warn_of_missing_files(ray_params: object) -> None:
    """Decides as Ray does. In 2.44 the flag has no effect, and the files are there."""
    redirect = getattr(ray_params, "redirect_output", None)
    if getattr(ray_params, "log_to_stderr", None) or redirect is False:
        cause = "--no-redirect-output"
    elif os.environ.get("RAY_LOG_TO_STDERR") == "1":
        cause = "RAY_LOG_TO_STDERR=1"
    else:
        return
    say(f"with {cause} Ray writes most logs to no file, so they are not shipped: remove it")


def _emitter_python() -> str:
    if not (name := clean(os.environ.get(PYTHON_VARIABLE, ""))):
        return sys.executable
    if not (python := shutil.which(os.path.expanduser(name))):
        raise SettingError(
            f"{PYTHON_VARIABLE} is {name!r}: use the path of a Python that has raylog-otel, "
            "such as /opt/raylog-otel/bin/python"
        )
    return python


def _caller_waits_for_stdout() -> bool:
    """A container's own output is a pipe too, but one that nobody expects to end before it does."""
    stdout = os.fstat(1)
    with suppress(OSError):
        if os.path.samestat(stdout, os.stat("/proc/1/fd/1")):
            return False
    return stat.S_ISFIFO(stdout.st_mode) or stat.S_ISSOCK(stdout.st_mode)


HOLD_S = 4.8  # So that the exit as a whole is late by less than 5 s.


def _start_flags() -> Mapping[str, object]:
    """What `ray start` was called with. `ray_params` lacks the head's address."""
    return getattr(_command(), "params", {})


def arrange_exit_wait(start_socket: socket.socket, *, hold: bool) -> None:
    pid, exit_at_once = os.getpid(), os._exit

    def report_error() -> None:
        error = sys.exc_info()[1]
        if isinstance(error, Exception):
            with suppress(OSError):
                start_socket.send(
                    f"{type(error).__name__}: {error}"[:1000].encode(errors="replace")
                )

    def part() -> None:
        if os.getpid() != pid:
            return
        # A second signal ends the wait, and leaves the exit code as it was.
        with suppress(BaseException), start_socket:
            start_socket.shutdown(socket.SHUT_WR)
            if hold:
                start_socket.settimeout(HOLD_S)
                start_socket.recv(1)

    def part_and_exit(status: int) -> NoReturn:
        part()
        exit_at_once(status)

    # By the time of atexit, click has turned the error into an exit code.
    if command := _command():
        command.call_on_close(report_error)
    # Registered before Ray's own handler, and so run after it has stopped the node.
    atexit.register(part)
    if hold:
        os._exit = part_and_exit  # Ray's way out when one of its processes has crashed.


def _command() -> Any:
    """The context of the click command that `ray start` is."""
    click = sys.modules.get("click")
    return click and click.get_current_context(silent=True)
