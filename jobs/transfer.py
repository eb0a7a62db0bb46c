"""Models and checkpoints pass between a worker and the driver, each on a connection of its own.

Only the driver touches the output. So a worker needs no right to it, and a replaced one has no way to it.
"""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from terafit.allreduce import LinkError
from terafit.allreduce.handshake import hang_up, receive_exactly

_PIECE = 1 << 20


@contextmanager
def as_link_error() -> Iterator[None]:
    """Keeps a connection's failure apart from that of the file at its end."""
    try:
        yield
    except OSError as error:
        raise LinkError(f"a transfer between the driver and a worker broke off: {error}") from error


def send_file(file: IO[bytes], connection: socket.socket) -> None:
    size = file.seek(0, 2)
    file.seek(0)
    with as_link_error():
        connection.sendall(size.to_bytes(8))
    while piece := file.read(_PIECE):
        with as_link_error():
            connection.sendall(piece)


def receive_file(connection: socket.socket, file: IO[bytes]) -> None:
    with as_link_error():
        remaining = int.from_bytes(receive_exactly(connection, 8))
    while remaining:
        with as_link_error():
            if not (piece := connection.recv(min(remaining, _PIECE))):
                raise ConnectionResetError("it closed the connection")
        file.write(piece)
        remaining -= len(piece)


class Transfer:
    """The driver's end. Once the worker connects, `move` runs in a thread; `on_end` gets any error."""

    def __init__(
        self,
        move: Callable[[socket.socket], None],
        on_end: Callable[[Exception | None], None],
        timeout: float,
    ) -> None:
        self._move = move
        self._on_end = on_end
        self._timeout = timeout
        self._running: tuple[socket.socket, threading.Thread] | None = None

    @property
    def has_begun(self) -> bool:
        return self._running is not None

    def begin(self, connection: socket.socket) -> None:
        if self._running:
            connection.close()
            return
        connection.settimeout(self._timeout)
        thread = threading.Thread(target=self._run, args=(connection,), name="transfer", daemon=True)
        self._running = connection, thread
        thread.start()

    def cancel(self) -> None:
        """Returns once the file is either whole or gone."""
        if self._running:
            connection, thread = self._running
            hang_up(connection)
            thread.join(self._timeout)

    def _run(self, connection: socket.socket) -> None:
        try:
            with connection:
                self._move(connection)
        except Exception as error:
            self._on_end(error)
        else:
            self._on_end(None)
