"""A head and a worker node, started through the hook, with a folder and ports of their own."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from raylog_otel.demo.environment import offline_environ, thin_python
from raylog_otel.node import sessions, usage

WORKER_RESOURCE = "demo_worker"

_TIMEOUT_S = 300.0
_ADDRESSES = {"head": "127.0.0.2", "worker": "127.0.0.3"}  # Ray takes 127.0.0.1 for "find out".
# The user's own Ray, backend and package index are none of the demo's business.
# Without bytecode each of Ray's processes compiles Ray anew, and a raylet waits only 15 s for one.
_FOREIGN = ("RAY", "OTEL_", "TPU_", "PIP_", "UV_", "KUBE", "SKYPILOT_", "PYTHONDONTWRITEBYTECODE")
# With all four set, Ray asks no metadata server for them.
_SIMULATED_TPU = {
    "TPU_WORKER_ID": "0",
    "TPU_NAME": "simulated-slice",
    "TPU_TOPOLOGY": "2x2",
    "TPU_ACCELERATOR_TYPE": "v6e-4",
}

_HEADROOM_BYTES = 2560 << 20  # The two nodes take over half of this.
_HIGHEST_THRESHOLD = 0.9


class DemoError(Exception):
    """The demo cannot go on. The message says why."""


class Cluster:
    """Starts and stops the two nodes, and runs jobs through Ray's Jobs API."""

    def __init__(self, folder: Path, endpoint: str) -> None:
        self._folder = folder
        self._python = thin_python(sys.executable, folder / "python")
        self._token = secrets.token_hex(32)
        self._gcs_port, self._dashboard_port, self._client_port, *agent_ports = _free_ports(5)
        self._agent_ports = dict(zip(_ADDRESSES, agent_ports, strict=True))
        self._nodes: dict[str, subprocess.Popen[bytes]] = {}
        self._environ = {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith(_FOREIGN) and not name.lower().endswith("_proxy")
            },
            **offline_environ(folder / "home"),
            "PATH": f"{self._python.parent}:{os.getenv('PATH', os.defpath)}",
            "PYTHONUNBUFFERED": "1",
            "RAY_AUTH_TOKEN": self._token,
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
            "RUNTIME_ENV_RETRY_TIMES": "1",
            "RAY_CLUSTER_NAME": "raylog-otel-demo",
            "RAY_START_HOOK": "raylog_otel.start_hook",
            "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"{endpoint}/v1/logs",
        }

    def start_head(self) -> None:
        ports = (f"--port={self._gcs_port}", f"--dashboard-port={self._dashboard_port}")
        client_port = f"--ray-client-server-port={self._client_port}"
        # Only the job that is meant to be killed runs a task on the head.
        threshold = {"RAY_memory_usage_threshold": str(low_threshold())}
        self._start("head", ["--head", "--num-cpus=0", *ports, client_port], threshold)

    def start_worker(self) -> None:
        resources = f"--resources={json.dumps({WORKER_RESOURCE: 10})}"
        flags = [f"--address={_ADDRESSES['head']}:{self._gcs_port}", "--num-cpus=1", resources]
        self._start("worker", flags, _SIMULATED_TPU)

    def submit(self, submission_id: str, entrypoint: str, runtime_env: Mapping[str, Any]) -> None:
        """The job's driver runs on the worker node."""
        job = {
            "submission_id": submission_id,
            "entrypoint": entrypoint,
            "runtime_env": runtime_env,
            "entrypoint_resources": {WORKER_RESOURCE: 1},
        }
        self.wait(self._agent_listens, "the head's agent, which takes jobs")
        self._call("/api/jobs/", json.dumps(job).encode())

    def status(self, submission_id: str) -> str:
        return str(self._call(f"/api/jobs/{submission_id}")["status"])

    def folders(self) -> list[tuple[Path, Path]]:
        """Each session folder, and its node's TPU folder."""
        homes = [self._folder / name for name in _ADDRESSES]
        return [(each, home / "tpu_logs") for home in homes for each in sessions.under(home)]

    def wait(self, done: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _TIMEOUT_S
        while not done():
            for name, node in self._nodes.items():
                if node.poll() is not None:
                    last_lines = " ".join(self._output(name).splitlines()[-2:])
                    raise DemoError(f"Ray's {name} node has exited: {last_lines}")
            if time.monotonic() > deadline:
                raise DemoError(f"waited {_TIMEOUT_S:.0f} s for {what}")
            time.sleep(0.2)

    def stop(self) -> None:
        """As Kubernetes would. Each `ray start` exits once its emitter has sent the last lines."""
        processes = self._processes()
        try:
            for node in reversed(self._nodes.values()):
                node.terminate()
                with suppress(subprocess.TimeoutExpired):
                    node.wait(30)
        finally:
            self.kill(*processes)

    def kill(self, *orphans: psutil.Process) -> None:
        processes = [*self._processes(), *orphans]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for node in self._nodes.values():
            node.wait()
        self._nodes.clear()

    def _processes(self) -> list[psutil.Process]:
        """Parents first. Those that a dead `ray start` left behind still have its home folder."""
        processes = []
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("HOME") == self._environ["HOME"]:
                with suppress(psutil.NoSuchProcess):
                    processes += [process, *process.children(recursive=True)]
        return processes

    def _start(self, name: str, flags: list[str], extra: Mapping[str, str]) -> None:
        home = self._folder / name
        home.mkdir()
        command = [
            *(str(self._python), "-m", "ray.scripts.scripts", "start", "--block", *flags),
            f"--node-ip-address={_ADDRESSES[name]}",
            f"--temp-dir={home}",  # An old Ray puts a worker node in the head's folder anyway.
            f"--dashboard-agent-listen-port={self._agent_ports[name]}",
            *("--min-worker-port=0", "--max-worker-port=0", "--object-store-memory=100000000"),
        ]
        with (home / "output").open("wb") as output:
            self._nodes[name] = subprocess.Popen(
                command,
                env={**self._environ, **extra, "TPU_LOG_DIR": str(home / "tpu_logs")},
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C is for the demo, which then cleans up.
            )
        self.wait(lambda: "block forever" in self._output(name), f"Ray's {name} node to start")

    def _agent_listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((_ADDRESSES["head"], self._agent_ports["head"])) == 0

    def _output(self, name: str) -> str:
        return (self._folder / name / "output").read_text(errors="replace")

    def _call(self, path: str, body: bytes | None = None) -> Any:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        url = f"http://127.0.0.1:{self._dashboard_port}{path}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(urllib.request.Request(url, body, headers), timeout=120) as reply:
                return json.load(reply)
        except OSError as error:
            raise DemoError(
                f"Ray's Jobs API failed ({error}); is ray[default] installed?"
            ) from None


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def low_threshold() -> float:
    """As a share of all memory, as Ray takes it. Call this before the nodes start."""
    cgroup = usage.cgroup_of(os.getpid())
    if not (memory := (cgroup and cgroup.outermost.memory()) or usage.machine_memory()):
        return _HIGHEST_THRESHOLD
    used, total = memory
    return round(min((used + _HEADROOM_BYTES) / total, _HIGHEST_THRESHOLD), 4)
