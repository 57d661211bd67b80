"""Leaves out Ray's state dumps and copies, and what the settings drop."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set

from raylog_otel.attribute.attribution import Run
from raylog_otel.attribute.index import OwnerIndex, line_key_of
from raylog_otel.config import Settings
from raylog_otel.knowledge import files, libraries, messages
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.parse.framing import Frames
from raylog_otel.parse.json_lines import REDRAW
from raylog_otel.parse.prefixes import echoed_pid
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.parse.state import ParserState
from raylog_otel.records import ERROR, FATAL, INFO, SECOND, WARN, Record
from raylog_otel.schema import Attr, DropReason
from raylog_otel.transform.train_prints import Copies

_Rule = tuple[str, Callable[[Record], object]]  # A reason to drop records, and the test for them.

_DUMP_SEARCH = LiteralSearch(messages.STATE_DUMP_LITERALS)
_REDRAW_SEARCH = LiteralSearch([b"__magic_token__"])
_TPU_LEVELS = {"INFO": INFO, "WARNING": WARN, "ERROR": ERROR, "FATAL": FATAL}
_DRIVER_ID_END = "f" * 48


class Filters:
    """The filters for one chunk of a log. They count what they drop, by reason."""

    def __init__(
        self, log: LogInfo, state: ParserState, settings: Settings, index: OwnerIndex
    ) -> None:
        self.dropped: Counter[str] = Counter()
        self._log, self._state, self._settings, self._index = log, state, settings, index

    def without_noise(self, data: bytes, frames: Frames, copies: Copies | None) -> list[Record]:
        """Drops dumps and copies. This comes early, so that a copy of a failure is no event."""
        if frames.echoes:
            self.dropped[DropReason.COPY] = frames.echoes
        records = self._apply(self._noise_rules(data, frames.records), frames.records)
        if copies and (copied := copies.take(data, frames, self._state)):
            records = self._apply([(DropReason.COPY, lambda each: each.offset in copied)], records)
        if not self._settings.keep_copies and (is_copy := self._copy_test(data)):
            return self._apply([(DropReason.COPY, is_copy)], records)
        return records

    def select(self, runs: list[Run], routine: Set[int]) -> list[Run]:
        """Drops what the settings say, but never an event, since alerts depend on those."""
        if not (rules := list(self._chosen_rules(routine))):
            return runs
        return [run._replace(records=self._apply(rules, run.records)) for run in runs]

    def _apply(self, rules: Iterable[_Rule], records: list[Record]) -> list[Record]:
        for reason, drops in rules:
            kept = [record for record in records if record.fields.event or not drops(record)]
            if len(kept) < len(records):
                self.dropped[reason] += len(records) - len(kept)
            records = kept
        return records

    def _noise_rules(self, data: bytes, records: list[Record]) -> Iterator[_Rule]:
        kind = self._log.kind
        if kind in (Kind.RAYLET, Kind.CORE, Kind.SYSTEM) and not self._settings.keep_state_dumps:
            maybe = map(records.__getitem__, _DUMP_SEARCH.indexes(data, records))
            if dumps := {each.offset for each in maybe if _is_dump(each)}:
                yield DropReason.STATE_DUMP, lambda each: each.offset in dumps
        if kind is Kind.TPU:
            is_header = messages.TPU_HEADER.match
            yield (
                DropReason.HEADER,
                lambda each: not each.fields.attributes and is_header(each.body),
            )
        if (
            kind in (Kind.WORKER, Kind.TRAIN)
            and b"{" in data
            and _REDRAW_SEARCH.offsets(data, records)
        ):
            yield DropReason.REDRAW, lambda each: each.fields is REDRAW

    def _copy_test(self, data: bytes) -> Callable[[Record], object] | None:
        """For lines that are shipped from another file. If that file is missing, they stay."""
        log, index = self._log, self._index
        if log.kind is Kind.DRIVER:
            return lambda each: (
                _is_echo(each, data, index) or line_key_of(each) in index.setup_lines
            )
        if log.key == files.DATA_LOG:
            return lambda each: line_key_of(each) in index.driver_lines
        if log.kind is Kind.DATA and index.has_data_log:
            return lambda each: log.name.startswith("ray-data-")
        if log.kind is Kind.TPU and log.level:
            return lambda each: _is_tpu_copy(log, each, self._state, index)
        if log.kind is Kind.WORKER and log.worker_id in index.serve_workers:
            instances = index.serve_instances
            return lambda each: each.fields.attributes.get(Attr.SERVE_INSTANCE) in instances
        if log.kind is Kind.WORKER and index.worker(log.worker_id).submission_id:
            return lambda each: each.fields.attributes.get(Attr.CODE_FILE) == "job_supervisor.py"
        return None

    def _chosen_rules(self, routine: Set[int]) -> Iterator[_Rule]:
        settings = self._settings
        if self._log.key in files.AUTOSCALER_LOGS and not settings.keep_state_dumps:
            yield DropReason.STATE_DUMP, _lists_a_wait
        if routine:
            yield DropReason.ROUTINE, lambda each: each.offset in routine
        if self._log.source in settings.drop_source:
            yield DropReason.SOURCE, lambda each: True
        if settings.min_level:
            log, least = self._log, settings.min_level
            yield DropReason.LEVEL, lambda each: 0 < libraries.stated_level(log, each) < least
        if patterns := settings.drop_pattern:
            yield (
                DropReason.PATTERN,
                lambda each: any(p.search(each.body.decode()) for p in patterns),
            )
        if limit := settings.max_lines_per_second:
            yield DropReason.RATE, lambda each: _count(each, self._state) > limit


def _is_dump(record: Record) -> bool:
    return bool(messages.STATE_DUMP.match(record.body)) and not _lists_a_wait(record)


def _lists_a_wait(record: Record) -> bool:
    """Such a dump is kept for now, in case it is an event."""
    body = record.body
    return messages.PENDING_GROUP_WORDS in body and bool(messages.PENDING_GROUP.search(body))


def _count(record: Record, state: ParserState) -> int:
    """How many records, with this one, the log has in this second of its own time."""
    if record.time // SECOND != state.second:
        state.second, state.lines_in_second = record.time // SECOND, 0
    state.lines_in_second += 1
    return state.lines_in_second


def _is_tpu_copy(log: LogInfo, record: Record, state: ParserState, index: OwnerIndex) -> bool:
    """libtpu writes a record to its level's file and all lower ones, and a fatal one twice."""
    levels = [_TPU_LEVELS[level] for level in index.tpu_levels.get(log.pid, (log.level,))]
    if record.fields.severity < FATAL:
        return _TPU_LEVELS[log.level] != min(levels)
    stamp = (record.fields.stated_time or record.time) // 1000
    repeated, state.fatal_time = stamp == state.fatal_time, stamp
    return repeated or _TPU_LEVELS[log.level] != max(levels)


def _is_echo(record: Record, data: bytes, index: OwnerIndex) -> bool:
    """The echoes that framing cannot know: with a logging config, or without colours."""
    if worker_id := record.fields.attributes.get("worker_id"):
        return not str(worker_id).endswith(_DRIVER_ID_END)
    if record.fields.attributes and (context := messages.CONTEXT_WORKER.search(record.body)):
        return not context[1].decode().endswith(_DRIVER_ID_END)
    pid = echoed_pid(data, record.offset)
    return bool(pid) and index.is_workers_pid(pid)
