"""`run --once`: ships what is there, and says how that went."""

import logging
import os
import sys
import time
from contextlib import closing
from dataclasses import replace

from raylog_otel.config import SettingError
from raylog_otel.emitter.lifecycle import ERASE_LINE
from raylog_otel.emitter.loop import LAST_TRY_S, Emitter
from raylog_otel.emitter.shipping.outbox import Progress
from raylog_otel.emitter.shipping.sessions import SessionReader
from raylog_otel.node.node_files import zone_of
from raylog_otel.staging.offsets import keep_offsets
from raylog_otel.staging.session_maker import Session
from raylog_otel.staging.sessions import Staged
from raylog_otel.staging.unread import listed

log = logging.getLogger(__name__)

_DAY_S = 86400
# What each backend keeps or indexes unless it is set up otherwise. Most say nothing as they drop.
_KEPT_S = {
    "Datadog (18 hours)": 0.75 * _DAY_S,
    "Loki and VictoriaLogs (7 days)": 7 * _DAY_S,
    "Cloud Logging (30 days)": 30 * _DAY_S,
}


def ship(emitter: Emitter, found: Staged) -> int:
    for notice in found.unread.notices():
        log.info("%s", notice)
    for line in found.unread.lines():
        log.warning("%s", line)
    state_dir = emitter.settings.state_dir
    if unkept := [each.origin for each in found.sessions if not keep_offsets(each, state_dir)]:
        log.info(
            "no offsets are saved for %s, so another run sends the same again; "
            "give a --state-dir to keep them",
            listed(unkept),
        )
    progress, done = _ship_in_turn(emitter, found.sessions, resumes=not unkept)

    _warn_of_age(progress)
    if done and progress.files and not (progress.sent or progress.dropped or progress.rejected):
        log.info("nothing is new since the last run; a fresh --state-dir sends everything again")
    # The console exporter's records have standard output to themselves.
    print(_count(progress), file=sys.stderr if emitter.export.exporter == "console" else sys.stdout)
    has_lost = progress.rejected or progress.lost_bytes or progress.unreadable
    return 0 if done and not (has_lost or found.unread.has_failures) else 1


def _ship_in_turn(
    emitter: Emitter, sessions: list[Session], *, resumes: bool
) -> tuple[Progress, bool]:
    """One folder is open at a time, so that memory does not grow with their number."""
    meter, total, all_done = _Meter(emitter), Progress(), True
    for number, session in enumerate(sessions, 1):
        meter.title = f"folder {number} of {len(sessions)}: " if sessions[1:] else ""
        try:
            progress, done = _ship_session(emitter, session, meter)
        except SettingError as refusal:
            if len(sessions) == 1:
                raise
            log.error("%s", refusal)
            all_done = False
            continue
        # The other counts run on from folder to folder.
        files, unreadable = total.files + progress.files, total.unreadable + progress.unreadable
        total = replace(progress, files=files, unreadable=unreadable)
        if not done:
            _tell_unsent(emitter, progress, len(sessions) - number, resumes=resumes)
            return total, False
    return total, all_done


def _ship_session(emitter: Emitter, session: Session, meter: "_Meter") -> tuple[Progress, bool]:
    """Returns the progress so far, and whether all of this folder is acknowledged."""
    zone = zone_of(session.folder)
    reader = SessionReader(emitter.shipper, session.folder, session.settings, zone=zone)
    with closing(reader):
        if not reader.ships_session:
            raise SettingError(
                f"another emitter is shipping {session.origin}: use `raylog-otel flush`, "
                "or give a --state-dir of its own to send everything again"
            )
        emitter.readers[:] = [reader]
        flushing = emitter.flush()
        emitter.run_until(lambda: flushing.done() or meter.stalled() or emitter.waker.stopping)
        meter.erase()
        done, progress = flushing.done(), emitter.shipper.progress()
        emitter.readers.clear()
    if progress.state_trouble:
        log.warning("%s", progress.state_trouble)
    for path, reason in progress.skipped.items():
        log.warning("skipped %s: %s", path, reason)
    return progress, done


def _tell_unsent(emitter: Emitter, progress: Progress, folders: int, *, resumes: bool) -> None:
    log.error(
        "%s bytes%s are unsent (%s); run again%s",
        f"{progress.backlog_bytes:,}",
        f" and {_some(folders, 'more folder')}" * bool(folders),
        "interrupted" if emitter.waker.stopping else emitter.sender.health().last_error,
        " to resume" * resumes,
    )


class _Meter:
    """Shows progress on a terminal, and notices when there has been none for too long."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter, self.title = emitter, ""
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
            print(ERASE_LINE + self.title + line, end="", file=sys.stderr, flush=True)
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
