"""All that went wrong in a job's workers and on its nodes, whether or not the job failed of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from raylog_otel.diagnose import errors, waits
from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.job import Job, JobRecords
from raylog_otel.diagnose.output import Output, Printed
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.diagnose.tracebacks import read_tracebacks
from raylog_otel.knowledge import files, libraries, messages
from raylog_otel.knowledge.failures import cluster
from raylog_otel.knowledge.failures.row import Role
from raylog_otel.records import MINUTE, SECOND, Entry
from raylog_otel.schema import Attr, Event, Source, Tag

_RAYS_EVENTS = {
    Event.ENV_FAILED: cluster.INSTALL,
    Event.OOM_KILL: cluster.RAYS_KILL,
    Event.WORKER_CRASH: cluster.WORKER_DIED,
}
_ID = re.compile(r"\b[0-9a-f]{56}\b")  # Of a worker or a node.
_LINES_OF_A_SURVIVOR = 5  # A process that printed more after an error went on.


@dataclass(eq=False)
class Worker:
    """One process of the job, with what is known of it from all files."""

    table: FailureTable
    node_id: str
    worker_id: str = ""
    pid: str = ""
    rank: str = ""
    task: str = ""
    actor: str = ""
    trial: str = ""
    entries: list[Entry] = field(default_factory=list)
    incidents: list["Incident"] = field(default_factory=list)

    @cached_property
    def output(self) -> Output:
        return Output(self.entries, self.table)

    @property
    def last_line(self) -> Entry | None:
        return next(iter(self.output.last_lines(1)), None)

    @property
    def open_incidents(self) -> list["Incident"]:
        """Those that may have ended it. A retry outlives a crash, but the worker does not."""
        return [each for each in self.incidents if each.event or not each.was_outlived]

    @property
    def code(self) -> str:
        """What it runs, which its peers run too."""
        return self.actor.partition("(")[0] or self.task

    def __str__(self) -> str:
        name = f"task {self.task}" if self.task else f"actor {self.actor}" if self.actor else ""
        if replica := libraries.REPLICA_ACTOR.match(self.actor):
            name = f"replica {replica['application']}/{replica['deployment']}"
        name = f"trial {self.trial}" if self.trial else name
        name = f"rank {self.rank}" if self.rank else name[:60] or "a worker"
        return f"{name} (pid {self.pid})" if self.pid else name


@dataclass(eq=False, slots=True)
class Incident:
    error: Error
    node_id: str  # Where it happened, which for a lost node is not where it was logged.
    worker: Worker | None = None
    was_outlived: bool = False  # It was retried or handled, or its process went on.

    @property
    def time(self) -> int:
        return self.error.time

    @property
    def event(self) -> str:
        return self.error.entry.event

    @property
    def is_reported(self) -> bool:
        """Ray has told of it, and not just the worker."""
        return bool(self.event) or (self.error.failure is cluster.RAYS_KILL and not self.error.type)

    @property
    def is_of_node(self) -> bool:
        return self.worker is None and self.event != Event.ENV_FAILED

    @property
    def is_crash(self) -> bool:
        """A worker's own death, and not its word of another's."""
        return self.error.failure is cluster.WORKER_DIED and not self.error.type

    @property
    def is_certain(self) -> bool:
        """It is more than a traceback that somebody logged."""
        return bool(self.event) or self.is_of_node or self.is_crash or self.error.is_of_machine

    def is_named_in(self, text: str) -> bool:
        name = self.node_id if self.is_of_node else self.worker.worker_id if self.worker else ""
        return bool(name) and name in text


class Incidents:
    """`all` is oldest first. `ending` is the job's last error, which may name nodes."""

    def __init__(
        self, records: JobRecords, driver: Output, ending: str, table: FailureTable
    ) -> None:
        self._table = table
        self._workers: dict[tuple[str, str], Worker] = {}
        job = records.job
        self.all = [
            Incident(_of_event(each, table), each.get(Tag.NODE_ID)) for each in job.failed_setups
        ]
        unique = {(each.time, each.identity): each for each in (*job.incidents, *records.workers)}
        driver_log = files.driver_log(job.submission_id)
        entries = [each for each in unique.values() if each.get(Attr.FILE) != driver_log]
        # Only some files name the worker. The others go by the pid, and so must come later.
        for entry in sorted(entries, key=lambda each: (not each.get(Attr.WORKER_ID), each.time)):
            self._add(entry)
        for entry in records.memory_kills:
            self._add_unreported_kill(entry, job)
        self.workers = list(dict.fromkeys(self._workers.values()))
        for worker in self.workers:
            worker.entries.sort(key=attrgetter("time"))
            worker.incidents += _printed_by(worker)
            worker.incidents.sort(key=attrgetter("time"))
            self.all += worker.incidents
        self.all += _lost_nodes(records, ending)
        self.all.sort(key=attrgetter("time"))
        self._mark_outlived(driver)

    def named_by(self, error: Error) -> Worker | None:
        """The process that a wrapper speaks of. Pids and ranks recur, so it is the latest one."""
        ids, pid = set(_ID.findall(error.text)), error.named_pid
        tests = (
            lambda each: each.worker_id in ids,
            lambda each: pid and each.pid == pid,
            lambda each: error.rank and each.rank == error.rank,
        )
        for test in tests:
            if found := list(filter(test, self.workers)):
                return max(found, key=lambda each: (bool(each.incidents), _last_seen(each)))
        return None

    def _add(self, entry: Entry) -> None:
        node_id, worker_id, pid = (
            entry.get(Tag.NODE_ID),
            entry.get(Attr.WORKER_ID),
            entry.get(Attr.PID),
        )
        key = node_id, worker_id or pid or entry.get(Attr.FILE)
        worker = self._workers.setdefault(key, Worker(self._table, node_id, worker_id))
        # A subprocess, such as vLLM's engine, writes to the worker's file under its own pid.
        own_pid = files.describe(entry.get(Attr.FILE)).pid if not worker.pid else 0
        worker.pid = worker.pid or str(own_pid or pid)
        if worker.pid:
            self._workers[node_id, worker.pid] = worker
        worker.rank = worker.rank or entry.get(Attr.RANK)
        worker.trial = entry.get(Attr.TRIAL) or worker.trial
        worker.task = entry.get(Attr.TASK) or worker.task
        worker.actor = entry.get(Attr.ACTOR) or worker.actor
        if entry.event in _RAYS_EVENTS:
            worker.incidents.append(Incident(_of_event(entry, self._table), node_id, worker))
        elif "-core-" not in entry.get(Attr.FILE) or entry.level == "FATAL":
            worker.entries.append(entry)

    def _add_unreported_kill(self, entry: Entry, job: Job) -> None:
        """The raylet's own report may be gone with its node."""
        worker_id, node_id, *_ = [*_ID.findall(entry.body), "", ""]
        if (node_id, worker_id) not in self._workers:
            if messages.victims_job(entry.body, worker_id) not in job.job_ids:
                return
            self._workers[node_id, worker_id] = Worker(self._table, node_id, worker_id)
        worker = self._workers[node_id, worker_id]
        if not any(each.event == Event.OOM_KILL for each in worker.incidents):
            facts = messages.memory_kill(entry.body, job.job_id, worker_id)
            worker.task = worker.task or str(facts[Attr.TASK])
            error = Error(entry, cluster.RAYS_KILL, text=entry.body)
            worker.incidents.append(Incident(error, node_id, worker))

    def _mark_outlived(self, driver: Output) -> None:
        """The driver is told of each retry by the task's name, and may handle an error itself."""
        notices = (messages.TASK_RETRY.match(each.body) for each in driver.entries)
        retries = Counter(found[1] for found in notices if found)
        handled = " ".join(each.error.text for each in driver.tracebacks if each.says_it_went_on)
        handled_ids = set(_ID.findall(handled))
        for each in self.all:
            task = each.worker.task if each.worker and each.is_reported else ""
            name = each.worker.worker_id if each.worker else each.node_id
            each.was_outlived |= retries[task] > 0 or name in handled_ids
            retries[task] -= 1 if retries[task] else 0


def _of_event(entry: Entry, table: FailureTable) -> Error:
    # A worker's set-up hook that raises is reported as a crash, with its traceback.
    if entry.event == Event.WORKER_CRASH and (found := read_tracebacks([entry])):
        error, hook = errors.of_traceback(found[-1], table), table.match(entry.get(Attr.REASON))
        is_hook = hook and hook.failure.role is Role.ROOT and error.failure is cluster.EXCEPTION
        return errors.as_failure(error, hook.failure) if hook and is_hook else error
    reason = entry.get(Attr.REASON)
    return Error(entry, _RAYS_EVENTS[entry.event], reason, words=reason, text=entry.body)


def _printed_by(worker: Worker) -> Iterator[Incident]:
    """Its tracebacks, the error lines that are known failures, and the signal that ended it."""
    output, last = worker.output, worker.last_line
    for printed in output.errors:
        error = printed.error
        if (
            error.entry.get(Attr.SOURCE) == Source.TPU
            and error.entry.event
            and not error.failure.reason
        ):
            error = errors.as_failure(error, cluster.TPU_CRASH)
        if printed.traceback or error.failure is not cluster.EXCEPTION:
            yield Incident(error, worker.node_id, worker, _went_on(printed, last))
    has_event = any(each.event == Event.WORKER_CRASH for each in worker.incidents)
    if not has_event and (crash := output.crash()):
        died = Error(crash.entry, cluster.WORKER_DIED)
        yield Incident(died, worker.node_id, worker)


def _went_on(printed: Printed, last_line: Entry | None) -> bool:
    ordinary = [each for each in printed.following if each.level not in ("ERROR", "FATAL")]
    wrote_on = (
        last_line and not last_line.severity and last_line.time > printed.stream[-1].time + MINUTE
    )
    return printed.says_it_went_on or len(ordinary) > _LINES_OF_A_SURVIVOR or bool(wrote_on)


def _lost_nodes(records: JobRecords, ending: str) -> Iterator[Incident]:
    job = records.job
    placed = (each.body for each in records.actors if waits.is_of_job(each, job))
    named = " ".join([ending, *placed])
    node_ids = job.node_ids | set(_ID.findall(named))
    pods = {
        records.node(each).get(Tag.POD) or records.node(each).get(Tag.HOST): each
        for each in node_ids
    }
    deaths: dict[str, list[Entry]] = defaultdict(list)
    for loss in records.node_losses:
        # A job can fail before the head notices that a node is gone, or its container has ended.
        if loss.event == Event.CONTAINER_EXIT:
            node_id, noticed_within = pods.get(loss.get(Tag.POD), ""), 10 * SECOND
            node_id = node_id if loss.get(Attr.REASON) == "OOMKilled" else ""
        else:
            node_id = lost_node_id(loss)
            noticed_within = MINUTE if loss.event or "UNEXPECTED" in loss.body else 0
        is_named = loss.event != Event.CONTAINER_EXIT and node_id in ending
        latest = job.ended + noticed_within if job.ended and not is_named else loss.time
        if node_id in node_ids and (job.started or 0) <= loss.time <= latest:
            if loss.event == Event.CONTAINER_EXIT:
                yield Incident(Error(loss, cluster.CONTAINER_KILL), node_id)
            else:
                deaths[node_id].append(loss)
    for node_id, losses in deaths.items():
        # The GCS logs why each node left, and writes an event only if that was not orderly.
        death = max((messages.node_death(each.body) for each in losses), key=attrgetter("reason"))
        if death.reason != messages.IDLE_NODE:
            row = (
                cluster.PREEMPTED if death.reason == messages.PREEMPTED_NODE else cluster.NODE_DEAD
            )
            entry = max(losses, key=attrgetter("event"))
            words = (
                messages.GCS_STOPPED
                if entry.body.startswith(messages.GCS_STOPPED)
                else death.message
            )
            yield Incident(Error(entry, row, words=words), node_id)


def lost_node_id(loss: Entry) -> str:
    is_its_own = loss.body.startswith((messages.GCS_STOPPED, messages.RAYLET_ENDED))
    if is_its_own or files.RAYLET_LOG.fullmatch(loss.get(Attr.FILE)):
        return loss.get(Tag.NODE_ID)
    return loss.get(Attr.DEAD_NODE_ID) or messages.node_death(loss.body).node_id


def _last_seen(worker: Worker) -> int:
    return max(
        [
            0,
            *(each.time for each in worker.entries[-1:]),
            *(each.time for each in worker.incidents[-1:]),
        ]
    )
