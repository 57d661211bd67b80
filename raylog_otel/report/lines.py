"""A job's records as its page shows them."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from raylog_otel.query import job_output
from raylog_otel.query.store import WORK_SOURCES, Query
from raylog_otel.records import Entry
from raylog_otel.schema import Attr, Event, Origin, Source, Tag

_OWN_OUTPUT = job_output.own(Query())


class Writer(NamedTuple):
    """All that the page says of a line but its time and text. Many lines share one."""

    node: str
    name: str
    lane: str  # Its role, or its name less the pid. Empty for the node's own lane.
    origin: str
    file: str
    level: str
    event: str
    is_traceback: bool
    is_default: bool  # Shown before the reader picks an origin.


class Line(NamedTuple):
    number: int  # From 1, among all of the job's records.
    time: int  # Milliseconds since the epoch, which JavaScript's numbers can hold.
    writer: Writer
    body: str


def writer_of(entry: Entry) -> Writer:
    return _writer(entry.severity, tuple(entry.fields.items()))


@lru_cache(maxsize=4096)
def _writer(severity: int, items: tuple[tuple[str, str], ...]) -> Writer:
    entry = Entry(0, "", severity, dict(items))
    is_own = any(query.fits_fields(severity, entry.fields) for query in _OWN_OUTPUT)
    is_setup = is_own and entry.get(Attr.SOURCE) == Source.RUNTIME_ENV and not entry.event
    return Writer(
        node=entry.place or entry.get(Tag.CLUSTER) or "no node",
        name="set-up" if is_setup else job_output.writer(entry),
        lane=_lane(entry),
        origin=entry.get(Attr.ORIGIN),
        file=entry.get(Attr.FILE),
        level=entry.level,
        event=entry.event,
        is_traceback=Attr.EXCEPTION_TYPE in entry.fields,
        is_default=is_own or _is_milestone(entry.fields),
    )


def _lane(entry: Entry) -> str:
    source = entry.get(Attr.SOURCE)
    if role := job_output.role(entry):
        return role
    if entry.get(Attr.ORIGIN) == Origin.RAY or source not in WORK_SOURCES:
        return ""
    return source if source == Source.DRIVER else job_output.kind_of_process(entry)


def _is_milestone(fields: Mapping[str, str]) -> bool:
    """Every event, but for the many set-ups that install nothing."""
    event = fields.get(Attr.EVENT)
    return fields.get(Attr.CACHE_HIT) == "false" if event == Event.ENV_READY else bool(event)
