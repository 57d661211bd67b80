"""`run --once`: ships what is there, and says how that went."""

import logging
import os
import sys
import time
from pathlib import Path

from raylog_otel.config import SettingError
from raylog_otel.emitter.loop import LAST_TRY_S, Emitter
from raylog_otel.emitter.shipping.outbox import Progress
from raylog_otel.emitter.shipping.sessions import SessionReader
from raylog_otel.node.node_files import zone_of

log = logging.getLogger(__name__)

ERASE_LINE = "\r\x1b[K"

_DAY_S = 86400
# What each backend keeps or indexes unless it is set up otherwise. Most say nothing as they drop.
_KEPT_S = {
    "Datadog (18 hours)": 0.75 * _DAY_S,
    "Loki and VictoriaLogs (7 days)": 7 * _DAY_S,
    "Cloud Logging (30 days)": 30 * _DAY_S,
}


def ship(emitter: Emitter, session_dir: Path) -> int:
    reader = SessionReader(
        emitter.shipper, session_dir, emitter.settings, zone=zone_of(session_dir)
    )
    emitter.readers.append(reader)
    if not reader.ships_session:
        raise SettingError(
            f"another emitter is shipping {session_dir}: use `raylog-otel flush`, "
            "or give a --state-dir of its own to send everything again"
        )
    flushing, meter = emitter.flush(), _Meter(emitter)
    emitter.run_until(lambda: flushing.done() or meter.stalled() or emitter.waker.stopping)
    meter.erase()
    done, progress = flushing.done(), emitter.shipper.progress()

    if progress.state_trouble:
        log.warning("%s", progress.state_trouble)
    _warn_of_age(progress)
    for path, reason in progress.skipped.items():
        log.warning("skipped %s: %s", path, reason)
    if not done:
        cause = "interrupted" if emitter.waker.stopping else emitter.sender.health().last_error
        log.error(
            "%s bytes are unsent (%s); run again to resume", f"{progress.backlog_bytes:,}", cause
        )
    elif progress.files and not (progress.sent or progress.dropped or progress.rejected):
        log.info("nothing is new since the last run; a fresh --state-dir sends everything again")
    # The console exporter's records have standard output to themselves.
    print(_count(progress), file=sys.stderr if emitter.export.exporter == "console" else sys.stdout)
    return (
        0 if done and not (progress.rejected or progress.lost_bytes or progress.unreadable) else 1
    )


class _Meter:
    """Shows progress on a terminal, and notices when there has been none for too long."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        # Records on the same terminal are progress enough.
        self._shown = os.isatty(2) and not (emitter.export.exporter == "console" and os.isatty(1))
        self._next_look = 0.0
        self._moved, self._moved_at = (0, 0), time.monotonic()

    def stalled(self) -> bool:
        if (now := time.monotonic()) < self._next_look:
            return False
        self._next_look = now + 0.2
        progress = self._emitter.shipper.progress()
        if (moved := (progress.sent_bytes, progress.sent + progress.rejected)) != self._moved:
            self._moved, self._moved_at = moved, now
        if self._shown:
            total = progress.sent_bytes + progress.backlog_bytes
            share = progress.sent_bytes / max(total, 1)
            line = f"{share:4.0%} of {total / 1e6:,.1f} MB, {progress.sent:,} records"
            print(ERASE_LINE + line, end="", file=sys.stderr, flush=True)
        failing = self._emitter.sender.health().failing_since is not None
        return failing and now > self._moved_at + LAST_TRY_S

    def erase(self) -> None:
        if self._shown:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)


def _warn_of_age(progress: Progress) -> None:
    if progress.oldest_sent_ns is None:
        return
    age_s = time.time() - progress.oldest_sent_ns / 1e9
    if backends := [backend for backend, kept_s in _KEPT_S.items() if age_s > kept_s]:
        age = f"{age_s / _DAY_S:,.0f} days" if age_s > 2 * _DAY_S else f"{age_s / 3600:.0f} hours"
        log.warning(
            "some records are %s old, which is older than is kept by default in %s; "
            "a backend may acknowledge them and still drop them, so check its retention",
            age,
            ", ".join(backends),
        )


def _count(progress: Progress) -> str:
    parts = [f"sent {_some(progress.sent, 'record')} from {_some(progress.files, 'file')}"]
    for number, what in (
        (progress.dropped.total(), "left out as copies or by settings"),
        (progress.rejected, "rejected by the backend"),
        (progress.lost_bytes, "bytes lost"),
        (progress.unreadable, "files unreadable"),
    ):
        if number:
            parts.append(f"{number:,} {what}")
    return ", ".join(parts)


def _some(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
