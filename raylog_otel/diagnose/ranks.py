"""Compares the processes of one job: which failed first, and which said nothing."""

from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.history import ONE_STEP, Finding, History, first_of_last_burst
from raylog_otel.diagnose.incidents import Incident, Worker
from raylog_otel.schema import Attr


def failed_earlier(history: History, ending: Error) -> Incident | None:
    """Train lists the ranks by number. Their own logs have the order in which they failed."""
    raised = [
        each
        for each in history.recent()
        if each.error.entry.get(Attr.RANK)
        and each.error.entry.get(Attr.CODE_FILE)  # So it was logged, with its time.
        and each.error.type
        and each.error.is_root
    ]
    listed = [each for each in raised if each.error.line == ending.line]
    if not listed:
        return None
    just_before = (each for each in raised if 0 <= listed[-1].time - each.time < ONE_STEP)
    first = next((each for each in just_before if not each.was_outlived), None)
    return first if first and first.error.line != ending.line else None


def with_silent_peers(history: History, echo: Error) -> Finding:
    """For an echo of which no cause is on record: who reported it, and who kept them waiting."""
    echoes = [each for each in history.recent() if each.worker and each.error.failure.is_echo]
    named = history.incidents.named_by(echo)
    reporters = {each for each in (named, *(each.worker for each in echoes)) if each}
    silent = _silent_peers(history.incidents.workers, reporters)
    first = first_of_last_burst([each for each in echoes if each.error.failure is echo.failure])
    if first and not echo.rank:
        return Finding(first.error, first.worker, first.node_id, silent)
    return Finding(echo, named, named.node_id if named else "", silent)


def _silent_peers(workers: list[Worker], reporters: set[Worker]) -> tuple[Worker, ...]:
    """The other ranks, or else the workers that run the same code. The first to stop is first."""
    codes = {each.code for each in reporters} - {""}
    ranks = {each.rank for each in reporters} - {""}
    peers = [
        each
        for each in workers
        if each not in reporters
        and each.entries
        and (each.rank not in ranks if each.rank and ranks else each.code in codes)
    ]
    peers.sort(key=lambda each: each.last_line.time if each.last_line else 0)
    # One process for each rank: that of an earlier attempt is long gone.
    return tuple({each.rank or each: each for each in peers}.values())
