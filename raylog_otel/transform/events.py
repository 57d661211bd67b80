"""Decides which records are events, and gives them their facts. Each occurrence is one event."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from raylog_otel.attribute.bounded import Recent
from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.attribute.installs import Role
from raylog_otel.attribute.owners import Owner
from raylog_otel.knowledge import failures, messages
from raylog_otel.knowledge.failures import DEVICE_FAILURES, Failure
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.records import ERROR, FATAL, INFO, SECOND, WARN, Attributes, Chunk, Record, Value
from raylog_otel.schema import Attr, Event

MAX_REASON_CHARACTERS = 500

_GOOD_NEWS = (Event.JOB_STARTED, Event.JOB_FINISHED, Event.ENV_READY)
# The events in Ray's event files: the name, how the message begins, and what reads its facts.
_IN_EVENT_FILES = (
    (Event.JOB_STARTED, messages.JOB_STARTED, None),
    (Event.JOB_FAILED, messages.JOB_FAILED, messages.job_end),
    (Event.JOB_FINISHED, messages.JOB_ENDED, messages.job_end),
    (Event.WORKER_CRASH, messages.WORKER_CRASH, messages.worker_crash),
    (Event.NODE_DEAD, messages.NODE_DEAD, messages.dead_node),
)
_DEVICE_SEARCH = LiteralSearch(
    text.encode()
    for each in DEVICE_FAILURES.values()
    for text in each.patterns
    if isinstance(text, str)
)
_SAME_BURST, _QUOTED_WITHIN = 10 * SECOND, 60 * SECOND

_Found = tuple[Record, str, Attributes]


class _Report(NamedTuple):
    log: LogInfo
    offset: int
    time: int


class EventRecogniser:
    """Remembers the latest failures of devices, since several files report each one."""

    def __init__(self, index: OwnerIndex) -> None:
        self._index = index
        self._reports: Recent[tuple[str, str], list[_Report]] = Recent(1000)

    def recognise(
        self, log: LogInfo, chunk: Chunk, records: list[Record], owner: Owner
    ) -> list[Record]:
        """Names the events among the records of a log that is `owner`'s, and returns them."""
        match log.kind:
            case Kind.WORKER | Kind.DRIVER | Kind.TPU | Kind.SERVE:
                found = self._of_devices(log, chunk, records, owner.job_id)
            case Kind.RAYLET:
                found = _of_raylet(records)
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
                yield record, event, read_facts(record.body.decode()) if read_facts else {}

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

    def _of_devices(
        self, log: LogInfo, chunk: Chunk, records: list[Record], job_id: str
    ) -> Iterator[_Found]:
        candidates = set(_DEVICE_SEARCH.indexes(chunk.data, records))
        if log.kind is Kind.TPU:
            candidates.update(at for at, each in enumerate(records) if each.fields.severity > WARN)
        for record in (records[index] for index in sorted(candidates)):
            report = _Report(log, chunk.position(record.offset), record.time)
            if (failure := _device_failure(log, record)) and self._is_news(job_id, failure, report):
                yield record, failure.event, {Attr.REASON: failure.reason}

    def _is_news(self, job_id: str, failure: Failure, report: _Report) -> bool:
        earlier = self._reports[job_id, failure.kind] = self._reports.pop(
            (job_id, failure.kind), []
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
    fields = record.fields.adding({key: value for key, value in facts.items() if value != ""})
    severity = fields.severity if event in _GOOD_NEWS else max(fields.severity, ERROR)
    record.fields = replace(fields, event=event, severity=severity)
    return record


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


def _device_failure(log: LogInfo, record: Record) -> Failure | None:
    # The raylet's notice of a retry quotes the failure, and an INFO line only talks about one.
    if record.body.startswith(b"(raylet") or 0 < record.fields.severity <= INFO:
        return None
    text = record.body.decode()
    from_cpp = log.kind is Kind.TPU or str(record.fields.attributes.get(Attr.CODE_FILE)).endswith(
        ".cc"
    )
    for words in () if from_cpp or failures.ABOUT_TPU.search(text) else failures.EVERYDAY_WORDS:
        text = text.replace(words, "")
    if failure := next((each for each in DEVICE_FAILURES.values() if each.fits(text)), None):
        return failure
    is_fatal = record.fields.severity == FATAL or failures.FATAL_SIGNAL.match(text)
    return failures.TPU_CRASH if log.kind is Kind.TPU and is_fatal else None
