"""The checks of `raylog-otel doctor`, and the outcome of one."""

from typing import NamedTuple

OK, NOTE, FAIL = "ok", "note", "fail"


class Finding(NamedTuple):
    check: str
    status: str
    detail: str
    fix: str = ""
