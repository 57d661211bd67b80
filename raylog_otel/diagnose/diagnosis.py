"""The answer for one job: why it failed, or else what it is doing."""

import shlex
from collections import Counter
from collections.abc import Iterator

from raylog_otel.diagnose import cause, deaths, serve, waits
from raylog_otel.diagnose import ending as endings
from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.explanation import Diagnosis, Evidence, Explainer
from raylog_otel.diagnose.history import Finding, History
from raylog_otel.diagnose.job import JobRecords
from raylog_otel.diagnose.output import Output, first_line
from raylog_otel.diagnose.summary import fingerprint, one_line, shortened
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.diagnose.waits import Wait
from raylog_otel.knowledge import messages
from raylog_otel.knowledge.failures import cluster
from raylog_otel.records import MINUTE, SECOND, rfc3339
from raylog_otel.schema import Attr, Cause, Event, JobState, Tag

MOST_ADVICE = 4

_SILENT_AFTER = 5 * MINUTE
_MOST_WORKERS_SHOWN = 8
_INCIDENTS = {
    Event.ENV_FAILED: "failed install",
    Event.OOM_KILL: "out-of-memory kill",
    Event.WORKER_CRASH: "worker crash",
    Event.NODE_DEAD: "dead node",
    Event.TPU_ERROR: "TPU error",
    Event.GPU_ERROR: "GPU error",
    Event.CONTAINER_EXIT: "OOMKilled pod",
}


def needs_details(records: JobRecords, table: FailureTable) -> bool:
    """Whether the answer may depend on the workers' last lines, the nodes, or a wait."""
    job = records.job
    if job.state != JobState.FAILED:
        return job.is_active or job.state == JobState.STOPPED
    ending = endings.of_job(job, Output(records.driver, table), table)
    if ending is None or job.never_ran:
        return not job.never_ran
    is_plain = ending.is_root and ending.failure.cause in (Cause.EXCEPTION, Cause.EXIT)
    return (
        not is_plain
        or bool(ending.rank)
        or serve.points_to_serve(ending)
        or _may_have_given_up(ending)
    )


def diagnose(records: JobRecords, table: FailureTable) -> Diagnosis:
    history = History(records, table)
    found = cause.find(history)
    wait = waits.of_job(records, history.last_output_time)
    if found:
        diagnosis = Explainer(records, found, history.ending, table).explain()
        _add_ending(diagnosis, history, records)
        if wait and wait.is_its_own and _may_have_given_up(found.error):
            _add_wait(diagnosis, wait)
    elif wait and wait.is_its_own:
        diagnosis = _waiting(history, wait)
    elif records.job.is_active:
        diagnosis = _running(records, history)
    else:
        diagnosis = _ended(records)
    if wait and not (wait.is_its_own or found):
        diagnosis.notes.append(
            f"A job waits for {wait.words}. No record shows whether it is this one."
        )
    diagnosis.notes += _notes(records, history, found)
    runbook = [f"Runbook: {diagnosis.failure.runbook}"] if diagnosis.failure.runbook else []
    diagnosis.advice = [*runbook, *diagnosis.advice][:MOST_ADVICE]
    diagnosis.details = {key: value for key, value in diagnosis.details.items() if value}
    return diagnosis


def _waiting(history: History, wait: Wait) -> Diagnosis:
    job, last = history.job, history.last_output
    hint = f"its last line: {first_line(last)}" if last and not wait.resources else ""
    who = "it" if job.has_run else "its entrypoint"
    is_stopped = job.state == JobState.STOPPED
    lead = f"it was stopped while {who} waited for" if is_stopped else f"{who} waits for"
    return Diagnosis(
        wait.failure,
        one_line("", f"{lead} {wait.words}", hint),
        fingerprint(wait.failure.kind, wait.resources),
        [Evidence(each, [first_line(each)]) for each in wait.evidence],
        list(wait.failure.advice),
        {Attr.RESOURCES: wait.resources},
    )


def _add_wait(diagnosis: Diagnosis, wait: Wait) -> None:
    diagnosis.summary = one_line("", diagnosis.summary, f"it waited for {wait.words}")
    diagnosis.evidence += [Evidence(each, [first_line(each)]) for each in wait.evidence]
    is_general = diagnosis.failure is cluster.TIMEOUT
    diagnosis.advice = [wait.failure.advice[0], *([] if is_general else diagnosis.advice)]
    diagnosis.details[Attr.RESOURCES] = wait.resources


def _running(records: JobRecords, history: History) -> Diagnosis:
    job, last = records.job, history.last_output
    if not job.has_run:
        summary = f"it has not started since it was submitted at {_time(job.started or 0)}"
        status = f"Ray's own word: ray job status {shlex.quote(job.name)}"
        row = cluster.NOT_STARTED
        return Diagnosis(row, summary, fingerprint(row.kind), advice=[*row.advice, status])
    since = last.time if last else job.started or 0
    if records.now - since < _SILENT_AFTER:
        diagnosis = Diagnosis(cluster.NONE, "it is still running, or no record of its end has come")
    else:
        lead = f"it seems to be still running, but has been silent since {_time(since)}"
        summary = one_line(
            lead, "", _open_error(history), f"its last line: {first_line(last)}" if last else ""
        )
        row = cluster.SILENT
        diagnosis = Diagnosis(
            row,
            summary,
            fingerprint(row.kind, first_line(last) if last else ""),
            advice=list(row.advice),
        )
        diagnosis.details["silent_since"] = rfc3339(since)
    # The one that stopped first is the likeliest to hold up the others.
    workers = [
        (each.last_line, each)
        for each in history.incidents.workers
        if each.last_line and each.code != messages.SUPERVISOR_ACTOR
    ]
    workers.sort(key=lambda pair: pair[0].time)
    diagnosis.evidence += [
        Evidence(line, [f"{worker}: {first_line(line)}"])
        for line, worker in workers[:_MOST_WORKERS_SHOWN]
    ]
    diagnosis.evidence += [
        Evidence(each, [f"driver: {first_line(each)}"]) for each in history.driver.last_lines(1)
    ]
    if len(workers) > _MOST_WORKERS_SHOWN:
        diagnosis.notes.append(f"{len(workers) - _MOST_WORKERS_SHOWN} more workers wrote later.")
    return diagnosis


def _ended(records: JobRecords) -> Diagnosis:
    job = records.job
    words = {JobState.SUCCEEDED: "it succeeded", JobState.STOPPED: "it was stopped on request"}
    if job.state in words:
        diagnosis = Diagnosis(cluster.NONE, words[job.state])
    else:
        if job.state == JobState.FAILED:
            summary = "no record shows why"
        elif job.submission_id or not job.start:
            summary = "no record shows a failure, or how it ended"
        else:
            summary = "it was not submitted, so its output and exit code are in no log"
        code = fingerprint(cluster.UNKNOWN.kind) if job.state == JobState.FAILED else ""
        advice = [f"Its errors: raylog-otel logs {shlex.quote(job.name)} --level warning"]
        diagnosis = Diagnosis(cluster.UNKNOWN, summary, code, advice=advice)
    if job.submission_id and (last := job.end or job.exit):
        diagnosis.evidence.append(Evidence(last, [first_line(last).partition(" job_id=")[0]]))
    return diagnosis


def _add_ending(diagnosis: Diagnosis, history: History, records: JobRecords) -> None:
    """Shows how the driver ended too, where the cause is in another record."""
    job, ending = records.job, history.ending
    if ending is None or ending.entry is job.end or not ending.line:
        return
    if all(ending.entry != each.entry for each in diagnosis.evidence):
        diagnosis.evidence.append(Evidence(ending.entry, [ending.line.partition(". ")[0]]))
    # A traceback has no stamp. Read from a folder, it takes that of a line long before it.
    latest = max(each.entry.time for each in diagnosis.evidence)
    if job.exit and ending.time < min(max(latest, job.exit.time - 10 * SECOND), job.exit.time):
        redated = ending.entry._replace(time=job.exit.time)
        diagnosis.evidence = [
            each._replace(entry=redated) if each.entry == ending.entry else each
            for each in diagnosis.evidence
        ]


def _notes(records: JobRecords, history: History, found: Finding | None) -> Iterator[str]:
    job = records.job
    trials = {
        each.error.trial: each.error for each in history.driver.tracebacks if each.error.trial
    }
    if trials and (len(trials) > 1 or not found):
        last = list(trials.values())[-1]
        yield shortened(
            f"{_counted(len(trials), 'trial')} failed, such as {last.trial}: {last.line}", 300
        )
    if not found and job.state != JobState.SUCCEEDED and (error := _open_error(history)):
        yield shortened(f"Its last error: {error}", 300)
    if not found and (raised := _last_of_replicas(history)):
        yield shortened(f"In Serve, {raised}", 300)
    if (late := _printed_after_ending(history)) and found and found.error is history.ending:
        yield shortened(f"It printed more after that error. Its last line: {late}", 300)
    shown = (
        {found.error.entry.identity, *(each.identity for each in found.support)} if found else set()
    )
    others = {
        each.error.entry.identity: each.event
        for each in (() if job.never_ran else history.incidents.all)
        if each.event and not (each.is_of_node and each.time > (job.ended or each.time))
    }
    if counts := Counter(
        _INCIDENTS[event] for identity, event in others.items() if identity not in shown
    ):
        yield f"Also in its logs: {', '.join(_counted(n, name) for name, n in counts.items())}."
    if found and job.state != JobState.FAILED and not job.is_active:
        yield "No record says how the job ended, so it may have outlived this."
    if found and found.error.failure.cause in (Cause.CRASH, Cause.NODE_DEAD, Cause.OOM):
        yield from _shortages(records, found)


def _last_of_replicas(history: History) -> str:
    """An application lives on after the job that deployed it."""
    of_replicas = [each for each in history.incidents.all if each.error.entry.get(Attr.REPLICA)]
    last = next((each.error for each in of_replicas[::-1] if each.error.type), None)
    if last is None:
        return ""
    replica = f"{last.entry.get(Attr.APPLICATION)}/{last.entry.get(Attr.DEPLOYMENT)}"
    return f"its replica {replica} last raised at {_time(last.time)}: {last.line}"


def _printed_after_ending(history: History) -> str:
    """An exit handler's lines look like those of a script's next step, which may have failed."""
    ended = [each for each in history.driver.tracebacks if each.error is history.ending]
    last = history.driver.last_lines(1)
    return first_line(last[0]) if last and ended and len(ended[0].following) > 1 else ""


def _shortages(records: JobRecords, found: Finding) -> Iterator[str]:
    node_id = found.node_id or found.error.entry.get(Tag.NODE_ID)
    before = [
        each
        for each in records.heartbeats
        if each.get(Tag.NODE_ID) == node_id and each.time <= found.error.time
    ]
    for beat in before[-1:]:
        ago_s = (found.error.time - beat.time) // SECOND
        yield from (f"{ago_s} s before, {each}." for each in deaths.shortages(beat))


def _open_error(history: History) -> str:
    """The last exception after which a thread or a worker did not go on."""
    if error := history.background_error():
        who = f"task {error.call.name}" if error.call else "a thread of its driver"
        return f"{who} died of {error.line}"
    raised = [each for each in history.incidents.all if each.error.type and not each.was_outlived]
    last = next((each for each in raised[::-1] if each.error.is_root), None)
    return f"{last.worker} raised {last.error.line}" if last else ""


def _may_have_given_up(error: Error) -> bool:
    """On something that it waited for."""
    is_timeout = any(words in error.line.lower() for words in ("timeout", "timed out"))
    return is_timeout or error.failure in (cluster.START_TIMEOUT, cluster.EXIT)


def _time(time: int) -> str:
    return rfc3339(time)[:19].replace("T", " ") + " UTC"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
