"""The evidence of whose a demand is that Ray cannot place, since its lines seldom name a job."""

from dataclasses import dataclass

from raylog_otel.attribute.bounded import Recent, Series
from raylog_otel.knowledge import messages
from raylog_otel.knowledge.failures import cluster
from raylog_otel.knowledge.failures.row import Failure
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.records import SECOND

WAIT_SEARCH = LiteralSearch(messages.WAIT_LITERALS)

_AUTOSCALER_NOTICES_WITHIN = 45 * SECOND
_NEVER = 1 << 62
# What Ray says when it cannot place something: the message, its row, and the event's `reason`.
_WAITS = (
    (messages.LEASE_WAITS, cluster.UNAVAILABLE, "no_node_free"),
    (messages.CLUSTER_IS_FULL, cluster.UNAVAILABLE, "no_node_free"),
    (messages.NO_NODE_TYPE, cluster.INFEASIBLE, "no_node_type"),
    (messages.NO_NODE_TYPE_FOR_GROUP, cluster.PLACEMENT_GROUP, "placement_group"),
    (messages.PENDING_GROUP, cluster.PLACEMENT_GROUP, "placement_group"),
    (messages.LAUNCH_FAILED, cluster.NO_CAPACITY, "launch_failed"),
)


def read_wait(text: bytes) -> tuple[Failure, str, str] | None:
    """The row, the reason and the resources of a message that tells of a wait."""
    for pattern, failure, reason in _WAITS if WAIT_SEARCH.is_in(text) else ():
        if said := [each["resources"] for each in pattern.finditer(text)]:
            return failure, reason, messages.resources(b"; ".join(said[:5]))
    return None


@dataclass(slots=True)
class _Group:
    asked: int
    settled: int = _NEVER


class Demands:
    """What the raylet, the GCS and the autoscaler have logged of leases and placement groups."""

    def __init__(self) -> None:
        self.refused_leases: Series[tuple[str, str]] = Series()  # The resources, and the id.
        self.actor_leases: Series[str] = Series()  # The job for which the GCS asked.
        self.told: Series[tuple[str, str]] = Series()  # By the autoscaler: reason and resources.
        self._groups: Recent[str, _Group] = Recent(2000)

    def group_asked(self, group_id: str, time: int) -> None:
        self._groups.setdefault(group_id, _Group(time))

    def group_settled(self, group_id: str, time: int) -> None:
        if group := self._groups.get(group_id):
            group.settled = min(group.settled, time)

    def pending_groups(self, time: int) -> dict[str, int]:
        """When each job asked for its oldest pending group. A group's id ends in its job's."""
        return {
            name[-8:]: each.asked
            for name, each in reversed(self._groups.items())
            if each.asked <= time < each.settled
        }

    def was_told(self, reason: str, resources: str, first: int, last: int) -> bool:
        return any(each == (reason, resources) for _, each in self.told.between(first, last))

    def leases_for(self, resources: str, first: int, last: int) -> list[tuple[int, str]]:
        """Those that the autoscaler's lines of these times can be about."""
        found = self.refused_leases.between(first - _AUTOSCALER_NOTICES_WITHIN, last + SECOND)
        return [(at, lease_id) for at, (wanted, lease_id) in found if wanted == resources]
