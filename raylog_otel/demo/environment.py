"""Surroundings for a throwaway Ray cluster: no internet, and a Python that is quick to copy."""

import subprocess
from pathlib import Path

_MAKE_VENV = """\
import importlib.util, pathlib, site, sys, venv

venv.create(sys.argv[1], symlinks=True, with_pip=not importlib.util.find_spec("pip"))
folders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
(packages,) = pathlib.Path(sys.argv[1]).glob("lib/*/site-packages")
lines = [f"import site; site.addsitedir({folder!a})\\n" for folder in folders]
(packages / "borrowed.pth").write_text("".join(lines))
"""


def offline_environ(home: Path) -> dict[str, str]:
    """Prepares a home folder for Ray, and returns the variables to run it with."""
    home.mkdir(parents=True, exist_ok=True)
    # A head that finds no cluster config asks each cloud's metadata server where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Ray reports once that reports are off. Port 0 is one on which nothing can listen.
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:0/",
        "PIP_NO_INDEX": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_OFFLINE": "1",
        "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
    }


def thin_python(python: str | Path, folder: Path) -> Path:
    """Makes a virtual environment that uses the packages of another, and returns its interpreter.

    For each `pip` runtime env, and each try at it, Ray copies the whole virtual environment that it
    runs in. With Ray itself in there, that can take a minute.
    """
    subprocess.run([python, "-c", _MAKE_VENV, folder], check=True)
    return folder / "bin" / "python"
