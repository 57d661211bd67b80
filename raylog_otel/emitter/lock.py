"""Keeps a node to one emitter, which also owns the node's saved state and control socket."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from raylog_otel.config import SettingError
from raylog_otel.emitter.control import Control
from raylog_otel.emitter.shipping.sessions import SessionReader
from raylog_otel.node import state
from raylog_otel.node.identity import Node


class LockTaken(SettingError):
    """Another emitter serves this node."""


class EmitterLock:
    """Holds a node's state folder, and keeps its node.json up to date. Raises LockTaken."""

    def __init__(self, reader: SessionReader, wake: Callable[[], None]) -> None:
        self.reader = reader
        self.folder = reader.state.node(reader.node.node_id)
        with suppress(OSError):
            state.make_private(self.folder)
        self._lock = state.FolderLock(self.folder)
        if not self._lock.take():
            self._lock.release()
            raise LockTaken(
                f"another emitter already serves this node from {reader.state.root}: "
                "stop it first, or see `raylog-otel status`"
            )
        self.control = Control(self.folder, wake)
        records = state.saved_nodes(reader.state)
        announced = any(each.announced for each in records if self._is_own(each.node))
        self._saved = state.SavedNode(
            reader.node, reader.session_dir, announced, reader.ships_session
        )
        state.save_node(reader.state, self._saved)

    @property
    def node(self) -> Node:
        return self._saved.node

    @property
    def announced(self) -> bool:
        return self._saved.announced

    @property
    def outdated(self) -> bool:
        """Whether the reader has moved on to another node."""
        return self.reader.node.node_id != self.node.node_id

    def update(self) -> None:
        if not self.outdated:
            ended_ns = self.node.ended_ns or self.reader.node.ended_ns
            node = replace(self.reader.node, ended_ns=ended_ns)
            self._save(replace(self._saved, node=node, holder=self.reader.ships_session))

    def note_announced(self) -> None:
        self._save(replace(self._saved, announced=True))

    def note_ended(self) -> None:
        self._save(replace(self._saved, node=replace(self.node, ended_ns=time.time_ns())))

    def close(self, *, finished: bool = False) -> None:
        self._save(replace(self._saved, holder=False, finished=finished))
        self.control.close()
        self._lock.release()

    def _is_own(self, node: Node) -> bool:
        return node.node_id == self.reader.node.node_id

    def _save(self, record: state.SavedNode) -> None:
        if record != self._saved:
            self._saved = record
            state.save_node(self.reader.state, record)
