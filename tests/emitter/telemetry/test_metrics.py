"""A real emitter's metrics, which must never cost a log line."""

import socket

import pytest

from tests.support.by_hand import NODE_ID
from tests.support.receiver import Receiver
from tests.support.waiting import until

# The specification takes a filter's name in any case, and the SDK raises on this one.
OFTEN = {"OTEL_METRIC_EXPORT_INTERVAL": "100", "OTEL_METRICS_EXEMPLAR_FILTER": "ALWAYS_ON"}


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_figures_arrive_as_metrics(node, protocol):
    with Receiver(protocol) as backend:
        node.write(100)
        key = {"OTEL_EXPORTER_OTLP_LOGS_HEADERS": "x-key=k"}
        node.start(backend.environ | OFTEN | key, "--drop-pattern", "line 1[0-9]")
        node.flush()
        status = node.status()
        [reason] = status["dropped_by_reason"]
        expected = {
            ("raylog_otel.records.sent",): status["sent"],
            ("raylog_otel.records.dropped", reason): 10,
            ("raylog_otel.records.rejected",): 0,
            ("raylog_otel.events", "raylog_otel.heartbeat"): 1,
            ("raylog_otel.backlog",): 0,
            ("raylog_otel.lost",): 0,
            ("raylog_otel.stuck",): 0,
        }
        until(lambda: expected.items() <= backend.metrics.items(), what=lambda: backend.metrics)
        assert backend.metrics_resource["node_id"] == NODE_ID
        assert backend.metric_requests[0].headers["x-key"] == "k"


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_backend_that_takes_only_logs_is_offered_metrics_once(node, protocol):
    with Receiver(protocol, metrics=False) as backend:
        node.start(backend.environ | {"OTEL_METRIC_EXPORT_INTERVAL": "10"})
        until(lambda: "metrics are not taken" in node.output.read_text())
        node.write(10)
        node.flush()
        node.process.terminate()
        assert node.process.wait(60) == 0
        assert len(backend.metric_requests) == 1


def test_a_metrics_backend_that_hangs_holds_up_neither_logs_nor_the_exit(node, backend):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        metrics = {
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_METRICS_TIMEOUT": "0",
        }
        node.start(backend.environ | OFTEN | metrics)
        with silent.accept()[0]:
            node.write(10)
            node.process.terminate()
            assert node.process.wait(60) == 0
    assert backend.bodies("line ") == node.written


def test_a_malformed_metrics_header_costs_only_the_metrics_and_is_not_shown(node, backend):
    node.write(10)
    node.start(backend.environ | OFTEN | {"OTEL_EXPORTER_OTLP_METRICS_HEADERS": "Bearer hunter2"})
    node.flush()
    assert backend.bodies("line ") == node.written
    assert "OTEL_EXPORTER_OTLP_METRICS_HEADERS" in node.output.read_text()
    assert "hunter2" not in node.output.read_text()
