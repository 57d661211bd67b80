"""What differs between two runs of a job. What is not known of one of them is no difference."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from raylog_otel.diagnose import runtime_envs
from raylog_otel.diagnose.explanation import Diagnosis
from raylog_otel.diagnose.job import Job
from raylog_otel.diagnose.packages import NodesByVersion, Packages, canonical
from raylog_otel.diagnose.warning_lines import WarningLine
from raylog_otel.records import Entry
from raylog_otel.schema import Attr, JobState, Tag, Topic

_MOST_IN_SUMMARY, _LONGEST_IN_SUMMARY = 3, 60
_MOST_NAMED = 3
_RUNS_NAMED = {(True, False): "the other run", (False, True): "this run", (True, True): "both runs"}


@dataclass(slots=True)
class Run:
    """All that a comparison rests on."""

    job: Job
    nodes: Mapping[str, Entry]  # Some record of each that it ran on, for its tags.
    packages: Packages = field(default_factory=Packages)
    runtime_env: Mapping[str, set[str]] = field(default_factory=dict)
    ray_version: str = ""
    python_version: str = ""  # Of its session, without the last number.
    warnings: dict[str, WarningLine] = field(default_factory=dict)
    has_more_warnings: bool = False  # Than were read.


class Difference(NamedTuple):
    """`before` or `after` is empty where that run has no such thing."""

    topic: str
    name: str
    before: str
    after: str
    remark: str = ""

    def __str__(self) -> str:
        if self.before and self.after:
            remark = f" ({self.remark})" if self.remark else ""
            return f"{self.name} {self.before} → {self.after}{remark}".lstrip()
        remark = self.remark or ("added" if self.after else "removed")
        return f"{self.name} {self.before or self.after} ({remark})"


@dataclass(frozen=True, slots=True)
class Changes:
    against: Job
    is_last_good_run: bool  # Else the user has named it.
    differences: Sequence[Difference]  # The likeliest causes first.
    warnings: Sequence[WarningLine]  # Those that the other run did not print.
    notes: Sequence[str]  # What could not be compared.

    @property
    def summary(self) -> str:
        """The first differences in one line, or "" if there is none."""
        words = [_in_brief(each) for each in self.differences[:_MOST_IN_SUMMARY]]
        if more := len(self.differences) - len(words):
            words.append(f"{more} more change{'s' * (more > 1)}")
        if count := len(self.warnings):
            words.append(f"{count} new warning{'s' * (count > 1)}")
        return "; ".join(words)


def compare(before: Run, after: Run, diagnosis: Diagnosis, *, is_last_good_run: bool) -> Changes:
    warnings = [each for key, each in after.warnings.items() if key not in before.warnings]
    symptoms = [diagnosis.summary, *(each.entry.body for each in diagnosis.evidence)]
    symptoms += (f"{each.first.get(Attr.CODE_FILE)} {each.text}" for each in warnings)
    differences = [
        *_likeliest_first(_packages(before, after), " ".join(symptoms)),
        *_platform(before, after),
        *_submission(before.job, after.job),
        *_runtime_env(before, after),
        *_nodes(before, after),
    ]
    return Changes(before.job, is_last_good_run, differences, warnings, list(_notes(before, after)))


def _packages(before: Run, after: Run) -> Iterator[Difference]:
    old, new, is_whole = before.packages, after.packages, _has_installed_all(before, after)
    requirements = after.runtime_env.get(runtime_envs.REQUIREMENTS, set())
    for name in old.by_name.keys() | new.by_name.keys():
        was, now = old.by_name.get(name, {}), new.by_name.get(name, {})
        found = Difference(Topic.PACKAGES, name, _by_node(was, before), _by_node(now, after))
        if was and now:
            if now.keys() - was.keys() or (is_whole and was.keys() - now.keys()):
                is_open = name in new.installed and runtime_envs.leaves_open(requirements, name)
                yield found._replace(remark="not pinned" * is_open)
        # A package of the image is there whether or not a run asks for it.
        elif (old.is_whole and name in new.installed) or (is_whole and name in old.installed):
            yield found


def _has_installed_all(before: Run, after: Run) -> bool:
    """A run that failed may not have come to the task that has an environment of its own."""
    is_as_far = after.packages.environments >= before.packages.environments
    return after.packages.is_whole and (is_as_far or after.job.state == JobState.SUCCEEDED)


def _likeliest_first(packages: Iterable[Difference], symptoms: str) -> list[Difference]:
    """Those that the failure names, then the ones that moved furthest."""
    named = set(map(canonical, re.findall(r"[\w-]+", symptoms)))

    def rank(each: Difference) -> tuple[bool, bool, list[bool], str]:
        numbers = zip(each.before.split(".")[:2], each.after.split("."), strict=False)
        has_moved = bool(each.before and each.after)
        return each.name not in named, not has_moved, [a == b for a, b in numbers], each.name

    return sorted(packages, key=rank)


def _by_node(versions: NodesByVersion, run: Run) -> str:
    if len(versions) < 2:
        return "".join(versions)
    places = {version: _places(run, node_ids) for version, node_ids in sorted(versions.items())}
    return " and ".join(f"{each} on {place}" if place else each for each, place in places.items())


def _places(run: Run, node_ids: Iterable[str]) -> str:
    return _some(run.nodes[each].place for each in node_ids if each in run.nodes)


def _some(names: Iterable[str]) -> str:
    names = sorted(names)
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _platform(before: Run, after: Run) -> Iterator[Difference]:
    pythons = before.python_version, after.python_version
    if before.packages.python and after.packages.python:
        was, now = (" and ".join(sorted(run.packages.python)) for run in (before, after))
        pythons = was, now
    for name, (was, now) in {
        "Ray": (before.ray_version, after.ray_version),
        "Python": pythons,
    }.items():
        if was and now and was != now:
            yield Difference(Topic.VERSIONS, name, was, now)


def _submission(before: Job, after: Job) -> Iterator[Difference]:
    if not (before.entrypoint and after.entrypoint):
        return  # Its metadata is not known either.
    if before.entrypoint != after.entrypoint:
        yield Difference(Topic.ENTRYPOINT, "", before.entrypoint, after.entrypoint)
    for key in sorted(before.metadata.keys() | after.metadata.keys()):
        was, now = before.metadata.get(key, ""), after.metadata.get(key, "")
        if was != now:
            yield Difference(Topic.METADATA, key, was, now)


def _runtime_env(before: Run, after: Run) -> Iterator[Difference]:
    for key in sorted(before.runtime_env.keys() & after.runtime_env.keys()):
        was, now = before.runtime_env[key], after.runtime_env[key]
        if now - was or (was - now and _has_installed_all(before, after)):
            yield Difference(Topic.RUNTIME_ENV, key, _some(was - now), _some(now - was))
    # Not the other way round: a run that failed may not have come to the task that asks for them.
    key = runtime_envs.REQUIREMENTS
    if key in after.runtime_env and _has_asked_for_no_package(before):
        now = after.runtime_env[key]
        yield Difference(Topic.RUNTIME_ENV, key, "", _some(now), "the other run shows none")


def _has_asked_for_no_package(run: Run) -> bool:
    has_requirements = run.job.env_hashes or runtime_envs.REQUIREMENTS in run.runtime_env
    return run.job.state == JobState.SUCCEEDED and not (has_requirements or run.packages.by_name)


def _nodes(before: Run, after: Run) -> Iterator[Difference]:
    """Each cluster has new node ids, and often new host names. Only what lasts is compared."""
    if not (before.nodes and after.nodes) or not (before.job.has_run and after.job.has_run):
        return
    if (was := _kinds(before)) != (now := _kinds(after)):
        yield Difference(Topic.NODES, "", was, now)
    is_one_session = before.job.scope == after.job.scope
    old, new = (
        {node.place if is_one_session else _host(node) for node in run.nodes.values()} - {""}
        for run in (before, after)
    )
    if old != new and (is_one_session or old & new):
        remark = "not used before" if old < new else "not used this time" * (new < old)
        yield Difference(Topic.NODES, "hosts", _some(old - new), _some(new - old), remark)


def _host(node: Entry) -> str:
    """A pod's name is as short-lived as a node's id."""
    return "" if node.get(Tag.POD) else node.get(Tag.HOST)


def _kinds(run: Run) -> str:
    """As in `5 nodes (4 gpu-group, 1 head-group)`."""
    kinds = Counter(
        " ".join(filter(None, map(node.get, (Tag.NODE_GROUP, Tag.TPU_TYPE))))
        for node in run.nodes.values()
    )
    named = ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items()) if kind)
    return f"{len(run.nodes)} node{'s' * (len(run.nodes) > 1)}" + (f" ({named})" if named else "")


def _notes(before: Run, after: Run) -> Iterator[str]:
    def which(holds: Callable[[Run], object]) -> str:
        return _RUNS_NAMED.get((bool(holds(before)), bool(holds(after))), "")

    are_some_known = before.packages.by_name and after.packages.by_name
    lead = "Not all packages were compared" if are_some_known else "Packages were not compared"
    has_installs = which(lambda run: run.packages.by_name or run.job.env_hashes)
    if runs := which(lambda run: run.job.failed_setups):
        yield f"{lead}: an install failed in {runs}."
    elif has_installs and (runs := which(lambda run: not run.packages.is_whole)):
        yield f"{lead}: a whole install log is missing for {runs}."
    if runs := which(lambda run: not run.job.entrypoint):
        yield f"The entrypoint and metadata are missing for {runs}."
    if runs := which(lambda run: run.has_more_warnings):
        yield f"Not all warnings of {runs} were read."


def _in_brief(each: Difference) -> str:
    text = " ".join(str(each).split())
    if each.topic == Topic.ENTRYPOINT or len(text) > _LONGEST_IN_SUMMARY:
        return each.name or f"the {each.topic}"
    return text
