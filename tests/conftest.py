import gc
import itertools
import os

import pytest

from raylog_otel.parse.readers import dialects
from tests.support import commands
from tests.support.cluster import Ray
from tests.support.gcs import PretendGcs
from tests.support.pretend_ray import Host
from tests.support.receiver import Receiver
from tests.support.shipping import Rig
from tests.support.stages import Stages

pytest_plugins = ["tests.support.needs", "tests.support.reading", "tests.support.vendors"]

# Settings of the developer's own shell, which would send test records elsewhere or retag them.
_FOREIGN = ("OTEL_", "RAYLOG_OTEL_", "RAY_", "TPU_", "KUBERNETES_", "DD_", "GOOGLE_", "GCLOUD_")
_FOREIGN += ("CLOUDSDK_", "COLUMNS")


def pytest_addoption(parser):
    parser.addoption(
        "--fork-commands",
        action="store_true",
        help="fork raylog-otel from a process that has imported it, which is quicker",
    )


def pytest_configure(config):
    commands.fork = config.getoption("--fork-commands")
    for name in list(os.environ):
        if name.startswith(_FOREIGN) or name.lower().endswith("_proxy"):
            del os.environ[name]
    # Nor may a test find gcloud's login, or ask a metadata server for one.
    os.environ.update(CLOUDSDK_CONFIG=os.devnull, NO_GCE_CHECK="true")
    # Each of several hundred emitters would compile the package anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_finish():
    gc.freeze()  # Else each search for cycles goes through all modules and tests again.


@pytest.fixture(autouse=True, scope="session")
def _away_from_the_developers_ray(tmp_path_factory):
    os.environ["RAY_TMPDIR"] = str(tmp_path_factory.mktemp("no-ray"))


@pytest.fixture(scope="module", params=["newest", "oldest"])
def ray(request):
    """Runs a module's tests on each end of the supported range of Ray."""
    return Ray.named(request.param)


@pytest.fixture(scope="session")
def newest_ray():
    return Ray.named("newest")


@pytest.fixture(scope="session")
def oldest_ray():
    return Ray.named("oldest")


@pytest.fixture
def uncached_parsers(monkeypatch):
    """For a test that changes what the parsers are made from."""
    monkeypatch.setattr("raylog_otel.pipeline.dialects", dialects.__wrapped__)


@pytest.fixture
def stages(tmp_path, caplog):
    """Makes `Stages`, each in a new folder. No parser may fall back on a raw line."""
    folders = (tmp_path / f"session_{number}" for number in itertools.count())
    yield lambda **options: Stages(next(folders), **options)
    assert not [each for each in caplog.get_records("call") if each.name == "raylog_otel.pipeline"]


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path / "session")
    yield rig.start()
    rig.stop()


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def pretend_gcs():
    with PretendGcs() as gcs:
        yield gcs


@pytest.fixture
def host(tmp_path, receiver):
    with Host(tmp_path, receiver.environ) as host:
        yield host
