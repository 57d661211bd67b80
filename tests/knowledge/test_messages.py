"""Every wording of the tested releases of Ray, and what is said of any other release."""

# ruff: noqa: E501

import os
import re
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from raylog_otel.knowledge import messages
from tests.support.truth import CORPUS

ROOT = Path(__file__).parents[2]
FOLDERS = CORPUS.parent / "memory_kills"
GIB = 1 << 30


class Kill(NamedTuple):
    release: str  # That wrote the example.
    minors: range  # Of Ray 2, whose raylets hold the same format strings.
    submission: str
    job_id: str
    task: str
    pid: int
    worker: str
    gigabytes: float
    node_gigabytes: float
    threshold: float


KILLS = [
    Kill("2.47.1", range(44, 50), "actor", "03000000", "Cache.__init__", 690, "0f270b48", 2.48, 3.89, 0.1642),
    Kill("2.50.1", range(50, 55), "task", "02000000", "load_dataset", 473, "9e1f6990", 2.52, 3.93, 0.165),
    Kill("2.55.1", range(55, 56), "task", "02000000", "load_dataset", 475, "c9eccad1", 2.57, 4.03, 0.1686),
    Kill("2.56.1", range(56, 57), "many", "04000000", "shuffle", 728, "4e89919d", 2.40, 3.97, 0.165),
    Kill("2.58.2", range(57, 59), "actor", "03000000", "Cache.__init__", 622, "df5aad90", 2.73, 4.21, 0.176),
    Kill("2.59.0", range(59, 62), "many", "04000000", "shuffle", 748, "1940a4eb", 2.45, 3.95, 0.165),
]  # fmt: skip
each_kill = pytest.mark.parametrize("kill", KILLS, ids=lambda kill: kill.release)


def text_of(release, name):
    return (FOLDERS / f"ray-{release}" / "logs" / name).read_text()


def assert_facts(facts, kill):
    assert (facts["task_name"], facts["process.pid"]) == (kill.task, kill.pid)
    assert facts["worker_id"].startswith(kill.worker)
    sizes = [facts[f"memory.{name}_bytes"] / GIB for name in ("worker", "used", "total")]
    assert sizes == pytest.approx([kill.gigabytes, kill.node_gigabytes, 23.54])
    assert facts["memory.threshold"] == kill.threshold


def test_each_tested_release_has_an_example_of_its_kill():
    covered = [(2, minor) for kill in KILLS for minor in kill.minors]
    assert covered == [(2, n) for n in range(messages.OLDEST_RAY[1], messages.NEWEST_RAY[1] + 1)]


@each_kill
def test_a_kill_is_one_event_with_its_job_and_its_largest_victim(stages, kill):
    session, logs = stages(), FOLDERS / f"ray-{kill.release}" / "logs"
    for path in sorted(filter(Path.is_file, logs.rglob("*"))):
        session.write(path.relative_to(logs).as_posix(), path.read_bytes())

    records = session.read_all()

    (event,) = (each for each in records if each.event == "ray.oom_kill")
    assert event.ids == (kill.job_id, kill.submission)
    assert_facts(event.attributes, kill)
    quotes = [each for each in records if "Memory on the node" in each.body]
    assert {each.file for each in quotes} == {
        "raylet.out",
        "event_RAYLET.log",
        f"job-driver-{kill.submission}.log",
    }
    assert [(each.ids, "disable worker killing" in each.body) for each in quotes] == [
        (event.ids, True)
    ] * 3


@each_kill
def test_the_raylets_report_alone_gives_the_job(stages, kill):
    records = stages().write("raylet.out", text_of(kill.release, "raylet.out")).read_all()

    assert [each.ids[0] for each in records if each.event] == [kill.job_id]


@each_kill
@pytest.mark.parametrize("source", ["raylet.out", "job-driver"])
def test_why_names_the_victim_and_the_largest_processes(cli, tmp_path, kill, source):
    folder = shutil.copytree(FOLDERS / f"ray-{kill.release}", tmp_path / "session")
    if source != "raylet.out":
        (folder / "logs" / "raylet.out").unlink()
    for path in folder.rglob("*"):
        os.utime(path, (time.time() + 3 * 86400,) * 2)  # Copied days after the job.

    told = cli("why", kill.submission, "--json", "--session-dir", folder).json

    assert told["cause"] == "oom"
    assert told["summary"].endswith(
        f"Ray killed {kill.task} (pid {kill.pid}), which used {kill.gigabytes:.2f} GB"
    )
    assert source in str(told["evidence"][0])
    assert_facts(told["details"], kill)
    commands = [user["command"] for user in told["details"]["top_users"]]
    assert len(commands) == 10 and commands[0].startswith("ray::")
    assert not [each for each in commands if re.search("\t|suggestions|Refer to|[,;]$", each)]


@pytest.mark.parametrize("release", ["2.56.1", "2.59.0"])
def test_a_worker_that_was_considered_and_spared_is_no_victim(release):
    report = text_of(release, "raylet.out")
    assert "job ID=01000000" in report

    assert messages.killed_jobs(report) == {"04000000"}
    assert len(messages.killed_workers(report)) == 3


def test_why_does_not_blame_the_later_kill_of_a_worker_that_was_spared_at_first(cli, tmp_path):
    def sparing(task, text):
        return re.sub(rf"Selected to kill: (?=.*task name={task})", "", text)

    logs = shutil.copytree(FOLDERS / "ray-2.59.0", tmp_path / "session") / "logs"
    report, driver = (logs / "raylet.out").read_text(), logs / "job-driver-many.log"
    (logs / "raylet.out").write_text(sparing("tokenize", report) + sparing("shuffle", report))
    driver.write_text(sparing("tokenize", driver.read_text()))

    told = cli("why", "many", "--json", "--session-dir", logs.parent).json

    assert "Ray killed shuffle" in told["summary"]


@pytest.mark.parametrize("release", ["2.56.1", "2.59.0"])
def test_a_kill_of_only_an_idle_worker_names_no_job(stages, release):
    report = text_of(release, "raylet.out").replace("Selected to kill: (Task", "(Task")

    records = stages().write("raylet.out", report).read_all()

    (event,) = (each for each in records if each.event)
    assert (event.ids, event.attributes.get("task_name")) == ((None, None), None)
    assert event.attributes["memory.worker_bytes"] == round(0.05 * GIB)


@pytest.mark.parametrize("release", ["2.56.1", "2.59.0"])
def test_each_job_in_one_report_gets_its_own_victim(stages, release):
    report = text_of(release, "raylet.out").replace("job ID=04000000", "job ID=05000000", 1)

    records = stages().write("raylet.out", report).read_all()

    assert [(each.ids[0], each.attributes["task_name"]) for each in records if each.event] == [
        ("04000000", "shuffle"),
        ("05000000", "tokenize"),
    ]
    assert messages.memory_kill(report, "06000000")["task_name"] == ""


CPP = "[2026-12-25 02:25:07,255 I 163 163] (raylet) a.cc:522: "
PYTHON = "2026-12-25 02:26:08,426\tERROR runtime_env_agent.py:419 -- "
ID = "5f366d5bad909b3da71bc87301b0fd9d0bf48730893b853daaca740f"
ENV = '{"env_vars": {"RAY_worker_niceness": "0"}}'
# The releases, the pattern, a line, and a part of the line that the pattern must capture.
WORDINGS = [
    ("2.44-2.48", messages.NODE_REGISTERED, f"Registering node info, address = 127.0.0.2, node name = 127.0.0.2 node_id={ID}", ID),
    ("2.49-2.61", messages.NODE_REGISTERED, f"Registering new node. node_id={ID} node_name=127.0.0.2 node_address=127.0.0.2", ID),
    ("2.44-2.53", messages.RAYLET_ACTION, f"{CPP}Started worker process with pid 410, the token is 0", "410"),
    ("2.54-2.61", messages.RAYLET_ACTION, f"{CPP}Started worker process with pid 475 worker_id={ID}", "475"),
    ("2.44-2.51", messages.RAYLET_ACTION, f"{CPP}Disconnecting client, graceful=false, disconnect_type=4, has_creation_task_exception=false worker_id={ID}", ID),
    ("2.52-2.61", messages.RAYLET_ACTION, f"{CPP}Disconnecting worker, graceful=false, disconnect_type=4, has_creation_task_exception=false worker_id={ID} job_id=02000000", ID),
    ("2.52-2.61", messages.RAYLET_ACTION, f"{CPP}Disconnecting driver, graceful=true, disconnect_type=3 worker_id={ID} job_id=02000000", ID),
    ("2.44-2.46", messages.AGENT_ACTION, f"{PYTHON}Runtime env creation failed for 3 times, don't retry any more.", "3"),
    ("2.47-2.61", messages.AGENT_ACTION, f"{PYTHON}runtime_env creation failed 3 times, giving up.", "3"),
    ("2.44-2.46", messages.AGENT_ACTION, f"{PYTHON}Successfully created runtime env: {ENV}, the context: {{}}", "Successfully created"),
    ("2.47-2.61", messages.AGENT_ACTION, f"{PYTHON}Successfully created runtime env: {ENV}, context: {{}}", "Successfully created"),
    ("2.50-2.61", messages.TASK_RETRY, "(raylet) Task decode failed. There are 1 retries remaining, so the task will be retried. Error: ", "decode"),
    ("2.44-2.61", messages.LOGGED_VERSION, "Ray cluster metadata ray_version=2.55.1 ray_commit=237c2455", "2.55.1"),
]  # fmt: skip


@pytest.mark.parametrize(("releases", "pattern", "line", "fact"), WORDINGS)
def test_a_reworded_line_gives_the_same_fact(releases, pattern, line, fact):
    if isinstance(pattern.pattern, bytes):
        line, fact = line.encode(), fact.encode()

    assert fact in pattern.match(line).groups(), releases


@pytest.mark.parametrize(
    "work",
    [
        "RayTask ID: fffffffffffffffff83418a4d4dbb39902cd43a103000000",
        "Lease ID: 0000000004000000ffffffffffffffffffffffffffffffffffffffffffffffff",
    ],
    ids=["2.44-2.49", "2.50-2.61"],
)
def test_a_crash_gives_its_worker_in_either_wording(work):
    detail = "Worker unexpectedly exits with a connection error code 2. End of file."
    text = (
        "A worker died or was killed while executing a task by an unexpected system error. To "
        f"troubleshoot the problem, check the logs for the dead worker. {work} Worker ID: {ID} "
        f"Node ID: {ID[::-1]} Worker IP address: 127.0.0.2 Worker port: 10013 Worker PID: 877 "
        f"Worker exit type: SYSTEM_ERROR Worker exit detail: {detail}"
    )

    assert messages.WORKER_CRASH.match(text.encode())
    assert messages.worker_crash(text) == {"worker_id": ID, "process.pid": 877, "reason": detail}


OLDEST, NEWEST = ("{}.{}".format(*each) for each in (messages.OLDEST_RAY, messages.NEWEST_RAY))
NEXT = f"{messages.NEWEST_RAY[0]}.{messages.NEWEST_RAY[1] + 1}"


@pytest.mark.parametrize(
    ("version", "words"),
    [
        (f"{NEXT}.0", f"newer than {NEWEST}"),
        (f"{NEXT}.0rc1", f"newer than {NEWEST}"),
        ("2.1000.0", f"newer than {NEWEST}"),
        ("3.0.0.dev0", f"newer than {NEWEST}"),
        ("2.9.3", f"older than {OLDEST}"),
    ],
)
def test_an_untested_ray_is_named_with_the_risk_and_a_fix(version, words):
    risk, fix = messages.untested(version)

    assert risk.startswith(f"Ray {version} is {words}") and "can be missed" in risk
    assert fix.startswith("upgrade")


@pytest.mark.parametrize("version", [f"{OLDEST}.0", "2.55.1", f"{NEWEST}.9+site", "", "master"])
def test_a_tested_or_unknown_ray_gets_no_warning(version):
    assert messages.untested(version) is None


def test_the_tested_range_is_the_one_that_is_installed_and_promised():
    """The newest is not compared with what is installed, which is whatever was released last."""
    oldest = re.search(r"OLDEST_RAY := \S+==([\d.]+)\.\*", (ROOT / "Makefile").read_text())
    required = re.search(r"ray\[default\]>=([\d.]+)", (ROOT / "pyproject.toml").read_text())
    promised = re.findall(r"Ray (\d+\.\d+) to (\d+\.\d+)", (ROOT / "README.md").read_text())

    assert (oldest[1], required[1]) == (OLDEST, OLDEST)
    assert set(promised) == {(OLDEST, NEWEST)}
