"""The runtime-env set-ups of a node, and the evidence of whose each one was."""

import hashlib
import json
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from raylog_otel.attribute.bounded import Recent, Series
from raylog_otel.knowledge.files import LogInfo
from raylog_otel.records import MILLISECOND, SECOND, Record

_INSTALLED = ("pip", "uv", "conda")
_NEVER = 1 << 62
_LONGEST_INSTALL = 6 * 3600 * SECOND
_CLOCK_SKEW = 2 * SECOND  # The GCS's times are the head's.


class Env(NamedTuple):
    """What a runtime env's JSON tells. Ray 2.61 hides the values of variables, so none count."""

    signature: str
    hash: str
    hash_is_sure: bool  # Ray 2.61 first expands requirement files and variables.
    like_supervisors: bool  # A job's env can inherit this mark, so it proves nothing alone.
    submission_id: str  # Named only with RAY_STREAM_RUNTIME_ENV_LOG_TO_JOB_DRIVER_LOG=1.


def read_env(env: dict[str, Any]) -> Env:
    variables = sorted(env.get("env_vars") or ())
    parts = {key: env.get(key) for key in (*_INSTALLED, "working_dir", "py_modules", "image_uri")}
    packages = next((env[key] for key in _INSTALLED if isinstance(env.get(key), dict)), None)
    named = re.search(r'job-driver-([^"/]+)\.log"', json.dumps(env.get("config")))
    return Env(
        _sha1([parts, variables]),
        _sha1(packages) if packages else "",
        not re.search(r'"-r|"--requirement|\$', json.dumps(packages)),
        "RAY_worker_niceness" in variables,
        json.loads(f'"{named[1]}"') if named else "",
    )


def _sha1(value: object) -> str:
    text = json.dumps(value, sort_keys=True).encode()
    return hashlib.sha1(text, usedforsecurity=False).hexdigest()


@dataclass(slots=True, eq=False)
class Install:
    """One request to the agent. One that found the env in use ends as it starts."""

    env: Env
    node_number: int
    start: int
    hash: str
    end: int = _NEVER
    in_use: bool = False
    failed: bool = False
    attempts: int = 0
    last_attempt: int = 0
    command: bytes = b""  # The N of the `cmd[N]` that failed last.
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        return self.end != _NEVER


class Role(Enum):
    """What a line of the agent's log is to its install."""

    PROGRESS = auto()
    READY = auto()
    FAILED = auto()


class QuotedFailure(NamedTuple):
    """A submission's failed set-up, as the head's event file quotes it."""

    submission_id: str
    hash: str
    address: str
    submitted: int
    ended: int


class Supervisor(NamedTuple):
    """A submission's actor in the GCS, which names its node before the env is there."""

    submission_id: str
    node_id: str
    signature: str
    submitted: int
    pending_until: int  # When it came alive or died; 0 while it waits.
    seen: int  # When the GCS was asked. An answer says nothing of installs that began later.


class Installs:
    """The installs in the agent's log, with the lines of other files that tell whose they were."""

    def __init__(self) -> None:
        # By the node number, offset and time of a line in the agent's log.
        self.lines: Recent[tuple[int, int, int], tuple[Install, Role]] = Recent()
        self.addresses: dict[int, str] = {}
        self.reused: Series[str] = Series()  # Hashes that were found installed.
        self.replies: Series[tuple[str, int]] = Series()  # The raylet heard back: (job, node).
        self.first_reply: Recent[str, int] = Recent()
        self.supervisors: Recent[str, Supervisor] = Recent()
        self._running: Recent[tuple[int, int], Install] = Recent(1000)
        self._started: Series[Install] = Series()
        self._answered: Series[Install] = Series()
        # These bound how far back `active` looks, for each line of a set-up.
        self._unended: Recent[Install, int] = Recent()  # With their starts.
        self._longest = 0
        self._failures: Recent[tuple[bytes, str], tuple[QuotedFailure, ...]] = Recent()

    def of_line(self, log: LogInfo, offset: int, record: Record) -> tuple[Install, Role] | None:
        return self.lines.get((log.node_number or 0, offset, record.stated_ms * MILLISECOND))

    def begin(self, key: tuple[int, int], install: Install) -> Install:
        self._running[key] = install
        self._started.add(install.start, install)
        if install.start:
            self._unended[install] = install.start
        return install

    def running(self, key: tuple[int, int]) -> Install | None:
        install = self._running.get(key)
        return None if install is None or install.has_ended else install

    def end(self, install: Install, time: int) -> Install:
        install.end = time
        self._longest = max(self._longest, time - self._unended.pop(install, time))
        self._answered.add(time, install)
        return install

    def give_up(self, node_number: int, time: int, attempts: int) -> Install | None:
        """The agent's last word names no env: it is on the first one to be out of attempts."""
        failing = [
            each
            for each in self._running.values()
            if each.node_number == node_number and each.attempts and not each.has_ended
        ]
        if not failing:
            return None
        install = min(failing, key=lambda each: (each.attempts < attempts, each.last_attempt))
        install.failed = True
        return self.end(install, time)

    def quote(self, command: bytes, reason: str, failure: QuotedFailure) -> None:
        self._failures[command, reason] = (*self._failures.get((command, reason), ()), failure)

    def hash_of(self, job_id: str) -> str:
        """Of the first env that the raylet asked for on behalf of a job, which is the job's own."""
        time = self.first_reply.get(job_id, 0)
        answers = self._answered.between(time - SECOND, time + 2 * MILLISECOND)
        own = (
            each.hash for _, each in answers if {job for job, _ in self.askers(each)} == {job_id}
        )
        return next(own, "")

    def active(self, time: int, env_hash: str) -> list[Install]:
        """The installs that a set-up line of this time and hash may be from."""
        first = min([time - self._longest, *self._unended.values()])
        begun = self._started.between(max(first, time - _LONGEST_INSTALL), time)
        distinct = {
            (at, each.env, each.node_number): each for at, each in begun if each.end >= time
        }
        active = list(distinct.values())
        if not env_hash:
            return active
        exact = [install for install in active if env_hash in (install.hash, install.env.hash)]
        return exact or [install for install in active if not install.env.hash_is_sure]

    def was_cached(self, install: Install) -> bool:
        return any(
            each == install.hash for _, each in self.reused.between(install.start, install.end)
        )

    def askers(self, install: Install) -> set[tuple[str, int]]:
        """Who asked for an install: the job and node number of each request that it may answer.

        The raylet logs the job as it gets the agent's reply, within 10 ms of the install's end.
        """
        replies = self.replies.between(install.end - 2 * MILLISECOND, install.end + SECOND)
        if not replies:
            return set()
        first = max(replies[0][0], install.end)
        last = first + 10 * MILLISECOND
        if replies[-1][0] > last:
            # Under load the first reply may still be to the request before.
            before = self._answered.between(install.end - 250 * MILLISECOND, install.end)
            if any(other.env != install.env for _, other in before):
                last = first + 250 * MILLISECOND
        return {asker for time, asker in replies if time <= last}

    def is_shared(self, install: Install) -> bool:
        """Other requests were answered at the same moment, so the next worker may be theirs."""
        margin = 30 * MILLISECOND
        return len(self._answered.between(install.end - margin, install.end + margin)) > 1

    def failed_submissions(self, install: Install) -> list[str]:
        """Those whose failure reads like this one, less any that only met the cached failure."""
        address = self.addresses.get(install.node_number)
        quoted = self._failures.get((install.command, install.reason), ())
        here = [
            each
            for each in quoted
            if each.hash in ("", install.hash) and each.address in ("", address or each.address)
        ]
        first_end = min((each.ended for each in here), default=0)
        return [
            each.submission_id
            for each in here
            if not each.address or each.submitted < first_end or each.ended == first_end
        ]

    def waiting_supervisors(self, install: Install, node_ids: set[str]) -> list[Supervisor]:
        return [
            each
            for each in self.supervisors.values()
            if each.signature == install.env.signature
            and each.node_id in node_ids
            and each.seen >= install.start
            and each.submitted <= install.start + _CLOCK_SKEW
            and (not each.pending_until or each.pending_until >= install.start)
        ]
