"""The input: Ray session folders in which each record carries its own number, as `seq=N `."""

import json
import random
import time
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

NODE_ID = "b7" * 28
CORPUS = Path(__file__).parents[1] / "tests/fixtures/corpus/ray-2.61/head/logs"

MIX = {"print": 45, "python": 30, "json": 15, "cpp": 9, "traceback": 1}
ONE_LINE_KINDS = ("print", "python", "json", "cpp")

_WORDS = "fetching block batch epoch gradients replica weights sample actor token step".split()  # noqa: SIM905
_FRAMES = """Traceback (most recent call last):
  File "/opt/job/main.py", line 132, in train_epoch
    loss = step(batch)
  File "/opt/job/steps.py", line 57, in step
    return criterion(net(inputs), labels)
  File "/opt/job/net.py", line 23, in forward
    raise ValueError(reason)
"""


class Worker:
    """A Ray worker's two files. Prints go to the first, and all else to the second."""

    def __init__(self, logs: Path, index: int, job_id: str = "") -> None:
        self._random = random.Random(index)
        self.job_id, self.pid = job_id or f"{2 + index % 12:02x}000000", 200_000 + index
        self.worker_id = self._random.randbytes(28).hex()
        name = f"worker-{self.worker_id}-{self.job_id}-{self.pid}"
        self.files = logs / f"{name}.out", logs / f"{name}.err"
        for file in self.files:
            file.write_text(f":job_id:{self.job_id}\n:task_name:train\n")
        fields = {"job_id": self.job_id, "worker_id": self.worker_id, "node_id": NODE_ID}
        self._context = json.dumps({**fields, "task_name": "train"})[1:]

    def kinds(self, count: int, among: Sequence[str] = tuple(MIX)) -> list[str]:
        return self._random.choices(among, [MIX[kind] for kind in among], k=count)

    def record(self, kind: str, seq: int, now: float) -> str:
        draw = self._random.random
        words = " ".join(self._random.choices(_WORDS, k=3 + int(12 * draw())))
        message = f"{words} seq={seq} loss={draw():.6f}"
        if kind == "print":
            return f"{message}\n"
        if kind == "traceback":
            return f"{_FRAMES}ValueError: {message}\n"
        stamp, line = _stamp(int(now * 1000)), 1 + int(40 * draw())
        level = "WARNING" if draw() < 0.05 else "INFO"
        if kind == "python":
            return f"{stamp}\t{level} train.py:{line} -- {message}\n"
        if kind == "cpp":
            return f"[{stamp} {level[0]} {self.pid} {self.pid}] core_worker.cc:487: {message}\n"
        return (
            f'{{"asctime": "{stamp}", "levelname": "{level}", "message": "{message}", '
            f'"filename": "train.py", "lineno": {line}, {self._context}\n'
        )

    def file_for(self, kind: str) -> Path:
        return self.files[kind != "print"]

    def write_now(self, kind: str, seq: int) -> float:
        """Appends one record with one write, and returns when, by the monotonic clock."""
        data = self.record(kind, seq, time.time()).encode()
        with self.file_for(kind).open("ab", buffering=0) as file:
            began = time.monotonic()
            file.write(data)
        return began

    def write_past(self, numbers: range, ending: float) -> Iterator[int]:
        """Appends records dated 100,000 numbers to the second, and yields the size of each."""
        with ExitStack() as stack:
            out, err = (stack.enter_context(file.open("a")) for file in self.files)
            for seq, kind in zip(numbers, self.kinds(len(numbers)), strict=True):
                text = self.record(kind, seq, ending - (numbers.stop - seq) / 100_000)
                yield (out if kind == "print" else err).write(text)


def new_session(folder: Path) -> Path:
    """Returns the logs folder of an empty session of one node."""
    (folder / "logs").mkdir(parents=True)
    (folder / f"runtime_env_agent_port_{NODE_ID}").write_text("44000")
    return folder / "logs"


def write_backlog(logs: Path, records: int, workers: int = 50) -> "array[int]":
    """Returns the size of each record, by its number."""
    sizes, now = array("H", bytes(2 * records)), time.time()
    for index in range(min(workers, records)):
        written = Worker(logs, index).write_past(range(index, records, workers), now)
        sizes[index::workers] = array("H", written)
    return sizes


def write_replay(logs: Path, passes: int) -> int:
    """Writes each captured file over and over, with a numbered line after each pass.

    Returns how many numbered lines there are. They pass for Ray's own, since a failure's summary
    would quote a driver's last line, and that would count as a repeat.
    """
    seq = 0
    for source in sorted(CORPUS.rglob("*.*")):
        if source.match("debug_state*.txt"):  # Ray rewrites it in place, so it is no log.
            continue
        text = source.read_bytes().removesuffix(b"\n") + b"\n"
        target = logs / source.relative_to(CORPUS)
        target.parent.mkdir(exist_ok=True)
        with target.open("wb") as file:
            for _ in range(passes):
                stamp = _stamp(time.time_ns() // 10**6)
                file.write(text + f"{stamp}\tINFO node.py:1 -- seq={seq} done\n".encode())
                seq += 1
    return seq


def size_of(logs: Path) -> int:
    return sum(path.stat().st_size for path in logs.rglob("*") if path.is_file())


@lru_cache(maxsize=16)
def _stamp(milliseconds: int) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(seconds))},{rest:03}"
