"""What one --session-dir stands for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from raylog_otel.config import SettingError, Settings
from raylog_otel.node import processes, sessions
from raylog_otel.staging.repeats import without_repeats
from raylog_otel.staging.scratch import Scratch
from raylog_otel.staging.search import NodeLogs, Place, Search
from raylog_otel.staging.session_maker import Session, SessionMaker
from raylog_otel.staging.unread import Unread

_OF_ONE_NODE = ("tpu_log_dir", "include", "node_id", "tpu_worker_id")
_EARLIER = "of this machine's own sessions only the latest is read; add --session-dir for another"


class Staged(NamedTuple):
    sessions: list[Session]
    unread: Unread


@contextmanager
def staged(given: Sequence[Settings], *, follow: bool = False) -> Iterator[Staged]:
    """The sessions that each `session_dir` holds, for as long as the `with` block lasts.

    With `follow`, a folder is never replaced with a copy, which would not grow.
    """
    unread = Unread()
    found: dict[Path, Session] = {}
    written = {raylet.session_dir for raylet in processes.running_raylets()}
    with Scratch() as scratch:
        maker = SessionMaker(scratch, unread)
        for settings in given:
            made = []
            try:
                for node in _nodes(settings, scratch, unread):
                    is_copy = not follow and node.logs.path.parent.resolve() not in written
                    made.append(maker.make(node, replace(settings, is_copy=is_copy)))
            except OSError as error:
                raise SettingError(f"cannot use {error.filename}: {error.strerror}") from None
            distinct = without_repeats(made, unread)
            if len(distinct) > 1:
                refuse_flags_of_one_node(settings, f"{settings.session_dir} holds several sessions")
            found |= {session.origin: session for session in distinct}
        yield Staged(list(found.values()), unread)


def _nodes(settings: Settings, scratch: Scratch, unread: Unread) -> list[NodeLogs]:
    given = settings.session_dir
    if given is None or _means_the_latest(given, settings):
        latest = sessions.locate(settings)
        if given and sessions.LATEST not in given.parts[-2:]:
            for other in sessions.under(given):
                if other.resolve() != latest:
                    unread.skip(other, _EARLIER)
        return [_as_it_is(latest)]
    if not (given.is_dir() or given.is_file()):
        problem = "is neither a folder nor a file" if given.exists() else "does not exist"
        raise SettingError(f"--session-dir {given} {problem}: name a folder or an archive of logs")
    if found := Search(scratch, unread).of(given):
        return found
    if given.is_dir() and (settings.tpu_log_dir or settings.include):
        return [_as_it_is(given)]
    if refusal := unread.reason_for(given):
        raise SettingError(f"cannot read {given}: {refusal}")
    reasons = "".join(f"; {line}" for line in unread.lines()[:3])
    advice = ": name a session folder, a node's logs/, or a folder or an archive that holds them"
    raise SettingError(f"found no Ray logs in {given}{reasons or advice}")


def _means_the_latest(given: Path, settings: Settings) -> bool:
    """Ray's own folder on this machine, or its link to the latest session. A copy means all."""
    root = sessions.named_root(given)
    if root and sessions.LATEST in given.parts[-2:]:
        return True
    return bool(root and (root == sessions.temp_root() or sessions.live_sessions(root, settings)))


def _as_it_is(session_dir: Path) -> NodeLogs:
    return NodeLogs(Place(session_dir / "logs", session_dir / "logs"), session_dir)


def refuse_flags_of_one_node(settings: Settings, problem: str) -> None:
    for name in _OF_ONE_NODE:
        if getattr(settings, name):
            raise SettingError(
                f"--{name.replace('_', '-')} is for one node, but {problem}: name one at a time"
            )
