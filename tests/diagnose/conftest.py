import pytest


@pytest.fixture
def job(scene):
    return scene.submit("train")


@pytest.fixture
def why(scene, cli):
    return lambda name="train": cli("why", name, "--json", *scene.flags).json
