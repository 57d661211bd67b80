from contextlib import closing

from raylog_otel.config import Settings
from raylog_otel.emitter import loop
from raylog_otel.emitter.loop import Emitter
from raylog_otel.emitter.shipping.sessions import SessionReader
from raylog_otel.emitter.telemetry.own_records import HEARTBEAT_S
from raylog_otel.export import settings as export_settings
from raylog_otel.schema import Event
from tests.support.receiver import Receiver


def test_the_heartbeat_comes_each_minute_until_the_node_has_stopped(tmp_path):
    (tmp_path / "logs").mkdir()
    settings = Settings(node_id="a1", tpu_log_dir=tmp_path / "tpu")
    with (
        Receiver() as receiver,
        closing(Emitter(settings, export_settings.load(receiver.environ))) as emitter,
    ):
        emitter.readers.append(SessionReader(emitter.shipper, tmp_path, settings))
        lock = emitter.take_lock(emitter.readers[0])
        for minutes in (0, 0.5, 1):
            emitter.reporter.step(minutes * HEARTBEAT_S, lock.node, lock.folder)
        loop.announce_stopped(emitter, lock)
        emitter.reporter.step(2 * HEARTBEAT_S, lock.node, lock.folder)
        assert emitter.drain()

    events = [record.event for record in receiver.records]
    assert events == [Event.HEARTBEAT, Event.HEARTBEAT, "ray.node_stopped"]
