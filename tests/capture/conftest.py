from contextlib import closing

import pytest

from tests.support.execs import Execs


@pytest.fixture
def execs(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))  # For the commands that read the jobs back.
    with closing(Execs(tmp_path)) as execs:
        yield execs


@pytest.fixture
def why(cli):
    return lambda submission_id, *flags: cli("why", submission_id, "--json", *flags).json


@pytest.fixture
def output(cli):
    return lambda submission_id: cli("logs", submission_id, "--source", "driver", "--json").bodies
