"""Puts a finding into words: one line, the records that show it, and what to try."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from raylog_otel.diagnose import reports
from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.history import Finding
from raylog_otel.diagnose.incidents import Worker
from raylog_otel.diagnose.job import JobRecords
from raylog_otel.diagnose.output import first_line
from raylog_otel.diagnose.summary import fingerprint, one_line
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.diagnose.tracebacks import Call
from raylog_otel.knowledge import libraries, messages
from raylog_otel.knowledge.failures import cluster
from raylog_otel.knowledge.failures.row import Failure, Role
from raylog_otel.records import Attributes, Entry
from raylog_otel.schema import Attr, Cause, Tag

_MOST_LINES = 6
_INSTALLS = (cluster.INSTALL, cluster.INSTALL_TIMEOUT, cluster.INSTALL_BUILD)
_ASKS_TO_END = {-2: "SIGINT", 130: "SIGINT", -15: "SIGTERM", 143: "SIGTERM", 124: "a timeout"}
_BY_SIGNAL = {
    "SIGBUS": cluster.BUS_ERROR,
    "SIGILL": cluster.ILLEGAL_INSTRUCTION,
    "SIGKILL": cluster.KILLED,
}


class Evidence(NamedTuple):
    entry: Entry
    lines: Sequence[str]


@dataclass(slots=True)
class Diagnosis:
    failure: Failure
    summary: str
    fingerprint: str = ""
    evidence: list[Evidence] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    details: dict[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def cause(self) -> str:
        return self.failure.cause

    def attributes(self) -> Attributes:
        """For `ray.job_failed`."""
        return {
            Attr.FAILURE_CAUSE: self.cause,
            Attr.FAILURE_KIND: self.failure.kind,
            Attr.FAILURE_SUMMARY: self.summary,
            Attr.FAILURE_FINGERPRINT: self.fingerprint,
        }


class Explainer:
    """`ending` is how the job ended, which may quote a report that no other record has."""

    def __init__(
        self, records: JobRecords, found: Finding, ending: Error | None, table: FailureTable
    ) -> None:
        self._records, self._job, self._table = records, records.job, table
        self._found, self._error, self._entry = found, found.error, found.error.entry
        self._ending_text = ending.text if ending else ""
        named = re.search(r"(?i)(?:node[ _]id|, ID)[:=] ?([0-9a-f]{56})", self._ending_text)
        is_of_a_node = found.error.failure.cause in (Cause.NODE_DEAD, Cause.OOM, Cause.INSTALL)
        self._node_id = found.node_id or (named[1] if named and is_of_a_node else "")
        self._place = records.node(self._node_id).place
        if self._job.never_ran and len(failed := self._job.failed_setups) > 1:
            self._node_id, self._place = "", " or ".join(each.place for each in failed[:3])
        self._on_node = f" on {self._place}" if self._place else ""

    def explain(self) -> Diagnosis:
        failure = self._error.failure
        is_sites_install = failure.cause == Cause.INSTALL and self._table.is_sites(failure)
        if failure in _INSTALLS or (is_sites_install and self._job.failed_setups):
            diagnosis = self._install()
        elif failure is cluster.RAYS_KILL and messages.MEMORY_USAGE in self._error.text:
            diagnosis = self._rays_kill()
        elif failure in (cluster.CONTAINER_KILL, cluster.KERNEL_KILL):
            diagnosis = self._systems_kill()
        elif failure in (cluster.NODE_DEAD, cluster.PREEMPTED, cluster.AGENT_DIED):
            diagnosis = self._lost_node()
        elif failure in (
            cluster.SIGNAL,
            cluster.SILENT_DEATH,
            cluster.WORKER_EXITED,
            cluster.WORKER_DIED,
            cluster.SUPERVISOR_DIED,
        ):
            diagnosis = self._crash()
        elif failure is cluster.EXIT or (failure.cause == Cause.EXIT and not self._where()):
            diagnosis = self._exit()
        else:
            diagnosis = self._raised()
        diagnosis.advice = [*diagnosis.failure.advice, *diagnosis.advice]
        diagnosis.evidence += [Evidence(each, [sentence(each)]) for each in self._found.support]
        diagnosis.details.setdefault(Tag.NODE_ID, self._node_id)
        return diagnosis

    def _raised(self) -> Diagnosis:
        error, worker, where = self._error, self._found.worker, self._where()
        is_bare = error.frame and error.line == error.type and not error.summary
        remarks = (f"at {error.frame}" if is_bare else "", self._silence(), error.related)
        words = (
            error.words
            if error.summary or error.words in error.line
            else f"{error.type}: {error.words}"
        )
        if error.summary and error.failure.is_echo:
            summary = one_line(error.summary, words, *remarks, tail=where and f"({where})")
        elif error.summary:
            summary = one_line(f"{error.summary} {where}", words, *remarks)
        else:
            summary = one_line(
                "",
                error.line if error.words in error.line else words,
                *remarks,
                tail=where and f"({where})",
            )
        is_wrapper = error.failure.role is Role.WRAPPER
        failure = (
            cluster.EXCEPTION
            if is_wrapper and error.failure.cause == Cause.EXCEPTION and not error.failure.advice
            else error.failure
        )
        if failure.is_nodes_fault:
            code = fingerprint(failure.kind)
        else:
            code = fingerprint(failure.kind, f"{error.summary} {words}", error.frame)
        diagnosis = Diagnosis(failure, summary, code, [evidence_of(error)])
        diagnosis.evidence += [
            Evidence(each.last_line, [first_line(each.last_line)])
            for each in self._found.silent[:3]
            if each.last_line
        ]
        if error.points_elsewhere and not error.related:
            diagnosis.notes.append(
                "This error only wraps another, which is in no record that was read."
            )
        if error.type and len(failure.advice) < 3:
            diagnosis.advice.append(f"The whole traceback: {self._command('--level error')}")
        diagnosis.details = {
            Attr.EXCEPTION_TYPE: error.type,
            "location": str(error.frame or ""),
            Attr.REASON: failure.reason,
            Attr.RANK: error.rank or (worker.rank if worker else ""),
            "trial": error.trial,
        }
        return diagnosis

    def _where(self) -> str:
        error, call = self._error, self._error.call
        who = str(self._found.worker or "") or (f"rank {error.rank}" if error.rank else "")
        who = f"trial {error.trial}" if error.trial else who
        # For a plain bug the frame tells more. For a full disk or a missing module, the node does.
        is_plain = error.failure is cluster.EXCEPTION and (error.frame or error.line != error.type)
        if not who and call and not is_plain:
            return _in_call(call)
        where = f"in {who}{self._on_node}" if who else ""
        if where and (tpu_worker := self._entry.get(Tag.TPU_WORKER_ID)):
            where += f", TPU worker {tpu_worker}"
        return where

    def _silence(self) -> str:
        if not (silent := self._found.silent):
            return ""
        after = f" after: {first_line(last)}" if (last := silent[0].last_line) else ""
        others = f" and {len(silent) - 1} more" if len(silent) > 1 else ""
        place = self._records.node(silent[0].node_id).place
        return f"{silent[0]} on {place}{others} fell silent{after}"

    def _exit(self) -> Diagnosis:
        error, code = self._error, self._job.exit_code
        lead = "its entrypoint exited" + (f" with code {code}" if code else "")
        if name := _ASKS_TO_END.get(code or 0):
            lead += f", as after {name}"
        lead = f"{error.summary}, and {lead}" if error.summary else lead
        summary = one_line(lead, error.words, error.related)
        diagnosis = Diagnosis(
            error.failure, summary, fingerprint(f"{error.failure.kind} {code}", error.words)
        )
        if error.words:
            diagnosis.evidence.append(evidence_of(error))
        else:
            diagnosis.notes.append("It printed nothing that says why.")
        if line := self._job.exit:
            diagnosis.evidence.append(Evidence(line, [line.body.partition(" job_id=")[0]]))
        if not error.failure.advice:
            diagnosis.advice.append(f"Its output: {self._command('--source driver')}")
        return diagnosis

    def _install(self) -> Diagnosis:
        report = f"{self._entry.get(Attr.REASON)}\n{self._ending_text}"
        reason = self._entry.get(Attr.REASON) or messages.install_failure(report.encode())[:500]
        package = reports.package(report)
        found = self._table.matches(report)
        matches = [each.failure for each in found]
        # A full disk or a refused key says more than that the install failed.
        known = next(
            (
                each
                for each in matches
                if each.cause != Cause.INSTALL and each.role is Role.ROOT and each.summary
            ),
            None,
        )
        failure = next((each for each in matches if each.cause == Cause.INSTALL), cluster.INSTALL)
        failed = "failed to build" if failure is cluster.INSTALL_BUILD else "could not be installed"
        lead = f"{package or 'its environment'} {failed}{self._on_node}"
        says_more = not package or (
            package not in reason and failure is not cluster.INSTALL_TIMEOUT
        )
        if failure is cluster.INSTALL_TIMEOUT:
            reason = found[matches.index(failure)].words.partition(". ")[0]
        reason_shown = reason if says_more else ""
        if sites := [each for each in found if self._table.is_sites(each.failure)]:
            failure = replace(sites[0].failure, cause=Cause.INSTALL)
            reason_shown = sites[0].summary or sites[0].words
        summary = one_line(lead, reason_shown)
        diagnosis = Diagnosis(failure, summary, fingerprint(failure.kind, package or reason))
        output = reports.installer_output(self._ending_text)[-_MOST_LINES:]
        diagnosis.evidence.append(Evidence(self._entry, output or [reason]))
        diagnosis.advice += known.advice[:1] if known and failure is cluster.INSTALL else ()
        diagnosis.details = {"package": package, Attr.REASON: reason}
        return diagnosis

    def _rays_kill(self) -> Diagnosis:
        report = self._error.text
        worker = self._found.worker
        facts = messages.memory_kill(report, self._job.job_id, worker.worker_id if worker else "")
        users, pid = reports.memory_users(report), facts.get(Attr.PID, "unknown")
        victim = str(facts[Attr.TASK] or "a worker")
        words = f"Ray killed {victim} (pid {pid})"
        if users:
            top = users[0]
            who = ", which" if top.pid == pid else f"; {top.name} (pid {top.pid})"
            words += f"{who} used {top.gigabytes:.2f} GB"
        used, total = (
            int(facts.get(key, 0)) / messages.GIB for key in (Attr.USED_MEMORY, Attr.TOTAL_MEMORY)
        )
        threshold = float(facts.get(Attr.MEMORY_THRESHOLD, 0))
        limit = f", and Ray kills at {threshold:.0%}" if threshold else ""
        rows = [f"{user.gigabytes:6.2f} GB  pid {user.pid:<7} {user.name}" for user in users[:3]]
        lines = [
            f"The node used {used:.2f} of {total:.2f} GB{limit}. Its largest processes:",
            *rows,
        ]
        return Diagnosis(
            cluster.RAYS_KILL,
            one_line(f"out of memory{self._on_node}", words),
            fingerprint(cluster.RAYS_KILL.kind, victim),
            [Evidence(self._entry, lines if total else rows)],
            details={**facts, "top_users": [user._asdict() for user in users]},
        )

    def _systems_kill(self) -> Diagnosis:
        failure, worker = self._error.failure, self._found.worker
        pod = self._entry.get(Tag.POD) if failure is cluster.CONTAINER_KILL else ""
        if pod:
            summary = f"Kubernetes killed pod {pod} at its memory limit (OOMKilled)"
        else:
            victim = worker or ("its raylet" if self._found.support else "its driver")
            summary = (
                f"out of memory{self._on_node}: the kernel's OOM killer struck as {victim} died"
            )
        code = fingerprint(failure.kind, worker.code if worker else "")
        return Diagnosis(
            failure, one_line(summary), code, [_whole(self._entry)], details={"pod": pod}
        )

    def _lost_node(self) -> Diagnosis:
        failure, before = self._error.failure, self._found.before
        said = "" if self._error.type or self._entry is self._job.end else self._error.words
        if failure is cluster.AGENT_DIED:
            what, said = f"died, since its {said} failed", ""
        elif failure is cluster.PREEMPTED and messages.SIGTERM_DRAIN not in said:
            what = "was preempted"
        else:
            what, said = ("was shut down", said) if "SIGTERM" in said else ("died", "")
        is_head = self._records.is_head(self._node_id)
        node = (
            f"{'the head ' * is_head}node {self._place}" if self._place else "a node that it ran on"
        )
        summary = one_line(f"{node} {what}", said, f"after {before.line}" if before else "")
        diagnosis = Diagnosis(failure, summary, fingerprint(failure.kind, what))
        if before:
            diagnosis.evidence.append(evidence_of(before))
            diagnosis.advice += before.failure.advice[:1]
        if not self._error.type:
            diagnosis.evidence.append(Evidence(self._entry, [sentence(self._entry)]))
        if self._node_id:
            diagnosis.advice.append(
                f"Its last lines: raylog-otel logs --node {self._node_id[:12]} --tail 50"
            )
        return diagnosis

    def _crash(self) -> Diagnosis:
        error, worker = self._error, self._found.worker
        failure, name, words = error.failure, "", ""
        who = _who_died(error, worker)
        if failure is cluster.SIGNAL:
            name = error.words
            failure = _BY_SIGNAL.get(name, failure)
            lead = f"{who} crashed with {name}" if worker else f"its driver was killed by {name}"
            words = f"at {error.frame}" if error.frame else ""
        elif failure is cluster.WORKER_EXITED:
            lead = f"{who} exited with code {error.words}"
        elif failure is cluster.SILENT_DEATH:
            lead, words = f"{who} died with no signal or traceback in its log", error.words
        else:
            lead = f"{who} died"
            words = "the driver ended with it" if failure is cluster.SUPERVISOR_DIED else ""
        summary = one_line(lead + self._on_node, words, error.related)
        code = fingerprint(
            failure.kind, f"{name} {worker.code if worker and not error.frame else ''}", error.frame
        )
        diagnosis = Diagnosis(failure, summary, code)
        if not error.type:
            at = [f"at {error.frame}"] if error.frame else []
            diagnosis.evidence.append(Evidence(self._entry, [sentence(self._entry), *at]))
        diagnosis.details = {
            "signal": name,
            Attr.PID: int(worker.pid or 0) if worker else 0,
            "location": str(error.frame or ""),
        }
        return diagnosis

    def _command(self, flags: str) -> str:
        return f"raylog-otel logs {shlex.quote(self._job.name)} {flags}"


def evidence_of(error: Error) -> Evidence:
    if not error.type:
        return _whole(error.entry)
    words = [error.words] if error.words not in error.line else []
    return Evidence(
        error.entry, [error.line, *words, *([f"at {error.frame}"] if error.frame else [])]
    )


def _in_call(call: Call) -> str:
    name = f"task {call.name}"
    if replica := libraries.REPLICA_ACTOR.match(call.name.rpartition(".")[0]):
        name = f"replica {replica['application']}/{replica['deployment']}"
    return f"in {name[:65]} (pid {call.pid})" + (f" on {call.address}" if call.address else "")


def _who_died(error: Error, worker: Worker | None) -> str:
    if error.failure is cluster.SUPERVISOR_DIED:
        return "its supervisor"
    actor = re.search(r"class_name: (\S{1,100})", error.text)
    if worker or not (error.rank or actor):
        return str(worker or "a worker")
    return f"rank {error.rank}" if error.rank or not actor else f"actor {actor[1]}"


def sentence(entry: Entry) -> str:
    """Ray goes on to list each thing that it might have been."""
    text = entry.get(Attr.REASON) or first_line(entry)
    return re.split(r"\. (?:This can|Some common|There are some|Possible reasons)", text)[0].lstrip(
        ", "
    )


def _whole(entry: Entry) -> Evidence:
    return Evidence(entry, entry.body.splitlines()[:_MOST_LINES])
