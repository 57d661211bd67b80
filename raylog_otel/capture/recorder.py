"""The process that passes the output on. Whatever goes wrong with the recording, that goes on.

It lives for as long as any process has the output open, which may be longer than the command.
"""

import json
import os
import select
import signal
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

from raylog_otel.capture import ENDED, STARTED, Job
from raylog_otel.capture.streams import Stream, to_nowhere
from raylog_otel.launch.link import say
from raylog_otel.node import processes

if TYPE_CHECKING:
    from raylog_otel.capture.recording import Recording

_TERMINAL_CHECK_MS, _KEY_CHECK_MS = 200, 20
_LARGEST_PIPE_BYTES = 1024 * 1024
_GONE = select.POLLERR | select.POLLHUP


def run(job: Job, streams: list[Stream], link: socket.socket, ignoring: Iterable[int]) -> NoReturn:
    try:
        os.setsid()
        for number in ignoring:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.umask(0o077)
        kept = {link.fileno(), *(fd for each in streams for fd in (each.source, each.destination))}
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *kept}:
            with suppress(OSError):  # One was the listing's own.
                os.close(descriptor)
        to_nowhere(0, 1)
        _Recorder(job, streams, link).run()
    finally:
        os._exit(0)


class _Recorder:
    def __init__(self, job: Job, streams: list[Stream], link: socket.socket) -> None:
        self._job, self._streams, self._link = job, streams, link
        self._pid = 0
        self._end: tuple[int, str] | None = None  # The exit code, and the signal that asked for it.
        self._recording: Recording | None = None

    def run(self) -> None:
        self._hear()
        with self._guard():
            from raylog_otel.capture.recording import Recording  # The command starts meanwhile.

            self._recording = Recording(self._job, self._pid)
        while self._end is None:
            self._step()
        self._pass_on_the_rest()
        finishing = threading.Thread(target=self._finish, args=self._end)
        finishing.start()
        while self._open:
            self._step()
        finishing.join()
        if self._recording:
            with self._guard():
                self._recording.end_lines()

    @property
    def _open(self) -> list[Stream]:
        return [stream for stream in self._streams if stream.is_open]

    def _step(self) -> None:
        waits, streams = select.poll(), self._open
        if self._end is None:
            waits.register(self._link, select.POLLIN)
        for stream in streams:
            waits.register(stream.destination, select.POLLOUT if stream.unwritten else 0)
            if not stream.unwritten:
                waits.register(stream.source, select.POLLIN)
        terminals = [stream for stream in streams if stream.is_terminal and self._end is None]
        pauses = (_KEY_CHECK_MS if each.wants_keys else _TERMINAL_CHECK_MS for each in terminals)
        ready = dict(waits.poll(min(pauses, default=None)))
        for stream in terminals:
            stream.copy_modes()
            if stream.wants_keys and processes.is_in_foreground(self._pid):
                stream.copy_keys()
            if stream.copy_size():  # The terminal's own signal came before the size had changed.
                with suppress(OSError):
                    os.killpg(os.getpgid(self._pid), signal.SIGWINCH)
        for stream in streams:
            is_unread = bool(ready.get(stream.destination, 0) & _GONE)
            if stream.source in ready or is_unread:
                self._read(stream)
            if is_unread:
                stream.close(has_lost_reader=True)
            stream.write()
        if self._end is None and self._link.fileno() in ready:
            self._hear()

    def _read(self, stream: Stream) -> bool:
        data = stream.read()
        if data and self._recording:
            with self._guard():
                self._recording.add_output(stream.targets[0], data)
        return bool(data)

    def _hear(self) -> None:
        if not (message := self._link.recv(1024)):
            # Only SIGKILL ends the parent so, and it was meant for the command.
            if self._pid:
                with suppress(OSError):
                    os.kill(self._pid, signal.SIGKILL)
            self._end = -signal.SIGKILL.value, ""
            return
        word, *values = json.loads(message)
        if word == STARTED:
            (self._pid,) = values
        elif word == ENDED:
            self._end = values[0], values[1]

    def _pass_on_the_rest(self) -> None:
        """All that the command wrote. A child that it has left behind may write on for ever."""
        limits = {stream: stream.read_bytes + _LARGEST_PIPE_BYTES for stream in self._open}
        while [
            stream
            for stream in self._open
            if stream.read_bytes <= limits[stream] and (stream.unwritten or self._read(stream))
        ]:
            self._step()
        for stream in self._open:
            stream.copy_modes()

    def _finish(self, code: int, stop_signal: str) -> None:
        # Python exits with 1 or 120 when it finds the pipe closed, as it is by `head`.
        has_lost_reader = any(stream.has_lost_reader for stream in self._streams)
        if has_lost_reader and code in (-signal.SIGPIPE, 128 + signal.SIGPIPE, 1, 120):
            stop_signal = stop_signal or signal.SIGPIPE.name
        if self._recording:
            with self._guard():
                self._recording.finish(code, stop_signal)
        to_nowhere(2)
        self._link.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._recording = None
            say(f"the command runs on, but is no longer recorded ({error!r})")
