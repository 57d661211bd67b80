"""Picks the cause. It starts from how the driver ended, and follows wrappers and echoes back."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

from raylog_otel.diagnose import ending as endings
from raylog_otel.diagnose import errors
from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.incidents import Incident, Incidents, Worker
from raylog_otel.diagnose.job import JobRecords
from raylog_otel.diagnose.output import Output
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.knowledge import messages
from raylog_otel.knowledge.failures import cluster
from raylog_otel.records import MINUTE, SECOND, Entry
from raylog_otel.schema import Attr, Cause, Event, JobState, Tag

_LONGEST_TIMEOUT = 35 * MINUTE  # By default, a collective waits up to 30 minutes for a rank.
_ONE_BURST = MINUTE
_ONE_STEP = 10 * SECOND
_LINES_TO_NOTICE = 200
_KILL_NOTICED_WITHIN = 15 * SECOND
_OF_MACHINES = (Cause.OOM, Cause.TPU, Cause.GPU)


@dataclass(frozen=True, slots=True)
class Finding:
    """The error that explains the rest, and where it happened."""

    error: Error
    worker: Worker | None = None
    node_id: str = ""
    silent: tuple[Worker, ...] = ()  # For an echo: the peers that reported nothing.
    support: tuple[Entry, ...] = ()  # Other records that show it.
    before: Error | None = None  # For a lost node: its own last error.


class CauseFinder:
    def __init__(self, records: JobRecords, table: FailureTable) -> None:
        self._records, self._table = records, table
        job = self._job = records.job
        self.driver = Output(records.driver, table)
        has_failed = job.state == JobState.FAILED
        self.ending = endings.of_job(job, self.driver, table) if has_failed else None
        self.incidents = Incidents(
            records, self.driver, self.ending.text if self.ending else "", table
        )
        # By the earlier of the two ends: one is a local stamp, and may have been read hours off.
        self._end = min((each.time for each in (job.end, job.exit) if each), default=0)

    @cached_property
    def last_output(self) -> Entry | None:
        lines = [*(each.last_line for each in self.incidents.workers), *self.driver.last_lines(1)]
        return max(filter(None, lines), key=attrgetter("time"), default=None)

    @property
    def last_output_time(self) -> int:
        return self.last_output.time if self.last_output else 0

    def find(self) -> Finding | None:
        """None where nothing shows a failure."""
        state, incidents = self._job.state, self.incidents.all
        if state in (JobState.SUCCEEDED, JobState.STOPPED):
            return None
        if state == JobState.RUNNING:
            # With the head goes the only witness of a job's end.
            lost = (each for each in incidents if each.is_of_node)
            head = next((each for each in lost if self._records.is_head(each.node_id)), None)
            return (
                self._explain(head)
                if head and head.time > self.last_output_time - _ONE_BURST
                else None
            )
        if self.ending:
            return self._behind(self.ending) or Finding(self.ending)
        first = self._first_of_last_burst(
            self._recent(_LONGEST_TIMEOUT if state == JobState.FAILED else _ONE_BURST)
        )
        return self._explain(first) if first else None

    def _behind(self, ending: Error) -> Finding | None:
        failure = ending.failure
        if failure.cause == Cause.INSTALL or failure is cluster.RAYS_KILL:
            return self._quoted_event(ending)
        if failure.cause == Cause.NODE_DEAD:
            return self._lost_node(ending)
        if failure is cluster.SUPERVISOR_DIED:
            return self._behind_supervisor(ending)
        if failure is cluster.WORKER_DIED:
            return self._behind_death(ending)
        if (
            failure is cluster.CHILD_KILLED
            and "SIGKILL" not in ending.words
            and (said := self._in_drivers_log(of_ranks=True))
        ):
            return Finding(said)
        if of_serve := self._in_serves_logs(ending):
            return Finding(of_serve)
        if (failure.is_echo or ending.type.endswith("Empty")) and (
            of_thread := self.thread_error()
        ):
            return Finding(
                replace(of_thread, related=f"it ended a thread, which led to {ending.line}")
            )
        if failure.cause == Cause.CRASH and failure is not cluster.GCS_LOST:
            return self._behind_signal(ending)
        if failure.is_echo:
            return self._behind_echo(ending)
        if ending.points_elsewhere:
            return self._inside_wrapper(ending)
        return (self._first_rank(ending) if ending.rank else None) or self._origin(ending)

    def thread_error(self) -> Error | None:
        """One that ended a thread of the driver, for which the others may then wait in vain."""
        ended = [
            each for each in self.driver.tracebacks if each.is_in_thread and each.error.is_root
        ]
        return ended[-1].error if ended and ended[-1].lines_after < _LINES_TO_NOTICE else None

    def _first_rank(self, ending: Error) -> Finding | None:
        """Train lists the ranks by number. Their own logs have the order in which they failed."""
        raised = [
            each
            for each in self._recent(_LONGEST_TIMEOUT)
            if each.error.entry.get(Attr.RANK)
            and each.error.entry.get(Attr.CODE_FILE)
            and each.error.type
            and each.error.is_root
        ]
        same = [each for each in raised if each.error.line == ending.line]
        close = (each for each in raised if same and 0 <= same[-1].time - each.time < _ONE_STEP)
        first = next((each for each in close if not each.was_outlived), None)
        return self._explain(first) if first and first.error.line != ending.line else None

    def _origin(self, ending: Error) -> Finding | None:
        """The process that raised what the driver only passed on."""
        alike = [
            each
            for each in self._recent(_LONGEST_TIMEOUT)
            if each.worker and ending.line and each.error.line == ending.line
        ]
        named = self.incidents.named_by(ending)
        if named and (ending.rank or ending.failure.cause in _OF_MACHINES):
            return Finding(ending, named, named.node_id)
        if ending.failure.cause not in _OF_MACHINES:
            return None
        alike = alike or [
            each for each in self._recent(_LONGEST_TIMEOUT) if each.error.failure is ending.failure
        ]
        first = next((each for each in alike if _are_close(each, alike[-1])), None)
        return self._explain(first) if first else None

    def _quoted_event(self, ending: Error) -> Finding | None:
        """Another install of the job, or another kill, may have been survived."""
        if ending.failure is cluster.RAYS_KILL:
            killed = messages.killed_workers(ending.text)
            kills = [each for each in self.incidents.all if each.event == Event.OOM_KILL]
            alike = [
                each
                for each in kills
                if not killed or each.error.entry.get(Attr.WORKER_ID) in killed
            ]
        else:
            env_hash = messages.env_hash(ending.text.encode())
            failed = [each for each in self.incidents.all if each.event == Event.ENV_FAILED]
            alike = [
                each for each in failed if env_hash in ("", each.error.entry.get(Attr.ENV_HASH))
            ]
        return self._explain(alike[-1]) if alike else None

    def _lost_node(self, ending: Error) -> Finding | None:
        lost = [each for each in self.incidents.all if each.is_of_node]
        named = [each for each in lost if each.is_named_in(ending.text)]
        if not lost:
            return None
        found = self._explain((named or lost)[-1])
        knows_less = (
            ending.failure is cluster.PREEMPTED and found.error.failure is cluster.NODE_DEAD
        )
        return (
            replace(found, error=errors.as_failure(found.error, cluster.PREEMPTED))
            if knows_less
            else found
        )

    def _behind_supervisor(self, ending: Error) -> Finding | None:
        worker = self.incidents.named_by(ending)
        if worker is None:
            return None
        found = self._death_of(worker)
        is_known = found.error.failure.cause != Cause.CRASH
        return found if is_known else Finding(ending, node_id=worker.node_id)

    def _behind_death(self, ending: Error) -> Finding | None:
        recent = self._recent(_LONGEST_TIMEOUT)
        crashed = [each.worker for each in recent if _is_crash(each)]
        named = self.incidents.named_by(ending)
        is_known = named and any(each.event or _is_crash(each) for each in named.incidents)
        # A raylet that lived to report a crash shows that the worker did not go with its node.
        if victim := named if is_known else crashed[-1] if crashed and not named else None:
            return self._death_of(victim)
        if first := self._first_of_last_burst([each for each in recent if _is_certain(each)]):
            return self._explain(first)
        return self._death_of(named) if named else None

    def _death_of(self, worker: Worker, *, may_follow: bool = True) -> Finding:
        own = [each for each in worker.incidents if not each.was_outlived or each.event]
        died = next((each for each in own[::-1] if _is_crash(each)), None)
        crash = worker.output.crash()
        for each in own[::-1]:
            # A traceback that is no known failure explains a death only if no signal does.
            is_known = each.error.failure is not cluster.EXCEPTION
            if each.error.is_root and (is_known or not crash):
                first = next(alike for alike in own if alike.error.failure is each.error.failure)
                return Finding((first if is_known else each).error, worker, worker.node_id)
        echo = next((each for each in own if each.error.failure.is_echo), None)
        if echo and may_follow:  # A watchdog ended it, since another rank had gone.
            return self._behind_echo(echo.error) or Finding(echo.error, worker, worker.node_id)
        support = (died.error.entry,) if died and died.event else ()
        last = endings.last_words(worker.output)
        if crash:
            said = endings.last_error(worker.output)
            error = replace(crash, related=f"after {said.line}" if said else "")
            return Finding(error, worker, worker.node_id, support=support)
        entry = (
            died.error.entry if died else self.ending.entry if self.ending else worker.entries[-1]
        )
        if killed := self._killed_for_memory(worker.node_id, entry.time):
            return Finding(killed, worker, worker.node_id, support=support)
        detail = entry.get(Attr.REASON)
        words = "" if messages.UNEXPLAINED_EXIT in detail else detail
        if exited := messages.WORKER_EXIT_CODE.search(detail):
            error = Error(entry, cluster.WORKER_EXITED, words=exited[1], related=last)
            return Finding(error, worker, worker.node_id)
        return Finding(
            Error(entry, cluster.SILENT_DEATH, words=words, related=last), worker, worker.node_id
        )

    def _behind_signal(self, ending: Error) -> Finding | None:
        """The driver itself was killed, or a process that it had started."""
        node_id = ending.entry.get(Tag.NODE_ID)
        if "SIGKILL" in ending.words or "Killed" in ending.line:
            killed = self._killed_for_memory(node_id, self._end)
            return Finding(killed, node_id=node_id) if killed else None
        here = (each for each in self._recent(_ONE_BURST) if each.node_id == node_id)
        device = next((each for each in here if each.error.failure.reason), None)
        return self._explain(device) if device else None

    def _behind_echo(self, echo: Error) -> Finding | None:
        recent = self._recent(_LONGEST_TIMEOUT)
        if echo.failure is cluster.TIMEOUT:  # Too common to blame on any traceback before it.
            first = self._first_of_last_burst([each for each in recent if _is_certain(each)])
            return self._explain(first) if first else None
        if first := self._first_of_last_burst(recent):
            found = self._explain(first)
            is_owner = (
                found.worker and "owner" in echo.text.lower() and first.is_named_in(echo.text)
            )
            owned = f"it was the owner of an object that the job needed; {found.error.related}"
            return (
                replace(found, error=replace(found.error, related=owned.rstrip("; ")))
                if is_owner
                else found
            )
        if printed := self._in_drivers_log(of_ranks=True):
            return Finding(printed)
        echoes = [each for each in recent if each.worker and each.error.failure.is_echo]
        reporters = {each.worker for each in echoes} | {self.incidents.named_by(echo)}
        silent = self._silent_peers({each for each in reporters if each})
        alike = [each for each in echoes if each.error.failure is echo.failure]
        said = next((each for each in alike if _are_close(each, alike[-1])), None)
        if said and not echo.rank:
            return Finding(said.error, said.worker, said.node_id, silent)
        named = self.incidents.named_by(echo)
        return Finding(echo, named, named.node_id if named else "", silent)

    def _inside_wrapper(self, wrapper: Error) -> Finding | None:
        named = self.incidents.named_by(wrapper)
        own = [each for each in named.incidents if each.error.is_root] if named else []
        if own := [each for each in own if not each.was_outlived]:
            return self._explain(next((each for each in own if each.error.summary), own[-1]))
        if wrapper.type == "SystemExit":
            return self._behind_exit(wrapper, named)
        if printed := self._in_drivers_log(of_ranks=False):
            return self._behind(printed) or Finding(printed)
        if wrapper.type == "subprocess.CalledProcessError" and (said := self._line_above(wrapper)):
            return Finding(replace(wrapper, related=f"after {said.line}"))
        recent = self._recent(_LONGEST_TIMEOUT)
        if first := self._first_of_last_burst(recent):
            return self._explain(first)
        echo = next((each.error for each in recent if each.error.failure.is_echo), None)
        return self._behind_echo(echo) if echo else None

    def _line_above(self, wrapper: Error) -> Error | None:
        """The error line that stands right above the driver's last traceback."""
        headings = [
            each.traceback.heading
            for each in self.driver.errors
            if each.traceback and each.error is wrapper
        ]
        return next(
            (each.error for each in self.driver.errors if each.error.line in headings), None
        )

    def _behind_exit(self, wrapper: Error, worker: Worker | None) -> Finding | None:
        if worker is None:
            return None
        error = replace(wrapper, related=endings.last_words(worker.output))
        return Finding(error, worker, worker.node_id)

    def _in_serves_logs(self, ending: Error) -> Error | None:
        """Serve's processes may be another job's, so they go by the application or by the time."""
        if messages.FAILED_APPLICATION.search(ending.text):
            words = set(re.findall(r"[\w-]+", ending.line))
            lines = [
                each
                for each in self._records.serve
                if words & set(messages.APPLICATION.findall(each.body))
            ]
        elif messages.FAILED_REQUEST.search(ending.line):
            lines = [each for each in self._records.serve if abs(each.time - self._end) < _ONE_STEP]
        else:
            return None
        found = [each.error for each in Output(lines, self._table).errors if each.error.is_root]
        telling = [each for each in found if each.type] or [each for each in found if each.summary]
        if not telling:
            return None
        is_health = telling[-1].entry.body.startswith(messages.FAILED_HEALTH_CHECK)
        return replace(
            telling[-1],
            related="in a health check of Serve" if is_health else f"which led to {ending.line}",
        )

    def _in_drivers_log(self, *, of_ranks: bool) -> Error | None:
        """An error above the last: that of a trial, a subprocess, or one of torchrun's ranks."""
        found = [
            each.error
            for each in self.driver.errors
            if each.error is not self.ending
            and (each.traceback or each.error.summary)
            and not each.error.points_elsewhere
            and (
                each.error.trial
                or (each.lines_after < _LINES_TO_NOTICE and not each.says_it_went_on)
            )
        ]
        ranked = [each for each in found if each.entry.get(Attr.RANK)]
        if roots := [each for each in ranked if each.is_root]:
            return roots[0]
        if of_ranks:
            return None
        found += [
            each.error
            for each in self.driver.tracebacks
            if each.error.trial and each.error.points_elsewhere and not found
        ]
        return next((each for each in found[::-1] if each.is_root and each.type), None) or next(
            iter(found[::-1]), None
        )

    def _silent_peers(self, reporters: set[Worker]) -> tuple[Worker, ...]:
        """Those that run the same code as the ones that gave up waiting, and said nothing."""
        codes = {each.code for each in reporters} - {""}
        has_ranks = any(each.rank for each in reporters)
        ranks = {each.rank for each in reporters}
        peers = [
            each
            for each in self.incidents.workers
            if each not in reporters
            and each.last_line
            and (each.rank not in ranks if each.rank and has_ranks else each.code in codes)
        ]
        latest = sorted(peers, key=lambda each: each.last_line.time if each.last_line else 0)
        # An earlier attempt's process for a rank is long gone.
        return tuple({each.rank or each: each for each in latest}.values())

    def _first_of_last_burst(self, incidents: list[Incident]) -> Incident | None:
        """The job outlived earlier bursts. A logged traceback counts only where no event does."""
        echoing = {each.worker for each in incidents if each.error.failure.is_echo}
        causes = [
            each
            for each in incidents
            if not each.was_outlived
            and (each.error.is_root or (_is_crash(each) and each.worker not in echoing))
        ]
        causes = [each for each in causes if _is_certain(each)] or causes
        return next((each for each in causes if _are_close(each, causes[-1])), None)

    def _explain(self, incident: Incident) -> Finding:
        if incident.worker and _is_crash(incident):
            return self._death_of(incident.worker, may_follow=False)
        if incident.error.failure is cluster.NODE_DEAD and (
            killed := self._killed_for_memory(incident.node_id, incident.time, _ONE_BURST)
        ):
            return Finding(killed, node_id=incident.node_id, support=(incident.error.entry,))
        if incident.error.failure is cluster.NODE_DEAD:
            return self._nodes_end(incident)
        return Finding(incident.error, incident.worker, incident.node_id)

    def _nodes_end(self, loss: Incident) -> Finding:
        """With what its raylet or an agent said last, if that is known."""
        lines = [
            each
            for each in self._records.node_errors or [loss.error.entry]
            if each.get(Tag.NODE_ID) == loss.node_id
            and -2 * _ONE_BURST < each.time - loss.time < _ONE_STEP
            and not each.body.startswith(messages.RAYLET_ENDED)
        ]
        said = [each.error for each in Output(lines, self._table).errors]
        fatal = (each for each in said if each.type or each.entry.level == "FATAL")
        known = next((each for each in said if each.is_root and each.summary), None) or next(
            fatal, None
        )
        error = loss.error
        if agent := messages.AGENT_DIED.search(" ".join([error.words, *(e.body for e in lines)])):
            error = replace(error, failure=cluster.AGENT_DIED, words=agent[1] or agent[2])
        elif any(messages.SOME_AGENT_DIED in each.body for each in lines):
            error = replace(error, failure=cluster.AGENT_DIED, words="agent")
        return Finding(error, node_id=loss.node_id, before=known)

    def _killed_for_memory(
        self, node_id: str, time: int, within: int = _KILL_NOTICED_WITHIN
    ) -> Error | None:
        """By Kubernetes, which ends the container, or else by the kernel."""
        for each in self.incidents.all:
            is_here = each.event == Event.CONTAINER_EXIT and each.node_id == node_id
            if is_here and abs(each.time - time) <= _ONE_BURST:
                return each.error
        for kill in self._records.kernel_kills:
            if kill.get(Tag.NODE_ID) == node_id and abs(kill.time - time) <= within:
                return Error(kill, cluster.KERNEL_KILL)
        return None

    def _recent(self, span: int) -> list[Incident]:
        return [each for each in self.incidents.all if each.time >= self._end - span]


def _is_crash(incident: Incident) -> bool:
    """A worker's own death, and not its word of another's."""
    return incident.error.failure is cluster.WORKER_DIED and not incident.error.type


def _is_certain(incident: Incident) -> bool:
    """It is more than a traceback that somebody logged."""
    is_event = bool(incident.event) or incident.is_of_node or _is_crash(incident)
    return is_event or incident.error.failure.cause in _OF_MACHINES


def _are_close(one: Incident, other: Incident) -> bool:
    return abs(one.time - other.time) <= _ONE_BURST
