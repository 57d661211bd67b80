"""The private folder that `exec` keeps for each job, and how the read commands find it.

    <temp>/raylog-otel-<uid>/<submission id>/
        logs/        its output and events, for as long as it has no Ray session
        session.N    a link to each session that it has written to since

The job's recorder holds the folder's lock.
"""

import errno
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from raylog_otel.config import SettingError, Settings
from raylog_otel.knowledge import exec_jobs
from raylog_otel.node import sessions, state
from raylog_otel.node.state import DEFAULT_NAME, FolderLock
from raylog_otel.schema import JobState

MOST_JOBS, MOST_BYTES = 100, 1024**3
LISTED_JOBS = 20  # Each may have a session of its own to read.


def root() -> Path:
    """Beside Ray's folder and not in it, since any user may move what is in there."""
    return sessions.temp_root().with_name(f"{DEFAULT_NAME}-{os.getuid()}")


def create(submission_id: str) -> FolderLock:
    """Returns the new folder's lock, taken. Raises OSError."""
    root().mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(root()):
        raise PermissionError(errno.EACCES, "it is not a private folder of yours", str(root()))
    lock = FolderLock(root() / submission_id)
    lock.folder.mkdir(0o700)
    lock.take()
    return lock


def add_session(folder: Path, session_dir: Path) -> None:
    (folder / f"session.{len(_links(folder))}").symlink_to(session_dir)


def remove_oldest() -> None:
    """Keeps the newest jobs that fit the limits, and all that still run."""
    room = MOST_BYTES
    for number, folder in enumerate(reversed(_jobs())):
        with suppress(OSError):  # Another job may be removing it.
            if (number >= MOST_JOBS or room < 0) and FolderLock(folder).is_free():
                shutil.rmtree(folder)
            else:
                room -= sum(path.stat().st_size for path in folder.glob("logs/*"))


def to_read(job: str | None) -> list[Path]:
    """The folders that a read command means if it is given none, or [] for the latest session.

    `job` is its JOB, which may be "", or None for a command that lists jobs.
    """
    jobs = _jobs()
    if job and root() / job in jobs:
        return _folders_of(root() / job)
    if not jobs or sessions.started_node():
        return []
    latest: list[Path] = []
    with suppress(SettingError):
        latest = [sessions.locate(Settings(once=True))]
    if job and latest and not job.startswith(exec_jobs.ID_PREFIX):
        return []  # A job id recurs in each session, and means the latest.
    if job != "":
        recent = (each for folder in jobs[-LISTED_JOBS:] for each in _folders_of(folder))
        return list(dict.fromkeys([*recent, *latest]))
    found, begun = _folders_of(jobs[-1]), sessions.changed_ns(jobs[-1])
    is_newer = any(each not in found and sessions.written_since(each, begun) for each in latest)
    return [] if is_newer else found


def to_compare(job: str, against: str | None) -> list[Path]:
    """The folders of the run that `why` compares a job with, if both are jobs of `exec`."""
    jobs = _jobs()
    if root() / job not in jobs:
        return []
    if against:
        return _folders_of(root() / against) if root() / against in jobs else []
    name, earlier = _name_of(root() / job), jobs[: jobs.index(root() / job)]
    good = (each for each in reversed(earlier) if _name_of(each) == name and _has_succeeded(each))
    return next(map(_folders_of, good), [])


def is_job_folder(folder: Path) -> bool:
    return exec_jobs.is_id(folder.name)


def _folders_of(folder: Path) -> list[Path]:
    found = dict.fromkeys([folder, *(link.resolve() for link in _links(folder))])
    return [each for each in found if os.path.isdir(each / "logs")]


def _name_of(folder: Path) -> str:
    found = filter(None, (state.exec_job(each, folder.name) for each in _folders_of(folder)))
    return next((metadata.get(state.EXEC_NAME_KEY, "") for _, metadata in found), "")


def _has_succeeded(folder: Path) -> bool:
    end = exec_jobs.ENDED.format(folder.name, JobState.SUCCEEDED).encode()
    for each in _folders_of(folder):
        with suppress(OSError):
            if end in (each / "logs" / exec_jobs.events_log(folder.name)).read_bytes():
                return True
    return False


def _links(folder: Path) -> list[Path]:
    return sorted(folder.glob("session.*"), key=lambda link: (len(link.name), link.name))


def _jobs() -> list[Path]:
    """Oldest first."""
    found = filter(is_job_folder, root().iterdir()) if _is_private(root()) else ()
    return sorted(found, key=sessions.changed_ns)


def _is_private(folder: Path) -> bool:
    with suppress(OSError):
        status = folder.lstat()
        is_closed = stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077
        return is_closed and status.st_uid == os.getuid()
    return False
