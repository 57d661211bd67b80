"""One look-up in the GCS: which tables it reads, and which submission each driver is of.

The tables grow with the cluster's age, so it keeps the texts only of what was asked for, and of
a limited number of other jobs.
"""

import heapq
import json
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from raylog_otel.attribute.installs import Supervisor, read_env
from raylog_otel.evidence.serve_checkpoint import Deploy, read_deploys
from raylog_otel.records import MILLISECOND, SECOND

if TYPE_CHECKING:
    from raylog_otel.evidence.gcs_client import GcsClient, Job

ACTOR_PREFIX = "_ray_internal_job_actor_"
KEY_PREFIX = "_ray_internal_job_info_"
# Ray puts the submission's id into a driver's metadata under both, unless the user has set them.
ID_KEY, NAME_KEY = "job_submission_id", "job_name"
SERVE_KEY_END = "-serve-application-state-checkpoint"

CLOCK_SLACK_MS, RECENT = 2000, 60 * SECOND
MOST_CHARACTERS, MOST_KEYS, MOST_SUPERVISORS = 8192, 1000, 2000
# A backlog needs one job after the other, so an answer goes on to some that were not asked for.
MOST_UNASKED, MOST_UNASKED_CHARACTERS = 300, 300_000


@dataclass(frozen=True, slots=True)
class Request:
    jobs: Collection[str] = ()
    submissions: Collection[str] = ()
    drivers_of: Collection[str] = ()  # Submissions whose drivers are wanted too.
    supervisors_on: Collection[str] = ()  # Node ids.
    dead_nodes: bool = False
    deploys: bool = False
    # What earlier look-ups have read, and need not be read again unless it is asked for.
    known_jobs: Container[str] = ()
    known_submissions: Mapping[str, int] = field(default_factory=dict)


class Driver(NamedTuple):
    """It has texts only if no submission has them."""

    job_id: str
    is_internal: bool
    submission_id: str | None  # Empty for a plain driver, and None where it is not certain.
    entrypoint: str
    metadata: dict[str, str]


class Submission(NamedTuple):
    name: str
    entrypoint: str
    metadata: dict[str, str]
    start_ms: int
    end_ms: int

    @property
    def drivers_metadata(self) -> dict[str, str]:
        return {ID_KEY: self.name, NAME_KEY: self.name, **self.metadata}

    @property
    def claim(self) -> str:
        """The submission id that its drivers give."""
        return self.metadata.get(ID_KEY, self.name)


class Answer(NamedTuple):
    """Those that were asked for come last, and so are the last that the emitter forgets."""

    drivers: list[Driver]
    submissions: list[Submission]
    not_submitted: set[str]
    known_submissions: dict[str, int]  # When each began, of those that claim their own id.
    supervisors: list[Supervisor]
    dead_nodes: dict[str, str]
    deploys: list[Deploy]


def look_up(client: "GcsClient", request: Request, asked_ns: int) -> Answer:
    """Reads each submission once, to see whose id it claims, and again only if it is wanted."""
    table = _Submissions(client)
    asked = {*request.submissions, *request.drivers_of}
    lists_jobs = bool(request.jobs or request.drivers_of or request.supervisors_on)
    if asked or lists_jobs:
        table.keep(asked)
        table.scan(name for name in table.names() if name not in request.known_submissions)
    jobs, internal = _jobs(client, request, table) if lists_jobs else ([], [])
    drivers = _drivers(jobs, table)
    supervisors = _supervisors(client, internal, request.supervisors_on, table, asked_ns)
    # One that was passed over shows a backlog, for which those that follow it are read again.
    is_behind = any(name in request.known_submissions for name in request.submissions)
    asked |= {e.submission_id for e in drivers if e.submission_id and e.job_id in request.jobs}
    asked |= {e.submission_id for e in supervisors if not 0 < e.pending_until < asked_ns - RECENT}
    wanted = sorted(table.keep(asked), key=attrgetter("start_ms"))
    later = table.following(wanted, request.known_submissions if is_behind else {})
    named = asked | {each.submission_id for each in drivers if each.submission_id}
    return Answer(
        drivers=sorted(drivers, key=lambda each: each.job_id in request.jobs),
        submissions=[*later, *map(_shortened, wanted)],
        not_submitted=named - table.start_ms.keys(),
        known_submissions={n: ms for n, ms in table.start_ms.items() if n not in table.claims},
        supervisors=supervisors,
        dead_nodes=client.dead_nodes() if request.dead_nodes else {},
        deploys=_deploys(client) if request.deploys else [],
    )


class _Submissions:
    """What one look-up has read of the submissions."""

    def __init__(self, client: "GcsClient") -> None:
        self._client = client
        self._kept: dict[str, Submission] = {}
        self.start_ms: dict[str, int] = {}
        self.claims: dict[str, str] = {}  # Of those that claim an id which is not their own.

    def names(self) -> Iterator[str]:
        return (key.removeprefix(KEY_PREFIX) for key in self._client.keys("job", KEY_PREFIX))

    def scan(self, names: Iterable[str]) -> None:
        """Notes when these began and what they claim, and forgets their texts."""
        for _ in self._read([name for name in names if name not in self.start_ms]):
            pass

    def keep(self, names: set[str]) -> list[Submission]:
        """Those of them that exist."""
        self._kept |= {each.name: each for each in self._read(names - self._kept.keys())}
        return [self._kept[name] for name in names if name in self._kept]

    def following(self, wanted: list[Submission], known: Mapping[str, int]) -> list[Submission]:
        """Some others that began no earlier than the first of `wanted`."""
        names = {each.name for each in wanted}
        later = (
            (start_ms, name)
            for starts in (self.start_ms, known)
            for name, start_ms in starts.items()
            if wanted and start_ms >= wanted[0].start_ms and name not in names
        )
        first = dict.fromkeys(name for _, name in heapq.nsmallest(MOST_UNASKED, later))
        allowance = _Allowance()
        return list(filter(allowance.admits, map(_shortened, self._read(first))))

    def _read(self, names: Iterable[str]) -> Iterator[Submission]:
        for key, value in self._client.values("job", (KEY_PREFIX + name for name in names)):
            if each := _parse_submission(key.removeprefix(KEY_PREFIX), value):
                self.start_ms[each.name] = each.start_ms
                if each.claim != each.name:
                    self.claims[each.name] = each.claim
                yield each


class _Allowance:
    """Limits the rows that were not asked for."""

    def __init__(self) -> None:
        self._characters = MOST_UNASKED_CHARACTERS

    def admits(self, row: object) -> bool:
        if self._characters > 0:
            self._characters -= len(str(row))
        return self._characters > 0


def _parse_submission(name: str, value: bytes) -> Submission | None:
    # Any job can write there.
    with suppress(ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        get = json.loads(value).get
        metadata = {key: str(text) for key, text in (get("metadata") or {}).items()}
        times = int(get("start_time") or 0), int(get("end_time") or 0)
        return Submission(name, str(get("entrypoint") or ""), metadata, *times)
    return None


def _jobs(
    client: "GcsClient", request: Request, table: _Submissions
) -> tuple[list["Job"], list[str]]:
    """The jobs to report, oldest first, and the ids of Ray's own."""
    claims = {table.claims.get(name, name) for name in request.drivers_of}
    subjects = [*request.jobs, *claims]
    only = subjects[0] if len(subjects) == 1 and not request.supervisors_on else ""
    jobs, internal, allowance = [], [], _Allowance()
    for job in client.jobs(only):
        if _is_internal(job):
            internal.append(job.job_id)
        if job.job_id in request.jobs or (
            job.job_id not in request.known_jobs
            and (job.metadata.get(ID_KEY) in claims or _is_internal(job) or allowance.admits(job))
        ):
            jobs.append(job)
    return sorted(jobs, key=attrgetter("start_ms")), internal


def _is_internal(job: "Job") -> bool:
    return job.namespace.startswith("_ray_internal_")


def _drivers(jobs: list["Job"], table: _Submissions) -> list[Driver]:
    claims = {job.metadata.get(ID_KEY) for job in jobs}
    # With those that have begun since the keys were listed, and ids that were used again.
    names = {job.metadata.get(key, "") for job in jobs for key in (ID_KEY, NAME_KEY)} - {""}
    names |= {name for name, claim in table.claims.items() if claim in claims}
    claimants: dict[str | None, list[Submission]] = defaultdict(list)
    for each in table.keep(names):
        claimants[each.claim].append(each)
    return [_driver(job, claimants[job.metadata.get(ID_KEY)], table.start_ms) for job in jobs]


def _driver(job: "Job", claimants: list[Submission], taken: Container[str]) -> Driver:
    """Anyone can set ID_KEY, so it is a claim, which has to fit one submission.

    It holds unchecked if the id is not taken: it is one of `exec`, or its job was deleted.
    """
    if _is_internal(job):
        return Driver(job.job_id, True, None, "", {})
    starters = _possible_starters(job, claimants)
    if len(starters) == 1:
        return Driver(job.job_id, False, starters[0].name, "", {})
    metadata = dict(job.metadata)
    claim = metadata.pop(ID_KEY, "")
    if metadata.get(NAME_KEY) == claim:
        del metadata[NAME_KEY]
    name = None if starters or claim in taken else claim
    return Driver(job.job_id, False, name, *_texts(job.entrypoint, metadata))


def _possible_starters(job: "Job", claimants: list[Submission]) -> list[Submission]:
    """Those that ran when the driver began, and that give their drivers such metadata."""
    fitting = [
        each
        for each in claimants
        if each.drivers_metadata.items() <= job.metadata.items()
        and each.start_ms - CLOCK_SLACK_MS <= job.start_ms
        and job.start_ms <= (each.end_ms or job.start_ms) + CLOCK_SLACK_MS
    ]
    return [each for each in fitting if each.drivers_metadata == job.metadata] or fitting


def _shortened(submission: Submission) -> Submission:
    entrypoint, metadata = _texts(submission.entrypoint, submission.metadata)
    return submission._replace(entrypoint=entrypoint, metadata=metadata)


def _texts(entrypoint: str, metadata: dict[str, str]) -> tuple[str, dict[str, str]]:
    items = sorted(metadata.items())[:MOST_KEYS]
    kept = {key[:MOST_CHARACTERS]: value[:MOST_CHARACTERS] for key, value in items}
    return entrypoint[:MOST_CHARACTERS], kept


def _supervisors(
    client: "GcsClient",
    job_ids: list[str],
    node_ids: Collection[str],
    table: _Submissions,
    asked_ns: int,
) -> list[Supervisor]:
    """The latest that were placed on these nodes, oldest first, so an id's last use counts."""
    placed = (
        Supervisor(
            submission_id=actor.name.removeprefix(ACTOR_PREFIX),
            node_id=actor.node_id,
            signature=read_env(json.loads(actor.runtime_env or "{}")).signature,
            submitted=0,
            pending_until=(actor.start_ms or actor.end_ms) * MILLISECOND,
            seen=asked_ns,
        )
        for job_id in (job_ids if node_ids else ())
        for actor in client.actors(job_id)
        if actor.name.startswith(ACTOR_PREFIX) and actor.node_id in node_ids
    )
    latest = heapq.nlargest(MOST_SUPERVISORS, placed, lambda e: e.pending_until or float("inf"))
    table.scan(each.submission_id for each in latest)
    return [
        each._replace(submitted=table.start_ms.get(each.submission_id, 0) * MILLISECOND)
        for each in reversed(latest)
    ]


def _deploys(client: "GcsClient") -> list[Deploy]:
    deploys = []
    for key in [key for key in client.keys("serve", "ray-serve-") if key.endswith(SERVE_KEY_END)]:
        with client.open_value("serve", key) as checkpoint:
            deploys += read_deploys(checkpoint)
    # A controller that was killed leaves its key behind, so the latest deploy of a name counts.
    return list({e.application: e for e in sorted(deploys, key=attrgetter("time_ms"))}.values())
