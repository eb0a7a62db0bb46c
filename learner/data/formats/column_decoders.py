"""Lets many threads decode one ORC stripe or Parquet row group, although each column decodes only in order."""

from collections.abc import Callable, Iterator
from threading import Lock

import pyarrow as pa

from terafit.learner.data.tables.arrays import RecordBatch

_DECODERS = 8
"""The sets of columns that threads can decode at the same time."""


class ColumnDecoders:
    """Divides the columns into sets, each with its own iterator of batches. Threads pipeline through the sets."""

    def __init__(
        self, titles: list[str], batches_of: Callable[[list[str]], Iterator[RecordBatch]], batches: int
    ) -> None:
        """`batches` is their count. No more threads than that can be at work, so there are no more sets."""
        width = max(-(-len(titles) // min(batches, _DECODERS)), 1)
        self._decoders = [
            _Decoder(batches_of(titles[at : at + width])) for at in range(0, len(titles), width)
        ]

    def batch(self, number: int) -> RecordBatch:
        """Returns the batch of this number. Each may be taken once, in any order."""
        parts = [decoder.take(number) for decoder in self._decoders]
        names = [name for part in parts for name in part.schema.names]
        return pa.RecordBatch.from_arrays([column for part in parts for column in part.columns], names)


class _Decoder:
    def __init__(self, batches: Iterator[RecordBatch]) -> None:
        self._batches, self._lock = enumerate(batches), Lock()
        self._ready: dict[int, RecordBatch] = {}
        self._error: Exception = pa.ArrowInvalid("a column ends early")

    def take(self, number: int) -> RecordBatch:
        with self._lock:
            try:
                while number not in self._ready and (found := next(self._batches, None)):
                    self._ready[found[0]] = found[1]
            except Exception as error:  # It may belong to an earlier batch, whose thread must report it too.
                self._error = error
            if number not in self._ready:
                raise self._error
            return self._ready.pop(number)
