"""Whose a wait or a start timeout is, and that each is one event."""

import json

import pytest

from raylog_otel.transform import events
from tests.support.stages import JOB, nanoseconds

OTHER_JOB = "03000000"
GCS, RAYLET, MONITOR = "gcs_server.out", "raylet.out", "monitor.log"
GROUP = "3d9a5b0a1c0e6f2b7a4c8d1e5f60"


def cpp(time, text):
    return f"[2026-12-25 {time},000 W 20 20] (raylet) a.cc:1: {text}\n"


def python(time, text, level="INFO"):
    return f"2026-12-25 {time},300\t{level} a.py:1 -- {text}\n"


def lease(time, asker, resources="{GPU: 2, CPU: 1}"):
    text = f"The lease with ID 00000000{asker} cannot be scheduled right now. It requires"
    return cpp(time, f"{text} {resources} for placement, however the cluster currently cannot")


def driver(job):
    return job + "f" * 48


def actor_lease(time, job):
    return cpp(time, f"Leasing worker for actor. actor_id={'a' * 24}{job} job_id={job} node_id=5c")


def group(time, job):
    text = f"Registering placement group, placement group id = {GROUP}{job}, name = , strategy = 0"
    return cpp(time, text)


NO_TYPE = "Error: No available node types can fulfill resource request {'CPU': 1.0, 'GPU': 2.0}."
STATUS = "\nPending Demands:\n {'CPU': 4.0} * 5 (PACK): 1+ pending placement groups"


@pytest.fixture
def session(stages):
    session = stages().write(GCS, cpp("10:00:00", "GCS server is up"))
    for pid, job in enumerate((JOB, OTHER_JOB)):
        session.write(f"worker-{str(pid) * 56}-{job}-{pid + 1}.out", ":task_name:f\n")
    return session


def waits(records):
    return [
        (each.attributes["reason"], each.ids[0])
        for each in records
        if each.event == "ray.job_waiting"
    ]


@pytest.mark.parametrize(
    ("gcs", "raylet", "said", "expected"),
    [
        ("", lease("10:01:00", driver(JOB)), NO_TYPE, JOB),
        ("", lease("10:01:00", "1" * 56), NO_TYPE, OTHER_JOB),
        (actor_lease("10:01:00", JOB), lease("10:01:00", "e" * 56), NO_TYPE, JOB),
        (
            actor_lease("10:01:00", JOB) + actor_lease("10:01:00", OTHER_JOB),
            lease("10:01:00", "e" * 56),
            NO_TYPE,
            None,
        ),
        ("", lease("10:01:00", driver(JOB)) + lease("10:01:01", driver(OTHER_JOB)), NO_TYPE, None),
        ("", lease("10:01:00", driver(JOB), "{GPU: 1}"), NO_TYPE, None),
        (group("10:01:00", JOB), "", STATUS, JOB),
        (group("10:01:00", JOB) + group("10:01:01", OTHER_JOB), "", STATUS, None),
    ],
    ids=[
        *("driver's task", "worker's task", "actor", "actors of two jobs"),
        *("tasks of two jobs", "other resources", "group", "groups of two jobs"),
    ],
)
def test_a_demand_has_a_job_only_if_it_can_be_no_others(session, gcs, raylet, said, expected):
    session.write(GCS, gcs).write(RAYLET, raylet).write(MONITOR, python("10:01:04", said))

    assert [job for _, job in waits(session.read(MONITOR))] == [expected]


def test_each_job_that_the_raylet_refuses_waits_once(session):
    jobs = [JOB, OTHER_JOB] * 50
    session.write(RAYLET, "".join(lease("10:01:00", driver(job)) for job in jobs))

    assert waits(session.read(RAYLET)) == [("no_node_free", JOB), ("no_node_free", OTHER_JOB)]


def test_a_demand_in_a_drivers_log_is_no_wait_of_that_job(session):
    session.write("job-driver-a.log", f"\x1b[33m(autoscaler +1m23s)\x1b[0m {NO_TYPE}\n")

    assert waits(session.read_all()) == []


@pytest.mark.parametrize("said", [NO_TYPE, STATUS])
def test_a_wait_that_ray_repeats_in_two_files_is_one_event_across_restarts(session, said):
    records = []
    for minute in (*range(10, 20), 30):
        stamp = str(nanoseconds(f"2026-12-25T10:{minute}:00") // 10**9)
        event = {"event_id": str(minute), "message": said, "timestamp": stamp, "severity": "INFO"}
        session.write("events/event_AUTOSCALER.log", json.dumps(event) + "\n")
        records += session.write(MONITOR, python(f"10:{minute}:00", said)).read_all()
        session.restart()

    assert len(waits(records)) == 2  # It stopped, and began again at 10:30.


def submitted(name, text="Started a ray job {}."):
    stamp = str(nanoseconds("2026-12-25T10:00:00") // 10**9)
    event = {"event_id": name + text, "message": text.format(name), "timestamp": stamp}
    return json.dumps(event | {"custom_fields": {"submission_id": name}}) + "\n"


TIMED_OUT = python(
    "10:15:01", "Job supervisor actor failed to start within 900.0 seconds.", "ERROR"
)


def failures(records):
    return [
        (each.ids[1], each.attributes["failure.kind"])
        for each in records
        if each.event == "ray.job_failed"
    ]


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ("", "a"),
        (submitted("b") + submitted("b", "Completed a ray job {} with a status SUCCEEDED."), "a"),
        (submitted("b"), None),
    ],
    ids=["alone", "the other has ended", "either"],
)
def test_a_start_timeout_is_a_failure_of_the_only_job_that_fits(session, others, expected):
    session.write("events/event_JOBS.log", submitted("a") + others)

    records = session.write("dashboard_agent.log", TIMED_OUT).read_all()

    assert failures(records) == [(expected, events.cluster.START_TIMEOUT.kind)]


def test_a_start_timeout_outlives_a_fault_in_its_diagnosis(session, monkeypatch):
    monkeypatch.setattr(events, "diagnose", lambda *_: 1 / 0)
    session.write("events/event_JOBS.log", submitted("a")).write("dashboard_agent.log", TIMED_OUT)

    assert failures(session.read_all()) == [("a", events.cluster.START_TIMEOUT.kind)]


def test_the_demand_of_a_strict_pack_group_is_a_wait(stages):
    line = (
        "2026-12-25 10:00:00,000\tINFO a.py:1 -- Error: No available node types can fulfill "
        "resource request defaultdict(<class 'float'>, {'CPU': 16.0}). Add suitable node types\n"
    )

    (record,) = stages().write("monitor.log", line).read("monitor.log")

    assert (record.event, record.attributes["resources"]) == ("ray.job_waiting", "{CPU: 16}")
