"""Makes an ordinary session folder of one node's logs. What the user gave is never changed."""

import filecmp
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from raylog_otel.config import SettingError, Settings
from raylog_otel.knowledge import files, layouts
from raylog_otel.node import sessions, state
from raylog_otel.node.state import StateFolder
from raylog_otel.staging import archives, local_times
from raylog_otel.staging.scratch import Scratch, TooLarge
from raylog_otel.staging.search import NodeLogs, Place
from raylog_otel.staging.unread import Unread, Unusable

_STILL_WRITTEN = "gzipped, in a folder that is followed or that Ray still writes to; name a copy"
_OTHER_COMPRESSION = "compressed, and not a gzipped log; if it is a log, unpack it yourself"
_NAME_TAKEN = "another file has its name without .gz; unzip it under a higher number"


@dataclass(frozen=True, slots=True)
class Session:
    """An ordinary session folder, and what it was made of."""

    folder: Path
    settings: Settings  # For reading it.
    origin: Path  # As the user knows it. It is `folder`, unless that is a temporary one.
    may_hold_state: bool = True  # `origin` is a session folder on disk, as `run` writes to.


def log_files(logs_dir: Path, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """All but the folders that can be listed, each with its path under logs/."""
    entries: list[os.DirEntry[str]] = []
    with suppress(OSError), os.scandir(logs_dir) as listing:
        entries = list(listing)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False) and os.access(entry, os.R_OK | os.X_OK):
            yield from log_files(Path(entry), f"{prefix}{entry.name}/")
        elif not layouts.MAC_METADATA.fullmatch(entry.name):
            yield prefix + entry.name, entry


class SessionMaker:
    """Leaves a folder where it is, or makes a temporary one that links to what needs no change."""

    def __init__(self, scratch: Scratch, unread: Unread) -> None:
        self._scratch, self._unread = scratch, unread

    def make(self, node: NodeLogs, settings: Settings) -> Session:
        logs, above = node.logs, node.session_dir
        is_unpacked = self._scratch.holds(logs.path)
        is_ordinary = above is not None and logs.path.name == "logs" and not is_unpacked
        origin = above.resolve() if above and is_ordinary else logs.shown
        if is_unpacked and above:
            origin = origin.parent
        settings = replace(settings, tpu_log_dir=settings.tpu_log_dir or node.tpu_dir)
        gzipped = self._gzipped_logs(logs)
        if gzipped and not (settings.is_copy or is_unpacked):
            for key in gzipped:
                self._unread.skip(logs.shown / key, _STILL_WRITTEN)
            gzipped = []
        if is_ordinary and not gzipped:
            return Session(origin, replace(settings, session_dir=origin), origin)

        folder = self._temporary_folder(node, gzipped)
        if is_ordinary and not (folder / "logs" / files.TPU_FOLDER).is_dir():
            settings = replace(settings, tpu_log_dir=sessions.tpu_dir(origin, settings, None))
        settings = replace(settings, session_dir=folder, state_dir=None, is_copy=True)
        return Session(folder, settings, origin, may_hold_state=is_ordinary)

    def _temporary_folder(self, node: NodeLogs, gzipped: list[str]) -> Path:
        logs, above = node.logs, node.session_dir
        # The name tells the session, and a job of `exec`.
        folder = self._scratch.new_folder() / (above.resolve().name if above else "session")
        (folder / state.DEFAULT_NAME).mkdir(parents=True)
        if above:
            _link_other_files(above, folder)
        if gzipped and not self._scratch.holds(logs.path):
            self._copy(logs, folder / "logs")
        else:
            (folder / "logs").symlink_to(logs.path)
        if not logs.has_exact_times:
            paths = (Path(entry) for _, entry in log_files(logs.path))
            local_times.move_to_their_zone(folder / "logs", paths)
        for key in gzipped:
            self._gunzip(logs / key, folder / "logs" / key[: -len(".gz")])
        return folder

    def _gzipped_logs(self, logs: Place) -> list[str]:
        """Names whatever else is compressed."""
        found = []
        for key, entry in log_files(logs.path):
            if layouts.COMPRESSED.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                if layouts.ANY_LOG.fullmatch(entry.name):
                    found.append(key)
                elif files.part_of(key.rpartition(".")[0].removesuffix(".tar")):  # No profile.
                    self._unread.skip(logs.shown / key, _OTHER_COMPRESSION)
        return sorted(found)

    def _copy(self, logs: Place, target: Path) -> None:
        """Readers follow no links to files, and a hard link would change the user's file."""
        target.mkdir()
        for key, entry in log_files(logs.path):
            is_read = files.part_of(key) or key == "debug_state.txt"
            if not is_read or layouts.RAYS_LINK.fullmatch(key):
                continue
            try:
                (target / key).parent.mkdir(parents=True, exist_ok=True)
                if entry.is_file(follow_symlinks=False):
                    self._scratch.allow_writing(entry.stat().st_size)
                    shutil.copy2(entry, target / key)
                elif not entry.is_symlink():
                    self._unread.skip(logs.shown / key, "neither a file nor a readable folder")
                elif not Path(os.path.realpath(entry)).is_relative_to(logs.path.resolve()):
                    self._unread.skip(logs.shown / key, "a link that leads outside its folder")
            except TooLarge as error:
                raise SettingError(f"cannot copy {logs.shown} to unzip its logs: {error}") from None
            except OSError as error:
                self._unread.fail(logs.shown / key, error)

    def _gunzip(self, source: Place, target: Path) -> None:
        draft = self._scratch.new_folder() / "log"
        try:
            archives.gunzip(source.path, draft, self._scratch)
            if not target.exists():
                _no_newer_than_its_log(draft, target)
                draft.rename(target)
            elif not filecmp.cmp(draft, target, shallow=False):
                self._unread.skip(source.shown, _NAME_TAKEN)
        except TooLarge as error:
            raise SettingError(f"cannot read {source.shown}: {error}") from None
        except (OSError, Unusable) as error:
            self._unread.fail(source.shown, error)


def _link_other_files(session_dir: Path, folder: Path) -> None:
    with suppress(OSError):
        for name in filter(layouts.BESIDE_LOGS.fullmatch, os.listdir(session_dir)):
            (folder / name).symlink_to(session_dir / name)
    StateFolder(folder).nodes.symlink_to(StateFolder(session_dir).nodes)
    with suppress(OSError):  # What the node's own emitter has sent is not sent again.
        shutil.copytree(StateFolder(session_dir).offsets, StateFolder(folder).offsets)


def _no_newer_than_its_log(draft: Path, rotation: Path) -> None:
    """It may have the time of its zipping, but its lines came before those of the log itself."""
    part = files.part_of(rotation.name)
    with suppress(OSError):
        if part and part.age:
            mtime_ns = min(
                each.stat().st_mtime_ns for each in (draft, rotation.with_name(part.log))
            )
            os.utime(draft, ns=(mtime_ns, mtime_ns))
