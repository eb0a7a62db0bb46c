"""The row store: chunks of rows in whatever form a family needs, in memory while they fit and then on disk."""

import io
import math
import pickle
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from terafit.learner.dataset.spill import Extent, Packed, SpillFile, pack, pack_unchanged
from terafit.learner.runtime.arrays import Array, Indices
from terafit.learner.runtime.parallel import parallel_for
from terafit.learner.task import Context

Content = TypeVar("Content")
Result = TypeVar("Result")


@dataclass(eq=False)
class Chunk:
    """A handle on some consecutive rows in a `RowStore`. Their memory is freed with the handle."""

    rows: int
    features: int = 0
    """The count of non-zero features, after n-grams and interactions."""
    first_row: int = 0
    """The first row's id: its index among the rows of all workers."""
    held_out: bool = False
    """Whether the rows come from `--validation`."""
    resident: bool = False
    """Whether the content and the state stay in memory."""
    _content: Any = None
    _state: Array | Extent | None = None

    @property
    def row_ids(self) -> Indices:
        return np.arange(self.first_row, self.first_row + self.rows)

    @property
    def has_state(self) -> bool:
        return self._state is not None


class MemoryBudget:
    """The bytes of rows that the stores of one trainer may together keep in memory."""

    def __init__(self, context: Context) -> None:
        # Two thirds are left for the model, the solver's state and the interpreter.
        self.limit = context.row_memory + context.memory // 3
        self._used = 0
        self._freed: list[int] = []

    def charge(self, chunk: Chunk, size: int) -> bool:
        """Reserves `size` bytes for as long as the chunk lives, if they fit, and returns whether they did."""
        while self._freed:
            self._used -= self._freed.pop()
        if self._used + size > self.limit:
            return False
        self._used += size
        weakref.finalize(chunk, self._freed.append, size).atexit = False  # It may run on any thread.
        return True


class _Encoded(NamedTuple):
    """Content that is split into its arrays and the pickle of all else, which is small and stays in memory."""

    structure: bytes
    arrays: Packed | Extent


class _Deferred(NamedTuple):
    make: Callable[[], Any]


class RowStore(Generic[Content]):
    """Keeps each chunk's content, which is any nesting of tuples and dataclasses of arrays, and its row state.

    Chunks stay in memory until they fill `limit` bytes or the budget. Unless `exact`, a spilled or compacted
    float64 may move by 1e-6. Call `reserve` and `append` from one thread at a time, and the rest from any.
    """

    def __init__(
        self, context: Context, budget: MemoryBudget, *, limit: float = math.inf, exact: bool = True
    ):
        self.chunks: list[Chunk] = []
        """The chunks made by `append`, in order."""
        self.spill = SpillFile(context.scratch)
        self._threads, self._budget, self._room, self._exact = context.threads, budget, limit, exact

    def append(self, chunk: Chunk, content: Content) -> Chunk:
        """Adds the chunk to `chunks`, with this content."""
        self.reserve(chunk, sum(array.nbytes for array in _flatten(content)[1]))
        self.write(chunk, content)
        self.chunks.append(chunk)
        return chunk

    def reserve(self, chunk: Chunk, size: int) -> bool:
        """Decides and returns whether a chunk of `size` bytes stays in memory. Any thread can then `write` it."""
        self._room -= size
        chunk.resident = self._room >= 0 and self._budget.charge(chunk, size)
        return chunk.resident

    def write(self, chunk: Chunk, content: Content, *, compact: bool = False) -> None:
        """Sets or replaces the content. In memory it is kept as it is, or with `compact`, in narrower types."""
        before = chunk._content.arrays if isinstance(chunk._content, _Encoded) else None
        if chunk.resident and not (compact or before):
            chunk._content = content
            return
        structure, arrays = _flatten(content)
        packed = pack(arrays, exact=self._exact)
        replacing = before if isinstance(before, Extent) else None
        chunk._content = _Encoded(
            structure, packed if chunk.resident else self.spill.write(packed, replacing)
        )

    def defer(self, chunk: Chunk, make: Callable[[], Content]) -> None:
        """Stores nothing, and calls `make` at each `read`. It suits content that is cheap to derive."""
        chunk._content = _Deferred(make)

    def read(self, chunk: Chunk) -> Content:
        """Returns the content. Its arrays may be shared, and must not be changed."""
        content = chunk._content
        if isinstance(content, _Deferred):
            content = content.make()
        elif isinstance(content, _Encoded):
            stored = content.arrays
            arrays = stored.unpack() if isinstance(stored, Packed) else self.spill.read(stored)
            content = _unflatten(content.structure, arrays)
        return content  # type: ignore[no-any-return]

    def map(
        self, work: Callable[[Chunk, Content, int], Result], chunks: Sequence[Chunk] | None = None
    ) -> list[Result]:
        """Returns `work(chunk, content, thread)` for these chunks, or for all. Each thread takes fixed chunks."""
        chunks = self.chunks if chunks is None else chunks
        return parallel_for(
            chunks, self._threads, lambda chunk, thread: work(chunk, self.read(chunk), thread)
        )

    def state(self, chunk: Chunk) -> Array:
        """Returns what `set_state` last kept, such as dual variables; before that, a float32 zero for each row."""
        if chunk._state is None:
            return np.zeros(chunk.rows, np.float32)
        return self.spill.read(chunk._state)[0] if isinstance(chunk._state, Extent) else chunk._state

    def set_state(self, chunk: Chunk, state: Array) -> None:
        """Keeps an array that changes between passes beside the chunk's content, in memory or on disk."""
        replacing = chunk._state if isinstance(chunk._state, Extent) else None
        chunk._state = state if chunk.resident else self.spill.write(pack_unchanged(state), replacing)


class _Flattener(pickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.arrays: list[Array] = []

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, np.ndarray):
            return None
        self.arrays.append(value)
        return len(self.arrays) - 1


class _Unflattener(pickle.Unpickler):
    arrays: list[Array]

    def persistent_load(self, index: int) -> Array:
        return self.arrays[index]


def _flatten(content: Any) -> tuple[bytes, list[Array]]:
    flattener = _Flattener(stream := io.BytesIO())
    flattener.dump(content)
    return stream.getvalue(), flattener.arrays


def _unflatten(structure: bytes, arrays: list[Array]) -> Any:
    unflattener = _Unflattener(io.BytesIO(structure))
    unflattener.arrays = arrays
    return unflattener.load()
