"""Whose the lines of Serve's controller and proxies are, and other work under Serve's job id."""

from collections.abc import Iterator

from raylog_otel.attribute import owners
from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.attribute.owners import NOBODY, About, Owner, Question
from raylog_otel.knowledge import libraries
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.parse.state import ParserState
from raylog_otel.records import SECOND, Record

_CLEARED_UP_WITHIN = 5 * SECOND
_WORK = (Kind.WORKER, Kind.CORE, Kind.SETUP, Kind.AGENT)
_MOST_ROUTES = 500


def of_lines(
    records: list[Record], state: ParserState, index: OwnerIndex
) -> Iterator[tuple[Record, Owner]]:
    """A line belongs to the job that deployed the one application that it is about."""
    by_path: dict[tuple[bytes, int], Owner] = {}
    for record in records:
        if request := libraries.REQUEST.match(record.body):
            key = request[1], record.time // SECOND
            if key not in by_path:
                by_path[key] = _of_request(request[1].decode(), record.time, state, index)
            yield record, by_path[key]
        else:
            by_path.clear()
            yield record, _of_message(record, state, index)


def _of_request(path: str, time: int, state: ParserState, index: OwnerIndex) -> Owner:
    fitting = [route for route in state.routes if f"{path}/".startswith(f"{route.rstrip('/')}/")]
    if not fitting:
        return NOBODY
    name, changed = state.routes[max(fitting, key=len)]
    if index.applications.named(name).deploys:
        return owners.of_application(name, time, index)
    # Away from the controller, only a change of the replicas shows that there may be a new deploy.
    return owners.of_application(name, changed, index) if changed else Owner(application=name)


def _of_message(record: Record, state: ParserState, index: OwnerIndex) -> Owner:
    line = record.body.partition(b"\n")[0]
    if line.startswith(libraries.NEW_ROUTES):
        changes = dict(state.routes.values())
        state.routes = {
            route.decode(): (name.decode(), changes.get(name.decode(), 0))
            for name, route in libraries.ROUTE.findall(line)[:_MOST_ROUTES]
        }
        return NOBODY
    subjects = list(libraries.SUBJECT.finditer(line[:2000]))
    names = {(each["application"] or each["of_actor"]).decode() for each in subjects}
    if len(names) != 1:
        return NOBODY
    name = names.pop()
    if line.startswith(libraries.NEW_REPLICAS):
        state.routes = {
            route: (each, record.time if each == name else changed)
            for route, (each, changed) in state.routes.items()
        }
    replica_id = (subjects[0]["replica"] or b"").decode()
    if replica_id in index.applications.replicas:
        return owners.of_replica(replica_id, index)
    owner = owners.of_application(name, record.time, index)
    # Every proxy logs each change of the replicas, which is no reason for all to ask the GCS.
    return owner if index.applications.named(name).deploys else owner._replace(question=None)


def without_borrowed_id(log: LogInfo, owner: Owner, time: int, index: OwnerIndex) -> Owner:
    """A replica's installs, tasks and actors have Serve's job id too, whoever deployed it.

    So what begins under that id after its job has ended is nobody's, once others have deployed.
    """
    applications = index.applications
    is_host = owner.job_id in applications.hosts
    if not owner.job_id or (not is_host and (applications.hosts or index.on_head)):
        return owner
    ended = index.job_end(owner.job_id)
    if not ended or log.submission_id or log.has_job_events:
        return owner
    worker = index.workers.get(log.worker_id)
    began = worker.spawned if worker and worker.name != "" else time
    if began < ended + _CLEARED_UP_WITHIN:
        return owner
    deployers = {
        owners.of_application(name, deploy, index).job_id
        for name, application in applications.by_name.items()
        for deploy in (*application.deploys, *application.answers)
    }
    if deployers - {owner.job_id} or (is_host and not deployers):
        owner = Owner(node_id=owner.node_id)
    if index.on_head or log.kind not in _WORK or deployers - {owner.job_id}:
        return owner
    return owner._replace(question=Question(About.APPLICATION, f"at {began // (10 * SECOND)}"))
