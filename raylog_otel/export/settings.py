"""Where and how to send, from the standard `OTEL_*` variables.

The hook checks these too, so this module imports only the standard library.
"""

import ipaddress
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote, unquote_to_bytes, urlsplit

from raylog_otel.config import SettingError, clean
from raylog_otel.export.variables import Variables, absolute_path

_GENERAL = "OTEL_EXPORTER_OTLP_"
_LOGS, _METRICS = _GENERAL + "LOGS_", _GENERAL + "METRICS_"
_LONGEST_TIMEOUT_S = 3600.0
_HTTP = "http/protobuf"
_PROTOCOLS = (_HTTP, "grpc", "http/json")
# With the protocol that each name implies. The last two are Python's.
_OTLP_EXPORTERS = {"otlp": "", "otlp_proto_http": _HTTP, "otlp_proto_grpc": "grpc"}
_GRPC_SCHEME, _UNIX = re.compile(r"^(?:dns:///|grpcs?://)"), re.compile(r"^unix:(?://)?(?=.)")
_GRPC_ENDPOINT = re.compile(rf"{_GRPC_SCHEME.pattern}|{_UNIX.pattern}|^[^/]*:(?:4317|443)/?$")
_CONFIG_FILE = re.compile(r"OTEL_(?:EXPERIMENTAL_)?CONFIG_FILE")
_CREDENTIAL_PROVIDER = re.compile(
    r"OTEL_PYTHON_EXPORTER_OTLP_(?:HTTP|GRPC)_(?:LOGS_)?CREDENTIAL_PROVIDER"
)


@dataclass(frozen=True, slots=True)
class ExportSettings:
    exporter: str = "otlp"  # Or "console", or "none".
    signal: str = "logs"
    protocol: str = _HTTP  # Or "grpc".
    or_grpc: bool = False  # gRPC is to be tried if the server does not speak HTTP.
    url: SplitResult = field(default=urlsplit("http://localhost:4318/v1/logs"), repr=False)
    url_variable: str = _GENERAL + "ENDPOINT"
    socket_path: str = ""  # Of a Unix socket, which gRPC then uses in place of the URL's host.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers_file: Path | None = None
    gzip: bool = True
    timeout_s: float = 10.0
    certificate: Path | None = None
    client_certificate: Path | None = None
    client_key: Path | None = None
    proxy: SplitResult | None = field(default=None, repr=False)
    interval_s: float = 60.0  # Between two requests of metrics.
    warnings: tuple[str, ...] = ()  # About variables that are not taken as they stand.

    @property
    def endpoint(self) -> str:
        """Where records go, safe to print."""
        if self.exporter == "otlp":
            return self.grpc_target if self.socket_path else printable(self.url)
        return "stdout" if self.exporter == "console" else "nowhere"

    @property
    def grpc_target(self) -> str:
        if self.socket_path:
            return f"unix:{self.socket_path}"
        return address(self.url) + ("" if self.url.port or self.url.scheme == "https" else ":80")

    @property
    def over_grpc(self) -> "ExportSettings":
        """To the same host and port."""
        return replace(
            self, protocol="grpc", or_grpc=False, url=self.url._replace(path="", query="")
        )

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
    variables = Variables(environ, (_LOGS, _GENERAL))
    exporter = _logs_exporter(variables)
    if exporter in _OTLP_EXPORTERS:
        settings = _otlp("logs", variables, _OTLP_EXPORTERS[exporter], with_headers_file=True)
    else:
        settings = ExportSettings(exporter=exporter)
    if exporter != "none":
        _warn_of_sdk_settings(variables)
    return replace(settings, warnings=tuple(variables.warnings.values()))


def load_metrics(environ: Mapping[str, str]) -> ExportSettings | None:
    """The settings for the emitter's metrics, or None if they have nowhere to go."""
    # The variable may be meant for the user's own program, so any other exporter just means off.
    listed = _listed(environ.get("OTEL_METRICS_EXPORTER", "")) or ["otlp"]
    implied = next((_OTLP_EXPORTERS[name] for name in listed if name in _OTLP_EXPORTERS), None)
    if implied is None:
        return None
    logs, own = load(environ), Variables(environ, (_METRICS, _GENERAL))
    if not own.get("ENDPOINT")[1] and (logs.exporter != "otlp" or _LOGS in logs.url_variable):
        return None
    # The logs' keys and certificates go along only to the server that they were meant for.
    shared = Variables(environ, (_METRICS, _LOGS, _GENERAL))
    if not (implied or shared.get("PROTOCOL")[1] or own.under(_METRICS).get("ENDPOINT")[1]):
        implied = "" if logs.or_grpc else logs.protocol
    _, url, socket_path = _endpoint("metrics", _protocol(shared, implied), shared)
    same_server = logs.exporter == "otlp" and (url[:2], socket_path) == (
        logs.url[:2],
        logs.socket_path,
    )
    variables = shared if same_server else own
    settings = _otlp("metrics", variables, implied, with_headers_file=same_server)
    interval_s = variables.under("OTEL_METRIC_EXPORT_").duration_s("INTERVAL", 60.0) or 60.0
    news = tuple(each for each in variables.warnings.values() if each not in logs.warnings)
    return replace(settings, interval_s=interval_s, warnings=news)


def private_ca(environ: Mapping[str, str]) -> Path | None:
    """The CA that is set for logs, whatever the other settings are."""
    variables = Variables(environ, (_LOGS, _GENERAL))
    return variables.pem_file("CERTIFICATE", b"CERTIFICATE", or_folder=True)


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


def _listed(text: str) -> list[str]:
    return [name for each in clean(text).lower().split(",") if (name := each.strip())]


def _logs_exporter(variables: Variables) -> str:
    """Of a list, the one that ships most."""
    name, value = variables.under("OTEL_LOGS_").get("EXPORTER")
    listed = _listed(value)
    chosen = next(
        (each for each in (*_OTLP_EXPORTERS, "console", "none") if each in listed), "otlp"
    )
    if set(listed) - {chosen}:
        variables.warn(
            name,
            f"is {value!r}, but the emitter takes one of otlp, console and none: it uses {chosen}",
        )
    return chosen


def _warn_of_sdk_settings(variables: Variables) -> None:
    """Those that someone could expect to decide whether logs are sent, or where."""
    whole = variables.under("")
    if whole.get("OTEL_SDK_DISABLED")[1].lower() == "true":
        whole.warn(
            "OTEL_SDK_DISABLED",
            "turns off only the emitter's metrics, and logs are still shipped: "
            "OTEL_LOGS_EXPORTER=none turns those off",
        )
    for name, value in variables.environ.items():
        if clean(value) and _CONFIG_FILE.fullmatch(name):
            whole.warn(name, f"is not read: the emitter goes by {_GENERAL}ENDPOINT and the like")
        elif clean(value) and _CREDENTIAL_PROVIDER.fullmatch(name):
            whole.warn(name, f"is not used: give the emitter its key in {HEADERS_FILE_VARIABLE}")


def _otlp(
    signal: str, variables: Variables, implied: str, *, with_headers_file: bool
) -> ExportSettings:
    environ = variables.environ
    protocol = _protocol(variables, implied)
    is_grpc = protocol == "grpc"
    url_variable, url, socket_path = _endpoint(signal, protocol, variables)
    is_named = implied or variables.choice("PROTOCOL", _PROTOCOLS)[1]
    or_grpc = not (is_named or is_grpc) and url.port == 4317
    if or_grpc:
        variables.warn(
            url_variable,
            f"has gRPC's usual port, so gRPC is tried after HTTP: set {_GENERAL}PROTOCOL to choose",
        )
    login = {"authorization": value} if (value := basic_authorization(url)) else {}
    headers_file = clean(environ.get(HEADERS_FILE_VARIABLE, "")) if with_headers_file else ""
    timeout_s = variables.duration_s("TIMEOUT", 10.0, is_timeout=True)
    client_certificate, client_key = _client_files(variables)
    settings = ExportSettings(
        signal=signal,
        protocol=protocol,
        or_grpc=or_grpc,
        url=url,
        url_variable=url_variable,
        socket_path=socket_path,
        headers=login | _variable_headers(variables, is_grpc=is_grpc),
        headers_file=absolute_path(headers_file) if headers_file else None,
        gzip=variables.choice("COMPRESSION", ("gzip", "none"))[1] != "none",
        timeout_s=min(timeout_s or _LONGEST_TIMEOUT_S, _LONGEST_TIMEOUT_S),
        certificate=variables.pem_file("CERTIFICATE", b"CERTIFICATE", or_folder=not is_grpc),
        client_certificate=client_certificate,
        client_key=client_key,
        proxy=proxy_for(url, environ, grpc=is_grpc),
    )
    settings.current_headers()
    return settings


def _client_files(variables: Variables) -> tuple[Path | None, Path | None]:
    certificate = variables.pem_file("CLIENT_CERTIFICATE", b"CERTIFICATE")
    key = variables.pem_file("CLIENT_KEY", b"PRIVATE KEY")
    key_variable = variables.get("CLIENT_KEY")[0]
    if key and not certificate:
        variables.warn(key_variable, f"is ignored: set {_GENERAL}CLIENT_CERTIFICATE too")
        return None, None
    if certificate and not key:
        try:
            return certificate, variables.pem_file("CLIENT_CERTIFICATE", b"PRIVATE KEY")
        except SettingError as error:
            raise SettingError(f"{error}: set {key_variable}") from None
    return certificate, key


def _protocol(variables: Variables, implied: str) -> str:
    """`implied` is by the exporter's name, which in Python's SDK beats the variable."""
    if implied:
        return implied
    name, protocol = variables.choice("PROTOCOL", _PROTOCOLS)
    if protocol == "http/json":
        variables.warn(name, f"is http/json, but the emitter sends {_HTTP} to the same endpoint")
        return _HTTP
    # Python's SDK defaults to gRPC, so an environment made for it need not name a protocol.
    name, text = _endpoint_variable(variables)
    is_bare = text and "://" not in text and variables.get("INSECURE")[1]
    if not protocol and (is_bare or _GRPC_ENDPOINT.search(text)):
        variables.warn(
            name, f"looks like a gRPC endpoint, so gRPC is used: set {_GENERAL}PROTOCOL to choose"
        )
        return "grpc"
    return protocol or _HTTP


def _endpoint_variable(variables: Variables) -> tuple[str, str]:
    """One signal never takes another's endpoint."""
    return variables.under(variables.prefixes[0], _GENERAL).get("ENDPOINT")


def _endpoint(signal: str, protocol: str, variables: Variables) -> tuple[str, SplitResult, str]:
    """The variable, the URL, and the path of a Unix socket that stands in for its host."""
    name, text = _endpoint_variable(variables)
    if protocol == "grpc":
        socket_path = _UNIX.sub("", text) if _UNIX.match(text) else ""
        text = "localhost" if socket_path else _GRPC_SCHEME.sub("", text)
        if text and "://" not in text:
            text = ("http://" if variables.switch("INSECURE") else "https://") + text
        url = parse_url(name, text or "http://localhost:4317")
        return name, url._replace(path="", query=""), socket_path
    url = parse_url(name, text or "http://localhost:4318")
    base = url.path.rstrip("/")
    if name == _GENERAL + "ENDPOINT":
        return name, url._replace(path=f"{base.removesuffix('/v1/logs')}/v1/{signal}"), ""
    return name, url._replace(path=base if base.endswith(f"/v1/{signal}") else url.path or "/"), ""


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


HEADERS_FILE_VARIABLE = "RAYLOG_OTEL_HEADERS_FILE"
_MAX_FILE_BYTES = 64 * 1024

# The names that both HTTP and gRPC allow.
_PAIR = re.compile(r"\s*([\w.-]+)\s*=(.*)", re.ASCII)
_HTTP_PAIR = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*=(.*)", re.ASCII)
_HTTP_LINE = re.compile(r"\s*([\w.-]+):(.*)", re.ASCII)
_OURS = ("content-encoding", "content-length", "content-type", "transfer-encoding")


def parse_headers(text: str, origin: str) -> dict[str, str]:
    """Reads `name=value,name=value` with percent-encoded values. Names come back in lower case."""
    headers: dict[str, str] = {}
    for place, name, value in _pairs(text, origin, _PAIR):
        headers |= _header(name, unquote(value), place)
    return headers


def _variable_headers(variables: Variables, *, is_grpc: bool) -> dict[str, str]:
    """Also takes what an SDK does: an empty value and, over HTTP, any token and any UTF-8."""
    variable, text = variables.get("HEADERS")
    headers: dict[str, str] = {}
    for place, name, value in _pairs(text, variable, _PAIR if is_grpc else _HTTP_PAIR):
        value = unquote(value).strip()
        if not value.strip("="):  # Its name may be a key in base64, so it is not shown.
            variables.warn(variable, "has a header with no value, which is left out")
        elif not is_grpc and value.replace("\t", " ").isprintable():
            if name.lower() not in _OURS:  # HTTP clients send a character as its Latin-1 byte.
                headers[name.lower()] = value.encode().decode("latin-1")
        else:
            headers |= _header(name, value, place)
    return headers


def _pairs(text: str, origin: str, pattern: re.Pattern[str]) -> Iterator[tuple[str, str, str]]:
    """The place of each header, for errors, with its name and its encoded value."""
    for number, item in enumerate(filter(str.strip, re.split(r"[,\n]", text)), 1):
        if not (pair := pattern.fullmatch(item)):
            raise SettingError(
                f"{origin}: header {number} is not name=value; "
                "write Authorization=Bearer%20KEY, and a comma in a value as %2C"
            )
        yield f"{origin}: header {number}", pair[1], pair[2]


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
