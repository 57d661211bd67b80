"""Finds a node by any of its names, and reads what shows what became of it."""

import difflib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter

from raylog_otel.diagnose import suspects
from raylog_otel.diagnose.groups import DiagnosedJob
from raylog_otel.diagnose.job import host_of
from raylog_otel.diagnose.node_fate import Fate, NodeRecords, fate
from raylog_otel.diagnose.same_job import job_key
from raylog_otel.diagnose.suspects import Suspect
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.knowledge import files, messages
from raylog_otel.query.catalog import Catalog, within
from raylog_otel.query.period import diagnosed
from raylog_otel.query.store import Match, Query, Store
from raylog_otel.records import ERROR, MINUTE, Entry
from raylog_otel.schema import FILE_SOURCES, Attr, Event, JobState, Source, Tag

_MOST_LIVES = 5  # Of one host.
_MOST_NODES, _MOST_ERRORS, _MOST_CHOICES = 5000, 100, 5
_ATTEMPTS = (Event.NODE_STARTING, Event.NODE_START_FAILED)
_OWN_EVENTS = (Event.NODE_STARTED, Event.NODE_STOPPED, Event.NODE_START_FAILED)
_OF_THE_GCS = (messages.NODE_LEFT, *messages.NODE_REGISTERED_WORDS)
_OF_THE_RAYLET = (messages.RAYLET_STARTED, messages.RAYLET_SHUTDOWN, messages.RAYLET_DRAIN)
_RAYLETS_FILE = Match(Attr.FILE, ("raylet.",), prefix=True)


class NoSuchNode(Exception):
    """A name fits no node, or several. `choices` has a record of each, or of the near matches."""

    def __init__(self, message: str, choices: list[Entry], *, ambiguous: bool) -> None:
        super().__init__(message)
        self.choices, self.ambiguous = choices, ambiguous


@dataclass(frozen=True, slots=True)
class NodeAnswer:
    fate: Fate
    earlier: list[Fate]  # Of the nodes before it on the host that was named, latest first.
    hit: list[DiagnosedJob]  # By the end of any of these.
    others: list[DiagnosedJob]  # That ran on them.
    suspect: Suspect | None  # If jobs fail on them, and succeed elsewhere.


def answer(
    store: Store, name: str, table: FailureTable, since: int = 0, cluster: str = ""
) -> NodeAnswer:
    """Raises NoSuchNode."""
    lives = _find(store, name, Query(since=since, needs_diagnoses=False).of_cluster(cluster))
    fates = [fate(each, table, time.time_ns()) for each in reversed(lives)]
    if not (joined := [each for each in fates if each.records.node_id]):
        return NodeAnswer(fates[0], [], [], [], None)
    catalog = Catalog(store, max(since, min(each.records.started for each in joined)), cluster)
    jobs = catalog.jobs()
    near = {job for job in jobs if any(each.may_concern(job) for each in joined)}
    failing = {job_key(job) for job in near if job.state == JobState.FAILED} - {None}
    wanted = [job for job in jobs if job in near or job_key(job) in failing]
    runs = diagnosed(store, catalog, wanted, table)
    here = [run for run in runs if any(each.has_run(run) for each in joined)]
    hit = [run for run in here if any(each.has_hit(run) for each in joined)]
    node_ids = {each.records.node_id for each in joined}
    suspect = next((e for e in suspects.find(runs, catalog.nodes) if e.node_ids & node_ids), None)
    return NodeAnswer(fates[0], fates[1:], hit, [e for e in here if e not in hit], suspect)


def _find(store: Store, name: str, scope: Query) -> list[NodeRecords]:
    """The node, or the latest of those that followed each other on one host, oldest first."""
    found = _last_records(store, scope.on_nodes([name])) or _as_the_gcs_knows(store, name, scope)
    ambiguity = NoSuchNode(f"{len(found)} nodes fit {name!r}", found, ambiguous=True)
    hosts, clusters = set(map(host_of, found)), {each.get(Tag.CLUSTER) for each in found} - {""}
    if len(found) > 1 and (len(hosts) > 1 or "" in hosts or len(clusters) > 1):
        raise ambiguity
    joined = [NodeRecords(each) for each in found if each.get(Tag.NODE_ID)][-_MOST_LIVES:]
    for entry in store.read([q for each in joined for q in _queries(each)]) if joined else ():
        for life in joined:
            _file(entry, life)
    joined.sort(key=attrgetter("started"))
    if any(not old.had_ended_by(new.started) for old, new in pairwise(joined)):
        raise ambiguity
    attempts = [NodeRecords(each, [each]) for each in found if not each.get(Tag.NODE_ID)]
    return [*joined, *attempts]


def _last_records(store: Store, of_nodes: Query) -> list[Entry]:
    """Of each node, oldest first. A start that has made no node yet counts if nothing followed."""
    signs = Match(Attr.SOURCE, FILE_SOURCES), Match(Attr.EVENT, (Event.HEARTBEAT, *_OWN_EVENTS))
    queries = [
        replace(of_nodes, last=1, per=Tag.NODE_ID).where_any(*signs),
        replace(of_nodes, last=1, per=Tag.HOST).where(Attr.EVENT, *_ATTEMPTS, Event.NODE_STARTED),
    ]
    found = list(store.read(queries))
    starts = {e.get(Tag.HOST): e for e in found if e.event in (*_ATTEMPTS, Event.NODE_STARTED)}
    by_id = {each.get(Tag.NODE_ID): each for each in found if each.get(Tag.NODE_ID)}
    attempts = [each for each in starts.values() if not each.get(Tag.NODE_ID)]
    return sorted([*by_id.values(), *attempts], key=lambda each: each.time)


def _as_the_gcs_knows(store: Store, name: str, scope: Query) -> list[Entry]:
    """By its address, or if its own records are missing."""
    latest = replace(scope, last=_MOST_NODES)
    queries = [
        *(replace(latest, text=each).where(Attr.FILE, files.GCS_LOG) for each in _OF_THE_GCS),
        latest.where(Attr.EVENT, Event.NODE_DEAD, Event.NODE_STARTED),
        replace(latest, text=messages.RAYLET_STARTED).where_any(_RAYLETS_FILE),
    ]
    known: dict[str, Entry] = {}
    fitting: dict[str, Entry] = {}
    for entry in store.read(queries):
        if node_id := _subject(entry):
            names = {key: entry.get(key) for key in (Tag.CLUSTER, Tag.SESSION)}
            names |= {Tag.NODE_ID: node_id, Tag.HOST: entry.get(Attr.DEAD_NODE_HOST)}
            node = known.setdefault(node_id, Entry(0, "", 0, names))
            if not host_of(node):
                node = known[node_id] = node._replace(fields=names)
            is_called = Query().on_nodes([name]).fits_fields(0, names)
            if is_called or node_id in fitting or name == messages.node_death(entry.body).address:
                fitting[node_id] = node._replace(time=0)
        else:
            known[entry.get(Tag.NODE_ID)] = entry
    if not fitting:
        raise NoSuchNode(f"found no node {name!r}", _near(name, [*known.values()]), ambiguous=False)
    read = _last_records(store, scope.where(Tag.NODE_ID, *fitting))
    read_ids = {each.get(Tag.NODE_ID) for each in read}
    return [*(node for node_id, node in fitting.items() if node_id not in read_ids), *read]


def _queries(life: NodeRecords) -> Iterator[Query]:
    anywhere = Query(needs_diagnoses=False)
    own = anywhere.where(Tag.NODE_ID, life.node_id)
    yield own.where(Attr.EVENT, *_OWN_EVENTS)
    yield from (replace(own, text=each).where_any(_RAYLETS_FILE) for each in _OF_THE_RAYLET)
    for event in (Event.HEARTBEAT, Event.KERNEL_OOM_KILL):
        yield replace(own, last=1).where(Attr.EVENT, event)
    errors = replace(own, min_severity=ERROR, last=_MOST_ERRORS)
    yield errors.where(Attr.SOURCE, Source.SYSTEM, Source.RUNTIME_ENV)
    yield replace(own, text=messages.GCS_STOPPED).where(Attr.FILE, files.GCS_LOG)
    gcs = within(life.scope, anywhere).where(Attr.FILE, files.GCS_LOG)
    yield from (replace(gcs, text=each) for each in _OF_THE_GCS)
    yield anywhere.where(Attr.EVENT, Event.NODE_DEAD).where(Attr.DEAD_NODE_ID, life.node_id)
    if pod := host_of(life.last):
        until = life.last.time + 10 * MINUTE if life.last.time else 0
        of_pod = replace(anywhere, until=until, last=_MOST_ERRORS).where(Tag.POD, pod)
        yield of_pod.where(Attr.EVENT, Event.CONTAINER_EXIT, Event.POD_EVENT)


def _file(entry: Entry, life: NodeRecords) -> None:
    if entry.get(Attr.SOURCE) == Source.KUBERNETES:
        life.reports += [entry] if entry.get(Tag.POD) == host_of(life.last) else []
    elif subject := _subject(entry):
        life.reports += [entry] if subject == life.node_id else []
    elif entry.get(Tag.NODE_ID) == life.node_id:
        life.own.append(entry)


def _subject(entry: Entry) -> str:
    """The node that a report of the GCS is about."""
    is_report = entry.get(Attr.FILE) == files.GCS_LOG and any(e in entry.body for e in _OF_THE_GCS)
    return messages.node_death(entry.body).node_id if is_report else entry.get(Attr.DEAD_NODE_ID)


def _near(name: str, known: Sequence[Entry]) -> list[Entry]:
    """Or else the latest."""
    by_host = {host_of(each).lower(): each for each in known if host_of(each)}
    holding = [each for each in by_host if name.lower() in each]
    names = dict.fromkeys(holding + difflib.get_close_matches(name.lower(), by_host))
    return [*([by_host[each] for each in names] or reversed(known))][:_MOST_CHOICES]
