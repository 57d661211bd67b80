"""A real Sender, fed with numbered lines."""

from raylog_otel.emitter.telemetry import own_records
from raylog_otel.export import settings
from raylog_otel.export.encode import encode
from raylog_otel.export.sender import Sender
from raylog_otel.node.identity import Node
from raylog_otel.records import PLAIN, Batch, Record
from tests.support.waiting import until


def lines(count, start=0):
    return [f"line {number}" for number in range(start, start + count)]


class Sending(Sender):
    def __init__(self, environ):
        super().__init__(settings.load(environ), lambda: None, lambda: own_records.probe(Node()))
        self.tickets, self.receipts = 0, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def put(self, bodies):
        records = [Record(n, 1, PLAIN, body.encode()) for n, body in enumerate(bodies)]
        self.submit([(self.tickets, [encode(Batch({"node_id": "n"}, {}, records), 1)])])
        self.tickets += 1

    def finish(self):
        """Waits for a receipt for each ticket, and returns the numbers sent and rejected."""

        def done():
            self.receipts += self.collect()
            return len(self.receipts) >= self.tickets

        until(done, what=self.health)
        assert sorted(receipt.ticket for receipt in self.receipts) == list(range(self.tickets))
        return sum(r.sent for r in self.receipts), sum(r.rejected for r in self.receipts)

    def held(self):
        """Waits until the backend is failing, and returns the error."""
        until(lambda: self.health().failing_since)
        assert not self.has_room()
        return self.health().last_error
