import pytest

from tests.support.browser import LAPTOP, find_chromium, launched
from tests.support.pods import unavailable


@pytest.fixture(scope="module")
def chromium():
    if not (path := find_chromium()):
        unavailable("Chromium is not on PATH: apt-get install chromium")
    with launched(path) as browser:
        yield browser


@pytest.fixture
def browse(chromium):
    """Opens a file. The test fails if the page raises, breaks its policy or asks for anything."""
    pages, faults = [], []

    def open_page(path, fragment="", **options):
        page = chromium.new_page(**{"viewport": LAPTOP, "timezone_id": "UTC", **options})
        pages.append(page)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda message: faults.append(message.text))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda r: r.url.startswith(path.as_uri()) or faults.append(r.url))
        page.goto(path.as_uri() + fragment)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture
def report(cli, tmp_path):
    """Writes a page, and returns its path."""

    def write(*words):
        result = cli("report", *words, "-o", tmp_path / "report.html")
        assert result.code == 0, result.err
        return tmp_path / "report.html"

    return write


@pytest.fixture
def training(scene):
    """Two ranks take steps. Rank 1 falls silent after its sixth, and rank 0 then times out."""
    job = scene.submit("train")
    job.driver(2, "my own line")
    for step in range(10):
        for rank in (0, 1) if step < 6 else (0,):
            at, level = 10 + step * 2 + rank / 10, "WARNING" if step == 3 else "INFO"
            line = f"{scene.worker.stamp(at)} {level} rank {rank} step {step}"
            job.task(at, 11 + rank, f"[rank{rank}]: {line}")
    core = f"python-core-worker-{job.worker_id(11)}_11.log"
    scene.worker.write(30, core, f"[{scene.worker.stamp(30)} I 11 11] core.cc:1: inner workings")
    job.die_of(100, "TimeoutError: no answer from rank 1")
    return job
