"""Finds in Serve's logs the error behind an application or a request that failed."""

import re
from dataclasses import replace

from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.history import ONE_STEP, History
from raylog_otel.diagnose.output import Output
from raylog_otel.knowledge import messages


def points_to_serve(ending: Error) -> bool:
    return bool(
        messages.FAILED_APPLICATION.search(ending.text)
        or messages.FAILED_REQUEST.search(ending.line)
    )


def error_behind(history: History, ending: Error) -> Error | None:
    """Serve's processes may be another job's, so they go by the application or by the time."""
    if messages.FAILED_APPLICATION.search(ending.text):
        words = set(re.findall(r"[\w-]+", ending.line))
        lines = [
            each
            for each in history.records.serve
            if words & set(messages.APPLICATION.findall(each.body))
        ]
    else:
        lines = [each for each in history.records.serve if abs(each.time - history.end) < ONE_STEP]
    found = [each.error for each in Output(lines, history.table).errors if each.error.is_root]
    telling = [each for each in found if each.type] or [each for each in found if each.summary]
    if not telling:
        return None
    is_health = telling[-1].entry.body.startswith(messages.FAILED_HEALTH_CHECK)
    return replace(
        telling[-1],
        related="in a health check of Serve" if is_health else f"which led to {ending.line}",
    )
