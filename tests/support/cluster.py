"""Real Ray clusters, started through the hook, with each node in a pod of its own.

@pytest.fixture(scope="module")
def cluster(ray, tmp_path_factory):  # `ray` is the newest Ray, then the oldest.
    with Receiver() as receiver, Cluster(ray, tmp_path_factory.mktemp("c"), receiver) as c:
        c.start_head()
        c.start_worker(env={"TPU_WORKER_ID": "0"})
        yield c

def test_something(cluster):
    job = cluster.run("print('hello')", on="worker")
    cluster.receiver.wait_for(lambda record: record.body == "hello")
"""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import textwrap
import urllib.request
import zipfile
from dataclasses import dataclass
from pathlib import Path

import psutil

from raylog_otel.demo.environment import offline_environ, thin_python
from tests.support.pods import Pod, unavailable
from tests.support.waiting import until

OLDEST_PYTHON_VARIABLE = "OLDEST_RAY_PYTHON"
HOOK = "raylog_otel.start_hook"
PATIENCE_S = 180
AGENT_PORT, METRICS_PORT = 8365, 8366


@dataclass(frozen=True)
class Ray:
    """An environment that holds Ray and this package."""

    name: str
    python: Path

    @classmethod
    def named(cls, name):
        python = sys.executable if name == "newest" else os.environ.get(OLDEST_PYTHON_VARIABLE)
        if not python:
            unavailable(f"{OLDEST_PYTHON_VARIABLE} is not set; `make test` sets it")
        return cls(name, Path(python).absolute())

    @property
    def version(self):
        code = "import importlib.metadata as m; print(m.version('ray'))"
        text = subprocess.check_output([self.python, "-c", code], text=True)
        return tuple(map(int, text.split(".")[:2]))


@dataclass(frozen=True)
class Job:
    submission_id: str
    job_id: str | None
    status: str
    message: str


class RayNode:
    """A pod for one node. The node offers a resource with the pod's name, to place work by."""

    def __init__(self, cluster, pod):
        self.cluster, self.pod, self.name = cluster, pod, pod.name
        self.tpu_dir = Path(pod.environ["TPU_LOG_DIR"])
        self.container = None

    def command(self, *flags):
        """`ray start` for this node. Later flags override earlier ones."""
        head = self.cluster.head
        return [
            *("ray", "start", "--head" if self is head else f"--address={head.pod.address}:6379"),
            f"--node-ip-address={self.pod.address}",
            f"--resources={json.dumps({self.name: 100})}",
            *("--num-cpus=2", "--object-store-memory=100000000"),
            *(
                f"--dashboard-agent-listen-port={AGENT_PORT}",
                f"--metrics-export-port={METRICS_PORT}",
            ),
            *flags,
        ]

    def start(self, *flags, env=None, wait=True):
        """Starts, or restarts, a container with `ray start --block` as process 1."""
        self.container = self.pod.start(*self.command("--block", *flags), env=env)
        if wait:
            self.wait_until_started()
        return self

    def wait_until_started(self):
        container = self.container
        until(lambda: "block forever" in container.stdout or not container.running, PATIENCE_S)
        assert container.running, container.stdout + container.stderr
        arguments = " ".join(self.raylet.cmdline())
        self.node_id = re.search(r"--node_id=(\w+)", arguments)[1]
        inside = Path(re.search(r"--session_dir=(\S+)", arguments)[1])
        self.session_dir = self.pod.volume / inside.relative_to(self.pod.mount_point)
        self.logs = self.session_dir / "logs"

    @property
    def raylet(self):
        """The oldest: a worker has the raylet's command line until it runs its own."""
        return min(self.container.processes("raylet/raylet "), key=psutil.Process.create_time)

    @property
    def emitters(self):
        return self.container.processes("-m raylog_otel run")


class Cluster:
    """`env` goes to every node; None as a value unsets a variable."""

    def __init__(self, ray, folder, receiver=None, env=None):
        self.ray, self.folder, self.receiver = ray, folder, receiver
        self.nodes = {}
        self.wheels = folder / "wheels"
        self.wheels.mkdir()
        self._python = thin_python(ray.python, folder / "python")
        launcher = self._python.with_name("ray")
        launcher.write_text(f"#!{self._python}\nfrom ray.scripts.scripts import main\nmain()\n")
        launcher.chmod(0o755)
        self._token = secrets.token_hex(16)
        self._env = env or {}
        # Short, since Ray puts sockets below it, and the same on all nodes, as Ray expects.
        self._mount_point = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes.values():
            node.pod.close()
        self._mount_point.rmdir()

    @property
    def head(self):
        return next(iter(self.nodes.values()))

    @property
    def worker(self):
        return self.nodes["worker"]

    def add_node(self, name):
        """A pod in which nothing runs yet. The first one is the head's."""
        folder = self.folder / name
        address = f"10.77.0.{len(self.nodes) + 1}"
        pod = Pod(name, address, folder, self._mount_point, self._environ(folder))
        node = self.nodes[name] = RayNode(self, pod)
        if node is self.head:
            pod.become_switch()
        else:
            pod.plug_into(self.head.pod)
        if self.receiver:
            pod.forward(self.receiver.port)
        return node

    def start_head(self, *flags, env=None, wait=True):
        return self.add_node("head").start(*flags, env=env, wait=wait)

    def start_worker(self, *flags, name="worker", env=None, wait=True):
        return self.add_node(name).start(*flags, env=env, wait=wait)

    def _environ(self, folder):
        home = folder / "home"
        (home / ".ray").mkdir(0o700, parents=True)
        (home / ".ray" / "auth_token").touch(0o600)
        (home / ".ray" / "auth_token").write_text(self._token)
        return {
            **offline_environ(home),
            "PATH": f"{self._python.parent}:{self.ray.python.parent}:{os.defpath}:/usr/sbin:/sbin",
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "PIP_FIND_LINKS": self.wheels,
            "UV_FIND_LINKS": self.wheels,
            "RAY_TMPDIR": self._mount_point,
            "TPU_LOG_DIR": folder / "tpu_logs",
            "RAY_START_HOOK": HOOK,
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.receiver
            and f"http://127.0.0.1:{self.receiver.port}",
            # A loaded test machine must not look like a dead node or a slow start.
            "RAY_health_check_timeout_ms": "60000",
            "RAY_raylet_start_wait_time_s": "120",
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "2",
            **self._env,
        }

    def add_wheel(self, name, source=""):
        """Makes a package of one module that a runtime env's pip or uv can install."""
        module = name.replace("-", "_")
        info = f"{module}-1.0.dist-info"
        with zipfile.ZipFile(self.wheels / f"{module}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{module}.py", source)
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")

    def api(self, path, body=None):
        """Calls the dashboard, which listens only on the head's loopback."""
        return json.loads(self.fetch(f"http://127.0.0.1:8265{path}", body))

    def fetch(self, url, body=None):
        """An HTTP request from the head's pod, with the cluster's token."""
        request = urllib.request.Request(
            url,
            data=body and json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"},
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with self.head.pod.network(), direct.open(request, timeout=PATIENCE_S) as reply:
            return reply.read()

    def _agent_listens(self):
        with self.head.pod.network(), socket.socket() as probe:
            return probe.connect_ex((self.head.pod.address, AGENT_PORT)) == 0

    def submit(self, code, *, on=None, submission_id=None, runtime_env=None):
        """Submits Python code as a job whose driver runs `on` a node. Returns the submission id."""
        submission_id = submission_id or f"raysubmit_{secrets.token_hex(8)}"
        script = self.folder / f"{secrets.token_hex(4)}.py"
        script.write_text(textwrap.dedent(code))
        request = {
            "entrypoint": f"python {script}",
            "submission_id": submission_id,
            "runtime_env": runtime_env,
            "entrypoint_resources": on and {on: 1},
        }
        until(self._agent_listens, PATIENCE_S)  # Ray itself waits only 10 s for it.
        return self.api("/api/jobs/", request)["submission_id"]

    def job(self, submission_id):
        found = self.api(f"/api/jobs/{submission_id}")
        return Job(submission_id, found["job_id"], found["status"], found["message"])

    def wait(self, submission_id):
        ended = ("SUCCEEDED", "FAILED", "STOPPED")
        until(lambda: self.job(submission_id).status in ended, PATIENCE_S)
        return self.job(submission_id)

    def run(self, code, **options):
        return self.wait(self.submit(code, **options))
