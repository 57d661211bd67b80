"""The diagnosis on `ray.job_failed`."""

import json
import os

import pytest

from raylog_otel.evidence import failed_jobs
from tests.support.stages import ERR, JOB

EVENTS = "events/event_JOBS.log"
SUBMITTED, ENDED = 1704103200, 1704103260  # 2024-01-01 10:00 and 10:01 UTC.
BEGINS = "2024-01-01 10:00:00,000\tINFO job_manager.py:588 -- Runtime env is setting up.\n"
KEY_ERROR = ("exception", "exception", "KeyError: 'label'")
UNKNOWN = ("unknown", "unknown", "no record shows why")


def raised(exception):
    frame = '  File "/srv/app/a.py", line 1, in <module>\n    f()'
    return f"Traceback (most recent call last):\n{frame}\n{exception}\n"


def echoed(text, name="Learner", pid=955):
    prefix = f"\x1b[36m({name} pid={pid}, ip=10.0.0.3)\x1b[0m "
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def died(pid, detail="Worker unexpectedly exits with a connection error code 2. End of file."):
    return (
        "\x1b[33m(raylet)\x1b[0m A worker died or was killed while executing a task by an "
        f"unexpected system error. Worker ID: {pid:056} Worker PID: {pid} "
        f"Worker exit type: SYSTEM_ERROR Worker exit detail: {detail}\n"
    )


def job_events(name, later_s=0):
    said = {
        SUBMITTED: "Started a ray job {}.",
        ENDED: "Completed a ray job {} with a status FAILED.",
    }
    events = (
        {"event_id": f"{name}{time + later_s}", "source_type": "JOBS", "severity": "INFO"}
        | {"message": text.format(name), "timestamp": str(time + later_s)}
        | {"custom_fields": {"submission_id": name}}
        for time, text in said.items()
    )
    return "".join(json.dumps(each) + "\n" for each in events)


def fail(session, output, name="a", later_s=0):
    """A job whose driver ran on this node, printed `output` and exited with 1."""
    session.write(f"job-driver-{name}.log", BEGINS + output)
    session.write(
        f"jobs/supervisor-{name}.log",
        "2024-01-01 10:00:01,000\tINFO job_supervisor.py:379 -- Submitting job with RAY_ADDRESS\n"
        "2024-01-01 10:00:59,000\tINFO job_supervisor.py:441 -- "
        f"Job {name} entrypoint command exited with code 1\n",
    )
    return session.write(EVENTS, job_events(name, later_s))


def diagnoses(records):
    return [
        tuple(each.attributes[f"failure.{name}"] for name in ("cause", "kind", "summary"))
        for each in records
        if each.event == "ray.job_failed"
    ]


RAY_STARTED = "2024-01-01 10:00:30,000\tINFO worker.py:2007 -- Started a local Ray instance.\n"
NCCL_ABORT = (
    "[rank0]:[E0101 10:00:50.764999389 ProcessGroupNCCL.cpp:685] [Rank 0] Watchdog caught "
    "collective operation timeout: WorkNCCL(SeqNum=2817, OpType=ALLREDUCE, Timeout(ms)=600000)\n"
    "Fatal Python error: Aborted\n"
)
ACTOR_DIED = raised(
    "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.\n"
    "\tpid: 955\nThe actor is dead because its worker process has died."
)
HOOK = (
    "Traceback (most recent call last):\n"
    '  File "/lib/site-packages/ray/_private/runtime_env/setup_hook.py", line 252, in load\n'
    "    setup_func()\nKeyError: 'TRACKING_URI'\n\n"
)
REQUEST_FAILED = (
    "ERROR 2024-01-01 10:00:58,297 chat_Chat rva40z17 01cbbc73-0b2b-49f3-91a1-7019b97f8d5e -- "
    "Request failed.\n"
)


@pytest.mark.parametrize(
    ("output", "cause", "words"),
    [
        (raised("torch.OutOfMemoryError: CUDA out of memory."), "gpu", "GPU ran out of memory"),
        ("the score is below the threshold\n", "exit", "below the threshold"),
        ("no shard 7\n" + RAY_STARTED, "exit", "code 1: no shard 7"),
        (
            echoed(raised("ZeroDivisionError: division by zero"), pid=994)
            + echoed(NCCL_ABORT)
            + died(955)
            + died(975)
            + ACTOR_DIED,
            "exception",
            "ZeroDivisionError",
        ),
        (
            died(7, "Failed to execute the setup hook method. Function name:None")
            + HOOK
            + raised("ray.exceptions.WorkerCrashedError: The worker died unexpectedly."),
            "exception",
            "TRACKING_URI",
        ),
        (
            raised("HTTPError: 500 Server Error: Internal Server Error for url: http://localhost/")
            + echoed(REQUEST_FAILED + raised("TypeError: no int"), "ServeReplica:chat:Chat"),
            "exception",
            "TypeError: no int",
        ),
    ],
    ids=[
        "gpu",
        "exit",
        "Ray's own last line",
        "a rank's error behind a timeout",
        "set-up hook",
        "replica",
    ],
)
def test_the_event_names_the_cause_that_the_drivers_log_shows(stages, output, cause, words):
    [(found, _, summary)] = diagnoses(fail(stages(), output).read(EVENTS))

    assert found == cause
    assert words in summary


def test_a_workers_error_is_not_blamed_if_the_driver_ran_elsewhere(stages):
    session = stages().write("job-driver-a.log", BEGINS).write(EVENTS, job_events("a"))
    session.write(ERR, f":job_id:{JOB}\n:task_name:f\n" + raised("ValueError: handled"))
    session.pipeline.index.jobs.state(JOB, "a")  # As the GCS would say.

    assert diagnoses(session.read(EVENTS)) == [UNKNOWN]


def test_a_job_is_not_given_the_cause_of_an_earlier_one_with_its_id(stages):
    session = fail(stages(), raised("KeyError: 'label'"))
    first = session.read(EVENTS)
    second = fail(session, "", later_s=100).read(EVENTS)
    os.utime(session.logs / "jobs/supervisor-a.log", (ENDED, ENDED))
    session.write("job-driver-a.log", BEGINS).write(EVENTS, job_events("a", 200))
    on_another_node = session.read(EVENTS)

    causes = [each[0] for each in diagnoses(first + second + on_another_node)]
    assert causes == ["exception", "exit", "unknown"]


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (lambda: raised("ValueError: bad batch: " + "0.25, " * 200_000), "exception"),
        (lambda: raised("ValueError: " + "x" * 5_000_000), "unknown"),
        (lambda: raised("KeyError: 'label'") * 100_000, "exception"),
        (lambda: raised("KeyError: 'label'") + echoed("step 1\n") * 10_000, "exception"),
        (lambda: raised("KeyError: 'label'") + echoed("step 1\n") * 30_000, "unknown"),
        (lambda: "\r 5%|█ | 5/100 [00:01<00:19]" * 40_000 + raised("KeyError: 1"), "exception"),
    ],
    ids=["long line", "line out of reach", "tracebacks", "echoes", "echoes out of reach", "bar"],
)
def test_little_of_a_huge_log_is_parsed_and_no_cause_is_guessed(stages, monkeypatch, output, cause):
    sizes, frame = [], failed_jobs.frame
    monkeypatch.setattr(
        failed_jobs,
        "frame",
        lambda chunk, *rest: sizes.append(len(chunk.data)) or frame(chunk, *rest),
    )

    [(found, _, summary)] = diagnoses(fail(stages(), output()).read(EVENTS))

    assert found == cause
    assert len(summary) <= 300
    assert sum(sizes) < 300_000


def test_a_burst_of_failures_is_diagnosed_a_few_at_a_time_across_restarts(stages):
    session = stages(live=True)
    for number in range(100):
        fail(session, raised("KeyError: 'label'"), f"job{number}")

    steps = []
    while records := session.read(EVENTS):
        steps.append(records)
        session.restart()

    assert max(len(diagnoses(each)) for each in steps) <= 16
    failed = [each for step in steps for each in step if each.event == "ray.job_failed"]
    assert [each.ids[1] for each in failed] == [f"job{number}" for number in range(100)]
    assert set(diagnoses(failed)) == {KEY_ERROR}
    assert len({each.attributes["failure.fingerprint"] for each in failed}) == 1


def test_a_fault_in_the_diagnosis_costs_only_the_cause(stages, monkeypatch, caplog):
    diagnose = failed_jobs.diagnose
    monkeypatch.setattr(
        failed_jobs,
        "diagnose",
        lambda records, table: diagnose(records, table) if records.job.name == "c" else 1 / 0,
    )
    session = stages()
    for name in "abc":
        fail(session, raised("KeyError: 'label'"), name)

    found = diagnoses(session.read(EVENTS))

    assert [each[0] for each in found] == ["unknown", "unknown", "exception"]
    assert caplog.text.count("cannot be diagnosed") == 1


@pytest.mark.parametrize(
    "output",
    [
        raised("OSError: no route to postgres://app:Zq7secret9@db/main"),
        raised(f"OSError: {'no ' * 88}route to postgres://app:Zq7secret9xxxxxxxxxxxxxxx@db/main"),
        raised("OSError: refused for acme-Zq7secret9"),
        echoed("ERROR: refused with password=Zq7secret9\n") + died(955) + ACTOR_DIED,
        "-----BEGIN PRIVATE KEY-----\n" + ("Zq7secret9" * 6 + "Abcd\n") * 3,
    ],
    ids=["url", "where the summary is cut", "own pattern", "echo", "key"],
)
def test_the_summary_is_masked(stages, output):
    [(cause, _, summary)] = diagnoses(fail(stages(mask_pattern=r"acme-\w+"), output).read(EVENTS))

    assert cause != "unknown"
    assert "Zq7" not in summary
