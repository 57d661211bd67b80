"""Names a node as suspect where jobs fail on it, and the same jobs succeed elsewhere.

Runs are compared only with runs of the same job, so a node that happens to get a broken job's
runs is not blamed for them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import comb

from raylog_otel.diagnose.groups import DiagnosedJob
from raylog_otel.diagnose.job import host_of
from raylog_otel.diagnose.same_job import job_key
from raylog_otel.records import Entry
from raylog_otel.schema import JobState, Tag

LEAST_FAILURES = 3
_TIMES_AS_OFTEN = 3
_MOST_CHANCE = 0.25  # That luck alone makes one of the nodes look so bad. It is an upper bound.


@dataclass(frozen=True, slots=True)
class Comparison:
    """The runs of one job that failed or succeeded, on some node and off it."""

    here: list[DiagnosedJob]
    elsewhere: list[DiagnosedJob]


@dataclass(frozen=True, slots=True)
class Suspect:
    """A node, or a host on which several nodes ran."""

    node_ids: frozenset[str]
    comparisons: list[Comparison]

    @property
    def here(self) -> list[DiagnosedJob]:
        return [run for each in self.comparisons for run in each.here]

    @property
    def elsewhere(self) -> list[DiagnosedJob]:
        return [run for each in self.comparisons for run in each.elsewhere]

    @property
    def failed_here(self) -> list[DiagnosedJob]:
        return _failed(self.here)

    @property
    def failed_elsewhere(self) -> list[DiagnosedJob]:
        return _failed(self.elsewhere)


def find(jobs: Sequence[DiagnosedJob], nodes: Mapping[str, Entry]) -> list[Suspect]:
    """The likeliest first. `nodes` has some record of each node, for its host and role."""
    by_job: dict[object, list[DiagnosedJob]] = defaultdict(list)
    for each in jobs:
        has_outcome = each.has_failed or each.job.state == JobState.SUCCEEDED
        if has_outcome and each.node_ids and (key := job_key(each.job)):
            by_job[key].append(each)
    mixed = [runs for runs in by_job.values() if 0 < len(_failed(runs)) < len(runs)]
    heads = {node_id for node_id, each in nodes.items() if each.get(Tag.ROLE) == "head"}
    used = Counter(node_id for runs in mixed for each in runs for node_id in each.node_ids)
    candidates = [
        Suspect(node_ids, list(_compare(mixed, node_ids, is_head=node_ids <= heads)))
        for node_ids in _nodes_and_hosts(used, nodes)
        if sum(used[each] for each in node_ids) >= LEAST_FAILURES
    ]
    tried = sum(len(each.here) >= LEAST_FAILURES for each in candidates)
    chances = ((_chance(each), each) for each in candidates if _fails_more_often(each))
    ranked = sorted(chances, key=lambda pair: (pair[0], len(pair[1].node_ids)))
    return list(_distinct([each for chance, each in ranked if chance * tried <= _MOST_CHANCE]))


def _nodes_and_hosts(node_ids: Iterable[str], nodes: Mapping[str, Entry]) -> list[frozenset[str]]:
    """A machine gets a new id whenever Ray starts on it, and may hold several nodes at once."""
    by_host: dict[str, set[str]] = defaultdict(set)
    for node_id in node_ids:
        by_host[host_of(nodes[node_id]) if node_id in nodes else ""].add(node_id)
    hosts = [frozenset(some) for host, some in by_host.items() if host and len(some) > 1]
    return [*(frozenset([each]) for each in sorted(node_ids)), *hosts]


def _compare(
    by_job: list[list[DiagnosedJob]], node_ids: frozenset[str], *, is_head: bool
) -> Iterator[Comparison]:
    """A run that was here, and is known to have failed on another node, counts for neither side."""
    for runs in by_job:
        if not (here := [each for each in runs if each.node_ids & node_ids]):
            continue
        elsewhere = [each for each in runs if not (each.job.node_ids | each.node_ids) & node_ids]
        # Another cluster differs in more than its nodes, and its head is all that it has for sure.
        scopes = {each.job.scope for each in here}
        first, last = min(each.time for each in here), max(each.time for each in here)
        elsewhere = [
            each
            for each in elsewhere
            if each.job.scope in scopes or (not is_head and first <= each.time <= last)
        ]
        successes = [each for each in elsewhere if not each.has_failed]
        if successes and not _has_changed(_failed(here), successes):
            yield Comparison(here, elsewhere)


def _has_changed(failures: list[DiagnosedJob], successes: list[DiagnosedJob]) -> bool:
    """Whether the job itself broke or was mended: one version of it failed, and never passed."""
    versions = {_version(each) for each in failures}
    if len(failures) < 2 or len(versions) > 1 or versions & set(map(_version, successes)):
        return False
    first, last = min(each.time for each in failures), max(each.time for each in failures)
    return not any(first <= each.time <= last for each in successes)


def _version(run: DiagnosedJob) -> tuple[object, ...]:
    return frozenset(run.job.metadata.items()), frozenset(run.job.env_hashes)


def _fails_more_often(node: Suspect) -> bool:
    here, elsewhere = len(node.failed_here), len(node.failed_elsewhere)
    return here >= LEAST_FAILURES and (
        here * len(node.elsewhere) >= _TIMES_AS_OFTEN * elsewhere * len(node.here)
    )


def _chance(node: Suspect) -> float:
    """Of so many failures here, if each job's failures fell on its runs at random.

    This is Fisher's exact test, with a table for each job.
    """
    totals = {0: 1.0}  # The chance of each number of failures here.
    for each in node.comparisons:
        here, runs = len(each.here), len(each.here) + len(each.elsewhere)
        failed = len(_failed([*each.here, *each.elsewhere]))
        before, totals = totals, defaultdict(float)
        for count in range(min(here, failed) + 1):
            share = comb(failed, count) * comb(runs - failed, here - count) / comb(runs, here)
            for total, chance in before.items():
                totals[total + count] += chance * share
    seen = len(node.failed_here)
    return round(sum(chance for total, chance in totals.items() if total >= seen), 12)


def _distinct(ranked: list[Suspect]) -> Iterator[Suspect]:
    """Leaves out a node that only shared a bad node's runs, and two that had the same runs."""
    explained: set[DiagnosedJob] = set()
    for node in ranked:
        rivals = (each for each in ranked if not each.node_ids & node.node_ids)
        has_twin = any(each.here == node.here for each in rivals)
        if not has_twin and len(set(node.failed_here) - explained) >= LEAST_FAILURES:
            yield node
        explained.update(node.failed_here)


def _failed(runs: list[DiagnosedJob]) -> list[DiagnosedJob]:
    return [each for each in runs if each.has_failed]
