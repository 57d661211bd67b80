"""Runs the demo on a terminal, and draws its `jobs` and `why` as docs/demo.svg.

python docs/draw_demo.py
"""

import html
import os
import pty
import re
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

COLUMNS, CHARACTER, LINE, MARGIN = 112, 7.8, 17, 16
STYLES = {
    "1": 'font-weight="bold"',
    "2": 'opacity="0.6"',
    "31": 'fill="#ff7b72"',
    "32": 'fill="#7ee787"',
    "33": 'fill="#e3b341"',
    "36": 'fill="#79c0ff"',
}


def run_demo() -> str:
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "raylog_otel", "demo"]
    output = b""
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "COLUMNS": str(COLUMNS)}
    with subprocess.Popen(command, stdout=writer, env=env) as demo:
        os.close(writer)
        with suppress(OSError):  # How a terminal says that its last writer has gone.
            while piece := os.read(reader, 65536):
                output += piece
    if demo.returncode:
        sys.exit(demo.returncode)
    return output.decode()


def wrapped(line: str) -> list[str]:
    """A long line with no colour goes on in the next."""
    if "\x1b" in line or len(line) <= COLUMNS:
        return [line]
    return textwrap.wrap(line, COLUMNS, subsequent_indent="      ")


def spans(line: str) -> str:
    def styled(found: re.Match[str]) -> str:
        return f"<tspan {' '.join(STYLES[code] for code in found[1].split(';'))}>{found[2]}</tspan>"

    return re.sub(r"\x1b\[([\d;]+)m(.*?)\x1b\[0m", styled, html.escape(line, quote=False))


def draw(lines: list[str]) -> str:
    columns = max(len(re.sub(r"\x1b\[[\d;]+m", "", line)) for line in lines)
    width, height = round(columns * CHARACTER) + 2 * MARGIN, len(lines) * LINE + 2 * MARGIN
    top = MARGIN + 12
    rows = "\n".join(
        f'<text x="{MARGIN}" y="{top + row * LINE}" xml:space="preserve">{spans(line)}</text>'
        for row, line in enumerate(lines)
        if line
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">\n'
        '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>\n'
        '<g font-family="Menlo, Consolas, \'DejaVu Sans Mono\', monospace" font-size="13" '
        f'fill="#e6edf3" style="white-space: pre">\n{rows}\n</g>\n</svg>\n'
    )


if __name__ == "__main__":
    printed = run_demo().splitlines()
    first = next(at for at, line in enumerate(printed) if "$ raylog-otel jobs" in line)
    last = next(at for at, line in enumerate(printed) if "$ raylog-otel report" in line) - 1
    ending = [part for line in printed[first:last] for part in wrapped(line)]
    Path(__file__).with_name("demo.svg").write_text(draw(ending), encoding="utf-8")
