"""Whose a line of a runtime env's set-up is, in the set-up logs and in the agent's."""

from collections.abc import Iterator
from functools import cache

from raylog_otel.attribute import owners
from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.attribute.installs import Install
from raylog_otel.attribute.owners import NOBODY, About, Owner, Question, awaiting
from raylog_otel.knowledge import messages
from raylog_otel.knowledge.files import LogInfo
from raylog_otel.node.identity import SessionNodes
from raylog_otel.parse.fields import adding
from raylog_otel.parse.state import ParserState
from raylog_otel.records import MILLISECOND, Chunk, Record
from raylog_otel.schema import Attr

# These log with no `await` since the record before, so no other install's line can come between.
_FOLLOW_ON = ("dependency_utils.py", "pip.py", "uv.py", "virtualenv_utils.py", None)
_MAX_COMMANDS = 256
_SPAWN_DELAY = 100 * MILLISECOND  # From a finished env to its worker: up to 25 ms was seen.


def of_setup_lines(
    log: LogInfo, records: list[Record], state: ParserState, index: OwnerIndex, nodes: SessionNodes
) -> list[Owner]:
    hashes = []
    for record in records:
        env_hash = state.env_hash = _hash_of(record, state)
        hashes.append(env_hash)
        if env_hash:
            record.fields = adding(record.fields, Attr.ENV_HASH, env_hash)
    if not log.job_id:
        return [NOBODY] * len(records)  # Ray Client's set-up, which comes before its job.
    of_job = owners.of_job(log.job_id, index)
    if index.jobs.is_users(log.job_id):
        return [of_job] * len(records)

    @cache
    def of_supervisor(install: Install) -> Owner:
        return _of_supervisor(install, index.installs.askers(install), index, nodes)

    @cache
    def of_line(time_ms: int, env_hash: str) -> Owner:
        installs = index.installs.active(time_ms * MILLISECOND, env_hash)
        supervisors = [install for install in installs if install.env.like_supervisors]
        if not supervisors:
            # With no word from the agent, the job in the name may yet be Ray's own.
            return of_job if installs else Owner(question=of_job.question)
        if len(supervisors) < len(installs) and not index.jobs.is_internal(log.job_id):
            # A job's own install runs as well, and nothing shows yet which of the two writes here.
            return Owner(question=of_job.question)
        candidates = list(map(of_supervisor, supervisors))
        if len({owner.submission_id for owner in candidates}) > 1:
            return Owner(question=next((e.question for e in candidates if e.question), None))
        return candidates[0]

    return list(map(of_line, [record.stated_ms for record in records], hashes))


def of_agent_lines(
    log: LogInfo, chunk: Chunk, records: list[Record], index: OwnerIndex, nodes: SessionNodes
) -> Iterator[Owner]:
    by_install: dict[Install, Owner] = {}
    for record in records:
        known = index.installs.of_line(log, chunk.position(record.offset), record)
        if known is None:
            yield NOBODY
            continue
        install = known[0]
        if install.hash:
            record.fields = adding(record.fields, Attr.ENV_HASH, install.hash)
        if install not in by_install:
            by_install[install] = of_install(install, index, nodes)
        yield by_install[install]


def of_install(install: Install, index: OwnerIndex, nodes: SessionNodes) -> Owner:
    askers = index.installs.askers(install)
    job_ids = {job_id for job_id, _ in askers}
    for_users = {job_id for job_id in job_ids if index.jobs.is_users(job_id)}
    if install.env.like_supervisors and not for_users:
        return _of_supervisor(install, askers, index, nodes)
    if not install.env.like_supervisors:
        job_ids = {job_id for job_id in job_ids if not index.jobs.is_internal(job_id)}
    if len(job_ids) == 1:
        job_id = job_ids.pop()
        if install.env.submission_id and not index.jobs.is_certain(job_id):
            index.jobs.state(job_id, install.env.submission_id)
        return owners.of_job(job_id, index)._replace(node_id=_node_id(askers, nodes))
    if install.env.submission_id:
        return owners.of_submission(install.env.submission_id, index)
    # The raylet names the job only when the install is over.
    is_over = install.has_ended and not askers
    return Owner(question=awaiting("reply to", install.end) if is_over else None)


def _of_supervisor(
    install: Install, askers: set[tuple[str, int]], index: OwnerIndex, nodes: SessionNodes
) -> Owner:
    """An install for a submission that has no job yet."""
    installs = index.installs
    node_id = _node_id(askers, nodes)
    numbered = [nodes.numbered(install.node_number)] if install.node_number else []
    node_ids = {node.node_id for node in numbered or nodes.all if node}
    waiting = installs.waiting_supervisors(install, node_ids)
    if install.env.submission_id:
        submissions = [install.env.submission_id]
    elif len(waiting) == 1:
        submissions, node_id = [waiting[0].submission_id], waiting[0].node_id
    elif install.failed:
        submissions = installs.failed_submissions(install)
    else:
        submissions = _started_next(install, index)
    if len(submissions) == 1:
        return owners.of_submission(submissions[0], index)._replace(node_id=node_id)
    if waiting or install.in_use:
        return Owner(node_id=node_id)
    subject = f"{install.node_number} {install.start} {install.env.signature}"
    return Owner(node_id=node_id, question=Question(About.INSTALL, subject))


def _started_next(install: Install, index: OwnerIndex) -> list[str]:
    """The submissions whose supervisors the raylet started as the install ended."""
    if index.installs.is_shared(install):
        return []
    spawns = index.spawns.between(install.end, install.end + _SPAWN_DELAY)
    workers = index.by_pid.get(spawns[0][1], ()) if spawns else ()
    return [worker.submission_id for worker in workers if worker.submission_id]


def _node_id(askers: set[tuple[str, int]], nodes: SessionNodes) -> str:
    numbers = {number for _, number in askers}
    node = nodes.numbered(numbers.pop()) if len(numbers) == 1 else None
    return node.node_id if node else ""


def _hash_of(record: Record, state: ParserState) -> str:
    """A record names its env, or the command that did, or follows on from the one before."""
    stated = messages.env_hash(record.body)
    command = messages.COMMAND.match(record.body)
    if command is None:
        follows = record.fields.attributes.get(Attr.CODE_FILE) in _FOLLOW_ON
        return stated or (state.env_hash if follows else "")
    number = command[2].decode()
    if command[1] != b"Run":
        return state.commands.pop(number, stated)
    if stated:
        state.commands = dict([*state.commands.items(), (number, stated)][-_MAX_COMMANDS:])
    return stated
