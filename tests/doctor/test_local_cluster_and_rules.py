from contextlib import closing

import pytest

from tests.doctor import test_doctor
from tests.doctor.test_doctor import HOOK
from tests.support.execs import Execs, python
from tests.support.pretend_ray import make_session, start_raylet

doctor = test_doctor.doctor

LOCAL = python("""
    from tests.support.execs import run_local_cluster
    run_local_cluster(lambda _: input("runs\\n"))
""")
RULES = """\
- kind: site.quota
  patterns: [quota exceeded]
  summary: the quota is used up
"""


@pytest.fixture
def execs(tmp_path):
    with closing(Execs(tmp_path)) as execs:
        yield execs


def test_a_cluster_from_ray_init_is_told_to_use_exec_though_the_hook_is_set(execs, doctor):
    process = execs.start(*LOCAL, env=HOOK)
    process.stdout.readline(), process.stdout.readline()
    running = doctor(HOOK)
    process.communicate("\n", timeout=60)

    for checks in (running, doctor(HOOK)):
        assert checks["hook"]["status"] == "fail" and "ray.init()" in checks["hook"]["detail"]
        assert all("raylog-otel exec" in checks[name]["fix"] for name in ("hook", "emitter"))


def test_a_cluster_that_exec_ships_passes_while_it_runs_and_afterwards(execs, doctor, receiver):
    process = execs.start(*LOCAL, env=receiver.environ)
    receiver.wait_for(lambda record: "has started the driver" in record.body)
    running = doctor({})
    process.communicate("\n", timeout=60)

    for checks in (running, doctor({})):
        assert (checks["hook"]["status"], checks["emitter"]["status"]) == ("ok", "ok")


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [(RULES, "ok", "is valid"), (RULES + "  colour: red\n", "fail", "colour"), (None, "fail", "")],
    ids=["valid", "a wrong key", "missing"],
)
def test_this_shells_rules_file_is_checked(tmp_path, doctor, text, status, said):
    if text:
        (tmp_path / "rules.yaml").write_text(text)

    found = doctor({"RAYLOG_OTEL_RULES": tmp_path / "rules.yaml"})["rules"]

    assert found["status"] == status and said in found["detail"] and "rules.yaml" in found["detail"]


def test_the_rules_file_that_ray_was_started_with_is_checked(tmp_path, doctor, monkeypatch):
    (tmp_path / "rules.yaml").write_text(RULES)
    session_dir = make_session(tmp_path / "ray", node_id="a1")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        raylet = start_raylet(session_dir, "a1", env={"RAYLOG_OTEL_RULES": "rules.yaml"})

    found = doctor({})["rules"]

    raylet.kill()
    assert found["detail"] == f"{tmp_path}/rules.yaml is valid"
