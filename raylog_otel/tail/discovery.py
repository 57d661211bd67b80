"""Finds the regular files in the watched folders by listing them, and sooner by notifications."""

import math
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from raylog_otel.tail import disk

# No modify events: they cost 13% of a core at 1,000 writes a second.
_WANTED: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
]
_MOST_PATHS = 4096

_CHECK_S = 0.45  # Just under the idle tick, so that each one has a check.
_CHECKS_PER_S = 100
# Listing takes 1 µs an entry, or 3 after a sleep: 0.5% of a core at the first pause, 0.03% at the
# second, which is only for a file system that gives neither notifications nor a folder's time.
_CHANGED_PAUSE_S, _UNCHANGED_PAUSE_S = 200e-6, 10e-3
_UNCHANGED_S = 10.0
# A folder can change twice within one tick of its file system's clock.
_CLOCK_TICK_NS = 2_000_000_000
_NOT_A_FILE = -1


class Notifications(events.FileSystemEventHandler):
    """Collects the paths that inotify reports as created, moved or deleted. It may miss some."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._paths: deque[str] = deque(maxlen=_MOST_PATHS)
        # One for each folder, since an observer holds its lock while it walks one.
        self._observers: dict[str, BaseObserver] = {}

    def watch(self, folder: str) -> None:
        # With no watches left, or no inotify, polling finds the same files a moment later.
        with suppress(OSError):
            observer = self._observers[folder] = Observer()
            observer.schedule(self, folder, recursive=True, event_filter=_WANTED)
            _thread_for_watch(folder).call(observer.start)

    def unwatch(self, folder: str) -> None:
        if observer := self._observers.pop(folder, None):
            _thread_for_watch(folder).later(observer.stop)

    def drain(self) -> set[str]:
        return {self._paths.popleft() for _ in range(len(self._paths))}

    def close(self) -> None:
        for folder in list(self._observers):
            self.unwatch(folder)

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        first = not self._paths
        self._paths.extend(os.fsdecode(path) for path in (event.src_path, event.dest_path) if path)
        if first:
            self._wake()


def _thread_for_watch(folder: str) -> disk.FolderThread:
    """Also for a plain folder: watchdog follows its links, which may lead to any mount."""
    return disk.thread_for(folder) or disk.thread("watches")


class PendingFolder(NamedTuple):
    """A folder to watch whose real path is not known yet. `resolve` may raise NotAnswering."""

    name: str
    resolve: Callable[[], Path]


class Root(NamedTuple):
    """A watched folder, by the path that was given and by its real path."""

    given: str
    real: str
    inode: int

    def as_given(self, path: str) -> str:
        return path if self.given == self.real else self.given + path[len(self.real) :]


@dataclass(slots=True, eq=False)
class _Folder:
    """A folder as it was last listed."""

    path: str
    root: Root
    inodes: dict[str, int] = field(default_factory=dict)  # Of its entries, by path.
    mtime: int | None = None  # As it was when listed, if that can be trusted.
    listed_at: float = -math.inf
    packed: int = 0  # How many more entries it had.

    @property
    def entries(self) -> int:
        return len(self.inodes) + self.packed


class Packer(Protocol):
    """Holds files in place of the listings, which then neither keep nor report them."""

    def has_path(self, path: str) -> bool: ...

    def offer(self, path: str, root: Root, new_count: int) -> bool: ...


# For each path that changed, its watched folder; or None if no regular file is there any more.
Changes = dict[str, Root | None]


class Discovery:
    """Keeps a listing of each folder, and reports which paths have changed."""

    def __init__(
        self,
        folders: Sequence[Path | PendingFolder],
        notifications: Notifications | None,
        ignore: Path | None,
    ) -> None:
        self.packer: Packer | None = None
        self.roots: dict[str, Root] = {}
        self.skipped: dict[str, str] = {}
        self.unreadable: dict[str, str] = {}
        self.unanswered: dict[str, Root] = {}  # Folders whose last listing hung.
        self._wanted = [os.path.abspath(each) for each in folders if isinstance(each, Path)]
        self._pending = [each for each in folders if isinstance(each, PendingFolder)]
        self._notifications = notifications
        self._ignore = ignore and os.path.realpath(ignore)
        self._folders: dict[str, _Folder] = {}
        self._changes: Changes = {}
        self._next_check = -math.inf

    @property
    def entries(self) -> int:
        return sum(folder.entries for folder in self._folders.values())

    def files(self) -> Iterator[tuple[str, int]]:
        """Paths and their inodes."""
        for folder in self._folders.values():
            yield from folder.inodes.items()

    def quick_scan(self, now: float) -> Changes:
        """What has changed, as far as that can be told cheaply."""
        notified = set()
        for path in self._notifications.drain() if self._notifications else ():
            if folder := self._folders.get(os.path.dirname(path)):
                try:
                    self._look(folder, path)
                except disk.NotAnswering:
                    folder.mtime = None
                notified.add(folder)
        if now >= self._next_check:
            self._next_check = now + max(_CHECK_S, len(self._folders) / _CHECKS_PER_S)
            self._find_roots()
            self._check(self._folders.values(), now, _CHANGED_PAUSE_S)
        else:
            self._check(notified, now, _CHANGED_PAUSE_S)
        return self._take_changes(now)

    def full_scan(self, now: float) -> Changes:
        """All that has changed, whatever it costs."""
        self._find_roots()
        self._check(self._folders.values(), now, 0)
        return self._take_changes(now)

    def invalidate(self) -> None:
        """Has the next full scan list every folder, also one that claims to be unchanged."""
        for folder in self._folders.values():
            folder.mtime = None

    def homes(self) -> set[int]:
        """The inodes of the watched folders, before any is listed."""
        self._find_roots()
        return {root.inode for root in self.roots.values()}

    def release(self, path: str) -> None:
        """For a file that the packer now has."""
        if folder := self._folders.get(os.path.dirname(path)):
            folder.inodes.pop(path, None)
            folder.packed += 1

    def take_back(self, path: str) -> Root | None:
        """For one that it no longer has. Returns what has become of the path, as in `Changes`."""
        if not (folder := self._folders.get(os.path.dirname(path))):
            return None
        folder.packed = max(0, folder.packed - 1)
        folder.inodes.setdefault(path, 0)
        self._look(folder, path)
        self._changes.pop(path, None)
        return None if folder.inodes.get(path, _NOT_A_FILE) == _NOT_A_FILE else folder.root

    def _take_changes(self, now: float) -> Changes:
        while new := [folder for folder in self._folders.values() if folder.listed_at == -math.inf]:
            self._check(new, now, 0)
        changes, self._changes = self._changes, {}
        return changes

    def _resolve_pending(self) -> None:
        for pending in list(self._pending):
            try:
                self._wanted.append(str(pending.resolve()))
            except disk.NotAnswering as error:
                self.unreadable[pending.name] = f"cannot be listed: {error.strerror}"
            else:
                self._pending.remove(pending)
                self.unreadable.pop(pending.name, None)

    def _find_roots(self) -> None:
        self._resolve_pending()
        for given in self._wanted:
            if given in self.roots:
                continue
            self.unreadable.pop(given, None)
            try:
                # With the dot, it fails for anything but a folder.
                status = disk.call(given, os.stat, os.path.join(given, "."))
                real = disk.call(given, os.path.realpath, given)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                self.unreadable[given] = f"cannot be listed: {error.strerror}"
                continue
            # Resolved once: session_latest moves on to the next session, and this one must not.
            root = self.roots[given] = Root(given, real, status.st_ino)
            if real != given and disk.thread_for(given):
                disk.isolate(real, but=[each.real for each in self._plain_roots()])
            if root.real not in self._folders:
                self._folders[root.real] = _Folder(root.real, root)
                if self._notifications:
                    self._notifications.watch(root.real)

    def _plain_roots(self) -> list[Root]:
        return [root for root in self.roots.values() if not disk.thread_for(root.given)]

    def _check(self, folders: Iterable[_Folder], now: float, pause_s: float) -> None:
        for folder in list(folders):
            rested_s, count = now - folder.listed_at, folder.entries
            if rested_s < count * pause_s or folder.path not in self._folders:
                continue
            try:
                status = disk.lstat(folder.path)
                if not stat.S_ISDIR(status.st_mode):
                    raise NotADirectoryError(folder.path)
                mtime = status.st_mtime_ns
                if mtime != folder.mtime or rested_s > _UNCHANGED_S + count * _UNCHANGED_PAUSE_S:
                    folder.listed_at = now
                    settled = abs(time.time_ns() - mtime) > _CLOCK_TICK_NS
                    self._list(folder)
                    folder.mtime = mtime if settled else None
                    self.unreadable.pop(folder.path, None)
                    self.unanswered.pop(folder.path, None)
            except (FileNotFoundError, NotADirectoryError):
                self._drop_folder(folder)
            except OSError as error:
                folder.listed_at, folder.mtime = now, None
                hangs = isinstance(error, disk.NotAnswering)
                if hangs:
                    self.unanswered[folder.path] = folder.root
                else:
                    self.unanswered.pop(folder.path, None)
                # What hangs is named once, and not with every folder below it.
                is_below = folder.path != folder.root.real
                if not (hangs and is_below and os.path.dirname(folder.path) in self.unanswered):
                    self.unreadable[folder.path] = f"cannot be listed: {error.strerror}"

    def _list(self, folder: _Folder) -> None:
        known = folder.inodes
        vanished, folder.packed = set(known), 0
        for path, inode, is_file in disk.entries(folder.path):
            vanished.discard(path)
            if known.get(path) == inode:
                continue
            if self.packer and self.packer.has_path(path):
                folder.packed += 1
            elif is_file:
                self._add_file(folder, path, inode)
            else:
                self._look(folder, path)
        for path in vanished:
            self._drop(folder, path)

    def _look(self, folder: _Folder, path: str) -> None:
        try:
            status = disk.lstat(path)
        except FileNotFoundError:
            self._drop(folder, path)
            return
        except disk.NotAnswering:
            raise
        except OSError:
            folder.mtime = None
            return
        if stat.S_ISREG(status.st_mode):
            self._add_file(folder, path, status.st_ino)
            return
        if folder.inodes.get(path, _NOT_A_FILE) != _NOT_A_FILE:
            self._changes[path] = None
        folder.inodes[path] = _NOT_A_FILE
        self.skipped.pop(path, None)
        if stat.S_ISDIR(status.st_mode):
            if path not in self._folders and path != self._ignore:
                self._folders[path] = _Folder(path, folder.root)
        elif not stat.S_ISLNK(status.st_mode):
            self.skipped[path] = "not a regular file"
        else:
            self._note_link(path)

    def _note_link(self, path: str) -> None:
        """A link is never read, but it may lead to any mount."""
        watched = [*self._wanted, *(root.real for root in self.roots.values())]
        try:
            if not disk.thread("links").call(_leads_into, path, watched):
                self.skipped[path] = "a link that leads outside the watched folders"
        except disk.NotAnswering:
            self.skipped[path] = "a link that cannot be followed"

    def _add_file(self, folder: _Folder, path: str, inode: int) -> None:
        is_new = path not in folder.inodes
        if is_new and self.packer and self.packer.offer(path, folder.root, len(self._changes)):
            folder.packed += 1
            return
        folder.inodes[path] = inode
        self.skipped.pop(path, None)
        self._changes[path] = folder.root

    def _drop(self, folder: _Folder, path: str) -> None:
        self.skipped.pop(path, None)
        if folder.inodes.pop(path, _NOT_A_FILE) != _NOT_A_FILE:
            self._changes[path] = None
        elif path in self._folders:
            self._drop_folder(self._folders[path])

    def _drop_folder(self, folder: _Folder) -> None:
        del self._folders[folder.path]
        self.unreadable.pop(folder.path, None)
        self.unanswered.pop(folder.path, None)
        for path in list(folder.inodes):
            self._drop(folder, path)
        self.roots = {given: root for given, root in self.roots.items() if root.real != folder.path}
        if self._notifications:
            self._notifications.unwatch(folder.path)


def _leads_into(link: str, folders: list[str]) -> bool:
    target = Path(os.path.realpath(link))
    return any(map(target.is_relative_to, chain(folders, map(os.path.realpath, folders))))
