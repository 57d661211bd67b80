"""Stand-ins for Kubernetes pods, made of Linux namespaces that have no route out."""

import ctypes
import functools
import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support.waiting import until

# An init that only reaps orphans, for a pod that plays a virtual machine.
IDLE = ("bash", "-c", "sleep infinity & wait")

_CLONE_NEWNET = 0x40000000
_ENTRYPOINT = 'mount --bind "$1" "$2" && mount --bind "$3" /etc/hosts && shift 3 && exec "$@"'


@functools.cache
def namespaces_allowed():
    if not all(map(shutil.which, ("ip", "nsenter", "setpriv", "unshare"))):
        return False
    trial = "unshare --net --uts --pid --mount --fork --mount-proc ip link add type veth"
    return subprocess.run(trial.split(), capture_output=True).returncode == 0


def unavailable(reason):
    """Skips the test, except in CI, which must run all of them."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


class Pod:
    """A network and a host name, which outlive the containers that run in them.

    In a container, `mount_point` shows the pod's `volume`, as an emptyDir would.
    """

    def __init__(self, name, address, folder, mount_point, environ):
        if not namespaces_allowed():
            unavailable("needs root, iproute2 and util-linux, to make namespaces")
        self.name, self.address, self.folder = name, address, folder
        self.mount_point, self.environ = mount_point, environ
        self.volume = folder / "volume"
        self.volume.mkdir(parents=True)
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{address} {name}\n")
        self._containers, self._listeners = [], []
        script = 'ip link set lo up && echo "$0" >/proc/sys/kernel/hostname && echo && exec cat'
        self._pause = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", script, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._pause.stdout.readline(), "could not make a network namespace"
        self._enter = ["nsenter", f"--target={self._pause.pid}", "--net", "--uts"]

    def ip(self, arguments):
        subprocess.run([*self._enter, "ip", *arguments.split()], check=True)

    def become_switch(self):
        # Else it takes the lowest address of its ports, and a new pod can cut the others off.
        self.ip("link add eth0 address 02:00:00:00:00:01 type bridge")
        self._bring_up()

    def plug_into(self, switch):
        port = f"veth{self._pause.pid}"
        self.ip(f"link add eth0 type veth peer name {port} netns {switch._pause.pid}")
        switch.ip(f"link set {port} master eth0 up")
        self._bring_up()

    def _bring_up(self):
        self.ip(f"address add {self.address}/24 dev eth0")
        self.ip("link set eth0 up")

    @contextmanager
    def network(self):
        """Sockets that this thread makes meanwhile belong to the pod."""
        with (
            open("/proc/thread-self/ns/net") as own,
            open(f"/proc/{self._pause.pid}/ns/net") as pod,
        ):
            _set_network(pod)
            try:
                yield
            finally:
                _set_network(own)

    def forward(self, port):
        """Makes a port of the test's loopback answer on the pod's loopback too."""
        with self.network():
            listener = socket.create_server(("127.0.0.1", port))
        self._listeners.append(listener)
        threading.Thread(target=_relay, args=(listener, port), daemon=True).start()

    def stop_forwarding(self):
        """New connections are refused, as by a backend that is down."""
        while self._listeners:
            with self._listeners.pop() as listener:
                listener.shutdown(socket.SHUT_RDWR)

    def start(self, *command, env=None):
        """Runs a command as process 1 of a new container."""
        files = self.folder / f"container-{len(self._containers)}"
        launcher = [
            *("setpriv", "--pdeathsig=KILL", *self._enter),
            *("unshare", "--pid", "--mount", "--fork", "--kill-child", "--mount-proc"),
            *("sh", "-c", _ENTRYPOINT, "sh", self.volume, self.mount_point, self.folder / "hosts"),
        ]
        container = Container(launcher, command, {**self.environ, **(env or {})}, files)
        self._containers.append(container)
        return container

    def close(self):
        for container in self._containers:
            container.kill()
        self.stop_forwarding()
        self._pause.communicate()


class Container:
    def __init__(self, launcher, command, environ, files):
        self.environ = {name: str(value) for name, value in environ.items() if value is not None}
        self._stdout, self._stderr = files.with_suffix(".out"), files.with_suffix(".err")
        with self._stdout.open("ab") as stdout, self._stderr.open("ab") as stderr:
            self._outer = subprocess.Popen(
                [*launcher, *command],
                env=self.environ,
                cwd=files.parent,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        until(self._find_init, 60)

    def _find_init(self):
        if self._outer.poll() is not None:
            return True
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self._outer.pid).children():
                self.init = child
                words = child.cmdline()
                return words and _ENTRYPOINT not in words
        return False

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    @property
    def running(self):
        return self._outer.poll() is None

    def run(self, *command, env=None, timeout=180):
        """Like `kubectl exec`. Returns once the command has ended and its pipes are closed."""
        enter = f"nsenter --target={self.init.pid} --net --uts --mount --pid --wd"
        return subprocess.run(
            [*enter.split(), *command],
            env={**self.environ, **{name: str(value) for name, value in (env or {}).items()}},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def processes(self, containing=""):
        """The container's live processes whose command line holds some text."""
        namespace = os.readlink(f"/proc/{self.init.pid}/ns/pid")
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                inside = os.readlink(f"/proc/{process.pid}/ns/pid") == namespace
                if inside and (words := process.cmdline()) and containing in " ".join(words):
                    found.append(process)
        return found

    def wait(self, timeout=120):
        return self._outer.wait(timeout)

    def terminate(self):
        """Signals process 1 alone, as the kubelet does, and returns its exit code."""
        self.init.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        if self.running:
            with suppress(psutil.NoSuchProcess):
                self.init.kill()
            self.wait()


def _set_network(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


def _relay(listener, port):
    while True:
        try:
            inside, _ = listener.accept()
        except OSError:
            return
        threading.Thread(target=_join, args=(inside, port), daemon=True).start()


def _join(inside, port):
    with inside, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as outside:
        replies = threading.Thread(target=_copy, args=(outside, inside), daemon=True)
        replies.start()
        _copy(inside, outside)
        replies.join()


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
