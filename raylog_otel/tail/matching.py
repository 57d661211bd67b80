"""Works out which file on disk is which known file of a log. It changes nothing."""

import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from raylog_otel.tail import disk, files
from raylog_otel.tail.files import File, Log
from raylog_otel.tail.reading import Descriptors


class Place(NamedTuple):
    """A path at which a log may have a file. `age` and `home` are as in File."""

    path: str
    age: int
    home: int


@dataclass(slots=True)
class Match:
    """How a log's known files compare with those on disk, each of which has a File of its own."""

    same: dict[File, File] = field(default_factory=dict)  # Known files, and each as it is now.
    copied: dict[File, File] = field(default_factory=dict)  # Those that live on in a copy.
    missing: list[File] = field(default_factory=list)
    new: list[File] = field(default_factory=list)  # Oldest first.
    unreadable: dict[str, str] = field(default_factory=dict)

    @property
    def findings(self) -> set[object]:
        """What a rotation in progress could have got wrong, in a form that can be compared."""
        return {*self.missing, *self.copied, *((file.path, file.inode) for file in self.new)}


def match(log: Log, places: Iterable[Place], descriptors: Descriptors) -> Match:
    """Raises OSError if a known file cannot be read, or changes meanwhile."""
    on_disk = _stat_files(log, places)
    try:
        return _match(log, dict(on_disk), descriptors)
    finally:
        for seen in on_disk.values():
            descriptors.close(seen)


def is_at(file: File, place: Place, descriptors: Descriptors) -> bool:
    """Whether a path leads to this very file, and not to a new one that has its inode."""
    try:
        if seen := _stat_files(file.log, [place]).get(file.inode):
            try:
                return _is_intact(file, seen, descriptors)
            finally:
                descriptors.close(seen)
    except disk.NotAnswering:
        raise
    except OSError:
        pass
    return False


def _match(log: Log, on_disk: dict[int, File], descriptors: Descriptors) -> Match:
    result = Match()
    for file in log.files:
        if file.gone:
            continue
        # A rotation only ever raises a number: a lower one means that the inode was reused.
        seen = on_disk.get(file.inode)
        if seen and seen.age >= file.age and _is_intact(file, seen, descriptors):
            result.same[file] = on_disk.pop(file.inode)
        else:
            result.missing.append(file)
    unknown = sorted(on_disk.values(), key=lambda seen: (-seen.age, seen.mtime))
    for seen in unknown:
        try:
            seen.fingerprint = _fingerprint(seen, seen.size, descriptors)
            result.new.append(seen)
        except (FileNotFoundError, disk.NotAnswering):
            raise
        except OSError as error:
            result.unreadable[seen.path] = f"cannot be read: {error.strerror}"
    for file in list(result.missing):
        if copy := _copy_of(file, result.new, file.inode in on_disk, descriptors):
            result.copied[file] = copy
            result.missing.remove(file)
            result.new.remove(copy)
    truncated = [seen for seen in result.new if any(seen.inode == f.inode for f in result.copied)]
    originals = [*result.same.values(), *result.copied.values(), *truncated]
    result.new = [seen for seen in result.new if not _is_spare_copy(seen, originals, descriptors)]
    return result


def _stat_files(log: Log, places: Iterable[Place]) -> dict[int, File]:
    on_disk: dict[int, File] = {}
    for path, age, home in places:
        try:
            status = disk.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISREG(status.st_mode):
            inode = status.st_ino
            on_disk[inode] = File(log, path, age, home, inode, status.st_size, status.st_mtime_ns)
    return on_disk


def _is_intact(file: File, seen: File, descriptors: Descriptors) -> bool:
    if seen.size == file.size and seen.mtime == file.mtime:
        seen.fingerprint = file.fingerprint
        return True
    descriptor = descriptors.of(file if file in descriptors else seen)
    # The new fingerprint comes first, so that the old one vouches for it.
    grown = files.take_fingerprint(descriptor, seen.size) if seen.size > file.size else None
    if files.take_fingerprint(descriptor, file.size) != file.fingerprint:
        return False
    if grown is None:
        # The bytes are there, whatever size NFS has in its cache.
        seen.size, grown = file.size, file.fingerprint
    seen.fingerprint = grown
    return True


def _copy_of(
    file: File, unknown: list[File], truncated: bool, descriptors: Descriptors
) -> File | None:
    """Equal bytes prove little, so only an older part or a file in a copied folder can be one."""
    if file.size == 0:
        return None
    candidates = [
        seen
        for seen in unknown
        if seen.age > file.age or (seen.age == file.age and seen.home != file.home)
    ]
    for seen in candidates:
        if (
            seen.size >= file.size
            and _fingerprint(seen, file.size, descriptors) == file.fingerprint
        ):
            return seen
    # The copy lacks whatever was written between the copying and the truncation.
    for seen in candidates if truncated else ():
        if seen.size < file.size and files.same_head(seen.fingerprint, file.fingerprint):
            return seen
    return None


def _is_spare_copy(seen: File, originals: list[File], descriptors: Descriptors) -> bool:
    """Whether this is the first half of a copy-and-truncate, which must not be read yet."""
    return any(
        seen.age > original.age
        and seen.size <= original.size
        and _fingerprint(original, seen.size, descriptors) == seen.fingerprint
        for original in originals
    )


def _fingerprint(seen: File, size: int, descriptors: Descriptors) -> int:
    taken = files.take_fingerprint(descriptors.of(seen), size)
    if taken is None:
        raise FileNotFoundError(seen.path)
    return taken
