"""What was handed over and is not read, in a few lines however much that is."""

from collections import defaultdict
from pathlib import Path

from raylog_otel.config import SettingError

_MOST_NAMES, _MOST_LINES = 3, 10


class Unusable(SettingError):
    """A file cannot be unpacked. The message is the cause and the fix, to follow its name."""


class Unread:
    """Paths, by the reason for which they are left out."""

    def __init__(self) -> None:
        self._paths: dict[str, list[Path]] = defaultdict(list)
        self.has_failures = False  # Something that should have been read could not be.
        self.repeats: list[Path] = []  # Copies of what is read, so nothing of them is missing.

    def skip(self, path: Path, reason: str) -> None:
        self._paths[reason].append(path)

    def fail(self, path: Path, error: OSError | Unusable) -> None:
        self.has_failures = True
        self.skip(path, (isinstance(error, OSError) and error.strerror) or str(error))

    def reason_for(self, path: Path) -> str:
        return next((reason for reason, paths in self._paths.items() if path in paths), "")

    def lines(self) -> list[str]:
        lines = [f"did not read {listed(paths)}: {why}" for why, paths in self._paths.items()]
        if rest := [path for paths in list(self._paths.values())[_MOST_LINES:] for path in paths]:
            lines[_MOST_LINES:] = [f"did not read {listed(rest)}, for other reasons"]
        return lines

    def notices(self) -> list[str]:
        """Worth saying, though they leave no gap in the answer."""
        reason = "all of it is in another copy of that node's logs"
        return [f"passed over {listed(self.repeats)}: {reason}"] if self.repeats else []


def listed(paths: list[Path]) -> str:
    names = ", ".join(str(path)[:500] for path in paths[:_MOST_NAMES])
    more = f" and {len(paths) - _MOST_NAMES:,} more" if paths[_MOST_NAMES:] else ""
    # A file's name need not be text, but JSON must be.
    return names.encode(errors="backslashreplace").decode() + more
