"""What a job waits for. Ray tells every driver of every demand, so each must be shown to be its."""

import re
from collections import defaultdict
from typing import NamedTuple

from raylog_otel.diagnose.job import Job, JobRecords
from raylog_otel.knowledge import messages, waiting
from raylog_otel.knowledge.failures import cluster
from raylog_otel.knowledge.failures.row import Failure
from raylog_otel.records import MILLISECOND, MINUTE, SECOND, Entry
from raylog_otel.schema import Attr, Event, Tag

_REPEATED_WITHIN = 2 * MINUTE  # The autoscaler repeats a demand about every 35 s.
_PLACED_WITHIN = 5 * SECOND
_ENDED_WITH_JOB = 30 * SECOND  # What Ray removes so late, it removes because the job ends.
_ACTOR_STARTS_WITHIN = MINUTE
_CLEARLY_NEARER = 10  # A refusal is for the request that is so many times nearer than any other.
_ACTOR_ID = re.compile(r"\b[0-9a-f]{32}\b")
_MEMORY = re.compile(r"(?<=memory: )\d+(?:\.\d+)?(?:e\+\d{1,2})?")  # In bytes.


class Wait(NamedTuple):
    failure: Failure
    words: str  # What it waits for, to follow "waits for".
    resources: str
    evidence: list[Entry]
    is_its_own: bool = True  # Otherwise no record shows whose demand it is.


def of_job(records: JobRecords, last_output: int) -> Wait | None:
    """The wait that held as the job ended, or that still holds."""
    lines = [each for each in records.waits if each.time >= (records.job.started or 0)]
    wait = _likeliest(records, lines, last_output)
    if wait and wait.failure is cluster.INFEASIBLE:
        return wait
    refusals = [each for each in lines if each.get(Attr.FAILURE_KIND) == cluster.NO_CAPACITY.kind]
    if refusals:
        return _with_refusal(records, wait, refusals, last_output)
    return _with_awaited_node(records, wait, lines) if wait else None


def _likeliest(records: JobRecords, lines: list[Entry], last_output: int) -> Wait | None:
    """Of all that Ray has not placed, the first that is known to be this job's."""
    by_demand: dict[str, list[Entry]] = defaultdict(list)
    for line in lines:
        if line.get(Attr.FAILURE_KIND) in (cluster.INFEASIBLE.kind, cluster.UNAVAILABLE.kind):
            # The raylet rounds an amount of memory, and the autoscaler does not.
            by_demand[_readable(line.get(Attr.RESOURCES))].append(line)
    actor, others = _unplaced_actors(records)
    fitting = [
        key for key, said in by_demand.items() if actor and _is_demand_of(actor, others, said)
    ]
    found = [
        _of_demand(records, said, last_output, actor if fitting == [resources] else None)
        for resources, said in by_demand.items()
    ]
    waits = _of_group(records, lines), *found, _of_replicas(records), _of_actor(actor, last_output)
    return max(filter(None, waits), key=lambda each: each.is_its_own, default=None)


def _with_awaited_node(records: JobRecords, wait: Wait, lines: list[Entry]) -> Wait:
    """The autoscaler answers a demand within seconds, if some node type fits it."""
    began = wait.evidence[0].time
    asked = [each for each in lines if each.body.startswith(waiting.NODES_ASKED)]
    answer = next((each for each in asked if -SECOND <= each.time - began < MINUTE), None)
    if answer is None or not wait.resources or _node_joined(records, answer.time):
        return wait
    words = f"{_readable(wait.resources)}, and a new node has not joined yet: {answer.body}"
    return wait._replace(
        failure=cluster.NODE_AWAITED, words=words, evidence=[*wait.evidence, answer]
    )


def _with_refusal(
    records: JobRecords, wait: Wait | None, refusals: list[Entry], last_output: int
) -> Wait | None:
    """The cloud gave no node. With no demand on record, that holds up a job that stands still."""
    job, refusal = records.job, refusals[-1]
    if wait is None:
        is_idle = last_output <= refusals[0].time + _PLACED_WITHIN or not job.has_run
        if not is_idle or _node_joined(records, refusal.time):
            return None
        wait = Wait(cluster.NO_CAPACITY, "", "", [], not _rivals(records, refusal, refusal))
    said = refusal.body.partition("\n")[0].removeprefix(":event_summary:")
    words = f"{_readable(wait.resources) or 'a node'}, and the cloud gives none: {said}"
    return wait._replace(
        failure=cluster.NO_CAPACITY, words=words, evidence=[*wait.evidence, refusal]
    )


def actor_id(entry: Entry) -> str:
    """Of a line in which the GCS asks for an actor's worker, or ends that search."""
    is_such = entry.body.startswith((waiting.ACTOR_ASKED, *waiting.ACTOR_SETTLED))
    found = _ACTOR_ID.search(entry.body) if is_such else None
    return found[0] if found else ""


def is_of_job(of_actor: Entry, job: Job) -> bool:
    """Not all such lines are tagged, but an actor's id ends in its job's."""
    return actor_id(of_actor)[-8:] in job.job_ids


def _of_demand(
    records: JobRecords, said: list[Entry], last_output: int, actor: Entry | None
) -> Wait | None:
    """`actor` is the GCS's line on the job's actor, if that is what asks for these resources."""
    job, resources = records.job, said[0].get(Attr.RESOURCES)
    own = [each for each in said if job.owns(each)] or ([actor] if actor else [])
    if not own and any(_has_owner(each) for each in said):
        return None
    during = [each for each in said if not job.ended or each.time <= job.ended]
    if not during or not _still_holds(records, during[-1], last_output):
        return None
    if not own and job.ended and said[-1].time > job.ended + MINUTE:
        return None  # It outlasted the job.
    if not own and not any(each.event == Event.JOB_WAITING for each in said):
        return None  # It is older than the job.
    refused = list(filter(_is_infeasible, during))
    evidence = [*own[:1], *refused[-1:]] or during[-1:]
    is_its_own = bool(own) or not _rivals(records, said[0], said[-1])
    if refused:
        words = f"{_readable(resources)}, which no node type of the cluster has"
        return Wait(cluster.INFEASIBLE, words, resources, evidence, is_its_own)
    words = f"{_readable(resources)}, which no node can give now"
    return Wait(cluster.UNAVAILABLE, words, resources, evidence, is_its_own)


def _unplaced_actors(records: JobRecords) -> tuple[Entry | None, list[Entry]]:
    """The GCS's line on this job's oldest actor that has no worker yet, and those of other jobs."""
    job = records.job
    end = job.ended or records.now
    pending: dict[str, Entry] = {}
    for entry in records.actors:
        if entry.body.startswith(waiting.ACTOR_ASKED):
            pending[actor_id(entry)] = entry
        elif entry.time < end - _ENDED_WITH_JOB or "Cancelled" not in entry.body:
            pending.pop(actor_id(entry), None)
    # The replicas of all jobs have the id of the one that started Serve's controller.
    own = [each for each in pending.values() if is_of_job(each, job) and not job.replicas]
    overdue = next((each for each in own if each.time < end - _ACTOR_STARTS_WITHIN), None)
    return overdue, [each for each in pending.values() if not is_of_job(each, job)]


def _is_demand_of(asked: Entry, others: list[Entry], said: list[Entry]) -> bool:
    """A raylet refuses at once what no node has. Of a busy cluster only the autoscaler tells."""
    if any(map(_has_owner, said)):
        return False
    refusals = [each.time for each in said if _is_raylets(each) and each.time >= asked.time]
    if refusals:
        delay = refusals[0] - asked.time
        doubt = min(_CLEARLY_NEARER * (delay + MILLISECOND), SECOND)
        return delay < SECOND and not any(0 <= refusals[0] - each.time < doubt for each in others)
    is_timely = 0 <= said[0].time - asked.time < _REPEATED_WITHIN
    has_rival = any(each.time <= said[0].time for each in others)
    return is_timely and not has_rival and not any(map(_is_infeasible, said))


def _of_actor(asked: Entry | None, last_output: int) -> Wait | None:
    """With no word of what the actor needs, it counts only if the job has stood still since."""
    if asked is None or last_output > asked.time + _ACTOR_STARTS_WITHIN:
        return None
    words = "an actor to start: no node has room for it, or its runtime_env is still installing"
    return Wait(cluster.UNAVAILABLE, words, "", [asked])


def _of_replicas(records: JobRecords) -> Wait | None:
    """Serve's controller warns of replicas that it cannot place, until one has started."""
    warnings: dict[str, tuple[Entry, re.Match[str]]] = {}
    for entry in filter(records.job.owns, records.serve):
        if said := waiting.REPLICAS_WAIT.match(entry.body):
            warnings[said["deployment"]] = entry, said
        elif waiting.REPLICA_STARTED in entry.body and entry.time <= (
            records.job.ended or entry.time
        ):
            warnings.pop(entry.get(Attr.DEPLOYMENT), None)
    for entry, said in warnings.values():
        if (records.job.ended or 0) <= entry.time + _REPEATED_WITHIN:
            resources = messages.resources(said["resources"].replace('"', "").encode())
            replica = f"{said['application']}/{said['deployment']}"
            words = f"a node for replica {replica}, which needs {_readable(resources)}"
            return Wait(cluster.UNAVAILABLE, words, resources, [entry])
    return None


def _of_group(records: JobRecords, lines: list[Entry]) -> Wait | None:
    """The GCS logs each placement group as it is asked for, and again once it is placed."""
    pending: dict[str, tuple[Entry, str]] = {}
    for entry in records.groups:
        if asked := messages.GROUP_ASKED.match(entry.body.encode()):
            pending[asked["id"].decode()] = entry, messages.STRATEGIES.get(asked["strategy"], "")
        elif (placed := messages.GROUP_SETTLED.match(entry.body.encode())) and (
            not records.job.ended
            or entry.time < records.job.ended - _ENDED_WITH_JOB
            or placed["created"]
        ):
            pending.pop(placed["id"].decode(), None)
    end = records.job.ended or records.now
    waiting = [each for each in pending.values() if each[0].time < end - _PLACED_WITHIN]
    if not waiting:
        return None
    asked_at, strategy = waiting[0]
    listed = [
        each
        for each in lines
        if each.get(Attr.FAILURE_KIND) == cluster.PLACEMENT_GROUP.kind
        and each.time >= asked_at.time
        and (records.job.owns(each) or not _has_owner(each))
    ]
    shapes = {each.get(Attr.RESOURCES) for each in listed}
    resources = shapes.pop() if len(shapes) == 1 else ""
    words = f"a placement group that does not fit: {_readable(resources) or strategy}"
    return Wait(cluster.PLACEMENT_GROUP, words, resources or strategy, [asked_at, *listed[:1]])


def _readable(resources: str) -> str:
    return _MEMORY.sub(lambda found: f"{float(found[0]) / messages.GIB:.4g} GiB", resources)


def _still_holds(records: JobRecords, last: Entry, last_output: int) -> bool:
    """Only the autoscaler repeats itself. After the raylet's one line, the job must stand still."""
    if _node_joined(records, last.time):
        return False
    if _is_raylets(last):
        return last_output <= last.time + _PLACED_WITHIN
    return max(last_output, records.job.ended or 0) <= last.time + _REPEATED_WITHIN


def _rivals(records: JobRecords, first: Entry, last: Entry) -> list[Job]:
    """The other jobs that were there from a demand's first mention to its last."""
    job = records.job
    rivals = [
        other
        for other in records.other_jobs
        if other is not job
        and (other.started or 0) <= first.time
        and (other.ended or last.time) >= last.time - MINUTE
        and not (other.ended and other.ended < first.time)
    ]

    def waits_to_start(each: Job) -> bool:
        return not each.has_run and first.time - (each.started or 0) < MINUTE

    # A demand that appears as a job is submitted and does not start is that of its entrypoint.
    return list(filter(waits_to_start, rivals)) if waits_to_start(job) else rivals


def _node_joined(records: JobRecords, since: int) -> bool:
    end = records.job.ended or records.now
    return any(since < each.time < end for each in records.node_joins)


def _is_raylets(entry: Entry) -> bool:
    return entry.get(Attr.FILE).startswith("raylet")


def _is_infeasible(entry: Entry) -> bool:
    return entry.get(Attr.FAILURE_KIND) == cluster.INFEASIBLE.kind


def _has_owner(entry: Entry) -> bool:
    return bool(entry.get(Tag.JOB_ID) or entry.get(Tag.SUBMISSION_ID))
