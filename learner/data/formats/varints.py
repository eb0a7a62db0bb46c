"""The variable-length integers of Avro's headers and of the Protocol Buffers in ORC's footers."""

from typing import BinaryIO

from pyarrow import ArrowInvalid


def read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            raise ArrowInvalid("it ends within a number")
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ArrowInvalid("a number is longer than 64 bits")


def signed(value: int) -> int:
    """Undoes the zigzag encoding."""
    return (value >> 1) ^ -(value & 1)
