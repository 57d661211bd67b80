"""The cases that the captures lack: waits, restarts, doubt and two nodes in one folder."""

import json

import pytest

from raylog_otel.node.identity import Node, SessionNodes
from raylog_otel.records import Chunk, Mark
from tests.support.stages import ERR, JOB, NODE, OUT, WORKER, WRITTEN, nanoseconds, unpack

PRESTARTED = f"worker-{WORKER}-ffffffff-77.out"
CORE = f"python-core-worker-{WORKER}_77.log"
SETUP = "runtime_env_setup-01000000.log"


def python_line(seconds, text, place="worker.py:1"):
    return f"2026-12-25 10:00:{seconds}\tINFO {place} -- {text}\n"


def cpp_line(seconds, text):
    return f"[2026-12-25 10:00:{seconds} I 5 5] a.cc:1: {text}\n"


def connect(session, submission_id, seconds):
    session.write(
        f"job-driver-{submission_id}.log", python_line(seconds, "Connected to Ray cluster.")
    )


def start_driver(session, job_id, seconds):
    name = f"python-core-driver-{job_id}{'f' * 48}_5.log"
    session.write(name, cpp_line(seconds, "Constructing CoreWorkerProcess. pid: 5"))


def test_names_follow_the_markers_across_a_restart(stages):
    session = stages().write(PRESTARTED, f":job_id:{JOB}\n:task_name:f\none\n:actor_name:A\ntwo\n")
    records = session.read(PRESTARTED)
    path = session.logs / PRESTARTED
    path.write_bytes(b"x" * path.stat().st_size)  # The markers are gone, as after a rotation.
    session.restart()

    records += session.write(PRESTARTED, "three\n:task_name:A.g\nfour\n").read(PRESTARTED)

    assert [
        (
            each.body,
            each.ids[0],
            each.attributes.get("actor_name"),
            each.attributes.get("task_name"),
        )
        for each in records
    ] == [
        ("one", JOB, None, "f"),
        ("two", JOB, "A", None),
        ("three", JOB, "A", None),
        ("four", JOB, "A", "A.g"),
    ]


def test_a_marker_that_begins_a_file_beats_what_the_file_before_it_said(stages):
    old, new = b":job_id:02000000\n:task_name:f\none\n", b":job_id:03000000\ntwo\n"
    marks = (Mark(len(old + new), WRITTEN),)
    chunk = Chunk(PRESTARTED, old + new, 0, marks, restarts=(len(old),), final=True)

    records = unpack(stages().pipeline.process(chunk, 0))

    found = [(each.ids[0], each.attributes.get("task_name")) for each in records]
    assert found == [("02000000", "f"), ("03000000", None)]


def test_a_prestarted_workers_core_log_waits_for_its_job(stages):
    session = stages(live=True).write(PRESTARTED, "").write(CORE, cpp_line("00,000", "first"))
    assert session.read(CORE, final=False, quiet_s=2) == []

    session.write(PRESTARTED, f":job_id:{JOB}\n:task_name:f\n")

    assert [record.ids[0] for record in session.read(CORE, final=False, quiet_s=2)] == [JOB]


@pytest.mark.parametrize("end", ["five seconds", "a flush"])
def test_a_wait_for_an_owner_ends_and_is_not_repeated(stages, end):
    session = stages(live=True).write(CORE, cpp_line("00,000", "first"))
    assert session.read(CORE, final=False, quiet_s=2) == []
    session.now += 5 if end == "five seconds" else 0

    records = session.read(CORE, final=end == "a flush", quiet_s=2)
    session.now = 5.1
    records += session.write(CORE, cpp_line("01,000", "next")).read(CORE, final=False, quiet_s=2)

    assert [(each.body, each.ids) for each in records] == [
        ("first", (None, None)),
        ("next", (None, None)),
    ]


@pytest.mark.parametrize(
    ("connects", "starts", "owners"),
    [
        ({"a": "00,000"}, {"02000000": "00,020"}, ["a"]),
        ({"a": "00,000"}, {"02000000": "00,700"}, ["a"]),
        ({"a": "00,000"}, {"02000000": "03,000"}, [None]),
        ({"a": "00,000", "b": "00,500"}, {"02000000": "00,010", "03000000": "00,510"}, ["a", "b"]),
        ({"a": "00,000", "b": "00,005"}, {"02000000": "00,010", "03000000": "00,020"}, [None] * 2),
        ({"a": "00,000", "b": "00,280"}, {"02000000": "00,300", "03000000": "00,600"}, [None] * 2),
        ({"a": "00,000"}, {"02000000": "00,010", "03000000": "00,020"}, [None] * 2),
    ],
    ids=[
        "soon",
        "slow",
        "too late",
        "in turn",
        "at once",
        "slow and crossed",
        "a plain driver too",
    ],
)
def test_a_driver_is_paired_only_where_one_submission_fits(stages, connects, starts, owners):
    session = stages()
    for submission_id, seconds in connects.items():
        connect(session, submission_id, seconds)
    for job_id, seconds in starts.items():
        start_driver(session, job_id, seconds)

    found = [each.ids for each in session.read_all() if each.file.startswith("python-core")]

    assert found == list(zip(starts, owners, strict=True))


def test_a_backlog_does_not_wait_for_what_the_files_never_said(stages):
    session = stages(live=True)
    set_up(session, {"env_vars": {"RAY_worker_niceness": "0"}}, "01000000")

    assert len(session.read("runtime_env_agent.log", final=False, quiet_s=1)) == 2


def test_a_submission_with_two_drivers_has_no_one_job(stages):
    session = stages()
    for job_id, second in (("02000000", "00"), ("03000000", "30")):
        connect(session, "a", f"{second},000")
        start_driver(session, job_id, f"{second},010")

    ids = [record.ids for record in session.read_all()]

    assert ids == [(None, "a"), (None, "a"), ("02000000", "a"), ("03000000", "a")]


def set_up(session, env, job_id, *, eager=False):
    env = json.dumps(env)
    session.write(
        "runtime_env_agent.log", python_line("00,000", f"Creating runtime env: {env} with timeout")
    )
    session.write(
        f"runtime_env_setup-{job_id}.log", python_line("01,000", "Downloading", "packaging.py:1")
    )
    session.write(
        "runtime_env_agent.log",
        python_line("02,000", f"Successfully created runtime env: {env}, context: {{}}"),
    )
    if eager:
        session.write(
            "raylet.out",
            cpp_line("00,000", f"[Eagerly] Start install runtime environment for job {job_id}."),
        )
    session.write("raylet.out", cpp_line("02,001", f"Create runtime env for job {job_id}"))


@pytest.mark.parametrize(
    ("variables", "eager", "job_id"),
    [
        ({"RAY_worker_niceness": "0"}, False, None),
        ({"RAY_worker_niceness": "0"}, True, "01000000"),
        ({}, False, "01000000"),
    ],
    ids=["Ray's own", "a user's that inherits the mark", "a user's"],
)
def test_job_01000000_is_a_users_only_where_the_files_show_it(stages, variables, eager, job_id):
    session = stages()
    set_up(session, {"env_vars": variables}, "01000000", eager=eager)

    records = session.read_all()

    assert {each.ids for each in records if each.file == SETUP or each.event} == {(job_id, None)}


@pytest.mark.parametrize("writer", ["05000000", "ray_client_server_23000"])
def test_an_install_beside_a_submissions_does_not_take_its_id(stages, writer):
    session = stages()
    supervisors = {
        "env_vars": {"RAY_worker_niceness": "0"},
        "config": {"log_files": ["job-driver-other.log"]},
    }
    for env in (supervisors, {"working_dir": "gcs://a.zip"}):
        line = python_line("00,000", f"Creating runtime env: {json.dumps(env)} with timeout")
        session.write("runtime_env_agent.log", line)
    name = f"runtime_env_setup-{writer}.log"
    session.write(name, python_line("01,000", "Downloading", "packaging.py:1"))

    assert [record.ids for record in session.read(name)] == [(None, None)]


@pytest.mark.parametrize("name", [OUT, PRESTARTED])
def test_a_worker_that_prints_another_workers_log_keeps_its_job(stages, name):
    session = stages().write(name, f":job_id:{JOB}\nown\n:job_id:09000000\nquoted\n")

    assert [record.ids[0] for record in session.read(name)] == [JOB, JOB]


def test_a_system_line_finds_a_submission_whose_id_begins_like_a_job_id(stages):
    session = stages().write("job-driver-20261225-run.log", "")
    session.write("dashboard_agent.log", python_line("00,000", "No logs for job 20261225-run."))

    assert [record.ids for record in session.read_all()] == [(None, "20261225-run")]


@pytest.mark.parametrize("prefix", ["(main pid=5)", "\x1b[1;36m(APIServer pid=5)\x1b[0;0m"])
def test_a_drivers_line_with_its_own_pid_is_no_echo(stages, prefix):
    session, name = stages(), "job-driver-a.log"
    start_driver(session, JOB, "00,000")

    (record,) = session.write(name, f"{prefix} serving\n").read(name)

    assert record.body.endswith("serving")


def test_an_env_that_names_its_submission_tells_both_ids_and_its_copy_is_dropped(stages):
    session = stages()
    env = {"config": {"log_files": ["/tmp/ray/session/logs/job-driver-named.log"]}}
    set_up(session, env, JOB, eager=True)
    session.write("job-driver-named.log", python_line("01,000", "Downloading", "packaging.py:1"))
    session.write(OUT, "from a task\n")

    records = session.read_all()

    assert [each.ids for each in records if each.body == "Downloading"] == [(JOB, "named")]
    assert records[-1].ids == (JOB, "named")


@pytest.mark.parametrize(
    ("line", "is_echo"),
    [
        ("\x1b[36m(Trainer(rank=1) pid=178, ip=10.0.0.3)\x1b[0m step", True),
        ("\x1b[36m(pid=, ip=10.0.0.3)\x1b[0m I1225 10:13:24.190115 18 a.cc:8] from libtpu", True),
        ("(f pid=178, ip=10.0.0.3) with RAY_COLOR_PREFIX=0", True),
        ("(f pid=77) from a worker of this node, with no colour", True),
        (
            json.dumps({"levelname": "INFO", "message": "m", "worker_id": WORKER, "node_id": NODE}),
            True,
        ),
        (python_line("00,000", f"m job_id={JOB} worker_id={WORKER} node_id={NODE}"), True),
        ("\x1b[1;36m(EngineCore_0 pid=91)\x1b[0;0m from vLLM's subprocess", False),
        (python_line("00,000", f"m job_id={JOB} worker_id={JOB}{'f' * 48} node_id={NODE}"), False),
    ],
)
def test_only_rays_echo_is_dropped_from_a_drivers_log(stages, line, is_echo):
    name = "job-driver-a.log"
    default, keeping = (
        each.write(OUT, "").write(name, line + "\n") for each in (stages(), stages(keep_copies="1"))
    )

    assert (len(default.read(name)), default.dropped["copy"]) == (not is_echo, is_echo)
    assert len(keeping.read(name)) == 1


@pytest.mark.parametrize(
    ("name", "line"),
    [
        (ERR, ":actor_name:ServeReplica:a:B\nINFO 2026-12-25 10:00:00,000 a_B r1 -- text\n"),
        ("ray-data/ray-data-dataset_1.log", python_line("00,000", "text")),
        ("tpu_logs/d.h.u.log.ERROR.20261225-100000.7", "E1225 10:00:00.000001 7 a.cc:1] text\n"),
    ],
)
def test_a_copy_is_shipped_where_its_original_is_missing(stages, name, line):
    assert [record.body for record in stages().write(name, line).read(name)] == ["text"]


@pytest.mark.parametrize(
    ("made", "job_id"),
    [
        ("20261225-100030", JOB),
        ("20261224-100030", None),
        ("20261225-100005", None),
        ("20261225-100055", None),
    ],
    ids=["in its life", "in an earlier session", "before it started", "after it ended"],
)
def test_a_tpu_file_is_the_jobs_whose_worker_had_its_pid_at_the_time(stages, made, job_id):
    session = stages(nodes=SessionNodes(Node(NODE, started_ns=nanoseconds("2026-12-25T10:00:00"))))
    session.write(OUT, f":job_id:{JOB}\n")
    session.write("raylet.out", cpp_line("20,000", "Started worker process with pid 77"))
    session.write("raylet.out", cpp_line("40,000", f"Disconnecting worker, worker_id={WORKER}"))
    name = f"tpu_logs/tpu_driver.h.u.log.INFO.{made}.77"

    (record,) = session.write(name, "I1225 10:00:56.000001 7 a.cc:1] text\n").read(name)

    assert record.ids == (job_id, None)


def test_each_file_of_a_shared_folder_names_its_own_node(stages):
    first = Node("aa", {"node_id": "aa"}, ended_ns=nanoseconds("2026-12-25T10:00:10"))
    second = Node("bb", {"node_id": "bb"}, 1, started_ns=nanoseconds("2026-12-25T10:00:20"))
    session = stages(nodes=SessionNodes(second, (first,)))
    session.write(CORE, cpp_line("01,000", "Initializing worker at address: x node_id=aa"))
    session.write(OUT, "a bare line\n").write("raylet.1.out", cpp_line("05,000", "x"))
    session.write("log_monitor.log", python_line("05,000", "x") + python_line("25,000", "x"))

    nodes = [record.resource["node_id"] for record in session.read_all()]

    assert nodes == ["aa", "aa", "bb", "aa", "bb"]


def test_a_further_nodes_log_waits_until_that_node_is_known(stages):
    session = stages(live=True).write(
        "raylet.1.out", "one\n[2026-12-25 12:00:00,000 I 9 9] a.cc:1: b\n"
    )
    assert session.read("raylet.1.out", final=False) == []

    second = Node("b2" * 28, {"node_id": "b2" * 28}, number=1)
    session.pipeline.set_nodes(SessionNodes(session.nodes.own, (second,)))

    assert {each.resource["node_id"] for each in session.read("raylet.1.out")} == {second.node_id}


@pytest.mark.parametrize(
    ("prefix", "submission_id"),
    [
        ("(EngineCore_DP0 pid=7) ", "a"),
        ("\x1b[1;36m(EngineCore_DP0 pid=7)\x1b[0;0m ", "a"),
        ("(Engine pid=5) ", "a"),
        ("[rank0]: ", "a"),
        ("\x1b[36m(f pid=9)\x1b[0m ", None),
        ("(f pid=9, ip=10.0.0.2) ", None),
        ("(f pid=77) ", None),
    ],
)
def test_a_driver_is_paired_through_a_prefix_but_not_through_an_echo(stages, prefix, submission_id):
    session = stages().write(OUT, f":job_id:{JOB}\n")
    session.write("job-driver-a.log", prefix + python_line("00,000", "Connected to Ray cluster."))
    start_driver(session, JOB, "00,020")

    found = [each.ids for each in session.read_all() if each.file.startswith("python-core")]

    assert found == [(JOB, submission_id)]
