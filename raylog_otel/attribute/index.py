"""All that is known of who wrote what in one session folder. It is rebuilt from the files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from sys import intern

from raylog_otel.attribute.applications import Applications
from raylog_otel.attribute.bounded import Recent, Series, forget_oldest
from raylog_otel.attribute.installs import Installs
from raylog_otel.attribute.long_waits import LongWaits
from raylog_otel.attribute.waits import Demands
from raylog_otel.knowledge import files, libraries
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.parse.timestamps import Zone, name_time
from raylog_otel.records import MILLISECOND, Attributes, Record, Value
from raylog_otel.schema import FIELD_PREFIX, Attr, Source

RAY_ITSELF = "\0"
"""In place of a submission: the driver is Ray's dashboard or its agent."""

# A driver's core log starts this soon after it has logged that it is connected: 3 to 64 ms was
# seen, and the second figure allows for a machine under load.
_USUAL, _LONGEST = 150 * MILLISECOND, 1000 * MILLISECOND


class Jobs:
    """Which job ids are users', and which submission each belongs to."""

    def __init__(self) -> None:
        self._users: Recent[str, None] = Recent()
        self._submissions: Recent[str, str] = Recent()
        self._drivers: Recent[str, tuple[str, ...]] = Recent()
        self._certain: Recent[str, None] = Recent()
        self._internal: set[str] = set()
        self._connects: Series[str] = Series()
        self._starts: Series[str] = Series()
        self._unpaired: Recent[tuple[int, str], None] = Recent()
        self._changed = False

    def state(self, job_id: str, submission_id: str) -> None:
        """Ray itself says whose job this is. The submission is "" for a plain driver."""
        # Ray takes a driver under `exec` for a plain one.
        if submission_id or not (job_id in self._certain and job_id in self._submissions):
            self._certain[job_id] = None
            self._link(job_id, submission_id)

    def saw_user_work(self, job_id: str) -> None:
        if job_id not in self._users:
            self._users[job_id] = None

    def saw_connect(self, time: int, submission_id: str) -> None:
        if (time, submission_id) not in self._connects.between(time, time):
            self._connects.add(time, submission_id)
            self._unpaired[time, submission_id] = None
            self._changed = True

    def saw_core_log(self, time: int, job_id: str) -> None:
        self._starts.add(time, job_id)
        self._changed = True

    def is_certain(self, job_id: str) -> bool:
        return job_id in self._certain

    def is_internal(self, job_id: str) -> bool:
        self._pair()
        return job_id in self._internal

    def is_users(self, job_id: str) -> bool:
        """False also where nothing shows either way."""
        return not self.is_internal(job_id) and job_id in self._users

    def submission_of(self, job_id: str) -> str:
        self._pair()
        return self._submissions.get(job_id, "")

    def drivers_of(self, submission_id: str) -> tuple[str, ...]:
        """In the order of their ids, which are little-endian counts."""
        self._pair()
        return self._drivers.get(submission_id, ())

    def _link(self, job_id: str, submission_id: str) -> None:
        if earlier := self._submissions.pop(job_id, ""):
            others = self._drivers.get(earlier, ())
            self._drivers[earlier] = tuple(job for job in others if job != job_id)
        if submission_id == RAY_ITSELF:
            self._internal.add(job_id)
            return
        self._internal.discard(job_id)
        self._users[job_id] = None
        if submission_id:
            self._submissions[job_id] = submission_id
            drivers = {*self._drivers.get(submission_id, ()), job_id}
            self._drivers[submission_id] = tuple(
                sorted(drivers, key=lambda job: bytes.fromhex(job)[::-1])
            )

    def _pair(self) -> None:
        """Pairs each `Connected` line with the core log that follows it, where only one fits."""
        while self._changed:
            self._changed = False
            for window in (_USUAL, _LONGEST):
                for connect in list(self._unpaired):
                    jobs = self._candidates(connect, window)
                    if len(jobs) == 1 and not self._has_rival(connect, jobs[0], window):
                        del self._unpaired[connect]
                        if jobs[0][1] not in self._certain:
                            self._link(jobs[0][1], connect[1])
                        self._changed = True

    def _candidates(self, connect: tuple[int, str], window: int) -> list[tuple[int, str]]:
        time, submission_id = connect
        return [
            (start, job_id)
            for start, job_id in self._starts.between(time, time + window)
            if self._owner(job_id) in (None, submission_id)
        ]

    def _owner(self, job_id: str) -> str | None:
        if job_id in self._internal:
            return RAY_ITSELF
        return self._submissions.get(job_id, "" if job_id in self._certain else None)

    def _has_rival(self, connect: tuple[int, str], start: tuple[int, str], window: int) -> bool:
        """Another driver's line fits this core log as well, or is left with no other."""
        return any(
            other[1] != connect[1]
            and other in self._unpaired
            and (start in (fitting := self._candidates(other, window)) or not fitting)
            for other in self._connects.between(start[0] - _LONGEST, start[0])
        )


_WORKERS = 60_000
_NO_NAMES: Mapping[str, Value] = {}


@dataclass(slots=True)
class TrialSpan:
    """A time in which a worker certainly ran one of Tune's trials."""

    name: str
    experiment: str
    start: int
    end: int
    writes: dict[str, int]  # When each stream had last been written, as the trial was first seen.


@dataclass(slots=True)
class Execution:
    """One run of a dataset."""

    operators: frozenset[str]
    start: int
    end: int = 0


@dataclass(slots=True)
class Worker:
    """A worker or a driver. There may be very many, so those without names or trials share none."""

    job_id: str = ""
    name: str | None = None  # Of its actor; "" once it has run a plain task.
    is_recalled: bool = False  # The name is its last marker's, which may be its actor's repr.
    submission_id: str = ""  # That it supervises.
    node_id: str = ""
    serve_instance: str = ""
    spawned: int = 0
    ended: int = 0
    is_driver: bool = False
    pid: int = 0
    names: Mapping[str, Value] = field(default_factory=lambda: _NO_NAMES)  # Its rank and run.
    trials: tuple[TrialSpan, ...] = ()


@dataclass(slots=True)
class Submission:
    supervisor: Worker | None = None
    connected: int = 0  # When its last driver did.
    submitted: int = 0
    executions: Recent[str, Execution] = field(default_factory=lambda: Recent(200))  # By dataset.
    closing_event: str | None = None  # The id of the first `Completed` event, of perhaps several.


class OwnerIndex:
    """The workers, jobs, submissions and installs that the evidence has shown so far."""

    def __init__(self, zone: Zone) -> None:
        self.zone = zone
        self.jobs = Jobs()
        self.installs = Installs()
        self.demands = Demands()
        self.long_waits = LongWaits(self.demands)
        self.node_hosts: Recent[str, str] = Recent()  # Of dead nodes, from the GCS.
        self.node_deaths: Series[str] = Series()  # The GCS's lines.
        self.diagnoses: Recent[tuple[str, str], Attributes] = Recent(5000)  # See `event_key`.
        self.workers: dict[str, Worker] = {}
        self.by_pid: dict[int, tuple[Worker, ...]] = {}
        self.spawns: Series[int] = Series()  # The pids that the raylet started.
        self.unclaimed_spawns: Recent[int, int] = Recent()  # By pid, until its files are found.
        self.submissions: Recent[str, Submission] = Recent()
        self.running_execs: Recent[str, None] = Recent()
        self.repeated_events: Recent[str, None] = Recent()
        self.job_starts: Recent[str, int] = Recent()  # Only the head's files have these.
        self.job_ends: Recent[str, int] = Recent()
        self.applications = Applications()
        self.serve_workers: Recent[str, Worker] = Recent()
        self.serve_instances: Recent[str, None] = Recent()  # Those with a file of their own.
        self.ranks: Recent[tuple[str, int], int] = Recent()  # By node id and pid.
        self.datasets: Recent[bytes, str] = Recent()  # To the submission that ran each.
        self.driver_lines: dict[int, None] = {}  # See `line_key`.
        self.setup_lines: dict[int, None] = {}
        self.tpu_levels: Recent[int, frozenset[str]] = Recent()  # Which files each pid has.
        self.tpu_offsets: Recent[int, int] = Recent()  # From UTC, by pid.
        self.has_data_log = False
        self.on_head = False

    def notice(self, log: LogInfo) -> None:
        """Learns what a file's name tells."""
        if log.kind in (Kind.WORKER, Kind.CORE):
            worker = self.notice_worker(log.worker_id, log.job_id, log.pid)
            worker.is_driver = log.source == Source.DRIVER
        elif log.kind is Kind.DRIVER:
            self.submission(log.submission_id)
        elif log.kind is Kind.SERVE:
            self.serve_instances[serve_instance(log)] = None
        elif log.kind is Kind.TPU and log.level:
            self.tpu_levels[log.pid] = self.tpu_levels.get(log.pid, frozenset()) | {log.level}
        self.has_data_log |= log.key == files.DATA_LOG
        self.on_head |= log.key == files.GCS_LOG

    def notice_worker(self, worker_id: str, job_id: str, pid: int) -> Worker:
        worker = self.worker(worker_id)
        worker.job_id = worker.job_id or intern(job_id)
        worker.spawned = worker.spawned or self.unclaimed_spawns.pop(pid, 0)
        if worker.pid != pid:
            worker.pid = pid
            self.by_pid[pid] = (*self.by_pid.pop(pid, ()), worker)
            forget_oldest(self.by_pid, _WORKERS)
        return worker

    def worker(self, worker_id: str) -> Worker:
        if not (worker := self.workers.get(worker_id)):
            worker = self.workers[worker_id] = Worker()
            forget_oldest(self.workers, _WORKERS)
        return worker

    def saw_spawn(self, time: int, pid: int) -> None:
        self.spawns.add(time, pid)
        waiting = [worker for worker in self.by_pid.get(pid, ()) if not worker.spawned]
        if len(waiting) == 1:
            waiting[0].spawned = time
        else:
            self.unclaimed_spawns[pid] = time

    def possible_replicas(self, worker: Worker) -> list[str]:
        """Those of its deployment whose files began while it ran, and that are no other's."""
        letters = libraries.letters((worker.name or "").partition(":")[2])
        taken = {each.serve_instance for each in self.serve_workers.values()}
        return [
            replica_id
            for replica_id, replica in self.applications.replicas.items()
            if replica.file_letters == letters
            and replica_id not in taken
            and worker.spawned <= replica.logged <= (worker.ended or replica.logged)
        ]

    def job_end(self, job_id: str) -> int:
        """0 while it runs. A driver's own raylet logs its start as other raylets log its end."""
        driver = self.workers.get(job_id + "f" * 48)
        return driver.ended if driver and not self.on_head else self.job_ends.get(job_id, 0)

    def is_workers_pid(self, pid: int | None) -> bool:
        """A driver is not echoed, so a prefix with its pid is its own."""
        return any(not worker.is_driver for worker in self.by_pid.get(pid or 0, ()))

    def submission(self, submission_id: str) -> Submission:
        known = self.submissions.get(submission_id)
        return known or self.submissions.setdefault(submission_id, Submission())

    def tpu_file_start(self, log: LogInfo) -> int:
        return name_time(log.begun, self.zone, self.tpu_offsets.get(log.pid))

    def is_repeated_event(self, record: Record) -> bool:
        """A job's start and end count only once, and only from the head, where it was submitted."""
        submission_id = event_field(record, "submission_id")
        if not submission_id or event_field(record, "job_id"):
            return False
        was_started_here = self.on_head or self.submission(submission_id).submitted
        return not was_started_here or event_field(record, "event_id") in self.repeated_events


def event_field(record: Record, key: str) -> str:
    """A key of a line in one of Ray's event files."""
    return str(record.fields.attributes.get(FIELD_PREFIX + key, ""))


def event_key(record: Record) -> tuple[str, str]:
    return event_field(record, "submission_id"), event_field(record, "event_id")


def serve_instance(log: LogInfo) -> str:
    """The replica id, pid or address that ends the name of one of Serve's files."""
    return log.name.removesuffix(".log").rpartition("_")[2]


def line_key(time_ms: int, file: object, line: object) -> int:
    """Knows a line of Ray's Python logging again in a second file."""
    return hash((time_ms, file, line))


def line_key_of(record: Record) -> int:
    place = record.fields.attributes.get
    return line_key(record.stated_ms, place(Attr.CODE_FILE), place(Attr.CODE_LINE))
