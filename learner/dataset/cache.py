"""Parsed rows on local disk, in the narrowest types that hold them.

The files have no name, so no other run can find them and they vanish with the process. They are read into
small buffers and never mapped, because YARN counts mapped pages as memory.
"""

import errno
import os
import shutil
import tempfile
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.errors import ResourceError
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.compiled import kernel

Array = NDArray[Any]

_FLOAT32_ERROR = 1e-6
"""The most that storing may move a value. Large values, such as the date 20240131, so keep all their digits."""
_ONES = np.ones(1 << 18)
_REMEDY = "use more workers, or set TMPDIR to a larger disk"


class _Column(NamedTuple):
    dtype: np.dtype[Any]
    length: int
    stored: np.dtype[Any] | None
    """None where every element is `fill`."""
    fill: float = 0.0


@dataclass(frozen=True)
class Entry:
    file: int
    offset: int
    columns: tuple[_Column, ...]

    @property
    def size(self) -> int:
        return sum(column.length * column.stored.itemsize for column in self.columns if column.stored)


class Packed(NamedTuple):
    """Arrays in their narrowest types."""

    columns: tuple[_Column, ...]
    parts: tuple[Array, ...]

    def unpacked(self) -> list[Array]:
        """The arrays as they were. They may be shared, and must not be changed."""
        return [
            part.astype(column.dtype, copy=False) if column.stored else _filled(column)
            for column, part in zip(self.columns, self.parts, strict=True)
        ]


class Cache:
    """Any thread may store or fetch."""

    def __init__(self, folder: Path, *, exact: bool) -> None:
        self._folder, self._error = folder, 0.0 if exact else _FLOAT32_ERROR
        self._files: list[Any] = []
        self._idle: list[Any] = []  # Writers to one file would queue in the kernel.
        self._lock = threading.Lock()
        self.size = 0

    def pack(self, arrays: tuple[Array, ...]) -> Packed:
        return Packed(*zip(*map(self._narrowed, arrays), strict=True))

    def store(self, arrays: tuple[Array, ...], instead_of: Entry | None = None) -> Entry:
        """An entry that is no longer wanted gives up its place, if the arrays fit there."""
        columns, parts = self.pack(arrays)
        try:
            if instead_of and (entry := replace(instead_of, columns=columns)).size <= instead_of.size:
                if os.pwritev(entry.file, [part.data for part in parts], entry.offset) < entry.size:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return entry
            with self._lock:
                if not self._idle:
                    self._files.append(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
                    self._idle.append(self._files[-1])
                file = self._idle.pop()
            entry = Entry(file.fileno(), file.tell(), columns)
            file.writelines(parts)
            file.flush()
        except OSError as error:
            raise self._failure(error) from error
        with self._lock:
            self._idle.append(file)
            self.size += entry.size
        return entry

    def fetch(self, entry: Entry) -> list[Array]:
        parts = [np.empty(column.length if column.stored else 0, column.stored) for column in entry.columns]
        if os.preadv(entry.file, [part.data for part in parts], entry.offset) != entry.size:
            raise ResourceError(f"the cache in {self._folder} was cut short")
        return Packed(entry.columns, tuple(parts)).unpacked()

    def replace(self, entry: Entry, state: NDArray[np.float32]) -> None:
        """Overwrites an entry that holds one such array."""
        try:
            os.pwrite(entry.file, state.data, entry.offset)
        except OSError as error:
            raise self._failure(error) from error

    def require_room(self, size: float) -> None:
        room = self.size + shutil.disk_usage(self._folder).free
        if size > room:
            raise ResourceError(
                f"the parsed data needs about {size / 1e9:.2f} GB in {self._folder}, "
                f"which has {room / 1e9:.2f} GB: {_REMEDY}"
            )

    def __del__(self) -> None:
        for file in self._files:
            file.raw.close()  # Not `file.close`, which would try a failed write again.

    def _failure(self, error: OSError) -> ResourceError:
        return ResourceError(f"cannot cache the parsed data in {self._folder}: {error.strerror}; {_REMEDY}")

    def _narrowed(self, array: Array) -> tuple[_Column, Array]:
        stored = array.dtype
        if array.dtype == np.float64 and len(array):
            varies, fractional, inexact = _inspect(array, self._error)
            if not varies:
                return _Column(array.dtype, len(array), None, float(array[0])), array[:0]
            stored = np.dtype(np.float64 if inexact else np.float32 if fractional else np.int16)
        elif array.dtype.kind in "iu":
            stored = np.min_scalar_type(array.max(initial=0))
        return _Column(array.dtype, len(array), stored), array.astype(stored, copy=False)


def _filled(column: _Column) -> Array:
    shared = column.fill == 1 and column.length <= len(_ONES)
    return _ONES[: column.length] if shared else np.full(column.length, column.fill)


@kernel
def _inspect(values: Floats, error: float) -> tuple[int, int, int]:
    """Whether the values differ, whether an int16 would not do, and whether a float32 would not."""
    varies = fractional = inexact = 0
    for i in range(len(values)):
        value = values[i]
        varies |= value != values[0]
        fractional |= (np.trunc(value) != value) | (abs(value) > 32767)
        inexact |= abs(np.float32(value) - value) > error
    return varies, fractional, inexact
