"""`raylog-otel run` as a real process on a made-up session folder, with the commands beside it."""

import json

from tests.support.commands import raylog_otel, start
from tests.support.waiting import until

NODE_ID = "c0ffee00" * 7


class HandStarted:
    def __init__(self, folder):
        self.session = folder / "session_2026-01-02_03-04-05_000006_7"
        self.logs, self.state = self.session / "logs", self.session / "raylog-otel"
        self.logs.mkdir(parents=True)
        self.output = folder / "emitter.out"
        self.process = None
        self.written = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            self.process.wait()

    def start(self, environ, *flags, prefix=()):
        place = ["--session-dir", self.session, "--tpu-log-dir", self.session / "no-tpu"]
        words = ["run", *place, "--node-id", NODE_ID, *flags]
        self.output.touch()
        self.process = start(words, environ, self.output, self.output, prefix)
        if "--once" not in flags:
            until(lambda: any(self.state.glob("nodes/*/status.json")), what=self.output.read_text)

    def write(self, count, name="app.log"):
        """Appends numbered lines."""
        first = len(self.written)
        lines = [f"line {number} of the test" for number in range(first, first + count)]
        self.written += lines
        with (self.logs / name).open("a") as file:
            file.write("\n".join(lines) + "\n")

    def command(self, *words):
        return raylog_otel(*words, "--state-dir", self.state)

    def flush(self):
        result = self.command("flush", "--timeout", "90")
        assert result.returncode == 0, result.stderr + self.output.read_text()

    def status(self):
        result = self.command("status", "--json")
        return {**json.loads(result.stdout), "exit": result.returncode}

    def status_when(self, condition):
        return until(lambda: condition(status := self.status()) and status, what=self.status)
