import pytest

from raylog_otel.knowledge.failures import FAILURES, recognise
from raylog_otel.schema import Cause, names
from tests.support.scenes import traceback
from tests.support.stages import ERR

BY_TEXT = [row for row in FAILURES if row.patterns]


def rows(chosen):
    return pytest.mark.parametrize("row", chosen, ids=lambda row: row.kind)


def test_each_row_has_a_kind_of_its_own_and_a_released_cause():
    assert len({row.kind for row in FAILURES}) == len(FAILURES)
    assert {row.cause for row in FAILURES} <= set(names(Cause))


@rows(BY_TEXT)
def test_a_rows_example_fits_that_row_before_any_other(row):
    assert recognise(row.example) is row


@rows(BY_TEXT)
def test_a_job_that_dies_of_a_rows_example_gets_its_cause_and_advice(row, scene, cli):
    scene.submit("train").die_of(10, row.example)

    answer = cli("why", "train", "--json", *scene.flags).json

    assert answer["cause"] == row.cause
    assert row.summary in answer["summary"]
    assert set(row.advice) <= set(answer["advice"])


@rows([row for row in BY_TEXT if row.event])
def test_each_text_of_a_devices_row_makes_its_event(row, stages):
    for text in (row.example, *(f"jax.errors.JaxRuntimeError: {each}" for each in row.patterns)):
        (record,) = stages().write(ERR, traceback(text) + "\n").read(ERR)

        assert (record.event, record.attributes["reason"]) == (row.event, row.reason)
