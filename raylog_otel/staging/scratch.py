"""The private temporary folder that copies are unpacked to, and the limits on what goes there."""

import itertools
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType

from raylog_otel.launch.link import stop_signals
from raylog_otel.staging.unread import Unusable

SCRATCH_PREFIX = "raylog-otel-unpacked-"
GIB = 1024**3
MOST_BYTES, MOST_ENTRIES = 4 * GIB, 100_000
UNPACK_IT = "unpack it yourself, and name the folder"


class TooLarge(Unusable):
    """A limit is passed. That refuses an archive together with all that is nested in it."""


class Scratch(ExitStack):
    """Made at first use, and removed at the end of the `with` block, also after a signal."""

    def __init__(self) -> None:
        super().__init__()
        self._root: Path | None = None
        self._numbers = itertools.count()
        self._unpacked = self._entries = self._written = self._room = 0

    def new_folder(self) -> Path:
        self._root = self._root or self._make_root()
        folder = self._root / str(next(self._numbers))
        folder.mkdir()
        return folder

    def holds(self, path: Path) -> bool:
        return self._root is not None and path.is_relative_to(self._root)

    def allow_unpacking(self, size: int, entries: int = 0) -> None:
        """Counts toward the limits, which all archives of one command share. Raises TooLarge."""
        if self._unpacked + size > MOST_BYTES:
            raise TooLarge(f"over {MOST_BYTES / GIB:g} GiB would be unpacked in all; {UNPACK_IT}")
        if self._entries + entries > MOST_ENTRIES:
            raise TooLarge(f"over {MOST_ENTRIES:,} entries would be unpacked in all; {UNPACK_IT}")
        self.allow_writing(size)
        self._unpacked += size
        self._entries += entries

    def allow_writing(self, size: int) -> None:
        """A Ray node may need the same disk, so half of its free space is left alone."""
        if self._written + size > self._room:
            raise TooLarge(
                f"it would take over half of the free space in {tempfile.gettempdir()}; "
                "set TMPDIR to a larger disk"
            )
        self._written += size

    def _make_root(self) -> Path:
        self.enter_context(_on_stop_signals(lambda number, _: sys.exit(128 + number)))
        root = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX)).resolve()
        self.callback(_remove, root)
        self._room = shutil.disk_usage(root).free // 2
        return root


def _remove(root: Path) -> None:
    with _on_stop_signals(signal.SIG_IGN):
        shutil.rmtree(root, ignore_errors=True)


@contextmanager
def _on_stop_signals(
    handler: Callable[[int, FrameType | None], None] | signal.Handlers,
) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in stop_signals()}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
