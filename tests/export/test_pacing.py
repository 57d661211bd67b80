import random
from itertools import pairwise

import pytest

from raylog_otel.export.pacing import MAX_IN_FLIGHT, SIZE_MEMORY_S, Backoff, SizeLimit
from raylog_otel.records import MAX_REQUEST_BYTES


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(1)


def attempts(outage_s, retry_after_s=0.0):
    """The times at which an emitter tries, up to the first try after the outage."""
    backoff, times = Backoff(), [0.0]
    while times[-1] < outage_s:
        backoff.failed(backoff.round, times[-1], retry_after_s)
        times.append(backoff.resume_at)
    return times


def test_an_outage_of_a_day_is_retried_at_most_15_s_apart_and_not_much_more_often():
    times = attempts(86_400)
    assert max(after - before for before, after in pairwise(times)) <= 15
    assert len(times) < 86_400 / 7


@pytest.mark.parametrize(("outage_s", "retry_after_s"), [(120, 0), (1, 30)])
def test_emitters_that_fail_together_do_not_return_together(outage_s, retry_after_s):
    seconds = [int(attempts(outage_s, retry_after_s)[-1]) for _ in range(1000)]
    assert min(seconds) >= retry_after_s
    assert max(map(seconds.count, set(seconds))) < 150


def test_hurrying_ends_a_pause_but_not_a_retry_after():
    backoff = Backoff()
    for _ in range(10):
        backoff.failed(backoff.round, 100, 0)
    assert backoff.resume_at >= 103
    backoff.hurry()
    assert 100 < backoff.resume_at <= 100.5
    backoff.failed(backoff.round, 101, 60)
    backoff.hurry()
    assert backoff.resume_at >= 161


def test_requests_that_were_in_flight_together_count_as_one_failure():
    backoff = Backoff()
    for _ in range(20):
        backoff.succeeded(backoff.round)
    assert backoff.window == MAX_IN_FLIGHT
    left_in = backoff.round
    for _ in range(5):
        backoff.failed(left_in, 0, 0)
    backoff.succeeded(left_in)
    assert (backoff.failures, backoff.window) == (1, 1)


def test_the_size_returns_soon_after_an_outage():
    limit = SizeLimit()
    for _ in range(12):
        limit.keeps_failing(limit.bytes)
    for _ in range(12):
        limit.succeeded(0)
    assert limit.bytes == MAX_REQUEST_BYTES


def test_a_size_that_always_fails_is_seldom_tried_again():
    limit, failures = SizeLimit(), 0
    for _ in range(2000):
        if limit.bytes > 100_000:
            failures += 1
            limit.keeps_failing(limit.bytes)
        else:
            limit.succeeded(0)
    assert failures < 12


def test_a_refused_size_is_remembered_for_a_while():
    limit = SizeLimit()
    limit.refused(400_000, 0)
    limit.succeeded(SIZE_MEMORY_S - 1)
    assert limit.bytes == 200_000
    limit.succeeded(SIZE_MEMORY_S)
    assert limit.bytes == 400_000
