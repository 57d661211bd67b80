"""A wait that lasts is an event each minute, and a wait that has ended is none."""

import json

import pytest

from tests.attribute import test_waits
from tests.attribute.test_waits import (
    GCS,
    GROUP,
    MONITOR,
    NO_TYPE,
    OTHER_JOB,
    RAYLET,
    STATUS,
    cpp,
    driver,
    group,
    lease,
    python,
    submitted,
)
from tests.support.stages import JOB, nanoseconds

EVENTS = "events/event_AUTOSCALER.log"
session = test_waits.session


def repeat(folder, said, minutes, files=(MONITOR, EVENTS)):
    """Ray says it twice in each of these minutes after 10:00. Returns the events."""
    records = []
    for time in (f"10:{minute:02}:{second}" for minute in minutes for second in ("04", "39")):
        stamp = str(nanoseconds(f"2026-12-25T{time}") // 10**9)
        event = json.dumps({"event_id": time, "message": said, "timestamp": stamp}) + "\n"
        for name in files:
            folder.write(name, python(time, said) if name == MONITOR else event)
        records += folder.read_all()
    return [each for each in records if each.event == "ray.job_still_waiting"]


def minutes_and_jobs(events):
    return [(each.attributes["duration_s"] // 60, each.ids[0]) for each in events]


@pytest.mark.parametrize("files", [(MONITOR, EVENTS), (EVENTS,)], ids=["autoscaler v1", "v2"])
def test_a_wait_is_an_event_each_minute_from_its_tenth(session, files):
    session.write(RAYLET, lease("10:01:00", driver(JOB)))

    events = repeat(session, NO_TYPE, range(1, 14), files)

    assert minutes_and_jobs(events) == [(10, JOB), (11, JOB), (12, JOB)]
    assert events[0].attributes["resources"] == "{CPU: 1, GPU: 2}"
    assert events[0].attributes["reason"] == "no_node_type"


def test_each_demand_in_one_line_of_autoscaler_v2_is_its_own_jobs_wait(session):
    said = (
        "No available node types can fulfill resource requests {'GPU': 2.0, 'CPU': 1.0}*1,"
        " {'GPU': 8.0}*3. Add suitable node types to this cluster to resolve this issue."
    )
    session.write(RAYLET, lease("10:01:00", driver(JOB)))
    session.write(RAYLET, lease("10:01:01", driver(OTHER_JOB), "{GPU: 8}"))

    events = repeat(session, said, range(1, 12), [EVENTS])

    assert minutes_and_jobs(events) == [(10, JOB), (10, OTHER_JOB)]
    assert [each.attributes["resources"] for each in events] == ["{CPU: 1, GPU: 2}", "{GPU: 8}"]
    assert events[0].body == said


def test_two_short_waits_are_no_long_one(session):
    assert repeat(session, NO_TYPE, [*range(1, 9), *range(12, 20)]) == []


@pytest.mark.parametrize(
    "later",
    [
        cpp("10:05:00", f"Disconnecting client, graceful=true worker_id={driver(JOB)}"),
        lease("10:05:00", driver(OTHER_JOB)),
    ],
    ids=["its driver has ended", "another asks too"],
)
def test_a_long_wait_that_may_be_another_jobs_names_none(session, later):
    session.write(f"python-core-driver-{driver(JOB)}_9.log", "")
    session.write(RAYLET, lease("10:01:00", driver(JOB)) + later)

    assert minutes_and_jobs(repeat(session, NO_TYPE, range(1, 12))) == [(10, None)]


@pytest.mark.parametrize(
    ("later", "expected"),
    [("", "a"), (submitted("a", "Completed a ray job {} with a status STOPPED."), None)],
    ids=["pending", "stopped"],
)
def test_an_entrypoints_long_wait_is_its_submissions_until_that_ends(session, later, expected):
    session.write(f"worker-{'9' * 56}-01000000-9.out", ":actor_name:JobSupervisor\n")
    session.write("events/event_JOBS.log", submitted("a") + later)
    session.write(RAYLET, lease("10:00:01", driver("01000000")))

    assert [each.ids[1] for each in repeat(session, NO_TYPE, range(11))] == [expected]


def test_a_group_that_waits_long_is_its_jobs_beside_a_newer_one(session):
    session.write(GCS, group("10:01:00", JOB) + group("10:09:00", OTHER_JOB))

    assert minutes_and_jobs(repeat(session, STATUS, range(1, 12), [MONITOR])) == [(10, JOB)]


def test_a_queue_of_groups_that_moves_is_no_long_wait(session):
    placed = cpp("10:07:00", f"Successfully created placement group g, id: {GROUP}{JOB}")
    session.write(GCS, group("10:01:00", JOB) + group("10:06:00", OTHER_JOB) + placed)

    assert repeat(session, STATUS, range(1, 15), [MONITOR]) == []
