"""Packs folders as people and their tools do."""

import gzip
import io
import os
import shutil
import struct
import tarfile
import zipfile
from datetime import datetime, timezone


def tar(folder, archive, mode="w:gz", **options):
    with tarfile.open(archive, mode, **options) as packed:
        packed.add(folder, arcname=".")
    return archive


def zip_in_zone(folder, archive, zone=timezone.utc, *, exact=False, separator="/"):
    """With `exact`, each entry also has Info-ZIP's field for the time in UTC."""
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for path in sorted(each for each in folder.rglob("*") if each.is_file()):
            mtime = int(path.stat().st_mtime)
            name = separator.join(path.relative_to(folder).parts)
            info = zipfile.ZipInfo(name, datetime.fromtimestamp(mtime, zone).timetuple()[:6])
            info.extra = struct.pack("<HHBI", 0x5455, 5, 1, mtime) * exact
            packed.writestr(info, path.read_bytes(), zipfile.ZIP_DEFLATED, 1)
    return archive


def cluster_dump(archive, **nodes):
    """As `ray cluster-dump` does: an archive for each node, with logs/ and meta/ at its top."""
    with tarfile.open(archive, "w:gz", compresslevel=1) as outer:
        for name, session_dir in nodes.items():
            packed = io.BytesIO()
            with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as inner:
                for path in (each for each in session_dir.glob("logs/**/*") if each.is_file()):
                    inner.add(path, arcname=path.relative_to(session_dir))
                add(inner, "debug_state.txt", b"NodeManager:\n")
                add(inner, "meta/process_info.txt", b"name: raylet\n")
            add(outer, f"{name}.tar.gz", packed.getvalue())
    return archive


def add(packed, name, data=b"", **fields):
    """One entry of a tar file, with any field of its header."""
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    packed.addfile(info, io.BytesIO(data))


def gzip_in_place(path):
    """As `gzip FILE` does."""
    zipped = path.with_name(path.name + ".gz")
    zipped.write_bytes(gzip.compress(path.read_bytes(), mtime=int(path.stat().st_mtime)))
    shutil.copystat(path, zipped)
    path.unlink()
    return zipped


def rotate(path):
    """Moves the first half of a log's lines to NAME.1."""
    lines, status = path.read_bytes().splitlines(keepends=True), path.stat()
    older = path.with_name(path.name + ".1")
    for part, text in (older, lines[: len(lines) // 2]), (path, lines[len(lines) // 2 :]):
        part.write_bytes(b"".join(text))
        os.utime(part, ns=(status.st_mtime_ns,) * 2)
    return older


def snapshot(folder):
    """Changes if anything in the folder is written, made, linked to or removed."""
    return {path: path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))}
