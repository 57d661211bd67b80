"""Lines that are shipped late keep their times, and come in an order that Loki accepts."""

import os
import time

import pytest

from tests.support.emitting import append, arrived, stamp, worker_name
from tests.support.receiver import Reply
from tests.support.shipping import Rig, numbered, real_pipeline, tally

HOUR_NS = 3600 * 10**9


class OneHourRule:
    """Loki refuses a line that is over an hour behind the newest of its stream."""

    def __init__(self):
        self.newest, self.refused = {}, []

    def __call__(self, request):
        before = len(self.refused)
        for record in request.records:
            stream = record.resource.get("service.instance.id")
            self.newest[stream] = max(self.newest.get(stream, 0), record.time)
            if record.time < self.newest[stream] - HOUR_NS:
                self.refused.append(record)
        return Reply(400, "entry too far behind") if len(self.refused) > before else None


def write_hours(logs, hours):
    """A flood, a trickle, a log that ended early, one that began late, and bare prints."""
    end = time.time()
    begin, count = end - hours * 3600, 0
    for name, lines, first, last, width in [
        (worker_name(1, "err"), 1, end, end, 20),
        (worker_name(2, "err"), 12_000, begin, end, 300),
        (worker_name(3, "err"), 100, begin, end, 20),
        (worker_name(4, "err"), 3000, begin, begin + 600, 300),
        ("monitor.log", 3000, end - 600, end, 300),
        ("raylet.out", 200, begin, end, 20),
        (worker_name(5), 2000, None, begin + 1800, 300),
    ]:
        text = []
        for index in range(lines):
            prefix = stamp(first + (last - first) * index / lines) if first else ""
            if name == "raylet.out":
                prefix = f"[{prefix[:23]} I 1 1] (raylet) main.cc:1: "
            text.append(prefix + numbered([count + index], width))
        # Out of sight: a running emitter would see the file half written, and dated now.
        path = append(logs.parent / name, "".join(text))
        os.utime(path, (last, last))
        path.rename(logs / name)
        count += lines
    return count


@pytest.mark.parametrize("how", ["once", "after a restart", "after an outage"])
def test_a_backlog_of_hours_arrives_whole_under_lokis_one_hour_rule(node, backend, how):
    rule = OneHourRule()
    if how == "after an outage":
        backend.policy = lambda request: Reply(503)
        node.start(backend.environ)
        node.status_when(lambda status: status["failing_since"])
        count = write_hours(node.logs, 2)
        size = sum(path.stat().st_size for path in node.logs.iterdir())
        node.status_when(lambda status: status["backlog_bytes"] == size)
        backend.policy = rule
    else:
        backend.policy = rule
        count = write_hours(node.logs, 6)
        node.start(backend.environ, *["--once"] * (how == "once"))
    if how == "once":
        assert node.process.wait(120) == 0
    else:
        node.flush()
    assert rule.refused == []
    assert arrived(backend) == dict.fromkeys(range(count), 1)


def test_two_hours_of_bare_prints_are_dated_and_ordered_by_when_they_were_seen(tmp_path):
    rig = Rig(tmp_path, lambda: real_pipeline(tmp_path))
    rig.backend.up = False
    rig.start()
    begin, times = time.time_ns() - 2 * HOUR_NS, []
    for minute in range(120):
        for index, count in enumerate([1, 1, 30]):
            written = begin + minute * 60 * 10**9
            path = rig.write(
                worker_name(index), numbered(range(len(times), len(times) + count), 500)
            )
            os.utime(path, ns=(written, written))
            times += [written] * count
        rig.step(60)
    rig.backend.up = True
    rig.flush()
    rig.stop()
    rule = OneHourRule()
    assert rule(rig.backend) is None
    assert tally(rig.bodies()) == dict.fromkeys(range(len(times)), 1)
    for record in rig.backend.records:
        [number] = tally([record.body])
        assert abs(record.time - times[number]) < 10**9


def test_lines_with_no_stamp_keep_their_time_through_a_real_outage(node, backend):
    node.start(backend.environ)
    node.flush()
    backend.stop()
    written, size = [], 0
    for number in range(4):
        path = append(node.logs / worker_name(1), numbered([number]))
        written.append(path.stat().st_mtime_ns)
        size = path.stat().st_size
        node.status_when(lambda status, size=size: status["backlog_bytes"] == size)
        time.sleep(1)  # So that the lines' times differ by more than is tolerated below.
    backend.start()
    node.flush()
    times = [record.time for record in backend.find(lambda record: record.body.startswith("seq="))]
    assert times == pytest.approx(written, abs=0.5e9)
