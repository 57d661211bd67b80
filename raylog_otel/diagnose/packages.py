"""The packages of a run, from what pip, uv and conda printed as they installed them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from raylog_otel.diagnose.job import Job
from raylog_otel.knowledge import versions
from raylog_otel.records import Entry
from raylog_otel.schema import Attr, Source, Tag

NodesByVersion = dict[str, set[str]]

_OF_THE_ENTRYPOINT = "entrypoint"  # In place of a hash, for `pip install … && python …`.


@dataclass(slots=True)
class Packages:
    """Each node installs for itself, at its own time, so one run can have several versions."""

    by_name: dict[str, NodesByVersion] = field(default_factory=dict)
    installed: set[str] = field(default_factory=set)  # The others were found in the image.
    python: NodesByVersion = field(default_factory=dict)
    environments: int = 0  # Those whose packages are known.
    is_whole: bool = False  # Each of its environments was installed, and the log was found.


def read(job: Job, env_hashes: set[str], entries: Iterable[Entry]) -> Packages:
    """`entries` are the installers' lines in the job's session up to its end, oldest first."""
    packages, known, is_cut = Packages(), set(), bool(job.failed_setups)
    nodes = job.node_ids | {each.get(Tag.NODE_ID) for each in job.setups}
    for (node_id, env), output in _last_installs(entries).items():
        if env not in (*env_hashes, _OF_THE_ENTRYPOINT) or (nodes and node_id not in nodes):
            continue
        installed = _installed(output)
        for name, version in (_versions(versions.PIP_FOUND.finditer(output)) | installed).items():
            packages.by_name.setdefault(name, {}).setdefault(version, set()).add(node_id)
            known.add(env)
        packages.installed.update(installed)
        is_cut |= bool(
            versions.PIP_BEGINS.search(output) and not versions.PIP_RESULT.search(output)
        )
        if python := versions.PYTHON_OF_ENV.search(output):
            packages.python.setdefault(python["version"], set()).add(node_id)
    packages.environments = len(known)
    packages.is_whole = bool(known) and known >= env_hashes and not is_cut
    return packages


def canonical(name: str) -> str:
    """Installers and their releases spell one name in different ways (PEP 503)."""
    return re.sub(r"[-_.]+", "-", name).lower()


def _last_installs(entries: Iterable[Entry]) -> dict[tuple[str, str], str]:
    """By node and hash. Ray installs anew after a failure, and after it has evicted an env."""
    outputs: dict[tuple[str, str], list[str]] = defaultdict(list)
    of_conda: dict[str, str] = {}  # Only its first line names the env, but a node runs one at once.
    for entry in entries:
        node_id, env = entry.get(Tag.NODE_ID), entry.get(Attr.ENV_HASH)
        begins = versions.INSTALL_BEGINS.match(entry.body)
        if entry.get(Attr.SOURCE) == Source.DRIVER:
            env = _OF_THE_ENTRYPOINT
        elif entry.get(Attr.CODE_FILE) == versions.CONDA_MODULE:
            env = of_conda[node_id] = env if begins else of_conda.get(node_id, "")
        if begins:
            outputs[node_id, env].clear()
        outputs[node_id, env].append(entry.body)
    return {key: "\n".join(lines) for key, lines in outputs.items()}


def _installed(output: str) -> dict[str, str]:
    results = " ".join(versions.PIP_RESULT.findall(output))
    found = _versions(versions.CONDA_PACKAGE.finditer(output))
    found |= _versions(versions.PIP_PACKAGE.finditer(results))
    found |= _versions(versions.UV_PACKAGE.finditer(output))
    commits = _versions(each for row in versions.COMMITS for each in row.finditer(output))
    found = found or _versions(each for row in versions.BUILDS for each in row.finditer(output))
    return found | {f"{name}.git": commit for name, commit in commits.items()}


def _versions(matches: Iterator[re.Match[str]]) -> dict[str, str]:
    found = {canonical(each["name"]): each["version"] for each in matches}
    return {name: version for name, version in found.items() if name not in versions.INSTALLERS}
