"""The calls on watched files, made so that a mount which hangs cannot stop the caller.

Calls under a folder given to `isolate` run in a thread. All others are plain calls. The threads
belong to the process and not to a session, since one that hangs cannot be ended.
"""

import errno
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import groupby, starmap
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

PATIENCE_S = 2.0
_TICK_S = 0.1
# The path may have become a link or a pipe since it was listed.
_READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


class NotAnswering(OSError):
    """Says nothing about any file, so nothing may be concluded from it."""

    def __init__(self, folder: str) -> None:
        super().__init__(errno.ETIMEDOUT, "its file system does not answer", folder)


class FolderThread:
    """Makes one call at a time. While one hangs, the next ones fail at once."""

    _last_timeout = -math.inf  # Of any thread.

    def __init__(self, name: str) -> None:
        self.name = name
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._busy = threading.Lock()
        self._verdict = threading.Lock()  # Decides whether a result was in time.
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def call(self, function: Callable[..., T], *args: object) -> T:
        return self.collect(starmap(function, [args]))[0]

    def collect(self, items: Iterable[T], undo: Callable[[T], object] | None = None) -> list[T]:
        """Runs a lazy iterable for as long as it makes progress. `undo` gets late results."""
        if not self._busy.acquire(blocking=False):
            raise NotAnswering(self.name)
        results: list[T] = []
        errors: list[Exception] = []
        done, given_up = threading.Lock(), False
        done.acquire()

        def job() -> None:
            try:
                for item in items:
                    results.append(item)
            except Exception as error:
                errors.append(error)
            with self._verdict:
                self._busy.release()
                done.release()
                late = results if given_up else []
            if undo:
                for item in late:
                    undo(item)

        self._jobs.put(job)
        if not self._wait(done, results):
            with self._verdict:
                given_up = done.locked()
            if given_up:
                FolderThread._last_timeout = time.monotonic()
                raise NotAnswering(self.name)
        if errors:
            raise errors.pop()
        return results

    def later(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def _wait(self, done: threading.Lock, results: list[Any]) -> bool:
        """Counts ticks, so that a process which was frozen or short of CPU sees no hang."""
        # Folders on one mount hang together, and their waits must not add up.
        is_next = time.monotonic() - FolderThread._last_timeout < PATIENCE_S / 4
        most = PATIENCE_S / _TICK_S / (8 if is_next else 1)
        ticks = count = 0
        while not done.acquire(timeout=_TICK_S):
            ticks, count = (ticks + 1 if len(results) == count else 0), len(results)
            if ticks >= most:
                return False
        return True

    def _work(self) -> None:
        while True:
            with suppress(OSError):
                self._jobs.get()()


_folders: dict[str, FolderThread | None] = {}  # By prefix, longest first.
_descriptors: dict[int, FolderThread] = {}


@cache
def thread(name: str) -> FolderThread:
    return FolderThread(name)


def isolate(folder: str, but: Iterable[str] = ()) -> None:
    """Takes real paths. The folders `but` get plain calls, also where they lie in this one."""
    known = {os.path.join(folder, ""): thread(folder), **_folders}
    known |= {os.path.join(each, ""): None for each in but}
    _folders.clear()
    _folders.update(sorted(known.items(), key=lambda item: -len(item[0])))


def thread_for(path: str) -> FolderThread | None:
    for prefix, found in _folders.items():
        if path.startswith(prefix) or path == prefix[:-1]:
            return found
    return None


def call(path: str, function: Callable[..., T], *args: object) -> T:
    """Calls a function that touches `path`."""
    found = thread_for(path)
    return found.call(function, *args) if found else function(*args)


def lstat(path: str) -> os.stat_result:
    return call(path, os.lstat, path)


def filter_paths(
    test: Callable[[T], bool], items: Iterable[T], path: Callable[[T], str]
) -> list[T]:
    """Those that pass, with one hand-over for many. A folder that hangs gives none."""
    if not _folders:
        return list(filter(test, items))
    passed: list[T] = []
    for found, group in groupby(items, lambda item: thread_for(path(item))):
        some = list(group)
        with suppress(NotAnswering):
            verdicts = found.collect(map(test, some)) if found else map(test, some)
            passed += [item for item, verdict in zip(some, verdicts, strict=True) if verdict]
    return passed


def entries(folder: str) -> Iterable[tuple[str, int, bool]]:
    """Each one's path and inode, and whether it is a regular file."""

    def listed() -> Iterator[tuple[str, int, bool]]:
        with os.scandir(folder) as listing:
            for entry in listing:
                yield entry.path, entry.inode(), entry.is_file(follow_symlinks=False)

    found = thread_for(folder)
    return found.collect(listed()) if found else listed()


def open_file(path: str) -> int:
    """A descriptor for `fstat`, `pread` and `close`.

    That of an isolated file only pins it, and each read opens it anew. Closing a real one waits
    for a FUSE mount, which would hang the start of every child process, and our own exit.
    """
    if not (found := thread_for(path)):
        return os.open(path, _READ | os.O_NOFOLLOW)
    [descriptor] = found.collect(map(os.open, [path], [os.O_PATH | os.O_NOFOLLOW]), os.close)
    _descriptors[descriptor] = found
    return descriptor


def fstat(descriptor: int) -> os.stat_result:
    found = _descriptors.get(descriptor)
    return found.call(os.fstat, descriptor) if found else os.fstat(descriptor)


def pread(descriptor: int, count: int, offset: int) -> bytes:
    if found := _descriptors.get(descriptor):
        return found.call(_read_pinned, descriptor, count, offset)
    return os.pread(descriptor, count, offset)


def close(descriptor: int) -> None:
    if _descriptors.pop(descriptor, None):
        # Not in the folder's thread, where descriptors would pile up behind a call that hangs.
        thread("close").later(partial(os.close, descriptor))
    else:
        os.close(descriptor)


def _read_pinned(pinned: int, count: int, offset: int) -> bytes:
    try:
        descriptor = os.open(f"/proc/self/fd/{pinned}", _READ)
    except OSError as error:
        raise OSError(error.errno, error.strerror) from None  # That path would tell nobody a thing.
    try:
        return os.pread(descriptor, count, offset)
    finally:
        os.close(descriptor)
