"""Files that are all there when the shipper starts."""

import http.client
import json
import time
import urllib.parse
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from benchmarks import checker, servers, workload
from benchmarks.checker import Tally
from benchmarks.harness import Bench, await_records
from benchmarks.meter import Failed
from benchmarks.results import Result, Row, Target, joined
from benchmarks.shippers import FIRST, FLOOR, OURS, Job, Shipper
from benchmarks.sink import Sink

RECORDS = 1_000_000
_RATIO = "Ours / this"
_KEEP_ALL = {"RAYLOG_OTEL_KEEP_COPIES": "true", "RAYLOG_OTEL_KEEP_STATE_DUMPS": "true"}


def backlog(bench: Bench) -> Result:
    """CPU, memory and bytes on the wire for a million records."""
    logs, records = bench.new_session(), bench.scaled(RECORDS)
    workload.write_backlog(logs, records)

    def measure(shipper: Shipper) -> Row:
        row, sink = _ship(shipper, logs, records)
        if shipper.job is Job.FULL and (undone := checker.left_undone(sink.requests[::20])):
            raise Failed(f"{shipper.name} left out: {', '.join(sorted(undone))}")
        if shipper.program == "vlagent" and bench.victorialogs:
            _count_in_victorialogs(bench, sink, records - row["Missing"])
        return row | {"Wire bytes a record": sink.wire_bytes / records}

    rows = _compare(bench, measure)
    limits = {
        FLOOR.name: 12,
        "vlagent, parsing only JSON": 1.5,
        "Fluent Bit, same job": 1 / 3,
        "Collector, same job": 1 / 3,
        "Fluent Bit, no parsing": 1,
    }
    targets = _cpu_targets("A backlog", rows, limits)
    targets.append(Target("A backlog: peak memory", rows[1]["Peak MiB"], 80, " MiB"))
    return Result(f"{records:,} records, {_megabytes(logs)}", rows, targets)


def replay(bench: Bench) -> Result:
    """CPU and memory for the logs of a real Ray head."""
    logs = bench.new_session()
    marks = workload.write_replay(logs, bench.scaled(40))
    # By default the emitter drops copies and state dumps. Here it has to send what the others do.
    rows = _compare(bench, lambda shipper: _ship(shipper, logs, marks, **_KEEP_ALL)[0])
    targets = _cpu_targets("Real logs", rows, {FIRST.name: 0.4})
    return Result(f"Real Ray logs, {_megabytes(logs)}", rows, targets)


def tenfold(bench: Bench) -> Result:
    """How CPU and memory grow from one million records to ten."""
    rows = []
    for records in (bench.scaled(RECORDS), 10 * bench.scaled(RECORDS)):
        logs = bench.new_session()
        workload.write_backlog(logs, records)
        runs = [_ship(OURS, logs, records)[0] for _ in range(1 if rows else bench.rounds)]
        rows.append({"Records": records} | joined(runs))
    one, ten = rows
    targets = [
        Target("Ten times the backlog: CPU", ten["CPU s"] / one["CPU s"], 11, " times"),
        Target("Ten times the backlog: memory", ten["Peak MiB"] / one["Peak MiB"], 1.2, " times"),
    ]
    return Result("Ten times the backlog", rows, targets)


def slow_backend(bench: Bench) -> Result:
    """Records a second when each reply takes 100 ms, and what a SIGKILL then repeats."""
    logs, records = bench.new_session(), bench.scaled(RECORDS)
    sizes = workload.write_backlog(logs, records)
    with Sink(delay_s=0.1) as sink, OURS.start(logs, sink.server_port) as program:
        whole = await_records(program, sink, Tally(records))
    busy_s = whole.tally.last_arrival - sink.requests[0].arrived + sink.delay_s

    kills, lives = 4, []
    for life in range(kills + 1):
        with Sink(delay_s=0.1) as own, OURS.start(logs, own.server_port, logs.parent) as program:
            if life == kills:
                await_records(program, own, Tally(records), patience_s=5)
            while life < kills and own.wire_bytes < sink.wire_bytes / (kills + 2):
                program.check()
                time.sleep(0.1)
        lives.append({seq for request in own.requests for seq in checker.numbers(request)})
    # A repeat counts against the kill that caused it, whichever later life sends it.
    later: set[int] = set()
    repeated = []
    for sent in reversed(lives):
        repeated.append(sum(sizes[seq] for seq in sent & later) / 2**20)
        later |= sent

    row = {
        "Records a second": records / busy_s,
        "Peak MiB": whole.peak_mib,
        "Kills": kills,
        "Most MiB repeated after one": max(repeated),
        "Missing": whole.tally.missing + records - len(later),
    }
    targets = [
        Target("Replies in 100 ms: records a second", records / busy_s, 100_000, at_least=True),
        Target("Replies in 100 ms: repeated after a SIGKILL", max(repeated), 4, " MiB"),
    ]
    return Result("A backend that replies in 100 ms", [row], targets)


def _ship(shipper: Shipper, logs: Path, records: int, **environ: str) -> tuple[Row, Sink]:
    with Sink() as sink, shipper.start(logs, sink.server_port, **environ) as program:
        delivery = await_records(program, sink, Tally(records))
        row = {
            "Shipper": shipper.name,
            "CPU s": float(program.output()) if shipper is FLOOR else delivery.cpu_s,
            "Peak MiB": delivery.peak_mib,
            "Missing": delivery.tally.missing,
            "Repeated": len(delivery.tally.repeats),
        }
    return row, sink


def _compare(bench: Bench, measure: Callable[[Shipper], Row]) -> list[Row]:
    runs = bench.interleaved((FLOOR, *bench.releases, *bench.peers), measure)
    rows = {shipper: joined(each) for shipper, each in runs.items()}
    for shipper, row in rows.items():
        if shipper is not OURS:
            row[_RATIO] = rows[OURS]["CPU s"].over(row["CPU s"])
    return list(rows.values())


def _cpu_targets(title: str, rows: list[Row], limits: dict[str, float]) -> list[Target]:
    return [
        Target(f"{title}: CPU, relative to {name}", row[_RATIO], limits[name])
        for row in rows
        if (name := row["Shipper"]) in limits
    ]


def _megabytes(logs: Path) -> str:
    files = sum(path.is_file() for path in logs.rglob("*"))
    return f"{workload.size_of(logs) / 1e6:,.0f} MB in {files} files"


def _count_in_victorialogs(bench: Bench, sink: Sink, expected: int) -> None:
    """Hands the stored requests to the one program that is sure to read vlagent's format."""
    with (
        servers.victorialogs(bench) as port,
        closing(http.client.HTTPConnection("127.0.0.1", port)) as connection,
    ):

        def post(path: str, body: bytes = b"", encoding: str = "") -> bytes:
            connection.request("POST", path, body, {"content-encoding": encoding})
            return connection.getresponse().read()

        for request in sink.requests:
            post("/insert/native?version=v1", request.body, request.encoding)
        post("/internal/force_flush")
        query = urllib.parse.urlencode({"query": "seq | stats count() records"})
        stored = int(json.loads(post(f"/select/logsql/query?{query}"))["records"])
    if stored < expected:
        raise Failed(f"VictoriaLogs holds {stored:,} of vlagent's {expected:,} records")
