"""Reads the records that show which jobs there are: those of all jobs, or of one."""

import difflib
import heapq
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timezone
from operator import attrgetter

from raylog_otel.diagnose.incidents import lost_node_id
from raylog_otel.diagnose.job import Job, Scope
from raylog_otel.knowledge import exec_jobs, files, libraries, messages
from raylog_otel.parse.timestamps import name_time
from raylog_otel.query.job_list import ENDS, FAILURE_KEPT, INCIDENTS, SETUPS, JobList
from raylog_otel.query.store import Match, Query, Store, without_repeats
from raylog_otel.records import DAY, ERROR, FATAL, MINUTE, SECOND, Entry
from raylog_otel.schema import FILE_SOURCES, Attr, Event, Source, Tag

_STARTS_AND_ENDS = Query().where(Attr.EVENT, Event.JOB_STARTED, *ENDS)
_CORE_LINES = Query(text=messages.CORE_STARTS_OR_ENDS).where_any(
    Match(Attr.FILE, files.DRIVERS_CORE_LOGS, prefix=True)
)
_CONNECTS = Query(text=messages.CONNECTED).where(Attr.SOURCE, Source.DRIVER)
_RAYS_CONNECTS = Query(text=messages.CONNECTED).where_any(
    Match(Attr.FILE, ("dashboard",), prefix=True)
)
_OF_JOBS = (
    Query().where(Attr.EVENT, Event.JOB_STARTED, *ENDS, *SETUPS),
    _CORE_LINES,
    _CONNECTS,
    Query(text=libraries.REPLICA_START_WORDS).where(Attr.SOURCE, Source.SERVE),
    Query(text=messages.GCS_LOST).where(Attr.SOURCE, Source.DRIVER),
    Query(text=messages.ENTRYPOINT_STARTS).where(Attr.SOURCE, Source.DRIVER),
    Query(text=messages.ENTRYPOINT_EXITED).where(Attr.SOURCE, Source.DRIVER),
)
_INCIDENTS = Query().where(Attr.EVENT, *INCIDENTS)
_OF_SESSIONS = (
    Query().where(Attr.EVENT, Event.NODE_DEAD, Event.NODE_STARTED),
    Query(text=messages.NODE_LEFT).where(Attr.FILE, files.GCS_LOG),
    Query(text=messages.GCS_STOPPED).where(Attr.FILE, files.GCS_LOG),
    Query(text=messages.GCS_LOST).where(Attr.SOURCE, Source.SYSTEM),
    Query(text=messages.RAYLET_ENDED, min_severity=ERROR)
    .where_any(Match(Attr.FILE, ("dashboard_agent", "runtime_env_agent"), prefix=True))
    .where(Tag.ROLE, "head"),
    Query(min_severity=FATAL).where_any(Match(Attr.FILE, ("raylet.",), prefix=True)),
    Query(text=messages.START_TIMEOUT_WORDS).where(Attr.SOURCE, Source.SYSTEM),
)
_CONTAINER_KILLS = Query().where(Attr.EVENT, Event.CONTAINER_EXIT).where(Attr.REASON, "OOMKilled")
_OF_ALL = (*_OF_JOBS, *_OF_SESSIONS, _RAYS_CONNECTS, _CONTAINER_KILLS)

_SOME_HEARTBEATS = 5 * MINUTE
_FINGERPRINT = re.compile("[0-9a-f]{12}")
_MOST_REPLICAS = 200  # More would make a query too long for a backend.
_MOST_FAILED_SETUPS = 100


class NoSuchJob(Exception):
    """A name fits no job, or several. `choices` are those, or the near matches."""

    flag = "--cluster"  # Picks one of several.

    def __init__(self, message: str, choices: list[Job], *, ambiguous: bool) -> None:
        super().__init__(message)
        self.choices, self.ambiguous = choices, ambiguous


class Catalog:
    """The jobs in a store. With `since`, those that were there after it, each with all its past.

    With `until`, as they were before then. A submission id can be deleted and used again.
    A catalog answers `jobs` or `find`, once. After `find`, it knows only what concerns that job.
    """

    def __init__(self, store: Store, since: int = 0, cluster: str = "", until: int = 0) -> None:
        self._store, self._since, self._cluster, self._until = store, since, cluster, until
        self._span = _of_sessions_since(store, since) if since else Query()
        self._records: list[Entry] = []
        self._placements: list[Entry] = []
        self._list = JobList([], [])
        self._has_all_jobs = False

    @property
    def nodes(self) -> dict[str, Entry]:
        """Some record of each, for its names."""
        return self._list.nodes

    @property
    def setups(self) -> list[Entry]:
        return self._list.setups

    @property
    def node_losses(self) -> list[Entry]:
        return self._list.node_losses

    def scope(self, entry: Entry) -> Scope:
        return self._list.scope(entry)

    def jobs(self) -> list[Job]:
        """All of them, oldest first."""
        self._has_all_jobs = True
        self._read(replace(each, is_bulk=True) for each in (*_OF_ALL, _INCIDENTS))
        self._placements = self._store.placements(Query(since=self._since, until=self._until))
        jobs = self._join().chosen
        self._add_earlier_nodes(jobs)
        return jobs

    def find(self, name: str, *, with_failures: bool = True) -> Job:
        """By its submission id, its job id, or its failure's fingerprint. Raises NoSuchJob.

        Without `with_failures`, the job lacks its incidents, which may have to be searched for.
        """
        self._read(_with_ids(each, name) for each in (_STARTS_AND_ENDS, _CORE_LINES))
        name, scope = self._latest_with_fingerprint(name) or (name, None)
        if scope:
            self._read(_with_ids(each, name) for each in (_STARTS_AND_ENDS, _CORE_LINES))
        found = self._read_job(name, scope, with_failures)
        if not found:  # To offer the near matches.
            self._has_all_jobs = True
            self._read([*_OF_ALL, _with_ids(_INCIDENTS, name)])
            found = self._join().called(name, scope)
        if len(found) == 1:
            self._add_earlier_nodes(found)
            return found[0]
        if found:
            message = f"{len(found)} jobs are called {name!r}: pick one with --cluster"
            raise NoSuchJob(message, found, ambiguous=True)
        raise NoSuchJob(f"found no job {name!r}", _near(name, self._list.chosen), ambiguous=False)

    def jobs_beside(self, job: Job) -> list[Job]:
        """Those of its cluster that were there while it was, and perhaps others."""
        if self._has_all_jobs:
            return [each for each in self._list.all_jobs if each.scope == job.scope]
        others = JobList(self._of_contemporaries(job), []).all_jobs
        return [each for each in others if each.name != job.name]

    def _read_job(self, name: str, scope: Scope | None, with_failures: bool) -> list[Job]:
        """Each read may show another id of the job, or that the name is that of two."""
        found = self._join().called(name, scope)
        placed: Query | None = None
        read: list[Query] = []
        while True:
            if (of_ids := _with_ids(Query(since=self._since), name, found)) != placed:
                self._placements = self._store.placements(self._while_running(of_ids))
                found = self._join().called(name, scope)
                placed = _with_ids(Query(since=self._since), name, found)
            queries = list(self._queries_of(name, found, with_failures)) if found else read
            if queries == read:
                break
            self._read(read := queries)
            self._read(self._of_unpaired_drivers(found))
            found = self._join().called(name, scope)
        if len(found) == 1:
            self._read_surroundings(found[0], with_failures)
        return self._join().called(name, scope)

    def _queries_of(self, name: str, jobs: list[Job], with_failures: bool) -> Iterator[Query]:
        """Their own records, and those on their sessions' nodes."""
        names = {job.submission_id for job in jobs} - {""}
        own = [each for each in self._records if each.get(Tag.SUBMISSION_ID) in names]
        # A job of `exec` may begin before any session, and go through several.
        sessions = {e.get(Tag.SESSION) for e in own if exec_jobs.is_id(e.get(Tag.SUBMISSION_ID))}
        sessions |= {job.scope.session for job in jobs}
        # From the first use of its id. A day more, for stamps that were read in the wrong zone.
        starts = [*(job.started or 0 for job in jobs), *(each.time for each in own)]
        ends = [0 if job.replicas else job.ended or 0 for job in jobs]  # Those outlive it.
        span = Query(since=max(min(starts) - DAY, 0), until=max(ends) + DAY if all(ends) else 0)
        if with_failures and len(jobs) == 1:  # Kubernetes' records name no session.
            yield from self._container_kills(jobs[0].node_ids, span)
        span = span.where(Tag.SESSION, *sorted(sessions))
        of_jobs = (*_OF_JOBS, _INCIDENTS) if with_failures and len(jobs) == 1 else _OF_JOBS
        for query in (*(_with_ids(each, name, jobs) for each in of_jobs), *_OF_SESSIONS):
            yield _narrowed(query, span)

    def _of_unpaired_drivers(self, jobs: list[Job]) -> Iterator[Query]:
        """Whose a driver is, a submission's or Ray's own, shows in the lines of those around it."""
        for job in jobs:
            times = [
                each.time
                for each in self._records
                if each.body.startswith((messages.CONNECTED, messages.CORE_STARTS))
                and not (each.get(Tag.SUBMISSION_ID) and each.get(Tag.JOB_ID))
                and job.owns(each)
                and self.scope(each) == job.scope
            ]
            connects = _CONNECTS.where(Tag.JOB_ID, ""), _RAYS_CONNECTS
            for query in (*connects, _CORE_LINES.where(Tag.SUBMISSION_ID, "")) if times else ():
                around = replace(query, since=times[0] - MINUTE, until=times[-1] + MINUTE)
                yield within(job.scope, around)

    def _read_surroundings(self, job: Job, with_failures: bool) -> None:
        """The records that bear none of its ids, and whose worth shows only in its own."""
        during = Query(since=job.started or 0, until=job.ended + MINUTE if job.ended else 0)
        queries = []
        if job.never_ran and job.end and not job.failed_setups:
            alike = within(job.scope, Query().where(Attr.EVENT, Event.ENV_FAILED))
            alike = alike.where(Attr.ENV_HASH, job.end.get(Attr.ENV_HASH))
            timely = replace(
                alike, since=job.end.time - FAILURE_KEPT, until=job.end.time + 2 * SECOND
            )
            if not self._read([timely]):
                queries.append(replace(alike, last=_MOST_FAILED_SETUPS))
        elif job.env_hashes and job.started:
            shared = during.where(Attr.EVENT, *SETUPS).where(Attr.ENV_HASH, *sorted(job.env_hashes))
            queries.append(
                within(job.scope, shared.where(Tag.SUBMISSION_ID, "").where(Tag.JOB_ID, ""))
            )
        self._read(queries)
        if with_failures:
            self._read_lost_nodes(job, during)
        if self._list.start_timeouts and not job.has_run:  # One may be another job's.
            self._add(self._of_contemporaries(job))

    def _read_lost_nodes(self, job: Job, during: Query) -> None:
        """Its error may name one on which it left no record."""
        lost = {lost_node_id(each) for each in self.node_losses if each.time >= during.since}
        lost -= {"", *job.node_ids}
        if unnamed := sorted(lost - self.nodes.keys()):
            last = Query(since=max(during.since - DAY, 0), last=1, per=Tag.NODE_ID)
            last = last.where_any(Match(Attr.FILE, ("raylet.",), prefix=True))
            self._read([within(job.scope, last.where(Tag.NODE_ID, *unnamed))])
            self._join()
        self._read(self._container_kills(lost, during))

    def _container_kills(self, node_ids: set[str], span: Query) -> Iterator[Query]:
        nodes = filter(None, map(self.nodes.get, node_ids))
        if pods := {each.get(Tag.POD) or each.get(Tag.HOST) for each in nodes} - {""}:
            yield _narrowed(_CONTAINER_KILLS.where(Tag.POD, *sorted(pods)), span)

    def _of_contemporaries(self, job: Job) -> list[Entry]:
        """The records of the jobs that had begun and not ended at some time of its life."""
        until = job.ended + DAY if job.ended else 0
        ends = _STARTS_AND_ENDS, _CORE_LINES.where(Tag.SUBMISSION_ID, ""), _RAYS_CONNECTS
        records = self._fetch(
            within(job.scope, replace(e, until=until)) for e in (*ends, *_OF_SESSIONS)
        )
        others = [
            each
            for each in JobList(records, []).all_jobs
            if (each.started or 0) <= (job.ended or each.started or 0) + MINUTE
            and (not each.ended or each.ended >= (job.started or 0) - MINUTE)
        ]
        more = self._fetch(
            within(job.scope, _with_ids(each, job.name, others)) for each in _OF_JOBS
        )
        return _merged(more, records)

    def _read(self, queries: Iterable[Query]) -> list[Entry]:
        self._add(found := self._fetch(queries))
        return found

    def _add(self, records: list[Entry]) -> None:
        self._records = _merged(records, self._records)

    def _fetch(self, queries: Iterable[Query]) -> list[Entry]:
        if not (span := self._span) or not (asked := [_narrowed(e, span) for e in queries]):
            return []
        return [
            entry._replace(body="") if entry.event == Event.ENV_READY else entry
            for entry in self._store.read(asked)
            if not self._until or entry.time < self._until
        ]

    def _join(self) -> JobList:
        self._list = JobList(self._records, self._placements, self._since, self._cluster)
        return self._list

    def _latest_with_fingerprint(self, text: str) -> tuple[str, Scope] | None:
        """An alert that stands for many jobs can name only this. A submission id beats it."""
        if self._records or not _FINGERPRINT.fullmatch(text):
            return None
        ends = list(
            self._store.read([Query(since=self._since).where(Attr.FAILURE_FINGERPRINT, text)])
        )
        known = JobList(ends, [], cluster=self._cluster)
        if not (ends := [each for each in ends if known.is_chosen(known.scope(each))]):
            return None
        return ends[-1].get(Tag.SUBMISSION_ID) or ends[-1].get(Tag.JOB_ID), known.scope(ends[-1])

    def _while_running(self, query: Query) -> Query:
        """A day more on each side, since stamps that were read in the wrong zone are hours off."""
        own = [each for each in self._records if query.fits_fields(0, each.fields)]
        starts = sum(each.event == Event.JOB_STARTED for each in own)
        if not starts:
            return replace(query, until=self._until)
        has_ended = sum(each.event in ENDS for each in own) >= starts
        since = max(query.since, own[0].time - DAY)
        until = max(own[-1].time, since) + DAY if has_ended else 0
        return replace(query, since=since, until=self._until or until)

    def _add_earlier_nodes(self, jobs: list[Job]) -> None:
        """Those that the jobs had left before `since`. One may have died under its job."""
        starts = {job: job.started for job in jobs if job.started and job.started < self._since}
        if starts:
            query = Query(since=min(starts.values()), until=self._since)
            self._list.add_placements(self._store.placements(_with_ids(query, "", list(starts))))


def tagged(job: Job, query: Query) -> Query:
    """Narrows a query to the records that bear one of the job's ids."""
    submission_ids = (job.submission_id,) if job.submission_id else ()
    ids = Query().where_any(
        Match(Tag.SUBMISSION_ID, submission_ids), Match(Tag.JOB_ID, tuple(job.job_ids))
    )
    query = replace(query, clauses=ids.clauses + query.clauses)
    if exec_jobs.is_id(job.submission_id) and job.scope.session:  # Its id holds in any session.
        here = Match(Tag.SESSION, (job.scope.session,))
        return query.where_any(Match(Tag.SUBMISSION_ID, submission_ids), here)
    return within(job.scope, query)


def queries_of(job: Job, query: Query) -> list[Query]:
    """Those too of an install that it shared, or whose node could not tell whose it was.

    The same goes for its replicas on a node that could not ask the GCS.
    """
    queries = [tagged(job, query)]
    if job.replicas:
        of_replicas = query.where(Attr.REPLICA, *sorted(job.replicas)[:_MOST_REPLICAS])
        queries.append(within(job.scope, of_replicas.where(Tag.JOB_ID, "")))
    if not job.env_hashes:
        return queries
    unowned = query.where(Attr.ENV_HASH, *sorted(job.env_hashes)).where(Tag.SUBMISSION_ID, "")
    unowned = within(job.scope, unowned.where(Tag.JOB_ID, ""))
    if job.never_ran:  # At any time: for ten minutes Ray repeats a failure with no new lines.
        nodes = sorted({each.get(Tag.NODE_ID) for each in job.failed_setups})
        unowned = unowned.where(Tag.NODE_ID, *nodes) if nodes else unowned
    else:
        since = max(query.since, job.started or 0)
        unowned = replace(unowned, since=since, until=job.ended + SECOND if job.ended else 0)
    return [*queries, unowned]


def within(scope: Scope, query: Query) -> Query:
    # The name of a cluster may be set on only some of its nodes.
    query = query.where(Tag.CLUSTER, scope.cluster, "") if scope.cluster else query
    return query.where(Tag.SESSION, scope.session) if scope.session else query


def _of_sessions_since(store: Store, since: int) -> Query | None:
    """For all of the life of each session that has records since then. None if there is none."""
    signs = Match(Attr.SOURCE, FILE_SOURCES), Match(Attr.EVENT, (Event.HEARTBEAT,))
    latest = Query(since=since, last=1, per=Tag.SESSION, needs_diagnoses=False)
    # To read back to each session's last record could take a request for each. A session was
    # either there at one end of the time, or it came and went, and matters for its jobs' records.
    queries = [
        replace(latest, until=since + _SOME_HEARTBEATS).where_any(*signs),
        replace(latest, since=max(since, time.time_ns() - _SOME_HEARTBEATS)).where_any(*signs),
        *(
            replace(_narrowed(each, latest), last=1, per=latest.per)
            for each in (*_OF_ALL, _INCIDENTS)
        ),
    ]
    found = (each for each in store.read(queries) if each.get(Attr.SOURCE) != Source.KUBERNETES)
    sessions = {each.get(Tag.SESSION) for each in found}
    if not sessions:
        return None
    named = map(files.SESSION_NAME.fullmatch, sessions)
    first = min(name_time(each["stamp"], timezone.utc) if each else 0 for each in named)
    # A session's name is in its head's zone. Kubernetes' records name no session.
    return Query(since=max(min(first - DAY, since), 0)).where(Tag.SESSION, *sorted({*sessions, ""}))


def _narrowed(query: Query, span: Query) -> Query:
    return replace(
        query,
        clauses=query.clauses + span.clauses,
        since=max(query.since, span.since),
        until=query.until or span.until,
        needs_diagnoses=False,
    )


def _with_ids(query: Query, name: str, jobs: Sequence[Job] = ()) -> Query:
    """Narrows a query to the records that bear a name as either id, or an id of the jobs."""
    submission_ids = {name, *(job.submission_id for job in jobs)} - {""}
    job_ids = {name.lower(), *(job_id for job in jobs for job_id in job.job_ids)} - {""}
    ids = Query().where_any(
        Match(Tag.SUBMISSION_ID, tuple(sorted(submission_ids))),
        Match(Tag.JOB_ID, tuple(sorted(job_ids))),
    )
    return replace(query, clauses=ids.clauses + query.clauses)


def _merged(newer: list[Entry], older: list[Entry]) -> list[Entry]:
    """A record that is read again may have gained an id, so the newer read counts."""
    return list(without_repeats(heapq.merge(newer, older, key=attrgetter("time"))))


def _near(name: str, jobs: list[Job]) -> list[Job]:
    """The latest runs that were given this name, and then the jobs whose ids are like it."""
    by_name = {each.lower(): job for job in jobs for each in (*job.job_ids, job.name)}
    holding = [each for each in reversed(by_name) if name.lower() in each]
    names = holding + difflib.get_close_matches(name.lower(), by_name, 5)
    runs = [job for job in reversed(jobs) if job.given_name.lower() == name.lower()]
    return list(dict.fromkeys([*runs, *map(by_name.__getitem__, names)]))[:5]
