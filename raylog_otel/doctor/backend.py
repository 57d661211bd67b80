"""Checks that the backend takes a record, and if not, tries to find what would work."""

import importlib
import importlib.util
import logging
import logging.handlers
import os
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from types import ModuleType
from typing import Any

from opentelemetry.sdk.resources import Resource

from raylog_otel.config import SettingError
from raylog_otel.doctor import FAIL, NOTE, OK, Finding
from raylog_otel.emitter.telemetry import own_records
from raylog_otel.export import encode
from raylog_otel.export import settings as export_settings
from raylog_otel.export.connection import Connection
from raylog_otel.export.reply import Reply, Verdict, quoted
from raylog_otel.export.settings import ExportSettings, address
from raylog_otel.node.finder import with_declared_tags
from raylog_otel.node.identity import Node
from raylog_otel.records import Value
from raylog_otel.schema import Attr, Source

_PROTOCOL = "OTEL_EXPORTER_OTLP_PROTOCOL"
_LOGS_ENDPOINT = "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"
# The Collector's, Loki's and VictoriaLogs'.
_PATHS = ("/v1/logs", "/otlp/v1/logs", "/insert/opentelemetry/v1/logs")
_GUESS_TIMEOUT_S = 3.0


def findings(environ: Mapping[str, str]) -> Iterator[Finding]:
    try:
        settings = export_settings.load(environ)
    except SettingError as error:
        detail, _, fix = str(error).partition(": ")
        yield Finding("backend", FAIL, detail, fix or "correct it")
        return
    yield from (Finding("settings", NOTE, warning) for warning in settings.warnings)
    yield _of_backend(settings)


def _of_backend(settings: ExportSettings) -> Finding:
    if settings.exporter == "none":
        return Finding("backend", FAIL, "OTEL_LOGS_EXPORTER is none", "unset it, to ship logs")
    if settings.exporter == "console":
        return Finding("backend", NOTE, "OTEL_LOGS_EXPORTER is console, so there is none to test")
    # Ours goes first: the stock exporter takes a login page for success, and never says why not.
    reply = _send(replace(settings, or_grpc=False))
    if reply.is_not_http and settings.or_grpc:
        reply = _send(settings := settings.over_grpc)
    if reply.verdict is not Verdict.ACCEPTED:
        return Finding("backend", FAIL, reply.cause, _found_fix(settings, reply) or reply.fix)
    if reply.rejected:
        detail = f"{settings.endpoint} rejected the test record: {reply.quote}"
        return Finding("backend", FAIL, detail, "check the backend's limits, and this node's clock")
    if error_text := send_with_sdk(
        settings, dict(own_records.resource(with_declared_tags(Node())))
    ):
        words = quoted(error_text, settings, settings.current_headers())
        detail = f"{settings.endpoint} took the emitter's record but not the stock exporter's"
        return Finding("backend", FAIL, f"{detail}: {words}", "check any proxy on the way")
    return Finding("backend", OK, f"{settings.endpoint} took a test record from the stock exporter")


def _send(settings: ExportSettings) -> Reply:
    batch = own_records.event(
        with_declared_tags(Node()), "", "raylog-otel doctor: a test record from the emitter"
    )
    with closing(Connection(settings)) as connection:
        return connection.post(lambda: encode.request([encode.encode(batch, time.time_ns())]))


def _found_fix(settings: ExportSettings, reply: Reply) -> str:
    if reply.verdict is Verdict.UNREACHABLE and settings.protocol != "grpc":
        return ""
    for guess, fix in _guesses(replace(settings, timeout_s=_GUESS_TIMEOUT_S)):
        if _send(guess).verdict is Verdict.ACCEPTED:
            return fix
    return ""


def _guesses(settings: ExportSettings) -> Iterator[tuple[ExportSettings, str]]:
    """All go to the same port of the same host, and none takes the keys out of TLS."""
    url, is_grpc = settings.url, settings.protocol == "grpc"
    over_http = replace(settings, protocol="http/protobuf")
    base = url.path.removesuffix("/v1/logs").rstrip("/")
    for path in dict.fromkeys(prefix + each for prefix in (base, "") for each in _PATHS):
        guess = replace(over_http, url=url._replace(path=path))
        if is_grpc:
            fix = f"that port speaks HTTP, not gRPC: set {_PROTOCOL}=http/protobuf"
            yield guess, f"{fix} and {_LOGS_ENDPOINT}={guess.endpoint}"
        elif path != url.path:
            yield guess, f"the path is missing or wrong: set {_LOGS_ENDPOINT}={guess.endpoint}"
    if not is_grpc:
        fix = f"that port speaks gRPC: set {_PROTOCOL}=grpc, or use the port for HTTP, often 4318"
        yield settings.over_grpc, fix


BODY = "raylog-otel doctor: a test record from the stock exporter"


def send_with_sdk(settings: ExportSettings, resource: dict[str, Value]) -> str:
    """Returns what the exporter said of its failure, or "" if it had none."""
    said = logging.handlers.BufferingHandler(1000)
    sdk_log = logging.getLogger("opentelemetry")
    sdk_log.addHandler(said)  # Its messages may quote a header, and must not reach stderr.
    # It is given all that it needs, and would fail on values that the emitter goes past.
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    exporter = _exporter(settings)
    try:
        if exporter.export(_records(resource)).name == "SUCCESS":
            return ""
    except OSError as error:  # Older exporters let these through.
        return str(error)
    finally:
        exporter.shutdown()
        sdk_log.removeHandler(said)
    return said.buffer[0].getMessage() if said.buffer else "it gave no reason"


def _module(package: str, name: str) -> ModuleType:
    """Before 1.46, each of the modules for logs had an underscore in front."""
    is_public = importlib.util.find_spec(f"{package}.{name}") is not None
    return importlib.import_module(f"{package}.{name if is_public else '_' + name}")


def _records(resource: dict[str, Value]) -> Any:
    sdk, api = _module("opentelemetry.sdk", "logs"), _module("opentelemetry", "logs")
    export = importlib.import_module(f"{sdk.__name__}.export")
    kept = (getattr(export, "InMemoryLogRecordExporter", None) or export.InMemoryLogExporter)()
    provider = sdk.LoggerProvider(Resource(resource), shutdown_on_exit=False)
    provider.add_log_record_processor(export.SimpleLogRecordProcessor(kept))
    fields = {
        "timestamp": time.time_ns(),
        "body": BODY,
        "severity_text": "INFO",
        "severity_number": api.SeverityNumber.INFO,
        "attributes": {Attr.SOURCE: Source.EMITTER},
    }
    if hasattr(sdk, "ReadableLogRecord"):
        record = api.LogRecord(**fields)
    else:  # Before 1.39.
        ids = {"trace_id": 0, "span_id": 0, "trace_flags": 0}
        record = sdk.LogRecord(**fields, **ids, resource=provider.resource)
    provider.get_logger("raylog-otel").emit(record)
    return kept.get_finished_logs()


def _exporter(settings: ExportSettings) -> Any:
    url, headers = settings.url, dict(settings.current_headers())
    if settings.protocol == "grpc":
        import grpc

        files = (settings.certificate, settings.client_key, settings.client_certificate)
        pems = (file.read_bytes() if file else None for file in files)
        return _module("opentelemetry.exporter.otlp.proto.grpc", "log_exporter").OTLPLogExporter(
            endpoint=settings.grpc_target,
            insecure=url.scheme == "http",
            credentials=grpc.ssl_channel_credentials(*pems),
            headers=tuple(headers.items()),
            timeout=settings.timeout_s,
        )
    # It must trust what the emitter does. `requests` has CAs of its own, and lets these beat ours.
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        os.environ.pop(name, None)
    authorities = settings.certificate or ssl.get_default_verify_paths().cafile
    return _module("opentelemetry.exporter.otlp.proto.http", "log_exporter").OTLPLogExporter(
        endpoint=url._replace(netloc=address(url)).geturl(),
        certificate_file=authorities and str(authorities),
        client_key_file=settings.client_key and str(settings.client_key),
        client_certificate_file=settings.client_certificate and str(settings.client_certificate),
        headers=headers,
        timeout=settings.timeout_s,
    )
