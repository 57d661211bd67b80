"""The emitter's own records: heartbeats, losses, probes and its node's events."""

import socket
import time

from raylog_otel.emitter.shipping.outbox import Progress
from raylog_otel.export.encode import Block, encode
from raylog_otel.node.identity import Node
from raylog_otel.node.usage import Memory, Space
from raylog_otel.records import (
    DEBUG,
    ERROR,
    INFO,
    MAX_BODY_BYTES,
    Attributes,
    Batch,
    Record,
    RecordFields,
    Value,
)
from raylog_otel.schema import Attr, Event, Source, Tag
from raylog_otel.tail.files import Loss

HEARTBEAT_S = 60.0


def resource(node: Node) -> dict[str, Value]:
    """The node's resource, as a stream of its own.

    Loki refuses lines an hour behind their stream, so a fresh heartbeat in the node's stream
    would shut a backlog out.
    """
    attributes = {Tag.HOST: socket.gethostname(), **node.resource}
    instance = str(attributes[Tag.HOST])
    if instance == attributes.get(Tag.INSTANCE) and node.node_id:
        instance += "/raylog-otel"
    return {**attributes, Tag.INSTANCE: instance}


def event(
    node: Node,
    name: str,
    body: str,
    *,
    severity: int = INFO,
    attributes: Attributes | None = None,
    time_ns: int | None = None,
) -> Batch:
    text = body.encode(errors="replace")[:MAX_BODY_BYTES].decode(errors="ignore").encode()
    record = Record(
        0, time_ns or time.time_ns(), RecordFields(severity, attributes or {}, name), text
    )
    return Batch(resource(node), {Attr.SOURCE: Source.EMITTER}, [record])


def heartbeat(node: Node, progress: Progress, usage: Attributes) -> Batch:
    attributes = {
        Attr.BACKLOG_BYTES: progress.backlog_bytes,
        Attr.FILES: progress.files,
        Attr.SENT_RECORDS: progress.sent,
        Attr.DROPPED_RECORDS: progress.dropped.total(),
        Attr.REJECTED_RECORDS: progress.rejected,
        Attr.LOST_BYTES: progress.lost_bytes,
        **usage,
    }
    body = f"raylog-otel has sent {progress.sent} records; {progress.backlog_bytes} bytes wait"
    return event(node, Event.HEARTBEAT, body, attributes=attributes)


def usage_attributes(
    memory: Memory | None, disk: Space | None = None, shm: Space | None = None
) -> dict[str, Value]:
    attributes: dict[str, Value] = {}
    for names, figures in (
        ((Attr.USED_MEMORY, Attr.TOTAL_MEMORY), memory),
        ((Attr.FREE_DISK, Attr.TOTAL_DISK), disk),
        ((Attr.FREE_SHM, Attr.TOTAL_SHM), shm),
    ):
        if figures:
            attributes.update(zip(names, figures, strict=True))
    return attributes


def kernel_oom_kill(node: Node, kills: int, memory: Memory | None, *, late: bool) -> Batch:
    """`late` is for kills that an emitter finds at its start, whose time is not known."""
    body = f"the kernel killed {kills} process{'es' * (kills > 1)} for lack of memory"
    body += " while no emitter ran" * late
    attributes = {Attr.KILLS: kills, **usage_attributes(memory)}
    return event(node, Event.KERNEL_OOM_KILL, body, severity=ERROR, attributes=attributes)


def data_lost(node: Node, loss: Loss) -> Batch:
    attributes: dict[str, Value] = {
        Attr.LOSS_FILE: loss.log,
        Attr.LOSS_BYTES: loss.size,
        Attr.REASON: loss.reason,
    }
    amount = f"{loss.size} bytes"
    if loss.records:
        attributes[Attr.LOSS_RECORDS] = loss.records
        amount = f"{loss.records} record{'s' * (loss.records > 1)}"
    body = f"lost {amount} of {loss.log}: {loss.reason}"
    return event(node, Event.DATA_LOST, body, severity=ERROR, attributes=attributes)


def probe(node: Node) -> Block:
    """A record that no backend has a reason to refuse."""
    body = "raylog-otel tests whether the backend takes records, since it refused some"
    return encode(event(node, "", body, severity=DEBUG), time.time_ns())
