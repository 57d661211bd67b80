"""Each way to run the emitter, in an environment that was made for a program's own SDK."""

import json

import pytest

from tests.support.commands import raylog_otel
from tests.support.pretend_ray import make_session
from tests.support.receiver import Receiver

WARNED_OF = {
    "OTEL_LOGS_EXPORTER": "otlp,console",
    "OTEL_EXPORTER_OTLP_LOGS_PROTOCOL": "http/json",
    "OTEL_EXPORTER_OTLP_COMPRESSION": "zstd",
    "OTEL_EXPORTER_OTLP_TIMEOUT": "10",
    "OTEL_SDK_DISABLED": "true",
    "OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "gcp_http_credentials",
}
ENVIRON = WARNED_OF | {"OTEL_METRICS_EXEMPLAR_FILTER": "ALWAYS_ON", "OTEL_PROPAGATORS": "xray"}


def named(lines):
    return sorted(next(word for word in line.split() if "OTEL_" in word) for line in lines)


def test_the_hook_warns_once_of_each_and_ships(host, receiver):
    assert named(host.start(env=ENVIRON).splitlines()) == sorted(WARNED_OF)
    receiver.wait_for(lambda record: record.event == "ray.node_started")


def test_run_warns_once_of_each_and_ships(receiver, tmp_path):
    session_dir = make_session(tmp_path, "copy")
    (session_dir / "logs" / "monitor.log").write_text("line 1\n")

    result = raylog_otel(
        "run", "--once", "--session-dir", session_dir, env=receiver.environ | ENVIRON
    )

    assert receiver.bodies("line") == ["line 1"]
    assert named(each for each in result.stderr.splitlines() if "warning" in each) == sorted(
        WARNED_OF
    )


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_doctor_notes_each_and_passes_the_backend(protocol, tmp_path):
    warned_of = {k: v for k, v in WARNED_OF.items() if protocol == "http" or "PROTOCOL" not in k}
    with Receiver(protocol) as receiver:
        env = {**warned_of, **receiver.environ, "RAY_TMPDIR": str(tmp_path)}
        checks = json.loads(raylog_otel("doctor", "--json", env=env).stdout)["checks"]

    assert named(c["detail"] for c in checks if c["check"] == "settings") == sorted(warned_of)
    assert [each["status"] for each in checks if each["check"] == "backend"] == ["ok"]
    assert len(receiver.records) == 2
