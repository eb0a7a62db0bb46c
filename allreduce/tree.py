"""The TCP links of a binary tree, in which rank r connects to its parent, rank (r - 1) // 2."""

import math
import select
import socket
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from terafit.allreduce.errors import LinkError
from terafit.allreduce.handshake import Address, AuthenticatingServer, dial, shut_down


@dataclass(frozen=True)
class Position:
    """A rank's position in one tree. Each tree that is formed has a higher `generation` than the last."""

    generation: int
    rank: int
    size: int
    parent_host: str
    parent_port: int

    @property
    def parent(self) -> int:
        return (self.rank - 1) // 2

    @property
    def children(self) -> range:
        return range(2 * self.rank + 1, min(2 * self.rank + 3, self.size))


def in_subtree(rank: int, root: int) -> bool:
    """Returns whether `rank` is `root` or one of its descendants."""
    while rank > root:
        rank = (rank - 1) // 2
    return rank == root


def positions(generation: int, addresses: Sequence[Address]) -> list[Position]:
    """Returns the position of each node that listens at one of these addresses, in rank order."""
    size = len(addresses)
    return [Position(generation, rank, size, *addresses[max(rank - 1, 0) // 2]) for rank in range(size)]


class Link:
    """A connection to a parent or a child. `send` and `receive` never block, and return the bytes that they moved."""

    def __init__(self, connection: socket.socket, peer: int, timeout: float) -> None:
        connection.setblocking(False)
        _probe_when_idle(connection, timeout)
        self.connection = connection
        self.peer = peer
        self.bytes_sent = 0
        self.awaited = 0
        """The poll events that a call since the last `wait_for` would have blocked on."""

    def send(self, data: memoryview) -> int:
        try:
            count = self.connection.send(data)
        except BlockingIOError:
            self.awaited |= select.POLLOUT
            return 0
        except OSError as error:
            raise self._lost(error.strerror) from error
        self.bytes_sent += count
        return count

    def receive(self, into: memoryview) -> int:
        try:
            count = self.connection.recv_into(into)
        except BlockingIOError:
            self.awaited |= select.POLLIN
            return 0
        except OSError as error:
            raise self._lost(error.strerror) from error
        if not count:
            raise self._lost("it closed the connection")
        return count

    def _lost(self, cause: str | None) -> LinkError:
        return LinkError(f"lost rank {self.peer}: {cause}", self.peer)


def _probe_when_idle(connection: socket.socket, timeout: float) -> None:
    """Has the kernel break the link when the peer's host stops answering, however busy its process is."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    interval = min(math.ceil(timeout / 4), 3600)
    for name, value in [
        ("TCP_KEEPIDLE", interval),
        ("TCP_KEEPINTVL", interval),
        ("TCP_KEEPCNT", 3),
        ("TCP_USER_TIMEOUT", min(math.ceil(timeout * 1000), 2**31 - 1)),
    ]:
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def wait_for(links: Sequence[Link], patience: float | None) -> None:
    """Sleeps until a link that would have blocked can go on."""
    poller = select.poll()
    peers = []
    for link in links:
        if link.awaited:
            poller.register(link.connection, link.awaited)
            peers.append(link.peer)
            link.awaited = 0
    if not poller.poll(None if patience is None else patience * 1000):
        raise LinkError(f"waited {patience:g} s for rank {peers[0]}", peers[0])


class Node:
    """A process's listening socket and its links. It outlives each tree, so that a new one can form after a failure."""

    def __init__(self, host: str, secret: str, timeout: float) -> None:
        self._secret = secret
        self._timeout = timeout
        self._changed = threading.Condition()
        self._connections: dict[tuple[int, int], socket.socket] = {}
        """The open connections, by their tree's generation and the rank of their child end."""
        self._abandoned = -1
        self._server = AuthenticatingServer((host, 0), secret, self._admit)
        self.address = self._server.address

    def link(self, position: Position) -> tuple[Link | None, list[Link]]:
        """Returns the links to the parent and to the children. Call `release` afterwards, even if this fails."""
        parent = self._link_parent(position) if position.rank else None
        return parent, [self._link_child(position.generation, child) for child in position.children]

    def abandon(self, generation: int) -> None:
        """Breaks the links of this tree and all earlier ones, formed or not. Any thread may call it."""
        with self._changed:
            self._abandoned = max(self._abandoned, generation)
            for key, connection in self._connections.items():
                if key[0] <= generation:
                    shut_down(connection)
            self._changed.notify_all()

    def release(self, generation: int) -> None:
        """Closes the links of this tree and all earlier ones. Only the thread that used them may call it."""
        self.abandon(generation)
        with self._changed:
            for key in [key for key in self._connections if key[0] <= generation]:
                self._connections.pop(key).close()

    def is_abandoned(self, generation: int) -> bool:
        return generation <= self._abandoned

    def stop_listening(self) -> None:
        self._server.close()

    def _link_parent(self, position: Position) -> Link:
        address = (position.parent_host, position.parent_port)
        label = position.generation << 32 | position.rank
        try:
            connection = dial(address, self._secret, label, self._timeout)
            link = Link(connection, position.parent, self._timeout)
        except OSError as error:
            message = f"cannot reach rank {position.parent} at {address[0]}:{address[1]}: {error}"
            raise LinkError(message, position.parent) from error
        if not self._admit_as(connection, (position.generation, position.rank)):
            raise LinkError("the tree was abandoned")
        return link

    def _link_child(self, generation: int, child: int) -> Link:
        key = (generation, child)
        with self._changed:
            self._changed.wait_for(
                lambda: key in self._connections or self.is_abandoned(generation), self._timeout
            )
            if self.is_abandoned(generation):
                raise LinkError("the tree was abandoned")
            if key not in self._connections:
                raise LinkError(f"rank {child} did not connect within {self._timeout:g} s", child)
            return Link(self._connections[key], child, self._timeout)

    def _admit(self, connection: socket.socket, label: int) -> None:
        self._admit_as(connection, divmod(label, 1 << 32))

    def _admit_as(self, connection: socket.socket, key: tuple[int, int]) -> bool:
        with self._changed:
            if self.is_abandoned(key[0]) or key in self._connections:
                connection.close()
                return False
            self._connections[key] = connection
            self._changed.notify_all()
            return True
