"""Which of a job's records a person wants to see, and what to call their writers."""

from dataclasses import replace

from raylog_otel.knowledge import files
from raylog_otel.query.store import Match, Query
from raylog_otel.records import ERROR, FATAL, WARN, Entry
from raylog_otel.schema import Attr, Event, Origin, Source

_APART_FROM_JOBS = (Source.SERVE, Source.TPU, Source.SYSTEM, Source.EVENT)
_BAD_NEWS = (
    Event.ENV_FAILED,
    Event.JOB_FAILED,
    Event.JOB_WAITING,
    Event.OOM_KILL,
    Event.WORKER_CRASH,
    Event.TPU_ERROR,
    Event.GPU_ERROR,
)
_DRIVER_LOGS = files.driver_log("").removesuffix(".log")


def own(query: Query) -> list[Query]:
    """Narrows a query to the user's lines, and to Ray's word of a failure or to the driver."""
    # The first release sent no origin.
    own = query.where_any(Match(Attr.ORIGIN, (Origin.USER, "")), Match(Attr.EVENT, _BAD_NEWS))
    of_ray = query.where(Attr.ORIGIN, Origin.RAY, Origin.DEVICE)
    to_driver = of_ray.where_any(Match(Attr.FILE, (_DRIVER_LOGS,), prefix=True))

    def at_least(severity: int, some: Query) -> Query:
        return replace(some, min_severity=max(query.min_severity, severity))

    return [
        own,
        at_least(FATAL, of_ray),
        # What Ray logs as an error inside a job's processes is harmless, or is in its output too.
        at_least(ERROR, of_ray.where(Attr.SOURCE, *_APART_FROM_JOBS)),
        at_least(WARN, to_driver),
        to_driver.where(Attr.CODE_FILE, ""),  # Ray's notices are printed, not logged.
    ]


def role(entry: Entry) -> str:
    """Its trial, replica or rank, as in `rank 3`. Empty if it has none."""
    get = entry.get
    roles = {
        "trial": get(Attr.TRIAL),
        "replica": get(Attr.REPLICA) and f"{get(Attr.DEPLOYMENT)}/{get(Attr.REPLICA)}",
        "rank": get(Attr.RANK),
        "local rank": "" if get(Attr.RANK) else get(Attr.LOCAL_RANK),
    }
    return " ".join(f"{kind} {name}" for kind, name in roles.items() if name)


def kind_of_process(entry: Entry) -> str:
    names = Attr.PROCESS_TITLE, Attr.OPERATOR, Attr.ACTOR, Attr.TASK, Attr.SOURCE
    return next(filter(None, map(entry.get, names)), "")


def writer(entry: Entry) -> str:
    """In the user's terms where there are any, and otherwise the process or the file."""
    get, source = entry.get, entry.get(Attr.SOURCE)
    is_rays = get(Attr.ORIGIN) == Origin.RAY
    if said := role(entry):
        return f"{Origin.RAY} on {said}" if is_rays else said
    if get(Attr.PID) and source in (Source.WORKER, Source.TPU, Source.DRIVER):
        return f"{kind_of_process(entry)}[{get(Attr.PID)}]"
    if source in (Source.DRIVER, Source.EVENT) and is_rays:
        return Origin.RAY
    return source if source == Source.DRIVER else get(Attr.FILE) or source
