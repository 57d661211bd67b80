"""What the lean profile ships, and that the answers do not depend on it."""

import pytest

from tests.support.stages import ERR, JOB, WORKER
from tests.support.stores import shipped_rows
from tests.support.truth import CAPTURES, CORPUS, truth_of

STAMP = "2026-12-25 11:00:00,000"
CORE = f"python-core-worker-{WORKER}_77.log"


def native(level, text):
    return f"[{STAMP} {level} 9 9] (raylet) main.cc:1: {text}\n"


def python(level, text, module="app.py"):
    return f"{STAMP}\t{level} {module}:1 -- {text}\n"


@pytest.mark.parametrize(
    ("name", "line", "is_shipped"),
    [
        ("raylet.out", native("I", "Job 02000000 already started in worker pool."), False),
        ("dashboard.log", python("INFO", "Dashboard head http address"), False),
        ("dashboard.log", python("DEBUG", "Loading a module"), False),
        ("runtime_env_agent.log", python("INFO", "Unused runtime env {}."), False),
        ("serve/proxy_10.0.0.1.log", f"INFO {STAMP} proxy 10.0.0.1 -- Got endpoints\n", False),
        ("raylet.out", native("W", "The node is low on disk"), True),
        ("raylet.out", native("I", "Spilled 2048 MiB, 3 objects"), True),
        ("raylet.err", "terminate called after throwing an instance of 'std::bad_alloc'\n", True),
        ("gcs_server.out", native("I", "GCS server received SIGTERM, shutting down..."), True),
        ("runtime_env_agent.log", python("INFO", "Successfully created runtime env: {}"), True),
        ("runtime_env_setup-02000000.log", python("INFO", "Installing python requirements"), True),
        (ERR, python("DEBUG", "batch 3"), True),
        ("job-driver-train.log", python("INFO", "Connected to Ray cluster.", "worker.py"), True),
        ("tpu_logs/tpu_driver.INFO", "I1225 11:00:00.000000 7 init.cc:1] Starting\n", True),
    ],
)
def test_lean_leaves_out_only_rays_routine_lines(stages, name, line, is_shipped):
    lean = stages(profile="lean").write(name, line)

    assert len(lean.read_all()) == is_shipped
    assert lean.dropped["routine"] == (not is_shipped)


def test_a_job_whose_worker_prints_nothing_still_shows_on_the_node(stages):
    lean = stages(profile="lean").write(ERR, f":job_id:{JOB}\n")
    lean.write(CORE, native("I", "first") + native("I", "second"))

    assert [(each.body, each.ids[0]) for each in lean.read_all()] == [("first", JOB)]
    assert lean.write(CORE, native("I", "third")).read_all() == []


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_backend_answers_alike_from_either_profile(capture, victoria, cli, tmp_path):
    truth, nodes = truth_of(capture), [CORPUS / capture / node for node in ("head", "worker")]

    def shipped_and_answered(profile):
        env = {"TZ": truth["tz"], "RAYLOG_OTEL_PROFILE": profile}
        rows = shipped_rows(nodes, tmp_path / profile, env)
        victoria.account += 1
        victoria.add(rows)
        commands = [("jobs",), *(("why", job) for job in truth["causes"])]
        answers = [cli(*words, "--json", *victoria.flags).json for words in commands]
        return len(rows), sum(fields.get("log_origin") == "user" for *_, fields in rows), answers

    full, lean = map(shipped_and_answered, ("full", "lean"))

    assert lean[1:] == full[1:]
    assert 0 < lean[1] < lean[0] < full[0] / 2
