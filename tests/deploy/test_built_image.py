"""Runs one cluster of the Dockerfile's image behind the gateway, as KubeRay would.

It has the head and a TPU worker of ray-cluster.yaml, and a worker of sidecar.yaml.
"""

import shlex
import signal

import pytest

from tests.deploy import examples
from tests.deploy.hosts import output, wait_for_ray
from tests.deploy.kubernetes import GATEWAY_TOKEN, deploy_gateway, start_node, submit
from tests.support.waiting import until

CLUSTER = "sidecar-x7k2p"  # As KubeRay names a RayJob's.

# On the TPU worker that its argument names, prints a line and logs one as libtpu does.
ON_TPU = """
import os, ray, sys, time
worker = sys.argv[1]
@ray.remote(resources={"TPU": 4}, label_selector={"ray.io/tpu-worker-id": worker})
def work():
    os.makedirs(folder := os.environ["TPU_LOG_DIR"])
    name = f"tpu_driver.host.ray.log.INFO.{time.strftime('%Y%m%d-%H%M%S')}.{os.getpid()}"
    with open(f"{folder}/{name}", "w") as log:
        print(time.strftime("I%m%d %H:%M:%S.000001 18 tpu.cc:1] libtpu on"), worker, file=log)
    print("task on", worker)
ray.get(work.remote())
"""


def gke(worker_id):
    """The variables of a container that asks for TPUs. With all four, Ray asks no server."""
    return {
        "TPU_WORKER_ID": worker_id,
        "TPU_NAME": "slice-0",
        "TPU_ACCELERATOR_TYPE": "v6e-16",
        "TPU_TOPOLOGY": "4x4",
    }


def write_last_line(pod, line):
    """Without its end, so that only a last flush sends it at once."""
    (session,) = pod.volumes["ray-tmp"].glob("session_2*")
    (session / "logs" / "last.log").write_text(line)


@pytest.fixture(scope="module")
def pods(network, built_image):
    deploy_gateway(network, built_image)

    cluster = examples.objects("ray-cluster.yaml")["RayCluster"]
    sidecar = examples.objects("sidecar.yaml")["RayJob"]
    ray = examples.groups(sidecar)[1]["template"]["spec"]["containers"][0]
    ray["resources"]["limits"]["google.com/tpu"] = "4"

    def start(resource, index, name, env=None):
        return start_node(network, resource, index, name, built_image, GATEWAY_TOKEN, CLUSTER, env)

    pods = {"head": start(cluster, 0, "head")}
    wait_for_ray(pods["head"].main)
    pods["hooked"] = start(cluster, 3, "hooked", gke("0"))
    pods["beside"] = start(sidecar, 1, "beside", gke("3"))
    for pod in pods.values():
        wait_for_ray(pod.main)
    return pods


@pytest.mark.parametrize(
    ("name", "group", "worker_id"), [("hooked", "tpu", "0"), ("beside", "workers", "3")]
)
def test_a_tpu_workers_lines_name_its_job_pod_and_worker_id(network, pods, name, group, worker_id):
    submit(pods["head"], f"on-{name}", shlex.join(["python", "-c", ON_TPU, worker_id]))

    expected = {
        "submission_id": f"on-{name}",
        "tpu_worker_id": worker_id,
        "tpu.slice": "slice-0",
        "k8s.pod.name": name,
        "k8s.namespace.name": "default",
        "ray.cluster.name": CLUSTER,
        "ray.node.group": group,
    }
    for body in (f"task on {worker_id}", f"libtpu on {worker_id}"):
        (record,) = network.receiver.wait_for(lambda record, body=body: record.body == body)
        assert {key: record.resource.get(key) for key in expected} == expected


def test_the_sidecar_outlives_its_emitter(pods):
    (sidecar,) = pods["beside"].sidecars

    def emitters():
        found = sidecar.processes("bin/raylog-otel run")
        return {process for process in found if process.ppid() == sidecar.init.pid}

    (killed,) = emitters()
    killed.kill()
    until(lambda: emitters() - {killed}, what=lambda: output(sidecar))
    until(lambda: sidecar.run("raylog-otel", "status").returncode == 0)


def test_the_sidecar_ships_the_last_lines_of_a_killed_container(network, pods):
    pod = pods["beside"]
    (sidecar,) = pod.sidecars
    (emitter,) = sidecar.processes("bin/raylog-otel run")[:1]
    emitter.suspend()  # So that it cannot have read the line before the kill.
    write_last_line(pod, "last line before the kill")
    pod.main.init.send_signal(signal.SIGKILL)
    pod.main.wait()
    emitter.resume()
    pod.delete()

    (last,) = network.receiver.find(lambda record: record.body == "last line before the kill")
    assert last.resource["tpu_worker_id"] == "3"
    assert sidecar.wait() == 0


@pytest.mark.parametrize("name", ["hooked", "head"])
def test_a_deleted_pod_ships_its_last_lines(network, pods, name):
    pod = pods[name]
    assert "start" in pod.main.init.cmdline(), "`ray start` must be the one to get SIGTERM"
    write_last_line(pod, f"last line of {name}")

    flushed = pod.delete()

    assert flushed.returncode == 0, flushed.stderr
    sent = network.receiver.find(lambda record: record.resource.get("k8s.pod.name") == name)
    assert f"last line of {name}" in [record.body for record in sent]
    assert "ray.node_stopped" in [record.event for record in sent]
    assert any("SIGTERM" in record.body for record in sent)
