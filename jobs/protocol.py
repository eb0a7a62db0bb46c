"""How a worker connects to the driver, and how a file is sent between the two.

Each worker keeps one control connection for JSON messages, which `Supervisor` and `Worker` handle. A model or a
checkpoint has a connection of its own, so that it holds up no heartbeat.
"""

import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

from terafit.allreduce import LinkError
from terafit.allreduce.handshake import dial, receive_exactly

CONTROL = 0
"""The label of a control connection. Any other label is the id of a file transfer."""
_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class JobToken:
    """The driver's address and the job's secret. Tasks get it as a file, which keeps it out of command lines."""

    host: str
    port: int
    secret: str = field(repr=False)
    timeout: float
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    """Environment variables that remote tasks would not inherit, such as the keys to S3."""

    def open_connection(self, label: int) -> socket.socket:
        return dial((self.host, self.port), self.secret, label, self.timeout)

    def write(self, path: Path) -> None:
        path.touch(mode=0o600, exist_ok=False)
        path.write_text(json.dumps(asdict(self)))


@contextmanager
def as_link_error() -> Iterator[None]:
    """Raises a socket's `OSError` as a `LinkError`, so that it is not mistaken for a failure of the file."""
    try:
        yield
    except OSError as error:
        raise LinkError(f"a transfer between the driver and a worker broke off: {error}") from error


def send_file(file: IO[bytes], connection: socket.socket) -> None:
    """Sends the file's size in 8 bytes, and then its whole content."""
    data = file.seek(0, 2).to_bytes(8)
    file.seek(0)
    while data:
        with as_link_error():
            connection.sendall(data)
        data = file.read(_BUFFER_BYTES)


def receive_file(connection: socket.socket, file: IO[bytes]) -> None:
    with as_link_error():
        remaining = int.from_bytes(receive_exactly(connection, 8))
    while remaining:
        with as_link_error():
            if not (data := connection.recv(min(remaining, _BUFFER_BYTES))):
                raise ConnectionResetError("it closed the connection")
        file.write(data)
        remaining -= len(data)
