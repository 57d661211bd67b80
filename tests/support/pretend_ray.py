"""Just enough of `ray start` to try the hook's many cases in a second each.

tests/e2e/ shows that the real one behaves like this.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

SESSION = "session_2026-01-02_03-04-05_000006_7"


def make_session(root, name=SESSION, node_id=None, number=0):
    """A session folder, with a raylet's first lines if it is given a node id."""
    logs = root / name / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    if node_id:
        prefix = f"[{time.strftime('%F %T')},000 I 9 9] (raylet) main.cc:1:"
        (logs / _raylet_log(number)).write_text(
            f"{prefix} Setting node ID node_id={node_id}\n"
            f"{prefix} Raylet of id, {node_id} started. node_manager address: 10.0.0.{number}:1 "
            "object_manager address: 10.0.0.1:2 hostname: pretend-host\n"
        )
    return logs.parent


def log_version(session_dir, version):
    """The first line of a head's GCS."""
    (session_dir / "logs" / "gcs_server.out").write_text(
        f"[{time.strftime('%F %T')},000 I 8 8] (gcs_server) gcs_server_main.cc:98: "
        f"Ray cluster metadata ray_version={version} ray_commit=237c2455\n"
    )


def install_ray(folder, version):
    """Returns the raylet's flag that leads to this installation."""
    (folder / "ray").mkdir(parents=True)
    (folder / "ray" / "_version.py").write_text(f'commit = "237c2455"\nversion = "{version}"\n')
    return f"--native_library_path={folder}/ray/cpp/lib"


def start_raylet(session_dir, node_id, *flags, number=0, env=None):
    """A process with a raylet's name and flags, which does nothing."""
    program = session_dir / "raylet"
    with suppress(FileExistsError):
        program.symlink_to("/bin/sh")
    idle = 'echo; while [ -d "$0" ]; do sleep 0.2; done'
    raylet = subprocess.Popen(
        [
            *(program, "-c", idle, session_dir),
            *(f"--node_id={node_id}", f"--session_dir={session_dir}"),
            f"--stdout_filepath={session_dir / 'logs' / _raylet_log(number)}",
            *flags,
        ],
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    with raylet.stdout:
        raylet.stdout.readline()
    return raylet


def _raylet_log(number):
    return f"raylet.{number}.out" if number else "raylet.out"


class Host:
    """Runs the pretended `ray start`, and knows the processes that come of it by a variable."""

    def __init__(self, folder, environ):
        self.folder, self.root = folder, folder / "ray"
        self.session_dir = self.root / SESSION
        self.logs = self.session_dir / "logs"
        self.environ = {
            **os.environ,
            "RAY_TMPDIR": str(folder),
            "TPU_LOG_DIR": str(folder / "tpu_logs"),
            "PRETEND_HOST": str(folder),
            **environ,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in sorted(self.processes(), key=psutil.Process.create_time):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def ray_start(self, *flags, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        return subprocess.Popen(
            [sys.executable, __file__, *flags],
            env={**self.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            **options,
        )

    def start(self, *flags, env=None):
        """Returns what it wrote to standard error, once it has succeeded and its pipes are shut."""
        process = self.ray_start(*flags, env=env)
        _, stderr = process.communicate(timeout=60)
        assert process.returncode == 0, stderr
        return stderr

    def processes(self, containing=""):
        found, mark = [], os.fsencode(f"PRETEND_HOST={self.folder}\0")
        for pid in psutil.pids():
            # Tests ask this ten times a second, and psutil would parse every process's variables.
            with suppress(OSError, psutil.Error), open(f"/proc/{pid}/environ", "rb", 0) as environ:
                if mark in environ.read():
                    process = psutil.Process(pid)
                    if containing in " ".join(process.cmdline()):
                        found.append(process)
        return found

    def raylet(self, node_id="a1"):
        return min(self.processes(f"--node_id={node_id}"), key=psutil.Process.create_time)

    @property
    def emitters(self):
        return self.processes("-m raylog_otel run")

    @property
    def supervisors(self):
        return self.processes("raylog_otel.launch.supervisor")


def _main(flags):
    import raylog_otel

    options = dict(flag.lstrip("-").partition("=")[::2] for flag in flags)
    redirect = False if "no-redirect-output" in options else None
    raylog_otel.start_hook(SimpleNamespace(temp_dir=None, redirect_output=redirect), True)
    if "wait-for" in options:  # The real one takes seconds.
        while options["wait-for"] not in Path("/proc/self/fd/2").read_text():
            time.sleep(0.05)
    if "fail" in options:
        sys.exit(1)
    node_id, number = options.get("node", "a1"), int(options.get("number", 0))
    root = Path(os.environ["RAY_TMPDIR"], "ray")
    session_dir = make_session(root, options.get("session", SESSION), node_id, number)
    passed_on = [flag for flag in flags if flag.startswith("--gcs-address=")]
    raylet = start_raylet(session_dir, node_id, *passed_on, number=number)
    if "block" in options:
        signal.signal(signal.SIGTERM, lambda *_: (raylet.kill(), sys.exit(3)))
        print("blocking", flush=True)
        while raylet.poll() is None:
            time.sleep(0.05)
        (session_dir / "logs" / "ray_process_exit.log").write_text("the raylet has crashed")
        os._exit(4)


if __name__ == "__main__":
    _main(sys.argv[1:])
