"""Finds the error behind a Serve application that this job deployed, or a request to one."""

import re
from dataclasses import replace

from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.history import ONE_BURST, ONE_STEP, History
from raylog_otel.diagnose.output import Output
from raylog_otel.knowledge import libraries, messages
from raylog_otel.records import Entry
from raylog_otel.schema import Attr

# A client gets only the status from a replica that raised.
_FAILED_REQUEST = re.compile(r"(?<![\w.,=/-])500(?![\w/%]|[.,]\d)|Internal Server Error")
_OF_HTTP = re.compile(r"(?i)http|status|server|response|request|smoke|\bgot\b|returned|== 200")
_URL_ELSEWHERE = re.compile(r"https?://(?!localhost|127\.0\.0\.1|[^/\s]{1,300}:8000)")


def points_to_serve(ending: Error) -> bool:
    return bool(messages.FAILED_APPLICATION.search(ending.text)) or _is_failed_request(ending)


def is_controllers(entry: Entry) -> bool:
    return f"serve/{entry.get(Attr.FILE)}".startswith(libraries.CONTROLLER_LOG)


def error_behind(history: History, ending: Error) -> Error | None:
    """It may be a wrapper in turn, such as vLLM's or that of a replica that died."""
    if messages.FAILED_APPLICATION.search(ending.text):
        lines = _of_named_application(history, ending)
    else:
        lines = _of_last_requests(history)
    found = [each.error for each in Output(lines, history.table).errors]
    roots = [each for each in found if each.is_root]
    telling = (
        [each for each in roots if each.type]
        or [each for each in roots if each.summary]
        or [each for each in found if each.type and each.named_pid]
    )
    if not telling:
        return None
    is_health = telling[-1].entry.body.startswith(messages.FAILED_HEALTH_CHECK)
    led_to = f"which led to {ending.line or ending.words}"
    return replace(telling[-1], related="in a health check of Serve" if is_health else led_to)


def _is_failed_request(ending: Error) -> bool:
    said = ending.line or ending.words
    return bool(_FAILED_REQUEST.search(said) and _OF_HTTP.search(said)) and not (
        _URL_ELSEWHERE.search(said)
    )


def _of_named_application(history: History, ending: Error) -> list[Entry]:
    """The job's error names it, so it does not matter which job deployed it."""
    words = set(re.findall(r"[\w-]+", ending.line))
    lines = history.records.serve
    return [each for each in lines if words & set(messages.APPLICATION.findall(each.body))]


def _of_last_requests(history: History) -> list[Entry]:
    return [
        each
        for each in history.records.serve
        if -ONE_BURST < each.time - history.end < ONE_STEP and not is_controllers(each)
    ]
