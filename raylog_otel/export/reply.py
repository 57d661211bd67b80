"""What a backend's answer means for the records that were sent, and how to quote it safely."""

import re
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

from raylog_otel.export.settings import ExportSettings, basic_authorization

KEY_FIX = "set OTEL_EXPORTER_OTLP_LOGS_HEADERS or RAYLOG_OTEL_HEADERS_FILE"
TLS_FIX = (
    "check http:// or https:// in the endpoint; for a private CA set "
    "OTEL_EXPORTER_OTLP_CERTIFICATE, and for a client certificate "
    "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"
)
TIMEOUT_FIX = "check the backend, or raise OTEL_EXPORTER_OTLP_TIMEOUT, which is in milliseconds"

_LONGEST_QUOTE = 300
_SECRET_RUN = 6  # A backend may quote only the start of a key, so any run this long is hidden.


class Verdict(Enum):
    """What a reply means for the records of its request."""

    ACCEPTED = auto()
    UNREACHABLE = auto()  # Nothing was sent.
    FAILED = auto()  # It may pass later, or in smaller requests.
    MISCONFIGURED = auto()  # It will pass once somebody mends the set-up.
    TOO_LARGE = auto()
    REFUSED = auto()  # Either the data or the set-up is at fault.


REFUSALS = (Verdict.REFUSED, Verdict.TOO_LARGE)


class Reply(NamedTuple):
    """The outcome of one request, in the same form for every transport."""

    verdict: Verdict
    what: str = ""  # What happened, and to what.
    fix: str = ""
    quote: str = ""  # The words of the backend or of a library, which may hold a secret.
    retry_after_s: float = 0.0
    rejected: int = 0  # Records that a partial success left out.
    wire_bytes: int = 0
    may_be_data: bool = False  # A failure that some backends give for one record's content.
    is_not_http: bool = False  # The server took the connection, and gave no HTTP reply.

    @property
    def cause(self) -> str:
        return ": ".join(filter(None, (self.what, self.quote)))

    @property
    def advice(self) -> str:
        return f"{self.cause}; nothing is lost, {self.fix or 'and it will be sent again'}"


def partial_success(body: bytes) -> tuple[int, str]:
    """The rejected count and the message of an Export response; that of metrics has this shape."""
    if body in (b"", b"\n\0"):  # Nearly every reply, and no reason to load protobuf.
        return 0, ""
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

    try:
        partial = ExportLogsServiceResponse.FromString(body).partial_success
    except DecodeError:  # Such as a plain "OK".
        return 0, ""
    return max(partial.rejected_log_records, 0), partial.error_message


def quoted(text: str, settings: ExportSettings, headers: Mapping[str, str]) -> str:
    """`text`, less the values of `headers` and the passwords in the settings."""
    text = text[: 4 * _LONGEST_QUOTE]
    hidden = bytearray(len(text))
    for secret in filter(None, _secrets(settings, headers)):
        if len(secret) < _SECRET_RUN:
            for match in re.finditer(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", text):
                hidden[match.start() : match.end()] = b"\1" * len(secret)
        else:
            for start in range(len(text) - _SECRET_RUN + 1):
                if text[start : start + _SECRET_RUN] in secret:
                    hidden[start : start + _SECRET_RUN] = b"\1" * _SECRET_RUN
    shown = "".join(
        "\0" if hide else character if character.isprintable() else " "
        for character, hide in zip(text, hidden, strict=True)
    )
    shown = " ".join(re.sub("\0+", "***", shown).split())
    return shown if len(shown) <= _LONGEST_QUOTE else shown[:_LONGEST_QUOTE] + "..."


def _secrets(settings: ExportSettings, headers: Mapping[str, str]) -> Iterator[str]:
    values = [*headers.values(), *(value for _, value in parse_qsl(settings.url.query))]
    for url in filter(None, (settings.url, settings.proxy)):
        values += (basic_authorization(url), url.password or "", url.query)
    for value in values:
        scheme, _, key = value.rpartition(" ")
        yield from (value, key, quote(value, safe=""), unquote(value))
        if scheme.lower() == "basic":
            with suppress(ValueError):
                user, _, password = b64decode(key).decode(errors="replace").partition(":")
                yield password or user
