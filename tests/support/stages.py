"""Feeds bytes to the stages as the tail would, with the time in the test's hands."""

import os
import time
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from raylog_otel import config
from raylog_otel.node.identity import Node, SessionNodes
from raylog_otel.pipeline import Pipeline
from raylog_otel.records import CHUNK_BYTES, Chunk, Mark

NODE = "5c" * 28
WORKER = "ab" * 28
JOB = "02000000"
OUT = f"worker-{WORKER}-{JOB}-77.out"
ERR = f"worker-{WORKER}-{JOB}-77.err"


def nanoseconds(text):
    """Of an ISO time, to the microsecond; in UTC if it states no zone."""
    moment = datetime.fromisoformat(text)
    return round(moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() * 1e6) * 1000


WRITTEN = nanoseconds("2026-12-25T12:00:00+00:00")


@dataclass(frozen=True)
class Shipped:
    body: str
    time: int
    offset: int
    severity: int
    event: str
    attributes: dict
    resource: dict
    trace_id: bytes

    @property
    def ids(self):
        return self.resource.get("job_id"), self.resource.get("submission_id")

    @property
    def file(self):
        return self.attributes["log.file.name"]


class Stages:
    """A session folder and its pipeline. Settings are given as their flags would be."""

    def __init__(self, folder, *, live=False, nodes=None, zone=timezone.utc, **settings):
        self.folder, self.live = Path(folder).resolve(), live
        self.logs, self.tpu = self.folder / "logs", self.folder / "tpu_logs"
        self.nodes = nodes or SessionNodes(Node(NODE, {"node_id": NODE}))
        self.settings = config.load({}, {name: [text] for name, text in settings.items()})
        self.zone = zone
        self.written, self.now = WRITTEN, 0.0
        self.dropped = Counter()
        self.retry_s = 0.0
        self._paths, self._progress = [], {}
        self.restart()

    def restart(self):
        """Forgets all but the offsets and their parser states."""
        self.pipeline = Pipeline(
            self.folder, self.tpu, self.settings, self.nodes, live=self.live, zone=self.zone
        )
        for path in self._paths:
            self.pipeline.identify(str(path))

    def write(self, name, data):
        """Appends to a file under logs/, or under the TPU folder for a name in tpu_logs/."""
        path = self._path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data.encode() if isinstance(data, str) else data)
        os.utime(path, ns=(time.time_ns(),) * 2)
        if path not in self._paths:
            self._paths.append(path)
            self.pipeline.identify(str(path))
        return self

    def read(self, name, *, final=True, quiet_s=0.0, held_s=0.0):
        """The records that one file gives now."""
        path = self._path(name)
        part = self.pipeline.identify(str(path))
        data = path.read_bytes() if part else b""
        offset, parser_state = self._progress.get(name, (0, ""))
        shipped, self.retry_s = [], 0.0
        self.now += 0.001
        while offset < len(data) and not self.retry_s:
            piece = data[offset : offset + CHUNK_BYTES]
            more = offset + len(piece) < len(data)
            marks = (Mark(len(piece), self.written),)
            chunk = Chunk(
                part.log, piece, offset, marks, parser_state, (), more, final, quiet_s, held_s
            )
            step = self.pipeline.process(chunk, self.now)
            assert step.consumed or step.retry_s, "a step must advance or wait"
            offset, parser_state, self.retry_s = (
                offset + step.consumed,
                step.parser_state,
                step.retry_s,
            )
            self.dropped.update(step.dropped)
            shipped += unpack(step)
        self._progress[name] = offset, parser_state
        return shipped

    def read_all(self):
        names = (path.relative_to(self.folder).as_posix() for path in self._paths)
        return [each for name in names for each in self.read(name.removeprefix("logs/"))]

    def _path(self, name):
        return (self.folder if name.startswith("tpu_logs/") else self.logs) / name


def unpack(step):
    return [
        Shipped(
            record.body.decode(),
            record.time,
            record.offset,
            record.fields.severity,
            record.fields.event,
            {**batch.attributes, **record.fields.attributes},
            dict(batch.resource),
            record.fields.trace_id,
        )
        for batch in step.batches
        for record in batch.records
    ]
