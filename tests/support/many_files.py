"""Makes a few files go the way of 100,000."""

from raylog_otel.emitter.shipping import scheduler
from raylog_otel.tail import packed, packing, polling


def pack_early(monkeypatch):
    """Every new file waits, and every idle one is packed, but polled as often as before."""
    monkeypatch.setattr(packing, "MOST_NEW", 0)
    monkeypatch.setattr(scheduler, "_MOST_QUEUED", 1)
    monkeypatch.setattr(packed, "_PAGE_ROWS", 3)
    for name, value in {
        "MOST_IDLE": 0,
        "_MOST_RECENT": 0,
        "_MOST_QUIET": 0.5,  # None fits, and it can be divided by.
        "_QUIET_SWEEP_S": 0.5,
        "ACTIVE_FOR_S": 0.3,
    }.items():
        monkeypatch.setattr(polling, name, value)


def whole_logs(rig):
    """The names of those that are not packed."""
    return set(rig.handle.tailer._catalog.logs)
