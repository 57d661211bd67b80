"""A setting that an OpenTelemetry SDK takes never stops the shipping."""

import shutil
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from raylog_otel.export.connection import Connection
from raylog_otel.export.reply import Verdict
from raylog_otel.export.settings import load, load_metrics
from tests.export.test_settings import otlp
from tests.support.receiver import Certificates, Receiver

LOGS_EXPORTER = "OTEL_LOGS_EXPORTER"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        (LOGS_EXPORTER, "otlp,console", {"exporter": "otlp"}),
        (LOGS_EXPORTER, "Console, OTLP", {"exporter": "otlp"}),
        (LOGS_EXPORTER, "none,otlp", {"exporter": "otlp"}),
        (LOGS_EXPORTER, "console,gcp_logging", {"exporter": "console"}),
        (LOGS_EXPORTER, "otlp/stdout", {"exporter": "otlp"}),
        (LOGS_EXPORTER, "logging", {"exporter": "otlp"}),
        ("PROTOCOL", "http/json", {"endpoint": "http://c/v1/logs"}),
        ("LOGS_PROTOCOL", "http", {"protocol": "http/protobuf"}),
        ("COMPRESSION", "deflate", {"gzip": True}),
        ("LOGS_COMPRESSION", "zstd", {"gzip": True}),
        ("TIMEOUT", "10", {"timeout_s": 10}),
        ("TIMEOUT", "2.5", {"timeout_s": 2.5}),
        ("LOGS_TIMEOUT", "300", {"timeout_s": 300}),
        ("TIMEOUT", "30s", {"timeout_s": 10}),
        ("TIMEOUT", "-1", {"timeout_s": 10}),
        ("TIMEOUT", "nan", {"timeout_s": 10}),
        ("LOGS_HEADERS", "a=,b=1,hunter2==", {"headers": {"b": "1"}}),
        ("ENDPOINT", "http://c:4317", {"or_grpc": True, "endpoint": "http://c:4317/v1/logs"}),
        ("ENDPOINT", "c:4317", {"protocol": "grpc", "endpoint": "https://c:4317"}),
        ("ENDPOINT", "c:443", {"protocol": "grpc", "endpoint": "https://c:443"}),
        ("OTEL_SDK_DISABLED", "TRUE", {"exporter": "otlp"}),
        ("OTEL_CONFIG_FILE", "/etc/otel.yaml", {"endpoint": "http://c/v1/logs"}),
        ("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", "gcp", {"exporter": "otlp"}),
    ],
)
def test_a_value_that_is_not_taken_as_it_stands_gets_one_warning(name, value, expected):
    name = name if name.startswith("OTEL_") else f"OTEL_EXPORTER_OTLP_{name}"
    environ = otlp(ENDPOINT="http://c") | {name: value}

    settings, metrics = load(environ), load_metrics(environ)

    assert {key: getattr(settings, key) for key in expected} == expected
    (warning,) = [*settings.warnings, *(metrics.warnings if metrics else ())]
    assert warning.startswith(f"{name} ")
    assert "hunter2" not in warning


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({LOGS_EXPORTER: "otlp,otlp,"}, {"exporter": "otlp"}),
        ({LOGS_EXPORTER: "otlp_proto_grpc"}, {"endpoint": "http://localhost:4317"}),
        (
            {LOGS_EXPORTER: "otlp_proto_http", **otlp(PROTOCOL="grpc")},
            {"protocol": "http/protobuf"},
        ),
        ({LOGS_EXPORTER: "none", "OTEL_SDK_DISABLED": "true"}, {"exporter": "none"}),
        (otlp(TIMEOUT="301"), {"timeout_s": 0.301}),
        (otlp(TIMEOUT="1e4"), {"timeout_s": 10}),
        (otlp(TIMEOUT="0"), {"timeout_s": 3600}),
        (otlp(TIMEOUT="inf"), {"timeout_s": 3600}),
        (otlp(ENDPOINT="http://c:4317", PROTOCOL="http/protobuf"), {"or_grpc": False}),
        (otlp(ENDPOINT="https://c:443"), {"protocol": "http/protobuf"}),
        (otlp(ENDPOINT="http://proxy/c:4317"), {"endpoint": "http://proxy/c:4317/v1/logs"}),
        (otlp(PROTOCOL="grpc", ENDPOINT="dns:///c:1"), {"endpoint": "https://c:1"}),
        (otlp(PROTOCOL="grpc", ENDPOINT="grpc://c:1", INSECURE="true"), {"endpoint": "http://c:1"}),
        (otlp(PROTOCOL="grpc", ENDPOINT="unix:///run/c"), {"endpoint": "unix:/run/c"}),
        (otlp(TRACES_PROTOCOL="http/json", TRACES_TIMEOUT="1"), {"timeout_s": 10}),
    ],
)
def test_a_value_that_is_supported_gets_no_warning(environ, expected):
    settings = load(environ)

    assert {key: getattr(settings, key) for key in expected} == expected
    assert settings.warnings == ()


def test_an_ignored_value_leaves_the_general_variable_in_force():
    general = otlp(PROTOCOL="grpc", COMPRESSION="none", TIMEOUT=5000)
    settings = load(general | otlp(LOGS_PROTOCOL="x", LOGS_COMPRESSION="x", LOGS_TIMEOUT="x"))

    assert (settings.protocol, settings.gzip, settings.timeout_s) == ("grpc", False, 5)
    assert len(settings.warnings) == 3


def test_an_unknown_value_never_turns_tls_off():
    settings = load(otlp(PROTOCOL="grpc", ENDPOINT="c:1", INSECURE="maybe"))

    assert (settings.endpoint, len(settings.warnings)) == ("https://c:1", 1)


@pytest.mark.parametrize(("value", "seconds"), [("100", 0.1), ("1500.5", 1.5005), ("1m", 60)])
def test_no_interval_turns_the_metrics_off(value, seconds):
    assert load_metrics({"OTEL_METRIC_EXPORT_INTERVAL": value}).interval_s == seconds


def delivers(environ):
    connection = Connection(load(environ))
    try:
        return connection.post(bytes).verdict is Verdict.ACCEPTED
    finally:
        connection.close()


@pytest.mark.parametrize("is_secure", [False, True])
def test_port_4317_is_reached_whichever_protocol_it_speaks(protocol, is_secure, tmp_path):
    tls = Certificates(tmp_path) if is_secure else None
    environ = otlp(ENDPOINT=f"http{'s' * is_secure}://c:4317", CERTIFICATE=tls.ca if tls else "")
    with Receiver(protocol, tls=tls) as receiver:
        for settings in (load(environ), load_metrics(environ)):
            url = settings.url._replace(netloc=f"127.0.0.1:{receiver.port}")
            with closing(Connection(replace(settings, url=url, proxy=None))) as connection:
                assert [connection.post(bytes).verdict for _ in "12"] == [Verdict.ACCEPTED] * 2
    assert (len(receiver.requests), len(receiver.metric_requests)) == (2, 2)


def test_a_header_may_have_any_token_for_a_name_and_any_text_for_a_value(receiver):
    assert delivers(receiver.environ | otlp(HEADERS="X~Team=%C3%A9quipe%20%E4%B8%80"))

    sent = {name.lower(): value for name, value in receiver.requests[0].headers.items()}
    assert sent["x~team"].encode("latin-1").decode() == "équipe 一"


def test_grpc_reaches_a_unix_socket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Receiver("grpc", host="unix", port="otlp.sock"):
        assert delivers(otlp(ENDPOINT="unix:otlp.sock", INSECURE="true"))


def test_the_client_certificates_file_may_hold_its_key(tmp_path):
    tls, both = Certificates(tmp_path), tmp_path / "both.pem"
    both.write_bytes(tls.client.read_bytes() + tls.client_key.read_bytes())
    with Receiver(tls=tls, mutual=True) as receiver:
        assert delivers(receiver.environ | otlp(CLIENT_CERTIFICATE=both, CLIENT_KEY=""))


def test_a_key_without_a_certificate_is_ignored(tmp_path):
    settings = load(otlp(CLIENT_KEY=Certificates(tmp_path).client_key))

    assert (settings.client_key, len(settings.warnings)) == (None, 1)


def test_the_trusted_cas_may_be_a_folder(tmp_path):
    tls, folder = Certificates(tmp_path), tmp_path / "cas"
    folder.mkdir()
    with Receiver(tls=tls) as receiver:
        environ = receiver.environ | otlp(CERTIFICATE=folder)
        assert not delivers(environ)
        shutil.copy(tls.ca, folder)
        subprocess.run(["openssl", "rehash", folder], check=True)
        assert delivers(environ)
