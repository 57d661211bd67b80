"""How soon, how many and how large the next requests may be. Time is an argument."""

import random

from raylog_otel.records import MAX_REQUEST_BYTES

# 100,000 records a second at 100 ms a reply takes six full requests at once.
MAX_IN_FLIGHT = 6  # Each holds about 2 MiB, and more over gRPC.
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 15.0
LONGEST_RETRY_AFTER_S = 3600.0
SIZE_MEMORY_S = 300.0


class Backoff:
    """Pauses after a failure, then lets in one request, and one more for each success."""

    def __init__(self) -> None:
        self.window = 1
        self.failures = 0  # In a row.
        # Requests that were in flight together fail together. Only the first answer of such a
        # round counts, so each request notes the round in which it left.
        self.round = 0
        self._pause_s = FIRST_PAUSE_S
        self._failed_at = self._pause_end = self._asked_end = 0.0

    @property
    def resume_at(self) -> float:
        return max(self._pause_end, self._asked_end)

    def succeeded(self, round: int) -> None:
        if round == self.round:
            self.window = min(self.window + 1, MAX_IN_FLIGHT)
            self.failures, self._pause_s = 0, FIRST_PAUSE_S

    def failed(self, round: int, now: float, retry_after_s: float) -> None:
        if retry_after_s > 0:
            # Every node is told the same time, and they must not all return at it.
            asked_s = min(retry_after_s, LONGEST_RETRY_AFTER_S) * random.uniform(1, 1.3)
            self._asked_end = max(self._asked_end, now + asked_s)
        if round == self.round:
            self.round += 1
            self.window = 1
            self.failures += 1
            self._failed_at = now
            self._pause_end = now + self._pause_s * random.uniform(0.2, 1)
            self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)

    def hurry(self) -> None:
        """Ends the pause, but not a Retry-After. Calls in a loop still leave a gap."""
        self._pause_end = min(self._pause_end, self._failed_at + FIRST_PAUSE_S)
        self._pause_s = FIRST_PAUSE_S


class SizeLimit:
    """The largest request to send: halved when size may be the trouble, then slowly let back."""

    def __init__(self) -> None:
        self.bytes = MAX_REQUEST_BYTES
        self._fixed_until = 0.0
        self._successes = 0
        self._successes_to_grow = 1
        self._grown = False

    def refused(self, size: int, now: float) -> None:
        """The backend said that `size` is too much."""
        self.bytes = min(self.bytes, size // 2)
        self._fixed_until = now + SIZE_MEMORY_S

    def keeps_failing(self, size: int) -> None:
        if self._grown and self.bytes < MAX_REQUEST_BYTES:  # Then it was the size, not an outage.
            self._successes_to_grow = min(8 * self._successes_to_grow, 512)
        self.bytes = min(self.bytes, size // 2)
        self._successes, self._grown = 0, False

    def succeeded(self, now: float) -> None:
        self._successes += 1
        if self.bytes == MAX_REQUEST_BYTES:
            self._successes_to_grow = 1
        elif self._successes >= self._successes_to_grow and now >= self._fixed_until:
            self.bytes = min(2 * self.bytes, MAX_REQUEST_BYTES)
            self._successes, self._grown = 0, True

    def forget(self) -> None:
        """Even the smallest request is refused, so what was learnt was not about size."""
        self.bytes, self._fixed_until = MAX_REQUEST_BYTES, 0.0
