"""Dense and sparse matrices. As in LIBSVM, column j is slot j, so no two columns collide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from terafit.learner.data.block import MAX_MAGNITUDE, MIN_MAGNITUDE, Block, Rows
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.features.options import DEFAULT_GROUP, MAX_BITS, Features
from terafit.learner.data.memory import BLOCK_VALUES, InMemory
from terafit.learner.data.source import Note, Source
from terafit.learner.errors import DataError, OptionError
from terafit.learner.runtime.arrays import Floats, Indices, Slots
from terafit.learner.runtime.compiled import U64, kernel

_ONES = np.ones(2 * BLOCK_VALUES)
"""The values of every block of binary features. Sharing one array keeps it in the processor's cache."""


class Matrix(InMemory):
    """A numpy array or a scipy sparse matrix in memory."""

    name = "the matrix"

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise DataError(
                f"a matrix has rows and columns, and this has the shape {matrix.shape}: "
                "reshape(-1, 1) makes it one column, and reshape(1, -1) one row"
            )
        self._dense = isinstance(matrix, np.ndarray)
        self._matrix = matrix = _of_numbers(matrix if self._dense else matrix.tocsr())
        self.rows, self.width = matrix.shape
        self.size = matrix.nbytes if self._dense else matrix.data.nbytes + matrix.indices.nbytes
        if self.width > 1 << MAX_BITS:
            raise DataError(f"the matrix has {self.width:,} columns, past the limit of {1 << MAX_BITS:,}")

    def infer_source(
        self, features: Features, options: dict[str, Any], trained: Source | None, note: Note
    ) -> Source:
        if options:
            raise OptionError(f"{next(iter(options))}= is for tables, and a matrix has no named columns")
        if trained and trained.format != "libsvm":
            raise DataError(f"a matrix has no names, and the model was trained on {trained.format} rows")
        if features.named:
            raise OptionError("a matrix has no namespaces to name: cross all its columns with quadratic='::'")
        return Source("libsvm", features)

    def dense_matrix(self) -> Any:
        return self._matrix if self._dense else None

    def _block_starts(self) -> list[int]:
        if self._dense:
            return self._even_block_starts(self.rows * self.width)
        work = self._matrix.indptr + np.arange(self.rows + 1)
        shares = np.linspace(0, work[-1], len(self._even_block_starts(self._matrix.nnz))).astype(int)
        return np.unique(work.searchsorted(shares)).tolist()  # type: ignore[no-any-return]

    def _reader(self, source: Source) -> Callable[[int, int], Block]:
        if self._dense and source.features.dense:
            return self._dense_block
        return partial(self._block, source.features)

    def _dense_block(self, first: int, last: int) -> DenseBlock:
        cells, block = self._matrix[first:last], self.labels_only_block(first, last)
        if cells.dtype not in (np.float32, np.float64):
            cells = cells.astype(np.float64)
        return DenseBlock(**vars(block), numbers=cells.T, categories=np.empty((0, len(cells)), np.uint32))

    def _block(self, features: Features, first: int, last: int) -> Block:
        matrix = self._matrix
        if self._dense:
            starts = np.arange(last - first + 1) * self.width
            slots = np.tile(np.arange(self.width, dtype=np.uint32), last - first)
            values = matrix[first:last]
        else:
            span = slice(matrix.indptr[first], matrix.indptr[last])
            starts = matrix.indptr[first : last + 1].astype(np.int64) - span.start
            slots, values = matrix.indices[span], matrix.data[span]
        rows, errors = sparse_rows(starts, slots, values, features)
        bad_rows = [(first + row, error) for row, error in errors.items()]
        return Block(rows, 0, np.arange(first, last), lambda row: f"the matrix, row {row}", bad_rows)

    def _attach_labels(self, block: Block) -> Block:
        block = super()._attach_labels(block)
        if block.bad_rows:
            block.rows.labels[block.positions.searchsorted([row for row, _ in block.bad_rows])] = np.nan
        return block


def _of_numbers(matrix: Any) -> Any:
    if matrix.dtype.kind in "biuf":
        return matrix
    try:
        if matrix.dtype.kind == "O":
            return matrix.astype(np.float64)
        cause = f"it holds {matrix.dtype}"
    except (TypeError, ValueError) as error:
        cause = str(error)
    raise DataError(f"a matrix must hold real numbers ({cause}); give categories and text in a data frame")


def sparse_rows(starts: Indices, slots: Any, values: Any, features: Features) -> tuple[Rows, dict[int, str]]:
    """Returns unlabelled rows without their zeros, and a message for each row that has a value out of range.

    With `Features.dense`, every value is kept, including zeros, NaN and infinities.
    """
    slots = _for_kernels(slots.view(np.uint32) if slots.dtype == np.int32 else slots, np.uint32)
    values = _for_kernels(values, np.float64).reshape(-1)
    usable, ones, wrong = _scan_values(values)
    errors = dict(_row_errors(starts, slots, values)) if wrong and not features.dense else {}
    if features.dense:
        usable = len(values)
    elif usable < len(values):
        compact = np.empty_like(starts), np.empty(usable + 1, np.uint32), np.empty(usable + 1)
        _compact(starts, slots, values, compact)
        starts, slots, values = compact[0], compact[1][:usable], compact[2][:usable]
    if ones == usable <= len(_ONES):
        values = _ONES[:usable]
    count = len(starts) - 1
    groups = np.full(usable if features.needs_groups else 0, DEFAULT_GROUP, np.uint16)
    header = np.full(count, np.nan), np.ones(count), np.zeros(count)
    return Rows(*header, starts, slots, values, groups), errors


def _for_kernels(array: Any, dtype: Any) -> Any:
    """Returns a contiguous, writable array. A read-only one would make numba compile each kernel a second time."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable and array.flags.aligned else array.copy()


def _row_errors(starts: Indices, slots: Slots, values: Floats) -> list[tuple[int, str]]:
    wrong = np.flatnonzero(~(np.abs(values) <= MAX_MAGNITUDE))
    rows, firsts = np.unique(starts.searchsorted(wrong, side="right") - 1, return_index=True)
    errors = []
    for row, at in zip(rows.tolist(), wrong[firsts].tolist(), strict=True):
        cell = f"column {slots[at]} holds {values[at]:g}".replace("nan", "NaN")
        errors.append((row, f"{cell}, not a finite number within ±{MAX_MAGNITUDE:g}"))
    return errors


@kernel
def _scan_values(values: Floats) -> tuple[int, int, int]:
    """Counts the values that are nonzero and in range, those that are 1, and those that are out of range."""
    usable = ones = wrong = 0
    for i in range(len(values)):
        size = abs(values[i])
        usable += (size >= MIN_MAGNITUDE) & (size <= MAX_MAGNITUDE)
        ones += values[i] == 1
        wrong += not size <= MAX_MAGNITUDE
    return usable, ones, wrong


@kernel
def _compact(starts: Indices, slots: Slots, values: Floats, out: tuple[Indices, Slots, Floats]) -> None:
    """Copies the usable entries. To avoid a branch, each is written, and the next overwrites it if it is not."""
    new_starts, new_slots, new_values = out
    new_starts[0] = used = 0
    for row in range(len(starts) - 1):
        for i in range(U64(starts[row]), U64(starts[row + 1])):
            new_slots[U64(used)], new_values[U64(used)] = slots[i], values[i]
            used += (abs(values[i]) >= MIN_MAGNITUDE) & (abs(values[i]) <= MAX_MAGNITUDE)
        new_starts[row + 1] = used
