"""Runs the demo, and draws the top of its report as docs/report.png and docs/report-dark.png.

python -m docs.draw_report    # needs the extras `ray` and `test`, Pillow and Chromium
"""

import io
import subprocess
import sys
import tempfile
from importlib import resources
from pathlib import Path

from PIL import Image

from raylog_otel.cli.demo import REPORT
from tests.support.browser import find_chromium, launched

SIZE = {"width": 1180, "height": 1060}
PICTURES = {"light": "report.png", "dark": "report-dark.png"}


def run_demo(folder: Path) -> Path:
    """The page names the demo's scripts without the folder that they were installed in."""
    subprocess.run([sys.executable, "-m", "raylog_otel", "demo"], cwd=folder, check=True)
    page = folder / REPORT
    scripts = f"{resources.files('raylog_otel.demo')}/"
    page.write_bytes(page.read_bytes().replace(scripts.encode(), b""))
    return page


def draw(path: Path, chromium: str) -> None:
    with launched(chromium) as browser:
        for scheme, name in PICTURES.items():
            page = browser.new_page(viewport=SIZE, color_scheme=scheme, device_scale_factor=1.5)
            page.goto(path.as_uri())
            picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
            small = picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
            small.save(Path(__file__).with_name(name), optimize=True)


if __name__ == "__main__":
    chromium = find_chromium() or sys.exit("Chromium is not on PATH")
    with tempfile.TemporaryDirectory() as folder:
        draw(run_demo(Path(folder)), chromium)
