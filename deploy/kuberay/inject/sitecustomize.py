"""Installs raylog-otel and calls its hook when `ray start` runs. inject.py puts it in each pod.

Every Python that has this folder on its PYTHONPATH imports this file as it starts. Only here is
RAY_START_HOOK set, so a command that resets PYTHONPATH cannot leave Ray with a missing hook.
"""

import contextlib
import importlib
import json
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

HERE = Path(__file__).parent
HOME = HERE.with_name("raylog-otel-install")  # A volume, which a restarted container finds again.
VENV, HOOK_PATH, COMMAND = HOME / "venv", HOME / "hook", HOME / "raylog-otel"
MODULE = "raylog_otel_start"
USERS_HOOK = os.environ.get("RAY_START_HOOK")
LOGS_HEADERS = "OTEL_EXPORTER_OTLP_LOGS_HEADERS"
# These would have pip install somewhere else, or hold it to the image's versions.
PIP_OF_THE_IMAGE = ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_CONSTRAINT")


def start_hook(ray_params: object, head: bool) -> None:
    del os.environ["RAY_START_HOOK"]
    if USERS_HOOK:
        os.environ["RAY_START_HOOK"] = USERS_HOOK
        module, _, name = USERS_HOOK.rpartition(".")
        getattr(importlib.import_module(module), name)(ray_params, head)
    try:
        ship(ray_params, head)
    except Exception as error:
        say(f"{error}. Ray starts, but its logs are not shipped.")


def ship(ray_params: object, head: bool) -> None:
    if "raylog_otel.launch.hook" in sys.modules:
        say("this container's own RAY_START_HOOK runs the emitter, so inject.py's is not used.")
        return
    settings = read_settings()
    if settings["source"]:
        if not HOOK_PATH.exists():
            install(settings["source"], settings["install_timeout"])
        # Jobs inherit this folder, so it holds raylog_otel alone.
        sys.path.insert(0, str(HOOK_PATH))
        set_python_path([str(HOOK_PATH), *python_path()])
        os.environ["RAYLOG_OTEL_PYTHON"] = str(VENV / "bin" / "python")
    try:
        import raylog_otel
    except ImportError:
        raise RuntimeError("the package is not there: give inject.py its URL as --source") from None

    python = os.environ.get("RAYLOG_OTEL_PYTHON", sys.executable)
    COMMAND.write_text(f'#!/bin/sh\nexec {shlex.join([python, __file__])} "$@"\n')
    COMMAND.chmod(0o755)
    with emitters_variables():
        raylog_otel.start_hook(ray_params, head)


def install(source: str, seconds: float) -> None:
    """Ray's `default` extra has virtualenv, which brings a pip where the image has none."""
    deadline = time.monotonic() + seconds
    # A dead server must fail soon, and every other folder may be read-only.
    environ = {"PIP_RETRIES": "1", "PIP_DEFAULT_TIMEOUT": "5", **os.environ, "TMPDIR": str(HOME)}

    def run(name: str, *command: object) -> None:
        words = [str(word) for word in command]
        child = subprocess.Popen(words, env=environ, cwd=HOME, start_new_session=True)
        try:
            if child.wait(deadline - time.monotonic()):
                raise RuntimeError(f"the install failed in {name}, whose error is above")
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            raise RuntimeError(f"the install failed to end in {seconds:g} s") from None

    flags = ["--quiet", "--clear", "--no-periodic-update", f"--app-data={HOME / 'cache'}"]
    run("virtualenv", sys.executable, "-m", "virtualenv", *flags, VENV)
    for name in PIP_OF_THE_IMAGE:
        environ.pop(name, None)
    flags = ["--quiet", "--no-user", "--no-input", "--no-cache-dir", "--no-compile"]
    flags += ["--disable-pip-version-check"]
    run("pip", VENV / "bin" / "python", "-m", "pip", "install", *flags, "--", source)

    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(VENV)}))
    # The emitter inherits the image's PYTHONPATH, where an older protobuf may be.
    (packages / "first.pth").write_text(f"import sys; sys.path.insert(0, {str(packages)!r})\n")
    HOOK_PATH.mkdir()
    (HOOK_PATH / "raylog_otel").symlink_to(packages / "raylog_otel")


@contextlib.contextmanager
def emitters_variables():
    """The container's OTEL_ variables are its program's. Neither side sees the other's."""
    settings = read_settings()
    ours = settings["env"]
    if (HERE / "token").exists():
        token = (HERE / "token").read_text().strip().replace("%", "%25").replace(",", "%2C")
        # The first variable hides the second.
        given = ours.get(LOGS_HEADERS) or ours.get("OTEL_EXPORTER_OTLP_HEADERS")
        ours[LOGS_HEADERS] = ",".join(filter(None, [given, f"Authorization=Bearer%20{token}"]))
    theirs = pop_otel_variables()
    os.environ.update({**settings["defaults"], **os.environ, **ours})
    try:
        yield
    finally:
        pop_otel_variables()
        os.environ.update(theirs)


def read_settings() -> dict:
    return json.loads((HERE / "settings.json").read_text())


def pop_otel_variables() -> dict:
    return {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OTEL_")}


def python_path() -> list:
    return os.environ["PYTHONPATH"].split(":") if os.environ.get("PYTHONPATH") else []


def set_python_path(folders: list) -> None:
    os.environ.pop("PYTHONPATH", None)
    if folders:
        os.environ["PYTHONPATH"] = ":".join(folders)


def say(message: str) -> None:
    print(f"raylog-otel: {message}", file=sys.stderr, flush=True)


def import_the_images_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != str(HERE)]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "__main__":  # COMMAND: the command line, with the emitter's settings.
    with emitters_variables():
        os.execv(sys.executable, [sys.executable, "-m", "raylog_otel", *sys.argv[1:]])
else:
    if os.path.basename(sys.argv[0]) == "ray" and "start" in sys.argv:
        sys.modules[MODULE] = sys.modules[__name__]
        os.environ["RAY_START_HOOK"] = f"{MODULE}.start_hook"
        set_python_path([folder for folder in python_path() if folder != str(HERE)])
    import_the_images_sitecustomize()
