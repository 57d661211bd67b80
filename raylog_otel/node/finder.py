"""Finds and tags a session folder's nodes, from its files, its state and running raylets."""

import itertools
import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from opentelemetry.sdk.resources import OTELResourceDetector

from raylog_otel.config import Settings, clean
from raylog_otel.knowledge import files, messages
from raylog_otel.node import identity, node_files, processes, sessions, state
from raylog_otel.node.identity import Node, SessionNodes
from raylog_otel.node.node_files import log_number
from raylog_otel.node.processes import Raylet
from raylog_otel.node.state import StateFolder
from raylog_otel.parse.timestamps import Zone
from raylog_otel.records import Value
from raylog_otel.schema import DEFAULT_SERVICE, Tag

# HOME has Ray's default token file.
_NEEDED_BY_A_CLIENT = ("RAY_AUTH_", "RAY_USE_TLS", "RAY_TLS_", "RAY_ENABLE_K8S_", "HOME")

# These differ from record to record, or from node to node, so one value for all would be wrong.
_NOT_DECLARABLE = (Tag.JOB_ID, Tag.SUBMISSION_ID, Tag.NODE_ID)


class NodeFinder:
    """Keeps the list of a session folder's nodes up to date.

    `own_id` names the emitter's node. Without it, that is the first that runs, or the latest.

    With `earlier`, the session has ended, and the flags that name this node are not meant for it.
    """

    def __init__(
        self,
        session_dir: Path,
        settings: Settings,
        own_id: str = "",
        *,
        earlier: bool = False,
        zone: Zone = None,
    ) -> None:
        self.state = StateFolder(session_dir, settings.state_dir)
        self._session_dir, self._settings = session_dir, settings
        self._own_id, self._earlier, self._zone = own_id, earlier, zone
        self._seen: dict[str, tuple[Raylet, Node]] = {}  # Raylets that have since died too.
        self._signs: tuple[object, ...] = ()
        self.nodes = SessionNodes(Node())
        self.refresh()

    def raylet(self, node_id: str) -> Raylet | None:
        """The node's raylet, if this process ever saw it run."""
        return self._seen[node_id][0] if node_id in self._seen else None

    def refresh(self) -> bool:
        """Whether the nodes have changed. A few `stat` calls, unless a node has come or gone."""
        if (signs := tuple(self._signs_of_change())) == self._signs:
            return False
        self._signs = signs
        for raylet in () if self._settings.is_copy else processes.running_raylets():
            if raylet.session_dir == self._session_dir and raylet.node_id not in self._seen:
                self._seen[raylet.node_id] = (raylet, describe_raylet(raylet))
        before, self.nodes = self.nodes, self._find()
        return self.nodes != before

    def _signs_of_change(self) -> Iterator[object]:
        yield from (raylet.process.alive() for raylet, _ in self._seen.values())
        yield sessions.changed_ns(self.state.nodes)
        # Not the folder's time: a head replaces one of its files every 5 s.
        with suppress(OSError):
            yield sorted(name for name in os.listdir(self._session_dir) if "prom_" not in name)
        yield sessions.changed_ns(self._session_dir.parent / sessions.ADDRESS_FILE)
        if self.nodes.others:
            yield from (sessions.changed_ns(self.state.node(n.node_id)) for n in self.nodes.others)
        for number in itertools.count():
            try:
                size = os.stat(self._session_dir / "logs" / files.raylet_log(number)).st_size
            except OSError:
                return
            yield min(size, node_files.HEAD_BYTES)

    def _find(self) -> SessionNodes:
        records = {each.node.node_id: each.node for each in state.saved_nodes(self.state)}
        nodes = self._by_number(records)
        own = self._choose_own(nodes)
        version = own.ray_version or self.nodes.own.ray_version
        version = version or node_files.ray_version(self._session_dir)

        def as_its_emitter_has_it(node: Node) -> Node:
            node = with_declared_tags(node)
            if record := records.get(node.node_id):
                return replace(node, resource={**node.resource, **record.resource})
            return node

        others = tuple(as_its_emitter_has_it(node) for node in nodes if node is not own)
        own = replace(own, ray_version=version)
        if self._earlier:
            return SessionNodes(as_its_emitter_has_it(own), others)
        return SessionNodes(self._as_own(own, records.get(own.node_id)), others)

    def _by_number(self, records: dict[str, Node]) -> list[Node]:
        """A raylet knows best, then the files; a record fills in for rotated files."""
        nodes = {node.number: node for node in node_files.nodes(self._session_dir, self._zone)}
        for record in records.values():
            logged = nodes.get(record.number)
            if not (logged and logged.node_id):
                nodes[record.number] = replace(record, resource=logged.resource if logged else {})
            elif logged.node_id == record.node_id:
                ended_ns = record.ended_ns or logged.ended_ns
                nodes[record.number] = replace(
                    logged, started_ns=record.started_ns, ended_ns=ended_ns
                )
        for raylet, node in self._seen.values():
            if not raylet.process.alive():
                logged = nodes.get(node.number)
                node = replace(node, ended_ns=(logged and logged.ended_ns) or node.started_ns)
            # With no log files there are no numbers either.
            taken = node.number in nodes and nodes[node.number].node_id in self._seen.keys() - {
                node.node_id
            }
            number = max(nodes) + 1 if taken else node.number
            nodes[number] = replace(node, number=number)
        # Ray makes a raylet's log a moment before the raylet.
        found = [node for _, node in sorted(nodes.items()) if node.node_id or node.started_ns]
        if self._own_id and self._own_id not in (node.node_id for node in found):
            found.append(Node(self._own_id, number=max(nodes)))  # It died before its first line.
        return found or [nodes[min(nodes)]]

    def _choose_own(self, nodes: list[Node]) -> Node:
        wanted = self._own_id or (None if self._earlier else self._settings.node_id)
        named = [node for node in nodes if node.node_id == wanted]
        running = [node for node in nodes if node.node_id in self._seen and node.ended_ns is None]
        return [*named, *running, nodes[-1]][0]

    def _as_own(self, node: Node, record: Node | None) -> Node:
        if node.node_id not in self._seen:
            recorded = record.resource if record else {}
            remembered = {key: value for key, value in recorded.items() if key in identity.DETECTED}
            known = {**remembered, **local_tags(self._settings), **node.resource}
            node = replace(node, resource=known)
            if not self._settings.once:
                node = reach_from_sidecar(replace(node, ended_ns=None), self._session_dir)
        return with_declared_tags(node, self._settings)


def describe_raylet(raylet: Raylet) -> Node:
    flags = raylet.flags
    node = Node(
        node_id=raylet.node_id,
        resource={
            **identity.tags_from_host_name(socket.gethostname()),
            **identity.tags_from_resources(flags.get("static_resource_list", "")),
            **identity.tags_from_environ(raylet.environ),
            **identity.tags_from_labels(_labels(flags.get("labels", ""))),
            Tag.SESSION: flags.get("session_name") or raylet.session_dir.name,
            Tag.ROLE: "head" if "head" in flags else "worker",
        },
        number=log_number(os.path.basename(flags.get("stdout_filepath", ""))) or 0,
        address=flags.get("node_ip_address", ""),
        started_ns=raylet.process.started_ns(),
    )
    # Anyone can name a process raylet, and this address is going to get the token.
    if not processes.is_ours(raylet.process.pid):
        return node
    return replace(
        node,
        ray_version=_installed_version(raylet),
        gcs_address=flags.get("gcs_address", ""),
        ray_environ=_client_environ(raylet.environ),
    )


def reach_from_sidecar(node: Node, session_dir: Path) -> Node:
    """A sidecar sees no raylet, but finds the GCS's address on the shared volume."""
    with suppress(OSError):
        address = (session_dir.parent / sessions.ADDRESS_FILE).read_text().strip()
        return replace(node, gcs_address=address)
    return node


def _installed_version(raylet: Raylet) -> str:
    """Read through the raylet's own root, since this container may have another Ray, or none."""
    package = raylet.flags.get("native_library_path", "").removesuffix("/cpp/lib")
    path = Path(f"/proc/{raylet.process.pid}/root/{package}/_version.py")
    with suppress(OSError):
        if path.is_file() and (found := messages.INSTALLED_VERSION.search(path.read_bytes())):
            return found[1].decode()
    return ""


def _labels(text: str) -> dict[str, str]:
    with suppress(ValueError, AttributeError):
        return {name: str(value) for name, value in json.loads(text).items()}
    return {}


def _client_environ(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name.startswith(_NEEDED_BY_A_CLIENT)}


def local_tags(settings: Settings) -> dict[str, str]:
    """What this process can tell of its own node without Ray. Under --once it may be far away."""
    host = {} if settings.once else identity.tags_from_host_name(socket.gethostname())
    return host | identity.tags_from_environ(os.environ)


def with_declared_tags(node: Node, settings: Settings | None = None) -> Node:
    """`settings` are given for the emitter's own node, which --node-id and the like speak of."""
    node_id = (settings and settings.node_id) or node.node_id
    resource: dict[str, Value] = {Tag.SERVICE: DEFAULT_SERVICE, **node.resource}
    if node_id:
        resource[Tag.NODE_ID] = resource[Tag.INSTANCE] = node_id
    resource |= _declared()
    if settings and settings.tpu_worker_id:
        resource[Tag.TPU_WORKER_ID] = settings.tpu_worker_id
    return replace(node, node_id=node.node_id or node_id, resource=resource)


def _declared() -> dict[str, str]:
    """OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES."""
    attributes = OTELResourceDetector().detect().attributes
    pairs = ((clean(key), clean(str(value))) for key, value in attributes.items())
    return {key: value for key, value in pairs if key and value and key not in _NOT_DECLARABLE}
