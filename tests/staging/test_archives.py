"""Archives that are hostile, damaged or too large."""

import gzip
import os
import shutil
import signal
import stat
import subprocess
import tarfile
import zipfile

import pytest

from raylog_otel.staging import archives, scratch
from tests.support import packing
from tests.support.commands import COMMAND
from tests.support.scenes import traceback
from tests.support.waiting import until

LOG = "logs/job-driver-a.log"


@pytest.fixture
def outside(tmp_path):
    """A folder that no archive may read or change."""
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "job-driver-x.log").write_text("line of another\n")
    before = packing.snapshot(folder)
    yield folder
    assert packing.snapshot(folder) == before


def tar_of(path, *entries):
    with tarfile.open(path, "w:gz") as packed:
        packing.add(packed, LOG, b"line 1\n")
        for name, fields in entries:
            packing.add(packed, name, **fields)
    return path


def test_no_entry_of_a_tar_reads_or_writes_outside(read, outside, tmp_path):
    secret, up = f"{outside}/job-driver-x.log", "../" * 12
    written = {"data": b"overwritten\n"}
    archive = tar_of(
        tmp_path / "a.tgz",
        (f"{outside}/notes.txt", written),
        (up + secret, written),
        ("logs/job-driver-b.log", {"type": tarfile.SYMTYPE, "linkname": secret}),
        ("logs/job-driver-b.log", written),
        ("logs/serve", {"type": tarfile.SYMTYPE, "linkname": up + str(outside)}),
        ("logs/serve/job-driver-x.log", written),
        ("logs/job-driver-c.log", {"type": tarfile.LNKTYPE, "linkname": secret}),
        ("logs/job-driver-d.log", {"type": tarfile.LNKTYPE, "linkname": up + secret}),
        ("logs/zero.log", {"type": tarfile.CHRTYPE, "devmajor": 1, "devminor": 5}),
        ("logs/pipe.log", {"type": tarfile.FIFOTYPE}),
        (f"{LOG}/below.log", written),
        ("x" * 300, written),
        ("deep/" * 2000 + "a.log", written),
    )

    result = read(archive)

    assert (result.code, result.bodies) == (0, ["line 1"])
    for named in "a.tgz/../", "job-driver-b.log", "and 1 more: a link", "pipe.log", "below.log":
        assert named in result.err


def test_no_entry_of_a_zip_reads_or_writes_outside(read, outside, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed:
        packed.writestr(LOG, "line 1\n")
        packed.writestr("..\\" * 12 + f"{outside}/job-driver-x.log", "overwritten\n")
        link = zipfile.ZipInfo("logs/job-driver-b.log")
        link.external_attr = stat.S_IFLNK << 16
        packed.writestr(link, f"{outside}/job-driver-x.log")

    result = read(tmp_path / "a.zip")

    assert result.bodies == ["line 1"]
    assert "job-driver-b.log: a link that leads outside the archive" in result.err


def test_a_job_id_in_a_log_is_no_path_out_of_the_archive(scene, cli, tmp_path):
    (tmp_path / "other.log").write_text(traceback("KeyError: 'of another'") + "\n")
    name = f"x{'/..' * 20}{tmp_path}/other"
    scene.head.write(0, "job-driver-x/any.log", "")
    scene.head.event(1, "JOBS", f"Started a ray job {name}.", submission_id=name)
    scene.head.event(
        2, "JOBS", f"Completed a ray job {name} with a status FAILED.", submission_id=name
    )

    result = cli("logs", "--json", "--session-dir", packing.tar(scene.head.folder, tmp_path / "a"))

    assert "ray.job_failed" in result.out and "of another" not in result.out


def test_rays_own_links_and_odd_headers_cost_no_word(read, tmp_path):
    archive = tar_of(
        tmp_path / "a.tgz",
        ("session_latest", {"type": tarfile.SYMTYPE, "linkname": "/tmp/ray/session_1"}),
        ("logs/tpu_logs/tpu.INFO", {"type": tarfile.SYMTYPE, "linkname": "tpu.log.INFO.1"}),
        ("runtime_resources/bin/python", {"type": tarfile.SYMTYPE, "linkname": "/bin/python"}),
        ("logs/gcs_server.out", {"data": b"line 2\n", "mode": 0, "uid": 12345, "mtime": 10**30}),
    )
    result = read(archive)
    assert (sorted(result.bodies), result.err) == (["line 1", "line 2"], "")


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def with_zip_field(data, offset, value):
    at = data.index(b"PK\x01\x02") + offset
    return data[:at] + bytes([value]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("kind", "spoil", "message"),
    [
        ("tgz", lambda data: b"", "it is empty; copy"),
        ("tgz", lambda data: data[: len(data) // 2], "it is cut short; copy"),
        ("tgz", lambda data: data[:-3], "it is cut short"),
        ("tgz", lambda data: flipped(data, len(data) - 6), "it is damaged; copy"),
        ("tgz", lambda data: data * 2, "it is damaged"),
        ("tgz", lambda data: gzip.compress(b"a log\n" * 999), "it is not a .tar.gz, .tar or .zip"),
        ("tgz", lambda data: b"<html>Sign in</html>", "it is not a .tar.gz, .tar or .zip"),
        ("tar", lambda data: data[:1024], "it is cut short"),
        ("tar", lambda data: flipped(data, data.rindex(b"ustar")), "it is damaged"),
        ("zip", lambda data: data[:-30], "it is cut short"),
        ("zip", lambda data: flipped(data, data.index(b"PK\x01\x02") - 5), "it is damaged"),
        ("zip", lambda data: flipped(data, len(data) - 3), "it is damaged"),
        ("zip", lambda data: with_zip_field(data, 8, 1), "it is encrypted; unpack it yourself"),
        ("zip", lambda data: with_zip_field(data, 10, 9), "zip compression; unpack it yourself"),
    ],
)
def test_a_spoilt_archive_is_refused_with_cause_and_fix(kind, spoil, message, cluster, read):
    path = cluster.with_suffix(f".{kind}")
    if kind == "zip":
        packing.zip_in_zone(cluster, path)
    else:
        packing.tar(cluster, path, "w:gz" if kind == "tgz" else "w", format=tarfile.GNU_FORMAT)
    path.write_bytes(spoil(path.read_bytes()))

    result = read(path)

    assert (result.code, result.out) == (2, "")
    assert str(path) in result.err and message in result.err


def test_one_nodes_spoilt_archive_is_named_and_the_rest_is_read(cluster, scene, cli, tmp_path):
    dump = packing.cluster_dump(tmp_path / "dump.tar.gz", local_node=scene.head.folder)
    with tarfile.open(tmp_path / "outer.tar", "w") as packed:
        packed.add(dump, "good.tar.gz")
        packing.add(packed, "bad.tar.gz", dump.read_bytes()[:200])

    answer = cli("jobs", "--json", "--session-dir", tmp_path / "outer.tar").json

    assert [job["submission_id"] for job in answer["jobs"]] == ["a"]
    assert answer["missing"] == [
        f"did not read {tmp_path}/outer.tar/bad.tar.gz: it is cut short; copy or pack it again"
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"size": 2**40}, "over 4 GiB would be unpacked in all; unpack it yourself"),
        ({"size": 2**31, "type": tarfile.GNUTYPE_LONGNAME}, "damaged"),
        ({"size": -512}, "damaged"),
    ],
)
def test_a_stated_size_is_refused_before_its_bytes_are_read(fields, message, read, tmp_path):
    info = tarfile.TarInfo(LOG)
    for field, value in fields.items():
        setattr(info, field, value)
    headers = tarfile.TarInfo("first").tobuf() + info.tobuf(tarfile.GNU_FORMAT)
    (tmp_path / "a.tgz").write_bytes(gzip.compress(headers + bytes(4096)))

    result = read(tmp_path / "a.tgz")

    assert result.code == 2 and message in result.err


@pytest.mark.parametrize("pack", [packing.tar, packing.zip_in_zone])
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MOST_ENTRIES", 4, "over 4 entries"), ("MOST_BYTES", 400, "GiB would be unpacked")],
)
def test_a_limit_refuses_the_whole_archive(pack, limit, value, message, cluster, read, monkeypatch):
    monkeypatch.setattr(scratch, limit, value)
    result = read(pack(cluster, cluster.with_name("packed")))
    assert (result.code, result.out) == (2, "") and message in result.err


def test_half_of_the_free_space_is_left_alone(cluster, read, monkeypatch):
    usage = shutil.disk_usage(cluster)._replace(free=4096)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "set TMPDIR to a larger disk" in read(packing.tar(cluster, cluster.with_name("a"))).err


def test_archives_may_be_nested_four_deep(read, tmp_path):
    archive, results = tar_of(tmp_path / "1.tgz"), []
    for depth in 2, 3, 4, 5:
        with tarfile.open(tmp_path / f"{depth}.tgz", "w:gz") as packed:
            packed.add(archive, archive.name)
        archive = tmp_path / f"{depth}.tgz"
        results.append(read(archive))
    assert [each.code for each in results] == [0, 0, 0, 2]
    assert "5.tgz: archives are nested over 4 deep" in results[-1].err


def test_a_gzipped_log_past_its_limit_is_refused(cluster, scene, read, monkeypatch):
    monkeypatch.setattr(archives, "MOST_GZIPPED_BYTES", 1000)
    (scene.head.folder / f"{LOG}.1.gz").write_bytes(gzip.compress(b"line 0\n" * 200))
    result = read(cluster)
    assert result.code == 2 and "a.log.1.gz: it holds over" in result.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_the_unpacked_files_are_private_and_go_with_a_signal(number, cluster, temp):
    archive = packing.tar(cluster, cluster.with_name("a.tgz"))
    words = [*COMMAND, "logs", "--follow", "--session-dir", archive]
    with subprocess.Popen(words, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as child:
        try:
            until(lambda: any(files for _, _, files in os.walk(temp)))
            (folder,) = temp.glob("raylog-otel-unpacked-*")
            assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        finally:
            child.send_signal(number)
    assert child.returncode == 128 + number
