"""What can be told of the files of deploy/ without running them."""

import importlib.resources
import json
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from raylog_otel.config import OPTIONS
from raylog_otel.emitter.loop import LAST_TRY_S
from raylog_otel.launch import hook
from tests.deploy import examples, schemas
from tests.deploy.kubernetes import ray_pod
from tests.support.components import CONFIGS, ROOT
from tests.support.pods import unavailable

FILES = sorted(
    str(path.relative_to(examples.DEPLOY))
    for path in examples.DEPLOY.rglob("*")
    if path.is_file() and path.suffix != ".pyc"
)
RAY_MANIFESTS = [n for n in examples.MANIFESTS if examples.ray_resource(examples.objects(n))]
RAY_DRAIN_S = 30
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
START_NO_EMITTER = {
    "Dockerfile.dockerignore",
    "kuberay/gateway.yaml",
    "kuberay/kubernetes-events.yaml",
    "kuberay/inject/sitecustomize.py",  # It takes the profile from inject.py.
}


def pod_specs(manifest):
    resource = examples.ray_resource(examples.objects(manifest))
    if manifest == "quick-start.yaml":
        resource = examples.inject(resource, "--in-image")
    return [group["template"]["spec"] for group in examples.groups(resource)]


def flush_timeout(container):
    return int(container["lifecycle"]["preStop"]["exec"]["command"][-1].removeprefix("--timeout="))


@pytest.mark.parametrize("manifest", examples.MANIFESTS)
def test_a_manifest_fits_the_schemas_of_kubernetes_and_kuberay(manifest):
    for content in examples.objects(manifest).values():
        schemas.validate(content)


def test_a_misspelt_field_fits_no_schema():
    job = examples.objects("sidecar.yaml")["RayJob"]
    examples.groups(job)[1]["replica"] = 2
    deployment = examples.objects("gateway.yaml")["Deployment"]
    deployment["spec"]["replica"] = 2

    for content in (job, deployment):
        with pytest.raises(jsonschema.ValidationError, match="'replica' was unexpected"):
            schemas.validate(content)


@pytest.mark.parametrize("manifest", RAY_MANIFESTS)
def test_a_pods_grace_covers_rays_drain_and_the_last_flush(manifest):
    for spec in pod_specs(manifest):
        ray = spec["containers"][0]
        ours = LAST_TRY_S if "initContainers" in spec else flush_timeout(ray) + hook.HOLD_S
        assert RAY_DRAIN_S + ours < spec["terminationGracePeriodSeconds"]


def test_the_helm_values_fit_into_the_default_grace():
    values = examples.load("kuberay/helm-values.yaml")
    env = {each["name"]: each.get("value") for each in values["common"]["containerEnv"]}
    drain = int(env["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"])
    for group in ("head", "worker"):
        assert flush_timeout(values[group]) + drain + hook.HOLD_S < 30


@pytest.mark.parametrize("manifest", RAY_MANIFESTS)
def test_a_pod_is_left_with_kuberays_own_probes(manifest):
    for spec in pod_specs(manifest):
        for container in spec["containers"] + spec.get("initContainers", []):
            assert not [key for key in container if key.endswith("Probe")]


@pytest.mark.parametrize("name", FILES)
def test_an_example_names_only_variables_that_are_safe_and_known(name):
    known = {hook.PYTHON_VARIABLE, *(option.variable for option in OPTIONS)}
    assert set(re.findall(r"RAYLOG_OTEL_\w+", examples.text(name))) <= known
    # Ray aborts on a key in the general variable, so an example may only read it.
    assert not re.search(r'(?<!\.get\(")OTEL_EXPORTER_OTLP_HEADERS', examples.text(name))


@pytest.mark.parametrize("name", FILES)
def test_an_example_does_not_install_the_project_by_its_name(name):
    assert not re.search(r"pip install .*[ \"']raylog.otel\b", examples.text(name))


@pytest.mark.parametrize("name", sorted(set(FILES) - START_NO_EMITTER))
def test_an_example_chooses_the_lean_profile(name):
    assert re.search(r"RAYLOG_OTEL_PROFILE(=|\"?: \"?|, value: )lean\b", examples.text(name))


def test_the_manual_doctor_and_the_manifests_give_libtpu_one_flag():
    sources = [*MANUAL, ROOT / "raylog_otel" / "doctor" / "node.py"]
    advised = {
        flag for path in sources for flag in re.findall(r"--logbuf\w+=-?\d+", path.read_text())
    }
    used = {flag for name in FILES for flag in re.findall(r"--logbuf[\w=-]+", examples.text(name))}
    assert advised == used == {"--logbuflevel=-1"}


def test_the_manual_and_the_manifests_have_one_pre_stop_command():
    blocks = [
        yaml.safe_load(block)
        for path in MANUAL
        for block in re.findall(r"(?s)```yaml\n(.*?)```", path.read_text())
        if "preStop" in block
    ]
    (injected, *_), by_hand = pod_specs("quick-start.yaml"), pod_specs("ray-cluster.yaml")
    assert blocks
    for container in [*blocks, *(spec["containers"][0] for spec in [injected, *by_hand])]:
        program, *words = container["lifecycle"]["preStop"]["exec"]["command"]
        assert [Path(program).name, *words] == ["raylog-otel", "flush", "--timeout=15"]


def test_the_sidecar_reads_the_secret_that_rays_container_gets_under_a_ray_job():
    pod = ray_pod(examples.objects("sidecar.yaml")["RayJob"], 0, "sidecar-x7k2p", "head")["spec"]
    sidecar, ray = (
        [each for each in container["env"] if each["name"] == "RAY_AUTH_TOKEN"]
        for container in (pod["initContainers"][0], pod["containers"][0])
    )
    words = examples.commented_command("kuberay/sidecar.yaml", "kubectl create secret")
    assert sidecar == ray
    assert ray[0]["valueFrom"]["secretKeyRef"]["name"] == words[4]


def test_the_autoscaler_writes_to_the_volume_that_the_emitter_reads():
    spec = examples.objects("ray-cluster.yaml")["RayCluster"]["spec"]
    (mount,) = spec["autoscalerOptions"]["volumeMounts"]
    assert mount["mountPath"] == "/tmp/ray"
    assert mount in pod_specs("ray-cluster.yaml")[0]["containers"][0]["volumeMounts"]


def test_the_image_is_built_from_all_that_the_wheel_needs():
    admitted = re.findall(r"(?m)^!(.*)", examples.text("Dockerfile.dockerignore"))
    assert {"README.md", "pyproject.toml", "raylog_otel"} <= set(admitted)
    assert all((ROOT / name).exists() for name in admitted)


def test_the_compose_file_fits_its_specification_and_mounts_files_that_exist():
    compose = examples.load("compose.yaml")
    schema = json.loads(examples.fetched("compose-spec.json").read_text())
    jsonschema.Draft7Validator(schema).validate(compose)

    services = compose["services"].values()
    sources = {mount.split(":")[0] for service in services for mount in service.get("volumes", [])}
    assert all((examples.DEPLOY / path).is_file() for path in sources - set(compose["volumes"]))
    assert all(port.startswith("127.0.0.1:") for each in services for port in each.get("ports", []))


def test_the_compose_files_loki_has_the_limits_that_the_gateway_needs():
    loki = yaml.safe_load(examples.load("compose.yaml")["configs"]["loki"]["content"])
    limits = yaml.safe_load((CONFIGS / "loki" / "limits.yaml").read_text())
    assert {key: loki[key] for key in limits} == limits


def test_the_launchers_file_fits_rays_schema():
    schema = importlib.resources.files("ray") / "autoscaler" / "ray-schema.json"
    jsonschema.validate(examples.load("ray-up.yaml"), json.loads(schema.read_text()))


def test_systemd_has_no_complaint_about_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        unavailable("needs systemd-analyze")
    unit = tmp_path / "ray.service"
    unit.write_text(examples.text("ray.service").replace("=/opt/ray/bin/ray ", "=/bin/true "))

    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)

    assert verified.returncode == 0
    assert "ray.service" not in verified.stdout + verified.stderr
