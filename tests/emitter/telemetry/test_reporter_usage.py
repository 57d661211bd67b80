"""The real emitter, with a pretended raylet in a made-up cgroup."""

import errno
import itertools
import json
import shutil
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from raylog_otel.config import Settings
from raylog_otel.emitter import loop
from raylog_otel.emitter.shipping.sessions import SessionReader
from raylog_otel.export import settings as export_settings
from raylog_otel.node import state, usage
from raylog_otel.query.folders import Folders
from raylog_otel.query.record_filter import as_fields
from raylog_otel.query.store import Query, from_backend
from raylog_otel.records import ERROR
from raylog_otel.schema import Attr, Event, Source
from tests.support.kernel import GIB, MIB, Kernel
from tests.support.pretend_ray import make_session, start_raylet
from tests.support.receiver import Receiver

BY_NAME = Query().where(Attr.EVENT, Event.KERNEL_OOM_KILL, Event.HEARTBEAT)


class Rig:
    def __init__(self, folder, kernel, receiver):
        self.kernel, self.receiver = kernel, receiver
        self.session_dir = make_session(folder, node_id="a1")
        self.settings = Settings(session_dir=self.session_dir, tpu_log_dir=folder / "tpu")
        self.raylet = None

    def start_raylet(self, *flags):
        self.raylet = start_raylet(self.session_dir, "a1", *flags)
        self.kernel.place("/", pid=self.raylet.pid)
        (self.kernel.proc / f"{self.raylet.pid}/root/dev/shm").mkdir(parents=True)
        self.count(4)

    def end_raylet(self):
        if self.raylet:
            self.raylet.kill()
            self.raylet.wait()

    def count(self, kills, cgroup="", used=700 * MIB):
        self.kernel.cgroup(cgroup, kills=kills, limit=GIB, used=used)

    @contextmanager
    def emitting(self):
        export = export_settings.load(self.receiver.environ)
        with closing(loop.Emitter(self.settings, export)) as self.emitter:
            reader = SessionReader(self.emitter.shipper, self.session_dir, self.settings)
            self.emitter.readers.append(reader)
            self.lock, self.now = self.emitter.take_lock(reader), time.monotonic()
            self.after(0)
            yield
            assert self.emitter.drain()

    def after(self, seconds):
        self.now += seconds
        self.emitter._report(self.now)

    def received(self, event):
        return [record for record in self.receiver.records if record.event == event]

    @property
    def kills(self):
        return [record.attributes[Attr.KILLS] for record in self.received(Event.KERNEL_OOM_KILL)]

    def read(self, query=BY_NAME):
        return list(Folders([self.settings]).read([query]))


@pytest.fixture
def rig(tmp_path, monkeypatch):
    with Receiver() as receiver:
        rig = Rig(tmp_path, Kernel(tmp_path, monkeypatch), receiver)
        yield rig
        rig.end_raylet()


def test_each_rise_of_the_counter_is_an_event_and_earlier_kills_are_none(rig):
    rig.start_raylet()
    with rig.emitting():
        for count in (4, 5, 5, 8):
            rig.count(count)
            rig.after(1.01)

    assert rig.kills == [1, 3]
    last = rig.received(Event.KERNEL_OOM_KILL)[-1]
    assert (last.severity, last.body) == (ERROR, "the kernel killed 3 processes for lack of memory")
    assert last.attributes[Attr.USED_MEMORY] == 700 * MIB
    assert last.attributes[Attr.TOTAL_MEMORY] == GIB


def test_an_idle_emitter_reads_the_counter_once_a_second(rig, monkeypatch):
    rig.start_raylet()
    with rig.emitting(), monkeypatch.context() as patch:
        reads = []
        patch.setattr(usage, "kill_count", reads.append)
        patch.setattr(usage, "_text", reads.append)
        for _ in range(35):
            rig.after(0.3)
    assert reads == [str(rig.kernel.mounted / "memory.events")] * 8


def test_a_restart_repeats_no_kill_and_reports_those_in_between(rig):
    rig.start_raylet()
    with rig.emitting():
        rig.count(5)
        rig.after(2)
    with rig.emitting():
        pass
    rig.count(7)
    with rig.emitting():
        pass

    assert rig.kills == [1, 2]
    assert rig.received(Event.KERNEL_OOM_KILL)[-1].body.endswith("while no emitter ran")


@pytest.mark.parametrize("restarted", [False, True])
def test_the_kill_that_ends_a_node_is_reported_and_no_later_one(rig, restarted):
    def end():
        loop.announce_stopped(rig.emitter, rig.lock)
        rig.count(9)
        rig.after(2)

    rig.start_raylet()
    with rig.emitting():
        rig.count(5)
        rig.end_raylet()
        if not restarted:
            end()
    if restarted:
        with rig.emitting():
            end()

    assert rig.kills == [1]


def test_a_raylet_is_followed_into_the_cgroup_that_it_makes(rig):
    rig.start_raylet("--enable-resource-isolation")
    with rig.emitting():
        rig.count(0, "ray-node_a1")
        rig.kernel.place("/ray-node_a1/system/leaf", pid=rig.raylet.pid)
        rig.after(2)
        rig.count(1, "ray-node_a1")
        rig.count(7)
        rig.after(2)
    assert rig.kills == [1]


def test_the_heartbeat_has_memory_disk_and_shared_memory(rig):
    rig.start_raylet()
    with rig.emitting():
        pass

    figures = rig.received(Event.HEARTBEAT)[0].attributes
    total = shutil.disk_usage(rig.session_dir).total
    assert (figures[Attr.USED_MEMORY], figures[Attr.TOTAL_MEMORY]) == (700 * MIB, GIB)
    assert 0 < figures[Attr.FREE_DISK] <= figures[Attr.TOTAL_DISK] == total
    assert 0 < figures[Attr.FREE_SHM] <= figures[Attr.TOTAL_SHM] == total


@pytest.mark.parametrize("unseen", ["raylet", "kernel"])
def test_an_emitter_that_cannot_see_reports_only_the_disk(rig, unseen):
    rig.kernel.place("/")
    rig.count(4)
    if unseen == "kernel":
        rig.start_raylet()
        shutil.rmtree(rig.kernel.proc)
    with rig.emitting():
        rig.count(5)
        rig.after(2)
        loop.announce_stopped(rig.emitter, rig.lock)

    figures = rig.received(Event.HEARTBEAT)[0].attributes
    assert Attr.FREE_DISK in figures
    assert not {Attr.USED_MEMORY, Attr.TOTAL_MEMORY, Attr.FREE_SHM} & set(figures)
    assert rig.kills == []


def test_a_sidecar_does_not_read_its_own_counter_at_a_path_that_another_emitter_saved(rig):
    rig.start_raylet()
    with rig.emitting():
        rig.end_raylet()
    rig.kernel.mounted.rename(rig.kernel.mounted.with_name("other"))
    rig.count(9)
    with rig.emitting():
        loop.announce_stopped(rig.emitter, rig.lock)
    assert rig.kills == []


@pytest.mark.parametrize("state_dir", [None, "elsewhere"])
def test_folders_give_what_the_backend_got_but_only_by_name(rig, tmp_path, state_dir):
    rig.settings = replace(rig.settings, state_dir=state_dir and tmp_path / state_dir)
    rig.start_raylet()
    with rig.emitting():
        rig.count(6)
        rig.after(61)

    sent = [
        from_backend(
            each.time,
            each.body,
            as_fields({**each.resource, **each.attributes, "severity_number": each.severity}),
        )
        for each in rig.receiver.records
        if each.event in state.USAGE_EVENTS
    ]
    assert [e.event for e in sent] == [Event.HEARTBEAT, Event.KERNEL_OOM_KILL, Event.HEARTBEAT]
    assert rig.read() == sent
    assert rig.read(Query().where(Attr.EVENT, Event.KERNEL_OOM_KILL)) == [sent[1]]
    assert rig.read(Query().where(Attr.SOURCE, Source.EMITTER)) == []
    assert not any(entry.event for entry in rig.read(Query()))


def test_following_folders_gives_each_saved_record_once(rig):
    rig.start_raylet()
    with rig.emitting(), closing(Folders([rig.settings]).follow([BY_NAME])) as groups:
        assert [entry.event for entry in next(groups)] == [Event.HEARTBEAT]
        rig.count(5)
        rig.after(2)
        assert [entry.event for entry in next(groups)] == [Event.KERNEL_OOM_KILL]


def test_the_file_is_bounded_and_keeps_the_tightest_of_the_old_heartbeats(rig):
    rig.start_raylet()
    with rig.emitting():
        for minute in range(1, 201):
            rig.count(4 + minute, used=GIB if minute == 3 else 950 * MIB)
            rig.after(61)

    beats = rig.read(Query().where(Attr.EVENT, Event.HEARTBEAT))
    sent = [record.time for record in rig.received(Event.HEARTBEAT)]
    assert len(beats) == 120
    assert [beat.time for beat in beats[-60:]] == sent[-60:]
    assert sent[3] in [beat.time for beat in beats]
    assert len(rig.read()) == 220
    assert (rig.lock.folder / "usage.json").stat().st_size < 80_000


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_still_takes_the_latest_records(rig, monkeypatch):
    rig.start_raylet()
    with rig.emitting():
        monkeypatch.setattr(Path, "write_text", _unless_state)
        for minute in range(1, 31):
            rig.count(4 + minute)
            rig.after(61)
    with rig.emitting():
        pass

    assert rig.kills == [1] * 30
    assert rig.read()[-1].time == rig.received(Event.HEARTBEAT)[-1].time
    assert (rig.lock.folder / "usage.json").stat().st_size <= 4096


def _unless_state(path, text):
    return no_space() if state.DEFAULT_NAME in path.parts else path.write_bytes(text.encode())


def test_a_file_that_cannot_be_written_at_all_repeats_no_kill(rig, monkeypatch):
    rig.start_raylet()
    with rig.emitting(), monkeypatch.context() as patch:
        rig.count(5)
        patch.setattr(Path, "write_text", no_space)
        patch.setattr(Path, "open", no_space)
        rig.after(2)
    with rig.emitting():
        pass
    assert rig.kills == [1]


def test_a_damaged_or_newer_file_is_passed_over(rig):
    rig.start_raylet()
    with rig.emitting():
        pass
    path = rig.lock.folder / "usage.json"
    good = json.loads(path.read_text())
    changes = itertools.product(good, (2, "x", [[1]], [[None] * 5]))
    for text in (
        "",
        "[]",
        '{"version": 1, "rec',
        *(json.dumps({**good, k: v}) for k, v in changes),
    ):
        path.write_text(text)
        assert rig.read() == [], text
    with rig.emitting():
        pass
    assert len(rig.read()) == 1
