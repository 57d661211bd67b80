"""What a session folder's files say of the nodes that wrote them."""

import itertools
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta, timezone
from pathlib import Path

from raylog_otel.knowledge import files, messages
from raylog_otel.node import identity
from raylog_otel.node.identity import Node
from raylog_otel.parse.timestamps import Clock, Zone
from raylog_otel.records import SECOND
from raylog_otel.schema import Tag

# A raylet names itself, and dumps its state for the first time, well within this many bytes.
HEAD_BYTES = 128 * 1024
STAMP_TO_WRITE = 10 * SECOND  # The longest that Ray holds a line in a buffer.

_SHUTDOWN_BYTES = 4 * 1024 * 1024  # A raylet that shuts down goes on to log each worker's end.
_QUARTER_HOUR_S, _WIDEST_ZONE_S = 900, 14 * 3600


def log_number(file_name: str) -> int | None:
    """The N of raylet.N.out, and 0 for raylet.out."""
    match = files.RAYLET_LOG.fullmatch(file_name)
    return int(match[1] or 0) if match else None


def nodes(session_dir: Path, zone: Zone = None) -> list[Node]:
    """By number. Each ends with its last line, since a file cannot show that it still runs."""
    logs = session_dir / "logs"
    parts: dict[int, dict[int, Path]] = defaultdict(dict)
    for name in _names(logs):
        if match := files.RAYLET_LOG.fullmatch(name):
            parts[int(match[1] or 0)][int(match[2] or 0)] = logs / name
    # These files are not numbered, so they speak only for a node that is alone.
    alone = [logs / "debug_state.txt"] if len(parts) <= 1 else []
    found = [
        _describe(number, [ages[age] for age in sorted(ages, reverse=True)], alone, zone)
        for number, ages in sorted((parts or {0: {}}).items())
    ]
    port_ids = {
        match[1] for name in _names(session_dir) if (match := files.PORT_FILE.fullmatch(name))
    }
    unclaimed = port_ids - {node.node_id for node in found}
    nameless = [index for index, node in enumerate(found) if not node.node_id]
    if len(unclaimed) == len(nameless) == 1:
        found[nameless[0]] = replace(found[nameless[0]], node_id=unclaimed.pop())
    session = _session_tags(session_dir)
    return [replace(node, resource={**session, **node.resource}) for node in found]


def has_joined(session_dir: Path, number: int) -> bool:
    """Whether a raylet has said that it is registered with the GCS."""
    return bool(messages.NODE_JOINED.search(_read(session_dir / "logs" / files.raylet_log(number))))


def ray_version(session_dir: Path) -> str:
    """Only a head's files have it, though every node of a cluster runs the same."""
    found = messages.LOGGED_VERSION.search(_read(session_dir / "logs" / files.GCS_LOG, 16 * 1024))
    return found[1].decode() if found else ""


def last_raylet_lines(session_dir: Path, number: int) -> bytes:
    return _read(session_dir / "logs" / files.raylet_log(number), from_end=True)


def ended_abruptly(session_dir: Path, number: int) -> bool:
    """Whether a raylet that has gone did so without shutting down. Only its INFO lines can tell."""
    last = _read(session_dir / "logs" / files.raylet_log(number), _SHUTDOWN_BYTES, from_end=True)
    return has_joined(session_dir, number) and messages.RAYLET_SHUTDOWN.encode() not in last


def zone_of(session_dir: Path) -> Zone:
    """The zone of a folder that may be a copy from elsewhere, as far as its logs show it."""
    for names, pattern, gap_s in messages.TWICE_DATED:
        for path in itertools.islice((session_dir / "logs").glob(names), 8):
            if found := pattern.search(_read(path)):
                moment_s = int(found["epoch"]) + gap_s
                apart_s = _time(found, timezone.utc) / SECOND - moment_s
                offset_s = round(apart_s / _QUARTER_HOUR_S) * _QUARTER_HOUR_S
                if offset_s == time.localtime(moment_s).tm_gmtoff:
                    return None  # This machine's zone also knows when daylight saving changes.
                if abs(offset_s) <= _WIDEST_ZONE_S:
                    return timezone(timedelta(seconds=offset_s))
    return None


def first_stamp(path: Path, zone: Zone) -> int:
    """The time of the first line in one of Ray's own logs, or 0."""
    return _time(messages.ANY_LINE.search(_read(path, 4096)), zone)


def last_stamp(path: Path, zone: Zone) -> int:
    found = list(messages.ANY_LINE.finditer(_read(path, 64 * 1024, from_end=True)))
    return _time(found[-1], zone) if found else 0


def last_writes(logs_dir: Path, zone: Zone) -> Iterator[tuple[int, int]]:
    """The last stamp and the file's time of each log in which every write has a stamp."""
    for path in itertools.chain.from_iterable(map(logs_dir.glob, files.STAMPED_LOGS)):
        if stamp := last_stamp(path, zone):
            yield stamp, path.stat().st_mtime_ns


def _describe(number: int, oldest_first: list[Path], dumps: list[Path], zone: Zone) -> Node:
    text = b"\n".join(_read(path) for path in oldest_first + dumps)
    local = found[1] if (found := messages.NODE_RESOURCES.search(text)) else b""
    labels = {_text(key): _text(value) for key, value in messages.NODE_LABEL.findall(local)}
    greeting, node_id = messages.NODE_ADDRESS.search(text), messages.NODE_ID.search(text)
    resource = identity.tags_from_host_name(_text(greeting[2])) if greeting else {}
    resource |= identity.tags_from_labels(labels)
    if local:
        resource[Tag.ROLE] = "head" if messages.HEAD_RESOURCE in local else "worker"
    label_id = labels.get("ray.io/node-id") or labels.get("ray.io/node_id", "")
    return Node(
        node_id=_text(node_id[1]) if node_id else label_id,
        resource=resource,
        number=number,
        address=_text(greeting[1]) if greeting else "",
        started_ns=_time(messages.ANY_LINE.search(text), zone),
        ended_ns=(last_stamp(oldest_first[-1], zone) or None) if oldest_first else None,
    )


def _session_tags(session_dir: Path) -> dict[str, str]:
    """A copied folder may have been renamed, but some logs quote its old path."""
    named = files.SESSION_NAME.fullmatch(session_dir.name)
    for log in ("raylet.out", "dashboard.log", "runtime_env_agent.log", "dashboard_agent.log"):
        named = named or files.SESSION_NAME.search(_text(_read(session_dir / "logs" / log)))
    return {Tag.SESSION: named[0]} if named else {}


def _time(found: re.Match[bytes] | None, zone: Zone) -> int:
    return Clock(zone, time.time_ns()).of_match(found) if found else 0


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _names(folder: Path) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [
            entry.name for entry in entries if entry.name.startswith(("raylet.", "runtime_env_a"))
        ]
    return []


def _read(path: Path, size: int = HEAD_BYTES, *, from_end: bool = False) -> bytes:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - size) if from_end else 0)
                return file.read(size)
    return b""
