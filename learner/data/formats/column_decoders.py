"""Lets many threads stream one ORC stripe or Parquet row group, although each column decodes only in order."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest
from threading import Lock

import pyarrow as pa

from terafit.learner.data.formats.binary_reader import BLOCK_VALUES, LazyBatch
from terafit.learner.data.tables.arrays import RecordBatch

TEXT_BYTES_PER_VALUE = 16
"""Long strings count as several values, so that a block of them is no larger than one of numbers."""
_DECODERS = 8
"""The sets of columns that threads can decode at the same time."""

Batches = Callable[[int, list[str]], Iterator[RecordBatch]]
"""Yields the columns with these titles, in batches of this many rows."""


def lazy_batches(
    batches_of: Batches, titles: list[str], rows: range, values: float, size: int
) -> Iterator[LazyBatch]:
    """Divides a stripe or row group into batches of about one block each, which are decoded on demand.

    `rows` is its range of the file's rows, `values` its count of values, and `size` its length in bytes.
    """
    even = max(int(BLOCK_VALUES * len(rows) / max(values, 1)), 1)
    # Each column of a block has a cost of its own, and the ORC library allocates for a whole `step`.
    step = min(max(even, min(16 * even, 1024)), len(rows))
    starts = range(0, len(rows), step)
    count = min(len(starts), len(titles), _DECODERS)
    # Neighbouring columns tend to be alike, so dealing them out evens the decoders' work.
    decoders = [_Decoder(batches_of(step, titles[at::count]), step, len(starts)) for at in range(count)]
    for number, start in enumerate(starts):
        end = min(start + step, len(rows))
        share = size * end // len(rows) - size * start // len(rows)
        yield LazyBatch(partial(_block, decoders, number, end - start), rows[start], share)


class _Decoder:
    """Decodes some of the columns, on whichever thread first needs them."""

    def __init__(self, batches: Iterator[RecordBatch], step: int, blocks: int) -> None:
        self._blocks: Iterator[tuple[int, RecordBatch]] = enumerate(
            each.slice(row, step) for each in batches for row in range(0, len(each), step)
        )
        self._last = blocks - 1
        self._ready: dict[int, RecordBatch] = {}
        self._lock = Lock()
        self._error: Exception = pa.ArrowInvalid("a column ends early")

    def advance(self, number: int, *, wait: bool) -> None:
        """Decodes up to block `number`. Without `wait`, it returns at once if another thread is decoding."""
        if number not in self._ready and self._lock.acquire(wait):
            try:
                while number not in self._ready and (found := next(self._blocks, None)):
                    self._ready[found[0]] = found[1]
                if (
                    number == self._last
                ):  # This frees the library's buffers, which take megabytes for any file.
                    self._blocks = iter(())
            except Exception as error:  # It may belong to an earlier block, whose thread must report it too.
                self._error = error
            finally:
                self._lock.release()

    def take(self, number: int) -> RecordBatch:
        self.advance(number, wait=True)
        if number not in self._ready:
            raise self._error
        return self._ready.pop(number)


def _block(decoders: list[_Decoder], number: int, rows: int) -> RecordBatch:
    for decoder in decoders:
        decoder.advance(number, wait=False)
    parts = [decoder.take(number) for decoder in decoders]
    if any(len(part) != rows for part in parts):
        raise pa.ArrowInvalid("a column has more or fewer rows than the footer says")
    if len(parts) == 1:
        return parts[0]
    dealt = (zip(part.schema.names, part.columns, strict=True) for part in parts)
    columns = [column for turn in zip_longest(*dealt) for column in turn if column]
    return pa.RecordBatch.from_arrays([array for _, array in columns], [name for name, _ in columns])
