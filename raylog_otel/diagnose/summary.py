"""A failure in one line, and its fingerprint."""

import hashlib
import os
import re

from raylog_otel.diagnose.tracebacks import Frame

MAX_SUMMARY_CHARACTERS = 300

_LEAST_OF_A_REMARK = 90
# Where a native library was built, its stack, the ids and addresses that no reader compares, and
# what Ray puts before each failed check.
_NOISE = re.compile(
    r"\[\.{0,2}/[^\]\s]{1,400}:\d+\] | /\S{1,400}\(\+0x.*| at 0x[0-9a-f]+|\b[0-9a-f]{32,}\b"
    r"|An unexpected system state has occurred\. .{0,300}? to fix it\."
)
_VARIABLE = re.compile(
    r"/tmp/\S*|raysubmit_\w+|\b(?:[A-Za-z]+-)*[A-Za-z]*\d[A-Za-z\d]*\b|\d+|\b[KMGT]i?B\b|\bbytes\b"
    r"|\b[0-9a-f]{8,}\b|\b(?:nan|inf)\b"
)
_RUN_OF_VARIABLES = re.compile(r"#(?:\W{0,3}#)+")


def one_line(lead: str, words: str = "", *remarks: str, tail: str = "") -> str:
    """`lead`, `words`, each remark and `tail`, with the words and remarks cut to fit."""
    lead, words, tail = (_tidy(each) for each in (lead, words, tail))
    remark = "; ".join(filter(None, map(_tidy, remarks)))
    lead += ": " if lead and words else ""
    tail = f" {tail}" if tail else ""
    room = max(MAX_SUMMARY_CHARACTERS - len(lead) - len(tail) - 2 * bool(remark), 0)
    words = shortened(words, room - min(len(remark), _LEAST_OF_A_REMARK))
    remark = f"; {shortened(remark, room - len(words))}" if remark else ""
    return shortened(lead + words + tail + remark, MAX_SUMMARY_CHARACTERS)


def shortened(text: str, width: int) -> str:
    """Long lists of numbers and paths are cut before the text loses its end."""
    if len(text) > width:
        text = re.sub(r"(?<=\[)(?:[-\d.e]{1,30}, ){8,}[-\d.e]*", "…", text[:4000])
        text = re.sub(r"(?<=/)(?:[^\s/'\"]{1,200}/){3,40}(?=[^\s/]{1,200}/)", "…/", text)
    return text if len(text) <= width else text[: max(width - 1, 0)] + "…"


def fingerprint(kind: str, words: str = "", frame: Frame | None = None) -> str:
    """Equal for one bug in another run, on other nodes and with other numbers.

    It hashes the kind, the words less all that holds a digit, and the user's own function.
    """
    constant = _RUN_OF_VARIABLES.sub("#", _VARIABLE.sub("#", _tidy(words[:2000])))
    place = f"{os.path.basename(frame.path)} {frame.function}" if frame else ""
    text = "\n".join((kind, constant[:200], place))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _tidy(text: str) -> str:
    return " ".join(_NOISE.sub("", text[:4000]).split())
