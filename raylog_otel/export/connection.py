"""One thread's connection to the backend, whichever transport the settings name."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Protocol

from raylog_otel.config import SettingError
from raylog_otel.export.reply import Reply, Verdict, quoted
from raylog_otel.export.settings import ExportSettings

# A load balancer picks a replica for each connection, so a new replica gets only new ones.
LIFETIME_S = 120.0


class Transport(Protocol):
    """HTTP, gRPC or the console."""

    def post(self, build: Callable[[], bytes], headers: Mapping[str, str]) -> Reply:
        """Sends one Export request, connecting first if need be."""

    def close(self) -> None: ...


class Connection:
    """Reads the headers for each request, hides secrets in replies, and reconnects now and then."""

    def __init__(self, settings: ExportSettings) -> None:
        self._settings = settings
        self._transport: Transport | None = None
        self._renew_at = 0.0

    def post(self, build: Callable[[], bytes]) -> Reply:
        """Never raises, and the reply is safe to print.

        The request is built on demand, so that only its compressed form is kept while in flight.
        """
        if self._settings.exporter == "none":
            return Reply(Verdict.ACCEPTED)
        try:
            headers = self._settings.current_headers()
        except SettingError as error:
            return Reply(Verdict.MISCONFIGURED, str(error), "mend the file; it is read again")
        if time.monotonic() >= self._renew_at:
            self.close()
            self._renew_at = time.monotonic() + LIFETIME_S * random.uniform(0.5, 1)
        try:
            self._transport = self._transport or _transport(self._settings)
            reply = self._transport.post(build, headers)
        except Exception as error:  # A traceback could show a header, and would end the thread.
            what = f"cannot send to {self._settings.endpoint}"
            reply = Reply(Verdict.MISCONFIGURED, what, quote=f"{type(error).__name__}: {error}")
        if reply.verdict not in (Verdict.ACCEPTED, Verdict.REFUSED):
            self.close()  # The next try may reach a replica that is well.
        if reply.quote:
            return reply._replace(quote=quoted(reply.quote, self._settings, headers))
        return reply

    def close(self) -> None:
        if self._transport:
            self._transport.close()


class _HttpOrGrpc:
    """For an endpoint that may speak either. Each new connection tries HTTP first."""

    def __init__(self, settings: ExportSettings) -> None:
        self._settings = settings
        self._http = self._current = _transport(replace(settings, or_grpc=False))

    def post(self, build: Callable[[], bytes], headers: Mapping[str, str]) -> Reply:
        reply = self._current.post(build, headers)
        if not reply.is_not_http:
            return reply
        self._current = _transport(self._settings.over_grpc)
        second = self._current.post(build, headers)
        return reply if second.verdict is Verdict.UNREACHABLE else second

    def close(self) -> None:
        self._current.close()
        self._current = self._http


def _transport(settings: ExportSettings) -> Transport:
    """Imports only what is used: grpc alone takes 12 MiB."""
    if settings.exporter == "console":
        from raylog_otel.export.console import ConsoleTransport

        return ConsoleTransport()
    if settings.or_grpc:
        return _HttpOrGrpc(settings)
    if settings.protocol == "grpc":
        from raylog_otel.export.over_grpc import GrpcTransport

        return GrpcTransport(settings)
    from raylog_otel.export.over_http import HttpTransport

    return HttpTransport(settings)
