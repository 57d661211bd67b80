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
from raylog_otel.knowledge import exec_jobs, files, messages, waiting
from raylog_otel.query.catalog import Catalog, queries_of, tagged, within
from raylog_otel.query.store import WORK_SOURCES, Match, Query, Store, without_repeats
from raylog_otel.records import DAY, ERROR, MINUTE, Entry
from raylog_otel.schema import Attr, Event, JobState, Source, Tag

_DRIVER_LINES, _ERRORS, _LINES_OF_A_WORKER, _CLUSTER_LINES = 1000, 2000, 12, 2000
_MOST_NODES, _MOST_ALONE, _MOST_SESSIONS = 20, 20, 20
_BEFORE_THE_END, _LINES_AFTER = 40 * MINUTE, 3 * MINUTE
_OF_THE_GCS = (
    *(*messages.NODE_REGISTERED_WORDS, messages.KILLED_FOR_MEMORY),
    *(waiting.ACTOR_WORDS, messages.ACTOR_PLACED),
)
_DRIVER_LOGS = Match(Attr.FILE, (files.driver_log("").removesuffix(".log"),), prefix=True)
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
    _sort_out(store, catalog, list(_first_round([each.job for each in wanted])), wanted)
    if of_drivers := list(_drivers_errors(wanted)):
        _sort_out(store, catalog, of_drivers, wanted)
        for records in wanted:
            records.driver = list(without_repeats(sorted(records.driver, key=attrgetter("time"))))
    unsettled = [each for each in wanted if needs_details(each, table)]
    _sort_out(store, catalog, list(_second_round(unsettled, with_notes)), unsettled)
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


def _first_round(jobs: Sequence[Job]) -> Iterator[Query]:
    alone, together = _alone_and_together(jobs)
    errors = Query(last=_ERRORS, min_severity=ERROR).where(Attr.SOURCE, *WORK_SOURCES)
    for job in alone:
        driver = _since_start([job], Query().where(Attr.FILE, files.driver_log(job.submission_id)))
        yield tagged(job, replace(driver, last=_DRIVER_LINES))
        # So that no flood of the workers' errors crowds out the driver's.
        yield tagged(job, replace(driver, last=_DRIVER_LINES // 10, min_severity=ERROR))
        yield from _of_job_and_replicas(job, _since_start([job], errors))
    if together:
        driver = Query(last=_DRIVER_LINES).where_any(_DRIVER_LOGS)
        yield _by_submission(together, driver)
        yield _by_submission(together, errors)
        yield _by_job_id(together, errors)


def _drivers_errors(wanted: Sequence[JobRecords]) -> Iterator[Query]:
    """Of the jobs that were read together, and whose workers' errors crowded these out."""
    _, together = _alone_and_together([each.job for each in wanted])
    flooded = {each.job for each in wanted if len(each.driver) + len(each.workers) >= _ERRORS}
    if jobs := [job for job in together if job in flooded]:
        errors = Query(last=_DRIVER_LINES // 10, min_severity=ERROR)
        yield _by_submission(jobs, errors.where_any(_DRIVER_LOGS))


def _of_job_and_replicas(job: Job, query: Query) -> list[Query]:
    """A node that could not ask the GCS does not know which job deployed its replicas."""
    return queries_of(replace(job, setups=[], end=None), query)


def _second_round(wanted: Sequence[JobRecords], with_notes: bool) -> Iterator[Query]:
    alone, together = _alone_and_together([each.job for each in wanted])
    printed = Query(last=_LINES_OF_A_WORKER, per=Attr.FILE).where_any(_PRINTED_FILES)
    groups = Query(last=_CLUSTER_LINES, text=messages.GROUP_WORDS).where(Attr.FILE, files.GCS_LOG)
    for job in alone:
        yield from _of_job_and_replicas(job, _since_start([job], printed))
        yield tagged(job, _since_start([job], groups))
    if together:
        yield _by_submission(together, printed)
        yield _by_job_id(together, printed)
        yield _in_sessions(together, replace(groups, last=_CLUSTER_LINES * len(together)))
    lost = {each.job: _lost_before_its_end(each) for each in wanted}
    errors = Query(last=_CLUSTER_LINES, min_severity=ERROR)
    errors = errors.where(Attr.SOURCE, Source.SYSTEM, Source.RUNTIME_ENV)
    for job in filter(lost.get, alone):
        yield tagged(job, _since_start([job], replace(groups, text=messages.ACTOR_PLACED)))
        yield _before_the_end(job, errors, lost[job])
    if nodes := sorted({node_id for job in together for node_id in lost[job]}):
        of_nodes = replace(errors, per=Tag.NODE_ID).where(Tag.NODE_ID, *nodes)
        yield _in_sessions(together, _since_start(together, of_nodes))
    for job in lost if with_notes else ():
        signs = {each.get(Tag.NODE_ID) for each in (*job.incidents, job.exit) if each}
        if node_ids := signs | (lost[job] & job.node_ids):
            beats = Query(last=_CLUSTER_LINES).where(Attr.EVENT, Event.HEARTBEAT)
            yield _before_the_end(job, beats, node_ids)
    by_scope: dict[Scope, list[Job]] = defaultdict(list)
    for job in alone:
        by_scope[job.scope].append(job)
    for scope, jobs in by_scope.items():
        yield from (within(scope, each) for each in _details_of_clusters(jobs))
    if together:
        yield from (_in_sessions(together, each) for each in _details_of_clusters(together))


def _lost_before_its_end(records: JobRecords) -> set[str]:
    end = records.job.ended or records.now
    recent = (e for e in records.node_losses if -_BEFORE_THE_END <= e.time - end < _LINES_AFTER)
    return set(map(lost_node_id, recent)) - {""}


def _before_the_end(job: Job, query: Query, node_ids: set[str]) -> Query:
    end = job.ended or time.time_ns()
    query = replace(query, since=end - _BEFORE_THE_END, until=end + _LINES_AFTER)
    return within(job.scope, query.where(Tag.NODE_ID, *sorted(node_ids)[:_MOST_NODES]))


def _details_of_clusters(jobs: Sequence[Job]) -> Iterator[Query]:
    ends = [job.ended for job in jobs]
    until = max(filter(None, ends)) + _LINES_AFTER if all(ends) else 0
    since = min(job.started or 0 for job in jobs)
    during = Query(since=since, until=until, last=_CLUSTER_LINES * len(jobs))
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


def _alone_and_together(jobs: Sequence[Job]) -> tuple[list[Job], list[Job]]:
    """Many jobs share their queries, but for those whose records their ids do not find."""
    if len(jobs) <= _MOST_ALONE:
        return list(jobs), []
    alone = {job for job in jobs if job.replicas or exec_jobs.is_id(job.submission_id)}
    return [job for job in jobs if job in alone], [job for job in jobs if job not in alone]


def _by_submission(jobs: Sequence[Job], query: Query) -> Query:
    ids = Query().where(Tag.SUBMISSION_ID, *sorted({job.submission_id for job in jobs} - {""}))
    query = replace(query, clauses=ids.clauses + query.clauses, per=query.per or Tag.SUBMISSION_ID)
    return _in_sessions(jobs, _since_start(jobs, query))


def _by_job_id(jobs: Sequence[Job], query: Query) -> Query:
    """For the records that have no submission id."""
    ids = Query().where(Tag.JOB_ID, *sorted({each for job in jobs for each in job.job_ids}))
    query = replace(query, clauses=ids.clauses + query.clauses, per=query.per or Tag.JOB_ID)
    return _in_sessions(jobs, _since_start(jobs, query.where(Tag.SUBMISSION_ID, "")))


def _in_sessions(jobs: Sequence[Job], query: Query) -> Query:
    """With a cluster for each job, as on KubeRay, a list of them would take most of a search."""
    sessions = {job.scope.session for job in jobs}
    query = replace(query, is_bulk=True)
    is_short = len(sessions) <= _MOST_SESSIONS and "" not in sessions
    return query.where(Tag.SESSION, *sorted(sessions)) if is_short else query


def _since_start(jobs: Sequence[Job], query: Query) -> Query:
    # A day, since stamps that were read in the wrong zone are hours off.
    starts, ends = [job.started or 0 for job in jobs], [job.ended or 0 for job in jobs]
    return replace(
        query, since=max(min(starts) - DAY, 0), until=max(ends) + DAY if all(ends) else 0
    )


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
