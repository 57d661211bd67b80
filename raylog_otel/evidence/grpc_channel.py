"""Unary gRPC calls whose replies are read as they arrive, so that their size costs no memory.

grpcio hands over only whole messages, and takes 10 MiB to import where h2 takes 2.
"""

import io
import ipaddress
import socket
import ssl
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any
from urllib.parse import unquote

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import (
    ConnectionTerminated,
    DataReceived,
    Event,
    ResponseReceived,
    StreamEnded,
    StreamReset,
    TrailersReceived,
)
from h2.settings import SettingCodes

TIMEOUT_S = 10  # To connect, and for each piece of a reply: a busy emitter reads it slowly.
_PREFIX = struct.Struct(">?I")  # Before a message: whether it is compressed, and its size.
# Each wait on the socket can cost a turn at the GIL, so there should be few.
_RECEIVE_BYTES, _WINDOW_BYTES = 256 * 1024, 1024 * 1024


class Channel:
    """One direct connection, whatever proxy the environment names, for one call at a time."""

    def __init__(
        self, address: str, headers: Mapping[str, str], tls: ssl.SSLContext | None = None
    ) -> None:
        self._headers = {
            ":method": "POST",
            ":scheme": "https" if tls else "http",
            ":authority": address,
            "content-type": "application/grpc",
            "te": "trailers",
            **headers,
        }
        host, _, port = address.rpartition(":")
        self._socket = _connect(host.strip("[]"), int(port), tls)
        self._http = H2Connection(H2Configuration(header_encoding="latin-1"))
        self._http.initiate_connection()
        self._http.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW_BYTES})
        self._http.increment_flow_control_window(_WINDOW_BYTES)
        self._deadline, self._has_succeeded = 0.0, False

    def close(self) -> None:
        self._socket.close()

    @contextmanager
    def call(self, method: str, request: bytes) -> Iterator[IO[bytes]]:
        """Gives the reply's message as a file. Raises OSError, at the latest on leaving."""
        self._deadline, self._has_succeeded = time.monotonic() + TIMEOUT_S, False
        pieces = self._exchange(method, _PREFIX.pack(False, len(request)) + request)
        reply = io.BufferedReader(_Joined(pieces))
        reply.read(_PREFIX.size)  # No compression was offered, and the stream ends with it.
        yield reply
        for _ in pieces:  # The status comes last.
            pass
        if not self._has_succeeded:  # The file's reader has caught the error.
            raise ConnectionError("the reply was cut off")

    def _exchange(self, method: str, unsent: bytes) -> Iterator[bytes]:
        http, stream = self._http, self._http.get_next_available_stream_id()
        http.send_headers(stream, [(":path", method), *self._headers.items()])
        status: dict[Any, Any] = {}
        while True:
            unsent = self._send(stream, unsent)
            for event in self._receive():
                if isinstance(event, ConnectionTerminated):
                    raise ConnectionError("the server is closing the connection")
                if getattr(event, "stream_id", None) != stream:
                    continue
                if isinstance(event, ResponseReceived | TrailersReceived):
                    status.update(event.headers)
                elif isinstance(event, DataReceived):
                    yield event.data
                    http.acknowledge_received_data(event.flow_controlled_length, stream)
                    self._deadline = time.monotonic() + TIMEOUT_S
                elif isinstance(event, StreamEnded | StreamReset):
                    if (code := status.get("grpc-status", "missing")) == "0":
                        self._has_succeeded = True
                        return
                    said = unquote(status.get("grpc-message", "the call failed"))
                    raise ConnectionError(f"{said} (gRPC status {code})")

    def _send(self, stream: int, data: bytes) -> bytes:
        """Returns what the server has no room for yet."""
        http = self._http
        while data and (room := http.local_flow_control_window(stream)) > 0:
            size = min(room, http.max_outbound_frame_size)
            http.send_data(stream, data[:size], end_stream=size >= len(data))
            data = data[size:]
        return data

    def _receive(self) -> list[Event]:
        if (left_s := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(left_s)
        self._socket.sendall(self._http.data_to_send())
        if not (data := self._socket.recv(_RECEIVE_BYTES)):
            raise ConnectionError("the server has closed the connection")
        return self._http.receive_data(data)


class _Joined(io.RawIOBase):
    """Pieces of bytes as one file."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = filter(None, pieces), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._piece.readinto(buffer):
            return count
        self._piece = io.BytesIO(next(self._pieces, b""))
        return self._piece.readinto(buffer)


def _connect(host: str, port: int, tls: ssl.SSLContext | None) -> socket.socket:
    plain = socket.create_connection((host, port), TIMEOUT_S)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if not tls:
        return plain
    tls.set_alpn_protocols(["h2"])
    # gRPC also takes an address that a certificate lists as a DNS name, as those made by Ray do.
    tls.check_hostname = (address := _as_address(host)) is None
    secure = tls.wrap_socket(plain, server_hostname=host)
    names: Any = (secure.getpeercert() or {}).get("subjectAltName", ())
    if address and address not in (_as_address(str(name)) for _, name in names):
        secure.close()
        raise ConnectionError(f"the server's certificate is not for {host}")
    return secure


def _as_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name.strip())
    return None
