"""Numbered files under --include: one for each rank, or the rotations of one."""

import json
from pathlib import Path

import pytest

from raylog_otel.config import Settings
from raylog_otel.node.identity import Node, SessionNodes
from raylog_otel.pipeline import Pipeline
from tests.support.shipping import Rig, rotate

# As release 0.1.0 wrote it for /tmp/ranks/app, where each of these held the line "NAME seq=0".
RELEASED_STATE = Path(__file__).parents[1] / "fixtures/ranks-offsets-0.1.0.jsonl"
RELEASED_RANKS = [
    *("workerlog.0", "workerlog.1", "workerlog.2"),
    *("train.log.1", "train.log.2", "rank.08", "rank.11"),
]


class Included(Rig):
    """Each line begins with the name that it should be shipped under."""

    def __init__(self, folder):
        super().__init__(folder / "session", self._pipeline)
        self.app, self.pattern, self.written = folder / "app", "", {}
        self.app.mkdir()

    def _pipeline(self):
        settings = Settings(include=(str(self.app / self.pattern),))
        return Pipeline(self.session, None, settings, SessionNodes(Node()), live=True)

    def log(self, *names, into=None):
        for name in names:
            lines = self.written.setdefault(name, [])
            lines.append(f"{name} seq={len(lines)}")
            with (self.app / (into or name)).open("a") as file:
                file.write(lines[-1] + "\n")

    def move(self, name, to):
        (self.app / name).rename(self.app / to)

    def check(self, *, restart=False):
        if restart or not self.shipper:
            self.stop()
            self.start()
        self.flush()
        names = {record.attributes["log.file.name"] for record in self.backend.records}
        assert {name: self.bodies(name) for name in names} == self.written
        assert self.losses == []

    def restore_released_state(self, folder):
        """Only the folder and the inodes are replaced, which no fixture can keep."""
        self.log(*RELEASED_RANKS, "app.log")
        (self.app / "app.log.1").write_text("app.log.1 seq=0\n")
        header, *rows = map(json.loads, RELEASED_STATE.read_text().splitlines())
        rows = [row for row in rows if row[0].startswith("/")]
        for row in rows:
            stem = Path(row[0]).name
            row[0] = str(self.app / stem)
            paths = {int(path.suffix[1:]): path for path in self.app.glob(f"{stem}.*")}
            for file in row[1:]:
                file[1:3] = self.app.stat().st_ino, paths.get(file[0], Path(row[0])).stat().st_ino
        folder.mkdir(parents=True)
        lines = [json.dumps(row) + "\n" for row in (header, *rows)]
        (folder / "offsets.jsonl").write_text("".join(lines))
        self.written = {name: [] for name in self.written}


@pytest.fixture
def rig(tmp_path):
    rig = Included(tmp_path.resolve())
    yield rig
    rig.stop()


both_ways = pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])


@both_ways
@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("workerlog.*", ["workerlog.0", "workerlog.1", "workerlog.2"]),
        ("workerlog.1", ["workerlog.1"]),
        ("", ["workerlog.11", "workerlog.8", "workerlog.9"]),
        ("*", ["rank.002", "rank.001"]),
        ("*.log", ["train.log.2", "train.log.0", "train.log.1"]),
    ],
)
def test_each_ranks_file_is_a_log_that_may_itself_be_rotated(rig, pattern, names, restart):
    rig.pattern = pattern
    for count in range(len(names)):
        rig.log(*names[: count + 1])
        rig.check(restart=restart)
    for copy in (False, True):
        rig.log(*names)
        rotate(rig.app / names[0], copy=copy)
        rig.log(*names)
        rig.check(restart=restart)


@both_ways
@pytest.mark.parametrize("pattern", ["app.log", "app.log*", ""])
def test_a_rotation_is_one_log_even_while_its_first_file_is_missing(rig, pattern, restart):
    rig.pattern = pattern
    rig.log("app.log", into="app.log.1")
    rig.log("app.log")
    rig.check()
    rig.move("app.log.1", "app.log.2")
    rig.move("app.log", "app.log.1")
    for _ in range(2):  # The second time, the saved state too has no app.log.
        rig.log("app.log", into="app.log.1")
        rig.check(restart=restart)
    for copy in (True, False):
        rig.log("app.log")
        rig.check(restart=restart)
        rig.log("app.log")
        rotate(rig.app / "app.log", copy=copy)
        rig.check(restart=restart)


@both_ways
def test_a_rotation_that_is_first_seen_without_its_first_file_is_not_repeated(rig, restart):
    rig.log("app.log.1")
    rig.check()
    for _ in range(3):
        rig.log("app.log")
        rig.check(restart=restart)
        rotate(rig.app / "app.log")
        rig.check(restart=restart)


@both_ways
def test_a_log_that_rotates_from_number_0_as_javas_does_is_not_repeated(rig, restart):
    for count in range(3):
        rig.log("java.log.0")
        rig.check(restart=restart)
        rig.log("java.log.0")
        for number in range(count, -1, -1):
            rig.move(f"java.log.{number}", f"java.log.{number + 1}")


@both_ways
def test_ranks_stay_apart_when_a_file_without_a_number_joins_them(rig, restart):
    rig.log("train.log.0", "train.log.1")
    rig.check()
    rig.log("train.log", "train.log.0", "train.log.1")
    rig.check(restart=restart)


@pytest.mark.parametrize("history", ["same session", "earlier session", "not included once"])
def test_the_first_releases_state_opens_with_the_ranks_apart(rig, tmp_path, history):
    inherit = [tmp_path / "earlier"] if history == "earlier session" else []
    rig.restore_released_state(inherit[0] if inherit else rig.offsets)
    if history == "not included once":
        rig.pattern = "none"
        rig.write("raylet.out", "\n")
        rig.start().flush()
        rig.stop()
        rig.pattern = ""
    rig.move("app.log.1", "app.log.2")
    rig.move("app.log", "app.log.1")
    rotate(rig.app / "workerlog.1")
    for _ in range(3):
        rig.log(*RELEASED_RANKS)
        rig.log("app.log", into="app.log.1")
        rig.start(inherit=inherit).check()
        rig.stop()
