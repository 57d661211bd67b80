import pytest

from tests.support.pretend_ray import Host
from tests.support.receiver import Receiver


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def host(tmp_path, receiver):
    with Host(tmp_path, receiver.environ) as host:
        yield host
