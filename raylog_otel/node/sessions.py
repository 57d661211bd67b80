"""Finds Ray's session folders, and the TPU folder that goes with one."""

import os
import re
import socket
from contextlib import suppress
from pathlib import Path

from raylog_otel.config import SettingError, Settings, clean
from raylog_otel.node import node_files, processes, state
from raylog_otel.node.processes import Raylet
from raylog_otel.node.state import StateFolder
from raylog_otel.schema import Tag

LATEST = "session_latest"
ADDRESS_FILE = "ray_current_cluster"  # Beside the sessions. `ray start` writes it last of all.
DEFAULT_TPU_DIR = Path("/tmp/tpu_logs")

_FIRST_DRIVERS_LOG = f"python-core-driver-01000000{'f' * 48}_{{}}.log"
_RAYLET_SOCKET = re.compile(rb" (/.*/sockets/raylet(?:\.\d+)?)$", re.MULTILINE)


def temp_root() -> Path:
    """Where Ray puts its sessions unless it is given --temp-dir."""
    return Path(os.getenv("RAY_TMPDIR") or os.getenv("TMPDIR") or "/tmp", "ray").resolve()


def named_root(path: Path) -> Path | None:
    """The folder of sessions that a path stands for, if it means "whichever is the latest"."""
    path = path.parent if path.name == "logs" else path
    if path.name == LATEST and (path.is_symlink() or not path.exists()):
        return path.parent.resolve()
    holds_sessions = not (path / "logs").is_dir() and under(path)
    return path.resolve() if holds_sessions or path.resolve() == temp_root() else None


def locate(settings: Settings) -> Path:
    """The one session folder that --session-dir or --once means."""
    path = settings.session_dir
    if root := named_root(path) if path else temp_root():
        if running := live_sessions(root, settings):
            return running[-1]
        if (root / LATEST / "logs").is_dir():
            return (root / LATEST).resolve()
        if found := under(root):  # In a copy, the link points back to the machine it came from.
            return found[-1]
        raise SettingError(f"there is no Ray session in {root}: name one with --session-dir")
    assert path
    if not path.is_dir():
        problem = "is not a folder" if path.exists() else "does not exist"
        advice = "name the folder that holds logs/"
        advice += ", or ship an archive with `raylog-otel run --once`" if path.is_file() else ""
        raise SettingError(f"--session-dir {path} {problem}: {advice}")
    if (path / "logs").is_dir():
        return path.resolve()
    if path.name == "logs":
        return path.parent.resolve()
    may_fill = not settings.once and not any(path.glob("*.out"))
    if may_fill or settings.tpu_log_dir or settings.include:
        return path.resolve()
    raise SettingError(
        f"--session-dir {path} holds no logs/: name the session folder, "
        "or put copied log files in a folder called logs"
    )


def live_sessions(root: Path, settings: Settings) -> list[Path]:
    """Oldest first. Unless a folder was named, this user's sessions count wherever they are."""
    anywhere = not (settings.session_dir or os.environ.get("RAY_TMPDIR"))
    seen = {
        raylet.session_dir
        for raylet in processes.running_raylets()
        if raylet.session_dir.parent == root or (anywhere and processes.is_ours(raylet.process.pid))
    }
    # The containers of a pod share their sockets, though not their processes.
    heard = {path.parent.parent for path in raylet_sockets() if path.parent.parent.parent == root}
    return sorted(filter(os.path.isdir, seen | heard), key=lambda session: session.name)


def started_node() -> Raylet | None:
    """This user's node from `ray start` that a driver here would join.

    A cluster that a program has begun with `ray.init()` is that program's alone.
    """
    live, wanted = live_sessions(temp_root(), Settings()), os.environ.get("RAY_ADDRESS")
    found = [
        raylet
        for raylet in processes.running_raylets()
        if raylet.session_dir in live
        and processes.is_ours(raylet.process.pid)
        and not is_from_ray_init(raylet.session_dir)
        and (processes.MARK_VARIABLE in raylet.environ or _has_address_file(raylet))
    ]
    named = [raylet for raylet in found if raylet.flags.get("gcs_address") == wanted]
    return next(reversed(named or found), None)


def _has_address_file(raylet: Raylet) -> bool:
    with suppress(OSError, ValueError):
        address = (raylet.session_dir.parent / ADDRESS_FILE).read_text().strip()
        return address == raylet.flags.get("gcs_address")
    return False


def is_from_ray_init(session_dir: Path) -> bool:
    """A session's name ends in the pid that began it, and here that was its first driver's."""
    pid = session_dir.name.rpartition("_")[2]
    return os.path.exists(session_dir / "logs" / _FIRST_DRIVERS_LOG.format(pid))


def raylet_sockets() -> set[Path]:
    """Each raylet that runs listens at sockets/raylet, or sockets/raylet.N, in its session."""
    with suppress(OSError):
        paths = set(_RAYLET_SOCKET.findall(Path("/proc/net/unix").read_bytes()))
        return {Path(os.path.realpath(os.fsdecode(path))) for path in paths}
    return set()


def under(root: Path) -> list[Path]:
    """Oldest first, since a session is named by its start."""
    with suppress(OSError):
        return sorted(
            path for path in root.glob("session_*") if path.name != LATEST and path.is_dir()
        )
    return []


def written_since(session_dir: Path, time_ns: int) -> bool:
    """A raylet that runs rewrites debug_state.txt every 10 s, and a new one adds files."""
    signs = ("logs", "logs/debug_state.txt", "logs/raylet.out")
    return any(changed_ns(session_dir / sign) >= time_ns for sign in signs)


def followed_before(session_dir: Path, state_dir: Path | None) -> list[StateFolder]:
    """The state of the other sessions here that an emitter has followed, oldest first."""
    roots = {session_dir.parent, temp_root()}
    found = {session for root in roots for session in under(root)}
    found |= {raylet.session_dir for raylet in processes.running_raylets()}
    if state_dir:
        records = state.read_nodes(StateFolder(session_dir, state_dir).nodes)
        found |= {record.session_dir for record in records}
    others = sorted(found - {session_dir}, key=lambda session: session.name)
    folders = (StateFolder(session, state_dir) for session in others)
    return [folder for folder in folders if os.path.isdir(folder.offsets)]


def tpu_dir(session_dir: Path, settings: Settings, raylet: Raylet | None) -> Path | None:
    """None for a session that was copied here: this machine's TPU logs are not that node's."""
    if settings.tpu_log_dir:
        return settings.tpu_log_dir.resolve()
    copied_along = session_dir / "logs" / "tpu_logs"
    if os.path.isdir(copied_along) and not copied_along.is_symlink():
        return copied_along
    named = clean(
        (raylet.environ if raylet and raylet.environ else os.environ).get("TPU_LOG_DIR", "")
    )
    if named and named != "disabled":
        return Path(named).resolve()
    if raylet or (session_dir.parent / LATEST).resolve() == session_dir:
        return DEFAULT_TPU_DIR.resolve()
    here = socket.gethostname()
    host = node_files.nodes(session_dir)[-1].resource.get(Tag.HOST, here)
    return None if settings.once or host != here else DEFAULT_TPU_DIR.resolve()


def changed_ns(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
