"""Whose a log or a line is. Where the index cannot show it, nobody's: no tag beats a wrong one."""

import re
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from raylog_otel.attribute.applications import Application, Replica
from raylog_otel.attribute.index import OwnerIndex, Worker, event_field
from raylog_otel.knowledge import exec_jobs, libraries, messages
from raylog_otel.knowledge.files import NO_JOB, Kind, LogInfo
from raylog_otel.parse.state import ParserState
from raylog_otel.records import FATAL, SECOND, Record
from raylog_otel.schema import Attr, Source


class About(Enum):
    """What a question is about."""

    JOB = auto()  # Its submission. The GCS knows.
    SUBMISSION = auto()  # Its job, now that it is over. The GCS knows.
    INSTALL = auto()  # Its submission. The GCS knows; the files do once it is over.
    NODE = auto()  # Its host name. The GCS knows.
    APPLICATION = auto()  # The job that deployed it. The GCS knows, until the next deploy.
    FILES = auto()  # Something that a file is about to say.


class Question(NamedTuple):
    """Each distinct question is waited for once."""

    about: About
    subject: str


class Owner(NamedTuple):
    """Whose a record is so far, and the question whose answer could add to that."""

    job_id: str = ""
    submission_id: str = ""
    node_id: str = ""  # Only where the evidence names one.
    question: Question | None = None
    # Where the job is the one that deployed an application of Serve, and not the one Ray names.
    application: str = ""
    deployment: str = ""
    replica: str = ""


NOBODY = Owner()


def awaiting(*subject: object) -> Question:
    return Question(About.FILES, " ".join(map(str, subject)))


_SLACK = 2 * SECOND  # The names of libtpu's files hold whole seconds.
_NOTICES_TO_KEEP = messages.NOTICE_TO_OWNER, messages.NOTICE_OF_DEMAND


def of_log(log: LogInfo, state: ParserState, index: OwnerIndex, session_start: int) -> Owner:
    """The owner of every line of a log, or NOBODY where each line has to say."""
    if log.kind in (Kind.WORKER, Kind.CORE, Kind.TRAIN):
        owner = _of_worker_log(log, state, index)
    elif log.kind in (Kind.DRIVER, Kind.SUPERVISOR):
        owner = _of_driver_log(log.submission_id, index)
    elif log.key.startswith(libraries.REPLICA_LOG):
        owner = of_replica(libraries.replica_of_file(log.name)[1], index)
    elif log.kind is Kind.TPU and log.pid:
        owner = _of_tpu_log(log, index, session_start)
    else:
        return NOBODY
    if owner.application:
        if state.deployer and not owner.job_id:
            owner = _with_ids(owner, of_job(state.deployer, index))
        if owner.job_id != state.deployer:
            state.submission_id = ""  # It was another job's, such as the one that started Serve.
        state.deployer = owner.job_id
    if owner.submission_id:
        state.submission_id = owner.submission_id if not log.submission_id else ""
    elif owner.job_id and state.submission_id and not index.jobs.is_certain(owner.job_id):
        owner = owner._replace(submission_id=state.submission_id, question=None)
    return owner


def of_job(job_id: str, index: OwnerIndex) -> Owner:
    jobs = index.jobs
    if not job_id or job_id == NO_JOB:
        return NOBODY
    question = None if jobs.is_certain(job_id) else Question(About.JOB, job_id)
    if jobs.is_internal(job_id):
        return Owner(question=question)
    submission_id = jobs.submission_of(job_id)
    if index.running_execs and not (submission_id or question):
        question = awaiting("exec of", job_id)  # `exec` names a driver just after it has begun.
    return Owner(job_id, submission_id, question=question)


def of_submission(submission_id: str, index: OwnerIndex) -> Owner:
    """A submission that starts several drivers has no one job."""
    drivers = index.jobs.drivers_of(submission_id)
    return Owner(drivers[0] if len(drivers) == 1 else "", submission_id)


def of_worker(worker: Worker, index: OwnerIndex, job_id: str = "") -> Owner:
    if worker.submission_id:
        return _of_driver_log(worker.submission_id, index)
    if is_of_serve(worker):
        return _of_serve_worker(worker, index)._replace(node_id=worker.node_id)
    return of_job(job_id or worker.job_id, index)._replace(node_id=worker.node_id)


def _of_worker_log(log: LogInfo, state: ParserState, index: OwnerIndex) -> Owner:
    worker = index.worker(log.worker_id)
    job_id = log.job_id or state.job_id or worker.job_id
    owner = of_worker(worker, index, job_id)
    if worker.submission_id or is_of_serve(worker):
        return owner
    jobs = index.jobs
    if worker.name is None and not worker.is_driver and job_id in index.applications.hosts:
        return owner._replace(question=awaiting("name of", log.worker_id))
    if not job_id:
        return owner._replace(question=awaiting("job of", log.worker_id))
    if (
        jobs.is_internal(job_id)
        and log.source == Source.WORKER
        and worker.name in (None, messages.SUPERVISOR_ACTOR)
    ):
        return owner._replace(question=awaiting("submission of", log.worker_id))
    return owner


def _of_driver_log(submission_id: str, index: OwnerIndex) -> Owner:
    owner, submission = of_submission(submission_id, index), index.submission(submission_id)
    supervisor = submission.supervisor
    if supervisor:
        owner = owner._replace(node_id=supervisor.node_id)
    if index.jobs.drivers_of(submission_id) or submission.closing_event:
        return owner
    if exec_jobs.is_id(submission_id):  # Its command may run for hours with no driver.
        return owner
    # Its install and its imports may each take minutes, so each stage has a wait of its own.
    stage = (bool(supervisor), bool(submission.connected))
    return owner._replace(question=awaiting("driver of", submission_id, *stage))


def job_of(worker: Worker, index: OwnerIndex) -> str:
    """For a replica of Serve, that is the job that deployed it."""
    return _of_serve_worker(worker, index).job_id if is_of_serve(worker) else worker.job_id


def is_of_serve(worker: Worker) -> bool:
    return bool(worker.name and worker.name.startswith(libraries.SERVE_ACTORS))


def of_application(name: str, time: int, index: OwnerIndex) -> Owner:
    """The job of the last deploy before this time: by the GCS, its driver's log, or elimination."""
    application = index.applications.named(name)
    deploy = application.deploy_before(time)
    named = Owner(application=name)
    if (job_id := application.job_by_gcs(deploy or time)) is not None:
        return _with_ids(named, of_job(job_id, index))
    found = _deployer_by_files(application, deploy, index) if deploy else NOBODY
    question = Question(About.APPLICATION, f"{name} {deploy or time}")
    return _with_ids(named, found._replace(question=found.question or question))


def _deployer_by_files(application: Application, deploy: int, index: OwnerIndex) -> Owner:
    if submission_id := application.claimant(deploy):
        return of_submission(submission_id, index)
    running = [
        job_id
        for job_id, start in index.job_starts.items()
        if start <= deploy <= (index.job_end(job_id) or deploy) + _SLACK
        and not index.jobs.is_internal(job_id)
    ]
    is_only = len(running) == 1 and not application.is_from_config
    return of_job(running[0], index) if is_only else NOBODY


def of_replica(replica_id: str, index: OwnerIndex) -> Owner:
    replica = index.applications.replicas.get(replica_id)
    if replica and not replica.application:
        # The file's name does not show where the application's name ends, but its actor's does.
        names = {
            found.groups()
            for worker in index.serve_workers.values()
            if (found := libraries.REPLICA_ACTOR.fullmatch(worker.name or ""))
            and libraries.letters("".join(found.groups())) == replica.file_letters
            and worker.serve_instance in ("", replica_id)
        }
        if len(names) == 1:
            replica.application, replica.deployment = names.pop()
    if not (replica and replica.application):
        return Owner(question=awaiting("actor of", replica_id), replica=replica_id)
    owner = of_application(replica.application, replica.started, index)
    if owner.question and not owner.job_id and (job_id := _starter_of_serve(replica, index)):
        owner = _with_ids(owner, of_job(job_id, index)._replace(question=owner.question))
    return owner._replace(deployment=replica.deployment, replica=replica_id)


def _starter_of_serve(replica: Replica, index: OwnerIndex) -> str:
    """The job that started Serve deployed its only application, if no other ran along with it.

    This is all that a worker node's files can show: they have jobs' ends, but not their starts.
    """
    applications = index.applications
    if index.on_head or len(applications.hosts) != 1 or applications.seen != {replica.application}:
        return ""
    job_id = min(applications.hosts)
    ended = index.job_end(job_id)
    rivals = {other for other, end in index.job_ends.items() if replica.started <= end <= ended}
    rivals.update(
        worker.job_id
        for worker in index.workers.values()
        if worker.spawned <= replica.started <= (worker.ended or replica.started)
        and index.jobs.is_users(worker.job_id)
    )
    return job_id if replica.started < ended and rivals <= {job_id} else ""


def _of_serve_worker(worker: Worker, index: OwnerIndex) -> Owner:
    """The controller and the proxies work for every job."""
    if (found := libraries.REPLICA_ACTOR.fullmatch(worker.name or "")) is None:
        return NOBODY
    named = Owner(application=found["application"], deployment=found["deployment"])
    if worker.serve_instance:
        owner = of_replica(worker.serve_instance, index)
        return _with_ids(named._replace(replica=worker.serve_instance), owner)
    # Replicas that start together cannot be told apart, but they have the same deployer.
    possible = {of_replica(each, index)[:2] for each in index.possible_replicas(worker)}
    ids = Owner(*possible.pop()) if len(possible) == 1 else NOBODY
    return _with_ids(named, ids._replace(question=awaiting("replica of", worker.pid)))


def _with_ids(named: Owner, owner: Owner) -> Owner:
    return named._replace(
        job_id=owner.job_id, submission_id=owner.submission_id, question=owner.question
    )


def _of_tpu_log(log: LogInfo, index: OwnerIndex, session_start: int) -> Owner:
    """The worker that had this pid when the file was made. The folder outlives Ray's sessions."""
    begun = index.tpu_file_start(log)
    if begun + _SLACK < session_start:
        return NOBODY
    spawns = [time for time, pid in index.spawns.between(0, 1 << 62) if pid == log.pid]
    workers = [
        worker
        for worker in index.by_pid.get(log.pid, ())
        if not worker.ended or begun <= worker.ended + _SLACK
    ]
    if len(workers) != 1 or (spawns and begun + _SLACK < spawns[0]):
        return NOBODY
    return of_worker(workers[0], index)


def of_driver_lines(records: list[Record], driver: Owner) -> list[Owner]:
    found = [driver] * len(records)
    for at, notice in enumerate(map(messages.NOTICE.match, [each.body for each in records])):
        if notice and not any(each.match(notice.string, notice.end()) for each in _NOTICES_TO_KEEP):
            found[at] = Owner(node_id=driver.node_id)
    return found


class SystemLines:
    """For the lines of one chunk. Many name the same ids, which are looked up once."""

    def __init__(self, index: OwnerIndex) -> None:
        self._index = index
        self._by_ids: dict[tuple[object, ...], Owner | None] = {}

    def owner(self, record: Record) -> Owner:
        """By the ids in its first line: the others may quote any job's."""
        line = record.body[:2000].partition(b"\n")[0]
        if messages.NOTICE.match(line):
            return NOBODY
        named = messages.NAMED_WORKER.search(line)
        worker_id = named[1] if named else b""
        job_ids = messages.NAMED_JOB.findall(line) + messages.NAMED_GROUPS_JOB.findall(line)
        key = worker_id, record.fields.job_id, *job_ids
        if key not in self._by_ids:
            stated = {record.fields.job_id, *map(bytes.decode, job_ids)} - {""}
            self._by_ids[key] = _of_ids(worker_id.decode(), stated, self._index)
        return self._by_ids[key] or _of_names(line, self._index)


def _of_ids(worker_id: str, job_ids: set[str], index: OwnerIndex) -> Owner | None:
    """None if they show no job, so that the names in the line may."""
    worker = index.workers.get(worker_id) if worker_id else None
    if worker and worker.submission_id:
        return of_submission(worker.submission_id, index)
    if worker and is_of_serve(worker):
        return _of_serve_worker(worker, index)
    job_ids = job_ids or {worker.job_id if worker else ""}
    if len(job_ids) > 1:
        return NOBODY
    if job_id := job_ids.pop():
        owner = of_job(job_id, index)
        # On a worker node, nothing may show that an id is that of Ray's own driver.
        return owner if index.jobs.is_users(job_id) else Owner(question=owner.question)
    return None


def _of_names(line: bytes, index: OwnerIndex) -> Owner:
    for name in messages.NAMED_SUBMISSION.findall(line):
        if name.decode(errors="replace") in index.submissions:
            return of_submission(name.decode(errors="replace"), index)
    dataset = messages.NAMED_DATASET.search(line) if index.datasets else None
    submission_id = index.datasets.get(dataset[0], "") if dataset else ""
    return of_submission(submission_id, index) if submission_id else NOBODY


def of_event_line(record: Record, index: OwnerIndex) -> Owner:
    """A line of one of Ray's event files."""
    node_id = event_field(record, "node_id")
    if messages.NODE_DEAD.match(record.body):  # The id is the dead node's, not the writer's.
        return (
            NOBODY if node_id in index.node_hosts else Owner(question=Question(About.NODE, node_id))
        )
    if messages.LOW_ON_MEMORY.encode() in record.body[:200]:
        return of_memory_kill(record, index)._replace(node_id=node_id)
    if job_id := event_field(record, "job_id"):
        worker = index.workers.get(event_field(record, "worker_id"))
        if worker and worker.submission_id:
            return of_submission(worker.submission_id, index)._replace(node_id=node_id)
        if worker and is_of_serve(worker):
            return _of_serve_worker(worker, index)._replace(node_id=node_id)
        is_id = re.fullmatch("[0-9a-f]{8}", job_id)
        return of_job(job_id if is_id else "", index)._replace(node_id=node_id)
    submission_id = event_field(record, "submission_id")
    if not submission_id:
        return Owner(node_id=node_id)
    if messages.JOB_ENDED.match(record.body) and not index.is_repeated_event(record):
        return _of_job_end(record, submission_id, index)
    return of_submission(submission_id, index)


def _of_job_end(record: Record, submission_id: str, index: OwnerIndex) -> Owner:
    """With its last driver, as in Ray's own list, and the hash that leads to its install."""
    drivers = index.jobs.drivers_of(submission_id)
    if not drivers:
        never_ran = messages.SETUP_FAILED.encode() in record.body
        is_settled = never_ran or exec_jobs.is_id(submission_id)
        question = None if is_settled else Question(About.SUBMISSION, submission_id)
        return Owner("", submission_id, question=question)
    if env_hash := index.installs.hash_of(drivers[-1]):
        record.fields = record.fields.adding({Attr.ENV_HASH: env_hash})
    return Owner(drivers[-1], submission_id)


def copies_for_victims(record: Record) -> list[Record]:
    """The raylet's report of a kill for memory, once for each job that it hit."""
    job_ids = sorted(messages.killed_jobs(record.body.decode())) or [""]
    return [
        replace(record, time=record.time + number, fields=replace(record.fields, job_id=job_id))
        for number, job_id in enumerate(job_ids)
    ]


def of_memory_kill(record: Record, index: OwnerIndex) -> Owner:
    text, job_id = record.body.decode(), record.fields.job_id
    victims, worker = messages.killed_jobs(text), None
    if job_id or len(victims) < 2:
        worker = index.workers.get(str(messages.memory_kill(text, job_id)[Attr.WORKER_ID]))
        if worker and worker.submission_id:
            return of_submission(worker.submission_id, index)
        if worker and is_of_serve(worker):
            return _of_serve_worker(worker, index)
    named = messages.NAMED_JOB.findall(record.body.partition(b"\n")[0])
    job_ids = {job_id} - {""} or victims or {each.decode() for each in named}
    if worker and not job_ids:  # The copy in the event file has no job from Ray 2.50 to 2.54.
        job_ids = {worker.job_id}
    return of_job(job_ids.pop(), index) if len(job_ids) == 1 else NOBODY


def tpu_question(log: LogInfo, record: Record, index: OwnerIndex) -> Question | None:
    """Only the FATAL file has a failed check's stack, and that file may not be found yet."""
    levels = index.tpu_levels.get(log.pid, ())
    if log.level and record.fields.severity == FATAL and "FATAL" not in levels:
        return awaiting("stack of", log.key)
    return None
