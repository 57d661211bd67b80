"""The life of an emitter that `exec` began: it ships the folders of one job, and ends with it.

Each line of its standard input names a folder, and says whether the job has started that folder's
node. The input ends when the job has. It says nothing until then, since the terminal is the job's.
"""

import json
import logging
import os
import shlex
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from raylog_otel import config
from raylog_otel.config import SettingError, Settings
from raylog_otel.emitter.lifecycle.by_hand import Watch
from raylog_otel.emitter.lock import LockTaken
from raylog_otel.emitter.loop import LAST_TRY_S, Emitter
from raylog_otel.emitter.shipping import shipper
from raylog_otel.emitter.shipping.sessions import PendingFlush, SessionReader
from raylog_otel.export import settings as export_settings
from raylog_otel.launch.link import say
from raylog_otel.node import exec_folders, processes
from raylog_otel.rules import failure_table

_LOOK_S = 0.25
_NODE_END_S = 2.0  # Ray's reaper ends a local cluster 1 s after its driver has died.
# The last flush may take so long in all, with no progress, and with no progress and an error.
_FLUSH_S, _SILENT_S, _FAILING_S = 30.0, 8.0, 2.0


class _JobsFolders:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._watches: list[Watch] = []
        self._leaving: dict[Watch, shipper.Flush] = {}
        self._unread = b""

    def follow(self) -> None:
        os.set_blocking(0, False)
        self._emitter.waker.wake_on_hang_up(0)
        self._emitter.run_until(self._has_job_ended, every_s=_LOOK_S)

    def finish(self) -> None:
        emitter = self._emitter
        emitter.run_until(self._have_others_ended, _NODE_END_S, every_s=0.1)
        # Another job's emitter holds those, and has had the time to send this job's end.
        flushing = PendingFlush(emitter.shipper, [e for e in emitter.readers if e.ships_session])
        stall = _Stall(emitter)
        emitter.run_until(lambda: flushing.done() or stall.is_long(), _FLUSH_S, every_s=0.1)
        is_sent, progress = flushing.done(), emitter.shipper.progress()
        error = emitter.sender.health().last_error
        if not is_sent:
            folders = (shlex.quote(str(each.session_dir)) for each in emitter.readers)
            commands = "; ".join(f"raylog-otel run --once --session-dir {e}" for e in folders)
            cause = error or f"{emitter.export.endpoint} is slow, or does not answer"
            say(f"this job's logs were not all sent ({cause}). To send the rest: {commands}")
        elif progress.rejected:
            say(f"the backend rejected {progress.rejected:,} of this job's records: {error}")
        elif progress.lost_bytes:
            say(f"{progress.lost_bytes:,} bytes of this job's logs were gone before they were sent")
        for watch in self._watches:
            watch.close(finished=is_sent and not watch.running)

    def _has_job_ended(self) -> bool:
        for watch in list(self._watches):
            self._update(watch, time.monotonic())
        with suppress(BlockingIOError):
            while data := os.read(0, 65536):
                *lines, self._unread = (self._unread + data).split(b"\n")
                for folder, has_started_node in map(json.loads, lines):
                    self._add(Path(folder), has_started_node)
            return True
        return False

    def _update(self, watch: Watch, now: float) -> None:
        """Drops a cluster some time after its end, since a test suite may start hundreds."""
        watch.update(now)
        if watch.ended_at is not None and now > watch.ended_at + LAST_TRY_S:
            if watch not in self._leaving:
                self._leaving[watch] = watch.reader.flush()
            if self._emitter.shipper.reached(self._leaving[watch]):
                del self._leaving[watch]
                self._watches.remove(watch)
                watch.close(finished=True)

    def _add(self, folder: Path, has_started_node: bool) -> None:
        """It speaks only for the job's own node. Another's heartbeats would end as if it died."""
        emitter, settings = self._emitter, self._emitter.settings
        if has_started_node:
            with suppress(LockTaken):
                self._watches.append(Watch(emitter, folder))
                self._watches[-1].look(time.monotonic())
                return
        if exec_folders.is_job_folder(folder):  # The machine's other logs go with a session.
            settings = replace(settings, include=(), tpu_log_dir=folder / "logs" / "tpu_logs")
        emitter.readers.append(SessionReader(emitter.shipper, folder, settings))

    def _have_others_ended(self) -> bool:
        for watch in self._watches:
            watch.look(time.monotonic())
        is_alone = all(reader.ships_session for reader in self._emitter.readers)
        return is_alone and not any(watch.running for watch in self._watches)


class _Stall:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._moved, self._moved_at = (0, 0), time.monotonic()

    def is_long(self) -> bool:
        progress, now = self._emitter.shipper.progress(), time.monotonic()
        if (moved := (progress.sent_bytes, progress.sent + progress.rejected)) != self._moved:
            self._moved, self._moved_at = moved, now
        is_failing = self._emitter.sender.health().failing_since is not None
        return now > self._moved_at + (_FAILING_S if is_failing else _SILENT_S)


def _settings() -> Settings:
    settings = replace(config.load(os.environ), once=False, session_dir=None)
    try:
        failure_table(settings.rules)
    except SettingError as error:
        say(f"logs were shipped with only the built-in failure rules: {error}")
        return replace(settings, rules=None)
    return settings


def main() -> None:
    logging.getLogger().addHandler(logging.NullHandler())
    processes.be_nice()
    shipper.share_heap_among_threads()
    with closing(Emitter(_settings(), export_settings.load(os.environ))) as emitter:
        folders = _JobsFolders(emitter)
        folders.follow()
        folders.finish()


if __name__ == "__main__":
    main()
