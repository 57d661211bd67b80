"""What only the kernel knows of a node: its kills for memory, its memory and its free space.

Each reading is None where it cannot be had, since another container's figure would mislead.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROC = Path("/proc")

# With resource isolation the raylet is in `system/` of this cgroup, and the workers are beside it.
_ISOLATED = re.compile(r"(/ray[-_]node_\w{1,100})/system(?:/leaf)?$")


class _Layout(NamedTuple):
    """The memory controller's names in one version of cgroups."""

    kills: str
    limit: str
    usage: str
    caches: tuple[str, ...]


_V1 = _Layout(
    "memory.oom_control",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_V2 = _Layout("memory.events", "memory.max", "memory.current", ("active_file", "inactive_file"))


class Memory(NamedTuple):
    used: int
    total: int


class Space(NamedTuple):
    free: int  # For a process that is not root.
    total: int


class KillCount(NamedTuple):
    """A reading of a counter. The inode tells it from another cgroup's at the same path."""

    path: str
    inode: int
    kills: int


@dataclass(frozen=True, slots=True)
class Cgroup:
    """A memory cgroup, and the figures that its files give."""

    mount: Path
    below: PurePosixPath  # The way from the mount to the cgroup.
    layout: _Layout
    isolated: bool = False  # Ray made it, for one node.

    @property
    def outermost(self) -> "Cgroup":
        """The container's, or else the root. Ray's memory monitor looks at no other."""
        return replace(self, below=PurePosixPath(), isolated=False)

    def kill_count(self) -> KillCount | None:
        folder = self.mount / self.below
        # In version 2, the machine's root cgroup alone has neither a type nor a counter.
        is_root = self.layout is _V2 and not self.below.parts
        if is_root and not os.path.exists(folder / "cgroup.type"):
            return kill_count(str(PROC / "vmstat"))
        return kill_count(str(folder / self.layout.kills))

    def memory(self) -> Memory | None:
        """The working set and the limit of the tightest cgroup around it; else the machine's."""
        machine = machine_memory()
        limit, folder = min(self._limits(), default=(0, None))
        if folder is None or (machine and limit > machine.total):
            return machine
        with suppress(OSError, ValueError, KeyError):
            stat = _figures(_text(folder / "memory.stat"))
            # The kernel frees these caches before it kills.
            cached = sum(stat[cache] for cache in self.layout.caches)
            used = int(_text(folder / self.layout.usage)) - cached
            return Memory(max(0, min(used, limit)), limit)
        return None

    def _limits(self) -> Iterator[tuple[int, Path]]:
        for below in (self.below, *self.below.parents):
            with suppress(OSError, ValueError):  # No limit is "max", or 8 EiB in version 1.
                limit = int(_text(self.mount / below / self.layout.limit))
                if 0 < limit < 1 << 62:
                    yield limit, self.mount / below


def cgroup_of(pid: int) -> Cgroup | None:
    """The memory cgroup of a process. For a raylet, that which holds its workers too."""
    with suppress(OSError, ValueError, KeyError):
        rows = (line.split(":", 2) for line in _text(PROC / f"{pid}/cgroup").splitlines())
        paths = {name: path for _, names, path in rows for name in names.split(",")}
        layout, path = (_V1, paths["memory"]) if "memory" in paths else (_V2, paths[""])
        path, isolated = _ISOLATED.subn(r"\1", path)
        for root, mount in _mounts(pid, layout):
            if PurePosixPath(path).is_relative_to(root):
                below = PurePosixPath(path).relative_to(root)
                # A cgroup outside this process's namespace has a path that begins with "/..".
                if ".." not in below.parts and os.path.isdir(mount / below):
                    return Cgroup(mount, below, layout, bool(isolated))
    return None


def kill_count(path: str) -> KillCount | None:
    with suppress(OSError, ValueError, KeyError), open(path, encoding="ascii") as counter:
        kills = _figures(counter.read())["oom_kill"]
        return KillCount(path, os.fstat(counter.fileno()).st_ino, kills)
    return None


def machine_memory() -> Memory | None:
    with suppress(OSError, KeyError):
        kib = _figures(_text(PROC / "meminfo"))
        return Memory((kib["MemTotal:"] - kib["MemAvailable:"]) * 1024, kib["MemTotal:"] * 1024)
    return None


def space(folder: Path) -> Space | None:
    with suppress(OSError):
        disk = os.statvfs(folder)
        if disk.f_blocks:  # A tmpfs with no limit has none, and is not full.
            return Space(disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize)
    return None


def shm_of(pid: int) -> Space | None:
    """As that process sees it: each container may have its own."""
    return space(PROC / f"{pid}/root/dev/shm")


def _mounts(pid: int, layout: _Layout) -> Iterator[tuple[str, Path]]:
    """Which cgroup is mounted where. This process's mounts go first, since they outlast `pid`."""
    for viewer, top in (("self", Path("/")), (pid, PROC / f"{pid}/root")):
        roots = {}  # A later mount hides an earlier one.
        for line in _text(PROC / f"{viewer}/mountinfo").split("\n"):
            mount, _, filesystem = line.partition(" - ")
            kind, *_, options = filesystem.split(" ") if " " in filesystem else ("", "")
            has_memory = kind == "cgroup" and "memory" in options.split(",")
            if has_memory if layout is _V1 else kind == "cgroup2":
                root, point = map(_unescaped, mount.split(" ")[3:5])
                roots[top / point.lstrip("/")] = root
        yield from ((root, point) for point, root in roots.items())


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _figures(text: str) -> dict[str, int]:
    rows = (line.split() for line in text.splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes())
