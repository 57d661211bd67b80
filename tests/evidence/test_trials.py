"""A worker's lines get the trial that it ran when it wrote them, or none."""

import json
import subprocess
import sys

import pytest

from raylog_otel.evidence.file_times import birth
from raylog_otel.node.identity import Node, SessionNodes
from raylog_otel.records import MILLISECOND, Chunk, Mark
from tests.support.pods import unavailable
from tests.support.stages import JOB, NODE, OUT, WORKER, unpack
from tests.support.waiting import until

EXPERIMENT = "artifacts/2026-12-25_20-41-57/sweep"
MARKERS = f":job_id:{JOB}\n:actor_name:ImplicitFunc\n:actor_name:obj\n"
MOVER = "import os, sys\nfor line in sys.stdin: os.chdir(line[:-1]); print(flush=True)"


def folder_name(number):
    return f"obj_a0a58_0000{number}_{number}_x=1_2026-12-25_20-42-03"


class Actor:
    """A process that changes its folder as Tune's actors do."""

    def __init__(self, session, process):
        self.session, self._process = session, process
        self.name = f"worker-{WORKER}-{JOB}-{process.pid}.out"
        self.marks, self._state, self._offset = [], "", 0
        session.write(self.name, MARKERS)

    def begin(self, number):
        self._let_time_pass()
        folder = self.session.folder / EXPERIMENT / "working_dirs" / folder_name(number)
        folder.mkdir(parents=True, exist_ok=True)
        print(folder, file=self._process.stdin, flush=True)
        self._process.stdout.readline()
        self._let_time_pass()

    def print(self, text):
        self.session.write(self.name, text + "\n")

    def poll(self):
        """As the emitter does on each round, whether or not it can ship."""
        status = (self.session.logs / self.name).stat()
        if status.st_size > (self.marks[-1].end if self.marks else self._offset):
            self.marks.append(Mark(status.st_size, status.st_mtime_ns))
        self.session.now += 1
        self.session.pipeline.poll_gcs(self.session.now)

    def ship(self):
        self.poll()
        data = (self.session.logs / self.name).read_bytes()[self._offset :]
        marks = tuple(Mark(end - self._offset, time) for end, time in self.marks)
        chunk = Chunk(self.name, data, self._offset, marks, self._state, final=True)
        step = self.session.pipeline.process(chunk, self.session.now)
        self.marks, self._state, self._offset = [], step.parser_state, self._offset + len(data)
        return {each.body: each.attributes.get("tune.trial", "")[-1:] for each in unpack(step)}

    def _let_time_pass(self):
        """Until the file system's clock shows it."""
        clock = self.session.folder / "clock"
        clock.write_text("x")
        start = clock.stat().st_mtime_ns
        until(lambda: clock.write_text("x") and clock.stat().st_mtime_ns > start + 30 * MILLISECOND)


@pytest.fixture
def actor(stages, tmp_path):
    if not birth(tmp_path):
        unavailable("this file system keeps no time of birth")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", MOVER], **pipes) as process:
        yield Actor(stages(live=True), process)


@pytest.mark.parametrize("is_backlog", [False, True])
def test_a_reused_actors_lines_follow_its_trial(actor, is_backlog):
    found = {}
    for number in 0, 1, 2:
        actor.begin(number)
        actor.poll()
        actor.print(f"{number} a\n{number} b")
        found |= actor.poll() or {} if is_backlog else actor.ship()

    found |= actor.ship() if is_backlog else {}

    assert found == {f"{number} {line}": str(number) for number in range(3) for line in "ab"}


def test_a_line_that_may_be_either_trials_has_none(actor):
    actor.begin(0)
    actor.print("early")
    actor.poll()
    actor.print("last of 0")
    actor.begin(1)
    actor.print("first of 1")

    assert actor.ship() == {"early": "0", "last of 0": "", "first of 1": "1"}


def test_a_trial_that_ran_between_two_looks_is_not_taken_for_another(actor):
    actor.begin(0)
    actor.poll()
    actor.begin(1)
    actor.print("of 1")
    actor.begin(2)

    assert actor.ship() == {"of 1": ""}


def test_an_emitter_that_starts_late_does_not_give_old_lines_the_present_trial(actor):
    actor.begin(0)
    actor.print("of 0")
    actor.begin(1)
    actor.session.restart()

    assert actor.ship() == {"of 0": ""}


RESULT = {"trial_id": "a0a58_00000", "pid": 77, "hostname": "head", "node_ip": "10.77.0.1"}


@pytest.mark.parametrize(
    ("name", "text", "reuse", "trial"),
    [
        ("result.json", json.dumps(RESULT), False, "obj_a0a58_00000"),
        ("result.json", json.dumps(RESULT), True, None),
        ("result.json", json.dumps({**RESULT, "node_ip": "10.77.0.2"}), False, None),
        (
            "error.txt",
            "ray::ImplicitFunc.train() (pid=77, ip=10.77.0.1, ",
            False,
            "obj_a0a58_00000",
        ),
        ("error.txt", "\tpid: 77\n\tnamespace: 4c\n\tip: 10.77.0.1\n", False, "obj_a0a58_00000"),
    ],
    ids=["a result", "reused", "on another node", "an exception", "a crash"],
)
def test_afterwards_the_drivers_node_knows_a_trial_by_its_results(stages, name, text, reuse, trial):
    session = stages(nodes=SessionNodes(Node(NODE, address="10.77.0.1")))
    folder = session.folder / EXPERIMENT / "driver_artifacts" / folder_name(0)
    folder.mkdir(parents=True)
    (folder / name).write_text(text)
    state = json.dumps({"runner_data": {"_reuse_actors": reuse}})
    (folder.parent / "experiment_state-2026-12-25_20-41-57.json").write_text(state)

    (record,) = session.write(OUT, MARKERS + "step 0\n").read(OUT)

    assert record.attributes.get("tune.trial") == trial
