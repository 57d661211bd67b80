"""Finds the records that always draw a 403 or 500, as from a web firewall, and gives up only those.

A wrong key, an outage and a flaky backend give the same replies. So each suspect is sent again
and again, in random order with a harmless record of the same stream and time. A backend that does
not look at the content is then as likely to take the suspect as the harmless record.
"""

import random
from collections import defaultdict
from collections.abc import Callable

from raylog_otel.export.delivery import Payload
from raylog_otel.export.reply import Reply, Verdict

# The suspects are given up after this many failures in all, in rounds in which the harmless record
# passed and none of them did. For one record, a backend that fails half of its requests at random
# gets that far 2 times in a million.
FAILURES, FEWEST_ROUNDS = 12, 4
_FAILURES_BEFORE_A_PROBE = 32  # The search does not back off, so an outage must interrupt it.


class Isolation:
    """Delivers what it can of one payload."""

    def __init__(
        self,
        send: Callable[[Payload], Reply],
        probe_like: Callable[[Payload], Reply],
        settle: Callable[[Payload, Reply], None],
        give_up: Callable[[Payload, str], None],
    ) -> None:
        """`send` causes no back-off for a reply that may be about the data. `probe_like` does."""
        self._send, self._probe_like = send, probe_like
        self._settle, self._give_up = settle, give_up
        self._failed_otherwise: list[Payload] = []

    def deliver(self, payload: Payload) -> list[Payload]:
        """Returns the parts that drew some other failure."""
        by_resource = defaultdict(list)
        for suspect in self._search(payload):
            by_resource[suspect.first_block.resource].append(suspect)
        for suspects in by_resource.values():
            self._judge(suspects)
        return self._failed_otherwise

    def _search(self, payload: Payload) -> list[Payload]:
        """Halves the parts that fail, down to single records."""
        parts, suspects, in_a_row = [payload], [], 0
        while parts:
            part = parts.pop()
            if not self._refusal_of(part):
                in_a_row = 0
                continue
            if part.count > 1:
                parts += reversed(part.halves())
            else:
                suspects.append(part)
            in_a_row += 1
            if in_a_row % _FAILURES_BEFORE_A_PROBE == 0:
                while self._probe_like(part).verdict is not Verdict.ACCEPTED:
                    pass
        return suspects

    def _judge(self, suspects: list[Payload]) -> None:
        rounds, refusals = 0, dict.fromkeys(suspects, "")
        while refusals and rounds < max(FEWEST_ROUNDS, FAILURES / len(refusals)):
            first, count, has_passed = next(iter(refusals)), len(refusals), False
            for suspect in random.sample([None, *refusals], count + 1):
                if suspect is None:
                    has_passed = self._probe_like(first).verdict is Verdict.ACCEPTED
                elif refusal := self._refusal_of(suspect):
                    refusals[suspect] = refusal
                else:
                    del refusals[suspect]
            rounds = rounds + has_passed if len(refusals) == count else 0
        for suspect, refusal in refusals.items():
            self._give_up(suspect, f"backend takes other records, but never this one: {refusal}")

    def _refusal_of(self, part: Payload) -> str:
        """Sends a part. Empty if that leaves nothing to find out about it."""
        reply = self._send(part)
        if reply.may_be_data:
            return reply.cause
        if reply.verdict is Verdict.ACCEPTED:
            self._settle(part, reply)
        else:
            self._failed_otherwise.append(part)
        return ""
