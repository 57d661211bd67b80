"""Reads and diagnoses the jobs of a period, with enough of the time before to tell what is new."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from raylog_otel.diagnose import suspects
from raylog_otel.diagnose.diagnosis import diagnose
from raylog_otel.diagnose.groups import DiagnosedJob, FailureGroup, group
from raylog_otel.diagnose.job import Job, Scope, host_of
from raylog_otel.diagnose.suspects import Suspect
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.query import job_records
from raylog_otel.query.catalog import Catalog, within
from raylog_otel.query.store import Query, Store
from raylog_otel.records import DAY, Entry
from raylog_otel.schema import Attr, Event, Tag

# The time before a period goes back to the first of these limits that is reached.
_LONGEST_HISTORY = 7 * DAY
_MOST_EARLIER = {Event.JOB_FAILED: 200, Event.JOB_FINISHED: 1000}


@dataclass(frozen=True)
class Period:
    since: int  # 0 for all that the store has.
    jobs: list[DiagnosedJob]  # In any state, oldest first.
    groups: list[FailureGroup]
    suspects: list[Suspect]
    earlier: list[DiagnosedJob]  # The jobs that ended before it, by which a failure is new or not.
    nodes: Mapping[str, Entry]  # Some record of each, for its names.

    @property
    def earlier_since(self) -> int:
        return min((each.time for each in self.earlier), default=self.since)

    def node(self, node_id: str) -> Entry:
        return self.nodes.get(node_id) or Entry(0, "", 0, {Tag.NODE_ID: node_id})

    def name_of(self, node_id: str) -> str:
        """Its host or pod, with the start of its id if a cluster had several nodes there."""
        node = self.node(node_id)
        return host_of(node) if host_of(node) not in self._shared_hosts else node.place

    def places_of(self, job: DiagnosedJob) -> list[str]:
        """The head runs most drivers, so it is named only for a job that had no other node."""
        workers = [each for each in job.node_ids if self.node(each).get(Tag.ROLE) != "head"]
        return sorted(set(map(self.name_of, workers or job.node_ids)))

    @cached_property
    def _shared_hosts(self) -> set[str]:
        nodes = Counter((host_of(e), e.get(Tag.SESSION)) for key, e in self.nodes.items() if key)
        return {"", *(host for (host, _), count in nodes.items() if count > 1)}


def read(store: Store, table: FailureTable, since: int = 0, cluster: str = "") -> Period:
    """Earlier jobs are diagnosed too, since the head's own fingerprints know only its own files."""
    start = _start_of_history(store, since, cluster) if since else 0
    catalog = Catalog(store, start, cluster)
    every = diagnosed(store, catalog, catalog.jobs(), table)
    # A job that still runs or waits is of the period, unless its cluster had gone by then.
    open_ended = [e for e in every if e.time < since and e.job.is_active and not e.has_failed]
    alive = _still_there(store, catalog, {each.job.scope for each in open_ended}, since)
    lasting = {each for each in open_ended if each.job.scope in alive}
    during = [each for each in every if each.time >= since or each in lasting]
    earlier = [each for each in every if 0 < each.time < since and each not in lasting]
    began_earlier = [each for each in lasting if each.has_waited]
    groups = group(during, [*earlier, *began_earlier] if earlier else None)
    found = suspects.find(during, catalog.nodes)
    return Period(since, during, groups, found, earlier, catalog.nodes)


def diagnosed(
    store: Store, catalog: Catalog, jobs: Sequence[Job], table: FailureTable
) -> list[DiagnosedJob]:
    records = job_records.read(store, catalog, jobs, table)
    return [DiagnosedJob(job, diagnose(records.pop(job), table)) for job in jobs]


def _start_of_history(store: Store, since: int, cluster: str) -> int:
    before = Query(since=max(since - _LONGEST_HISTORY, 1), until=since, needs_diagnoses=False)
    before = before.of_cluster(cluster)
    queries = [replace(before, last=n).where(Attr.EVENT, each) for each, n in _MOST_EARLIER.items()]
    ends = list(store.read(queries))
    starts = [ends[0].time if ends else since]
    for event, most in _MOST_EARLIER.items():
        if len(times := [each.time for each in ends if each.event == event]) >= most:
            starts.append(times[0])
    return max(starts)


def _still_there(store: Store, catalog: Catalog, scopes: set[Scope], since: int) -> set[Scope]:
    latest = Query(since=since, last=1, needs_diagnoses=False)
    queries = [within(scope, latest) for scope in sorted(scopes)]
    return set(map(catalog.scope, store.read(queries))) if queries else set()
