"""Keeps the emitter visible: heartbeats, losses, and the figures for `status` and metrics."""

import logging
import math
import os
import time
from dataclasses import replace
from pathlib import Path

from raylog_otel.emitter.shipping.shipper import Shipper
from raylog_otel.emitter.telemetry import own_records, status
from raylog_otel.emitter.telemetry.status import Status
from raylog_otel.export.sender import Sender
from raylog_otel.knowledge import messages
from raylog_otel.node.identity import Node
from raylog_otel.schema import Tag

log = logging.getLogger(__name__)

_REFRESH_S = 5.0
# Stuck is failing with no success for the first time, or a backlog that stands for the second.
_FAILING_S, _STANDING_S = 10.0, 60.0


class Reporter:
    """Call `step` each round, after the shipper's and before asking whether a flush is done."""

    def __init__(self, sender: Sender, shipper: Shipper, endpoint: str) -> None:
        self._sender, self._shipper = sender, shipper
        # Replaced whole, so that another thread may read it.
        self.latest = Status(
            status.SHIPPING, pid=os.getpid(), endpoint=endpoint, started=time.time()
        )
        self.node = Node()
        # A heartbeat after `ray.node_stopped` would make such a node look fallen silent.
        self.stopped_nodes: set[str] = set()
        self._folder: Path | None = None
        self._standing_by = False
        self._beat_at = self._refresh_at = -math.inf
        self._done_bytes, self._moved_at = 0, time.monotonic()

    def step(self, now: float, node: Node, folder: Path, *, standing_by: bool = False) -> None:
        """`folder` is the node's own in the state folder."""
        self.node, self._standing_by = node, standing_by
        self.report_losses(node)
        if now >= self._beat_at and node.node_id not in self.stopped_nodes:
            self._beat_at = now + own_records.HEARTBEAT_S
            self._shipper.send_own(own_records.heartbeat(node, self._shipper.progress()))
        if now >= self._refresh_at or folder != self._folder:
            self._refresh_at, self._folder = now + _REFRESH_S, folder
            self.status(now)

    def report_losses(self, node: Node) -> None:
        for loss in self._shipper.losses():
            self._shipper.send_own(batch := own_records.data_lost(node, loss))
            log.warning("%s", ascii(batch.records[0].body.decode())[1:-1])

    def status(self, now: float) -> Status:
        """Takes the figures afresh, and saves them."""
        progress, health = self._shipper.progress(), self._sender.health()
        if progress.sent_bytes != self._done_bytes or not progress.backlog_bytes:
            self._done_bytes, self._moved_at = progress.sent_bytes, now
        failing = health.failing_since and time.time() - (health.last_success or 0) > _FAILING_S
        state = status.STANDING_BY if self._standing_by else status.SHIPPING
        self.latest = replace(
            self.latest,
            state=status.STUCK if failing or now - self._moved_at > _STANDING_S else state,
            node_id=str(self.node.resource.get(Tag.NODE_ID, self.node.node_id)),
            updated=time.time(),
            files=progress.files,
            backlog_bytes=progress.backlog_bytes,
            sent=progress.sent,
            dropped=progress.dropped.total(),
            rejected=progress.rejected,
            lost_bytes=progress.lost_bytes,
            requests=health.requests,
            wire_bytes=health.wire_bytes,
            last_success=health.last_success,
            failing_since=health.failing_since,
            last_error=health.last_error,
            last_error_time=health.last_error_time,
            state_error=progress.state_trouble,
            ray_version=self.node.ray_version,
            ray_warning=": ".join(messages.untested(self.node.ray_version) or ()),
            dropped_by_reason=dict(progress.dropped),
            events=dict(progress.events),
            skipped=progress.skipped,
        )
        if self._folder:
            status.save(self._folder, self.latest)
        return self.latest

    def stop(self, now: float) -> None:
        """Marks an orderly end. Call it before the shipper leaves, while it knows the backlog."""
        if self._folder:
            status.save(self._folder, replace(self.status(now), state=status.STOPPED))
            self._folder = None
