"""The timeline and the logs of a job's page."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

from raylog_otel.diagnose.incidents import lost_node_id
from raylog_otel.diagnose.summary import shortened
from raylog_otel.query import setup_time
from raylog_otel.records import MILLISECOND, WARN, Entry, rfc3339
from raylog_otel.report import job_log
from raylog_otel.report.excerpt import MOST_CHARACTERS, MOST_RECORDS, Excerpt
from raylog_otel.report.job_log import JobLog
from raylog_otel.report.lines import Line, Writer, writer_of
from raylog_otel.report.timeline import Mark, Timeline
from raylog_otel.schema import DATADOG_STATUS, Attr, Event

_LONGEST_LABEL = 160
_LABELS = {
    Event.JOB_STARTED: "Submitted",
    Event.JOB_FAILED: "Job failed",
    Event.JOB_WAITING: "Waiting",
    Event.JOB_STILL_WAITING: "Still waiting",
    Event.OOM_KILL: "Killed for memory",
    Event.KERNEL_OOM_KILL: "Killed for memory by the kernel",
    Event.WORKER_CRASH: "Worker died",
    Event.TPU_ERROR: "TPU error",
    Event.GPU_ERROR: "GPU error",
    Event.CONTAINER_EXIT: "Container ended",
}


class Logs(NamedTuple):
    data: dict[str, object]
    is_cut: bool


def timeline_and_logs(log: JobLog, evidence: Sequence[Entry]) -> Logs:
    records = log.records
    timeline = Timeline([writer_of(each) for each in evidence])
    excerpt = Excerpt(
        len(evidence), lambda line: bool(line.writer.event) or timeline.is_last_of_its_lane(line)
    )
    numbers: dict[object, int | None] = dict.fromkeys(map(job_log.key, evidence))
    losses = job_log.lost_nodes(records)
    lost = {job_log.key(each): records.node(lost_node_id(each)).place for each in losses}
    offsets = {each.offset for each in (*evidence, *losses)}  # To spare most records their key.
    for number, entry in enumerate(log.read(evidence), 1):
        key = job_log.key(entry) if entry.offset in offsets else None
        is_evidence, writer = key in numbers, writer_of(entry)
        if is_evidence or key in lost:
            writer = writer._replace(is_default=True)
        line = Line(number, entry.time // MILLISECOND, writer, entry.body)
        timeline.add(line)
        excerpt.add(line, is_evidence=is_evidence)
        mark = _mark(entry, line) if entry.event else None
        if key in lost:  # The head tells of it, but it belongs in the lane of the node.
            writer = writer._replace(node=lost[key], lane="")
            mark = Mark("event", line.time, line.time, number, "Node lost", is_bad=True)
        if mark:
            timeline.mark(writer, mark)
        if is_evidence:
            numbers[key] = number
            label = mark.label if mark and mark.kind == "event" and mark.is_bad else ""
            timeline.mark(writer, Mark("evidence", line.time, line.time, number, label))
    writers: dict[Writer, int] = {}
    rows = list(_rows(excerpt.lines, writers))
    end = records.now if records.job.is_active else records.job.ended
    unread = [(since // MILLISECOND, until // MILLISECOND) for since, until in log.unread]
    data: dict[str, object] = {
        "evidence_lines": [numbers[job_log.key(each)] for each in evidence],
        "has_estimated_times": log.is_of_folders,
        "since": rfc3339(log.since) if log.since else None,
        "timeline": timeline.as_json(end and end // MILLISECOND, unread),
        "writers": [each._asdict() for each in writers],
        "records": rows,
        "left_out": list(map(asdict, excerpt.omissions)),
        "unread": [{"since": since, "until": until} for since, until in unread],
        "limits": {"records": MOST_RECORDS, "characters": MOST_CHARACTERS},
    }
    return Logs(data, bool(excerpt.omissions or unread))


def _rows(lines: list[Line], writers: dict[Writer, int]) -> Iterator[tuple[int, int, int, str]]:
    for number, time, writer, body in lines:
        yield number, time, writers.setdefault(writer, len(writers)), body


def _mark(entry: Entry, line: Line) -> Mark:
    event, is_bad = entry.event, entry.severity >= WARN
    if event in (Event.ENV_READY, Event.ENV_FAILED):
        by_cache = {"true": "Set-up from the cache", "false": "Install"}
        label = "Failed set-up" if is_bad else by_cache.get(entry.get(Attr.CACHE_HIT), "Set-up")
        began = line.time - round(setup_time.duration_s(entry) * 1000)
        return Mark("setup", began, line.time, line.number, label, is_bad)
    if event == Event.JOB_FINISHED:
        label = f"Job {(entry.get(Attr.STATUS) or entry.get(DATADOG_STATUS) or 'ended').lower()}"
    else:
        label = _LABELS.get(event, event)
    about = entry.get(Attr.RESOURCES) or entry.get(Attr.REASON) or entry.get(Attr.TASK)
    label = shortened(f"{label}: {about}" if about else label, _LONGEST_LABEL)
    return Mark("event", line.time, line.time, line.number, label, is_bad)
