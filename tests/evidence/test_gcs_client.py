"""The way into the GCS: tokens, TLS and proxies, and replies that are large or go wrong."""

import io
import socket
from contextlib import closing, suppress
from types import SimpleNamespace

import grpc
import pytest
import trustme
from google.protobuf.descriptor_pb2 import UninterpretedOption

from raylog_otel.evidence import gcs_client, grpc_channel
from raylog_otel.evidence.gcs_client import GcsClient
from raylog_otel.evidence.protobuf import Message, field
from tests.support.gcs import PREFIX, PretendGcs, driver, submission


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gcs_client, "_SECRETS", str(tmp_path / "{}"))


def job_ids(address, **environ):
    with closing(GcsClient(address, environ)) as client:
        return [job.job_id for job in client.jobs()]


def test_fields_are_read_and_written_as_the_stock_classes_do():
    stock = UninterpretedOption(identifier_value="é" * 200, positive_int_value=2**63)
    assert field(3, "é" * 200) + field(4, 2**63) == stock.SerializeToString()
    stock.double_value, stock.negative_int_value, stock.string_value = 0.5, -1, b"\0\xff"

    read = Message(stock.SerializeToString())

    assert (read.text(3), read.integer(4), read.data(7)) == ("é" * 200, 2**63, b"\0\xff")
    assert (read.text(8), read.integer(9), read.message(2).text_map(1)) == ("", 0, {})


@pytest.mark.parametrize(
    ("environ", "token"),
    [
        ({"RAY_AUTH_TOKEN": " given\n", "RAY_AUTH_TOKEN_PATH": "named"}, "given"),
        ({"RAY_AUTH_TOKEN": "", "RAY_AUTH_TOKEN_PATH": "named"}, "named"),
        ({"RAY_ENABLE_K8S_TOKEN_AUTH": "True"}, "ray.io"),
        ({"RAY_AUTH_MODE": "k8s"}, "kubernetes.io"),
        ({"RAY_AUTH_MODE": "token"}, ".ray/auth_token"),
        ({}, ".ray/auth_token"),
    ],
)
def test_the_token_comes_from_where_ray_looks(tmp_path, pretend_gcs, environ, token):
    (tmp_path / ".ray").mkdir()
    for name in "named", "ray.io", "kubernetes.io", ".ray/auth_token":
        (tmp_path / name).write_text(f"{name}\r\nsecond line\n")
    pretend_gcs.token, pretend_gcs.drivers = token, {"02000000": driver()}

    assert job_ids(pretend_gcs.address, HOME=str(tmp_path), **environ) == ["02000000"]


def test_a_rotated_token_is_used_by_the_next_look_up(tmp_path, pretend_gcs):
    for token in "first", "second":
        (tmp_path / "named").write_text(token)
        pretend_gcs.token = token

        assert job_ids(pretend_gcs.address, RAY_AUTH_TOKEN_PATH="named") == []


def test_no_token_is_sent_where_ray_sends_none(pretend_gcs):
    pretend_gcs.token = "given"

    with pytest.raises(OSError, match="wrong token"):
        job_ids(pretend_gcs.address, RAY_AUTH_TOKEN="given", RAY_AUTH_MODE="Disabled")


@pytest.mark.parametrize(
    ("certified", "host", "is_trusted", "error"),
    [
        ("127.0.0.1", "127.0.0.1", True, None),
        ("localhost", "localhost", True, None),
        ("127.0.0.2", "127.0.0.1", True, "is not for 127.0.0.1"),
        ("other.example", "localhost", True, "Hostname mismatch"),
        ("127.0.0.1", "127.0.0.1", False, "verify failed"),
    ],
)
def test_tls_is_mutual_and_checks_the_server(tmp_path, certified, host, is_trusted, error):
    authority = trustme.CA()
    own, served = authority.issue_cert("node"), authority.issue_cert(certified)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca")
    own.private_key_and_cert_chain_pem.write_to_path(tmp_path / "own")
    pair = served.private_key_pem.bytes(), served.cert_chain_pems[0].bytes()
    credentials = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), True)
    files = {"RAY_TLS_CA_CERT": "ca", "RAY_TLS_SERVER_CERT": "own", "RAY_TLS_SERVER_KEY": "own"}

    with PretendGcs(credentials) as gcs:
        gcs.drivers = {"02000000": driver()}
        if error:
            with pytest.raises(OSError, match=error):
                job_ids(f"{host}:{gcs.port}", RAY_USE_TLS="1", **files)
        else:
            assert job_ids(f"{host}:{gcs.port}", RAY_USE_TLS="true", **files) == ["02000000"]


def test_tls_without_its_files_names_the_variable(pretend_gcs):
    with pytest.raises(OSError, match="RAY_TLS_CA_CERT names no file"):
        job_ids(pretend_gcs.address, RAY_USE_TLS="1")


def test_no_proxy_variable_diverts_a_call(pretend_gcs, monkeypatch):
    pretend_gcs.drivers = {"02000000": driver()}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        for name in "grpc_proxy", "http_proxy", "https_proxy", "all_proxy":
            monkeypatch.setenv(name, url)
            monkeypatch.setenv(name.upper(), url)
        monkeypatch.setenv("no_proxy", "")

        assert job_ids(pretend_gcs.address) == ["02000000"]


def test_requests_and_replies_may_be_larger_than_http2s_windows(pretend_gcs):
    names = [f"{number:01000}" for number in range(150)]
    pretend_gcs.submissions = dict.fromkeys(names, submission(entrypoint="x" * 70_000))

    with closing(GcsClient(pretend_gcs.address, {})) as client:
        sizes = {k: len(v) for k, v in client.values("job", (PREFIX + name for name in names))}

    assert list(sizes) == [PREFIX + name for name in names]
    assert len(set(sizes.values())) == 1


def test_a_reply_that_is_cut_off_is_an_error_even_if_its_reader_ignores_that(pretend_gcs):
    pretend_gcs.checkpoint = bytes(8 << 20)

    with (
        closing(GcsClient(pretend_gcs.address, {})) as client,
        pytest.raises(OSError, match="cut off"),
        client.open_value("serve", "key") as value,
    ):
        pretend_gcs.stop()
        with suppress(Exception):
            value.read()


def test_a_reply_may_take_long_while_it_keeps_coming(pretend_gcs, monkeypatch):
    pretend_gcs.drivers = {f"{n:08x}": driver(notes="x" * 100_000) for n in range(20)}
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(grpc_channel, "time", clock)

    with closing(GcsClient(pretend_gcs.address, {})) as client:
        for _ in client.jobs():
            clock.now += grpc_channel.TIMEOUT_S

    assert clock.now == 20 * grpc_channel.TIMEOUT_S


def test_a_failure_in_rays_own_status_is_an_error():
    reply = io.BytesIO(field(1, field(1, 5) + field(2, "no storage")))

    with pytest.raises(OSError, match="no storage"):
        list(gcs_client._result_sizes(reply))


@pytest.mark.parametrize(("hangs_up", "error"), [(False, "timed out"), (True, "has closed")])
def test_a_server_that_says_nothing_is_an_error(monkeypatch, hangs_up, error):
    monkeypatch.setattr(grpc_channel, "TIMEOUT_S", 60 if hangs_up else 0.05)
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = GcsClient(f"127.0.0.1:{server.getsockname()[1]}", {})
        with closing(client), server.accept()[0] as accepted:
            if hangs_up:
                accepted.shutdown(socket.SHUT_WR)
            with pytest.raises(OSError, match=error):
                list(client.jobs())
