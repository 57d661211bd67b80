"""The records of session folders: this node's, or copies of several nodes'."""

import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from raylog_otel.config import Settings
from raylog_otel.knowledge import files, libraries, messages
from raylog_otel.node import exec_folders, sessions
from raylog_otel.query.folder_readers import FolderFollower, FolderSnapshot
from raylog_otel.query.log_index import IDS
from raylog_otel.query.record_filter import RecordFilter, as_fields
from raylog_otel.query.store import PLACEMENT_FIELDS, WORK_SOURCES, Match, Query, StoreError
from raylog_otel.records import Batch, Entry, Mark
from raylog_otel.schema import Attr, Source, Tag
from raylog_otel.tail.reading import Descriptors

_LINE_END_BYTES = 2
_FOLLOW_PAUSE_S, _PAUSE_FOR_A_FOLDER_S = 0.1, 0.002
_HOW_TO_ADD = "add --session-dir for each node, or read the backend with --from URL"
_MOST_NAMED = 3
_MOST_KEPT_LOGS = 200_000  # In the snapshots that are kept between reads, at about 1 KiB each.
# Whatever is asked, these tell which nodes there are, and whose each replica is.
_BACKGROUND = [
    *(Query(text=e).where(Attr.FILE, files.GCS_LOG) for e in messages.NODE_REGISTERED_WORDS),
    Query(text=libraries.REPLICA_START_WORDS).where(Attr.SOURCE, Source.SERVE),
]


class Folders:
    """A `Store` over session folders, as they were at the first read."""

    def __init__(
        self, folders: Sequence[Settings], show_progress: Callable[[float], None] = lambda _: None
    ) -> None:
        """`show_progress` gets the share of a pass that is done, and 1 at its end."""
        self._show_progress = show_progress
        self._folders = {sessions.locate(settings): settings for settings in folders}
        self._snapshots: dict[Path, FolderSnapshot] = {}
        self._ids = _JobIdIndex()
        self._placements: dict[tuple[str, ...], tuple[int, int]] = {}  # Their first and last times.
        self._registered: set[str] = set()
        self._node_ids: set[str] = set()
        self._without_tpu_logs: set[str] = set()
        self._unreadable: dict[str, str] = {}
        self._file_ends: dict[tuple[str, str], Mark] = {}  # By node and name.

    def read(self, queries: Sequence[Query]) -> Iterator[Entry]:
        return self._pass(self._each_snapshot(), queries)

    def follow(self, queries: Sequence[Query]) -> Iterator[Iterator[Entry]]:
        self._snapshots.clear()
        with ExitStack() as stack:
            descriptors = Descriptors()
            readers = [
                stack.enter_context(closing(FolderFollower(*each, descriptors)))
                for each in self._folders.items()
            ]
            yield self._pass(readers, queries)
            from_now_on = [replace(query, last=None) for query in queries]
            while True:
                time.sleep(max(_FOLLOW_PAUSE_S, len(readers) * _PAUSE_FOR_A_FOLDER_S))
                yield self._pass(readers, from_now_on)

    def placements(self, query: Query) -> list[Entry]:
        work = query.where(Attr.SOURCE, *WORK_SOURCES)
        for count, folder in enumerate(self._each_snapshot()):
            self._find_placements(folder, self._ids.widened(work, folder.session))
            self._show_progress((count + 1) / len(self._folders))
        seen = (
            dict(zip(PLACEMENT_FIELDS, row, strict=True))
            for row, times in sorted(self._placements.items())
            if _overlaps(query, *times)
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
        if len(gaps) > _MOST_NAMED + 1:
            gaps[_MOST_NAMED:] = [f"{len(gaps) - _MOST_NAMED:,} more files were not read"]
        if self._without_tpu_logs:
            gaps.append(
                f"libtpu's logs were not read ({_some_of(self._without_tpu_logs)}): "
                "copy them to each node's logs/tpu_logs, or add --tpu-log-dir"
            )
        if all(map(exec_folders.is_job_folder, self._folders)):
            return gaps  # The job has used no Ray session here.
        if not any(os.path.exists(folder / "logs" / files.GCS_LOG) for folder in self._folders):
            gaps.append(
                "the head's logs were not read, and only they name every job and how it ended: "
                + _HOW_TO_ADD
            )
        elif absent := self._registered - self._node_ids:
            names = _some_of(absent)
            gaps.append(
                f"{len(absent)} of {len(self._registered)} nodes were not read ({names}), so their "
                f"workers' output, installs, kills and crashes may be missing: {_HOW_TO_ADD}"
            )
        return gaps

    def _each_snapshot(self) -> Iterator[FolderSnapshot]:
        """Those for which there is no room are made anew, so that the evidence does not pile up."""
        room = _MOST_KEPT_LOGS
        for path, settings in self._folders.items():
            if (folder := self._snapshots.get(path)) is None:
                folder = FolderSnapshot(path, settings)
                for pair in folder.drivers():
                    self._ids.pair(folder.session, *pair)
                for batch in folder.batches(_BACKGROUND, lambda *_: 0):
                    self._learn(batch)
            if (room := room - len(folder)) >= 0:
                self._snapshots[path] = folder
            yield folder
            self._note(folder)

    def _pass(
        self, readers: Iterable[FolderSnapshot | FolderFollower], queries: Sequence[Query]
    ) -> Iterator[Entry]:
        try:
            with closing(RecordFilter(queries)) as matching:
                for count, reader in enumerate(readers):
                    widened = [self._ids.widened(query, reader.session) for query in queries]
                    for batch in reader.batches(widened, matching.wanted_since):
                        matching.add(self._ids.complete(self._learn(batch)), batch.records)
                        self._show_progress((count + reader.share_read) / len(self._folders))
                    self._note(reader)
                self._show_progress(1)
                for entry in matching.sorted():
                    joined = self._ids.complete(entry.fields)
                    yield entry if joined is entry.fields else entry._replace(fields=joined)
        except sqlite3.OperationalError as error:
            raise StoreError(
                f"cannot sort the records ({error}): ask for fewer, or set TMPDIR to a larger disk"
            ) from None

    def _find_placements(self, folder: FolderSnapshot, query: Query) -> None:
        """One record shows that a job ran on a node. A core log is short, and is tried first."""
        found: set[tuple[str, str] | None] = set()
        logs = folder.index.logs_for(query)
        for log in sorted(logs, key=lambda log: (log.kind is not files.Kind.CORE, log.key)):
            ids = folder.index.group_of[log.key].ids
            for batch in () if ids in found else folder.all_batches(log):
                fields = self._learn(batch)
                is_timely = _overlaps(query, batch.records[0].time, batch.records[-1].time)
                if is_timely and ids == tuple(fields.get(tag, "") for tag in IDS):
                    found.update([ids] if folder.is_one_node else [])
                    break

    def _note(self, reader: FolderSnapshot | FolderFollower) -> None:
        self._node_ids |= reader.node_ids
        self._without_tpu_logs |= reader.node_ids if reader.lacks_tpu_logs else set()
        self._unreadable |= reader.unreadable
        self._file_ends |= reader.file_ends

    def _learn(self, batch: Batch) -> dict[str, str]:
        """Returns the fields that its records share."""
        fields, records = as_fields({**batch.resource, **batch.attributes}), batch.records
        self._ids.learn(fields)
        if fields.get(Attr.SOURCE) in WORK_SOURCES:
            row = tuple(fields.get(field, "") for field in PLACEMENT_FIELDS)
            times = (*self._placements.get(row, ()), records[0].time, records[-1].time)
            self._placements[row] = min(times), max(times)
        elif fields.get(Attr.FILE) == files.GCS_LOG:
            found = (messages.NODE_REGISTERED.match(record.body) for record in records)
            self._registered.update(each[1].decode() for each in found if each)
        return fields


def _some_of(node_ids: set[str]) -> str:
    return ", ".join(each[:6] for each in sorted(node_ids)[:5]) + ", …" * (len(node_ids) > 5)


def _overlaps(query: Query, first: int, last: int) -> bool:
    return query.since <= last and first < (query.until or first + 1)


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
            self.pair(fields.get(Tag.SESSION, ""), fields[Tag.JOB_ID], fields[Tag.SUBMISSION_ID])

    def pair(self, session: str, job_id: str, submission_id: str) -> None:
        self._submissions[session, job_id] = submission_id
        self._jobs[session, submission_id].add(job_id)

    def widened(self, query: Query, session: str) -> Query:
        """Takes in the records that have only the other id until they are completed."""

        def others(match: Match) -> Match:
            keys = [(session, value) for value in match.values]
            if match.field == Tag.JOB_ID:
                found = tuple(filter(None, map(self._submissions.get, keys)))
                return Match(Tag.SUBMISSION_ID, found)
            return Match(Tag.JOB_ID, tuple(job for key in keys for job in self._jobs.get(key, ())))

        clauses = (
            (*clause, *(others(match) for match in clause if match.field in IDS))
            for clause in query.clauses
        )
        return replace(query, clauses=tuple(clauses))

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
