"""Answers questions about jobs from the GCS: one JSON line in, one out, until its input ends.

This is the program of a child in Ray's interpreter, where raylog_otel may not be installed. It
only reads, and is no driver: no job appears in Ray because of it.
"""

import asyncio
import importlib
import json
import os
import sys
from typing import Any

TIMEOUT_S = 10
ACTOR_PREFIX = "_ray_internal_job_actor_"
KEY_PREFIX = "_ray_internal_job_info_"


def jobs(client: Any, only: str | None) -> list[Any]:
    found = client.get_all_job_info(
        job_or_submission_id=only,
        skip_submission_job_info_field=True,
        skip_is_running_tasks_field=True,
        timeout=TIMEOUT_S,
    )
    return [
        (
            job.job_id.hex(),
            job.config.ray_namespace.startswith("_ray_internal_"),
            job.config.metadata.get("job_submission_id", ""),
        )
        for job in found.values()
    ]


async def supervisors(ray: Any, client: Any, job_id: str, node_ids: list[str]) -> list[Any]:
    """Those placed on the given nodes. The address is set from the moment a lease is asked for."""
    actors = await client.async_get_all_actor_info(
        job_id=ray.JobID.from_hex(job_id), timeout=TIMEOUT_S
    )
    here = {}
    for actor in actors.values():
        # Ray 2.44 calls the node id the raylet's.
        field = "node_id" if hasattr(actor.address, "node_id") else "raylet_id"
        node_id = getattr(actor.address, field).hex()
        if actor.name.startswith(ACTOR_PREFIX) and node_id in node_ids:
            here[actor.name.removeprefix(ACTOR_PREFIX)] = actor, node_id
    keys = {name: (KEY_PREFIX + name).encode() for name in here}
    infos = client.internal_kv_multi_get(list(keys.values()), namespace=b"job", timeout=TIMEOUT_S)
    return [
        (
            name,
            node_id,
            json.loads(actor.serialized_runtime_env or "{}"),
            json.loads(infos.get(keys[name], "{}")).get("start_time") or 0,
            actor.start_time or actor.end_time,
        )
        for name, (actor, node_id) in here.items()
    ]


def main(address: str) -> None:
    # Ray's C++ logs to stdout, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        ray = importlib.import_module("ray._raylet")
        client = ray.GcsClient(address=address)
        for line in sys.stdin:
            question = json.loads(line)
            answer = {"jobs": jobs(client, question["only"]), "supervisors": []}
            for job_id, internal, _ in answer["jobs"] if question["node_ids"] else ():
                if internal:
                    found = supervisors(ray, client, job_id, question["node_ids"])
                    answer["supervisors"] += asyncio.run(found)
            print(json.dumps(answer), file=answers)
    except Exception as error:
        print(json.dumps({"error": f"{type(error).__name__}: {error}"}), file=answers)


if __name__ == "__main__":
    main(sys.argv[1])
