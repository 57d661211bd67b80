"""Reads what the diagnosis of some jobs needs: in two rounds, however many jobs there are."""

import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from raylog_otel.diagnose import serve, waits
from raylog_otel.diagnose.diagnosis import needs_details
from raylog_otel.diagnose.incidents import lost_node_id
from raylog_otel.diagnose.job import Job, JobRecords, Scope
from raylog_otel.diagnose.output import in_file_order
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.knowledge import files, messages, waiting
from raylog_otel.query.catalog import Catalog, queries_of, tagged, within
from raylog_otel.query.store import WORK_SOURCES, Match, Query, Store
from raylog_otel.records import DAY, ERROR, MINUTE, Entry
from raylog_otel.schema import Attr, Event, JobState, Source, Tag

_DRIVER_LINES, _ERRORS, _LINES_OF_A_WORKER, _CLUSTER_LINES = 1000, 2000, 12, 2000
_MOST_NODES = 20
_BEFORE_THE_END, _LINES_AFTER = 40 * MINUTE, 3 * MINUTE
_OF_THE_GCS = (
    *(*messages.NODE_REGISTERED_WORDS, messages.KILLED_FOR_MEMORY),
    *(waiting.ACTOR_WORDS, messages.ACTOR_PLACED),
)
_PRINTED_FILES = Match(Attr.FILE, ("worker-", "ray-train-app-"), prefix=True)


def read(
    store: Store,
    catalog: Catalog,
    jobs: Sequence[Job],
    table: FailureTable,
    *,
    with_notes: bool = False,
) -> dict[Job, JobRecords]:
    """A job that succeeded needs none of its lines, unless its errors are wanted for notes."""
    losses = {scope: _losses(catalog, scope) for scope in {job.scope for job in jobs}}
    now = time.time_ns()
    found = {
        job: JobRecords(job, now, catalog.nodes, node_losses=losses[job.scope]) for job in jobs
    }
    wanted = [each for each in found.values() if with_notes or each.job.state != JobState.SUCCEEDED]
    wanted = [each for each in wanted if not each.job.never_ran]
    _sort_out(
        store, catalog, [query for each in wanted for query in _first_round(each.job)], wanted
    )
    unsettled = [each for each in wanted if needs_details(each, table)]
    _sort_out(store, catalog, list(_second_round(unsettled)), unsettled)
    for records in wanted:
        records.driver = store.with_file_times(in_file_order(records.driver))
        records.workers = store.with_file_times(records.workers)
        records.other_jobs = catalog.jobs_beside(records.job) if records.waits else ()
    return found


def _losses(catalog: Catalog, scope: Scope) -> list[Entry]:
    """Kubernetes' records name no session."""
    return [
        each
        for each in catalog.node_losses
        if each.event == Event.CONTAINER_EXIT or catalog.scope(each) == scope
    ]


def _first_round(job: Job) -> Iterator[Query]:
    driver = _since_start(job).where(Attr.FILE, files.driver_log(job.submission_id))
    yield tagged(job, replace(driver, last=_DRIVER_LINES))
    # So that no flood of the workers' errors crowds out the driver's.
    yield tagged(job, replace(driver, last=_DRIVER_LINES // 10, min_severity=ERROR))
    errors = replace(_since_start(job), last=_ERRORS, min_severity=ERROR)
    yield from _of_job_and_replicas(job, errors.where(Attr.SOURCE, *WORK_SOURCES))


def _of_job_and_replicas(job: Job, query: Query) -> list[Query]:
    """A node that could not ask the GCS does not know which job deployed its replicas."""
    return queries_of(replace(job, setups=[], end=None), query)


def _second_round(wanted: Sequence[JobRecords]) -> Iterator[Query]:
    by_scope: dict[Scope, list[Job]] = defaultdict(list)
    for records in wanted:
        by_scope[records.job.scope].append(records.job)
        yield from _details_of_job(records)
    for scope, jobs in by_scope.items():
        yield from _details_of_cluster(scope, jobs)


def _details_of_job(records: JobRecords) -> Iterator[Query]:
    job, end = records.job, records.job.ended or records.now
    printed = _since_start(job).where_any(_PRINTED_FILES)
    yield from _of_job_and_replicas(job, replace(printed, last=_LINES_OF_A_WORKER, per=Attr.FILE))
    gcs = replace(_since_start(job), last=_CLUSTER_LINES).where(Attr.FILE, files.GCS_LOG)
    yield tagged(job, replace(gcs, text=messages.GROUP_WORDS))
    before = Query(since=end - _BEFORE_THE_END, until=end + _LINES_AFTER, last=_CLUSTER_LINES)
    lost = {
        lost_node_id(each)
        for each in records.node_losses
        if before.since <= each.time < before.until
    } - {""}
    # The rarest clause comes first: folders look queries up by it.
    if lost:
        yield tagged(job, replace(gcs, text=messages.ACTOR_PLACED))
        errors = replace(before, min_severity=ERROR).where(Tag.NODE_ID, *sorted(lost)[:_MOST_NODES])
        yield within(job.scope, errors.where(Attr.SOURCE, Source.SYSTEM, Source.RUNTIME_ENV))
    signs = [*job.incidents, *filter(None, [job.exit])]
    if nodes := {each.get(Tag.NODE_ID) for each in signs} | (lost & job.node_ids):
        beats = before.where(Attr.EVENT, Event.HEARTBEAT)
        yield within(job.scope, beats.where(Tag.NODE_ID, *sorted(nodes)[:_MOST_NODES]))


def _details_of_cluster(scope: Scope, jobs: Sequence[Job]) -> Iterator[Query]:
    ends = [job.ended for job in jobs]
    until = max(filter(None, ends)) + _LINES_AFTER if all(ends) else 0
    since = min(job.started or 0 for job in jobs)
    during = within(scope, Query(since=since, until=until, last=_CLUSTER_LINES * len(jobs)))
    yield during.where(Attr.EVENT, Event.JOB_WAITING, Event.KERNEL_OOM_KILL)
    of_waits = during.where_any(Match(Attr.FAILURE_KIND, ("waiting.",), prefix=True))
    yield of_waits.where(
        Attr.SOURCE, Source.SYSTEM, Source.EVENT, Source.KUBERNETES, Source.EMITTER
    )
    yield replace(during, text=waiting.NODES_ASKED).where(Attr.FILE, waiting.AUTOSCALER_EVENTS)
    for text in _OF_THE_GCS:
        yield replace(during, text=text).where(Attr.FILE, files.GCS_LOG)
    yield replace(during, min_severity=ERROR).where(Attr.SOURCE, Source.SERVE)
    for text in (messages.FAILED_HEALTH_CHECK, waiting.REPLICAS_WORDS, waiting.REPLICA_STARTED):
        yield replace(during, text=text).where(Attr.SOURCE, Source.SERVE)


def _since_start(job: Job) -> Query:
    # A day, since stamps that were read in the wrong zone are hours off.
    return Query(since=max((job.started or 0) - DAY, 0), until=job.ended + DAY if job.ended else 0)


def _sort_out(
    store: Store, catalog: Catalog, queries: list[Query], wanted: list[JobRecords]
) -> None:
    by_id = {
        (each.job.scope, name): each
        for each in wanted
        for name in (each.job.name, *each.job.job_ids, *each.job.replicas)
    }
    of_clusters: dict[Scope, list[Entry]] = defaultdict(list)
    for entry in store.read(queries) if queries else ():
        scope, file = catalog.scope(entry), entry.get(Attr.FILE)
        name = entry.get(Tag.SUBMISSION_ID) or entry.get(Tag.JOB_ID) or entry.get(Attr.REPLICA)
        own = by_id.get((scope, name))
        source = entry.get(Attr.SOURCE)
        if source not in WORK_SOURCES or source == Source.SERVE:
            of_clusters[scope].append(entry)
        if source not in WORK_SOURCES or serve.is_controllers(entry):
            continue
        if own and file == files.driver_log(own.job.submission_id):
            own.driver.append(entry)
        elif own and source != Source.DRIVER:
            own.workers.append(entry)
    for records in wanted:
        _add_clusters_lines(records, _during(records.job, of_clusters[records.job.scope]))


def _during(job: Job, entries: list[Entry]) -> list[Entry]:
    time_of = attrgetter("time")
    start = bisect_left(entries, job.started or 0, key=time_of)
    end = bisect_right(entries, job.ended + _LINES_AFTER, key=time_of) if job.ended else None
    return entries[start:end]


def _is_of_its_serve(job: Job, entry: Entry) -> bool:
    """Its own replicas' lines, and the controller's on any application that its error may name."""
    return serve.is_controllers(entry) or job.owns(entry) or entry.get(Attr.REPLICA) in job.replicas


def _tells_of_a_wait(entry: Entry) -> bool:
    is_autoscalers = entry.get(Attr.FILE) == waiting.AUTOSCALER_EVENTS
    return is_autoscalers or entry.get(Attr.FAILURE_KIND).startswith("waiting.")


def _add_clusters_lines(records: JobRecords, entries: Iterable[Entry]) -> None:
    job = records.job
    for entry in entries:
        if entry.event == Event.HEARTBEAT:
            records.heartbeats.append(entry)
        elif entry.event == Event.KERNEL_OOM_KILL:
            records.kernel_kills.append(entry)
        elif entry.get(Attr.SOURCE) == Source.SERVE:
            records.serve += [entry] if _is_of_its_serve(job, entry) else []
        elif _tells_of_a_wait(entry):
            records.waits.append(entry)
        elif messages.NODE_REGISTERED.match(entry.body.encode()):
            records.node_joins.append(entry)
        elif entry.get(Attr.FILE) == files.GCS_LOG and messages.KILLED_FOR_MEMORY in entry.body:
            records.memory_kills.append(entry)
        elif entry.severity >= ERROR:
            records.node_errors.append(entry)
        elif waits.actor_id(entry):
            records.actors.append(entry)
        elif job.owns(entry):
            records.groups.append(entry)
