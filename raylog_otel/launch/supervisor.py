"""Keeps one node's emitter running until that node has ended, and keeps the emitter's log.

It shares the standard error of `ray start` for as long as that lives, to pass warnings on.
"""

import os
import select
import signal
import socket
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from raylog_otel import config
from raylog_otel.export import settings as export_settings
from raylog_otel.export.settings import ExportSettings, address
from raylog_otel.launch.link import (
    INTERRUPTED,
    PREFIX,
    REFUSED,
    STOP_WAIT_S,
    WARNING,
    Launch,
    StartSocket,
    install_advice,
    say,
    stop_signals,
)
from raylog_otel.node import processes, state
from raylog_otel.node.processes import Raylet

LIMIT_BYTES = 1024 * 1024
_LINE_CHARACTERS = 2000


class EmitterLog:
    """Keeps the latest lines in memory while there is no folder for them, or it is not writable."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._unwritten: deque[str] = deque(maxlen=200)

    def add(self, line: str) -> None:
        self._unwritten.append(f"{time.strftime('%F %T')} {line[:_LINE_CHARACTERS]}\n")
        self.write()

    def write(self) -> None:
        if not (self.path and self._unwritten):
            return
        data = "".join(self._unwritten).encode(errors="replace")
        with suppress(OSError):
            if self.path.exists() and self.path.stat().st_size + len(data) > LIMIT_BYTES:
                self.path.replace(f"{self.path}.1")
            with open(self.path, "ab", opener=_private) as file:
                file.write(data)
            self._unwritten.clear()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


_CONNECT_TIMEOUT_S = 1.0


def _backend_problem(settings: ExportSettings) -> str:
    """What is wrong with the way to the backend, or "". Nothing is sent."""
    if settings.exporter != "otlp" or settings.socket_path:
        return ""
    url = settings.proxy or settings.url
    try:
        port = url.port or (443 if url.scheme == "https" else 80)
        socket.create_connection((url.hostname, port), _CONNECT_TIMEOUT_S).close()
    except OSError as error:
        by = f" through {address(url)}" if settings.proxy else ""
        return (
            f"cannot connect to {settings.endpoint}{by} ({error.strerror or error}); logs wait on "
            f"disk until it is there: check the backend and {settings.url_variable}"
        )
    return ""


FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 60.0
STEADY_S = 60.0  # An emitter that ran this long has its next restart after the first pause again.
OVERTIME_S = 45.0  # An emitter still there so long after its node has ended is stuck.

_QUIET_S, _MOST_TOPICS = 300.0, 20  # At most so many lines, all different, in that time.


class Supervisor:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._start_socket = StartSocket()
        self._log = EmitterLog()
        self._raylet: Raylet | None = None
        self._emitter: subprocess.Popen[bytes] | None = None
        self._caller_gone = False
        self._signalled_at: float | None = None
        self._ended_at: float | None = None
        self._last_line = ""
        self._export = export_settings.load(os.environ)
        self._said: dict[str, float] = {}
        self._saying = threading.Lock()

    def run(self) -> None:
        for number in stop_signals():
            signal.signal(number, self._stop)
        # A thread, since a name look-up has no time limit.
        threading.Thread(target=self._check_backend, daemon=True).start()
        pause = FIRST_PAUSE_S
        while True:
            began, last_try = time.monotonic(), self._ended_at is not None
            code = self._run_emitter()
            # An emitter that died of a stop signal was still starting, and has not had its try.
            tried = -code not in stop_signals()
            if code in (0, REFUSED) or (last_try and tried) or self._node_outlived_the_stop():
                break
            if time.monotonic() - began > STEADY_S:
                pause = FIRST_PAUSE_S
            if self._signalled_at is None or (tried and code != INTERRUPTED):
                self._note(f"{WARNING}{self._describe_exit(code)}; restarting it")
                self._pause(pause)
            pause = min(pause * 2, LONGEST_PAUSE_S)
            self._launch = replace(self._launch, restarts=self._launch.restarts + 1)
        self._log.write()
        self._start_socket.release()

    def _node_outlived_the_stop(self) -> bool:
        """Until then an emitter must run: a signal to this process is mostly one to all of Ray."""
        if self._signalled_at is None or self._ended_at is not None:
            return False
        return time.monotonic() >= self._signalled_at + STOP_WAIT_S

    def _pause(self, seconds: float) -> None:
        began = time.monotonic()
        while self._ended_at is None and time.monotonic() < began + seconds:
            self._wait(0.1)
            if self._signalled_at is not None:
                seconds = FIRST_PAUSE_S

    def _run_emitter(self) -> int:
        self._last_line = ""
        launch = replace(self._launch, signalled_at=self._signalled_at)
        try:
            self._emitter = emitter = subprocess.Popen(
                [self._launch.python, "-m", "raylog_otel", "run"],
                stderr=subprocess.PIPE,
                env={**os.environ, **launch.as_environ()},
            )
        except OSError as error:
            self._last_line = str(error)
            return 1
        if launch.signalled_at != self._signalled_at:  # The signal came between two emitters.
            emitter.terminate()
        processes.be_nice()  # Only now, so that a first warning comes before `ray start` returns.
        with emitter:
            assert emitter.stderr
            pipe, rest = emitter.stderr.fileno(), b""
            while True:
                if self._wait(1.0 if self._raylet else 0.2, pipe):
                    if not (data := os.read(pipe, 65536)):
                        break
                    *lines, rest = (rest[-4096:] + data).split(b"\n")
                    for line in lines:
                        self._note(line.decode(errors="replace"))
                elif emitter.poll() is not None:  # A child of its own still holds the pipe.
                    break
                if self._ended_at and time.monotonic() > self._ended_at + OVERTIME_S:
                    emitter.kill()
                elif self._node_outlived_the_stop():  # An earlier release ignores `signalled_at`.
                    emitter.terminate()
        return emitter.returncode

    def _wait(self, timeout: float, pipe: int | None = None) -> bool:
        """Waits for the emitter to say something, and keeps up with the node meanwhile."""
        waits = select.poll()
        if pipe is not None:
            waits.register(pipe, select.POLLIN)
        if not self._caller_gone:
            waits.register(self._start_socket, select.POLLRDHUP)
        ready = dict(waits.poll(timeout * 1000))
        if self._start_socket.fileno() in ready:
            self._let_go_of_caller()
        if not self._raylet:
            self._find_raylet()
        running = self._raylet.process.alive() if self._raylet else not self._caller_gone
        if not running and self._ended_at is None:
            self._ended_at = time.monotonic()
        return pipe in ready

    def _let_go_of_caller(self) -> None:
        self._caller_gone = True
        if not self._launch.block:  # Under --block this is the end, and the last warnings matter.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), 2)

    def _find_raylet(self) -> None:
        if raylet := processes.marked_raylet(self._launch.mark):
            self._raylet, session_dir = raylet, raylet.session_dir
            self._launch = replace(
                self._launch, session_dir=str(session_dir), node_id=raylet.node_id
            )
            folder = state.StateFolder(session_dir, config.load(os.environ).state_dir)
            self._log.path = folder.node(raylet.node_id) / "emitter.log"
            with suppress(OSError):
                state.make_private(self._log.path.parent)
            self._log.write()

    def _note(self, line: str) -> None:
        self._log.add(line.removeprefix(PREFIX))
        if not line.startswith(WARNING):
            self._last_line = line.removeprefix(PREFIX).strip() or self._last_line
        else:
            self._warn(line.removeprefix(WARNING))

    def _check_backend(self) -> None:
        if problem := _backend_problem(self._export):
            self._warn(problem)

    def _warn(self, text: str) -> None:
        """One line for one problem: all that names the backend counts as the same."""
        topic = self._export.endpoint if self._export.endpoint in text else text
        with self._saying:
            now = time.monotonic()
            self._said = {said: at for said, at in self._said.items() if now - at < _QUIET_S}
            if topic not in self._said and len(self._said) < _MOST_TOPICS:
                self._said[topic] = now
                say(text)

    def _describe_exit(self, code: int) -> str:
        if code < 0:
            return f"the emitter was killed by signal {-code}"
        if "No module named raylog_otel" in self._last_line:
            fix = f"fix RAYLOG_OTEL_PYTHON, or run {install_advice(self._launch.python)}"
            return f"{self._launch.python} lacks raylog-otel: {fix}"
        return f"the emitter exited with code {code} ({self._last_line or 'it said nothing'})"

    def _stop(self, _number: int, _frame: object) -> None:
        if self._signalled_at is None:
            self._signalled_at = time.monotonic()
            if self._emitter:
                self._emitter.terminate()  # A second SIGINT would cut its last flush short.


if __name__ == "__main__":
    if given := Launch.take(os.environ):
        Supervisor(given).run()
