"""Passes the command's stdout and stderr on, through a terminal or a pipe as each one was.

Only the output goes this way. The command reads the real terminal itself, and that stays its
controlling terminal, so prompts, Ctrl-C and job control need no help.
"""

import fcntl
import os
import select
import stat
import termios
from contextlib import suppress

_READ_BYTES = 64 * 1024
_OUTPUT_FLAGS, _LOCAL_FLAGS = 1, 3  # Their places in what `tcgetattr` returns.
_SIZE_BYTES = 8


class Stream:
    """The command writes to `inlet` in place of `targets`, and the recorder reads `source`."""

    def __init__(self, target: int) -> None:
        self.targets = [target]
        self.destination = os.dup(target)
        self.is_terminal = os.isatty(target)
        self.source, self.inlet = os.openpty() if self.is_terminal else os.pipe()
        os.set_blocking(self.source, False)
        self.unwritten = b""
        self.read_bytes = 0
        self.is_open = True
        self.has_lost_reader = False
        self.wants_keys = False  # A program has asked this terminal for single keys.
        self._is_file = stat.S_ISREG(os.fstat(target).st_mode)
        self._room = select.poll()
        self._room.register(self.destination, select.POLLOUT)
        if self.is_terminal:
            with suppress(termios.error):
                modes = termios.tcgetattr(target)
                modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # The real terminal adds each \r.
                termios.tcsetattr(self.source, termios.TCSANOW, modes)
            self._modes = termios.tcgetattr(self.source)
            self._name, self._size = os.ttyname(self.inlet), b""
            self.copy_size()

    def read(self) -> bytes:
        """What the command has written, which is also kept for `write`."""
        try:
            data = os.read(self.source, _READ_BYTES)
        except BlockingIOError:
            return b""
        except OSError:  # A terminal's way to say that it has no writer left.
            data = b""
        self.copy_modes()
        self.unwritten += data
        self.read_bytes += len(data)
        if not data:
            self.close()
        return data

    def write(self) -> None:
        """As much as the reader has room for, so that a slow one does not hold up both streams."""
        try:
            while self.unwritten and self._room.poll(0):
                end = len(self.unwritten)
                if end > select.PIPE_BUF and not self._is_file:
                    # Whole lines, since other processes may write to the same pipe.
                    end = self.unwritten.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
                self.unwritten = self.unwritten[os.write(self.destination, self.unwritten[:end]) :]
        except BlockingIOError:
            pass
        except OSError as error:
            self.close(has_lost_reader=isinstance(error, ConnectionError))

    def close(self, *, has_lost_reader: bool = False) -> None:
        """The reader sees the end, and the command's next write fails."""
        if self.is_open:
            self.is_open, self.unwritten, self.has_lost_reader = False, b"", has_lost_reader
            os.close(self.source)
            with suppress(OSError):  # A network file system may report a failed write only now.
                os.close(self.destination)

    def copy_size(self) -> bool:
        """Whether the real terminal's size had changed."""
        with suppress(OSError):
            size = fcntl.ioctl(self.destination, termios.TIOCGWINSZ, bytes(_SIZE_BYTES))
            if size != self._size:
                self._size = size
                fcntl.ioctl(self.source, termios.TIOCSWINSZ, size)
                return True
        return False

    def copy_modes(self) -> None:
        """curses sets the keyboard's modes through stdout."""
        with suppress(termios.error):
            if self.is_terminal and (modes := termios.tcgetattr(self.source)) != self._modes:
                self._modes = list(modes)
                self.wants_keys = not modes[_LOCAL_FLAGS] & termios.ICANON
                modes[_OUTPUT_FLAGS] |= termios.OPOST
                termios.tcsetattr(self.destination, termios.TCSANOW, modes)

    def copy_keys(self) -> None:
        """For `less`, which reads keys from stderr's terminal. curses reads its own from stdin."""
        with suppress(OSError):
            if select.select([self.destination], [], [], 0)[0] and self._is_being_read():
                os.write(self.source, os.read(self.destination, _READ_BYTES))

    def _is_being_read(self) -> bool:
        """Linux refuses even an empty read of a terminal while another process waits in one."""
        descriptor = os.open(self._name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            os.read(descriptor, 0)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
        return False


def open_all() -> list[Stream]:
    """One serves both if they go to the same place, which keeps their order."""
    closed = [each for each in range(3) if not os.path.lexists(f"/proc/self/fd/{each}")]
    for _ in closed:  # These hold the numbers, and the command does not inherit them.
        os.open(os.devnull, os.O_RDWR)
    streams: list[Stream] = []
    for target in sorted({1, 2} - set(closed)):
        if streams and os.path.sameopenfile(1, target):
            streams[0].targets.append(target)
        else:
            streams.append(Stream(target))
    return streams


def leave_to_command(streams: list[Stream]) -> None:
    """So that its neighbours in a pipeline notice when it closes its input or its output."""
    for stream in streams:
        for descriptor in (stream.source, stream.inlet, stream.destination):
            os.close(descriptor)
    to_nowhere(0, 1)


def to_nowhere(*descriptors: int) -> None:
    with open(os.devnull, "r+b", buffering=0) as nowhere:
        for descriptor in descriptors:
            os.dup2(nowhere.fileno(), descriptor)
