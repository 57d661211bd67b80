"""Surroundings for a throwaway Ray cluster: no internet, and a Python that is quick to copy."""

import subprocess
from pathlib import Path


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


_MAKE = """\
import importlib.util, pathlib, site, sys, venv

venv.create(sys.argv[1], symlinks=True, with_pip=not importlib.util.find_spec("pip"))
lenders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
(packages,) = pathlib.Path(sys.argv[1]).glob("lib/*/site-packages")
lines = [f"import site; site.addsitedir({lender!a})\\n" for lender in lenders]
(packages / "borrowed.pth").write_text("".join(lines))
"""


def thin_python(python: str | Path, folder: Path) -> Path:
    """Makes the environment in `folder`, and returns its interpreter."""
    subprocess.run([python, "-c", _MAKE, folder], check=True)
    return folder / "bin" / "python"
