"""Reads the files of deploy/, and what `make deploy-inputs` has fetched to check them with."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.components import ROOT
from tests.support.pods import unavailable

DEPLOY = ROOT / "deploy"
MANIFESTS = sorted(
    path.name for path in (DEPLOY / "kuberay").glob("*.yaml") if path.name != "helm-values.yaml"
)
INJECT = DEPLOY / "kuberay" / "inject" / "inject.py"
EXISTING = Path(__file__).with_name("existing.yaml")
SOURCE = re.compile(r"https://FILL-IN/\S+")
# For the checks that are too heavy for every run. docs/deployment.md lists what the folder holds.
TOOLS = Path(folder) if (folder := os.environ.get("TEST_DEPLOY_TOOLS")) else None

_CLUSTER_KEYS = {"RayCluster": None, "RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}


def fetched(name):
    if not (path := ROOT / ".cache" / "deploy" / name).exists():
        unavailable(f".cache/deploy/{name} is missing: `make deploy-inputs` fetches it, given Go")
    return path


def text(name, source=None):
    """With `source`, as a user has it who has filled in where to install from."""
    content = (DEPLOY / name).read_text()
    if source:
        content, places = SOURCE.subn(str(source), content)
        assert places == 1
    return content


def load(name, source=None):
    return yaml.safe_load(text(name, source))


def objects(manifest, source=None):
    """By kind, of which a manifest has one each."""
    found = list(yaml.safe_load_all(text(f"kuberay/{manifest}", source)))
    by_kind = {each["kind"]: each for each in found}
    assert len(by_kind) == len(found)
    return by_kind


def run_inject(manifests, *flags):
    command = [sys.executable, INJECT, *flags]
    return subprocess.run(command, input=manifests, capture_output=True, text=True)


def inject(resource, *flags):
    done = run_inject(yaml.safe_dump(resource), *flags)
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)


def existing(kind="RayCluster"):
    """The cluster of existing.yaml, as a resource of any kind."""
    resource = json.loads(json.dumps(yaml.safe_load(EXISTING.read_text())))
    spec = {_CLUSTER_KEYS[kind]: resource["spec"]} if _CLUSTER_KEYS[kind] else resource["spec"]
    own = {"RayJob": {"entrypoint": "python job.py"}, "RayService": {"serveConfigV2": "{}"}}
    return {**resource, "kind": kind, "spec": spec | own.get(kind, {})}


def with_groups(count):
    cluster = existing()
    idle = cluster["spec"]["workerGroupSpecs"][0] | {"replicas": 0, "minReplicas": 0}
    cluster["spec"]["workerGroupSpecs"] = [idle | {"groupName": f"g{n}"} for n in range(count)]
    return cluster


def commented_command(name, start):
    """The words of the command in a file's comment that begins so."""
    lines = re.sub(r"\\\n#", "", text(name)).splitlines()
    (line,) = [line for line in lines if line.startswith(f"#   {start}")]
    return shlex.split(line.removeprefix("#"))


def gateway_config(backend):
    """The ConfigMap that gateway.yaml says to make."""
    words = commented_command("kuberay/gateway.yaml", "kubectl create configmap")
    paths = [ROOT / word.partition("=")[2].replace("loki", backend) for word in words[4:]]
    return {("configMap", words[3]): {path.name: path.read_text() for path in paths}}


def ray_resource(by_kind):
    return next((by_kind[kind] for kind in _CLUSTER_KEYS if kind in by_kind), None)


def cluster_spec(resource):
    key = _CLUSTER_KEYS[resource["kind"]]
    return resource["spec"][key] if key else resource["spec"]


def groups(resource):
    """The head's group, then the workers'."""
    spec = cluster_spec(resource)
    return [spec["headGroupSpec"], *spec["workerGroupSpecs"]]


def dockerfile(instruction):
    lines = text("Dockerfile").replace("\\\n", "").splitlines()
    return [line.partition(" ")[2] for line in lines if line.startswith(f"{instruction} ")]


def unit(key):
    """The words of each line of ray.service that sets a key."""
    return [shlex.split(value) for value in re.findall(rf"(?m)^{key}=(.*)", text("ray.service"))]
