"""The two wire formats: frames of array bytes between ranks, and JSON messages to and from a coordinator."""

import json
import struct
from typing import Any, NamedTuple

from terafit.allreduce.errors import ProtocolError

Message = dict[str, Any]

OPERATIONS = ("sum", "min", "max", "or", "broadcast", "allgather", "barrier", "alltoall", "reduce_scatter")
_HEADER = struct.Struct("!IQB11sQ")
HEADER_SIZE = _HEADER.size

MAX_MESSAGE_BYTES = 1 << 26
HEARTBEAT = b"\n"
"""The heartbeat byte. JSON escapes all control characters, so any but NUL may fall even inside a message."""
_HEARTBEATS = bytes(range(1, 32))
_END = b"\0"


class Header(NamedTuple):
    """The start of each frame. The receiver compares it with its own, which catches ranks that are out of step."""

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
    """Returns the message as JSON, ended by a NUL byte."""
    data = json.dumps(message, default=_to_json).encode()
    if len(data) > MAX_MESSAGE_BYTES:
        raise ValueError(f"a message of {len(data)} bytes is past the limit of {MAX_MESSAGE_BYTES}")
    return data + _END


def _to_json(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} values cannot be sent: use what JSON can hold")
    return value.tolist()


class Decoder:
    """Splits a stream of bytes into JSON messages, and skips the heartbeats."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        *endings, rest = data.translate(None, _HEARTBEATS).split(_END)
        messages = []
        for ending in endings:
            messages.append(_decode(self._unfinished + ending))
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > MAX_MESSAGE_BYTES:
            raise ProtocolError(f"it sent a message of more than {MAX_MESSAGE_BYTES} bytes")
        return messages


def _decode(data: bytearray) -> Message:
    try:
        message = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ProtocolError("it sent a message that is not JSON") from error
    if not isinstance(message, dict):
        raise ProtocolError("it sent a message that is not a JSON object")
    return message
