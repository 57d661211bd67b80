"""What KubeRay's operator makes of a Ray resource, and what a kubelet does with the pod.

opt_in/test_operator.py holds `ray_pod` to the pods of the real operator.
"""

import copy
import re
import urllib.request
from contextlib import suppress

from tests.deploy import examples
from tests.deploy.hosts import PATIENCE_S, output, succeed
from tests.support.components import built
from tests.support.waiting import until

TOKEN = {"auth_token": "a" * 32}
GATEWAY_TOKEN = {("secret", "raylog-gateway-token"): {"token": "b" * 64}}


def ray_pod(resource, index, cluster, name, namespace="default"):
    """The pod for the group of that index, where 0 is the head's. It has no autoscaler."""
    group, cluster_spec = examples.groups(resource)[index], examples.cluster_spec(resource)
    template = copy.deepcopy(group["template"])
    spec, annotations = template["spec"], template.get("metadata", {}).get("annotations", {})
    ray, limits = spec["containers"][0], spec["containers"][0]["resources"]["limits"]
    address = f"{head_service(cluster, namespace)}:6379"
    flags = {
        "dashboard-agent-listen-port": 52365,
        "memory": int(limits["memory"].removesuffix("Gi")) * 2**30,
        "metrics-export-port": 8080,
        "num-cpus": limits["cpu"],
        **({"address": address} if index else {"dashboard-host": "0.0.0.0"}),
        **group["rayStartParams"],
    }
    if gpus := limits.get("nvidia.com/gpu"):
        flags["num-gpus"] = gpus
    if chips := limits.get("google.com/tpu"):
        flags["resources"] = f"""'{{"TPU":{chips}}}'"""
    words = ["--block", *(f"--{flag}={value}" for flag, value in flags.items())]
    if not index and cluster_spec.get("enableInTreeAutoscaling"):
        words.append("--no-monitor")
    start = " ".join(["ray start" if index else "ray start --head", *sorted(words)])
    own = " ".join(ray.get("command", []) + ray.get("args", []))
    if "ray start" not in own and "ray.io/overwrite-container-cmd" not in annotations:
        line = f"ulimit -n ${{RAY_START_ULIMIT_OPEN_FILES:-65536}}; {start}"
        ray["command"] = ["/bin/bash", "-c", "--"]
        ray["args"] = [f"{own} && {line}" if own else line]

    assert cluster_spec["authOptions"]["mode"] == "token"
    secret = cluster_spec["authOptions"].get("secretName", cluster)
    ray["env"] = [
        *ray.get("env", []),
        {"name": "RAY_ADDRESS", "value": flags.get("address", "127.0.0.1:6379")},
        {"name": "RAY_AUTH_MODE", "value": "token"},
        _from("RAY_AUTH_TOKEN", secretKeyRef={"name": secret, "key": "auth_token"}),
        _field("RAY_CLUSTER_NAME", "metadata.labels['ray.io/cluster']"),
        _field("RAY_CLUSTER_NAMESPACE", "metadata.namespace"),
        _field("RAY_CLOUD_INSTANCE_ID", "metadata.name"),
        _field("RAY_NODE_TYPE_NAME", "metadata.labels['ray.io/group']"),
        {"name": "KUBERAY_GEN_RAY_START_CMD", "value": start},
    ]
    labels = {"ray.io/cluster": cluster, "ray.io/group": group.get("groupName", "headgroup")}
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {"metadata": metadata, "spec": spec}


def head_service(cluster, namespace="default"):
    return f"{cluster}-head-svc.{namespace}.svc.cluster.local"


def _from(name, **source):
    return {"name": name, "valueFrom": source}


def _field(name, path):
    return _from(name, fieldRef={"fieldPath": path})


class RunningPod:
    """`data` holds the content of each ConfigMap and Secret, by ("configMap" or "secret", name)."""

    def __init__(self, host, pod, image, data, entrypoint=()):
        self.host, self._pod, self._image, self.data = host, pod, image, data
        self._entrypoint = entrypoint
        self._mount_volumes()
        sidecars = [
            each for each in pod["spec"].get("initContainers", []) if "restartPolicy" in each
        ]
        self.sidecars = [self.start(each) for each in sidecars]
        self.restart()

    def restart(self):
        self._mount_volumes()
        self.main = self.start(self._pod["spec"]["containers"][0])

    def wait_until_ready(self):
        probe = self._pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]
        path = probe.get("path", "/")
        until(lambda: self.get(probe["port"], path), PATIENCE_S, lambda: output(self.main))

    def get(self, port, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self.host.address}:{port}{path}"
        with suppress(OSError), self.host.network(), direct.open(url, timeout=60) as reply:
            return reply.read().decode()
        return ""

    def delete(self):
        """Returns the result of the preStop hook, whose failure stops nothing."""
        hook = self._pod["spec"]["containers"][0].get("lifecycle", {}).get("preStop")
        result = self.main.run(*hook["exec"]["command"]) if hook and self.main.running else None
        for container in (self.main, *self.sidecars):
            if container.running:
                container.terminate()
        return result

    def start(self, container):
        mounts = {m["mountPath"]: self.volumes[m["name"]] for m in container["volumeMounts"]}
        env = {}
        for source in container.get("envFrom", []):
            env |= self.data["secret", source["secretRef"]["name"]]
        for variable in container.get("env", []):
            if (value := self._value(variable, env)) is not None:
                env[variable["name"]] = value
        command = [*container.get("command", self._entrypoint), *container.get("args", [])]
        words = [_expand(str(word), env) for word in command]
        return self.host.launch(self._image, *words, env=env, mounts=mounts)

    def _value(self, variable, earlier):
        if "valueFrom" not in variable:
            return _expand(variable.get("value", ""), earlier)
        if secret := variable["valueFrom"].get("secretKeyRef"):
            return self._secret(secret, secret["key"])
        return self._field(variable["valueFrom"]["fieldRef"])

    def _secret(self, reference, key):
        found = self.data.get(("secret", reference["name"]), {})
        return found.get(key) if reference.get("optional") else found[key]

    def _field(self, reference):
        path = reference["fieldPath"]
        field, key = re.fullmatch(r"metadata\.(\w+)(?:\['(.+)'\])?", path).groups()
        metadata = self._pod["metadata"]
        return metadata[field].get(key, "") if key else metadata[field]

    def _mount_volumes(self):
        self.volumes = {each["name"]: self._volume(each) for each in self._pod["spec"]["volumes"]}

    def _volume(self, volume):
        files = {}
        if "configMap" in volume:
            files |= self.data["configMap", volume["configMap"]["name"]]
        for source in volume.get("projected", {}).get("sources", []):
            for item in source.get("downwardAPI", {}).get("items", []):
                files[item["path"]] = self._field(item["fieldRef"])
            for item in source.get("secret", {}).get("items", []):
                files[item["path"]] = self._secret(source["secret"], item["key"])
        folder = self.host.volume / volume["name"]
        folder.mkdir(exist_ok=True)
        for name, content in files.items():
            if content is not None:
                (folder / name).write_text(content)
        return folder


def _expand(text, env):
    """A $(NAME) that is not set stays as it is."""
    return re.sub(r"\$\((\w+)\)", lambda found: env.get(found[1], found[0]), text)


def deploy(network, by_kind, program, image, data=None):
    """Runs a manifest's Deployment, under the name of its Service."""
    pod, service = by_kind["Deployment"]["spec"]["template"], by_kind["Service"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    host = network.add(service["metadata"]["name"])
    running = RunningPod(host, pod, image, data, [built(f"bin/{program}")])
    running.wait_until_ready()
    return running


def deploy_gateway(network, image):
    """It takes the network's receiver for Loki."""
    backend = {("secret", "raylog-gateway"): {"LOKI_URL": "http://backend:4318"}}
    data = examples.gateway_config("loki") | backend | GATEWAY_TOKEN
    return deploy(network, examples.objects("gateway.yaml"), "otelcol", image, data)


def start_node(
    network, resource, index, name, image, data, cluster="logged", env=None, namespace="default"
):
    pod = ray_pod(resource, index, cluster, name, namespace)
    pod["spec"]["containers"][0]["env"] += [{"name": k, "value": v} for k, v in (env or {}).items()]
    host = network.add(name)
    if not index:
        network.name(host.address, head_service(cluster, namespace))
    secret = examples.cluster_spec(resource)["authOptions"].get("secretName", cluster)
    return RunningPod(host, pod, image, {("secret", secret): TOKEN, **data})


def submit(head, submission_id, entrypoint):
    """KubeRay's submitter gives the entrypoint to a shell as it is."""
    command = f"ray job submit --address http://127.0.0.1:8265 --submission-id {submission_id}"
    return succeed(head.main, "bash", "-c", f"{command} -- {entrypoint}")
