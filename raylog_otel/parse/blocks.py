"""Records of several lines: which line opens one, and which of the next lines belong to it.

An extent is given the lines that follow the opening one. It returns how many of them belong to
the record, and whether it ran out of lines before it could tell that the record was over.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from raylog_otel.knowledge import messages
from raylog_otel.parse.fields import adding
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.records import ERROR, FATAL, UNSET, Record
from raylog_otel.schema import Attr

Extent = Callable[[bytes, Iterable[bytes]], tuple[int, bool]]

_MAX_MESSAGE_LINES = 100
_INDENTS = (b" ", b"\t")
_TRACEBACK = rb"Traceback \(most recent call last\):"
_GROUP = rb" {0,8}\+ Exception Group " + _TRACEBACK
_REMOTE_CALL = rb"ray::\S{1,500} \(pid=\d"
# rich draws a box around the frames. structlog and typer use it wherever it is installed.
_BOX = r"╭(?:─){1,200} Traceback \(most recent call last\)".encode()
HEADER = re.compile(
    b"|".join([rb"(?:\[Node \S{1,64}\] )?" + _TRACEBACK, _GROUP, _REMOTE_CALL, _BOX])
)
# loguru's arrow at the frame that caught the exception, and the sides of that box.
_OTHER_FRAMES = (b"> File ", "│".encode(), "╰".encode())
_BAR = re.compile(rb" {1,2}\d{1,2}%\|")  # tqdm pads its percentage, which is no indent.
_CHAIN = re.compile(rb"During handling of the above exception|The above exception was the direct")
_UNSPACED_CHAIN = re.compile(rb"\n{1,2}((?:%b)[^\n]{0,80})\n{1,2}" % _CHAIN.pattern)
_EXCEPTION = re.compile(rb"([A-Za-z_][\w.<>]{0,300})(?:\(\w{1,200}\))?(?::|$)")
# The message of such an exception is another process's traceback, or a report with no prefix.
_QUOTES_TRACEBACK = re.compile(
    _REMOTE_CALL + rb"|Failed to set up runtime environment|error raised in its creation task"
)
# A marker, a stamp or a traceback, none of which is part of a message or a report.
_ANOTHER_RECORD = re.compile(rb":\w{1,10}:|\[?\d{4}-\d\d-\d\d[ T]|" + HEADER.pattern)
# An exception's message can run over several lines, and nothing marks its end. These do go on.
_MESSAGE = re.compile(
    rb"Command '|Last \d+ lines of stdout|Could not create the actor|The actor (?:is dead|died)"
    rb"|CUDA kernel errors|For debugging consider|Compile with `|Search for `cuda|Last error:"
    rb"|nccl\w{1,40}:|Exception raised from |frame #\d|Failed to install runtime_env|Original "
    + _TRACEBACK
)
_RAISED = re.compile(rb"^(?: {0,4}\| )?" + _EXCEPTION.pattern, re.M)
# The last of these is followed by the exception that was raised last. A nested group has no "+".
_BEFORE_EXCEPTION = (b"\n  File ", b"+ Exception Group Traceback", b"\n> File ", "\n╰".encode())
_FRAMES = LiteralSearch([b"most recent call last", b" (pid="])  # The second, of a remote call.


def traceback(first: bytes, following: Iterable[bytes]) -> tuple[int, bool]:
    """Headers and indented frames, up to an exception line that nothing is chained to."""
    taken = 0
    cause_at = 0  # The line on which NCCL has announced the cause, unless a marker comes first.
    lines = enumerate(following, 1)
    header_may_follow = not HEADER.match(first)
    in_frames = not header_may_follow and not first.startswith(_INDENTS)
    for seen, line in lines:
        adjacent = seen == taken + 1
        if line.startswith((b"  File", b"    ")) and adjacent and line.strip():
            taken = seen  # Most lines are frames, and need none of the patterns.
            continue
        if not line.strip():
            if seen > taken + 2:
                return taken, False
            continue
        if HEADER.match(line):
            if not header_may_follow:
                return taken, False
            # A group is indented to its end, so no exception line is due after it.
            header_may_follow, in_frames = False, not line.startswith(_INDENTS)
        elif line.startswith(_INDENTS):
            if not (adjacent or in_frames) or _BAR.match(line):
                return taken, False
        elif in_frames and line.startswith(_OTHER_FRAMES):
            pass
        elif _CHAIN.match(line):
            header_may_follow = in_frames = True
        elif _MESSAGE.match(line):
            in_frames = in_frames or line.startswith(b"Original")
            if line == b"Last error:":
                cause_at = seen + 1
        elif messages.MEMORY_REPORT.match(line) and (in_frames or header_may_follow):
            count, ran_out = _memory_report(line, (line for _, line in lines))
            return seen + count, ran_out
        elif in_frames and _EXCEPTION.match(line):
            header_may_follow = in_frames = bool(_QUOTES_TRACEBACK.search(line))
        elif seen != cause_at or line.startswith(b":"):
            if not (seen := _chain_ahead(line, lines)):
                return taken, False
            header_may_follow = in_frames = True
        taken = seen
    return taken, True


def _chain_ahead(first: bytes, lines: Iterator[tuple[int, bytes]]) -> int:
    """The number of a line that chains on a further exception, and so shows that the lines up to
    it were a message. It is not waited for, since that would hold up every print after a traceback.
    """
    if not _ANOTHER_RECORD.match(first):
        for seen, line in islice(lines, _MAX_MESSAGE_LINES):
            if _CHAIN.match(line):
                return seen
            if _ANOTHER_RECORD.match(line):
                break
    return 0


def with_blank_lines(body: bytes) -> bytes:
    """Those around the link of a chain. torch gives them no prefix, so they show no writer."""
    return _UNSPACED_CHAIN.sub(rb"\n\n\1\n\n", body)


def _memory_report(first: bytes, following: Iterable[bytes]) -> tuple[int, bool]:
    if messages.MEMORY_REPORT_END in first:
        return 0, False
    seen = 0
    for seen, line in enumerate(following, 1):
        if messages.MEMORY_REPORT_END in line:
            return seen, False
        if seen > 1000 or _ANOTHER_RECORD.match(line):
            return 0, False
    return seen, True


def lines_that(belongs: Callable[[bytes], object]) -> Extent:
    """The extent of a run of lines that pass a test, with up to two blank ones between them."""

    def extent(first: bytes, following: Iterable[bytes]) -> tuple[int, bool]:
        taken = 0
        for seen, line in enumerate(following, 1):
            if line.strip():
                if not belongs(line):
                    return taken, False
                taken = seen
            elif seen > taken + 2:
                return taken, False
        return taken, True

    return extent


def source_line(first: bytes, following: Iterable[bytes]) -> tuple[int, bool]:
    """`warnings` quotes the line that caused a warning, indented by two."""
    for line in following:
        return int(line.startswith(b"  ")), False
    return 0, True


indented = lines_that(re.compile(rb"[ \t]").match)
native_stack = lines_that(
    re.compile(
        rb"PC: @|\s+@ |https://symbolize|\*\*\* (?:StackTrace|Check failure)|frame #\d"
        rb"|Exception raised from |/\S+\(\S{0,2000}\) ?\[0x|\S{1,300}\(.{0,2000} \[0x"
    ).match
)
_python_stacks = lines_that(
    re.compile(
        rb"[ \t]|Stack \(most recent|(?:Current t|T)hread 0x"
        rb"|Extension modules:|Python runtime state"
    ).match
)


@dataclass(frozen=True, slots=True)
class Opener:
    """A line that begins a record of several lines."""

    first_bytes: bytes
    pattern: re.Pattern[bytes]
    extent: Extent
    severity: int = ERROR


def _opener(first_bytes: bytes, pattern: bytes, extent: Extent, severity: int = ERROR) -> Opener:
    return Opener(first_bytes, re.compile(pattern), extent, severity)


OPENERS = (
    Opener(b"T r[+" + _BOX[:1], HEADER, traceback),
    _opener(b"E", rb"Exception (?:in thread|ignored )", traceback),
    _opener(b"r", rb"runtime_env setup failed: ", traceback),
    _opener(b"*", rb"\*\*\* (?:SIG[A-Z]+ received|Check failure|StackTrace)", native_stack),
    # Of an uncaught C++ exception. Opening at "terminate called" would slow all lines with a "t".
    _opener(b" ", rb"  what\(\): ", native_stack),
    _opener(b"F", rb"Fatal Python error: ", _python_stacks, FATAL),
    # A stack that faulthandler was asked for, which is no error.
    _opener(b"CT", rb"(?:Current t|T)hread 0x.{1,99} \(most recent", indented, UNSET),
)

# What the raylet and the autoscaler tell a driver.
NOTICES = (
    _opener(b"(", rb"\(raylet[^)]{0,64}\) Task .{0,600} User exception:", traceback, UNSET),
    _opener(b"(", rb"\(raylet[^)]{0,64}\) ", indented, UNSET),
    _opener(b"R", rb"Raylet is terminated", indented),
)


def name_exceptions(data: bytes, records: list[Record]) -> None:
    """Gives each record that holds a traceback the class of its last exception."""
    for index in _FRAMES.indexes(data, records):
        record = records[index]
        start = -1
        for text in _BEFORE_EXCEPTION:  # The usual one is first, and shortens the other searches.
            start = max(start, record.body.rfind(text, start + 1))
        if start >= 0 and (raised := _RAISED.search(record.body, start + 1)):
            record.fields = adding(record.fields, Attr.EXCEPTION_TYPE, raised[1].decode())
