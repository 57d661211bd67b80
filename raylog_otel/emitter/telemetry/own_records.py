"""The records in which the emitter speaks of itself and of its node."""

import socket
import time

from raylog_otel.emitter.shipping.outbox import Progress
from raylog_otel.export.encode import Block, encode
from raylog_otel.node.identity import Node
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


def heartbeat(node: Node, progress: Progress) -> Batch:
    attributes = {
        Attr.BACKLOG_BYTES: progress.backlog_bytes,
        Attr.FILES: progress.files,
        Attr.SENT_RECORDS: progress.sent,
        Attr.DROPPED_RECORDS: progress.dropped.total(),
        Attr.REJECTED_RECORDS: progress.rejected,
        Attr.LOST_BYTES: progress.lost_bytes,
    }
    body = f"raylog-otel has sent {progress.sent} records; {progress.backlog_bytes} bytes wait"
    return event(node, Event.HEARTBEAT, body, attributes=attributes)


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
