"""Reduces a line to the text that a terminal would have shown."""

import re

_ESCAPE = re.compile(rb"\x1b(?:\[[0-9;?]{0,64}[@-~]|\][^\x07\x1b]{0,2048}(?:\x07|\x1b\\))")
_BAR = re.compile(rb"\d%\||\[\d[\d:]{4,8}, +[\d.?]{1,12} ?[^\s\]]{1,24}/")
_BAR_END = re.compile(rb"[\]\d|]$")
_CURSOR_UP = b"\x1b[A"
_TRACEBACK = b"Traceback (most recent call last):"
_BOM = b"\xef\xbb\xbf"
# `in` takes a sixth of the time for a number that it takes for bytes.
_ESC, CR, _NUL = b"\x1b\r\0"


def is_clean(data: bytes) -> bool:
    """Whether `clean` would leave each of its lines as it is."""
    if _ESC in data or CR in data or _NUL in data:
        return False
    try:
        return data.isascii() or "\ufeff" not in data.decode()
    except UnicodeDecodeError:
        return False


def unclean(lines: list[bytes]) -> list[int]:
    """The indexes of those that `clean` may change."""
    return [
        index
        for index, line in enumerate(lines)
        if _ESC in line or CR in line or _NUL in line or not line.isascii()
    ]


def superseded(line: bytes) -> int:
    """How many leading bytes are states of a progress bar that a later one has overwritten.

    Other text before a carriage return is kept: a user printed it.
    """
    start = 0
    end_of_text = len(line.rstrip())
    while (end := line.find(b"\r", start, end_of_text)) >= 0:
        segment = without_escapes(line[start:end]).strip()
        if segment and not _is_bar(segment):
            break
        start = end + 1
    # An open bar has no line end, so a traceback begins behind it. The bar is drawn again later.
    if end < 0 and line.endswith(_TRACEBACK, start, end_of_text):
        header = end_of_text - len(_TRACEBACK)
        if _is_bar(without_escapes(line[start:header]).strip()):
            return header
    return start


def clean(line: bytes) -> bytes:
    """Valid UTF-8 without colours, a BOM, a line end, or the NULs that a truncation leaves."""
    if _ESC in line:
        if line.endswith(_CURSOR_UP):
            # A nested bar is redrawn on a line of its own each time.
            printed, _, drawn = line.rpartition(b"\r")
            if _is_unfinished_bar(without_escapes(drawn).strip()):
                line = printed
        line = without_escapes(line)
    if not line.isascii():
        line = line.removeprefix(_BOM).decode(errors="replace").encode()
    if CR in line:
        text, _, erased = line.rstrip(b"\r").rpartition(b"\r")
        line = text.rstrip() if text and erased.isspace() else line.rstrip(b"\r")
    return line.lstrip(b"\0")


def without_escapes(text: bytes) -> bytes:
    return _ESCAPE.sub(b"", text)


def _is_bar(text: bytes) -> bool:
    return bool(_BAR.search(text) and _BAR_END.match(text[-1:]))


def _is_unfinished_bar(text: bytes) -> bool:
    return _is_bar(text) and b"100%|" not in text
