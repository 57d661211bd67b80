from raylog_otel.emitter.shipping.outbox import Progress
from raylog_otel.emitter.telemetry import own_records
from raylog_otel.emitter.telemetry.reporter import Reporter
from raylog_otel.export.delivery import Health
from raylog_otel.node.identity import Node


class Parts:
    """Stands in for both the sender and the shipper."""

    def __init__(self):
        self.counts, self.backend, self.own = Progress(), Health(), []

    def progress(self):
        return self.counts

    def health(self):
        return self.backend

    def losses(self):
        return []

    def send_own(self, batch):
        self.own += batch.records


def test_there_is_a_heartbeat_at_the_start_and_then_each_minute(tmp_path):
    parts = Parts()
    reporter = Reporter(parts, parts, "")
    for second in range(181):
        reporter.step(second, Node(), tmp_path)
    assert [record.fields.event for record in parts.own] == ["raylog_otel.heartbeat"] * 4


def test_a_backlog_that_stands_for_a_minute_is_stuck_even_without_an_error():
    parts = Parts()
    reporter = Reporter(parts, parts, "")
    reporter.status(0)
    parts.counts.backlog_bytes = 1
    assert [reporter.status(now).state for now in (59, 61)] == ["shipping", "stuck"]
    parts.counts.sent_bytes += 1
    assert reporter.status(62).state == "shipping"


def test_a_failure_just_after_a_success_is_not_yet_stuck(monkeypatch):
    parts = Parts()
    reporter = Reporter(parts, parts, "")
    parts.backend = Health(last_success=1000, failing_since=1001)
    for now, state in ((1005, "shipping"), (1011, "stuck")):
        monkeypatch.setattr("time.time", lambda now=now: now)
        assert reporter.status(0).state == state


def test_own_records_keep_their_own_stream_when_the_nodes_is_named_after_the_host():
    node = Node("n", {"host.name": "pod-1", "service.instance.id": "pod-1"})
    assert own_records.resource(node)["service.instance.id"] != "pod-1"
