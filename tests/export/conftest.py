import pytest

from raylog_otel.export import pacing
from tests.support.receiver import Receiver


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_PAUSE_S", 0.01)
    monkeypatch.setattr(pacing, "LONGEST_PAUSE_S", 0.05)


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def backend(protocol):
    with Receiver(protocol) as receiver:
        yield receiver
