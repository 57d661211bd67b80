"""Defines the metrics, and encodes them with the SDK as an OTLP request.

The SDK's own exporters are left out: they log a malformed header with its value, retry for
seconds at exit, and do not say why a request failed.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from raylog_otel import __version__
from raylog_otel.emitter.telemetry.status import STUCK, Status
from raylog_otel.records import Attributes
from raylog_otel.schema import INSTRUMENTATION_SCOPE, Attr, Metric


class _Instrument(NamedTuple):
    """One metric, and how to read its value from a status."""

    name: str
    unit: str
    description: str
    read: Callable[[Status], float | Mapping[str, int] | None]
    by: str = ""  # The attribute for the keys, where `read` gives a mapping.


GAUGES = (
    _Instrument(
        Metric.BACKLOG, "By", "Written, and not yet acknowledged", lambda s: s.backlog_bytes
    ),
    _Instrument(Metric.FILES, "{file}", "Files being followed", lambda s: s.files),
    _Instrument(Metric.STUCK, "", "1 while shipping is stuck", lambda s: int(s.state == STUCK)),
    _Instrument(
        Metric.LAST_SUCCESS, "s", "Unix time of the last acknowledgement", lambda s: s.last_success
    ),
)
COUNTERS = (
    _Instrument(Metric.SENT, "{record}", "Acknowledged", lambda s: s.sent),
    _Instrument(
        Metric.DROPPED,
        "{record}",
        "Left out on purpose",
        lambda s: s.dropped_by_reason,
        by=Attr.REASON,
    ),
    _Instrument(Metric.REJECTED, "{record}", "Refused by the backend", lambda s: s.rejected),
    _Instrument(Metric.LOST, "By", "Gone before they could be read", lambda s: s.lost_bytes),
    _Instrument(
        Metric.REQUESTS, "{request}", "Requests for logs, failed ones too", lambda s: s.requests
    ),
    _Instrument(
        Metric.EVENTS, "{event}", "Events seen on the node", lambda s: s.events, by=Attr.EVENT
    ),
)


class Instruments:
    """Observes a status, and encodes it."""

    def __init__(self) -> None:
        self._resource: Attributes | None = None
        self._status = Status()

    def collect(self, resource: Attributes, status: Status) -> bytes:
        """An ExportMetricsServiceRequest; empty if OTEL_SDK_DISABLED is set."""
        self._status = status
        if resource != self._resource:
            self._begin(resource)
        data = self._reader.get_metrics_data()
        return encode_metrics(data).SerializeToString() if data else b""

    def _begin(self, resource: Attributes) -> None:
        self._resource, self._reader = resource, InMemoryMetricReader()
        self._provider = MeterProvider(
            [self._reader],
            Resource(resource),
            AlwaysOffExemplarFilter(),  # Else the SDK reads a variable, and raises on `ALWAYS_ON`.
            shutdown_on_exit=False,
        )
        meter = self._provider.get_meter(INSTRUMENTATION_SCOPE, __version__)
        kinds = (meter.create_observable_gauge, GAUGES), (meter.create_observable_counter, COUNTERS)
        for create, metrics in kinds:
            for metric in metrics:
                callbacks = [partial(self._observe, metric)]
                create(metric.name, callbacks, metric.unit, metric.description)

    def _observe(self, metric: _Instrument, _: CallbackOptions) -> Iterator[Observation]:
        value = metric.read(self._status)
        if isinstance(value, Mapping):
            yield from (Observation(count, {metric.by: key}) for key, count in value.items())
        elif value is not None:
            yield Observation(value)
