"""How `status` and `flush` reach a running emitter: a Unix socket in its node's state folder.

A caller sends a command on one line, and gets one JSON object when it is done. The hook flushes
too, so this module imports only the standard library.
"""

import json
import logging
import os
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

STATUS, FLUSH = "status", "flush"
SOCKET = "control.sock"
_CALLER_TIMEOUT_S = 1.0  # For a caller to send its line, and to take the answer.


class NotRunning(Exception):
    """No emitter listens in the folder, or it ended before it answered."""


class Request:
    """The caller's end of a command to the emitter of a node's folder. Close it to withdraw it."""

    def __init__(self, folder: Path, command: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_CALLER_TIMEOUT_S)
        self._received = b""
        try:
            with _short_path(folder) as path:
                self._socket.connect(path)
            self._socket.sendall(f"{command}\n".encode())
        except BlockingIOError:  # It listens, but so many wait that it must be frozen.
            self.close()
            raise TimeoutError from None
        except (FileNotFoundError, NotADirectoryError, ConnectionError):
            self.close()
            raise NotRunning from None

    def answer(self, timeout_s: float) -> dict[str, Any] | None:
        """None if there is none yet; with a timeout of 0 this only looks."""
        deadline = time.monotonic() + timeout_s
        while not self._received.endswith(b"\n"):
            if not _readable(self._socket, deadline - time.monotonic()):
                return None
            try:
                piece = self._socket.recv(1 << 16)
            except ConnectionError:
                piece = b""
            if not piece:
                raise NotRunning
            self._received += piece
        return dict(json.loads(self._received))

    def close(self) -> None:
        self._socket.close()


def ask(folder: Path, command: str, timeout_s: float) -> dict[str, Any]:
    """Raises NotRunning, TimeoutError, or PermissionError for another user's emitter."""
    request = Request(folder, command)
    try:
        answer = request.answer(timeout_s)
    finally:
        request.close()
    if answer is None:
        raise TimeoutError
    return answer


def listening(folder: Path) -> bool:
    try:
        Request(folder, "").close()
    except NotRunning:
        return False
    except TimeoutError:
        pass
    return True


def flush(folder: Path, timeout_s: float) -> bool:
    """Whether all that was written before the call was acknowledged in time."""
    try:
        ask(folder, FLUSH, timeout_s)
    except (NotRunning, OSError):
        return False
    return True


class Call:
    """A command that waits for the emitter's answer. A flush is answered only once it is done."""

    def __init__(self, command: str, connection: socket.socket) -> None:
        self.command = command
        self._connection = connection

    def answer(self, answer: Mapping[str, object] | None = None) -> None:
        with self._connection, suppress(OSError):
            self._connection.sendall(json.dumps(answer or {}).encode() + b"\n")

    def withdrawn(self) -> bool:
        """Whether the caller has given up, in which case the call is over."""
        if _readable(self._connection, 0):
            self._connection.close()
        return self._connection.fileno() < 0


class Control:
    """Listens for commands. Hold the folder's lock first, since this replaces an earlier socket."""

    def __init__(self, folder: Path, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._calls: deque[Call] = deque()
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            (folder / SOCKET).unlink(missing_ok=True)
            with _short_path(folder) as path:
                self._listener.bind(path)
                os.chmod(path, 0o600)
            self._listener.listen()
        except OSError as error:
            log.warning("status and flush cannot reach this emitter: %s: %s", folder, error)
        else:
            threading.Thread(target=self._listen, name="control", daemon=True).start()

    def calls(self) -> Iterator[Call]:
        """Those that have come since the last time. Each one has called `wake`."""
        while self._calls:
            yield self._calls.popleft()

    def close(self) -> None:
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _listen(self) -> None:
        while self._listener.fileno() >= 0:
            try:
                connection, _ = self._listener.accept()
            except OSError:  # Closed, or out of descriptors for now.
                time.sleep(0.1)
                continue
            command = ""
            with suppress(OSError):
                connection.settimeout(_CALLER_TIMEOUT_S)
                command = connection.recv(64).decode(errors="replace").strip()
            if command in (STATUS, FLUSH):
                self._calls.append(Call(command, connection))
                self._wake()
            else:
                connection.close()


@contextmanager
def _short_path(folder: Path) -> Iterator[str]:
    """A socket's path may have only 107 bytes, and a session and a node id take more."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)


def _readable(connection: socket.socket, timeout_s: float) -> bool:
    if connection.fileno() < 0:
        return False
    poll = select.poll()  # select() fails on descriptors past 1,023.
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(min(max(timeout_s, 0), 86400) * 1000))
