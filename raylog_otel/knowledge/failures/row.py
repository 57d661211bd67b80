"""What a row in the table of failures holds."""

from dataclasses import dataclass
from enum import Enum


class Role(Enum):
    ROOT = "root"
    WRAPPER = "wrapper"  # It holds another error, or says that one is in another process's log.
    ECHO = "echo"  # What the others report when one process of a job has failed.
    HARMLESS = "harmless"  # It looks like an error, and programs go on after it.


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    """A row fits an error's message that holds one of `patterns`, all of `needs`, and no `unless`.

    `why` prints the summary, where it happened, and then the deciding words: what `quote` finds,
    or else the line that holds the pattern.
    """

    kind: str  # As `gpu.out_of_memory`. Users' queries hold it, so it never changes.
    cause: str  # One of schema.Cause.
    role: Role = Role.ROOT
    patterns: tuple[str, ...] = ()  # Literal text, so that the emitter can search a whole chunk.
    needs: tuple[str, ...] = ()  # Regular expressions.
    unless: tuple[str, ...] = ()  # Literal text.
    summary: str = ""  # May name groups of `quote`, as {module}. Empty if the error says it best.
    quote: str = ""  # A regular expression. Its group `words`, if it has one, is what is kept.
    advice: tuple[str, ...] = ()
    example: str = ""  # A real message, from the exception's name on.
    reason: str = ""  # For a device: makes the record an event, with this `reason`.
    is_nodes_fault: bool = False  # Then it is one failure, whichever code meets it.
    runbook: str = ""  # A site's own page on it.

    @property
    def is_echo(self) -> bool:
        return self.role is Role.ECHO
