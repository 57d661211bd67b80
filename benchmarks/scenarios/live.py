"""Files that are written while the shipper runs."""

import math
import os
import random
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import workload
from benchmarks.checker import Tally
from benchmarks.harness import Bench, await_records, sleep_until
from benchmarks.meter import Program
from benchmarks.results import Result, Row, Target
from benchmarks.shippers import OURS, Shipper
from benchmarks.sink import Sink
from benchmarks.workload import ONE_LINE_KINDS, Worker

_ONE_FOR_EACH_FILE = ("print", "python")


@dataclass
class _Run:
    program: Program
    sink: Sink
    tally: Tally
    written: dict[int, float] = field(default_factory=dict)  # When, by number.

    def await_start(self, shipper: Shipper) -> None:
        """The emitter's start ends with its first metrics, for which it loads the SDK."""
        if shipper is OURS:
            self.sink.has_metrics.wait(60)

    def write(self, worker: Worker, seq: int, kinds: Sequence[str] = ONE_LINE_KINDS) -> None:
        self.written[seq] = worker.write_now(worker.kinds(1, kinds)[0], seq)

    def finish(self) -> list[float]:
        """How long each line took from its write to the receiver, shortest first."""
        await_records(self.program, self.sink, self.tally)
        return sorted(self.tally.arrived[seq] - when for seq, when in self.written.items())

    @contextmanager
    def metered(self, row: Row) -> Iterator[None]:
        cpu_s, began = self.program.cpu_s(), time.monotonic()
        yield
        row["% of a core"] = 100 * (self.program.cpu_s() - cpu_s) / (time.monotonic() - began)

    def outcome(self) -> Row:
        return {"Peak MiB": self.program.peak_mib(), "Missing": self.tally.missing}


def quiet(bench: Bench) -> Result:
    """The cost of watching 5,000 quiet files, and how soon a line in one of them arrives."""
    count, rows = bench.scaled(2500), []
    for shipper in bench.on_the_job:
        logs, row = bench.new_session(), {"Shipper": shipper.name}
        workers = _quiet_workers(logs, count)
        woken = workers[:: max(1, count // 36)]
        with _running(shipper, logs, count, len(woken)) as run:
            run.await_start(shipper)
            # Two whole rounds of the emitter's slowest polling.
            with run.metered(row):
                time.sleep(bench.scaled(18))
            for seq, worker in enumerate(woken, count):
                run.write(worker, seq)
                time.sleep(0.05)
            rows.append(row | {"Slowest line, s": run.finish()[-1]} | run.outcome())
    targets = [
        Target(f"{2 * count:,} quiet files: CPU", rows[0]["% of a core"], 0.5, "% of a core"),
        Target(f"{2 * count:,} quiet files: a new line", rows[0]["Slowest line, s"], 10, " s"),
    ]
    return Result(f"{2 * count:,} quiet files", rows, targets)


def steady(bench: Bench) -> Result:
    """The cost of one worker that writes 1,000 records a second, one write each."""
    count, rows = bench.scaled(15_000), []
    for shipper in bench.on_the_job:
        logs, row = bench.new_session(), {"Shipper": shipper.name}
        (worker,) = _quiet_workers(logs, 1)
        with _running(shipper, logs, 1, len(_ONE_FOR_EACH_FILE) + count) as run:
            run.await_start(shipper)
            # How soon a line in an idle file is seen is for `quiet` to measure.
            for seq, kind in enumerate(_ONE_FOR_EACH_FILE, 1):
                worker.write_now(kind, seq)
            time.sleep(1)
            with run.metered(row):
                began = time.monotonic()
                for index in range(count):
                    sleep_until(began + index / 1000)
                    seq = 1 + len(_ONE_FOR_EACH_FILE) + index
                    run.write(worker, seq, tuple(workload.MIX))
            row |= _percentiles(run.finish())
            row["Wire bytes a record"] = run.sink.wire_bytes / count
            rows.append(row | run.outcome())
    targets = [
        Target("1,000 lines a second: CPU", rows[0]["% of a core"], 3, "% of a core"),
        Target("1,000 lines a second: p99 delay", rows[0]["p99 ms"], 250, " ms"),
    ]
    return Result("One worker writing 1,000 lines a second", rows, targets)


def latency(bench: Bench) -> Result:
    """From a write to the receiver, where no next line follows soon to push a line along."""
    count, rows = bench.scaled(500), []
    for shipper in bench.on_the_job:
        logs, chance = bench.new_session(), random.Random(0)
        workers = [Worker(logs, index) for index in range(20)]
        for seq, worker in enumerate(workers):
            worker.write_now("print", seq)
        with _running(shipper, logs, len(workers), count) as run:
            for seq in range(len(workers), len(workers) + count):
                time.sleep(chance.expovariate(50))
                run.write(chance.choice(workers), seq)
            rows.append({"Shipper": shipper.name} | _percentiles(run.finish()) | run.outcome())
    target = Target("A line in an active file: p99 delay", rows[0]["p99 ms"], 250, " ms")
    return Result("40 active files, each with about a line a second", rows, [target])


def flood(bench: Bench) -> Result:
    """How long quiet workers wait beside one that writes 200 MB at once."""
    logs, count, flooded = bench.new_session(), 30, bench.scaled(1_430_000)
    workers = _quiet_workers(logs, count)
    loud, stored = Worker(logs, count), Worker(bench.new_session(), count)
    size = sum(stored.write_past(range(2 * count, 2 * count + flooded), time.time()))
    with _running(OURS, logs, count, count + flooded, delay_s=0.05) as run:
        for source, target in zip(stored.files, loud.files, strict=True):
            with source.open("rb") as reading, target.open("ab") as writing:
                shutil.copyfileobj(reading, writing)
        began = time.monotonic()
        for seq, worker in enumerate(workers, count):
            run.write(worker, seq)
            time.sleep(0.15 * bench.scale)
        delays = run.finish()
        row = {
            "Flood drained, s": run.tally.last_arrival - began,
            "Last quiet line written, s": max(run.written.values()) - began,
            "Slowest quiet line, s": delays[-1],
        } | run.outcome()
    title = f"A quiet worker beside a {size / 1e6:.0f} MB flood"
    return Result(f"{title}, replies in 50 ms", [row], [Target(title, delays[-1], 1, " s")])


def _quiet_workers(logs: Path, count: int) -> list[Worker]:
    """Each printed one line, ten minutes ago."""
    workers, then = [Worker(logs, index) for index in range(count)], time.time() - 600
    for seq, worker in enumerate(workers):
        worker.write_now("print", seq)
        for file in worker.files:
            os.utime(file, (then, then))
    return workers


@contextmanager
def _running(
    shipper: Shipper, logs: Path, there: int, to_come: int, delay_s: float = 0.0
) -> Iterator[_Run]:
    """A shipper that has sent the records that were `there` when it started."""
    with Sink(delay_s) as sink, shipper.start(logs, sink.server_port) as program:
        await_records(program, sink, Tally(there))
        yield _Run(program, sink, Tally(there + to_come))


def _percentiles(delays_s: list[float]) -> Row:
    return {f"p{p} ms": 1000 * delays_s[math.ceil(len(delays_s) * p / 100) - 1] for p in (50, 99)}
