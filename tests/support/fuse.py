"""A real mount that can hang: a read-only FUSE view of a folder, in a mount namespace of its own.

The structures are those of linux/fuse.h, protocol 7.31.
"""

import ctypes
import errno
import os
import select
import struct
import subprocess
import sys

_LOOKUP, _GETATTR, _OPEN, _READ, _INIT, _OPENDIR, _READDIR = 1, 3, 14, 15, 26, 27, 28
_RELEASE, _FLUSH, _RELEASEDIR = 18, 25, 29
_NO_REPLY = (2, 36, 42)  # FORGET, INTERRUPT and BATCH_FORGET.
_DIRECT_IO = 1


class Mount:
    """Shows `backing` at `point`, to the commands that start with `enter`."""

    def __init__(self, backing, point):
        command = ["unshare", "--mount", sys.executable, __file__, backing, point]
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.is_mounted = bool(self._server.stdout.readline())
        self.enter = ["nsenter", f"--mount=/proc/{self._server.pid}/ns/mnt"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.communicate()

    def hang(self):
        self._tell(b"h")

    def answer(self):
        self._tell(b"a")

    def _tell(self, letter):
        os.write(self._server.stdin.fileno(), letter)
        self._server.stdout.readline()


def _attributes(path):
    s = os.lstat(path)
    seconds, rest = divmod(s.st_mtime_ns, 10**9)
    times = [seconds] * 3 + [rest] * 3
    return struct.pack("6Q10I", s.st_ino, s.st_size, 0, *times, s.st_mode, 1, 0, 0, 0, 4096, 0)


def _reply(operation, node, body, paths):
    if operation == _INIT:
        return struct.pack("4I2HI", 7, 31, 0, 0, 0, 0, 4096).ljust(64, b"\0")
    if operation == _LOOKUP:
        path = os.path.join(paths[node], body.rstrip(b"\0"))
        paths[inode := os.lstat(path).st_ino] = path
        return struct.pack("4Q2I", inode, 0, 0, 0, 0, 0) + _attributes(path)
    if operation == _GETATTR:
        return bytes(16) + _attributes(paths[node])
    if operation in (_OPEN, _OPENDIR):
        return struct.pack("Q2I", 0, _DIRECT_IO, 0)
    if operation in (_RELEASE, _FLUSH, _RELEASEDIR):
        return b""
    if operation not in (_READ, _READDIR):
        raise OSError(errno.ENOSYS, "not served")
    _, offset, size = struct.unpack_from("2QI", body)
    if operation == _READ:
        with open(paths[node], "rb") as file:
            return os.pread(file.fileno(), size, offset)
    for name in sorted(os.listdir(paths[node]))[offset : offset + 1]:
        status = os.lstat(os.path.join(paths[node], name))
        entry = struct.pack("2Q2I", status.st_ino, offset + 1, len(name), status.st_mode >> 12)
        return entry + name + bytes(-len(name) % 8)
    return b""


def _serve(backing, point):
    device = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    if ctypes.CDLL(None).mount(b"test", point, b"fuse", 0, options):
        return
    print(flush=True)
    paths, state = {1: backing}, b"a"
    while state:
        if 0 in select.select([0, device] if state == b"a" else [0], [], [])[0]:
            state = os.read(0, 1)
            print(flush=True)
            continue
        try:
            request = os.read(device, 1 << 17)
        except BlockingIOError:  # Its sender was killed.
            continue
        _, operation, unique, node = struct.unpack_from("2I2Q", request)
        if operation not in _NO_REPLY:
            try:
                code, reply = 0, _reply(operation, node, request[40:], paths)
            except OSError as error:
                code, reply = -error.errno, b""
            os.write(device, struct.pack("IiQ", 16 + len(reply), code, unique) + reply)


if __name__ == "__main__":
    _serve(*map(os.fsencode, sys.argv[1:]))
