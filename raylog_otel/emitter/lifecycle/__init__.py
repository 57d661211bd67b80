"""When an emitter starts and ends: under the hook, by hand, or for one pass.

A signal does not say whether Ray got one too. So the emitter ships on for a few seconds, and for
longer if its node shows signs of stopping.
"""

import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path

from raylog_otel.emitter.loop import Emitter
from raylog_otel.knowledge import messages
from raylog_otel.launch.link import STOP_WAIT_S
from raylog_otel.node import node_files
from raylog_otel.node.processes import Raylet

log = logging.getLogger(__name__)

ERASE_LINE = "\r\x1b[K"  # Of progress on a terminal.
_FIRST_SIGN_S = 3.0  # A raylet logs its signal within milliseconds.


class StopSigns:
    """What a raylet has shown of its end. Remembered, since a stopping node writes much."""

    def __init__(self) -> None:
        self.seen = False
        self.shutting_down = False  # Unlike a drain, this cannot be turned down or called off.

    def look(self, session_dir: Path, number: int, raylet: Raylet | None) -> None:
        lines = node_files.last_raylet_lines(session_dir, number)
        if messages.RAYLET_SHUTTING_DOWN.search(lines):
            self.seen = self.shutting_down = True
        signalled = raylet and raylet.process.has_pending(signal.SIGTERM)
        if signalled or messages.RAYLET_ASKED_TO_DRAIN.search(lines):
            self.seen = True


def ship_while_node_stops(
    emitter: Emitter, ended: Callable[[], bool], is_stopping: Callable[[], bool]
) -> None:
    """Call it after a signal. Returns when the node has ended, or is not worth waiting for."""
    signalled_at = emitter.waker.signalled_at
    assert signalled_at is not None

    def ended_after_a_look() -> bool:
        is_stopping()
        return ended()

    def ship_until(seconds: float) -> bool:
        left_s = signalled_at + seconds - time.monotonic()
        return emitter.run_until(ended_after_a_look, left_s, every_s=0.1)

    emitter.flush().close()
    if not ship_until(_FIRST_SIGN_S) and is_stopping():
        log.info("shipping on, and waiting up to %.0f s in all for the node to stop", STOP_WAIT_S)
        ship_until(STOP_WAIT_S)
