"""TLS, headers, proxies, the console, and the replies that only HTTP has."""

import json
import subprocess
import sys
from base64 import b64encode
from email.utils import formatdate

import pytest

from raylog_otel.export import settings
from raylog_otel.export.connection import Connection
from raylog_otel.export.reply import Verdict
from tests.support.proxy import proxy_to
from tests.support.receiver import LOGIN_PAGE, Certificates, Receiver, Reply
from tests.support.sending import Sending, lines
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_retries")

KEY = "sk-9fQ2/xT7+mmA1zz"
JSON, HTML = {"Content-Type": "application/json"}, {"Content-Type": "text/html"}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


def post(environ):
    connection = Connection(settings.load(environ))
    try:
        return connection.post(bytes)
    finally:
        connection.close()


def test_a_private_ca_and_a_client_certificate_are_used(protocol, tls):
    with Receiver(protocol, tls=tls, mutual=True) as backend, Sending(backend.environ) as sender:
        sender.put(lines(3))
        sender.finish()
        assert backend.bodies() == lines(3)
        anonymous = {name: value for name, value in backend.environ.items() if "CLIENT" not in name}
        assert post(anonymous).verdict is not Verdict.ACCEPTED


def test_a_certificate_for_another_name_is_refused(protocol, tmp_path):
    with Receiver(protocol, tls=Certificates(tmp_path, "other.test")) as backend:
        assert post(backend.environ).verdict is not Verdict.ACCEPTED
        assert backend.requests == []


def test_an_unknown_ca_is_named_and_a_renewed_file_is_read_again(protocol, tls, tmp_path):
    trusted = Certificates(tmp_path).ca
    with (
        Receiver(protocol, tls=tls) as backend,
        Sending(backend.environ | {"OTEL_EXPORTER_OTLP_LOGS_CERTIFICATE": str(trusted)}) as sender,
    ):
        sender.put(lines(3))
        assert "OTEL_EXPORTER_OTLP_CERTIFICATE" in sender.held()
        trusted.write_bytes(tls.ca.read_bytes())
        assert sender.finish() == (3, 0)


def test_the_other_protocols_port_is_pointed_out(backend):
    other, port = ("grpc", "4317") if backend.protocol == "http" else ("http/protobuf", "4318")
    assert port in post(backend.environ | {"OTEL_EXPORTER_OTLP_PROTOCOL": other}).advice


def test_nothing_is_sent_while_the_headers_file_is_being_rewritten(backend, tmp_path):
    (file := tmp_path / "headers").write_text("X-Tenant: a")
    with Sending(backend.environ | {"RAYLOG_OTEL_HEADERS_FILE": str(file)}) as sender:
        file.write_text("")
        sender.put(lines(1))
        assert "RAYLOG_OTEL_HEADERS_FILE" in sender.held()
        file.write_text("X-Tenant: b")
        sender.finish()
    assert [request.headers["x-tenant"] for request in backend.requests] == ["b"]


@pytest.mark.parametrize("status", [200, 400, 401])
@pytest.mark.parametrize(
    "echo", [f"Bearer {KEY}", f"'{KEY}'", KEY[:10] + "...", KEY.replace("/", "%2F"), "acme", "pa55"]
)
def test_a_secret_that_the_backend_quotes_is_hidden(backend, status, echo):
    backend.script(Reply(status, f"\x1b[2Jno such\nkey: {echo}"))
    environ = backend.environ | {
        "OTEL_EXPORTER_OTLP_LOGS_HEADERS": f"X-Key=Bearer {KEY},X-Tenant=acme",
        "OTEL_EXPORTER_OTLP_ENDPOINT": backend.endpoint.replace("//", "//me:pa55@"),
    }
    advice = post(environ).advice
    assert "no such key:" in advice
    assert "***" in advice
    assert advice.isprintable()
    assert not any(secret in advice for secret in ("9fQ2", "mmA1", "acme", "pa55"))
    headers = backend.requests[0].headers
    assert headers["x-key"] == f"Bearer {KEY}"
    assert headers["authorization"] == "Basic " + b64encode(b"me:pa55").decode()


@pytest.mark.parametrize(
    ("reply", "verdict", "rejected"),
    [
        (Reply(202), Verdict.ACCEPTED, 0),
        (Reply(204), Verdict.ACCEPTED, 0),
        (Reply(body=b"OK", headers=HTML), Verdict.ACCEPTED, 0),
        (Reply(body=b"{}", headers=JSON), Verdict.ACCEPTED, 0),
        (Reply(body=b"[]", headers=JSON), Verdict.ACCEPTED, 0),
        (Reply(message="refused <html> " + "x" * 43), Verdict.ACCEPTED, 0),
        (
            Reply(body=b'{"partialSuccess": {"rejectedLogRecords": "3"}}', headers=JSON),
            Verdict.ACCEPTED,
            3,
        ),
        (LOGIN_PAGE, Verdict.MISCONFIGURED, 0),
        (Reply(body=b"\n <HTML>Sign in"), Verdict.MISCONFIGURED, 0),
        (Reply(body=b"<p>" * 1_000_000, headers=HTML), Verdict.MISCONFIGURED, 0),
        (Reply(201), Verdict.MISCONFIGURED, 0),
        (Reply(260), Verdict.MISCONFIGURED, 0),
        (Reply(302, headers={"Location": "/login"}), Verdict.MISCONFIGURED, 0),
        (Reply(400, "http: request body too large"), Verdict.TOO_LARGE, 0),
        (Reply(422), Verdict.MISCONFIGURED, 0),
        (Reply(413, body=b"<html>nginx", headers=HTML), Verdict.TOO_LARGE, 0),
        (Reply(500, body=b"\xff\xfe"), Verdict.FAILED, 0),
    ],
)
def test_only_a_real_acknowledgement_counts_as_one(reply, verdict, rejected):
    with Receiver() as backend:
        backend.script(reply)
        answer = post(backend.environ)
    assert (answer.verdict, answer.rejected, len(backend.requests)) == (verdict, rejected, 1)


def test_retry_after_is_read_as_seconds_or_as_a_date_by_the_backends_clock(monkeypatch):
    monkeypatch.setattr("http.server.BaseHTTPRequestHandler.date_time_string", lambda _: date(0))

    def date(seconds):
        return formatdate(1_000_000_000 + seconds, usegmt=True)

    with Receiver() as backend:
        for value, seconds in [("7", 7), (date(30), 30), (date(-5), 0), ("soon", 0), ("-1", 0)]:
            backend.script(Reply(503, retry_after=value))
            assert post(backend.environ).retry_after_s == seconds


@pytest.mark.parametrize(("compression", "encoding"), [("", "gzip"), ("none", None)])
def test_gzip_is_on_unless_switched_off(compression, encoding):
    with Receiver() as backend:
        post(backend.environ | {"OTEL_EXPORTER_OTLP_COMPRESSION": compression})
    assert backend.requests[0].headers.get("content-encoding") == encoding


def test_a_connection_that_the_server_closed_while_idle_is_no_failure():
    with Receiver() as backend, Sending(backend.environ) as sender:
        sender.put(lines(1))
        sender.finish()
        backend.stop()
        backend.start()
        sender.put(lines(1, 1))
        sender.finish()
        assert (backend.bodies(), sender.health().last_error) == (lines(2), "")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_with_a_login_is_used(protocol, scheme, tls, monkeypatch):
    monkeypatch.setattr("raylog_otel.export.settings._LOOPBACK", [])
    with (
        Receiver(protocol, tls=tls if scheme == "https" else None) as backend,
        proxy_to(backend) as (port, seen),
    ):
        proxy = {f"{scheme.upper()}_PROXY": f"http://me:p%24ss@127.0.0.1:{port}"}
        assert post(backend.environ | proxy).verdict is Verdict.ACCEPTED
    assert f"127.0.0.1:{backend.port}" in seen[0].splitlines()[0]
    assert b64encode(b"me:p$ss").decode() in seen[0]


def test_the_console_gets_one_json_object_a_line(capfd):
    with Sending({"OTEL_LOGS_EXPORTER": "console"}) as sender:
        sender.put(["two\nlines \x1b[31m", *lines(9000)])
        assert sender.finish() == (9001, 0)
    first, *others = map(json.loads, capfd.readouterr().out.splitlines())
    assert first == {
        "time": "1970-01-01T00:00:00.000000001Z",
        "body": "two\nlines \x1b[31m",
        "attributes": {"log.file.record_offset": 0},
        "resource": {"node_id": "n"},
    }
    assert [line["body"] for line in others] == lines(9000)


def test_a_process_exits_with_a_request_hanging_and_loads_grpc_only_for_grpc(backend, pytestconfig):
    backend.script(Reply(hang=True))
    code = (
        "import os, sys; from tests.support.sending import Sending\n"
        "with Sending(os.environ) as sender: sender.put(['x']); input()\n"
        "print('grpc' in sys.modules)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code],
        env=backend.environ | {"OTEL_EXPORTER_OTLP_TIMEOUT": "0"},
        cwd=pytestconfig.rootpath,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        until(lambda: backend.requests)
        output, _ = child.communicate("\n", timeout=60)
    assert (child.returncode, output) == (0, f"{backend.protocol == 'grpc'}\n")
