"""Plays what happens to pods to the real Collector, which runs kubernetes-events.yaml."""

from contextlib import contextmanager
from datetime import datetime, timedelta, timezone

from tests.support.components import Collector
from tests.support.kubernetes_api import KubernetesApi
from tests.support.waiting import until

SECRET = "a-token-in-the-pods-variables"


@contextmanager
def watched_cluster(folder, gateway_url, **env):
    with KubernetesApi(folder) as api:
        env = {"GATEWAY_URL": gateway_url, "KUBECONFIG": str(api.kubeconfig), **env}
        changes = {f"receivers::k8s_objects/{r}::auth_type": "kubeConfig" for r in api.changes}
        # Records then arrive in order, and an outage is short.
        changes["exporters::otlp_http::sending_queue::num_consumers"] = 1
        changes["exporters::otlp_http::retry_on_failure::initial_interval"] = "100ms"
        with Collector(folder, "kubernetes-events.yaml", env=env, changes=changes) as collector:
            until(lambda: len(api.watches) == 2, what=lambda: collector.output)
            yield api


def event(pod_name, kind, reason, message):
    return {
        "metadata": {"name": f"{pod_name}.17f0c2", "namespace": "ml"},
        "involvedObject": {"kind": "Pod", "name": pod_name, "namespace": "ml"},
        "type": kind,
        "reason": reason,
        "message": message,
    }


def ended(reason, code, minutes_ago=2):
    time = datetime.now(timezone.utc) - timedelta(minutes=minutes_ago)
    return {"terminated": {"reason": reason, "exitCode": code, "finishedAt": f"{time:%FT%TZ}"}}


def pod(name, state=None, last_state=None, sidecar=None, **metadata):
    running = {"running": {}}
    labels = {"ray.io/cluster": "train", "ray.io/is-ray-node": "yes"}
    ray = {"name": "ray-worker", "env": [{"name": "HF_TOKEN", "value": SECRET}]}
    statuses = [
        {"name": "a-sidecar", "state": sidecar or running, "lastState": {}},
        {"name": "ray-worker", "state": state or running, "lastState": last_state or {}},
    ]
    return {
        "metadata": {"name": name, "namespace": "ml", "labels": labels, **metadata},
        "spec": {"containers": [ray, {"name": "a-sidecar"}]},
        "status": {"containerStatuses": statuses},
    }
