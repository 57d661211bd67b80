"""Joins each job's ids, events and nodes, from whichever records have been read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from raylog_otel.attribute.index import Jobs
from raylog_otel.diagnose.incidents import lost_node_id
from raylog_otel.diagnose.job import Job, Scope
from raylog_otel.knowledge import exec_jobs, files, messages
from raylog_otel.query import own_drivers
from raylog_otel.records import ERROR, FATAL, MILLISECOND, MINUTE, SECOND, Entry
from raylog_otel.schema import Attr, Event, JobState, Tag

ENDS = (Event.JOB_FINISHED, Event.JOB_FAILED)
SETUPS = (Event.ENV_READY, Event.ENV_FAILED)
INCIDENTS = (Event.OOM_KILL, Event.WORKER_CRASH, Event.TPU_ERROR, Event.GPU_ERROR)
FAILURE_KEPT = 11 * MINUTE  # Ray answers with an install's failure for ten minutes.

_TIMEOUT_NOTICED_WITHIN = 30 * SECOND


class JobList:
    """`chosen` are the jobs of `cluster` that were there after `since`, oldest first."""

    def __init__(
        self, records: list[Entry], placements: list[Entry], since: int = 0, cluster: str = ""
    ) -> None:
        """The records are oldest first."""
        self._job_records, self._since, self._cluster = records, since, cluster
        self._by_submission: dict[tuple[Scope, str], Job] = {}
        self._by_job_id: dict[tuple[Scope, str], Job] = {}
        self._clusters: dict[str, set[str]] = defaultdict(set)  # Their names, by session.
        self._exec_sessions: dict[str, Entry] = {}  # A record of each such job's last session.
        self._by_hash: dict[tuple[Scope, str], list[Entry]] = defaultdict(list)
        self._without_gcs: list[Entry] = []  # The last words of raylets that could not reach it.
        self.start_timeouts: list[Entry] = []
        self.nodes: dict[str, Entry] = {}
        self.setups: list[Entry] = []
        self.node_losses: list[Entry] = []
        self.all_jobs: list[Job] = []
        self._learn_ids(records)
        self._pair_across_folders()
        self._of_ray = {(self.scope(entry), job_id) for entry, job_id in own_drivers.find(records)}
        self.chosen = self._build(placements)

    def called(self, name: str, scope: Scope | None) -> list[Job]:
        """By a submission id, or else by a job id."""
        found = [
            job
            for job in self.chosen
            if (name == job.submission_id or name.lower() in job.job_ids)
            and scope in (None, job.scope)
        ]
        return [job for job in found if job.submission_id == name] or found

    def add_placements(self, placements: list[Entry]) -> None:
        for entry in placements:
            if (job := self._job_of(entry)) and (node_id := entry.get(Tag.NODE_ID)):
                job.node_ids.add(node_id)
                self.nodes.setdefault(node_id, entry)

    def scope(self, entry: Entry) -> Scope:
        """A job of `exec` may begin before any session, and go through several."""
        entry = self._exec_sessions.get(entry.get(Tag.SUBMISSION_ID), entry)
        session = entry.get(Tag.SESSION)
        names = self._clusters[session] if session else set()
        return Scope(entry.get(Tag.CLUSTER) or (min(names) if len(names) == 1 else ""), session)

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
        for timeout in self.start_timeouts:
            self._end_by_timeout(timeout)
        self._end_by_lost_gcs()
        for job in jobs:
            job.setups += self._shared_setups(job)
            job.node_ids |= {each.get(Tag.NODE_ID) for each in job.failed_setups}
            job.node_ids.discard("")
        chosen = [
            job for job in jobs if self.is_chosen(job.scope) and (job in recent or job.is_active)
        ]
        own = {id(each) for job in chosen for each in job.setups}
        self.setups = [each for each in self.setups if each.time >= self._since or id(each) in own]
        return sorted(chosen, key=lambda job: (job.started or 0, job.scope, job.name))

    def is_chosen(self, scope: Scope) -> bool:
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
        if event in SETUPS and self.is_chosen(self.scope(entry)):
            self.setups.append(entry)
            if event == Event.ENV_FAILED or job is None:
                self._by_hash[self.scope(entry), entry.get(Attr.ENV_HASH)].append(entry)
        if event in (Event.NODE_DEAD, Event.CONTAINER_EXIT) or file == files.GCS_LOG:
            self.node_losses.append(entry)
        elif job is None:
            if messages.START_TIMEOUT.match(entry.body):
                self.start_timeouts.append(entry)
            elif entry.body.startswith(messages.GCS_LOST) and file.startswith("raylet."):
                self._without_gcs.append(entry)
            elif entry.body.startswith(messages.RAYLET_ENDED) or (
                files.RAYLET_LOG.fullmatch(file) and entry.severity >= FATAL
            ):
                self.node_losses.append(entry)
        elif not event and entry.get(Attr.REPLICA):
            job.replicas.add(entry.get(Attr.REPLICA))
        elif event == Event.JOB_STARTED:
            if job.end:
                job.start_anew()
            job.start = entry
            job.was_started |= exec_jobs.is_id(job.submission_id)
        elif event in ENDS:
            job.end = entry
            if re.fullmatch(r"-?\d{1,3}", exit_code := entry.get(Attr.EXIT_CODE)):
                job.exit, job.exit_code = entry, int(exit_code)
        elif event in SETUPS:
            job.setups.append(entry)
        elif event in INCIDENTS:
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


def _as_failed_end(entry: Entry) -> Entry:
    return entry._replace(fields={**entry.fields, Attr.STATUS: JobState.FAILED})


def _during(job: Job, entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries if job.started else ():
        if (job.started or 0) <= entry.time <= (job.ended or entry.time) + SECOND:
            yield entry


def _likeliest(failures: list[Entry], time: int) -> list[Entry]:
    """One for each node on which it may have been: an env can fail alike on two at once."""
    timely = [each for each in failures if -2 * SECOND < time - each.time < FAILURE_KEPT]
    fresh = [each for each in timely if time - each.time < 10 * SECOND]
    likely = fresh or timely or failures
    likely = [
        each for each in likely if not (each.get(Tag.SUBMISSION_ID) or each.get(Tag.JOB_ID))
    ] or likely
    return list({each.get(Tag.NODE_ID): each for each in likely}.values())
