"""The values that pass between the stages, and the limits that fit every backend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Final, NamedTuple

from raylog_otel.schema import Attr, Tag

MAX_BODY_BYTES: Final = 200_000
MAX_ATTRIBUTES: Final = 64
MAX_ATTRIBUTE_BYTES: Final = 32 * 1024
MAX_REQUEST_BYTES: Final = 1024 * 1024
MAX_REQUEST_RECORDS: Final = 4000

# Larger than a body, so a full chunk always holds a whole record or a whole part of one.
CHUNK_BYTES: Final = 256 * 1024

# Times are nanoseconds since the epoch.
MILLISECOND: Final = 1_000_000
SECOND: Final = 1000 * MILLISECOND
MINUTE: Final = 60 * SECOND
HOUR: Final = 60 * MINUTE
DAY: Final = 24 * HOUR

# OpenTelemetry's severity numbers. A line that states no level has none.
UNSET, TRACE, DEBUG, INFO, WARN, ERROR, FATAL = 0, 1, 5, 9, 13, 17, 21
SEVERITY_NAMES: Final = {
    TRACE: "TRACE",
    DEBUG: "DEBUG",
    INFO: "INFO",
    WARN: "WARN",
    ERROR: "ERROR",
    FATAL: "FATAL",
}
SEVERITIES: Final = {
    **{name: number for number, name in SEVERITY_NAMES.items()},
    "SUCCESS": INFO,
    "NOTICE": INFO,
    "WARNING": WARN,
    "ERR": ERROR,
    "EXCEPTION": ERROR,
    "CRITICAL": FATAL,
}


Value = str | int | float | bool
Attributes = Mapping[str, Value]


@dataclass(frozen=True, slots=True, eq=False)
class RecordFields:
    """What a record says apart from its text and time.

    Lines with the same prefix share one of these, which is compared by identity and encoded once.
    """

    severity: int = UNSET
    attributes: Attributes = field(default_factory=dict)
    event: str = ""
    trace_id: bytes = b""
    span_id: bytes = b""
    job_id: str = ""  # The job that the line names. Evidence for attribution; not shipped.
    stated_time: int = 0  # The line's own time, where that could not be used. Evidence too.
    shared: bool = False  # Many lines have these fields, and they are small enough to cache.

    def adding(self, attributes: Attributes) -> "RecordFields":
        """Spelt out, since `replace` takes twice as long."""
        return RecordFields(
            self.severity,
            {**self.attributes, **attributes},
            self.event,
            self.trace_id,
            self.span_id,
            self.job_id,
            self.stated_time,
        )


PLAIN: Final = RecordFields(shared=True)


@dataclass(slots=True)
class Record:
    """One log record. Stages change it in place: a frozen one takes four times as long to make."""

    offset: int
    time: int  # Nanoseconds since the epoch; 0 until a line with no stamp gets its estimate.
    fields: RecordFields
    body: bytes  # UTF-8

    @property
    def stated_ms(self) -> int:
        """The time by which another file knows this line, in milliseconds."""
        return (self.fields.stated_time or self.time) // MILLISECOND


@dataclass(frozen=True, slots=True)
class Batch:
    """Records of one log that share a resource and the attributes of their file."""

    resource: Attributes
    attributes: Attributes
    records: list[Record]


class Part(NamedTuple):
    """A file's place in a log: `raylet.out.2` is part 2 of `raylet.out`, and 0 is the newest.

    A log that is named by its absolute path may have been written by any program. Its numbered
    files count as parts only if that path is known to have existed.
    """

    log: str
    age: int


class Mark(NamedTuple):
    """The bytes before `end` had been written by `time`, in nanoseconds since the epoch."""

    end: int
    time: int


@dataclass(frozen=True, slots=True)
class Chunk:
    """The next unconsumed bytes of a log. Bytes that a step leaves are offered again."""

    log: str
    data: bytes
    offset: int  # Of data[0], in its own file.
    marks: tuple[Mark, ...]  # By index into data, rising. The last one covers its end.
    parser_state: str = ""  # What the last step asked to be saved with this offset.
    restarts: tuple[int, ...] = ()  # Indexes into data where a rotation began a new file.
    more: bool = False  # Bytes follow on disk. Only a chunk of CHUNK_BYTES or more says so.
    final: bool = False  # A flush, a stop or the file's end: nothing may wait.
    quiet_s: float = 0.0  # Since the log last grew.
    held_s: float = 0.0  # Since data[0] was first offered.
    copied: int = 0  # When a copy that lost the file's time was made. The marks are then estimates.

    def position(self, index: int) -> int:
        """The offset of data[index] in its own file."""
        if not self.restarts:
            return self.offset + index
        return index - max((at for at in self.restarts if at <= index), default=-self.offset)


@dataclass(frozen=True, slots=True)
class Step:
    """What the stages made of a chunk.

    Once its batches are acknowledged, `consumed` more bytes are done with, and `parser_state` is
    all that is needed to go on from there.
    """

    batches: list[Batch]
    consumed: int
    parser_state: str
    retry_s: float = 0.0  # Offer the rest again after this long, or sooner if the log grows.
    dropped: Mapping[str, int] = field(default_factory=dict)  # Records left out, by reason.
    events: Sequence[str] = ()  # The name of each event in the batches.


class Entry(NamedTuple):
    """A record as it is read back, the same from a folder as from any backend.

    Backends keep attributes as strings, and do not tell a record's from its resource's.
    """

    time: int  # Nanoseconds since the epoch.
    body: str
    severity: int
    fields: Mapping[str, str]
    offset: int | None = None  # Apart from the fields, which many records can then share.

    def get(self, field: str) -> str:
        return self.fields.get(field, "")

    @property
    def event(self) -> str:
        return self.get(Attr.EVENT)

    @property
    def level(self) -> str:
        """Each name covers four severity numbers."""
        return SEVERITY_NAMES.get(self.severity - (self.severity - 1) % 4, "")

    @property
    def place(self) -> str:
        """Its node, as people know it. Two nodes may share a host."""
        name = self.get(Tag.POD) or self.get(Tag.HOST)
        return "/".join(filter(None, (name, self.get(Tag.NODE_ID)[:6])))

    @property
    def identity(self) -> tuple[object, ...]:
        """What a record has in common with its repeat, beside the time."""
        get = self.fields.get
        return (
            self.offset,
            self.body,
            get(Attr.FILE),
            get(Tag.NODE_ID),
            get(Tag.POD),
            get(Tag.CLUSTER),
        )


def rfc3339(time: int) -> str:
    seconds, nanoseconds = divmod(time, SECOND)
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%dT%H:%M:%S}.{nanoseconds:09}Z"
