"""What follows from the order of the stages."""

import json
import re
from contextlib import closing

import pytest

from raylog_otel.config import Settings
from raylog_otel.emitter.loop import Emitter, announce_start_failed
from raylog_otel.export import settings as export_settings
from tests.support.commands import raylog_otel
from tests.support.receiver import Receiver
from tests.support.stages import JOB, WORKER
from tests.support.truth import CAPTURES, CORPUS

IDLE_WORKER = f"worker-{WORKER}-ffffffff-77.out"


def shipped(session, state, *flags, env=None):
    flags = ("run", "--once", "--session-dir", session, "--state-dir", state, *flags)
    done = raylog_otel(*flags, env={"OTEL_LOGS_EXPORTER": "console", **(env or {})})
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_mask_pattern_that_fits_a_job_id_masks_only_text(stages):
    session = stages(mask_pattern=r"\b\d{8}\b")

    (record,) = session.write(IDLE_WORKER, f":job_id:{JOB}\naccount 12345678\n").read(IDLE_WORKER)

    assert (record.ids[0], record.body) == (JOB, "account <redacted>")


@pytest.mark.parametrize("capture", CAPTURES)
def test_no_mask_pattern_changes_a_tag_an_id_or_an_event(capture, tmp_path):
    def facts(record):
        names = (
            "log.file.name",
            "log.file.record_offset",
            "worker_id",
            "runtime_env.hash",
            "status",
        )
        ids = [record["attributes"].get(name) for name in names]
        return str((ids, record["resource"], record.get("event_name"), record["time"]))

    head = CORPUS / capture / "head"
    masked = shipped(head, tmp_path / "masked", "--mask-pattern", r"\w+")

    assert sorted(map(facts, masked)) == sorted(map(facts, shipped(head, tmp_path / "plain")))
    assert not [record for record in masked if "Started" in record["body"]]


def test_a_reason_is_masked_before_it_is_cut_short(stages):
    reason = "x" * 475 + " https://me:" + "hunter2" * 9 + "@pypi.example"
    event = {"message": f"A worker died or was killed. Worker exit detail: {reason}"}

    (record,) = stages().write("events/event_RAYLET.log", json.dumps(event)).read_all()

    assert record.attributes["reason"] == ("x" * 475 + " https://me:<redacted>@pypi.example")[:500]


def test_a_private_key_is_masked_though_a_setting_drops_its_first_line(stages):
    text = "-----BEGIN " + f"PRIVATE KEY-----\n{'MIIEvQIBADANBgkq' * 4}\n"

    (record,) = stages(drop_pattern="BEGIN").write(IDLE_WORKER, text).read(IDLE_WORKER)

    assert record.body == "<redacted>"


def test_the_emitters_own_records_are_masked_and_are_no_jobs(tmp_path, monkeypatch):
    declared = "job_id=02000000,submission_id=a,node_id=b,team=ml"
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", declared)
    settings = Settings(once=True, mask_pattern=(re.compile("acct-[0-9]+"),))
    with (
        Receiver() as receiver,
        closing(Emitter(settings, export_settings.load(receiver.environ))) as emitter,
    ):
        announce_start_failed(emitter, "no answer from redis://:hunter2@cache for acct-7")
        assert emitter.drain()

    (record,) = receiver.records
    masked = "no answer from redis://:<redacted>@cache for <redacted>"
    assert record.body.endswith(masked) and record.attributes["reason"] == masked
    assert record.resource["team"] == "ml"
    assert record.resource.keys().isdisjoint({"job_id", "submission_id", "node_id"})
