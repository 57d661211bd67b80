"""The evidence of whose a demand is that Ray cannot place, since its lines seldom name a job."""

from dataclasses import dataclass

from raylog_otel.attribute.bounded import Recent, Series
from raylog_otel.records import SECOND

_AUTOSCALER_NOTICES_WITHIN = 45 * SECOND
_NEVER = 1 << 62


@dataclass(slots=True)
class _Group:
    asked: int
    settled: int = _NEVER


class Demands:
    """What the raylet and the GCS have logged of leases and placement groups."""

    def __init__(self) -> None:
        self.refused_leases: Series[tuple[str, str]] = Series()  # The resources, and the id.
        self.actor_leases: Series[str] = Series()  # The job for which the GCS asked.
        self._groups: Recent[str, _Group] = Recent(2000)

    def group_asked(self, group_id: str, time: int) -> None:
        self._groups.setdefault(group_id, _Group(time))

    def group_settled(self, group_id: str, time: int) -> None:
        if group := self._groups.get(group_id):
            group.settled = min(group.settled, time)

    def jobs_with_pending_groups(self, time: int) -> set[str]:
        """A group's id ends in its job's."""
        return {
            name[-8:] for name, each in self._groups.items() if each.asked <= time < each.settled
        }

    def leases_for(self, resources: str, time: int) -> list[tuple[int, str]]:
        found = self.refused_leases.between(time - _AUTOSCALER_NOTICES_WITHIN, time + SECOND)
        return [(at, lease_id) for at, (wanted, lease_id) in found if wanted == resources]
