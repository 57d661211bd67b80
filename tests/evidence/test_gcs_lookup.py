"""Which submission a driver is of, where metadata says otherwise."""

from contextlib import closing

import pytest

from raylog_otel.evidence.gcs_client import GcsClient
from raylog_otel.evidence.gcs_lookup import Request, look_up
from tests.support.gcs import driver, driver_of, submission

TRAIN = submission(owner="ana")
ID_ONLY = submission(job_submission_id="train")
ID_AND_NAME = submission(job_submission_id="train", job_name="train")
COPY_AND_MORE = submission(job_submission_id="train", job_name="train", owner="ana", step="2")
COPY = submission(job_submission_id="train", job_name="train", owner="ana")
BLANK = submission(job_submission_id="")
ENDED = TRAIN | {"end_time": 2000}
OF_TRAIN = driver_of("train", TRAIN)


@pytest.fixture
def ask(pretend_gcs):
    def answer(submitted, drivers, **request):
        pretend_gcs.submissions, pretend_gcs.drivers = submitted, drivers
        with closing(GcsClient(pretend_gcs.address, pretend_gcs.node().ray_environ)) as client:
            return look_up(client, Request(**request), 0)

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
    answer = ask({"train": TRAIN, **others}, {"02000000": job}, jobs=["02000000"])

    assert [each.submission_id for each in answer.drivers] == [expected]


def test_a_forgers_own_end_finds_its_driver(ask):
    drivers = {"02000000": OF_TRAIN, "03000000": driver_of("b", ID_ONLY)}

    answer = ask({"train": TRAIN, "b": ID_ONLY}, drivers, drivers_of=["b"])

    assert {e.job_id: e.submission_id for e in answer.drivers} == {
        "02000000": "train",
        "03000000": "b",
    }


def test_rays_default_name_is_no_name(ask):
    answer = ask({}, {"02000000": driver_of("deleted", TRAIN)}, jobs=["02000000"])

    assert answer.drivers[0][2:] == ("deleted", "python plain.py", {"owner": "ana"})


def test_a_submission_that_cannot_be_read_costs_no_other_its_answer(ask):
    odd = {"a": [1], "b": {"metadata": "text"}, "c": {"start_time": [2]}}

    answer = ask({"train": TRAIN, **odd}, {}, submissions=["train", *odd])

    assert [each.name for each in answer.submissions] == ["train"]


def test_of_large_tables_all_that_was_asked_for_is_kept_and_little_else(ask):
    submitted = {f"s{n}": submission(n, notes="x" * 5000) for n in range(1000)}
    drivers = {f"{n:08x}": driver_of(f"s{n}", submitted[f"s{n}"]) for n in range(1000)}

    answer = ask(submitted, drivers, jobs=[f"{999:08x}"], drivers_of=["s998"], submissions=["s1"])

    assert {"s998", "s999"} <= {each.submission_id for each in answer.drivers}
    assert [each.name for each in answer.submissions[-3:]] == ["s1", "s998", "s999"]
    assert 1 < len(answer.drivers) < 100 > len(answer.submissions) > 3
    assert len(answer.known_submissions) == 1000
