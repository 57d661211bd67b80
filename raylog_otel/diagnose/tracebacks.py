"""Reads the tracebacks in one writer's records, however they are drawn, cut or nested.

It goes line by line, so it does not matter where framing has put the ends of records.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from raylog_otel.records import Entry
from raylog_otel.schema import Attr

_MOST_MESSAGE_LINES, _LONGEST_LINE = 120, 8000
_MOST_STRAY_LINES = 20  # Other threads' prints between a traceback's frames and its exception.
_MOST_EXCEPTIONS = 200
_UNDERLINE = " \t\r^~"  # Ray leaves these behind where it drops a frame of its own.

# The margin of an exception group, and a rank's prefix that another process has quoted.
_MARGIN = re.compile(r" {2,40}(?:\| ?|\+ (?=Exception Group))|\[rank\d+\]: ?")
_HEADER = re.compile(r"Traceback \(most recent call last\)(?::| ─+╮)\s*$")
_REMOTE_CALL = re.compile(
    r"ray::(?P<name>\S{1,500}?)(?:\(\))? \(pid=(?P<pid>\d{1,9})(?:, ip=(?P<address>[^,)]{1,64}))?"
)
_FRAME = re.compile(
    r'[ >] {1,20}File "(?P<path>.{1,500}?)", line (?P<line>\d+)(?:,? in (?P<function>.{1,200}))?$'
)
_DUMPED_FRAME = re.compile(r'  File ".{1,500}", line \d+ in ')  # By faulthandler: no exception.
_BOXED_FRAME = re.compile(r"│ (?P<path>\S{1,500}):(?P<line>\d+) in (?P<function>\S{1,200})")
_RAISED = re.compile(
    r"((?:[\w<>]{1,100}\.){1,20}\w{1,100}|_?[A-Z]\w{0,100})(?:\([\w.]{1,200}\))?(?:: |:?$)"
)
_ANY_RAISED = re.compile(r"(\w{1,100}): ")
_GROUP_MEMBER = re.compile(r" +\+[-+]+ \d+ -+$")
_RANK_BLOCK = re.compile(r"\[Rank (\d+)[\d, ]{0,2000} Error Snippet\]:")
_LIBRARY = re.compile(r"-packages/|/lib/python\d|^<(?!string)|^python/ray/|\.p[xy][xi]$")


class Link(Enum):
    """How an exception is joined to the one that is printed before it."""

    FIRST = auto()  # It begins a traceback, a member of a group, or a rank's block.
    CAUSED = auto()  # It was raised from that one.
    HANDLING = auto()  # It was raised while that one was handled.
    INSIDE = auto()  # It is quoted in that one's message.


_LINKS = {
    "The above exception was the direct cause": Link.CAUSED,
    "During handling of the above exception": Link.HANDLING,
}


class Frame(NamedTuple):
    path: str
    line: str
    function: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" + (f" in {self.function}" if self.function else "")


class Call(NamedTuple):
    """The task or the actor's method in which Ray says that an exception was raised."""

    name: str
    pid: str
    address: str


@dataclass(slots=True)
class Raised:
    """One exception. Nothing marks the end of its message, so `later` may be other output."""

    link: Link
    rank: str
    frames: list[Frame] = field(default_factory=list)
    call: Call | None = None
    type: str = ""
    message: list[str] = field(default_factory=list)  # From its type on, in the same record.
    later: list[str] = field(default_factory=list)
    wraps: bool = False  # Its message quotes the exceptions that follow.
    is_boxed: bool = False  # rich has drawn it, and has wrapped its message.


@dataclass(slots=True)
class Traceback:
    entry: Entry
    heading: str  # The line before it.
    start: int  # The index of its first record.
    raised: list[Raised] = field(default_factory=list)
    end: int = 0  # The index of the first record after its last exception's own.

    @property
    def is_from_the_top(self) -> bool:
        """Python begins the traceback of an exception that nothing caught at the top level."""
        firsts = (each.frames[0].function for each in self.raised if each.frames)
        return any(name in ("<module>", "_run_module_as_main") for name in firsts)


def own_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame that is in no library."""
    return next((each for each in reversed(frames) if not _LIBRARY.search(each.path)), None)


def frames_in(stack: str) -> list[Frame]:
    """Of the crashed thread in a stack from faulthandler, outermost first."""
    current = re.split(r"(?:Current thread|Stack) .{0,40}\(most recent call first\):", stack)[-1]
    found = map(_FRAME.match, current.partition("\n\n")[0].splitlines())
    return [_frame(each) for each in found if each][::-1]


def read_tracebacks(entries: Sequence[Entry]) -> list[Traceback]:
    reader = _Reader()
    for index, entry in enumerate(entries):
        reader.read(entry, index)
    return [each for each in reader.found if any(raised.message for raised in each.raised)]


class _Reader:
    def __init__(self) -> None:
        self.found: list[Traceback] = []
        self._open: Raised | None = None
        self._link: Link | None = None  # Announced by the line before, for the next traceback.
        self._rank = self._previous = ""
        self._call: Call | None = None  # Named by the last line that is not indented.
        self._has_members = False
        self._indent = self._strays = self._index = self._message_index = 0

    def read(self, entry: Entry, index: int) -> None:
        self._entry, self._index = entry, index
        is_logged = entry.get(Attr.CODE_FILE) or entry.get(Attr.LOGGER)
        if self._open and self._open.message and is_logged:
            self._open = None
        for line in entry.body.split("\n"):
            line = line[:_LONGEST_LINE]
            if margin := _MARGIN.match(line):
                line = line[margin.end() :]
            self._read_line(line.rstrip())
            if line.strip(_UNDERLINE):
                self._previous = line.strip()
            if line[:1].strip():  # Indented lines below a call are its frames, or what is left.
                self._call = _call_in(line)

    def _read_line(self, line: str) -> None:
        raised = self._open
        if line.startswith(" " * self._indent):
            line = line[self._indent :]
        if "Traceback (m" in line and (header := _HEADER.search(line)):
            before = line[: header.start()]
            if raised and not raised.message and _RAISED.match(before):
                self._name(raised, before)
            self._begin(is_quoted=bool(raised and before.strip()) and self._is_fresh())
            self._indent = len(line) - len(line.lstrip(" "))
        elif self.found and (link := next((v for k, v in _LINKS.items() if k in line[:45]), None)):
            self._link, self._open = link, None
        elif raised and _GROUP_MEMBER.match(line):
            self._begin_member(raised, self._rank)
        elif raised and line.startswith("[Rank ") and (block := _RANK_BLOCK.match(line)):
            self._begin_member(raised, block[1])
        elif _DUMPED_FRAME.match(line):
            return
        elif frame := _FRAME.match(line) or _BOXED_FRAME.match(line):
            if not raised or raised.message:
                raised = self._begin(is_quoted=bool(self._call))
            raised.frames.append(_frame(frame))
            raised.is_boxed = line.startswith("│")
        elif raised and raised.message and self._call and _RAISED.match(line):
            self._name(self._begin(is_quoted=True), line)  # Ray raised it, so it has no frames.
        elif raised and raised.message:
            self._continue_message(raised, line)
        elif raised and line and not line.startswith((" ", "\t", "│", "╰")):
            self._read_after_frames(raised, line)

    def _read_after_frames(self, raised: Raised, line: str) -> None:
        # A class may be named in lower case, and a rank's block need not be a traceback.
        is_last_of_block = self._index == self.found[-1].start and self._entry.body.endswith(line)
        if _RAISED.match(line) or is_last_of_block or (raised.rank and not raised.frames):
            self._name(raised, line)
        else:
            self._strays += 1
            self._open = raised if self._strays < _MOST_STRAY_LINES else None

    def _begin(self, *, is_quoted: bool) -> Raised:
        """Opens the exception whose frames follow."""
        last, link = self._open, self._link
        if last and not (last.message or last.frames):
            return last
        if last and last.message and (is_quoted or self._announces_another(last)):
            last.wraps, link = True, Link.INSIDE
        if link is None:
            self.found.append(Traceback(self._entry, self._previous, self._index))
            self._rank, self._indent, self._has_members = self._entry.get(Attr.RANK), 0, False
        return self._add(link or Link.FIRST)

    def _begin_member(self, group: Raised, rank: str) -> None:
        group.wraps |= not self._has_members
        self._rank, self._has_members = rank, True
        self._add(Link.FIRST)

    def _add(self, link: Link) -> Raised:
        self._open, self._link, self._strays = Raised(link, self._rank), None, 0
        self._open.call = self._call
        if len(self.found[-1].raised) < _MOST_EXCEPTIONS:
            self.found[-1].raised.append(self._open)
        return self._open

    def _name(self, raised: Raised, line: str) -> None:
        named = _RAISED.match(line) or _ANY_RAISED.match(line)
        raised.type, raised.message = named[1] if named else "", [line]
        self._message_index, self.found[-1].end = self._index, self._index + 1

    def _continue_message(self, raised: Raised, line: str) -> None:
        """Of a long one the start and the end are kept: torchrun puts the root cause last."""
        lines = raised.message if self._index == self._message_index else raised.later
        lines += [line] if line else ()
        if len(lines) > _MOST_MESSAGE_LINES:
            del lines[_MOST_MESSAGE_LINES // 2]

    def _is_fresh(self) -> bool:
        """Whether the open exception's message is in this record, or the one before."""
        return self._index - self._message_index <= 1

    def _announces_another(self, raised: Raised) -> bool:
        lines = [*raised.message, *raised.later]
        if self._previous.startswith(("Exception ignored", "Exception in thread")):
            return False
        introduces = self._previous.endswith(("Original exception:", "following error:"))
        return introduces or (len(lines) == 1 and lines[0].endswith(":") and " " in lines[0])


def _call_in(line: str) -> Call | None:
    found = _REMOTE_CALL.search(line) if "ray::" in line else None
    return Call(*found.groups("")) if found else None


def _frame(found: re.Match[str]) -> Frame:
    return Frame(found["path"], found["line"], found["function"] or "")
