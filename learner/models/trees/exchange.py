"""Moving rows and trees between ranks."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.runtime.arrays import Mask
from terafit.learner.runtime.communicator import Communicator

Records = NDArray[np.void]

_BYTES_AT_ONCE = 1 << 23


def records(**fields: NDArray[Any]) -> Records:
    """Arrays with a row each for the same things, side by side."""
    made = np.empty(len(next(iter(fields.values()))), [(n, a.dtype, a.shape[1:]) for n, a in fields.items()])
    for name, array in fields.items():
        made[name] = array
    return made


def exchanged(
    communicator: Communicator,
    parcels: Iterable[Records],
    nothing: Records,
    wanted: Callable[[Records], Mask],
) -> Records:
    """Those of all ranks' records that this rank wants. Few of the others are in its memory at any time."""
    return np.concatenate(
        [nothing, *(some[wanted(some)] for some in offered(communicator, parcels, nothing))]
    )


def offered(communicator: Communicator, parcels: Iterable[Records], nothing: Records) -> Iterator[Records]:
    """A collective that yields all ranks' records, a few megabytes at a time."""
    offers = _regrouped(parcels, max(_BYTES_AT_ONCE // (communicator.size * nothing.itemsize), 1))
    while any(map(len, found := communicator.allgather(next(offers, nothing).view(np.uint8)))):
        yield from (offer.view(nothing.dtype) for offer in found)


def _regrouped(parcels: Iterable[Records], step: int) -> Iterator[Records]:
    held: list[Records] = []
    room = step
    for parcel in parcels:
        while len(parcel):
            held.append(parcel[:room])
            parcel, room = parcel[room:], room - len(held[-1])
            if not room:
                yield np.concatenate(held)
                held, room = [], step
    if held:
        yield np.concatenate(held)


def gathered(communicator: Communicator, own: dict[int, list[NDArray[Any]]]) -> dict[int, list[NDArray[Any]]]:
    """All ranks' lists of arrays, by their keys. They come back flat, as bytes."""
    flat = {key: [np.ravel(array).view(np.uint8) for array in arrays] for key, arrays in own.items()}
    if communicator.size == 1:
        return flat
    listing = np.array([(key, len(part)) for key in flat for part in flat[key]], np.int64).ravel()
    content = np.concatenate([np.empty(0, np.uint8), *(part for key in flat for part in flat[key])])
    found: dict[int, list[NDArray[Any]]] = {}
    for listed, whole in zip(communicator.allgather(listing), communicator.allgather(content), strict=True):
        parts = np.split(whole, np.cumsum(listed[1::2]))
        for key, part in zip(listed[::2].tolist(), parts, strict=False):
            found.setdefault(key, []).append(part.copy())
    return found
