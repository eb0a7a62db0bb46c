"""Moving rows between ranks. They travel as batches of arrays, one batch a rank at a time, which bounds the memory.

Both functions are collectives: every rank must call them, and read them to the end.
"""

import json
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from terafit.learner.runtime.arrays import Array, Bytes
from terafit.learner.runtime.communicator import Communicator

Batch = Sequence[Array]

_ALIGNMENT = 8
"""Every encoded array starts at a multiple of this many bytes, so kernels can read it in place."""


def replicate(communicator: Communicator, batches: Iterable[Batch]) -> Iterator[tuple[int, Batch]]:
    """Sends each rank's batches to all ranks, and yields (sender's rank, batch) in the same order on all of them."""
    if communicator.size == 1:
        yield from ((0, batch) for batch in batches)
        return
    own = map(_encode, batches)
    while any(map(len, messages := communicator.allgather(next(own, np.empty(0, np.uint8))))):
        yield from ((rank, _decode(message)) for rank, message in enumerate(messages) if len(message))


def shuffle(communicator: Communicator, steps: Iterable[Sequence[Batch]]) -> Iterator[tuple[int, Batch]]:
    """Exchanges batches all-to-all, as in MapReduce's shuffle, and yields this rank's as (sender's rank, batch).

    Each of `steps` has one batch for each rank. Ranks may have different numbers of steps. Batches arrive step by
    step, in rank order.
    """
    if communicator.size == 1:
        yield from ((0, batch) for (batch,) in steps)
        return
    own, nothing = ([_encode(batch) for batch in step] for step in steps), [np.empty(0, np.uint8)]
    while any(map(len, messages := communicator.alltoall(next(own, nothing * communicator.size)))):
        yield from ((rank, _decode(message)) for rank, message in enumerate(messages) if len(message))


def _encode(batch: Batch) -> Bytes:
    """Serialises a batch as the length of a JSON list of dtypes and shapes, that list, and the arrays' bytes."""
    header = np.frombuffer(json.dumps([(array.dtype.str, array.shape) for array in batch]).encode(), np.uint8)
    arrays: Batch = [np.array([len(header)], np.int64), header, *batch]
    parts = (array.ravel().view(np.uint8) for array in arrays)
    return np.concatenate(
        [each for part in parts for each in (part, np.zeros(-len(part) % _ALIGNMENT, np.uint8))]
    )


def _decode(message: Bytes) -> Batch:
    at = 0

    def take(dtype: str, shape: Sequence[int]) -> Array:
        nonlocal at
        array = np.frombuffer(message, dtype, math.prod(shape), at).reshape(shape)
        at += array.nbytes + -array.nbytes % _ALIGNMENT
        return array

    header = json.loads(take("u1", take("i8", [1]).tolist()).tobytes())
    return [take(dtype, shape) for dtype, shape in header]
