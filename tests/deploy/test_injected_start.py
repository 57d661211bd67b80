"""Runs the command that inject.py gives a pod, with a `ray` that only calls the start hook."""

import itertools
import json
import shutil
import socket
import subprocess
import sys

import pytest

from raylog_otel.export.settings import load
from tests.deploy import examples
from tests.deploy.hosts import PATIENCE_S, Image, output
from tests.deploy.kubernetes import start_node
from tests.support.components import ROOT

RAY = """#!{python}
import importlib, json, os
if hook := os.environ.get("RAY_START_HOOK"):
    module, _, name = hook.rpartition(".")
    getattr(importlib.import_module(module), name)(None, True)
print(json.dumps(dict(os.environ)))
"""
_numbers = itertools.count()


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    image = Image(tmp_path_factory.mktemp("image"))
    image.add_program("ray", RAY.format(python=image.prefix / "bin" / "python"))
    return image


@pytest.fixture
def start(network, image):
    def start(*flags, command=(), env=None):
        """Returns the variables that Ray's processes would get, and the container's stderr."""
        job = examples.objects("quick-start.yaml")["RayJob"]
        examples.groups(job)[1]["template"]["spec"]["containers"][0]["command"] = list(command)
        name = f"pod-{next(_numbers)}"
        pod = start_node(network, examples.inject(job, *flags), 1, name, image, {}, env=env)
        assert pod.main.wait(2 * PATIENCE_S) == 0, output(pod.main)
        return json.loads(pod.main.stdout), pod.main.stderr

    return start


def test_ray_starts_when_the_source_never_answers(network, start):
    host = network.add("silent")
    with host.network(), socket.create_server((host.address, 80)):
        source = "--source=http://silent/raylog_otel-0.1.0-py3-none-any.whl"
        environ, errors = start(source, "--install-timeout=2")

    assert "the install failed to end in 2 s. Ray starts" in errors
    assert not {"RAY_START_HOOK", "PYTHONPATH"} & set(environ)


def test_ray_starts_when_the_image_lacks_the_package_that_it_was_said_to_have(start):
    assert "its URL as --source. Ray starts" in start("--in-image")[1]


def test_ray_starts_when_its_own_command_resets_the_python_path(start):
    environ, _ = start("--in-image", command=["bash", "-c", "PYTHONPATH=/app ray start"])
    assert "RAY_START_HOOK" not in environ


def test_the_images_own_sitecustomize_still_runs(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['CUSTOMIZED'] = 'yes'")
    environ, errors = start("--in-image", env={"PYTHONPATH": str(tmp_path)})

    assert (environ["CUSTOMIZED"], environ["PYTHONPATH"]) == ("yes", str(tmp_path))
    assert "package is not there" in errors


def test_the_images_settings_for_pip_and_python_stay_out_of_the_install(start, wheel, tmp_path):
    (tmp_path / "orjson.py").write_text("raise ImportError('of the image')")
    env = {"PYTHONPATH": str(tmp_path), "PIP_TARGET": str(tmp_path), "PIP_USER": "1"}
    then_use_it = "ray start && /opt/raylog-otel-install/venv/bin/python -c 'import orjson'"

    environ, _ = start(
        f"--source={wheel}",
        f"--install-timeout={PATIENCE_S}",
        command=["bash", "-c", then_use_it],
        env=env,
    )

    assert (environ["RAYLOG_OTEL_PROFILE"], environ["PIP_USER"]) == ("lean", "1")
    assert [path.name for path in tmp_path.iterdir()] == ["orjson.py"]


@pytest.mark.parametrize("name", ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_LOGS_HEADERS"])
def test_the_token_is_added_to_the_headers_that_were_given(tmp_path, name):
    script = shutil.copy(ROOT / "deploy/kuberay/inject/sitecustomize.py", tmp_path / "start.py")
    (tmp_path / "token").write_text("a,b%\n")
    (tmp_path / "settings.json").write_text(json.dumps({"defaults": {}, "env": {name: "tenant=7"}}))
    (tmp_path / "raylog_otel.py").write_text("import json, os; print(json.dumps({**os.environ}))")

    environ = json.loads(subprocess.check_output([sys.executable, script], cwd=tmp_path))

    assert load(environ).headers == {"tenant": "7", "authorization": "Bearer a,b%"}
