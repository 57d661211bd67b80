"""Picks the cause. It starts from how the driver ended, and follows that back.

The ending is one of three things. A root is the cause itself, and only its place is looked up. A
wrapper says that the error is elsewhere: in a worker that died, a trial, a subprocess, a replica.
An echo, such as a timeout, is what a process reports when another has failed.

Each `_behind_…` function follows one sort of ending. It returns None if the records hold nothing
better, and then the ending stands.
"""

from dataclasses import replace

from raylog_otel.diagnose import deaths, errors, ranks, serve
from raylog_otel.diagnose import ending as endings
from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.history import (
    LINES_TO_NOTICE,
    ONE_BURST,
    Finding,
    History,
    first_cause,
    first_of_last_burst,
)
from raylog_otel.diagnose.incidents import Incident, Worker
from raylog_otel.knowledge import messages
from raylog_otel.knowledge.failures import cluster
from raylog_otel.schema import Attr, Cause, Event, JobState, Tag

_PREFIXES = (Attr.RANK, Attr.LOCAL_RANK, Attr.PROCESS_TITLE)


def find(history: History) -> Finding | None:
    """None where nothing shows a failure."""
    state = history.job.state
    if state in (JobState.SUCCEEDED, JobState.STOPPED):
        return None
    if history.job.is_active:
        return _lost_head(history)
    if history.ending:
        return _behind(history, history.ending) or Finding(history.ending)
    # If no record says that it failed, only an incident at its very end suggests so.
    recent = history.recent() if state == JobState.FAILED else history.recent(ONE_BURST)
    return _explained(history, first_cause(recent))


def _behind(history: History, ending: Error) -> Finding | None:
    failure = ending.failure
    # Ray's own errors say which report to look for.
    if failure.cause == Cause.INSTALL:
        return _behind_install(history, ending)
    if failure is cluster.RAYS_KILL:
        return _behind_rays_kill(history, ending)
    if failure.cause == Cause.NODE_DEAD:
        return _behind_lost_node(history, ending)
    if failure is cluster.SUPERVISOR_DIED:
        return _behind_dead_supervisor(history, ending)
    if failure is cluster.WORKER_DIED:
        return _behind_dead_worker(history, ending)
    # These two show in the ending's words, whatever its row.
    if serve.points_to_serve(ending) and (found := _behind_serve(history, ending)):
        return found
    if errors.waited_in_vain(ending) and (error := history.background_error()):
        led_to = f"it ended a {'task' if error.call else 'thread'}, which led to {ending.line}"
        return Finding(replace(error, related=led_to))
    if failure.cause == Cause.CRASH and failure is not cluster.GCS_LOST:
        return _behind_signal(history, ending)
    if failure.is_echo:
        return _behind_echo(history, ending)
    if ending.points_elsewhere:
        return _behind_wrapper(history, ending)
    if failure.cause == Cause.EXIT and not ending.call:
        return _behind_exit(history, ending)
    return _place_of_root(history, ending)


def _lost_head(history: History) -> Finding | None:
    """With the head goes the only witness of a job's end, so the job seems to run on."""
    lost = (each for each in history.incidents.all if each.is_of_node)
    head = next((each for each in lost if history.records.is_head(each.node_id)), None)
    if head and head.time > history.last_output_time - ONE_BURST:
        return deaths.explain(history, head)
    return None


def _behind_install(history: History, ending: Error) -> Finding | None:
    """The job may have survived the failed install of another environment."""
    env_hash = messages.env_hash(ending.text.encode())
    quoted = [
        each
        for each in history.incidents.all
        if each.event == Event.ENV_FAILED and env_hash in ("", each.error.entry.get(Attr.ENV_HASH))
    ]
    return deaths.explain(history, quoted[-1]) if quoted else None


def _behind_rays_kill(history: History, ending: Error) -> Finding | None:
    """The job may have survived the kill of another worker."""
    killed = messages.killed_workers(ending.text)
    quoted = [
        each
        for each in history.incidents.all
        if each.event == Event.OOM_KILL
        and (not killed or each.error.entry.get(Attr.WORKER_ID) in killed)
    ]
    return deaths.explain(history, quoted[-1]) if quoted else None


def _behind_lost_node(history: History, ending: Error) -> Finding | None:
    lost = [each for each in history.incidents.all if each.is_of_node]
    if not lost:
        return None
    named = [each for each in lost if each.is_named_in(ending.text)]
    found = deaths.explain(history, (named or lost)[-1])
    if ending.failure is cluster.PREEMPTED and found.error.failure is cluster.NODE_DEAD:
        return replace(found, error=errors.as_failure(found.error, cluster.PREEMPTED))
    return found


def _behind_dead_supervisor(history: History, ending: Error) -> Finding | None:
    supervisor = history.incidents.named_by(ending)
    if supervisor is None:
        return None
    found = _death_or_its_cause(history, supervisor)
    says_only_that_it_died = found.error.failure.cause == Cause.CRASH
    return Finding(ending, node_id=supervisor.node_id) if says_only_that_it_died else found


def _behind_dead_worker(history: History, ending: Error) -> Finding | None:
    named = history.incidents.named_by(ending)
    crashed = [each.worker for each in history.recent() if each.is_crash and each.worker]
    # A raylet that lived to report a crash shows that the worker did not go with its node.
    if named and any(each.event or each.is_crash for each in named.incidents):
        return _death_or_its_cause(history, named)
    if crashed and not named:
        return _death_or_its_cause(history, crashed[-1])
    if certain := _certain_cause(history):
        return certain
    return _death_or_its_cause(history, named) if named else None


def _death_or_its_cause(history: History, worker: Worker) -> Finding:
    """A worker whose last error was an echo was ended by its watchdog, since a peer had gone."""
    echo = next((each.error for each in worker.open_incidents if each.error.failure.is_echo), None)
    if echo and not deaths.fatal_error(worker):
        return _behind_echo(history, echo) or Finding(echo, worker, worker.node_id)
    return deaths.of_worker(history, worker)


def _behind_serve(history: History, ending: Error) -> Finding | None:
    error = serve.error_behind(history, ending)
    if error is None or error.is_root:
        return Finding(error) if error else None
    if error.failure is cluster.WORKER_DIED:
        return _behind_dead_worker(history, error)
    return _behind_wrapper(history, error)


def _behind_signal(history: History, ending: Error) -> Finding | None:
    """The driver itself was killed, or a process that it had started."""
    node_id = ending.entry.get(Tag.NODE_ID)
    lost = [each for each in history.recent(ONE_BURST) if each.is_of_node]
    if gone := next((each for each in lost if each.node_id == node_id), None):
        return deaths.explain(history, gone)  # A raylet takes its processes along.
    if "SIGKILL" in ending.words or "Killed" in ending.line:
        killed = deaths.killed_for_memory(history, node_id, history.end)
        return Finding(killed, node_id=node_id) if killed else None
    if ending.failure is cluster.CHILD_KILLED and (error := _first_ranks_error(history)):
        return Finding(error)
    here = (each for each in history.recent(ONE_BURST) if each.node_id == node_id)
    return _explained(history, next((each for each in here if each.error.failure.reason), None))


def _behind_echo(history: History, echo: Error) -> Finding | None:
    if echo.failure is cluster.TIMEOUT:  # Too common to blame on any traceback before it.
        return _certain_cause(history)
    if first := first_cause(history.recent()):
        found = deaths.explain(history, first)
        if found.worker and "owner" in echo.text.lower() and first.is_named_in(echo.text):
            owned = f"it was the owner of an object that the job needed; {found.error.related}"
            return replace(found, error=replace(found.error, related=owned.rstrip("; ")))
        return found
    if error := _first_ranks_error(history) or _ended_a_sibling(history):
        return Finding(error)
    return ranks.with_silent_peers(history, echo)


def _behind_wrapper(history: History, wrapper: Error) -> Finding | None:
    """It looks in the process that the wrapper names, then the driver's log, then all workers."""
    named = history.incidents.named_by(wrapper)
    if named and (own := _open_roots(named)):
        known = (each for each in own if each.error.summary)
        return deaths.explain(history, next(known, own[-1]))
    if wrapper.type == "SystemExit":  # The rank's own last words are all that there is.
        if named is None:
            return None
        error = replace(wrapper, related=endings.last_words(named.output))
        return Finding(error, named, named.node_id)
    if found := _in_drivers_log(history, wrapper):
        return found
    if first := first_cause(history.recent()):
        return deaths.explain(history, first)
    echo = next((each.error for each in history.recent() if each.error.failure.is_echo), None)
    return _behind_echo(history, echo) if echo else None


def _behind_exit(history: History, ending: Error) -> Finding | None:
    """A program that exits over its failed trials seldom says what they failed of."""
    trials = [each.error for each in history.driver.tracebacks if each.error.trial]
    if not (trials and "trial" in ending.words.lower()):
        return None
    found = _behind(history, trials[-1]) or Finding(trials[-1])
    return replace(found, error=replace(found.error, related=f"then it exited: {ending.words}"))


def _place_of_root(history: History, root: Error) -> Finding | None:
    """The process that raised what the driver only passed on, or a rank that failed before it."""
    if root.rank and (earlier := ranks.failed_earlier(history, root)):
        return deaths.explain(history, earlier)
    if not (root.rank or root.is_of_machine):
        return None
    if named := history.incidents.named_by(root):
        return Finding(root, named, named.node_id)
    if not root.is_of_machine:
        return None
    recent = history.recent()
    same = [each for each in recent if each.worker and root.line and each.error.line == root.line]
    alike = [each for each in recent if each.error.failure is root.failure]
    return _explained(history, first_of_last_burst(same or alike))


def _in_drivers_log(history: History, wrapper: Error) -> Finding | None:
    """An error above the wrapper: that of one of torchrun's ranks, a trial or a subprocess."""
    found = _open_errors_of_driver(history)
    raised = [each for each in found if each.is_root and each.type]
    # A trial whose process died has only another wrapper to show.
    of_trials = [each.error for each in history.driver.tracebacks if each.error.trial]
    of_dead_trials = [each for each in of_trials if each.points_elsewhere]
    last = (raised or found or of_dead_trials)[-1:]
    if error := _first_ranks_error(history) or next(iter(last), None):
        return _behind(history, error) or Finding(error)
    # A child that exited with no traceback has said why in its last lines, if at all.
    is_of_child = wrapper.failure in (cluster.CHILD_FAILED, cluster.LAUNCHER_FAILED)
    if is_of_child and wrapper is history.ending and not wrapper.call:
        return Finding(replace(wrapper, related=endings.last_words(history.driver.before(wrapper))))
    return None


def _first_ranks_error(history: History) -> Error | None:
    """The ranks of torchrun and the processes of vLLM write to the driver's log, with prefixes."""
    roots = [
        each
        for each in _open_errors_of_driver(history)
        if each.is_root and any(map(each.entry.get, _PREFIXES))
    ]
    return next((each for each in roots if roots[-1].time - each.time <= ONE_BURST), None)


def _ended_a_sibling(history: History) -> Error | None:
    """The last exception that nothing caught, where a script has started several processes."""
    uncaught = {
        id(each.error)
        for each in history.driver.errors
        if each.traceback and each.traceback.is_from_the_top
    }
    found = _open_errors_of_driver(history)
    return next((each for each in found[::-1] if id(each) in uncaught and each.is_root), None)


def _open_errors_of_driver(history: History) -> list[Error]:
    """The tracebacks and known failures in its log, besides the ending, that may still matter."""
    return [
        each.error
        for each in history.driver.errors
        if each.error is not history.ending
        and (each.traceback or each.error.summary)
        and not each.error.points_elsewhere
        and (each.error.trial or (each.lines_after < LINES_TO_NOTICE and not each.says_it_went_on))
    ]


def _open_roots(worker: Worker) -> list[Incident]:
    return [each for each in worker.incidents if each.error.is_root and not each.was_outlived]


def _certain_cause(history: History) -> Finding | None:
    """A kill, a crash, a lost node or a device's error, and not just a logged traceback."""
    certain = [each for each in history.recent() if each.is_certain]
    return _explained(history, first_cause(certain))


def _explained(history: History, incident: Incident | None) -> Finding | None:
    return deaths.explain(history, incident) if incident else None
