"""Finds the jobs among the records, and joins each one's ids, events and nodes."""

import difflib
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timezone

from raylog_otel.attribute.index import Jobs
from raylog_otel.diagnose.incidents import lost_node_id
from raylog_otel.diagnose.job import Job, Scope
from raylog_otel.knowledge import exec_jobs, files, libraries, messages
from raylog_otel.parse.timestamps import name_time
from raylog_otel.query import own_drivers
from raylog_otel.query.store import Match, Query, Store
from raylog_otel.records import DAY, ERROR, FATAL, MILLISECOND, MINUTE, SECOND, Entry
from raylog_otel.schema import FILE_SOURCES, Attr, Event, JobState, Source, Tag

_ENDS = (Event.JOB_FINISHED, Event.JOB_FAILED)
_SETUPS = (Event.ENV_READY, Event.ENV_FAILED)
_INCIDENTS = (Event.OOM_KILL, Event.WORKER_CRASH, Event.TPU_ERROR, Event.GPU_ERROR)
_OF_NODES = (Event.NODE_DEAD, Event.CONTAINER_EXIT, Event.NODE_STARTED)
_JOB_QUERIES = (
    Query().where(Attr.EVENT, Event.JOB_STARTED, *_ENDS, *_SETUPS, *_INCIDENTS, *_OF_NODES),
    Query(text=messages.CORE_STARTS_OR_ENDS).where(Attr.SOURCE, Source.DRIVER),
    Query(text=messages.CONNECTED).where_any(
        Match(Attr.SOURCE, (Source.DRIVER,)), Match(Attr.FILE, ("dashboard",), prefix=True)
    ),
    Query(text=libraries.REPLICA_START_WORDS).where(Attr.SOURCE, Source.SERVE),
    Query(text=messages.NODE_LEFT).where(Attr.FILE, files.GCS_LOG),
    Query(text=messages.GCS_STOPPED).where(Attr.FILE, files.GCS_LOG),
    Query(text=messages.GCS_LOST).where(Attr.SOURCE, Source.DRIVER, Source.SYSTEM),
    Query(min_severity=FATAL).where_any(Match(Attr.FILE, ("raylet.",), prefix=True)),
    Query(text=messages.START_TIMEOUT_WORDS).where(Attr.SOURCE, Source.SYSTEM),
    Query(text=messages.ENTRYPOINT_STARTS).where(Attr.SOURCE, Source.DRIVER),
    Query(text=messages.ENTRYPOINT_EXITED).where(Attr.SOURCE, Source.DRIVER),
)
_SOME_HEARTBEATS = 5 * MINUTE
_FINGERPRINT = re.compile("[0-9a-f]{12}")
_TIMEOUT_NOTICED_WITHIN = 30 * SECOND
_MOST_REPLICAS = 200  # More would make a query too long for a backend.
_FAILURE_KEPT = 11 * MINUTE  # Ray answers with an install's failure for ten minutes.


class NoSuchJob(Exception):
    """A name fits no job, or several. `choices` are those, or the near matches."""

    flag = "--cluster"  # Picks one of several.

    def __init__(self, message: str, choices: list[Job], *, ambiguous: bool) -> None:
        super().__init__(message)
        self.choices, self.ambiguous = choices, ambiguous


class Catalog:
    """The jobs in a store. With `since`, those that were there after it, each with all its past.

    With `until`, as they were before then. A submission id can be deleted and used again.
    """

    def __init__(self, store: Store, since: int = 0, cluster: str = "", until: int = 0) -> None:
        self._store, self._since, self._cluster = store, since, cluster
        self._by_submission: dict[tuple[Scope, str], Job] = {}
        self._by_job_id: dict[tuple[Scope, str], Job] = {}
        self._clusters: dict[str, set[str]] = defaultdict(set)  # Their names, by session.
        self._exec_sessions: dict[str, Entry] = {}  # A record of each such job's last session.
        self.nodes: dict[str, Entry] = {}
        self._by_hash: dict[tuple[Scope, str], list[Entry]] = defaultdict(list)
        self._start_timeouts: list[Entry] = []
        self._without_gcs: list[Entry] = []  # The last words of raylets that could not reach it.
        self.setups: list[Entry] = []
        self.node_losses: list[Entry] = []
        self.all_jobs: list[Job] = []
        span = _of_sessions_since(store, since) if since else Query()
        found = store.read([_narrowed(each, span) for each in _JOB_QUERIES]) if span else ()
        self._job_records = [
            entry._replace(body="") if entry.event == Event.ENV_READY else entry
            for entry in found
            if not until or entry.time < until
        ]
        self._learn_ids(self._job_records)
        self._pair_across_folders()
        own = own_drivers.find(self._job_records)
        self._of_ray = {(self.scope(entry), job_id) for entry, job_id in own}

    def jobs(self) -> list[Job]:
        """All of them, oldest first. A catalog answers this or `find`, once."""
        jobs = self._build(self._store.placements(Query(since=self._since)))
        self._add_earlier_nodes(jobs)
        return jobs

    def find(self, name: str) -> Job:
        """By its submission id, its job id, or its failure's fingerprint. Raises NoSuchJob."""
        name, scope = self._latest_with_fingerprint(name) or (name, None)
        known = [job for job in self._by_submission.values() if _is_called(job, name)]
        submission_ids = {name, *(job.submission_id for job in known)}
        job_ids = {name.lower(), *(job_id for job in known for job_id in job.job_ids)}
        either = Match(Tag.SUBMISSION_ID, tuple(submission_ids)), Match(Tag.JOB_ID, tuple(job_ids))
        wanted = self._while_running(Query(since=self._since).where_any(*either))
        jobs = self._build(self._store.placements(wanted))
        found = [job for job in jobs if _is_called(job, name) and scope in (None, job.scope)]
        found = [job for job in found if job.submission_id == name] or found
        if len(found) == 1:
            self._add_earlier_nodes(found)
            return found[0]
        if found:
            message = f"{len(found)} jobs are called {name!r}: pick one with --cluster"
            raise NoSuchJob(message, found, ambiguous=True)
        raise NoSuchJob(f"found no job {name!r}", _near(name, jobs), ambiguous=False)

    def scope(self, entry: Entry) -> Scope:
        """A job of `exec` may begin before any session, and go through several."""
        entry = self._exec_sessions.get(entry.get(Tag.SUBMISSION_ID), entry)
        session = entry.get(Tag.SESSION)
        names = self._clusters[session] if session else set()
        return Scope(entry.get(Tag.CLUSTER) or (min(names) if len(names) == 1 else ""), session)

    def _latest_with_fingerprint(self, text: str) -> tuple[str, Scope] | None:
        """An alert that stands for many jobs can name only this. A submission id beats it."""
        is_an_id = any(each.get(Tag.SUBMISSION_ID) == text for each in self._job_records)
        if is_an_id or not _FINGERPRINT.fullmatch(text):
            return None
        query = Query(since=self._since).where(Attr.FAILURE_FINGERPRINT, text)
        ends = [each for each in self._store.read([query]) if self._is_chosen(self.scope(each))]
        if not ends:
            return None
        return ends[-1].get(Tag.SUBMISSION_ID) or ends[-1].get(Tag.JOB_ID), self.scope(ends[-1])

    def _while_running(self, query: Query) -> Query:
        """A day more on each side, since stamps that were read in the wrong zone are hours off."""
        own = [each for each in self._job_records if query.fits_fields(0, each.fields)]
        starts = sum(each.event == Event.JOB_STARTED for each in own)
        if not starts:
            return query
        has_ended = sum(each.event in _ENDS for each in own) >= starts
        since = max(query.since, own[0].time - DAY)
        until = max(own[-1].time, since) + DAY if has_ended else 0
        return replace(query, since=since, until=until)

    def _learn_ids(self, entries: list[Entry]) -> None:
        self._exec_sessions = {
            each.get(Tag.SUBMISSION_ID): each
            for each in entries
            if each.get(Tag.SESSION) and exec_jobs.is_id(each.get(Tag.SUBMISSION_ID))
        } | self._exec_sessions
        for entry in entries:
            self._clusters[entry.get(Tag.SESSION)].update(filter(None, [entry.get(Tag.CLUSTER)]))
            self.nodes[entry.get(Tag.NODE_ID)] = entry
        for entry in entries:
            if entry.get(Tag.SUBMISSION_ID) and entry.get(Tag.JOB_ID):
                self._link(entry)

    def _build(self, placements: list[Entry]) -> list[Job]:
        self._learn_ids(placements)
        recent = set()
        for entry in self._job_records:
            self._file(entry)
            if job := self._job_of(entry):
                job.learn_info(entry)
                recent.update([job] if entry.time >= self._since else [])
        for entry in placements:
            if job := self._job_of(entry):
                job.node_ids.add(entry.get(Tag.NODE_ID))
                recent.add(job)
                if not job.entrypoint:  # Else its events say it, and for this use of its id.
                    job.learn_info(entry)
        drivers = (job for key, job in self._by_job_id.items() if key not in self._of_ray)
        jobs = dict.fromkeys([*self._by_submission.values(), *drivers])
        self.all_jobs = list(jobs)
        for timeout in self._start_timeouts:
            self._end_by_timeout(timeout)
        self._end_by_lost_gcs()
        for job in jobs:
            job.setups += self._shared_setups(job)
            job.node_ids |= {each.get(Tag.NODE_ID) for each in job.failed_setups}
            job.node_ids.discard("")
        chosen = [
            job for job in jobs if self._is_chosen(job.scope) and (job in recent or job.is_active)
        ]
        own = {id(each) for job in chosen for each in job.setups}
        self.setups = [each for each in self.setups if each.time >= self._since or id(each) in own]
        return sorted(chosen, key=lambda job: (job.started or 0, job.scope, job.name))

    def _add_earlier_nodes(self, jobs: list[Job]) -> None:
        """Those that the jobs had left before `since`. One may have died under its job."""
        starts = {job: job.started for job in jobs if job.started and job.started < self._since}
        if not starts:
            return
        query = Query(since=min(starts.values()), until=self._since).where_any(
            Match(Tag.SUBMISSION_ID, tuple(filter(None, (job.submission_id for job in starts)))),
            Match(Tag.JOB_ID, tuple(each for job in starts for each in job.job_ids)),
        )
        for entry in self._store.placements(query):
            if (job := self._job_of(entry)) and (node_id := entry.get(Tag.NODE_ID)):
                job.node_ids.add(node_id)
                self.nodes.setdefault(node_id, entry)

    def _is_chosen(self, scope: Scope) -> bool:
        return not self._cluster or scope.is_called(self._cluster)

    def _link(self, entry: Entry) -> None:
        job, job_id = self._job_of(entry), entry.get(Tag.JOB_ID)
        if job and job_id not in job.job_ids and job.scope.session == entry.get(Tag.SESSION):
            job.job_ids.append(job_id)
            self._by_job_id[job.scope, job_id] = job

    def _pair_across_folders(self) -> None:
        """Where nodes share a host, a driver's two logs can be in different session folders."""
        by_host: dict[tuple[Scope, str], Jobs] = defaultdict(Jobs)
        connects = []
        for entry in self._job_records:
            if (
                entry.event
                or not entry.get(Tag.HOST)
                or (entry.get(Tag.SUBMISSION_ID) and entry.get(Tag.JOB_ID))
            ):
                continue
            jobs = by_host[self.scope(entry), entry.get(Tag.HOST)]
            stamp = entry.time // MILLISECOND * MILLISECOND
            if entry.body.startswith(messages.CONNECTED) and entry.get(Tag.SUBMISSION_ID):
                jobs.saw_connect(stamp, entry.get(Tag.SUBMISSION_ID))
                connects.append((entry, jobs))
            elif entry.body.startswith(messages.CORE_STARTS) and entry.get(Tag.JOB_ID):
                jobs.saw_core_log(stamp, entry.get(Tag.JOB_ID))
        for entry, jobs in connects:
            for job_id in jobs.drivers_of(entry.get(Tag.SUBMISSION_ID)):
                if (self.scope(entry), job_id) not in self._by_job_id:
                    self._link(entry._replace(fields={**entry.fields, Tag.JOB_ID: job_id}))

    def _job_of(self, entry: Entry) -> Job | None:
        scope = self.scope(entry)
        if name := entry.get(Tag.SUBMISSION_ID):
            return self._by_submission.setdefault((scope, name), Job(scope, name))
        if name := entry.get(Tag.JOB_ID):
            return self._by_job_id.setdefault((scope, name), Job(scope, job_ids=[name]))
        return None

    def _file(self, entry: Entry) -> None:
        job, event, file = self._job_of(entry), entry.event, entry.get(Attr.FILE)
        if event in _SETUPS and self._is_chosen(self.scope(entry)):
            self.setups.append(entry)
            if event == Event.ENV_FAILED or job is None:
                self._by_hash[self.scope(entry), entry.get(Attr.ENV_HASH)].append(entry)
        if event in (Event.NODE_DEAD, Event.CONTAINER_EXIT) or file == files.GCS_LOG:
            self.node_losses.append(entry)
        elif job is None:
            if messages.START_TIMEOUT.match(entry.body):
                self._start_timeouts.append(entry)
            elif entry.body.startswith(messages.GCS_LOST) and file.startswith("raylet."):
                self._without_gcs.append(entry)
            elif files.RAYLET_LOG.fullmatch(file) and entry.severity >= FATAL:
                self.node_losses.append(entry)
        elif not event and entry.get(Attr.REPLICA):
            job.replicas.add(entry.get(Attr.REPLICA))
        elif event == Event.JOB_STARTED:
            if job.end:
                job.start_anew()
            job.start = entry
            job.was_started |= exec_jobs.is_id(job.submission_id)
        elif event in _ENDS:
            job.end = entry
            if re.fullmatch(r"-?\d{1,3}", exit_code := entry.get(Attr.EXIT_CODE)):
                job.exit, job.exit_code = entry, int(exit_code)
        elif event in _SETUPS:
            job.setups.append(entry)
        elif event in _INCIDENTS:
            job.incidents.append(entry)
        elif entry.body.startswith(messages.GCS_LOST) and entry.severity >= ERROR:
            job.end = job.end or _as_failed_end(entry)  # Nothing is left to write an event.
        elif file.startswith("supervisor-") and entry.body.startswith(messages.ENTRYPOINT_STARTS):
            job.was_started = True
        elif file.startswith("supervisor-") and (code := messages.EXIT_CODE.match(entry.body)):
            job.exit, job.exit_code = entry, int(code[1])
        elif "-core-driver-" in file and entry.body.startswith(messages.CORE_STARTS):
            job.start = job.start or entry
        elif "-core-driver-" in file and not job.submission_id:
            job.end = job.end or entry

    def _end_by_timeout(self, timeout: Entry) -> None:
        """Ray's line names no job. It is the first one that was submitted that long before."""
        waited = messages.START_TIMEOUT.match(timeout.body)
        submitted = timeout.time - int(waited[1] if waited else 0) * SECOND
        for job in self.all_jobs:
            is_waiting = not (job.end or job.has_run) and job.scope == self.scope(timeout)
            if is_waiting and -SECOND <= submitted - (job.started or 0) < _TIMEOUT_NOTICED_WITHIN:
                job.end = _as_failed_end(timeout)
                return

    def _end_by_lost_gcs(self) -> None:
        """A GCS that still lived would have reported the node that lost touch with it as dead."""
        reported = {lost_node_id(each) for each in self.node_losses}
        first = {
            self.scope(each): each
            for each in reversed(self._without_gcs)
            if each.get(Tag.NODE_ID) not in reported
        }
        for job in self.all_jobs:
            loss = first.get(job.scope)
            if loss and job.is_active and (job.started or 0) < loss.time:
                job.end = _as_failed_end(loss)

    def _shared_setups(self, job: Job) -> list[Entry]:
        """Those that bear no id, since several jobs waited for them or their node could not tell.

        Without a driver to name it, a failed install is known by the hash that the head quotes.
        """
        if job.never_ran and job.end:
            alike = self._by_hash.get((job.scope, job.end.get(Attr.ENV_HASH)), [])
            failed = [each for each in alike if each.event == Event.ENV_FAILED]
            return [] if job.failed_setups else _likeliest(failed, job.end.time)
        alike = [each for name in job.env_hashes for each in self._by_hash[job.scope, name]]
        return list(_during(job, (each for each in alike if self._job_of(each) is None)))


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
        *(replace(_narrowed(each, latest), last=1, per=latest.per) for each in _JOB_QUERIES),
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
    clauses = query.clauses + span.clauses
    return replace(query, clauses=clauses, since=span.since, needs_diagnoses=False)


def _as_failed_end(entry: Entry) -> Entry:
    return entry._replace(fields={**entry.fields, Attr.STATUS: JobState.FAILED})


def _is_called(job: Job, name: str) -> bool:
    return name == job.submission_id or name.lower() in job.job_ids


def _during(job: Job, entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries if job.started else ():
        if (job.started or 0) <= entry.time <= (job.ended or entry.time) + SECOND:
            yield entry


def _likeliest(failures: list[Entry], time: int) -> list[Entry]:
    """One for each node on which it may have been: an env can fail alike on two at once."""
    timely = [each for each in failures if -2 * SECOND < time - each.time < _FAILURE_KEPT]
    fresh = [each for each in timely if time - each.time < 10 * SECOND]
    likely = fresh or timely or failures
    likely = [
        each for each in likely if not (each.get(Tag.SUBMISSION_ID) or each.get(Tag.JOB_ID))
    ] or likely
    return list({each.get(Tag.NODE_ID): each for each in likely}.values())


def _near(name: str, jobs: list[Job]) -> list[Job]:
    by_name = {each.lower(): job for job in jobs for each in (*job.job_ids, job.name)}
    holding = [each for each in reversed(by_name) if name.lower() in each]
    names = holding + difflib.get_close_matches(name.lower(), by_name, 5)
    return list(dict.fromkeys(by_name[each] for each in names))[:5]
