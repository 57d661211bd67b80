"""Plays writes, rotations, moves, crashes and backend faults against a model of what must arrive.

The model is a list of numbered lines. Each must arrive once, in order and with its own job, but:
one that was sent and not yet saved when the emitter ended may come once more, and one whose file
was destroyed where the emitter could not hold it open may be missing.
The emitter deletes finished files meanwhile, but none of a worker that holds one open.
In half of the runs it packs every log that it can, as it does where there are very many.
"""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support.cleaning import DEAD_PID, CleaningRig
from tests.support.many_files import pack_early, whole_logs
from tests.support.shipping import numbered, rotate, tally

workers = st.sampled_from([0, 0, 0, 1, 2])
running = precondition(lambda machine: machine.rig.shipper)


@dataclass
class Line:
    job: str
    most: int = 1
    may_be_lost: bool = False
    must_be_reported: bool = False
    only_in_deleted_file: bool = False


class Delivery(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.rig = CleaningRig(self.folder, after_s=5).start()
        self.lines = []
        self.pids = [DEAD_PID, DEAD_PID + 1, DEAD_PID + 2]
        self.held = {}  # The open file that keeps each live worker's log from being deleted.
        self.jobs = {}  # Of each file that has a writer.
        self.job_count = 1
        self.harmed_jobs = set()  # Their marker may be lost.
        self.saved = 0  # The emitter has saved the receipts for this many of the backend's records.
        self.patches = pytest.MonkeyPatch()

    @initialize(packing=st.booleans())
    def choose_limits(self, packing):
        if packing:
            pack_early(self.patches)

    @rule(
        worker=workers, count=st.sampled_from([1, 3, 40]), width=st.sampled_from([0, 0, 100, 9000])
    )
    def write(self, worker, count, width):
        name = self.name(worker)
        self.rig.write(name, numbered(self.new_lines(name, count), width))

    @rule(worker=workers, rotated=st.booleans())
    def write_a_line_in_two_halves(self, worker, rotated):
        name = self.name(worker)
        text = numbered(self.new_lines(name, 1))
        path = self.rig.write(name, text[:3])
        if self.rig.shipper:
            self.step()
        if rotated:
            rotate(path)
        self.rig.write(name, text[3:])

    @rule(worker=workers, copy=st.booleans())
    def rotate(self, worker, copy):
        name = self.name(worker)
        if name in self.jobs:
            rotate(self.rig.logs / name, copy=copy)

    @rule(worker=workers)
    def move_to_old(self, worker):
        """As Ray does when the worker is dead. Its rotated parts stay behind."""
        name = self.name(worker)
        if name in self.jobs:
            (self.rig.logs / "old").mkdir(exist_ok=True)
            os.rename(self.rig.logs / name, self.rig.logs / "old" / name)
            self.end_worker(worker)

    @rule(worker=workers)
    def end_worker(self, worker):
        if held := self.held.pop(self.name(worker), None):
            held.close()
        self.pids[worker] = max(self.pids) + 1

    @rule(worker=workers, truncate=st.booleans())
    def destroy(self, worker, truncate):
        """The next write makes another log under the same name."""
        name = self.name(worker)
        if name not in self.jobs:
            return
        path = self.rig.logs / name
        self.look()
        received = tally(self.rig.bodies())
        is_open = self.rig.shipper and name in whole_logs(self.rig)
        for number, line in enumerate(self.lines):
            if line.job != self.jobs[name]:
                continue
            if truncate or not is_open:
                line.may_be_lost = True
                line.must_be_reported = bool(self.rig.shipper) and number not in received
            line.only_in_deleted_file = True
        self.harmed_jobs.add(self.jobs.pop(name))
        self.held.pop(name).close()
        for part in self.rig.logs.glob(f"{name}.*"):
            part.unlink()
        os.truncate(path, 0) if truncate else path.unlink()

    @running
    @rule(seconds=st.sampled_from([0.1, 0.6, 12]))
    def let_time_pass(self, seconds):
        self.step(seconds)

    @rule(up=st.booleans(), answering=st.booleans())
    def change_the_backend(self, up, answering):
        self.rig.backend.up, self.rig.backend.answering = up, answering

    @rule()
    def answer_the_last_request_first(self):
        if self.rig.backend.unanswered:
            self.rig.backend.receipts.append(self.rig.backend.unanswered.pop())

    @running
    @rule(killed=st.booleans())
    def end(self, killed):
        if not killed and self.rig.backend.answering:
            self.saved = len(self.rig.backend.records)
        self.rig.kill() if killed else self.rig.stop()
        for number in tally(self.rig.bodies()[self.saved :]):
            self.lines[number].most += 1
        self.saved = len(self.rig.backend.records)
        for line in self.lines:
            line.may_be_lost |= line.only_in_deleted_file

    @precondition(lambda machine: not machine.rig.shipper)
    @rule()
    def start(self):
        self.rig.start()

    @rule()
    def flush(self):
        self.rig.backend.up = self.rig.backend.answering = True
        if not self.rig.shipper:
            self.rig.start()
        self.rig.flush()
        self.saved = len(self.rig.backend.records)
        received = tally(self.rig.bodies())
        for number, line in enumerate(self.lines):
            if number not in received:
                assert line.may_be_lost, number
                assert self.rig.losses or not line.must_be_reported, number
        assert self.harmed_jobs or not self.rig.losses
        assert self.rig.shipper.progress().backlog_bytes == 0

    @invariant()
    def lines_come_once_in_order_with_their_own_job(self):
        counts, latest = {}, {}
        for record in self.rig.backend.records:
            for number in tally([record.body[:20]]):
                line = self.lines[number]
                if number not in counts:
                    assert number > latest.get(line.job, -1)
                    latest[line.job] = number
                counts[number] = counts.get(number, 0) + 1
                assert counts[number] <= line.most
                job = record.resource.get("job_id")
                assert job == line.job or (job is None and line.job in self.harmed_jobs)

    @invariant()
    def a_live_workers_file_stays(self):
        assert all((self.rig.logs / name).exists() for name in self.held.keys() & self.jobs.keys())

    def teardown(self):
        try:
            self.flush()
            self.lines_come_once_in_order_with_their_own_job()
        finally:
            self.rig.stop()
            self.patches.undo()
            for held in self.held.values():
                held.close()
            shutil.rmtree(self.folder)

    def name(self, worker):
        return f"worker-{self.pids[worker]:056x}-ffffffff-{self.pids[worker]}.out"

    def new_lines(self, name, count):
        if name not in self.jobs:
            self.job_count += 1
            self.jobs[name] = f"{self.job_count:02x}000000"
            path = self.rig.write(name, f":job_id:{self.jobs[name]}\n")
            self.held[name] = path.open()
            self.look()
        self.lines += [Line(self.jobs[name]) for _ in range(count)]
        return range(len(self.lines) - count, len(self.lines))

    def look(self):
        if self.rig.shipper:
            self.step(0.6)

    def step(self, seconds=0.1):
        answered = len(self.rig.backend.records)
        self.rig.step(seconds)
        if self.rig.backend.answering:
            self.saved = answered


TestDelivery = Delivery.TestCase
TestDelivery.settings = settings(
    max_examples=int(os.environ.get("MODEL_EXAMPLES", 150)),
    stateful_step_count=40,
    derandomize="MODEL_EXAMPLES" not in os.environ,
    database=None,
    phases=[Phase.generate],  # Shrinking a run with files takes minutes.
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
