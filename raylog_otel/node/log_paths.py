"""Which files are logs, and under which key."""

import os
import re
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from raylog_otel.config import Settings
from raylog_otel.knowledge import files
from raylog_otel.records import Part
from raylog_otel.tail import disk
from raylog_otel.tail.discovery import PendingFolder

_WILDCARD = re.compile(r"[*?\[]")


class LogPaths:
    """The folders to watch, and the log that each path in them is a part of.

    Paths are compared as text: the folders given here must be the ones that are searched.
    """

    def __init__(self, logs_dir: Path, tpu_dir: Path | None, settings: Settings) -> None:
        self._prefixes = [(f"{tpu_dir}/", files.TPU_FOLDER)] if tpu_dir else []
        self._prefixes.append((f"{logs_dir}/", ""))
        self._exclude = settings.exclude
        self._own_folders = [logs_dir, *filter(None, [tpu_dir])]
        self._include: dict[str, None] = {}
        folders: list[Path | PendingFolder] = [*self._own_folders]
        for pattern in settings.include:
            try:
                folders.append(self._add(pattern))
            except disk.NotAnswering:
                folders.append(PendingFolder(pattern, partial(self._add, pattern)))
        self.folders = list(dict.fromkeys(folders))

    def part(self, path: str) -> Part | None:
        for folder, prefix in self._prefixes:
            if path.startswith(folder):
                return files.part_of(prefix + path.removeprefix(folder))
        if not self._include:
            return None
        part = files.part_of(path)
        names = _names(path, part) if part else []
        wanted = any(_matches(name, pattern) for name in names for pattern in self._include)
        return part if wanted else None

    def is_shipped(self, path: str) -> bool:
        part = self.part(path)
        return bool(part and not self.excludes(path, part))

    def excludes(self, path: str, part: Part) -> bool:
        if not self._exclude:
            return False
        names = _names(path, part)
        names += [os.path.basename(name) for name in names]
        return any(fnmatchcase(name, pattern) for pattern in self._exclude for name in names)

    def _add(self, pattern: str) -> Path:
        """Returns the folder to watch. A log is named by its real path, so none is read before."""
        folder, resolved = disk.thread(pattern).call(_resolved, pattern)
        disk.isolate(str(folder), but=map(str, self._own_folders))
        self._include[resolved] = None
        return folder


def _names(path: str, part: Part) -> list[str]:
    """A pattern that takes a rank's `train.log.0` as `train.log` must take `train.log.0.1` too."""
    outer = files.part_of(part.log) if os.path.isabs(part.log) else None
    return [path, part.log, outer.log] if outer else [path, part.log]


def _resolved(pattern: str) -> tuple[Path, str]:
    """The real folder that a pattern starts in, and the pattern from there. A folder means all."""
    if os.path.isdir(pattern):
        pattern += "/**"
    fixed = os.path.dirname(_WILDCARD.split(pattern)[0])
    folder = os.path.realpath(fixed)
    return Path(folder), os.path.join(folder, pattern[len(fixed) :].lstrip("/"))


def _matches(path: str, pattern: str) -> bool:
    """As in a shell: only `**` crosses folders, and it may stand for none."""
    if "**" in pattern:
        return fnmatchcase(path, pattern) or fnmatchcase(path, pattern.replace("**/", ""))
    return path.count("/") == pattern.count("/") and fnmatchcase(path, pattern)
