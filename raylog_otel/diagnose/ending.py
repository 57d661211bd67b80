"""Which of a driver's last lines ended it. An error that it printed and outlived did not."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from raylog_otel.knowledge import failures, messages
from raylog_otel.knowledge.failures import Failure
from raylog_otel.records import Entry
from raylog_otel.schema import Attr, Cause

_LAST_LINES = 3
_MOST_LINES_AT_EXIT = 100  # The rest of a message, and what libraries print as Python shuts down.
# Python begins the traceback of an exception that nothing caught at the script's top level.
_FROM_THE_TOP = re.compile(
    r"Traceback \(most recent call last\):\n.*, in (?:<module>|_run_module_as_main)$", re.MULTILINE
)
_BARE = re.compile(r"(?:\[rank\d+\]: |\s*\+ Exception Group )?Traceback ")
# A syntax error has no traceback, and one with a prefix on each line is not joined up.
_EXCEPTION_LINE = re.compile(r"(?:\[rank\d+\]: )?[\w.]{0,200}(?:Error|Exception|Interrupt)(?::|$)")
_WENT_ON = re.compile(
    r"(?i)\b(?:retrying|recover(?:ed|ing)|continuing|carrying on|falling back|resuming|skipping)\b"
)


class Ending(NamedTuple):
    """The record with which a job ended."""

    entry: Entry
    text: str  # With the lines that follow, since nothing marks where a message ends.
    failure: Failure


def own_lines(tail: Sequence[Entry]) -> list[Entry]:
    return [each for each in tail if each.body.strip() and not _is_foreign(each.body)]


def outlived(tail: Sequence[Entry]) -> list[Entry]:
    """The tracebacks after which the driver said that it was going on."""
    pairs = itertools.pairwise(own_lines(tail))
    return [line for line, then in pairs if line.get(Attr.EXCEPTION_TYPE) and _went_on(then)]


def of_driver(tail: Sequence[Entry], exit_code: int | None) -> Ending | None:
    lines = own_lines(tail)
    raised = [at for at, line in enumerate(lines) if line.get(Attr.EXCEPTION_TYPE)]
    if raised:
        entry, after = lines[raised[-1]], lines[raised[-1] + 1 :]
        text = "\n".join(each.body for each in (entry, *after))
        failure = failures.recognise(text if len(after) <= _LAST_LINES else entry.body)
        if _was_fatal(entry, after, exit_code, failure):
            return Ending(entry, text, failure or failures.EXCEPTION)
    for entry in reversed(lines[max(len(lines) - _LAST_LINES, raised[-1] + 1 if raised else 0) :]):
        if _went_on(entry):
            break
        if failure := failures.recognise(entry.body):
            is_exception = exit_code == 1 and _EXCEPTION_LINE.match(entry.body)
            if failure.cause == Cause.EXCEPTION and not is_exception:
                failure = replace(failure, cause=Cause.EXIT)
            return Ending(entry, entry.body, failure)
        if exit_code == 1 and entry is lines[-1] and _EXCEPTION_LINE.match(entry.body):
            return Ending(entry, entry.body, failures.EXCEPTION)
    return None


def _was_fatal(
    entry: Entry, after: list[Entry], exit_code: int | None, failure: Failure | None
) -> bool:
    if any(map(_went_on, after)):
        return False
    if exit_code not in (1, None):  # Python's own code for an exception is 1.
        return not after and failure is not None and failure.cause != Cause.EXCEPTION
    uncaught = _BARE.match(entry.body) and _FROM_THE_TOP.search(entry.body)
    return len(after) <= (_MOST_LINES_AT_EXIT if uncaught else 0)


def _went_on(line: Entry) -> bool:
    return not line.get(Attr.EXCEPTION_TYPE) and _WENT_ON.search(line.body) is not None


def _is_foreign(line: str) -> bool:
    """Ray's own lines, and exceptions that end no program."""
    is_harmless = line.startswith(("Exception ignored", "Exception in thread"))
    return is_harmless or bool(messages.NOT_THE_DRIVERS.match(line))
