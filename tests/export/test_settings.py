import subprocess
import sys

import pytest

from raylog_otel.config import SettingError
from raylog_otel.export.settings import load, load_metrics, printable
from tests.support.receiver import Certificates


def otlp(**settings):
    return {f"OTEL_EXPORTER_OTLP_{name}": str(value) for name, value in settings.items()}


def test_the_default_is_gzipped_protobuf_to_localhost():
    settings = load({})
    assert (settings.exporter, settings.protocol) == ("otlp", "http/protobuf")
    assert (settings.endpoint, settings.gzip) == ("http://localhost:4318/v1/logs", True)
    assert settings.timeout_s == 10


@pytest.mark.parametrize(
    ("environ", "endpoint"),
    [
        (otlp(ENDPOINT="http://c:4318"), "http://c:4318/v1/logs"),
        (otlp(ENDPOINT="\ufeff HTTP://c:4318/\r\n"), "http://c:4318/v1/logs"),
        (otlp(ENDPOINT="https://c/otlp/"), "https://c/otlp/v1/logs"),
        (otlp(ENDPOINT="https://c/otlp/v1/logs"), "https://c/otlp/v1/logs"),
        (otlp(ENDPOINT="http://[::1]:4318"), "http://[::1]:4318/v1/logs"),
        (otlp(ENDPOINT="http://c", LOGS_ENDPOINT="http://d/in"), "http://d/in"),
        (otlp(ENDPOINT="http://c", LOGS_ENDPOINT=""), "http://c/v1/logs"),
        (otlp(LOGS_ENDPOINT="http://d"), "http://d/"),
        (otlp(LOGS_ENDPOINT="http://d/v1/logs/"), "http://d/v1/logs"),
        (otlp(LOGS_ENDPOINT="https://me:hunter2@d/in?key=hunter2"), "https://d/in"),
        (otlp(PROTOCOL="GRPC"), "http://localhost:4317"),
        (otlp(PROTOCOL="grpc", LOGS_PROTOCOL="http/protobuf"), "http://localhost:4318/v1/logs"),
        (otlp(PROTOCOL="grpc", ENDPOINT="c:4317"), "https://c:4317"),
        (otlp(PROTOCOL="grpc", ENDPOINT="c:4317/", INSECURE="True"), "http://c:4317"),
        (otlp(PROTOCOL="grpc", ENDPOINT="https://c:4317", INSECURE="true"), "https://c:4317"),
    ],
)
def test_the_endpoint_follows_the_specification(environ, endpoint):
    settings = load(environ)
    assert settings.endpoint == endpoint
    assert "hunter2" not in repr(settings)


def test_a_logs_variable_beats_the_general_one_and_is_not_merged_with_it():
    general = otlp(HEADERS="a=1", TIMEOUT=1, COMPRESSION="gzip")
    settings = load(general | otlp(LOGS_HEADERS="b=2", LOGS_TIMEOUT=2500, LOGS_COMPRESSION="None"))
    assert (settings.headers, settings.timeout_s, settings.gzip) == ({"b": "2"}, 2.5, False)


def test_header_values_are_percent_decoded_and_may_hold_spaces():
    settings = load(otlp(LOGS_HEADERS=" Authorization=Basic YQ==, X-Tenant = a%2Cb%20c,\n"))
    assert settings.headers == {"authorization": "Basic YQ==", "x-tenant": "a,b c"}


@pytest.mark.parametrize(
    "content",
    [
        b"Authorization: Bearer k\nX-Tenant: t",
        b"\xef\xbb\xbfAuthorization: Bearer k\r\n\r\n# rotated daily\r\nX-Tenant=t\r\n",
        b"authorization=Bearer%20k,x-tenant=t\n",
    ],
)
def test_the_headers_file_adds_to_the_variable_and_beats_it(tmp_path, content):
    (tmp_path / "h").write_bytes(content)
    environ = otlp(HEADERS="Authorization=old,a=1") | {"RAYLOG_OTEL_HEADERS_FILE": f"{tmp_path}/h"}
    assert load(environ).current_headers() == {
        "authorization": "Bearer k",
        "x-tenant": "t",
        "a": "1",
    }


@pytest.mark.parametrize(
    "content", [None, "", "hunter2\n", "hunter2==", "a: hunter2\0", "a: " + "hunter2" * 10_000]
)
def test_an_unusable_headers_file_is_named_but_not_quoted(tmp_path, content):
    if content is not None:
        (tmp_path / "h").write_text(content)
    with pytest.raises(SettingError, match="RAYLOG_OTEL_HEADERS_FILE") as caught:
        load({"RAYLOG_OTEL_HEADERS_FILE": f"{tmp_path}/h"})
    assert "hunter2" not in str(caught.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://c:99999"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://a..b"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://[::1"),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "https://me:hunter2/x@c"),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "https://me:12#hunter2@c"),
        ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "Authorization: Bearer hunter2"),
        ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "a=1,hunter2"),
        ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "a=hunter2%0D%0Ab"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/no/such/file"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/dev/null"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "-----BEGIN PRIVATE KEY-----\nhunter2"),
        ("HTTP_PROXY", "socks5://me:hunter2@p:1080"),
    ],
)
def test_a_wrong_value_names_its_variable_and_no_secret(name, value):
    with pytest.raises(SettingError, match=name) as caught:
        load(otlp(ENDPOINT="http://c") | {name: value})
    assert "hunter2" not in str(caught.value)


def test_a_client_certificate_needs_its_key(tmp_path):
    with pytest.raises(SettingError, match="OTEL_EXPORTER_OTLP_CLIENT_KEY"):
        load(otlp(CLIENT_CERTIFICATE=Certificates(tmp_path).client))


def test_the_off_switch_works_whatever_else_is_wrong():
    assert load({"OTEL_LOGS_EXPORTER": "None\n"} | otlp(ENDPOINT="?")).exporter == "none"


@pytest.mark.parametrize(
    ("endpoint", "no_proxy", "proxy"),
    [
        ("http://c.test", "", "http://plain:1"),
        ("https://c.test", "other.test,xc.test", "http://secure:2"),
        ("http://localhost:4318", "", None),
        ("http://127.0.0.1:4318", "", None),
        ("http://c.ns.svc", "a, .SVC", None),
        ("http://c.test:4318", "c.test:4318", None),
        ("http://c.test:4318", "c.test:1", "http://plain:1"),
        ("http://10.1.2.3", "10.0.0.0/8", None),
        ("http://c.test", "*", None),
    ],
)
def test_the_proxy_is_chosen_as_other_tools_choose_it(endpoint, no_proxy, proxy):
    proxies = {"http_proxy": "plain:1", "HTTPS_PROXY": "http://secure:2/", "NO_PROXY": no_proxy}
    chosen = load(otlp(ENDPOINT=endpoint) | proxies).proxy
    assert (chosen and printable(chosen)) == proxy


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, ("http://localhost:4318/v1/metrics", {})),
        (otlp(ENDPOINT="http://c", LOGS_HEADERS="k=1"), ("http://c/v1/metrics", {"k": "1"})),
        (otlp(METRICS_ENDPOINT="http://m/in", LOGS_HEADERS="k=1"), ("http://m/in", {})),
        (
            otlp(ENDPOINT="http://c", LOGS_ENDPOINT="http://l", LOGS_HEADERS="k=1"),
            ("http://c/v1/metrics", {}),
        ),
        (otlp(LOGS_ENDPOINT="http://loki/otlp/v1/logs"), None),
        ({"OTEL_METRICS_EXPORTER": "none"}, None),
        ({"OTEL_METRICS_EXPORTER": "prometheus"}, None),
        ({"OTEL_LOGS_EXPORTER": "console"}, None),
    ],
)
def test_metrics_take_the_logs_key_only_to_the_logs_server(environ, expected):
    settings = load_metrics(environ)
    assert (settings and (settings.endpoint, settings.headers)) == expected


def test_what_the_hook_imports_needs_only_the_standard_library(pytestconfig):
    code = "import raylog_otel.export.settings, raylog_otel.emitter.control"
    subprocess.run([sys.executable, "-S", "-c", code], cwd=pytestconfig.rootpath, check=True)
