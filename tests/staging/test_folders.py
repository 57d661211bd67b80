"""What is found in a folder, and what is said of the rest."""

import gzip
import os
import shutil

import pytest

from raylog_otel.node import processes
from raylog_otel.staging import search
from tests.support import packing
from tests.support.pretend_ray import start_raylet
from tests.support.scenes import HEAD_ID, Node

BOTH = ["line 1", "line 2"]
EARLIER = "session_2025-01-02_03-04-05_000006_7"


@pytest.fixture
def root(cluster, scene):
    """The head's /tmp/ray, with an earlier session."""
    root = scene.head.folder.parent
    Node(root, "cc" * 28, scene.began, EARLIER).write(0, "job-driver-c.log", "line 0")
    (root / "session_latest").symlink_to(scene.head.folder)
    return root


def test_every_session_of_a_copy_is_read_once(root, scene, read):
    (root / "prom_metrics_service_discovery.json").symlink_to("/on/another/machine")
    (scene.head.folder / "logs" / "tpu_logs").symlink_to("/on/another/machine")
    for given in root, packing.tar(root, root.with_name("a.tgz")):
        result = read(given)
        assert (result.bodies, result.err) == (["line 0", "line 1"], "")
    assert read(root / "session_latest").bodies == ["line 1"]


def test_session_latest_is_its_session_even_if_no_log_names_the_node(root, scene, read):
    (scene.head.folder / "logs" / "raylet.out").unlink()
    (root / "session_latest").unlink()
    shutil.copytree(scene.head.folder, root / "session_latest")
    for given in root, packing.tar(root, root.with_name("a.tgz")):
        assert read(given).bodies == ["line 0", "line 1"]


def test_a_copys_link_does_not_lead_to_this_machines_session(root, scene, read):
    (root / "session_latest").unlink()
    (root / "session_latest").symlink_to(scene.worker.folder)
    assert read(root).bodies == ["line 0", "line 1"]


def test_rays_own_folder_means_its_latest_session_and_names_the_rest(root, read, monkeypatch):
    root = root.rename(root.with_name("ray"))
    monkeypatch.setenv("RAY_TMPDIR", str(root.parent))
    result = read(root)
    assert result.bodies == ["line 1"]
    assert f"did not read {root / EARLIER}: " in result.err
    assert read().err == ""


def test_a_running_node_is_read_in_place_and_its_gzipped_logs_are_named(root, scene, read):
    (scene.head.folder / "logs/job-driver-a.log.1.gz").write_bytes(gzip.compress(b"line 0\n"))
    with start_raylet(scene.head.folder, HEAD_ID) as raylet:
        try:
            result = read(root)
        finally:
            raylet.kill()
    assert result.bodies == ["line 1"]
    assert "job-driver-a.log.1.gz: gzipped" in result.err and EARLIER in result.err


def test_processes_are_listed_once_however_many_copies_there_are(cluster, read, monkeypatch):
    listings = []
    monkeypatch.setattr(processes, "pids", lambda: listings.append(1) or [])
    assert (read(cluster).bodies, len(listings)) == (BOTH, 1)


def test_of_two_copies_of_a_node_the_later_is_read(cluster, scene, read):
    early = shutil.copytree(scene.head.folder, cluster / "early")
    scene.head.write(3, "job-driver-a.log", "line 3")
    assert sorted(read(cluster).bodies) == [*BOTH, "line 3"]
    assert f"passed over {early}: all of it is in another copy" in read(cluster).err

    (early / "logs" / "gone.log").write_text("line\n")
    assert f"did not read {early}: another copy" in read(cluster).err


def test_links_to_nodes_are_followed_once_even_in_a_circle(cluster, scene, read, tmp_path):
    links = tmp_path / "links"
    links.mkdir()
    for name, target in ("a", cluster), ("b", scene.head.folder), ("c", links), ("d", "gone"):
        (links / name).symlink_to(target)
    result = read(links)
    assert result.bodies == BOTH
    assert f"did not read {links / 'd'}: a link that leads nowhere" in result.err


def test_what_is_not_read_is_named_in_a_few_lines(cluster, scene, cli):
    for number in range(500):
        (cluster / f"worker-{number:08}-1.out").touch()
    (cluster / "node-3.tar.zst").touch()
    (cluster / "README.txt").touch()
    logs = scene.head.folder / "logs"
    (logs / os.fsdecode(b"\xff.log.1.gz")).write_bytes(gzip.compress(b"line 0\n" * 99)[:-9])
    (logs / "job-driver-a.log.gz").write_bytes(gzip.compress(b"another line\n"))
    (logs / "trace.json.gz").touch()
    os.mkfifo(logs / "pipe.log")
    (logs / "elsewhere.log").symlink_to(cluster / "README.txt")

    result = cli("jobs", "--json", "--session-dir", cluster)

    expected = [
        "node-3.tar.zst: not a .tar.gz",
        "worker-00000002-1.out and 497 more: not in a folder with one node's logs",
        "trace.json.gz: compressed, and not a gzipped log",
        "elsewhere.log: a link",
        "pipe.log: neither a file",
        "job-driver-a.log.gz: another file has its name",
        ".log.1.gz: it is cut short",
    ]
    missing = result.json["missing"]
    assert len(result.json["jobs"]) == 2
    assert result.err.splitlines() == [f"raylog-otel: {line}" for line in missing]
    assert len(missing) == len(expected)
    assert [words for words in expected if words not in result.err] == []


def test_a_log_kept_beside_its_gzipped_copy_is_read_once(cluster, scene, read):
    (scene.head.folder / "logs/job-driver-a.log.GZ").write_bytes(gzip.compress(b"line 1\n"))
    assert (read(cluster).bodies, read(cluster).err) == (BOTH, "")


@pytest.mark.parametrize("lost", ["the header's", "the file's", "both"])
def test_a_gzipped_rotation_is_dated_by_the_time_that_was_kept(lost, cluster, scene, read):
    scene.head.write(0, "job-driver-a.log.1", "line 0")
    scene.head.write(0 if lost == "both" else 50, "job-driver-a.log", "no line")
    expected = read(cluster).records
    zipped = packing.gzip_in_place(scene.head.folder / "logs/job-driver-a.log.1")
    if lost != "the file's":
        zipped.write_bytes(gzip.compress(b"line 0\n"))
    os.utime(zipped, (scene.began,) * 2 if lost == "the header's" else None)
    assert read(cluster).records == expected


def test_a_tpu_folder_goes_with_the_one_session_beside_it(cluster, scene, read):
    for folder in scene.worker.folder.parent, cluster:
        (folder / "tpu_logs").mkdir()
        (folder / "tpu_logs" / "tpu.log").write_text("line of libtpu\n")
    result = read(cluster)
    (record,) = (each for each in result.records if each["attributes"]["log_source"] == "tpu")
    assert record["attributes"]["node_id"] == scene.worker.id
    assert f"did not read {cluster}/tpu_logs: it is not clear whose" in result.err


def test_a_tpu_flag_goes_with_one_session(cluster, scene, cli, tmp_path):
    (tmp_path / "tpu").mkdir()
    (tmp_path / "tpu" / "tpu.log").write_text("line of libtpu\n")
    words = "logs", "--json", "--source", "tpu", "--tpu-log-dir", tmp_path / "tpu", "--session-dir"
    assert "--tpu-log-dir is for one node" in cli(*words, cluster).err
    archive = packing.tar(scene.worker.folder, tmp_path / "worker.tgz")
    assert cli(*words, archive).bodies == ["line of libtpu"]


@pytest.mark.parametrize(("limit", "value"), [("MOST_DEPTH", 1), ("MOST_FOLDERS", 3)])
def test_the_search_says_where_it_ended(limit, value, cluster, read, monkeypatch):
    monkeypatch.setattr(search, limit, value)
    assert "name a folder nearer to the logs" in read(cluster).err


def test_the_search_passes_over_what_it_has_unpacked(cluster, read, monkeypatch, tmp_path):
    (tmp_path / "given" / "tmp").mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "given" / "tmp"))
    packing.tar(cluster, tmp_path / "given" / "a.tgz")
    result = read(tmp_path / "given")
    assert (result.bodies, result.err) == (BOTH, "")


def test_another_programs_logs_are_not_taken_for_rays(read, tmp_path):
    (tmp_path / "app" / "logs").mkdir(parents=True)
    (tmp_path / "app" / "logs" / "web.log").write_text("line 1\n")
    assert "found no Ray logs" in read(tmp_path).err and "web.log" in read(tmp_path).err
    assert read(tmp_path / "app").bodies == ["line 1"]
