"""One bad day of a real Ray cluster, as a real VictoriaLogs recorded it."""

import time
from dataclasses import dataclass

import pytest

from tests.e2e.backends import failed_install, failed_jobs, kubernetes
from tests.e2e.backends.node import Node
from tests.support.cluster import Cluster
from tests.support.components import Collector, VictoriaLogs
from tests.support.receiver import Receiver, Reply
from tests.support.waiting import until

RAY_SETTINGS = {
    "RAY_CLUSTER_NAME": "train",
    # These only save time: one try for an install, no idle workers, and a quick verdict of death.
    "RUNTIME_ENV_RETRY_TIMES": "1",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_health_check_period_ms": "500",
}
TASK = """
    import os, signal, time, ray
    @ray.remote(resources={{"{node}": 1}}, num_cpus=0, max_retries={retries})
    def work():
        {line}
    ray.get(work.remote())
"""
GPU_ERROR = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
TPU_ERROR = "slice_builder.cc:88] Detected failure SLICE_FAILURE_CHIP_DRIVER_ERROR"


@dataclass(frozen=True)
class Incident:
    """Each job and node is named after what happens to it."""

    store: VictoriaLogs
    nodes: dict
    job_ids: dict  # A slow node may send a line before it has learnt the submission.
    rows: list  # All that the store holds.
    healthy_rows: list  # What it held before anything went wrong.


@pytest.fixture(scope="session")
def incident(newest_ray, tmp_path_factory):
    folder = tmp_path_factory.mktemp("incident")
    with VictoriaLogs(folder) as store:
        env = {"VICTORIALOGS_URL": store.url}
        with Collector(folder, "victorialogs/collector.yaml", env=env) as gateway:
            with Cluster(newest_ray, folder, gateway, RAY_SETTINGS) as cluster:
                healthy_rows = _run_well(cluster, store)
                job_ids = _run_badly(cluster, store)
            _play_kubernetes(folder / "kubernetes", gateway, store)
        _lose_a_line(folder / "lossy", store)
        failed_jobs.play_long_wait(folder / "waiting", store)
        yield Incident(store, cluster.nodes, job_ids, store.query("*"), healthy_rows)


def _run_well(cluster, store):
    cluster.add_wheel("good")
    cluster.start_head()
    cluster.start_worker(name="scaled-down")
    tpu = {"TPU_WORKER_ID": "0", "TPU_NAME": "slice-a"}
    cluster.start_worker(name="killed", env={**tpu, "RAY_memory_usage_threshold": "0"})
    cluster.add_node("direct").pod.forward(store.port)
    cluster.nodes["direct"].start(env=store.environ)

    for name in ("healthy", "healthy-again"):
        options = {"on": "scaled-down", "submission_id": name, "runtime_env": {"pip": ["good"]}}
        assert cluster.run("import good", **options).status == "SUCCEEDED"
    _await_events(store, "ray.job_finished", count=2)
    _await_events(store, "ray.runtime_env_ready", count=2)
    return store.query("*")


def _run_badly(cluster, store):
    def submit(name, node, line, retries=0):
        cluster.submit(TASK.format(node=node, line=line, retries=retries), submission_id=name)

    leaving = [cluster.nodes["scaled-down"], cluster.nodes["direct"]]
    installs = [failed_install.submit(cluster, node) for node in leaving]
    submit("crash-loop", "head", "os.kill(os.getpid(), signal.SIGKILL)", retries=2)
    cluster.submit(f"print({GPU_ERROR!r})", submission_id="gpu")
    submit("oom", "killed", "time.sleep(600)")
    stillborn = cluster.start_worker("--object-store-memory=1", name="stillborn", wait=False)
    killed = cluster.nodes["killed"]
    killed.tpu_dir.mkdir()
    name = time.strftime("tpu_driver.killed.root.log.INFO.%Y%m%d-%H%M%S.99999")
    (killed.tpu_dir / name).write_text(time.strftime(f"E%m%d %H:%M:%S.000000 99999 {TPU_ERROR}\n"))

    failed_jobs.submit_sweep(cluster)
    for submission_id, node in zip(installs, leaving, strict=True):
        failed_install.remove_node_after(cluster, submission_id, node)
    stillborn.container.wait()
    _await_events(store, "ray.oom_kill", "ray.tpu_error", "ray.gpu_error")
    _await_events(store, "ray.worker_crash", count=3)
    for emitter in killed.emitters:
        emitter.suspend()  # Else it may see process 1 die, and say so, before it dies too.
    killed.container.kill()
    _await_events(store, "ray.node_dead")
    job_ids = {name: cluster.wait(name).job_id for name in ("oom", "crash-loop")}
    _await_events(store, "ray.job_failed", count=4 + len(failed_jobs.SWEEP))
    cluster.head.container.terminate()
    return job_ids


def _play_kubernetes(folder, gateway, store):
    folder.mkdir()
    # What KubeRay's worker shows while it has no Serve replica, and when it is scaled down.
    idle = kubernetes.event("idle-worker-aaaaa", "Warning", "Unhealthy", "Readiness probe failed")
    gone = kubernetes.pod(
        "idle-worker-aaaaa", kubernetes.ended("Error", 1), deletionTimestamp="now"
    )
    with kubernetes.watched_cluster(folder, gateway.url) as api:
        api.change("events", idle)
        api.change("pods", gone)
        api.change("pods", kubernetes.pod("full-worker-bbbbb", kubernetes.ended("OOMKilled", 137)))
        _await_events(store, "k8s.pod_event")
        _await_events(store, "k8s.container_exit", count=2)


def _lose_a_line(folder, store):
    node = Node(folder)
    node.print(["refused"])
    with Receiver() as backend:
        backend.policy = lambda request: Reply(rejects=lambda record: record.body == "refused")
        node.ship({**backend.environ, "OTEL_RESOURCE_ATTRIBUTES": "host.name=lossy"}, exit_code=1)
    (lost,) = backend.events("raylog_otel.data_lost")
    store.insert([{"_msg": lost.body, **lost.resource, **lost.attributes}])


def _await_events(store, *names, count=1):
    for name in names:
        query = f'event.name:="{name}"'
        until(lambda query=query: len(store.query(query)) >= count, 120, f"{count} of {name}")
