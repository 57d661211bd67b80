"""Which of Ray's lines below the level of a warning the lean profile still ships."""

from raylog_otel.knowledge import messages, versions, waiting
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.schema import Source

# By source, the text that keeps a line in a log that is otherwise routine.
KEPT = {
    Source.DRIVER: (messages.CORE_STARTS_OR_ENDS, messages.GCS_LOST),
    Source.SYSTEM: (
        # What `why` and `jobs` look for.
        messages.CONNECTED,
        versions.RAY_WORDS,
        versions.MONITOR_WORDS,
        messages.NODE_LEFT,
        messages.GCS_STOPPED,
        messages.GCS_LOST,
        messages.KILLED_FOR_MEMORY,
        messages.ACTOR_PLACED,
        waiting.ACTOR_WORDS,
        messages.START_TIMEOUT_WORDS,
        *messages.NODE_REGISTERED_WORDS,
        "Registering placement group",
        "Successfully created placement group",
        "Placement group of an id",
        # What an operator looks for: a node that is drained or ends, and objects that go to disk.
        "Drain raylet",
        "Raylet graceful shutdown",
        "Spilled ",
    ),
}


def has_routine_lines(log: LogInfo) -> bool:
    """The other logs are short, or hold a job's output, and are shipped whole."""
    if log.kind is Kind.EVENTS:
        return log.key.startswith("export_events/")
    if log.kind is Kind.SERVE:
        return not log.name.startswith("controller_")
    return log.kind in (Kind.CORE, Kind.AGENT, Kind.RAYLET, Kind.SYSTEM, Kind.DATA, Kind.TRAIN)
