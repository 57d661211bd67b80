"""Text for a terminal: no control character of a log gets through, and colour is optional."""

import os
import re
import shutil
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence

import orjson

from raylog_otel.records import MILLISECOND, SECOND

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"
_FIRST_DRAW_S, _REDRAW_S = 0.5, 0.1
_LEAST_ROOM = 20
_CLEAR_LINE = "\r\x1b[K"

# Also the characters that turn the direction of text around, or that break a line.
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_CONTROL_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    """One line, with each control character written as its escape."""
    return text if text.isprintable() else _CONTROL.sub(lambda c: ascii(c[0])[1:-1], text)


def as_json(value: object) -> str:
    return _CONTROL_IN_JSON.sub(lambda c: f"\\u{ord(c[0]):04x}", orjson.dumps(value).decode())


def notice(message: str) -> None:
    sys.stdout.flush()
    print(f"raylog-otel: {plain(message)}", file=sys.stderr)


def clock(time_ns: int, *, exact: bool = False) -> str:
    """In the reader's zone."""
    whole = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time_ns // SECOND))
    return f"{whole}.{time_ns // MILLISECOND % 1000:03}" if exact else whole


def span(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"
    )


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class ProgressBar:
    """On stderr if that is a terminal, and only for a wait that is long enough to notice."""

    def __init__(self, title: str) -> None:
        self._title, self._is_drawn = title, False
        self._is_wanted = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._draw_at: float | None = None

    def show(self, share: float) -> None:
        """A share of 1 removes it."""
        now = time.monotonic()
        self._draw_at = self._draw_at or now + _FIRST_DRAW_S
        if share >= 1:
            print(_CLEAR_LINE * self._is_drawn, end="", file=sys.stderr, flush=True)
            self._draw_at, self._is_drawn = None, False
        elif self._is_wanted and now >= self._draw_at:
            bar = f"{self._title} [{'#' * int(share * 30):<30}] {share:.0%}"
            print(_CLEAR_LINE + bar, end="", file=sys.stderr, flush=True)
            self._draw_at, self._is_drawn = now + _REDRAW_S, True


class Terminal:
    def __init__(self) -> None:
        wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._has_colour = wanted and sys.stdout.isatty()
        has_width = sys.stdout.isatty() or os.environ.get("COLUMNS", "").isdecimal()
        self.width = shutil.get_terminal_size().columns if has_width else 0  # A pipe has none.
        if reconfigure := getattr(sys.stdout, "reconfigure", None):
            reconfigure(errors="backslashreplace")

    def paint(self, text: str, style: str = "") -> str:
        text = plain(text)
        return f"\x1b[{style}m{text}\x1b[0m" if style and self._has_colour else text

    def wrap(
        self, text: str, style: str = "", indent: str = "", most_lines: int | None = None
    ) -> list[str]:
        lines = textwrap.wrap(
            plain(text),
            self._room(indent),
            max_lines=most_lines,
            placeholder="…",
            break_on_hyphens=False,
        )
        return [indent + self.paint(line, style) for line in lines or [""]]

    def fill(self, parts: Sequence[tuple[str, str]], indent: str = "") -> Iterator[str]:
        """Puts texts, each with its style, side by side while they fit. None is broken."""
        line: list[str] = []
        used = 0
        for text, style in parts:
            if used and used + len(plain(text)) > self._room(indent):
                yield indent + " ".join(line)
                line, used = [], 0
            line.append(self.paint(text, style))
            used += len(plain(text)) + 1
        if line:
            yield indent + " ".join(line)

    def _room(self, indent: str) -> int:
        return max(self.width - len(indent), _LEAST_ROOM) if self.width else sys.maxsize

    def table(self, rows: Sequence[Sequence[tuple[str, str]]]) -> Iterator[str]:
        """Each cell is a text and its style."""
        columns = list(zip(*rows, strict=True))
        widths = [max(len(plain(text)) for text, _ in column) for column in columns]
        for row in rows:
            cells = (
                self.paint(text, style) + " " * (width - len(plain(text)))
                for (text, style), width in zip(row, widths, strict=True)
            )
            yield "  ".join(cells).rstrip()
