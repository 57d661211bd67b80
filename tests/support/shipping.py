"""A real shipper on real files, with the clock and the backend in the test's hands."""

import os
import re
from collections import Counter

from raylog_otel.config import Settings
from raylog_otel.emitter.shipping.shipper import Shipper
from raylog_otel.export.delivery import Receipt
from raylog_otel.export.encode import request
from raylog_otel.node.identity import Node, SessionNodes
from raylog_otel.pipeline import Pipeline
from raylog_otel.records import PLAIN, Batch, Part, Record, Step
from raylog_otel.transform.masking import Masker
from tests.support.receiver import decode


class Lines:
    """The least that a pipeline can be: a record a line, and `:job_id:` lines set the state."""

    def __init__(self, *folders):
        self.folders = list(folders)
        self.prefixes = [f"{folder}/" for folder in folders]
        self.chunks = []

    def recall(self, path, name, parser_state):
        return self.identify(path) is not None

    def identify(self, path):
        name, age = re.fullmatch(r"(.*?)(?:\.(\d+))?", os.path.basename(path), re.S).groups()
        return None if name.endswith(".txt") else Part(name, int(age or 0))

    def poll_gcs(self, now):
        pass

    def stamps(self, name, data, written, start, end):
        return iter(())

    def process(self, chunk, now):
        self.chunks = [*self.chunks[-9:], chunk]
        *lines, rest = chunk.data.split(b"\n")
        if rest and (not lines if chunk.more else chunk.final or chunk.quiet_s >= 5):
            lines, rest = [*lines, rest], b""
        batches, index, parser_state = {}, 0, chunk.parser_state
        for line in lines:
            start = max((at for at in chunk.restarts if at <= index), default=-chunk.offset)
            time = next(mark.time for mark in chunk.marks if mark.end > index)
            if line.startswith(b":job_id:"):
                parser_state = line[8:].decode()
            else:
                batches.setdefault(parser_state, []).append(
                    Record(index - start, time, PLAIN, line)
                )
            index += len(line) + 1
        return Step(
            [
                Batch({"job_id": job} if job else {}, {"log.file.name": chunk.log}, records)
                for job, records in batches.items()
            ],
            len(chunk.data) - len(rest),
            parser_state,
            retry_s=5 if rest and not chunk.more else 0,
        )


def real_pipeline(session):
    return Pipeline(session, None, Settings(), SessionNodes(Node()), live=True)


class Backend:
    """Stands in for the sender. It stores records at once, and may keep receipts back."""

    def __init__(self):
        self.records = []
        self.up = self.answering = True
        self.unanswered = []
        self.receipts = []
        self.submissions = 0

    def submit(self, submissions):
        self.submissions += 1
        for ticket, blocks in submissions:
            records = decode(request(blocks))
            self.records += records
            self.unanswered.append(Receipt(ticket, len(records)))

    def has_room(self):
        return self.up

    def collect(self):
        if self.answering:
            self.receipts += self.unanswered
            self.unanswered = []
        receipts, self.receipts = self.receipts, []
        return receipts

    def hurry(self):
        pass


class Rig:
    def __init__(self, session, pipeline=None):
        self.session = session
        self.logs, self.offsets = session / "logs", session / "raylog-otel" / "offsets"
        self.logs.mkdir(parents=True, exist_ok=True)
        self.make_pipeline = pipeline or (lambda: Lines(self.logs))
        self.backend = Backend()
        self.losses = []
        self.now = 0.0
        self.shipper = None

    def start(self, **options):
        self.pipeline = self.make_pipeline()
        self.shipper = Shipper(self.backend, lambda: None, Masker(True, ()))
        self.handle = self.shipper.follow(self.pipeline, self.offsets, **options)
        return self

    def stop(self):
        if self.shipper:
            self.shipper.leave(self.handle)
            self.losses += self.shipper.losses()
            self.shipper, self.backend.unanswered, self.backend.receipts = None, [], []

    def kill(self):
        """Ends it, and leaves the saved offsets as they were a moment before."""
        saved = {path: path.read_bytes() for path in self.offsets.iterdir()}
        self.shipper.leave(self.handle)
        for path in self.offsets.iterdir():
            path.unlink()
        for path, content in saved.items():
            path.write_bytes(content)
        self.shipper, self.backend.unanswered, self.backend.receipts = None, [], []

    def step(self, seconds=0.0):
        self.now += seconds
        sleep_s = self.shipper.step(self.now)
        self.losses += self.shipper.losses()
        return sleep_s

    def run(self, seconds=1.0):
        """Steps as the emitter's loop does, for so long on the rig's clock."""
        end, sleep_s = self.now + seconds, 0.0
        while self.now + sleep_s <= end:
            sleep_s = self.step(sleep_s + 1e-6)
        self.step(max(0.0, end - self.now))

    def flush(self):
        flush = self.shipper.flush()
        for _ in range(2000):
            self.step(0.02)
            if self.shipper.reached(flush):
                return
        raise AssertionError(f"the flush does not end: {self.shipper.progress()}")

    def write(self, name, text):
        path = self.logs / name
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write(text)
        return path

    def bodies(self, name=None):
        return [
            record.body
            for record in self.backend.records
            if name in (None, record.attributes.get("log.file.name"))
        ]


def numbered(numbers, width=0):
    return "".join(f"seq={number} ".ljust(width, "x") + "\n" for number in numbers)


def tally(bodies):
    """How often each numbered line is among the bodies."""
    return Counter(int(number) for body in bodies for number in re.findall(r"seq=(\d+) ?", body))


def rotate(path, keep=1000, *, copy=False):
    """Shifts X.1 to X.2 and so on, as Ray and logrotate do, and leaves an empty X."""
    ages = [int(part.suffix[1:]) for part in path.parent.glob(f"{path.name}.[0-9]*")]
    for age in sorted(ages, reverse=True):
        part = path.with_name(f"{path.name}.{age}")
        if age < keep:
            part.rename(path.with_name(f"{path.name}.{age + 1}"))
        else:
            part.unlink()
    if copy:
        path.with_name(f"{path.name}.1").write_bytes(path.read_bytes())
    else:
        path.rename(path.with_name(f"{path.name}.1"))
    path.write_bytes(b"")
