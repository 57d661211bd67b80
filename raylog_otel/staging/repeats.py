"""Leaves out a second copy of a node's logs, such as session_latest/ beside its session."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from raylog_otel.knowledge import files
from raylog_otel.node import node_files
from raylog_otel.node.sessions import LATEST
from raylog_otel.node.state import DEFAULT_NAME
from raylog_otel.schema import Tag
from raylog_otel.staging.session_maker import Session, log_files
from raylog_otel.staging.unread import Unread

_REASON = "another copy of that node's logs is larger, and was read; name this one alone to read it"


def without_repeats(sessions: Sequence[Session], unread: Unread) -> list[Session]:
    """Of each node and session the largest copy. Another is a gap if it holds anything more."""
    if len(sessions) < 2:
        return list(sessions)
    identities = {each.origin: _identity(each.folder) for each in sessions}
    names = {ids: name for ids, name in identities.values() if name}
    newest_in = {origin.parent: origin for origin in sorted(identities) if _is_dated(origin)}
    copies: dict[object, list[Session]] = defaultdict(list)
    for session in sessions:
        ids, name = identities[origin := session.origin]
        if ids:  # A renamed copy's logs need not name its session.
            copies[ids, name or names.get(ids)].append(session)
        else:
            is_latest = origin.name == LATEST
            copies[newest_in.get(origin.parent, origin) if is_latest else origin].append(session)
    return [_largest(each, unread) if each[1:] else each[0] for each in copies.values()]


def _identity(session_dir: Path) -> tuple[frozenset[str], object]:
    """The ids of its nodes, and the name of its session."""
    nodes = node_files.nodes(session_dir)
    return frozenset(filter(None, (n.node_id for n in nodes))), nodes[0].resource.get(Tag.SESSION)


def _is_dated(folder: Path) -> bool:
    return bool(files.SESSION_NAME.fullmatch(folder.name))


def _largest(copies: list[Session], unread: Unread) -> Session:
    sizes = {each.origin: _sizes(each.folder / "logs") for each in copies}

    def worth(copy: Session) -> tuple[int, bool, bool]:
        has_state = (copy.folder / DEFAULT_NAME).is_dir()
        return sum(sizes[copy.origin].values()), has_state, _is_dated(copy.folder)

    largest = max(copies, key=worth)
    for copy in copies:
        if any(
            size > sizes[largest.origin].get(name, 0) for name, size in sizes[copy.origin].items()
        ):
            unread.skip(copy.origin, _REASON)
        elif copy is not largest and LATEST not in (copy.origin.name, largest.origin.name):
            unread.repeats.append(copy.origin)
    return largest


def _sizes(logs_dir: Path) -> dict[str, int]:
    return {
        key: entry.stat(follow_symlinks=False).st_size
        for key, entry in log_files(logs_dir)
        if files.part_of(key) and entry.is_file(follow_symlinks=False)
    }
