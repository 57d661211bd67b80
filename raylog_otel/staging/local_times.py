"""A zip file may hold only local times, of a zone that it does not name."""

import itertools
import os
import statistics
import time
from collections.abc import Iterable
from pathlib import Path

from raylog_otel.node import node_files
from raylog_otel.records import SECOND

_QUARTER_HOUR, _WIDEST_GAP = 900 * SECOND, 26 * 3600 * SECOND  # Between any two zones.
_MOST_WITNESSES = 20


def move_to_their_zone(logs_dir: Path, paths: Iterable[Path]) -> None:
    """Corrects the times of files that were unpacked as if in this machine's zone.

    Ray's own logs were last written at their last stamps, so they all are off by the same number
    of quarter hours. If they are not, the times were lost before the packing. They are then moved
    past the logs' end, by which `FileTimes` knows not to believe them.
    """
    writes = node_files.last_writes(logs_dir, node_files.zone_of(logs_dir.parent))
    gaps = [written - stamp for stamp, written in itertools.islice(writes, _MOST_WITNESSES)]
    if not gaps:
        return
    gap = statistics.mode(round(g / _QUARTER_HOUR) * _QUARTER_HOUR for g in gaps)
    votes = sum(abs(each - gap) <= node_files.STAMP_TO_WRITE for each in gaps)
    shift = -gap if votes * 2 > len(gaps) and abs(gap) <= _WIDEST_GAP else _WIDEST_GAP
    for path in paths:
        mtime_ns = min(path.stat().st_mtime_ns + shift, time.time_ns())
        os.utime(path, ns=(mtime_ns, mtime_ns))
