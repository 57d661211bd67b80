"""The stages between reading and encoding, in their order."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from raylog_otel.attribute import origins
from raylog_otel.attribute.attribution import Attribution, Run, in_file_order, merged
from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.attribute.owners import NOBODY, Owner
from raylog_otel.config import LEAN, Settings
from raylog_otel.evidence.failed_jobs import FailedJobs
from raylog_otel.evidence.file_times import FileTimes
from raylog_otel.evidence.gcs import Gcs
from raylog_otel.evidence.job_table import JobTable
from raylog_otel.evidence.reader import EvidenceReader
from raylog_otel.evidence.train_copies import TrainCopies
from raylog_otel.evidence.trials import Trials
from raylog_otel.knowledge import exec_jobs, files
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.node.identity import SessionNodes
from raylog_otel.node.log_paths import LogPaths
from raylog_otel.parse import terminal
from raylog_otel.parse.blocks import name_exceptions
from raylog_otel.parse.framing import Frames, frame, split_long
from raylog_otel.parse.readers import RAW, Dialect, dialects
from raylog_otel.parse.state import ParserState
from raylog_otel.parse.timeline import Starts
from raylog_otel.parse.timestamps import Clock, Zone, may_have_stamps, name_time
from raylog_otel.records import MAX_BODY_BYTES, Batch, Chunk, Part, Record, Step
from raylog_otel.rules import failure_table
from raylog_otel.schema import Attr, Tag
from raylog_otel.transform.attribute_limit import keep_within_limit
from raylog_otel.transform.events import EventRecogniser, shorten_reasons
from raylog_otel.transform.filters import Filters
from raylog_otel.transform.masking import Masker
from raylog_otel.transform.routine import RoutineLines
from raylog_otel.transform.train_prints import Copies, parse_prints

_RETRY_S, _PAUSE_S = 0.1, 0.05
_MAX_FIELDS = 32  # Of a JSON line.
_WITH_PRINTS = (Kind.WORKER, Kind.DRIVER, Kind.CUSTOM)

_log = logging.getLogger(__name__)


class Pipeline:
    """Turns the chunks of one session folder into batches.

    With `live`, records may wait for their owner, and Ray's processes and the GCS are asked.
    Without, every file must be identified before the first chunk is processed.
    """

    def __init__(
        self,
        session_dir: Path,
        tpu_dir: Path | None,
        settings: Settings,
        nodes: SessionNodes,
        *,
        live: bool,
        zone: Zone = None,
    ) -> None:
        logs_dir = (session_dir / "logs").resolve()
        if exec_jobs.is_id(session_dir.name):  # No worker writes there, so an echo is all there is.
            settings = replace(settings, keep_copies=True)
        self._settings, self._zone, self._live = settings, zone, live
        self._paths = LogPaths(logs_dir, tpu_dir and tpu_dir.resolve(), settings)
        self.index = OwnerIndex(zone)
        self._evidence = EvidenceReader(str(logs_dir), self.index, live=live)
        self._trials = Trials(logs_dir, self.index, live=live)
        self._masker = Masker(settings.mask, settings.mask_pattern)
        self.jobs = JobTable(session_dir, settings, nodes.own, self.index, self._masker, live=live)
        self._gcs = Gcs(self.index, self.jobs)
        self._train_copies = TrainCopies(logs_dir, self.index, self._paths.is_shipped)
        self._dialects = dialects(_MAX_FIELDS, settings.keep_copies)
        self._attribution = Attribution(self.index, nodes, self._gcs.ask, live=live)
        table = failure_table(settings.rules)
        self._events = EventRecogniser(self.index, table)
        self._routine = RoutineLines() if settings.profile == LEAN else None
        parsers = (
            dialects(_MAX_FIELDS, keep_copies=False) if settings.keep_copies else self._dialects
        )
        self._failed_jobs = FailedJobs(logs_dir, self.index, parsers, self._masker, table)
        self._session_start = _session_start(nodes, zone)
        self._has_faulted = False
        self.diagnoses_failures = True  # Off for a reader that would not look at the result.
        self.folders = self._paths.folders
        self.prefixes = f"{logs_dir}/", f"{logs_dir}/{files.OLD_FOLDER}"
        self.file_times = FileTimes(logs_dir, zone, live=live)

    def set_nodes(self, nodes: SessionNodes) -> None:
        self._attribution.nodes = nodes
        self._session_start = _session_start(nodes, self._zone)

    def identify(self, path: str) -> Part | None:
        """The log that a file in `folders` is a part of. An excluded file is still evidence."""
        part = self._paths.part(path)
        if part is None:
            return None
        self._evidence.notice(path, log := files.describe(part.log))
        self._trials.notice(log)
        return None if self._paths.excludes(path, part) else part

    def recall(self, path: str, name: str, parser_state: str) -> bool:
        """Like `identify`, for a file that was shipped to its end. Few need to be opened."""
        if self._evidence.recall(name, parser_state):
            return not self._settings.exclude or self._paths.is_shipped(path)
        return self.identify(path) is not None

    def read_evidence(self) -> None:
        """For a reader that chooses logs by their owners. `process` does this by itself."""
        self._evidence.look_around(self._attribution.nodes)

    def dialect(self, log: LogInfo) -> Dialect:
        return self._dialects[log.kind]

    def poll_gcs(self, now: float) -> None:
        """Keeps up with the evidence that is in no file: the GCS, and the workers' processes."""
        self._gcs.poll(self._attribution.nodes, now)
        self._trials.poll(now)

    def process(self, chunk: Chunk, now: float) -> Step:
        """Reads the evidence, which is all the I/O there is, and then runs the stages."""
        log = files.describe(chunk.log)
        try:
            self._evidence.prepare(log, chunk, self._attribution.nodes, now)
            self._trials.prepare(log, self._attribution.nodes.own)
            starts = self._starts(log)
            if log.has_job_events and self.diagnoses_failures:
                return self._with_diagnoses(log, chunk, starts, now)
            if log.kind in _WITH_PRINTS and not chunk.parser_state:
                starts = starts._replace(file=self.file_times.start(log, chunk.marks[0].time))
            copies = None if self._settings.keep_copies else self._train_copies.find(log, chunk)
            if copies and self._live and copies.may_grow(chunk):
                return Step([], 0, chunk.parser_state, _PAUSE_S)
            return self._run_stages(log, chunk, starts, now, copies)
        except Exception:
            if not self._has_faulted:
                _log.exception("a line of %s cannot be parsed and is shipped as it is", log.name)
            self._has_faulted = True
        return self._around_fault(log, chunk, now)

    def _with_diagnoses(self, log: LogInfo, chunk: Chunk, starts: Starts, now: float) -> Step:
        ready = self._failed_jobs.prepare(chunk)
        if ready == len(chunk.data):
            return self._run_stages(log, chunk, starts, now)
        step = self._run_stages(log, replace(_cut(chunk, ready), final=chunk.final), starts, now)
        # A pause lets the loop poll the other files and answer commands.
        return replace(step, retry_s=step.retry_s or _PAUSE_S) if self._live else step

    def _run_stages(
        self, log: LogInfo, chunk: Chunk, starts: Starts, now: float, copies: Copies | None = None
    ) -> Step:
        state = ParserState.loads(chunk.parser_state)
        filters = Filters(log, state, self._settings, self.index)
        owner = self._attribution.of_log(log, state)
        if self._must_wait(owner, chunk, None, now):
            return Step([], 0, chunk.parser_state, _RETRY_S)

        # Frame and parse.
        frames = self._parse(log, chunk, starts, state)
        records = filters.without_noise(chunk.data, frames, copies)
        name_exceptions(chunk.data, records)

        # Attribute. If a record has to wait for its owner, only those before it go on.
        runs = []
        for run in self._attribution.assign(log, chunk, records, state):
            if self._must_wait(run.owner, chunk, run.records[0], now):
                if end := run.records[0].offset:
                    return self._run_stages(log, _cut(chunk, end), starts, now, copies)
                return Step([], 0, chunk.parser_state, _RETRY_S)
            runs.append(run)
        records = in_file_order(log, runs)

        # Recognise, select and mask. Dropped records are masked too: one may begin a private key.
        events = self._events.recognise(log, chunk, records, runs, owner)
        routine = self._routine.offsets(log, chunk.data, records, runs) if self._routine else set()
        runs = merged(log, filters.select(runs, routine))
        state.wraps = self._masker.mask(chunk.data, records, state.wraps, bool(events))
        shorten_reasons(events)

        batches = [batch for run in runs for batch in self._batches(log, chunk, run, state)]
        batches = self.jobs.tag(log, batches, has_events=bool(events))
        keep_within_limit(chunk.data, batches)
        named = [event.fields.event for event in events if event.fields.event]
        return Step(batches, frames.consumed, state.dumps(), frames.wait_s, filters.dropped, named)

    def _parse(self, log: LogInfo, chunk: Chunk, starts: Starts, state: ParserState) -> Frames:
        dialect = self._dialects[log.kind]
        clock = self._clock(log, chunk.marks[-1].time, state.timeline.last)
        frames = frame(chunk, dialect, clock, state.rest, state.joined)
        state.rest, state.joined = frames.rest, frames.joined
        state.timeline.place(log.key, frames.records, chunk, starts)
        parse_prints(log, frames.records, dialect, clock)
        return frames

    def _must_wait(self, owner: Owner, chunk: Chunk, first: Record | None, now: float) -> bool:
        """Both questions are put at once, so that one look-up answers them."""
        has_gcs = self._attribution.nodes.own.can_ask_gcs
        for_info = has_gcs and self.jobs.must_wait(owner, chunk, self._gcs.ask, now)
        return self._attribution.must_wait(owner, chunk, first, now) or for_info

    def stamps(
        self, name: str, data: bytes, written: int, start: int, end: int
    ) -> Iterator[tuple[int, int]]:
        """The index and time of each stamped line that begins in `data[start:end]`.

        It changes nothing, and lets an old backlog be put in order before it is processed.
        """
        if not may_have_stamps(data, start):
            return  # A file of bare prints is spared a look at each line.
        log = files.describe(name)
        dialect, clock = self._dialects[log.kind], self._clock(log, written, 0)
        first, last = self._starts(log).possible(written)
        while start < end:
            line_end = data.find(b"\n", start) + 1 or len(data)
            record = dialect.read(terminal.clean(data[start:line_end].rstrip(b"\n")), clock)
            if record and record.time and first <= record.time <= last:
                yield start, min(record.time, written)
            start = line_end

    def _around_fault(self, log: LogInfo, chunk: Chunk, now: float) -> Step:
        """A bug in a parser costs one line its parsing: halve the chunk until it is alone."""
        data = chunk.data
        first_end = data.find(b"\n") + 1 or len(data)
        if first_end < len(data):
            half = data.rfind(b"\n", 0, len(data) // 2) + 1
            return replace(self.process(_cut(chunk, max(half, first_end)), now), retry_s=0.0)
        state, owner = ParserState(), NOBODY
        with suppress(Exception):
            state = ParserState.loads(chunk.parser_state)
            owner = self._attribution.of_log(log, state)
        frames = frame(chunk, RAW, Clock(self._zone, 0), joined=state.joined)
        state.rest, state.joined = frames.rest, frames.joined
        state.timeline.place(log.key, frames.records, chunk, Starts())
        self._masker.mask(data, frames.records, ())
        run = Run(owner, origins.of_log(log, state, self.index), state.names(), frames.records)
        batches = self.jobs.tag(log, self._batches(log, chunk, run, state), has_events=False)
        return Step(batches, frames.consumed, state.dumps(), frames.wait_s)

    def _starts(self, log: LogInfo) -> Starts:
        if log.kind is Kind.TPU:  # Its folder outlives Ray's sessions.
            return Starts(file=self.index.tpu_file_start(log))
        if log.kind is Kind.CUSTOM:
            return Starts()
        return Starts(self._session_start, 0 if log.kind in _WITH_PRINTS else self._session_start)

    def _clock(self, log: LogInfo, written: int, previous: int) -> Clock:
        if not (log.begun and (begun := self.index.tpu_file_start(log))):
            return Clock(self._zone, written, previous)
        return Clock(
            self._zone, written, previous or begun, begun, self.index.tpu_offsets.get(log.pid)
        )

    def _batches(self, log: LogInfo, chunk: Chunk, run: Run, state: ParserState) -> list[Batch]:
        """Cuts long records into parts, and gives each record its offset in its file."""
        if not (records := run.records):
            return []
        if [record for record in records if len(record.body) > MAX_BODY_BYTES]:
            records = [part for record in records for part in split_long(record)]
            if state.rest:
                state.rest = replace(
                    state.rest, parts=int(records[-1].fields.attributes[Attr.PART])
                )
        if chunk.restarts:
            for record in records:
                record.offset = chunk.position(record.offset)
        elif base := chunk.offset:
            for record in records:
                record.offset += base
        attributes = {
            **log.attributes(),
            Attr.ORIGIN: run.origin,
            **self._masker.attributes(run.names),
        }
        groups = self._attribution.by_resource(log, run.owner, records)
        return [Batch(resource, attributes, of_node) for resource, of_node in groups]


def _session_start(nodes: SessionNodes, zone: Zone) -> int:
    """By the session's name, or 0. That is in the head's zone, so a node may seem to be older."""
    named = files.SESSION_NAME.fullmatch(str(nodes.own.resource.get(Tag.SESSION)))
    started = (node.started_ns for node in nodes.all if node.started_ns)
    return min([name_time(named["stamp"], zone), *started]) if named else 0


def _cut(chunk: Chunk, end: int) -> Chunk:
    """The start of a chunk, which is known to end where a record does."""
    return replace(chunk, data=chunk.data[:end], more=False, final=True)
