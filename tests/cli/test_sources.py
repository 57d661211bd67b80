"""The three commands on the logs of real clusters, from folders and from each backend."""

import json
import shutil
import time

import pytest

from raylog_otel.records import DAY
from tests.support.commands import raylog_otel
from tests.support.loki import Loki
from tests.support.stores import ship, shipped_rows
from tests.support.truth import CAPTURES, CORPUS, truth_of

# One worker makes the passes over the folders, and one fills Loki.
pytestmark = pytest.mark.xdist_group("folders")

NODES = ("head", "worker")
SOURCES = [
    "in_folders",
    "in_victoria",
    pytest.param("in_loki", marks=pytest.mark.xdist_group("loki")),
]


def folders(capture, *nodes):
    return [word for node in nodes or NODES for word in ("--session-dir", CORPUS / capture / node)]


@pytest.fixture(scope="module", params=CAPTURES)
def capture(request):
    return request.param


@pytest.fixture(scope="module")
def in_victoria(capture, victoria_server, tmp_path_factory):
    tenant = f"AccountID={1000 + CAPTURES.index(capture)}"
    env = {**victoria_server.environ, "TZ": truth_of(capture)["tz"]}
    env["OTEL_EXPORTER_OTLP_LOGS_HEADERS"] += f",{tenant}"
    ship([CORPUS / capture / node for node in NODES], tmp_path_factory.mktemp("state"), env)
    victoria_server.flush()
    return ["--from", victoria_server.url, "--header", tenant]


@pytest.fixture(scope="module")
def recent_rows(capture, tmp_path_factory):
    """Shipped in a zone that is not the node's, and moved to within the default range."""
    nodes = [CORPUS / capture / node for node in NODES]
    rows = shipped_rows(nodes, tmp_path_factory.mktemp("state"), {"TZ": "UTC"})
    days = (time.time_ns() - min(rows)[0]) // DAY * DAY
    return [(min(when + days, time.time_ns()), body, fields) for when, body, fields in rows]


@pytest.fixture(scope="module")
def in_loki(recent_rows):
    with Loki() as loki:
        loki.add(recent_rows)
        yield loki.flags


@pytest.fixture
def in_folders(capture):
    return folders(capture)


@pytest.mark.parametrize("source", SOURCES)
def test_every_job_has_its_true_cause_by_either_id(capture, source, request, cli):
    truth, flags = truth_of(capture), request.getfixturevalue(source)
    listed = [job for job in cli("jobs", "--json", *flags).json["jobs"] if job["submission_id"]]
    assert {job["submission_id"]: job["cause"] for job in listed} == truth["causes"]
    assert {job["submission_id"]: job["job_id"] for job in listed} == truth["jobs"]
    for cause, name in {cause: name for name, cause in truth["causes"].items()}.items():
        ids = [each for each in (name, truth["jobs"][name]) if each]
        for known_as in ids[-1:] if source == "in_folders" else ids:  # Folders are slow to read.
            answer = cli("why", known_as, "--json", *flags).json
            assert (answer["submission_id"], answer["cause"]) == (name, cause)


@pytest.mark.xdist_group("loki")
@pytest.mark.parametrize("capture", CAPTURES[:1], indirect=True)
def test_a_vendor_answers_as_loki_does_within_a_minutes_quota(recent_rows, in_loki, vendor, cli):
    vendor.add(recent_rows)
    for words in (["why", "node-lost"], ["why", "bad-on-worker"], ["jobs"]):
        vendor.requests.clear()
        assert cli(*words, "--json", *vendor.flags).json == cli(*words, "--json", *in_loki).json
        assert len(vendor.requests) <= 12, words
    lines = [cli("logs", "hello", "--json", *flags).bodies for flags in (vendor.flags, in_loki)]
    assert sorted(lines[0]) == sorted(lines[1]) != []


def test_folders_answer_as_the_backend_does(capture, in_victoria, cli):
    def both(*words):
        return cli(*words, "--json", *folders(capture)), cli(*words, "--json", *in_victoria)

    here, there = both("jobs")
    assert here.json == there.json
    for job in ("bad-on-worker", "oom"):
        here, there = both("why", job)
        assert here.json == there.json
    for job in ("uv-ok", "bad-on-worker"):
        here, there = both("logs", job)
        assert sorted(here.bodies) == sorted(there.bodies)
    here, there = both("logs", "oom", "--grep", "Killing")
    (ours,), (theirs,) = here.records, there.records
    assert ours == {**theirs, "attributes": {**theirs["attributes"], "submission_id": "oom"}}


@pytest.mark.parametrize(
    ("job", "first_line", "file"),
    [
        (
            "twin-b",
            "(install): missing-beta==2.0 could not be installed on ray-head",
            "runtime_env",
        ),
        (
            "task-env",
            "(install): missing-gamma could not be installed on ray-worker",
            "runtime_env",
        ),
        ("oom", "Ray killed hog (pid 14", "raylet.out"),
        ("segfault", "crashed with SIGSEGV on ray-worker", "worker-"),
        ("node-lost", "(node_dead): node ray-worker", "event_GCS.log"),
        ("raises", "RuntimeError: row 12 is not a number", "job-driver-raises.log"),
        ("exits", "(exit): its entrypoint exited with code 3", "job-driver-exits.log"),
    ],
)
def test_the_cause_comes_first_then_the_evidence(capture, in_victoria, job, first_line, file, cli):
    first, _, evidence, *rest = cli("why", job, *in_victoria).out.splitlines()
    assert first.startswith(f"{job} failed") and first_line in first
    date, _, node, name = evidence.split()
    assert date.startswith("2026-12-2") and node.startswith("ray-") and name.startswith(file)
    assert "What to try" in rest


def test_an_install_that_failed_alike_on_two_nodes_names_no_wrong_one(cli):
    def place(capture, job):
        return cli("why", job, "--json", *folders(capture)).json["summary"].partition(" on ")[2]

    assert place("ray-2.61", "bad-on-worker") == "ray-worker/dee6b7"
    assert place("ray-2.61", "bad-on-head") == "ray-head/61082c"
    assert place("ray-2.44", "bad-on-head") == "ray-worker/51c842 or ray-head/5f366d"


def test_the_logs_of_a_failed_install_are_those_of_the_node_that_tried_it(cli):
    def installers(job):
        found = cli("logs", job, "--grep", "Run cmd", "--source", "runtime_env", "--json", *flags)
        return {record["attributes"]["host.name"] for record in found.records}

    flags = folders("ray-2.61")
    assert installers("bad-on-worker") == {"ray-worker"}
    assert installers("bad-on-head") == {"ray-head"}


def test_the_readers_zone_and_the_time_of_copying_change_nothing(capture, tmp_path):
    shutil.copytree(CORPUS / capture, tmp_path / "copy", copy_function=shutil.copyfile)
    copies = [word for node in NODES for word in ("--session-dir", tmp_path / "copy" / node)]
    at_home = raylog_otel(
        "logs", "hello", "--json", *folders(capture), env={"TZ": truth_of(capture)["tz"]}
    )
    abroad = raylog_otel("logs", "hello", "--json", *copies, env={"TZ": "Asia/Kathmandu"})
    assert abroad.stdout == at_home.stdout
    bodies = [json.loads(line)["body"] for line in abroad.stdout.splitlines()]
    ended = bodies.index("Completed a ray job hello with a status SUCCEEDED.")
    assert bodies[0] == "Started a ray job hello." and bodies.index("hello from a task") < ended


def test_reading_leaves_the_folder_as_it_was(cli, tmp_path):
    copy = shutil.copytree(CORPUS / "ray-2.61" / "head", tmp_path / "head")
    before = {path: path.stat().st_mtime_ns for path in copy.rglob("*")}
    assert cli("jobs", "--session-dir", copy).code == 0
    assert {path: path.stat().st_mtime_ns for path in copy.rglob("*")} == before


def test_with_the_head_alone_the_causes_hold_and_the_absent_node_is_named(capture, cli):
    truth, listed = truth_of(capture), cli("jobs", "--json", *folders(capture, "head"))
    causes = {job["submission_id"]: job["cause"] for job in listed.json["jobs"]}
    assert causes.items() >= truth["causes"].items()
    assert f"1 of 2 nodes were not read ({truth['nodes']['worker'][:6]})" in listed.err


def test_a_worker_alone_knows_its_kill_and_says_that_the_head_is_missing(capture, cli):
    answer = cli("why", truth_of(capture)["jobs"]["oom"], "--json", *folders(capture, "worker"))
    assert answer.json["cause"] == "oom"
    assert "may have outlived" in answer.json["notes"][-1]
    assert "the head's logs were not read" in answer.err


def test_jobs_shows_set_up_time_and_cache_hits(cli):
    listed = cli("jobs", "--json", *folders("ray-2.61")).json
    jobs = {job["submission_id"]: job for job in listed["jobs"]}
    hits = {name: jobs[name]["cache_hit"] for name in ("hello", "pip-ok", "shared-1", "shared-3")}
    assert hits == {"hello": None, "pip-ok": False, "shared-1": True, "shared-3": True}
    assert jobs["pip-ok"]["setup_s"] == pytest.approx(3.466 + 3.75, abs=0.01)
    assert (jobs["pip-ok"]["duration_s"], len(jobs["pip-ok"]["nodes"])) == (13, 2)
    (shared,) = [each for each in listed["setup"]["environments"] if each["jobs"] == 4]
    assert (shared["installs"], shared["install_s"]) == (2, 7.216)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("filters", "found", "left_out"),
    [
        (["--task", "greet"], "hello from a task", "step done on rank 0"),
        (["--actor", "Trainer(rank=1)"], "step done on rank 1", "step done on rank 0"),
        (["--source", "DRIVER,event"], "driver says goodbye", "hello from a task"),
        (["--node", "61082c"], "driver says goodbye", "hello from a task"),
        (["--node", "ray-worker"], "hello from a task", "driver says goodbye"),
        (["--level", "Warning"], "cache is nearly full", "hello from a task"),
        (["--grep", "rank [12]$"], "step done on rank 2", "step done on rank 0"),
        (["--grep", "日本語"], "naïve café 日本語 ✓", "hello from a task"),
    ],
)
@pytest.mark.parametrize("capture", CAPTURES[:1], indirect=True)
def test_each_filter_narrows_a_jobs_logs(capture, source, filters, found, left_out, request, cli):
    bodies = cli("logs", "hello", "--json", *filters, *request.getfixturevalue(source)).bodies
    assert found in bodies and left_out not in bodies


def test_no_secret_is_printed(capture, cli):
    printed = cli("logs", "--json", *folders(capture)).out
    assert "with-secrets" in printed
    assert not [secret for secret in truth_of(capture)["secrets"] if secret in printed]


def test_a_wrong_flag_gets_the_usage_of_its_command(cli):
    refused = cli("logs", "--name", "etl")

    assert refused.code == 2
    assert "usage: raylog-otel logs" in refused.err
    assert "--grep" in refused.err
