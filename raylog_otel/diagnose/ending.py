"""How a driver ended. An error that it printed and outlived did not end it."""

import re
import signal
from dataclasses import replace
from itertools import takewhile

from raylog_otel.diagnose import errors
from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.job import Job
from raylog_otel.diagnose.output import Output, Printed, first_line
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.diagnose.tracebacks import read_tracebacks
from raylog_otel.knowledge import messages
from raylog_otel.knowledge.failures import cluster
from raylog_otel.records import MINUTE, Entry
from raylog_otel.schema import Attr, Cause

_LAST_LINES = 5  # So many may follow the traceback of a program that caught it, and then exited.
_LAST_ERROR_WITHIN = 30  # Lines.
_NOT_FOUND = 127  # A shell's exit code.
_LONGEST_EXIT = 10 * MINUTE  # Exit handlers may upload a run's files.
_FATAL_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "SIGKILL")
_SAYS_IT_FAILED = re.compile(r"(?i)\b(?:fail\w*|abort\w*|giving up|exiting|cannot|refus\w+)\b")
_OF_A_TOOL = re.compile(r"(?!(?:warn|info|note|debug|hint|usage))[a-z][\w.-]{1,30}: \w")
_HYDRA = ("Error executing job with overrides", "Set the environment variable HYDRA_FULL_ERROR")


def of_job(job: Job, driver: Output, table: FailureTable) -> Error | None:
    """For a job that failed. The head gives a reason only where the driver could not run on."""
    if job.end and (reason := _heads_reason(job.end, table)):
        return reason
    name = fatal_signal(job)
    crash = driver.crash() if name or job.exit_code != 1 else None
    if name or crash:
        return _of_crash(crash or errors.of_signal(job.exit or _last(job), name), driver)
    if fatal := _fatal_traceback(job, driver):
        return fatal.error
    return _of_exit(job, driver) if job.exit_code or job.exit is None else None


def fatal_signal(job: Job) -> str:
    """Python gives a signal as its negative, which a launcher may exit with. A shell adds 128."""
    numbers = {name: signal.Signals[name] for name in _FATAL_SIGNALS}
    return next(
        (name for name, n in numbers.items() if job.exit_code in (-n, 128 + n, 256 - n)), ""
    )


def last_error(output: Output) -> Error | None:
    """The error among a process's last lines that it did not say it would get over."""
    headings = {each.traceback.heading for each in output.errors if each.traceback}
    last = [
        each
        for each in output.errors
        if each.lines_after < _LAST_ERROR_WITHIN
        and (not each.traceback or len(each.following) <= _LAST_LINES)
        and each.error.type != "SystemExit"
        and not (each.error.line in headings and each.error.line.endswith(":"))
    ]
    if not last or last[-1].says_it_went_on:
        return None
    # A known failure, or else the first of several lines, says more than a final "giving up".
    near = [each for each in last[-4:] if each.lines_after - last[-1].lines_after <= 4]
    found = [each.error for each in near if not each.says_it_went_on]
    return next((each for each in found[::-1] if each.is_root and each.summary), found[0])


def last_words(output: Output) -> str:
    """To follow a sentence on how the process ended."""
    if error := last_error(output):
        return f"after {error.line}"
    last = output.last_lines(1)
    return f"its last line: {first_line(last[0])}" if last else ""


def _heads_reason(end: Entry, table: FailureTable) -> Error | None:
    reason = (
        messages.job_outcome(end.body)[1]
        if messages.JOB_ENDED.match(end.body.encode())
        else end.body
    )
    matches = table.matches(reason)
    installs = [each for each in matches if each.failure.cause == Cause.INSTALL]
    if match := next(iter(installs or matches), None):
        line = reason.strip().partition("\n")[0]
        return Error(end, match.failure, line, *match[1:], end.body)
    if found := read_tracebacks([end]):
        return errors.of_traceback(found[-1], table)
    if stated := end.get(Attr.REASON):
        return Error(end, cluster.UNKNOWN, stated, words=stated)
    return None


def _of_crash(crash: Error, driver: Output) -> Error:
    """Native code often says what is wrong just before it aborts."""
    before = last_error(driver)
    if crash.words == "SIGABRT" and not (before and before.summary):
        # A watchdog's report of a lost peer is long, and the stacks of all threads follow it.
        echoes = [each for each in driver.errors if each.error.failure.is_echo]
        recent = [each.error for each in echoes if each.lines_after < _LAST_ERROR_WITHIN]
        before = next((each for each in recent if each.summary), before)
    if before and before.failure is not cluster.EXCEPTION and crash.words != "SIGKILL":
        return before
    return replace(crash, related=last_words(driver))


def _fatal_traceback(job: Job, driver: Output) -> Printed | None:
    # With several ranks in the log, each may have ended with a traceback of its own.
    tracebacks = [each for each in driver.tracebacks if not each.is_in_thread]
    fatal = [each for each in tracebacks if _was_fatal(each, job)]
    uncaught = [each for each in fatal if each.traceback and each.traceback.is_from_the_top]
    # In a shell's pipeline, the writer fails once its reader has.
    uncaught = [each for each in uncaught if each.error.type != "BrokenPipeError"] or uncaught
    if not (fatal := uncaught or fatal):
        return None
    last_of_rank = {each.error.entry.get(Attr.RANK): each for each in fatal}
    if "" in last_of_rank:
        return last_of_rank[""]
    return next((each for each in last_of_rank.values() if each.error.is_root), fatal[0])


def _was_fatal(printed: Printed, job: Job) -> bool:
    assert printed.traceback
    if printed.says_it_went_on:
        return False
    following = printed.following
    if job.exit_code not in (1, None):  # Python's own code for an exception is 1.
        return not following and printed.error.failure.cause != Cause.EXCEPTION
    next_lines = (each.body for each in printed.stream[printed.end : printed.end + _LAST_LINES])
    if any(each.startswith(_HYDRA) for each in (printed.traceback.heading, *next_lines)):
        return True
    if printed.traceback.is_from_the_top and not printed.error.entry.get(Attr.LOGGER):
        logged = (each.time for each in printed.stream[printed.end :] if each.severity)
        return not job.ended or next(logged, job.ended) > job.ended - _LONGEST_EXIT
    has_own_verdict = any(_SAYS_IT_FAILED.search(each.body) for each in following)
    return len(following) <= _LAST_LINES and not has_own_verdict


def _of_exit(job: Job, driver: Output) -> Error | None:
    """With no traceback, the program's last error, or else its last words."""
    error, last = last_error(driver), driver.last_lines(1)
    if job.exit_code == _NOT_FOUND:
        return _of_missing_command(job, driver)
    if error and job.exit_code in (1, None) and not error.type and errors.names_exception(error):
        return error  # A syntax error has no traceback.
    if error and error.failure is not cluster.EXCEPTION and not error.type:
        return _as_exit(error)
    if not job.exit_code:
        return None
    row = cluster.EXIT
    if error and error.type and last and last[0].time >= error.time and last[0] is not error.entry:
        return Error(last[0], row, words=first_line(last[0]), related=f"after {error.line}")
    if len(complaints := _complaints(driver)) > 1:
        words = f"{first_line(complaints[0])}; {first_line(complaints[-1])}"
        return Error(complaints[0], row, words=words)
    if error:
        return replace(error, failure=row, summary="", words=_completed(error, driver))
    entry = last[0] if last else job.exit or _last(job)
    return Error(entry, row, words=first_line(entry) if last else "")


def _complaints(driver: Output) -> list[Entry]:
    """The last lines that tools signed with their names. The first of them says why."""
    last = driver.last_lines(_LAST_LINES)[::-1]
    signed = takewhile(lambda each: not each.severity and _OF_A_TOOL.match(each.body), last)
    return list(signed)[::-1]


def _completed(error: Error, driver: Output) -> str:
    """A line that ends in a colon goes on in the next."""
    following = [each.following for each in driver.errors if each.error is error]
    rest = following[0][:1] if following and error.line.endswith(":") else []
    return " ".join([error.line, *map(first_line, rest)])


def _of_missing_command(job: Job, driver: Output) -> Error:
    """A shell has this code for a missing command, and the loader for a missing library."""
    last = driver.last_lines(_LAST_LINES)
    said = [each for each in last if "not found" in each.body] or last
    error = last_error(driver)
    if error and error.summary and error.entry in said:
        return _as_exit(error)
    entry = said[-1] if said else job.exit or _last(job)
    return Error(entry, cluster.COMMAND_NOT_FOUND, words=first_line(entry) if said else "")


def _as_exit(error: Error) -> Error:
    """A known failure that was only printed is no exception."""
    if error.failure.cause != Cause.EXCEPTION:
        return error
    return replace(error, failure=replace(error.failure, cause=Cause.EXIT))


def _last(job: Job) -> Entry:
    return job.end or job.start or Entry(0, "", 0, {})
