"""Passes any sections of a stored log through the pipeline, as if all before them had been too.

To skip to a section, the parser begins a little before it and drops those records. That restores
all that a log's earlier lines say about later ones, but for two things. A worker's actor and task
are taken from the last markers. And a line with no stamp is dated a nanosecond after the line
before, so over sections with no stamp the lines are counted.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from raylog_otel.parse.readers import MARKER
from raylog_otel.parse.state import ParserState, marker_runs
from raylog_otel.parse.timeline import Timeline
from raylog_otel.pipeline import Pipeline
from raylog_otel.query.stored_log import StoredLog
from raylog_otel.records import CHUNK_BYTES, DAY, MILLISECOND, SECOND, Batch, Chunk, Mark, Record

_WARM_UP_BYTES = 16 * 1024
_UNKNOWN, _KNOWN_FROM = 1, DAY  # A time in the parser's state, and the least one from a stamp.


class _Cursor(NamedTuple):
    """The first byte that is in no record yet, and the parser's state there."""

    position: int = 0
    state: str = ""


class LogParser:
    """Gives the records of each section at most once. `prepare` sees each chunk first."""

    def __init__(
        self,
        stored: StoredLog,
        pipeline: Pipeline,
        *,
        can_skip: bool,
        prepare: Callable[[Chunk], None] = lambda _: None,
    ) -> None:
        self._stored, self._pipeline = stored, pipeline
        self._can_skip, self._prepare = can_skip, prepare
        self._cursors = {0: _Cursor()}  # By the section that comes next.
        self._given: set[int] = set()
        self.end: Mark | None = None  # Its newest file's size and time, once that is parsed.

    def batches(self, sections: Iterable[int]) -> Iterator[list[Batch]]:
        """Of all records with a line in these rising sections, a section at a time."""
        stored = self._stored
        for section in sections:
            end = stored.bounds[section + 1]
            for each in stored.sections[section:]:
                if each not in self._given:
                    self._given.add(each)
                    batches: list[Batch] = []
                    self._cursors[each + 1] = self._parse(self._seek(each), each, batches)
                    yield batches
                position = self._cursors[each + 1].position
                if position >= end and stored.read(position - 1, position) == b"\n":
                    break

    def _seek(self, section: int) -> _Cursor:
        if section in self._cursors:
            return self._cursors[section]
        diagnoses, self._pipeline.diagnoses_failures = self._pipeline.diagnoses_failures, False
        # A part's time counts for its lines, so its first section is never skipped.
        bounds, starts = self._stored.bounds, self._stored.part_starts
        for each in range(max(known for known in self._cursors if known < section), section):
            if any(bounds[each] <= start < bounds[each + 1] for start in starts):
                self._cursors[each + 1] = self._parse(self._seek_in_part(each), each)
        cursor = self._seek_in_part(section)
        self._pipeline.diagnoses_failures = diagnoses
        return cursor

    def _seek_in_part(self, section: int) -> _Cursor:
        known = max(each for each in self._cursors if each <= section)
        plain = section  # From this one on, no section has a stamp.
        if self._can_skip and not self._stored.is_rays:
            while plain >= max(known, 1) and not self._stored.may_have_stamps(plain - 1):
                plain -= 1
        if plain + 1 >= section:
            return self._skip(known, section)
        if plain >= known:  # The first of them may still end a record that has one.
            self._cursors[plain + 1] = self._parse(self._skip(known, plain), plain)
        return self._skip(plain + 1, section, by_counting=True)

    def _skip(self, known: int, section: int, *, by_counting: bool = False) -> _Cursor:
        """Warms up from further and further back, until that shows the state."""
        stored, cursor, reach = self._stored, self._cursors[known], _WARM_UP_BYTES
        end = stored.bounds[section]
        while (
            self._can_skip and (start := stored.line_before(end - reach)) - reach > cursor.position
        ):
            batches: list[Batch] = []
            trial = self._jump(cursor, start, by_counting)
            for each in range(stored.section_at(start), section):
                trial = self._parse(trial, each, batches)
            times = (record.time for batch in batches for record in batch.records)
            stamps = {time // MILLISECOND for time in times if time > _KNOWN_FROM}
            is_anchored = _timeline(trial).anchor > _KNOWN_FROM
            # A record that is still open and takes up most of the bytes may have begun earlier.
            # Lines with one stamp count up from the first of them, so it takes two stamps.
            if (
                trial.position > (start + end) // 2
                and is_anchored
                and (by_counting or len(stamps) > 1)
            ):
                self._cursors[section] = trial
                return trial
            # Stamps from before the file began date no other line, nor do the earlier ones.
            if stamps and not is_anchored and _timeline(cursor).anchor >= _timeline(cursor).written:
                return self._skip(known, section, by_counting=True)
            reach *= 4
        for each in range(known, section):
            cursor = self._cursors[each + 1] = self._parse(cursor, each)
        return cursor

    def _jump(self, cursor: _Cursor, start: int, by_counting: bool) -> _Cursor:
        stored, state = self._stored, ParserState.loads(cursor.state)
        state.rest, state.joined, state.wraps = None, "", ()
        timeline = state.timeline
        timeline.last = timeline.anchor = (
            timeline.anchor + stored.count_lines(cursor.position, start)
            if by_counting
            else _UNKNOWN
        )
        markers = [Record(0, 0, MARKER, line) for line in stored.markers(cursor.position, start)]
        next(marker_runs(Chunk(stored.log.key, b"", start, ()), markers, state), None)
        return _Cursor(start, state.dumps())

    def _parse(self, cursor: _Cursor, section: int, batches: list[Batch] | None = None) -> _Cursor:
        """To the section's end, less a record that may go on after it."""
        stored, (position, state) = self._stored, cursor
        end = stored.bounds[section + 1]
        quiet_s = abs(time.time() - stored.mtime / SECOND)
        while chunk := stored.chunk(position, min(position + CHUNK_BYTES, end), state, quiet_s):
            chunk = self._pipeline.file_times.mend(chunk)
            self._prepare(chunk)
            step = self._pipeline.process(chunk, 0.0)
            if chunk.final:
                written = 0 if chunk.copied else chunk.marks[-1].time
                self.end = Mark(chunk.position(len(chunk.data)), written)
            if not step.consumed:
                break
            if batches is not None:
                batches += step.batches
            position, state = position + step.consumed, step.parser_state
            is_cut_short = not chunk.final and len(chunk.data) < CHUNK_BYTES
            if is_cut_short and chunk.data.find(b"\n", step.consumed) < 0:
                break
        parsed = _Cursor(position, state)
        return parsed if stored.is_rays or end == stored.size else self._counted(cursor, parsed)

    def _counted(self, before: _Cursor, after: _Cursor) -> _Cursor:
        """Where no stamp has set the time, it moves on by the lines, however many make a record."""
        if not before.state:
            return after
        state, anchor = (
            ParserState.loads(after.state),
            _timeline(before).anchor,
        )
        if 0 <= state.timeline.anchor - anchor <= after.position - before.position:
            counted = anchor + self._stored.count_lines(before.position, after.position)
            if state.timeline.anchor < counted:
                state.timeline.last = state.timeline.anchor = counted
                return after._replace(state=state.dumps())
        return after


def _timeline(cursor: _Cursor) -> Timeline:
    return ParserState.loads(cursor.state).timeline
