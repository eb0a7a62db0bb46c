"""Parses each entry of a column's Arrow dictionary once, so that a row costs only a look-up by its index."""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.compiled import U64, kernel

_MAX_ENTRIES_PER_ROW = 16
"""A larger dictionary, as a slice of a data frame may carry, costs more to compare than the rows do to parse."""


class DictionaryCache:
    """Caches each column's last two parsed dictionaries, since threads may be working on two row groups at once."""

    def __init__(self) -> None:
        self._parsed: dict[str, deque[tuple[Array, Floats]]] = defaultdict(partial(deque, maxlen=2))

    def read(self, name: str, array: Array, parse: Callable[[Array], Floats], out: Floats) -> None:
        """Writes what `parse(array)` would return to `out`."""
        dictionary, recent = array.dictionary, self._parsed[name]
        if len(dictionary) > _MAX_ENTRIES_PER_ROW * len(array):
            out[:] = parse(array)
            return
        entries = next((found for known, found in recent.copy() if known.equals(dictionary)), None)
        if entries is None:
            recent.appendleft((dictionary, entries := np.append(parse(dictionary), np.nan)))
        _look_up(entries, arrays.dictionary_indices(array), out)


@kernel
def _look_up(entries: Floats, indices: NDArray[np.int32], out: Floats) -> None:
    """Writes `entries[indices]` to `out`. An index out of range, such as -1, takes the last entry."""
    for row in range(len(out)):
        out[row] = entries[min(U64(indices[row]), U64(len(entries) - 1))]
