"""A node is named only where jobs fail on it and the same jobs succeed elsewhere."""

import random

import pytest

from raylog_otel.diagnose import suspects
from raylog_otel.diagnose.explanation import Diagnosis
from raylog_otel.diagnose.groups import DiagnosedJob
from raylog_otel.diagnose.job import Job, Scope
from raylog_otel.knowledge.failures import cluster
from raylog_otel.records import Entry


def run(nodes, failure="", name="train", at="", row=cluster.EXCEPTION, session="1", **known):
    """Each letter of `nodes` is one. The driver is on the head. `at` is where it failed."""

    def at_time(time):
        end = Entry(time, "", 0, {"status": "FAILED" if failure else "SUCCEEDED"})
        node_ids = {f"head-{session}", *nodes}
        job = Job(
            Scope("", session), str(time), end=end, node_ids=node_ids, given_name=name, **known
        )
        found = Diagnosis(row if failure else cluster.NONE, "", failure, details={"node_id": at})
        return DiagnosedJob(job, found)

    return at_time


def named(runs, hosts=None):
    """Each suspect's nodes, with its failures and runs there and elsewhere."""
    jobs = [each(time) for time, each in enumerate(runs, start=1)]
    nodes = {name: Entry(0, "", 0, {"host.name": host}) for name, host in (hosts or {}).items()}
    nodes |= {f"head-{n}": Entry(0, "", 0, {"ray.node.role": "head"}) for n in "12"}
    return {
        "".join(sorted(each.node_ids)): tuple(
            map(len, (each.failed_here, each.here, each.failed_elsewhere, each.elsewhere))
        )
        for each in suspects.find(jobs, nodes)
    }


BAD, GOOD = run("a", "disk"), run("b")
OLD, NEW = ({"metadata": {"commit": each}} for each in ("4b7a", "9f31"))
BY_ENTRYPOINT = {"name": "", "entrypoint": "python a.py"}

EVIDENCE = {
    "interleaved": ([BAD, GOOD] * 3, {"a": (3, 3, 0, 3)}),
    "one after the other": ([GOOD] * 3 + [BAD] * 3, {"a": (3, 3, 0, 3)}),
    "three jobs, once each": (
        [each for n in "xyz" for each in (run("a", n, name=n), run("b", name=n))],
        {"a": (3, 3, 0, 3)},
    ),
    "by entrypoint": (
        [run("a", "disk", **BY_ENTRYPOINT), run("b", **BY_ENTRYPOINT)] * 3,
        {"a": (3, 3, 0, 3)},
    ),
    "it went bad midway": ([run("a"), GOOD] * 3 + [BAD, GOOD, GOOD] * 6, {"a": (6, 9, 0, 15)}),
    "less a bug that fails everywhere": (
        [BAD, GOOD] * 5 + [run("a", "bug"), run("b", "bug")],
        {"a": (5, 5, 0, 5)},
    ),
    "not the nodes that shared its runs": (
        [run("ab", "disk"), run("ac", "disk"), run("bc"), run("cd")] * 4,
        {"a": (8, 8, 0, 8)},
    ),
    "where the diagnosis puts it": ([run("ab", "ecc", at="a"), run("cd")] * 3, {"a": (3, 3, 0, 3)}),
    "two bad nodes": (
        [BAD, run("c", "disk"), GOOD, run("d"), run("e")] * 6,
        {"a": (6, 6, 6, 24), "c": (6, 6, 6, 24)},
    ),
}
COINCIDENCES = {
    "too few": [BAD, GOOD] * 2,
    "one success": [BAD] * 3 + [GOOD, run("c", "disk")],
    "the head runs every driver": [run("", "bug"), GOOD] * 5,
    "a bug that fails everywhere": [run("a", "bug")] * 9 + [run("b", "bug")],
    "only other jobs succeed": [BAD, run("b", name="score")] * 5,
    "jobs with no name or entrypoint": [run("a", "disk", name=""), run("b", name="")] * 5,
    "a flaky job": [BAD, GOOD, run("a"), run("b", "disk"), BAD] * 4,
    "a commit broke it": [run("b", **OLD)] * 5 + [run("a", "bug", **NEW)] * 5,
    "a commit mended it": [run("a", "bug", **OLD)] * 5 + [run("b", **NEW)] * 5,
    "a later cluster": [BAD] * 5 + [run("b", session="2")] * 5,
    "another cluster's head": [run("", "secret"), run("", session="2")] * 5,
    "two that always ran together": [run("ab", "disk"), run("cd")] * 5,
    "the node that waited": [run("ab", "hang", at="a", row=cluster.TIMEOUT), run("cd")] * 5,
}


@pytest.mark.parametrize(("runs", "expected"), EVIDENCE.values(), ids=EVIDENCE)
def test_a_node_is_named_with_its_counts(runs, expected):
    assert named(runs) == expected


@pytest.mark.parametrize("runs", COINCIDENCES.values(), ids=COINCIDENCES)
def test_no_node_is_named_on_a_coincidence(runs):
    assert named(runs) == {}


def test_a_host_is_named_across_the_nodes_that_ran_on_it():
    runs = [each for node in "acd" for each in (run(node, "disk"), GOOD)]
    assert named(runs, dict.fromkeys("acd", "gpu-1")) == {"acd": (3, 3, 0, 3)}


def test_one_of_several_nodes_on_a_host_is_named_alone():
    assert named([BAD, GOOD] * 3, dict.fromkeys("ab", "laptop")) == {"a": (3, 3, 0, 3)}


def test_flaky_jobs_seldom_get_a_node_named_and_a_bad_node_is_found_among_them():
    chance = random.Random(1)

    def night(bad):
        for _ in range(100):
            node, name = chance.choice("abcdefghij"), chance.choice("vwxyz")
            yield run(node, "disk" if node == bad else name * (chance.random() < 0.2), name)

    assert sum(bool(named(night(None))) for _ in range(100)) <= 2
    assert sum([*named(night("a"))] == ["a"] for _ in range(20)) >= 19
