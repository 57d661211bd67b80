"""Folders parse only what a query may want, and give what parsing everything would."""

import json
import os
import random
from dataclasses import replace

import pytest

from raylog_otel import config
from raylog_otel.pipeline import Pipeline
from raylog_otel.query.folders import Folders
from raylog_otel.query.store import Query
from raylog_otel.schema import Attr, Event, Tag
from tests.support.scenes import traceback
from tests.support.stores import shipped_rows
from tests.support.truth import CORPUS

CUDA = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
CHAIN = "\n\nDuring handling of the above exception, another exception occurred:\n\n"
KEY = "\n".join(
    ["-----BEGIN RSA PRIVATE KEY-----", *["QUJD" * 16] * 40, "-----END RSA PRIVATE KEY-----"]
)


def store_of(*folders):
    flags = ({"once": ["true"], "session_dir": [str(each)]} for each in folders)
    return Folders([config.load({}, each) for each in flags])


@pytest.fixture
def parsed(monkeypatch):
    """The name and size of each chunk that goes through the pipeline."""
    chunks, process = [], Pipeline.process

    def counting(self, chunk, now):
        chunks.append((chunk.log, len(chunk.data)))
        return process(self, chunk, now)

    monkeypatch.setattr(Pipeline, "process", counting)
    return chunks


def lines(node, shape, count, seed=0, longest_chain=200):
    """Prints, and among them what needs the lines before it to be understood."""
    draw = random.Random(seed).random
    for number in range(count):
        at = {"stamped": 5 + number / 1000, "whole seconds": 5 + number // 900}.get(shape)
        at = 5 + number / 1000 if shape == "a rare stamp" and number % 1500 == 7 else at
        stamp = f"{node.stamp(at)}\tINFO a.py:1 -- " if at and draw() < 0.9 else ""
        yield f"{stamp}step {number} of a run that has {'many ' * int(draw() * 9)}steps"
        if (luck := draw()) < 0.004:
            yield CHAIN.join(
                [traceback(f"KeyError: {number}")] * (1 if luck > 0.0003 else longest_chain)
            )
        elif luck < 0.005:
            yield f":task_name:task_{number}" if luck > 0.0042 else f":actor_name:Actor{number}"
        elif luck < 0.0055:
            yield KEY
        elif luck < 0.01:
            yield ""


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("shape", ["bare", "stamped", "whole seconds", "a rare stamp"])
def test_a_tail_is_the_end_of_the_whole_and_that_is_what_is_shipped(scene, tmp_path, shape, parts):
    job, node = scene.submit("train"), scene.worker
    job.task(50, 11, "\n".join(lines(node, shape, 9000, seed=parts)))
    (path,) = (node.folder / "logs").glob("worker-*")
    data = path.read_bytes()
    for age in range(parts):  # Ray rotates amid a line too.
        part = path.with_name(path.name + f".{age}" * bool(age))
        part.write_bytes(
            data[len(data) * (parts - age - 1) // parts : len(data) * (parts - age) // parts]
        )
        os.utime(part, (scene.began + 50 - age,) * 2)
    query = Query().where(Attr.FILE, path.name)

    whole = list(store_of(node.folder).read([query]))

    for last in 1, 20, 400, 2500:
        assert list(store_of(node.folder).read([replace(query, last=last)])) == whole[-last:]
    for text in "step 4321 ", "KeyError":
        found = list(store_of(node.folder).read([replace(query, text=text)]))
        assert found == [each for each in whole if text in each.body]
    shipped = [
        row for row in shipped_rows([node.folder], tmp_path) if row[2].get(Attr.FILE) == path.name
    ]
    assert [(e.body, e.get(Attr.ACTOR), e.get(Attr.TASK)) for e in whole] == [
        (body, fields.get(Attr.ACTOR, ""), fields.get(Attr.TASK, ""))
        for _, body, fields in sorted(shipped, key=lambda row: row[0])
    ]


@pytest.mark.parametrize(
    "end",
    ["x" * 700_000, traceback("E: 1").replace("step()", "f()\n    " * 40_000 + "g()")],
    ids=["line", "stack"],
)
def test_a_tail_has_every_part_of_a_long_record(scene, cli, end):
    job = scene.submit("train")
    job.driver(9, "\n".join([*(f"step {n}" for n in range(30_000)), end, "done"]))
    flags = "train", "--source", "driver", "--origin", "user", "--json", *scene.flags

    tail = cli("logs", "--tail", "6", *flags).records

    assert tail == cli("logs", *flags).records[-6:]
    assert end in "".join(each["body"] for each in tail)


@pytest.mark.parametrize("shape", ["bare", "stamped"])
@pytest.mark.parametrize("is_terminal", [False, True], ids=["pipe", "terminal"])
def test_a_tail_parses_only_the_ends_of_a_jobs_logs(
    scene, cli, parsed, monkeypatch, shape, is_terminal
):
    job, printed = scene.submit("train"), list(lines(scene.worker, shape, 40_000, longest_chain=1))
    job.task(50, 11, "\n".join([*printed, "the last"]))
    job.driver(
        50,
        "\n".join(
            f"\x1b[36m(train pid=11)\x1b[0m {each}" for each in "\n".join(printed).split("\n")
        ),
    )
    monkeypatch.setattr("sys.stdout.isatty", lambda: is_terminal)

    assert "the last" in cli("logs", "train", "--tail", "20", *scene.flags).out
    assert sum(size for _, size in parsed) < len("".join(printed)) / 5


def test_a_log_whose_stamps_are_older_than_its_file_is_read_from_its_end_too(scene, parsed):
    node = scene.worker
    scene.submit("train").task(50, 11, "\n".join(lines(node, "stamped", 20_000, longest_chain=1)))
    (path,) = (node.folder / "logs").glob("worker-*")
    path.touch()
    query = Query().where(Attr.FILE, path.name)

    tail = list(store_of(node.folder).read([replace(query, last=20)]))

    assert sum(size for _, size in parsed) < path.stat().st_size / 5
    assert tail == list(store_of(node.folder).read([query]))[-20:]


def test_why_parses_no_file_of_another_job(scene, cli, parsed):
    jobs = [scene.submit(f"job-{number}", at=number * 10) for number in range(150)]
    for number, job in enumerate(jobs):
        job.task(number * 10 + 2, 100 + number, "step")
        job.die_of(number * 10 + 3, f"KeyError: {number}")

    assert cli("why", "job-75", "--json", *scene.flags).json["summary"] == "KeyError: 75"
    of_jobs = {log for log, _ in parsed if log.startswith(("worker-", "job", "python-core"))}
    assert all("job-75." in log or jobs[75].id in log for log in of_jobs)


def test_a_devices_error_is_an_event_where_it_happened_whatever_is_read(scene):
    job = scene.submit("train")
    job.task(5, 11, traceback(CUDA))
    job.die_of(6, CUDA)
    for path in (scene.worker.folder / "logs").glob("worker-*"):
        path.rename(scene.head.folder / "logs" / path.name)
    store = store_of(scene.head.folder)

    quoted = list(store.read([Query(text="CUDA").where(Attr.SOURCE, "driver")]))

    assert [each.event for each in quoted] == [""]
    events = store.read([Query().where(Attr.EVENT, Event.GPU_ERROR)])
    assert [each.get(Attr.SOURCE) for each in events] == ["worker"]


def test_each_event_and_each_jobs_records_are_found_in_a_capture():
    folders = [CORPUS / "ray-2.61" / node for node in ("head", "worker")]
    everything = Query(needs_diagnoses=False)
    store, whole = store_of(*folders), list(store_of(*folders).read([everything]))

    for field, step in (Attr.EVENT, 1), (Tag.SUBMISSION_ID, 4), (Tag.JOB_ID, 7):
        for value in sorted({each.get(field) for each in whole} - {""})[::step]:
            found = list(store.read([everything.where(field, value)]))
            assert found == [each for each in whole if each.get(field) == value], value


def test_a_log_that_rotates_between_two_reads_is_read_whole(scene):
    scene.worker.write(1, "app.log", "first")
    store, query = store_of(scene.worker.folder), Query().where(Attr.FILE, "app.log")
    assert [each.body for each in store.read([query])] == ["first"]

    (scene.worker.folder / "logs/app.log").rename(scene.worker.folder / "logs/app.log.1")
    scene.worker.write(2, "app.log", "second")

    assert [each.body for each in store.read([query])] == ["first", "second"]


def test_links_and_pipes_are_named_as_not_read(scene, cli, tmp_path):
    (tmp_path / "outside.log").write_text("text\n")
    (scene.head.folder / "logs/link.log").symlink_to(tmp_path / "outside.log")
    for number in range(5):
        os.mkfifo(scene.head.folder / f"logs/pipe-{number}.log")

    missing = json.loads(cli("jobs", "--json", *scene.flags).out)["missing"]

    assert missing[0].endswith("link.log is a link that leads outside the watched folders")
    assert missing[1].endswith("pipe-0.log is not a regular file")
    assert missing[3:] == ["3 more files were not read"]
