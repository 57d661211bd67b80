"""A job as its records show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from raylog_otel.knowledge import files, messages
from raylog_otel.records import SECOND, Entry
from raylog_otel.schema import DATADOG_STATUS, METADATA_PREFIX, Attr, Event, JobState, Tag


class Scope(NamedTuple):
    """One life of one cluster. Only within it is an id unique."""

    cluster: str
    session: str

    def __str__(self) -> str:
        return " ".join(filter(None, self))

    def is_called(self, name: str) -> bool:
        return name == self.cluster or self.session.startswith(name)


@dataclass(slots=True, eq=False)
class Job:
    """A submission, or a driver that was not submitted."""

    scope: Scope
    submission_id: str = ""
    job_ids: list[str] = field(default_factory=list)  # A submission may start several drivers.
    start: Entry | None = None
    end: Entry | None = None  # The head's word, or else the last line of a plain driver.
    exit: Entry | None = None  # The supervisor's line with the exit code.
    exit_code: int | None = None
    was_started: bool = False  # Its supervisor has said so.
    node_ids: set[str] = field(default_factory=set)
    setups: list[Entry] = field(default_factory=list)  # The ends of its environments' set-ups.
    incidents: list[Entry] = field(default_factory=list)  # Kills, crashes and device errors.
    replicas: set[str] = field(default_factory=set)  # Of the applications that it deployed.
    given_name: str = ""  # Its `job_name`, which other jobs may have too.
    owner: str = ""
    entrypoint: str = ""
    metadata: dict[str, str] = field(default_factory=dict)

    def learn_info(self, entry: Entry) -> None:
        """Takes what one of its records adds. One may have been sent before the GCS answered."""
        self.given_name = self.given_name or entry.get(Tag.JOB_NAME)
        self.owner = self.owner or entry.get(Tag.JOB_OWNER)
        self.entrypoint = self.entrypoint or entry.get(Attr.ENTRYPOINT)
        for key, value in entry.fields.items():
            if key.startswith(METADATA_PREFIX):
                self.metadata.setdefault(key.removeprefix(METADATA_PREFIX), value)

    def start_anew(self) -> None:
        """Forgets an earlier job that had this submission id, and was deleted."""
        self.end = self.exit = self.exit_code = None
        self.incidents, self.setups, self.was_started = [], [], False
        self.given_name, self.owner, self.entrypoint, self.metadata = "", "", "", {}

    @property
    def job_id(self) -> str:
        return self.job_ids[-1] if self.job_ids else ""

    @property
    def name(self) -> str:
        """The id by which commands take it."""
        return self.submission_id or self.job_id

    @property
    def title(self) -> str:
        """As in `raysubmit_3 (bert, by ana)`."""
        given_name = "" if self.given_name == self.name else self.given_name
        about = ", ".join(filter(None, (given_name, self.owner and f"by {self.owner}")))
        return f"{self.name} ({about})" if about else self.name

    @property
    def state(self) -> str:
        if self.end:
            return self.end.get(Attr.STATUS) or self.end.get(DATADOG_STATUS) or JobState.ENDED
        if self.exit_code is not None:
            return JobState.FAILED if self.exit_code else JobState.SUCCEEDED
        if not self.start:
            return JobState.UNKNOWN
        return JobState.RUNNING if self.has_run else JobState.PENDING

    @property
    def is_active(self) -> bool:
        """Whether it is pending or running."""
        return bool(self.start) and not self.end and self.exit_code is None

    @property
    def started(self) -> int | None:
        return self.start.time if self.start else None

    @property
    def ended(self) -> int | None:
        last = self.end or self.exit
        return last.time if last else None

    @property
    def duration_s(self) -> float | None:
        if self.started is None or self.ended is None:
            return None
        return round(max(self.ended - self.started, 0) / SECOND, 1)

    @property
    def env_hashes(self) -> set[str]:
        return {each.get(Attr.ENV_HASH) for each in (*self.setups, self.end) if each} - {""}

    @property
    def failed_setups(self) -> list[Entry]:
        return [each for each in self.setups if each.event == Event.ENV_FAILED]

    @property
    def has_run(self) -> bool:
        """Whether its entrypoint was started, as far as the records show."""
        return bool(self.job_ids or self.exit or self.was_started)

    def owns(self, entry: Entry) -> bool:
        submission_id = entry.get(Tag.SUBMISSION_ID)
        return (
            submission_id == self.submission_id
            if submission_id
            else entry.get(Tag.JOB_ID) in self.job_ids
        )

    @property
    def never_ran(self) -> bool:
        return self.end is not None and messages.SETUP_FAILED in self.end.body


@dataclass(slots=True)
class JobRecords:
    """All that a diagnosis rests on. Each list is oldest first."""

    job: Job
    now: int
    nodes: Mapping[str, Entry] = field(default_factory=dict)  # Some record of each, for its names.
    other_jobs: Sequence[Job] = ()  # Of its cluster.
    node_losses: Sequence[Entry] = ()  # Its cluster's lost nodes, and all containers that exited.
    driver: list[Entry] = field(default_factory=list)  # Its newest lines and errors.
    workers: list[Entry] = field(default_factory=list)  # Their newest errors, and their last lines.
    # The rest is read only for a job whose own last lines do not settle it.
    serve: list[Entry] = field(default_factory=list)  # Serve's errors, of any job.
    groups: list[Entry] = field(default_factory=list)  # The GCS's lines on its placement groups.
    waits: list[Entry] = field(default_factory=list)  # What Ray could not place, for any job.
    actors: list[Entry] = field(default_factory=list)  # The GCS's lines on where they were placed.
    node_errors: list[Entry] = field(default_factory=list)  # The last ones of nodes that were lost.
    node_joins: list[Entry] = field(default_factory=list)
    memory_kills: list[Entry] = field(default_factory=list)  # The GCS's word of Ray's, for any job.
    kernel_kills: list[Entry] = field(default_factory=list)
    heartbeats: list[Entry] = field(default_factory=list)

    def node(self, node_id: str) -> Entry:
        return self.nodes.get(node_id) or Entry(0, "", 0, {Tag.NODE_ID: node_id})

    def is_head(self, node_id: str) -> bool:
        of_gcs = (each for each in self.node_losses if each.get(Attr.FILE) == files.GCS_LOG)
        runs_gcs = bool(node_id) and any(each.get(Tag.NODE_ID) == node_id for each in of_gcs)
        return runs_gcs or self.node(node_id).get(Tag.ROLE) == "head"


def host_of(entry: Entry) -> str:
    """The pod, or else the host, of a record's node."""
    return entry.get(Tag.POD) or entry.get(Tag.HOST)
