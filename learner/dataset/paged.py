"""Contiguous arrays over all of a worker's rows, for kernels that need random access where chunks would not do."""

import mmap
import os
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from terafit.learner.dataset.spill import disk_failure
from terafit.learner.runtime.arrays import Array


class PagedArrays:
    """Allocates arrays in memory if `resident`, and otherwise as memory maps of nameless files in a folder."""

    def __init__(self, folder: Path, *, resident: bool) -> None:
        self._folder, self.resident = folder, resident
        self._maps: list[mmap.mmap] = []

    def child(self) -> "PagedArrays":
        """Returns an allocator for temporary arrays, whose files vanish with it.

        The child's `release` also covers the arrays that this allocator has made so far.
        """
        child = PagedArrays(self._folder, resident=self.resident)
        child._maps += self._maps
        return child

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        """Returns an uninitialised array, as `np.empty` does."""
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
            raise disk_failure(self._folder, error) from error
        return np.frombuffer(self._maps[-1], dtype).reshape(shape)

    def release(self) -> None:
        """Gives back the mapped pages that were touched, since YARN counts them as memory. No content is lost."""
        for mapped in self._maps:
            mapped.madvise(mmap.MADV_DONTNEED)
