"""Answers questions about jobs from the GCS: one JSON line in, one out, until its input ends.

This is the program of a child in Ray's interpreter, where raylog_otel may not be installed. It
only reads, and is no driver: no job appears in Ray because of it.
"""

import asyncio
import importlib
import io
import json
import os
import pickle
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

TIMEOUT_S = 10
ACTOR_PREFIX = "_ray_internal_job_actor_"
KEY_PREFIX = "_ray_internal_job_info_"
# Ray puts the submission's id into a driver's metadata under both, unless the user has set them.
ID_KEY, NAME_KEY = "job_submission_id", "job_name"
SERVE_KEY_END = b"-serve-application-state-checkpoint"

KEYS_AT_ONCE = 100
CLOCK_SLACK_MS, RECENT_MS = 2000, 60_000
MOST_CHARACTERS, MOST_KEYS = 8192, 1000
# A backlog needs one job after the other, so an answer goes on to some that were not asked for.
MOST_UNASKED, MOST_UNASKED_CHARACTERS = 300, 500_000


class Submission(NamedTuple):
    name: str
    entrypoint: str
    metadata: dict[str, str]
    start_ms: int
    end_ms: int

    @property
    def drivers_metadata(self) -> dict[str, str]:
        return {ID_KEY: self.name, NAME_KEY: self.name, **self.metadata}


def submission_ids(client: Any) -> set[str]:
    keys = client.internal_kv_keys(KEY_PREFIX.encode(), namespace=b"job", timeout=TIMEOUT_S)
    return {key.decode(errors="replace").removeprefix(KEY_PREFIX) for key in keys}


def read_submissions(client: Any, names: Iterable[str]) -> dict[str, Submission]:
    keys, found = [(KEY_PREFIX + name).encode() for name in sorted(names)], {}
    for at in range(0, len(keys), KEYS_AT_ONCE):
        some = keys[at : at + KEYS_AT_ONCE]
        values = client.internal_kv_multi_get(some, namespace=b"job", timeout=TIMEOUT_S)
        for key, value in values.items():
            with suppress(ValueError, TypeError, AttributeError):  # Any job can write there.
                name, get = key.decode().removeprefix(KEY_PREFIX), json.loads(value).get
                metadata = {key: str(text) for key, text in (get("metadata") or {}).items()}
                times = int(get("start_time") or 0), int(get("end_time") or 0)
                found[name] = Submission(name, str(get("entrypoint") or ""), metadata, *times)
    return found


def read_jobs(client: Any, only: str | None) -> list[Any]:
    found = client.get_all_job_info(
        job_or_submission_id=only,
        skip_submission_job_info_field=True,
        skip_is_running_tasks_field=True,
        timeout=TIMEOUT_S,
    )
    return sorted(found.values(), key=lambda job: job.start_time)


def is_internal(job: Any) -> bool:
    return bool(job.config.ray_namespace.startswith("_ray_internal_"))


def possible_starters(job: Any, claimants: list[Submission]) -> list[Submission]:
    """Those that ran when the driver began, and that give their drivers such metadata."""
    metadata = dict(job.config.metadata)
    fitting = [
        each
        for each in claimants
        if each.drivers_metadata.items() <= metadata.items()
        and each.start_ms - CLOCK_SLACK_MS <= job.start_time
        and job.start_time <= (each.end_ms or job.start_time) + CLOCK_SLACK_MS
    ]
    return [each for each in fitting if each.drivers_metadata == metadata] or fitting


def driver_row(job: Any, claimants: list[Submission], is_taken: bool) -> list[Any]:
    """Its id, whether it is Ray's, its submission, and its texts if no submission has them.

    Anyone can set ID_KEY, so it is a claim. The submission is None where the claim does not hold.
    It holds unchecked if the id is not taken: it is one of `exec`, or its job was deleted.
    """
    metadata, row = dict(job.config.metadata), [job.job_id.hex(), is_internal(job)]
    if is_internal(job):
        return [*row, None, "", {}]
    starters = possible_starters(job, claimants)
    if len(starters) == 1:
        return [*row, starters[0].name, "", {}]
    claim = metadata.pop(ID_KEY, "")
    if metadata.get(NAME_KEY) == claim:
        del metadata[NAME_KEY]
    return [*row, None if starters or is_taken else claim, *texts(job.entrypoint, metadata)]


def texts(entrypoint: str, metadata: dict[str, str]) -> tuple[str, dict[str, str]]:
    items = sorted(metadata.items())[:MOST_KEYS]
    kept = {key[:MOST_CHARACTERS]: value[:MOST_CHARACTERS] for key, value in items}
    return entrypoint[:MOST_CHARACTERS], kept


def submission_rows(submissions: dict[str, Submission], asked: set[str]) -> list[Any]:
    """Those that were asked for come last, and so are the last that the emitter forgets."""
    by_time = sorted(submissions.values(), key=lambda each: each.start_ms)
    wanted = [each for each in by_time if each.name in asked]
    later = [
        e for e in by_time if wanted and e.name not in asked and e.start_ms >= wanted[0].start_ms
    ]
    rows, room = [], MOST_UNASKED_CHARACTERS
    for each in (*later[:MOST_UNASKED], *wanted):
        row = [each.name, each.start_ms, *texts(each.entrypoint, each.metadata)]
        room -= len(str(row))
        if room > 0 or each.name in asked:
            rows.append(row)
    return rows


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
    return [
        (
            name,
            node_id,
            json.loads(actor.serialized_runtime_env or "{}"),
            actor.start_time or actor.end_time,
            not 0 < actor.end_time < time.time() * 1000 - RECENT_MS,
        )
        for name, (actor, node_id) in here.items()
    ]


def dead_nodes(client: Any) -> list[Any]:
    nodes = client.get_all_node_info(timeout=TIMEOUT_S).values()
    return [(n.node_id.hex(), n.node_manager_hostname) for n in nodes if n.state == n.DEAD]


class Inert:
    """Stands for every class and function that a pickle names, so that none of them is run."""

    def __new__(cls, *arguments: Any, **_: Any) -> "Inert":
        made = super().__new__(cls)
        made.__dict__.update(arguments=arguments, state={})
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def ignore(self, *_: Any) -> None:
        pass

    __call__ = __setitem__ = append = extend = add = ignore


class InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return Inert


def deploys(client: Any) -> list[tuple[str, str, int]]:
    """Each application of Serve, the job of its last deploy or "" for a config, and the time."""
    keys = client.internal_kv_keys(b"ray-serve-", namespace=b"serve", timeout=TIMEOUT_S)
    keys = [key for key in keys if key.endswith(SERVE_KEY_END)]
    values = (
        client.internal_kv_multi_get(keys, namespace=b"serve", timeout=TIMEOUT_S) if keys else {}
    )
    # A controller that was killed leaves its key behind, so the latest deploy of a name counts.
    rows = sorted(
        (row for value in values.values() for row in read_deploys(value)), key=itemgetter(2)
    )
    return list({row[0]: row for row in rows}.values())


def read_deploys(checkpoint: bytes) -> list[tuple[str, str, int]]:
    rows = []
    with suppress(Exception):  # A format that is not known costs only this answer.
        for name, target in InertUnpickler(io.BytesIO(checkpoint)).load().items():
            infos = [info.state for info in (target.state["deployment_infos"] or {}).values()]
            if infos and re.fullmatch("[0-9a-f]{8}", job_id := infos[0]["deployer_job_id"]):
                is_config = target.state["api_type"].arguments == ("declarative",)
                rows.append(
                    (str(name), "" if is_config else job_id, int(infos[0]["start_time_ms"]))
                )
    return rows


def answer(ray: Any, client: Any, question: dict[str, Any]) -> dict[str, Any]:
    """Reads each submission once, to see whose id it claims, and again only if it is wanted."""
    asked = set(question["submissions"])
    names = submission_ids(client) if asked or question["lists_jobs"] else set()
    submissions = read_submissions(client, names - (set(question["known_submissions"]) - asked))
    only = question["only"]
    if only in submissions and only not in question["jobs"]:
        only = submissions[only].drivers_metadata[ID_KEY] or None
    listed = read_jobs(client, only) if question["lists_jobs"] else []
    known = set(question["known_jobs"]) - set(question["jobs"])
    jobs = [job for job in listed if job.job_id.hex() not in known]
    placed = []
    for job in filter(is_internal, listed if question["node_ids"] else ()):
        placed += asyncio.run(supervisors(ray, client, job.job_id.hex(), question["node_ids"]))
    # Those that have begun since the keys were listed, and ids that were used again.
    wanted = {job.config.metadata.get(key, "") for job in jobs for key in (ID_KEY, NAME_KEY)}
    asked |= {name for name, *_, is_recent in placed if is_recent}
    submissions |= read_submissions(client, (wanted | {e[0] for e in placed}) - {"", *submissions})
    claimants = defaultdict(list)
    for each in submissions.values():
        claimants[each.drivers_metadata[ID_KEY]].append(each)
    drivers = []
    for job in jobs:
        claim = job.config.metadata.get(ID_KEY)
        drivers.append(driver_row(job, claimants[claim], claim in submissions))
    asked |= {row[2] for row in drivers if row[0] in question["jobs"]}
    named = asked | {row[2] for row in drivers}
    return {
        "drivers": sorted(drivers, key=lambda row: row[0] in question["jobs"]),
        "submissions": submission_rows(submissions, asked),
        "not_submitted": [name for name in named if name and name not in submissions],
        "known_submissions": [
            name for name, each in submissions.items() if each.drivers_metadata[ID_KEY] == name
        ],
        "supervisors": [
            (name, node_id, env, submissions[name].start_ms if name in submissions else 0, until_ms)
            for name, node_id, env, until_ms, _ in placed
        ],
        "dead_nodes": dead_nodes(client) if question["dead_nodes"] else [],
        "deploys": deploys(client) if question["deploys"] else [],
    }


def main(address: str) -> None:
    # Ray's C++ logs to stdout, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        ray = importlib.import_module("ray._raylet")
        client = ray.GcsClient(address=address)
        for line in sys.stdin:
            print(json.dumps(answer(ray, client, json.loads(line))), file=answers)
    except Exception as error:
        print(json.dumps({"error": f"{type(error).__name__}: {error}"}), file=answers)


if __name__ == "__main__":
    main(sys.argv[1])
