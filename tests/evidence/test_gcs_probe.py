"""Which submission a driver is of, where metadata says otherwise."""

import json
from collections import defaultdict

import pytest

from raylog_otel.evidence import gcs_probe
from tests.support.gcs import GcsClient, driver, driver_of, submission

TRAIN = submission(owner="ana")
ID_ONLY = submission(job_submission_id="train")
ID_AND_NAME = submission(job_submission_id="train", job_name="train")
COPY_AND_MORE = submission(job_submission_id="train", job_name="train", owner="ana", step="2")
COPY = submission(job_submission_id="train", job_name="train", owner="ana")
BLANK = submission(job_submission_id="")
ENDED = TRAIN | {"end_time": 2000}
OF_TRAIN = driver_of("train", TRAIN)


@pytest.fixture
def ask(tmp_path):
    def answer(submitted, drivers, **question):
        (tmp_path / "gcs").write_text(json.dumps({"submissions": submitted, "drivers": drivers}))
        question = defaultdict(tuple, {"lists_jobs": True, "only": None, **question})
        return gcs_probe.answer(None, GcsClient(tmp_path / "gcs"), question)

    return answer


CLAIMS = {
    "honest": ({}, OF_TRAIN, "train"),
    "with its own JobConfig": ({}, driver_of("train", TRAIN, lr="0.1"), "train"),
    "another's id": ({"b": ID_ONLY}, driver_of("b", ID_ONLY), "b"),
    "another's id and name": ({"b": ID_AND_NAME}, driver_of("b", ID_AND_NAME), "b"),
    "a copy and more": ({"b": COPY_AND_MORE}, driver_of("b", COPY_AND_MORE), "b"),
    "the one that is claimed": ({"b": ID_AND_NAME, "c": COPY_AND_MORE}, OF_TRAIN, "train"),
    "an exact copy": ({"b": COPY}, driver_of("b", COPY), None),
    "before its copy was submitted": ({"b": COPY | {"start_time": 9000}}, OF_TRAIN, "train"),
    "a copy of one that has ended": ({"b": COPY, "train": ENDED}, OF_TRAIN, "b"),
    "a blank id": ({"b": BLANK}, driver_of("b", BLANK), "b"),
    "plain": ({}, driver(owner="dee"), ""),
    "plain with another's id": ({}, driver(job_submission_id="train"), None),
    "plain with all of one that has ended": ({"train": ENDED}, OF_TRAIN, None),
    "plain with a forger's id": ({"b": ID_ONLY}, driver(job_submission_id="b"), None),
    "of exec, or deleted": ({}, driver(job_submission_id="exec-1"), "exec-1"),
}


@pytest.mark.parametrize(("others", "job", "expected"), CLAIMS.values(), ids=CLAIMS)
def test_a_driver_is_of_the_submission_that_started_it_or_of_none(ask, others, job, expected):
    answer = ask({"train": TRAIN, **others}, {"02000000": job}, jobs=["02000000"], only="02000000")

    assert [row[2] for row in answer["drivers"]] == [expected]


def test_a_forgers_own_end_finds_its_driver(ask):
    drivers = {"02000000": OF_TRAIN, "03000000": driver_of("b", ID_ONLY)}

    answer = ask({"train": TRAIN, "b": ID_ONLY}, drivers, submissions=["b"], only="b")

    assert {row[0]: row[2] for row in answer["drivers"]} == {"02000000": "train", "03000000": "b"}


def test_rays_default_name_is_no_name(ask):
    answer = ask({}, {"02000000": driver_of("deleted", TRAIN)})

    assert answer["drivers"][0][2:] == ["deleted", "python plain.py", {"owner": "ana"}]


def test_a_submission_that_cannot_be_read_costs_no_other_its_answer(ask):
    odd = {"a": [1], "b": {"metadata": "text"}, "c": {"start_time": [2]}}

    answer = ask({"train": TRAIN, **odd}, {}, submissions=["train", *odd])

    assert [row[0] for row in answer["submissions"]] == ["train"]
