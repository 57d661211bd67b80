"""Reads evidence of ownership out of whole lines of a log. Reading a line twice changes nothing."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from sys import intern
from typing import NamedTuple

from raylog_otel.attribute.applications import Claim
from raylog_otel.attribute.bounded import LIMIT, forget_oldest
from raylog_otel.attribute.index import RAY_ITSELF, Execution, OwnerIndex, line_key
from raylog_otel.attribute.installs import Env, Install, QuotedFailure, Role, read_env
from raylog_otel.attribute.waits import WAIT_SEARCH, read_wait
from raylog_otel.knowledge import exec_jobs, files, libraries, messages
from raylog_otel.knowledge.files import NO_JOB, Kind, LogInfo
from raylog_otel.parse import prefixes
from raylog_otel.parse.recurring import for_recurring_text
from raylog_otel.parse.search import LiteralSearch, matching_lines
from raylog_otel.parse.timestamps import Clock, utc_offset
from raylog_otel.records import MILLISECOND
from raylog_otel.schema import Attr


class Excerpt(NamedTuple):
    """Whole lines of a log, from `offset` on."""

    log: LogInfo
    data: bytes
    offset: int
    clock: Clock
    written: int

    def time(self, found: re.Match[bytes]) -> int:
        return self.clock.exact(*found.group("stamp", "fraction"))

    def lines_with(self, search: LiteralSearch) -> Iterator[tuple[int, bytes]]:
        """The stamped lines that hold a literal, with their times."""
        for line in search.lines(self.data):
            if stamp := messages.ANY_LINE.match(line):
                yield self.time(stamp), line


_RAYLET_SEARCH = LiteralSearch(messages.RAYLET_LITERALS)
_GCS_SEARCH = LiteralSearch(messages.GCS_LITERALS)
_CONTROLLER_SEARCH = LiteralSearch(libraries.CONTROLLER_LITERALS)
_DEPLOYED_SEARCH = LiteralSearch(libraries.DEPLOYED_LITERALS)
_DATASET_SEARCH = LiteralSearch([b"plan of Dataset", b" execution f"])

Reader = Callable[[Excerpt, OwnerIndex], None]


def reader_for(log: LogInfo) -> Reader | None:
    if reader := _READERS.get(log.kind):
        return reader
    if log.has_job_events:
        return _job_events
    if log.key == files.GCS_LOG:
        return _gcs
    if log.key == files.AUTOSCALER_LOGS[0]:
        return _autoscaler
    if log.key.startswith(libraries.CONTROLLER_LOG):
        return _serve_controller
    if log.key.startswith(libraries.REPLICA_LOG):
        return _replica
    if log.key.startswith("dashboard") and log.key.endswith(".log"):
        return _dashboard
    return None


def _worker(excerpt: Excerpt, index: OwnerIndex) -> None:
    worker = index.worker(excerpt.log.worker_id)
    for key, value in map(re.Match.groups, matching_lines(messages.MARKER, excerpt.data)):
        if key == b"job_id":
            worker.job_id = worker.job_id or intern(value.decode().replace(NO_JOB, ""))
        elif worker.name is None:
            worker.name = intern(_text(value)) if key == b"actor_name" else ""
    if worker.job_id and worker.name == messages.SUPERVISOR_ACTOR:
        if named := messages.SUPERVISED.search(excerpt.data):
            worker.submission_id = named[1].decode(errors="replace")
        # A user may call an actor so too, but then the GCS knows better.
        if not index.jobs.is_certain(worker.job_id):
            index.jobs.state(worker.job_id, RAY_ITSELF)
    elif worker.job_id and worker.name is not None:
        index.jobs.saw_user_work(worker.job_id)
    if worker.name == libraries.TRAIN_WORKER and (rank := libraries.OWN_RANK.search(excerpt.data)):
        worker.names = {Attr.RANK: int(rank[1]), **worker.names}
    _listed_ranks(excerpt, index)
    if worker.name and worker.name.startswith(libraries.SERVE_ACTORS):
        index.applications.hosts.add(worker.job_id)
        if replica := libraries.REPLICA_ACTOR.match(worker.name):
            index.applications.saw_name(replica["application"])
        for name, _ in libraries.ROUTE.findall(excerpt.data):
            index.applications.saw_name(_text(name))
        index.serve_workers[excerpt.log.worker_id] = worker
        if not worker.serve_instance and (line := messages.SERVE_LINE.search(excerpt.data)):
            worker.serve_instance = line["instance"].decode(errors="replace")


def _listed_ranks(excerpt: Excerpt, index: OwnerIndex) -> None:
    for found in libraries.LISTED_RANK.finditer(excerpt.data):
        index.ranks[found["node"].decode(), int(found["pid"])] = int(found["rank"])


def _train(excerpt: Excerpt, index: OwnerIndex) -> None:
    worker = index.worker(excerpt.log.worker_id)
    worker.names = names = dict(worker.names)
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        line = json.loads(excerpt.data.partition(b"\n")[0])
        names[Attr.TRAIN_RUN] = str(line["run_name"])[:500]
        names[Attr.RANK] = int(line["world_rank"])  # A controller has none.


def _serve_controller(excerpt: Excerpt, index: OwnerIndex) -> None:
    applications = index.applications
    for line in _CONTROLLER_SEARCH.lines(excerpt.data):
        if (stamp := messages.ANY_STAMP.search(line, 0, 200)) is None:
            continue
        time = excerpt.time(stamp)
        if found := libraries.DEPLOYING.search(line):
            applications.named(_text(found["application"])).saw_deploy(time)
        elif found := libraries.BUILDING.search(line):
            applications.named(_text(found["application"])).is_from_config = True
        elif found := libraries.OUTDATED.search(line):
            applications.named(_text(found["application"])).confirm_deploy()
        elif found := libraries.REPLICA_STARTS.search(line):
            replica = applications.saw_replica(found["replica"].decode(), time)
            replica.application = _text(found["application"])
            replica.deployment = _text(found["deployment"])
            applications.named(replica.application).last_replica = time
        elif found := libraries.REPLICA_RUNS.search(line):
            process = found["node"].decode(), int(found["pid"])
            applications.replica_ids[process] = found["replica"].decode()


def _replica(excerpt: Excerpt, index: OwnerIndex) -> None:
    letters, replica_id = libraries.replica_of_file(excerpt.log.name)
    if stamp := messages.ANY_STAMP.search(excerpt.data, 0, 200):
        replica = index.applications.saw_replica(replica_id, time := excerpt.time(stamp))
        replica.file_letters, replica.logged = letters, min(replica.logged or time, time)


def _deployed(excerpt: Excerpt, index: OwnerIndex) -> None:
    """An exception has no stamp, and is no later than the file's last write."""
    submission_id = excerpt.log.submission_id
    connected = index.submission(submission_id).connected
    for line in _DEPLOYED_SEARCH.lines(excerpt.data) if connected else ():
        if (found := libraries.DEPLOYED.search(line)) and not _is_echo(line, index):
            claims = index.applications.named(_text(found["ready"] or found["failed"])).claims
            if stamp := messages.ANY_STAMP.search(line, 0, found.start()):
                claims.add(Claim(excerpt.time(stamp), connected, submission_id))
            elif not any(each[1:] == (connected, submission_id) for each in claims):
                claims.add(Claim(excerpt.written, connected, submission_id))


def _text(name: bytes) -> str:
    return name.decode(errors="replace")


def _is_echo(line: bytes, index: OwnerIndex) -> bool:
    return bool(prefixes.is_echo(line)) or index.is_workers_pid(prefixes.echoed_pid(line))


def _core(excerpt: Excerpt, index: OwnerIndex) -> None:
    log = excerpt.log
    if node := messages.WORKER_NODE.search(excerpt.data):
        index.worker(log.worker_id).node_id = node[1].decode()
    if log.job_id and messages.CORE_STARTS.encode() in excerpt.data[:500]:
        first = messages.ANY_STAMP.search(excerpt.data)
        index.jobs.saw_core_log(excerpt.time(first) if first else 0, log.job_id)


def _supervisor(excerpt: Excerpt, index: OwnerIndex) -> None:
    ids = {key.decode(): value.decode() for key, value in messages.CONTEXT_ID.findall(excerpt.data)}
    if "worker_id" in ids and "job_id" in ids:
        worker = index.worker(ids["worker_id"])
        worker.submission_id, worker.node_id = excerpt.log.submission_id, ids.get("node_id", "")
        worker.job_id, worker.name = ids["job_id"], messages.SUPERVISOR_ACTOR
        index.submission(excerpt.log.submission_id).supervisor = worker
        index.jobs.state(ids["job_id"], RAY_ITSELF)


def _connects(excerpt: Excerpt, index: OwnerIndex) -> list[int]:
    """When a driver logged that it was connected, in text or in JSON. An echo does not count."""
    data, times = excerpt.data, []
    at = data.find(messages.CONNECTED.encode())
    while at >= 0:
        line = data[data.rfind(b"\n", max(at - 500, 0), at) + 1 : at]
        stamp = messages.ANY_STAMP.search(line)
        if stamp and len(line) < 500 and not _is_echo(line, index):
            times.append(excerpt.time(stamp))
        at = data.find(messages.CONNECTED.encode(), at + 1)
    return times


def _dashboard(excerpt: Excerpt, index: OwnerIndex) -> None:
    for time in _connects(excerpt, index):
        index.jobs.saw_connect(time, RAY_ITSELF)


def _driver(excerpt: Excerpt, index: OwnerIndex) -> None:
    submission_id = excerpt.log.submission_id
    for time in _connects(excerpt, index):
        index.jobs.saw_connect(time, submission_id)
        submission = index.submission(submission_id)
        submission.connected = max(submission.connected, time)
    _deployed(excerpt, index)
    _listed_ranks(excerpt, index)
    if index.has_data_log or b"Dataset" in excerpt.data:
        _note_lines(excerpt, index.driver_lines)
        for dataset in messages.DATASET_STARTS.findall(excerpt.data):
            known = index.datasets.get(dataset, submission_id)
            index.datasets[dataset] = submission_id if known == submission_id else ""
        _executions(excerpt, index)


def _executions(excerpt: Excerpt, index: OwnerIndex) -> None:
    executions = index.submission(excerpt.log.submission_id).executions
    for time, line in excerpt.lines_with(_DATASET_SEARCH):
        if found := libraries.PLAN.search(line):
            operators = frozenset(map(_text, libraries.PLANNED_OPERATOR.findall(found["plan"])))
            executions.setdefault(_text(found["dataset"]), Execution(operators, time))
        elif (found := libraries.DATASET_ENDS.search(line)) and (
            execution := executions.get(_text(found["dataset"]))
        ):
            execution.end = time


def _setup(excerpt: Excerpt, index: OwnerIndex) -> None:
    _note_lines(excerpt, index.setup_lines)
    has_reuse = messages.ENV_REUSED_WORDS.encode() in excerpt.data
    for found in matching_lines(messages.ENV_REUSED, excerpt.data) if has_reuse else ():
        index.installs.reused.add(excerpt.time(found), found["hash"].decode())


def _note_lines(excerpt: Excerpt, keys: dict[int, None]) -> None:
    exact = excerpt.clock.exact
    for found in matching_lines(messages.PYTHON_LINE, excerpt.data):
        stamp, milliseconds, file, line = found.groups()
        time = exact(stamp, milliseconds) // MILLISECOND
        keys[line_key(time, file.decode("utf-8", "replace"), int(line))] = None
    forget_oldest(keys, LIMIT)


def _tpu(excerpt: Excerpt, index: OwnerIndex) -> None:
    if zone := messages.TPU_ZONE.search(excerpt.data):
        index.tpu_offsets[excerpt.log.pid] = utc_offset(zone[1])


def _gcs(excerpt: Excerpt, index: OwnerIndex) -> None:
    for time, line in excerpt.lines_with(_GCS_SEARCH):
        if found := messages.ACTOR_LEASE.search(line):
            index.demands.actor_leases.add(time, found["job"].decode())
        elif found := messages.GROUP_ASKED.search(line):
            index.demands.group_asked(found["id"].decode(), time)
        elif found := messages.GROUP_SETTLED.search(line):
            index.demands.group_settled(found["id"].decode(), time)
        elif found := messages.JOB_REGISTERED.search(line):
            (index.job_starts if found["starts"] else index.job_ends)[found["job"].decode()] = time
        elif messages.NODE_LEFT.encode() in line:
            index.node_deaths.add(time, line.decode(errors="replace"))


def _autoscaler(excerpt: Excerpt, index: OwnerIndex) -> None:
    """A message may have many lines, as its status does, and runs on to the next stamp."""
    data = excerpt.data
    stamps = list(matching_lines(messages.PYTHON_LINE, data)) if WAIT_SEARCH.is_in(data) else []
    for stamp, following in zip(stamps, [*stamps[1:], None], strict=False):
        text = data[stamp.end() : following.start() if following else None]
        if wait := read_wait(text):
            index.demands.told.add(excerpt.time(stamp), wait[1:])


def _raylet(excerpt: Excerpt, index: OwnerIndex) -> None:
    for time, line in excerpt.lines_with(WAIT_SEARCH):
        if found := messages.LEASE_WAITS.search(line):
            lease = messages.resources(found["resources"]), found["id"].decode()
            index.demands.refused_leases.add(time, lease)
    for found in filter(
        None, map(messages.RAYLET_ACTION.match, _RAYLET_SEARCH.lines(excerpt.data))
    ):
        time = excerpt.time(found)
        if found["pid"]:
            index.saw_spawn(time, int(found["pid"]))
        elif found["ended"]:
            if not index.on_head:  # There the GCS's log has it.
                index.job_ends[found["ended"].decode()] = time
        elif found["worker"]:
            if worker := index.workers.get(found["worker"].decode()):
                worker.ended = time
        elif found["eager"]:
            index.jobs.saw_user_work(found["job"].decode())
        else:
            job_id = found["job"].decode()
            index.installs.replies.add(time, (job_id, excerpt.log.node_number or 0))
            index.installs.first_reply.setdefault(job_id, time)


def _agent(excerpt: Excerpt, index: OwnerIndex) -> None:
    installs, number = index.installs, excerpt.log.node_number or 0
    for found in matching_lines(messages.AGENT_ACTION, excerpt.data):
        time = excerpt.time(found)
        line = (number, excerpt.offset + found.start(), time)
        if found["address"]:
            installs.addresses[number] = found["address"].decode(errors="replace")
        elif line in installs.lines:
            continue
        elif found["attempts"]:
            if install := installs.give_up(number, time, int(found["attempts"])):
                installs.lines[line] = install, Role.FAILED
        elif install := _follow_install(excerpt, found, time, index):
            installs.lines[line] = install, Role.READY if found["ready"] else Role.PROGRESS


def _follow_install(
    excerpt: Excerpt, found: re.Match[bytes], time: int, index: OwnerIndex
) -> Install | None:
    installs, number = index.installs, excerpt.log.node_number or 0
    text = found["env"].decode(errors="replace")
    try:
        env, length = _leading_env(text)
    except (ValueError, TypeError, RecursionError):
        return None
    stated_hash = messages.env_hash(text[length:].encode())
    key = (number, hash(text[:length]))
    if found["begins"]:
        return installs.begin(key, Install(env, number, time, env.hash))
    if found["in_use"]:
        install = Install(env, number, time, stated_hash or env.hash, in_use=True)
        return installs.end(install, time)
    # An install that began before the oldest line that is left has no duration.
    install = installs.running(key) or installs.begin(key, Install(env, number, 0, env.hash))
    if found["ready"]:
        install.hash = stated_hash or install.hash
        return installs.end(install, time)
    following = next(matching_lines(messages.PYTHON_LINE, excerpt.data, found.end()), None)
    error = excerpt.data[found.end() : following.start() if following else None]
    install.attempts, install.last_attempt = install.attempts + 1, time
    stated_hash, install.command, install.reason = _read_failure(error)
    install.hash = stated_hash or install.hash
    return install


@for_recurring_text
def _leading_env(text: str) -> tuple[Env, int]:
    """The runtime env with which a text begins, and the length of its JSON."""
    fields, length = json.JSONDecoder().raw_decode(text)
    return read_env(fields), length


def _read_failure(error: bytes) -> tuple[str, bytes, str]:
    command = messages.COMMAND_FAILED.search(error)
    return messages.env_hash(error), command[1] if command else b"", messages.install_failure(error)


def _job_events(excerpt: Excerpt, index: OwnerIndex) -> None:
    for line in excerpt.data.splitlines():
        try:
            event = json.loads(line)
            submission_id = str(event["custom_fields"]["submission_id"])
            message, event_id = event["message"].encode(errors="replace"), str(event["event_id"])
            time = excerpt.clock.of_field(event["timestamp"])
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            continue
        submission = index.submission(submission_id)
        if excerpt.log.submission_id and not messages.JOB_ENDED.match(message):
            submission.submitted = submission.submitted or time
            job_id = str(event["custom_fields"].get(exec_jobs.DRIVER_KEY))
            if re.fullmatch("[0-9a-f]{8}", job_id) and not index.jobs.is_internal(job_id):
                index.jobs.state(job_id, submission_id)
            if submission.closing_event is None:
                index.running_execs[submission_id] = None
        elif messages.JOB_STARTED.match(message):
            if time > submission.submitted:  # An id can be used again once its job is deleted.
                submission.submitted, submission.closing_event = time, None
        elif submission.closing_event is None:
            submission.closing_event = event_id
            index.running_execs.pop(submission_id, None)
            if messages.SETUP_FAILED.encode() in message:
                address = (
                    found[1].decode() if (found := messages.FAILED_NODE.search(message)) else ""
                )
                env_hash, command, reason = _read_failure(message)
                failure = QuotedFailure(
                    submission_id, env_hash, address, submission.submitted, time
                )
                index.installs.quote(command, reason, failure)
        elif submission.closing_event != event_id:
            index.repeated_events[event_id] = None


_READERS: dict[Kind, Reader] = {
    Kind.WORKER: _worker,
    Kind.CORE: _core,
    Kind.SUPERVISOR: _supervisor,
    Kind.DRIVER: _driver,
    Kind.SETUP: _setup,
    Kind.TPU: _tpu,
    Kind.TRAIN: _train,
    Kind.RAYLET: _raylet,
    Kind.AGENT: _agent,
}
