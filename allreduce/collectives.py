"""The collective operations, each of which goes up the tree and down again.

In an allreduce a rank adds its first child's values, then its second's, and all receive the root's result. So
the bits depend only on the inputs and the number of ranks, and no rank moves more than six times the array.

Every call sends a frame up and a frame down each link. A small array travels inside these. A large one
follows them, in chunks, so that all levels and both directions work at once. By then every rank has arrived
and agrees on the call: a link that stalls is a fault, never a neighbour that is still computing. `alltoall` and
`reduce_scatter` send whole arrays after the frames, at any size.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from terafit.allreduce.errors import AllreduceError, LinkError, ProtocolError
from terafit.allreduce.tree import Link, Node, Position, in_subtree, wait_for
from terafit.allreduce.wire import HEADER_SIZE, OPERATIONS, Header

Array = TypeVar("Array", bound=NDArray[Any])
Bytes = NDArray[np.uint8]
Reduction = Literal["sum", "min", "max", "or"]
Packets = dict[tuple[int, int], NDArray[Any]]
"""Arrays on their way through the tree, by the ranks of their sender and their receiver."""

SMALL = 1 << 15
"""Arrays up to this many bytes fit any TCP receive window, so they can be sent to a rank that is not reading yet."""
CHUNK = 1 << 18
"""The bytes of a large array that move at a time. They stay in the processor's cache from receiving to sending."""

_REDUCTIONS: dict[str, tuple[np.ufunc, str]] = {
    "sum": (np.add, "iufc"),
    "min": (np.minimum, "biuf"),
    "max": (np.maximum, "biuf"),
    "or": (np.bitwise_or, "biu"),
}
"""Each reduction's ufunc, and the kinds of dtype that it takes."""


class TreeCommunicator:
    """One rank's end of a tree, as `join` returns it. It has the attributes `rank` and `size`.

    Every rank must call the same collectives in the same order, from one thread at a time. `patience` is the
    longest wait for a peer in seconds; give None only if something else would abandon the tree.
    """

    def __init__(self, node: Node, position: Position, patience: float | None) -> None:
        self.rank = position.rank
        self.size = position.size
        self.seconds_waited = 0.0
        """The time spent in collectives."""
        self.is_waiting = False
        """Whether a collective is under way."""
        self._node = node
        self._generation = position.generation
        self._patience = patience
        self._sequence = 0
        self._failure = ""
        self._parent, self._children = node.link(position)
        self._links = [*self._children, *([self._parent] if self._parent else [])]
        self._frame: Bytes = np.empty(HEADER_SIZE + SMALL, np.uint8)
        self._chunks: list[Bytes] = [np.empty(CHUNK, np.uint8) for _ in self._children]

    @property
    def bytes_sent(self) -> int:
        return sum(link.bytes_sent for link in self._links)

    def allreduce(self, array: Array, op: Reduction = "sum") -> Array:
        """Combines a C-contiguous array over all ranks, in place, and returns it."""
        ufunc = _reduction_of(op, array)
        self._call(op, array.dtype, _flat(array, written=True), ufunc)
        return array

    def broadcast(self, array: Array) -> Array:
        """Overwrites the array with rank 0's, and returns it."""
        self._call("broadcast", array.dtype, _flat(array, written=self.rank > 0), None)
        return array

    def allgather(self, array: Array) -> list[Array]:
        """Returns every rank's one-dimensional array, in rank order. Their lengths may differ."""
        if array.ndim != 1 or array.dtype.hasobject:
            raise ValueError("allgather takes one-dimensional arrays without Python objects")
        lengths = np.zeros(self.size, np.int64)
        lengths[self.rank] = len(array)
        self._call("allgather", array.dtype, lengths, np.add)
        if self.size == 1:
            return [array]
        whole = np.zeros(lengths.sum(), array.dtype)
        parts: list[Any] = np.split(whole, np.cumsum(lengths[:-1]))
        parts[self.rank][:] = array
        self._call("allgather", array.dtype, whole.view(np.uint8), np.bitwise_or)
        return parts

    def alltoall(self, arrays: Sequence[Array]) -> list[Array]:
        """Sends the one-dimensional `arrays[r]` to rank r, and returns what each rank sent here, in rank order.

        The arrays have one dtype and any lengths. Each crosses only the links between its two ranks.
        """
        if len(arrays) != self.size or any(a.ndim != 1 or a.dtype != arrays[0].dtype for a in arrays):
            raise ValueError("alltoall takes one one-dimensional array for each rank, all of one dtype")
        packets = {
            (self.rank, to): _flat(np.ascontiguousarray(a), written=False) for to, a in enumerate(arrays)
        }
        dtype = arrays[0].dtype
        with self._collective("alltoall", dtype, 0) as header:
            self._exchange_frames(header, self._frame[:0], None)
            for child in self._children:
                packets |= self._receive_packets(child, dtype)
            if self._parent:
                self._send_packets(self._parent, packets, lambda to: not in_subtree(to, self.rank))
            self._route_down(packets, dtype)
        return cast(list[Array], [packets[sender, self.rank] for sender in range(self.size)])

    def reduce_scatter(self, array: Array, op: Reduction = "sum") -> Array:
        """Combines a one-dimensional array over all ranks, and returns this rank's part by `np.array_split`.

        The array is overwritten. The part has the bits that `allreduce` would give.
        """
        ufunc, values = _reduction_of(op, array), _flat(array, written=True)
        with self._collective("reduce_scatter", array.dtype, array.nbytes) as header:
            self._exchange_frames(header, values[:0], None)
            for child in self._children:
                ufunc(values, self._receive(child, np.empty_like(values)), out=values)
            if self._parent:
                self._send(self._parent, values.view(np.uint8).data)
            parts = [] if self._parent else np.array_split(values, self.size)
            packets = {(0, to): part for to, part in enumerate(parts)}
            self._route_down(packets, array.dtype)
        return cast(Array, packets[0, self.rank])

    def barrier(self) -> None:
        """Returns once every rank has called it."""
        self._call("barrier", self._frame.dtype, self._frame[:0], None)

    def close(self) -> None:
        self._node.release(self._generation)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(
        self, operation: str, dtype: np.dtype[Any], values: NDArray[Any], ufunc: np.ufunc | None
    ) -> None:
        """Reduces `values` over all ranks in place with `ufunc`. If that is None, it broadcasts the root's values."""
        with self._collective(operation, dtype, values.nbytes) as header:
            if values.nbytes <= SMALL:
                self._exchange_frames(header, values, ufunc)
            elif self.size > 1:
                self._exchange_frames(header, values[:0], None)
                self._stream(values, ufunc)

    @contextmanager
    def _collective(self, operation: str, dtype: np.dtype[Any], length: int) -> Iterator[bytes]:
        """Gives the next call's header, times the call, and marks the tree as broken unless it finishes."""
        if self._failure or self._node.is_abandoned(self._generation):
            raise LinkError(self._failure or "the tree was abandoned")
        started = time.perf_counter()
        self._sequence += 1
        code = OPERATIONS.index(operation)
        header = Header(self._generation, self._sequence, code, dtype.str.encode(), length)
        self._failure = "an earlier call did not finish"
        self.is_waiting = True
        try:
            yield header.pack()
        except AllreduceError as error:
            error.args = (f"rank {self.rank}, in {header}: {error}",)
            raise
        finally:
            self.is_waiting = False
            self.seconds_waited += time.perf_counter() - started
        self._failure = ""

    def _exchange_frames(self, header: bytes, values: NDArray[Any], ufunc: np.ufunc | None) -> None:
        """Sends the header and a small array up the tree and down again, and checks each neighbour's header."""
        upward = values if ufunc else values[:0]
        for child in self._children:
            remote = self._receive_frame(child, header, upward)
            if ufunc:
                ufunc(values, remote, out=values)
        if self._parent:
            self._send(self._parent, header + upward.tobytes())
            values[:] = self._receive_frame(self._parent, header, values)
        for child in self._children:
            self._send(child, header + values.tobytes())

    def _route_down(self, packets: Packets, dtype: np.dtype[Any]) -> None:
        """Adds the parent's packets to these, and passes each child those for its subtree."""
        if self._parent:
            packets |= self._receive_packets(self._parent, dtype)
        for child in self._children:
            self._send_packets(child, packets, partial(in_subtree, root=child.peer))

    def _send_packets(self, link: Link, packets: Packets, is_beyond: Callable[[int], bool]) -> None:
        """Removes the packets whose receiver is reached through this link, and sends them after a table of contents."""
        leaving = {route: packets.pop(route) for route in list(packets) if is_beyond(route[1])}
        table = [number for route, array in leaving.items() for number in (*route, len(array))]
        for array in np.array([len(leaving), *table], np.int64), *leaving.values():
            self._send(link, array.view(np.uint8).data)

    def _receive_packets(self, link: Link, dtype: np.dtype[Any]) -> Packets:
        count = self._receive(link, np.empty(1, np.int64))[0]
        table = self._receive(link, np.empty((count, 3), np.int64)).tolist()
        return {(sender, to): self._receive(link, np.empty(length, dtype)) for sender, to, length in table}

    def _receive(self, link: Link, into: Array) -> Array:
        rest = into.reshape(-1).view(np.uint8).data
        while rest:
            rest = rest[link.receive(rest) :]
            if link.awaited:
                wait_for([link], self._patience)
        return into

    def _send(self, link: Link, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest := rest[link.send(rest) :]:
            if link.awaited:
                wait_for([link], self._patience)

    def _receive_frame(self, link: Link, header: bytes, like: NDArray[Any]) -> NDArray[Any]:
        frame = self._frame.data[: HEADER_SIZE + like.nbytes]
        received = 0
        while received < len(frame):
            received += link.receive(frame[received:])
            if received >= HEADER_SIZE and (remote := bytes(frame[:HEADER_SIZE])) != header:
                raise ProtocolError(f"rank {link.peer} is in {Header.unpack(remote)}")
            if link.awaited:
                wait_for([link], self._patience)
        return np.frombuffer(frame, like.dtype, offset=HEADER_SIZE)

    def _stream(self, values: NDArray[Any], ufunc: np.ufunc | None) -> None:
        """Pipelines a large array up and down. Each counter is the bytes of the array that have passed that stage."""
        raw = values.view(np.uint8)
        data, total = raw.data, values.nbytes
        start = 0 if ufunc else total
        received = [start] * len(self._children)
        combined = [start] * len(self._children)
        sent_up = start
        final = 0
        sent_down = [0] * len(self._children)
        while min(sent_down, default=final) < total:
            before = sum(received) + sum(combined) + sent_up + final + sum(sent_down)
            reduced = total
            for i, child in enumerate(self._children):
                at, end = combined[i], min(combined[i] + CHUNK, total)
                chunk = self._chunks[i][: end - at]
                if received[i] < end:
                    received[i] += child.receive(chunk.data[received[i] - at :])
                if ufunc and at < received[i] == end <= reduced:
                    local = raw[at:end].view(values.dtype)
                    ufunc(local, chunk.view(values.dtype), out=local)
                    combined[i] = end
                reduced = combined[i]
            if self._parent is None:
                final = reduced
            else:
                if sent_up < reduced:
                    sent_up += self._parent.send(data[sent_up:reduced][:CHUNK])
                if final < sent_up:
                    final += self._parent.receive(data[final:sent_up][:CHUNK])
            for i, child in enumerate(self._children):
                if sent_down[i] < final:
                    sent_down[i] += child.send(data[sent_down[i] : final][:CHUNK])
            if before == sum(received) + sum(combined) + sent_up + final + sum(sent_down):
                wait_for(self._links, self._patience)
            for link in self._links:
                link.awaited = 0


def _reduction_of(op: str, array: NDArray[Any]) -> np.ufunc:
    if op not in _REDUCTIONS or array.dtype.kind not in _REDUCTIONS[op][1]:
        raise ValueError(f"there is no reduction {op!r} of {array.dtype} arrays")
    return _REDUCTIONS[op][0]


def _flat(array: NDArray[Any], written: bool) -> NDArray[Any]:
    if not array.flags.c_contiguous or array.dtype.hasobject or (written and not array.flags.writeable):
        raise ValueError("a collective takes a writable, C-contiguous array without Python objects")
    return array.reshape(-1)
