"""The emitter and its supervisor stay small, whatever is in the files."""

import pytest

from tests.support.emitting import append, figure, worker_name
from tests.support.gcs import driver_of, submission
from tests.support.pretend_ray import Host
from tests.support.receiver import Receiver, Reply
from tests.support.waiting import until

MIB = 1024 * 1024


class Meter:
    """Counts the lines of x that arrive and keeps none, so that the test stays small too."""

    def __init__(self):
        self.letters = self.longest = 0

    def __call__(self, request):
        sizes = [len(record.body) for record in request.records if record.body.startswith("x")]
        self.letters += sum(sizes)
        self.longest = max([self.longest, *sizes])
        request.records = [record for record in request.records if record.event]
        return Reply(delay=0.05 if len(sizes) > 100 else 0)


@pytest.mark.parametrize(
    "protocol, block, blocks, most_mib",
    [
        pytest.param("http", "x" * MIB, 1024, 80, marks=pytest.mark.large),
        ("http", "x\n" * 50_000, 3, 80),
        ("grpc", "x" * 99 + "\n" + "x" * MIB + "\n" + "xx\n" * 2000, 40, 100),
    ],
    ids=["a line of 1 GiB", "lines of one letter", "a mix over gRPC"],
)
def test_memory_stays_within_its_bound(tmp_path, protocol, block, blocks, most_mib, pretend_gcs):
    for n in range(2000):
        pretend_gcs.submissions[f"s{n}"] = submitted = submission(n, owner="ana")
        pretend_gcs.drivers[n.to_bytes(4, "little").hex()] = driver_of(f"s{n}", submitted)
    with Receiver(protocol) as backend, Host(tmp_path, backend.environ) as host:
        backend.policy = meter = Meter()
        host.start(f"--gcs-address={pretend_gcs.address}", env=pretend_gcs.node().ray_environ)
        backend.wait_for(lambda record: record.event == "ray.node_started")
        path = host.logs / worker_name(1)
        try:
            for _ in range(blocks):
                append(path, block)
            append(path, "\n")
            until(lambda: meter.letters >= block.count("x") * blocks, 300, lambda: meter.letters)
        finally:
            path.unlink()
        [emitter], [supervisor] = host.emitters, host.supervisors
        peaks = [figure(process.pid, "status", "VmHWM") for process in (emitter, supervisor)]
        print(f"peak memory in MiB: {[round(peak / 1024, 1) for peak in peaks]}")
        assert sum(peaks) < most_mib * 1024
        assert (emitter.nice(), supervisor.nice()) >= (5, 5)
    assert meter.letters == block.count("x") * blocks
    assert "GetAllJobInfo" in pretend_gcs.calls
    assert meter.longest <= 200_000
