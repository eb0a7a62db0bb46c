"""The rendezvous service. It tells each rank its position in the tree, and carries none of their data."""

import queue
import resource
import socket
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from typing import Self

from terafit.allreduce.channel import Channel
from terafit.allreduce.collectives import TreeCommunicator
from terafit.allreduce.errors import AllreduceError, LinkError
from terafit.allreduce.handshake import Address, AuthenticatingServer, dial
from terafit.allreduce.tree import Node, Position, positions
from terafit.allreduce.wire import Message

TIMEOUT = 60.0
_HEARTBEAT_TIMEOUT = 30.0
"""The seconds without a heartbeat after which a waiting rank or the coordinator counts as dead."""


def allow_many_connections() -> None:
    """Lifts the usual soft limit of 1,024 descriptors, which a thousand ranks would pass."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1 << 16 if hard == resource.RLIM_INFINITY else min(hard, 1 << 16)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@dataclass
class _Group:
    """The ranks that have asked to join one tree, which is formed once there are `size` of them."""

    size: int
    timer: threading.Timer
    members: dict[Channel, tuple[int | None, Address]] = field(default_factory=dict)
    """The rank that each connection asked for, and the address at which it listens."""

    def free_ranks(self) -> list[int]:
        taken = {rank for rank, _ in self.members.values()}
        return [rank for rank in range(self.size) if rank not in taken]


class Coordinator:
    """Forms a tree for each group whose ranks have all called `join`, in the background, until it is closed.

    Parameters
    ----------
    secret : str
        The password that every rank must know. It is never sent.
    address : (str, int), default ("127.0.0.1", 0)
        Where to listen. Port 0 picks a free port, which the attribute `address` then gives.
    timeout : float, default 60
        The seconds that a group may stay incomplete after its first rank has joined.

    Examples
    --------
    >>> from terafit.allreduce import Coordinator
    >>> with Coordinator("secret") as coordinator:
    ...     coordinator.address[0]
    '127.0.0.1'
    """

    def __init__(self, secret: str, address: Address = ("127.0.0.1", 0), timeout: float = TIMEOUT) -> None:
        if not secret:
            raise ValueError("the secret is empty")
        allow_many_connections()
        self._timeout = timeout
        self._lock = threading.RLock()
        self._groups: dict[str, _Group] = {}
        self._generation = 0
        self._server = AuthenticatingServer(address, secret, self._admit)
        self.address = self._server.address

    def close(self) -> None:
        self._server.close()
        with self._lock:
            for name, group in list(self._groups.items()):
                self._fail_group(name, group, "the coordinator closed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _admit(self, connection: socket.socket, _label: int) -> None:
        channel = Channel(connection, _HEARTBEAT_TIMEOUT)
        channel.start(lambda request: self._register(channel, request), lambda _: self._unregister(channel))

    def _register(self, channel: Channel, request: Message) -> None:
        match request:
            case {
                "group": str(name),
                "size": int(size),
                "rank": int() | None as rank,
                "at": [str(host), int(port)],
            }:
                with self._lock:
                    if refusal := self._refusal(name, size, rank):
                        channel.send({"error": refusal})
                        return
                    group = self._groups.get(name) or self._open(name, size)
                    group.members[channel] = (rank, (host, port))
                    if len(group.members) == size:
                        self._form_tree(name, group)
            case _:
                channel.send({"error": "the request is malformed"})

    def _refusal(self, name: str, size: int, rank: int | None) -> str:
        if not 0 <= (rank or 0) < size <= 1 << 20:
            return f"there is no rank {rank or 0} in a group of {size}"
        if group := self._groups.get(name):
            if size != group.size:
                return f"the others expect {group.size} ranks, not {size}"
            if rank is not None and any(rank == taken for taken, _ in group.members.values()):
                return f"rank {rank} has already joined"
        return ""

    def _open(self, name: str, size: int) -> _Group:
        timer = threading.Timer(
            self._timeout, lambda: self._fail_group(name, group, f"{self._timeout:g} s passed")
        )
        group = self._groups[name] = _Group(size, timer)
        timer.daemon = True
        timer.start()
        return group

    def _unregister(self, channel: Channel) -> None:
        """Frees the rank of a process that died while waiting, so that its retry can join."""
        with self._lock:
            for group in self._groups.values():
                group.members.pop(channel, None)

    def _form_tree(self, name: str, group: _Group) -> None:
        self._groups.pop(name).timer.cancel()
        self._generation += 1
        free = iter(group.free_ranks())
        ranks = {
            channel: next(free) if rank is None else rank for channel, (rank, _) in group.members.items()
        }
        order = sorted(ranks, key=ranks.__getitem__)
        tree = positions(self._generation, [group.members[channel][1] for channel in order])
        for channel, position in zip(order, tree, strict=True):
            channel.send({"position": asdict(position)})

    def _fail_group(self, name: str, group: _Group, cause: str) -> None:
        with self._lock:
            if self._groups.get(name) is not group:
                return
            self._groups.pop(name).timer.cancel()
            error = f"{cause}, and only {len(group.members)} of {group.size} ranks had joined"
            if len(missing := group.free_ranks()) + len(group.members) == group.size:
                error += f"; missing: {', '.join(map(str, missing[:20]))}{', ...' * (len(missing) > 20)}"
            for channel in group.members:
                channel.send({"error": error})


def join(
    address: Address,
    secret: str,
    size: int,
    rank: int | None = None,
    *,
    group: str = "",
    timeout: float = TIMEOUT,
    patience: float = 3600.0,
) -> TreeCommunicator:
    """Waits for the other ranks of a group, and connects to them.

    Parameters
    ----------
    address : (str, int)
        The coordinator's host and port.
    secret : str
        The coordinator's password.
    size : int
        The number of ranks in the group.
    rank : int, optional
        This process's rank. By default it takes any free one.
    group : str, optional
        The group's name, where one coordinator serves several.
    timeout : float, default 60
        The seconds to wait for the coordinator to start, for each link to form, and for a peer's host to answer.
    patience : float, default 3600
        The seconds to wait, in a collective, for a peer that is alive.

    Returns
    -------
    TreeCommunicator
        This rank's end of the tree.

    Examples
    --------
    >>> import numpy as np
    >>> from terafit.allreduce import Coordinator, join
    >>> with Coordinator("secret") as coordinator, join(coordinator.address, "secret", 1) as communicator:
    ...     communicator.allreduce(np.ones(2))
    array([1., 1.])
    """
    connection = _connect_to_coordinator(address, secret, timeout)
    replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
    with ExitStack() as stack:
        node = Node(connection.getsockname()[0], secret, timeout)
        stack.callback(node.stop_listening)
        channel = Channel(connection, _HEARTBEAT_TIMEOUT)
        stack.callback(channel.close)
        channel.start(replies.put, lambda cause: replies.put({"error": f"lost the coordinator: {cause}"}))
        channel.send({"group": group, "size": size, "rank": rank, "at": node.address})
        reply = replies.get()  # The coordinator's deadline ends this wait, or else its silence does.
        if "error" in reply:
            raise AllreduceError(f"cannot join: {reply['error']}")
        position = Position(**reply["position"])
        try:
            return TreeCommunicator(node, position, patience)
        except BaseException:
            node.release(position.generation)
            raise


def _connect_to_coordinator(address: Address, secret: str, timeout: float) -> socket.socket:
    """Connects, and keeps trying for `timeout` seconds while nothing listens yet."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return dial(address, secret, 0, timeout)
        except OSError as error:
            if not isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline:
                raise LinkError(
                    f"cannot reach the coordinator at {address[0]}:{address[1]}: {error}"
                ) from error
        time.sleep(0.1)
