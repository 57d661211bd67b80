"""How long jobs waited for their environments, and how often a node had one already."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from raylog_otel.diagnose.job import Job
from raylog_otel.records import SECOND, Entry
from raylog_otel.schema import Attr, Event


@dataclass(frozen=True, slots=True)
class Environment:
    """What one runtime env cost, over all jobs that used it."""

    hash: str
    jobs: int
    installs: int
    failed_installs: int
    install_s: float  # Summed over the nodes.


def waited_s(job: Job) -> float | None:
    """Nodes install side by side, so time in which several did counts once."""
    total, reached = 0.0, (job.started or 0) / SECOND  # It may have joined an install under way.
    ends = ((setup.time / SECOND, duration_s(setup)) for setup in job.setups)
    for start, end in sorted((end - length, end) for end, length in ends):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return round(total, 3) if job.setups or job.env_hashes else None


def was_cached(job: Job) -> bool | None:
    """None for a job with nothing to install. Ray logs no set-up for an environment in use."""
    if not job.env_hashes:
        return None
    return not (job.never_ran or any(map(_is_install, job.setups)))


def environments(jobs: Sequence[Job], setups: Sequence[Entry]) -> list[Environment]:
    """The costliest first. An install that many jobs shared counts once."""
    users = Counter(env_hash for job in jobs for env_hash in job.env_hashes)
    installs = defaultdict(list)
    for setup in filter(_is_install, setups):
        installs[setup.get(Attr.ENV_HASH)].append(setup)
    found = [
        Environment(
            env_hash,
            users[env_hash],
            len(installs[env_hash]),
            sum(each.event == Event.ENV_FAILED for each in installs[env_hash]),
            round(sum(map(duration_s, installs[env_hash])), 3),
        )
        for env_hash in {*users, *installs} - {""}
    ]
    return sorted(found, key=lambda each: (-each.install_s, each.hash))


def _is_install(setup: Entry) -> bool:
    return setup.event == Event.ENV_FAILED or setup.get(Attr.CACHE_HIT) == "false"


def duration_s(setup: Entry) -> float:
    with suppress(ValueError):
        return float(setup.get(Attr.DURATION_S))
    return 0.0
