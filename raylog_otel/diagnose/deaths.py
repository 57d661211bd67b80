"""What a worker or a node died of, from its own last lines and the reports of its end."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from raylog_otel.diagnose import ending as endings
from raylog_otel.diagnose import errors
from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.history import ONE_BURST, ONE_STEP, Finding, History
from raylog_otel.diagnose.incidents import Incident, Worker
from raylog_otel.diagnose.output import Output
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.knowledge import messages
from raylog_otel.knowledge.failures import cluster
from raylog_otel.records import SECOND, Entry
from raylog_otel.schema import Attr, Cause, Event, Source, Tag

_KILL_NOTICED_WITHIN = 15 * SECOND
_NEARLY_FULL = 0.9
_RESOURCES = (
    ("memory", Attr.USED_MEMORY, Attr.TOTAL_MEMORY, False),
    ("disk", Attr.FREE_DISK, Attr.TOTAL_DISK, True),
    ("/dev/shm", Attr.FREE_SHM, Attr.TOTAL_SHM, True),
)


def explain(history: History, incident: Incident) -> Finding:
    """An incident as a finding. A death is traced to what caused it."""
    if incident.worker and incident.is_crash:
        return of_worker(history, incident.worker)
    if incident.error.failure is cluster.NODE_DEAD:
        return _of_node(history, incident)
    return Finding(incident.error, incident.worker, incident.node_id)


def of_worker(history: History, worker: Worker) -> Finding:
    """By its own last error, or else its signal, or else what others saw of its end."""
    if error := fatal_error(worker):
        return Finding(error, worker, worker.node_id)
    died = next((each for each in worker.open_incidents[::-1] if each.is_crash), None)
    support = (died.error.entry,) if died and died.event else ()
    if crash := worker.output.crash():
        said = endings.last_error(worker.output)
        error = replace(crash, related=f"after {said.line}" if said else "")
        return Finding(error, worker, worker.node_id, support=support)
    report = died.error if died else history.ending
    entry = report.entry if report else worker.entries[-1]
    if killed := killed_for_memory(history, worker.node_id, entry.time):
        return Finding(killed, worker, worker.node_id, support=support)
    return Finding(_as_reported(entry, worker), worker, worker.node_id)


def fatal_error(worker: Worker) -> Error | None:
    """A traceback that is no known failure explains a death only if no signal does."""
    roots = [each.error for each in worker.open_incidents if each.error.is_root]
    if worker.output.crash():
        roots = [each for each in roots if each.failure is not cluster.EXCEPTION]
    if not roots or roots[-1].failure is cluster.EXCEPTION:
        return roots[-1] if roots else None
    # A device's error comes again from each later call, and the first tells most.
    return next(each for each in roots if each.failure is roots[-1].failure)


def killed_for_memory(
    history: History, node_id: str, time: int, within: int = _KILL_NOTICED_WITHIN
) -> Error | None:
    """By Kubernetes, which ends the container, or else by the kernel."""
    for each in history.incidents.all:
        is_here = each.event == Event.CONTAINER_EXIT and each.node_id == node_id
        if is_here and abs(each.time - time) <= ONE_BURST:
            return each.error
    for kill in history.records.kernel_kills:
        if kill.get(Tag.NODE_ID) == node_id and abs(kill.time - time) <= within:
            return Error(kill, cluster.KERNEL_KILL)
    return None


def _as_reported(report: Entry, worker: Worker) -> Error:
    """The raylet knows the code of a worker that exited through Python, and little of another."""
    detail, last = report.get(Attr.REASON), endings.last_words(worker.output)
    if exited := messages.WORKER_EXIT_CODE.search(detail):
        return Error(report, cluster.WORKER_EXITED, words=exited[1], related=last)
    words = "" if messages.UNEXPLAINED_EXIT in detail else detail
    return Error(report, cluster.SILENT_DEATH, words=words, related=last)


def _of_node(history: History, loss: Incident) -> Finding:
    """With what its raylet or an agent said last, if that is known."""
    if killed := killed_for_memory(history, loss.node_id, loss.time, ONE_BURST):
        return Finding(killed, node_id=loss.node_id, support=(loss.error.entry,))
    errors_of_nodes = history.records.node_errors or [loss.error.entry]
    lines = lines_before_loss(errors_of_nodes, loss.node_id, loss.time)
    error = loss.error
    if agent := failed_agent(" ".join([error.words, *(each.body for each in lines)])):
        error = replace(errors.as_failure(error, cluster.AGENT_DIED), words=agent)
    return Finding(error, node_id=loss.node_id, before=last_error(lines, history.table))


def lines_before_loss(entries: Iterable[Entry], node_id: str, time: int) -> list[Entry]:
    return [
        each
        for each in entries
        if each.get(Tag.NODE_ID) == node_id
        and -2 * ONE_BURST < each.time - time < ONE_STEP
        and not each.body.startswith(messages.AFTER_RAYLET)
    ]


def last_error(lines: list[Entry], table: FailureTable) -> Error | None:
    """Among a lost node's last lines, the one that tells most. A failed install ends no node."""
    said = [e.error for e in Output(lines, table).errors if e.error.failure.cause != Cause.INSTALL]
    known = [each for each in said if each.is_root and each.summary]
    fatal = [each for each in said if each.entry.level == "FATAL"]
    raised = [e for e in said if e.type and e.entry.get(Attr.SOURCE) != Source.RUNTIME_ENV]
    return next(iter(known or fatal or raised), None)


def shortages(heartbeat: Entry) -> Iterator[str]:
    """What a node was short of, by one of its heartbeats."""
    for name, part, whole, is_free in _RESOURCES:
        amount, total = heartbeat.get(part), heartbeat.get(whole)
        if amount.isdecimal() and total.isdecimal() and int(total):
            share = int(amount) / int(total)
            if (used := 1 - share if is_free else share) >= _NEARLY_FULL:
                yield f"the node's {name} was {used:.0%} full"


def failed_agent(text: str) -> str:
    if named := messages.AGENT_DIED.search(text):
        return named[1] or named[2]
    return "agent" if messages.SOME_AGENT_DIED in text else ""
