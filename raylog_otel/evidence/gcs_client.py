"""Reads the GCS's tables, row by row. It is no driver: no job appears in Ray because of it.

Field numbers are those of Ray's gcs_service.proto, gcs.proto and common.proto.
"""

import os
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from raylog_otel.evidence.grpc_channel import Channel
from raylog_otel.evidence.protobuf import Message, field, scan
from raylog_otel.export.over_http import tls_context

KEYS_AT_ONCE = 100
_STATUS, _RESULT = 1, 2  # The fields of every reply.
_NOT_FOUND = 17  # A status code, as is 0 for success.
_DEAD = 1  # A node's state.
_TLS_FILES = ("RAY_TLS_CA_CERT", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY")
_SECRETS = "/var/run/secrets/{}/serviceaccount/token"


class Job(NamedTuple):
    job_id: str
    start_ms: int
    entrypoint: str
    namespace: str
    metadata: dict[str, str]


class Actor(NamedTuple):
    name: str
    node_id: str  # Set from the moment that a lease is asked for.
    runtime_env: str  # As JSON.
    start_ms: int
    end_ms: int


class GcsClient:
    """Logs in as Ray's own client would with these variables. Its calls block."""

    def __init__(self, address: str, environ: Mapping[str, str]) -> None:
        headers = {"authorization": f"Bearer {token}"} if (token := _token(environ)) else {}
        self._channel = Channel(address, headers, _tls(environ))

    def close(self) -> None:
        self._channel.close()

    def jobs(self, job_or_submission_id: str = "") -> Iterator[Job]:
        only = field(2, job_or_submission_id) if job_or_submission_id else b""
        # Else the GCS reads each job's submission, and asks each driver whether it runs tasks.
        skips = field(3, True) + field(4, True)
        for job in map(Message, self._rows("JobInfoGcsService/GetAllJobInfo", only + skips)):
            config = job.message(6)
            yield Job(
                job_id=job.data(1).hex(),
                start_ms=job.integer(7),
                entrypoint=job.text(9),
                namespace=config.text(5),
                metadata=config.text_map(6),
            )

    def actors(self, job_id: str) -> Iterator[Actor]:
        # Without `show_dead_jobs`, which gives the stored rows: those lack a pending actor's node.
        filters = field(3, field(2, bytes.fromhex(job_id)))
        for actor in map(Message, self._rows("ActorInfoGcsService/GetAllActorInfo", filters)):
            yield Actor(
                name=actor.text(12),
                node_id=actor.message(9).data(1).hex(),
                runtime_env=actor.text(22),
                start_ms=actor.integer(20),
                end_ms=actor.integer(21),
            )

    def dead_nodes(self) -> dict[str, str]:
        """Their host names, by node id."""
        nodes = map(Message, self._rows("NodeInfoGcsService/GetAllNodeInfo", b""))
        return {node.data(1).hex(): node.text(8) for node in nodes if node.integer(7) == _DEAD}

    def keys(self, namespace: str, prefix: str) -> Iterator[str]:
        request = field(1, prefix) + field(2, namespace)
        for key in self._rows("InternalKVGcsService/InternalKVKeys", request):
            yield key.decode(errors="replace")

    def values(self, namespace: str, keys: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Each of these keys that exists, with its value."""
        fields = (field(1, key) for key in keys)
        while some := b"".join(islice(fields, KEYS_AT_ONCE)):
            rows = self._rows("InternalKVGcsService/InternalKVMultiGet", some + field(2, namespace))
            yield from ((entry.text(1), entry.data(2)) for entry in map(Message, rows))

    @contextmanager
    def open_value(self, namespace: str, key: str) -> Iterator[IO[bytes]]:
        """A value as a file, which is empty if the key is gone."""
        request = field(1, key) + field(2, namespace)
        with self._channel.call("/ray.rpc.InternalKVGcsService/InternalKVGet", request) as reply:
            next(_result_sizes(reply), 0)
            yield reply

    def _rows(self, method: str, request: bytes) -> Iterator[bytes]:
        with self._channel.call(f"/ray.rpc.{method}", request) as reply:
            yield from map(reply.read, _result_sizes(reply))


def _result_sizes(reply: IO[bytes]) -> Iterator[int]:
    """Stops before each of a reply's results, for the caller to read it."""
    for number, size, is_size in scan(reply):
        if is_size and number == _RESULT:
            yield size
        elif is_size:
            data = reply.read(size)
            if number == _STATUS and (status := Message(data)).integer(1) not in (0, _NOT_FOUND):
                raise ConnectionError(f"{status.text(2)} (Ray's status {status.integer(1)})")


def _token(environ: Mapping[str, str]) -> str:
    """From where Ray looks, in its order. Whether Ray wants one by default varies by release."""
    if (mode := environ.get("RAY_AUTH_MODE", "").lower()) == "disabled":
        return ""
    if token := environ.get("RAY_AUTH_TOKEN", "").strip():
        return token
    paths = (
        environ.get("RAY_AUTH_TOKEN_PATH"),
        _is_on(environ, "RAY_ENABLE_K8S_TOKEN_AUTH") and _SECRETS.format("ray.io"),
        mode == "k8s" and _SECRETS.format("kubernetes.io"),
        os.path.join(environ.get("HOME", ""), ".ray", "auth_token"),
    )
    for path in filter(None, paths):
        with suppress(OSError), open(path) as file:
            if token := file.readline().strip():
                return token
    return ""


def _tls(environ: Mapping[str, str]) -> ssl.SSLContext | None:
    if not _is_on(environ, "RAY_USE_TLS"):
        return None
    if missing := [name for name in _TLS_FILES if not os.path.exists(environ.get(name, ""))]:
        raise FileNotFoundError(f"RAY_USE_TLS is on, but {missing[0]} names no file")
    return tls_context(*(Path(environ[name]) for name in _TLS_FILES))


def _is_on(environ: Mapping[str, str], name: str) -> bool:
    return environ.get(name, "").lower() in ("1", "true")
