"""Gives records their owners, and decides which may wait for one to be learnt."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

from raylog_otel.attribute import names, origins, owners, serve, setups
from raylog_otel.attribute.bounded import Recent
from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.attribute.owners import About, Owner, Question, awaiting
from raylog_otel.attribute.wait_owners import of_wait, tells_of_waits, with_further_demands
from raylog_otel.knowledge import files, libraries, messages
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.node.identity import Node, SessionNodes
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.parse.state import ParserState, marker_runs
from raylog_otel.records import SECOND, Attributes, Chunk, Record
from raylog_otel.schema import Tag

OWNER_WAIT_S = 5.0

_ONE_OWNER = (Kind.WORKER, Kind.CORE, Kind.TRAIN, Kind.SUPERVISOR, Kind.SERVE, Kind.CUSTOM)
_RECORDS = attrgetter("records")
_NAMING_SEARCH = LiteralSearch(messages.NAMING_LITERALS)  # Other system lines are nobody's.


class Run(NamedTuple):
    """Records of one owner, with the actor's and task's names in force."""

    owner: Owner
    origin: str  # Unless a record has its own.
    names: Attributes
    records: list[Record]


class Attribution:
    """With `live`, records may wait. `ask_gcs` queues a question, and says if it gets an answer."""

    def __init__(
        self,
        index: OwnerIndex,
        nodes: SessionNodes,
        ask_gcs: Callable[[Question], bool],
        *,
        live: bool,
    ) -> None:
        self.nodes = nodes
        self._index, self._ask_gcs, self._live = index, ask_gcs, live
        self._first_asked: Recent[Question, float] = Recent()

    def of_log(self, log: LogInfo, state: ParserState) -> Owner:
        start = min(node.started_ns for node in self.nodes.all)
        owner = owners.of_log(log, state, self._index, start)
        if log.node_number and not self.nodes.numbered(log.node_number):
            # A further node's first lines can be read before the list of nodes has it.
            return owner._replace(question=awaiting("node", str(log.node_number)))
        if log.kind is Kind.CORE and owner.job_id and not self._has_gcs:
            # A core log starts before anything shows whether the job is Ray's own.
            unsure = not self._index.jobs.is_users(owner.job_id)
            return owner._replace(question=awaiting("kind of", owner.job_id) if unsure else None)
        return owner

    def assign(
        self, log: LogInfo, chunk: Chunk, records: list[Record], state: ParserState
    ) -> Iterator[Run]:
        """The records less the markers, in runs that are in the order of their first records."""
        index = self._index
        origins.mark_rays_lines(log, chunk.data, records)
        names.name_subjects(log, chunk.data, records, state)
        if not records:
            return
        has_markers = log.kind is Kind.WORKER
        for marked in marker_runs(chunk, records, state) if has_markers else [records]:
            owner, origin = self.of_log(log, state), origins.of_log(log, state, index)
            of_log = names.of_log(log, state, index, self.nodes.own.node_id)
            for named, some in names.by_time(log, chunk, marked, of_log, owner, index):
                for run in self._by_owner(log, chunk, Run(owner, origin, named, some), state):
                    yield self._with_serve(log, run)

    def must_wait(self, owner: Owner, chunk: Chunk, first: Record | None, now: float) -> bool:
        """Whether a record, or the whole chunk, should wait for an answer. Asking is done here."""
        question = owner.question
        if question is None or not self._live:
            return False
        if question.about is not About.FILES and self._has_gcs:
            coming = self._ask_gcs(question)
        else:
            # Of a backlog, the files have long said what they will say.
            age_s = chunk.quiet_s + ((chunk.marks[-1].time - first.time) / SECOND if first else 0)
            may_be_exec = question.about is About.JOB and bool(self._index.running_execs)
            in_files = question.about in (About.FILES, About.INSTALL)
            coming = (
                in_files or (may_be_exec and not owner.submission_id)
            ) and age_s < OWNER_WAIT_S
        asked_s = now - self._first_asked.setdefault(question, now)
        held_s = 0.0 if first and first.offset else chunk.held_s
        return coming and not chunk.final and max(asked_s, held_s) < OWNER_WAIT_S

    def by_resource(
        self, log: LogInfo, owner: Owner, records: list[Record]
    ) -> list[tuple[Attributes, list[Record]]]:
        """Several nodes may have written to one folder, and so to one file."""
        if node := _writer(log, owner, self.nodes):
            return [(_resource(node, owner), records)]
        by_node: dict[str, tuple[Attributes, list[Record]]] = {}
        for record in records:
            node = self.nodes.at(record.time, tpu=log.kind is Kind.TPU)
            if node.node_id not in by_node:
                by_node[node.node_id] = _resource(node, owner), []
            by_node[node.node_id][1].append(record)
        return list(by_node.values())

    def _by_owner(
        self, log: LogInfo, chunk: Chunk, whole: Run, state: ParserState
    ) -> Iterator[Run]:
        if log.kind is Kind.SERVE and not log.key.startswith(libraries.REPLICA_LOG):
            # Requests to several applications alternate, and a batch for each would cost too much.
            by_owner = defaultdict(list)
            for record, owner in serve.of_lines(whole.records, state, self._index):
                by_owner[owner].append(record)
            yield from (whole._replace(owner=key, records=some) for key, some in by_owner.items())
            return
        if log.kind in _ONE_OWNER:
            yield whole
            return
        records, start = list(whole.records), 0
        for owner, same in groupby(self._of_records(log, chunk, records, state, whole.owner)):
            end = start + len(list(same))
            yield Run(owner, whole.origin, whole.names, records[start:end])
            start = end

    def _with_serve(self, log: LogInfo, run: Run) -> Run:
        if run.owner.application or run.owner.replica:
            return run._replace(names={**run.names, **names.of_replica(run.owner)})
        owner = serve.without_borrowed_id(log, run.owner, run.records[0].time, self._index)
        return run if owner is run.owner else run._replace(owner=owner)

    def _of_records(
        self, log: LogInfo, chunk: Chunk, records: list[Record], state: ParserState, whole: Owner
    ) -> list[Owner]:
        """The owner of each. A line about several jobs gets a copy in `records` for each."""
        index = self._index
        match log.kind:
            case Kind.RAYLET | Kind.SYSTEM | Kind.DATA:
                return _of_system_lines(log, chunk.data, records, whole, index)
            case Kind.DRIVER:
                return owners.of_driver_lines(records, whole)
            case Kind.TPU:
                questions = (owners.tpu_question(log, record, index) for record in records)
                return [whole._replace(question=each) if each else whole for each in questions]
            case Kind.SETUP:
                return setups.of_setup_lines(log, records, state, index, self.nodes)
            case Kind.AGENT:
                return list(setups.of_agent_lines(log, chunk, records, index, self.nodes))
            case _:
                if log.key in files.AUTOSCALER_LOGS:
                    records[:] = [each for one in records for each in with_further_demands(one)]
                return [
                    of_wait(log, record, index) or owners.of_event_line(record, index)
                    for record in records
                ]

    @property
    def _has_gcs(self) -> bool:
        return self._live and self.nodes.own.can_ask_gcs


def _of_system_lines(
    log: LogInfo, data: bytes, records: list[Record], whole: Owner, index: OwnerIndex
) -> list[Owner]:
    found = [whole] * len(records)
    by_ids, has_waits = owners.SystemLines(index).owner, tells_of_waits(log)
    has_kills, kills = log.kind is Kind.RAYLET, []
    for at in _NAMING_SEARCH.indexes(data, records):
        record = records[at]
        if has_kills and messages.MEMORY_KILL.match(record.body):
            kills.append(at)
        else:
            found[at] = (has_waits and of_wait(log, record, index)) or by_ids(record)
    for at in reversed(kills):
        copies = records[at : at + 1] = owners.copies_for_victims(records[at])
        found[at : at + 1] = [owners.of_memory_kill(copy, index) for copy in copies]
    return found


def in_file_order(log: LogInfo, runs: list[Run]) -> list[Record]:
    if len(runs) == 1:
        return runs[0].records
    records = list(chain.from_iterable(map(_RECORDS, runs)))
    if log.kind is Kind.SERVE:  # The runs of a proxy's log overlap.
        records.sort(key=attrgetter("offset"))
    return records


def merged(log: LogInfo, runs: list[Run]) -> list[Run]:
    """Joins each owner's runs. In Ray's own logs they alternate, seven records to a run.

    A job's own output keeps its order on a console, so there only neighbours are joined.
    """
    if len(runs) == 1:
        return runs
    keeps_order = log.kind in _ONE_OWNER or log.kind is Kind.DRIVER
    joined: list[Run] = []
    by_key: dict[object, list[Record]] = {}
    for owner, origin, named, records in runs:
        key = owner.job_id, owner.submission_id, owner.node_id, origin, *named.items()
        if (gathered := by_key.get(key)) is None:
            if keeps_order:
                by_key.clear()
            gathered = by_key[key] = []
            joined.append(Run(owner, origin, named, gathered))
        gathered += records
    return joined


def _writer(log: LogInfo, owner: Owner, nodes: SessionNodes) -> Node | None:
    if not nodes.others:
        return nodes.own
    if owner.node_id and (node := nodes.with_id(owner.node_id)):
        return node
    # Ray 2.44 numbers only the raylet's files, so an agent's unnumbered one may be any node's.
    if log.node_number or (log.node_number == 0 and log.key.startswith("raylet")):
        return nodes.numbered(log.node_number or 0)
    return None


def _resource(node: Node, owner: Owner) -> Attributes:
    ids = {Tag.JOB_ID: owner.job_id, Tag.SUBMISSION_ID: owner.submission_id}
    return {**node.resource, **{key: value for key, value in ids.items() if value}}
