"""Folders and all four backends give the same answers."""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from random import Random

import pytest

from raylog_otel.cli import sources
from raylog_otel.config import Settings
from raylog_otel.query import job_records
from raylog_otel.query.backends import loki as loki_dialect
from raylog_otel.query.backends.client import Client
from raylog_otel.query.folders import Folders
from raylog_otel.query.store import Match, Query
from raylog_otel.records import DAY, HOUR, MILLISECOND, Entry
from raylog_otel.schema import Attr, Source
from tests.support.scenes import traceback
from tests.support.stores import row, shipped_rows

NCCL = "torch.distributed.DistBackendError: Watchdog caught collective operation timeout"


def connect(backend):
    parser, opened = argparse.ArgumentParser(), []
    sources.add_arguments(parser, "", "")
    assert sources.answer(parser.parse_args(backend.flags), opened.append, Query()) == 0
    return opened[0]


def last_lines(store, count):
    query = Query(last=count, per=Attr.FILE).where(Attr.SOURCE, Source.WORKER)
    by_pid = defaultdict(list)
    for entry in store.read([query]):
        by_pid[entry.get(Attr.PID)].append(entry.body)
    return by_pid


@pytest.fixture(params=["folders", "victoria", "loki", "datadog", "cloud_logging"])
def open_store(request, scene, tmp_path):
    """Gives the scene as it is by then. A backend gets each record `copies` times."""

    def opened(copies):
        if request.param == "folders":
            return Folders([Settings(session_dir=scene.worker.folder)])
        backend = request.getfixturevalue(request.param)
        backend.add(shipped_rows([scene.worker.folder], tmp_path) * copies)
        return connect(backend)

    return opened


@pytest.mark.parametrize("copies", [1, 2], ids=["once", "delivered twice"])
def test_each_file_gives_its_own_last_lines_in_order(scene, open_store, copies):
    job = scene.submit("train")
    job.task(10, 11, "early")
    job.task(20, 12, "\n".join(f"plain {n}" for n in range(50)))
    stamp = scene.worker.stamp
    job.task(30, 13, "\n".join(f"{stamp(30)}\tINFO a.py:1 -- tied {n}" for n in range(50)))
    job.task(90, 14, "\n".join(f"{stamp(40 + n)}\tINFO a.py:1 -- step {n}" for n in range(50)))
    assert last_lines(open_store(copies), 3) == {
        "11": ["early"],
        "12": ["plain 47", "plain 48", "plain 49"],
        "13": ["tied 47", "tied 48", "tied 49"],
        "14": ["step 47", "step 48", "step 49"],
    }


def test_a_backend_names_the_causes_that_the_folders_do(scene, any_backend, cli, tmp_path):
    raised, killed, hung, exited, silent = (
        scene.submit(name, at) for at, name in enumerate("abcde", start=1)
    )
    raised.die_of(10, "KeyError: 'label'")
    killed.die_of(21, killed.kill_for_memory(20, 11))
    hung.task(30, 12, "\n".join(f"step {n}" for n in range(40)))
    hung.task(600, 13, traceback(NCCL))
    hung.die_of(601, NCCL)
    exited.driver(40, "3 checks failed")
    exited.exit(41, 2)
    silent.task(50, 14, "waiting for data")
    any_backend.add(shipped_rows([scene.head.folder, scene.worker.folder], tmp_path))
    jobs = cli("jobs", "--json", *any_backend.flags).json["jobs"]
    assert jobs == cli("jobs", "--json", *scene.flags).json["jobs"]
    assert [each["cause"] for each in jobs] == ["exception", "oom", "gpu", "exit", "none"]
    assert jobs[2]["summary"].endswith("fell silent after: step 39")


def many_jobs(count, sessions):
    """Every other one failed: of a plain error, or of a timeout behind a worker's."""
    began = time.time_ns() - DAY
    for number in range(count):
        at, name = began + number * 30_000 * MILLISECOND, f"raysubmit_{number:016}"
        tags = {
            "submission_id": name,
            "job_id": (2 + number // sessions).to_bytes(4, "little").hex(),
            "ray__session": f"session_2026-01-02_03-04-05_{number % sessions:06}_7",
        }
        yield row(at, "started", event__name="ray.job_started", **tags)
        driver = {"log_source": "driver", "log__file__name": f"job-driver-{name}.log", **tags}
        worker = {"log_source": "worker", "log__file__name": f"worker-{number}.err", **tags}
        del worker["submission_id"]
        yield row(at + 1, "begins", **driver)
        if number % 4 == 3:
            yield row(at + 2, traceback(f"KeyError: {number}"), severity_number=17, **worker)
        if number % 2:
            error = NCCL if number % 4 == 3 else f"KeyError: {number}"
            yield row(at + 3, traceback(error), severity_number=17, **driver)
        event, status = ("failed", "FAILED") if number % 2 else ("finished", "SUCCEEDED")
        yield row(at + 4, "ended", event__name=f"ray.job_{event}", status=status, **tags)


@pytest.fixture
def requests(monkeypatch):
    """The size of each reply."""
    sizes, request = [], Client._request

    def counting(*arguments):
        sizes.append(len(reply := request(*arguments)))
        return reply

    monkeypatch.setattr(Client, "_request", counting)
    return sizes


@pytest.mark.parametrize("sessions", [1, 2000], ids=["one cluster", "a cluster for each"])
def test_2000_jobs_take_at_most_20_queries(victoria, cli, requests, sessions):
    victoria.add(many_jobs(2000, sessions))
    jobs = cli("jobs", "--json", *victoria.flags).json["jobs"]
    assert all(f"KeyError: {n}" in jobs[n]["summary"] for n in range(1, 2000, 2))
    assert len(requests) < 20  # The one that finds out that it is not Loki has no reply.


@pytest.mark.parametrize("sessions", [1, 30], ids=["one cluster", "many"])
def test_jobs_that_are_read_together_get_what_each_would_alone(
    any_backend, cli, monkeypatch, sessions
):
    any_backend.add(many_jobs(60, sessions))
    together = cli("jobs", "--json", *any_backend.flags).json
    monkeypatch.setattr(job_records, "_MOST_ALONE", 60)
    assert together == cli("jobs", "--json", *any_backend.flags).json
    assert "KeyError: 59" in together["jobs"][59]["summary"]


def test_why_reads_nothing_of_another_clusters_crashes(victoria, cli, requests):
    victoria.add(many_jobs(4, 1))
    ask = "why", f"raysubmit_{3:016}", "--json", *victoria.flags
    answer, alone = cli(*ask).json, sum(requests)
    other = {"ray__session": "session_2026-01-02_03-04-05_999999_7", "job_id": "05000000"}
    kills = {"event__name": "k8s.container_exit", "reason": "OOMKilled", "k8s__pod__name": "other"}
    began = time.time_ns() - DAY
    victoria.add(
        row(began + n, "died", event__name="ray.worker_crash", **other) for n in range(500)
    )
    victoria.add(row(began + n, "killed", **kills) for n in range(500))
    requests.clear()
    assert cli(*ask).json == answer and sum(requests) == alone


def test_a_name_in_place_of_an_id_gets_the_latest_runs_offered(victoria, cli):
    started = {"event__name": "ray.job_started", "job_name": "Evaluate"}
    victoria.add(row(time.time_ns() + n, "x", submission_id=f"id{n}", **started) for n in (1, 2))
    assert "did you mean id2, id1?" in cli("why", "evaluate", *victoria.flags).err


def test_since_reaches_beyond_the_default_range(any_backend, cli):
    began, ids = time.time_ns() - 40 * DAY, {"submission_id": "old"}
    any_backend.add([row(began, "started", event__name="ray.job_started", **ids)])
    any_backend.add([row(began + 1, "works", log_source="worker", **ids)])
    flags = ("old", "--json", *any_backend.flags)
    assert cli("logs", *flags, "--since", "41d").bodies == ["started", "works"]
    assert cli("why", *flags, "--since", "41d").json["submission_id"] == "old"
    by_default = cli("logs", *flags)
    assert by_default.code == 0 or "last 28 days; --since goes further" in by_default.err


def test_levels_are_found_in_what_an_older_victorialogs_stored(victoria, cli):
    levels = ("Unspecified", "INFO", "WARN", "FATAL")
    victoria.add(row(time.time_ns() + n, each, severity=each) for n, each in enumerate(levels))
    found = cli("logs", "--json", "--level", "warn", *victoria.flags).records
    assert [(each["body"], each["severity_number"]) for each in found] == [
        ("WARN", 13),
        ("FATAL", 21),
    ]
    assert "severity" not in found[0]["attributes"]


def test_files_beyond_the_limit_of_requests_are_a_gap(loki, monkeypatch):
    monkeypatch.setattr(loki_dialect.Loki, "page_size", 5)
    monkeypatch.setattr(loki_dialect.Loki, "most_pages", 2)
    began = time.time_ns() - HOUR
    loki.add(
        row(began + n, "works", log_source="worker", log__file__name=n // 9, process__pid=n // 9)
        for n in range(27)
    )
    store = connect(loki)
    assert set(last_lines(store, 1)) == {"1", "2"}
    assert store.gaps() == [
        "the last lines of some files were not read, to limit the requests to Loki"
    ]


def test_any_queries_in_one_read_get_what_each_would_alone(any_backend, monkeypatch):
    """With pages and searches so small that they are split, narrowed and begun again."""
    random, began = Random(0), time.time_ns() - HOUR
    values = {"job_id": ["", *"abcdefgh"], "task_name": ["", "x", "X", "x-1", "x y"]}
    times = [began + each * MILLISECOND // 3 for each in range(40)]
    entries = []
    for offset in range(150):
        fields = {name: value for name, some in values.items() if (value := random.choice(some))}
        body, severity = random.choice(["red fox", "fox", "Red"]), random.choice([0, 9, 17])
        entries.append(Entry(random.choice(times), body, severity, fields, offset))
    any_backend.add(
        row(
            e.time,
            e.body,
            **e.fields,
            log__file__record_offset=e.offset,
            severity_number=e.severity,
        )
        for e in entries + entries[::5]
    )

    def some_query():
        since, until = sorted(random.sample(times, 2))
        query = Query(
            min_severity=random.choice([0, 0, 17]),
            text=random.choice(["", "", "ed", "d f"]),
            since=random.choice([began, since]),
            until=random.choice([0, until]),
            last=random.choice([None, 1, 4]),
        )
        for name in random.sample(sorted(values), random.randrange(3)):
            some = random.sample(values[name], random.randint(1, len(values[name]) - 1))
            query = query.where_any(Match(name, tuple(some), prefix=random.random() < 0.2))
        return replace(query, per=random.choice(["", *values]) if query.last else "")

    def alone(query):
        by_value = defaultdict(list)
        for each in sorted(entries, key=lambda each: (each.time, each.offset)):
            if query.fits_fields(each.severity, each.fields) and query.fits_line(*each[:2]):
                by_value[each.get(query.per)].append(each.offset)
        return [offset for some in by_value.values() for offset in some[-(query.last or 0) :]]

    store = connect(any_backend)
    for name, value in {"page_size": 25, "most_pages": 100}.items():
        monkeypatch.setattr(store._dialect, name, value)
    for longest in [150, 600, 10_000] * 4:
        monkeypatch.setattr(store._dialect, "longest_search", longest)
        queries = [some_query() for _ in range(random.randint(1, 4))]
        found = list(store.read(queries))
        assert sorted(each.offset for each in found) == sorted({*chain(*map(alone, queries))})
        assert [each.time for each in found] == sorted(each.time for each in found)


def test_a_query_for_3000_jobs_is_split_to_fit(any_backend):
    ids = [f"raysubmit_{n:016}" for n in range(3000)]
    any_backend.add(row(time.time_ns(), each, submission_id=each) for each in ids[::750])
    found = connect(any_backend).read([Query().where("submission_id", *ids)])
    assert [each.body for each in found] == ids[::750]
