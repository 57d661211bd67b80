#!/usr/bin/env python3
"""Adds raylog-otel to every group of each RayCluster, RayJob, RayCronJob and RayService in the YAML
that it reads, and prints the result. It needs PyYAML, and sitecustomize.py beside it.

  inject.py --source https://example.com/raylog_otel-0.1.0-py3-none-any.whl <ray.yaml |
    kubectl apply -f -

It is also a kustomize function, which takes these flags from the `args` of its config.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

Object = dict[str, Any]

CLUSTER_SPECS = {
    "RayCluster": ("spec",),
    "RayJob": ("spec", "rayClusterSpec"),
    "RayCronJob": ("spec", "jobTemplate", "rayClusterSpec"),
    "RayService": ("spec", "rayClusterConfig"),
}
DEFAULTS = {"RAYLOG_OTEL_PROFILE": "lean"}  # For a container that has no value from anywhere.
GATEWAY, GATEWAY_SECRET = "http://raylog-gateway:4318", "raylog-gateway-token"
ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT")

START, INSTALL, LOGS = VOLUMES = ("raylog-otel-start", "raylog-otel-install", "raylog-otel-logs")
# A pod mounts the first two as files, so the resource needs no ConfigMap beside it. The third
# lists the fields that were absent, which is what --remove needs to know.
SCRIPT, SETTINGS, ADDED = (f"raylog-otel/{name}" for name in ("script", "settings", "added"))

# In a shell, because a variable in the manifest would hide the image's own PYTHONPATH.
EXPORT = f"export PYTHONPATH=/opt/{START}${{PYTHONPATH:+:$PYTHONPATH}}"
WRAPPER = ["/bin/bash", "-c", f'{EXPORT}; exec "$@"', "raylog-otel"]
PRE_STOP = {"exec": {"command": [f"/opt/{INSTALL}/raylog-otel", "flush", "--timeout=15"]}}
GRACE = "terminationGracePeriodSeconds"
GRACE_S = 60  # For that flush, Ray's drain (30 s) and the emitter's last lines (5 s).
ANNOTATIONS_BYTES = 256 * 1024  # The most that Kubernetes allows on one object.


class ManifestError(Exception):
    pass


def main() -> None:
    # kustomize gives no flags here, and never a terminal.
    options = parse(sys.argv[1:]) if sys.argv[1:] or sys.stdin.isatty() else None
    try:
        documents = [unshared(each) for each in yaml.load_all(sys.stdin, Loader) if each]
        if not documents:
            raise ManifestError("the input is empty: give it manifests on standard input")
        options = options or parse(get(documents[0], "functionConfig", "args") or [])
        resources = list(ray_resources(documents))
        for resource in resources:
            change(resource, options)
    except (ManifestError, yaml.YAMLError) as error:
        sys.exit(f"inject.py: {error}")
    if not resources:
        warn(f"nothing was changed, as the input has no {', '.join(CLUSTER_SPECS)} of ray.io")
    yaml.dump_all(documents, sys.stdout, Dumper, sort_keys=False, width=sys.maxsize)


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True).add_argument
    mode("--source", type=source, help="a wheel's URL or path in the pod, or git+https://...")
    mode("--in-image", action="store_true", help="install nothing: the images have the package")
    mode("--remove", action="store_true", help="take out what an earlier run added")
    flag = parser.add_argument
    flag(
        "--env",
        type=variable,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help=f"a setting for the emitter; the endpoint is {GATEWAY} unless you set one",
    )
    flag(
        "--token-secret",
        metavar="NAME",
        help=f"a Secret whose `token` is the bearer token (for that endpoint: {GATEWAY_SECRET})",
    )
    flag(
        "--install-timeout",
        type=seconds,
        default=60,
        metavar="SECONDS",
        help="after this, Ray starts without the emitter (default: 60)",
    )
    options = parser.parse_args(words)
    options.env = dict(options.env)
    if not any(name in options.env for name in ENDPOINTS):
        options.env[ENDPOINTS[0]] = GATEWAY
        options.token_secret = options.token_secret or GATEWAY_SECRET
    return options


def source(text: str) -> str:
    if not re.match(r"/|(?:git\+)?(?:https?|ssh|file)://", text):
        raise argparse.ArgumentTypeError(
            "give a URL or an absolute path: a package of this name on an index is someone else's"
        )
    return text


def variable(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"((?:RAYLOG_)?OTEL_\w+)=(.*)", text, re.DOTALL)):
        raise argparse.ArgumentTypeError("give NAME=VALUE for an OTEL_ or RAYLOG_OTEL_ variable")
    return found[1], found[2]


def seconds(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("give a whole number above 0")
    return int(text)


def warn(message: str) -> None:
    print(f"inject.py: {message}", file=sys.stderr)


def ray_resources(objects: list[Any]) -> Iterator[Object]:
    for each in objects:
        if not isinstance(each, dict):
            raise ManifestError(f"the input is not Kubernetes objects: it has {each!r:.60}")
        kind = str(each.get("kind"))
        if kind.endswith("List"):
            yield from ray_resources(each.get("items") or [])
        elif kind in CLUSTER_SPECS and str(each.get("apiVersion")).startswith("ray.io/"):
            yield each


def change(resource: Object, options: argparse.Namespace) -> None:
    metadata = resource.get("metadata") or {}
    name = f"{resource['kind']} {metadata.get('name') or metadata.get('generateName')}"
    cluster = get(resource, *CLUSTER_SPECS[resource["kind"]])
    if not cluster:
        warn(f"{name} is unchanged, as it has no cluster of its own: add to the one that it uses")
        return
    for group in [cluster.get("headGroupSpec") or {}, *(cluster.get("workerGroupSpecs") or [])]:
        where = f"{name}, group {group.get('groupName', 'head')}"
        if not get(group, "template", "spec", "containers"):
            raise ManifestError(f"{where} has no container: give it the whole resource")
        pod = Pod(resource, cluster, group, where)
        pod.remove()
        if not options.remove:
            pod.add(options)
    if len(json.dumps(resource["spec"])) > ANNOTATIONS_BYTES:
        warn(f"{name} is too large for the copy that `kubectl apply` keeps: add --server-side")


class Pod:
    """One group's pod template. KubeRay runs Ray in its first container."""

    def __init__(self, resource: Object, cluster: Object, group: Object, where: str) -> None:
        self.resource, self.cluster, self.group, self.where = resource, cluster, group, where
        self.template, self.spec = group["template"], group["template"]["spec"]
        self.ray = self.spec["containers"][0]
        self.is_head = group is cluster["headGroupSpec"]
        self.added: dict[str, str] = {}

    def add(self, options: argparse.Namespace) -> None:
        if any(each.get("name") == "raylog-otel" for each in self.spec.get("initContainers") or []):
            warn(f"{self.where} is unchanged, as it has the sidecar")
            return
        if self.variable("RAY_START_HOOK") == "raylog_otel.start_hook":
            warn(f"{self.where} is unchanged, as it sets the hook itself")
            return
        if taken := [v["name"] for v in self.spec.get("volumes") or [] if v["name"] in VOLUMES]:
            raise ManifestError(f"{self.where} has a volume {taken[0]} of its own: rename it")

        self.add_to_command()
        self.mount(START, f"/opt/{START}", {"projected": {"sources": files(options.token_secret)}})
        self.mount(INSTALL, f"/opt/{INSTALL}", {"emptyDir": {}})
        self.share_logs()
        if self.spec.get(GRACE) is None:
            self.spec[GRACE] = self.added[GRACE] = Literal(GRACE_S)
        if int(self.spec[GRACE]) >= GRACE_S:  # Of a shorter time, Ray needs all.
            child(child(self.ray, "lifecycle", {}), "preStop", PRE_STOP)

        own = {each["name"] for each in self.ray.get("env") or [] if "RAYLOG_" in each["name"]}
        settings = {
            "source": options.source,
            "install_timeout": options.install_timeout,
            "defaults": DEFAULTS,
            "env": {name: value for name, value in options.env.items() if name not in own},
        }
        child(child(self.template, "metadata", {}), "annotations", {}).update(
            {
                ADDED: json.dumps(self.added),
                SETTINGS: json.dumps(settings, sort_keys=True),
                SCRIPT: Path(__file__).resolve().with_name("sitecustomize.py").read_text(),
            }
        )

    def add_to_command(self) -> None:
        """KubeRay joins the words and appends `&& ...; ray start`, unless they start Ray."""
        words = [*(self.ray.get("command") or []), *(self.ray.get("args") or [])]
        overwritten = "true" in [
            str(get(each, "metadata", "annotations", "ray.io/overwrite-container-cmd")).lower()
            for each in (self.resource, self.template)
        ]
        if not overwritten and not any("ray start" in word for word in words):
            child(self.ray, "args", []).append(f"; {EXPORT}" if words else EXPORT)
        elif self.ray.get("command"):
            self.ray["command"][:0] = WRAPPER
        else:
            raise ManifestError(
                f"{self.where} starts Ray through its image's entrypoint: put that in `command`"
            )

    def share_logs(self) -> None:
        """Puts Ray's folder on a volume, which outlives a restart and which the autoscaler has."""
        head = self.cluster["headGroupSpec"]
        base = self.variable("RAY_TMPDIR") or self.variable("TMPDIR") or "/tmp"
        named = [get(group, "rayStartParams", "temp-dir") for group in (self.group, head)]
        folder = PurePosixPath(named[0] or named[1] or f"{base}/ray")
        mounts = [m for m in self.ray["volumeMounts"] if folder.is_relative_to(m["mountPath"])]
        mount = max(mounts, key=lambda each: len(each["mountPath"]), default=None)
        enabled = str(self.cluster.get("enableInTreeAutoscaling")).lower()
        autoscales = self.is_head and enabled in ("true", "yes", "on", "y")
        # KubeRay gives /tmp/ray to both containers, but only a volume of its own name is shared.
        by_kuberay = autoscales or get(self.cluster, "historyServerOptions", "collectorOptions")
        has_own = mount and PurePosixPath(mount["mountPath"]).is_relative_to("/tmp/ray")
        if by_kuberay and folder.is_relative_to("/tmp/ray") and not has_own:
            return
        if not mount and str(folder) == "/tmp/ray":  # Elsewhere it could hide the image's files.
            mount = self.mount(LOGS, str(folder), {"emptyDir": {}})
        if autoscales and not mount:
            warn(f"{self.where}: to ship the autoscaler's logs, mount a volume at {folder}")
        elif autoscales:
            theirs = child(child(self.cluster, "autoscalerOptions", {}), "volumeMounts", [])
            same = [each for each in theirs if each["mountPath"] == mount["mountPath"]]
            if not same:
                theirs.append(dict(mount))
                self.added["autoscalerMount"] = mount["mountPath"]
            elif same[0]["name"] != mount["name"]:
                warn(f"{self.where}: the autoscaler's logs are not shipped from its own volume")

    def remove(self) -> None:
        annotations = get(self.template, "metadata", "annotations") or {}
        if ADDED not in annotations:
            return
        added = json.loads(annotations[ADDED])
        for name in (SCRIPT, SETTINGS, ADDED):
            annotations.pop(name, None)
        if (self.ray.get("command") or [])[: len(WRAPPER)] == WRAPPER:
            del self.ray["command"][: len(WRAPPER)]
        drop(self.ray, "args", lambda word: word in (EXPORT, f"; {EXPORT}"))
        if path := added.get("autoscalerMount"):
            options = self.cluster.get("autoscalerOptions") or {}
            drop(options, "volumeMounts", lambda mount: mount["mountPath"] == path)
            prune(self.cluster, "autoscalerOptions")
        drop(self.ray, "volumeMounts", lambda mount: mount["name"] in VOLUMES)
        drop(self.spec, "volumes", lambda volume: volume["name"] in VOLUMES)
        # A value that the user has changed since is theirs.
        if get(self.ray, "lifecycle", "preStop") == PRE_STOP:
            del self.ray["lifecycle"]["preStop"]
            prune(self.ray, "lifecycle")
        if GRACE in added and self.spec.get(GRACE) == added[GRACE]:
            del self.spec[GRACE]
        prune(self.template["metadata"], "annotations")
        prune(self.template, "metadata")

    def variable(self, name: str) -> str | None:
        return {each["name"]: each.get("value") for each in self.ray.get("env") or []}.get(name)

    def mount(self, name: str, path: str, volume: Object) -> Object:
        child(self.spec, "volumes", []).append({"name": name, **volume})
        child(self.ray, "volumeMounts", []).append(mount := {"name": name, "mountPath": path})
        return mount


def files(token_secret: str | None) -> list[Object]:
    items = [
        {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"}}
        for path, annotation in (("sitecustomize.py", SCRIPT), ("settings.json", SETTINGS))
    ]
    sources: list[Object] = [{"downwardAPI": {"items": items}}]
    if token_secret:  # Optional, since a pod waits for a Secret that it requires.
        token = [{"key": "token", "path": "token"}]
        secret = {"name": token_secret, "items": token, "optional": Literal("true")}
        sources.append({"secret": secret})
    return sources


def get(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def child(parent: Object, key: str, empty: Any) -> Any:
    """Unlike setdefault, this replaces a null too, which Helm's charts leave."""
    if parent.get(key) is None:
        parent[key] = empty
    return parent[key]


def drop(parent: Object, key: str, is_ours: Any) -> None:
    if parent.get(key):
        parent[key] = [each for each in parent[key] if not is_ours(each)]
        prune(parent, key)


def prune(parent: Object, key: str) -> None:
    if not parent.get(key):
        parent.pop(key, None)


def unshared(node: Any) -> Any:
    """A copy in which groups that share a YAML anchor each have their own."""
    if isinstance(node, dict):
        return {key: unshared(value) for key, value in node.items()}
    return [unshared(each) for each in node] if isinstance(node, list) else node


class Literal(str):
    """An unquoted number, date or boolean, kept as it was written.

    PyYAML and Kubernetes disagree on what some of them are, such as 1e3, 12:30 and y.
    """


class Loader(yaml.SafeLoader):
    pass


class Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, text: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


for each in (Loader, Dumper):
    each.yaml_implicit_resolvers = {}
    for tag, pattern in (
        ("!literal", r"(?i)[-+]?(?:\.?\d[\w.:+-]*|\.inf|\.nan)\Z"),
        ("!literal", r"(?i)(?:y|n|yes|no|on|off|true|false)\Z"),
        ("tag:yaml.org,2002:null", r"(?:~|null|Null|NULL|)\Z"),
        ("tag:yaml.org,2002:merge", r"<<\Z"),
    ):
        each.add_implicit_resolver(tag, re.compile(pattern), None)
Loader.add_constructor("!literal", lambda _, node: Literal(node.value))
Dumper.add_representer(Literal, lambda dumper, text: dumper.represent_scalar("!literal", str(text)))
Dumper.add_representer(str, Dumper.represent_str)

if __name__ == "__main__":
    main()
