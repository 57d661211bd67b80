"""Fixtures for the commands that read records back."""

import json
import time
from dataclasses import dataclass

import pytest

from raylog_otel.cli import main
from tests.support.loki import Loki
from tests.support.scenes import Scene
from tests.support.stores import Victoria


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def records(self):
        return [json.loads(line) for line in self.out.split("\n") if line]

    @property
    def bodies(self):
        return [record["body"] for record in self.records]


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, which spares most of its time."""

    def run(*words):
        try:
            code = main(list(map(str, words)))
        except SystemExit as refused:
            code = refused.code
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def fresh_now(request, monkeypatch):
    """Renews the module's `NOW`, since a test can run many minutes after it was collected."""
    monkeypatch.setattr(request.module, "NOW", time.time_ns())


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


@pytest.fixture(scope="session")
def victoria_server(tmp_path_factory):
    with Victoria(tmp_path_factory.mktemp("victorialogs"), "-retentionPeriod=100y") as server:
        yield server


@pytest.fixture
def victoria(victoria_server):
    victoria_server.account += 1
    return victoria_server


@pytest.fixture
def loki():
    with Loki() as server:
        yield server


@pytest.fixture(params=["victoria", "loki"])
def backend(request):
    return request.getfixturevalue(request.param)
