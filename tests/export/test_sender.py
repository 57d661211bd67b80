"""The delivery rules, between a real Sender and a real server, over both protocols."""

import itertools
import random
import time

import pytest

from raylog_otel.export import connection, delivery, isolation, pacing
from raylog_otel.records import MAX_REQUEST_BYTES, MAX_REQUEST_RECORDS
from tests.support.receiver import Reply
from tests.support.sending import Sending, lines
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.fixture
def sender(backend):
    with Sending(backend.environ) as sending:
        yield sending


def refuse(bad, reply=None):
    reply = reply or Reply(400, "entry too old")
    return lambda request: reply if any(bad(record.body) for record in request.records) else None


def test_small_tickets_share_requests_and_arrive_in_order_one_request_at_a_time(backend, sender):
    backend.policy = lambda request: Reply(delay=0.02)
    backend.script(Reply(), Reply(503))
    for ticket in range(200):
        sender.put(lines(5, 5 * ticket))
        time.sleep(0.001)
    sender.put([])
    assert sender.finish() == (1000, 0)
    assert backend.bodies() == lines(1000)
    assert backend.most_at_once == 1
    assert len(backend.requests) < 200


def test_a_backlog_goes_out_in_several_full_requests_at_once(backend, sender):
    backend.policy = lambda request: Reply(delay=0.3)
    bodies = lines(12_000) + [f"line {n} {'x' * 150_000}" for n in range(30)]
    sender.put(bodies)
    assert not sender.has_room()
    assert sender.finish() == (len(bodies), 0)
    assert sorted(backend.bodies()) == sorted(bodies)
    assert 1 < backend.most_at_once <= pacing.MAX_IN_FLIGHT
    assert max(len(request.records) for request in backend.requests) == MAX_REQUEST_RECORDS
    assert 800_000 < max(request.size for request in backend.requests) <= MAX_REQUEST_BYTES
    assert sender.has_room()


def test_a_failing_backend_gets_one_request_at_a_time_with_the_oldest_records(backend, sender):
    for ticket in range(8):  # Opens the window.
        sender.put(lines(1, ticket))
        sender.finish()
    backend.policy = lambda request: Reply(401, delay=0.02)
    sender.put(lines(16_000, 8))
    until(lambda: sender.health().requests >= 8 + 8)
    backend.most_at_once, seen = 0, len(backend.requests)
    until(lambda: len(backend.requests) >= seen + 4)
    assert backend.most_at_once == 1
    assert {request.records[0].body for request in backend.requests[seen:]} == {"line 8"}
    backend.policy = lambda request: None
    assert sender.finish() == (16_008, 0)
    assert sorted(backend.bodies()) == sorted(lines(16_008))


@pytest.mark.parametrize(
    ("status", "advice"),
    [
        (400, "OTEL_EXPORTER_OTLP_ENDPOINT"),
        (401, "OTEL_EXPORTER_OTLP_LOGS_HEADERS"),
        (403, "OTEL_EXPORTER_OTLP_LOGS_HEADERS"),
        (404, "OTEL_EXPORTER_OTLP_ENDPOINT"),
        (408, "check the backend"),
        (413, "raise the size limit"),
        (429, "raise its limit"),
        (500, "check the backend"),
        (503, "check the backend"),
    ],
)
def test_records_are_held_while_every_request_is_refused(backend, sender, status, advice):
    backend.policy = lambda request: Reply(status)
    sender.put(lines(100))
    assert advice in sender.held()
    seen = len(backend.requests)
    until(lambda: len(backend.requests) > seen + 3)
    assert sender.collect() == []
    backend.policy = lambda request: None
    assert sender.finish() == (100, 0)
    assert backend.bodies("line") == lines(100)
    assert sender.health().failing_since is None


def test_a_backend_that_is_down_at_first_gets_everything(backend, sender):
    backend.stop()
    sender.put(lines(100))
    assert "cannot connect" in sender.held()
    backend.start()
    assert sender.finish() == (100, 0)
    assert [len(request.records) for request in backend.requests] == [100]


def test_retry_after_is_kept_even_in_a_hurry(backend, sender):
    backend.script(Reply(429, retry_after=1))
    sender.put(lines(1))
    sender.held()
    sender.hurry()
    sender.finish()
    assert backend.requests[1].arrived - backend.requests[0].arrived >= 1


def test_a_hurry_ends_a_long_pause(backend, monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_PAUSE_S", 1000)
    backend.script(Reply(503))
    with Sending(backend.environ) as sender:
        sender.put(lines(1))
        sender.held()
        monkeypatch.setattr(pacing, "FIRST_PAUSE_S", 0.01)
        sender.hurry()
        assert sender.finish() == (1, 0)


def test_a_request_that_keeps_failing_is_halved(backend, sender):
    backend.policy = lambda request: Reply(502) if len(request.records) > 100 else None
    sender.put(lines(1000))
    assert sender.finish() == (1000, 0)
    assert backend.bodies() == lines(1000)


def test_a_size_that_was_too_large_is_not_tried_again(backend, sender):
    backend.policy = lambda request: Reply(413) if request.size > 20_000 else None
    sender.put(lines(2000))
    sender.finish()
    seen = len(backend.requests)
    sender.put(lines(2000, 2000))
    assert sender.finish() == (4000, 0)
    assert sorted(backend.bodies()) == sorted(lines(4000))
    assert {request.reply.status for request in backend.requests[seen:]} == {200}


def test_a_record_too_large_by_itself_is_the_only_one_lost(backend, sender):
    backend.policy = lambda request: Reply(413) if request.size > 20_000 else None
    sender.put([*lines(50), "x" * 30_000, *lines(50, 50)])
    assert sender.finish() == (100, 1)
    assert backend.bodies("line") == lines(100)
    assert sender.receipts[0].rejected_bytes > 30_000


@pytest.mark.parametrize("bad", [{0}, {1999}, set(range(7, 2000, 100)), set(range(50))])
def test_only_the_refused_records_are_lost(backend, sender, bad):
    bad = {f"line {number}" for number in bad}
    backend.policy = refuse(bad.__contains__)
    sender.put(lines(2000))
    assert sender.finish() == (2000 - len(bad), len(bad))
    assert sorted(backend.bodies("line")) == sorted(set(lines(2000)) - bad)
    assert "entry too old" in sender.receipts[0].reason
    assert sender.health().failing_since is None


@pytest.mark.parametrize("status", [403, 500])
@pytest.mark.parametrize("bad", [{0}, {3, 499}, set(range(0, 40, 2))], ids=len)
def test_only_a_line_that_a_firewall_always_refuses_is_given_up(backend, sender, status, bad):
    bad = {f"line {number}" for number in bad}
    backend.policy = refuse(bad.__contains__, Reply(status, "blocked by rule 7"))
    sender.put(lines(500))
    assert sender.finish() == (500 - len(bad), len(bad))
    assert backend.bodies("line") == [line for line in lines(500) if line not in bad]
    assert "never this one" in sender.receipts[0].reason
    assert "blocked by rule 7" in sender.receipts[0].reason
    assert sender.has_room()


@pytest.mark.parametrize("status", [403, 500])
@pytest.mark.parametrize("pattern", ["xx.", "xxx..", "x.x.xx.x.x.x.x.xx."])
def test_a_flaky_backend_costs_no_line(backend, sender, status, pattern):
    random.seed(0)
    turns = itertools.cycle(pattern)
    backend.policy = lambda request: Reply(status) if next(turns) == "x" else None
    for ticket in range(6):
        sender.put(lines(3, 3 * ticket))
        assert sender.finish() == (3 * ticket + 3, 0)
    assert sorted(backend.bodies("line")) == sorted(lines(18))


def test_a_key_that_is_revoked_during_the_search_costs_no_line(backend, sender):
    backend.script(Reply(403), Reply(403), Reply())
    backend.policy = lambda request: Reply(403)
    sender.put(lines(200))
    until(lambda: len(backend.requests) > 50)
    assert sender.collect() == []
    backend.policy = lambda request: None
    assert sender.finish() == (200, 0)


def test_an_outage_of_only_the_lines_stream_costs_no_line(backend, sender):
    backend.policy = lambda request: (
        Reply(500) if "node_id" in request.records[0].resource else None
    )
    sender.put(lines(2))
    until(lambda: len(backend.requests) > 4 * isolation.FAILURES)
    assert sender.collect() == []
    backend.policy = lambda request: None
    assert sender.finish() == (2, 0)
    assert {each.time for each in backend.records if "node_id" in each.resource} == {1}


def test_a_request_of_only_bad_records_is_given_up_in_a_bounded_number_of_tries(backend, sender):
    backend.policy = refuse(lambda body: body.startswith("line"))
    sender.put(lines(4000))
    assert sender.finish() == (0, 4000)
    assert len(backend.requests) <= 2 * delivery.FIRST_SPLITS + 5


def test_a_lone_record_is_not_lost_to_a_400_that_passes(backend, sender):
    backend.script(Reply(400))
    sender.put(lines(1))
    assert sender.finish() == (1, 0)


def test_nothing_is_lost_when_the_set_up_breaks_just_after_the_probe(backend, sender):
    backend.script(Reply(400), Reply())
    backend.policy = lambda request: Reply(400)
    sender.put(lines(8))
    sender.held()
    backend.policy = lambda request: None
    assert sender.finish() == (8, 0)
    assert sorted(backend.bodies("line")) == lines(8)


def test_a_partial_success_is_counted_and_not_sent_again(backend, sender):
    backend.script(Reply(message="too old", rejects=lambda record: record.body.endswith("7")))
    sender.put(lines(100))
    assert sender.finish() == (90, 10)
    assert len(backend.requests) == 1
    assert "too old" in sender.receipts[0].reason


def test_a_warning_loses_nothing_and_is_logged_once(backend, sender, caplog):
    backend.policy = lambda request: Reply(message="this endpoint moves soon")
    for ticket in range(3):
        sender.put(lines(1))
        assert sender.finish() == (ticket + 1, 0)
    assert caplog.text.count("this endpoint moves soon") == 1


@pytest.mark.parametrize("fault", [Reply(hang=True), Reply(cut=True)], ids=["hang", "cut"])
def test_a_request_without_a_whole_reply_is_sent_again(backend, fault):
    backend.script(fault)
    with Sending(backend.environ | {"OTEL_EXPORTER_OTLP_TIMEOUT": "700"}) as sender:
        sender.put(lines(10))
        assert sender.finish() == (10, 0)
    assert set(backend.bodies()) == set(lines(10))


def test_closing_does_not_wait_for_a_hanging_request(backend):
    backend.script(Reply(hang=True))
    with Sending(backend.environ | {"OTEL_EXPORTER_OTLP_TIMEOUT": "0"}) as sender:
        sender.put(lines(1))
        until(lambda: backend.requests)
    assert sender.collect() == []


@pytest.mark.parametrize(("lifetime_s", "connections"), [(1000, 1), (0.01, 3)])
def test_a_connection_is_kept_until_its_time_is_up(
    backend, sender, monkeypatch, lifetime_s, connections
):
    monkeypatch.setattr(connection, "LIFETIME_S", lifetime_s)
    for _ in range(3):
        sender.put(lines(1))
        sender.finish()
        time.sleep(0.02)
    assert len({request.peer for request in backend.requests}) == connections
