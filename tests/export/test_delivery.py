from hypothesis import given, settings
from hypothesis import strategies as st

from raylog_otel.export.delivery import Payload, PendingReceipt, Piece, Receipt
from raylog_otel.export.encode import encode
from raylog_otel.records import PLAIN, Batch, Record
from tests.support.receiver import decode


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    tickets=st.lists(st.lists(st.integers(0, 900), min_size=1, max_size=20), max_size=6),
    size=st.integers(1, 5000),
    count=st.integers(1, 30),
)
def test_requests_keep_their_limits_and_hold_every_record_once_in_order(tickets, size, count):
    waiting, expected = Payload(), []
    for ticket, lengths in enumerate(tickets):
        records = [Record(n, 1, PLAIN, b"x" * length) for n, length in enumerate(lengths)]
        block = encode(Batch({"ticket": ticket}, {}, records), 1)
        waiting.add(Piece.of(PendingReceipt(ticket, len(records)), block))
        expected += [(ticket, length) for length in lengths]

    found, receipts = [], []
    while waiting.count:
        request = waiting.take(size, count)
        assert request.count <= count
        assert len(request.body()) <= size or request.count == 1
        for part in request.halves() if request.count > 1 else [request]:
            found += [(r.resource["ticket"], len(r.body)) for r in decode(part.body())]
            receipts += part.settle(0, "")

    assert found == expected
    assert sorted(receipts, key=lambda receipt: receipt.ticket) == [
        Receipt(ticket, len(lengths)) for ticket, lengths in enumerate(tickets)
    ]
    assert waiting.size == 0


def test_a_partial_success_is_booked_to_a_log_before_the_emitters_own_records():
    block = encode(Batch({}, {}, [Record(0, 1, PLAIN, b"x")]), 1)
    request = Payload(Piece.of(PendingReceipt(ticket, 1), block) for ticket in (-1, 2, -3))
    assert [receipt.ticket for receipt in request.settle(1, "why") if receipt.rejected] == [2]
