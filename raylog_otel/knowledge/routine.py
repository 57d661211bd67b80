"""Which of Ray's lines below the level of a warning the lean profile still ships."""

from raylog_otel.knowledge import messages
from raylog_otel.knowledge.files import Kind, LogInfo

# Text that `why` and `jobs` look for, in a log that is otherwise routine.
_NEEDED = (
    messages.CORE_STARTS_OR_ENDS,
    messages.NODE_LEFT,
    messages.GCS_STOPPED,
    messages.GCS_LOST,
    messages.KILLED_FOR_MEMORY,
    messages.ACTOR_PLACED,
    messages.START_TIMEOUT_WORDS,
    "Registering new node",
    "Registering node",
    "Registering placement group",
    "Successfully created placement group",
    "Placement group of an id",
)
# What an operator looks for: a node that is drained or ends, and objects that go to disk.
_NOTABLE = ("Drain raylet", "Draining node", "Raylet graceful shutdown", "Spilled ")
KEPT_LITERALS = tuple(text.encode() for text in (*_NEEDED, *_NOTABLE))


def has_routine_lines(log: LogInfo) -> bool:
    """The other logs are short, or hold a job's output, and are shipped whole."""
    if log.kind is Kind.EVENTS:
        return log.key.startswith("export_events/")
    if log.kind is Kind.SERVE:
        return not log.name.startswith("controller_")
    return log.kind in (Kind.CORE, Kind.AGENT, Kind.RAYLET, Kind.SYSTEM, Kind.DATA, Kind.TRAIN)
