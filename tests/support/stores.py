"""The two backends behind one face, and a command that runs beside a test."""

import subprocess
import threading
from contextlib import contextmanager

from raylog_otel.records import rfc3339
from tests.support.commands import COMMAND, raylog_otel
from tests.support.components import VictoriaLogs
from tests.support.receiver import Receiver
from tests.support.waiting import until


class Victoria(VictoriaLogs):
    """Takes rows and gives flags as the stand-in for Loki does. Each tenant starts out empty."""

    account = 0

    @property
    def flags(self):
        return ["--from", self.url, "--header", f"AccountID: {self.account}"]

    def add(self, rows):
        lines = [{"_time": rfc3339(time), "_msg": body, **fields} for time, body, fields in rows]
        self.insert(lines, self.account)
        self.flush()


def row(time, body, **fields):
    names = {name.replace("__", "."): str(value) for name, value in fields.items()}
    return time, body, {"service.name": "ray", "node_id": "aa" * 28, **names}


def ship(folders, state, env):
    for folder in folders:
        flags = ("--session-dir", folder, "--state-dir", state / f"{abs(hash(folder))}")
        shipped = raylog_otel("run", "--once", *flags, env=env)
        assert shipped.returncode == 0, shipped.stderr


def shipped_rows(folders, state, env=None):
    """What the emitter sends of some folders, with each value as a backend would keep it."""
    with Receiver() as receiver:
        ship(folders, state, {**receiver.environ, **(env or {})})
    return [
        (each.time, each.body, _as_kept({**each.resource, **each.attributes}, each.severity))
        for each in receiver.records
    ]


def _as_kept(fields, severity):
    kept = {key: str(v).lower() if isinstance(v, bool) else str(v) for key, v in fields.items()}
    return {**kept, "severity_number": str(severity)} if severity else kept


class Following:
    def __init__(self, process):
        self.process, self.lines, self.notices = process, [], []
        for pipe, lines in ((process.stdout, self.lines), (process.stderr, self.notices)):
            threading.Thread(target=self._gather, args=(pipe, lines), daemon=True).start()

    def _gather(self, pipe, lines):
        with pipe:
            for line in pipe:
                lines.append(line.rstrip("\n"))

    @property
    def last_words(self):
        return [line.rpartition(" ")[2] for line in self.lines]

    def wait_for(self, word):
        until(lambda: word in self.last_words, what=lambda: (self.lines[-5:], self.notices))


@contextmanager
def following(*flags):
    command = [*COMMAND, "logs", "--follow", *flags]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        yield Following(process)
    finally:
        process.terminate()
        process.wait()
