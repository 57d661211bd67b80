"""Each of a Train worker's lines is shipped once, with its rank, and none is lost."""

import json
from collections import Counter
from itertools import count

import pytest

from raylog_otel.records import ERROR, SECOND, WARN
from tests.support.stages import ERR, JOB, NODE, OUT, WORKER, WRITTEN

APP = f"train/ray-train-app-worker-{WORKER}.log"
SYS = f"train/ray-train-sys-worker-{WORKER}.log"
TRACEBACK = 'Traceback (most recent call last):\n  File "t.py", line 3, in loop\nKeyError: 1'


class Rank:
    """Writes what a worker of Ray 2.61 does, in the same order."""

    def __init__(self, session):
        self.session, self._times = session, count(WRITTEN - SECOND, 1000)
        for name in OUT, ERR:
            session.write(name, f":job_id:{JOB}\n:actor_name:RayTrainWorker\n")

    def print(self, text, end="\n", file=OUT):
        self.session.write(file, text + end)
        self.log(text)

    def log(self, text, level="INFO", files=(APP,), **more):
        line = {
            "asctime": "2026-12-25 11:59:59,000",
            "levelname": level,
            "message": text,
            "filename": "train.py",
            "lineno": 18,
            "process": 77,
            **more,
            "job_id": JOB,
            "worker_id": WORKER,
            "node_id": NODE,
            "run_name": "resnet-v2",
            "component": "worker",
            "world_rank": 1,
            "timestamp_ns": next(self._times),
        }
        for name in files:
            self.session.write(name, json.dumps(line) + "\n")
        if APP in files:
            self.session.write(ERR, "\n".join([text, *more.values()]) + "\n")


def bodies(records):
    return Counter(record.body for record in records)


def test_a_print_is_shipped_once_with_its_rank_run_and_actor(stages):
    session = stages()
    Rank(session).print("step 1")
    session.write(OUT, "from C\n")

    records = session.read_all()

    names = ("rank", "train.run", "actor_name", "log_origin")
    assert {each.body: tuple(map(each.attributes.get, names)) for each in records} == {
        "from C": (1, "resnet-v2", "RayTrainWorker", "user"),
        "step 1": (1, "resnet-v2", "RayTrainWorker", "user"),
    }
    assert (len(records), session.dropped) == (2, {"copy": 2})


@pytest.mark.parametrize("reads_between", [False, True])
def test_every_kind_of_output_is_shipped_as_often_as_it_was_written(stages, reads_between):
    session, records = stages(), []
    rank = Rank(session)
    steps = [
        (lambda: session.write(OUT, "same\n"), []),
        (lambda: rank.log("group is up", files=(SYS, APP)), ["group is up"]),
        (lambda: rank.log("using gloo", "DEBUG", files=(SYS,)), ["using gloo"]),
        (lambda: rank.print("step 1"), ["step 1"]),
        (lambda: rank.print("step 10"), ["step 10"]),
        (lambda: [rank.print("again") for _ in range(3)], ["again"] * 3),
        (lambda: session.write(OUT, "again\n"), ["again", "same"]),
        (lambda: rank.print("two\n  lines\n"), ["two\n  lines\n"]),
        (lambda: rank.print("\x1b[32mgreen\x1b[0m é"), ["green é"]),
        (lambda: [rank.print("to stderr", file=ERR) for _ in range(2)], ["to stderr"] * 2),
        (lambda: (rank.print("saving", end=" "), rank.print("done")), ["saving", "done"]),
        (lambda: rank.log("caught", "ERROR", exc_text=TRACEBACK), [f"caught\n{TRACEBACK}"]),
        (lambda: session.write(ERR, "step 1\n"), ["step 1"]),
        (lambda: rank.print("last"), ["last"]),
    ]
    for write, _ in steps:
        write()
        if reads_between:
            records += session.read_all()
            session.restart()

    records += session.read_all()

    assert bodies(records) == Counter(body for _, shipped in steps for body in shipped)


def test_a_message_of_several_lines_in_json_is_shipped_once_amid_lines_that_are_no_copies(stages):
    session = stages()
    rank = Rank(session)
    rank.log("using gloo", "DEBUG", files=(SYS,))
    rank.log("group is up:\n- rank 0", files=(SYS, APP))
    session.write(OUT, "from C\n")
    rank.print(json.dumps({"message": "two\nlines"}))

    assert bodies(session.read_all()) == dict.fromkeys(
        ["using gloo", "group is up:\n- rank 0", "from C", "two\nlines"], 1
    )


@pytest.mark.parametrize("text", ['{"rank": 64, "alpha": 16}', "[rank64]: loaded"])
def test_a_rank_that_a_line_states_does_not_replace_the_one_that_train_gave(stages, text):
    session = stages()
    Rank(session).print(text)
    session.write(OUT, text + "\n")

    ranks = [(e.attributes["rank"], e.attributes["fields.rank"]) for e in session.read_all()]

    assert ranks == [(1, 64)] * 2


def test_a_flood_of_prints_is_paired_across_chunks(stages):
    session = stages()
    rank = Rank(session)
    for number in range(9500):
        rank.print(f"step {number}")

    assert set(bodies(session.read_all()).values()) == {1}


def test_a_long_line_that_only_stdout_has_is_shipped_whole(stages):
    session = stages()
    Rank(session).print("step 1")

    records = session.write(OUT, "x" * 600_000 + "\n").read(OUT)

    assert sum(len(record.body) for record in records) == 600_000


@pytest.mark.parametrize(
    ("settings", "copies"), [({"keep_copies": "1"}, 3), ({"exclude": "ray-train-app-*"}, 2)]
)
def test_copies_stay_on_request_or_where_the_original_is_not_shipped(stages, settings, copies):
    session = stages(**settings)
    Rank(session).print("step 1")

    assert bodies(session.read_all()) == {"step 1": copies}


def test_copies_stay_where_trains_log_is_missing(stages):
    session = stages()
    Rank(session).print("step 1")
    (session.logs / APP).unlink()

    assert bodies(session.read(OUT)) == {"step 1": 1}


def test_a_print_that_is_read_before_train_has_logged_it_waits_for_that(stages):
    session = stages(live=True)
    rank = Rank(session)
    rank.log("group is up")
    assert session.write(OUT, "step 1\n").read(OUT, final=False) == []

    rank.log("step 1")

    assert session.read(OUT, final=False, held_s=0.05) == []
    assert session.dropped == {"copy": 1}


def test_a_print_that_is_caught_halfway_at_each_look_is_still_shipped_once(stages):
    session = stages(live=True)
    rank = Rank(session)
    rank.log("group is up")
    for number in range(3):
        session.write(OUT, f"step {number}\n")
        assert session.read(OUT, final=False, held_s=number * 0.1) == []
        rank.log(f"step {number}")

    assert session.read(OUT, final=False, held_s=0.3) == []
    assert session.dropped == {"copy": 3}


def test_a_line_that_train_never_logs_is_held_for_a_second_at_most(stages):
    session = stages(live=True)
    Rank(session).log("group is up")

    assert bodies(session.write(OUT, "from C\n").read(OUT, final=False, held_s=1)) == {"from C": 1}


def test_a_print_is_treated_as_it_is_on_stdout(stages):
    session = stages(min_level="warning")
    rank = Rank(session)
    for text in ("plain", '{"loss": 0.5}', "WARNING:loader:slow", TRACEBACK):
        rank.print(text)
    rank.print('{"__magic_token__": "__ray_tqdm_magic_token__", "x": 3, "closed": false}')
    rank.print("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")

    plain, row, warning, traceback, error = session.read_all()

    assert (plain.body, row.attributes["fields.loss"], row.attributes["rank"]) == ("plain", 0.5, 1)
    assert (warning.body, warning.severity, traceback.severity) == ("slow", WARN, ERROR)
    assert error.event == "ray.gpu_error"


@pytest.mark.parametrize(("node", "rank"), [(NODE, 1), ("d" * 56, None)])
def test_a_worker_of_trains_first_version_has_the_rank_that_its_trainer_lists(stages, node, rank):
    session = stages().write(OUT, f":job_id:{JOB}\n:actor_name:RayTrainWorker\nstep 1\n")
    session.write(
        f"worker-{'cd' * 28}-{JOB}-70.err",
        f":job_id:{JOB}\n:actor_name:TrainTrainable\nStarted distributed worker processes: \n"
        f"- (node_id={node}, ip=127.0.0.2, pid=77) world_rank=1, local_rank=1, node_rank=0\n",
    )

    assert [record.attributes.get("rank") for record in session.read(OUT)] == [rank]
