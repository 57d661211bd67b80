"""Puts a verdict into words: one line, the records that show it, and what to try."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from raylog_otel.diagnose import ending, reports
from raylog_otel.diagnose.candidates import Candidate, of_process, same_process
from raylog_otel.diagnose.diagnosis import Diagnosis, fatal_signal
from raylog_otel.knowledge import failures, messages
from raylog_otel.records import SECOND, Entry
from raylog_otel.schema import Attr, Cause, Event, JobState, Tag

_MOST_LINES = 6
_GIB = 1 << 30
_INCIDENTS = {
    Event.ENV_FAILED: "failed install",
    Event.OOM_KILL: "out-of-memory kill",
    Event.WORKER_CRASH: "worker crash",
    Event.NODE_DEAD: "dead node",
    Event.TPU_ERROR: "TPU error",
    Event.GPU_ERROR: "GPU error",
    Event.CONTAINER_EXIT: "OOMKilled pod",
}


class Evidence(NamedTuple):
    entry: Entry
    lines: Sequence[str]


@dataclass(slots=True)
class Explanation:
    summary: str
    evidence: list[Evidence] = field(default_factory=list)
    advice: Sequence[str] = ()
    details: dict[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class _Case:
    """What every kind of explanation needs of a diagnosis."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self.diagnosis, self.job, self.records = diagnosis, diagnosis.job, diagnosis.records
        self.ending_text = diagnosis.ending.text if diagnosis.ending else ""
        found = diagnosis.root or diagnosis.ending
        self.entry = found.entry if found else Entry(0, "", 0, {})
        self.event = self.entry.event
        named = re.search(r"(?i)(?:node[ _]id|, ID)[:=] ?([0-9a-f]{56})", self.ending_text)
        self.node_id = diagnosis.root.node_id if diagnosis.root else named[1] if named else ""
        self.place = self.records.node(self.node_id).place
        if self.job.never_ran and len(failures := self.job.failed_setups) > 1:
            self.node_id, self.place = "", " or ".join(each.place for each in failures[:3])
        self.on_node = f" on {self.place}" if self.place else ""

    @property
    def process(self) -> str:
        task, actor = (
            of_process(self.entry, name, self.records) for name in (Attr.TASK, Attr.ACTOR)
        )
        name = f"task {task}" if task else f"actor {actor}" if actor else "a worker"
        known = [
            (label, self.entry.get(key)) for label, key in (("rank", Attr.RANK), ("pid", Attr.PID))
        ]
        facts = ", ".join(f"{label} {value}" for label, value in known if value)
        return f"{name} ({facts})" if facts else name


def explain(diagnosis: Diagnosis) -> Explanation:
    case = _Case(diagnosis)
    told = _EXPLAINERS[diagnosis.cause](case)
    told.details = {key: value for key, value in told.details.items() if value}
    _add_ending(told, diagnosis)
    counts = Counter(_INCIDENTS[each.entry.event] for each in _other_incidents(diagnosis))
    if counts:
        listed = ", ".join(f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items())
        told.notes.append(f"Also in its logs: {listed}.")
    if diagnosis.job.state not in (JobState.FAILED, JobState.RUNNING) and diagnosis.root:
        told.notes.append("No record says how the job ended, so it may have outlived this.")
    return told


def _add_ending(told: Explanation, diagnosis: Diagnosis) -> None:
    job, last = diagnosis.job, diagnosis.ending.entry if diagnosis.ending else None
    if last is None or last is job.end:
        return
    if all(last != each.entry for each in told.evidence):
        sentence = reports.exception_line(last.body, first=True).partition(". ")[0]
        told.evidence.append(Evidence(last, [sentence]))
    # A traceback has no stamp. Read from a folder, it takes that of a line long before it.
    earliest = max(each.entry.time for each in told.evidence)
    if job.exit and last.time < min(max(earliest, job.exit.time - 10 * SECOND), job.exit.time):
        redated = last._replace(time=job.exit.time)
        told.evidence = [e._replace(entry=redated) if e.entry == last else e for e in told.evidence]


def _other_incidents(diagnosis: Diagnosis) -> Iterator[Candidate]:
    job = diagnosis.job
    for each in () if job.never_ran else diagnosis.candidates:
        is_after_the_end = each.is_of_node and each.entry.time > (job.ended or each.entry.time)
        if each.entry.event and each is not diagnosis.root and not is_after_the_end:
            yield each


def _none(case: _Case) -> Explanation:
    words = {JobState.SUCCEEDED: "it succeeded", JobState.STOPPED: "it was stopped on request"}
    told = Explanation(words.get(case.job.state, "no record says that it has ended"))
    if last := case.job.end or case.job.exit:
        told.evidence.append(Evidence(last, [last.body.partition(" job_id=")[0]]))
    elif not case.job.job_ids:
        status = f"ray job status {shlex.quote(case.job.name)}"
        told.advice = [f"Ray records no end for a job that timed out before it started: {status}"]
    return told


def _install(case: _Case) -> Explanation:
    report = f"{case.entry.get(Attr.REASON)}\n{case.ending_text}"
    reason = (
        case.entry.get(Attr.REASON) or messages.install_failure(case.ending_text.encode())[:500]
    )
    package = reports.package(report)
    what = package or "its environment"
    told = Explanation(f"{what} could not be installed{case.on_node}")
    told.summary += "" if package else f": {reason}"
    output = reports.installer_output(case.ending_text)[-_MOST_LINES:]
    told.evidence.append(Evidence(case.entry, output or [reason]))
    told.advice = (
        failures.INSTALL_TIMEOUT if failures.INSTALL_TIMEOUT.fits(report) else failures.INSTALL
    ).advice
    told.details = {"package": package, Attr.REASON: reason, Tag.NODE_ID: case.node_id}
    return told


def _oom(case: _Case) -> Explanation:
    if case.event == Event.CONTAINER_EXIT:
        summary = f"Kubernetes killed pod {case.entry.get(Tag.POD)} at its memory limit (OOMKilled)"
        details: dict[str, object] = {"pod": case.entry.get(Tag.POD), Tag.NODE_ID: case.node_id}
        return Explanation(summary, [_whole(case.entry)], failures.CONTAINER_KILL.advice, details)
    report = case.entry.body if case.diagnosis.root else case.ending_text
    if messages.MEMORY_USAGE not in report:
        return _exception(case)
    facts = messages.memory_kill(report, case.job.job_id, case.entry.get(Attr.WORKER_ID))
    users, pid = reports.memory_users(report), facts.get(Attr.PID, "unknown")
    victim = f"{facts[Attr.TASK] or 'a worker'} (pid {pid})"
    told = Explanation(f"out of memory{case.on_node}: Ray killed {victim}")
    if users:
        top = users[0]
        who = ", which" if top.pid == pid else f"; {top.name} (pid {top.pid})"
        told.summary += f"{who} used {top.gigabytes:.2f} GB"
    used, total = (int(facts.get(key, 0)) / _GIB for key in (Attr.USED_MEMORY, Attr.TOTAL_MEMORY))
    threshold = float(facts.get(Attr.MEMORY_THRESHOLD, 0))
    limit = f", and Ray kills at {threshold:.0%}" if threshold else ""
    rows = [f"{user.gigabytes:6.2f} GB  pid {user.pid:<7} {user.name}" for user in users[:3]]
    lines = [f"The node used {used:.2f} of {total:.2f} GB{limit}. Its largest processes:", *rows]
    told.evidence.append(Evidence(case.entry, lines if total else rows))
    told.advice = failures.RAYS_KILL.advice
    told.details = {**facts, Tag.NODE_ID: case.node_id, "top_users": [u._asdict() for u in users]}
    return told


def _crash(case: _Case) -> Explanation:
    if not (case.diagnosis.root or case.diagnosis.ending):
        name = fatal_signal(case.job)
        told = _exit(case)
        told.summary = f"its driver was killed by {name}"
        told.advice = (
            failures.SILENT_DEATH.advice if name == "SIGKILL" else failures.CRASH.advice[:1]
        )
        told.details["signal"] = name
        return told
    own = [each for each in case.records.errors if same_process(each, case.entry)]
    name = next(filter(None, (reports.signal_name(each.body) for each in own)), "")
    stack = next((each for each in own if each.body.startswith("Fatal Python error")), None)
    who = case.process if case.diagnosis.root else "a worker"
    told = Explanation(f"{who} crashed{f' with {name}' if name else ''}{case.on_node}")
    if stack:
        frame = reports.own_frame(stack.body)
        told.evidence.append(Evidence(stack, [stack.body.partition("\n")[0], *_at(frame)]))
    if reason := case.entry.get(Attr.REASON):
        told.evidence.append(Evidence(case.entry, [reason]))
    # Without the worker's own logs, a signal would not have been seen either way.
    told.advice = (
        failures.CRASH.advice
        if name or stack or not case.diagnosis.root
        else failures.SILENT_DEATH.advice
    )
    told.details = {
        "signal": name,
        Tag.NODE_ID: case.node_id,
        Attr.PID: int(case.entry.get(Attr.PID) or 0),
    }
    return told


def _node_dead(case: _Case) -> Explanation:
    told = Explanation(f"node {case.place} died" if case.place else "a node that it ran on died")
    if case.diagnosis.root or case.entry is case.job.end:
        told.evidence.append(Evidence(case.entry, [case.entry.body.partition(". This can")[0]]))
    last_lines = f"Its last lines: raylog-otel logs --node {case.node_id[:12]} --tail 50"
    told.advice = (
        (*failures.NODE_DEAD.advice, last_lines) if case.node_id else failures.NODE_DEAD.advice
    )
    told.details = {Tag.NODE_ID: case.node_id}
    return told


def _device(case: _Case) -> Explanation:
    failure, worker = case.diagnosis.failure, case.entry.get(Tag.TPU_WORKER_ID)
    in_worker = case.entry.get(Attr.PID) and case.diagnosis.root
    where = f" in {case.process}{case.on_node}" if in_worker else ""
    told = Explanation(
        failure.summary + where + (f", TPU worker {worker}" if where and worker else "")
    )
    told.evidence.append(_raised(case.entry))
    told.advice = failure.advice
    told.details = {
        Attr.REASON: failure.reason,
        Tag.NODE_ID: case.entry.get(Tag.NODE_ID) if in_worker else "",
    }
    return told


def _exception(case: _Case) -> Explanation:
    line, frame = reports.exception_line(case.entry.body), reports.own_frame(case.entry.body)
    failure = case.diagnosis.failure
    told = Explanation(
        f"{failure.summary}: {line}" if failure.summary else line, [_raised(case.entry)]
    )
    whole = f"The whole traceback: raylog-otel logs {shlex.quote(case.job.name)} --level error"
    told.advice = [*failure.advice, whole] if failure.cause == Cause.EXCEPTION else failure.advice
    told.details = {Attr.EXCEPTION_TYPE: re.split(r"[:(]", line)[0], "location": frame}
    return told


def _exit(case: _Case) -> Explanation:
    told = Explanation(f"its entrypoint exited with code {case.job.exit_code}")
    if last := ending.own_lines(case.records.driver)[-3:]:
        told.evidence.append(Evidence(last[-1], [reports.exception_line(e.body) for e in last]))
    if line := case.job.exit:
        told.evidence.append(Evidence(line, [line.body.partition(" job_id=")[0]]))
    output = f"Its output: raylog-otel logs {shlex.quote(case.job.name)} --source driver"
    told.advice = failures.COMMAND_NOT_FOUND.advice if case.job.exit_code == 127 else [output]
    return told


def _unknown(case: _Case) -> Explanation:
    job = case.job
    if job.state == JobState.FAILED:
        reason = job.end.get(Attr.REASON) if job.end else ""
        told = Explanation(reason or "no record shows why")
    elif job.submission_id or not job.start:
        told = Explanation("no record shows a failure, or how it ended")
    else:
        told = Explanation("it was not submitted, so its output and exit code are in no log")
    told.evidence = [_whole(job.end)] if job.end and job.submission_id else []
    told.advice = [f"Its errors: raylog-otel logs {shlex.quote(job.name)} --level warning"]
    return told


def _raised(entry: Entry) -> Evidence:
    if not entry.get(Attr.EXCEPTION_TYPE):
        return _whole(entry)
    return Evidence(
        entry, [reports.exception_line(entry.body), *_at(reports.own_frame(entry.body))]
    )


def _at(frame: str) -> list[str]:
    return [f"at {frame}"] if frame else []


def _whole(entry: Entry) -> Evidence:
    return Evidence(entry, entry.body.splitlines()[:_MOST_LINES])


_EXPLAINERS: dict[str, Callable[[_Case], Explanation]] = {
    Cause.NONE: _none,
    Cause.INSTALL: _install,
    Cause.OOM: _oom,
    Cause.CRASH: _crash,
    Cause.NODE_DEAD: _node_dead,
    Cause.TPU: _device,
    Cause.GPU: _device,
    Cause.EXCEPTION: _exception,
    Cause.EXIT: _exit,
    Cause.UNKNOWN: _unknown,
}
