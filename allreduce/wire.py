"""The two wire formats: frames of array bytes between ranks, and JSON messages to and from a coordinator."""

import json
import struct
from typing import Any, NamedTuple

from terafit.allreduce.errors import ProtocolError

Message = dict[str, Any]

OPERATIONS = ("sum", "min", "max", "or", "broadcast", "allgather", "barrier", "alltoall", "reduce_scatter")
_HEADER = struct.Struct("!IQB11sQ")
HEADER_SIZE = _HEADER.size

LARGEST_MESSAGE = 1 << 26
PULSE = b"\n"
"""A sign of life. JSON escapes all control characters, so any but NUL may fall even inside a message."""
_PULSES = bytes(range(1, 32))
_END = b"\0"


class Header(NamedTuple):
    """Opens each frame. A receiver knows the header that is due, so it never acts on a peer's length."""

    generation: int
    sequence: int
    operation: int
    dtype: bytes
    length: int

    def pack(self) -> bytes:
        return _HEADER.pack(*self)

    @classmethod
    def unpack(cls, data: bytes) -> "Header":
        return cls(*_HEADER.unpack(data))

    def __str__(self) -> str:
        name = OPERATIONS[self.operation] if self.operation < len(OPERATIONS) else "an unknown operation"
        dtype = self.dtype.rstrip(b"\0").decode("latin-1")
        return f"{name} of {self.length} bytes of {dtype!a} (call {self.sequence} of tree {self.generation})"


def encode(message: Message) -> bytes:
    data = json.dumps(message, default=_plain).encode()
    if len(data) > LARGEST_MESSAGE:
        raise ValueError(f"a message of {len(data)} bytes is past the limit of {LARGEST_MESSAGE}")
    return data + _END


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} values cannot be sent: use what JSON can hold")
    return value.tolist()


class Decoder:
    """Finds the messages in a stream that arrives in pieces."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        *endings, rest = data.translate(None, _PULSES).split(_END)
        messages = []
        for ending in endings:
            messages.append(_decode(self._unfinished + ending))
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > LARGEST_MESSAGE:
            raise ProtocolError(f"it sent a message of more than {LARGEST_MESSAGE} bytes")
        return messages


def _decode(data: bytearray) -> Message:
    try:
        message = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ProtocolError("it sent a message that is not JSON") from error
    if not isinstance(message, dict):
        raise ProtocolError("it sent a message that is not a JSON object")
    return message
