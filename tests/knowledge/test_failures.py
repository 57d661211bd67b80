import re
import time

import pytest

from raylog_otel.diagnose.table import DEVICE_EVENTS, FailureTable
from raylog_otel.knowledge.failures import FAILURES
from raylog_otel.knowledge.failures.row import Role
from raylog_otel.schema import Cause, names
from tests.support.scenes import traceback
from tests.support.stages import ERR

TABLE = FailureTable()
BY_TEXT = [row for row in FAILURES if row.patterns]


def rows(chosen):
    return pytest.mark.parametrize("row", chosen, ids=lambda row: row.kind)


def logged(text):
    """Stamped within a day of the scene's job, as `why` looks no further."""
    stamp = time.strftime("%m%d %T", time.localtime(time.time() - 3600))
    return f"E{stamp}.190115 18 a.cc:88] {text}"


def as_printed(example):
    is_exception = re.match(r"[\w.]+(\(\w+\))?:( |$)", example, re.M)
    return traceback(example) if is_exception else logged(example)


def test_each_row_has_a_kind_of_its_own_and_a_released_cause():
    assert len({row.kind for row in FAILURES}) == len(FAILURES)
    assert {row.cause for row in FAILURES} <= set(names(Cause))


@rows(BY_TEXT)
def test_a_rows_example_fits_that_row_before_any_other(row):
    match = TABLE.match(row.example)

    assert match.failure is row


@rows([row for row in BY_TEXT if row.role in (Role.ROOT, Role.ECHO)])
def test_a_job_that_dies_of_a_rows_example_gets_its_kind_and_advice(row, scene, cli):
    job = scene.submit("train")
    job.driver(10, as_printed(row.example))
    job.exit(11, 1)

    answer = cli("why", "train", "--json", *scene.flags).json

    assert answer["kind"] == row.kind
    assert set(row.advice) <= set(answer["advice"])


@rows([row for row in BY_TEXT if row.role is not Role.HARMLESS])
def test_a_rows_example_is_shipped_with_its_kind_and_a_devices_as_an_event(row, stages):
    first = stages().write(ERR, as_printed(row.example) + "\n").read(ERR)[0]

    is_whole = "\n" not in row.example or row.example in first.body
    assert first.attributes.get("failure.kind") == row.kind or not is_whole
    assert first.event == (DEVICE_EVENTS[row.cause] if row.reason else "")
    assert first.attributes.get("reason", "") == row.reason


@rows([row for row in BY_TEXT if row.role is Role.HARMLESS])
def test_a_harmless_line_is_no_event_and_no_cause(row, stages, scene, cli):
    job = scene.submit("train")
    job.driver(10, f"{logged(row.example)}\nnothing to do")
    job.exit(11, 3)

    assert cli("why", "train", "--json", *scene.flags).json["summary"].endswith("nothing to do")
    assert not stages().write(ERR, as_printed(row.example) + "\n").read(ERR)[0].event
