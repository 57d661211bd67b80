"""Local servers that hold a gateway to each backend's documented path, headers and limits."""

import time
from contextlib import contextmanager
from typing import ClassVar

from tests.support.cloud_logging import PROJECT, TOKEN, GoogleLogin, write_key
from tests.support.components import Collector
from tests.support.receiver import Receiver, Reply

KIB, MIB, HOUR = 1 << 10, 1 << 20, 3600


class StandIn(Receiver):
    """Refuses what its backend would refuse, cut or drop. `fault` overrides the reply."""

    def __init__(self):
        super().__init__()
        self.fault = lambda request: None
        self.policy = lambda request: self.fault(request) or self._judge(request)

    def _judge(self, request):
        if request.path != self.path:
            return Reply(404)
        if any(request.headers.get(name) != value for name, value in self.headers.items()):
            return Reply(401)
        if request.size > self.request_bytes:
            return Reply(413)
        return Reply(self.success if all(map(self.fits, request.records)) else 400)

    @contextmanager
    def gateway(self, folder, *options, env=None, changes=None):
        with self, self.settings(folder) as (own_env, own_changes):
            configs = [f"{self.name}/collector.yaml", *(f"options/{o}.yaml" for o in options)]
            env, changes = {**own_env, **(env or {})}, {**own_changes, **(changes or {})}
            with Collector(folder, *configs, env=env, changes=changes) as collector:
                yield collector

    def searchable(self, record):
        """The names and values by which the backend finds a record."""
        return {**record.resource, **record.attributes}


class Loki(StandIn):
    name, path, success, request_bytes = "loki", "/otlp/v1/logs", 204, 4 * MIB
    headers: ClassVar = {"x-scope-orgid": "007", "authorization": "Basic dXNlcjp0b2tlbg=="}

    @contextmanager
    def settings(self, folder):
        env = {"LOKI_TENANT": "007", "LOKI_AUTHORIZATION": self.headers["authorization"]}
        yield {"LOKI_URL": self.endpoint, **env}, {}

    def fits(self, record):
        metadata = self.searchable(record)
        return (
            len(record.body.encode()) <= 256 * KIB
            and len(metadata) <= 128
            and _size(metadata) <= 64 * KIB
            and -HOUR / 6 < _age(record) < 7 * 24 * HOUR
        )


class VictoriaLogs(StandIn):
    name, path = "victorialogs", "/insert/opentelemetry/v1/logs"
    success, request_bytes = 200, 64 * MIB
    headers: ClassVar = {"accountid": "12", "projectid": "0", "authorization": "Bearer secret"}

    @contextmanager
    def settings(self, folder):
        env = {"VICTORIALOGS_ACCOUNT_ID": "12", "VICTORIALOGS_AUTHORIZATION": "Bearer secret"}
        yield {"VICTORIALOGS_URL": self.endpoint, **env}, {}

    def fits(self, record):
        fields = self.searchable(record)
        return (
            len(fields) <= 1000
            and all(len(name.encode()) <= 128 for name in fields)
            and len(record.body.encode()) + _size(fields) <= 2 * MIB
            and -48 * HOUR < _age(record) < 7 * 24 * HOUR
        )


class Datadog(StandIn):
    name, path, success, request_bytes = "datadog", "/v1/logs", 202, 5.1 * MIB
    headers: ClassVar = {"dd-api-key": "12345678901234567890123456789e10"}  # To YAML, a number.
    # Datadog takes these for the body, the severity, the time or the origin.
    reserved = frozenset(
        ("msg", "message", "log", "status", "severity", "level", "timestamp", "date")
    ) | {"host", "hostname", "service", "source"}

    @contextmanager
    def settings(self, folder):
        env = {"DD_API_KEY": self.headers["dd-api-key"]}
        yield env, {"exporters::otlp_http::endpoint": self.endpoint}

    def fits(self, record):
        names = {**record.resource, **record.attributes}
        return (
            len(names) < 256
            and all(len(name) < 50 for name in names)
            and self.reserved.isdisjoint(names)
            and len(record.body.encode()) + _size(names) <= 1_000_000
            and -2 * HOUR < _age(record) < 18 * HOUR
        )

    def searchable(self, record):
        return record.attributes


class CloudLogging(StandIn):
    name, path, success, request_bytes = "cloud-logging", "/v1/logs", 200, 10_000_000
    headers: ClassVar = {"authorization": f"Bearer {TOKEN}", "x-goog-user-project": PROJECT}

    @contextmanager
    def settings(self, folder):
        with GoogleLogin() as login:
            env = {
                "GOOGLE_APPLICATION_CREDENTIALS": write_key(folder / "key.json", login.url),
                "GOOGLE_CLOUD_PROJECT": PROJECT,
            }
            yield env, {"exporters::otlp_http::endpoint": self.endpoint}

    def fits(self, record):
        size = len(record.body.encode()) + _size(record.attributes) + _size(record.resource)
        return (
            record.resource.get("gcp.project_id") == PROJECT
            and len(record.attributes) <= 64
            and size <= 256 * KIB
            and -24 * HOUR < _age(record) < 30 * 24 * HOUR
        )

    def searchable(self, record):
        return record.attributes


STAND_INS = {kind.name: kind for kind in (Loki, VictoriaLogs, Datadog, CloudLogging)}


def _size(attributes):
    return sum(len(f"{name}{value}".encode()) for name, value in attributes.items())


def _age(record):
    return time.time() - record.time / 1e9
