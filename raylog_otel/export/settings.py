"""Where and how to send, from the standard `OTEL_*` variables.

The hook checks these too, so this module imports only the standard library.
"""

import ipaddress
import os
import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote, unquote_to_bytes, urlsplit

from raylog_otel.config import SettingError, clean, switch

_GENERAL = "OTEL_EXPORTER_OTLP_"
_LOGS, _METRICS = _GENERAL + "LOGS_", _GENERAL + "METRICS_"
_LONGEST_TIMEOUT_S = 3600.0


@dataclass(frozen=True, slots=True)
class ExportSettings:
    exporter: str = "otlp"  # Or "console", or "none".
    signal: str = "logs"
    protocol: str = "http/protobuf"  # Or "grpc".
    url: SplitResult = field(default=urlsplit("http://localhost:4318/v1/logs"), repr=False)
    url_variable: str = _GENERAL + "ENDPOINT"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers_file: Path | None = None
    gzip: bool = True
    timeout_s: float = 10.0
    certificate: Path | None = None
    client_certificate: Path | None = None
    client_key: Path | None = None
    proxy: SplitResult | None = field(default=None, repr=False)

    @property
    def endpoint(self) -> str:
        """Where records go, safe to print."""
        if self.exporter == "otlp":
            return printable(self.url)
        return "stdout" if self.exporter == "console" else "nowhere"

    @property
    def route(self) -> str:
        """The endpoint and its proxy, safe to print."""
        return self.endpoint + (f" through the proxy {printable(self.proxy)}" if self.proxy else "")

    @property
    def proxy_headers(self) -> dict[str, str]:
        login = basic_authorization(self.proxy) if self.proxy else ""
        return {"proxy-authorization": login} if login else {}

    def current_headers(self) -> Mapping[str, str]:
        """The headers for a request made now. Raises SettingError if their file is unusable."""
        if self.headers_file:
            return {**self.headers, **read_headers(self.headers_file)}
        return self.headers


def load(environ: Mapping[str, str]) -> ExportSettings:
    """The settings for logs."""
    choices = ("otlp", "console", "none")
    exporter = _Variables(environ, "OTEL_LOGS_").choice("EXPORTER", choices)
    if exporter != "otlp":
        return ExportSettings(exporter=exporter)
    return _otlp("logs", _Variables(environ, _LOGS, _GENERAL), with_headers_file=True)


def load_metrics(environ: Mapping[str, str]) -> ExportSettings | None:
    """The settings for the emitter's metrics, or None if they have nowhere to go."""
    # The variable may be meant for the user's own program, so any other exporter just means off.
    exporters = clean(environ.get("OTEL_METRICS_EXPORTER", "")).lower() or "otlp"
    if "otlp" not in map(str.strip, exporters.split(",")):
        return None
    logs, own = load(environ), _Variables(environ, _METRICS, _GENERAL)
    if not own.get("ENDPOINT")[1] and (logs.exporter != "otlp" or _LOGS in logs.url_variable):
        return None
    # The logs' keys and certificates go along only to the server that they were meant for.
    shared = _Variables(environ, _METRICS, _LOGS, _GENERAL)
    url = _endpoint("metrics", own, shared)[1]
    same_server = logs.exporter == "otlp" and url[:2] == logs.url[:2]
    return _otlp("metrics", shared if same_server else own, with_headers_file=same_server)


def private_ca(environ: Mapping[str, str]) -> Path | None:
    """The CA that is set for logs, whatever the other settings are."""
    return _Variables(environ, _LOGS, _GENERAL).pem_file("CERTIFICATE", b"CERTIFICATE")


def printable(url: SplitResult) -> str:
    """A URL without its user, password and query."""
    return f"{url.scheme}://{address(url)}{url.path}"


def address(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def basic_authorization(url: SplitResult) -> str:
    """The header value for a URL's user and password, or "" if it has none."""
    if not (url.username or url.password):
        return ""
    return "Basic " + b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}")).decode()


class _Variables:
    """Looks a setting up under each prefix in turn. An empty variable counts as unset."""

    def __init__(self, environ: Mapping[str, str], *prefixes: str) -> None:
        self.environ, self.prefixes = environ, prefixes

    def get(self, setting: str) -> tuple[str, str]:
        """The variable that decides, and its value."""
        for prefix in self.prefixes:
            if value := clean(self.environ.get(prefix + setting, "")):
                break
        return prefix + setting, value

    def choice(self, setting: str, choices: tuple[str, ...]) -> str:
        """The first choice is the default."""
        name, value = self.get(setting)
        if value and value.lower() not in choices:
            raise SettingError(f"{name} is {value!r}: use {' or '.join(choices)}")
        return value.lower() or choices[0]

    def switch(self, setting: str) -> bool:
        name, value = self.get(setting)
        try:
            return switch(value or "false")
        except ValueError as error:
            raise SettingError(f"{name} is {value!r}: {error}") from None

    def pem_file(self, setting: str, label: bytes) -> Path | None:
        name, value = self.get(setting)
        if not value:
            return None
        if "-----BEGIN" in value or len(value) > 1024:
            raise SettingError(f"{name} must be the path of a PEM file, not its content")
        path = _path(value)
        try:
            with path.open("rb") as file:
                content = file.read(1024 * 1024)
        except OSError as error:
            raise SettingError(f"{name} ({path}) cannot be read: {error.strerror}") from None
        if label + b"-----" not in content or b"ENCRYPTED" in content:
            raise SettingError(f"{name} ({path}) holds no unencrypted PEM {label.decode().lower()}")
        return path


def seconds(environ: Mapping[str, str], name: str, default: float) -> float:
    """Reads a variable that is in milliseconds."""
    value = clean(environ.get(name, ""))
    if value and not value.removesuffix(".0").isdecimal():
        raise SettingError(f"{name} is {value!r}: use whole milliseconds, such as 10000")
    return float(value) / 1000 if value else default


def _otlp(signal: str, variables: _Variables, *, with_headers_file: bool) -> ExportSettings:
    environ = variables.environ
    protocol = _protocol(variables)
    endpoints = _Variables(environ, variables.prefixes[0], _GENERAL)
    url_variable, url = _endpoint(signal, endpoints, variables)
    headers_variable, headers_text = variables.get("HEADERS")
    login = {"authorization": value} if (value := basic_authorization(url)) else {}
    headers_file = clean(environ.get(HEADERS_FILE_VARIABLE, "")) if with_headers_file else ""
    timeout_s = seconds(environ, variables.get("TIMEOUT")[0], 10.0)
    settings = ExportSettings(
        signal=signal,
        protocol=protocol,
        url=url,
        url_variable=url_variable,
        headers=login | parse_headers(headers_text, headers_variable),
        headers_file=_path(headers_file) if headers_file else None,
        gzip=variables.choice("COMPRESSION", ("gzip", "none")) == "gzip",
        timeout_s=min(timeout_s or _LONGEST_TIMEOUT_S, _LONGEST_TIMEOUT_S),
        certificate=variables.pem_file("CERTIFICATE", b"CERTIFICATE"),
        client_certificate=variables.pem_file("CLIENT_CERTIFICATE", b"CERTIFICATE"),
        client_key=variables.pem_file("CLIENT_KEY", b"PRIVATE KEY"),
        proxy=proxy_for(url, environ, grpc=protocol == "grpc"),
    )
    if bool(settings.client_key) != bool(settings.client_certificate):
        names = (variables.get(setting)[0] for setting in ("CLIENT_CERTIFICATE", "CLIENT_KEY"))
        raise SettingError(f"set both {' and '.join(names)}; they may name the same file")
    settings.current_headers()
    return settings


def _protocol(variables: _Variables) -> str:
    return variables.choice("PROTOCOL", ("http/protobuf", "grpc"))


def _endpoint(signal: str, endpoints: _Variables, others: _Variables) -> tuple[str, SplitResult]:
    name, text = endpoints.get("ENDPOINT")
    if _protocol(others) == "grpc":
        if text and "://" not in text:
            text = ("http://" if others.switch("INSECURE") else "https://") + text
        return name, parse_url(name, text or "http://localhost:4317")._replace(path="", query="")
    url = parse_url(name, text or "http://localhost:4318")
    base = url.path.rstrip("/")
    if name == _GENERAL + "ENDPOINT":
        return name, url._replace(path=f"{base.removesuffix('/v1/logs')}/v1/{signal}")
    return name, url._replace(path=base if base.endswith(f"/v1/{signal}") else url.path or "/")


def parse_url(name: str, text: str) -> SplitResult:
    """No message quotes the text: a URL that cannot be parsed may hold a password anywhere."""
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        (url.hostname or "").encode("idna")
    except ValueError:
        valid = False
    if not valid or " " in text or not text.isprintable() or "@" in "".join(url[2:]):
        raise SettingError(
            f"{name} is not a URL such as http://collector:4318 or https://logs.example.com; "
            "percent-encode any / ? # or @ in a password"
        )
    path, query = (quote(part, safe="/%:=&+,;") for part in (url.path, url.query))
    return url._replace(path=path, query=query, fragment="")


def _path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))


HEADERS_FILE_VARIABLE = "RAYLOG_OTEL_HEADERS_FILE"
_MAX_FILE_BYTES = 64 * 1024

# The names that both HTTP and gRPC allow.
_PAIR = re.compile(r"\s*([\w.-]+)\s*=(.*)", re.ASCII)
_HTTP_LINE = re.compile(r"\s*([\w.-]+):(.*)", re.ASCII)
_OURS = ("content-encoding", "content-length", "content-type", "transfer-encoding")


def parse_headers(text: str, origin: str) -> dict[str, str]:
    """Reads `name=value,name=value` with percent-encoded values. Names come back in lower case."""
    headers: dict[str, str] = {}
    for number, item in enumerate(filter(str.strip, re.split(r"[,\n]", text)), 1):
        if not (pair := _PAIR.fullmatch(item)):
            raise SettingError(
                f"{origin}: header {number} is not name=value; "
                "write Authorization=Bearer%20KEY, and a comma in a value as %2C"
            )
        headers |= _header(pair[1], unquote(pair[2]), f"{origin}: header {number}")
    return headers


def parse_header_line(line: str, origin: str) -> dict[str, str]:
    """Reads `Name: value`, or the variable's form."""
    pair = _HTTP_LINE.fullmatch(line)
    return _header(pair[1], pair[2], origin) if pair else parse_headers(line, origin)


def read_headers(path: Path) -> dict[str, str]:
    """Reads lines of `Name: value`, or of the variable's form."""
    origin = f"{HEADERS_FILE_VARIABLE} ({path})"
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingError(f"{origin} cannot be read: {error.strerror}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise SettingError(f"{origin} is over 64 KiB; it should hold only headers")
    headers: dict[str, str] = {}
    for number, line in enumerate(clean(content.decode(errors="replace")).splitlines(), 1):
        if not line.lstrip().startswith("#"):
            headers |= parse_header_line(line, f"{origin}, line {number}")
    # A file is empty while it is being rewritten, and a request without its tenant header
    # would be accepted for the wrong tenant.
    if not headers:
        raise SettingError(f"{origin} holds no header; write one a line, as Name: value")
    return headers


def _header(name: str, value: str, origin: str) -> dict[str, str]:
    name, value = name.lower(), value.strip()
    if not (value.isascii() and value.isprintable()):
        raise SettingError(f"{origin} has a line break or a character that is not ASCII")
    if not value.strip("="):
        raise SettingError(f"{origin} has no value; write Authorization=Bearer%20KEY")
    return {} if name in _OURS else {name: value}


_LOOPBACK = ["localhost", "127.0.0.0/8", "::1"]


def proxy_for(
    url: SplitResult, environ: Mapping[str, str], *, grpc: bool = False
) -> SplitResult | None:
    """The proxy that `url` is reached through, if any."""
    # gRPC always tunnels, and by its own convention tries both variables.
    names = ["grpc_proxy", "https_proxy", "http_proxy"] if grpc else [f"{url.scheme}_proxy"]
    name, exceptions = _first_set(names, environ), _first_set(["no_proxy"], environ)
    rules = clean(environ[exceptions]).lower().replace(",", " ").split() if exceptions else []
    if not name or any(_covers(rule, url) for rule in rules + _LOOPBACK):
        return None
    text = clean(environ[name])
    proxy = parse_url(name, text if "://" in text else "http://" + text)
    if proxy.scheme != "http":
        raise SettingError(f"{name} must be an http:// proxy; TLS to the backend passes through it")
    return proxy._replace(path="", query="")


def _first_set(names: list[str], environ: Mapping[str, str]) -> str | None:
    spellings = (spelling for name in names for spelling in (name, name.upper()))
    return next((name for name in spellings if clean(environ.get(name, ""))), None)


def _covers(rule: str, url: SplitResult) -> bool:
    host = url.hostname or ""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule, strict=False)
    except ValueError:
        domain = rule.lstrip("*.").removesuffix(f":{url.port}").strip("[]")
        return rule == "*" or host == domain or host.endswith("." + domain)
