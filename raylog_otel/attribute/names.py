"""Who wrote a record, in the user's terms: the actor, task, rank, trial, dataset or replica."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter, itemgetter

from raylog_otel.attribute.index import OwnerIndex, Worker
from raylog_otel.attribute.owners import Owner
from raylog_otel.knowledge import libraries
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.parse.fields import adding
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.parse.state import ParserState
from raylog_otel.records import MILLISECOND, Attributes, Chunk, Record, Value
from raylog_otel.schema import FIELD_PREFIX, Attr

_NAMING_SEARCH = LiteralSearch(libraries.NAMING_LITERALS)
_STATED_RANK = FIELD_PREFIX + Attr.RANK
_MAY_BE_CUT_S = 60.0  # In a backlog, a chunk's last mark may be that of bytes which follow it.


def of_log(log: LogInfo, state: ParserState, index: OwnerIndex, node_id: str) -> Attributes:
    """Those that hold for all of a log, up to its next marker."""
    if log.kind is Kind.DATA and (found := libraries.DATASET_LOG.fullmatch(log.key)):
        return {Attr.DATASET: found["dataset"]}
    if log.kind not in (Kind.WORKER, Kind.TRAIN):
        return state.names()
    worker = index.worker(log.worker_id)
    names: dict[str, Value] = {}
    if worker.name == libraries.TRAIN_WORKER:
        rank = index.ranks.get((worker.node_id or node_id, worker.pid))
        names |= {} if rank is None else {Attr.RANK: rank}
    if log.kind is Kind.TRAIN and worker.name:
        names[Attr.ACTOR] = worker.name
    if found := libraries.OPERATOR.fullmatch(state.actor_name or state.task_name):
        names[Attr.OPERATOR] = found["of_actor"] or found[0]
    return {**names, **worker.names, **state.names()}


def _keep_known_rank(names: Attributes, records: list[Record]) -> None:
    """Where Train has given the process's rank, another that a line states is data, as LoRA's."""
    if (known := names.get(Attr.RANK)) is None:
        return
    for record in records:
        if (stated := record.fields.attributes.get(Attr.RANK, known)) != known:
            record.fields = record.fields.adding({Attr.RANK: known, _STATED_RANK: stated})


def of_replica(owner: Owner) -> Attributes:
    stated = {
        Attr.APPLICATION: owner.application,
        Attr.DEPLOYMENT: owner.deployment,
        Attr.REPLICA: owner.replica,
    }
    return {key: name for key, name in stated.items() if name}


def name_subjects(log: LogInfo, data: bytes, records: list[Record], state: ParserState) -> None:
    """Tags the lines in which Tune and Data tell of a trial, a dataset or an operator."""
    if log.kind not in (Kind.DRIVER, Kind.DATA):
        return
    for record in map(records.__getitem__, _NAMING_SEARCH.indexes(data, records)):
        module = record.fields.attributes.get(Attr.CODE_FILE)
        if trial := libraries.NAMED_TRIAL.match(record.body):
            record.fields = adding(record.fields, Attr.TRIAL, trial["name"].decode())
        elif module:
            named = libraries.NAMED_DATASET.search(record.body, 0, 500)
            dataset = named["dataset"].decode() if named else ""
            if module == libraries.PROGRESS_MODULE:
                dataset = state.dataset = dataset or state.dataset
            found = libraries.NAMED_OPERATOR.match(record.body)
            operator = found and (found["failed"] or (dataset and found["running"]))
            stated = {Attr.DATASET: dataset, Attr.OPERATOR: operator.decode() if operator else ""}
            for key, name in stated.items():
                if name:
                    record.fields = adding(record.fields, key, name)


def by_time(
    log: LogInfo,
    chunk: Chunk,
    records: list[Record],
    names: Attributes,
    owner: Owner,
    index: OwnerIndex,
) -> Iterator[tuple[Attributes, list[Record]]]:
    """Adds the trial or the dataset, where all the time in which a line was written has one."""
    _keep_known_rank(names, records)
    worker = index.workers.get(log.worker_id) if log.kind is Kind.WORKER else None
    if worker and worker.trials and Attr.ACTOR in names:
        found = (
            (_trial(worker, log.stream, first, last), some)
            for first, last, some in _write_times(chunk, records)
        )
    elif worker and Attr.OPERATOR in names and owner.submission_id:
        found = (
            (_dataset(str(names[Attr.OPERATOR]), owner.submission_id, first, last, index), some)
            for first, last, some in _write_times(chunk, records)
        )
    else:
        yield names, records
        return
    for more, groups in groupby(found, itemgetter(0)):
        yield {**more, **names}, [record for _, some in groups for record in some]


def _write_times(chunk: Chunk, records: list[Record]) -> Iterator[tuple[int, int, list[Record]]]:
    """Records that were written between two times. A file's time is that of its last line."""
    timeline = ParserState.loads(chunk.parser_state).timeline
    is_same_mark = timeline.written == chunk.marks[0].time // MILLISECOND * MILLISECOND
    before = timeline.not_before if is_same_mark else timeline.written
    is_whole = not chunk.more and chunk.quiet_s < _MAY_BE_CUT_S
    start = 0
    for mark in chunk.marks:
        end = bisect_left(records, mark.end, start, key=attrgetter("offset"))
        under = records[start:end]
        is_exact = not chunk.copied and (is_whole or mark is not chunk.marks[-1])
        if under and is_exact and chunk.data.find(b"\n", under[-1].offset) + 1 == mark.end:
            if len(under) > 1:
                yield before, mark.time, under[:-1]
            before, under = mark.time, under[-1:]
        if under:
            yield before, chunk.copied or mark.time, under
        start, before = end, 0 if chunk.copied else mark.time


def _trial(worker: Worker, stream: str, first: int, last: int) -> Attributes:
    span = worker.trials[max(bisect_right(worker.trials, last, key=attrgetter("start")) - 1, 0)]
    # Nothing was written between the stream's last write before the trial was seen, and then.
    written = span.writes.get(stream, span.start)
    is_since = first >= span.start or first + MILLISECOND > written < last
    if not (is_since and span.start <= last <= span.end):
        return {}
    run = {Attr.TRAIN_RUN: span.experiment} if worker.name == libraries.TRAIN_WORKER else {}
    return {Attr.TRIAL: span.name, **run}


def _dataset(
    operator: str, submission_id: str, first: int, last: int, index: OwnerIndex
) -> Attributes:
    running = [
        name
        for name, each in index.submission(submission_id).executions.items()
        if operator in each.operators and each.start <= last and first <= (each.end or first)
    ]
    return {Attr.DATASET: running[0]} if len(running) == 1 else {}
