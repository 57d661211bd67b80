"""Writes OTLP's protobuf bytes directly; the stock classes are its oracle in the tests.

Field numbers are those of opentelemetry/proto/logs/v1/logs.proto and common.proto.
"""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from raylog_otel import __version__
from raylog_otel.export.columns import Rows
from raylog_otel.records import SEVERITY_NAMES, Attributes, Batch, Record, RecordFields, Value
from raylog_otel.schema import INSTRUMENTATION_SCOPE, Attr

_SIZE_BYTES, _OFFSET_BYTES = 3, 7  # Of their varints: for 2 MiB, and for any file.
# A record less its body and fields. The dots are for numbers, and each line says where they begin.
_ROW = (
    b"\x12..."  # 1: the size of the record,
    b"\x2a..."  # 5: of its body's AnyValue,
    b"\x0a..."  # 9: and of the string in that.
    b"......."  # 12, after the body and the fields: the offset, which ends the last attribute.
    b"\x09........"  # 20: the time.
)


@dataclass(frozen=True, slots=True)
class Block:
    """Encoded records of one resource, end to end."""

    resource: bytes
    records: bytes
    sizes: Sequence[int]  # Of each record.

    def cut(self, count: int) -> tuple["Block", "Block"]:
        end = sum(self.sizes[:count])
        first = Block(self.resource, self.records[:end], self.sizes[:count])
        return first, Block(self.resource, self.records[end:], self.sizes[count:])


def encode(batch: Batch, observed_ns: int) -> Block:
    return encode_all([batch], observed_ns)[0]


def encode_all(batches: Sequence[Batch], observed_ns: int) -> list[Block]:
    """A block for each batch. A chunk's batches can be many and small, so they go together."""
    records: list[Record] = []
    fields: list[bytes] = []
    for attributes, alike in groupby(batches, attrgetter("attributes")):
        encoded = _EncodedFields(attributes, observed_ns).__getitem__
        for batch in alike:
            records += batch.records
            fields += [encoded(record.fields) for record in batch.records]
    data, sizes = _encode_records(records, fields) if records else (b"", ())
    blocks, first, start = [], 0, 0
    for batch in batches:
        own = sizes[first : first + len(batch.records)]
        end = start + sum(own)
        blocks.append(Block(_field(1, _attributes(1, batch.resource)), data[start:end], own))
        first, start = first + len(own), end
    return blocks


def _encode_records(records: list[Record], fields: list[bytes]) -> tuple[bytes, Sequence[int]]:
    """The records end to end, and their sizes. Each is its body and its fields inside a `_ROW`."""
    bodies = [record.body for record in records]
    rows = Rows(_ROW, len(records))
    body_sizes = rows.column(map(len, bodies))
    sizes = body_sizes + rows.column(map(len, fields)) + rows.constant(len(_ROW))
    rows.put_varint(1, _SIZE_BYTES, sizes - rows.constant(4))
    rows.put_varint(5, _SIZE_BYTES, body_sizes + rows.constant(4))
    rows.put_varint(9, _SIZE_BYTES, body_sizes)
    rows.put_varint(12, _OFFSET_BYTES, rows.column([record.offset for record in records]))
    rows.put_fixed64(20, [record.time for record in records])

    pieces = [b""] * (3 * len(records) + 1)
    pieces[0::3], pieces[1::3], pieces[2::3] = rows.split(12), bodies, fields
    return b"".join(pieces), rows.numbers(sizes)


def request(blocks: Iterable[Block]) -> bytes:
    """An ExportLogsServiceRequest."""
    pieces: list[bytes] = []
    for block in blocks:
        scope_size = len(_SCOPE) + len(block.records)
        scope_head = _head(2, scope_size)
        size = len(block.resource) + len(scope_head) + scope_size
        pieces += (_head(1, size), block.resource, scope_head, _SCOPE, block.records)
    return b"".join(pieces)


def in_place_of(one: Block, other: Block) -> Block:
    """A block of one record, with the resource of another and the time of its first record."""
    from opentelemetry.proto.logs.v1.logs_pb2 import ScopeLogs

    moved, there = (ScopeLogs.FromString(block.records) for block in (one, other))
    moved.log_records[0].time_unix_nano = there.log_records[0].time_unix_nano
    record = moved.SerializeToString()
    return Block(other.resource, record, [len(record)])


def overhead(block: Block) -> int:
    """The most that a block adds to a request beside its records."""
    return len(block.resource) + len(_SCOPE) + 10


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def _head(number: int, size: int) -> bytes:
    return bytes((number << 3 | 2, size)) if size < 0x80 else _head(number, 0)[:1] + _varint(size)


def _field(number: int, payload: bytes) -> bytes:
    return _head(number, len(payload)) + payload


def _text(text: str) -> bytes:
    # A file name or a variable that is not UTF-8 reaches Python as lone surrogates.
    return text.encode(errors="replace")


def _attribute(number: int, key: str, value: Value) -> bytes:
    if isinstance(value, str):
        any_value = _field(1, _text(value))
    elif isinstance(value, bool):
        any_value = b"\x10\x01" if value else b"\x10\x00"
    elif isinstance(value, float):
        any_value = b"\x21" + struct.pack("<d", value)
    elif -(1 << 63) <= value < 1 << 63:
        any_value = b"\x18" + _varint(value & (1 << 64) - 1)
    else:
        any_value = _field(1, b"%d" % value)
    return _field(number, _field(1, _text(key)) + _field(2, any_value))


_short_attribute = lru_cache(maxsize=2048, typed=True)(_attribute)


def _attributes(number: int, attributes: Attributes) -> bytes:
    return b"".join([
        _attribute(number, key, value)
        # A cache would take -0.0 for 0.0.
        if isinstance(value, float) or (isinstance(value, str) and len(value) > 256)
        else _short_attribute(number, key, value)
        for key, value in attributes.items()
    ])  # fmt: skip


class _EncodedFields(dict[RecordFields, bytes]):
    """For each `RecordFields` of a batch, a record's bytes from its body to its offset."""

    def __init__(self, attributes: Attributes, observed_ns: int) -> None:
        self._attributes, self._keys = attributes, frozenset(attributes)
        self._observed = b"\x59" + struct.pack("<Q", observed_ns)
        self._shared: dict[frozenset[str], bytes] = {}

    def __missing__(self, fields: RecordFields) -> bytes:
        # Where the batch and a record have the same key, the record's value is the one.
        overridden = self._keys.intersection(fields.attributes)
        if (shared := self._shared.get(overridden)) is None:
            rest = {key: value for key, value in self._attributes.items() if key not in overridden}
            shared = self._shared[overridden] = self._observed + _attributes(6, rest)
        own = _encode_shared_fields(fields) if fields.shared else _encode_fields(fields)
        return self.setdefault(fields, shared + own)


def _encode_fields(fields: RecordFields) -> bytes:
    out = _attributes(6, fields.attributes) + _SEVERITY_FIELDS.get(fields.severity, b"")
    if fields.trace_id:
        out += _field(9, fields.trace_id)
    if fields.span_id:
        out += _field(10, fields.span_id)
    if fields.event:
        # Only the attribute reaches every backend; the field is what the specification wants.
        out += _short_attribute(6, Attr.EVENT, fields.event) + _field(12, _text(fields.event))
    return out + _OFFSET_HEAD


_encode_shared_fields = lru_cache(maxsize=2048)(_encode_fields)


# These follow the functions that compute them.
_OFFSET_HEAD = _field(6, _field(1, Attr.OFFSET.encode()) + _field(2, b"\x18" + bytes(7)))[:-7]
_SCOPE = _field(1, _field(1, INSTRUMENTATION_SCOPE.encode()) + _field(2, __version__.encode()))
_SEVERITY_FIELDS = {
    number: bytes((0x10, number)) + _field(3, name.encode())
    for number, name in SEVERITY_NAMES.items()
}
