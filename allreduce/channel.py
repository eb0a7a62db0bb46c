"""A control connection that carries JSON messages in both directions, and heartbeats that detect a dead peer."""

import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from terafit.allreduce.errors import ProtocolError
from terafit.allreduce.handshake import shut_down
from terafit.allreduce.wire import HEARTBEAT, Decoder, Message, encode


class Channel:
    """A control connection with its own reading thread. Sending never blocks."""

    def __init__(self, connection: socket.socket, timeout: float) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._timeout = timeout
        self.pulse_seconds = min(1.0, timeout / 8)
        self._unsent = bytearray()
        self._lock = threading.Lock()

    def start(self, on_message: Callable[[Message], None], on_end: Callable[[str], None]) -> None:
        """Starts the thread, which calls `on_message` for each message and then `on_end` with the cause of the end."""
        threading.Thread(target=self._serve, args=(on_message, on_end), name="channel", daemon=True).start()

    def send(self, message: Message) -> None:
        self._write(encode(message))

    def close(self) -> None:
        with self._lock:
            shut_down(self._connection)

    def _write(self, data: bytes) -> None:
        with self._lock, suppress(OSError):  # The reading side reports a failure.
            self._unsent += data
            del self._unsent[: self._connection.send(self._unsent)]

    def _serve(self, on_message: Callable[[Message], None], on_end: Callable[[str], None]) -> None:
        cause = "it sent a message that makes no sense"
        try:
            cause = self._listen(on_message)
        except ProtocolError as error:
            cause = str(error)
        except OSError as error:
            cause = f"its connection failed ({error.strerror or error})"
        finally:
            on_end(cause)
            with self._lock:
                self._connection.close()

    def _listen(self, on_message: Callable[[Message], None]) -> str:
        """Reads messages and sends heartbeats until the connection ends, and returns the cause."""
        decoder = Decoder()
        poller = select.poll()
        # Silence is counted in our own heartbeats, so a pause of this process is not blamed on the peer.
        unanswered = 0
        next_heartbeat = time.monotonic() + self.pulse_seconds
        while unanswered * self.pulse_seconds <= self._timeout:
            poller.register(self._connection, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            poller.poll(max(0, next_heartbeat - time.monotonic()) * 1000)
            with suppress(BlockingIOError):
                if not (data := self._connection.recv(1 << 16)):
                    return "its connection closed"
                unanswered = 0
                for message in decoder.feed(data):
                    on_message(message)
            if time.monotonic() >= next_heartbeat:
                unanswered += 1
                next_heartbeat = time.monotonic() + self.pulse_seconds
                self._write(HEARTBEAT)
            elif self._unsent:
                self._write(b"")
        return f"it was silent for {self._timeout:g} s"
