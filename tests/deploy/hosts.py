"""Pods and machines on which an example runs as written: with its own paths, names and ports."""

import shlex
import sys
import sysconfig
import venv
from pathlib import Path

from raylog_otel.demo.environment import offline_environ
from tests.deploy.examples import TOOLS, fetched
from tests.support.components import ROOT
from tests.support.pods import IDLE, Pod
from tests.support.receiver import Receiver
from tests.support.waiting import until

PATIENCE_S = 180

# Ray finds its address by the route to the internet, and these hosts have none.
_RAY = """#!{python}
import socket, sys
from ray.scripts.scripts import main
if sys.argv[1:2] == ["start"]:
    sys.argv.insert(2, "--node-ip-address=" + socket.gethostbyname(socket.gethostname()))
sys.exit(main())
"""


class Image:
    """A Python that has all of this one's packages but raylog-otel, and a folder for /opt."""

    def __init__(self, folder):
        self.prefix, self.opt = folder / "python", folder / "opt"
        self.opt.mkdir(parents=True)
        venv.create(self.prefix, symlinks=True)
        (self.packages,) = self.prefix.glob("lib/python3*/site-packages")
        for package in Path(sysconfig.get_path("purelib")).iterdir():
            if "raylog_otel" not in package.name:
                (self.packages / package.name).symlink_to(package)
        self.add_program("ray", _RAY.format(python=self.prefix / "bin" / "python"))
        self.add_program("pip", '#!/bin/sh\nexec python -m pip "$@"\n')
        self.environ = {"PATH": f"{self.prefix}/bin:/usr/bin:/bin:/usr/sbin:/sbin"}

    def add_program(self, name, script):
        (self.prefix / "bin" / name).write_text(script)
        (self.prefix / "bin" / name).chmod(0o755)


class Host(Pod):
    """Each of its containers has a /tmp and an /opt of its own, to mount volumes in."""

    def __init__(self, network, name, address):
        folder = network.folder / name
        environ = {
            **offline_environ(folder / "home"),
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "PIP_FIND_LINKS": fetched("wheels"),
            "PIP_COMPILE": "0",
            # Many nodes share one small machine, which must not look like a dead node.
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "100000000",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_health_check_timeout_ms": "60000",
            "RAY_raylet_start_wait_time_s": "120",
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "2",
        }
        super().__init__(name, address, folder, folder / "volume", environ)
        self._network = network

    def launch(self, image, *command, env=None, mounts=None):
        """Starts a container. `mounts` maps paths in it to folders of the test."""
        root = self.folder / f"root-{len(self._containers)}"
        needed = map(Path, (self._network.base, ROOT, sys.prefix, sys.base_prefix, TOOLS or ROOT))
        binds = {
            **{path: path for path in needed if path.parts[1] in ("tmp", "opt")},
            **{Path("/opt", folder.name): folder for folder in image.opt.iterdir()},
            **{Path(path): folder for path, folder in (mounts or {}).items()},
        }
        steps = []
        for path, folder in sorted(binds.items()):
            assert path.parts[1] in ("tmp", "opt"), f"cannot mount {path}"
            steps += [
                ["mkdir", "-p", f"{root}{path}"],
                ["mount", "--bind", folder, f"{root}{path}"],
            ]
        for top in ("/opt", "/tmp"):
            steps += [["mkdir", "-p", f"{root}{top}"], ["mount", "--rbind", f"{root}{top}", top]]
        script = " && ".join([*(shlex.join(map(str, step)) for step in steps), 'exec "$@"'])
        container = self.start(
            "sh", "-c", script, "sh", *command, env={**image.environ, **(env or {})}
        )
        until(lambda: not container.running or script not in _command_of(container))
        return container

    def boot(self, image, env=None, mounts=None):
        """A machine, to `run` commands on."""
        return self.launch(image, *IDLE, env=env, mounts=mounts)


class Network:
    """Hosts that know each other by name. The first is the backend, at `backend:4318`."""

    def __init__(self, folder, base):
        self.folder, self.base = folder, base
        self._hosts, self._names = [], ["127.0.0.1 localhost"]

    def __enter__(self):
        backend = self.add("backend")
        with backend.network():
            self.receiver = Receiver(host=backend.address, port=4318).start()
        return self

    def __exit__(self, *_):
        for host in self._hosts:
            host.close()
        self.receiver.stop()

    def add(self, name):
        host = Host(self, name, f"10.77.0.{len(self._hosts) + 1}")
        if self._hosts:
            host.plug_into(self._hosts[0])
        else:
            host.become_switch()
        self._hosts.append(host)
        self.name(host.address, name)
        return host

    def name(self, address, name):
        self._names.append(f"{address} {name}")
        for host in self._hosts:
            (host.folder / "hosts").write_text("\n".join(self._names) + "\n")


def output(container):
    return container.stdout + container.stderr


def succeed(container, *command, env=None):
    done = container.run(*command, env=env, timeout=2 * PATIENCE_S)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wait_for_ray(container):
    """For `ray start --block`."""
    until(
        lambda: "block forever" in container.stdout or not container.running,
        2 * PATIENCE_S,
        lambda: output(container),
    )
    assert container.running, output(container)


def _command_of(container):
    try:
        return Path(f"/proc/{container.init.pid}/cmdline").read_text().split("\0")
    except OSError:
        return []
