"""The records of session folders: this node's, or copies of several nodes'."""

import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from itertools import chain, starmap
from pathlib import Path

from raylog_otel.config import Settings
from raylog_otel.knowledge import exec_jobs, files, messages
from raylog_otel.node import exec_folders, sessions, state
from raylog_otel.node.finder import NodeFinder
from raylog_otel.node.node_files import zone_of
from raylog_otel.pipeline import Pipeline
from raylog_otel.query.record_filter import RecordFilter, as_fields
from raylog_otel.query.store import PLACEMENT_FIELDS, WORK_SOURCES, Query, StoreError
from raylog_otel.records import CHUNK_BYTES, Batch, Chunk, Entry, Mark, Record
from raylog_otel.schema import Attr, Event, Source, Tag
from raylog_otel.tail.files import Log
from raylog_otel.tail.reading import Descriptors
from raylog_otel.tail.tailer import Tailer

_LINE_END_BYTES = 2
_FOLLOW_PAUSE_S = 0.1
_HOW_TO_ADD = "add --session-dir for each node, or read the backend with --from URL"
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
_READ_ORDER = {files.Kind.TPU: 0, files.Kind.WORKER: 1, files.Kind.TRAIN: 1}


class FolderReader:
    """Passes one session folder through the emitter's own stages, and leaves no trace in it."""

    def __init__(
        self, session_dir: Path, settings: Settings, descriptors: Descriptors, *, live: bool
    ) -> None:
        self._live, zone = live, zone_of(session_dir)
        self._unread: set[Log] = set()
        self.share_read = 0.0  # Of the logs that the present call of `batches` reads.
        self.file_ends: dict[tuple[str, str], Mark] = {}
        self._usage_read: set[tuple[str, int]] = set()
        self._finder = NodeFinder(session_dir, settings, zone=zone)
        nodes = self._finder.nodes
        tpu_dir = sessions.tpu_dir(session_dir, settings, self._finder.raylet(nodes.own.node_id))
        settings = replace(settings, once=True)  # So the stages save nothing in the state folder.
        self._pipeline = Pipeline(session_dir, tpu_dir, settings, nodes, live=live, zone=zone)
        self._tailer = Tailer(
            self._pipeline.folders,
            self._pipeline.identify,
            None,
            descriptors,
            wake=None,
        )

    @property
    def node_ids(self) -> set[str]:
        nodes = self._finder.nodes
        return {node.node_id for node in nodes.all}

    @property
    def unreadable(self) -> dict[str, str]:
        return self._tailer.unreadable

    def prepare(self, queries: Sequence[Query]) -> None:
        """Failed jobs are diagnosed for their events only if some query would show the result."""
        self._pipeline.diagnoses_failures = any(
            query.needs_diagnoses and any(map(query.may_fit, _FAILURE_EVENTS)) for query in queries
        )

    def batches(self, left_out: Container[str] = ()) -> Iterator[Batch]:
        """Those of all that was written since the last call, but for the logs `left_out`."""
        now = time.monotonic()
        if self._live and self._finder.refresh():
            self._pipeline.set_nodes(self._finder.nodes)
        self._unread.update(log for log in self._tailer.refresh(now) if log.name not in left_out)
        self._pipeline.poll_gcs(now)
        yield from self._read_all(now)
        # A file that was rotated under the reader is found again by another look.
        for _ in range(3):
            if self._tailer.unsettled:
                self._unread.update(self._tailer.refresh(now, thorough=True))
                yield from self._read_all(now)

    def usage_batches(self, queries: Sequence[Query]) -> Iterator[Batch]:
        """The new kernel kills and heartbeats that the emitters saved, if asked for by name."""
        matches = (match for query in queries for clause in query.clauses for match in clause)
        named = {name for match in matches if match.field == Attr.EVENT for name in match.values}
        if named.isdisjoint(state.USAGE_EVENTS):
            return
        for node_id in (saved.node.node_id for saved in state.saved_nodes(self._finder.state)):
            usage = state.saved_usage(self._finder.state.node(node_id))
            records = [
                record
                for record in usage.records
                if record.fields.event in named and (node_id, record.time) not in self._usage_read
            ]
            self._usage_read.update((node_id, record.time) for record in records)
            yield Batch(usage.resource, {Attr.SOURCE: Source.EMITTER}, records)

    def close(self) -> None:
        self._tailer.close()

    def _read_all(self, now: float) -> Iterator[Batch]:
        for count, log in enumerate(sorted(self._unread, key=_read_order)):
            self.share_read = count / len(self._unread)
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
                final=reading.sealed or not self._live or quiet_s > _SETTLED_S,
                quiet_s=quiet_s,
            )
            chunk = self._pipeline.file_times.mend(chunk)
            step = self._pipeline.process(chunk, now)
            for batch in step.batches[-1:]:
                end = Mark(
                    chunk.position(len(chunk.data)), 0 if chunk.copied else chunk.marks[-1].time
                )
                self.file_ends[str(batch.resource.get(Tag.NODE_ID, "")), log.name] = end
            if not step.consumed:
                return
            self._tailer.acknowledge(
                self._tailer.consume(reading, step.consumed, step.parser_state)
            )
            yield from step.batches


def _read_order(log: Log) -> tuple[int, str]:
    return _READ_ORDER.get(files.describe(log.name).kind, len(_READ_ORDER)), log.name


class Folders:
    """A `Store` over session folders. Each read is a pass that keeps only what was asked for."""

    def __init__(
        self, folders: Sequence[Settings], show_progress: Callable[[float], None] = lambda _: None
    ) -> None:
        """`show_progress` gets the share of a pass that is done, and 1 at its end."""
        self._show_progress, self._descriptors = show_progress, Descriptors()
        self._folders = {sessions.locate(settings): settings for settings in folders}
        self._ids = _JobIdIndex()
        self._placements: dict[tuple[str, ...], tuple[int, int]] = {}  # Their first and last times.
        self._workers: dict[str, set[tuple[str, ...]]] = defaultdict(set)  # Tags, by log.
        self._registered: set[str] = set()
        self._node_ids: set[str] = set()
        self._unreadable: dict[str, str] = {}
        self._file_ends: dict[tuple[str, str], Mark] = {}  # By node and name.

    def read(self, queries: Sequence[Query]) -> Iterator[Entry]:
        with closing(self._one_at_a_time()) as readers:
            yield from self._pass(readers, queries, self._logs_of_other_jobs(queries))

    def follow(self, queries: Sequence[Query]) -> Iterator[Iterator[Entry]]:
        with ExitStack() as stack:
            readers = [
                stack.enter_context(closing(FolderReader(*each, self._descriptors, live=True)))
                for each in self._folders.items()
            ]
            yield self._pass(readers, queries)
            from_now_on = [replace(query, last=None) for query in queries]
            while True:
                time.sleep(_FOLLOW_PAUSE_S)
                yield self._pass(readers, from_now_on)

    def placements(self, query: Query) -> list[Entry]:
        """As of the last `read`."""
        seen = (
            dict(zip(PLACEMENT_FIELDS, row, strict=True))
            for row, (first, last) in sorted(self._placements.items())
            if query.since <= last and first < (query.until or first + 1)
        )
        return [Entry(0, "", 0, fields) for fields in seen if query.fits_fields(0, fields)]

    def with_file_times(self, entries: list[Entry]) -> list[Entry]:
        """A line with no stamp takes the time of one before it, which may be hours too early."""

        def dated(entry: Entry) -> Entry:
            size, written = self._file_ends.get(
                (entry.get(Tag.NODE_ID), entry.get(Attr.FILE)), (0, 0)
            )
            rest = size - (entry.offset or 0) - len(entry.body.encode())
            is_last = 0 <= rest <= _LINE_END_BYTES  # Not so with a prefix, which has a stamp.
            return entry._replace(time=max(entry.time, written)) if is_last else entry

        return list(map(dated, entries))

    def gaps(self) -> list[str]:
        gaps = [f"{path} {reason}" for path, reason in sorted(self._unreadable.items())]
        if all(map(exec_folders.is_job_folder, self._folders)):
            return gaps  # The job has used no Ray session here.
        if not any(os.path.exists(folder / "logs" / files.GCS_LOG) for folder in self._folders):
            gaps.append(
                "the head's logs were not read, and only they name every job and how it ended: "
                + _HOW_TO_ADD
            )
        elif absent := sorted(self._registered - self._node_ids):
            names = ", ".join(node_id[:6] for node_id in absent[:5]) + ", …" * (len(absent) > 5)
            gaps.append(
                f"{len(absent)} of {len(self._registered)} nodes were not read ({names}), so their "
                f"workers' output, installs, kills and crashes may be missing: {_HOW_TO_ADD}"
            )
        return gaps

    def _one_at_a_time(self) -> Generator[FolderReader, None, None]:
        """So that neither open files nor the evidence of each node pile up."""
        for each in self._folders.items():
            with closing(FolderReader(*each, self._descriptors, live=False)) as reader:
                yield reader

    def _logs_of_other_jobs(self, queries: Sequence[Query]) -> set[str]:
        """The workers' logs in which an earlier pass found only jobs that are not asked for."""

        @cache
        def is_wanted(session: str, job_id: str, submission_id: str) -> bool:
            tags = {Tag.SESSION: session, Tag.JOB_ID: job_id, Tag.SUBMISSION_ID: submission_id}
            tags |= self._ids.complete({key: value for key, value in tags.items() if value})
            return any(query.may_fit(tags) for query in queries)

        return {log for log, tags in self._workers.items() if not any(starmap(is_wanted, tags))}

    def _pass(
        self,
        readers: Iterable[FolderReader],
        queries: Sequence[Query],
        left_out: Container[str] = (),
    ) -> Iterator[Entry]:
        try:
            with closing(RecordFilter(queries)) as matching:
                for count, reader in enumerate(readers):
                    reader.prepare(queries)
                    for batch in chain(reader.batches(left_out), reader.usage_batches(queries)):
                        fields = as_fields({**batch.resource, **batch.attributes})
                        self._learn(fields, batch.records)
                        matching.add(self._ids.complete(fields), batch.records)
                        self._show_progress((count + reader.share_read) / len(self._folders))
                    self._node_ids |= reader.node_ids
                    self._unreadable |= reader.unreadable
                    self._file_ends |= reader.file_ends
                self._show_progress(1)
                for entry in matching.sorted():
                    joined = self._ids.complete(entry.fields)
                    yield entry if joined is entry.fields else entry._replace(fields=joined)
        except sqlite3.OperationalError as error:
            raise StoreError(
                f"cannot sort the records ({error}): ask for fewer, or set TMPDIR to a larger disk"
            ) from None

    def _learn(self, fields: Mapping[str, str], records: Sequence[Record]) -> None:
        self._ids.learn(fields)
        if fields.get(Attr.SOURCE) == Source.WORKER and Attr.REPLICA not in fields:
            tags = tuple(
                fields.get(field, "") for field in (Tag.SESSION, Tag.JOB_ID, Tag.SUBMISSION_ID)
            )
            self._workers[fields[Attr.FILE]].add(tags)
        if fields.get(Attr.SOURCE) in WORK_SOURCES:
            row = tuple(fields.get(field, "") for field in PLACEMENT_FIELDS)
            times = (*self._placements.get(row, ()), records[0].time, records[-1].time)
            self._placements[row] = min(times), max(times)
        elif fields.get(Attr.FILE) == files.GCS_LOG:
            found = (messages.NODE_REGISTERED.match(record.body) for record in records)
            self._registered.update(each[1].decode() for each in found if each)


class _JobIdIndex:
    """Pairs job ids with submission ids, which only the files of the driver's node do.

    It also gives a replica's records the job that the controller's lines about it have.
    """

    def __init__(self) -> None:
        self._submissions: dict[tuple[str, str], str] = {}
        self._jobs: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._deployers: dict[tuple[str, str], dict[str, str]] = {}

    def learn(self, fields: Mapping[str, str]) -> None:
        if Attr.REPLICA in fields and Tag.JOB_ID in fields:
            replica = fields.get(Tag.SESSION, ""), fields[Attr.REPLICA]
            self._deployers[replica] = {Tag.JOB_ID: fields[Tag.JOB_ID]}
        if Tag.JOB_ID in fields and Tag.SUBMISSION_ID in fields:
            session = fields.get(Tag.SESSION, "")
            self._submissions[session, fields[Tag.JOB_ID]] = fields[Tag.SUBMISSION_ID]
            self._jobs[session, fields[Tag.SUBMISSION_ID]].add(fields[Tag.JOB_ID])

    def complete(self, fields: Mapping[str, str]) -> Mapping[str, str]:
        if Attr.REPLICA in fields and Tag.JOB_ID not in fields:
            replica = fields.get(Tag.SESSION, ""), fields[Attr.REPLICA]
            fields = {**fields, **self._deployers.get(replica, {})}
        if (Tag.JOB_ID in fields) == (Tag.SUBMISSION_ID in fields):
            return fields
        key = fields.get(Tag.SESSION, ""), fields.get(Tag.JOB_ID) or fields[Tag.SUBMISSION_ID]
        if Tag.JOB_ID in fields:
            submission_id = self._submissions.get(key)
            return {**fields, Tag.SUBMISSION_ID: submission_id} if submission_id else fields
        job_ids = self._jobs.get(key, ())
        return {**fields, Tag.JOB_ID: min(job_ids)} if len(job_ids) == 1 else fields
