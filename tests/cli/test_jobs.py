"""What `jobs` lists, from folders and from each backend."""

import pytest

from raylog_otel.evidence import failed_jobs
from raylog_otel.node import state
from raylog_otel.node.identity import Node
from raylog_otel.node.state import SavedInfo, SavedJob
from raylog_otel.records import SECOND, rfc3339
from tests.support.scenes import HEAD_ID, WORKER_ID, Scene
from tests.support.stores import shipped_rows

LONG_ID = "raysubmit_tqCmgrGTDybwQBMq"


def submit_only(scene, name, at):
    scene.head.event(at, "JOBS", f"Started a ray job {name}.", submission_id=name)


def give_names(scene, **names):
    """As the head's emitter would have saved them."""
    folder = state.StateFolder(scene.head.folder)
    state.save_node(folder, state.SavedNode(Node(HEAD_ID), scene.head.folder))
    attributes = {"job.entrypoint": "python a.py", "job.metadata.team": "nlp"}
    rows = [
        SavedJob("", key, False, 2**62, [SavedInfo(0, {"job_name": a, "job_owner": b}, attributes)])
        for key, (a, b) in names.items()
    ]
    state.save_jobs(folder.node(HEAD_ID), rows)


@pytest.fixture
def busy(scene):
    """The scene began an hour ago, so second 3000 was ten minutes ago."""
    old, failed, silent = (
        scene.submit(name, at) for at, name in enumerate(("old", "f", LONG_ID), 1)
    )
    old.task(10, 11, "working")
    old.exit(20, 0)
    failed.task(30, 12, "loading")
    failed.die_of(3300, "KeyError: " + "'label' " * 20)
    silent.driver(60, "step 1")
    submit_only(scene, "waits", 100)
    names = {"f": ("bert [large]", "Ana"), LONG_ID: ("nightly-eval-of-all-the-models", "bo")}
    give_names(scene, waits=("bert-small", "ana"), **names)
    return scene


@pytest.fixture(params=["folders", "victoria", "loki", "datadog", "cloud_logging"])
def source(request, busy, tmp_path):
    if request.param == "folders":
        return busy.flags
    backend = request.getfixturevalue(request.param)
    backend.add(shipped_rows([busy.head.folder, busy.worker.folder], tmp_path))
    return backend.flags


def listed(cli, *flags):
    return {job["submission_id"]: job for job in cli("jobs", "--json", *flags).json["jobs"]}


def test_jobs_have_their_names_and_states_however_late_the_list_begins(busy, source, cli):
    every, recent = listed(cli, *source), listed(cli, "--since", "10m", *source)
    why = cli("why", "f", "--since", "10m", "--json", *source).json

    assert [(job["job_name"], job["job_owner"], job["state"]) for job in every.values()] == [
        (None, None, "SUCCEEDED"),
        ("bert [large]", "Ana", "FAILED"),
        ("nightly-eval-of-all-the-models", "bo", "RUNNING"),
        ("bert-small", "ana", "PENDING"),
    ]
    assert (every["f"]["entrypoint"], every["f"]["metadata"]) == ("python a.py", {"team": "nlp"})
    assert every["f"]["nodes"] == [HEAD_ID, WORKER_ID]
    assert recent == {name: job for name, job in every.items() if name != "old"}
    assert (why["state"], why["cause"], why["job_owner"]) == ("FAILED", "exception", "Ana")


def test_a_job_that_never_ended_is_not_recent_once_its_cluster_is_silent(busy, tmp_path, cli):
    gone = Scene(tmp_path / "gone", "session_2026-01-01_00-00-00_000001_7")
    gone.submit("lost")

    assert "lost" in listed(cli, *busy.flags, *gone.flags)
    assert list(listed(cli, "--since", "10m", *busy.flags, *gone.flags)) == ["f", LONG_ID, "waits"]
    assert cli("jobs", "--since", "1m", *busy.flags).err == "raylog-otel: found no jobs\n"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--owner", "ANA"], ["f", "waits"]),
        (["--owner", "an"], []),
        (["--owner", "*"], ["f", LONG_ID, "waits"]),
        (["--name", "bert*"], ["f", "waits"]),
        (["--name", "bert [large]", "--name", "old"], ["old", "f"]),
        (["--state", "pending,Running"], [LONG_ID, "waits"]),
        (["--state", "FAILED", "--state", "pending", "--owner", "ana"], ["f", "waits"]),
        (["--cause", "exception"], ["f"]),
        (["--node", "ray-worker"], ["old", "f"]),
        (["--node", "ray-worker/bbbbbb", "--cause", "none"], ["old"]),
    ],
)
def test_a_job_must_fit_every_filter(busy, cli, flags, expected):
    assert list(listed(cli, *flags, *busy.flags)) == expected


def test_a_wrong_state_is_refused_and_an_empty_list_says_why(busy, cli):
    refused, empty = cli("jobs", "--state", "done"), cli("jobs", "--owner", "cy", *busy.flags)

    assert refused.code == 2 and "'done' is not one of succeeded, failed" in refused.err
    assert (empty.code, empty.out) == (0, "") and "keep none of 4 jobs" in empty.err


def test_a_running_job_shows_how_long_it_has_run_and_been_silent(busy, cli, monkeypatch):
    job = listed(cli, *busy.flags)[LONG_ID]
    monkeypatch.setattr("time.time_ns", lambda: (busy.began + 3603) * SECOND)

    (line,) = (each for each in cli("jobs", *busy.flags).out.splitlines() if LONG_ID in each)

    assert "  1 h 00 min  " in line and "  59 min 03 s  " in line
    assert (job["duration_s"], job["last_output"]) == (None, rfc3339((busy.began + 60) * SECOND))


@pytest.mark.parametrize("width", [80, 100, 140, 250])
def test_the_table_fits_the_terminal_and_loses_no_column(busy, cli, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))

    out = cli("jobs", *busy.flags).out

    assert max(map(len, out.splitlines())) <= width
    for text in (LONG_ID, "04000000", "bert [large]", "Ana", "PENDING", "exception  KeyError"):
        assert text in out


def test_a_pipe_gets_one_line_for_each_job(busy, cli, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)

    _, *rows = cli("jobs", *busy.flags).out.partition("\n\n")[0].splitlines()

    assert [row.split()[0] for row in rows] == ["old", "f", LONG_ID, "waits"]


def test_a_job_that_never_connects_runs_once_its_entrypoint_has_started(scene, cli):
    submit_only(scene, "shell", 1)
    before = listed(cli, *scene.flags)["shell"]["state"]
    scene.worker.python(2, "jobs/supervisor-shell.log", "Submitting job with RAY_ADDRESS = a:1")

    assert (before, listed(cli, *scene.flags)["shell"]["state"]) == ("PENDING", "RUNNING")


def start_driver(scene, at, number):
    core = f"python-core-driver-0{number}000000{'f' * 48}_{number}.log"
    first = f"[{scene.head.stamp(at)} I 5 5] a.cc:1: Constructing CoreWorkerProcess. pid: {number}"
    scene.head.write(at, core, first)


def test_rays_own_drivers_are_not_listed_and_a_users_is(scene, cli):
    scene.head.python(1, "dashboard_ServeHead.log", "Connected to Ray cluster.")
    start_driver(scene, 1.01, 1)
    scene.worker.write(2, f"worker-{7:056x}-01000000-7.out", ":job_id:01000000\n:task_name:f\nhi")
    for module, at in (("Data", 10), ("Train", 10.01)):
        scene.head.python(at, f"dashboard_{module}Head.log", "Connected to Ray cluster.")
    for at, number in ((10.03, 2), (10.04, 3), (20, 4)):
        start_driver(scene, at, number)

    assert [job["job_id"] for job in cli("jobs", "--json", *scene.flags).json["jobs"]] == [
        "04000000"
    ]


def test_a_users_driver_that_starts_with_one_of_rays_is_listed(scene, cli):
    scene.head.python(10, "dashboard_agent.log", "Connected to Ray cluster.")
    start_driver(scene, 10.01, 1)
    start_driver(scene, 10.02, 2)

    assert "02000000" in cli("jobs", *scene.flags).out


def test_only_logs_has_the_folders_diagnose_a_failure_for_its_event(busy, cli, monkeypatch):
    calls, diagnose = [], failed_jobs.diagnose
    monkeypatch.setattr(failed_jobs, "diagnose", lambda *each: calls.append(1) or diagnose(*each))

    assert cli("jobs", *busy.flags).code == cli("why", "f", *busy.flags).code == 0
    assert not calls
    (event,) = cli("logs", "f", "--grep", "FAILED", "--json", *busy.flags).records
    assert (event["attributes"]["failure.cause"], len(calls)) == ("exception", 1)
