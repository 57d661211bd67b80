"""Diagnoses each job that fails, from the files on the head, for its `ray.job_failed` event.

The head has the driver's log if the driver ran here, and in it Ray's echo of all workers' output.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from raylog_otel.attribute.index import OwnerIndex, event_field
from raylog_otel.diagnose.diagnosis import diagnose
from raylog_otel.diagnose.job import Job, JobRecords, Scope
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.knowledge import files, messages
from raylog_otel.knowledge.files import Kind
from raylog_otel.parse import terminal
from raylog_otel.parse.framing import frame
from raylog_otel.parse.readers import Dialect
from raylog_otel.parse.state import ParserState, marker_runs
from raylog_otel.parse.timeline import Starts
from raylog_otel.parse.timestamps import Clock
from raylog_otel.records import CHUNK_BYTES, ERROR, Chunk, Entry, Mark, Record
from raylog_otel.schema import Attr, Event
from raylog_otel.transform.masking import Masker

_DRIVER_BYTES, _OTHER_BYTES = 4 * CHUNK_BYTES, 32 * 1024
_DRIVER_LINES = 1000
_ECHOED_LINES = 500  # An echo has no time, so only the last ones are taken to be recent.
_MOST_WORKERS = 16


class FailedJobs:
    """Enters a diagnosis in the index for each failure in a chunk of the head's job events."""

    def __init__(
        self,
        logs_dir: Path,
        index: OwnerIndex,
        dialects: Mapping[Kind, Dialect],
        masker: Masker,
        table: FailureTable,
    ) -> None:
        self._logs_dir, self._index, self._dialects = logs_dir, index, dialects
        self._masker, self._table = masker, table

    def prepare(self, chunk: Chunk) -> None:
        clock = Clock(self._index.zone, chunk.marks[-1].time)
        for line in (each for each in chunk.data.split(b"\n") if b"FAILED" in each):
            record = self._dialects[Kind.EVENTS].read(terminal.clean(line), clock)
            if record and messages.JOB_FAILED.match(record.body):
                event_id = event_field(record, "event_id")
                if event_id not in self._index.diagnoses and not self._index.is_repeated_event(
                    record
                ):
                    self._index.diagnoses[event_id] = diagnose(
                        self._records(record), self._table
                    ).attributes()

    def _records(self, event: Record) -> JobRecords:
        name = event_field(event, "submission_id")
        self._masker.mask_record(event)
        text = event.body.decode()
        facts = {key: str(value) for key, value in messages.job_end(text).items()}
        job = Job(
            Scope("", ""),
            name,
            list(self._index.jobs.drivers_of(name)),
            end=Entry(event.time, text, ERROR, facts),
        )
        records = JobRecords(job, event.time)
        submitted = self._index.submission(name).submitted
        if job.never_ran or submitted > event.time:  # Its id was used again, and so were its files.
            return records
        job.start = Entry(submitted, "", 0, {})
        for entry in self._entries(
            files.supervisor_log(name), *self._tail(files.supervisor_log(name))
        ):
            if code := messages.EXIT_CODE.match(entry.body):
                job.exit, job.exit_code = entry, int(code[1])
        data, written = self._tail(files.driver_log(name), _DRIVER_BYTES)
        lines = data.split(b"\n")[-_DRIVER_LINES - _ECHOED_LINES :]
        records.driver = list(self._entries(files.driver_log(name), b"\n".join(lines), written))
        records.workers = self._of_own_workers(job)
        addresses = self._add_echoes(records, lines[-_ECHOED_LINES:], written)
        job.incidents = list(_crashes(records.driver, written))
        deaths = self._index.node_deaths.between(submitted, event.time)
        records.node_losses = [Entry(time, line, 0, {}) for time, line in deaths]
        gone = (messages.node_death(line) for _, line in deaths)
        job.node_ids = {each.node_id for each in gone if each.address in addresses}
        if any(messages.FAILED_APPLICATION.search(each.body) for each in records.driver):
            for path in self._logs_dir.glob("serve/controller_*.log"):
                key = f"serve/{path.name}"
                records.serve += [
                    each
                    for each in self._entries(key, *self._tail(key, CHUNK_BYTES))
                    if each.time >= submitted and each.severity >= ERROR
                ]
        return records

    def _of_own_workers(self, job: Job) -> list[Entry]:
        workers = [
            item
            for item in self._index.workers.items()
            if item[1].job_id in job.job_ids and not item[1].is_driver
        ]
        keys = (
            f"worker-{worker_id}-{job_id}-{worker.pid}.err"
            for worker_id, worker in workers[-_MOST_WORKERS:]
            for job_id in (worker.job_id, files.NO_JOB)
        )
        return [entry for key in keys for entry in self._entries(key, *self._tail(key))]

    def _add_echoes(self, records: JobRecords, lines: list[bytes], written: int) -> set[str]:
        """Returns the addresses of the other nodes that its workers ran on."""
        have = {each.get(Attr.PID) for each in records.workers}
        by_worker: dict[tuple[str, bytes, str], list[bytes]] = defaultdict(list)
        for line in filter(messages.ECHO.match, lines):
            if echo := messages.ECHO_PARTS.match(terminal.clean(line)):
                key = echo["pid"].decode(), echo["name"] or b"", (echo["ip"] or b"").decode()
                by_worker[key].append(echo["text"].partition(messages.ECHO_COUNT)[0])
        for (pid, name, address), printed in by_worker.items():
            if address or pid not in have:
                marker = b":actor_name:" if name[:1].isupper() else b":task_name:"
                data = b"\n".join([marker + name, *printed])
                records.workers += self._entries(f"worker-{0:08}-{pid}.err", data, written)
        return {address for _, _, address in by_worker}

    def _entries(self, key: str, data: bytes, written: int) -> Iterator[Entry]:
        """Masked, as `why` would read them. Workers go by pid alone, as in an echo."""
        log, state, offset = files.describe(key), ParserState(), 0
        shared = {name: value for name, value in log.attributes().items() if name != Attr.WORKER_ID}
        while offset < len(data):
            piece = data[offset : offset + CHUNK_BYTES]
            chunk = Chunk(key, piece, offset, (Mark(len(piece), written),), final=True)
            frames = frame(
                chunk, self._dialects[log.kind], Clock(self._index.zone, written), state.rest
            )
            state.rest = frames.rest
            state.timeline.place(key, frames.records, chunk, Starts())
            self._masker.mask(piece, frames.records, ())
            for run in marker_runs(chunk, frames.records, state):
                names = self._masker.attributes(state.names())
                for each in run:
                    fields = {
                        name: str(value)
                        for name, value in {**shared, **names, **each.fields.attributes}.items()
                    }
                    yield Entry(
                        each.time,
                        each.body.decode(),
                        each.fields.severity,
                        fields,
                        offset + each.offset,
                    )
            offset += frames.consumed or len(piece)

    def _tail(self, key: str, size: int = _OTHER_BYTES) -> tuple[bytes, int]:
        """A file's last whole lines, and its time."""
        path = self._logs_dir / key
        with suppress(OSError):
            if path.is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    status = os.fstat(file.fileno())
                    start = file.seek(max(status.st_size - size, 0))
                    data = file.read(size)
                return data.partition(b"\n")[2] if start else data, status.st_mtime_ns
        return b"", 0


def _crashes(driver: list[Entry], written: int) -> Iterator[Entry]:
    """The raylet of any node tells the driver when one of its workers has died."""
    for entry in driver[-_ECHOED_LINES:]:
        notice = messages.NOTICE.match(body := entry.body.encode())
        if notice and messages.WORKER_CRASH.match(body, notice.end()):
            facts = messages.worker_crash(entry.body)
            fields = {name: str(facts.get(name, "")) for name in (Attr.PID, Attr.REASON)}
            yield Entry(written, entry.body, ERROR, {**fields, Attr.EVENT: Event.WORKER_CRASH})
