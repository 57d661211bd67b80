"""Finds each node's folder of logs in a folder or an archive, whatever they are called."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from raylog_otel.knowledge import files, layouts, libraries
from raylog_otel.node.sessions import LATEST
from raylog_otel.node.state import DEFAULT_NAME, StateFolder
from raylog_otel.staging import archives
from raylog_otel.staging.scratch import SCRATCH_PREFIX, UNPACK_IT, Scratch, TooLarge
from raylog_otel.staging.unread import Unread, Unusable

MOST_DEPTH, MOST_FOLDERS, MOST_NESTING = 12, 50_000, 4
_TPU_LOGS = files.TPU_FOLDER.rstrip("/")
_LOOSE = "not in a folder with one node's logs; move it to the logs/ that it came from"


@dataclass(frozen=True, slots=True)
class Place:
    """A file or folder that the search has come to."""

    path: Path
    shown: Path  # As the user knows it: inside an archive, that archive's path and then the entry.
    depth: int = 0  # Below what was given, or below the top of its archive.
    nesting: int = 0  # How many archives it was in.
    has_exact_times: bool = True

    def __truediv__(self, name: str) -> "Place":
        return replace(self, path=self.path / name, shown=self.shown / name, depth=self.depth + 1)


@dataclass(frozen=True, slots=True)
class NodeLogs:
    """A node's folder of logs, and what goes with it."""

    logs: Place
    session_dir: Path | None = None  # The folder above, if it is about these logs alone.
    tpu_dir: Path | None = None


class Search:
    """One walk through what one --session-dir names. Archives are unpacked on the way."""

    def __init__(self, scratch: Scratch, unread: Unread) -> None:
        self._scratch, self._unread = scratch, unread
        # Links may lead to a folder twice, or in a circle.
        self._seen: set[tuple[int, int]] = set()

    def of(self, given: Path) -> list[NodeLogs]:
        place = Place(given, given)
        found = self._in_archive(place) if given.is_file() else self._in_folder(place)
        if [each.logs for each in found] == [place] and place.path.name.lower() == "logs":
            return [replace(found[0], session_dir=place.path.parent)]
        return found

    def _in_archive(self, archive: Place) -> list[NodeLogs]:
        try:
            if archive.nesting >= MOST_NESTING:
                raise TooLarge(f"archives are nested over {MOST_NESTING} deep; {UNPACK_IT}")
            folder = self._scratch.new_folder()
            try:
                is_exact = archives.unpack(
                    archive.path, folder, self._scratch, self._unread, archive.shown
                )
                if archive.nesting:
                    archive.path.unlink()
                return self._in_folder(
                    Place(folder, archive.shown, 0, archive.nesting + 1, is_exact)
                )
            except (OSError, Unusable):
                shutil.rmtree(folder)
                raise
        except (OSError, Unusable) as error:
            if archive.nesting and isinstance(error, TooLarge):
                raise
            self._unread.fail(archive.shown, error)
            return []

    def _in_folder(self, folder: Place) -> list[NodeLogs]:
        entries, name = self._list(folder), folder.path.name.lower()
        has_ray_logs = any(layouts.RAY_LOG.fullmatch(e.name) and e.is_file() for e in entries)
        if has_ray_logs and name == "logs":
            return [NodeLogs(folder)]
        found: list[NodeLogs] = []
        others: list[tuple[Path, str]] = []
        for entry in entries:
            if _is_passed_over(entry, entries):
                continue
            place = folder / entry.name
            if has_ray_logs and layouts.INSIDE_LOGS.fullmatch(entry.name):
                others.append((place.shown, _LOOSE))
            elif os.path.isdir(entry):
                found += [] if entry.name == _TPU_LOGS else self._in_folder(place)
            elif layouts.ARCHIVE.fullmatch(entry.name) and os.path.isfile(entry):
                found += self._in_archive(place)
            elif reason := _why_unread(entry):
                others.append((place.shown, reason))
        # What a user calls logs/ is taken at its word, even with none of Ray's usual files.
        is_meant = folder.depth <= 1 or files.SESSION_NAME.fullmatch(folder.path.parent.name)
        if not found and (has_ray_logs or (name == "logs" and is_meant)):
            return [NodeLogs(folder)]
        for path, reason in others:
            self._unread.skip(path, reason)
        return self._with_neighbours(found, folder, entries)

    def _with_neighbours(
        self, found: list[NodeLogs], folder: Place, entries: list[os.DirEntry[str]]
    ) -> list[NodeLogs]:
        """A TPU folder or a session's other files go with the one node's logs beside them."""
        if any(each.name == _TPU_LOGS and each.is_dir(follow_symlinks=False) for each in entries):
            if len(found) == 1 and not found[0].tpu_dir:
                found = [replace(found[0], tpu_dir=folder.path / _TPU_LOGS)]
            else:
                reason = "it is not clear whose TPU logs these are; move them to logs/tpu_logs"
                self._unread.skip(folder.shown / _TPU_LOGS, reason)
        children = [each for each in found if each.logs.path.parent == folder.path]
        own = [each for each in children if len(children) == 1 or each.logs.path.name == "logs"]
        return [replace(each, session_dir=folder.path) if each in own else each for each in found]

    def _list(self, folder: Place) -> list[os.DirEntry[str]]:
        if folder.depth > MOST_DEPTH or len(self._seen) >= MOST_FOLDERS:
            reason = f"the search ends {MOST_DEPTH} folders deep, or after {MOST_FOLDERS:,} folders"
            self._unread.skip(folder.shown, f"{reason}; name a folder nearer to the logs")
            return []
        try:
            status = folder.path.stat()
            if (status.st_dev, status.st_ino) in self._seen and not folder.nesting:
                return []
            self._seen.add((status.st_dev, status.st_ino))
            with os.scandir(folder.path) as entries:
                return sorted(entries, key=lambda entry: (entry.is_symlink(), entry.name))
        except OSError as error:
            self._unread.fail(folder.shown, error)
            return []


def _is_passed_over(entry: os.DirEntry[str], neighbours: list[os.DirEntry[str]]) -> bool:
    if layouts.RAYS_LINK.fullmatch(entry.name) and entry.is_symlink():
        # In a copy it may even lead to this machine's session, so it is only a last resort.
        has_sessions = any(files.SESSION_NAME.fullmatch(each.name) for each in neighbours)
        return has_sessions or entry.name != LATEST
    if entry.name == DEFAULT_NAME:
        return os.path.isdir(StateFolder(Path(entry).parent).offsets)
    if entry.name.startswith(SCRATCH_PREFIX):  # The search may come to TMPDIR.
        return True
    if entry.name == libraries.ARTIFACTS:
        return any(each.name == "logs" for each in neighbours)
    return bool(layouts.MAC_METADATA.fullmatch(entry.name) or layouts.BULK.fullmatch(entry.name))


def _why_unread(entry: os.DirEntry[str]) -> str:
    """Empty for what is plainly no log, such as notes, or the list of packages in Ray's dumps."""
    if entry.is_symlink() and not os.path.exists(entry):
        return "a link that leads nowhere; copy with `cp -aL` to include what it leads to"
    if layouts.ANY_LOG.fullmatch(entry.name):
        return _LOOSE
    if layouts.COMPRESSED.fullmatch(entry.name):
        return "not a .tar.gz, .tar or .zip; unpack it yourself"
    return ""
