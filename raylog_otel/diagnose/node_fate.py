"""What became of a node, by its own last records and by what the GCS and Kubernetes saw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from raylog_otel.diagnose import deaths
from raylog_otel.diagnose.explanation import Evidence, evidence_of, sentence
from raylog_otel.diagnose.groups import DiagnosedJob
from raylog_otel.diagnose.history import ONE_BURST
from raylog_otel.diagnose.job import Job, Scope
from raylog_otel.diagnose.summary import one_line
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.knowledge import files, messages
from raylog_otel.knowledge.failures import cluster
from raylog_otel.knowledge.failures.row import Failure
from raylog_otel.records import FATAL, MINUTE, SECOND, Entry
from raylog_otel.schema import ABRUPT_END, Attr, Cause, Event, NodeState, Source, Tag

_SILENT_AFTER = 5 * MINUTE


@dataclass(slots=True)
class NodeRecords:
    """One life of a node. Each list is oldest first."""

    last: Entry  # Its last record. If none was read, this has only its names.
    own: list[Entry] = field(default_factory=list)  # Its start, its end and its last errors.
    reports: list[Entry] = field(default_factory=list)  # Of the GCS and of Kubernetes.

    @property
    def node_id(self) -> str:
        return self.last.get(Tag.NODE_ID)

    @property
    def scope(self) -> Scope:
        return Scope(self.last.get(Tag.CLUSTER), self.last.get(Tag.SESSION))

    @property
    def is_head(self) -> bool:
        return self.last.get(Tag.ROLE) == "head"

    @property
    def started(self) -> int:
        return min((e.time for e in (*self.own, *self.reports) if _is_start(e)), default=0)

    def had_ended_by(self, time: int) -> bool:
        """Its other processes may write on after its raylet has gone."""
        ends = (messages.RAYLET_SHUTDOWN, messages.RAYLET_ENDED)
        signs = [e for e in self.own if e.event == Event.NODE_STOPPED or e.body.startswith(ends)]
        return any(0 < each.time <= time for each in (self.last, *signs))


@dataclass(slots=True)
class Fate:
    records: NodeRecords
    state: str
    summary: str  # To follow the node's name.
    ended: int = 0
    evidence: list[Evidence] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def may_concern(self, job: Job) -> bool:
        """A job may have failed of the node or its loss, and have left no record on it."""
        at_its_end = (job.started or 0) < self.ended < (job.ended or self.ended) + ONE_BURST
        is_near = at_its_end and job.scope.session == self.records.scope.session
        reported = (each.get(Tag.NODE_ID) for each in job.incidents)
        return is_near or self._has_used(job) or self.records.node_id in reported

    def has_run(self, run: DiagnosedJob) -> bool:
        return self._has_used(run.job) or self.records.node_id in run.node_ids

    def has_hit(self, run: DiagnosedJob) -> bool:
        """It failed of the node's loss, or it had used the node and was still running."""
        job, found = run.job, run.diagnosis
        is_loss = found.cause == Cause.NODE_DEAD or found.failure is cluster.CONTAINER_KILL
        lost = found.details.get(Tag.NODE_ID) if is_loss else None
        if lost == self.records.node_id:
            return True
        # A job can fail of some node's loss before the GCS has noticed which.
        end = (job.ended or self.ended) + (ONE_BURST if is_loss and not lost else 0)
        was_running = 0 < (job.started or 0) < self.ended <= end
        return was_running and self._has_used(job) and self.state != NodeState.DRAINED

    def _has_used(self, job: Job) -> bool:
        node = self.records
        is_its_head = node.is_head and job.scope.session == node.scope.session != ""
        return is_its_head or node.node_id in job.node_ids


def fate(records: NodeRecords, table: FailureTable, now: int) -> Fate:
    found = _failed_start(records) or _End(records, table).fate() or _without_end(records, now)
    found.evidence.sort(key=lambda each: each.entry.time)
    found.notes += _notes(found)
    return found


def _failed_start(records: NodeRecords) -> Fate | None:
    if failed := _event(records.own, Event.NODE_START_FAILED):
        summary = one_line("did not start", failed.get(Attr.REASON))
        return Fate(records, NodeState.START_FAILED, summary, failed.time, [_shown(failed)])
    return None


class _End:
    """The records that show a node's end, and what they come to.

    An end is orderly only by the word of the raylet or of the GCS. The emitter's
    `ray.node_stopped` is not enough, since it is sent however the raylet went.
    """

    def __init__(self, records: NodeRecords, table: FailureTable) -> None:
        self._records, self._table = records, table
        own, reports = records.own, records.reports
        self._shutdown = _saying(own, messages.RAYLET_SHUTDOWN)
        self._removal = _last(reports, lambda each: messages.NODE_LEFT in each.body)
        self._removal = self._removal or _event(reports, Event.NODE_DEAD)
        self._stopped = _event(own, Event.NODE_STOPPED)
        self._crash = _last(own, _is_raylets_fatal)
        # An agent calls any end of its raylet unexpected.
        self._missed = None if self._shutdown else _saying(own, messages.RAYLET_ENDED)
        signs = [self._shutdown, self._removal, self._stopped, self._crash, self._missed]
        self._gcs_stopped = None if any(signs) else _saying(own, messages.GCS_STOPPED)
        self._signs = list(filter(None, [*signs, self._gcs_stopped]))
        self._exited = _container_exit(records, self._time)
        self._signs += filter(None, [self._exited])

    @property
    def _time(self) -> int:
        return min((each.time for each in self._signs), default=0)

    def fate(self) -> Fate | None:
        if not self._signs:
            return None
        if self._exited and self._exited.get(Attr.REASON) == "OOMKilled":
            said = "Kubernetes killed its container at the memory limit (OOMKilled)"
            return self._died(said, cluster.CONTAINER_KILL)
        if orderly := self._orderly():
            return orderly
        if self._was_killed or self._shutdown or self._removal or self._crash:
            return self._death()
        said = "no record shows that it was shut down in good order"
        return self._as(NodeState.ENDED, "has ended", said)

    def _orderly(self) -> Fate | None:
        if self._gcs_stopped:
            return self._as(NodeState.STOPPED, "was shut down", messages.GCS_STOPPED)
        for entry in filter(None, (self._removal, self._shutdown)):
            _, _, reason, said = messages.node_death(entry.body)
            if reason == messages.STOPPED_NODE:
                return self._as(NodeState.STOPPED, "was shut down", said)
            if self._was_killed:  # The GCS gives a drain as the reason however the node then goes.
                return None
            if messages.SIGTERM_DRAIN in said:
                return self._as(NodeState.STOPPED, "was shut down", said)
            if reason == messages.IDLE_NODE:
                return self._as(NodeState.DRAINED, "was drained since it was idle", said)
            if reason == messages.PREEMPTED_NODE:
                return self._as(NodeState.PREEMPTED, "was preempted", said, cluster.PREEMPTED)
        return None

    @property
    def _was_killed(self) -> bool:
        """As seen on the node itself."""
        is_abrupt = self._missed or (self._stopped and self._stopped.get(Attr.REASON))
        return bool(is_abrupt) and not self._shutdown

    def _death(self) -> Fate:
        own, node_id = self._records.own, self._records.node_id
        lines = deaths.lines_before_loss(own, node_id, self._time)
        reports = filter(None, [self._removal, *lines])
        if agent := deaths.failed_agent(" ".join(each.body for each in reports)):
            return self._died(f"its {agent} failed", cluster.AGENT_DIED)
        if self._crash and self._crash.body.startswith(messages.GCS_LOST):
            return self._died("its raylet could not reach the GCS", cluster.GCS_LOST)
        kill = _event(own, Event.KERNEL_OOM_KILL)
        if kill and abs(kill.time - self._time) <= ONE_BURST:
            self._signs.append(kill)
            return self._died("the kernel's OOM killer struck as it ended", cluster.KERNEL_KILL)
        found = self._died(self._manner(), cluster.NODE_DEAD)
        if before := deaths.last_error(lines, self._table):
            found.summary = one_line("", found.summary, f"after {before.line}")
            found.evidence += [] if self._crash else [evidence_of(before)]
            found.advice += before.failure.advice[:1] if before.is_root else ()
        return found

    def _manner(self) -> str:
        if self._shutdown:
            return messages.node_death(self._shutdown.body).message
        if self._crash:
            return "its raylet crashed"
        if exit_line := _last(self._records.own, lambda e: bool(messages.raylet_signal(e.body))):
            self._signs.append(exit_line)
            return f"its raylet was killed by {messages.raylet_signal(exit_line.body)}"
        if self._was_killed or self._stopped:
            return ABRUPT_END
        return "it stopped answering the GCS, as when it is killed, frozen or cut off"

    def _died(self, said: str, row: Failure) -> Fate:
        return self._as(NodeState.DIED, "died", said, row)

    def _as(self, state: str, what: str, said: str, row: Failure = cluster.NONE) -> Fate:
        evidence = list(map(_shown, self._signs))
        return Fate(self._records, state, one_line(what, said), self._time, evidence, [*row.advice])


def _without_end(records: NodeRecords, now: int) -> Fate:
    last = records.last
    if not records.node_id:
        summary = "is still starting, or no record of its start's end has come"
        return Fate(records, NodeState.STARTING, summary, evidence=[_shown(last)])
    if not last.time:
        summary = "has no known end: the GCS has reported none, and its own logs were not read"
        return Fate(records, NodeState.UNKNOWN, summary)
    if now - last.time < _SILENT_AFTER:
        return Fate(records, NodeState.RUNNING, "is running, or no record of its end has come")
    summary = "has no record of an end, and none at all from the last 5 minutes"
    advice = "If the node is up, see what its emitter says there: raylog-otel status"
    return Fate(records, NodeState.SILENT, summary, evidence=[_shown(last)], advice=[advice])


def _container_exit(records: NodeRecords, ended: int) -> Entry | None:
    """A pod's container may have ended before this node, and after it too."""
    latest = (ended or records.last.time) + 2 * ONE_BURST
    earliest = max(records.started, min(ended or latest, records.last.time) - 30 * SECOND)
    exits = (each for each in records.reports if each.event == Event.CONTAINER_EXIT)
    return next((each for each in exits if earliest <= each.time <= latest), None)


def _notes(found: Fate) -> Iterator[str]:
    records, end = found.records, found.ended or found.records.last.time
    asked = _saying(records.own, messages.RAYLET_DRAIN)
    if asked and found.state not in (NodeState.STOPPED, NodeState.DRAINED, NodeState.PREEMPTED):
        yield one_line("It had been asked to drain", messages.drain_reason(asked.body))
    if beat := _event(records.own, Event.HEARTBEAT):
        yield from (f"At its last heartbeat, {each}." for each in deaths.shortages(beat))
    if (event := _event(records.reports, Event.POD_EVENT)) and event.time > end - 10 * MINUTE:
        yield one_line(f"Its pod's last event was {event.get(Attr.REASON)}", event.body)


def _is_start(entry: Entry) -> bool:
    return entry.event in (Event.NODE_STARTING, Event.NODE_STARTED) or entry.body.startswith(
        (messages.RAYLET_STARTED, *messages.NODE_REGISTERED_WORDS)
    )


def _is_raylets_fatal(entry: Entry) -> bool:
    is_raylets = bool(files.RAYLET_LOG.fullmatch(entry.get(Attr.FILE)))
    return is_raylets and (entry.severity >= FATAL or entry.body.startswith(messages.GCS_LOST))


def _last(entries: list[Entry], fits: Callable[[Entry], bool]) -> Entry | None:
    return next(filter(fits, reversed(entries)), None)


def _event(entries: list[Entry], name: str) -> Entry | None:
    return _last(entries, lambda each: each.event == name)


def _saying(entries: list[Entry], words: str) -> Entry | None:
    return _last(entries, lambda each: each.body.startswith(words))


def _shown(entry: Entry) -> Evidence:
    """Ray puts the point of these on their second line."""
    goes_on = entry.body.startswith(messages.RAYLET_SHUTDOWN) or messages.raylet_signal(entry.body)
    if goes_on or entry.get(Attr.SOURCE) in (Source.EMITTER, Source.KUBERNETES):
        return Evidence(entry, entry.body.splitlines()[:3])
    return Evidence(entry, [sentence(entry)])
