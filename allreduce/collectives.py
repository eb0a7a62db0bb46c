"""Allreduce, broadcast and allgather: up the tree and down again.

A rank folds in its first child's values, then its second's, and all receive the root's result. So the bits
depend only on the inputs and the number of ranks, and no rank moves more than six times the array.

Every call sends a frame up and a frame down each link. A small array travels inside these. A large one
follows them, in chunks, so that all levels and both directions work at once. By then every rank has arrived
and agrees on the call: a link that stalls is a fault, never a neighbour that is still computing.
"""

import time
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from terafit.allreduce.errors import AllreduceError, LinkError, ProtocolError
from terafit.allreduce.tree import Link, Node, Place, wait_for
from terafit.allreduce.wire import HEADER_SIZE, OPERATIONS, Header

Array = TypeVar("Array", bound=NDArray[Any])
Bytes = NDArray[np.uint8]

SMALL = 1 << 15
"""Fits in any TCP receive window, so it can be sent to a rank that is not reading yet."""
CHUNK = 1 << 18
"""Stays in the processor's cache between being received, folded and sent on."""

_FOLDS: dict[str, tuple[np.ufunc, str]] = {
    "sum": (np.add, "iufc"),
    "min": (np.minimum, "biuf"),
    "max": (np.maximum, "biuf"),
    "or": (np.bitwise_or, "biu"),
}
"""Each reduction, and the kinds of dtype that it takes."""


class TreeCommunicator:
    """Collectives that every rank calls in the same order, from one thread at a time.

    `patience` is the longest wait for a peer; give None only if something else would abandon the tree.
    """

    def __init__(self, node: Node, place: Place, patience: float | None) -> None:
        self.rank = place.rank
        self.size = place.size
        self.seconds_waited = 0.0
        """The time spent in collectives."""
        self.is_waiting = False
        """Whether a collective is under way."""
        self._node = node
        self._generation = place.generation
        self._patience = patience
        self._sequence = 0
        self._failure = ""
        self._parent, self._children = node.link(place)
        self._links = [*self._children, *([self._parent] if self._parent else [])]
        self._frame: Bytes = np.empty(HEADER_SIZE + SMALL, np.uint8)
        self._chunks: list[Bytes] = [np.empty(CHUNK, np.uint8) for _ in self._children]

    @property
    def bytes_sent(self) -> int:
        return sum(link.bytes_sent for link in self._links)

    def allreduce(self, array: Array, op: Literal["sum", "min", "max", "or"] = "sum") -> Array:
        """Combines a C-contiguous array over all ranks, in place, and returns it."""
        if op not in _FOLDS or array.dtype.kind not in _FOLDS[op][1]:
            raise ValueError(f"there is no reduction {op!r} of {array.dtype} arrays")
        self._call(op, array.dtype, _flat(array, written=True), _FOLDS[op][0])
        return array

    def broadcast(self, array: Array) -> Array:
        """Overwrites the array with rank 0's, and returns it."""
        self._call("broadcast", array.dtype, _flat(array, written=self.rank > 0), None)
        return array

    def allgather(self, array: Array) -> list[Array]:
        """Every rank's one-dimensional array, in rank order. Their lengths may differ."""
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
        self, operation: str, dtype: np.dtype[Any], values: NDArray[Any], fold: np.ufunc | None
    ) -> None:
        if self._failure or self._node.is_abandoned(self._generation):
            raise LinkError(self._failure or "the tree was abandoned")
        if self.size == 1:
            return
        started = time.perf_counter()
        self._sequence += 1
        code = OPERATIONS.index(operation)
        header = Header(self._generation, self._sequence, code, dtype.str.encode(), values.nbytes)
        self._failure = "an earlier call did not finish"
        self.is_waiting = True
        try:
            if values.nbytes <= SMALL:
                self._exchange_frames(header.pack(), values, fold)
            else:
                self._exchange_frames(header.pack(), values[:0], None)
                self._stream(values, fold)
        except AllreduceError as error:
            error.args = (f"rank {self.rank}, in {header}: {error}",)
            raise
        finally:
            self.is_waiting = False
            self.seconds_waited += time.perf_counter() - started
        self._failure = ""

    def _exchange_frames(self, header: bytes, values: NDArray[Any], fold: np.ufunc | None) -> None:
        rising = values if fold else values[:0]
        for child in self._children:
            theirs = self._receive_frame(child, header, rising)
            if fold:
                fold(values, theirs, out=values)
        if self._parent:
            self._send_frame(self._parent, header + rising.tobytes())
            values[:] = self._receive_frame(self._parent, header, values)
        for child in self._children:
            self._send_frame(child, header + values.tobytes())

    def _send_frame(self, link: Link, frame: bytes) -> None:
        rest = memoryview(frame)
        while rest := rest[link.send(rest) :]:
            if link.awaited:
                wait_for([link], self._patience)

    def _receive_frame(self, link: Link, header: bytes, like: NDArray[Any]) -> NDArray[Any]:
        frame = self._frame.data[: HEADER_SIZE + like.nbytes]
        received = 0
        while received < len(frame):
            received += link.receive(frame[received:])
            if received >= HEADER_SIZE and (theirs := bytes(frame[:HEADER_SIZE])) != header:
                raise ProtocolError(f"rank {link.peer} is in {Header.unpack(theirs)}")
            if link.awaited:
                wait_for([link], self._patience)
        return np.frombuffer(frame, like.dtype, offset=HEADER_SIZE)

    def _stream(self, values: NDArray[Any], fold: np.ufunc | None) -> None:
        """Each counter is the length of the array's prefix, in bytes, that has passed that stage."""
        raw = values.view(np.uint8)
        data, total = raw.data, values.nbytes
        start = 0 if fold else total
        received = [start] * len(self._children)
        folded = [start] * len(self._children)
        sent_up = start
        final = 0
        sent_down = [0] * len(self._children)
        while min(sent_down, default=final) < total:
            before = sum(received) + sum(folded) + sent_up + final + sum(sent_down)
            reduced = total
            for i, child in enumerate(self._children):
                at, end = folded[i], min(folded[i] + CHUNK, total)
                chunk = self._chunks[i][: end - at]
                if received[i] < end:
                    received[i] += child.receive(chunk.data[received[i] - at :])
                if fold and at < received[i] == end <= reduced:
                    ours = raw[at:end].view(values.dtype)
                    fold(ours, chunk.view(values.dtype), out=ours)
                    folded[i] = end
                reduced = folded[i]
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
            if before == sum(received) + sum(folded) + sent_up + final + sum(sent_down):
                wait_for(self._links, self._patience)
            for link in self._links:
                link.awaited = 0


def _flat(array: NDArray[Any], written: bool) -> NDArray[Any]:
    if not array.flags.c_contiguous or array.dtype.hasobject or (written and not array.flags.writeable):
        raise ValueError("a collective takes a writable, C-contiguous array without Python objects")
    return array.reshape(-1)
