"""Runs what inject.py makes of a manifest as KubeRay would, on a Ray that lacks this package."""

import json
import shlex
import urllib.parse

import pytest

from tests.deploy import examples
from tests.deploy.hosts import PATIENCE_S, Image, output, succeed, wait_for_ray
from tests.deploy.kubernetes import GATEWAY_TOKEN, deploy, deploy_gateway, start_node, submit
from tests.support.waiting import until

SLOW_MACHINE = f"--install-timeout={PATIENCE_S}"
GROUPS = [group.get("groupName") for group in examples.groups(examples.existing())]
REPORT = """
import importlib.util, json, os
others = [name for name in ("isal", "orjson") if "raylog" in importlib.util.find_spec(name).origin]
print(json.dumps({"environ": dict(os.environ), "from_the_install": others}))
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """It has no pip, but a PYTHONPATH and a hook of its own."""
    image = Image(tmp_path_factory.mktemp("image"))
    (image.packages / "pip").unlink()
    (image.prefix / "bin" / "pip").unlink()
    (image.packages / "site_hook.py").write_text("def start(*_): print('the site hook ran')")
    image.environ["PYTHONPATH"] = "/of/the/image"
    return image


@pytest.fixture(scope="module")
def start(network, image):
    deploy_gateway(network, image)

    def start(group, source, secrets=GATEWAY_TOKEN):
        cluster = examples.inject(examples.existing(), f"--source={source}", SLOW_MACHINE)
        data = {("secret", "keys"): {}, **secrets}
        pod = start_node(network, cluster, GROUPS.index(group), group or "head", image, data)
        wait_for_ray(pod.main)
        return pod

    return start


@pytest.fixture(scope="module")
def head(start, wheel):
    return start(None, wheel)


@pytest.fixture(scope="module")
def report(head):
    printed = submit(head, "report", shlex.join(["python", "-c", REPORT]))
    (line,) = [line for line in printed.splitlines() if line.startswith('{"environ"')]
    return json.loads(line)


def of_pod(name):
    return lambda record: record.resource.get("k8s.pod.name") == name


def test_a_jobs_lines_pass_the_gateway_with_the_wired_token(network, report):
    (record,) = network.receiver.wait_for(lambda record: record.body.startswith('{"environ"'))
    assert (record.resource["submission_id"], record.resource["service.name"]) == ("report", "ray")


def test_a_job_keeps_its_packages_and_variables_and_lacks_the_token(head, report):
    environ = report["environ"]
    (added,) = [folder for folder in environ["PYTHONPATH"].split(":") if "raylog" in folder]

    assert succeed(head.main, "ls", added).split() == ["raylog_otel"]
    assert "/of/the/image" in environ["PYTHONPATH"].split(":")
    assert report["from_the_install"] == []
    assert environ["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://traces:4317"
    assert "Bearer" not in json.dumps(environ)


def test_doctor_finds_nothing_wrong_in_the_pod(head, report):
    assert "raylog-gateway:4318" in succeed(
        head.main, "/opt/raylog-otel-install/raylog-otel", "doctor"
    )


def test_ray_starts_when_the_install_fails(head, start):
    worker = start("prefix", "/tmp/no-such-1.0-py3-none-any.whl")

    assert "the install failed in pip" in worker.main.stderr
    assert worker.main.processes("raylet/raylet ")
    assert not worker.main.processes("raylog_otel")
    worker.main.kill()


def test_without_the_token_a_pods_lines_wait_until_it_has_one(network, head, start, wheel):
    worker = start("own-command", wheel, secrets={})
    assert "the site hook ran" in worker.main.stdout
    assert "start" in worker.main.init.cmdline(), "`ray start` must be the one to get SIGTERM"
    succeed(worker.main, "bash", "-c", "echo refused at first >/tmp/ray/session_latest/logs/a.log")
    until(lambda: "refused the key (401" in worker.main.stderr, what=lambda: output(worker.main))
    assert not network.receiver.find(of_pod("own-command"))

    worker.main.kill()
    worker.data |= GATEWAY_TOKEN
    worker.restart()

    network.receiver.wait_for(lambda record: record.body == "refused at first")
    worker.main.kill()


def test_a_deleted_pod_flushes_and_ray_gets_the_signal(network, head):
    flushed = head.delete()

    assert flushed.returncode == 0, flushed.stderr
    assert "ray.node_stopped" in [record.event for record in network.receiver.find(of_pod("head"))]


def test_the_quick_start_leads_to_a_searchable_job(network, image, wheel):
    found = examples.objects("quick-start.yaml")
    victorialogs = deploy(network, found, "victoria-logs", image)
    words = examples.commented_command("kuberay/quick-start.yaml", "inject/inject.py")
    flags = [word.replace("$source", str(wheel)) for word in words[1:-1] if word[0] != "<"]
    job = examples.inject(found["RayJob"], *flags, SLOW_MACHINE)
    head = start_node(network, job, 0, "hello-head", image, {}, "hello")
    wait_for_ray(head.main)

    submit(head, job["spec"]["jobId"], job["spec"]["entrypoint"])

    query = urllib.parse.urlencode({"query": 'submission_id:="hello" log_source:="worker"'})

    def stored():
        rows = victorialogs.get(9428, f"/select/logsql/query?{query}").splitlines()
        return "hello from a task" in [json.loads(row)["_msg"] for row in rows]

    until(stored, PATIENCE_S, lambda: output(head.main))
