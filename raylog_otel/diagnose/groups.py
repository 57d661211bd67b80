"""Sorts diagnosed jobs into groups that have the same failure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from raylog_otel.diagnose.explanation import Diagnosis
from raylog_otel.diagnose.job import Job
from raylog_otel.knowledge.failures import cluster
from raylog_otel.schema import Cause, JobState, Tag


@dataclass(frozen=True, eq=False)
class DiagnosedJob:
    job: Job
    diagnosis: Diagnosis

    @cached_property
    def has_failed(self) -> bool:
        """Also a job that lost its head, and so has no record of its end."""
        is_blamed = self.diagnosis.cause not in (Cause.NONE, Cause.UNKNOWN)
        return is_blamed or self.job.state == JobState.FAILED

    @property
    def has_waited(self) -> bool:
        """It still does, or was stopped while it did."""
        return not self.has_failed and self.diagnosis.failure.kind.startswith("waiting.")

    @property
    def is_silent(self) -> bool:
        return self.diagnosis.failure is cluster.SILENT

    @cached_property
    def time(self) -> int:
        """When it ended, or else the last that is known of its trouble. 0 if nothing is."""
        shown = (each.entry.time for each in self.diagnosis.evidence)
        return self.job.ended or max(shown, default=self.job.started or 0)

    @property
    def first_time(self) -> int:
        """A wait, unlike a failure, has a beginning."""
        shown = [each.entry.time for each in self.diagnosis.evidence if self.has_waited]
        return min([self.time, *shown])

    @cached_property
    def node_ids(self) -> set[str]:
        """Where it failed, if the diagnosis says so. Otherwise all nodes that it ran on."""
        node_id = self.diagnosis.details.get(Tag.NODE_ID)
        is_witness = self.diagnosis.failure.is_echo  # That node only waited for another.
        return {str(node_id)} if node_id and not is_witness else self.job.node_ids


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """The jobs with one fingerprint."""

    members: list[DiagnosedJob]  # Oldest first.
    earlier: int | None  # How many had it before the period. None if no earlier job is known.

    @property
    def latest(self) -> DiagnosedJob:
        """The job to look at."""
        return self.members[-1]

    @property
    def fingerprint(self) -> str:
        return self.latest.diagnosis.fingerprint

    @property
    def is_new(self) -> bool | None:
        return None if self.earlier is None else not self.earlier

    @property
    def first_seen(self) -> int:
        return min(each.first_time for each in self.members)

    @property
    def last_seen(self) -> int:
        return self.latest.time

    @property
    def owners(self) -> dict[str, int]:
        return _by_count(each.job.owner for each in self.members)

    @property
    def names(self) -> dict[str, int]:
        return _by_count(each.job.given_name for each in self.members)

    @property
    def node_ids(self) -> dict[str, int]:
        return _by_count(node_id for each in self.members for node_id in each.node_ids)


def group(
    jobs: Sequence[DiagnosedJob], earlier: Sequence[DiagnosedJob] | None = None
) -> list[FailureGroup]:
    """The failed and waiting jobs, largest group first. `earlier` are those before the period."""
    members: dict[str, list[DiagnosedJob]] = defaultdict(list)
    for each in sorted(jobs, key=attrgetter("time")):
        if each.has_failed or each.has_waited:
            members[each.diagnosis.fingerprint].append(each)
    before = Counter(each.diagnosis.fingerprint for each in earlier or ())
    groups = [
        FailureGroup(some, None if earlier is None else before[fingerprint])
        for fingerprint, some in members.items()
    ]
    return sorted(groups, key=lambda each: (-len(each.members), -each.last_seen, each.fingerprint))


def _by_count(values: Iterable[str]) -> dict[str, int]:
    """The commonest first, and equals by name."""
    return dict(Counter(sorted(filter(None, values))).most_common())
