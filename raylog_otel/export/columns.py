"""Writes a number into each of many rows of bytes at once.

A column is one large integer, in which each row's number has eight bytes. So one operation serves
a whole batch, and encoding takes half the time of a look-up for each number.
"""

import struct
from collections.abc import Iterable
from functools import lru_cache

_LANE = 8


class Rows:
    """Copies of a template, which are filled in a column at a time."""

    def __init__(self, template: bytes, count: int) -> None:
        self._width, self._count = len(template), count
        self._rows = bytearray(template) * count
        self._lanes = struct.Struct(f"<{count}Q")

    def column(self, numbers: Iterable[int]) -> int:
        """The sum of two columns is the column of their sums."""
        return int.from_bytes(self._lanes.pack(*numbers), "little")

    def constant(self, number: int) -> int:
        room = 1 << self._count.bit_length()
        return _repeated(number, room) >> 8 * _LANE * (room - self._count)

    def numbers(self, column: int) -> tuple[int, ...]:
        return self._lanes.unpack(column.to_bytes(self._lanes.size, "little"))

    def put_fixed64(self, at: int, numbers: Iterable[int]) -> None:
        self._put(at, 8, self._lanes.pack(*numbers))

    def put_varint(self, at: int, size: int, column: int) -> None:
        """Padded to `size` bytes, which protobuf allows."""
        room = 1 << self._count.bit_length()
        for bit in range(7, 8 * size, 8):
            # The bits from here on move up by one, since this one says that a byte follows.
            if not (above := column & _repeated((1 << 8 * _LANE) - (1 << bit), room)):
                break
            column += above
        else:
            raise OverflowError(f"a number does not fit a varint of {size} bytes")
        column |= self.constant(int.from_bytes(b"\x80" * (size - 1), "little"))
        self._put(at, size, column.to_bytes(self._lanes.size, "little"))

    def split(self, at: int) -> tuple[bytes, ...]:
        """All rows end to end, cut at this place in each."""
        between = f"{self._width}s" * (self._count - 1)
        return struct.Struct(f"{at}s{between}{self._width - at}s").unpack(self._rows)

    def _put(self, at: int, size: int, lanes: bytes) -> None:
        for byte in range(size):
            self._rows[at + byte :: self._width] = lanes[byte::_LANE]


@lru_cache(maxsize=256)
def _repeated(number: int, count: int) -> int:
    """Asked only for powers of two, so that few are kept."""
    return int.from_bytes(number.to_bytes(_LANE, "little") * count, "little")
