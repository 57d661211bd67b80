"""Keeps the emitter visible: heartbeats, kernel kills, losses, and the figures for `status`."""

import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from raylog_otel.emitter.shipping.shipper import Shipper
from raylog_otel.emitter.telemetry import own_records, status
from raylog_otel.emitter.telemetry.status import Status
from raylog_otel.export.sender import Sender
from raylog_otel.knowledge import messages
from raylog_otel.node import usage
from raylog_otel.node.identity import Node
from raylog_otel.node.processes import Raylet
from raylog_otel.node.state import save_usage, saved_usage
from raylog_otel.records import Attributes, Batch, Record
from raylog_otel.schema import Attr, Event, Tag

log = logging.getLogger(__name__)

_REFRESH_S = 5.0
# Stuck is failing with no success for the first time, or a backlog that stands for the second.
_FAILING_S, _STANDING_S = 10.0, 60.0

_KILL_POLL_S, _FIND_CGROUP_S = 1.0, 60.0
_KEPT_KILLS, _KEPT_HEARTBEATS = 100, 60
_SCARCE = 0.1  # With a smaller share of something free, a heartbeat is worth keeping for longer.


class UsageMonitor:
    """Reports one node's kernel kills, and saves them and its heartbeats for the read commands."""

    def __init__(self, folder: Path, send: Callable[[Batch], None]) -> None:
        self.folder, self._send = folder, send
        self._saved = saved_usage(folder)
        self._raylet: Raylet | None = None
        self._cgroup: usage.Cgroup | None = None
        self._has_counted = False
        self._poll_at = self._find_at = -math.inf

    def poll(self, now: float, node: Node, raylet: Raylet | None) -> None:
        if raylet is None or now < self._poll_at:
            return
        self._raylet, self._poll_at = raylet, now + _KILL_POLL_S
        if now >= self._find_at:
            self._find_cgroup(now, node, raylet)
        elif self._cgroup:
            self.look(node)

    def look(self, node: Node) -> None:
        """Reads the known counter again. That needs no raylet, so it works after the node's end."""
        if counted := self._saved.counted:
            count = usage.kill_count(counted.path)
            if count and count.inode == counted.inode:
                self._note(node, count)

    def figures(self, session_dir: Path | None) -> Attributes:
        process = self._raylet and self._raylet.process
        return own_records.usage_attributes(
            self._cgroup.memory() if self._cgroup else None,
            usage.space(session_dir) if session_dir else None,
            usage.shm_of(process.pid) if process and process.alive() else None,
        )

    def send_and_save(self, batch: Batch) -> None:
        self._send(batch)  # It masks the records, and only queues them.
        records = _worth_keeping([*self._saved.records, *batch.records])
        self._saved = replace(self._saved, resource=batch.resource, records=records)
        save_usage(self.folder, self._saved)

    def _find_cgroup(self, now: float, node: Node, raylet: Raylet) -> None:
        cgroup = usage.cgroup_of(raylet.process.pid) if raylet.process.alive() else None
        if self._cgroup and cgroup != self._cgroup:
            self.look(node)
        self._cgroup = cgroup
        # A raylet makes its own cgroup a moment after it starts.
        moving = cgroup and not cgroup.isolated and "enable_resource_isolation" in raylet.flags
        self._find_at = now if moving else now + _FIND_CGROUP_S
        if cgroup and (count := cgroup.kill_count()):
            self._note(node, count)

    def _note(self, node: Node, count: usage.KillCount) -> None:
        before, late = self._saved.counted, not self._has_counted
        self._has_counted = True
        if count == before:
            return
        self._saved = replace(self._saved, counted=count)
        # What a counter shows when it is first read may be from before the node.
        if before and before.inode == count.inode and count.kills > before.kills:
            memory = self._cgroup.memory() if self._cgroup else None
            batch = own_records.kernel_oom_kill(node, count.kills - before.kills, memory, late=late)
            self.send_and_save(batch)
            log.warning("%s", batch.records[0].body.decode())
        else:
            save_usage(self.folder, self._saved)


def _worth_keeping(records: Sequence[Record]) -> list[Record]:
    """The latest kills and heartbeats, and the older heartbeats that had the least to spare."""
    kills = [record for record in records if record.fields.event == Event.KERNEL_OOM_KILL]
    beats = [record for record in records if record.fields.event == Event.HEARTBEAT]
    scarce = [beat for beat in beats[:-_KEPT_HEARTBEATS] if _least_free(beat) < _SCARCE]
    scarce.sort(key=lambda beat: (_least_free(beat), -beat.time))
    kept = [*kills[-_KEPT_KILLS:], *scarce[:_KEPT_HEARTBEATS], *beats[-_KEPT_HEARTBEATS:]]
    return sorted(kept, key=lambda record: record.time)


def _least_free(heartbeat: Record) -> float:
    def share(part: str, whole: str, otherwise: float) -> float:
        amount, total = map(heartbeat.fields.attributes.get, (part, whole))
        if isinstance(amount, int) and isinstance(total, int) and total > 0:
            return amount / total
        return otherwise

    return min(
        1 - share(Attr.USED_MEMORY, Attr.TOTAL_MEMORY, 0),
        share(Attr.FREE_DISK, Attr.TOTAL_DISK, 1),
        share(Attr.FREE_SHM, Attr.TOTAL_SHM, 1),
    )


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
        self._monitor: UsageMonitor | None = None
        self._standing_by = False
        self._beat_at = self._refresh_at = -math.inf
        self._done_bytes, self._moved_at = 0, time.monotonic()

    def step(
        self,
        now: float,
        node: Node,
        folder: Path,
        *,
        standing_by: bool = False,
        session_dir: Path | None = None,
        raylet: Raylet | None = None,
    ) -> None:
        """`folder` is the node's own in the state folder."""
        self.node, self._standing_by = node, standing_by
        self.report_losses(node)
        if not self._monitor or self._monitor.folder != folder:
            self._monitor = UsageMonitor(folder, self._shipper.send_own)
        if node.node_id not in self.stopped_nodes:
            self._monitor.poll(now, node, raylet)
            if now >= self._beat_at:
                self._beat_at = now + own_records.HEARTBEAT_S
                progress, figures = self._shipper.progress(), self._monitor.figures(session_dir)
                self._monitor.send_and_save(own_records.heartbeat(node, progress, figures))
        if now >= self._refresh_at or folder != self._folder:
            self._refresh_at, self._folder = now + _REFRESH_S, folder
            self.status(now)

    def report_last_kills(self, node: Node) -> None:
        """Call it at a node's end, which may be the kernel's doing."""
        if self._monitor and node.node_id == self.node.node_id:
            self._monitor.look(node)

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
            deleted_files=progress.deleted_files,
            deleted_bytes=progress.deleted_bytes,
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
            top_jobs=list(map(asdict, progress.top_jobs)),
            top_files=list(map(asdict, progress.top_files)),
        )
        if self._folder:
            status.save(self._folder, self.latest)
        return self.latest

    def stop(self, now: float) -> None:
        """Marks an orderly end. Call it before the shipper leaves, while it knows the backlog."""
        if self._folder:
            status.save(self._folder, replace(self.status(now), state=status.STOPPED))
            self._folder = None
