"""HTTP requests to a backend's query API, with errors that say what to do."""

import http.client
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping

from raylog_otel import __version__
from raylog_otel.export.reply import quoted
from raylog_otel.export.settings import ExportSettings
from raylog_otel.query.store import StoreError

_TIMEOUT_S = 120.0
_PAUSES_S = (0.5, 2.0)
_PASSING = (429, 500, 502, 503, 504)


class Refused(StoreError):
    """The backend is there, and will not answer this request."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(StoreError):
    """The same request may work later."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would take the key along to wherever it is sent."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Client:
    def __init__(self, settings: ExportSettings) -> None:
        self._settings = settings
        self.endpoint = settings.endpoint
        handlers: list[urllib.request.BaseHandler] = [_NoRedirects()]
        if settings.url.scheme == "https":
            context = ssl.create_default_context(cafile=settings.certificate)
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As for sending.
            if settings.client_certificate:
                context.load_cert_chain(settings.client_certificate, settings.client_key)
            handlers.append(urllib.request.HTTPSHandler(context=context))
        self._opener = urllib.request.build_opener(*handlers)

    def get(self, path: str, arguments: Mapping[str, object]) -> bytes:
        for pause_s in _PAUSES_S:
            try:
                return self._ask(path, arguments)
            except Unavailable:
                time.sleep(pause_s)
        return self._ask(path, arguments)

    def not_understood(self) -> Refused:
        return Refused(
            f"{self.endpoint} answers, but not as VictoriaLogs or Loki does: give --from the "
            "address of one of them, not of a gateway, a login page or Grafana",
            404,
        )

    def _ask(self, path: str, arguments: Mapping[str, object]) -> bytes:
        query = "&".join(
            filter(None, (self._settings.url.query, urllib.parse.urlencode(arguments)))
        )
        headers = {
            "user-agent": f"raylog-otel/{__version__}",
            "cache-control": "no-cache",  # Loki's cache of results would hide late records.
            **self._settings.headers,
        }
        request = urllib.request.Request(f"{self.endpoint}{path}?{query}", headers=headers)
        try:
            with self._opener.open(request, timeout=_TIMEOUT_S) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            with error:
                raise self._refusal(error.code, error.read(4096).decode(errors="replace")) from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error) if isinstance(error, OSError) else error
            message = f"cannot read from {self.endpoint} ({self._quote(str(cause))}): "
            if isinstance(cause, ssl.SSLError):
                fix = "check http:// or https://; for a private CA, set SSL_CERT_FILE"
                raise StoreError(message + fix) from None
            raise Unavailable(message + "check --from, and that the backend is up") from None

    def _refusal(self, status: int, text: str) -> StoreError:
        words = "" if text.lstrip().startswith("<") else self._quote(text)
        message = f"{self.endpoint} answered {status}" + (f" ({words})" if words else "")
        if status in (401, 403):
            fix = "give its key or tenant with --header, as in 'Authorization: Bearer KEY'"
            return Refused(f"{message}: {fix} or 'X-Scope-OrgID: TENANT'", status)
        if 300 <= status < 400:
            return Refused(f"{message}, a redirect, which is not followed: check --from", status)
        if status in _PASSING:
            return Unavailable(f"{message}: try again, or ask for less with --since")
        return Refused(message, status)

    def _quote(self, text: str) -> str:
        return quoted(text, self._settings, self._settings.headers)
