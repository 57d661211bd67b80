"""A node that has been up for long."""

import itertools
import os
import time
from pathlib import Path

from benchmarks import checker
from benchmarks.checker import Tally
from benchmarks.harness import Bench, await_records
from benchmarks.meter import Failed
from benchmarks.results import Result, Row, Target, joined
from benchmarks.shippers import OURS, Shipper
from benchmarks.sink import Sink
from benchmarks.workload import Worker

FILES = 100_000
_AGE_S = 1200
_PATIENCE_S = 120


def finished_files(bench: Bench) -> Result:
    """Memory with 100,000 files that are shipped, and the CPU until a restart ships new lines."""
    logs, count = bench.new_session(), bench.scaled(FILES / 2)
    indexes, rounds = itertools.count(count), bench.rounds
    oldest = [_finished_worker(logs, index) for index in range(min(rounds, count))]
    for index in range(len(oldest), count):
        _finished_worker(logs, index)
    firsts = {release: _ship_all(release, logs, count) for release in bench.releases}

    restarts: dict[Shipper, list[Row]] = {release: [] for release in bench.releases}
    for finished in itertools.islice(itertools.cycle(oldest), rounds):
        finished.write_now("print", 0)
        Worker(logs, next(indexes)).write_now("print", 1)
        for release, runs in restarts.items():
            runs.append(_restart(release, logs))

    first, restart = firsts[OURS], joined(restarts[OURS])
    peak_mib = max(first["Peak MiB"], restart["Peak MiB"])
    targets = [
        Target("Finished files: peak memory", peak_mib, 100, " MiB"),
        Target("Finished files: CPU until a restart ships", restart["CPU s"], 3, " s"),
    ]
    rows = [*firsts.values(), *map(joined, restarts.values())]
    return Result(f"{2 * count:,} finished files", rows, targets)


def _finished_worker(logs: Path, index: int) -> Worker:
    worker = Worker(logs, index)
    worker.write_now("print", index)
    for file in worker.files:
        os.utime(file, (time.time() - _AGE_S,) * 2)
    return worker


def _ship_all(release: Shipper, logs: Path, count: int) -> Row:
    (state := logs.parent / release.name).mkdir()
    with Sink() as sink, release.start(logs, sink.server_port, state) as program:
        delivery = await_records(program, sink, Tally(count), _PATIENCE_S)
        _await_checkpoint(release, state)
        peak_mib = program.peak_mib()
    counts = {"Missing": delivery.tally.missing, "Repeated": len(delivery.tally.repeats)}
    return _row("All is new", release, delivery.cpu_s, peak_mib) | counts


def _restart(release: Shipper, logs: Path) -> Row:
    """One line has come in a new file, and one in a file that was finished long ago."""
    state = logs.parent / release.name
    with Sink() as sink, release.start(logs, sink.server_port, state) as program:
        deadline = time.monotonic() + _PATIENCE_S
        while not {0, 1} <= set(_numbers(sink)):
            if time.monotonic() > deadline:
                raise Failed(f"after a restart, {release.name} does not send the new lines")
            time.sleep(0.02)
        cpu_s = program.cpu_s()
        _await_checkpoint(release, state)
        row = _row("A restart, until it ships", release, cpu_s, program.peak_mib())
        return row | {"Missing": 0, "Repeated": len(_numbers(sink)) - 2}


def _numbers(sink: Sink) -> list[int]:
    return [seq for request in sink.requests for seq in checker.numbers(request)]


def _row(run: str, release: Shipper, cpu_s: float, peak_mib: float) -> Row:
    return {"Run": run, "Shipper": release.name, "CPU s": cpu_s, "Peak MiB": peak_mib}


def _await_checkpoint(release: Shipper, state: Path) -> None:
    release.run("flush", f"--state-dir={state / 'emitter'}", f"--timeout={_PATIENCE_S}")
