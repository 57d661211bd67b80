"""Who wrote a record, in the user's terms: the actor, task, rank, trial, dataset or replica."""

from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.attribute.owners import Owner
from raylog_otel.knowledge import libraries
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.parse.state import ParserState
from raylog_otel.records import Attributes, Value
from raylog_otel.schema import Attr


def of_log(log: LogInfo, state: ParserState, index: OwnerIndex, node_id: str) -> Attributes:
    """Those that hold for all of a log, up to its next marker."""
    if log.kind not in (Kind.WORKER, Kind.TRAIN):
        return state.names()
    worker = index.worker(log.worker_id)
    names: dict[str, Value] = {}
    if worker.name == libraries.TRAIN_WORKER:
        rank = index.ranks.get((worker.node_id or node_id, worker.pid))
        names |= {} if rank is None else {Attr.RANK: rank}
    if log.kind is Kind.TRAIN and worker.name:
        names[Attr.ACTOR] = worker.name
    return {**names, **worker.names, **state.names()}


def of_replica(owner: Owner) -> Attributes:
    stated = {
        Attr.APPLICATION: owner.application,
        Attr.DEPLOYMENT: owner.deployment,
        Attr.REPLICA: owner.replica,
    }
    return {key: name for key, name in stated.items() if name}
