"""What the hook tells the supervisor and the emitter.

Facts go in one variable. News goes over the lifeline, a socket that is their standard input:
`ray start` shuts its end when it exits, and the supervisor shuts the other when all is shipped.
"""

import json
import os
import select
import shlex
import signal
import socket
from collections.abc import MutableMapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from urllib.parse import unquote, urlsplit

LAUNCH_VARIABLE = "RAYLOG_OTEL_LAUNCH"

# The emitter's exit codes, beside 0 for a node that has ended.
REFUSED = 2  # Another try would end the same way.
INTERRUPTED = 75  # Stopped by a signal while its node ran.

# How long after a signal a node may take to stop. Ray drains for 30 s and kills its raylet 1 s
# later. With the emitter's last 20 s, this fits into the 60 s that the examples in deploy/ allow.
STOP_WAIT_S = 35.0

PREFIX = "raylog-otel: "
WARNING = PREFIX + "warning: "


@dataclass(frozen=True, slots=True)
class Launch:
    mark: str
    pid: int  # Of `ray start`.
    head: bool
    block: bool
    started_ns: int
    python: str  # The emitter's.
    temp_dir: str = ""
    head_address: str = ""
    # The supervisor adds these, so that a restarted emitter can finish a node that has ended.
    restarts: int = 0
    session_dir: str = ""
    node_id: str = ""
    signalled_at: float | None = None  # When it was told to stop, on the monotonic clock.

    def as_environ(self) -> dict[str, str]:
        return {LAUNCH_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def take(cls, environ: MutableMapping[str, str]) -> "Launch | None":
        """Removes the variable, so that no child takes itself for the node's emitter."""
        if not (text := environ.pop(LAUNCH_VARIABLE, "")):
            return None
        # RAYLOG_OTEL_PYTHON may hold another release than the hook's.
        return cls(
            **{key: value for key, value in json.loads(text).items() if key in cls.__slots__}
        )


class StartSocket:
    """The far end, which the supervisor and each emitter share. None of them consumes from it."""

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=os.dup(0))
        self._hang_up = select.poll()
        self._hang_up.register(self._socket, select.POLLRDHUP)

    def fileno(self) -> int:
        return self._socket.fileno()

    def ended(self) -> bool:
        """Whether `ray start` has exited, or is waiting to."""
        return bool(self._hang_up.poll(0))

    def start_error(self) -> str:
        """The error that ended `ray start`, if it had one and lived to say so."""
        with suppress(OSError):
            return self._socket.recv(4096, socket.MSG_PEEK | socket.MSG_DONTWAIT).decode(
                errors="replace"
            )
        return ""

    def release(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


def stop_signals() -> list[signal.Signals]:
    """The signals that ask for an orderly end. Under nohup, SIGHUP is not one."""
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGTERM, signal.SIGINT, *hang_up]


def say(text: str) -> None:
    """One line on standard error, which may be closed."""
    with suppress(OSError):
        os.write(2, f"{PREFIX}{' '.join(text.split())}\n".encode(errors="replace"))


def install_advice(python: str) -> str:
    """Never by the package's name, which on PyPI is not ours."""
    command = f"{shlex.quote(python)} -m pip install"
    if source := _installed_from():
        return f"{command} {shlex.quote(source)}"
    return f"{command} SOURCE, where SOURCE is a wheel, a clone or a git URL (it is not on PyPI)"


def _installed_from() -> str:
    """Where pip got this copy, without a login or a query. Empty if that is unknown or gone."""
    from importlib import metadata  # Slow to import, and `ray start` waits for the hook.

    try:
        origin = json.loads(metadata.distribution("raylog-otel").read_text("direct_url.json") or "")
        url, vcs = urlsplit(origin["url"]), origin.get("vcs_info")
        login, _, host = url.netloc.rpartition("@")
        if url.scheme == "file" and not vcs:
            path = os.path.join(unquote(url.path), origin.get("subdirectory", ""))
            return os.path.normpath(path) if os.path.isabs(path) and os.path.exists(path) else ""
        source = f"{url.scheme}://{'git@' if login == 'git' else ''}{host}{url.path}"
        if vcs:
            source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
        if "subdirectory" in origin:
            source += f"#subdirectory={origin['subdirectory']}"
    except (metadata.PackageNotFoundError, ValueError, LookupError, TypeError):
        return ""
    return source if url.scheme else ""
