"""All that went wrong around a job, whether or not the job failed of it."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from raylog_otel.diagnose import ending
from raylog_otel.diagnose.job import JobRecords
from raylog_otel.knowledge import failures, messages
from raylog_otel.knowledge.failures import Failure
from raylog_otel.records import MINUTE, SECOND, Entry
from raylog_otel.schema import Attr, Event, Tag

# A job can fail before the head notices that a node is gone, or its container has ended.
_NOTICED_WITHIN = {Event.NODE_DEAD: MINUTE, Event.CONTAINER_EXIT: 10 * SECOND}
_FAILURES = {
    Event.ENV_FAILED: failures.INSTALL,
    Event.OOM_KILL: failures.RAYS_KILL,
    Event.WORKER_CRASH: failures.CRASH,
    Event.NODE_DEAD: failures.NODE_DEAD,
    Event.CONTAINER_EXIT: failures.CONTAINER_KILL,
}


class Candidate(NamedTuple):
    """A record of something that went wrong, which may be the cause."""

    entry: Entry
    failure: Failure
    node_id: str  # Where it happened, which for a lost node is not where it was logged.
    was_retried: bool = False

    @property
    def is_of_node(self) -> bool:
        return self.entry.event in (Event.NODE_DEAD, Event.CONTAINER_EXIT)

    def is_named_in(self, text: str) -> bool:
        name = self.node_id if self.is_of_node else self.entry.get(Attr.WORKER_ID)
        return bool(name) and name in text


def of_job(records: JobRecords, ending_text: str) -> list[Candidate]:
    """Oldest first."""
    job = records.job
    unnamed = [each for each in records.errors if not each.event]
    found = [
        Candidate(entry, failure, entry.get(Tag.NODE_ID))
        for entry in (*job.failed_setups, *job.incidents, *unnamed)
        if (failure := _failure(entry))
    ]
    found += _lost_nodes(records, ending_text)
    return _with_retries(sorted(found, key=lambda candidate: candidate.entry.time), records)


def same_process(one: Entry, other: Entry) -> bool:
    return bool(one.get(Attr.PID)) and (one.get(Attr.PID), one.get(Tag.NODE_ID)) == (
        other.get(Attr.PID),
        other.get(Tag.NODE_ID),
    )


def of_process(entry: Entry, name: str, records: JobRecords) -> str:
    """The raylet's report of a crash has only the pid."""
    alike = (each for each in reversed(records.errors) if same_process(entry, each))
    return next(filter(None, (each.get(name) for each in (entry, *alike))), "")


def _failure(entry: Entry) -> Failure | None:
    if entry.event in (Event.TPU_ERROR, Event.GPU_ERROR):
        return failures.of_device(entry.event, entry.get(Attr.REASON))
    if entry.event:
        return _FAILURES[entry.event]
    if entry.get(Attr.EXCEPTION_TYPE):
        return failures.recognise(entry.body) or failures.EXCEPTION
    return None


def _lost_nodes(records: JobRecords, ending_text: str) -> Iterator[Candidate]:
    job = records.job
    node_ids = job.node_ids | set(re.findall(r"\b[0-9a-f]{56}\b", ending_text))
    pods = {
        records.node(each).get(Tag.POD) or records.node(each).get(Tag.HOST): each
        for each in node_ids
    }
    for loss in records.node_losses:
        if loss.event == Event.NODE_DEAD:
            node_id = loss.get(Attr.DEAD_NODE_ID)
        else:
            node_id = (
                pods.get(loss.get(Tag.POD), "") if loss.get(Attr.REASON) == "OOMKilled" else ""
            )
        latest = loss.time
        if job.ended and not (loss.event == Event.NODE_DEAD and node_id in ending_text):
            latest = job.ended + _NOTICED_WITHIN[loss.event]
        if node_id in node_ids and (job.started or 0) <= loss.time <= latest:
            yield Candidate(loss, _FAILURES[loss.event], node_id)


def _with_retries(candidates: list[Candidate], records: JobRecords) -> list[Candidate]:
    """The driver is told of each retry by the task's name, and may handle an error itself."""
    retries = Counter(
        found[1] for each in records.driver if (found := messages.TASK_RETRY.match(each.body))
    )
    outlived = ending.outlived(records.driver)
    marked = []
    for candidate in candidates:
        task = (
            of_process(candidate.entry, Attr.TASK, records)
            if retries and candidate.entry.event
            else ""
        )
        handled = any(
            each == candidate.entry or candidate.is_named_in(each.body) for each in outlived
        )
        marked.append(candidate._replace(was_retried=handled or retries[task] > 0))
        retries[task] -= 1 if retries[task] else 0
    return marked
