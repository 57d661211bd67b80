"""Unpacks tar, zip and gzip files that nobody vouches for.

Only folders and regular files are ever made, under names without `..`. So no entry can lead outside
the target, whatever came before it. Owners and permissions are not kept.
"""

import errno
import gzip
import io
import os
import posixpath
import shutil
import stat
import struct
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from raylog_otel.knowledge import layouts
from raylog_otel.records import SECOND
from raylog_otel.staging.scratch import GIB, UNPACK_IT, Scratch, TooLarge
from raylog_otel.staging.unread import Unread, Unusable

MOST_GZIPPED_BYTES = GIB  # Of one log. Ray rotates at half of that.
_MOST_NAME_PARTS = 64
_BLOCK = 1024 * 1024
_MOST_HEADER_BYTES = 256 * _BLOCK  # Of a tar in all, since tarfile keeps them in memory.
_GZIP_MAGIC, _ZIP_MAGIC = b"\x1f\x8b", b"PK"
_ZIP_ENCRYPTED = 1
_NTFS_EPOCH_S = 11_644_473_600  # From 1601 to 1970.
_BAD_NAME = (errno.ENAMETOOLONG, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EILSEQ)
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, struct.error)
_DAMAGED = "it is damaged; copy or pack it again"
_CUT_SHORT = "it is cut short; copy or pack it again"


class _Member(NamedTuple):
    """An entry that is not a folder. It has `content`, or a `link`, or is a device or a pipe."""

    name: str
    content: Callable[[], IO[bytes]] | None = None
    mtime_ns: int = 0
    has_zone: bool = True
    link: str = ""
    is_hard_link: bool = False


def unpack(archive: Path, target: Path, scratch: Scratch, unread: Unread, shown: Path) -> bool:
    """Returns whether the files' times are exact, and not a zip's local ones. Raises Unusable."""
    has_zone = True
    with _explained(), archive.open("rb") as file:
        magic = file.peek(2)[:2]
        if not magic:
            raise Unusable("it is empty; copy or pack it again")
        is_zip = magic == _ZIP_MAGIC and file.peek(3)[2:3] < b" "  # A tar begins with a name.
        read = _zip_members if is_zip else _tar_members
        stream = gzip.GzipFile(fileobj=file) if magic == _GZIP_MAGIC else file
        with closing(read(stream, scratch)) as members:
            for member in members:
                has_zone &= member.has_zone
                if reason := _place(member, target, scratch):
                    unread.skip(shown / member.name.lstrip("/"), reason)
    return has_zone


def gunzip(source: Path, target: Path, scratch: Scratch) -> None:
    """Gives `target` the time of the log's last line, as far as that is known. Raises Unusable."""
    with _explained(), gzip.GzipFile(source) as file, target.open("wb") as out:
        while block := file.read(_BLOCK):
            if out.tell() + len(block) > MOST_GZIPPED_BYTES:
                raise TooLarge(
                    f"it holds over {MOST_GZIPPED_BYTES / GIB:g} GiB; gunzip it yourself"
                )
            scratch.allow_unpacking(len(block))
            out.write(block)
        stated_s = file.mtime
    # `gzip` keeps the log's time in both places, but a copy or another tool may lose either.
    mtime_ns = source.stat().st_mtime_ns
    if stated_s and stated_s < mtime_ns // SECOND:
        mtime_ns = stated_s * SECOND
    os.utime(target, ns=(mtime_ns, mtime_ns))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise Unusable(_CUT_SHORT) from None
    except NotImplementedError:
        raise Unusable(f"it uses a rare kind of zip compression; {UNPACK_IT}") from None
    except (*_DAMAGE, ValueError, OverflowError, RecursionError):
        raise Unusable(_DAMAGED) from None
    except OSError as error:
        if error.errno == errno.EINVAL:  # zipfile seeks to whatever offset the file states.
            raise Unusable(_DAMAGED) from None
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise TooLarge("there is no room to unpack it; set TMPDIR to a larger disk") from None
        raise


def _place(member: _Member, target: Path, scratch: Scratch) -> str:
    """Returns why the member is left out, if that is worth saying."""
    parts = _parts(member.name)
    if parts is None:
        return "the name leads outside the archive, or is too deep"
    if any(layouts.MAC_METADATA.fullmatch(each) or layouts.BULK.fullmatch(each) for each in parts):
        return ""
    path = target.joinpath(*parts)
    try:
        content = member.content or _linked_content(member, target, scratch)
        if not content:
            return _why_not_a_file(member)
        path.parent.mkdir(parents=True, exist_ok=True)
        with content() as source:
            path.unlink(missing_ok=True)  # As in tar, the last entry of a name counts.
            with path.open("xb") as out:
                shutil.copyfileobj(source, out, _BLOCK)
    except OSError as error:
        if error.errno not in _BAD_NAME:
            raise
        return "the name is too long, or that of both a file and a folder"
    with suppress(OverflowError):
        os.utime(path, ns=(member.mtime_ns, member.mtime_ns))
    return ""


def _parts(name: str) -> list[str] | None:
    """A leading slash is dropped, as tar does."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    return None if ".." in parts or "\0" in name or len(parts) > _MOST_NAME_PARTS else parts


def _linked_content(
    member: _Member, target: Path, scratch: Scratch
) -> Callable[[], IO[bytes]] | None:
    """`tar -h` stores a session as hard links, if it has met the files in session_latest."""
    parts = _parts(member.link) if member.is_hard_link else None
    if not (parts and (path := target.joinpath(*parts)).is_file()):
        return None
    scratch.allow_unpacking(path.stat().st_size)
    return lambda: path.open("rb")


def _why_not_a_file(member: _Member) -> str:
    if not member.link:
        return "not a regular file"
    folder, name = posixpath.split(member.name.lstrip("/"))
    leads_to = posixpath.normpath(posixpath.join(folder, member.link))
    is_inside = not (member.is_hard_link or leads_to.startswith(("/", "..")))
    if is_inside or layouts.RAYS_LINK.fullmatch(name):
        return ""
    return "a link that leads outside the archive; pack with `tar -h` to include what it leads to"


class _TarHeaders(io.RawIOBase):
    """Checks for tarfile, which reads a header of any size and takes a bad one for the end."""

    def __init__(self, stream: io.BufferedIOBase, scratch: Scratch) -> None:
        self._stream, self._scratch, self._last = stream, scratch, b""
        self._counted = self._header_bytes = 0

    def read(self, size: int = -1, /) -> bytes:
        self._header_bytes += size
        if not 0 <= size <= _BLOCK or self._header_bytes > _MOST_HEADER_BYTES:
            raise tarfile.HeaderError
        self._last = self._stream.read(size)
        if len(self._last) < size and self.tell() >= tarfile.BLOCKSIZE:
            raise EOFError
        return self._last

    def seek(self, offset: int, whence: int = 0, /) -> int:
        """This skips an entry's data, so its size is refused before any of it is unzipped."""
        if offset < self.tell():
            raise tarfile.HeaderError
        self._count_to(offset)
        return self._stream.seek(offset)

    def tell(self) -> int:
        return self._stream.tell()

    def check_end(self) -> None:
        """Only zeros may follow the last entry. Reading them has gzip check its checksum."""
        block = self._last
        while block:
            if block.count(0) < len(block):
                raise tarfile.HeaderError
            block = self._stream.read(_BLOCK)
            self._count_to(self.tell())

    def _count_to(self, offset: int) -> None:
        self._scratch.allow_unpacking(offset - self._counted)
        self._counted = offset


def _tar_members(stream: io.BufferedIOBase, scratch: Scratch) -> Generator[_Member, None, None]:
    """A first pass checks all headers, since refusing is quicker with no files to make."""
    headers = _TarHeaders(stream, scratch)
    try:
        tar = tarfile.TarFile(fileobj=headers)
    except tarfile.ReadError:
        raise Unusable(
            "it is not a .tar.gz, .tar or .zip; name one, or a folder that holds the logs"
        ) from None
    for info in tar:
        scratch.allow_unpacking(max(info.size, 0) if info.issparse() else 0, entries=1)
    headers.check_end()

    tar.fileobj = stream
    for info in tar:
        mtime_ns = round(info.mtime * 1e6) * 1000
        if info.isreg():
            content = cast(Callable[[], IO[bytes]], partial(tar.extractfile, info))
            yield _Member(info.name, content, mtime_ns)
        elif not info.isdir():
            yield _Member(info.name, None, mtime_ns, link=info.linkname, is_hard_link=info.islnk())


def _zip_members(stream: io.BufferedIOBase, scratch: Scratch) -> Generator[_Member, None, None]:
    if not zipfile.is_zipfile(stream):
        raise EOFError  # Its list of entries comes last.
    with zipfile.ZipFile(stream) as archive:
        infos = archive.infolist()
        if any(info.flag_bits & _ZIP_ENCRYPTED for info in infos):
            raise Unusable(f"it is encrypted; {UNPACK_IT}")
        # zipfile gives no more than an entry's stated size, but bounds its memory only for these.
        if any(i.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for i in infos):
            raise NotImplementedError
        scratch.allow_unpacking(sum(info.file_size for info in infos), entries=len(infos))
        for info in infos:
            name = info.filename.replace("\\", "/")  # Windows PowerShell 5 writes those.
            if stat.S_ISLNK(info.external_attr >> 16):
                with archive.open(info) as link:
                    yield _Member(name, link=os.fsdecode(link.read(4096)))
            elif not name.endswith("/"):
                exact_ns = _exact_time(info.extra)
                mtime_ns = exact_ns or int(time.mktime((*info.date_time, 0, 0, -1))) * SECOND
                yield _Member(name, partial(archive.open, info), mtime_ns, has_zone=bool(exact_ns))


def _exact_time(extra: bytes) -> int:
    """From the extra field that Info-ZIP, macOS or 7-Zip adds to the local time, or else 0."""
    with suppress(struct.error):
        while extra:
            kind, size = struct.unpack_from("<HH", extra)
            field, extra = extra[4 : 4 + size], extra[4 + size :]
            if kind == 0x5455 and field and field[0] & 1:
                return int(struct.unpack_from("<I", field, 1)[0]) * SECOND
            if kind == 0x5855:
                return int(struct.unpack_from("<I", field, 4)[0]) * SECOND
            if kind == 0x000A:
                return max(
                    int(struct.unpack_from("<Q", field, 8)[0]) * 100 - _NTFS_EPOCH_S * SECOND, 0
                )
    return 0
