"""The status figures as OpenTelemetry metrics, sent by a thread that nothing waits for."""

import logging
import random
import threading
from collections.abc import Callable, Mapping
from functools import partial

from raylog_otel.config import SettingError
from raylog_otel.emitter.telemetry.status import Status
from raylog_otel.export import settings
from raylog_otel.export.connection import Connection
from raylog_otel.export.reply import Verdict
from raylog_otel.records import Attributes

log = logging.getLogger(__name__)

_FIRST_S = 10.0
_LONGEST_PAUSE_S = 300.0
_UNWANTED_PAUSE_S = 6 * 3600.0
_LAST_SEND_S = 0.3


class Metrics:
    """Sends metrics at intervals. Its thread calls `observe` for the resource and the figures."""

    def __init__(
        self, environ: Mapping[str, str], observe: Callable[[], tuple[Attributes, Status]]
    ) -> None:
        self._observe = observe
        self._closing = threading.Event()
        self._delivered = False
        try:
            destination = settings.load_metrics(environ)
        except SettingError as error:
            log.warning("sending no metrics: %s", error)
            return
        if destination:
            for warning in destination.warnings:
                log.warning("%s", warning)
            self._thread = threading.Thread(
                target=self._run, args=(destination,), name="metrics", daemon=True
            )
            self._thread.start()

    def close(self) -> None:
        """Gives the last figures a moment, if the backend took the ones before."""
        self._closing.set()
        if self._delivered:
            self._thread.join(_LAST_SEND_S)

    def _run(self, destination: settings.ExportSettings) -> None:
        interval_s = destination.interval_s
        if self._closing.wait(min(interval_s, _FIRST_S) * random.uniform(0.5, 1)):
            return
        # The SDK takes 0.2 s to load, which would delay the first lines and every short run.
        from raylog_otel.emitter.telemetry.instruments import Instruments

        instruments, connection = Instruments(), Connection(destination)
        pause_s, warned = interval_s, False
        while True:
            last = self._closing.is_set()
            if not (body := instruments.collect(*self._observe())):
                return
            reply = connection.post(partial(bytes, body))
            self._delivered = reply.verdict is Verdict.ACCEPTED
            # Where the logs fail too, the fault is not about metrics, and will be mended.
            logs_failing = self._observe()[1].failing_since
            if self._delivered:
                pause_s = interval_s
            elif reply.verdict in (Verdict.UNREACHABLE, Verdict.FAILED):
                pause_s = max(interval_s, min(2 * pause_s, _LONGEST_PAUSE_S))
            else:
                pause_s = max(interval_s, _LONGEST_PAUSE_S if logs_failing else _UNWANTED_PAUSE_S)
            if not (self._delivered or warned or logs_failing):
                warned = True
                log.info(
                    "metrics are not taken: %s; OTEL_METRICS_EXPORTER=none ends them", reply.cause
                )
            self._closing.wait(min(max(pause_s, reply.retry_after_s), _UNWANTED_PAUSE_S))
            if last or (self._closing.is_set() and not self._delivered):
                return
