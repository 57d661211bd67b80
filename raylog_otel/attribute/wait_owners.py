"""Whose the lines are in which Ray says that it cannot place something."""

from dataclasses import replace

from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.attribute.long_waits import LONG_WAIT
from raylog_otel.attribute.owners import NOBODY, Owner, of_job
from raylog_otel.attribute.waits import read_wait
from raylog_otel.knowledge import exec_jobs, files, messages
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.records import MILLISECOND, SECOND, Record

_TASK_ID_DIGITS = 48
_SUBMITTED_WITHIN = 5 * SECOND
_MOST_DEMANDS = 20


def with_further_demands(record: Record) -> list[Record]:
    """A line is about its first demand. Each other may be another job's, so it gets a record."""
    if not record.body.startswith(messages.LISTS_DEMANDS):
        return [record]
    further = messages.LISTED_DEMAND.findall(record.body)[1:_MOST_DEMANDS]
    return [
        record,
        *(
            replace(record, time=record.time + number, body=messages.LISTS_DEMANDS + demand)
            for number, demand in enumerate(further, 1)
        ),
    ]


def tells_of_waits(log: LogInfo) -> bool:
    """Whether `of_wait` can find any in this log."""
    is_dashboards = log.key.startswith("dashboard")
    return log.kind is Kind.RAYLET or is_dashboards or log.key in files.AUTOSCALER_LOGS


def of_wait(log: LogInfo, record: Record, index: OwnerIndex) -> Owner | None:
    """None for a line that tells of no wait. A demand that may be several jobs' is nobody's."""
    body = record.body
    if log.kind is Kind.RAYLET and (lease := messages.LEASE_WAITS.match(body)):
        return _of_lease(lease["id"].decode(), record.stated_ms * MILLISECOND, index)
    if log.key.startswith("dashboard") and (waited := messages.START_TIMEOUT.match(body.decode())):
        submitted = record.stated_ms * MILLISECOND - int(waited[1]) * SECOND
        return _of_unstarted(submitted, index, has_timed_out=True)
    if log.key not in files.AUTOSCALER_LOGS or (wait := read_wait(body)) is None:
        return None
    time = record.stated_ms * MILLISECOND
    since = index.long_waits.start(wait[1], wait[2], record.time)
    if demand := messages.NO_NODE_TYPE.search(body) or messages.CLUSTER_IS_FULL.search(body):
        leases = index.demands.leases_for(
            messages.resources(demand["resources"]), since or time, time
        )
        found = {_of_lease(lease_id, at, index) for at, lease_id in leases}
        if since and not all(_must_still_wait(each, since, index) for each in found):
            return NOBODY
    elif messages.PENDING_GROUP.search(body) or messages.NO_NODE_TYPE_FOR_GROUP.search(body):
        asked_by = time - LONG_WAIT if since else time
        groups = index.demands.pending_groups(time)
        found = {of_job(job_id, index) for job_id, asked in groups.items() if asked <= asked_by}
    else:
        return None
    return found.pop() if len(found) == 1 else NOBODY


def _must_still_wait(owner: Owner, since: int, index: OwnerIndex) -> bool:
    """Another job may have taken a demand over, and the raylet need not say so."""
    if owner.submission_id and index.submission(owner.submission_id).closing_event:
        return False
    if owner.job_id:
        driver = index.workers.get(owner.job_id + "f" * _TASK_ID_DIGITS)
        return not (driver and driver.ended)
    # Ray gives up on an entrypoint with no event, so any later one may be the one that is left.
    return not any(
        each.submitted > since and not (each.supervisor or each.closing_event)
        for name, each in index.submissions.items()
        if name != owner.submission_id and not exec_jobs.is_id(name)
    )


def _of_lease(lease_id: str, time: int, index: OwnerIndex) -> Owner:
    """The id names a job, a driver or a worker; or the GCS, which asks for each actor."""
    asker = index.workers.get(lease_id[8:])
    if len(lease_id) == _TASK_ID_DIGITS:
        job_ids = {lease_id[-8:]}
    elif lease_id.endswith("f" * 48):
        job_ids = {lease_id[8:16]}
    elif asker:
        job_ids = {asker.job_id}
    else:
        job_ids = {job for _, job in index.demands.actor_leases.between(time - SECOND, time)}
    if len(job_ids) != 1:
        return NOBODY
    job_id = job_ids.pop()
    if index.jobs.is_internal(job_id):
        return _of_unstarted(time, index)
    owner = of_job(job_id, index)
    return owner if index.jobs.is_users(job_id) else Owner(question=owner.question)


def _of_unstarted(time: int, index: OwnerIndex, *, has_timed_out: bool = False) -> Owner:
    """The one submission that came just before this time, and has not been seen to start."""
    names = [
        name
        for name, each in index.submissions.items()
        if -SECOND <= time - each.submitted < _SUBMITTED_WITHIN
        and not (each.supervisor or index.jobs.drivers_of(name) or exec_jobs.is_id(name))
        and not (has_timed_out and each.closing_event)  # A timeout leaves no event.
    ]
    return Owner(submission_id=names[0]) if len(names) == 1 else NOBODY
