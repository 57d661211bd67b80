"""Pass one session folder through the emitter's own stages, and leave no trace in it."""

import time
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from raylog_otel.config import Settings
from raylog_otel.knowledge import exec_jobs, files, libraries
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.node import sessions, state
from raylog_otel.node.finder import NodeFinder
from raylog_otel.node.node_files import zone_of
from raylog_otel.pipeline import Pipeline
from raylog_otel.query.log_index import WAIT_WORDS, Clues, LogIndex, Words, may_want_process_events
from raylog_otel.query.log_parser import LogParser
from raylog_otel.query.record_filter import as_fields
from raylog_otel.query.store import Query
from raylog_otel.query.stored_log import Kept, Moved, Place, StoredLog, search_for
from raylog_otel.records import CHUNK_BYTES, SECOND, Batch, Chunk, Mark
from raylog_otel.rules import failure_table
from raylog_otel.schema import Attr, Event, Source, Tag
from raylog_otel.tail import disk
from raylog_otel.tail.discovery import Discovery
from raylog_otel.tail.files import Log
from raylog_otel.tail.reading import Descriptors
from raylog_otel.tail.tailer import Tailer

WantedSince = Callable[[int, dict[str, str]], int]
"""For a query's number and some fields, the time before which it takes no more records."""

# What the events that get a diagnosis look like without it.
_FAILURE_EVENTS = [
    {
        Attr.SOURCE: Source.EVENT,
        Attr.EVENT: Event.JOB_FAILED,
        Attr.FILE: name,
        Attr.FAILURE_KIND: "",
    }
    for name in (files.describe(files.JOB_EVENTS).name, exec_jobs.events_log(""))
]
_SETTLED_S = 5.0  # A log that has been quiet for this long has nothing left to wait for.
# A failure is an event in the first file that shows it, and should be so where it happened.
_READ_ORDER = {Kind.TPU: 0, Kind.WORKER: 1, Kind.TRAIN: 1}
_SLACK = 3 * SECOND  # Between a line's time, and its file's or that of the lines around it.
_MOST_CLUES = 16  # To search a short log for. With more it is parsed.
_MOST_LISTINGS = 3


class FolderReader:
    """What the two ways of reading a folder share."""

    def __init__(self, session_dir: Path, settings: Settings, *, live: bool) -> None:
        zone = zone_of(session_dir)
        self.share_read = 0.0  # Of the logs that the present call of `batches` reads.
        self.file_ends: dict[tuple[str, str], Mark] = {}
        self._finder = NodeFinder(session_dir, settings, zone=zone)
        nodes = self._finder.nodes
        tpu_dir = sessions.tpu_dir(session_dir, settings, self._finder.raylet(nodes.own.node_id))
        self.lacks_tpu_logs = not tpu_dir and Tag.TPU_WORKER_ID in nodes.own.resource
        settings = replace(settings, once=True)  # So the stages save nothing in the state folder.
        self._pipeline = Pipeline(session_dir, tpu_dir, settings, nodes, live=live, zone=zone)

    @property
    def node_ids(self) -> set[str]:
        return {node.node_id for node in self._finder.nodes.all}

    @property
    def session(self) -> str:
        return str(self._finder.nodes.own.resource.get(Tag.SESSION, ""))

    def drivers(self) -> Iterator[tuple[str, str]]:
        """Each job id that the evidence pairs with a submission id."""
        index = self._pipeline.index
        return ((job, name) for name in index.submissions for job in index.jobs.drivers_of(name))

    def _prepare(self, queries: Iterable[Query]) -> None:
        """Failed jobs are diagnosed for their events only if some query would show the result."""
        self._pipeline.diagnoses_failures = any(
            query.needs_diagnoses and any(map(query.may_fit, _FAILURE_EVENTS)) for query in queries
        )

    def _usage_batches(self, queries: Iterable[Query], read: set[object]) -> Iterator[Batch]:
        """The kernel kills and heartbeats that the emitters saved, if asked for by name."""
        matches = (match for query in queries for clause in query.clauses for match in clause)
        named = {name for match in matches if match.field == Attr.EVENT for name in match.values}
        if named.isdisjoint(state.USAGE_EVENTS):
            return
        for node_id in (saved.node.node_id for saved in state.saved_nodes(self._finder.state)):
            usage = state.saved_usage(self._finder.state.node(node_id))
            records = [
                record
                for record in usage.records
                if record.fields.event in named and (node_id, record.time) not in read
            ]
            read.update((node_id, record.time) for record in records)
            yield Batch(usage.resource, {Attr.SOURCE: Source.EMITTER}, records)


class FolderSnapshot(FolderReader):
    """Lists the files and reads the evidence once, and then parses only what queries may want."""

    def __init__(self, session_dir: Path, settings: Settings) -> None:
        super().__init__(session_dir, settings, live=False)
        self.unreadable: dict[str, str] = {}
        self._table = failure_table(settings.rules)
        self._places: dict[str, list[Place]] = {}
        self._logs: dict[str, LogInfo] = {}
        self._process_events: list[Place] = []  # Not looked at until a query may want them.
        self._kept = Kept({}, {})
        self._in_order: set[object] = set()  # The waits, and the jobs whose devices' errors are.
        self._list()
        self._pipeline.read_evidence()
        self.index = self._index_logs()
        nodes = self._finder.nodes
        first, *others = (as_fields(node.resource).items() for node in nodes.all)
        self._of_all_nodes = dict(set(first).intersection(*others))
        self.is_one_node = not nodes.others

    def __len__(self) -> int:
        return len(self._places)

    def batches(self, queries: Sequence[Query], wanted_since: WantedSince) -> Iterator[Batch]:
        """Those of all records that the queries take, and some others."""
        self._prepare(queries)
        if self._process_events and any(map(may_want_process_events, queries)):
            self._add_process_events()
        numbers: dict[LogInfo, list[int]] = defaultdict(list)
        for number, query in enumerate(queries):
            for log in self.index.logs_for(query):
                numbers[log].append(number)
        for count, log in enumerate(sorted(numbers, key=_read_order)):
            self.share_read = count / len(numbers)
            fields = {**self._of_all_nodes, Attr.FILE: log.name}
            since = {number: partial(wanted_since, number, fields) for number in numbers[log]}
            with self._open(log) as stored:
                yield from self._wanted(stored, [(queries[n], since[n]) for n in since])
        yield from self._usage_batches(queries, set())

    def all_batches(self, log: LogInfo) -> Iterator[Batch]:
        with self._open(log) as stored:
            yield from self._parse(self._parser(stored), stored, stored.sections)

    def _wanted(
        self, stored: StoredLog, wanted: list[tuple[Query, Callable[[], int]]]
    ) -> Iterator[Batch]:
        wanted = [(query, since) for query, since in wanted if since() <= stored.mtime + _SLACK]
        if not wanted:
            return
        parser = self._parser(stored)
        if len(stored.sections) == 1 and len(wanted) > _MOST_CLUES:
            yield from self._parse(parser, stored, stored.sections)
            return
        clues = [(self.index.clues(stored.log, query), query, since) for query, since in wanted]
        sections = _Sections(stored, clues)
        if not self._can_skip(stored.log) or not all(q.last or q.since for q, _ in wanted):
            yield from self._parse(parser, stored, filter(sections.is_wanted, stored.sections))
            return
        # From the end, in ever longer stretches, until one begins before all that is wanted.
        end, length, newest = len(stored.sections), 1, stored.mtime + _SLACK
        while end and any(since() <= newest for _, since in wanted):
            some = filter(sections.is_wanted, range(max(end - length, 0), end))
            for number, batches in enumerate(parser.batches(some)):
                yield from self._noted(batches, parser, stored)
                if number == 0 and batches:
                    newest = max(each.time for batch in batches for each in batch.records)
            end, length = max(end - length, 0), length * 2

    def _parse(
        self, parser: LogParser, stored: StoredLog, sections: Iterable[int]
    ) -> Iterator[Batch]:
        for batches in parser.batches(sections):
            yield from self._noted(batches, parser, stored)

    def _noted(self, batches: list[Batch], parser: LogParser, stored: StoredLog) -> list[Batch]:
        if batches and parser.end:
            node_id = str(batches[-1].resource.get(Tag.NODE_ID, ""))
            self.file_ends[node_id, stored.log.key] = parser.end
        return batches

    def _parser(self, stored: StoredLog) -> LogParser:
        prepare = partial(self._find_events_in_order, stored.log)
        return LogParser(
            stored, self._pipeline, can_skip=self._can_skip(stored.log), prepare=prepare
        )

    def _can_skip(self, log: LogInfo) -> bool:
        """Not where a line is understood by one that may be any distance before it."""
        index = self._pipeline.index
        if log.kind is Kind.DRIVER:
            return not index.submission(log.submission_id).executions
        if log.kind in (Kind.WORKER, Kind.TRAIN):
            return not libraries.train_app_log(log, index.worker(log.worker_id).name or "")
        is_replicas = log.key.startswith(libraries.REPLICA_LOG)
        return is_replicas or log.kind not in (Kind.SERVE, Kind.SETUP, Kind.DATA)

    def _find_events_in_order(self, log: LogInfo, chunk: Chunk) -> None:
        """Of the lines on one wait or one device's error, the first that is parsed is the event.

        So before any of them is parsed out of turn, all are, in the order of a full read.
        """
        index, group = self.index, self.index.group_of[log.key]
        event = next((e for e in (Event.JOB_WAITING, Event.GPU_ERROR) if e in group.events), None)
        job_id = group.ids[0] if group.ids else ""
        if not event or (event, job_id) in self._in_order:
            return
        words = WAIT_WORDS if event == Event.JOB_WAITING else index.device_words
        if log.kind is not Kind.TPU and not search_for(words).is_in(chunk.data):
            return
        self._in_order.add((event, job_id))
        query = Query().where(Attr.EVENT, event)
        for each in sorted(index.logs_of_job(job_id), key=_read_order):
            if event in index.group_of[each.key].events:
                with self._open(each) as stored:
                    deque(self._wanted(stored, [(query, lambda: 0)]), maxlen=0)

    @contextmanager
    def _open(self, log: LogInfo) -> Iterator[StoredLog]:
        """One that cannot be read is empty, and is noted."""
        try:
            stored = self._find(log)
        except OSError as error:
            self._note_unreadable(log, error)
            stored = StoredLog(log, (), self._pipeline, self._kept)
        with closing(stored):
            try:
                yield stored
            except OSError as error:
                self._note_unreadable(log, error)

    def _find(self, log: LogInfo) -> StoredLog:
        for _ in range(_MOST_LISTINGS):
            with suppress(Moved):
                return StoredLog(log, self._places.get(log.key, ()), self._pipeline, self._kept)
            self._list()
        raise OSError(0, "it keeps changing")

    def _note_unreadable(self, log: LogInfo, error: OSError) -> None:
        self.unreadable[error.filename or log.key] = f"cannot be read: {error.strerror}"

    def _list(self) -> None:
        discovery = Discovery(self._pipeline.folders, None, None)
        found = discovery.full_scan(time.monotonic())
        self.unreadable |= discovery.unreadable | _not_read(discovery.skipped)
        self._places, self._process_events = defaultdict(list), []
        # A supervisor's own log says all that the head of its worker's would.
        for path, inode in sorted(discovery.files(), key=lambda each: "/jobs/" not in each[0]):
            if not (root := found.get(path)):
                continue
            place, name = Place(root.as_given(path), 0, inode), path.rpartition("/")[2]
            if name.startswith(files.PROCESS_EVENTS):
                self._process_events.append(place)
            else:
                self._add(place, found)

    def _add(self, place: Place, paths: Container[str] = ()) -> None:
        if part := self._pipeline.identify(place.path):
            # Without the file that it would be a part of, its number may be a rank's.
            is_own_log = part.log.startswith("/") and part.log not in paths
            key, age = (place.path, 0) if is_own_log else part
            self._places[key].append(Place(place.path, age, place.inode))
            self._logs[key] = files.describe(key)

    def _add_process_events(self) -> None:
        known = len(self._logs)
        while self._process_events:
            with suppress(OSError):
                if disk.lstat((place := self._process_events.pop()).path).st_size:
                    self._add(place)
        if len(self._logs) > known:
            self.index = self._index_logs()

    def _index_logs(self) -> LogIndex:
        return LogIndex(self._logs.values(), self._pipeline, self._finder.nodes, self._table)


class _Sections:
    """Which sections of a log some queries may still want."""

    def __init__(
        self, stored: StoredLog, wanted: list[tuple[Clues, Query, Callable[[], int]]]
    ) -> None:
        self._stored, self._wanted = stored, wanted

    def is_wanted(self, section: int) -> bool:
        stored = self._stored
        if not stored.has_own_lines(section):
            return False
        first, last = stored.times(section)
        first, last = first - _SLACK, last + _SLACK
        held: dict[tuple[Words, ...], bool] = {}

        def holds(words: tuple[Words, ...]) -> bool:
            if words not in held:
                held[words] = stored.holds(section, words)
            return held[words]

        return any(
            since() <= last
            and first <= (query.until or first)
            and (clues.times is None or _any_between(clues.times, first, last))
            and holds(clues.words)
            for clues, query, since in self._wanted
        )


def _any_between(times: Sequence[int], first: int, last: int) -> bool:
    return bisect_left(times, first) < bisect_left(times, last)


class FolderFollower(FolderReader):
    """Reads all that is written, as an emitter does."""

    def __init__(self, session_dir: Path, settings: Settings, descriptors: Descriptors) -> None:
        super().__init__(session_dir, settings, live=True)
        self._unread: set[Log] = set()
        self._usage_read: set[object] = set()
        pipeline = self._pipeline
        self._tailer = Tailer(pipeline.folders, pipeline.identify, None, descriptors, wake=None)

    @property
    def unreadable(self) -> dict[str, str]:
        return self._tailer.unreadable | _not_read(self._tailer.skipped)

    def batches(self, queries: Sequence[Query], wanted_since: WantedSince) -> Iterator[Batch]:
        """Those of all that was written since the last call, whether it is wanted or not."""
        self._prepare(queries)
        now = time.monotonic()
        if self._finder.refresh():
            self._pipeline.set_nodes(self._finder.nodes)
        self._unread.update(self._tailer.refresh(now))
        self._pipeline.poll_gcs(now)
        yield from self._read_all(now)
        # A file that was rotated under the reader is found again by another look.
        for _ in range(_MOST_LISTINGS):
            if self._tailer.unsettled:
                self._unread.update(self._tailer.refresh(now, thorough=True))
                yield from self._read_all(now)
        yield from self._usage_batches(queries, self._usage_read)

    def close(self) -> None:
        self._tailer.close()

    def _read_all(self, now: float) -> Iterator[Batch]:
        in_order = sorted(self._unread, key=lambda log: _read_order(files.describe(log.name)))
        for count, log in enumerate(in_order):
            self.share_read = count / len(in_order)
            yield from self._read(log, now)
        self._unread = {log for log in self._unread if log.unread}

    def _read(self, log: Log, now: float) -> Iterator[Batch]:
        while reading := self._tailer.read(log, CHUNK_BYTES):
            quiet_s = self._tailer.quiet_s(log, now)
            chunk = Chunk(
                log.name,
                reading.data,
                reading.pieces[0][0].offset,
                reading.marks,
                reading.parser_state,
                reading.restarts,
                more=reading.more,
                final=reading.sealed or quiet_s > _SETTLED_S,
                quiet_s=quiet_s,
            )
            step = self._pipeline.process(chunk, now)
            if not step.consumed:
                return
            self._tailer.acknowledge(
                self._tailer.consume(reading, step.consumed, step.parser_state)
            )
            yield from step.batches


def _not_read(skipped: dict[str, str]) -> dict[str, str]:
    """Less Ray's link to libtpu's folder, which is read by its own name."""
    return {path: f"is {what}" for path, what in skipped.items() if not path.endswith("/tpu_logs")}


def _read_order(log: LogInfo) -> tuple[int, str]:
    return _READ_ORDER.get(log.kind, len(_READ_ORDER)), log.key
