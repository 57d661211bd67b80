import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.commands import COMMAND, raylog_otel
from tests.support.receiver import Receiver
from tests.support.waiting import until


@pytest.fixture
def mark(monkeypatch, tmp_path):
    """A variable by which to know the demo's processes."""
    monkeypatch.setenv("DEMO_UNDER_TEST", str(tmp_path))
    return str(tmp_path)


def processes(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("DEMO_UNDER_TEST") == mark and process != psutil.Process():
                found.append(process)
    return found


def test_the_demo_shows_each_jobs_lines_with_their_tags_and_passes_them_on(mark, monkeypatch):
    monkeypatch.chdir(mark)
    with Receiver() as backend:
        foreign = {"RAY_ADDRESS": "127.0.0.1:0", "OTEL_LOGS_EXPORTER": "none", "COLUMNS": "140"}
        result = raylog_otel("demo", "--endpoint", backend.endpoint, env=foreign, timeout=600)
    assert result.returncode == 0, result.stderr

    (step,) = backend.find(lambda record: record.body == "step 1: loss 1.00")
    tags = rf"{step.resource['job_id']} +{step.resource['node_id'][:8]} +0 "
    _, train, broken, _ = result.stdout.split("submission_id = ")
    assert re.search(rf"^worker +{tags}.*step 1: loss 1.00$", train, re.MULTILINE)
    assert re.search(rf"^driver +{tags}.*final loss", train, re.MULTILINE)
    assert re.search(rf"^tpu +{tags}.*\(simulated\)", train, re.MULTILINE)
    assert re.search(r"^runtime_env .*ray.runtime_env_failed.*does-not-exist", broken, re.MULTILINE)
    assert len(backend.events("ray.job_failed")) == 2
    assert "from 2 nodes" in result.stdout
    _, jobs, install, memory, report = result.stdout.split("$ raylog-otel ")
    assert re.search(r"^memory-hog .* FAILED .*\s+oom +out of memory", jobs, re.MULTILINE)
    assert "broken-install failed (install): does-not-exist could not be installed" in install
    assert "Changed since train: requirements does-not-exist" in install
    assert re.search(r"memory-hog failed \(oom\): .* Ray killed load_dataset", memory)
    page = Path(mark, "raylog-otel-demo.html")
    assert page.as_uri() in report
    assert '"name":"rank 1"' in page.read_text()
    until(lambda: not processes(mark))


def test_ctrl_c_leaves_no_process_and_no_folder(mark):
    def raylets_home():
        """A raylet's child has its name, and for a moment no variables as it becomes an agent."""
        for process in processes(mark):
            with suppress(psutil.Error):
                if process.name() == "raylet" and (home := process.environ().get("HOME")):
                    return home
        return None

    with subprocess.Popen([*COMMAND, "demo"], stderr=subprocess.PIPE, text=True) as demo:
        try:
            folder = Path(until(raylets_home, 180)).parent
        finally:
            demo.send_signal(signal.SIGINT)
        assert "Traceback" not in demo.communicate(timeout=60)[1]
    assert demo.returncode == 130
    assert not folder.exists()
    until(lambda: not processes(mark))


def test_a_wrong_endpoint_is_refused_before_ray_starts():
    result = raylog_otel("demo", "--endpoint", "localhost 4318")
    assert result.returncode == 2
    assert result.stderr.startswith("raylog-otel: --endpoint is not a URL")
