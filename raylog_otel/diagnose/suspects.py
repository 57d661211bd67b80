"""Names a node as suspect where jobs fail on it, and the same jobs succeed elsewhere.

Runs are compared only with runs of the same job, so a node that happens to get a broken job's
runs is not blamed for them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import comb
from typing import NamedTuple

from raylog_otel.diagnose.groups import DiagnosedJob
from raylog_otel.diagnose.job import host_of
from raylog_otel.diagnose.same_job import JobKey, job_key
from raylog_otel.records import Entry
from raylog_otel.schema import JobState, Tag

Runs = list[DiagnosedJob]

_LEAST_FAILURES = 3
_TIMES_AS_OFTEN = 2
_RARE_ELSEWHERE = 5  # A failure is the node's if it has so many for each one on a good node.
# Of luck making any node look so bad. A few runs can only tell if they all point the same way.
_MOST_CHANCE, _MOST_CHANCE_IF_UNANIMOUS = 0.02, 0.25


@dataclass(frozen=True, slots=True)
class Suspect:
    """A node, or a host on which several ran, with the runs that speak against it."""

    node_ids: frozenset[str]
    host: str
    here: Runs
    elsewhere: Runs

    @property
    def failed_here(self) -> Runs:
        return _failed(self.here)

    @property
    def failed_elsewhere(self) -> Runs:
        return _failed(self.elsewhere)


class _Comparison(NamedTuple):
    """Runs of the same jobs, on some node and off it."""

    here: Runs
    elsewhere: Runs


def find(jobs: Sequence[DiagnosedJob], nodes: Mapping[str, Entry]) -> list[Suspect]:
    """The likeliest first. `nodes` has some record of each node, for its host and role."""
    by_job: dict[JobKey, Runs] = defaultdict(list)
    for each in jobs:
        has_outcome = each.has_failed or each.job.state == JobState.SUCCEEDED
        if has_outcome and each.node_ids and (key := job_key(each.job)):
            by_job[key].append(each)
    mixed = [runs for runs in by_job.values() if 0 < len(_failed(runs)) < len(runs)]
    heads = {node_id for node_id, each in nodes.items() if each.get(Tag.ROLE) == "head"}
    used = Counter(node_id for runs in mixed for each in runs for node_id in each.node_ids)
    hosts = {each: host_of(nodes[each]) if each in nodes else "" for each in sorted(used)}
    found, tried = [], set()
    for node_ids in _nodes_and_hosts(hosts):
        if sum(used[each] for each in node_ids) < _LEAST_FAILURES:
            continue
        comparisons = list(_compare(mixed, node_ids, is_head=node_ids <= heads))
        tried.add(frozenset(run for each in comparisons for run in each.here))
        suspect = Suspect(node_ids, hosts[min(node_ids)], *_telling(comparisons))
        if _fails_more_often(suspect):
            found.append((_chance(comparisons), suspect))
    tries = sum(len(runs) >= _LEAST_FAILURES for runs in tried)
    found.sort(key=lambda pair: (pair[0], len(pair[1].node_ids)))
    likely = [each for chance, each in found if chance * tries <= _most_chance(each, mixed)]
    return list(_distinct(likely))


def _nodes_and_hosts(hosts: Mapping[str, str]) -> list[frozenset[str]]:
    """A machine gets a new id whenever Ray starts on it, and may hold several nodes at once."""
    by_host: dict[str, set[str]] = defaultdict(set)
    for node_id, host in hosts.items():
        by_host[host].add(node_id)
    shared = [frozenset(some) for host, some in by_host.items() if host and len(some) > 1]
    return [*(frozenset([each]) for each in hosts), *shared]


def _compare(
    by_job: list[Runs], node_ids: frozenset[str], *, is_head: bool
) -> Iterator[_Comparison]:
    """A run that was here, and is known to have failed on another node, counts for neither side.

    Another cluster differs in more than its nodes. So its runs count only if they fell between
    those here, and never against a head, which every run of a cluster has.
    """
    for runs in by_job:
        if not (here := [each for each in runs if each.node_ids & node_ids]):
            continue
        scopes = {each.job.scope for each in here}
        first, last = _span(here)
        elsewhere = [
            each
            for each in runs
            if node_ids.isdisjoint(each.job.node_ids)
            and node_ids.isdisjoint(each.node_ids)
            and (each.job.scope in scopes or (not is_head and first <= each.time <= last))
        ]
        successes = [each for each in elsewhere if not each.has_failed]
        if successes and not _has_changed(_failed(here), successes):
            yield _Comparison(here, elsewhere)


def _has_changed(failures: Runs, successes: Runs) -> bool:
    """Whether the job itself broke or was mended: one version of it failed, and never passed."""
    versions = set(map(_version, failures))
    if len(failures) < 2 or len(versions) > 1 or versions & set(map(_version, successes)):
        return False
    first, last = _span(failures)
    return not any(first <= each.time <= last for each in successes)


def _version(run: DiagnosedJob) -> tuple[object, ...]:
    return frozenset(run.job.metadata.items()), frozenset(run.job.env_hashes)


def _telling(comparisons: list[_Comparison]) -> _Comparison:
    """Without the failures that also happen on good nodes, which are those where the job passed."""
    telling = _Comparison([], [])
    for here, elsewhere in comparisons:
        good = {node_id for each in elsewhere if not each.has_failed for node_id in each.node_ids}
        on_good = _fingerprints(each for each in elsewhere if each.node_ids <= good)
        own = {
            fingerprint
            for fingerprint, count in _fingerprints(here).items()
            if count >= _RARE_ELSEWHERE * on_good[fingerprint]
        }
        for kept, runs in ((telling.here, here), (telling.elsewhere, elsewhere)) if own else ():
            kept += [e for e in runs if not e.has_failed or e.diagnosis.fingerprint in own]
    return telling


def _fails_more_often(node: Suspect) -> bool:
    here, elsewhere = len(node.failed_here), len(node.failed_elsewhere)
    return here >= _LEAST_FAILURES and (
        here * len(node.elsewhere) >= _TIMES_AS_OFTEN * elsewhere * len(node.here)
    )


def _most_chance(node: Suspect, by_job: list[Runs]) -> float:
    """The runs are unanimous if all on the node failed, in ways that no other run did."""
    everywhere = _fingerprints(run for runs in by_job for run in runs)
    is_unanimous = len(node.failed_here) == len(node.here) and all(
        everywhere[each] == count for each, count in _fingerprints(node.here).items()
    )
    return _MOST_CHANCE_IF_UNANIMOUS if is_unanimous else _MOST_CHANCE


def _chance(comparisons: list[_Comparison]) -> float:
    """Of so many failures here, if each job's failures fell on its runs at random.

    This is Fisher's exact test, with a table for each job.
    """
    totals = {0: 1.0}  # The chance of each number of failures here.
    for here, elsewhere in comparisons:
        runs, failed = len(here) + len(elsewhere), len(_failed(here + elsewhere))
        before, totals = totals, defaultdict(float)
        for count in range(min(len(here), failed) + 1):
            ways = comb(failed, count) * comb(runs - failed, len(here) - count)
            share = ways / comb(runs, len(here))
            for total, chance in before.items():
                totals[total + count] += chance * share
    seen = sum(len(_failed(each.here)) for each in comparisons)
    return sum(chance for total, chance in totals.items() if total >= seen)


def _distinct(ranked: list[Suspect]) -> Iterator[Suspect]:
    """Leaves out a node that only shared a bad node's runs, and two that had the same runs."""
    explained: set[DiagnosedJob] = set()
    for node in ranked:
        rivals = (each for each in ranked if not each.node_ids & node.node_ids)
        has_twin = any(each.here == node.here for each in rivals)
        if not has_twin and len(set(node.failed_here) - explained) >= _LEAST_FAILURES:
            yield node
        explained.update(node.failed_here)


def _failed(runs: Iterable[DiagnosedJob]) -> Runs:
    return [each for each in runs if each.has_failed]


def _fingerprints(runs: Iterable[DiagnosedJob]) -> Counter[str]:
    return Counter(each.diagnosis.fingerprint for each in _failed(runs))


def _span(runs: Runs) -> tuple[int, int]:
    return min(each.time for each in runs), max(each.time for each in runs)
