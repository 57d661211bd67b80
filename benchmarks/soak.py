"""Runs the emitter under random faults, and counts numbered lines at a receiver.

    python -m benchmarks.soak [--minutes 20] [--seed 1] [--faults-a-minute 30]

Workers write without pause while their files are rotated, moved and deleted, the backend fails
or refuses single lines, an included folder hangs, and the emitter is stopped and killed. It runs
with --delete-after. The last half has no restarts, so that a leak would show. Exits with 1 and
names the problems, if there are any. The folder that hangs needs root and FUSE.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from array import array
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from raylog_otel.schema import Attr
from raylog_otel.tail.checkpoints import SavedLogs
from tests.support.by_hand import HandStarted
from tests.support.fuse import Mount
from tests.support.receiver import LOGIN_PAGE, Receiver, Reply
from tests.support.shipping import rotate

WORKERS, LINES_A_SECOND, TICK_S, LINE_BYTES = 20, 1000, 0.05, 120
MOST_REPEATED_BYTES = 4 * 1024 * 1024
LONGEST_SILENCE_S = 30  # While the backend is well. The emitter's back-off can take half of it.
DURATIONS_S = (1, 5, 10, 45)
NO_JOB = "-"
FAILURES = {
    "503": Reply(503),
    "500": Reply(500),
    "429": Reply(429, retry_after=2),
    "403": Reply(403),
    "401": Reply(401),
    "login page": LOGIN_PAGE,
    "cut reply": Reply(cut=True),
    "slow reply": Reply(delay=1.5),
}


class Totals(NamedTuple):
    """Counts of lines."""

    lost: int
    repeated: int
    refused: int
    reported: int  # As refused by the backend.


class Worker:
    """A log, and a process whose life keeps --delete-after from it."""

    def __init__(self, logs: Path, number: int) -> None:
        self._process = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        self.path = logs / f"worker-{number:056x}-ffffffff-{self._process.pid}.out"
        self.job = f"{number % 200 + 2:02x}000000"
        self.path.write_text(f":job_id:{self.job}\n:task_name:soak\n")

    def end(self) -> None:
        self._process.communicate()


class Backend:
    """Decides each reply, and counts what it accepts."""

    def __init__(self) -> None:
        self.arrivals = array("H")  # By line number.
        self.wrong_jobs = 0
        self.losses: list[tuple[str, int]] = []  # Each report's text, and the records in it.
        self.failure: Reply | None = None
        self.failing_until = self.last_worker_line = 0.0

    def __call__(self, request) -> Reply | None:
        records, request.records = request.records, []
        reply = self.failure if time.monotonic() < self.failing_until else None
        if refused := [each.body for each in records if each.body.startswith("refuse ")]:
            reply = Reply(int(refused[0].split()[1]))
        for record in filter((reply or Reply()).keeps, records):
            if record.body.startswith("seq "):
                _, number, job, _ = record.body.split()
                self.arrivals[int(number)] += 1
                self.wrong_jobs += record.resource.get("job_id", NO_JOB) != job
                if job != NO_JOB:
                    self.last_worker_line = time.monotonic()
            elif record.event == "raylog_otel.data_lost":
                self.losses.append((record.body, record.attributes.get(Attr.LOSS_RECORDS, 0)))
        return reply


class Soak:
    def __init__(self, folder: Path, stack: ExitStack, seed: int, faults_a_minute: float) -> None:
        self.chance, self.faults_a_tick = random.Random(seed), faults_a_minute * TICK_S / 60
        self.included, self.mount_point = folder / "backing" / "train.log", folder / "mount"
        self.included.parent.mkdir()
        self.mount_point.mkdir()
        self.mount = stack.enter_context(Mount(self.included.parent, self.mount_point))
        if not self.mount.is_mounted:
            sys.exit("cannot mount the folder that hangs: run this as root, with /dev/fuse")
        self.receiver = stack.enter_context(Receiver())
        self.receiver.policy = self.backend = Backend()
        self.node = stack.enter_context(HandStarted(folder))
        self.faults: Counter[str] = Counter()
        self.workers = [Worker(self.node.logs, number) for number in range(WORKERS)]
        self.ended: list[Worker] = []
        self.moved: list[tuple[Path, int]] = []  # With the count of lines written by then.
        self.hanging_until = self.started_at = self.longest_silence_s = 0.0
        self.deleted_too_soon = 0

    def start(self) -> None:
        flags = "--include", self.mount_point, "--delete-after", "20s"
        self.node.start(self.receiver.environ, *flags, prefix=self.mount.enter)
        self.started_at = time.monotonic()

    def write(self, path: Path, job: str, count: int) -> None:
        arrivals = self.backend.arrivals
        numbers = range(len(arrivals), len(arrivals) + count)
        arrivals.extend([0] * count)
        with path.open("a") as file:
            file.writelines(f"seq {n} {job} ".ljust(LINE_BYTES - 1, "x") + "\n" for n in numbers)

    def work(self, count: int) -> None:
        worker = self.chance.choice(self.workers)
        self.deleted_too_soon += not worker.path.exists()
        self.write(worker.path, worker.job, count)

    def replace(self, worker: Worker) -> None:
        worker.end()
        self.ended.append(worker)
        self.workers.remove(worker)
        self.workers.append(Worker(self.node.logs, WORKERS + len(self.ended)))

    def fault(self, *, restarts: bool) -> None:
        kinds = {"rename": 10, "copy and truncate": 5, "move to old": 4, "delete": 4, "exit": 2}
        kinds |= {"burst": 1, "backend": 2, "refused line": 1, "hang": 1}
        kinds |= {"SIGKILL": 1.5 * restarts, "SIGTERM": 0.5 * restarts}
        [kind] = self.chance.choices(list(kinds), list(kinds.values()))
        worker, arrivals = self.chance.choice(self.workers), self.backend.arrivals
        if kind in ("rename", "copy and truncate"):
            rotate(worker.path, copy=kind != "rename")
        elif kind == "move to old":
            (old := self.node.logs / "old").mkdir(exist_ok=True)
            self.moved.append((worker.path.rename(old / worker.path.name), len(arrivals)))
            self.replace(worker)
        elif kind == "delete":
            # What is deleted unacknowledged goes with a killed emitter, and is reported as lost.
            if not self.moved or (restarts and not self.is_acknowledged(*self.moved[0])):
                return
            path, _ = self.moved.pop(0)
            for part in (path, *self.node.logs.glob(f"{path.name}.*")):
                part.unlink(missing_ok=True)
        elif kind == "exit":
            self.replace(worker)
        elif kind == "burst":
            self.work(50_000)
        elif kind == "backend":
            kind = self.chance.choice(list(FAILURES))
            self.backend.failure = FAILURES[kind]
            self.backend.failing_until = time.monotonic() + self.chance.choice(DURATIONS_S)
        elif kind == "refused line":
            with worker.path.open("a") as file:
                file.write(f"refuse {self.chance.choice([403, 500])} always\n")
        elif kind == "hang":
            self.mount.hang()
            self.hanging_until = time.monotonic() + self.chance.choice(DURATIONS_S)
        else:
            self.node.process.send_signal(signal.Signals[kind])
        self.faults[kind] += 1

    def is_acknowledged(self, path: Path, lines: int) -> bool:
        saved = SavedLogs(self.node.state / "offsets").logs()
        is_pending = any(log.unsent for log in saved if log.name == path.name)
        return 0 not in self.backend.arrivals[:lines] and not is_pending

    def run(self, seconds: float, *, restarts: bool) -> None:
        began = time.monotonic()
        while (now := time.monotonic()) < began + seconds:
            if restarts and self.node.process.poll() is not None:
                self.start()
            if 0 < self.hanging_until < now:
                self.end_hang()
            self.work(int(LINES_A_SECOND * TICK_S))
            self.write(self.included, NO_JOB, 1)
            if self.chance.random() < self.faults_a_tick:
                self.fault(restarts=restarts)
            excuses = began, self.started_at, self.backend.failing_until
            silence_s = now - max(self.backend.last_worker_line, *excuses)
            self.longest_silence_s = max(self.longest_silence_s, silence_s)
            time.sleep(TICK_S)
        self.backend.failing_until = 0
        self.end_hang()

    def end_hang(self) -> None:
        self.mount.answer()
        self.hanging_until = 0

    def restart(self) -> None:
        self.node.process.terminate()
        self.node.process.wait()
        self.start()

    def measure(self, when: str) -> None:
        """Once all is sent. A flush leaves out a folder that is not yet seen to answer again."""
        while self.node.command("flush", "--timeout", "90").returncode or self.is_mount_skipped():
            if self.node.process.poll() is not None:
                sys.exit(f"the emitter has ended:\n{self.node.output.read_text()}")
        self.node.flush()
        process = psutil.Process(self.node.process.pid)
        files = sum(path.is_file() for path in self.node.logs.rglob("*"))
        print(
            f"{when}: {process.memory_info().rss / 2**20:.1f} MiB, "
            f"{process.num_fds()} descriptors, {files} files",
            flush=True,
        )

    def is_mount_skipped(self) -> bool:
        return any(path.startswith(str(self.mount_point)) for path in self.node.status()["skipped"])

    def totals(self) -> Totals:
        arrivals = self.backend.arrivals
        return Totals(
            lost=arrivals.count(0),
            repeated=sum(arrivals) - len(arrivals) + arrivals.count(0),
            refused=self.faults["refused line"],
            reported=sum(records for _, records in self.backend.losses),
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults-a-minute", type=float, default=30)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        soak = Soak(Path(folder), stack, args.seed, args.faults_a_minute)
        soak.start()
        soak.measure("start")
        soak.run(args.minutes * 30, restarts=True)
        soak.restart()
        soak.work(50_000)
        soak.measure("half way, after the last restart and a burst")
        half = soak.totals()
        soak.run(args.minutes * 30, restarts=False)
        soak.measure("end")
        return report(soak, half, soak.totals(), soak.node.status()["deleted_files"])


def report(soak: Soak, half: Totals, end: Totals, deleted_files: int) -> int:
    backend = soak.backend
    print("faults:", ", ".join(f"{count} {kind}" for kind, count in soak.faults.most_common()))
    print(
        f"{len(backend.arrivals):,} lines written, {end.lost:,} lost, {end.repeated:,} repeated "
        f"({end.repeated - half.repeated:,} since the last restart), "
        f"{backend.wrong_jobs:,} with a wrong job\n"
        f"{end.refused} more lines always refused, {end.reported} reported lost\n"
        f"{deleted_files} files deleted by --delete-after since the last restart\n"
        f"{soak.longest_silence_s:.0f} s at most without a worker's line while the backend was well"
    )
    allowed = (soak.faults["SIGKILL"] + soak.faults["SIGTERM"]) * MOST_REPEATED_BYTES // LINE_BYTES
    checks = {
        "lines were lost": end.lost,
        "lines have a wrong job": backend.wrong_jobs,
        "more lines were repeated than the kills allow": end.repeated > min(allowed, half.repeated),
        # A kill can cost a report, or repeat it.
        "since the last restart, not every refused line was reported once": (
            end.reported - half.reported != end.refused - half.refused
        ),
        "shipping stood still": soak.longest_silence_s > LONGEST_SILENCE_S,
        "a live worker's file was deleted": soak.deleted_too_soon,
        "--delete-after deleted nothing": not deleted_files,
        **{f"a false report: {text}": not records for text, records in backend.losses},
    }
    for problem in filter(checks.get, checks):
        print("FAILED:", problem)
    return int(any(checks.values()))


if __name__ == "__main__":
    sys.exit(main())
