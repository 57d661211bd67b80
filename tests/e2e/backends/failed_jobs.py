"""Jobs with names and owners that fail of one bug, and a job that waits for too long."""

import shlex
import time

from tests.e2e.backends.node import WORKER_ID, Node

ODD_ID = "it's $(touch pwned); <b>"
SWEEP = {"sweep-1": "vision", "sweep-2": "vision", ODD_ID: "speech"}  # With their owners.
WAITING_JOB = "7f000000"
_CODE = "print('loading'); raise ValueError('batch {} has no label')"
_DEMAND = "{'CPU': 1.0, 'GPU': 8.0}"


def submit_sweep(cluster):
    for number, (submission_id, owner) in enumerate(SWEEP.items()):
        request = {
            "entrypoint": shlex.join(["python", "-c", _CODE.format(number)]),
            "submission_id": submission_id,
            "metadata": {"job_name": "lr-sweep", "owner": owner},
        }
        cluster.api("/api/jobs/", request)


def play_long_wait(folder, store):
    """Ray's own lines, since a real wait would take ten minutes."""

    def stamp(seconds):
        return time.strftime("%Y-%m-%d %H:%M:%S,000", time.localtime(start + seconds))

    start, node = time.time() - 700, Node(folder)
    (node.logs / f"worker-{WORKER_ID}-{WAITING_JOB}-7.out").write_text(":task_name:train\n")
    (node.logs / "raylet.out").write_text(
        f"[{stamp(0)} W 20 20] (raylet) main.cc:985: The lease with ID"
        f" 00000000{WAITING_JOB}{'f' * 48} cannot be scheduled right now. It requires"
        " {CPU: 1, GPU: 8} for placement, however\n"
    )
    (node.logs / "monitor.log").write_text(
        "".join(
            f"{stamp(seconds)}\tINFO monitor.py:483 -- :event_summary:Error: No available node"
            f" types can fulfill resource request {_DEMAND}. Add suitable node types\n"
            for seconds in range(3, 690, 35)
        )
    )
    node.ship({**store.environ, "OTEL_RESOURCE_ATTRIBUTES": "ray.session=waiting"})
