"""`raylog-otel exec`: runs a command as a job, and records its output, drivers and end.

The process that the user starts is the command's parent, and only stands in for it. A recorder in
a session of its own passes the output on, so no signal for the command can cut that short.
"""

import shlex
from typing import NamedTuple

JOB_VARIABLE = "RAYLOG_OTEL_EXEC_JOB"  # Holds the job's id, in each of the command's processes.

# What the parent tells the recorder, each followed by its values.
STARTED, RESIZED, ENDED = "started", "resized", "ended"


class Job(NamedTuple):
    submission_id: str
    words: list[str]
    name: str
    owner: str
    started_ns: int

    @property
    def entrypoint(self) -> str:
        return _as_text(shlex.join(self.words))

    @property
    def metadata(self) -> dict[str, str]:
        from raylog_otel.node import state  # Slow to import, and the command's start waits.

        return {
            state.EXEC_NAME_KEY: _as_text(self.name),
            state.EXEC_OWNER_KEY: _as_text(self.owner),
        }


def _as_text(word: str) -> str:
    """A shell may pass bytes that are no text."""
    return word.encode(errors="replace").decode()
