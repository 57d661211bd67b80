"""Diagnoses each job that fails, from the files on the head, for its `ray.job_failed` event.

The head has the driver's log if the driver ran here, and in it Ray's echo of all workers' output.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from raylog_otel.attribute import origins, owners
from raylog_otel.attribute.index import OwnerIndex, event_field, event_key
from raylog_otel.diagnose.diagnosis import diagnose
from raylog_otel.diagnose.job import Job, JobRecords, Scope
from raylog_otel.diagnose.summary import fingerprint
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.knowledge import exec_jobs, files, messages
from raylog_otel.knowledge.failures import cluster
from raylog_otel.knowledge.files import Kind
from raylog_otel.parse import terminal
from raylog_otel.parse.framing import frame
from raylog_otel.parse.prefixes import echoed_pid
from raylog_otel.parse.readers import Dialect
from raylog_otel.parse.state import ParserState, marker_runs
from raylog_otel.parse.timeline import Starts
from raylog_otel.parse.timestamps import Clock
from raylog_otel.records import CHUNK_BYTES, ERROR, SECOND, Attributes, Chunk, Entry, Mark, Record
from raylog_otel.schema import Attr, Cause, Event
from raylog_otel.transform.masking import Masker

# A driver's log is read this far back, to get past a very long line or a flood of echoes.
_SEARCHED_BYTES, _SEARCHED_LINES = 16 * CHUNK_BYTES, 20_000
_DRIVER_BYTES, _OTHER_BYTES, _LINE_BYTES = CHUNK_BYTES, 32 * 1024, 8 * 1024
_DRIVER_LINES, _OTHER_LINES = 1000, 200
_ECHOED_LINES = 500  # An echo has no time, so only the last ones are taken to be recent.
_MOST_WORKERS, _MOST_CONTROLLERS = 16, 4
# One step diagnoses jobs until it has parsed so much. A job costs something even with no files.
_STEP_BYTES, _LEAST_JOB_BYTES = CHUNK_BYTES, 16 * 1024
_SLACK = 2 * SECOND  # Events have whole seconds.
_UNDIAGNOSED: Attributes = {
    Attr.FAILURE_CAUSE: Cause.UNKNOWN,
    Attr.FAILURE_KIND: cluster.UNKNOWN.kind,
    Attr.FAILURE_SUMMARY: "its logs could not be diagnosed; the emitter's log says why",
    Attr.FAILURE_FINGERPRINT: fingerprint(cluster.UNKNOWN.kind),
}

_log = logging.getLogger(__name__)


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
        self._parsed_bytes = 0
        self._has_faulted = False

    def prepare(self, chunk: Chunk) -> int:
        """Returns how many bytes are ready. The rest waits, so that a burst stalls no other log."""
        clock = Clock(self._index.zone, chunk.marks[-1].time)
        self._parsed_bytes = end = 0
        for line in chunk.data.split(b"\n"):
            start, end = end, end + len(line) + 1
            event = b"FAILED" in line and self._dialects[Kind.EVENTS].read(
                terminal.clean(line), clock
            )
            if (
                event
                and messages.JOB_FAILED.match(event.body)
                and (key := event_key(event)) not in self._index.diagnoses
                and not self._index.is_repeated_event(event)
            ):
                if self._parsed_bytes >= _STEP_BYTES:
                    return start
                self._parsed_bytes += _LEAST_JOB_BYTES
                self._index.diagnoses[key] = self._diagnose(event)
        return len(chunk.data)

    def _diagnose(self, event: Record) -> Attributes:
        try:
            return diagnose(self._records(event), self._table).attributes()
        except Exception:
            if not self._has_faulted:
                _log.exception("a failed job cannot be diagnosed, so its cause is unknown")
            self._has_faulted = True
            return _UNDIAGNOSED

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
        deaths = self._index.node_deaths.between(submitted, event.time)
        records.node_losses = [Entry(time, line, 0, {}) for time, line in deaths]
        supervisor = list(self._last_entries(files.supervisor_log(name), job))
        lines, written = self._driver_lines(job)
        if exit_code := event_field(event, exec_jobs.EXIT_CODE_KEY):  # `exec` has no supervisor.
            job.exit, job.exit_code = job.end, int(exit_code)
        elif not (lines and (supervisor or any(lines[1:]))):
            # Its driver ran elsewhere or its end is out of reach, and it may have survived
            # any error of a worker here.
            return records
        for entry in supervisor:
            if code := messages.EXIT_CODE.match(entry.body):
                job.exit, job.exit_code = entry, int(code[1])
            elif entry.body.startswith(messages.ENTRYPOINT_STARTS):
                job.exit = job.exit_code = None  # That was an earlier job with this id.
        records.driver = list(self._entries(files.driver_log(name), b"\n".join(lines), written))
        records.workers = self._of_own_workers(job)
        addresses = self._add_echoes(records, lines[-_ECHOED_LINES:], written)
        job.incidents = list(_crashes(records, written))
        gone = (messages.node_death(line) for _, line in deaths)
        job.node_ids = {each.node_id for each in gone if each.address in addresses}
        records.serve = self._of_serve(records)
        return records

    def _driver_lines(self, job: Job) -> tuple[list[bytes], int]:
        """The last lines of this job's part of the log, each of a bounded length, and its time."""
        data, written = self._tail(files.driver_log(job.name), job, _SEARCHED_BYTES)
        self._parsed_bytes += len(data) // 16  # Searching is so much cheaper than parsing.
        lines: list[bytes] = []
        room = {False: _DRIVER_BYTES, True: _DRIVER_BYTES}  # A flood of echoes has its own.
        has_own = False
        for number, line in enumerate(islice(_backwards(data), _SEARCHED_LINES)):
            is_echo = bool(messages.ECHO.match(line))
            if is_echo and (number >= _ECHOED_LINES or room[True] <= 0):
                continue
            lines.append(_shortened(line))
            room[is_echo] -= len(lines[-1])
            has_own |= bool(line and not is_echo)
            # Ray appends to the log of an earlier job with the same id.
            is_first = messages.DRIVER_LOG_STARTS.match(line)
            if is_first or room[False] <= 0 or len(lines) >= _DRIVER_LINES + _ECHOED_LINES:
                break
        return lines[::-1] if has_own else [], written

    def _of_own_workers(self, job: Job) -> list[Entry]:
        workers = [
            item
            for item in self._index.workers.items()
            if not item[1].is_driver and owners.job_of(item[1], self._index) in job.job_ids
        ]
        keys = (
            f"worker-{worker_id}-{job_id}-{worker.pid}.err"
            for worker_id, worker in workers[-_MOST_WORKERS:]
            for job_id in (worker.job_id, files.NO_JOB)
        )
        return [entry for key in keys for entry in self._last_entries(key, job)]

    def _of_serve(self, records: JobRecords) -> list[Entry]:
        """The errors of its replicas, and of the controller if an application failed."""
        job = records.job
        entries = [
            each for each in records.workers if each.get(Attr.ACTOR).startswith("ServeReplica")
        ]
        if any(messages.FAILED_APPLICATION.search(each.body) for each in records.driver):
            paths = sorted(self._logs_dir.glob("serve/controller_*.log"))
            for path in paths[-_MOST_CONTROLLERS:]:
                entries += self._last_entries(f"serve/{path.name}", job, CHUNK_BYTES)
        return [
            each
            for each in entries
            if each.severity >= ERROR and (job.started or 0) <= each.time <= records.now + _SLACK
        ]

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
        self._parsed_bytes += len(data)
        while offset < len(data):
            piece = data[offset : offset + CHUNK_BYTES]
            chunk = Chunk(key, piece, offset, (Mark(len(piece), written),), final=True)
            clock = Clock(self._index.zone, written)
            frames = frame(chunk, self._dialects[log.kind], clock, state.rest, state.joined)
            state.rest, state.joined = frames.rest, frames.joined
            state.timeline.place(key, frames.records, chunk, Starts())
            origins.mark_rays_lines(log, piece, frames.records)
            state.wraps = self._masker.mask(piece, frames.records, state.wraps)
            for run in marker_runs(chunk, frames.records, state):
                names = self._masker.attributes(state.names())
                for each in run:
                    if log.kind is files.Kind.DRIVER and echoed_pid(piece, each.offset):
                        continue  # With RAY_COLOR_PREFIX=0, it may be a worker's line.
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

    def _last_entries(self, key: str, job: Job, size: int = _OTHER_BYTES) -> Iterator[Entry]:
        data, written = self._tail(key, job, size)
        lines = data.split(b"\n")[-_OTHER_LINES * size // _OTHER_BYTES :]
        return self._entries(key, b"\n".join(map(_shortened, lines)), written)

    def _tail(self, key: str, job: Job, size: int) -> tuple[bytes, int]:
        """A file's last whole lines, and its time. Nothing, if the file is older than the job."""
        path = self._logs_dir / key
        with suppress(OSError):
            if path.is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    status = os.fstat(file.fileno())
                    start = file.seek(max(status.st_size - size, 0))
                    data = file.read(size)
                if status.st_mtime_ns >= (job.started or 0) - _SLACK:
                    return data.partition(b"\n")[2] if start else data, status.st_mtime_ns
        return b"", 0


def _backwards(data: bytes) -> Iterator[bytes]:
    end = len(data)
    while end > 0:
        start = data.rfind(b"\n", 0, end) + 1
        yield data[start:end]
        end = start - 1


def _shortened(line: bytes) -> bytes:
    """It ends between two words, since a secret that is cut short may no longer look like one."""
    if len(line) <= _LINE_BYTES:
        return line
    if (redrawn := line.find(b"\r", -_LINE_BYTES, -1)) >= 0:
        return line[redrawn:]  # A traceback may begin behind a progress bar.
    return line[: max(line.rfind(b" ", 0, _LINE_BYTES), 0)] + " …".encode()


def _crashes(records: JobRecords, written: int) -> Iterator[Entry]:
    """The raylet of any node tells the driver when one of its workers has died."""
    driver = records.driver[-_ECHOED_LINES:]
    heard = {each.get(Attr.PID) for each in records.workers}
    named = set(re.findall(r"\bpid[=:] ?(\d+)", " ".join(each.body for each in driver)))
    follows_one_heard = False
    for entry, following in zip(driver, [*driver[1:], None], strict=False):
        notice = messages.NOTICE.match(body := entry.body.encode())
        if not (notice and messages.WORKER_CRASH.match(body, notice.end())):
            follows_one_heard = False
            continue
        facts = messages.worker_crash(entry.body)
        fields = {name: str(facts.get(name, "")) for name in (Attr.PID, Attr.REASON)}
        # Ray echoes equal lines of several workers once, so a peer's death only seems silent.
        if follows_one_heard and fields[Attr.PID] not in heard | named:
            continue
        follows_one_heard = fields[Attr.PID] in heard
        text = entry.body
        if following and messages.SETUP_HOOK_FILE in following.body:
            text += "\n" + following.body  # The notice ends in the hook's traceback.
        yield Entry(written, text, ERROR, {**fields, Attr.EVENT: Event.WORKER_CRASH})
