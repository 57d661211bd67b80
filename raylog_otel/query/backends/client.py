"""HTTP requests to a backend's query API, with errors that say what to do."""

import logging
import re
import ssl
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import orjson
import urllib3
from urllib3.exceptions import HTTPError, SSLError

from raylog_otel import __version__
from raylog_otel.export.over_http import tls_context
from raylog_otel.export.reply import quoted
from raylog_otel.export.settings import ExportSettings, printable
from raylog_otel.query.backends.errors import Refused, TooLarge, TooLong, Unavailable
from raylog_otel.query.store import StoreError

log = logging.getLogger(__name__)

_TIMEOUT_S = 120.0
_PASSING = (408, 429, 500, 502, 503, 504)
_PAUSES_S = (0, 2)  # Before each further try, after a fault that may pass.
_LONGEST_QUOTA_WAIT_S, _NOTICE_EVERY_S = 300, 60
_LONGEST_URL_QUERY = 4000  # nginx, which is often in front of Loki, refuses 8 KiB.
# Loki's words. It says the first with a 413, or with a 500 if they are gRPC's.
_TOO_LARGE = re.compile(r"(?:response|message) larger than (?:the )?max")
_TOO_LONG = re.compile(r"query time range exceeds the limit|query would read too many bytes")
_CA_VARIABLE = "OTEL_EXPORTER_OTLP_CERTIFICATE"
_PROXY_LOGIN = "put user:password@ in the proxy's URL"

# Its log quotes a request's URL, whose query may hold a key.
logging.getLogger("urllib3").propagate = False


class Client:
    """For Loki and VictoriaLogs. A vendor's subclass adds its login and its quota."""

    expected = (
        "VictoriaLogs or Loki does: give --from the address of one of them (in Grafana Cloud, the "
        "URL on the stack's Loki card), not of an OTLP gateway, a login page or Grafana"
    )
    key_fix = (
        "give its key or tenant with --header, as in 'Authorization: Bearer KEY' or "
        "'X-Scope-OrgID: TENANT'; Grafana Cloud takes USER:TOKEN@ in the URL, with the user on the "
        "stack's Loki card and a token for logs:read"
    )

    def __init__(self, settings: ExportSettings) -> None:
        self._settings = settings
        self.endpoint = settings.endpoint
        self._next_notice = 0.0
        context = _tls(settings) if settings.url.scheme == "https" else None
        self._pool = (
            urllib3.ProxyManager(
                printable(settings.proxy), proxy_headers=settings.proxy_headers, ssl_context=context
            )
            if settings.proxy
            else urllib3.PoolManager(ssl_context=context)
        )

    def get(self, path: str, arguments: Mapping[str, object]) -> bytes:
        """Long arguments go as a form."""
        form = urlencode(arguments)
        if len(form) <= _LONGEST_URL_QUERY:
            return self._request(path, form)
        return self._request(path, "", form.encode(), "application/x-www-form-urlencoded")

    def post(self, path: str, message: Mapping[str, object]) -> Any:
        """Sends JSON, and gives the JSON of the reply."""
        reply = self._request(path, "", orjson.dumps(message), "application/json")
        try:
            return orjson.loads(reply)
        except ValueError:
            raise self.not_understood() from None

    def not_understood(self) -> Refused:
        return Refused(f"{self.endpoint} answers, but not as {self.expected}", 404)

    def quote(self, text: str) -> str:
        """A backend's words, without any key in them."""
        return quoted(text, self._settings, self._login())

    def _login(self) -> Mapping[str, str]:
        return self._settings.headers

    def _quota_wait_s(self, headers: Mapping[str, str]) -> int:
        """How long to wait after a 429 with these headers, or 0 if that is not a quota's."""
        wait_s = seconds_after(headers.get("retry-after", ""))
        return wait_s if wait_s <= _LONGEST_QUOTA_WAIT_S else 0

    def _request(self, path: str, query: str, body: bytes | None = None, kind: str = "") -> bytes:
        query = "&".join(filter(None, (self._settings.url.query, query)))
        url = f"{self.endpoint}{path}{'?' * bool(query)}{query}"
        pauses_s, waited_s = list(_PAUSES_S), 0
        while True:
            try:
                status, headers, data = self._send(url, body, kind)
                if status < 300:
                    return data
                if not (wait_s := self._quota_wait_s(headers) if status == 429 else 0):
                    raise self._refusal(status, data[:4096].decode(errors="replace"))
            except Unavailable:
                if not pauses_s:
                    raise
                time.sleep(pauses_s.pop(0))
            else:
                waited_s += wait_s
                self._wait_for_quota(wait_s, waited_s)

    def _send(
        self, url: str, body: bytes | None, kind: str
    ) -> tuple[int, Mapping[str, str], bytes]:
        headers = {
            "user-agent": f"raylog-otel/{__version__}",
            "cache-control": "no-cache",  # Loki's cache of results would hide late records.
            "accept-encoding": "gzip",
            **({"content-type": kind} if kind else {}),
            **self._login(),
        }
        try:
            response = self._pool.request(
                "GET" if body is None else "POST",
                url,
                body=body,
                headers=headers,
                timeout=_TIMEOUT_S,
                retries=False,
                redirect=False,  # The key would go along to wherever it leads.
            )
        except HTTPError as error:
            raise self._failure(error) from None
        return response.status, response.headers, response.data

    def _wait_for_quota(self, wait_s: int, in_all_s: int) -> None:
        used_up = f"the rate limit of {self.endpoint} is used up"
        if in_all_s > _LONGEST_QUOTA_WAIT_S:
            raise Unavailable(f"{used_up} for {in_all_s} s or more: try again later")
        if time.monotonic() >= self._next_notice:
            log.warning("%s; waiting %d s (--since saves requests)", used_up, wait_s)
            self._next_notice = time.monotonic() + _NOTICE_EVERY_S
        time.sleep(wait_s)

    def _failure(self, error: HTTPError) -> StoreError:
        cause = _cause(error)
        message = f"cannot read from {self._settings.route} ({self.quote(str(cause))}): "
        if isinstance(error, SSLError) or isinstance(cause, ssl.SSLError):
            fix = (
                f"check http:// or https://; for a private CA, set {_CA_VARIABLE} or SSL_CERT_FILE"
            )
            return StoreError(message + fix)
        if "Tunnel connection failed: 407" in str(cause):  # http.client gives it only as text.
            return StoreError(message + _PROXY_LOGIN)
        fix = "check --from, and that the backend is up"
        return Unavailable(message + fix + ", or add it to NO_PROXY" * bool(self._settings.proxy))

    def _refusal(self, status: int, text: str) -> StoreError:
        words = "" if text.lstrip().startswith("<") else self.quote(text)
        message = f"{self._settings.route} answered {status}" + (f" ({words})" if words else "")
        if status in (401, 403):
            return Refused(f"{message}: {self.key_fix}", status)
        if _TOO_LARGE.search(text):
            return TooLarge(f"{message}: raise its grpc_server_max_recv_msg_size", status)
        if _TOO_LONG.search(text):
            return TooLong(message, status)
        if status == 407:
            return Refused(f"{message}: {_PROXY_LOGIN}", status)
        if 300 <= status < 400:
            return Refused(f"{message}, a redirect, which is not followed: check --from", status)
        if status in _PASSING:
            return Unavailable(f"{message}: try again, or ask for less with --since")
        return Refused(message, status)


def seconds_after(header: str) -> int:
    """One more than a header says, since it may be rounded down; or 0 if it has no number."""
    return int(header) + 1 if re.fullmatch(r"[0-9]{1,9}", header) else 0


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
