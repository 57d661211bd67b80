"""A head and a worker node that share neither files nor loopback, each as process 1 of a pod.

The tests run in order on one cluster, and the last ones end it.
"""

import pytest

from tests.support.cluster import METRICS_PORT, PATIENCE_S, Cluster
from tests.support.receiver import Receiver
from tests.support.waiting import until

POD = {
    "RAY_CLUSTER_NAME": "pets",
    "RAY_CLUSTER_NAMESPACE": "ml",
    "RAY_NODE_TYPE_NAME": "tpu-group",
    "RAY_CLOUD_INSTANCE_ID": "pets-worker-x1",
    "TPU_WORKER_ID": "0",
    "TPU_NAME": "slice-a",
    "TPU_TOPOLOGY": "4x4",
    "TPU_ACCELERATOR_TYPE": "v6e-16",
}

JOB = """
    import os, pathlib, time, ray

    @ray.remote(resources={"worker": 1})
    def task():
        import greeting
        print(greeting.TEXT)
        folder = pathlib.Path(os.environ["TPU_LOG_DIR"])
        folder.mkdir()
        name = f"tpu_driver.worker.root.log.INFO.{time.strftime('%Y%m%d-%H%M%S')}.{os.getpid()}"
        stamp = time.strftime("%m%d %H:%M:%S")
        (folder / name).write_text(f"I{stamp}.000001       1 init.cc:1] hello from the chip\\n")

    ray.init()
    print("hello from the driver")
    ray.get(task.options(runtime_env={"pip": ["greeting"]}).remote())
"""

# Ray's log monitor lets go of a dead worker's files only when it has this many open.
DELETING = {"RAYLOG_OTEL_DELETE_AFTER": "1s", "RAY_LOG_MONITOR_MAX_OPEN_FILES": "1"}
ONE_ENDS_AND_ONE_STAYS = """
    import os, pathlib, time, ray

    @ray.remote(resources={{"worker": 1}}, num_cpus=0)
    class Talker:
        def say(self, text):
            print(text, os.getpid())

    ray.init()
    ends, stays = Talker.remote(), Talker.remote()
    ray.get([ends.say.remote("ends"), stays.say.remote("stays")])
    del ends
    while not pathlib.Path("{go_on}").exists():
        time.sleep(0.1)
    ray.get(stays.say.remote("afterwards"))
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def cluster(ray, tmp_path_factory):
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20s3cret"}
    folder = tmp_path_factory.mktemp("pods")
    with Receiver() as receiver, Cluster(ray, folder, receiver, env) as cluster:
        cluster.start_head("--num-cpus=0")
        cluster.start_worker("--num-cpus=1", env=POD | DELETING)
        yield cluster


@pytest.fixture(scope="module")
def job(cluster):
    cluster.add_wheel("greeting", "TEXT = 'hello from the task'")
    job = cluster.run(JOB)
    assert job.status == "SUCCEEDED", job.message
    return job


def node_events(cluster, node_id):
    records = cluster.receiver.find(lambda record: record.resource.get("node_id") == node_id)
    return [record.event for record in records if record.event.startswith("ray.node_s")]


@pytest.mark.parametrize(
    ("source", "text", "node"),
    [
        ("driver", "hello from the driver", "head"),
        ("worker", "hello from the task", "worker"),
        ("runtime_env", "Successfully installed greeting", "worker"),
        ("tpu", "hello from the chip", "worker"),
    ],
)
def test_each_of_a_jobs_logs_arrives_once_with_its_tags(cluster, job, source, text, node):
    (record,) = cluster.receiver.wait_for(lambda record: text in record.body)
    assert record.attributes["log_source"] == source
    assert record.resource["job_id"] == job.job_id
    assert record.resource["submission_id"] == job.submission_id
    assert record.resource["node_id"] == cluster.nodes[node].node_id
    assert record.resource.get("tpu_worker_id") == {"worker": "0", "head": None}[node]


def test_system_logs_carry_all_that_is_known_of_their_node(cluster):
    worker = cluster.worker
    greetings = cluster.receiver.wait_for(lambda record: "Raylet of id" in record.body, 2)
    resources = {record.resource["host.name"]: record.resource for record in greetings}
    assert resources["head"]["ray.node.role"] == "head"
    assert resources["worker"] == {
        "service.name": "ray",
        "service.instance.id": worker.node_id,
        "node_id": worker.node_id,
        "host.name": "worker",
        "k8s.namespace.name": "ml",
        "k8s.pod.name": "pets-worker-x1",
        "ray.cluster.name": "pets",
        "ray.node.group": "tpu-group",
        "ray.node.role": "worker",
        "ray.session": worker.session_dir.name,
        "tpu_worker_id": "0",
        "tpu.slice": "slice-a",
        "tpu.topology": "4x4",
        "tpu.accelerator_type": "v6e-16",
    }


def test_each_node_has_one_emitter_which_announces_it(cluster):
    starts = cluster.receiver.wait_for(lambda record: record.event == "ray.node_starting", 2)
    assert [record.resource["ray.node.role"] for record in starts] == ["head", "worker"]
    for node in cluster.nodes.values():
        assert until(lambda node=node: node_events(cluster, node.node_id)) == ["ray.node_started"]
        assert len(node.emitters) == 1
    assert not cluster.head.tpu_dir.exists()


def test_the_general_header_reaches_the_backend_and_rays_metrics_still_work(cluster, job):
    url = f"http://{cluster.head.pod.address}:{METRICS_PORT}/metrics"
    until(lambda: b'Component="raylet"' in cluster.fetch(url))
    assert {request.headers["authorization"] for request in cluster.receiver.requests} == {
        "Bearer s3cret"
    }
    assert "s3cret" not in cluster.head.container.stderr + cluster.head.container.stdout


def test_delete_after_takes_only_dead_workers_files_and_ray_goes_on(cluster, job):
    logs, go_on = cluster.worker.logs, cluster.folder / "go-on"
    name = cluster.submit(ONE_ENDS_AND_ONE_STAYS.format(go_on=go_on), on="worker")

    def printed(word):
        (record,) = cluster.receiver.wait_for(lambda record: record.body.startswith(f"{word} "))
        assert record.resource["submission_id"] == name
        return record.attributes["log.file.name"].split("-")[1]

    def files_of(worker_id):
        return sorted(path.suffix for path in logs.rglob(f"*worker-{worker_id}*"))

    def job_logs():
        return cluster.api(f"/api/jobs/{name}/logs")["logs"]

    ended, staying = printed("ends"), printed("stays")
    others = {path for path in logs.rglob("*.*") if "worker-" not in path.name}
    until(lambda: not files_of(ended), PATIENCE_S, lambda: files_of(ended))
    go_on.touch()

    assert printed("afterwards") == staying
    assert files_of(staying) == [".err", ".log", ".out"]
    assert all(path.exists() for path in others)
    until(lambda: "afterwards" in job_logs(), PATIENCE_S, job_logs)  # By way of the log monitor.
    assert "Traceback" not in (logs / "log_monitor.log").read_text()
    assert not cluster.receiver.events("raylog_otel.data_lost")
    cluster.api(f"/api/jobs/{name}/stop", {"now": True})


def reason_for_stop(cluster, node):
    stops = cluster.receiver.events("ray.node_stopped")
    (stop,) = (each for each in stops if each.resource["node_id"] == node.node_id)
    return stop.attributes.get("reason")


def test_a_pod_whose_raylet_is_killed_sends_its_last_lines_before_it_exits(cluster, job):
    worker = cluster.worker
    (worker.logs / "log_monitor.err").write_text("cut off in mid-")
    worker.raylet.kill()
    assert worker.container.wait() == 1
    assert cluster.receiver.bodies("cut off in mid-")
    assert node_events(cluster, worker.node_id) == ["ray.node_started", "ray.node_stopped"]
    assert reason_for_stop(cluster, worker) == "its raylet was killed or crashed"
    if (worker.logs / "ray_process_exit.log").exists():  # Not in the oldest Ray.
        causes = cluster.receiver.find(
            lambda record: record.attributes.get("log.file.name") == "ray_process_exit.log"
        )
        assert any("raylet" in record.body for record in causes)


def test_a_restarted_container_ships_what_was_left_once_under_the_earlier_node(cluster):
    worker = cluster.worker
    worker.container.kill()
    earlier_id, sent = worker.node_id, len(cluster.receiver.records)
    with (worker.logs / "raylet.err").open("a") as file:
        file.write("left unsent\n")
    worker.start("--num-cpus=0", env=POD)
    assert worker.container.run("raylog-otel", "flush", "--timeout=60").returncode == 0

    (left,) = cluster.receiver.find(lambda record: "left unsent" in record.body)
    assert left.resource["node_id"] == earlier_id != worker.node_id
    later = cluster.receiver.records[sent:]
    assert not [record for record in later if record.body.startswith("hello from")]
    greetings = [record for record in later if "Raylet of id" in record.body]
    assert [record.resource["node_id"] for record in greetings] == [worker.node_id]


def test_the_gcs_gives_the_host_name_of_the_killed_node(cluster):
    (dead,) = cluster.receiver.wait_for(lambda record: record.event == "ray.node_dead")
    assert dead.attributes["dead_node_host"] == "worker"


def test_a_pod_that_gets_sigterm_sends_its_last_lines_and_keeps_rays_exit_code(cluster):
    head = cluster.head
    (head.logs / "log_monitor.err").write_text("terminated in mid-")
    assert head.container.terminate() == 1
    assert cluster.receiver.bodies("terminated in mid-")
    assert node_events(cluster, head.node_id) == ["ray.node_started", "ray.node_stopped"]
    assert reason_for_stop(cluster, head) is None
