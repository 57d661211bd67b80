"""Protobuf's wire format, by field number. The stock classes parse only a whole message."""

import io
from collections.abc import Iterator
from typing import IO

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.


def field(number: int, value: int | str | bytes) -> bytes:
    """One field of a request. Fields that are joined make a message."""
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    data = value.encode(errors="replace") if isinstance(value, str) else value
    return _varint(number << 3 | _SIZED) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def scan(file: IO[bytes]) -> Iterator[tuple[int, int, bool]]:
    """Each field's number, an integer, and whether that is a size, which the caller must read."""
    while key := _read_varint(file):
        if (kind := key & 7) in _FIXED_BYTES:
            yield key >> 3, _FIXED_BYTES[kind], True
        else:
            yield key >> 3, _read_varint(file), kind == _SIZED


def _read_varint(file: IO[bytes]) -> int:
    """0 at the file's end."""
    value = shift = 0
    while byte := file.read(1):
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
        shift += 7
    return value


class Message:
    """A message's fields. One that is absent has its type's empty value."""

    def __init__(self, data: bytes) -> None:
        self._integers: dict[int, int] = {}
        self._sized: dict[int, list[bytes]] = {}
        for number, value, is_size in scan(file := io.BytesIO(data)):
            if is_size:
                self._sized.setdefault(number, []).append(file.read(value))
            else:
                self._integers[number] = value

    def integer(self, number: int) -> int:
        return self._integers.get(number, 0)

    def data(self, number: int) -> bytes:
        return self._sized.get(number, [b""])[-1]

    def text(self, number: int) -> str:
        return self.data(number).decode(errors="replace")

    def message(self, number: int) -> "Message":
        return Message(self.data(number))

    def text_map(self, number: int) -> dict[str, str]:
        return {each.text(1): each.text(2) for each in map(Message, self._sized.get(number, ()))}
