"""Forks `raylog-otel` from a process that has imported it, for `pytest --fork-commands`.

Imports take most of the time of a short command. A forked one is still a process of its own, with
its signals and exit code, but it skips the interpreter's start and end. So `make test` never forks.
"""

import multiprocessing
import os
import subprocess
import sys
import time

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [__name__, *(f"raylog_otel.cli.{name}" for name in ("run", "status", "flush", "logs"))]
)


class Forked:
    """As much of `subprocess.Popen` as the tests use. `out` and `err` are paths to append to."""

    def __init__(self, words, environ, out, err):
        self.args = words
        self._process = _CONTEXT.Process(target=_main, args=(words, environ, out, err), daemon=True)
        self._process.start()
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _main(words, environ, out, err):
    from raylog_otel.cli import main

    for descriptor, path in ((1, out), (2, err)):
        with open(path, "ab") as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environ)
    time.tzset()
    sys.exit(main(words))
