"""Both ends of a connection prove that they know the secret, without sending it.

    gate -> caller   magic, nonce
    caller -> gate   nonce, label, HMAC of all so far
    gate -> caller   HMAC of all so far

The label is a number by which the caller says what the connection is for. Every step has a fixed size.
"""

import hmac
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

Address = tuple[str, int]

_MAGIC = b"terafit1"
_NONCE, _LABEL, _PROOF = 16, 8, 32
ANSWER_SIZE = _NONCE + _LABEL + _PROOF
ANSWER_SECONDS = 30.0
MOST_UNPROVEN = 256
"""Past this many, the oldest unproven connection is dropped. A true caller that meets this dials again."""


def _proof(secret: str, role: bytes, transcript: bytes) -> bytes:
    return hmac.digest(secret.encode(), role + transcript, "sha256")


def hang_up(connection: socket.socket) -> None:
    """Wakes every thread that waits on the connection."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def receive_exactly(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := connection.recv(size - len(data))):
            raise ConnectionResetError("it closed the connection")
        data += piece
    return data


def dial(address: Address, secret: str, label: int, timeout: float) -> socket.socket:
    """A connection to a gate that knows the secret, or an `OSError`."""
    deadline = time.monotonic() + timeout
    while True:
        connection = socket.create_connection(address, timeout)
        try:
            _introduce(connection, secret, label)
            return connection
        except OSError as error:
            connection.close()
            if not isinstance(error, ConnectionError) or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def _introduce(connection: socket.socket, secret: str, label: int) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    challenge = receive_exactly(connection, len(_MAGIC) + _NONCE)
    if not challenge.startswith(_MAGIC):
        raise OSError("something else than this version of terafit listens there")
    claim = os.urandom(_NONCE) + label.to_bytes(_LABEL)
    connection.sendall(claim + _proof(secret, b"caller", challenge + claim))
    if not hmac.compare_digest(
        receive_exactly(connection, _PROOF), _proof(secret, b"gate", challenge + claim)
    ):
        raise PermissionError("it has another secret")


@dataclass
class _Unproven:
    challenge: bytes = field(default_factory=lambda: _MAGIC + os.urandom(_NONCE))
    since: float = field(default_factory=time.monotonic)
    answer: bytes = b""


class Gate:
    """Listens, and passes each caller that knows the secret to `admit`, with its label.

    One thread serves all handshakes and blocks on none, so strangers hold nobody up.
    """

    def __init__(self, address: Address, secret: str, admit: Callable[[socket.socket, int], None]) -> None:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._listener = socket.create_server(address, family=family, backlog=4096)
        self._listener.setblocking(False)
        self.address: Address = self._listener.getsockname()[:2]
        self._secret = secret
        self._admit = admit
        self._unproven: dict[socket.socket, _Unproven] = {}
        self._closing, self._closer = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        self._thread = threading.Thread(target=self._serve, name="gate", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closer.close()
        self._thread.join()

    def _serve(self) -> None:
        with self._selector, self._listener, self._closing:
            self._selector.register(self._listener, selectors.EVENT_READ)
            self._selector.register(self._closing, selectors.EVENT_READ)
            while True:
                ready = [key for key, _ in self._selector.select(1 if self._unproven else None)]
                if any(key.fileobj is self._closing for key in ready):
                    break
                for key in ready:
                    if key.data:
                        self._hear(key.data)
                self._accept()
                self._drop_stale()
            for connection in self._unproven:
                connection.close()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # Out of descriptors: strangers give theirs up first.
            if self._unproven:
                self._release(next(iter(self._unproven))).close()
            else:
                time.sleep(0.05)
            return
        connection.setblocking(False)
        self._unproven[connection] = caller = _Unproven()
        self._selector.register(connection, selectors.EVENT_READ, connection)
        with suppress(OSError):  # The next read finds the failure.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.send(caller.challenge)

    def _hear(self, connection: socket.socket) -> None:
        caller = self._unproven[connection]
        with suppress(OSError):
            piece = connection.recv(ANSWER_SIZE - len(caller.answer))
            caller.answer += piece
            if piece and len(caller.answer) < ANSWER_SIZE:
                return
            claim, proof = caller.answer[:-_PROOF], caller.answer[-_PROOF:]
            transcript = caller.challenge + claim
            if hmac.compare_digest(proof, _proof(self._secret, b"caller", transcript)):
                connection.send(_proof(self._secret, b"gate", transcript))
                self._admit(self._release(connection), int.from_bytes(claim[_NONCE:]))
                return
            connection.send(bytes(_PROOF))  # Tells a caller with another secret not to dial again.
        self._release(connection).close()

    def _drop_stale(self) -> None:
        while self._unproven:
            connection, caller = next(iter(self._unproven.items()))
            if len(self._unproven) <= MOST_UNPROVEN and time.monotonic() - caller.since < ANSWER_SECONDS:
                return
            self._release(connection).close()

    def _release(self, connection: socket.socket) -> socket.socket:
        if self._unproven.pop(connection, None):
            self._selector.unregister(connection)
        return connection
