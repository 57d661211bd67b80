import os
import shutil
from types import SimpleNamespace

import pytest

from raylog_otel.demo.cluster import low_threshold
from raylog_otel.node import usage
from tests.support.kernel import GIB, MACHINE, MIB, Kernel, write

PID = os.getpid()
LIMITED = (700 * MIB, GIB)


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    return Kernel(tmp_path, monkeypatch)


def readings():
    cgroup = usage.cgroup_of(PID)
    count = cgroup.kill_count()
    return count and count.kills, cgroup.memory()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("root", "path", "folder"),
    [
        ("/", "/", ""),  # A container with a cgroup namespace.
        ("/docker/3f2a", "/docker/3f2a", ""),  # One without.
        ("/", "/system.slice/ray.service", "system.slice/ray.service"),
        ("/", "/pod.slice:cri-containerd:3f2a", "pod.slice:cri-containerd:3f2a"),
        ("/..", "/../ray", "ray"),
    ],
)
def test_a_cgroup_is_found_through_its_mount(kernel, version, root, path, folder):
    kernel.mount(root, version)
    kernel.place(path, version)
    kernel.cgroup("", version, kills=77)
    kernel.cgroup(folder, version, kills=3, limit=GIB)
    assert readings() == (3, LIMITED)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("limit", [None, 64 * GIB])
def test_without_a_limit_below_the_machines_the_memory_is_the_machines(kernel, version, limit):
    kernel.mount("/", version)
    kernel.place("/", version)
    kernel.cgroup("", version, limit=limit)
    assert readings() == (0, MACHINE)


def test_the_tightest_limit_around_a_cgroup_counts(kernel):
    kernel.place("/slurm/job_7/task_0")
    kernel.cgroup("slurm", limit=8 * GIB, used=5 * GIB)
    kernel.cgroup("slurm/job_7", limit=GIB, kills=5)
    kernel.cgroup("slurm/job_7/task_0", limit=2 * GIB, used=MIB, kills=1)
    assert readings() == (1, LIMITED)


@pytest.mark.parametrize("node", ["ray-node_5c5c", "ray_node_5c5c"])
def test_with_resource_isolation_the_workers_kills_count(kernel, node):
    kernel.place(f"/{node}/system/leaf")
    kernel.cgroup("", kills=8, limit=GIB)
    kernel.cgroup(node, kills=2)
    kernel.cgroup(f"{node}/system/leaf")
    assert readings() == (2, LIMITED)


def test_in_the_root_cgroup_the_kills_are_the_machines(kernel):
    kernel.place("/")
    kernel.mounted.mkdir()
    assert readings() == (9, MACHINE)


@pytest.mark.parametrize("folder", ["", "ray"])
def test_a_cgroup_with_no_memory_controller_does_not_take_the_machines_kills(kernel, folder):
    kernel.place(f"/{folder}")
    write(kernel.mounted / folder / "cgroup.type", "domain\n")
    assert readings() == (None, MACHINE)


@pytest.mark.parametrize(
    ("version", "root", "path"),
    [
        (2, "/", "/../ray"),
        (2, "/", "/.."),
        (1, "/pod/sidecar", "/pod/ray"),
        (1, "/pod/a", "/pod/ab"),
    ],
)
def test_a_sidecar_does_not_take_its_own_cgroup_for_the_raylets(kernel, version, root, path):
    kernel.mount(root, version)
    kernel.place(path, version)
    for folder in ("", "../ray", "b"):
        kernel.cgroup(folder, version, kills=1, limit=GIB)
    assert usage.cgroup_of(PID) is None


def test_a_sidecar_that_may_enter_the_raylets_root_reads_its_cgroup_there(kernel):
    kernel.cgroup("", kills=77, limit=2 * GIB)
    kernel.place("/../ray")
    kernel.mount("/../ray", viewer=PID, at="/sys/fs/cgroup")
    kernel.cgroup(kernel.proc / f"{PID}/root/sys/fs/cgroup", kills=3, limit=GIB)
    assert readings() == (3, LIMITED)


@pytest.mark.parametrize("content", [None, b"", b"\xff\x00 - \n", b"oom_kill x\n - cgroup2 a b\n"])
def test_any_file_may_be_missing_or_garbled(kernel, tmp_path, content):
    kernel.place("/")
    kernel.cgroup("", kills=3, limit=GIB)
    for path in [path for path in tmp_path.rglob("*") if path.is_file()]:
        before = path.read_bytes()
        path.unlink() if content is None else path.write_bytes(content)
        if usage.cgroup_of(PID) and (path.name, content) != ("cgroup.type", None):
            kills, memory = readings()
            assert kills == (None if path.name == "memory.events" else 3)
            assert memory in (LIMITED, MACHINE if path.name == "memory.max" else None)
        path.write_bytes(before)


def test_space_is_that_of_the_folders_disk(tmp_path):
    free, total = usage.space(tmp_path)
    assert 0 < free <= total == shutil.disk_usage(tmp_path).total
    assert usage.space(tmp_path / "gone") is None


def test_a_filesystem_with_no_size_is_not_full(tmp_path, monkeypatch):
    sizeless = SimpleNamespace(f_blocks=0, f_bavail=0, f_frsize=4096)
    monkeypatch.setattr(os, "statvfs", lambda _: sizeless)
    assert usage.space(tmp_path) is None


def test_shared_memory_is_the_raylets_and_never_this_containers(kernel):
    assert usage.shm_of(PID) is None
    (kernel.proc / f"{PID}/root/dev/shm").mkdir(parents=True)
    assert usage.shm_of(PID).total == shutil.disk_usage(kernel.proc).total


def test_the_demos_threshold_goes_by_the_one_limit_that_ray_sees(kernel):
    kernel.place("/inner")
    kernel.cgroup("", limit=10 * GIB, used=1536 * MIB)
    kernel.cgroup("inner", limit=5 * GIB)
    assert low_threshold() == 0.4
