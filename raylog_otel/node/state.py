"""The state folder: its paths, locks and saved nodes. Standard library only, for the supervisor.

    offsets/           how far each file has been acknowledged; its lock's holder ships the session
    nodes/<node id>/   one emitter's: node.json, usage.json, jobs.json, emitter.log, control.sock

A folder given with --state-dir may serve many sessions, and has offsets/<session>/ for each.
"""

import fcntl
import glob
import json
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from raylog_otel.node.identity import Node
from raylog_otel.node.usage import KillCount
from raylog_otel.records import Attributes, Record, RecordFields
from raylog_otel.schema import METADATA_PREFIX, Attr, Event, Tag

DEFAULT_NAME = "raylog-otel"

VERSION = 1
_FILE = "node.json"
_KEPT = ("node_id", "number", "address", "started_ns", "ended_ns")
_FLAGS = ("announced", "holder", "finished")

USAGE_VERSION = 1
USAGE_EVENTS = (Event.KERNEL_OOM_KILL, Event.HEARTBEAT)
_USAGE_FILE = "usage.json"

JOBS_VERSION = 1
_JOBS_FILE = "jobs.json"
# The metadata keys of `exec`'s --name and --owner, which hold whatever keys an emitter looks for.
EXEC_NAME_KEY, EXEC_OWNER_KEY = "raylog_otel.name", "raylog_otel.owner"
_MOST_JSON_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class StateFolder:
    """The paths of one session's state. `given` is the folder of --state-dir."""

    session_dir: Path
    given: Path | None = None

    @property
    def root(self) -> Path:
        return self.given or self.session_dir / DEFAULT_NAME

    @property
    def offsets(self) -> Path:
        if not self.given:
            return self.root / "offsets"
        # Copied folders tend to have the same few names.
        tag = zlib.crc32(os.fsencode(self.session_dir))
        return self.root / "offsets" / f"{self.session_dir.name[:100]}-{tag:08x}"

    @property
    def nodes(self) -> Path:
        return self.root / "nodes"

    def node(self, node_id: str) -> Path:
        return self.nodes / (re.sub(r"[^\w-]", "_", node_id)[:100] or "unknown")

    def tpu_offsets(self, node_id: str) -> Path:
        """For an emitter that ships a TPU folder while another ships the session."""
        return self.node(node_id) / "offsets"

    def all_offsets(self) -> list[Path]:
        return [self.offsets, *map(Path, glob.glob(f"{glob.escape(str(self.nodes))}/*/offsets"))]


def make_private(folder: Path) -> None:
    """Like `mkdir -p`, with each new folder private."""
    if not folder.parent.exists():
        make_private(folder.parent)
    folder.mkdir(0o700, exist_ok=True)


class FolderLock:
    """An flock on a folder itself, which needs no file in it and no right to write there."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._descriptor: int | None = None

    def take(self) -> bool:
        """False only if another process has it. Where locks do not work, nobody is kept out."""
        try:
            if self._descriptor is None or self._replaced(self._descriptor):
                self.release()
                self._descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            pass
        return True

    def is_free(self) -> bool:
        try:
            return self.take()
        finally:
            self.release()

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _replaced(self, descriptor: int) -> bool:
        return not os.path.samestat(os.fstat(descriptor), self.folder.stat())


@dataclass(frozen=True, slots=True)
class SavedNode:
    """What node.json holds."""

    node: Node
    session_dir: Path
    announced: bool = False  # `ray.node_started` was sent.
    holder: bool = False  # Its emitter holds the session's offsets, or did when it last ran.
    finished: bool = False  # The node has ended, and all of its files were acknowledged.


def save_node(folder: StateFolder, saved: SavedNode) -> None:
    """Does nothing on a disk that is full or read-only, of which the offsets' writer complains."""
    content = {
        "version": VERSION,
        **{name: getattr(saved.node, name) for name in _KEPT},
        "resource": dict(saved.node.resource),
        "session_dir": str(saved.session_dir),
        **{name: getattr(saved, name) for name in _FLAGS},
    }
    _replace(folder.node(saved.node.node_id) / _FILE, json.dumps(content))


def _replace(path: Path, text: str) -> bool:
    draft = path.with_suffix(f".{os.getpid()}")
    try:
        make_private(path.parent)
        draft.touch(0o600)
        draft.write_text(text)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        return False
    return True


def saved_nodes(folder: StateFolder) -> list[SavedNode]:
    # A folder inside the session's has moved with it, so the saved path may be out of date.
    found = read_nodes(folder.nodes)
    return [each for each in found if not folder.given or each.session_dir == folder.session_dir]


def read_nodes(nodes_dir: Path) -> list[SavedNode]:
    """Leaves out what is torn or of another version: the logs name the node too."""
    with suppress(OSError):
        return [saved for folder in nodes_dir.iterdir() if (saved := _read_node(folder / _FILE))]
    return []


def _read_node(path: Path) -> SavedNode | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        content = json.loads(path.read_bytes())
        if content["version"] == VERSION:
            node = Node(resource=dict(content["resource"]), **{key: content[key] for key in _KEPT})
            flags = {name: content[name] for name in _FLAGS}
            return SavedNode(node, Path(content["session_dir"]), **flags)
    return None


@dataclass(frozen=True, slots=True)
class SavedUsage:
    """A node's kernel kills and heartbeats, which are in no log, as they were sent."""

    resource: Attributes = field(default_factory=dict)
    records: Sequence[Record] = ()  # Oldest first.
    counted: KillCount | None = None  # The kills up to this reading are not to be reported again.


def save_usage(node_folder: Path, saved: SavedUsage) -> None:
    path = node_folder / _USAGE_FILE
    if _replace(path, _usage_text(saved, saved.records)):
        return
    # The heartbeat that shows a full disk matters most, and the file's own blocks can take it.
    try:
        with path.open("r+b", buffering=0) as file:
            stat = os.fstat(file.fileno())
            room, records = max(stat.st_size, stat.st_blocks * 512), saved.records
            while len(text := _usage_text(saved, records)) > room and records:
                records = records[1:]
            file.write(text.encode().ljust(stat.st_size))
    except OSError:
        with suppress(OSError):
            path.unlink()  # Its count may be stale, and the next emitter would repeat a kill.


def saved_usage(node_folder: Path) -> SavedUsage:
    """Empty if the file is missing, torn or of another version."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        content = json.loads((node_folder / _USAGE_FILE).read_bytes())
        if content["version"] == USAGE_VERSION:
            records = [
                Record(0, int(at), RecordFields(int(level), dict(facts), str(name)), body.encode())
                for at, name, level, body, facts in content["records"]
            ]
            counted = None
            if content["counted"]:
                path, inode, kills = content["counted"]
                counted = KillCount(str(path), int(inode), int(kills))
            return SavedUsage(dict(content["resource"]), records, counted)
    return SavedUsage()


def _usage_text(saved: SavedUsage, records: Sequence[Record]) -> str:
    rows = [
        (r.time, r.fields.event, r.fields.severity, r.body.decode(), dict(r.fields.attributes))
        for r in records
    ]
    content = {"counted": saved.counted, "resource": dict(saved.resource), "records": rows}
    return json.dumps({"version": USAGE_VERSION, **content}, separators=(",", ":"))


class SavedInfo(NamedTuple):
    """What was shipped with a job's records from some time on, and so is masked."""

    since: int
    tags: Attributes
    attributes: Attributes


class SavedJob(NamedTuple):
    """What the GCS said of a driver or, with no `job_id`, of a submission. A row of jobs.json."""

    job_id: str
    submission_id: str | None  # "" for a plain driver, and None where it is not known.
    is_internal: bool  # The driver is Ray's own.
    checked: int  # When the GCS was last asked about the submission.
    uses: Sequence[SavedInfo]  # Several, if the id was deleted and submitted again.


def save_jobs(node_folder: Path, jobs: Sequence[SavedJob]) -> None:
    content = {"version": JOBS_VERSION, "jobs": jobs}
    _replace(node_folder / _JOBS_FILE, json.dumps(content, separators=(",", ":")))


def saved_jobs(folder: StateFolder) -> list[SavedJob]:
    """Those of all the session's emitters. Leaves out a file that is torn or of another version."""
    jobs: list[SavedJob] = []
    for saved in saved_nodes(folder):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            content = _read_json(folder.node(saved.node.node_id) / _JOBS_FILE)
            if content["version"] == JOBS_VERSION:
                jobs += [_saved_job(*row) for row in content["jobs"]]
    return jobs


def _saved_job(
    job_id: str, name: str | None, is_internal: Any, checked: Any, uses: Any
) -> SavedJob:
    """A row can give a record nothing but a job's own attributes."""

    def of_job(attributes: Mapping[str, Any], *names: str) -> Attributes:
        return {
            key: int(value) if key == Attr.OMITTED_METADATA else value.encode().decode()
            for key, value in attributes.items()
            if key.startswith(names)
        }

    infos = [
        SavedInfo(
            int(since),
            of_job(tags, Tag.JOB_NAME, Tag.JOB_OWNER),
            of_job(attributes, Attr.ENTRYPOINT, METADATA_PREFIX, Attr.OMITTED_METADATA),
        )
        for since, tags, attributes in uses
    ]
    name = None if name is None else str(name)
    return SavedJob(bytes.fromhex(job_id).hex(), name, bool(is_internal), int(checked), infos)


def save_exec_job(
    session_dir: Path, submission_id: str, entrypoint: str, metadata: Mapping[str, str]
) -> None:
    """Says what the GCS would of a submitted job. Call it before the job's first line is written.

    The file is beside the logs, since the emitter may have its state elsewhere. Raises OSError.
    """
    content = {"version": JOBS_VERSION, "entrypoint": entrypoint, "metadata": dict(metadata)}
    _exec_file(session_dir, submission_id).write_text(json.dumps(content))


def exec_job(session_dir: Path, submission_id: str) -> tuple[str, dict[str, str]] | None:
    """The entrypoint and metadata, unmasked. None for any job that `exec` did not start here."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        content = _read_json(_exec_file(session_dir, submission_id))
        if content["version"] == JOBS_VERSION:
            metadata = {key: str(value) for key, value in content["metadata"].items()}
            return str(content["entrypoint"]), metadata
    return None


def _exec_file(session_dir: Path, submission_id: str) -> Path:
    name = quote(submission_id, safe="", errors="replace")
    return session_dir / f"{DEFAULT_NAME}-exec-{name}.json"


def _read_json(path: Path) -> Any:
    """Anyone may write to a session's folder, so the file may be a pipe, or of any size."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return json.loads(file.read(_MOST_JSON_BYTES) or b"")
