"""Decides which records are events, and gives them their facts. Each occurrence is one event."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from raylog_otel.attribute.attribution import Run
from raylog_otel.attribute.bounded import Recent
from raylog_otel.attribute.index import OwnerIndex, event_field, event_key
from raylog_otel.attribute.installs import Role
from raylog_otel.attribute.owners import Owner
from raylog_otel.attribute.waits import WAIT_SEARCH, read_wait
from raylog_otel.diagnose import errors
from raylog_otel.diagnose.diagnosis import diagnose
from raylog_otel.diagnose.job import Job, JobRecords, Scope
from raylog_otel.diagnose.table import DEVICE_EVENTS, FailureTable
from raylog_otel.knowledge import exec_jobs, files, messages
from raylog_otel.knowledge.failures import cluster
from raylog_otel.knowledge.failures.row import Failure
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.knowledge.libraries import TRAIN_PRINTS, stated_level
from raylog_otel.parse.fields import adding
from raylog_otel.parse.recurring import for_recurring_text
from raylog_otel.records import (
    ERROR,
    FATAL,
    INFO,
    MINUTE,
    SECOND,
    UNSET,
    WARN,
    Attributes,
    Chunk,
    Entry,
    Record,
    Value,
)
from raylog_otel.schema import Attr, Event, JobState

MAX_REASON_CHARACTERS = 500

_LEAST_SEVERITIES = {
    Event.JOB_STARTED: UNSET,
    Event.JOB_FINISHED: UNSET,
    Event.ENV_READY: UNSET,
    Event.JOB_WAITING: WARN,
    Event.JOB_STILL_WAITING: WARN,
}
# The events in Ray's event files: the name, how the message begins, and what reads its facts.
_IN_EVENT_FILES = (
    (Event.JOB_STARTED, messages.JOB_STARTED, None),
    (Event.JOB_FAILED, messages.JOB_FAILED, messages.job_end),
    (Event.JOB_FINISHED, messages.JOB_ENDED, messages.job_end),
    (Event.WORKER_CRASH, messages.WORKER_CRASH, messages.worker_crash),
    (Event.NODE_DEAD, messages.NODE_DEAD, messages.dead_node),
)
_KINDS = {
    Event.ENV_FAILED: cluster.INSTALL,
    Event.OOM_KILL: cluster.RAYS_KILL,
    Event.WORKER_CRASH: cluster.WORKER_DIED,
    Event.NODE_DEAD: cluster.NODE_DEAD,
}
_START_TIMEOUT = messages.START_TIMEOUT_WORDS.encode()
_SAME_WAIT = 2 * MINUTE  # The autoscaler repeats itself more often than this.
_SAME_REPORT = 3 * SECOND  # It writes each to its log and, in whole seconds, to its event file.
_WITH_ERRORS = (Kind.WORKER, Kind.DRIVER, Kind.TPU, Kind.SERVE, Kind.TRAIN, Kind.DATA, Kind.CUSTOM)
_WITH_DEVICES = _WITH_ERRORS[:4]
_FATAL_SIGNAL = re.compile(rb"\*\*\* SIG(?:SEGV|ABRT|BUS|ILL|FPE) ")
_LINES_OF_A_QUOTE = 4
_SAME_BURST, _QUOTED_WITHIN = 10 * SECOND, 60 * SECOND

_Found = tuple[Record, str, Attributes]


class _Report(NamedTuple):
    log: LogInfo
    offset: int
    time: int


@dataclass(slots=True)
class _Wait:
    """A time in which Ray kept saying the same."""

    first: _Report
    start: int
    end: int


class EventRecogniser:
    """Remembers the latest failures of devices and waits, since several files report each one."""

    def __init__(self, index: OwnerIndex, table: FailureTable) -> None:
        self._index, self._table = index, table
        self._rows_of = for_recurring_text(self._look_up)
        self._waits: Recent[tuple[str, str, str], list[_Wait]] = Recent(1000)
        self._reports: Recent[tuple[str, str], list[_Report]] = Recent(1000)

    def recognise(
        self, log: LogInfo, chunk: Chunk, records: list[Record], runs: list[Run], owner: Owner
    ) -> list[Record]:
        """Names the events among the records of a log that is `owner`'s, and returns them."""
        match log.kind:
            case kind if kind in _WITH_ERRORS:
                found = self._of_errors(log, chunk, records, owner.job_id)
            case _ if log.key in files.AUTOSCALER_LOGS:
                found = self._of_waits(log, chunk, records, runs)
            case Kind.RAYLET:
                found = chain(_of_raylet(records), self._of_waits(log, chunk, records, runs))
            case Kind.SYSTEM if log.key.startswith("dashboard"):
                found = self._of_start_timeouts(runs)
            case Kind.AGENT:
                found = self._of_agent(log, chunk, records)
            case Kind.EVENTS:
                found = self._of_event_file(records)
            case _:
                return []
        events = [_name(*each) for each in found]
        for repeat in filter(
            self._index.is_repeated_event, events if log.kind is Kind.EVENTS else ()
        ):
            repeat.fields = replace(repeat.fields, event="")
        return events

    def _of_event_file(self, records: list[Record]) -> Iterator[_Found]:
        for record in records:
            if row := next((row for row in _IN_EVENT_FILES if row[1].match(record.body)), None):
                event, _, read_facts = row
                facts = read_facts(record.body.decode()) if read_facts else {}
                if host := self._index.node_hosts.get(str(facts.get(Attr.DEAD_NODE_ID))):
                    facts = {**facts, Attr.DEAD_NODE_HOST: host}
                if re.fullmatch(r"-?\d{1,3}", code := event_field(record, exec_jobs.EXIT_CODE_KEY)):
                    facts = {**facts, Attr.EXIT_CODE: int(code)}
                diagnosis = self._index.diagnoses.get(event_key(record), {})
                yield record, event, {**facts, **diagnosis}

    def _of_agent(self, log: LogInfo, chunk: Chunk, records: list[Record]) -> Iterator[_Found]:
        installs = self._index.installs
        for record in records:
            known = installs.of_line(log, chunk.position(record.offset), record)
            if known is None:
                if messages.ENV_READY.match(record.body):
                    yield record, Event.ENV_READY, {}
                elif messages.ENV_FAILED.match(record.body):
                    yield record, Event.ENV_FAILED, {}
                continue
            install, role = known
            facts: dict[str, Value] = {}
            if install.start:
                facts[Attr.DURATION_S] = (install.end - install.start) / SECOND
            if role is Role.FAILED:
                yield record, Event.ENV_FAILED, {**facts, Attr.REASON: install.reason}
            elif role is Role.READY:
                if install.hash:
                    facts[Attr.CACHE_HIT] = installs.was_cached(install)
                yield record, Event.ENV_READY, facts

    def _of_errors(
        self, log: LogInfo, chunk: Chunk, records: list[Record], job_id: str
    ) -> Iterator[_Found]:
        """Gives each record that fits a row its kind. A device's failure is an event too."""
        candidates = set(self._table.search.indexes(chunk.data, records))
        candidates.update([at for at, each in enumerate(records) if each.fields.severity >= WARN])
        for at in sorted(candidates):
            record = records[at]
            failure, of_device = self._failures_in(log, record)
            if (failure or of_device) and _is_model_text(log, records, at):
                continue
            if failure:
                record.fields = adding(record.fields, Attr.FAILURE_KIND, failure.kind)
            if of_device and (log.kind in _WITH_DEVICES or log.key.startswith(TRAIN_PRINTS)):
                report = _Report(log, chunk.position(record.offset), record.time)
                if self._is_news(job_id, of_device, report):
                    yield record, DEVICE_EVENTS[of_device.cause], {Attr.REASON: of_device.reason}

    def _failures_in(self, log: LogInfo, record: Record) -> tuple[Failure | None, Failure | None]:
        """The row that a record comes down to, and the first of a device that it holds."""
        fields, level = record.fields, stated_level(log, record)
        if 0 < level <= INFO:  # It only talks about one.
            return None, None
        is_tpu = log.kind is Kind.TPU
        is_crash = is_tpu and (fields.severity == FATAL or bool(_FATAL_SIGNAL.match(record.body)))
        file = str(fields.attributes.get(Attr.CODE_FILE, ""))
        return self._rows_of(record.body.decode(), level, file, is_tpu, is_crash)

    def _look_up(
        self, text: str, level: int, file: str, is_tpu: bool, is_crash: bool
    ) -> tuple[Failure | None, Failure | None]:
        if not (is_crash or self._table.has_pattern_in(text)):
            return None, None
        entry = Entry(0, text, level, {Attr.CODE_FILE: file})
        if (error := errors.of_record(entry, self._table)) is None:
            return None, None
        is_native = is_tpu or errors.is_native_line(entry)
        of_device = self._table.device_failure(error.text, is_native=is_native)
        if is_crash and not of_device:
            return cluster.TPU_CRASH, cluster.TPU_CRASH
        return of_device if error.failure is cluster.EXCEPTION else error.failure, of_device

    def _of_waits(
        self, log: LogInfo, chunk: Chunk, records: list[Record], runs: list[Run]
    ) -> Iterator[_Found]:
        """Each line on a wait gets its kind and resources, and the first is the event."""
        maybe = WAIT_SEARCH.offsets(chunk.data, records)
        for run in runs if maybe else ():
            for record in run.records:
                if record.offset not in maybe or (wait := read_wait(record.body)) is None:
                    continue
                failure, reason, resources = wait
                record.fields = record.fields.adding(
                    {Attr.FAILURE_KIND: failure.kind, Attr.RESOURCES: resources}
                )
                report = _Report(log, chunk.position(record.offset), record.time)
                if log.kind is not Kind.RAYLET and (facts := self._long(report, reason, resources)):
                    yield record, Event.JOB_STILL_WAITING, facts
                if log.kind is Kind.RAYLET:
                    asker = run.owner.submission_id or run.owner.job_id
                elif self._index.demands.was_told(
                    reason, resources, record.time - _SAME_WAIT, record.time - _SAME_REPORT
                ):
                    continue  # By the evidence, which a restart reads again.
                else:
                    asker = ""  # The autoscaler's lines have an owner only at first.
                if self._begins_wait((asker, reason, resources), report):
                    yield record, Event.JOB_WAITING, {Attr.REASON: reason}

    def _long(self, report: _Report, reason: str, resources: str) -> Attributes:
        """The facts of a long wait, for one of the autoscaler's lines in each minute."""
        waits, time = self._index.long_waits, report.time
        since = waits.start(reason, resources, time)
        if since and waits.is_first_of_minute(reason, resources, time, report[:2]):
            return {Attr.REASON: reason, Attr.DURATION_S: (time - since) // SECOND}
        return {}

    def _begins_wait(self, key: tuple[str, str, str], report: _Report) -> bool:
        waits = self._waits.setdefault(key, [])
        for wait in waits:
            if wait.start - _SAME_WAIT < report.time < wait.end + _SAME_WAIT:
                wait.start, wait.end = min(wait.start, report.time), max(wait.end, report.time)
                return wait.first[:2] == report[:2]  # The same record, offered again.
        waits[:] = [*waits[-63:], _Wait(report, report.time, report.time)]
        return True

    def _of_start_timeouts(self, runs: list[Run]) -> Iterator[_Found]:
        """Ray writes no event for a job that it gave up starting, and its line names none."""
        for run in runs if self._index.on_head else ():
            for record in run.records:
                if record.body.startswith(_START_TIMEOUT):
                    text = record.body.decode()
                    facts = {Attr.STATUS: JobState.FAILED, Attr.REASON: text.partition(". ")[0]}
                    end = Entry(record.time, text, ERROR, facts)
                    job = Job(Scope("", ""), run.owner.submission_id, end=end)
                    found = cluster.START_TIMEOUT
                    diagnosis: Attributes = {
                        Attr.FAILURE_CAUSE: found.cause,
                        Attr.FAILURE_KIND: found.kind,
                    }
                    with suppress(Exception):  # A fault costs the summary, and not the event.
                        diagnosis = diagnose(JobRecords(job, record.time), self._table).attributes()
                    yield record, Event.JOB_FAILED, {**facts, **diagnosis}

    def _is_news(self, job_id: str, failure: Failure, report: _Report) -> bool:
        earlier = self._reports[job_id, failure.cause + failure.reason] = self._reports.pop(
            (job_id, failure.cause + failure.reason), []
        )
        if any((known.log, known.offset) == (report.log, report.offset) for known in earlier):
            return True  # The same record, offered again.
        if any(_is_quoted(known, report, has_job=bool(job_id)) for known in earlier):
            return False
        earlier[:] = [*earlier[-63:], report]
        return True


def shorten_reasons(events: list[Record]) -> None:
    """Call it after masking, since a secret that is cut short may no longer look like one."""
    for event in events:
        if len(reason := str(event.fields.attributes.get(Attr.REASON, ""))) > MAX_REASON_CHARACTERS:
            event.fields = event.fields.adding({Attr.REASON: reason[:MAX_REASON_CHARACTERS]})


def _name(record: Record, event: str, facts: Attributes) -> Record:
    """A failure is an error, though Ray logs some of them as INFO."""
    kind = {Attr.FAILURE_KIND: _KINDS[event].kind} if event in _KINDS else {}
    fields = record.fields.adding(
        {key: value for key, value in {**kind, **facts}.items() if value != ""}
    )
    severity = max(fields.severity, _LEAST_SEVERITIES.get(event, ERROR))
    record.fields = replace(fields, event=event, severity=severity)
    return record


def _is_model_text(log: LogInfo, records: list[Record], at: int) -> bool:
    """A line with no level amid a prompt or a completion. On stdout, a traceback may be one too."""
    record = records[at]
    is_stdout = log.kind is Kind.WORKER and log.key.endswith(".out")
    if stated_level(log, record) and not (is_stdout and record.body.startswith(b"Traceback")):
        return False
    near = records[max(at - _LINES_OF_A_QUOTE, 0) : at + 2]
    return any(
        each.fields.severity <= INFO and messages.MODEL_TEXT.search(each.body, 0, 200)
        for each in near
        if each is not record
    )


def _of_raylet(records: list[Record]) -> Iterator[_Found]:
    """The copy of a kill in the event file will not do: Ray writes that once in ten seconds."""
    for record in records:
        if messages.MEMORY_KILL.match(record.body):
            facts = messages.memory_kill(record.body.decode(), record.fields.job_id)
            yield record, Event.OOM_KILL, facts


def _is_quoted(known: _Report, report: _Report, has_job: bool) -> bool:
    if known.log == report.log or (known.log.pid and known.log.pid == report.log.pid):
        return known.log.kind is not report.log.kind or abs(report.time - known.time) < _SAME_BURST
    if known.log.kind is Kind.DRIVER and report.time > known.time + _QUOTED_WITHIN:
        return False  # A driver cannot have quoted what had not happened yet.
    return has_job and known.log.kind is not report.log.kind
