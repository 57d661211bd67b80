import pytest

from tests.support.pretend_ray import make_session
from tests.support.receiver import Receiver


@pytest.fixture
def receiver(monkeypatch, tmp_path):
    """Every command that a test starts sends to it."""
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.endpoint)
        monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
        monkeypatch.setenv("TPU_LOG_DIR", str(tmp_path / "tpu_logs"))
        yield receiver


@pytest.fixture
def copy(tmp_path):
    session_dir = make_session(tmp_path, "copy")
    (session_dir / "logs" / "monitor.log").write_text("line 1\nline 2")
    return session_dir
