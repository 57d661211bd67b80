"""Runs `raylog-otel exec` on real pipes and terminals, and pretends a driver for it to find."""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.commands import COMMAND
from tests.support.pretend_ray import make_session, start_raylet
from tests.support.waiting import until

EXEC = (*COMMAND, "exec")
ROOT = str(Path(__file__).parents[2])


def python(code):
    return sys.executable, "-c", textwrap.dedent(code)


def job_in(text):
    (submission_id,) = re.findall(r"raylog-otel: this is job (\w+)", text)
    return submission_id


def notices(text):
    """All but the one with the job's id."""
    return [each for each in re.findall(r"raylog-otel: (.*)", text) if "this is job" not in each]


class Execs:
    """The commands of one test, which share a temporary folder and are all ended with it."""

    def __init__(self, folder):
        self.folder = folder
        self.mark = {"STARTED_BY_TEST": str(folder)}
        self.environ = {**os.environ, **self.mark, "RAY_TMPDIR": str(folder), "PYTHONPATH": ROOT}
        self.environ["TPU_LOG_DIR"] = str(folder / "tpu_logs")
        self.environ.pop("PYTHONUNBUFFERED", None)
        self._terminals = []

    def start(self, *words, flags=(), env=None, launcher=(), **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [*launcher, *EXEC, *flags, "--", *words],
            env={**self.environ, **(env or {})},
            **{**pipes, "text": True, "start_new_session": True, "cwd": self.folder, **options},
        )

    def run(self, *words, input=None, **options):
        process = self.start(*words, **options)
        out, err = process.communicate(input, timeout=120)
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    def terminal(self, *command):
        self._terminals.append(Terminal(command, self.environ))
        return self._terminals[-1]

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if self.mark.items() <= process.environ().items():
                    found.append(process)
        return found

    def close(self):
        for terminal in self._terminals:
            terminal.hang_up()
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()


class Terminal:
    """A command as the leader of a terminal's session, and what the terminal has been sent."""

    def __init__(self, command, environ):
        self._master, slave = os.openpty()
        self.resize(30, 100)
        self.shown, self._expected = "", 0
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env={**environ, "TERM": "xterm", "PS1": "ready> ", "HISTFILE": ""},
        )
        os.close(slave)

    @property
    def modes(self):
        return termios.tcgetattr(self._master)

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text):
        """Waits for a text after the one that was last expected."""

        def is_shown():
            with suppress(OSError):
                while select.select([self._master], [], [], 0)[0]:
                    self.shown += os.read(self._master, 65536).decode(errors="replace")
            return text in self.shown[self._expected :]

        until(is_shown, what=lambda: f"{text!r} in {self.shown!r}")
        self._expected = self.shown.index(text, self._expected) + len(text)

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None


def connect(session_dir, job_id):
    """What a driver's `ray.init()` leaves, and a line of its worker."""
    logs, stamp = Path(session_dir, "logs"), time.strftime("%F %T")
    (logs / f"python-core-driver-{job_id}{'f' * 48}_{os.getpid()}.log").write_text(
        f"[{stamp},000 I 1 1] core_worker_process.cc:1: Constructing CoreWorkerProcess. pid: 1\n"
    )
    (logs / f"worker-{job_id * 7}-{job_id}-77.out").write_text(f"task of {os.getpid()}\n")
    print(f"\x1b[36m(work pid=77)\x1b[0m task of {os.getpid()}", flush=True)


def run_local_cluster(then):
    """As `ray.init()` and `ray.shutdown()` do. In between, it waits to be noticed."""
    name = time.strftime(f"session_%F_%H-%M-%S_{time.time_ns() % 10**6:06}_{os.getpid()}")
    node_id = os.urandom(28).hex()
    session_dir = make_session(Path(os.environ["RAY_TMPDIR"], "ray"), name, node_id)
    raylet = start_raylet(session_dir, node_id)
    until(lambda: any(session_dir.glob("logs/job-events-*")))
    connect(session_dir, "01000000")
    until(lambda: "the driver" in next(session_dir.glob("logs/job-events-*")).read_text())
    try:
        then(session_dir)
    finally:
        raylet.send_signal(signal.SIGKILL)
