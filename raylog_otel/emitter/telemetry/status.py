"""An emitter's status: what it holds, how it is saved, and how a command finds it.

`flush` runs in a preStop hook, so this module imports nothing that is slow to load.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from raylog_otel.config import Settings
from raylog_otel.emitter import control
from raylog_otel.node import processes, sessions
from raylog_otel.node.state import StateFolder

VERSION = 1
_FILE = "status.json"

SHIPPING, STANDING_BY, STUCK = "shipping", "standing_by", "stuck"
NOT_ANSWERING, STOPPED, DEAD = "not_answering", "stopped", "dead"


@dataclass(frozen=True, slots=True)
class Status:
    """What `status --json` prints. Times are Unix times, and counts run from `started`."""

    state: str = DEAD
    node_id: str = ""
    pid: int | None = None
    endpoint: str = ""
    started: float | None = None
    updated: float | None = None
    files: int = 0
    backlog_bytes: int = 0
    sent: int = 0
    dropped: int = 0
    rejected: int = 0
    lost_bytes: int = 0
    deleted_files: int = 0
    deleted_bytes: int = 0
    requests: int = 0
    wire_bytes: int = 0
    last_success: float | None = None
    failing_since: float | None = None
    last_error: str = ""
    last_error_time: float | None = None
    state_error: str = ""
    ray_version: str = ""
    ray_warning: str = ""  # Set where the emitter was not tested with that version.
    dropped_by_reason: Mapping[str, int] = field(default_factory=dict)
    events: Mapping[str, int] = field(default_factory=dict)
    skipped: Mapping[str, str] = field(default_factory=dict)
    top_jobs: Sequence[Mapping[str, Any]] = ()  # Each has a name, records and bytes.
    top_files: Sequence[Mapping[str, Any]] = ()

    @property
    def well(self) -> bool:
        return self.state in (SHIPPING, STANDING_BY)

    @property
    def running(self) -> bool:
        return self.state not in (STOPPED, DEAD)

    def as_json(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Status":
        return cls(**{f.name: content[f.name] for f in fields(cls) if f.name in content})


def save(folder: Path, status: Status) -> None:
    """Leaves the figures for after the emitter's death. On a full disk the older ones stay."""
    draft = folder / f"{_FILE}.new"
    with suppress(OSError):
        draft.touch(0o600)
        draft.write_text(json.dumps(status.as_json()))
        draft.replace(folder / _FILE)


def of(folder: Path, timeout_s: float) -> Status:
    """Asks the emitter of a node's folder, or else reads what it left."""
    try:
        return Status.from_json(control.ask(folder, control.STATUS, timeout_s))
    except TimeoutError:
        return replace(saved(folder), state=NOT_ANSWERING)
    except control.NotRunning:
        status = saved(folder)
        return status if status.state == STOPPED else replace(status, state=DEAD)


def saved(folder: Path) -> Status:
    with suppress(OSError, ValueError, TypeError, KeyError):
        content = json.loads((folder / _FILE).read_bytes())
        if content["version"] == VERSION:
            return Status.from_json(content)
    return Status(node_id=folder.name)


def find(settings: Settings) -> list[Path]:
    """The folders of the emitters that run or ought to; failing that, of the latest one."""
    live = processes.running_raylets()
    if settings.state_dir:
        # A session folder, or one node's folder, is taken for what it stands for.
        given = settings.state_dir
        folders = [*_nodes(given), *_nodes(StateFolder(given).root)]
        folders += [given] if given.parent.name == "nodes" and given.is_dir() else []
    elif settings.session_dir:
        folders = _nodes(StateFolder(sessions.locate(settings)).root)
    else:
        known = {*sessions.under(sessions.temp_root()), *(r.session_dir for r in live)}
        folders = [folder for session in known for folder in _nodes(StateFolder(session).root)]
        folders += held_by_running_emitters()
    found = sorted({folder.resolve() for folder in folders}, key=_last_active)
    live_ids = {raylet.node_id for raylet in live}
    return [f for f in found if f.name in live_ids or control.listening(f)] or found[-1:]


def may_return(folder: Path) -> bool:
    """Whether the folder's node still runs, in which case a supervisor may restart its emitter."""
    return any(raylet.node_id == folder.name for raylet in processes.running_raylets())


def held_by_running_emitters() -> Iterator[Path]:
    """An emitter keeps its folder open as a lock, wherever --temp-dir or --state-dir has put it."""
    for pid in processes.pids():
        if any("raylog" in argument for argument in processes.arguments(pid)):
            with suppress(OSError):
                for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                    with suppress(OSError):
                        path = descriptor.readlink()
                        if path.parent.name == "nodes" and (path / control.SOCKET).exists():
                            yield path


def _nodes(root: Path) -> list[Path]:
    """Raises PermissionError for another user's, since "no emitter" would mislead."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return [folder for folder in (root / "nodes").iterdir() if folder.is_dir()]
    return []


def _last_active(folder: Path) -> int:
    return sessions.changed_ns(folder / _FILE)
