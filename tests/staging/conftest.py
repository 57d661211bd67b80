import tempfile

import pytest


@pytest.fixture(autouse=True)
def temp(tmp_path_factory, monkeypatch):
    """Where commands unpack. Every test shows that nothing is left there."""
    folder = tmp_path_factory.mktemp("temp")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    assert list(folder.glob("raylog-otel-*")) == []


@pytest.fixture
def read(cli):
    """The lines that jobs printed, and what was said on stderr."""

    def read(*paths):
        flags = [word for path in paths for word in ("--session-dir", path)]
        return cli("logs", "--json", "--grep", "^line", *flags)

    return read


@pytest.fixture
def cluster(scene, tmp_path):
    """A folder with two nodes' sessions, each of which has printed one line."""
    scene.head.write(1, "job-driver-a.log", "line 1")
    scene.worker.write(2, "job-driver-b.log", "line 2")
    folder = tmp_path / "cluster"
    folder.mkdir()
    for node in scene.head, scene.worker:
        node.folder = node.folder.parent.rename(folder / node.folder.parent.name) / node.folder.name
    return folder
