"""HTTP requests to a backend's query API, with errors that say what to do."""

import logging
import ssl
from collections.abc import Mapping
from urllib.parse import urlencode

import urllib3
from urllib3.exceptions import HTTPError, SSLError

from raylog_otel import __version__
from raylog_otel.export.over_http import tls_context
from raylog_otel.export.reply import quoted
from raylog_otel.export.settings import ExportSettings, printable
from raylog_otel.query.store import StoreError

_TIMEOUT_S = 120.0
_PASSING = (429, 500, 502, 503, 504)
_RETRIES = urllib3.Retry(
    total=2,
    other=0,  # A certificate that is refused once will be refused again.
    backoff_factor=1,
    status_forcelist=_PASSING,
    raise_on_status=False,
    respect_retry_after_header=False,  # It could keep a command silent for hours.
)
_CA_VARIABLE = "OTEL_EXPORTER_OTLP_CERTIFICATE"
_PROXY_LOGIN = "put user:password@ in the proxy's URL"

# Its warnings quote a request's URL, whose query may hold a key.
logging.getLogger("urllib3").propagate = False


class Refused(StoreError):
    """The backend is there, and will not answer this request."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(StoreError):
    """The same request may work later."""


class Client:
    def __init__(self, settings: ExportSettings) -> None:
        self._settings = settings
        self.endpoint = settings.endpoint
        context = _tls(settings) if settings.url.scheme == "https" else None
        self._pool = (
            urllib3.ProxyManager(
                printable(settings.proxy), proxy_headers=settings.proxy_headers, ssl_context=context
            )
            if settings.proxy
            else urllib3.PoolManager(ssl_context=context)
        )

    def get(self, path: str, arguments: Mapping[str, object]) -> bytes:
        query = "&".join(filter(None, (self._settings.url.query, urlencode(arguments))))
        headers = {
            "user-agent": f"raylog-otel/{__version__}",
            "cache-control": "no-cache",  # Loki's cache of results would hide late records.
            **self._settings.headers,
        }
        try:
            response = self._pool.request(
                "GET",
                f"{self.endpoint}{path}?{query}",
                headers=headers,
                timeout=_TIMEOUT_S,
                retries=_RETRIES,
                redirect=False,  # The key would go along to wherever it leads.
            )
        except HTTPError as error:
            raise self._failure(error) from None
        if response.status >= 300:
            raise self._refusal(response.status, response.data[:4096].decode(errors="replace"))
        return response.data

    def not_understood(self) -> Refused:
        return Refused(
            f"{self.endpoint} answers, but not as VictoriaLogs or Loki does: give --from the "
            "address of one of them, not of a gateway, a login page or Grafana",
            404,
        )

    def _failure(self, error: HTTPError) -> StoreError:
        cause = _cause(error)
        message = f"cannot read from {self._settings.route} ({self._quote(str(cause))}): "
        if isinstance(getattr(error, "reason", error), SSLError):
            fix = (
                f"check http:// or https://; for a private CA, set {_CA_VARIABLE} or SSL_CERT_FILE"
            )
            return StoreError(message + fix)
        if "Tunnel connection failed: 407" in str(cause):  # http.client gives it only as text.
            return StoreError(message + _PROXY_LOGIN)
        fix = "check --from, and that the backend is up"
        return Unavailable(message + fix + ", or add it to NO_PROXY" * bool(self._settings.proxy))

    def _refusal(self, status: int, text: str) -> StoreError:
        words = "" if text.lstrip().startswith("<") else self._quote(text)
        message = f"{self._settings.route} answered {status}" + (f" ({words})" if words else "")
        if status in (401, 403):
            fix = "give its key or tenant with --header, as in 'Authorization: Bearer KEY'"
            return Refused(f"{message}: {fix} or 'X-Scope-OrgID: TENANT'", status)
        if status == 407:
            return Refused(f"{message}: {_PROXY_LOGIN}", status)
        if 300 <= status < 400:
            return Refused(f"{message}, a redirect, which is not followed: check --from", status)
        if status in _PASSING:
            return Unavailable(f"{message}: try again, or ask for less with --since")
        return Refused(message, status)

    def _quote(self, text: str) -> str:
        return quoted(text, self._settings, self._settings.headers)


def _tls(settings: ExportSettings) -> ssl.SSLContext:
    """The emitter's context, which here trusts the system's CAs and SSL_CERT_FILE as well."""
    files = (settings.certificate, settings.client_certificate, settings.client_key)
    try:
        context = tls_context(*files)
    except OSError as error:
        names = ", ".join(str(file) for file in files if file)
        raise StoreError(
            f"cannot load {names} ({error}): check {_CA_VARIABLE}, and any client certificate"
        ) from None
    context.load_default_certs()
    # urllib3 then checks the name itself. Its 1.26 cannot otherwise connect to an IP address.
    context.check_hostname = False
    return context


def _cause(error: BaseException) -> BaseException:
    """The error inside urllib3's own, whose text names its objects and the whole URL."""
    if isinstance(error, HTTPError):
        for inner in (getattr(error, "reason", None), *error.args, error.__context__):
            if isinstance(inner, BaseException):
                return _cause(inner)
    return error
