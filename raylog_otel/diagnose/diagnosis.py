"""Picks the cause. It starts from how the driver ended, and goes back only from an echo."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace

from raylog_otel.diagnose import candidates as all_candidates
from raylog_otel.diagnose import ending as endings
from raylog_otel.diagnose.candidates import Candidate, same_process
from raylog_otel.diagnose.ending import Ending
from raylog_otel.diagnose.job import Job, JobRecords
from raylog_otel.knowledge import failures, messages
from raylog_otel.knowledge.failures import Failure
from raylog_otel.records import MINUTE, Entry
from raylog_otel.schema import Attr, Cause, Event, JobState, Tag

_LONGEST_TIMEOUT = 35 * MINUTE  # By default, a collective waits up to 30 minutes for a rank.
_ONE_BURST = MINUTE
_FATAL_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "SIGKILL")


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """The failure that a job is found to have, and what that rests on."""

    job: Job
    records: JobRecords
    candidates: Sequence[Candidate]
    ending: Ending | None
    failure: Failure
    root: Candidate | None = None  # The record of the cause, where that is not the ending.

    @property
    def cause(self) -> str:
        return self.failure.cause


def diagnose(records: JobRecords) -> Diagnosis:
    job = records.job
    ending = _ending(job, records) if job.state == JobState.FAILED else None
    candidates = all_candidates.of_job(records, ending.text if ending else "")
    candidates = [
        each for each in candidates if not ending or each.entry.event or each.entry != ending.entry
    ]
    undecided = Diagnosis(job, records, candidates, ending, failures.NONE)
    if job.state in (JobState.SUCCEEDED, JobState.STOPPED):
        return undecided
    if job.state == JobState.RUNNING:
        # With the head goes the only witness of a job's end.
        of_head = (
            each for each in candidates if records.node(each.node_id).get(Tag.ROLE) == "head"
        )
        root = next((each for each in of_head if each.is_of_node), None)
        return _with_root(undecided, root, failures.NONE)
    if job.state != JobState.FAILED:
        last = _first_of_last_burst(_recent(job, candidates, _ONE_BURST))
        return _with_root(undecided, last, failures.UNKNOWN)
    recent = _recent(job, candidates, _LONGEST_TIMEOUT)
    if ending:
        return _with_root(undecided, _behind(ending, candidates, recent), ending.failure)
    if fatal_signal(job):
        return _with_root(undecided, _behind_signal(job, recent), failures.CRASH)
    if job.exit_code:
        return replace(undecided, failure=failures.EXIT)
    return _with_root(undecided, _first_of_last_burst(recent), failures.UNKNOWN)


def fatal_signal(job: Job) -> str:
    """Python gives a signal as its negative, and a shell as 128 more."""
    codes = {code: name for name in _FATAL_SIGNALS for code in _codes(signal.Signals[name])}
    return codes.get(job.exit_code or 0, "")


def _codes(number: int) -> tuple[int, int]:
    return -number, 128 + number


def _with_root(diagnosis: Diagnosis, root: Candidate | None, otherwise: Failure) -> Diagnosis:
    if root is None:
        return replace(diagnosis, failure=otherwise)
    if root.failure.cause in (Cause.NODE_DEAD, Cause.CRASH):
        root = _killed_container(root, diagnosis.candidates) or root
    return replace(diagnosis, failure=root.failure, root=root)


def _ending(job: Job, records: JobRecords) -> Ending | None:
    """The head gives a reason only where the driver could not run to its end."""
    if job.end and (failure := failures.recognise(messages.job_outcome(job.end.body)[1])):
        return Ending(job.end, job.end.body, failure)
    if job.end and job.end.get(Attr.REASON):
        return None
    return endings.of_driver(records.driver, job.exit_code)


def _behind(
    ending: Ending, candidates: list[Candidate], recent: list[Candidate]
) -> Candidate | None:
    cause = ending.failure.cause
    if (
        ending.failure.kind == failures.TIMEOUT.kind
    ):  # Too common to blame on any traceback before it.
        return _first_of_last_burst([each for each in recent if each.entry.event])
    if ending.failure.is_echo:
        return _first_of_last_burst(recent) or _first_alike(ending.failure, recent)
    if cause == Cause.CRASH:
        return _behind_crash(ending, recent)
    if cause == Cause.NODE_DEAD:
        alike = [each for each in candidates if each.is_of_node]
    elif cause in (Cause.TPU, Cause.GPU):
        return _first_alike(ending.failure, recent)
    elif cause == Cause.INSTALL or ending.failure is failures.RAYS_KILL:
        alike = [each for each in candidates if each.entry.event and each.failure.cause == cause]
        alike = [each for each in alike if _may_be_quoted(each.entry, ending.text)]
    else:
        return None
    named = [each for each in alike if each.is_named_in(ending.text)]
    return (named or alike)[-1] if alike else None


def _may_be_quoted(entry: Entry, text: str) -> bool:
    """Another install of the job, or another kill, may have been survived."""
    if entry.event == Event.ENV_FAILED:
        return messages.env_hash(text.encode()) in ("", entry.get(Attr.ENV_HASH))
    killed = messages.killed_workers(text)
    return entry.event == Event.OOM_KILL and (entry.get(Attr.WORKER_ID) in killed or not killed)


def _behind_crash(ending: Ending, recent: list[Candidate]) -> Candidate | None:
    crashes = [each for each in recent if each.entry.event == Event.WORKER_CRASH]
    named = [each for each in recent if each.entry.event and each.is_named_in(ending.text)]
    if not (named or crashes):
        return _first_of_last_burst([each for each in recent if each.entry.event])
    victim = (named or crashes)[-1]
    own = [each for each in recent if same_process(each.entry, victim.entry)]
    own = [each for each in own if each.failure.cause in (Cause.OOM, Cause.TPU, Cause.GPU)]
    if first := next((each for each in own if not each.failure.is_echo), None):
        return first
    if own:  # A watchdog ended it, since another rank had gone.
        return _first_of_last_burst(recent) or own[0]
    return victim  # Its raylet lived to report it, so it did not go with its node.


def _behind_signal(job: Job, recent: list[Candidate]) -> Candidate | None:
    """The driver itself was killed."""
    node_id = job.exit.get(Tag.NODE_ID) if job.exit else ""
    last = [each for each in _recent(job, recent, _ONE_BURST) if each.node_id == node_id]
    if fatal_signal(job) == "SIGKILL":
        return next((each for each in last if each.entry.event == Event.CONTAINER_EXIT), None)
    return next((each for each in last if each.failure.cause in (Cause.TPU, Cause.GPU)), None)


def _first_of_last_burst(candidates: list[Candidate]) -> Candidate | None:
    """The job outlived earlier bursts. A logged traceback counts only where no event does."""
    echoes = [each.entry for each in candidates if each.failure.is_echo]
    causes = [
        each
        for each in candidates
        if not (each.failure.is_echo or each.was_retried)
        and not (each.failure.cause == Cause.CRASH and _is_explained(each, candidates, echoes))
    ]
    causes = [each for each in causes if each.entry.event] or causes
    while len(causes) > 1 and not _are_close(causes[0], causes[-1]):
        del causes[0]
    return causes[0] if causes else None


def _is_explained(crash: Candidate, candidates: list[Candidate], echoes: list[Entry]) -> bool:
    others = [each.entry for each in candidates if each.failure.cause in (Cause.TPU, Cause.GPU)]
    return any(same_process(crash.entry, entry) for entry in (*echoes, *others))


def _first_alike(failure: Failure, recent: list[Candidate]) -> Candidate | None:
    alike = [each for each in recent if failure.event and each.failure == failure]
    return next((each for each in alike if _are_close(each, alike[-1])), None)


def _killed_container(root: Candidate, candidates: Sequence[Candidate]) -> Candidate | None:
    kills = (each for each in candidates if each.entry.event == Event.CONTAINER_EXIT)
    here = (each for each in kills if each.node_id == root.node_id)
    return next((each for each in here if _are_close(each, root)), None)


def _recent(job: Job, candidates: list[Candidate], span: int) -> list[Candidate]:
    """By the earlier of the two ends: one is a local stamp, and may have been read hours off."""
    end = min((each.time for each in (job.end, job.exit) if each), default=0)
    return [each for each in candidates if each.entry.time >= end - span]


def _are_close(one: Candidate, other: Candidate) -> bool:
    return abs(one.entry.time - other.entry.time) <= _ONE_BURST
