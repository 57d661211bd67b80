"""OTLP over HTTP, on one kept-alive connection.

The stock exporters give only success or failure, and urllib3 would add 6 MiB for a pool and
retries that are not wanted here.
"""

import http.client
import json
import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from pathlib import Path

from isal import isal_zlib

from raylog_otel import __version__
from raylog_otel.export.reply import KEY_FIX, TIMEOUT_FIX, TLS_FIX, Reply, Verdict, partial_success
from raylog_otel.export.settings import ExportSettings, address

_MAX_REPLY_BYTES = 64 * 1024
_GZIP_LEVEL, _GZIP_FORMAT = 1, 31
_PAGE = re.compile(rb"<(!doctype|html|head|body|script|meta|form)\b", re.IGNORECASE)
_TOO_LARGE = re.compile(r"request body too large")  # The Collector says so with a 400.
_CLOSED = (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


class HttpTransport:
    def __init__(self, settings: ExportSettings) -> None:
        self._settings = settings
        self._connection: http.client.HTTPConnection | None = None
        url, proxy = settings.url, settings.proxy
        self._target = url.path + (f"?{url.query}" if url.query else "")
        self._headers = {
            "content-type": "application/x-protobuf",
            "user-agent": f"raylog-otel/{__version__}",
        }
        if settings.gzip:
            self._headers["content-encoding"] = "gzip"
        if proxy and url.scheme == "http":
            self._target = f"http://{address(url)}{self._target}"
            self._headers |= settings.proxy_headers

    def post(self, build: Callable[[], bytes], headers: Mapping[str, str]) -> Reply:
        body = build()
        if self._settings.gzip:
            body = isal_zlib.compress(body, _GZIP_LEVEL, _GZIP_FORMAT)
        try:
            response, content = self._exchange(body, {**self._headers, **headers})
        except (OSError, http.client.HTTPException) as error:
            connected = self._connection is not None
            self.close()
            return _failure(error, self._settings, connected=connected)
        return _judge(response, content, self._settings)._replace(wire_bytes=len(body))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _exchange(
        self, body: bytes, headers: Mapping[str, str]
    ) -> tuple[http.client.HTTPResponse, bytes]:
        deadline = time.monotonic() + self._settings.timeout_s
        response = None
        if self._connection:
            with suppress(*_CLOSED):  # A server may close an idle connection at any moment.
                response = self._ask(self._connection, body, headers)
        if response is None:
            self.close()
            self._connection = self._connect()
            response = self._ask(self._connection, body, headers)
        content = b""
        with response:
            while len(content) < _MAX_REPLY_BYTES and (piece := response.read1(_MAX_REPLY_BYTES)):
                content += piece
                if response.length != 0 and time.monotonic() > deadline:
                    raise TimeoutError
        if len(content) < _MAX_REPLY_BYTES and response.length:
            raise http.client.IncompleteRead(content, response.length)
        if len(content) >= _MAX_REPLY_BYTES or response.will_close:
            self.close()
        return response, content

    def _ask(
        self, connection: http.client.HTTPConnection, body: bytes, headers: Mapping[str, str]
    ) -> http.client.HTTPResponse:
        with suppress(*_CLOSED):  # A proxy may answer 413 and hang up before it has the body.
            connection.request("POST", self._target, body, headers)
        return connection.getresponse()

    def _connect(self) -> http.client.HTTPConnection:
        settings = self._settings
        peer, timeout = address(settings.proxy or settings.url), settings.timeout_s
        if settings.url.scheme == "http":
            connection = http.client.HTTPConnection(peer, timeout=timeout)
        else:
            files = (settings.certificate, settings.client_certificate, settings.client_key)
            context = _shared_tls(files, tuple(file.stat().st_mtime_ns for file in files if file))
            if settings.proxy and not settings.proxy.port:
                peer += ":80"
            connection = http.client.HTTPSConnection(peer, timeout=timeout, context=context)
            if settings.proxy:
                connection.set_tunnel(address(settings.url), headers=settings.proxy_headers)
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection


@lru_cache(maxsize=2)
def _shared_tls(files: tuple[Path | None, ...], _versions: tuple[int, ...]) -> ssl.SSLContext:
    """Shared by all connections until a file is renewed: the system's CAs are slow to load."""
    return tls_context(*files)


def tls_context(
    authority: Path | None, certificate: Path | None, key: Path | None
) -> ssl.SSLContext:
    """Trusts `authority` alone, or without one the system's CAs."""
    if authority and authority.is_dir():
        context = ssl.create_default_context(capath=authority)
    else:
        context = ssl.create_default_context(cafile=authority)
    # Python 3.13 alone refuses the many private CAs that lack a key usage; gRPC and Go take them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if certificate:
        context.load_cert_chain(certificate, key, password="")
    return context


def _failure(error: Exception, settings: ExportSettings, *, connected: bool) -> Reply:
    where = settings.route
    if isinstance(error, ssl.SSLError) and not (connected and isinstance(error, _CLOSED)):
        return Reply(Verdict.MISCONFIGURED, f"TLS with {where} failed", TLS_FIX, str(error))
    if not connected:
        fix = f"check that the backend is up, and {settings.url_variable}"
        return Reply(Verdict.UNREACHABLE, f"cannot connect to {where}", fix, str(error))
    if isinstance(error, TimeoutError):
        what = f"no reply from {where} within {settings.timeout_s * 1000:.0f} ms"
        return Reply(Verdict.FAILED, what, TIMEOUT_FIX)
    fix = "check http:// or https://, and that the port is for OTLP over HTTP (4318), not gRPC"
    what = f"the reply from {where} was cut off"
    return Reply(Verdict.FAILED, what, fix, str(error), is_not_http=True)


def _judge(response: http.client.HTTPResponse, content: bytes, settings: ExportSettings) -> Reply:
    status, kind = response.status, response.getheader("content-type", "").lower()
    page = b"<" in content and ("html" in kind or ("proto" not in kind and _PAGE.search(content)))
    if status in (200, 202, 204) and not page and not _PAGE.match(content.lstrip()):
        rejected, message = _json_partial(content) if "json" in kind else partial_success(content)
        return Reply(Verdict.ACCEPTED, quote=message, rejected=rejected)

    verdict, what = Verdict.MISCONFIGURED, "backend gave an unexpected answer"
    fix = f"check the address and path in {settings.url_variable}"
    quote = "" if page else _error_text(content, kind)
    if status in (200, 202):
        what, fix = "backend sent a web page, such as a login", f"{fix}, or {KEY_FIX}"
    elif 300 <= status < 400:
        what, fix = "backend sent a redirect, which is not followed", f"{fix}, or {KEY_FIX}"
        quote = re.sub(r"(?<=//)[^/]*@|[?#].*", "", response.getheader("location", ""))
    elif status == 413 or (status == 400 and _TOO_LARGE.search(quote)):
        verdict, what = Verdict.TOO_LARGE, "backend refused the size"
        fix = "raise the size limit of the backend or its proxy"
    elif status == 400:
        verdict, what = Verdict.REFUSED, "backend refused the request"
    elif status in (401, 403):
        what, fix = f"backend refused {'the key' if status == 401 else 'access'}", KEY_FIX
    elif status in (404, 405):
        what = f"backend takes no {settings.signal} at this path"
    elif status == 407:
        what, fix = "proxy wants a login", "put user:password@ in the proxy's URL"
    elif status == 429:
        verdict, what, fix = Verdict.FAILED, "backend limits the rate", "raise its limit"
    elif status == 408 or 500 <= status < 600:
        verdict, what, fix = Verdict.FAILED, "backend failed", "check the backend"
    what += f" ({status} from {settings.endpoint})"
    retry_after_s = _retry_after(response)
    may_be_data = status in (403, 500) and not retry_after_s
    return Reply(verdict, what, fix, quote, retry_after_s, may_be_data=may_be_data)


def _json_partial(content: bytes) -> tuple[int, str]:
    """Some backends answer protobuf with JSON."""
    try:
        partial = json.loads(content)["partialSuccess"]
        rejected = int(partial.get("rejectedLogRecords", 0))
        return max(rejected, 0), str(partial.get("errorMessage", ""))
    except (ValueError, LookupError, TypeError, AttributeError):
        return 0, ""


def _error_text(content: bytes, kind: str) -> str:
    """The specification asks for a google.rpc.Status, but plain text is common."""
    if content and ("proto" in kind or "octet-stream" in kind):
        from google.protobuf.message import DecodeError
        from google.rpc.status_pb2 import Status

        with suppress(DecodeError):
            return str(Status.FromString(content).message)
    return content.decode(errors="replace")


def _retry_after(response: http.client.HTTPResponse) -> float:
    value = response.getheader("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        if then := parsedate_tz(value):
            # By the backend's own clock where it gives one, since the node's may differ.
            now = parsedate_tz(response.getheader("date", ""))
            return max(mktime_tz(then) - (mktime_tz(now) if now else time.time()), 0.0)
    return 0.0
