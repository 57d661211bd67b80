"""Finds out which of Serve's replicas a worker is: its own files say so only after a request."""

import os
from contextlib import suppress

import psutil

from raylog_otel.attribute.index import OwnerIndex, Worker
from raylog_otel.knowledge import libraries


class Replicas:
    """Asks the controller's log, the files that the process has open, and the files' times."""

    def __init__(self, index: OwnerIndex, *, live: bool) -> None:
        self._index, self._live = index, live
        self._last_seen: tuple[int, ...] = ()

    def look(self, node_id: str) -> None:
        """At every worker, if there is news."""
        workers, applications = self._index.serve_workers, self._index.applications
        seen = len(workers), len(self._index.serve_instances), len(applications.replica_ids)
        if seen != self._last_seen:
            self._last_seen = seen
            for worker in sorted(workers.values(), key=lambda each: each.spawned):
                self.look_at(worker, node_id)

    def look_at(self, worker: Worker, node_id: str) -> None:
        if worker.serve_instance or not libraries.REPLICA_ACTOR.match(worker.name or ""):
            return
        possible = self._index.possible_replicas(worker)
        stated = self._index.applications.replica_ids.get((worker.node_id or node_id, worker.pid))
        if stated in possible:
            worker.serve_instance = stated
        elif self._live and not worker.ended:
            worker.serve_instance = next(
                (each for each in _open_in(worker) if each in possible), ""
            )
        elif len(possible) == 1 and not self._has_rival(worker, possible[0]):
            worker.serve_instance = possible[0]

    def _has_rival(self, worker: Worker, replica_id: str) -> bool:
        return any(
            other is not worker
            and other.name == worker.name
            and not other.serve_instance
            and replica_id in self._index.possible_replicas(other)
            for other in self._index.serve_workers.values()
        )


def _open_in(worker: Worker) -> list[str]:
    with suppress(psutil.Error, OSError):
        paths = [file.path for file in psutil.Process(worker.pid).open_files()]
        logs = (os.path.basename(path) for path in paths if libraries.REPLICA_LOG in path)
        return [libraries.replica_of_file(name)[1] for name in logs]
    return []
