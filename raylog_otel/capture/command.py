"""Starts the command, and stands in for it: signals go down to it, and its end comes back up."""

import errno
import json
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from raylog_otel.capture import ENDED, JOB_VARIABLE, RESIZED, STARTED, Job, recorder, streams
from raylog_otel.capture.streams import Stream
from raylog_otel.knowledge import exec_jobs
from raylog_otel.launch.link import PREFIX, say
from raylog_otel.node import processes

_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_CANNOT_RUN, _NOT_FOUND = 126, 127  # A shell's exit codes.
_SHELL = "/bin/sh"

_STOPS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_PASSED_ON = {*_STOPS, signal.SIGTSTP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_ONE_BY_ONE_S = 0.1  # systemd, Slurm and pkill signal a job's processes in turn.
_CLEAN_UP_S = 60.0  # A command that fails this soon after it was asked to stop was stopped.


def run(job: Job, *, tell_ray: bool) -> NoReturn:
    if sys.platform != "linux":
        _run_unrecorded(job, "exec records a command only on Linux")
    if submission_id := _enclosing_submission():
        _run_unrecorded(job, f"this is part of the submitted job {submission_id!r}")
    passed_on = {each for each in _PASSED_ON if signal.getsignal(each) != signal.SIG_IGN}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*passed_on, signal.SIGCHLD, signal.SIGWINCH})
    try:
        outputs = streams.open_all()
        link, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork() == 0:
            link.close()
            recorder.run(job, outputs, far_end, ignoring=_PASSED_ON)
    except OSError as error:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _run_unrecorded(job, f"the output cannot be recorded ({error.strerror})")
    far_end.close()
    say(f"this is job {job.submission_id}")
    try:
        pid = _spawn(job.words, _environ(job, tell_ray), outputs, mask)
    except OSError as error:
        complaint, code = _refusal(job, error)
        for stream in outputs:
            if 2 in stream.targets:
                os.write(stream.inlet, f"{PREFIX}{complaint}\n".encode(errors="replace"))
        _finish(link, code, "")
    _tell(link, STARTED, pid)
    streams.leave_to_command(outputs)
    child = _Child(pid, job.words, passed_on, link)
    code = child.wait()
    _finish(link, code, child.stop_signal(code))


class _Child:
    """The running command. It shares this process's group, so the terminal is as much its own."""

    def __init__(
        self, pid: int, words: list[str], passed_on: set[signal.Signals], link: socket.socket
    ) -> None:
        self._pid, self._words, self._passed_on, self._link = pid, words, passed_on, link
        self._witness = _Witness(words)
        self._received: dict[int, float] = {}
        self._is_suspended = self._should_suspend = False

    def wait(self) -> int:
        """Returns its exit code, or the negative of the signal that it died of."""
        while True:
            number = signal.sigwait({*self._passed_on, signal.SIGCHLD, signal.SIGWINCH})
            if number == signal.SIGWINCH:
                _tell(self._link, RESIZED)
            elif number != signal.SIGCHLD:
                self._pass_on(number)
            pid, status = os.waitpid(self._pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                self._take_pending()
                self._witness.close()
                return os.waitstatus_to_exitcode(status)
            if pid:
                self._is_suspended = os.WIFSTOPPED(status)
            if self._is_suspended and self._should_suspend:
                self._suspend()

    def stop_signal(self, code: int) -> str:
        """The signal by which someone asked for this end, if any did."""
        now = time.monotonic()
        for number in _STOPS:
            since_s = now - self._received.get(number, -_CLEAN_UP_S)
            names_it = code in (-number, 128 + number, number)  # Ray exits with the number itself.
            if number in self._received and (names_it or since_s < _CLEAN_UP_S):
                return number.name
        return signal.SIGINT.name if code == -signal.SIGINT else ""

    def _pass_on(self, first: int) -> None:
        """A signal to the whole group has reached the command already."""
        self._received[first] = now = time.monotonic()
        while not self._witness.has(first) and time.monotonic() < now + _ONE_BY_ONE_S:
            time.sleep(0.005)
        witness, self._witness = self._witness, _Witness(self._words)
        for number in {first, *self._take_pending()}:
            self._should_suspend |= number == signal.SIGTSTP
            with suppress(PermissionError):  # As for sudo.
                if not witness.has(number):
                    os.kill(self._pid, number)
                elif os.getpgid(self._pid) == self._pid:  # `timeout` makes a group of its own.
                    os.killpg(self._pid, number)
        witness.close()

    def _take_pending(self) -> list[int]:
        numbers = []
        while pending := signal.sigtimedwait(self._passed_on, 0):
            numbers.append(pending.si_signo)
            self._received[pending.si_signo] = time.monotonic()
        return numbers

    def _suspend(self) -> None:
        """Only after the command, which may first put the terminal in order, or refuse."""
        self._is_suspended = self._should_suspend = False
        signal.raise_signal(signal.SIGTSTP)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
        with suppress(PermissionError):
            is_leader = os.getpgid(self._pid) == self._pid
            os.kill(-self._pid if is_leader else self._pid, signal.SIGCONT)


class _Witness:
    """An idle process beside the command, on which signals stay pending.

    A signal does not say whether it was sent to one process or to many, but the witness gets only
    the second kind. It has the command's words, so that `pkill -f` treats the two alike.
    """

    def __init__(self, words: list[str]) -> None:
        self._process: processes.Process | None = None
        with suppress(OSError):  # Without one, each signal is passed on.
            idle, self._lifeline = os.pipe()
            pid = os.posix_spawn(
                _SHELL,
                ["sh", "-c", "read line", *words],
                {},
                file_actions=[(os.POSIX_SPAWN_DUP2, idle, 0)],
            )
            os.close(idle)
            self._process = processes.Process.find(pid)

    def has(self, number: int) -> bool:
        return bool(self._process and self._process.has_pending(number))

    def close(self) -> None:
        if self._process:
            os.kill(self._process.pid, signal.SIGKILL)
            os.waitpid(self._process.pid, 0)
            os.close(self._lifeline)


def _spawn(
    words: list[str], environ: Mapping[str, str], outputs: list[Stream], mask: Iterable[int]
) -> int:
    options: dict[str, Any] = {
        "file_actions": [
            (os.POSIX_SPAWN_DUP2, each.inlet, target) for each in outputs for target in each.targets
        ],
        "setsigmask": mask,
        "setsigdef": _IGNORED_BY_PYTHON,
    }
    try:
        return os.posix_spawnp(words[0], words, environ, **options)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A shell runs a script that has no #! line.
    return os.posix_spawn(_SHELL, ["sh", "-c", 'exec "$@"', "sh", *words], environ, **options)


def _environ(job: Job, tell_ray: bool) -> dict[str, str]:
    """As this process was given it, since Python may have added LC_CTYPE."""
    given = processes.environ(os.getpid()) or os.environ
    environ = {name: value for name, value in given.items() if name}
    environ[JOB_VARIABLE] = job.submission_id
    if tell_ray:
        metadata = {**job.metadata, "job_submission_id": job.submission_id}
        environ[_JOB_CONFIG] = json.dumps({"runtime_env": {}, "metadata": metadata})
    return environ


def _enclosing_submission() -> str:
    with suppress(ValueError, LookupError, TypeError):
        name = str(json.loads(os.environ[_JOB_CONFIG])["metadata"]["job_submission_id"])
        return "" if exec_jobs.is_id(name) else name
    return ""


def _run_unrecorded(job: Job, reason: str) -> NoReturn:
    say(f"{reason}, so the command gets no job of its own")
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(job.words[0], job.words)
    except OSError as error:
        complaint, code = _refusal(job, error)
        say(complaint)
        os._exit(code)


def _refusal(job: Job, error: OSError) -> tuple[str, int]:
    name = repr(job.words[0][:500])[1:-1]
    if isinstance(error, FileNotFoundError):
        return f"{name}: command not found", _NOT_FOUND
    return f"{name}: {error.strerror}", _CANNOT_RUN


def _tell(link: socket.socket, *message: object) -> None:
    with suppress(OSError):
        link.send(json.dumps(message).encode(), socket.MSG_DONTWAIT * (message[0] == RESIZED))


def _finish(link: socket.socket, code: int, stop_signal: str) -> NoReturn:
    """Waits for the recorder, unless a further signal asks not to, and ends as the command did."""
    _tell(link, ENDED, code, stop_signal)
    stops = {each for each in _STOPS if signal.getsignal(each) != signal.SIG_IGN}
    for number in stops:
        signal.signal(number, lambda *_: _exit_as(code))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {*stops, signal.SIGTSTP})
    with suppress(OSError):
        link.recv(1)
    _exit_as(code)


def _exit_as(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # It would replace the command's dump.
        with suppress(OSError, ValueError):  # SIGKILL has no handler.
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    os._exit(code if code >= 0 else 128 - code)  # A container's process 1 outlives its own signal.
