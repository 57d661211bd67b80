"""Takes the telling part out of a long report: an installer's, or the raylet's."""

import re
from typing import NamedTuple

from raylog_otel.knowledge import messages

_NAME = r"([A-Za-z0-9][^\s,;'`]{0,200})"
# pip's words, then uv's and conda's.
_PACKAGE = [
    re.compile(pattern)
    for pattern in (
        rf"No matching distribution found for {_NAME}",
        rf"satisfies the requirement {_NAME}",
        rf"(?:Failed building|Could not build) wheels? for {_NAME}",
        r"Cannot install (.{1,300}?) because these package versions",
        r"Invalid requirement: '(.{1,200}?)'",
        rf"Package '{_NAME}' requires a different Python",
        rf"ERROR: {_NAME} is not a supported wheel",
        rf"Failed to (?:build|download|download and build) [`']{_NAME}",
        rf"Because {_NAME} was not found",
        rf"there (?:is|are) no versions? of {_NAME}",
        rf"Because (?:you require )?{_NAME} (?:has no wheels|depends on|and)",
        rf"(?:ResolvePackageNotFound|PackagesNotFoundError):.*\s+- {_NAME}",
    )
]
_COLLECTING = re.compile(rf"(?:Collecting|Processing) (?:\S*/)?{_NAME}")


class MemoryUser(NamedTuple):
    pid: int
    gigabytes: float
    command: str

    @property
    def name(self) -> str:
        """The command without its folders and flags."""
        words = (word.rpartition("/")[2] for word in self.command.split(" --")[0].split())
        return " ".join(word for word in words if not word.startswith("-"))[:60]


def installer_output(report: str) -> list[str]:
    _, found, output = report.rpartition(messages.BEFORE_INSTALLER_OUTPUT)
    return [line.strip() for line in output.splitlines() if line.strip()] if found else []


def package(report: str) -> str:
    for pattern in _PACKAGE:
        if found := pattern.search(report):
            return found[1]
    # pip does not say whose setup.py failed, but it is that of the last package that it took up.
    names = _COLLECTING.findall(report) if "subprocess-exited-with-error" in report else []
    return str(names[-1]) if names else ""


def memory_users(report: str) -> list[MemoryUser]:
    users = map(MemoryUser._make, messages.memory_users(report))
    return sorted(users, key=lambda user: -user.gigabytes)
