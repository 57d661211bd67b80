from datetime import datetime

import pytest

from raylog_otel.records import ERROR, INFO, WARN
from tests.e2e.backends.kubernetes import SECRET, ended, event, pod, watched_cluster
from tests.support.receiver import Receiver, Reply

WORKER = "train-gpu-worker-x7k2p"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    with Receiver() as gateway, watched_cluster(folder, gateway.endpoint, GATEWAY_TOKEN="t") as api:
        yield api, gateway


@pytest.fixture
def shipped(cluster):
    """Plays a change, and returns the record that it causes, or None."""
    api, gateway = cluster

    def play(resource, content):
        gateway.records.clear()
        api.change(resource, content)
        last = "last-worker-00000"
        marker = pod(last, ended("Last", 0)) if resource == "pods" else event(last, "", "Last", "")
        api.change(resource, marker)
        gateway.wait_for(lambda record: record.attributes.get("reason") == "Last")
        found = gateway.find(lambda record: record.attributes.get("reason") != "Last")
        assert len(found) <= 1
        assert SECRET not in repr(found)
        return found[0] if found else None

    return play


@pytest.mark.parametrize(
    ("name", "kind", "reason", "message", "severity"),
    [
        (WORKER, "Warning", "Unhealthy", "Liveness probe failed: 100%s refused", WARN),
        ("train-head", "Warning", "Evicted", "The node was low on resource: memory.", WARN),
        ("train-head-9qz4d", "Normal", "Killing", "Stopping container ray-head", INFO),
    ],
)
def test_an_event_goes_under_its_pods_name(shipped, name, kind, reason, message, severity):
    record = shipped("events", event(name, kind, reason, message))
    assert (record.body, record.severity) == (f"{reason}: {message}", severity)
    assert record.resource == {
        "service.name": "ray",
        "k8s.namespace.name": "ml",
        "k8s.pod.name": name,
    }
    assert record.attributes == {
        "event.name": "k8s.pod_event",
        "log_source": "kubernetes",
        "reason": reason,
    }


def test_events_of_other_pods_are_left_out(shipped):
    assert shipped("events", event("celery-worker-5d8f7c9b6-x7k2p", "Warning", "X", "y")) is None


@pytest.mark.parametrize("where", ["state", "last_state"])
def test_an_oom_kill_of_the_ray_container_arrives_with_its_own_time(shipped, where):
    end = ended("OOMKilled", 137)
    record = shipped("pods", pod(WORKER, **{where: end}))
    assert record.body == "Container ray-worker ended: OOMKilled, exit code 137"
    assert (record.event, record.severity) == ("k8s.container_exit", ERROR)
    assert (record.attributes["reason"], record.attributes["process.exit.code"]) == (
        "OOMKilled",
        137,
    )
    assert (record.resource["k8s.pod.name"], record.resource["ray.cluster.name"]) == (
        WORKER,
        "train",
    )
    finished = datetime.strptime(end["terminated"]["finishedAt"], "%Y-%m-%dT%H:%M:%S%z")
    assert record.time == int(finished.timestamp()) * 10**9


def test_the_newer_of_two_exits_is_reported(shipped):
    record = shipped("pods", pod(WORKER, ended("Error", 1), ended("OOMKilled", 137, 5)))
    assert (record.attributes["reason"], record.severity) == ("Error", ERROR)


def test_the_exit_of_a_deleted_pod_is_no_error(shipped):
    deleted = pod(WORKER, ended("Error", 1), deletionTimestamp="2026-01-01T00:00:00Z")
    assert shipped("pods", deleted).severity == INFO


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(pod(WORKER), id="running"),
        pytest.param({**pod(WORKER), "status": {"phase": "Pending"}}, id="pending"),
        pytest.param(pod(WORKER, sidecar=ended("OOMKilled", 137)), id="a sidecar's exit"),
        pytest.param(pod(WORKER, last_state=ended("OOMKilled", 137, 600)), id="an old exit"),
    ],
)
def test_other_changes_of_a_pod_are_left_out(shipped, content):
    assert shipped("pods", content) is None


def test_only_rays_pods_are_watched(cluster):
    api, _ = cluster
    assert api.watches["pods"]["labelSelector"] == "ray.io/is-ray-node=yes"


def test_an_event_outlasts_a_failing_gateway_and_bears_the_token(cluster):
    api, gateway = cluster
    gateway.script(Reply(503))
    api.change("events", event(WORKER, "Warning", "Preempted", "Preempted by a pod"))
    gateway.wait_for(lambda record: record.body == "Preempted: Preempted by a pod")
    assert gateway.requests[-1].headers["authorization"] == "Bearer t"
