import pytest

from tests.support.shipping import Rig


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path / "session")
    yield rig.start()
    rig.stop()
