import json
import subprocess
import sys

import pytest

from tests.support.waiting import until


def test_a_healthy_start_says_nothing_and_leaves_the_callers_pipes_shut(host, receiver):
    assert host.start() == ""
    receiver.wait_for(lambda record: record.event == "ray.node_started")
    assert len(host.emitters) == len(host.supervisors) == 1


def test_the_hook_and_the_supervisor_import_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules);"
        "import raylog_otel.launch.hook, raylog_otel.launch.supervisor;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert imported - sys.stdlib_module_names == {"raylog_otel"}


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "collector 4318"),
        ("RAYLOG_OTEL_MIN_LEVEL", "loud"),
        ("RAYLOG_OTEL_ONCE", "true"),
        ("RAYLOG_OTEL_PYTHON", "/no/such/python"),
    ],
)
def test_a_bad_setting_costs_one_line_that_names_it(host, variable, value):
    (line,) = host.start(env={variable: value}).splitlines()
    assert variable in line
    assert host.raylet()
    assert not host.supervisors


def test_the_off_switch_starts_nothing(host):
    assert host.start(env={"OTEL_LOGS_EXPORTER": " None\r\n"}) == ""
    assert not host.supervisors


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        ([], {"RAY_LOG_TO_STDERR": "1"}, "RAY_LOG_TO_STDERR=1"),
        (["--no-redirect-output"], {}, "--no-redirect-output"),
    ],
)
def test_it_warns_when_ray_will_write_no_files(host, flags, env, cause):
    assert cause in host.start(*flags, env=env)
    assert host.supervisors


def start_until_it_says(host, text, env=None):
    with (host.folder / "stderr").open("w") as stderr:
        assert host.ray_start(f"--wait-for={text}", env=env, stderr=stderr).wait(60) == 0
    return (host.folder / "stderr").read_text().splitlines()


def test_a_dead_backend_costs_one_line(host, receiver):
    receiver.stop()
    (line,) = start_until_it_says(host, receiver.endpoint)
    assert line.startswith("raylog-otel: ")


def test_an_interpreter_without_the_package_is_named_once(host):
    python = host.folder / "bare" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", python.parents[1]], check=True)
    # -I, so that neither PYTHONPATH nor the working folder supplies the package.
    isolated = python.with_name("isolated-python")
    isolated.write_text(f'#!/bin/sh\nexec {python} -I "$@"\n')
    isolated.chmod(0o755)
    (line,) = start_until_it_says(host, "lacks", {"RAYLOG_OTEL_PYTHON": str(isolated)})
    assert f"{isolated} lacks raylog-otel" in line and f"{isolated} -m pip install " in line
    host.raylet().kill()
    until(lambda: not host.supervisors)


def test_the_emitter_runs_in_the_interpreter_that_is_named(host, receiver):
    wrapper = host.folder / "other-python"
    wrapper.write_text(f'#!/bin/sh\nOTEL_SERVICE_NAME=other exec {sys.executable} "$@"\n')
    wrapper.chmod(0o755)
    host.start(env={"RAYLOG_OTEL_PYTHON": f"{wrapper}\n"})
    receiver.wait_for(lambda record: record.resource["service.name"] == "other")


def test_the_general_header_variable_reaches_the_backend_but_not_ray(host, receiver):
    given = {
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20s3cret",
        "OTEL_EXPORTER_OTLP_TRACES_HEADERS": "x-own=1",
    }
    (line,) = host.start(env=given).splitlines()
    assert "OTEL_EXPORTER_OTLP_LOGS_HEADERS" in line
    assert "s3cret" not in line
    assert {name: value for name, value in host.raylet().environ().items() if "HEAD" in name} == {
        "OTEL_EXPORTER_OTLP_LOGS_HEADERS": "Authorization=Bearer%20s3cret",
        "OTEL_EXPORTER_OTLP_TRACES_HEADERS": "x-own=1",
    }
    assert until(lambda: receiver.requests)[0].headers["authorization"] == "Bearer s3cret"


@pytest.mark.parametrize(("headers", "kept"), [("a=B,X-Key=c", False), ("a=B,x-key=C", True)])
def test_metrics_headers_are_kept_from_ray_only_if_they_would_abort_it(host, headers, kept):
    name = "OTEL_EXPORTER_OTLP_METRICS_HEADERS"
    assert (name in host.start(env={name: headers})) != kept
    assert (name in host.raylet().environ()) == kept


def chained(host, body):
    (host.folder / "site_hooks.py").write_text(f"import os\ndef hook(params, head):\n    {body}\n")
    return {"RAYLOG_OTEL_CHAIN_HOOK": "site_hooks.hook", "PYTHONPATH": str(host.folder)}


def test_a_chained_hook_runs_first_with_rays_arguments(host, receiver):
    host.start(env=chained(host, "os.environ['RAY_CLUSTER_NAME'] = f'{params.temp_dir} {head}'"))
    receiver.wait_for(lambda record: record.resource.get("ray.cluster.name") == "None True")


def test_a_chained_hook_can_still_stop_ray(host):
    process = host.ray_start(env=chained(host, "raise RuntimeError('no licence')"))
    assert "no licence" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert not host.supervisors


@pytest.mark.parametrize("path", ["no_such.hook", "hook", "os.no_such_hook"])
def test_a_chained_hook_that_is_missing_is_skipped(host, path):
    (line,) = host.start(env={"RAYLOG_OTEL_CHAIN_HOOK": path}).splitlines()
    assert "RAYLOG_OTEL_CHAIN_HOOK" in line
    assert host.supervisors


def test_the_hook_chained_to_itself_starts_one_emitter(host):
    host.start(env={"RAYLOG_OTEL_CHAIN_HOOK": "raylog_otel.start_hook"})
    assert len(host.supervisors) == 1


def test_console_records_reach_the_output_of_a_blocking_start(host):
    process = host.ray_start("--block", env={"OTEL_LOGS_EXPORTER": "console"})
    while "ray.node_started" not in (line := process.stdout.readline()):
        assert line
    host.raylet().kill()
    lines = process.communicate(timeout=60)[0].splitlines()
    records = [json.loads(line) for line in lines if line != "blocking"]
    assert "the raylet has crashed" in [record["body"] for record in records]


def test_console_is_refused_where_it_would_keep_a_pipe_open(host):
    (line,) = host.start(env={"OTEL_LOGS_EXPORTER": "console"}).splitlines()
    assert "add --block" in line
    assert not host.supervisors


def test_console_records_go_on_into_a_file_after_the_start(host):
    output = host.folder / "output"
    with output.open("a") as file:
        host.ray_start(env={"OTEL_LOGS_EXPORTER": "console"}, stdout=file).communicate(timeout=60)
    (host.logs / "monitor.log").write_text("later\n")
    until(lambda: '"later"' in output.read_text())
