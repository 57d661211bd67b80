"""What happened to one job, in order, and the finding that a diagnosis draws from it."""

from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from raylog_otel.diagnose import ending as endings
from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.incidents import Incident, Incidents, Worker
from raylog_otel.diagnose.job import JobRecords
from raylog_otel.diagnose.output import Output
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.records import MINUTE, SECOND, Entry
from raylog_otel.schema import JobState

LONGEST_TIMEOUT = 35 * MINUTE  # By default, a collective waits up to 30 minutes for a rank.
ONE_BURST = MINUTE  # Incidents so close together are taken for one failure and what it set off.
ONE_STEP = 10 * SECOND  # From an error in one process to the next process's report of it.
LINES_TO_NOTICE = 200  # A driver that printed more after an error has outlived it.


@dataclass(frozen=True, slots=True)
class Finding:
    """The error that explains the rest, and where it happened."""

    error: Error
    worker: Worker | None = None
    node_id: str = ""
    silent: tuple[Worker, ...] = ()  # For an echo: the peers that reported nothing.
    support: tuple[Entry, ...] = ()  # Other records that show it.
    before: Error | None = None  # For a lost node: its own last error.


class History:
    """A job's records, read once: its driver's output, how that ended, and all other incidents."""

    def __init__(self, records: JobRecords, table: FailureTable) -> None:
        self.records, self.table = records, table
        job = self.job = records.job
        self.driver = Output(records.driver, table)
        has_failed = job.state == JobState.FAILED
        self.ending = endings.of_job(job, self.driver, table) if has_failed else None
        self.incidents = Incidents(
            records, self.driver, self.ending.text if self.ending else "", table
        )
        # By the earlier of the two ends: one is a local stamp, and may have been read hours off.
        self.end = min((each.time for each in (job.end, job.exit) if each), default=0)

    @cached_property
    def last_output(self) -> Entry | None:
        lines = [*(each.last_line for each in self.incidents.workers), *self.driver.last_lines(1)]
        return max(filter(None, lines), key=attrgetter("time"), default=None)

    @property
    def last_output_time(self) -> int:
        return self.last_output.time if self.last_output else 0

    def recent(self, span: int = LONGEST_TIMEOUT) -> list[Incident]:
        """The incidents from `span` before the job's end on, oldest first."""
        return [each for each in self.incidents.all if each.time >= self.end - span]

    def background_error(self) -> Error | None:
        """It ended a thread, or a task whose result nobody took. Others may then wait in vain."""
        of_threads = [each for each in self.driver.tracebacks if each.is_in_thread]
        recent = [
            each
            for each in (*self.driver.unclaimed, *of_threads)
            if each.error.is_root and each.lines_after < LINES_TO_NOTICE
        ]
        return recent[-1].error if recent else None


def first_of_last_burst(incidents: list[Incident]) -> Incident | None:
    """The job outlived earlier bursts, and within one the first set off the rest."""
    return next((each for each in incidents if incidents[-1].time - each.time <= ONE_BURST), None)


def first_cause(incidents: list[Incident]) -> Incident | None:
    """The likeliest cause among them. A logged traceback counts only where nothing surer does."""
    # A rank that first reported a lost peer and then died was ended by its watchdog.
    echoing = {each.worker for each in incidents if each.error.failure.is_echo}
    causes = [
        each
        for each in incidents
        if not each.was_outlived
        and (each.error.is_root or (each.is_crash and each.worker not in echoing))
    ]
    return first_of_last_burst([each for each in causes if each.is_certain] or causes)
