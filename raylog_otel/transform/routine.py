"""Finds the records that the lean profile leaves out."""

from raylog_otel.attribute.attribution import Run
from raylog_otel.attribute.bounded import Recent
from raylog_otel.knowledge import routine
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.records import WARN, Record
from raylog_otel.schema import Attr, Origin

_KEPT = {source: LiteralSearch(map(str.encode, texts)) for source, texts in routine.KEPT.items()}


class RoutineLines:
    """Ray's own lines that state a level below a warning. One with no level may be a crash."""

    def __init__(self) -> None:
        self._placed: Recent[tuple[str, str, str], None] = Recent(5000)

    def offsets(
        self, log: LogInfo, data: bytes, records: list[Record], runs: list[Run]
    ) -> set[int]:
        if not routine.has_routine_lines(log):
            return set()
        found = {
            record.offset
            for run in runs
            if run.origin == Origin.RAY
            for record in self._without_first_of_job(log, run)
            if 0 < record.fields.severity < WARN
            and Attr.FAILURE_KIND not in record.fields.attributes
        }
        if kept := _KEPT.get(log.source):
            found -= kept.offsets(data, records)
        return found

    def _without_first_of_job(self, log: LogInfo, run: Run) -> list[Record]:
        """A job's first line on a node stays: if it prints nothing, only that shows it ran here."""
        key = run.owner.node_id, run.owner.job_id, run.owner.submission_id
        is_work = log.kind in (Kind.CORE, Kind.TRAIN, Kind.SERVE) and any(key[1:])
        if not (is_work and run.records) or key in self._placed:
            return run.records
        self._placed[key] = None
        return run.records[1:]
