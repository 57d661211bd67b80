"""The real Collector's own ways of saying no."""

import pytest

from tests.support.by_hand import HandStarted
from tests.support.components import Collector
from tests.support.receiver import Receiver, Reply


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_only_a_refused_record_is_lost_behind_a_collector(tmp_path, protocol):
    limits = {"receivers::otlp::protocols::http::max_request_body_size": 10_000}
    with Receiver() as backend, HandStarted(tmp_path) as node:
        node.write(5000)
        bad = node.written[4321]
        backend.script(Reply(429, retry_after=1), Reply(401), Reply(503))
        backend.policy = lambda request: (
            Reply(400, "too old") if any(r.body == bad for r in request.records) else None
        )
        env = {"VICTORIALOGS_URL": backend.endpoint}
        with Collector(tmp_path, "victorialogs/collector.yaml", env=env, changes=limits) as gateway:
            node.start(gateway.environ(protocol))
            node.flush()
        assert sorted(backend.bodies("line ")) == sorted(set(node.written) - {bad})
        [loss] = backend.events("raylog_otel.data_lost")
        assert loss.attributes["records"] == 1
