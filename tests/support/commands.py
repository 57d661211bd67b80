"""Runs `raylog-otel` as a user would."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.forking import Forked

COMMAND = (sys.executable, "-m", "raylog_otel")
fork = False  # Set by --fork-commands.


def _environ(env):
    return {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}


def start(words, env, out, err, prefix=()):
    """Returns the process, which appends its output to these paths. `prefix` is a launcher."""
    words = [str(word) for word in words]
    environ = _environ(env)
    if fork and not prefix:
        return Forked(words, environ, out, err)
    with open(out, "ab") as stdout, open(err, "ab") as stderr:
        return subprocess.Popen(
            [*prefix, *COMMAND, *words], env=environ, stdout=stdout, stderr=stderr
        )


def raylog_otel(*arguments, env=None, timeout=120):
    if not fork:
        options = {"env": _environ(env), "capture_output": True, "text": True, "timeout": timeout}
        return subprocess.run([*COMMAND, *arguments], **options)
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        process = start(arguments, env, out.name, err.name)
        try:
            code = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, code, out.read(), err.read())


class Background:
    """A process, and what it has written so far."""

    def __init__(self, words, env, log):
        self._log = Path(log.name)
        self._process = start(words, env, log.name, log.name)

    def __getattr__(self, name):
        return getattr(self._process, name)

    @property
    def output(self):
        return self._log.read_text()

    def stop(self, number=signal.SIGTERM):
        self.send_signal(number)
        return self.wait(60)


@contextmanager
def running_emitter(*flags, env=None):
    with tempfile.NamedTemporaryFile("ab") as log:
        emitter = Background(["run", *flags], env, log)
        try:
            yield emitter
        finally:
            emitter.kill()
            emitter.wait()
