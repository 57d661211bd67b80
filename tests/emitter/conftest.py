import pytest

from tests.support.by_hand import HandStarted
from tests.support.receiver import Receiver


@pytest.fixture
def backend():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def node(tmp_path):
    with HandStarted(tmp_path) as hand_started:
        yield hand_started
