"""Keeps the offsets of a temporary session folder for the next `run --once`."""

import shutil
from contextlib import suppress
from pathlib import Path

from raylog_otel.node import state
from raylog_otel.node.state import StateFolder
from raylog_otel.staging.session_maker import Session
from raylog_otel.tail.checkpoints import Checkpoints, OffsetsInUse


def keep_offsets(session: Session, state_dir: Path | None) -> bool:
    """Whether they outlive the run: in `state_dir`, or else in the user's own session folder."""
    if session.folder == session.origin:
        return True
    offsets = StateFolder(session.folder).offsets
    if state_dir or session.may_hold_state:
        kept = StateFolder(session.origin, state_dir).offsets
        with suppress(OSError):
            state.make_private(kept)
            shutil.rmtree(offsets, ignore_errors=True)
            offsets.symlink_to(kept)
    with suppress(OffsetsInUse):  # The reader finds that too, and says so.
        _mark_as_copied(offsets)
    return offsets.is_symlink()


def _mark_as_copied(offsets: Path) -> None:
    """Offsets carry over to a copy in another folder, but this may have the last one's inode."""
    checkpoints = Checkpoints(offsets)
    logs = list(checkpoints.load().values())
    for log in logs:
        for file in log.files:
            file.home = 0
    checkpoints.close(logs, logs)
