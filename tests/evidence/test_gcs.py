"""The rate of look-ups, and what a failed one costs."""

import json
import threading
from datetime import datetime

import pytest

from raylog_otel.attribute.attribution import OWNER_WAIT_S
from raylog_otel.evidence import gcs
from raylog_otel.node.identity import SessionNodes
from tests.support.gcs import driver
from tests.support.stages import JOB, NODE, OUT
from tests.support.waiting import until


@pytest.fixture
def session(stages, pretend_gcs):
    pretend_gcs.drivers = {"ff010000": driver(0, "_ray_internal_dashboard")} | {
        n.to_bytes(4, "little").hex(): driver(0, job_submission_id=f"job-{n}")
        for n in range(1, 501)
    }
    return stages(live=True, nodes=SessionNodes(pretend_gcs.node()))


def read_when_free(session, name, **options):
    def read():
        session.pipeline.poll_gcs(session.now)
        return session.read(name, final=False, **options)

    return until(read)


def test_five_hundred_jobs_cost_one_look_up(session, pretend_gcs):
    names = [f"worker-{n:056x}-{n.to_bytes(4, 'little').hex()}-{n}.out" for n in range(1, 501)]
    for name in names:
        assert session.write(name, "text\n").read(name, final=False) == []

    records = [read_when_free(session, name)[0] for name in names]

    assert [record.ids[1] for record in records] == [f"job-{number}" for number in range(1, 501)]
    assert pretend_gcs.calls.count("GetAllJobInfo") == 1


def test_a_refused_look_up_costs_only_the_tag_and_is_tried_again_ever_later(
    session, pretend_gcs, caplog
):
    pretend_gcs.token = "another"

    (record,) = read_when_free(session.write(OUT, "text\n"), OUT)

    assert record.ids == ("02000000", None)
    assert "wrong token" in caplog.text
    for _ in range(50):  # Nothing waits for the GCS now, and nothing asks it yet.
        session.pipeline.poll_gcs(session.now)
        assert session.write(OUT, "text\n").read(OUT, final=False)
    assert len(pretend_gcs.calls) == 1
    session.pipeline.poll_gcs(session.now + gcs.FIRST_PAUSE_S)
    until(lambda: len(pretend_gcs.calls) == 2)


def test_later_lines_get_their_tag_once_the_gcs_answers_again(session, pretend_gcs):
    pretend_gcs.token = "another"
    assert read_when_free(session.write(OUT, "text\n"), OUT)[0].ids == (JOB, None)
    pretend_gcs.token = None
    session.now += gcs.FIRST_PAUSE_S

    until(lambda: read_when_free(session.write(OUT, "text\n"), OUT)[0].ids == (JOB, "job-2"))


def test_a_gcs_that_hangs_holds_a_line_only_for_the_usual_wait(session, pretend_gcs):
    released = threading.Event()
    pretend_gcs.InternalKVKeys = lambda _: released.wait() and []
    assert session.write(OUT, "text\n").read(OUT, final=False) == []
    session.pipeline.poll_gcs(session.now)
    until(lambda: pretend_gcs.calls)

    session.now += OWNER_WAIT_S
    try:
        session.pipeline.poll_gcs(session.now)
        assert [each.ids for each in session.read(OUT, final=False)] == [(JOB, None)]
    finally:
        released.set()


def test_a_node_that_is_out_of_threads_loses_only_the_tag(session, monkeypatch, caplog):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patched:
        patched.setattr(threading.Thread, "start", refuse)
        (record,) = read_when_free(session.write(OUT, "text\n"), OUT)

    assert record.ids == (JOB, None)
    assert "can't start new thread" in caplog.text


def test_an_answer_from_before_an_install_does_not_name_its_owner(session, pretend_gcs):
    env, name = json.dumps({"env_vars": {"RAY_worker_niceness": "0"}}), "runtime_env_agent.log"

    def set_up(submission_id):
        pretend_gcs.supervisors = [(submission_id, NODE, env)]
        prefix = f"{datetime.now():%Y-%m-%d %H:%M:%S,%f}"[:-3] + "\tINFO a.py:1 -- "
        session.write(name, f"{prefix}Creating runtime env: {env} with timeout\n")
        session.write(name, f"{prefix}Successfully created runtime env: {env}, context: {{}}\n")
        session.now += gcs.ASK_EVERY_S
        records = read_when_free(session, name, quiet_s=1)
        session.read(name)
        return records[0].ids[1]

    assert [set_up("first"), set_up("second")] == ["first", "second"]
