"""An OTLP/HTTP receiver on loopback that keeps all that it is sent, and can pass it on."""

import gzip
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from raylog_otel.config import SettingError, clean
from raylog_otel.demo.cluster import DemoError
from raylog_otel.export import settings
from raylog_otel.export.connection import Connection
from raylog_otel.export.reply import Verdict
from raylog_otel.export.settings import ExportSettings
from raylog_otel.records import Value
from raylog_otel.schema import Attr

_ENDPOINT_VARIABLE = "OTEL_EXPORTER_OTLP_ENDPOINT"
_TRIES = 3


@dataclass(frozen=True, slots=True)
class ReceivedRecord:
    time: int
    severity: int
    event: str
    body: str
    tags: dict[str, Value]  # The resource's attributes and the record's own.


class Receiver(ThreadingTCPServer):
    """Keeps each request twice: decoded to show, and as it came to forward."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests: list[bytes] = []
        self.records: list[ReceivedRecord] = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """After Ctrl-C an emitter is killed in the middle of a request."""


class _Handler(BaseHTTPRequestHandler):
    server: Receiver
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        request = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.records.extend(list(_decode(request)))
        self.server.requests.append(request)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def _decode(request: bytes) -> Iterator[ReceivedRecord]:
    for group in ExportLogsServiceRequest.FromString(request).resource_logs:
        resource = _mapping(group.resource.attributes)
        for record in (record for scope in group.scope_logs for record in scope.log_records):
            tags = resource | _mapping(record.attributes)
            event, body = str(tags.get(Attr.EVENT, "")), record.body.string_value
            yield ReceivedRecord(record.time_unix_nano, record.severity_number, event, body, tags)


def _mapping(pairs: Iterable[KeyValue]) -> dict[str, Value]:
    return {pair.key: value for pair in pairs for _, value in pair.value.ListFields()}


def destination(endpoint: str) -> ExportSettings:
    """The protocol, headers and certificates come from the usual variables."""
    given = {
        _ENDPOINT_VARIABLE: endpoint,
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": "",
        "OTEL_LOGS_EXPORTER": "",
    }
    if not clean(endpoint):
        raise SettingError("--endpoint is empty: use a URL such as http://localhost:4318")
    try:
        return settings.load(os.environ | given)
    except SettingError as error:
        raise SettingError(str(error).replace(_ENDPOINT_VARIABLE, "--endpoint")) from None


def forward(requests: Sequence[bytes], to: ExportSettings) -> None:
    with closing(Connection(to)) as connection:
        for request in requests:
            for pause_s in range(_TRIES):
                time.sleep(pause_s)
                reply = connection.post(partial(bytes, request))
                if reply.verdict is Verdict.ACCEPTED:
                    break
            if reply.verdict is not Verdict.ACCEPTED or reply.rejected:
                problem = "; ".join(filter(None, (reply.cause, reply.fix)))
                raise DemoError(f"{to.endpoint} did not take all records: {problem}")
