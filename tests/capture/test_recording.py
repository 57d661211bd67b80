"""Where a job's logs go, who ships them, and what is said when that fails."""

import getpass
import os
import shlex
import stat
from collections import Counter

import pytest

from raylog_otel.capture import Job, job_files
from raylog_otel.knowledge import exec_jobs
from raylog_otel.node import exec_folders
from tests.support.commands import raylog_otel
from tests.support.execs import job_in, notices, python
from tests.support.pretend_ray import make_session, start_raylet
from tests.support.receiver import Receiver, Reply
from tests.support.stores import shipped_rows
from tests.support.waiting import until

LOCAL = python("""
    import sys
    from tests.support.execs import run_local_cluster
    print("before", flush=True)
    for _ in range(int(sys.argv[1])):
        run_local_cluster(lambda session_dir: print("in", session_dir.name, flush=True))
    raise ValueError("no such shard")
""")
# It joins the session in its first argument as the job in its second, and waits for a line.
JOINS = python("""
    import sys
    from tests.support.execs import connect
    connect(*sys.argv[1:])
    sys.stdin.readline()
""")


def of_job(receiver, submission_id):
    return receiver.find(lambda each: each.resource.get("submission_id") == submission_id)


def events(records):
    return Counter(each.event for each in records if each.event)


def test_a_command_that_never_uses_ray_is_shipped_as_a_job(execs, receiver):
    words = (*python("print('hello'); raise KeyError('lr')"), "--password", "hunter2hunter2")

    result = execs.run(*words, flags=["--name", "bert"], env=receiver.environ)

    records = of_job(receiver, job_in(result.stderr))
    assert (records, notices(result.stderr)) == (receiver.records, [])
    assert events(records) == {"ray.job_started": 1, "ray.job_failed": 1}
    assert receiver.bodies("hello") == ["hello"]
    tags = {(each.resource["job_name"], each.resource["job_owner"]) for each in records}
    assert tags == {("bert", getpass.getuser())}
    end = receiver.events("ray.job_failed")[0].attributes
    assert (end["failure.summary"], end["process.exit.code"]) == ("KeyError: 'lr'", 1)
    assert "--password" in end["job.entrypoint"] and "hunter2" not in str(end)


def test_a_mistyped_id_is_told_the_nearest_job_where_ray_never_ran(execs, cli):
    name = job_in(execs.run("true").stderr)

    result = cli("why", name[:-1], "--json")

    assert result.json["error"] == "unknown_job" and name in str(result.json["choices"])


def test_output_is_shipped_while_the_command_runs(execs, receiver):
    execs.start("sh", "-c", "echo early; read go", env=receiver.environ)

    receiver.wait_for(lambda record: record.body == "early")


def test_each_job_ships_only_the_cluster_that_it_began(execs, receiver, tmp_path, why):
    old = make_session(tmp_path / "ray", node_id="a1")
    (old.parent / "session_latest").symlink_to(old)

    running = [execs.start(*LOCAL, "1", env=receiver.environ) for _ in range(2)]

    sessions = set()
    for out, err in [process.communicate(timeout=120) for process in running]:
        session = out.split()[-1]
        pid, records = session.rpartition("_")[2], of_job(receiver, job_in(err))
        (task,) = receiver.find(lambda each, pid=pid: each.body.endswith(f"task of {pid}"))
        assert task in records and task.resource["ray.session"] == session
        assert events(records) == {"ray.job_started": 1, "ray.job_failed": 1}
        found = why(job_in(err))
        assert (found["session"], found["job_id"], notices(err)) == (session, "01000000", [])
        sessions.add(session)
    assert {each.resource.get("ray.session") for each in receiver.records} == {None, *sessions}


def test_a_job_that_goes_through_several_sessions_is_one_job(execs, cli, why, backend, tmp_path):
    result = execs.run(*LOCAL, "2")
    name = job_in(result.stderr)
    backend.add(shipped_rows(exec_folders.to_read(name), tmp_path / "state"))

    for source in ([], backend.flags):
        (job,) = cli("jobs", "--json", *source).json["jobs"]
        assert (job["submission_id"], job["state"]) == (name, "FAILED")
        assert why(name, *source)["summary"] == "ValueError: no such shard"
        bodies = cli("logs", name, "--json", *source).bodies
        assert "before" in bodies and sum(each.startswith("task of") for each in bodies) == 2


def test_with_no_backend_no_emitter_starts_and_the_job_is_running(execs, why):
    process = execs.start("sh", "-c", "echo early; read go")
    process.stdout.readline()

    assert why(job_in(process.stderr.readline()))["state"] == "RUNNING"
    assert not [each for each in execs.processes() if "for_exec" in " ".join(each.cmdline())]


def test_a_nodes_emitter_ships_the_job_and_only_its_own_drivers(execs, host, receiver):
    host.start()
    receiver.wait_for(lambda record: record.event == "ray.node_started")
    two = 'read go; "$@" 02000000; env -i PYTHONPATH="$PYTHONPATH" "$@" 03000000'
    driver = ("sh", *JOINS, host.session_dir)

    with Receiver() as other:
        first = execs.start("sh", "-c", two, *driver, env=other.environ)
        second = execs.start("sh", "-c", 'read go; "$@" 04000000', *driver)
        name = job_in(first.stderr.readline())
        receiver.wait_for(lambda record: record.event == "ray.job_started", count=2)
        for process, job_id in ((first, "02000000"), (second, "04000000"), (first, "03000000")):
            print(file=process.stdin, flush=True)
            receiver.wait_for(lambda each, job=job_id: each.body.endswith(f"the driver {job}."))
        said = [process.communicate("\n", timeout=60)[1] for process in (first, second)]

    receiver.wait_for(lambda record: record.event == "ray.job_finished", count=2)
    tasks = receiver.wait_for(lambda record: "task of" in record.body, count=3)
    owners = sorted((each.resource["job_id"], each.resource["submission_id"]) for each in tasks)
    assert owners == [("02000000", name), ("03000000", name), ("04000000", job_in(said[1]))]
    assert not other.requests and not notices("".join(said))


def test_a_driver_that_rays_own_process_starts_is_not_the_commands(execs, host, receiver):
    host.start()
    starter = python("import subprocess, sys; subprocess.run(sys.argv[2:])")
    as_dashboard = (*starter, "/lib/ray/dashboard/dashboard.py", *JOINS, host.session_dir)
    as_own = (*starter, "train.py", *JOINS, host.session_dir)
    script = f"{shlex.join(map(str, as_dashboard))} 02000000 <>never & read go; "
    script += f"{shlex.join(map(str, as_own))} 03000000"
    os.mkfifo(execs.folder / "never")  # So that the first driver runs on.
    process = execs.start("sh", "-c", script)
    process.stdout.readline()
    print(file=process.stdin, flush=True)

    receiver.wait_for(lambda record: record.body.endswith("the driver 03000000."))

    assert len(receiver.find(lambda record: "has started the driver" in record.body)) == 1


def test_a_node_with_no_emitter_is_shipped_without_speaking_for_it(execs, receiver, tmp_path):
    session_dir = make_session(tmp_path / "ray", node_id="a1")
    (tmp_path / "ray" / "ray_current_cluster").write_text("10.0.0.1:6379")
    start_raylet(session_dir, "a1", "--gcs-address=10.0.0.1:6379", env=execs.mark)

    result = execs.run("echo", "hello", env=receiver.environ)

    assert {each.resource["node_id"] for each in of_job(receiver, job_in(result.stderr))} == {"a1"}
    assert events(receiver.records) == {"ray.job_started": 1, "ray.job_finished": 1}


def test_a_node_whose_emitter_cannot_send_is_told_of(execs, host, receiver):
    receiver.policy = lambda request: Reply(401)
    host.start()
    until(lambda: len(receiver.requests) > 1)

    (notice,) = notices(execs.run("true").stderr)

    assert "not sent yet" in notice and "401" in notice


def test_what_a_dead_backend_did_not_get_can_be_sent_later(execs, receiver):
    receiver.stop()

    result = execs.run("sh", "-c", "echo hello; exit 3", env=receiver.environ)

    (notice,) = notices(result.stderr)
    assert (result.returncode, result.stdout) == (3, "hello\n") and "cannot connect" in notice
    receiver.start()
    again = notice.partition("To send the rest: raylog-otel ")[2].split()
    assert raylog_otel(*again, env=receiver.environ).returncode == 0
    assert receiver.bodies("hello") == ["hello"] and receiver.events("ray.job_failed")


@pytest.mark.parametrize(
    ("name", "value", "is_shipped"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "?", False),
        ("RAYLOG_OTEL_MASK", "maybe", False),
        ("RAYLOG_OTEL_RULES", "no-such-rules.yaml", True),
    ],
)
def test_a_wrong_setting_is_one_notice(execs, receiver, output, name, value, is_shipped):
    result = execs.run("echo", "hello", env={**receiver.environ, name: value})

    (notice,) = notices(result.stderr)
    assert (result.returncode, result.stdout) == (0, "hello\n")
    assert name in notice or value in notice
    assert (output(job_in(result.stderr)), bool(receiver.records)) == (["hello"], is_shipped)


def test_a_log_that_cannot_be_written_is_one_notice(execs):
    limited = ("sh", "-c", 'ulimit -f 8; exec "$@"', "sh")

    result = execs.run("seq", "100000", launcher=limited)

    (notice,) = notices(result.stderr)
    assert (result.returncode, len(result.stdout.split())) == (0, 100_000)
    assert "log is incomplete" in notice


def test_a_folder_that_others_can_open_is_not_used(execs):
    exec_folders.root().mkdir()
    exec_folders.root().chmod(0o777)

    result = execs.run("echo", "hello")

    assert result.stdout == "hello\n" and "not a private folder" in notices(result.stderr)[0]
    assert not os.listdir(exec_folders.root())


def test_what_is_kept_is_private_and_the_commands_own_files_are_as_usual(execs, host, tmp_path):
    host.start()

    execs.run("touch", "own", umask=0o022)

    kept = [*host.session_dir.rglob("*exec_*"), exec_folders.root()]
    assert [path.stat().st_mode & 0o077 for path in kept] == [0] * 4
    assert stat.S_IMODE((tmp_path / "own").stat().st_mode) == 0o644


@pytest.mark.parametrize(("jobs", "size"), [(2, 10**6), (100, 15)], ids=["number", "size"])
def test_the_oldest_jobs_are_removed_unless_they_run(execs, monkeypatch, jobs, size):
    monkeypatch.setattr(exec_folders, "MOST_JOBS", jobs)
    monkeypatch.setattr(exec_folders, "MOST_BYTES", size)
    locks = [exec_folders.create(exec_jobs.new_id()) for _ in range(5)]
    for number, lock in enumerate(locks):
        (lock.folder / "logs").mkdir()
        (lock.folder / "logs" / "output").write_text("ten bytes\n")
        os.utime(lock.folder, (number, number))
    for lock in locks[1:]:
        lock.release()

    exec_folders.remove_oldest()

    assert [lock.folder.exists() for lock in locks] == [True, False, False, True, True]


def test_the_output_is_rotated_and_one_older_part_is_kept(execs, monkeypatch, output):
    monkeypatch.setattr(job_files, "ROTATE_BYTES", 4)
    job = Job(exec_jobs.new_id(), ["count"], "count", "ana", 0)
    files = job_files.JobFiles(exec_folders.create(job.submission_id).folder, job)

    for number in range(5):
        files.add_output(b"%d\n" % number)

    assert output(job.submission_id) == ["2", "3", "4"]


def test_a_job_is_compared_with_its_last_good_run_without_naming_a_folder(execs, why):
    good, other, failed, last = (
        job_in(execs.run("sh", "-c", f"exit {code}", flags=("--name", name)).stderr)
        for name, code in (("bert", 0), ("vit", 0), ("bert", 1), ("bert", 2))
    )

    assert why(last)["changes"]["against"]["submission_id"] == good
    assert why(failed, "--against", other)["changes"]["summary"] == "the entrypoint"
