"""A state folder of every released format, as that release's emitter left it, still opens."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import raylog_otel
from tests.support.receiver import Receiver

STORED = sorted((Path(__file__).parents[1] / "fixtures" / "state").iterdir())


@pytest.mark.parametrize("stored", STORED, ids=lambda folder: folder.name)
def test_shipping_goes_on_from_a_stored_state(stored, tmp_path):
    session = shutil.copytree(stored, tmp_path / "session")
    (worker,) = session.glob("logs/worker-*.out")
    with worker.open("a") as file:
        file.write("written after the upgrade\n")

    status = json.loads(raylog_otel("status", "--json", "--state-dir", session).stdout)
    with Receiver() as receiver:
        run = raylog_otel("run", "--once", "--session-dir", session, env=receiver.environ)

    assert (status["state"], status["sent"], run.returncode) == ("stopped", 4, 0)
    (record,) = receiver.records
    assert record.body == "written after the upgrade"
    assert (record.resource["job_id"], record.attributes["actor_name"]) == ("02000000", "Trainer")
    assert record.resource["host.name"] == "ray-head"
