"""What `why`, `logs` and `jobs` cost on a cluster with a long history."""

import json
import re
import time
import urllib.request
from pathlib import Path

from benchmarks import long_session, servers, workload
from benchmarks.harness import Bench
from benchmarks.meter import Failed, Usage
from benchmarks.results import Figure, Result, Row, Target
from benchmarks.shippers import OURS, Shipper

JOBS, LINES, CRASHES, WORKERS = 2000, 1_000_000, 50_000, 8
_UTC = {"TZ": "UTC"}  # The capture's zone.


def why(bench: Bench) -> Result:
    """CPU for `why` on one of 200 and one of 2,000 jobs, from folders."""
    asked = {}
    for jobs in bench.scaled(JOBS / 10), bench.scaled(JOBS):
        folders, plays = long_session.write(bench.scratch / str(jobs), jobs)
        asked[jobs] = "why", long_session.job_name("segfault", plays // 2), *_flags(folders)
    few, many = asked
    rows: list[Row] = []
    for release in bench.releases:
        runs = _runs(bench, release, asked, "crashed")
        cpu_s = {jobs: Figure(run.cpu_s for run in runs[jobs]) for jobs in asked}
        rows.append(
            {
                "Shipper": release.name,
                **{f"CPU s, {jobs:,} jobs": figure for jobs, figure in cpu_s.items()},
                "Ratio": cpu_s[many].over(cpu_s[few]),
                "Peak MiB": Figure(run.peak_mib for run in runs[many]),
            }
        )
    target = Target("`why` among ten times the jobs: CPU", rows[0]["Ratio"], 3, " times")
    return Result("`why` for one job, from folders", rows, [target])


def tail(bench: Bench) -> Result:
    """CPU for `logs JOB --tail 20` on a job of a million lines, from folders."""
    rows: list[Row] = [{"Shipper": release.name} for release in bench.releases]
    for shape, kinds in ("bare prints", ["print"]), ("mixed lines", list(workload.MIX)):
        folders, _ = long_session.write(bench.scratch / shape, 1)
        job = long_session.job_name("chatty", 0)
        last = long_session.add_output(folders, job, bench.scaled(LINES), WORKERS, kinds)
        asked = {shape: ("logs", job, "--tail", "20", *_flags(folders))}
        for row, release in zip(rows, bench.releases, strict=True):
            runs = _runs(bench, release, asked, last)[shape]
            row[f"CPU s, {shape}"] = Figure(run.cpu_s for run in runs)
    slowest = max(value for key, value in rows[0].items() if key != "Shipper")
    title = f"`logs JOB --tail 20` on {bench.scaled(LINES):,} lines, from folders"
    return Result(title, rows, [Target("`logs --tail 20`: CPU", slowest, 1, " s")])


def backend(bench: Bench) -> Result:
    """The queries of `jobs`, and the memory of `why` beside other crashes, on VictoriaLogs."""
    if not bench.victorialogs:
        raise Failed("it needs VictoriaLogs: name its binary with --victorialogs")
    folders, plays = long_session.write(bench.scratch / "nodes", bench.scaled(JOBS))
    job = long_session.job_name("segfault", plays // 2)
    rows: list[Row] = [{"Shipper": release.name} for release in bench.releases]
    with servers.victorialogs(bench) as port:
        url = f"http://127.0.0.1:{port}"
        for folder in folders:
            endpoint = {"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"{url}/insert/opentelemetry/v1/logs"}
            state = bench.scratch / f"state-{folder.name}"
            OURS.run("run", "--once", *_flags([folder]), "--state-dir", state, **endpoint, **_UTC)
        _request(url, "/internal/force_flush")
        for row, release in zip(rows, bench.releases, strict=True):
            before = _queries(url) - 1  # The request that finds out that it is not Loki.
            usage = _run(release, ("jobs", "--from", url), job)
            row |= {"Queries of `jobs`": _queries(url) - before, "CPU s": usage.cpu_s}
        for beside in "alone", "beside crashes":
            for row, release in zip(rows, bench.releases, strict=True):
                usage = _run(release, ("why", job, "--from", url), "crashed")
                row[f"MiB of `why`, {beside}"] = usage.peak_mib
            if beside == "alone":
                _add_crashes(url, bench.scaled(CRASHES))
    ours = {key: float(value) for key, value in rows[0].items() if key != "Shipper"}
    more = ours["MiB of `why`, beside crashes"] / ours["MiB of `why`, alone"]
    targets = [
        Target("`jobs` from a backend: queries", ours["Queries of `jobs`"], 20),
        Target("`why` beside another cluster's crashes: memory", round(more, 2), 1.01, " times"),
    ]
    title = f"{bench.scaled(JOBS):,} jobs and {bench.scaled(CRASHES):,} crashes in VictoriaLogs"
    return Result(title, rows, targets)


def _flags(folders: list[Path]) -> list[str]:
    return [f"--session-dir={folder}" for folder in folders]


def _runs(bench: Bench, release: Shipper, commands: dict, answer: str) -> dict:
    """The first release takes up to minutes, so it runs each command once."""

    def measure(key: object) -> Usage:
        return _run(release, commands[key], answer)

    if release is OURS:
        return bench.interleaved(list(commands), measure)
    return {key: [measure(key)] for key in commands}


def _run(release: Shipper, words: tuple[object, ...], answer: str) -> Usage:
    usage = release.run(*words, **_UTC)
    if release is OURS and answer not in usage.output:
        raise Failed(f"{answer!r} is not in the answer of {words[:2]}:\n{usage.output[-2000:]}")
    return usage


def _add_crashes(url: str, count: int) -> None:
    """Copies of a real one, as of another cluster that has the same job ids."""
    found = _request(
        url, "/select/logsql/query", 'query="event.name":="ray.worker_crash" | limit 1'
    )
    crash = {key: value for key, value in json.loads(found).items() if "_stream" not in key}
    crash |= {"ray.session": "session_2026-01-02_03-04-05_000006_7", "node_id": "cc" * 28}
    began = time.time_ns() - 3600 * 10**9
    rows = (
        {
            **crash,
            "_time": str(began + n * 10**7),
            "job_id": (n % 4000).to_bytes(4, "little").hex(),
            "submission_id": f"other-{n % 4000}",
        }
        for n in range(count)
    )
    _request(url, "/insert/jsonline", "\n".join(map(json.dumps, rows)), "application/stream+json")
    _request(url, "/internal/force_flush")


def _queries(url: str) -> int:
    time.sleep(1.1)  # It keeps its metrics for a second.
    metrics = _request(url, "/metrics")
    counts = re.findall(
        r'^vl_http_requests_total\{path="/select/logsql/query"\} (\d+)', metrics, re.M
    )
    return sum(map(int, counts))


def _request(
    url: str, path: str, body: str = "", kind: str = "application/x-www-form-urlencoded"
) -> str:
    request = urllib.request.Request(url + path, body.encode() or None, {"Content-Type": kind})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return reply.read().decode()
