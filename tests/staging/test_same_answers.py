"""A real cluster's logs, packed each way, give what its clean folders give."""

import io
import json
import os
import re
import shutil
import tarfile
from contextlib import redirect_stdout
from datetime import timedelta, timezone

import pytest

from raylog_otel.cli import main
from raylog_otel.node.node_files import last_stamp, zone_of
from raylog_otel.records import SECOND
from tests.support import packing
from tests.support.stores import shipped_rows
from tests.support.truth import CORPUS

pytestmark = pytest.mark.xdist_group("packed")

NODES = ("head", "worker")
SESSION = "session_2026-12-25_10-33-49_576419_30"
# Of the capture, the files of the nodes and of three jobs.
KEPT = re.compile(
    r"raylet\.out|gcs_server\.out|event_(JOBS|RAYLET)\.log|runtime_env_agent(\.log|_port_.*)"
    r"|(job-driver|supervisor)-(hello|raises|oom)\.log|worker-.*-02000000-.*"
)
ROTATED = ("head/logs/job-driver-raises.log", "head/logs/raylet.out", "worker/logs/raylet.out")
APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        \n"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """Git keeps no times, so each file gets that of its last stamp, in a zip's steps of 2 s."""
    folder = tmp_path_factory.mktemp("clean")
    for node in NODES:
        source = CORPUS / "ray-2.61" / node
        zone = zone_of(source)
        end = last_stamp(source / "logs" / "raylet.out", zone)
        for path in (each for each in source.rglob("*") if KEPT.fullmatch(each.name)):
            copy = folder / node / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
            os.utime(copy, ((last_stamp(path, zone) or end) // (2 * SECOND) * 2 + 2,) * 2)
    for name in ROTATED:
        packing.rotate(folder / name)
    return folder


def answers(*paths):
    flags = [f"--session-dir={path}" for path in paths]
    printed = []
    for words in ["why", "oom"], ["jobs"], ["logs"]:
        with redirect_stdout(io.StringIO()) as out:
            assert main([*words, "--json", *flags]) == 0
        printed.append([json.loads(line) for line in out.getvalue().split("\n") if line])
    return printed


@pytest.fixture(scope="module")
def expected(clean):
    (why,), (jobs,), logs = found = answers(*(clean / node for node in NODES))
    assert (why["cause"], why["missing"]) == ("oom", []) and why["evidence"]
    assert len(jobs["jobs"]) > 3 and len(logs) > 500
    return found


def a_folder_from_macos(copy):
    for path in list(copy.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(APPLE_DOUBLE)
    (copy / "head/logs/.DS_Store").write_bytes(APPLE_DOUBLE)
    return copy


def a_tar_from_macos(copy):
    return packing.tar(a_folder_from_macos(copy), copy.with_name("LOGS.TGZ"), compresslevel=1)


def a_plain_tar_with_session_latest_followed(copy):
    """As from `tar -h`, which stores what it has met before as hard links."""
    with tarfile.open(copy.with_name("logs.tar"), "w") as packed:
        for node in NODES:
            packed.add(copy / node, f"/tmp/{node}/ray/session_latest")
            for info in [each for each in packed.getmembers() if f"/{node}/" in each.name]:
                if info.isreg():
                    name = info.name.replace("session_latest", SESSION)
                    fields = {"type": tarfile.LNKTYPE, "linkname": info.name, "mtime": info.mtime}
                    packing.add(packed, name, **fields)
    return copy.with_name("logs.tar")


def a_zip_from_windows_in_the_west(copy):
    zone = timezone(-timedelta(hours=8))
    return packing.zip_in_zone(copy, copy.with_name("logs.ZIP"), zone, separator="\\")


def a_zip_from_the_east(copy):
    return packing.zip_in_zone(copy, copy.with_name("a.zip"), timezone(timedelta(minutes=345)))


def a_zip_from_macos(copy):
    shutil.copytree(copy / "head", copy / "__MACOSX" / "head")
    return packing.zip_in_zone(
        copy, copy.with_name("a.zip"), timezone(timedelta(minutes=7)), exact=True
    )


def a_cluster_dump(copy):
    nodes = {"local_node": "head", "ray_head_10.0.0.1": "head", "ray_node_10.0.0.2": "worker"}
    return packing.cluster_dump(
        copy.with_name("collected_logs.tar.gz"),
        **{name: copy / node for name, node in nodes.items()},
    )


def renamed_logs(copy):
    (copy / "head" / "logs").rename(copy / "head logs (1)")
    (copy / "worker" / "logs").rename(copy / "worker" / "Logs")
    return copy


def copies_of_rays_folder(copy):
    for node in NODES:
        root = copy / "logs" / node / "tmp" / "ray"
        shutil.copytree(copy / node, root / "session_latest")
        (copy / node).rename(root / SESSION)
    shutil.rmtree(root / SESSION)  # Of the worker, only session_latest/ is left.
    return copy


def gzipped_rotations(copy):
    for name in ROTATED:
        packing.gzip_in_place(copy / f"{name}.1")
    return copy


def all_at_once(copy):
    renamed_logs(gzipped_rotations(copy))
    outer = copy.with_name("outer")
    outer.mkdir()
    a_zip_from_windows_in_the_west(copy).rename(outer / "ticket.zip")
    return packing.tar(outer, copy.with_name("outer.tar"), "w")


@pytest.mark.parametrize(
    "pack",
    [
        a_folder_from_macos,
        a_tar_from_macos,
        a_plain_tar_with_session_latest_followed,
        a_zip_from_windows_in_the_west,
        a_zip_from_the_east,
        a_zip_from_macos,
        a_cluster_dump,
        renamed_logs,
        copies_of_rays_folder,
        gzipped_rotations,
        all_at_once,
    ],
)
def test_the_read_commands_answer_alike_and_write_nothing(pack, clean, expected, tmp_path):
    given = pack(shutil.copytree(clean, tmp_path / "copy"))
    before = packing.snapshot(tmp_path)

    assert answers(f"{given}/") == expected
    assert packing.snapshot(tmp_path) == before


@pytest.fixture(scope="module")
def expected_rows(clean, tmp_path_factory):
    return shipped_rows([clean / node for node in NODES], tmp_path_factory.mktemp("state"))


@pytest.mark.parametrize("pack", [a_cluster_dump, gzipped_rotations, all_at_once])
def test_the_same_records_are_shipped_once(pack, clean, expected_rows, tmp_path):
    def in_order(rows):
        return sorted((time, body, sorted(fields.items())) for time, body, fields in rows)

    given = pack(shutil.copytree(clean, tmp_path / "copy"))

    assert in_order(shipped_rows([given] * 2, tmp_path / "state")) == in_order(expected_rows)


def test_times_that_were_lost_before_the_zipping_stay_lost(clean, tmp_path):
    copy = shutil.copytree(clean, tmp_path / "copy")
    copied_at = (clean / "head/logs/raylet.out").stat().st_mtime + 1234
    for path in copy.rglob("*"):
        os.utime(path, (copied_at,) * 2)
    zipped = packing.zip_in_zone(copy, tmp_path / "a.zip", timezone(timedelta(hours=-8)))

    assert answers(zipped) == answers(copy)
