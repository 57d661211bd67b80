"""Applies the manifests to a real API server, and lets KubeRay's operator make their pods.

There is no kubelet, so a pod starts only where a test runs it.
"""

import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from tests.deploy import examples, schemas
from tests.deploy.examples import DEPLOY, TOOLS
from tests.deploy.hosts import PATIENCE_S, output, succeed, wait_for_ray
from tests.deploy.kubernetes import deploy, ray_pod, start_node
from tests.support.components import ROOT
from tests.support.waiting import until

KUBECONFIG = """
clusters:
  - {name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}
users: [{name: test, user: {token: test}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
"""


# A kubelet gives these two files to the autoscaler.
AS_SERVICE_ACCOUNT = """
folder=/var/run/secrets/kubernetes.io/serviceaccount
mount -t tmpfs tmpfs /run && mkdir -p $folder && printf %s "$TOKEN" >$folder/token &&
  cp "$CA" $folder/ca.crt && exec "$@"
"""
SOURCE = "--source=https://example.com/raylog_otel-0.1.0-py3-none-any.whl"


@pytest.fixture(scope="module")
def control_plane(network):
    return network.add("control-plane")


@pytest.fixture(scope="module")
def kubectl(control_plane, stock_image):
    host = control_plane
    folder = host.folder
    (folder / "kubeconfig").write_text(KUBECONFIG)
    (folder / "tokens").write_text("test,admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True)
    env = {"KUBECONFIG": folder / "kubeconfig"}

    def start(name, *flags):
        return host.launch(stock_image, TOOLS / "bin" / name, *flags, env=env)

    start("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync")
    server = start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={host.address}",
        f"--cert-dir={folder}/certificates",
        f"--token-auth-file={folder}/tokens",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        f"--service-account-key-file={folder}/key",
        f"--service-account-signing-key-file={folder}/key",
        "--service-cluster-ip-range=10.78.0.0/24",
        "--disable-admission-plugins=ServiceAccount",  # No controller makes the default account.
    )
    machine, program = host.boot(stock_image, env), TOOLS / "bin" / "kubectl"
    until(
        lambda: machine.run(program, "get", "--raw=/readyz").returncode == 0,
        PATIENCE_S,
        lambda: output(server),
    )
    succeed(machine, program, "create", "-f", examples.fetched("crds"))
    succeed(machine, program, "wait", "--for=condition=Established", "--timeout=5m", "crd", "--all")
    start("ray-operator", "--enable-leader-election=false")
    return lambda *words: succeed(machine, program, *words)


@pytest.fixture(scope="module")
def victorialogs(network, stock_image):
    return deploy(network, examples.objects("quick-start.yaml"), "victoria-logs", stock_image)


def as_run(container):
    return " ".join(container.get("command", []) + container.get("args", [])).split()


def pods_in(kubectl, namespace, count):
    def listed():
        pods = json.loads(kubectl("get", "pods", "-n", namespace, "-o", "json"))["items"]
        return len(pods) == count and pods

    return until(listed, PATIENCE_S, lambda: kubectl("get", "events", "-n", namespace))


def apply(kubectl, namespace, resource, folder, verb="apply"):
    (path := folder / "resource.json").write_text(json.dumps(resource))
    return kubectl(*verb.split(), "--warnings-as-errors", "-n", namespace, "-f", path)


def check_pods(kubectl, namespace, resource):
    """Returns the head's."""
    head, *workers = groups = examples.groups(resource)
    names = [group.get("groupName", "headgroup") for group in groups]
    count = 1 + sum(group["replicas"] * group.get("numOfHosts", 1) for group in workers)
    for pod in pods_in(kubectl, namespace, count):
        labels = pod["metadata"]["labels"]
        index = names.index(labels["ray.io/group"])
        ours = ray_pod(resource, index, labels["ray.io/cluster"], "name", namespace)
        real, assumed = pod["spec"]["containers"][0], ours["spec"]["containers"][0]
        assert as_run(real) == as_run(assumed)
        for key in ("labels", "annotations"):
            assert ours["metadata"][key].items() <= pod["metadata"].get(key, {}).items()
        real_env = json.loads(json.dumps(real["env"]).replace('"apiVersion": "v1", ', ""))
        for each in real_env:
            if each["name"] == "KUBERAY_GEN_RAY_START_CMD":
                each["value"] = " ".join(each["value"].split())
        assert [each for each in assumed["env"] if each not in real_env] == []
        assert "raylog" not in json.dumps([real["livenessProbe"], real["readinessProbe"]])
        assert ("ray.io/replica-host-index" in labels) == ("numOfHosts" in groups[index])
        if not index:
            head = pod
    if examples.cluster_spec(resource).get("enableInTreeAutoscaling"):
        assert log_volume(head["spec"]["containers"][0]) == log_volume(autoscaler_of(head))
    return head


def autoscaler_of(pod):
    (found,) = [each for each in pod["spec"]["containers"] if each["name"] == "autoscaler"]
    return found


def log_volume(container):
    (name,) = [m["name"] for m in container["volumeMounts"] if m["mountPath"] == "/tmp/ray"]
    return name


@pytest.mark.parametrize("manifest", examples.MANIFESTS)
def test_a_manifest_is_accepted_and_its_pods_are_those_that_the_tests_run(
    kubectl, manifest, tmp_path
):
    namespace = manifest.removesuffix(".yaml")
    kubectl("create", "namespace", namespace)
    kubectl("apply", "--warnings-as-errors", "-n", namespace, "-f", DEPLOY / "kuberay" / manifest)
    if resource := examples.ray_resource(examples.objects(manifest)):
        if idle := [group for group in examples.groups(resource) if group.get("replicas") == 0]:
            for group in idle:
                group["replicas"] = 1
            apply(kubectl, namespace, resource, tmp_path)
        check_pods(kubectl, namespace, resource)


@pytest.mark.parametrize("kind", ["RayCluster", "RayJob", "RayService"])
def test_an_injected_resource_gets_the_pods_that_the_tests_run(kubectl, kind, tmp_path):
    namespace, resource = kind.lower(), examples.inject(examples.existing(kind), SOURCE)
    kubectl("create", "namespace", namespace)
    apply(kubectl, namespace, resource, tmp_path)

    check_pods(kubectl, namespace, resource)
    generation = ("get", "-n", namespace, kind, "existing", "-o=jsonpath={.metadata.generation}")
    apply(kubectl, namespace, resource, tmp_path)  # Undoes the empty fields that KubeRay wrote.
    before = kubectl(*generation)
    apply(kubectl, namespace, examples.inject(resource, SOURCE), tmp_path)
    assert kubectl(*generation) == before


def test_a_cluster_too_large_for_a_plain_apply_can_be_applied_on_the_server(kubectl, tmp_path):
    cluster = examples.inject(examples.with_groups(100), SOURCE)
    with pytest.raises(AssertionError, match="Too long"):
        apply(kubectl, "default", cluster, tmp_path)
    apply(kubectl, "default", cluster, tmp_path, "apply --server-side")


def test_a_live_cluster_gives_new_pods_the_emitter_and_can_be_rolled_back(kubectl, tmp_path):
    def live():
        return yaml.safe_load(kubectl("get", "-n", "live", "raycluster/existing", "-o", "yaml"))

    def replace(*flags):
        """The operator's update of the status may come between, and be a conflict."""
        with suppress(AssertionError):
            return apply(kubectl, "live", examples.inject(live(), *flags), tmp_path, "replace")

    def with_emitter():
        return ["raylog-otel" in json.dumps(pod["spec"]) for pod in pods_in(kubectl, "live", 5)]

    kubectl("create", "namespace", "live")
    apply(kubectl, "live", examples.existing(), tmp_path)
    assert not any(with_emitter())
    before = live()

    until(lambda: replace(SOURCE))
    assert not any(with_emitter())
    kubectl("delete", "pods", "-n", "live", "--all")
    assert all(with_emitter())

    until(lambda: replace("--remove"))
    assert live()["spec"] == before["spec"]


def test_kustomize_runs_the_function_as_the_manual_says(tmp_path):
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs" / "deployment.md").read_text())
    (kustomization,) = [block for block in blocks if "transformers:" in block]
    (tmp_path / "kustomization.yaml").write_text(kustomization)
    (tmp_path / "ray.yaml").write_text(yaml.safe_dump(examples.existing()))
    shutil.copytree(examples.INJECT.parent, tmp_path / "inject")
    command = [TOOLS / "bin" / "kustomize", "build", "--enable-alpha-plugins", "--enable-exec"]

    built = subprocess.check_output(command, cwd=tmp_path, env={"PATH": f"{sys.prefix}/bin"})

    assert yaml.safe_load(built) == examples.inject(examples.existing(), SOURCE)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_why_has_what_the_real_autoscaler_said(
    kubectl, control_plane, network, stock_image, victorialogs, wheel, version, tmp_path
):
    cluster = examples.existing()
    cluster["metadata"]["name"] = version
    cluster["spec"]["autoscalerOptions"]["version"] = version
    gpus = cluster["spec"]["workerGroupSpecs"][2] | {"replicas": 0, "minReplicas": 0}
    cluster["spec"]["workerGroupSpecs"] = [gpus]
    endpoint = "--env=OTEL_EXPORTER_OTLP_ENDPOINT=http://victorialogs:9428/insert/opentelemetry"
    cluster = examples.inject(cluster, f"--source={wheel}", endpoint)
    kubectl("create", "namespace", version)
    apply(kubectl, version, cluster, tmp_path)
    pod = check_pods(kubectl, version, cluster)

    name, chosen = pod["metadata"]["name"], {"RAY_enable_autoscaler_v2": str(int(version == "v2"))}
    head = start_node(network, cluster, 0, name, stock_image, {}, version, chosen, version)
    wait_for_ray(head.main)
    autoscaler = autoscaler_of(pod)
    autoscaler["command"][:0] = ["sh", "-c", AS_SERVICE_ACCOUNT, "sh"]
    account = {
        "TOKEN": kubectl("create", "token", "-n", version, version).strip(),
        "CA": f"{control_plane.folder}/certificates/apiserver.crt",
        "KUBERNETES_SERVICE_HOST": control_plane.address,
        "KUBERNETES_SERVICE_PORT_HTTPS": "6443",
    }
    autoscaler["env"] += [{"name": key, "value": value} for key, value in account.items()]
    running = head.start(autoscaler)
    for job, count in (("too-many", 8), ("no-pod", 1)):
        task = f"import ray; ray.get(ray.remote(num_gpus={count})(lambda: 0).remote())"
        submit = f"ray job submit --no-wait --address=http://127.0.0.1:8265 --submission-id={job}"
        succeed(head.main, *submit.split(), "--", "python", "-c", task)

    def check(job, *expected):
        command = f"/opt/raylog-otel-install/raylog-otel why {job} --from http://victorialogs:9428"

        def why():
            done = head.main.run(*command.split(), f"--cluster={version}", "--json")
            return done.stdout + done.stderr

        until(lambda: all(map(why().count, expected)), PATIENCE_S, lambda: why() + output(running))

    pods_in(kubectl, version, 2)
    check("too-many", "waiting.infeasible", "No available node types")
    check("no-pod", {"v1": "waiting.resources", "v2": "waiting.node_start"}[version], "GPU: 1")
    running.kill()
    head.main.kill()


def test_the_events_collector_may_watch_pods_and_events(kubectl):
    kubectl("apply", "-f", DEPLOY / "kuberay" / "kubernetes-events.yaml")
    account = "--as=system:serviceaccount:default:raylog-events"
    for verb in ("list", "watch"):
        for kind in ("pods", "events"):
            assert kubectl("auth", "can-i", verb, kind, "--all-namespaces", account) == "yes\n"


def test_the_helm_values_give_each_pod_the_hook_a_flush_and_a_volume(kubectl, tmp_path):
    values = f"--values={DEPLOY}/kuberay/helm-values.yaml"
    command = [TOOLS / "bin" / "helm", "template", "-n", "helm", TOOLS / "ray-cluster", values]
    command.append("--set=head.enableInTreeAutoscaling=true")
    (rendered := tmp_path / "rendered.yaml").write_bytes(subprocess.check_output(command))
    schemas.validate(yaml.safe_load(rendered.read_text()))
    kubectl("create", "namespace", "helm")
    kubectl("apply", "-f", rendered)

    for pod in pods_in(kubectl, "helm", 2):
        ray = pod["spec"]["containers"][0]
        assert {"name": "RAY_START_HOOK", "value": "raylog_otel.start_hook"} in ray["env"]
        assert "flush" in ray["lifecycle"]["preStop"]["exec"]["command"]
        assert {log_volume(each) for each in pod["spec"]["containers"]} == {"log-volume"}
