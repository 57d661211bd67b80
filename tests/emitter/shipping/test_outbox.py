"""Numbered lines go from a file, through the real emitter, to a backend that misbehaves."""

import time
from email.utils import formatdate

import pytest

from tests.support.by_hand import NODE_ID
from tests.support.receiver import LOGIN_PAGE, Receiver, Reply
from tests.support.waiting import until


@pytest.fixture(params=["http", "grpc"])
def backend(request):
    with Receiver(request.param) as receiver:
        yield receiver


def assert_each_arrived_once(node, backend, but=()):
    node.flush()
    assert sorted(backend.bodies("line ")) == sorted(set(node.written) - set(but))
    losses = backend.events("raylog_otel.data_lost")
    assert sum(loss.attributes["records"] for loss in losses) == len(but)
    return losses


def has_lines(request):
    return any(record.body.startswith("line ") for record in request.records)


def to_the_next_lines(*replies):
    """A policy that spends its replies on lines, and not on a heartbeat."""
    left = list(replies)
    return lambda request: left.pop(0) if left and has_lines(request) else None


def test_a_backend_that_is_down_at_the_start_and_again_later_gets_every_line(node, backend):
    backend.stop()
    node.write(5000)
    node.start(backend.environ)
    node.status_when(lambda status: "cannot connect" in status["last_error"])
    backend.start()
    assert_each_arrived_once(node, backend)

    backend.stop()
    node.write(5000)
    node.status_when(lambda status: status["failing_since"])
    node.write(20_000)
    backend.start()
    assert_each_arrived_once(node, backend)


def test_retry_after_is_obeyed_on_429_and_503(node, backend):
    def later():
        return formatdate(time.time() + 2, usegmt=True) if backend.protocol == "http" else 1

    replies = iter([lambda: Reply(429, retry_after=1), lambda: Reply(503, retry_after=later())])
    backend.policy = lambda request: next(replies, Reply)()
    node.write(1000)
    node.start(backend.environ)
    assert_each_arrived_once(node, backend)
    first, second, third = (request.arrived for request in backend.requests[:3])
    assert min(second - first, third - second) >= 1


def test_a_rotated_key_costs_no_line_and_is_never_shown(node, backend, tmp_path):
    keys = ["first-3kq9z", "second-8xw2v"]

    def require(key):
        def policy(request):
            given = request.headers["authorization"]
            return None if given == f"Bearer {key}" else Reply(401, f"unknown key {given}")

        backend.policy = policy

    (file := tmp_path / "headers").write_text(f"Authorization: Bearer {keys[0]}\n")
    require(keys[0])
    node.write(1000)
    node.start(backend.environ | {"RAYLOG_OTEL_HEADERS_FILE": str(file)})
    node.flush()
    require(keys[1])
    node.write(1000)
    error = node.status_when(lambda status: status["failing_since"])["last_error"]
    assert "unknown key ***" in error
    assert "RAYLOG_OTEL_HEADERS_FILE" in error

    file.write_text(f"Authorization: Bearer {keys[1]}\n")
    assert_each_arrived_once(node, backend)
    files = [node.output, *filter(lambda path: path.is_file(), node.state.rglob("*"))]
    assert not any(key.encode() in path.read_bytes() for key in keys for path in files)


@pytest.mark.parametrize("status", [404, 400])
def test_a_wrong_path_holds_every_line_until_it_is_mended(node, backend, status):
    backend.policy = lambda request: Reply(status, "unsupported path")
    node.write(3000)
    node.start(backend.environ)
    stuck = node.status_when(lambda status: status["exit"] == 1)
    assert (stuck["state"], stuck["sent"], stuck["rejected"]) == ("stuck", 0, 0)
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in stuck["last_error"]
    backend.policy = lambda request: None
    assert_each_arrived_once(node, backend)


def test_a_proxy_that_takes_only_small_requests_gets_every_line(node, backend):
    backend.policy = lambda request: Reply(413) if request.size > 50_000 else None
    node.write(20_000)
    node.start(backend.environ)
    assert_each_arrived_once(node, backend)
    assert 0 < sum(request.reply.status == 413 for request in backend.requests) < 20


@pytest.mark.parametrize("code", [400, 403])
def test_one_refused_record_is_reported_and_its_neighbours_arrive(node, backend, code):
    node.write(5000)
    bad = node.written[1234]
    backend.policy = lambda request: (
        Reply(code, "entry too far behind") if any(r.body == bad for r in request.records) else None
    )
    node.start(backend.environ)
    [loss] = assert_each_arrived_once(node, backend, but=[bad])
    assert (loss.attributes["file"], loss.resource["node_id"]) == ("app.log", NODE_ID)
    assert loss.attributes["bytes"] >= len(bad)
    assert "entry too far behind" in loss.attributes["reason"]
    status = node.status()
    assert (status["rejected"], status["backlog_bytes"], status["exit"]) == (1, 0, 0)


def test_a_partial_success_is_reported_and_not_sent_again(node, backend):
    node.write(1000)
    bad = node.written[::100]
    partial = Reply(message="too old", rejects=lambda record: record.body in bad)
    backend.policy = to_the_next_lines(partial)
    node.start(backend.environ)
    losses = assert_each_arrived_once(node, backend, but=bad)
    assert "too old" in losses[0].body


def test_a_reply_that_never_comes_or_is_cut_off_costs_no_line(node, backend):
    backend.policy = to_the_next_lines(Reply(hang=True), Reply(cut=True))
    node.write(1000)
    node.start(backend.environ | {"OTEL_EXPORTER_OTLP_TIMEOUT": "1500"})
    node.flush()
    assert set(backend.bodies("line ")) == set(node.written)
    assert sum(map(has_lines, backend.requests)) >= 3


def test_a_login_page_is_no_acknowledgement(node):
    with Receiver() as backend:
        backend.policy = lambda request: LOGIN_PAGE
        node.write(1000)
        node.start(backend.environ)
        assert "web page" in node.status_when(lambda status: status["exit"] == 1)["last_error"]
        backend.policy = lambda request: None
        assert_each_arrived_once(node, backend)


def test_a_mix_of_faults_during_a_backlog_repeats_and_loses_nothing(node, backend):
    faults = [Reply(delay=0.2), None, None, Reply(503), None, Reply(cut=True), None, Reply(400)]
    backend.script(*(fault or Reply() for fault in faults * 2))
    for name in ("a.log", "b.log", "c.log"):
        node.write(20_000, name)
    node.start(backend.environ)
    until(lambda: len(backend.requests) > 2 * len(faults))
    assert_each_arrived_once(node, backend)
