"""The evidence of which job deployed each of Serve's applications, and of their replicas."""

from bisect import bisect_right, insort
from dataclasses import dataclass, field
from typing import NamedTuple

from raylog_otel.attribute.bounded import Recent
from raylog_otel.records import SECOND

_ONE_DEPLOY = SECOND  # The controller logs a line for each of an application's deployments.
_REPEATED_WITHIN = 3 * SECOND


class Claim(NamedTuple):
    """A driver deployed the application at some time between these two."""

    time: int
    connected: int
    submission_id: str


@dataclass(slots=True)
class Replica:
    """Its start is by the controller's log, or else by its own."""

    started: int
    application: str = ""
    deployment: str = ""
    file_letters: str = ""
    logged: int = 0  # The first stamp in its file.


@dataclass(slots=True)
class Application:
    """A deploy replaces all replicas, so each replica belongs to the last deploy before it."""

    deploys: list[int] = field(default_factory=list)  # Only the head's files have these.
    last_line: int = 0  # That tells of a deploy. Ray 2.44 may repeat it after each replica's start.
    last_replica: int = 0
    is_from_config: bool = False  # No job deploys those.
    claims: set[Claim] = field(default_factory=set)
    # From the GCS, by a deploy's time: its job, and until when it was known to be the last.
    answers: Recent[int, tuple[str, int]] = field(default_factory=lambda: Recent(100))

    def saw_deploy(self, time: int) -> None:
        self.last_line = time
        if not 0 <= time - self.last_replica < _REPEATED_WITHIN:
            self.confirm_deploy()

    def confirm_deploy(self) -> None:
        if self.last_line - self.deploy_before(self.last_line) > _ONE_DEPLOY:
            insort(self.deploys, self.last_line)

    def deploy_before(self, time: int) -> int:
        at = bisect_right(self.deploys, time)
        return self.deploys[at - 1] if at else 0

    def job_by_gcs(self, time: int) -> str | None:
        """It is "" for an application from a config."""
        found = (job for since, (job, until) in self.answers.items() if since <= time <= until)
        return next(found, None)

    def claimant(self, deploy: int) -> str:
        """The submission whose `serve.run` can have waited for no deploy but this one."""
        taken: dict[int, set[str]] = {}
        for claim in sorted(self.claims):
            first, last = (bisect_right(self.deploys, at) for at in (claim.connected, claim.time))
            # The last may be another's, whose own claim is still to come.
            free = [each for each in self.deploys[first:last] if each not in taken]
            if len(free) == 1:
                taken[free[0]] = {claim.submission_id}
            elif not free and first < last:
                taken[self.deploys[last - 1]].add(claim.submission_id)
        names = taken.get(deploy, set())
        return min(names) if len(names) == 1 else ""


class Applications:
    """All that is known of Serve in one session folder."""

    def __init__(self) -> None:
        self.by_name: Recent[str, Application] = Recent(5000)
        self.replicas: Recent[str, Replica] = Recent()
        self.replica_ids: Recent[tuple[str, int], str] = Recent()  # By node id and pid.
        self.seen: set[str] = set()  # The first two names in this node's replicas and routes.
        self.hosts: set[str] = set()  # The jobs under whose ids Serve's actors run.

    def named(self, name: str) -> Application:
        return self.by_name.get(name) or self.by_name.setdefault(name, Application())

    def saw_name(self, name: str) -> None:
        if len(self.seen) < 2:
            self.seen.add(name)

    def saw_replica(self, replica_id: str, time: int) -> Replica:
        replica = self.replicas.setdefault(replica_id, Replica(time))
        replica.started = min(replica.started, time)
        return replica
