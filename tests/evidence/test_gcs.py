"""The rate of look-ups, with the real child but a stand-in for Ray. tests/e2e asks a real GCS."""

import json
import sys
from datetime import datetime

import pytest

from raylog_otel.evidence import gcs
from raylog_otel.node.identity import Node, SessionNodes
from tests.support.stages import NODE, OUT
from tests.support.waiting import until

RAYLET = """
import json, os
from types import SimpleNamespace as Fields

def note(text):
    with open(os.environ["CALLS"], "a") as calls:
        print(text, file=calls)

class JobID:
    from_hex = staticmethod(bytes.fromhex)

class GcsClient:
    def __init__(self, address):
        note("child")
        print("Ray's own noise")
        if os.environ.get("RAY_AUTH_TOKEN") != "right":
            raise PermissionError("wrong token")

    def get_all_job_info(self, **options):
        note("request")
        return {
            number: Fields(
                job_id=number.to_bytes(4, "little"),
                start_time=0,
                entrypoint="",
                config=Fields(
                    ray_namespace="_ray_internal_dashboard" if number == 501 else "",
                    metadata={"job_submission_id": f"job-{number}"},
                ),
            )
            for number in range(1, 502)
        }

    async def async_get_all_actor_info(self, **options):
        with open(os.environ["CALLS"] + ".pending") as pending:
            name, node_id, env = json.load(pending)
        address = Fields(node_id=bytes.fromhex(node_id))
        times = {"start_time": 0, "end_time": 0}
        name = "_ray_internal_job_actor_" + name
        return {1: Fields(name=name, address=address, serialized_runtime_env=env, **times)}

    def internal_kv_keys(self, prefix, **options):
        return []

    def internal_kv_multi_get(self, keys, **options):
        return {}
"""


@pytest.fixture
def live(stages, tmp_path):
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray" / "__init__.py").touch()
    (tmp_path / "ray" / "_raylet.py").write_text(RAYLET)
    calls, sessions = tmp_path / "calls", []

    def make(token):
        environ = {"PYTHONPATH": str(tmp_path), "CALLS": str(calls), "RAY_AUTH_TOKEN": token}
        node = Node(NODE, gcs_address="gcs", ray_python=sys.executable, ray_environ=environ)
        sessions.append(stages(live=True, nodes=SessionNodes(node)))
        return sessions[-1], lambda: calls.read_text().split()

    yield make
    for session in sessions:
        session.pipeline.close()


def read_when_free(session, name, **options):
    def read():
        session.pipeline.poll_gcs(session.now)
        return session.read(name, final=False, **options)

    return until(read)


def test_five_hundred_jobs_cost_one_child_and_one_request(live):
    session, calls = live("right")
    names = [f"worker-{n:056x}-{n.to_bytes(4, 'little').hex()}-{n}.out" for n in range(1, 501)]
    for name in names:
        assert session.write(name, "text\n").read(name, final=False) == []

    records = [read_when_free(session, name)[0] for name in names]

    assert [record.ids[1] for record in records] == [f"job-{number}" for number in range(1, 501)]
    assert calls() == ["child", "request"]


def test_a_refused_look_up_costs_only_the_tag_and_is_tried_again_ever_later(live, caplog):
    session, calls = live("wrong")

    (record,) = read_when_free(session.write(OUT, "text\n"), OUT)

    assert record.ids == ("02000000", None)
    assert "wrong token" in caplog.text
    for _ in range(50):  # Nothing waits for the GCS now, and nothing asks it yet.
        session.pipeline.poll_gcs(session.now)
        assert session.write(OUT, "text\n").read(OUT, final=False)
    assert calls() == ["child"]
    session.pipeline.poll_gcs(session.now + gcs.FIRST_PAUSE_S)
    until(lambda: calls() == ["child", "child"])


def test_an_answer_from_before_an_install_does_not_name_its_owner(live, tmp_path):
    session, _ = live("right")
    env, name = json.dumps({"env_vars": {"RAY_worker_niceness": "0"}}), "runtime_env_agent.log"

    def set_up(submission_id):
        (tmp_path / "calls.pending").write_text(json.dumps([submission_id, NODE, env]))
        prefix = f"{datetime.now():%Y-%m-%d %H:%M:%S,%f}"[:-3] + "\tINFO a.py:1 -- "
        session.write(name, f"{prefix}Creating runtime env: {env} with timeout\n")
        session.write(name, f"{prefix}Successfully created runtime env: {env}, context: {{}}\n")
        session.now += gcs.ASK_EVERY_S
        records = read_when_free(session, name, quiet_s=1)
        session.read(name)
        return records[0].ids[1]

    assert [set_up("first"), set_up("second")] == ["first", "second"]
