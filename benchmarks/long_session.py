"""A head and a worker node that have run many jobs: a real capture, played again and again."""

import json
import os
import re
import time
from calendar import timegm
from collections.abc import Iterator
from hashlib import sha224
from pathlib import Path

from benchmarks.workload import CORPUS, Worker

_CAPTURE = CORPUS.parents[1]
_TRUTH = json.loads((_CAPTURE / "truth.json").read_text())
# The node would be lost each time. Serve's application and Data's log would outlive their jobs.
_LEFT_OUT = {name: _TRUTH["jobs"][name] for name in ("node-lost", "serve-app", "data-job")}
_JOBS = {name: job_id for name, job_id in _TRUTH["jobs"].items() if name not in _LEFT_OUT}
_FIRST_S, _LAST_S = 1798194845, 1798194996  # From the first job's start to the last one's end.
_PERIOD_S = _LAST_S - _FIRST_S + 1
_OF_LEFT_OUT = re.compile(
    "|".join(
        [
            *_LEFT_OUT,
            *_LEFT_OUT.values(),
            "^serve/",
            "^ray-data/",
            "ffffffff-566",
            "_566.log",
        ]
    )
)

_STAMP = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
_TIME = re.compile(rf'^\[?({_STAMP})|"timestamp": ?"?(\d{{10}})')
_NAME = "|".join(_JOBS)
_OF_ONE_JOB = re.compile(r"worker-|driver-(?!01|03|07)|supervisor-|setup-(?!01|03|07)")
_VARIABLE = re.compile(
    rf"(?P<stamp>{_STAMP})|(?P<epoch>1798(?:19)\d{{4}})"
    rf"|(?:(?<=job )|(?<=Job )|(?<=driver-)|(?<=visor-)|(?<=actor_)|(?<=_id\": \")|(?<=_id: ))"
    rf"(?P<name>{_NAME})\b"
    r"|(?P<job>(?!01|03|07)[01][0-9a-f]000000)(?=f{48}|\b)"
    r"|\b(?P<id>(?!ffff)[0-9a-f]{56})(?![0-9a-f])"
    r"|(?<=\"event_id\": \")(?P<event>\w+)"
    r"|(?:(?<=pid[= ])|(?<=PID: )|(?<=pid: )|(?<=cmd\[)|(?<=[0-9a-f]{4}[-_]))"
    r"(?P<number>\d{1,4})(?=[\]\s,)]|\.(?:out|err|log)|$)"
)


def job_name(captured: str, play: int) -> str:
    return f"{captured}-{play:04}"


def write(folder: Path, jobs: int) -> tuple[list[Path], int]:
    """Returns the session folders, and how often the capture was played. It needs TZ=UTC."""
    plays = max(round(jobs / len(_JOBS)), 1)
    first_shift_s = int(time.time()) - _LAST_S - plays * _PERIOD_S
    folders = [folder / node for node in _TRUTH["nodes"]]
    for session in folders:
        for key, before, during in _logs(_CAPTURE / session.name / "logs"):
            _append(session, key, before, _Play(0, first_shift_s))
            for number in range(plays):
                play = _Play(number, first_shift_s + number * _PERIOD_S)
                _append(session, play.of(key) if _OF_ONE_JOB.search(key) else key, during, play)
    return folders, plays


def add_output(folders: list[Path], job: str, lines: int, workers: int, kinds: list[str]) -> str:
    """Gives a job of the first play more workers, who print after its end.

    Ray echoes their lines to the driver's log, as it does by default. Returns the last line's mark.
    """
    head, node = (folder / "logs" for folder in folders)
    job_id, now = _JOBS[job.rpartition("-")[0]], time.time()
    with (head / f"job-driver-{job}.log").open("a") as driver:
        for index in range(workers):
            worker = Worker(node, index, job_id)
            numbers, echo = (
                range(index, lines, workers),
                f"\x1b[36m(train pid={worker.pid})\x1b[0m ",
            )
            with worker.files[0].open("a") as out, worker.files[1].open("a") as err:
                for seq, kind in zip(numbers, worker.kinds(len(numbers), kinds), strict=True):
                    text = worker.record(kind, seq, now - (lines - seq) / 100_000)
                    (out if kind == "print" else err).write(text)
                    driver.writelines(echo + line for line in text.splitlines(keepends=True))
    worker.write_now("print", lines)
    return f"seq={lines} "


class _Play:
    """Gives the capture's times, names and ids new values."""

    def __init__(self, number: int, shift_s: int) -> None:
        self._number, self.shift_s = number, shift_s

    def of(self, text: str) -> str:
        return _VARIABLE.sub(self._new, text)

    def _new(self, found: re.Match[str]) -> str:
        old, number = found[0], self._number
        match found.lastgroup:
            case "stamp":
                return time.strftime("%F %T", time.gmtime(_seconds(old) + self.shift_s))
            case "epoch":
                return str(int(old) + self.shift_s)
            case "name":
                return job_name(old, number)
            case "job":
                return (int(old[:2], 16) + 32 * number).to_bytes(4, "little").hex()
            case "number":
                return str(int(old) + 5000 * number)
        is_fixed = old in _TRUTH["nodes"].values() or old.endswith("f" * 48)
        return old if is_fixed else sha224(f"{old}{number}".encode()).hexdigest()


def _logs(logs: Path) -> Iterator[tuple[str, str, str]]:
    """Each file's name, its text from before the first job, and the text that is repeated."""
    for path in sorted(path for path in logs.rglob("*.*") if path.is_file()):
        key, text = str(path.relative_to(logs)), path.read_text()
        if _OF_LEFT_OUT.search(key) or (_OF_ONE_JOB.search(key) and _OF_LEFT_OUT.search(text)):
            continue
        if _OF_ONE_JOB.search(key):
            yield key, "", text
            continue
        before, during, kept = [], [], None
        for line in text.splitlines(keepends=True):
            if at := _time_of(line):
                is_repeated = at <= _LAST_S and not _OF_LEFT_OUT.search(line)
                kept = before if at < _FIRST_S else during if is_repeated else []
            (before if kept is None else kept).append(line)
        yield key, "".join(before), "".join(during)


def _append(session: Path, key: str, text: str, play: _Play) -> None:
    if not text:
        return
    path = session / "logs" / key
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(play.of(text))
    last_s = next(filter(None, map(_time_of, reversed(text.splitlines()))), _LAST_S)
    os.utime(path, (last_s + play.shift_s + 1,) * 2)
    # Ray makes two files for each process's events, which stay empty. The capture leaves them out.
    if process := re.search(r"-core-.*_(\d+)\.log", key):
        for empty in "events/event_CORE_WORKER", "export_events/event_EXPORT_TASK":
            path = session / "logs" / f"{empty}_{process[1]}.log"
            path.parent.mkdir(exist_ok=True)
            path.touch()


def _time_of(line: str) -> int:
    found = _TIME.search(line)
    return (_seconds(found[1]) if found[1] else int(found[2])) if found else 0


def _seconds(stamp: str) -> int:
    return timegm(tuple(map(int, re.split(r"\D", stamp))))
