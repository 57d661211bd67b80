"""A stand-in for `ray._raylet`, with the jobs of a JSON file. Tests copy it to there."""

import json
import os
from types import SimpleNamespace as Fields

PREFIX = b"_ray_internal_job_info_"


def submission(start_ms=1000, end_ms=None, entrypoint="python train.py", **metadata):
    times = {"start_time": start_ms, "end_time": end_ms}
    return {"entrypoint": entrypoint, "metadata": metadata or None, **times}


def driver(start_ms=5000, namespace="", **metadata):
    return {"start_time": start_ms, "namespace": namespace, "metadata": metadata}


def driver_of(name, submitted, start_ms=5000, **own):
    """With the metadata that Ray's supervisor and `ray.init` give it."""
    defaults = {"job_submission_id": name, "job_name": name}
    return driver(start_ms, **{**own, **defaults, **(submitted["metadata"] or {})})


class GcsClient:
    def __init__(self, address):
        self._path = address
        self._note("child")

    def get_all_job_info(self, job_or_submission_id, **options):
        return {
            job_id: Fields(
                job_id=bytes.fromhex(job_id),
                start_time=job["start_time"],
                entrypoint="python plain.py",
                config=Fields(ray_namespace=job["namespace"], metadata=job["metadata"]),
            )
            for job_id, job in self._read("drivers").items()
            if job_or_submission_id in (None, job_id, job["metadata"].get("job_submission_id", ""))
        }

    def internal_kv_keys(self, prefix, **options):
        self._note("request")
        return [PREFIX + name.encode() for name in self._read("submissions")]

    def internal_kv_multi_get(self, keys, **options):
        found = {PREFIX + name.encode(): each for name, each in self._read("submissions").items()}
        self._note(*(key.removeprefix(PREFIX).decode() for key in keys if key in found))
        return {key: json.dumps(found[key]).encode() for key in keys if key in found}

    def _read(self, table):
        with open(self._path) as file:
            return json.load(file)[table]

    def _note(self, *words):
        with open(f"{os.fspath(self._path)}.calls", "a") as calls:
            print(*words, file=calls)
