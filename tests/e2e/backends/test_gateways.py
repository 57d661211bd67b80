"""The real emitter, through each config in the real Collector, to a stand-in for its backend."""

import json
import subprocess

import pytest
import yaml

from tests.e2e.backends.node import JOB_ID, NODE_ID, WORKER_ID, Node
from tests.e2e.backends.stand_ins import STAND_INS, CloudLogging, Datadog, Loki
from tests.support.components import CONFIGS, Collector, built
from tests.support.receiver import Reply
from tests.support.waiting import until

PROTOCOLS = ["http", "grpc"]
TOKEN = {"GATEWAY_TOKEN": "s3cret"}
BEARER = {"OTEL_EXPORTER_OTLP_LOGS_HEADERS": "Authorization=Bearer%20s3cret"}


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.fixture(scope="module", params=STAND_INS)
def running(request, tmp_path_factory):
    backend = STAND_INS[request.param]()
    with backend.gateway(tmp_path_factory.mktemp("gateway")) as gateway:
        yield backend, gateway


@pytest.fixture
def route(running):
    backend, _ = running
    backend.records.clear()
    backend.requests.clear()
    backend.fault = lambda request: None
    return running


def refusals(backend):
    return [request.reply.status for request in backend.requests if request.reply.status >= 300]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_largest_records_and_requests_fit_and_keep_their_tags(route, node, protocol):
    backend, gateway = route
    lines = node.print_numbered(9000)
    reserved = dict.fromkeys(("status", "host", "source", "job_id", "k" * 80), "a user's")
    wide = {"message": "wide", **reserved, **{f"key{n}": "v" * 400 for n in range(300)}}
    node.print(["é" * 300_000, json.dumps(wide)])
    node.ship(gateway.environ(protocol))

    assert refusals(backend) == []
    assert sorted(backend.bodies("line ")) == sorted(lines)
    assert "".join(backend.bodies("é")) == "é" * 300_000
    assert backend.find(lambda record: record.attributes.get("fields.status") == "a user's")
    tags = {"node_id": NODE_ID, "job_id": JOB_ID, "tpu_worker_id": "3", "worker_id": WORKER_ID}
    for record in backend.find(lambda record: record.attributes["log_source"] == "worker"):
        assert backend.searchable(record).items() >= tags.items()


def test_cloud_logging_does_not_get_a_records_tags_twice(tmp_path, node):
    backend = CloudLogging()
    node.print(["line"])
    with backend.gateway(tmp_path) as gateway:
        node.ship(gateway.environ())
    (record,) = backend.find(lambda record: record.body == "line")
    assert record.attributes.keys() >= {"job_id", "node_id", "service.name"}
    assert set(record.resource) == {"service.name", "service.instance.id", "gcp.project_id"}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_is_lost_while_the_backend_refuses_the_key(route, node, protocol):
    backend, gateway = route
    lines = node.print_numbered(100)
    backend.fault = lambda request: Reply(401)
    with node.shipping(gateway.environ(protocol)):
        until(lambda: len(refusals(backend)) >= 2)
        backend.fault = lambda request: None
    assert sorted(backend.bodies("line ")) == sorted(lines)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_is_lost_when_the_backend_refuses_the_size(tmp_path, node, protocol):
    backend = Loki()
    backend.request_bytes = 150_000
    lines = node.print_numbered(1000)
    with backend.gateway(tmp_path) as gateway:
        node.ship(gateway.environ(protocol))
    assert set(refusals(backend)) == {413}
    assert sorted(backend.bodies("line ")) == sorted(lines)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_is_lost_when_the_gateway_is_killed_in_mid_stream(tmp_path, node, protocol):
    backend = Loki()
    lines = node.print_numbered(20_000)
    backend.fault = lambda request: Reply(hang=True) if len(backend.records) > 5000 else None
    with backend.gateway(tmp_path) as gateway, node.shipping(gateway.environ(protocol)):
        until(lambda: any(request.reply.hang for request in list(backend.requests)))
        gateway.kill()
        assert len(backend.records) < len(lines)
        backend.fault = lambda request: None
        gateway.start()
    assert set(backend.bodies("line ")) == set(lines)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_gateway_that_requires_a_token_takes_records_only_with_it(tmp_path, node, protocol):
    backend = CloudLogging()  # It has an extension of its own, which the option must keep.
    lines = node.print_numbered(3)
    headers = tmp_path / "headers"
    headers.write_text("Authorization=Bearer%20wrong")
    with backend.gateway(tmp_path, "require-token", env=TOKEN) as gateway:
        environ = {**gateway.environ(protocol), "RAYLOG_OTEL_HEADERS_FILE": str(headers)}
        with node.shipping(environ):
            until(lambda: "refused the key" in (tmp_path / "emitter.log").read_text())
            assert backend.requests == []
            headers.write_text("Authorization=Bearer%20s3cret")
    assert backend.bodies("line ") == lines


def test_a_gateway_that_requires_a_token_does_not_start_without_one(tmp_path):
    with (
        pytest.raises(AssertionError, match="no bearer token"),
        Loki().gateway(tmp_path, "require-token"),
    ):
        pass


def disk_queue(backend, folder):
    env = {"GATEWAY_QUEUE_DIR": str(folder / "queue"), **TOKEN}
    return backend.gateway(folder, "disk-queue", "require-token", env=env)


def test_the_disk_queue_outlives_the_node_an_outage_and_a_kill(tmp_path, node):
    backend = Loki()
    lines = node.print_numbered(1000)
    backend.fault = lambda request: Reply(503)
    with disk_queue(backend, tmp_path) as gateway:
        node.ship({**gateway.environ(), **BEARER})
        gateway.kill()
        backend.fault = lambda request: None
        gateway.start()
        until(lambda: set(backend.bodies("line ")) == set(lines))


def test_the_disk_queue_drops_what_gets_a_401_as_its_file_warns(tmp_path, node):
    backend = Loki()
    node.print_numbered(10)
    backend.fault = lambda request: Reply(401)
    with disk_queue(backend, tmp_path) as gateway:
        node.ship({**gateway.environ(), **BEARER})
        until(lambda: "Dropping data" in gateway.output, what=lambda: gateway.output)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_printing_gateway_shows_every_line_with_its_tags(tmp_path, node, protocol):
    lines = node.print_numbered(20)
    with Collector(tmp_path, "print.yaml") as gateway:
        node.ship(gateway.environ(protocol))
    assert all(f"Body: Str({line})" in gateway.output for line in lines)
    assert f"job_id: Str({JOB_ID})" in gateway.output


@pytest.mark.parametrize(
    ("backend", "env", "endpoint"),
    [
        (Datadog, {}, "https://otlp.datadoghq.com"),
        (Datadog, {"DD_SITE": "datadoghq.eu"}, "https://otlp.datadoghq.eu"),
        (CloudLogging, {"GOOGLE_CLOUD_PROJECT": "p"}, "https://telemetry.googleapis.com"),
    ],
)
def test_the_endpoints_that_the_stand_ins_replace_are_the_documented_ones(backend, env, endpoint):
    config = CONFIGS / backend.name / "collector.yaml"
    command = [built("bin/otelcol"), "print-config", f"--config={config}"]  # It starts nothing.
    resolved = yaml.safe_load(subprocess.check_output(command, env=env))
    assert resolved["exporters"]["otlp_http"]["endpoint"] == endpoint


def test_no_id_of_a_job_or_worker_is_made_a_loki_label():
    limits = yaml.safe_load((CONFIGS / "loki" / "limits.yaml").read_text())["limits_config"]
    rules = limits["otlp_config"]["resource_attributes"]["attributes_config"]
    assert [name for rule in rules for name in rule["attributes"]] == ["service.instance.id"]
