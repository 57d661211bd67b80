"""A made-up /proc and cgroup tree, in the kernel's formats."""

import os

from raylog_otel.node import usage

MIB, GIB = 1 << 20, 1 << 30
MACHINE = (6 * GIB, 16 * GIB)

_FILESYSTEMS = {1: "cgroup cgroup rw,memory", 2: "cgroup2 cgroup2 rw,nsdelegate"}


class Kernel:
    def __init__(self, folder, monkeypatch):
        self.proc, self.mounted = folder / "proc", folder / "c groups"
        monkeypatch.setattr(usage, "PROC", self.proc)
        write(
            self.proc / "meminfo",
            "MemTotal:       16777216 kB\nMemFree:          524288 kB\n"
            "MemAvailable:   10485760 kB\nHugePages_Total:       0\n",
        )
        write(self.proc / "vmstat", "pgfault 812\noom_kill 9\nnuma_hit 5\n")
        self.mount()

    def mount(self, root="/", version=2, viewer="self", at=None):
        point = str(at or self.mounted).replace(" ", r"\040")
        write(
            self.proc / str(viewer) / "mountinfo",
            "27 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
            "37 27 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n"
            f"40 27 0:36 {root} {point} ro,nosuid shared:9 master:4 - {_FILESYSTEMS[version]}\n",
        )

    def place(self, path, version=2, pid=None):
        lines = f"0::{path}\n" if version == 2 else f"5:cpu,cpuacct:/\n4:memory:{path}\n0::/\n"
        write(self.proc / str(pid or os.getpid()) / "cgroup", lines)

    def cgroup(self, path="", version=2, *, kills=0, limit=None, used=700 * MIB):
        """`used` has 200 MiB of cached files beside it."""
        folder, half = self.mounted / path, 100 * MIB
        if version == 2:
            files = {
                "cgroup.type": "domain\n",
                "memory.events": f"max 31\noom 44\noom_kill {kills}\noom_group_kill 55\n",
                "memory.max": f"{limit or 'max'}\n",
                "memory.current": f"{used + 2 * half}\n",
                "memory.stat": f"anon 1\ninactive_file {half}\nactive_file {half}\n",
            }
        else:
            files = {
                "memory.oom_control": f"oom_kill_disable 0\nunder_oom 0\noom_kill {kills}\n",
                "memory.limit_in_bytes": f"{limit or 9223372036854771712}\n",
                "memory.usage_in_bytes": f"{used + 2 * half}\n",
                "memory.stat": "inactive_file 1\nactive_file 1\n"
                f"total_inactive_file {half}\ntotal_active_file {half}\n",
            }
        for name, text in files.items():
            write(folder / name, text)
        return folder


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
