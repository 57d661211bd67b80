"""The file that `-o` names. It is written whole or not at all."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raylog_otel.cli import terminal
from raylog_otel.config import SettingError, clean


class OutputFile:
    STDOUT = "-"

    def __init__(self, typed: str) -> None:
        """Refuses a path that cannot be written, before the records take their time to be read."""
        self.is_written = False
        self._name = os.path.expanduser(clean(typed))
        if self._name == self.STDOUT:
            return
        if os.path.isdir(self._name) or not os.path.basename(self._name):
            example = os.path.join(self._name, "report.html")
            raise SettingError(f"-o needs a file's name, such as {example}")
        if not self._is_stream:
            with self._explained():
                tempfile.TemporaryFile(dir=self._path.parent).close()

    def write(self, content: bytes) -> None:
        self.is_written = True  # Or else it raises.
        if self._name == self.STDOUT:
            sys.stdout.buffer.write(content)
            return
        with self._explained():
            if self._is_stream:
                Path(self._name).write_bytes(content)
            else:
                self._replace(content)
        terminal.notice(f"wrote {os.path.abspath(self._name)} ({len(content) / 1e6:.2f} MB)")

    @property
    def _path(self) -> Path:
        """A link stays a link."""
        return Path(os.path.realpath(self._name))

    @property
    def _is_stream(self) -> bool:
        """As a pipe or /dev/null, which must not be replaced."""
        return os.path.exists(self._name) and not os.path.isfile(self._name)

    def _replace(self, content: bytes) -> None:
        draft = self._path.with_name(f".raylog-otel-{secrets.token_hex(8)}")
        try:
            draft.touch(self._path.stat().st_mode if self._path.exists() else 0o666, exist_ok=False)
            draft.write_bytes(content)
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            is_lacking = isinstance(error, FileNotFoundError)
            cause = f"there is no folder {self._path.parent}" if is_lacking else error.strerror
            raise SettingError(
                f"cannot write {self._name} ({cause}): give -o another path"
            ) from None
