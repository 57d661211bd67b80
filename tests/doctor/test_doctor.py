import json
import os
import socket
import sys

import pytest

from raylog_otel.doctor import backend
from tests.support.by_hand import HandStarted
from tests.support.pretend_ray import Host, install_ray, log_version, make_session, start_raylet
from tests.support.receiver import LOGIN_PAGE, Certificates, Receiver, Reply
from tests.support.waiting import until

HOOK = {"RAY_START_HOOK": "raylog_otel.start_hook"}


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def doctor(cli, monkeypatch, tmp_path):
    """Gives each check by its name. There is no backend unless `env` names one."""

    def run(env, *flags):
        has_backend = any(name.startswith("OTEL_") for name in env)
        given = {
            "RAY_TMPDIR": tmp_path,
            **({} if has_backend else {"OTEL_LOGS_EXPORTER": "console"}),
        }
        with monkeypatch.context() as patch:
            for name, value in {**given, **env}.items():
                patch.setenv(name, str(value))
            result = cli("doctor", "--json", *flags)
        checks = {check["check"]: check for check in result.json["checks"]}
        failed = [check for check in checks.values() if check["status"] == "fail"]
        assert all(check["fix"] for check in failed) and result.code == bool(failed)
        return checks

    return run


def test_a_hooked_node_passes_from_a_shell_with_none_of_its_variables(tmp_path, receiver, doctor):
    with Host(tmp_path, {**HOOK, **receiver.environ}) as host:
        host.start()
        until(lambda: any(host.session_dir.glob("raylog-otel/nodes/*/status.json")))
        assert "for the Ray that runs" in doctor({})["hook"]["detail"]
        checks = doctor({"OTEL_SERVICE_NAME": "ray"})
    statuses = {name: checks[name]["status"] for name in ("hook", "ray_logs", "emitter", "backend")}
    assert set(statuses.values()) == {"ok"}, checks
    assert backend.BODY in receiver.bodies()


def test_an_emitter_started_by_hand_needs_no_hook_until_it_dies(tmp_path, receiver, doctor):
    with HandStarted(tmp_path) as emitter:
        emitter.start(receiver.environ)
        checks = doctor({}, "--session-dir", emitter.session)
        assert (checks["hook"]["status"], checks["emitter"]["status"]) == ("ok", "ok")
    checks = doctor({}, "--session-dir", emitter.session)
    assert "is dead" in checks["emitter"]["detail"]
    assert "RAY_START_HOOK=raylog_otel.start_hook" in checks["hook"]["fix"]


@pytest.mark.parametrize(
    ("version", "status", "words"),
    [
        ("2.55.1", "ok", "Ray 2.55.1"),
        ("3.0.0.dev0", "note", "newer than"),
        ("", "note", "not known"),
    ],
)
def test_a_ray_that_was_not_tested_is_a_note(tmp_path, receiver, doctor, version, status, words):
    with HandStarted(tmp_path) as emitter:
        if version:
            log_version(emitter.session, version)
        emitter.start(receiver.environ)
        checks = doctor({}, "--session-dir", emitter.session)
    assert checks["ray"]["status"] == status and words in checks["ray"]["detail"]
    assert "fail" not in {check["status"] for check in checks.values()}


def test_a_worker_nodes_version_comes_from_its_raylet(tmp_path, doctor):
    session_dir = make_session(tmp_path, node_id="a1")
    with start_raylet(session_dir, "a1", install_ray(tmp_path / "lib", "3.1.0")) as raylet:
        try:
            found = doctor({}, "--session-dir", session_dir)["ray"]
        finally:
            raylet.kill()
    assert "Ray 3.1.0 is newer" in found["detail"] and "from a wheel, clone or git" in found["fix"]


def test_a_mistyped_hook_and_a_missing_session_fail(doctor):
    checks = doctor({"RAY_START_HOOK": "raylog-otel.start_hook"})
    assert "is 'raylog-otel.start_hook'" in checks["hook"]["detail"]
    assert checks["ray_logs"]["fix"].startswith("start Ray")


UNKNOWN = "SOURCE, where SOURCE is a wheel, a clone or a git URL (it is not on PyPI)"
COMMIT = {"vcs_info": {"vcs": "git", "commit_id": "7c41c14"}}


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "https://me:hunter22@h.test/r.whl?sig=hunter22"}, "https://h.test/r.whl"),
        ({"url": "https://token@h.test/r.git", **COMMIT}, "git+https://h.test/r.git@7c41c14"),
        (
            {"url": "ssh://git@h.test/r.git", "subdirectory": "a", **COMMIT},
            "'git+ssh://git@h.test/r.git@7c41c14#subdirectory=a'",
        ),
        ({"url": "file://TMP/my%20clone", "dir_info": {"editable": True}}, "'TMP/my clone'"),
        ({"url": "file://TMP/deleted.whl"}, UNKNOWN),
        ({"url": "raylog-otel"}, UNKNOWN),
        ([], UNKNOWN),
        (None, UNKNOWN),
    ],
)
def test_a_python_without_the_hook_is_told_where_this_copy_came_from(
    tmp_path, doctor, monkeypatch, origin, source
):
    (tmp_path / "my clone").mkdir()
    (info := tmp_path / "raylog_otel-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: raylog-otel\nVersion: 0.1.0\n")
    if origin is not None:
        (info / "direct_url.json").write_text(json.dumps(origin).replace("TMP", str(tmp_path)))
    monkeypatch.syspath_prepend(tmp_path)
    python, ray = tmp_path / "python3", tmp_path / "ray"
    python.write_text(f'#!/bin/sh\nexec {os.path.realpath(sys.executable)} -I -S "$@"\n')
    ray.write_text(f"#!{python}\n")
    for script in (python, ray):
        script.chmod(0o755)
    hook = doctor({**HOOK, "PATH": tmp_path})["hook"]
    assert "No module named 'raylog_otel'" in hook["detail"]
    assert hook["fix"].endswith(f"{python} -m pip install {source.replace('TMP', str(tmp_path))}")


def test_a_tpu_node_is_told_of_libtpus_buffer(tmp_path, doctor):
    make_session(tmp_path / "ray")
    env = {"TPU_WORKER_ID": "0", "TPU_LOG_DIR": tmp_path / "tpu_logs"}
    checks = doctor(env)
    assert checks["tpu_logs"]["status"] == "ok" and not (tmp_path / "tpu_logs").exists()
    assert checks["tpu_buffer"]["fix"] == "add --logbuflevel=-1 to LIBTPU_INIT_ARGS"
    assert doctor({**env, "LIBTPU_INIT_ARGS": "--logbuflevel=-1"})["tpu_buffer"]["status"] == "ok"
    assert doctor({**env, "TPU_LOG_DIR": tmp_path / "a" / "b"})["tpu_logs"]["status"] == "fail"
    assert "tpu_buffer" not in doctor({})


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_stock_exporter_gets_the_key_and_the_certificates(protocol, tmp_path, doctor):
    with Receiver(protocol, tls=Certificates(tmp_path / "tls"), mutual=True) as server:
        env = {**server.environ, "OTEL_EXPORTER_OTLP_LOGS_HEADERS": "Authorization=Bearer%20k"}
        assert doctor(env)["backend"]["status"] == "ok"
    request = server.requests[-1]
    assert (request.records[0].body, request.headers["authorization"]) == (backend.BODY, "Bearer k")


def test_a_port_of_the_other_protocol_is_recognised(receiver, doctor):
    with Receiver("grpc") as server:
        fix = doctor({"OTEL_EXPORTER_OTLP_ENDPOINT": server.endpoint})["backend"]["fix"]
    assert "that port speaks gRPC: set OTEL_EXPORTER_OTLP_PROTOCOL=grpc" in fix
    fix = doctor({**receiver.environ, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"})["backend"]["fix"]
    assert "that port speaks HTTP" in fix


def test_a_missing_path_is_found(victoria, doctor):
    fix = doctor({"OTEL_EXPORTER_OTLP_ENDPOINT": victoria.url})["backend"]["fix"]
    assert fix.endswith(f"LOGS_ENDPOINT={victoria.url}/insert/opentelemetry/v1/logs")
    assert doctor(victoria.environ)["backend"]["status"] == "ok"


@pytest.mark.parametrize(
    ("reply", "words"),
    [(LOGIN_PAGE, "web page"), (Reply(401, "bad key s3cret-key"), "refused the key")],
)
def test_a_refusal_is_explained_without_the_key(receiver, doctor, reply, words):
    receiver.policy = lambda request: reply
    found = doctor({**receiver.environ, "OTEL_EXPORTER_OTLP_LOGS_HEADERS": "key=s3cret-key"})
    assert words in found["backend"]["detail"] and "s3cret" not in str(found)


def test_a_backend_that_is_down_or_misspelt_fails(doctor):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        down = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{unheard.getsockname()[1]}"}
        assert "cannot connect" in doctor(down)["backend"]["detail"]
    assert "not a URL" in doctor({"OTEL_EXPORTER_OTLP_ENDPOINT": "collector"})["backend"]["detail"]
