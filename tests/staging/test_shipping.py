"""`run --once` on archives and on folders of many nodes."""

import gzip
import signal

import pytest

from raylog_otel.node.state import FolderLock, StateFolder
from tests.support import packing
from tests.support.commands import raylog_otel, running_emitter
from tests.support.receiver import Reply
from tests.support.waiting import until


@pytest.fixture
def once(receiver):
    """Returns the result, and the lines that this run sent."""

    def once(*flags):
        known = len(receiver.records)
        result = raylog_otel("run", "--once", "--session-dir", *flags, env=receiver.environ)
        return result, sorted(body for body in receiver.bodies()[known:] if body.startswith("line"))

    return once


def test_an_archive_is_sent_again_as_it_says_unless_it_has_a_state_folder(once, cluster, scene):
    archive, state = cluster.with_name("a.tgz"), cluster.with_name("state")
    result, lines = once(packing.tar(cluster, archive))
    assert (result.returncode, lines) == (0, ["line 1", "line 2"])
    assert "another run sends the same again; give a --state-dir" in result.stderr

    result, lines = once(archive, "--state-dir", state)
    assert (result.stdout, result.stderr) == ("sent 9 records from 5 files\n", "")
    scene.worker.write(3, "job-driver-b.log", "line 3")
    scene.worker.write(4, "a-new-first-file.log", "line 4")
    assert once(packing.tar(cluster, archive), "--state-dir", state)[1] == ["line 3", "line 4"]


def test_a_folder_keeps_its_offsets_when_its_logs_are_gzipped(once, cluster, scene):
    assert once(scene.head.folder, "--session-dir", scene.worker.folder)[1] == ["line 1", "line 2"]
    log = scene.head.folder / "logs" / "job-driver-a.log"
    scene.head.write(3, log.name, "line 3")
    packing.gzip_in_place(log.rename(f"{log}.1"))
    scene.head.write(4, log.name, "line 4")

    assert once(cluster)[1] == ["line 3", "line 4"]
    result, lines = once(cluster)
    assert (result.returncode, lines) == (0, []) and "nothing is new" in result.stderr


def test_what_a_nodes_emitter_had_sent_is_not_sent_from_its_archive(once, cluster, scene):
    once(cluster)
    scene.head.write(3, "job-driver-a.log", "line 3")
    assert once(packing.tar(cluster, cluster.with_name("a.tgz")))[1] == ["line 3"]


def test_nothing_is_written_beside_renamed_logs_and_a_damaged_log_fails_the_run(
    once, cluster, scene
):
    logs = (scene.head.folder / "logs").rename(scene.head.folder / "head-logs")
    (logs / "raylet.out.1.gz").write_bytes(gzip.compress(b"line 0\n")[:-4])
    before = packing.snapshot(cluster)

    result, lines = once(scene.head.folder)

    assert (result.returncode, lines, packing.snapshot(cluster)) == (1, ["line 1"], before)
    assert f"did not read {logs}/raylet.out.1.gz: it is cut short" in result.stderr


def test_a_folder_that_another_emitter_ships_holds_up_no_other(once, cluster, scene):
    lock = FolderLock(StateFolder(scene.head.folder).offsets)
    lock.folder.mkdir(parents=True)
    lock.take()
    result, lines = once(cluster)
    lock.release()
    assert (result.returncode, lines) == (1, ["line 2"])
    assert f"another emitter is shipping {scene.head.folder}" in result.stderr


def test_one_nodes_id_is_not_given_to_many(once, cluster):
    result, lines = once(cluster, "--node-id", "mine")
    assert (result.returncode, lines) == (2, []) and "--node-id is for one node" in result.stderr


def test_a_stopped_run_counts_the_folders_left_and_cleans_up(receiver, cluster):
    receiver.script(*[Reply(503)] * 50)
    archive = packing.tar(cluster, cluster.with_name("a.tgz"))
    with running_emitter("--once", "--session-dir", archive, env=receiver.environ) as emitter:
        until(lambda: receiver.requests)
        assert emitter.stop(signal.SIGTERM) == 1
        assert "bytes and 1 more folder are unsent (interrupted)" in emitter.output
