"""Reads a job's records in the order for its page, with those that its diagnosis quotes."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from raylog_otel.diagnose.incidents import lost_node_id
from raylog_otel.diagnose.job import JobRecords
from raylog_otel.query.catalog import queries_of
from raylog_otel.query.store import Query, Store
from raylog_otel.records import MILLISECOND, Entry
from raylog_otel.report.skimming import Skimmer
from raylog_otel.schema import Attr, Tag

_BATCH, _MOST_HELD = 1000, 10_000
_TIME = attrgetter("time")


class JobLog:
    """From folders all is read, since each read costs a pass over them. A backend is skimmed."""

    def __init__(self, store: Store, records: JobRecords, since: int, is_of_folders: bool) -> None:
        self.records, self.since, self.is_of_folders = records, since, is_of_folders
        self._store = store
        self._queries = queries_of(records.job, Query(since=since, needs_diagnoses=False))
        self._skimmer = Skimmer(store, self._queries)

    @property
    def unread(self) -> list[tuple[int, int]]:
        return self._skimmer.unread

    def read(self, evidence: Sequence[Entry]) -> Iterator[Entry]:
        if self.is_of_folders:
            own, known = self._store.read(self._queries), _fatal_traceback(self.records)
        else:
            own, known = self._skimmer.read(each.time for each in evidence), []
        quoted = {key(each): each for each in (*_node_failures(self.records), *evidence)}
        others = sorted(filter(self._is_foreign, quoted.values()), key=_TIME)
        ordered = _by_time(_redated(self._store, own, [*evidence, *known]))
        return heapq.merge(ordered, others, key=_TIME)

    def _is_foreign(self, entry: Entry) -> bool:
        return not any(
            query.fits_fields(entry.severity, entry.fields) and query.fits_line(entry.time, "")
            for query in self._queries
        )


def lost_nodes(records: JobRecords) -> list[Entry]:
    """Each word that one of its nodes was lost, also after its end."""
    return [each for each in records.node_losses if lost_node_id(each) in records.job.node_ids]


def key(entry: Entry) -> tuple[object, ...]:
    """Equal for a record that is read again, though it may have got another time."""
    return entry.identity if entry.offset is not None else (entry.time, entry.identity)


def _node_failures(records: JobRecords) -> list[Entry]:
    """The first word of each node lost under it, and the kernel's kills. They bear no job's id."""
    job = records.job
    start, end = job.started or 0, job.ended or records.now
    losses = {lost_node_id(e): e for e in reversed(lost_nodes(records)) if start <= e.time <= end}
    kills = [each for each in records.kernel_kills if each.get(Tag.NODE_ID) in job.node_ids]
    return [*losses.values(), *kills]


def _fatal_traceback(records: JobRecords) -> list[Entry]:
    """At the time of the exit. Ray's echo of workers often follows it, and has the file's time."""
    job = records.job
    if not (job.exit and job.exit_code and job.ended):
        return []
    last = [each for each in records.driver[-1:] if each.body.startswith("Traceback (")]
    return [each._replace(time=min(job.exit.time, job.ended - 1)) for each in last]


def _redated(
    store: Store, entries: Iterator[Entry], known: Sequence[Entry]
) -> Iterator[tuple[int, Entry]]:
    """Each record's time in the store, and the record at its likeliest time.

    In a folder, the traceback that ends a file has the time of a stamp long before it. The file's
    own time or its copy in `known` dates it better, and so the tracebacks that lead up to it.
    """
    known_times = {key(each): each.time for each in sorted(known, key=_TIME)}
    offsets = {each.offset for each in known}
    floors: dict[tuple[str, str], int] = {}
    while batch := list(itertools.islice(entries, _BATCH)):
        times = [
            max(dated.time, known_times.get(key(dated), 0) if dated.offset in offsets else 0)
            for dated in store.with_file_times(batch)
        ]
        moved = {_estimate(e): time for e, time in zip(batch, times, strict=True) if time > e.time}
        for entry, time in zip(batch, times, strict=True):
            if moved and Attr.EXCEPTION_TYPE in entry.fields:
                time = max(time, moved.get(_estimate(entry), 0))
            time = max(time, floors.get(_file(entry), 0))
            if time > entry.time:
                floors[_file(entry)] = time
            yield entry.time, entry._replace(time=time) if time > entry.time else entry


def _by_time(redated: Iterable[tuple[int, Entry]]) -> Iterator[Entry]:
    held: list[tuple[int, int, Entry]] = []
    for arrival, (reached, entry) in enumerate(redated):
        heapq.heappush(held, (entry.time, arrival, entry))
        while held and (held[0][0] <= reached or len(held) > _MOST_HELD):
            yield heapq.heappop(held)[2]
    yield from (entry for _, _, entry in sorted(held))


def _file(entry: Entry) -> tuple[str, str]:
    return entry.get(Tag.NODE_ID), entry.get(Attr.FILE)


def _estimate(entry: Entry) -> tuple[tuple[str, str], int]:
    """The lines that one stamp dates differ only in the digits below its milliseconds."""
    return _file(entry), entry.time // MILLISECOND
