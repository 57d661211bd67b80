"""OTLP over gRPC, on one channel. The encoded bytes pass through without a stub."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from raylog_otel import __version__
from raylog_otel.export.reply import KEY_FIX, TIMEOUT_FIX, TLS_FIX, Reply, Verdict, partial_success
from raylog_otel.export.settings import ExportSettings

_METHODS = {
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
# One code stands for both "too large" and "too fast", and another for every connection fault.
_TOO_LARGE = re.compile(r"larger than max|too large|status: 413", re.IGNORECASE)
_TLS = re.compile(r"\b(ssl|tls)|certificate", re.IGNORECASE)
_UNREACHABLE = re.compile(r"failed to connect|resolution failed|errors resolving", re.IGNORECASE)
_MAY_BE_DATA = ("PERMISSION_DENIED", "INTERNAL", "UNKNOWN")  # What 403 and 500 become.


class GrpcTransport:
    def __init__(self, settings: ExportSettings) -> None:
        self._settings = settings
        self._channel: grpc.Channel | None = None

    def post(self, build: Callable[[], bytes], headers: Mapping[str, str]) -> Reply:
        settings = self._settings
        try:
            self._channel = self._channel or self._connect()
        except OSError as error:
            return Reply(Verdict.MISCONFIGURED, "cannot read a TLS file", TLS_FIX, str(error))
        body = build()
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        export = self._channel.unary_unary(_METHODS[settings.signal])
        try:
            response = export(body, timeout=settings.timeout_s, metadata=tuple(headers.items()))
        except grpc.RpcError as error:
            return _reply_for(error, settings)
        rejected, message = partial_success(response)
        return Reply(Verdict.ACCEPTED, quote=message, rejected=rejected, wire_bytes=len(body))

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None

    def _connect(self) -> grpc.Channel:
        settings = self._settings
        options: list[tuple[str, int | str]] = [
            ("grpc.primary_user_agent", f"raylog-otel/{__version__}"),
            # Else a new channel would share the old connection, and its back-off of up to 2 min.
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_retries", 0),
            ("grpc.enable_http_proxy", int(bool(settings.proxy))),
        ]
        if settings.proxy:
            options.append(("grpc.http_proxy", settings.proxy.geturl()))
        secure = settings.url.scheme == "https"
        target = settings.grpc_target
        compression = grpc.Compression.Gzip if settings.gzip else grpc.Compression.NoCompression
        if not secure:
            return grpc.insecure_channel(target, options, compression)
        files = (settings.certificate, settings.client_key, settings.client_certificate)
        credentials = grpc.ssl_channel_credentials(*(f.read_bytes() if f else None for f in files))
        return grpc.secure_channel(target, credentials, options, compression)


def _reply_for(error: grpc.RpcError, settings: ExportSettings) -> Reply:
    code, details, retry_after_s = error.code().name, error.details() or "", _retry_after(error)
    verdict, what, fix = Verdict.FAILED, "backend failed", "check the backend"
    check = f"check that {settings.url_variable} is an OTLP port for gRPC (4317)"
    if code == "INVALID_ARGUMENT":
        verdict, what, fix = Verdict.REFUSED, "backend refused the request", check
    elif code in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
        verdict, what, fix = Verdict.MISCONFIGURED, "backend refused the key", KEY_FIX
        what = "backend refused access" if code == "PERMISSION_DENIED" else what
    elif code in ("UNIMPLEMENTED", "NOT_FOUND"):
        verdict, what, fix = Verdict.MISCONFIGURED, f"backend takes no {settings.signal}", check
    elif code in ("RESOURCE_EXHAUSTED", "UNKNOWN") and _TOO_LARGE.search(details):
        verdict, what = Verdict.TOO_LARGE, "backend refused the size"
        fix = "raise the size limit of the backend or its proxy"
    elif code == "RESOURCE_EXHAUSTED":
        what, fix = "backend limits the rate", "raise its limit"
    elif code == "DEADLINE_EXCEEDED":
        what, fix = f"no reply within {settings.timeout_s * 1000:.0f} ms", TIMEOUT_FIX
    elif code == "UNAVAILABLE" and _TLS.search(details):
        verdict, what, fix = Verdict.MISCONFIGURED, "TLS failed", TLS_FIX
    elif code == "UNAVAILABLE" and _UNREACHABLE.search(details):
        verdict, what, fix = Verdict.UNREACHABLE, "cannot connect", f"{check}, and is up"
    what += f" ({code} from {settings.endpoint})"
    may_be_data = code in _MAY_BE_DATA and verdict is not Verdict.TOO_LARGE and not retry_after_s
    return Reply(verdict, what, fix, details, retry_after_s, may_be_data=may_be_data)


def _retry_after(error: grpc.RpcError) -> float:
    info = RetryInfo()
    for trailer in error.trailing_metadata() or ():
        if trailer.key == "grpc-status-details-bin":
            with suppress(DecodeError):
                if any(detail.Unpack(info) for detail in Status.FromString(trailer.value).details):
                    return float(info.retry_delay.ToNanoseconds()) / 1e9
    return 0.0
