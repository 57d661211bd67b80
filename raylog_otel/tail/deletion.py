"""Deletes files that are just as they were last read, and that no process has open."""

import fcntl
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from raylog_otel.tail.files import File, take_fingerprint

_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def delete_unused(files: Sequence[File], folder: str) -> list[File]:
    """Returns those that were deleted: none, unless all are fit for it. `folder` is a real path.

    The kernel grants a write lease only on a file that nobody else has open, in any container.
    Where it grants none at all, nothing is deleted. The caller must close its own descriptors.
    """
    deleted: list[File] = []
    with suppress(OSError), ExitStack() as stack:
        leased = [_lease(file, folder, stack) for file in files]
        for file, (parent, descriptor) in zip(files, leased, strict=True):
            if fcntl.fcntl(descriptor, fcntl.F_GETLEASE) != fcntl.F_WRLCK:
                break  # Somebody is opening it.
            os.unlink(os.path.basename(file.path), dir_fd=parent)
            deleted.append(file)
    return deleted


def _lease(file: File, folder: str, stack: ExitStack) -> tuple[int, int]:
    """The descriptors of the file's folder and of the file. Raises OSError if it must stay."""
    head, name = os.path.split(file.path)
    parent = os.open(head, os.O_PATH | os.O_DIRECTORY)
    stack.callback(os.close, parent)
    # Asked of the descriptor, since any folder on the way may have become a link.
    if not f"{os.readlink(f'/proc/self/fd/{parent}')}/".startswith(f"{folder}/"):
        raise OSError(f"{file.path} lies outside {folder}")
    descriptor = os.open(name, _FLAGS, dir_fd=parent)
    stack.callback(os.close, descriptor)
    # Whoever opens the file signals the lease's holder, and the default, SIGIO, would end us.
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    status = os.fstat(descriptor)
    is_same = (
        file.looks_like(status) and take_fingerprint(descriptor, file.size) == file.fingerprint
    )
    if not is_same or status.st_nlink > 1:
        raise OSError(f"{file.path} has changed, or has another name")
    return parent, descriptor
