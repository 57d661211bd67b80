"""What the scenarios share: the contenders, a place for files, and waiting for records."""

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks import workload
from benchmarks.checker import Tally
from benchmarks.meter import Program
from benchmarks.shippers import OURS, Job, Shipper
from benchmarks.sink import Sink

_LULL_S = 0.7  # Counting takes CPU, so it waits until the shipper seems done.
_Contender, _Figure = TypeVar("_Contender"), TypeVar("_Figure")


@dataclass(frozen=True)
class Bench:
    scratch: Path
    releases: list[Shipper]  # Today's code, and then the first release.
    peers: list[Shipper]
    collector: Path | None
    victorialogs: Path | None
    scale: float
    rounds: int

    @property
    def on_the_job(self) -> list[Shipper]:
        """Ours, and each peer as it is set up for the job."""
        return [OURS, *(peer for peer in self.peers if peer.job is not Job.RAW)]

    def interleaved(
        self, contenders: Sequence[_Contender], measure: Callable[[_Contender], _Figure]
    ) -> dict[_Contender, list[_Figure]]:
        """Each once in every round, so that a slow minute of the machine slows all alike."""
        runs: dict[_Contender, list[_Figure]] = {each: [] for each in contenders}
        for _ in range(self.rounds):
            for each in contenders:
                runs[each].append(measure(each))
        return runs

    def scaled(self, amount: float) -> int:
        return max(1, round(amount * self.scale))

    def new_session(self) -> Path:
        return workload.new_session(self.scratch / f"session_{time.time_ns()}")


@dataclass(frozen=True)
class Delivery:
    """What a shipper had used by the time that its last record arrived."""

    tally: Tally
    cpu_s: float
    peak_mib: float
    wall_s: float


def await_records(program: Program, sink: Sink, tally: Tally, patience_s: float = 15) -> Delivery:
    """What has not come after a silence of `patience_s` is missing."""
    began, samples = time.monotonic(), []
    while True:
        silent_s = time.monotonic() - (sink.requests[-1].arrived if sink.requests else began)
        if silent_s > _LULL_S:
            tally.count(sink.requests)
        samples.append((time.monotonic(), program.cpu_s()))
        if not tally.missing or min(silent_s, time.monotonic() - began) > patience_s:
            break
        time.sleep(0.2)
    ended = tally.last_arrival
    _, cpu_s = samples[min(bisect_left(samples, (ended,)), len(samples) - 1)]
    return Delivery(tally, cpu_s, program.peak_mib(), ended - program.started)


def sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.monotonic()))
