"""A job's name and owner on its records, with a stand-in for the GCS."""

import json

import pytest

from raylog_otel.evidence import gcs, job_table
from raylog_otel.node import state
from raylog_otel.node.identity import SessionNodes
from raylog_otel.records import MILLISECOND, SECOND
from tests.support.gcs import driver, driver_of, submission
from tests.support.stages import JOB, NODE, OUT, WRITTEN, Stages
from tests.support.waiting import until

EVENTS = "events/event_JOBS.log"
BEGAN_S = WRITTEN // SECOND - 600
CORE = f"python-core-driver-{JOB}{'f' * 48}_50.log"


def submitted(at_s=0, **metadata):
    return submission((BEGAN_S + at_s) * 1000 + 300, **metadata)


def event(name, at_s=0, words="Started a ray job {}."):
    fields = {"message": words.format(name), "timestamp": BEGAN_S + at_s, "severity": "INFO"}
    ids = {
        "event_id": f"{name}-{at_s}",
        "source_type": "JOBS",
        "custom_fields": {"submission_id": name},
    }
    return json.dumps({**fields, **ids}) + "\n"


def named(record):
    return record.resource.get("job_name"), record.resource.get("job_owner")


class Live(Stages):
    """A node under its emitter."""

    def __init__(self, folder, pretend_gcs, **settings):
        self.gcs, node = pretend_gcs, pretend_gcs.node()
        super().__init__(folder / "session", live=True, nodes=SessionNodes(node), **settings)
        self.state = state.StateFolder(self.folder)
        state.save_node(self.state, state.SavedNode(node, self.folder))

    def holds(self, submissions, drivers=None):
        self.gcs.submissions, self.gcs.drivers = submissions, drivers or {}
        return self

    @property
    def look_ups(self):
        return self.gcs.calls.count("InternalKVKeys")

    def shipped(self, name, count=1):
        records = []

        def read():
            self.pipeline.poll_gcs(self.now)
            records.extend(self.read(name, final=False, quiet_s=60))
            return len(records) >= count

        until(read, 20)
        return records


@pytest.fixture
def live(tmp_path, monkeypatch, pretend_gcs):
    monkeypatch.setattr(gcs, "ASK_EVERY_S", 0)
    return Live(tmp_path, pretend_gcs)


def test_a_job_with_no_driver_has_its_name_on_its_events(live):
    live.holds({"a": submitted(name="bert", user="ana")}).write(EVENTS, event("a"))

    (started,) = live.shipped(EVENTS)

    assert (started.event, named(started)) == ("ray.job_started", ("bert", "ana"))
    assert started.attributes["job.entrypoint"] == "python train.py"
    assert started.attributes["job.metadata.user"] == "ana"


def test_a_workers_first_line_has_all_tags_after_one_request_and_no_metadata(live):
    train = submitted(owner="ana")
    live.holds({"a": train}, {JOB: driver_of("a", train, WRITTEN // MILLISECOND)})

    (printed,) = live.write(OUT, "text\n").shipped(OUT)

    assert (printed.ids, named(printed)) == ((JOB, "a"), (None, "ana"))
    assert not [key for key in printed.attributes if key.startswith("job.")]
    assert live.look_ups == 1


def test_a_plain_driver_has_its_name_and_its_first_line_has_its_entrypoint(live):
    live.holds({}, {JOB: driver(job_name="notebook")})
    prefix = "[2026-12-25 11:00:00,000 I 50 50] a.cc:1: "
    live.write(CORE, f"{prefix}Constructing CoreWorkerProcess. pid: 50\n{prefix}more\n")

    first, second = live.shipped(CORE, 2)

    assert {(each.ids, named(each)) for each in (first, second)} == {
        ((JOB, None), ("notebook", None))
    }
    assert first.attributes["job.entrypoint"] == "python plain.py"
    assert "job.entrypoint" not in second.attributes


@pytest.mark.parametrize(
    ("job", "tags"),
    [
        (driver(name="notebook"), (JOB, "notebook")),
        (driver(1, "_ray_internal_dashboard"), (None, None)),
    ],
    ids=["a user's", "Ray's own"],
)
def test_a_drivers_first_line_waits_until_the_gcs_has_its_job(live, job, tags):
    live.holds({}).write(CORE, "[2026-12-25 11:00:00,000 I 50 50] a.cc:1: first\n")

    def has_asked_twice():
        live.pipeline.poll_gcs(live.now)
        assert live.read(CORE, final=False, quiet_s=60) == []
        return live.look_ups > 1

    until(has_asked_twice)
    (first,) = live.holds({}, {JOB: job}).shipped(CORE)

    assert (first.ids[0], named(first)[0]) == tags


def test_a_backlog_of_submissions_costs_few_look_ups(live):
    count = 400
    live.holds({f"s{n}": submitted(n, owner=f"o{n}") for n in range(count)})
    live.write(EVENTS, "".join(event(f"s{n}", n) for n in range(count)))

    records = live.shipped(EVENTS, count)

    assert [named(each)[1] for each in records] == [f"o{n}" for n in range(count)]
    assert live.look_ups == 2


def test_an_earlier_submission_is_not_read_again_for_a_later_one(live):
    live.holds({"a": submitted()}).write(EVENTS, event("a")).shipped(EVENTS)
    live.holds({"a": submitted(), "b": submitted(5)}).write(EVENTS, event("b", 5)).shipped(EVENTS)

    assert live.gcs.read == ["a", "b"]


def test_a_restarted_emitter_and_a_reader_need_no_gcs(live):
    train = submitted(name="bert", api_key="made-up-0123456789")
    live.holds({"a": train}, {JOB: driver_of("a", train, WRITTEN // MILLISECOND)})
    live.write(OUT, "before\n").shipped(OUT)
    live.holds({})

    live.restart()
    (after,) = live.write(OUT, "after\n").read(OUT, final=False)
    read = Stages(live.folder).read(OUT)

    assert {(each.ids, named(each)) for each in (after, *read)} == {((JOB, "a"), ("bert", None))}
    assert "made-up" not in (live.state.node(NODE) / "jobs.json").read_text()


def test_an_id_that_is_used_again_has_each_jobs_own_owner(live, monkeypatch):
    monkeypatch.setattr(gcs.time, "time_ns", lambda: (BEGAN_S + 1) * SECOND)
    live.holds({"a": submitted(owner="ana")}).write(EVENTS, event("a")).shipped(EVENTS)
    live.holds({"a": submitted(60, owner="bo")})
    live.write(EVENTS, event("a", 30, "Completed a ray job {} with a status STOPPED."))

    records = live.write(EVENTS, event("a", 60)).shipped(EVENTS, 2)

    assert [named(each)[1] for each in records] == ["ana", "bo"]
    assert [named(each)[1] for each in Stages(live.folder).read(EVENTS)] == ["ana", "ana", "bo"]


def test_a_deleted_jobs_events_do_not_get_the_owner_of_the_next_with_its_id(live):
    live.holds({"a": submitted(60, owner="bo")}).write(EVENTS, event("a") + event("a", 60))

    assert [named(each)[1] for each in live.shipped(EVENTS, 2)] == [None, "bo"]


def test_a_failed_look_up_costs_only_the_tags(live, caplog):
    live.gcs.token = "another"

    (started,) = live.write(EVENTS, event("a")).shipped(EVENTS)

    assert (started.event, started.ids, named(started)) == (
        "ray.job_started",
        (None, "a"),
        (None, None),
    )
    assert "the GCS cannot be asked" in caplog.text


def test_the_table_and_its_file_stay_bounded_and_a_forgotten_job_is_asked_for_again(
    live, monkeypatch
):
    monkeypatch.setattr(job_table, "MAX_BYTES", 5000)
    live.holds({f"s{n}": submitted(n, owner=f"o{n}") for n in range(40)})
    live.write(EVENTS, "".join(event(f"s{n}", n) for n in range(40))).shipped(EVENTS, 40)

    (printed,) = live.write("job-driver-s0.log", "late\n").shipped("job-driver-s0.log")

    assert named(printed)[1] == "o0"
    assert (live.state.node(NODE) / "jobs.json").stat().st_size < 5000


def test_a_job_of_exec_is_named_by_its_file(stages):
    session = stages().write(EVENTS, event("exec-1"))
    metadata = {state.EXEC_NAME_KEY: "probe", state.EXEC_OWNER_KEY: "ana"}
    state.save_exec_job(session.folder, "exec-1", "python a.py --password hunter22", metadata)

    (started,) = session.read(EVENTS)

    assert named(started) == ("probe", "ana")
    assert {key: text for key, text in started.attributes.items() if key.startswith("job.")} == {
        "job.entrypoint": "python a.py --password <redacted>"
    }


@pytest.mark.parametrize(("stamp", "entrypoint"), [("11:50:00", "python a.py"), ("11:00:00", None)])
def test_without_a_gcs_the_entrypoint_is_from_this_jobs_part_of_the_log(stages, stamp, entrypoint):
    session = stages().write(EVENTS, event("a"))
    first = f"2026-12-25 {stamp},400\tINFO job_manager.py:587 -- Runtime env is setting up.\n"
    session.write("job-driver-a.log", f"{first}Running entrypoint for job a: python a.py\nhello\n")

    assert session.read(EVENTS)[0].attributes.get("job.entrypoint") == entrypoint


def saved_row(tags):
    return json.dumps({"version": 1, "jobs": [[JOB, "", False, 0, [[0, tags, {}]]]]})


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (saved_row({"job_name": "bert", "submission_id": "other"}), "bert"),
        (saved_row({"job_name": "bert"}).replace('"version": 1', '"version": 2'), None),
        (saved_row({"job_name": "bert"})[:-9], None),
        (saved_row({"job_name": ["bert"]}), None),
        ("[" * 100_000, None),
    ],
    ids=["version 1", "a later version", "torn", "no text", "nested"],
)
def test_a_saved_file_gives_a_jobs_own_tags_or_none(live, text, name):
    (live.state.node(NODE) / "jobs.json").write_text(text)

    (printed,) = Stages(live.folder).write(OUT, "text\n").read(OUT)

    assert (printed.ids, named(printed)[0]) == ((JOB, None), name)
