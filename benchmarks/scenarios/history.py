"""A node that has been up for long."""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import checker
from benchmarks.checker import Tally
from benchmarks.harness import Bench, await_records
from benchmarks.meter import Failed
from benchmarks.results import Result, Row, Target
from benchmarks.shippers import OURS
from benchmarks.sink import Sink
from benchmarks.workload import Worker

FILES = 100_000
_AGE_S = 1200
_PATIENCE_S = 120


def finished_files(bench: Bench) -> Result:
    """Memory with 100,000 files that are shipped, and the CPU until a restart ships a line."""
    logs, workers = bench.new_session(), bench.scaled(FILES / 2)
    for index in range(workers):
        worker = Worker(logs, index)
        worker.write_now("print", index)
        for file in worker.files:
            os.utime(file, (time.time() - _AGE_S,) * 2)
    with Sink() as sink, OURS.start(logs, sink.server_port, logs.parent) as program:
        first = await_records(program, sink, Tally(workers), _PATIENCE_S)
        _await_checkpoint(logs.parent / "emitter")

    Worker(logs, workers).write_now("print", 0)
    with Sink() as sink, OURS.start(logs, sink.server_port, logs.parent) as program:
        deadline = time.monotonic() + _PATIENCE_S
        while not (sent := [seq for each in sink.requests for seq in checker.numbers(each)]):
            if time.monotonic() > deadline:
                raise Failed("the restarted emitter does not send the new line")
            time.sleep(0.02)
        cpu_s, peak_mib = program.cpu_s(), program.peak_mib()

    rows: list[Row] = [
        {
            "Run": "All is new",
            "CPU s": first.cpu_s,
            "Peak MiB": first.peak_mib,
            "Missing": first.tally.missing,
            "Repeated": len(first.tally.repeats),
        },
        {
            "Run": "A restart, until its first line",
            "CPU s": cpu_s,
            "Peak MiB": peak_mib,
            "Missing": int(0 not in sent),
            "Repeated": len(sent) - 1,
        },
    ]
    targets = [
        Target("Finished files: peak memory", max(first.peak_mib, peak_mib), 100, " MiB"),
        Target("Finished files: CPU until a restart ships", cpu_s, 3, " s"),
    ]
    return Result(f"{2 * workers:,} finished files", rows, targets)


def _await_checkpoint(state: Path) -> None:
    command = [sys.executable, "-m", "raylog_otel", "flush", f"--state-dir={state}"]
    done = subprocess.run([*command, f"--timeout={_PATIENCE_S}"], capture_output=True, text=True)
    if done.returncode:
        raise Failed(done.stderr)
