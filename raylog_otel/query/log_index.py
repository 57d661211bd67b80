"""Which logs of a folder can hold a query's records, and by which words to find them there.

All of it errs on the side of reading too much, since each record is checked against the query.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import NamedTuple

from raylog_otel import schema
from raylog_otel.attribute import owners, setups
from raylog_otel.attribute.owners import Owner
from raylog_otel.diagnose.table import DEVICE_EVENTS, FailureTable
from raylog_otel.knowledge import files, libraries, messages
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.node.identity import SessionNodes
from raylog_otel.parse.state import ParserState
from raylog_otel.pipeline import Pipeline
from raylog_otel.query.store import PLACEMENT_FIELDS, Match, Query
from raylog_otel.records import FATAL
from raylog_otel.schema import Attr, Event, Source, Tag

Words = frozenset[bytes]
"""A wanted record has one of these in its lines. If there are none, any line may be wanted."""

ANY: Words = frozenset()
WAIT_WORDS: Words = frozenset((*messages.WAIT_LITERALS, messages.START_TIMEOUT_WORDS.encode()))
IDS = (Tag.JOB_ID, Tag.SUBMISSION_ID)

_IN_EVENT_FILES = {
    Event.JOB_STARTED: frozenset([b"Started a ray job"]),
    Event.JOB_FINISHED: frozenset([b"Completed a ray job"]),
    Event.JOB_FAILED: frozenset([b"Completed a ray job"]),
    Event.WORKER_CRASH: frozenset([b"A worker died"]),
    Event.NODE_DEAD: frozenset([b"marked dead"]),
}
_OF_WAITS = {Event.JOB_WAITING: WAIT_WORDS, Event.JOB_STILL_WAITING: WAIT_WORDS}
_OF_AGENT = {
    Event.ENV_READY: frozenset([b"Successfully created"]),
    Event.ENV_FAILED: frozenset([b"creation failed"]),
}
_OF_RAYLET = {**_OF_WAITS, Event.OOM_KILL: frozenset([b"Killing "])}
_OF_DASHBOARD = {Event.JOB_FAILED: WAIT_WORDS}
_BY_KIND = {Kind.EVENTS: _IN_EVENT_FILES, Kind.AGENT: _OF_AGENT, Kind.RAYLET: _OF_RAYLET}
_PLACED_EVENTS = {*_IN_EVENT_FILES, *_OF_AGENT, *_OF_RAYLET, *DEVICE_EVENTS.values()}
_IN_NO_FILE = {
    *(Event.NODE_STARTING, Event.NODE_STARTED, Event.NODE_START_FAILED, Event.NODE_STOPPED),
    *(Event.HEARTBEAT, Event.DATA_LOST, Event.KERNEL_OOM_KILL),
    *(Event.POD_EVENT, Event.CONTAINER_EXIT),
}
_OTHER_EVENTS = {*schema.names(Event)} - _PLACED_EVENTS - _IN_NO_FILE
_FATAL_WORDS = frozenset((b" F ", b" C ", b'"F"', b'"C"', b"FATAL", b"CRITICAL", b"Fatal"))
_WITH_DEVICES = (Kind.WORKER, Kind.DRIVER, Kind.TPU, Kind.SERVE, Kind.TRAIN)
_OF_A_PROCESS = (Kind.WORKER, Kind.CORE, Kind.TRAIN, Kind.DRIVER, Kind.SUPERVISOR, Kind.TPU)
_OF_RAY = (Kind.RAYLET, Kind.SYSTEM, Kind.EVENTS, Kind.AGENT, Kind.SETUP)  # No rows of failures.
_NAMING_IDS = (Kind.RAYLET, Kind.SYSTEM, Kind.EVENTS, Kind.DATA)
_OF_NODES = {*PLACEMENT_FIELDS, Tag.TPU_WORKER_ID} - {*IDS, Tag.JOB_NAME, Tag.JOB_OWNER}
_AS_WRITTEN = re.compile(r"[ !#-.0-Z^-z|~]+")  # JSON escapes none of these, and masking adds none.
_OF_THE_JOB_TABLE = (Tag.JOB_NAME, Tag.JOB_OWNER, Attr.ENTRYPOINT)
_NO_NAME = "no job has this"
_MOST_WORDS = 200
_NAME = attrgetter("name")


class Clues(NamedTuple):
    """What shows that a part of a log holds none of a query's records."""

    words: tuple[Words, ...] = ()  # A record has one of each.
    times: tuple[int, ...] | None = None  # It is at one of these, in their order.


class LogGroup(NamedTuple):
    """What some logs have in common."""

    kind: Kind
    source: str
    events: tuple[str, ...]  # That they can hold.
    ids: tuple[str, str] | None  # The job and the submission, if all lines have the same.


class LogIndex:
    """Made from the names of a folder's logs and its evidence, which must be complete."""

    def __init__(
        self, logs: Iterable[LogInfo], pipeline: Pipeline, nodes: SessionNodes, table: FailureTable
    ) -> None:
        self._index, self._nodes = pipeline.index, nodes
        self._ids_with = lru_cache(lambda *wanted: set(pipeline.jobs.ids_with(*wanted)))
        self.device_words = _device_words(table)
        self._of_devices = dict.fromkeys(DEVICE_EVENTS.values(), self.device_words)
        self._of_nodes = {
            field: {str(node.resource.get(field, "")) for node in nodes.all} for field in _OF_NODES
        }
        self._session_start = min(node.started_ns for node in nodes.all)
        self._owners: dict[tuple[str, ...], Owner] = {}
        self._logs = sorted(logs, key=_NAME)
        self.group_of: dict[str, LogGroup] = {}
        self._groups: dict[LogGroup, list[LogInfo]] = defaultdict(list)
        for log in self._logs:
            group = LogGroup(log.kind, log.source, tuple(self._events(log)), self._ids(log))
            self.group_of[log.key] = group
            self._groups[group].append(log)
        self._by_kind: dict[tuple[Kind, str, tuple[str, ...]], list[LogGroup]] = defaultdict(list)
        self._by_id: dict[tuple[str, str], list[LogGroup]] = defaultdict(list)
        self._shared = [group for group in self._groups if group.ids is None]
        for group in self._groups:
            self._by_kind[group[:3]].append(group)
            for key in zip(IDS, group.ids or (), strict=False):
                self._by_id[key].append(group)

    def logs_for(self, query: Query) -> list[LogInfo]:
        if not _may_fit(query, self._of_nodes):
            return []
        kinds = {kind for kind in self._by_kind if _may_fit(query, _possible(*kind))}
        by_name = [clause for clause in query.clauses if _is_on(clause, Attr.FILE)]
        if ids := named_ids(query):
            groups = {*self._shared, *(group for key in ids for group in self._by_id.get(key, ()))}
        elif by_name:
            groups = {self.group_of[log.key] for match in by_name[0] for log in self._named(match)}
        else:
            groups = {group for kind in kinds for group in self._by_kind[kind]}
        return [
            log
            for group in groups
            if group[:3] in kinds and _may_fit(query, self._possible_ids(group))
            for log in self._groups[group]
            if all(any(m.fits({Attr.FILE: log.name}) for m in clause) for clause in by_name)
        ]

    def logs_of_job(self, job_id: str) -> list[LogInfo]:
        """With those that may be any job's."""
        groups = (*self._shared, *self._by_id.get((Tag.JOB_ID, job_id), ()))
        return [log for group in groups for log in self._groups[group]]

    def clues(self, log: LogInfo, query: Query) -> Clues:
        words = [self._of_clause(log, clause) for clause in query.clauses]
        if _AS_WRITTEN.fullmatch(query.text):
            words.append(frozenset([query.text.encode()]))
        if log.kind is Kind.RAYLET and query.min_severity >= FATAL:
            words.append(_FATAL_WORDS)
        times = None
        if (ids := named_ids(query)) and self.group_of[log.key].ids is None:
            if log.kind in _NAMING_IDS:
                words.insert(0, self._words_of_owner(log, {name for _, name in ids}))
            elif log.kind is Kind.AGENT:
                times = tuple(sorted(at for key in ids for at in self._install_times.get(key, ())))
        return Clues(tuple(filter(None, words)), times)

    def _named(self, match: Match) -> Iterator[LogInfo]:
        for name in match.values:
            last = name + "\U0010ffff" * match.prefix
            start = bisect_left(self._logs, name, key=_NAME)
            yield from self._logs[start : bisect_right(self._logs, last, start, key=_NAME)]

    def _events(self, log: LogInfo) -> Mapping[str, Words]:
        if log.kind in _WITH_DEVICES:
            # Any fatal line of libtpu's is a crash.
            return (
                dict.fromkeys(self._of_devices, ANY) if log.kind is Kind.TPU else self._of_devices
            )
        if log.key in files.AUTOSCALER_LOGS:
            return _OF_WAITS
        if log.key.startswith("dashboard"):
            return _OF_DASHBOARD
        return _BY_KIND.get(log.kind, {})

    def _ids(self, log: LogInfo) -> tuple[str, str] | None:
        index = self._index
        if log.kind is Kind.CUSTOM:
            return "", ""
        if log.kind is Kind.SETUP and index.jobs.is_users(log.job_id):
            return owners.of_job(log.job_id, index)[:2]
        if log.kind not in _OF_A_PROCESS and not log.key.startswith(libraries.REPLICA_LOG):
            return None
        worker = index.workers.get(log.worker_id)
        if log.kind is Kind.WORKER and not (worker and worker.job_id):
            return None  # Its marker may come later.
        if submission_id := log.submission_id or (worker and worker.submission_id):
            alike = Tag.SUBMISSION_ID, submission_id
        elif worker and not owners.is_of_serve(worker):
            alike = Tag.JOB_ID, log.job_id or worker.job_id
        else:
            alike = Attr.FILE, log.key
        if (owner := self._owners.get(alike)) is None:
            owner = owners.of_log(log, ParserState(), index, self._session_start)
            self._owners[alike] = owner
        # The controller's lines may name a replica's job where this folder does not.
        is_replica = owner.application or owner.replica
        return None if is_replica and not owner.job_id else owner[:2]

    def _possible_ids(self, group: LogGroup) -> dict[str, Collection[str]]:
        if group.ids is None:
            return {}
        applications = self._index.applications
        # Ray's notices to a driver are nobody's, and so is some of the work under Serve's job id.
        none = (
            [""] if group.kind is Kind.DRIVER or applications.by_name or applications.hosts else []
        )
        return {field: [name, *none] for field, name in zip(IDS, group.ids, strict=True)}

    def _of_clause(self, log: LogInfo, clause: tuple[Match, ...]) -> Words:
        values = {value for match in clause for value in match.values}
        if _is_on(clause, Attr.EVENT) and values <= _PLACED_EVENTS | _IN_NO_FILE:
            some = [words for event, words in self._events(log).items() if event in values]
            return frozenset().union(*some) if all(some) else ANY
        is_exact = "" not in values and not any(match.prefix for match in clause)
        if log.key == files.JOB_EVENTS and is_exact and _is_on(clause, Attr.STATUS):
            return frozenset(value.encode() for value in values)
        if log.key == files.JOB_EVENTS and is_exact and _is_on(clause, *_OF_THE_JOB_TABLE):
            found = (
                self._ids_with(match.field, value) for match in clause for value in match.values
            )
            return self._words_of_owner(log, set().union(*found) or {_NO_NAME})
        is_of_waits = _is_on(clause, Attr.FAILURE_KIND) and values == {"waiting."}
        return WAIT_WORDS if is_of_waits and log.kind in _OF_RAY else ANY

    def _words_of_owner(self, log: LogInfo, names: set[str]) -> Words:
        """A line of Ray's names a job, one of its workers or datasets, or tells of a wait."""
        index = self._index
        if len(names) > _MOST_WORDS:
            return ANY
        names = names | {job_id for name in names for job_id in index.jobs.drivers_of(name)}
        names |= set(filter(None, map(index.jobs.submission_of, names)))
        if log.has_job_events:
            is_plain = all(map(_AS_WRITTEN.fullmatch, names))
            return frozenset(f'"{name}"'.encode() for name in names) if is_plain else ANY
        names |= {key.decode() for key, name in index.datasets.items() if name in names}
        names |= {key for name in names for key in self._workers.get(name, ())}
        names |= index.serve_workers.keys()
        is_plain = len(names) <= _MOST_WORDS and all(map(_AS_WRITTEN.fullmatch, names))
        return WAIT_WORDS | {name.encode() for name in names} if is_plain else ANY

    @cached_property
    def _workers(self) -> dict[str, list[str]]:
        """Their ids, by the submission that each supervises or else by its job."""
        workers = defaultdict(list)
        for worker_id, worker in self._index.workers.items():
            workers[worker.submission_id or worker.job_id].append(worker_id)
        return workers

    @cached_property
    def _install_times(self) -> dict[tuple[str, str], list[int]]:
        """Of the agent's lines, which name no job."""
        times, index = defaultdict(list), self._index
        owner_of = lru_cache(None)(lambda install: setups.of_install(install, index, self._nodes))
        for (_, _, time), (install, _) in index.installs.lines.items():
            for key in _keys(owner_of(install)):
                times[key].append(time)
        return times


def named_ids(query: Query) -> list[tuple[str, str]]:
    """The tags and ids of which each of the query's records has one. Empty if it names none."""
    for clause in query.clauses:
        if _is_on(clause, *IDS) and not any(m.prefix or "" in m.values for m in clause):
            return [(match.field, value) for match in clause for value in match.values]
    return []


def may_want_process_events(query: Query) -> bool:
    """Whether it may want lines of the event files of single processes, which are no events."""
    possible = _possible(Kind.SYSTEM, Source.EVENT, ())
    values = (value for clause in query.clauses for match in clause for value in match.values)
    names = [*files.PROCESS_EVENTS, *(e for e in values if e.startswith(files.PROCESS_EVENTS))]
    return _may_fit(query, {**possible, Attr.FAILURE_KIND: [""], Attr.FILE: names})


def _keys(owner: Owner) -> list[tuple[str, str]]:
    return [key for key in zip(IDS, owner[:2], strict=True) if key[1]]


def _is_on(clause: tuple[Match, ...], *fields: str) -> bool:
    return bool(clause) and all(match.field in fields for match in clause)


def _possible(kind: Kind, source: str, events: tuple[str, ...]) -> dict[str, Collection[str]]:
    """An event that this module does not know of may be in any log."""
    possible: dict[str, Collection[str]] = {
        Attr.SOURCE: [source],
        Attr.EVENT: ["", *events, *_OTHER_EVENTS],
    }
    if kind not in (Kind.SETUP, Kind.AGENT, Kind.EVENTS):
        possible[Attr.ENV_HASH] = [""]
    if Event.JOB_FAILED not in events:
        possible[Attr.FAILURE_FINGERPRINT] = [""]
    return possible


def _may_fit(query: Query, possible: Mapping[str, Collection[str]]) -> bool:
    """Whether a record could fit, given all the values that some of its fields can have."""
    return all(
        any(
            match.field not in possible
            or any(match.fits({match.field: value}) for value in possible[match.field])
            for match in clause
        )
        for clause in query.clauses
    )


@lru_cache(maxsize=4)
def _device_words(table: FailureTable) -> Words:
    return frozenset(each.encode() for row in table.rows if row.reason for each in row.patterns)
