"""A real OTLP backend on loopback, which decodes with the stock classes and fails on request.

with Receiver() as receiver:                     # or Receiver("grpc", tls=Certificates(folder))
    start_the_emitter(env=receiver.environ)
    receiver.script(Reply(503), Reply(429))      # the next two replies
    receiver.policy = lambda request: Reply(401) # all later ones; None accepts
    receiver.stop(); receiver.start()            # an outage, on the same port
    receiver.wait_for(lambda record: record.body == "hello")
"""

import gzip
import socket
import ssl
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics

from tests.support.waiting import until

LOGS_SERVICE = "opentelemetry.proto.collector.logs.v1.LogsService"
METRICS_SERVICE = "opentelemetry.proto.collector.metrics.v1.MetricsService"
GRPC_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "UNIMPLEMENTED",
    408: "DEADLINE_EXCEEDED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
}


@dataclass
class Received:
    body: str
    time: int
    event: str
    resource: dict
    message: object = field(repr=False)  # The rest is read on demand: most tests never ask.

    observed = property(lambda self: self.message.observed_time_unix_nano)
    severity = property(lambda self: self.message.severity_number)
    severity_text = property(lambda self: self.message.severity_text)
    trace_id = property(lambda self: self.message.trace_id)
    span_id = property(lambda self: self.message.span_id)

    @cached_property
    def attributes(self):
        return _mapping(self.message.attributes)


@dataclass
class Request:
    path: str
    headers: dict  # With names in lower case.
    size: int  # Before gzip.
    peer: object  # The same for all requests of one connection.
    records: list = field(default_factory=list)
    arrived: float = field(default_factory=time.monotonic)
    reply: "Reply | None" = None


@dataclass(frozen=True)
class Reply:
    """An answer. Over gRPC the status becomes the matching code, and `retry_after` a RetryInfo."""

    status: int = 200
    message: str = ""  # Sent as a google.rpc.Status, or as the reason for a partial success.
    retry_after: object = None
    headers: dict = field(default_factory=dict)
    body: bytes | None = None  # Sent as it is.
    rejects: object = (
        None  # A test for records that are not stored, but named as a partial success.
    )
    stores: object = None  # A test for records that are stored whatever the status says.
    delay: float = 0.0
    hang: bool = False  # No reply until the receiver stops.
    cut: bool = False  # The connection ends in the middle of the reply.

    def keeps(self, record):
        if self.stores:
            return self.stores(record)
        whole = self.status in (200, 202, 204) and not (self.hang or self.cut or self.body)
        return whole and not (self.rejects and self.rejects(record))


LOGIN_PAGE = Reply(headers={"Content-Type": "text/html"}, body=b"<!DOCTYPE html><h1>Sign in</h1>")


class Certificates:
    """A private CA with a server's and a client's certificate, as PEM files in `folder`."""

    def __init__(self, folder, name="127.0.0.1"):
        import trustme

        folder.mkdir(parents=True, exist_ok=True)
        authority = trustme.CA()
        self.ca = folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca)
        for role, identity in (("server", name), ("client", "emitter.test")):
            issued = authority.issue_cert(identity)
            issued.cert_chain_pems[0].write_to_path(folder / f"{role}.pem")
            issued.private_key_pem.write_to_path(folder / f"{role}.key")
        self.server, self.server_key = folder / "server.pem", folder / "server.key"
        self.client, self.client_key = folder / "client.pem", folder / "client.key"


class Receiver:
    def __init__(
        self, protocol="http", *, host="127.0.0.1", port=0, tls=None, mutual=False, metrics=True
    ):
        self.protocol, self.host, self.port = protocol, host, port
        self.tls, self.mutual, self.takes_metrics = tls, mutual, metrics
        self.policy = lambda request: None
        self.records = []  # Those that were stored, in order of arrival.
        self.requests = []  # Every request for logs, whatever the reply.
        self.metric_requests = []
        self.metrics = {}  # The latest value, by (name, *sorted attribute values).
        self.most_at_once = 0
        self._at_once = 0
        self._script = deque()
        self._lock = threading.Lock()
        self._server = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._stopped = threading.Event()
        self._server = _GrpcServer(self) if self.protocol == "grpc" else _HttpServer(self)
        self.port = self._server.port
        return self

    def stop(self):
        if self._server:
            self._server.end()
            self._stopped.set()
            self._server = None

    @property
    def endpoint(self):
        return f"{'https' if self.tls else 'http'}://{self.host}:{self.port}"

    @property
    def environ(self):
        """The variables that point an emitter here."""
        environ = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.endpoint}
        if self.protocol == "grpc":
            environ["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
        if self.tls:
            environ["OTEL_EXPORTER_OTLP_CERTIFICATE"] = str(self.tls.ca)
        if self.mutual:
            environ["OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE"] = str(self.tls.client)
            environ["OTEL_EXPORTER_OTLP_CLIENT_KEY"] = str(self.tls.client_key)
        return environ

    def script(self, *replies):
        self._script.extend(replies)

    def find(self, predicate):
        return [record for record in list(self.records) if predicate(record)]

    def events(self, name):
        return self.find(lambda record: record.event == name)

    def bodies(self, prefix=""):
        return [record.body for record in list(self.records) if record.body.startswith(prefix)]

    def wait_for(self, predicate, count=1, timeout=60):
        """Waits until `count` stored records pass `predicate`, and returns all that do."""
        found, seen = [], 0

        def enough():
            nonlocal seen
            fresh = self.records[seen:]
            seen += len(fresh)
            found.extend(filter(predicate, fresh))
            return len(found) >= count

        until(enough, timeout, lambda: f"{count} records; {len(found)} of {seen} match")
        return found

    def take_logs(self, request, payload):
        """Decides on a request and stores what is accepted. Returns the reply and its body."""
        stopped = self._stopped
        request.records = decode(payload)
        with self._lock:
            reply = self._script.popleft() if self._script else self.policy(request) or Reply()
            request.reply = reply
            kept = list(filter(reply.keeps, request.records))
            self.records += kept
            self.requests.append(request)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        stopped.wait(None if reply.hang else reply.delay)
        with self._lock:
            self._at_once -= 1
        if reply.body is not None:
            return reply, reply.body
        if reply.status >= 300:
            return reply, Status(message=reply.message).SerializeToString()
        response = logs.ExportLogsServiceResponse()
        if reply.rejects or reply.message:
            response.partial_success.rejected_log_records = len(request.records) - len(kept)
            response.partial_success.error_message = reply.message
        return reply, response.SerializeToString()

    def take_metrics(self, request, payload):
        self.metric_requests.append(request)
        if not self.takes_metrics:
            return Reply(404), b""
        for group in metrics.ExportMetricsServiceRequest.FromString(payload).resource_metrics:
            self.metrics_resource = _mapping(group.resource.attributes)
            for metric in (metric for scope in group.scope_metrics for metric in scope.metrics):
                for point in getattr(metric, metric.WhichOneof("data")).data_points:
                    key = (metric.name, *sorted(_mapping(point.attributes).values()))
                    self.metrics[key] = getattr(point, point.WhichOneof("value"))
        return Reply(), b""


def decode(payload):
    """The records of an ExportLogsServiceRequest."""
    return [
        Received(
            record.body.string_value, record.time_unix_nano, record.event_name, resource, record
        )
        for group in logs.ExportLogsServiceRequest.FromString(payload).resource_logs
        for resource in [_mapping(group.resource.attributes)]
        for scope in group.scope_logs
        for record in scope.log_records
    ]


def _mapping(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class _HttpServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, receiver):
        super().__init__((receiver.host, receiver.port), _HttpHandler)
        self.receiver, self.port, self.connections = receiver, self.server_address[1], set()
        if tls := receiver.tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.ca)
            context.load_cert_chain(tls.server, tls.server_key)
            context.verify_mode = ssl.CERT_REQUIRED if receiver.mutual else ssl.CERT_NONE
            self.socket = context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def process_request(self, connection, address):
        self.connections.add(connection)
        super().process_request(connection, address)

    def close_request(self, connection):
        self.connections.discard(connection)
        super().close_request(connection)

    def end(self):
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # A client that is killed, or does not trust the certificate.
            super().handle()

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        payload = self.rfile.read(length)
        if len(payload) < length:
            raise ConnectionError
        if self.headers["Content-Encoding"] == "gzip":
            payload = gzip.decompress(payload)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, len(payload), self.client_address)
        receiver = self.server.receiver
        take = receiver.take_metrics if self.path.endswith("/v1/metrics") else receiver.take_logs
        reply, body = take(request, payload)

        headers = {"Content-Type": "application/x-protobuf", **reply.headers}
        headers["Content-Length"] = len(body) + (100 if reply.cut else 0)
        if reply.retry_after is not None:
            headers["Retry-After"] = reply.retry_after
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection |= reply.cut or reply.hang

    def log_message(self, *_):
        pass


class _GrpcServer:
    def __init__(self, receiver):
        import grpc

        def service(name, take):
            def export(payload, context):
                headers = dict(context.invocation_metadata())
                request = Request(f"/{name}/Export", headers, len(payload), context.peer())
                reply, body = take(request, payload)
                if reply.status < 300 and not (reply.cut or reply.hang):
                    return body
                code = grpc.StatusCode[GRPC_CODES.get(reply.status, "UNAVAILABLE")]
                if reply.retry_after is not None:
                    status, info = Status(code=code.value[0], message=reply.message), RetryInfo()
                    info.retry_delay.FromMilliseconds(int(float(reply.retry_after) * 1000))
                    status.details.add().Pack(info)
                    details = status.SerializeToString()
                    context.set_trailing_metadata([("grpc-status-details-bin", details)])
                too_large = "grpc: received message larger than max" if reply.status == 413 else ""
                return context.abort(code, reply.message or too_large)

            method = grpc.unary_unary_rpc_method_handler(export)
            return grpc.method_handlers_generic_handler(name, {"Export": method})

        services = [
            service(LOGS_SERVICE, receiver.take_logs),
            service(METRICS_SERVICE, receiver.take_metrics),
        ]
        self._server = grpc.server(ThreadPoolExecutor(32), services)
        address = f"{receiver.host}:{receiver.port}"
        if tls := receiver.tls:
            pair = (tls.server_key.read_bytes(), tls.server.read_bytes())
            credentials = grpc.ssl_server_credentials([pair], tls.ca.read_bytes(), receiver.mutual)
            self.port = self._server.add_secure_port(address, credentials)
        else:
            self.port = self._server.add_insecure_port(address)
        self._server.start()

    def end(self):
        self._server.stop(None).wait()
