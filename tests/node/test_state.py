"""A state folder of every released format, as that release's emitter left it, still opens."""

import json
import shutil
from pathlib import Path

import pytest

from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.emitter.shipping.cleanup import restore_user_jobs
from raylog_otel.node import state
from raylog_otel.parse.state import ParserState
from raylog_otel.tail.checkpoints import SavedLogs
from tests.support.commands import raylog_otel
from tests.support.receiver import Receiver

STORED = sorted((Path(__file__).parents[1] / "fixtures" / "state").iterdir())
WITH_JOBS = STORED[0].with_name("version-1-with-jobs")


@pytest.mark.parametrize("stored", STORED, ids=lambda folder: folder.name)
def test_shipping_goes_on_from_a_stored_state(stored, tmp_path):
    session = shutil.copytree(stored, tmp_path / "session")
    sent = json.loads(next(session.rglob("status.json")).read_text())["sent"]
    (worker,) = session.glob("logs/worker-*.out")
    with worker.open("a") as file:
        file.write("written after the upgrade\n")

    status = json.loads(raylog_otel("status", "--json", "--state-dir", session).stdout)
    with Receiver() as receiver:
        run = raylog_otel("run", "--once", "--session-dir", session, env=receiver.environ)

    assert (status["state"], status["sent"], run.returncode) == ("stopped", sent, 0)
    (record,) = receiver.records
    assert record.body == "written after the upgrade"
    assert (record.resource["job_id"], record.attributes["actor_name"]) == ("02000000", "Trainer")
    assert record.resource["host.name"] == "ray-head"


def test_every_part_of_a_stored_state_is_understood():
    folder, index = state.StateFolder(WITH_JOBS), OwnerIndex(None)
    saved = SavedLogs(folder.offsets)
    logs = list(saved.logs())
    restore_user_jobs(index, folder.offsets)
    [node] = state.saved_nodes(folder)
    [heartbeat] = state.saved_usage(folder.node(node.node.node_id)).records

    assert (len(logs), saved.damage) == (6, "")
    assert [log.name[:9] for log in logs if log.rejected] == ["worker-cd"]
    for text in (file.done_state for log in logs for file in log.files):
        assert json.loads(ParserState.loads(text).dumps()) == json.loads(text)
    assert [index.jobs.is_users(f"0{count}000000") for count in (1, 2, 3)] == [False, True, True]
    assert heartbeat.fields.attributes["files"] == 6
    assert [job[:3] for job in state.saved_jobs(folder)] == [
        ("", "nightly", False),
        ("01000000", None, True),
        ("02000000", "nightly", False),
        ("04000000", "", False),
    ]


def test_new_lines_get_what_only_the_stored_state_knows(tmp_path):
    session = shutil.copytree(WITH_JOBS, tmp_path / "session")
    key = "QUJD" * 16
    for pattern, line in {
        "worker-ab*.out": "step 2",
        "worker-cd*.err": key,
        "serve/proxy*": "INFO 2026-12-25 20:41:28,352 proxy 10.77.0.1 c53f94d8 -- GET /one 200 4ms",
        "job-driver-*": "2026-01-02 03:04:09,000\tINFO logging_progress.py:1 -- Total Progress",
    }.items():
        with next(session.glob(f"logs/{pattern}")).open("a") as file:
            file.write(line + "\n")

    with Receiver() as receiver:
        raylog_otel("run", "--once", "--session-dir", session, env=receiver.environ)

    records = sorted(receiver.records, key=lambda record: record.attributes["log.file.name"])
    progress, request, step, secret = records
    assert progress.attributes["data.dataset"] == "dataset_3_0"
    assert request.attributes["serve.application"] == "one"
    tags = [step.resource[name] for name in ("submission_id", "job_name", "job_owner")]
    assert tags == ["nightly", "resnet", "vision"]
    assert key not in secret.body


def test_the_keys_that_the_samples_lack_keep_their_meaning():
    loaded = ParserState.loads(
        '{"s":"nightly","J":"x","C":[9,1],"D":"03000000","f":7,"r":[2,17,true]}'
    )

    assert (loaded.submission_id, loaded.joined, loaded.deployer) == ("nightly", "x", "03000000")
    assert (list(loaded.copied), loaded.fatal_time) == ([9, 1], 7)
    assert (loaded.rest.parts, loaded.rest.severity, loaded.rest.multiline) == (2, 17, True)
