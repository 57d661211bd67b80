"""A node's session folder with one job in it, and the real emitter to ship it."""

import os
import subprocess
import sys
from contextlib import contextmanager

NODE_ID, WORKER_ID, JOB_ID = "ab" * 28, "cd" * 28, "02000000"


class Node:
    def __init__(self, folder):
        self.folder = folder
        self.logs = folder / "session" / "logs"
        self.logs.mkdir(parents=True)

    def print(self, lines):
        """Writes lines as a worker of the job would."""
        with (self.logs / f"worker-{WORKER_ID}-{JOB_ID}-4242.out").open("a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def print_numbered(self, count):
        lines = [f"line {number} of the job's output" for number in range(count)]
        self.print(lines)
        return lines

    def shipping(self, environ, exit_code=0):
        flags = [f"--node-id={NODE_ID}", "--tpu-worker-id=3"]
        return shipping(self.logs.parent, self.folder, environ, *flags, exit_code=exit_code)

    def ship(self, environ, exit_code=0):
        with self.shipping(environ, exit_code):
            pass


@contextmanager
def shipping(session_dir, folder, environ, *flags, exit_code=0):
    """Runs `raylog-otel run --once` meanwhile, and then waits for its end."""
    command = [
        *(sys.executable, "-m", "raylog_otel", "run", "--once", f"--session-dir={session_dir}"),
        *(f"--state-dir={folder / 'state'}", f"--tpu-log-dir={folder / 'tpu_logs'}", *flags),
    ]
    output = folder / "emitter.log"
    with output.open("w") as log:
        emitter = subprocess.Popen(command, env={**os.environ, **environ}, stdout=log, stderr=log)
    try:
        yield emitter
        assert emitter.wait(120) == exit_code, output.read_text()
    finally:
        emitter.kill()
        emitter.wait()
