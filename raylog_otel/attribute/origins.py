"""Whether a record is the user's, Ray's or the device's."""

from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.knowledge import origins
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.parse import prefixes
from raylog_otel.parse.fields import adding
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.parse.state import ParserState
from raylog_otel.records import Record
from raylog_otel.schema import Attr, Origin

_SEARCH = LiteralSearch(origins.RAYS_LINE_LITERALS)


def of_log(log: LogInfo, state: ParserState, index: OwnerIndex) -> str:
    match log.kind:
        case Kind.WORKER:
            actor = index.worker(log.worker_id).name or state.actor_name
            is_users = actor not in origins.RAYS_ACTORS
        case Kind.SERVE:
            is_users = log.name.startswith("replica_")
        case Kind.TRAIN:
            is_users = log.name.startswith("ray-train-app-")
        case Kind.TPU:
            return Origin.DEVICE
        case kind:
            is_users = kind in (Kind.DRIVER, Kind.SETUP, Kind.CUSTOM)
    return Origin.USER if is_users else Origin.RAY


def mark_rays_lines(log: LogInfo, data: bytes, records: list[Record]) -> None:
    """Those that Ray's internals wrote amid a job's own output. They stay in its batches."""
    if log.kind not in (Kind.WORKER, Kind.DRIVER):
        return
    for record in map(records.__getitem__, _SEARCH.indexes(data, records)):
        is_rays, start = origins.RAYS_LINE.match, record.offset
        if is_rays(data, start) or is_rays(data, prefixes.text_start(data, start)):
            record.fields = adding(record.fields, Attr.ORIGIN, Origin.RAY)
