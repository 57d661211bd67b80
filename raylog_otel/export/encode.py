"""Writes OTLP's protobuf bytes directly; the stock classes are its oracle in the tests.

Field numbers are those of opentelemetry/proto/logs/v1/logs.proto and common.proto.
"""

import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from operator import add
from typing import TypeVar

from raylog_otel import __version__
from raylog_otel.records import SEVERITY_NAMES, Attributes, Batch, RecordFields, Value
from raylog_otel.schema import INSTRUMENTATION_SCOPE, Attr

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Block:
    """Encoded records of one resource, end to end."""

    resource: bytes
    records: bytes
    sizes: list[int]  # Of each record.

    def cut(self, count: int) -> tuple["Block", "Block"]:
        end = sum(self.sizes[:count])
        first = Block(self.resource, self.records[:end], self.sizes[:count])
        return first, Block(self.resource, self.records[end:], self.sizes[count:])


def encode(batch: Batch, observed_ns: int) -> Block:
    """A column at a time and one join for all, so that the loops run in C."""
    records = batch.records
    all_fields = [record.fields for record in records]
    heads = list(map(_Heads(batch.attributes, observed_ns).__getitem__, all_fields))
    bodies = [record.body for record in records]
    body_heads = list(map(_BODY_HEADS.__getitem__, map(len, bodies)))
    sizes = list(map(add, map(add, map(len, heads), map(len, body_heads)), map(len, bodies)))
    offsets = [record.offset for record in records]
    columns = (
        map(_RECORD_HEADS.__getitem__, sizes),
        heads,
        [_LOW_BITS[offset & 0x3FFF] for offset in offsets],
        map(_HIGH_BITS.__getitem__, [offset >> 14 for offset in offsets]),
        map(_fixed64, [record.time for record in records]),
        body_heads,
        bodies,
    )
    pieces = [b""] * (len(columns) * len(records))
    for index, column in enumerate(columns):
        pieces[index :: len(columns)] = column
    resource = _field(1, _attributes(1, batch.resource))
    return Block(resource, b"".join(pieces), list(map(_RECORD_SIZES.__getitem__, sizes)))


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


class _Heads(dict[RecordFields, bytes]):
    """For each `RecordFields` of a batch, all of a record's bytes up to the value of its offset."""

    def __init__(self, attributes: Attributes, observed_ns: int) -> None:
        self._attributes, self._keys = attributes, frozenset(attributes)
        self._observed = b"\x59" + _fixed64(observed_ns)
        self._shared: dict[frozenset[str], bytes] = {}

    def __missing__(self, fields: RecordFields) -> bytes:
        # Where the batch and a record have the same key, the record's value is the one.
        overridden = self._keys.intersection(fields.attributes)
        if overridden not in self._shared:
            rest = {key: value for key, value in self._attributes.items() if key not in overridden}
            self._shared[overridden] = self._observed + _attributes(6, rest)
        own = _encode_shared_fields(fields) if fields.shared else _encode_fields(fields)
        return self.setdefault(fields, self._shared[overridden] + own)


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


class _Table(dict[int, _T]):
    """A function's results for small numbers: a look-up takes a tenth of the time of a varint."""

    def __init__(self, make: Callable[[int], _T]) -> None:
        self._make = make

    def __missing__(self, number: int) -> _T:
        if len(self) > 4096:
            self.clear()
        return self.setdefault(number, self._make(number))


def _body_head(size: int) -> bytes:
    inner = _head(1, size)
    return _head(5, len(inner) + size) + inner


def _high_bits(page: int) -> bytes:
    """The last five bytes of an offset, and the tag of the time that follows it."""
    return bytes([*(page >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)), page >> 28, 0x09])


# These follow the functions that compute them.
_fixed64 = struct.Struct("<Q").pack
_BODY_HEADS = _Table(_body_head)
# These two take a record's size less what is the same in all: its offset and its time.
_FIXED_SIZE = 7 + 9
_RECORD_HEADS = _Table(lambda size: _head(2, size + _FIXED_SIZE))
_RECORD_SIZES = _Table(lambda size: len(_RECORD_HEADS[size]) + size + _FIXED_SIZE)
# An offset is a varint padded to seven bytes, which protobuf allows, so its lengths are constant.
_OFFSET_HEAD = _field(6, _field(1, Attr.OFFSET.encode()) + _field(2, b"\x18" + bytes(7)))[:-7]
_LOW_BITS = [bytes((low, high)) for high in range(0x80, 0x100) for low in range(0x80, 0x100)]
_HIGH_BITS = _Table(_high_bits)
_SCOPE = _field(1, _field(1, INSTRUMENTATION_SCOPE.encode()) + _field(2, __version__.encode()))
_SEVERITY_FIELDS = {
    number: bytes((0x10, number)) + _field(3, name.encode())
    for number, name in SEVERITY_NAMES.items()
}
