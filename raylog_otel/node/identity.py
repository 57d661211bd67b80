"""A Ray node, the nodes that share a session folder, and the tags that name one."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from raylog_otel.config import clean
from raylog_otel.records import Attributes
from raylog_otel.schema import Tag

NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

_VARIABLES = {
    "RAY_CLUSTER_NAME": Tag.CLUSTER,
    "RAY_CLUSTER_NAMESPACE": Tag.NAMESPACE,
    "RAY_NODE_TYPE_NAME": Tag.NODE_GROUP,
    "TPU_WORKER_ID": Tag.TPU_WORKER_ID,
    "TPU_NAME": Tag.TPU_SLICE,
    "TPU_TOPOLOGY": Tag.TPU_TOPOLOGY,
    "TPU_ACCELERATOR_TYPE": Tag.TPU_TYPE,
}
_LABELS = {
    "ray.io/node-group": Tag.NODE_GROUP,
    "ray.io/tpu-worker-id": Tag.TPU_WORKER_ID,
    "ray.io/tpu-slice-name": Tag.TPU_SLICE,
    "ray.io/tpu-topology": Tag.TPU_TOPOLOGY,
    "ray.io/tpu-pod-type": Tag.TPU_TYPE,
}
_SIGNS_OF_A_POD = (
    "KUBERNETES_SERVICE_HOST",
    "KUBERAY_GEN_RAY_START_CMD",
    "RAY_USAGE_STATS_KUBERAY_IN_USE",
    "RAY_CLUSTER_NAMESPACE",
)

DETECTED = frozenset({*_VARIABLES.values(), Tag.SESSION, Tag.ROLE, Tag.HOST, Tag.POD})


@dataclass(frozen=True, slots=True)
class Node:
    """One Ray node: its tags, its lifetime, and how to reach its GCS."""

    node_id: str = ""  # Empty until Ray has one.
    resource: Attributes = field(default_factory=dict)  # All but the job's ids.
    number: int = 0  # The N of raylet.N.out, for a later node in the same folder.
    address: str = ""  # The node's IP address, as Ray's messages give it.
    started_ns: int = 0
    ended_ns: int | None = None  # When it was last seen, if it is known to be gone.
    ray_version: str = ""  # Empty on a worker node whose raylet is out of sight.
    gcs_address: str = ""  # Empty where there is no live Ray to ask.
    # What a client needs to be let in by the GCS. It can hold a token: never save it.
    ray_environ: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def can_ask_gcs(self) -> bool:
        return bool(self.gcs_address)


@dataclass(frozen=True, slots=True)
class SessionNodes:
    """The emitter's own node, and any other that writes or wrote to the same folder."""

    own: Node
    others: tuple[Node, ...] = ()

    @property
    def all(self) -> tuple[Node, ...]:
        return (self.own, *self.others)

    def with_id(self, node_id: str) -> Node | None:
        return next((node for node in self.all if node.node_id == node_id), None)

    def numbered(self, number: int) -> Node | None:
        return next((node for node in self.all if node.number == number), None)

    def at(self, time_ns: int, *, tpu: bool = False) -> Node:
        """The node to name for a line of a file that all of them write to.

        A line of the `tpu` folder goes to a node that has a TPU, the emitter's own if it can.
        """
        begun = [node for node in self.all if node.started_ns <= time_ns]
        running = [node for node in begun if node.ended_ns is None or time_ns <= node.ended_ns]
        candidates = running if begun else self.all
        if tpu and (
            with_tpu := [node for node in candidates if Tag.TPU_WORKER_ID in node.resource]
        ):
            return with_tpu[0]
        if running:
            return min(running, key=lambda node: node.number)
        if begun:
            return max(begun, key=lambda node: node.started_ns)
        return min(self.all, key=lambda node: node.number)


def tags_from_environ(environ: Mapping[str, str]) -> dict[str, str]:
    tags = {}
    with suppress(KeyError, TypeError, ValueError):
        tags[Tag.CLUSTER] = str(json.loads(environ["SKYPILOT_CLUSTER_INFO"])["cluster_name"])
    if any(map(environ.get, _SIGNS_OF_A_POD)):
        # On a virtual machine the same variable holds the cloud's instance id.
        tags |= _renamed(environ, {"RAY_CLOUD_INSTANCE_ID": Tag.POD})
        with suppress(OSError):
            tags[Tag.NAMESPACE] = NAMESPACE_FILE.read_text().strip()
    return tags | _renamed(environ, _VARIABLES)


def tags_from_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return _renamed(labels, _LABELS)


def tags_from_host_name(host_name: str) -> dict[str, str]:
    """On a plain TPU VM, Ray 2.44 records no worker id, but the machine's name ends in it."""
    worker = re.match(r"t1v-n-[0-9a-f]+-w-(\d+)\b", host_name)
    return {Tag.HOST: host_name} | ({Tag.TPU_WORKER_ID: worker[1]} if worker else {})


def tags_from_resources(resource_list: str) -> dict[str, str]:
    """Ray 2.44 has no labels for a TPU, but lists its kind and then its slice as resources."""
    names = [*resource_list.split(",")[::2], "CPU"]
    for index, name in enumerate(names):
        if kind := name.partition("accelerator_type:TPU-")[2]:
            tags = {Tag.TPU_TYPE: kind.lower()}
            if not re.fullmatch(r"CPU|GPU|memory|TPU-.*-head", names[index + 1]):
                tags[Tag.TPU_SLICE] = names[index + 1]
            return tags
    return {}


def _renamed(values: Mapping[str, str], names: Mapping[str, str]) -> dict[str, str]:
    return {tag: value for name, tag in names.items() if (value := clean(values.get(name, "")))}
