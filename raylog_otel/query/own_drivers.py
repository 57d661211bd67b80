"""Which drivers are Ray's own. The emitter leaves out their ids only on a node that can tell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from raylog_otel.attribute.bounded import Series
from raylog_otel.knowledge import files, messages
from raylog_otel.records import SECOND, Entry
from raylog_otel.schema import Attr, Tag

_STARTS_WITHIN = SECOND  # From a driver's `Connected` line to the first of its core log.


def find(entries: Iterable[Entry]) -> Iterator[tuple[Entry, str]]:
    """The first line and the job id of each."""
    connects: dict[tuple[str, str], Series[str]] = defaultdict(Series)
    starts: dict[tuple[str, str], Series[str]] = defaultdict(Series)
    drivers = []
    for entry in entries:
        file, node = entry.get(Attr.FILE), (entry.get(Tag.SESSION), entry.get(Tag.NODE_ID))
        if file.startswith("dashboard") and entry.body.startswith(messages.CONNECTED):
            connects[node].add(entry.time, file)
        elif entry.body.startswith(messages.CORE_STARTS) and not entry.get(Tag.SUBMISSION_ID):
            starts[node].add(entry.time, file)
            drivers.append((entry, node, files.describe(file).job_id))
    for entry, node, job_id in drivers:
        if job_id and (not entry.get(Tag.JOB_ID) or _follows(entry, connects[node], starts[node])):
            yield entry, job_id


def _follows(start: Entry, connects: Series[str], starts: Series[str]) -> bool:
    """Whether the dashboard's lines account for all drivers that began around this one.

    Its modules can connect all at once, and then no line pairs with one core log.
    """
    before = connects.between(start.time - _STARTS_WITHIN, start.time)
    if not before:
        return False
    around = before[0][0], start.time + _STARTS_WITHIN
    return len(starts.between(*around)) <= len(connects.between(*around))
