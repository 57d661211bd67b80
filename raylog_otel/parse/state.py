"""Follows the lines by which Ray says which job, actor and task a worker's output is from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from raylog_otel.knowledge.files import NO_JOB
from raylog_otel.parse.framing import Rest
from raylog_otel.parse.readers import MARKER
from raylog_otel.parse.timeline import Timeline
from raylog_otel.records import MILLISECOND, Chunk, Record
from raylog_otel.schema import Attr

_KEYS = {
    "job_id": "j",
    "submission_id": "s",
    "actor_name": "a",
    "task_name": "t",
    "env_hash": "h",
    "commands": "c",
    "wraps": "m",
    "joined": "J",
    "copied": "C",
    "routes": "R",
    "dataset": "d",
    "deployer": "D",
    "fatal_time": "f",
    "second": "w",
    "lines_in_second": "n",
}


@dataclass(slots=True)
class ParserState:
    """What earlier lines of a log say about later ones."""

    timeline: Timeline = field(default_factory=Timeline)
    rest: Rest | None = None
    joined: str = ""  # Which lines ahead have gone already, in a record that began before them.
    job_id: str = ""
    submission_id: str = ""
    actor_name: str = ""
    task_name: str = ""
    env_hash: str = ""  # Of the set-up record before.
    commands: dict[str, str] = field(default_factory=dict)  # The hash of each running `cmd[N]`.
    wraps: Sequence[Sequence[Any]] = ()  # How a secret may go on in the next line.
    copied: Sequence[int] = ()  # How far into Train's `app` log its copies have come.
    # A proxy's routes, each with its application and the last change of that one's replicas.
    routes: dict[str, tuple[str, int]] = field(default_factory=dict)
    dataset: str = ""  # That Data's lines of progress are about.
    deployer: str = ""  # The job that deployed a replica, which the GCS forgets at the next deploy.
    fatal_time: int = 0  # Of libtpu's last fatal record, which it writes twice.
    second: int = 0  # For the cap on a file's rate.
    lines_in_second: int = 0

    def names(self) -> dict[str, str]:
        stated = (Attr.ACTOR, self.actor_name), (Attr.TASK, self.task_name)
        return {key: name for key, name in stated if name}

    def dumps(self) -> str:
        """Short, since a node may have 200,000 of them: no defaults, and times as differences."""
        saved: dict[str, Any] = {
            key: value for name, key in _KEYS.items() if (value := getattr(self, name))
        }
        times = self.timeline
        if times.written:
            saved["T"] = (
                times.written // MILLISECOND,
                (times.written - times.not_before) // MILLISECOND,
                times.anchor - times.written,
                times.last - times.anchor,
            )
        if self.rest:
            saved["r"] = (self.rest.parts, self.rest.severity, self.rest.multiline)
        return orjson.dumps(saved).decode() if saved else ""

    @classmethod
    def loads(cls, text: str) -> "ParserState":
        saved = orjson.loads(text) if text else {}
        state = cls(**{name: saved[key] for name, key in _KEYS.items() if key in saved})
        if saved.get("k"):  # The first release knew only of being inside a private key.
            state.wraps = [("key",)]
        if "T" in saved:
            written_ms, since_ms, anchor, last = saved["T"]
            written = written_ms * MILLISECOND
            state.timeline = Timeline(
                written + anchor + last, written + anchor, written, written - since_ms * MILLISECOND
            )
        if "r" in saved:
            state.rest = Rest(*saved["r"])
        return state


def saved_markers(text: str) -> tuple[str, str, str]:
    """The job, actor and task of a saved state, in a fifth of the time that loading it takes."""
    saved = (orjson.loads(text) if text else {}).get
    return saved(_KEYS["job_id"], ""), saved(_KEYS["actor_name"], ""), saved(_KEYS["task_name"], "")


_MAX_NAME_CHARACTERS = 500  # An actor's name is its repr, which can be anything.


def marker_runs(chunk: Chunk, records: list[Record], state: ParserState) -> Iterator[list[Record]]:
    """The records between markers. While one run is out, `state` holds the names in force."""
    start = 0
    for index in [index for index, record in enumerate(records) if record.fields is MARKER]:
        if index > start:
            yield records[start:index]
        start = index + 1
        _, key, value = records[index].body.decode().split(":", 2)
        value = value[:_MAX_NAME_CHARACTERS]
        if key == "job_id" and chunk.position(records[index].offset) == 0:
            # A rotated file has no marker, so this one replaced the file that the state is from.
            state.job_id, state.submission_id, state.actor_name, state.task_name = value, "", "", ""
        elif key == "job_id":
            # A worker serves one job. A later marker is a print, as of another worker's log.
            state.job_id = value if state.job_id in ("", NO_JOB) else state.job_id
        elif key == "actor_name":
            state.actor_name, state.task_name = value, ""
        else:
            state.task_name = value
    if start < len(records):
        yield records[start:]
