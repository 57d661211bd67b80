"""What a traceback or an error line comes down to: the innermost error that explains the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from raylog_otel.diagnose.table import FailureTable, Match
from raylog_otel.diagnose.tracebacks import (
    Call,
    Frame,
    Link,
    Raised,
    Traceback,
    own_frame,
    read_tracebacks,
)
from raylog_otel.knowledge.failures import cluster
from raylog_otel.knowledge.failures.row import Failure, Role
from raylog_otel.records import ERROR, Entry
from raylog_otel.schema import Attr, Cause

# Programs catch these to choose what to do next, so what goes wrong then is the real error.
_CONTROL_FLOW = (
    *("KeyError", "IndexError", "AttributeError", "StopIteration", "StopAsyncIteration"),
    *("ImportError", "ModuleNotFoundError", "FileNotFoundError", "Empty", "CancelledError"),
)
# The same, but worth a word, since they may be why the handler ran at all.
_OF_THE_WORLD = ("ImportError", "ModuleNotFoundError", "FileNotFoundError")
# asyncio ends a wait with these, and with no message they say nothing of their own.
_OF_A_TIMER = ("CancelledError", "TimeoutError")
# A bug in a handler or in clean-up code, which hides the error that it was for.
_OF_A_HANDLER = ("AttributeError", "NameError", "UnboundLocalError")
# How a line with no level begins if it reports an error, and does not just speak of one.
_ERROR_LINE = re.compile(
    r"\s*(?:[\w.]{0,200}(?:Error|Exception|Interrupt|Exit)(?:\([\w.]+\))?(?::|$)"
    r"|what\(\): |(?i:fatal|error|panic)\b[\w .']{0,100}:|\S{1,200}: (?i:fatal |internal )?error\b"
    r"|[\w ./-]{0,60}\b(?i:failed|error|exception|caught)\b[\w ./-]{0,60}: "
    r"|.{0,200} NCCL WARN |.{0,400} Assertion `|/bin/\w+: |\S{1,200}: line \d+: "
    r"|FAILED \S"
    r"|(?:Could not|Couldn't|Cannot|Unable to|Failed to) \w"
    r"|[\w./-]{1,100}(?: \(\w+\))?: .{0,400}\b(?:[Cc]annot|No such file|not found|denied)\b)"
)
_NAMES_EXCEPTION = re.compile(r"[\w.]{0,200}(?:Error|Exception|Interrupt)(?::|$)")
_SEE_ELSEWHERE = re.compile(r"(?i)\b(?:see|check)\b.{0,30}\b(?:above|logs?)\b")
_GOES_ON = re.compile(r":$|\d validation errors? for ")
_NAMED_PID = re.compile(r"\bpid(?:=|: |\(s\) | )(\d{1,9})\b")
_TRIAL = re.compile(r"Trial task failed for trial (\S{1,200})")


@dataclass(frozen=True, slots=True)
class Error:
    """Something that went wrong, as one record tells of it."""

    entry: Entry
    failure: Failure
    line: str = ""  # The error's own first line.
    summary: str = ""  # What its row calls it.
    words: str = ""  # The deciding ones.
    text: str = ""  # All that it says, with its wrappers, to look for ids in.
    type: str = ""
    frame: Frame | None = None
    call: Call | None = None
    rank: str = ""
    trial: str = ""
    related: str = ""  # Another exception of its chain, in words that join it on.
    points_elsewhere: bool = False  # It only says that the error is in another place.

    @property
    def time(self) -> int:
        return self.entry.time

    @property
    def is_root(self) -> bool:
        return self.failure.role is Role.ROOT and not self.points_elsewhere

    @property
    def is_of_machine(self) -> bool:
        """Of a node's memory or devices, so that it matters which node."""
        return self.failure.cause in (Cause.OOM, Cause.TPU, Cause.GPU)

    @property
    def named_pid(self) -> str:
        """The last process that it names, which is the innermost."""
        return str((_NAMED_PID.findall(self.text) or [""])[-1])


def of_traceback(traceback: Traceback, table: FailureTable) -> Error:
    """Of several ranks or members of a group, the first that did not just echo another."""
    chains: list[list[Raised]] = []
    for raised in traceback.raised:
        if raised.link is Link.FIRST:
            chains.append([])
        chains[-1].append(raised)
    text = "\n".join(line for each in traceback.raised for line in (*each.message, *each.later))
    leaves = [[each for each in chain if each.message and not each.wraps] for chain in chains]
    errors = [_of_chain(traceback.entry, chain, table) for chain in leaves if chain]
    if errors:
        error = min(errors, key=lambda each: (not each.is_root, each.failure.is_echo))
    else:  # What it wraps was cut off.
        outer = next(each for each in traceback.raised if each.message)
        error = _of_raised(traceback.entry, outer, table)
        error = replace(error, points_elsewhere=True, rank=traceback.raised[-1].rank)
    if error.failure.cause != Cause.INSTALL:
        # Whatever the installer raised, it is the install that failed.
        outers = (
            _of_raised(traceback.entry, each, table) for each in traceback.raised if each.wraps
        )
        error = next((each for each in outers if each.failure.cause == Cause.INSTALL), error)
    trial = _TRIAL.search(traceback.heading)
    return replace(error, text=text, trial=trial[1] if trial else "")


def of_line(entry: Entry, table: FailureTable) -> Error | None:
    """None for a record that reports no error, whatever it mentions."""
    if entry.body.startswith(("{", "(raylet")):
        return None
    line = entry.body.partition("\n")[0].strip()
    match = table.match(entry.body, is_native=is_native_line(entry))
    is_sites = match and table.is_sites(match.failure) and line.startswith(match.failure.patterns)
    if not (entry.severity >= ERROR or is_sites or _is_error_line(entry, line, match)):
        return None
    match = match or Match(cluster.EXCEPTION, "", line)
    return Error(entry, match.failure, line, *match[1:], entry.body, rank=entry.get(Attr.RANK))


def of_record(entry: Entry, table: FailureTable) -> Error | None:
    found = read_tracebacks([entry]) if "File " in entry.body or "│" in entry.body else []
    return of_traceback(found[-1], table) if found else of_line(entry, table)


def of_signal(entry: Entry, name: str, frame: Frame | None = None) -> Error:
    return Error(entry, cluster.SIGNAL, words=name, frame=frame)


def as_failure(error: Error, failure: Failure) -> Error:
    return replace(error, failure=failure, summary=failure.summary)


def waited_in_vain(error: Error) -> bool:
    """For a peer, or on a queue."""
    return error.failure.is_echo or error.type.endswith("Empty")


def names_exception(error: Error) -> bool:
    return bool(_NAMES_EXCEPTION.match(error.line))


def _is_error_line(entry: Entry, line: str, match: Match | None) -> bool:
    if entry.severity:
        # A warning of C++ states a fact. One of Python is as often advice.
        return entry.level == "WARN" and bool(is_native_line(entry) or _ERROR_LINE.match(line))
    # `print(error)` begins with the message itself, and does not go on as a sentence about it.
    patterns = match.failure.patterns if match else ()
    rests = [line.removeprefix(each) for each in patterns if line.startswith(each)]
    return bool(_ERROR_LINE.match(line)) or any(not re.match(r"s? [a-z]", each) for each in rests)


def is_native_line(entry: Entry) -> bool:
    return entry.get(Attr.CODE_FILE).endswith((".cc", ".cpp", ".h"))


def _of_chain(entry: Entry, chain: Sequence[Raised], table: FailureTable) -> Error:
    """A chain is printed from its first exception to the one that was raised last."""
    read = [(each, _of_raised(entry, each, table)) for each in chain]
    telling = [pair for pair in read if not pair[1].points_elsewhere and _says_something(pair[0])]
    if not telling:
        return read[-1][1]
    while len(telling) > 1 and _was_routine(telling[0][0], telling[1][0]):
        telling.pop(0)
    root = telling[0][1]
    if root.failure is cluster.EXCEPTION or root.failure is cluster.TIMEOUT:
        # A library often turns a low-level error into one that has a row.
        known = (error for raised, error in telling[1:] if raised.link is Link.CAUSED)
        root = next((each for each in known if each.is_root and each.summary), root)
    first, last = read[0][1], telling[-1][1]
    is_reworded = root.summary and root.failure is last.failure
    if root is not last and not is_reworded and root.words.partition(": ")[2] not in last.line:
        return replace(root, related=f"which led to {last.line}")
    if root is not first and first.type in _OF_THE_WORLD:
        return replace(root, related=f"after {first.line}")
    return root


def _of_raised(entry: Entry, raised: Raised, table: FailureTable) -> Error:
    own = "\n".join(raised.message)
    match = table.match(own)
    line = raised.message[0]
    goes_on = raised.is_boxed or not raised.type or _GOES_ON.search(line)
    if match or goes_on or raised.type.startswith("ray."):
        match = table.match("\n".join([own, *raised.later])) or match
    if goes_on:
        more = [each.strip() for each in (*raised.message[1:], *raised.later) if _has_words(each)]
        is_one_line = line.endswith(":") and not (
            raised.is_boxed or "".join(more[:1]).endswith(":")
        )
        line = " ".join([line, *more[: 1 if is_one_line else 3]])
    if match is None or match.failure.role is Role.HARMLESS:
        match = Match(cluster.EXCEPTION, "", line)
    words = line if match.words == raised.message[0].strip() else match.words
    points_elsewhere = match.failure.role is Role.WRAPPER or (
        match.failure is cluster.EXCEPTION
        and (raised.type == "SystemExit" or bool(_SEE_ELSEWHERE.search(line)))
    )
    return Error(
        entry,
        match.failure,
        line,
        match.summary,
        words,
        type=raised.type,
        frame=own_frame(raised.frames),
        call=raised.call,
        rank=raised.rank,
        points_elsewhere=points_elsewhere,
    )


def _says_something(raised: Raised) -> bool:
    """JAX, Train and multiprocessing chain on exceptions that only carry a traceback."""
    return not raised.type.endswith(("Traceback", "StackTrace", "StackTraceBeforeTransformation"))


def _was_routine(raised: Raised, following: Raised) -> bool:
    name = raised.type.rpartition(".")[2]
    is_hidden = following.type in _OF_A_HANDLER
    if raised.message == [raised.type] and name in _OF_A_TIMER:
        return True
    return following.link is Link.HANDLING and name in _CONTROL_FLOW and not is_hidden


def _has_words(line: str) -> bool:
    return any(map(str.isalnum, line))
