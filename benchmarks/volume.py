"""Measures what a real two-node cluster sends.

    python -m benchmarks.volume [--profile lean] [--idle-minutes 5] [--jobs 100] [--burst 500]

It needs the namespaces of the end-to-end tests.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.support.cluster import Cluster, Ray
from tests.support.receiver import Receiver

SHORT_JOB = """
    import ray

    @ray.remote(resources={"worker": 1})
    def work():
        import tinypkg
        print("done")

    ray.get(work.remote())
"""


def totals(cluster):
    """The bytes on the wire so far, and the records that the lean profile has left out."""
    counts = Counter()
    for node in cluster.nodes.values():
        node.container.run("raylog-otel", "flush")
        status = json.loads(node.container.run("raylog-otel", "status", "--json").stdout)
        counts.update(status["dropped_by_reason"], wire_bytes=status["wire_bytes"])
    return counts


@contextmanager
def measured(cluster, title):
    before, first, began = totals(cluster), len(cluster.receiver.records), time.monotonic()
    yield
    counts = totals(cluster) - before
    records = cluster.receiver.records[first:]
    sources = Counter(record.attributes["log_source"] for record in records)
    owned = [each for each in records if each.attributes["log_source"] in ("worker", "driver")]
    print(
        f"{title}, {time.monotonic() - began:.0f} s:",
        f"{len(records):,} records {dict(sources.most_common())}",
        f"{sum(len(record.body.encode()) for record in records):,} bytes of bodies",
        f"{len(records) + counts['routine']:,} records with the full profile",
        f"{counts['wire_bytes']:,} bytes on the wire",
        f"{sum('submission_id' in each.resource for each in owned):,} of {len(owned):,} "
        "worker and driver records name a submission",
        sep="\n  ",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--idle-minutes", type=float, default=5)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--burst", type=int, default=500)
    parser.add_argument("--profile", choices=("full", "lean"), default="lean")
    args = parser.parse_args()
    settings = {"RAYLOG_OTEL_PROFILE": args.profile}
    with (
        tempfile.TemporaryDirectory() as folder,
        Receiver() as receiver,
        Cluster(Ray.named("newest"), Path(folder), receiver, settings) as cluster,
    ):
        cluster.add_wheel("tinypkg")
        cluster.start_head()
        cluster.start_worker()
        receiver.wait_for(lambda record: record.event == "ray.node_started", count=2)
        time.sleep(30)  # The dashboard's agents go on starting for a while.
        with measured(cluster, "idle"):
            time.sleep(args.idle_minutes * 60)
        with measured(cluster, f"{args.jobs} short jobs in one env"), ThreadPoolExecutor(2) as pool:
            env = {"pip": ["tinypkg"]}
            list(pool.map(lambda _: cluster.run(SHORT_JOB, runtime_env=env), range(args.jobs)))
        # An env that fails, since 500 drivers at once would need a large machine.
        with measured(cluster, f"a burst of {args.burst} submissions"):
            env = {"pip": ["does-not-exist"]}
            for each in [
                cluster.submit("", on="worker", runtime_env=env) for _ in range(args.burst)
            ]:
                cluster.wait(each)
        left_out, sent = totals(cluster)["routine"], len(receiver.records)
        print(f"In all, with the cluster's start: {sent:,} of {sent + left_out:,} records")


if __name__ == "__main__":
    main()
