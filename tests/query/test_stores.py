"""Folders and all four backends give the same answers."""

import argparse
from collections import defaultdict

import pytest

from raylog_otel.cli import sources
from raylog_otel.config import Settings
from raylog_otel.query.folders import Folders
from raylog_otel.query.store import Query
from raylog_otel.schema import Attr, Source
from tests.support.scenes import traceback
from tests.support.stores import shipped_rows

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
