"""The benchmark's figures are worth only as much as its input and its checker."""

import gzip
import json
import re
import sys
from collections import Counter

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from benchmarks import floor, workload
from benchmarks.checker import Tally, left_undone
from benchmarks.harness import await_records
from benchmarks.meter import Failed, run_to_end
from benchmarks.results import Figure, joined, table
from benchmarks.shippers import FLOOR, OURS
from benchmarks.sink import Request, Sink
from raylog_otel.export import over_http
from raylog_otel.records import MAX_REQUEST_BYTES


@pytest.fixture
def logs(tmp_path):
    return workload.new_session(tmp_path / "session")


def text_of(logs):
    return "".join(path.read_text() for path in logs.rglob("*.*"))


def numbers_in(text):
    return sorted(map(int, re.findall(r"seq=(\d+) ", text)))


@pytest.mark.parametrize("records", [7, 1234])
def test_a_backlog_holds_each_number_once_and_knows_its_sizes(logs, records):
    sizes = workload.write_backlog(logs, records)
    assert numbers_in(text_of(logs)) == list(range(records))
    assert sum(sizes) == len(re.sub(r"(?m)^:.*\n", "", text_of(logs)))


def test_a_backlog_has_the_stated_mix(logs):
    workload.write_backlog(logs, 20_000)
    lines = [line for line in text_of(logs).splitlines() if "seq=" in line]
    by_start = {"2": "python", "{": "json", "[": "cpp", "V": "traceback"}
    kinds = Counter(by_start.get(line[0], "print") for line in lines)
    percents = {kind: count / 200 for kind, count in kinds.items()}
    stated = {"print": 45, "python": 30, "json": 15, "cpp": 9, "traceback": 1}
    assert percents == pytest.approx(stated, rel=0.15)
    assert all("seq=" in json.loads(line)["message"] for line in lines if line[0] == "{")


def test_a_replay_repeats_each_captured_file_with_a_number_after_each_pass(logs):
    marks = workload.write_replay(logs, passes=2)
    assert numbers_in(text_of(logs)) == list(range(marks))
    captured = (workload.CORPUS / "raylet.out").read_bytes()
    assert (logs / "raylet.out").read_bytes().count(captured) == 2


def test_the_tally_tells_missing_from_repeated_and_keeps_the_first_arrival():
    requests = [Request(1.0, "gzip", gzip.compress(b"a seq=0 b seq=11 c"))]
    tally = Tally(12)
    tally.count(requests)
    requests.append(Request(2.0, "", b"seq=11 x seq=2 y, and one cut short: seq=1"))
    tally.count(requests)
    assert (tally.missing, tally.repeats, tally.last_arrival) == (9, [11], 2.0)
    assert tally.arrived[11] == 1.0


@pytest.mark.parametrize(
    ("body", "keys", "undone"),
    [
        ("step seq=1 ", ["job_id", "node_id", "log.file.name"], set()),
        ("step seq=1 ", ["log.file.name"], {"job_id", "node_id"}),
        ('{"message": "seq=1 "}', ["job_id", "node_id", "log.file.name"], {"parsing"}),
        ("ValueError: seq=1 ", ["job_id", "node_id", "log.file.name"], {"joining tracebacks"}),
    ],
)
def test_a_shipper_that_skips_part_of_the_job_is_found_out(body, keys, undone):
    record = {"body": {"string_value": body}, "attributes": [{"key": key} for key in keys]}
    request = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": [record]}]}])
    assert left_undone([Request(0.0, "", request.SerializeToString())]) == undone


@pytest.mark.parametrize("shipper", [FLOOR, OURS], ids=lambda shipper: shipper.name)
def test_a_real_run_is_counted_and_measured(logs, shipper):
    workload.write_backlog(logs, 10_000)
    with Sink() as sink, shipper.start(logs, sink.server_port) as program:
        delivery = await_records(program, sink, Tally(10_000), patience_s=120)
    assert (delivery.tally.missing, delivery.tally.repeats) == (0, [])
    assert delivery.cpu_s > 0
    assert delivery.peak_mib > 5
    assert shipper is FLOOR or left_undone(sink.requests) == set()


def test_the_floor_compresses_as_the_emitter_does():
    ours = (over_http._GZIP_LEVEL, over_http._GZIP_FORMAT, MAX_REQUEST_BYTES)
    assert ours == (floor.GZIP_LEVEL, floor.GZIP_FORMAT, floor.REQUEST_BYTES)
    assert floor.isal_zlib is over_http.isal_zlib


def test_a_ratio_is_taken_in_each_round_and_printed_with_its_range():
    ratio = Figure([2, 9, 4]).over(Figure([4, 3, 4]))
    assert ratio == 1
    assert "| 1 (0.5 to 3) |" in table([{"Ratio": ratio}])


def test_a_loss_in_one_round_is_not_hidden_by_the_median():
    runs = [
        {"Shipper": "a", "CPU s": cpu_s, "Missing": lost} for cpu_s, lost in enumerate([0, 7, 0])
    ]
    assert joined(runs) == {"Shipper": "a", "CPU s": 1, "Missing": 7}


def test_a_command_is_measured_without_the_memory_of_the_benchmark():
    small = run_to_end([sys.executable, "-S", "-c", "print('hi')"], {})
    large = run_to_end([sys.executable, "-S", "-c", "b'x' * (64 << 20)"], {})
    assert small.output == "hi\n"
    assert small.peak_mib < 20 < 64 < large.peak_mib < 84
    with pytest.raises(Failed, match="code 2"):
        OURS.run("no-such-command")
