"""Mutual authentication by HMAC: both ends of a connection prove that they know the secret, without sending it.

    server -> client   magic, nonce
    client -> server   nonce, label, HMAC of all so far
    server -> client   HMAC of all so far

The label is a number by which the client says what the connection is for. Every step has a fixed size.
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
MAX_PENDING_HANDSHAKES = 256
"""Past this many the oldest is dropped, so that unauthenticated clients cannot use up the descriptors."""


def _proof(secret: str, role: bytes, transcript: bytes) -> bytes:
    return hmac.digest(secret.encode(), role + transcript, "sha256")


def shut_down(connection: socket.socket) -> None:
    """Shuts the connection down in both directions, which wakes every thread that waits on it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def receive_exactly(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (received := connection.recv(size - len(data))):
            raise ConnectionResetError("it closed the connection")
        data += received
    return data


def dial(address: Address, secret: str, label: int, timeout: float) -> socket.socket:
    """Returns an authenticated connection, or raises `OSError`. A dropped handshake is retried until `timeout`."""
    deadline = time.monotonic() + timeout
    while True:
        connection = socket.create_connection(address, timeout)
        try:
            _authenticate(connection, secret, label)
            return connection
        except OSError as error:
            connection.close()
            if not isinstance(error, ConnectionError) or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def _authenticate(connection: socket.socket, secret: str, label: int) -> None:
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
class _PendingHandshake:
    """The server's state for a client that has not yet proved that it knows the secret."""

    challenge: bytes = field(default_factory=lambda: _MAGIC + os.urandom(_NONCE))
    since: float = field(default_factory=time.monotonic)
    answer: bytes = b""


class AuthenticatingServer:
    """Listens for connections, and passes each client that knows the secret to `admit`, with its label.

    One thread serves all handshakes and blocks on none, so a client that stalls delays no other.
    """

    def __init__(self, address: Address, secret: str, admit: Callable[[socket.socket, int], None]) -> None:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._listener = socket.create_server(address, family=family, backlog=4096)
        self._listener.setblocking(False)
        self.address: Address = self._listener.getsockname()[:2]
        self._secret = secret
        self._admit = admit
        self._pending: dict[socket.socket, _PendingHandshake] = {}
        self._closing, self._closer = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        self._thread = threading.Thread(target=self._serve, name="handshakes", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closer.close()
        self._thread.join()

    def _serve(self) -> None:
        with self._selector, self._listener, self._closing:
            self._selector.register(self._listener, selectors.EVENT_READ)
            self._selector.register(self._closing, selectors.EVENT_READ)
            while True:
                ready = [key for key, _ in self._selector.select(1 if self._pending else None)]
                if any(key.fileobj is self._closing for key in ready):
                    break
                for key in ready:
                    if key.data:
                        self._read_answer(key.data)
                self._accept()
                self._drop_stale()
            for connection in self._pending:
                connection.close()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # Out of descriptors: unauthenticated clients give theirs up first.
            if self._pending:
                self._release(next(iter(self._pending))).close()
            else:
                time.sleep(0.05)
            return
        connection.setblocking(False)
        self._pending[connection] = client = _PendingHandshake()
        self._selector.register(connection, selectors.EVENT_READ, connection)
        with suppress(OSError):  # The next read finds the failure.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.send(client.challenge)

    def _read_answer(self, connection: socket.socket) -> None:
        client = self._pending[connection]
        with suppress(OSError):
            received = connection.recv(ANSWER_SIZE - len(client.answer))
            client.answer += received
            if received and len(client.answer) < ANSWER_SIZE:
                return
            claim, proof = client.answer[:-_PROOF], client.answer[-_PROOF:]
            transcript = client.challenge + claim
            if hmac.compare_digest(proof, _proof(self._secret, b"caller", transcript)):
                connection.send(_proof(self._secret, b"gate", transcript))
                self._admit(self._release(connection), int.from_bytes(claim[_NONCE:]))
                return
            connection.send(bytes(_PROOF))  # Tells a client with another secret not to retry.
        self._release(connection).close()

    def _drop_stale(self) -> None:
        while self._pending:
            connection, client = next(iter(self._pending.items()))
            if (
                len(self._pending) <= MAX_PENDING_HANDSHAKES
                and time.monotonic() - client.since < ANSWER_SECONDS
            ):
                return
            self._release(connection).close()

    def _release(self, connection: socket.socket) -> socket.socket:
        if self._pending.pop(connection, None):
            self._selector.unregister(connection)
        return connection
