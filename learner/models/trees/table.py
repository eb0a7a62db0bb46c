"""A worker's rows as bins: in memory where they fit, and otherwise in files, of which one page is held at a time."""

import mmap
import os
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from terafit.learner.errors import ResourceError
from terafit.learner.models.trees.layout import Binned, Bins
from terafit.learner.runtime.arrays import Floats, Int64s, UInt32s

_NO_LINKS = np.zeros(1, np.uint32), np.empty(0, np.uint32)


class Space:
    """Gives out arrays. Unless it is `resident` they map nameless files, whose pages the system may write out."""

    def __init__(self, folder: Path, *, resident: bool) -> None:
        self._folder, self.resident = folder, resident
        self._maps: list[mmap.mmap] = []

    def branch(self) -> "Space":
        """For arrays that go before this one's do."""
        branch = Space(self._folder, resident=self.resident)
        branch._maps += self._maps
        return branch

    def array(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if self.resident or not size:
            return np.empty(shape, dtype)
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                if hasattr(os, "posix_fallocate"):  # A write to a map on a full disk would kill the process.
                    os.posix_fallocate(file.fileno(), 0, size)
                file.truncate(size)
                self._maps.append(mmap.mmap(file.fileno(), size))
        except OSError as error:
            raise ResourceError(
                f"cannot cache the binned rows in {self._folder}: {error.strerror}; "
                "use more workers, or set TMPDIR to a larger disk"
            ) from error
        return np.frombuffer(self._maps[-1], dtype).reshape(shape)

    def release(self) -> None:
        """Unmaps what was touched, since YARN counts mapped pages as memory. Nothing is lost."""
        for mapped in self._maps:
            mapped.madvise(mmap.MADV_DONTNEED)


class Table:
    def __init__(
        self, space: Space, binned: Binned, labels: Floats, weights: Floats, numbers: UInt32s, pages: int
    ) -> None:
        """`numbers` stand for the rows' places in the whole input, from which their draws derive."""
        self.space, self.binned, self.labels, self.weights, self.numbers = (
            space,
            binned,
            labels,
            weights,
            numbers,
        )
        self.rows = len(labels)
        edges = [self.rows * page // pages for page in range(pages + 1)]
        self.pages = [slice(begin, end) for begin, end in pairwise(edges)]

    def for_one_fit(self) -> "Table":
        """The same rows, with a space for the fit's own arrays."""
        arrays = self.binned, self.labels, self.weights, self.numbers
        return Table(self.space.branch(), *arrays, len(self.pages))


def unbundled(columns: Bins, rows: Bins, starts: Int64s) -> Binned:
    cells, sizes = starts[:-1].astype(np.uint32), np.diff(starts).astype(np.uint32)
    return Binned(columns, rows, cells, sizes, *_NO_LINKS, int(starts[-1]), cells[:0], cells[:0], starts[:0])


def plain_binned(rows: Bins, starts: Int64s) -> Binned:
    """Of an array with a row of bins for each row."""
    return unbundled(np.array(rows.T, order="C"), np.array(rows, order="C"), starts)
