"""The emitter as the hook starts it, on a real cluster: the demo's head and worker."""

import os
import shlex
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil

from benchmarks import meter
from benchmarks.checker import Tally
from benchmarks.harness import Bench
from benchmarks.meter import Failed
from benchmarks.results import Result, Row, Target
from benchmarks.shippers import OURS, Shipper
from benchmarks.sink import Sink
from raylog_otel.demo.cluster import Cluster, DemoError

_JOB = """
import ray

@ray.remote
def talk():
    for seq in range({records}):
        print(f"step seq={{seq}} done")

ray.init(log_to_driver=False)
ray.get(talk.remote())
"""
_PEAK = "Peak MiB, all processes"


def hooked(bench: Bench) -> Result:
    """Memory of all of a node's processes while they ship a job and ask the GCS, and idle CPU."""
    records = bench.scaled(200_000)
    rows = [row for release in bench.releases for row in _run(bench, release, records)]
    peak = max(row[_PEAK] for row in rows if row["Shipper"] == OURS.name)
    target = Target("Peak memory of all processes under the hook, with the GCS", peak, 80, " MiB")
    return Result(f"A real cluster, and a task that prints {records:,} lines", rows, [target])


def _run(bench: Bench, release: Shipper, records: int) -> list[Row]:
    tally, folder = Tally(records), Path(tempfile.mkdtemp(prefix="", dir=bench.scratch))
    with Sink() as sink:
        with mock.patch.dict(os.environ, PYTHONPATH=str(release.source)):
            cluster = Cluster(folder, f"http://127.0.0.1:{sink.server_port}")
        try:
            cluster.start_head()
            cluster.start_worker()
            nodes = [_Node(folder / name) for name in ("head", "worker")]

            def is_done() -> bool:
                for node in nodes:
                    node.sample()
                tally.count(sink.requests)
                return not tally.missing and all(node.is_done_with_the_gcs() for node in nodes)

            cluster.submit("bench", shlex.join(["python", "-c", _JOB.format(records=records)]), {})
            cluster.wait(is_done, "the job's lines, and each node's look-up in the GCS")
            cluster.wait(lambda: is_done() and cluster.status("bench") != "RUNNING", "its end")
            idle_s, before = bench.scaled(15), [node.cpu_s() for node in nodes]
            time.sleep(idle_s)
            return [
                {
                    "Shipper": release.name,
                    "Node": node.folder.name,
                    _PEAK: node.sample(),
                    "Idle, % of a core": 100 * (node.cpu_s() - cpu_s) / idle_s,
                }
                for node, cpu_s in zip(nodes, before, strict=True)
            ]
        except DemoError as error:
            raise Failed(str(error)) from None
        finally:
            cluster.kill()


class _Node:
    """A node's supervisor, its emitter and the emitter's children."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._peak_mib, self._had_child = 0.0, False
        tpu_dir = str(folder / "tpu_logs")  # The cluster gives each node its own.
        (self._emitter,) = (
            process
            for process in psutil.process_iter(["cmdline", "environ"])
            if "-m raylog_otel run" in " ".join(process.info["cmdline"] or ())
            and (process.info["environ"] or {}).get("TPU_LOG_DIR") == tpu_dir
        )
        self._lasting = [self._emitter.parent(), self._emitter]

    def cpu_s(self) -> float:
        return meter.cpu_s(self._lasting)

    def sample(self) -> float:
        """The peak so far. It adds up each process's own, so that no moment can be above it."""
        children = self._emitter.children(recursive=True)
        self._had_child |= bool(children)
        with suppress(OSError):  # A child has just ended.
            self._peak_mib = max(self._peak_mib, meter.peak_mib(self._lasting + children))
        return self._peak_mib

    def is_done_with_the_gcs(self) -> bool:
        """The first release asks through a child, and today's saves each answer."""
        has_asked = self._had_child or any(self.folder.glob("*/raylog-otel/nodes/*/jobs.json"))
        return has_asked and not self._emitter.children()
