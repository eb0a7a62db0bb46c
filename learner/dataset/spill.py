"""The spill file: arrays on local disk, stored in narrower types where their values allow.

The files have no name, so no other run can find them and they vanish with the process. They are read into
small buffers and never mapped, because YARN counts mapped pages as memory.
"""

import errno
import math
import os
import shutil
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.errors import ResourceError
from terafit.learner.runtime.arrays import Array, Floats
from terafit.learner.runtime.compiled import kernel

_FLOAT32_ERROR = 1e-6
"""The most that narrowing may move a value. Large values, such as the date 20240131, so keep all their digits."""
_ONES = np.ones(1 << 18)
"""Shared by the constant arrays of ones, which most weights and values are."""
_REMEDY = "use more workers, or set TMPDIR to a larger disk"


class _Encoding(NamedTuple):
    """How one array is stored. `stored` is None where every element equals `fill`."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    stored: np.dtype[Any] | None
    fill: float = 0.0

    @property
    def stored_length(self) -> int:
        return math.prod(self.shape) if self.stored else 0

    def decode(self, flat: Array) -> Array:
        if self.stored:
            return flat.astype(self.dtype, copy=False).reshape(self.shape)
        length = math.prod(self.shape)
        shared = self.fill == 1 and length <= len(_ONES)
        return _ONES[:length].reshape(self.shape) if shared else np.full(self.shape, self.fill)


class Packed(NamedTuple):
    """Arrays in memory, flat and in their stored types."""

    encodings: tuple[_Encoding, ...]
    parts: tuple[Array, ...]

    def unpack(self) -> list[Array]:
        """Returns the original arrays. Narrowed or constant ones may be shared, and must not be changed."""
        return [encoding.decode(part) for encoding, part in zip(self.encodings, self.parts, strict=True)]


class Extent(NamedTuple):
    """The location of some packed arrays in a spill file, and how to decode them."""

    descriptor: int
    offset: int
    size: int
    encodings: tuple[_Encoding, ...]


def pack(arrays: Sequence[Array], *, exact: bool) -> Packed:
    """Narrows the float64 and non-negative integer arrays. Unless `exact`, a float64 may move by up to 1e-6."""
    return Packed(*zip(*(_narrow(array, 0.0 if exact else _FLOAT32_ERROR) for array in arrays), strict=True))


def pack_unchanged(array: Array) -> Packed:
    """Wraps one array without narrowing it, so that new values of the same shape can overwrite it."""
    return Packed((_Encoding(array.dtype, array.shape, array.dtype),), (array.ravel(),))


class SpillFile:
    """Temporary storage that any thread may write and read. `size` is the bytes written so far."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock, self.size = folder, threading.Lock(), 0
        self._files: list[Any] = []
        self._idle: list[Any] = []  # Writers to one file would queue in the kernel, so each takes its own.

    def write(self, packed: Packed, replacing: Extent | None = None) -> Extent:
        """Stores the arrays: over the extent `replacing` if they fit there, and otherwise at a file's end."""
        size = sum(part.nbytes for part in packed.parts)
        try:
            if replacing and size <= replacing.size:
                if (
                    os.pwritev(replacing.descriptor, [part.data for part in packed.parts], replacing.offset)
                    < size
                ):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return replacing._replace(size=size, encodings=packed.encodings)
            with self._lock:
                if not self._idle:
                    self._files.append(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
                    self._idle.append(self._files[-1])
                file = self._idle.pop()
            extent = Extent(file.fileno(), file.tell(), size, packed.encodings)
            file.writelines(packed.parts)
            file.flush()
        except OSError as error:
            raise disk_failure(self._folder, error) from error
        with self._lock:
            self._idle.append(file)
            self.size += size
        return extent

    def read(self, extent: Extent) -> list[Array]:
        parts = [np.empty(encoding.stored_length, encoding.stored) for encoding in extent.encodings]
        if os.preadv(extent.descriptor, [part.data for part in parts], extent.offset) != extent.size:
            raise ResourceError(f"the cache in {self._folder} was cut short")
        return Packed(extent.encodings, tuple(parts)).unpack()

    def require_room(self, size: float) -> None:
        """Raises `ResourceError` unless the disk lets this storage grow to `size` bytes."""
        room = self.size + shutil.disk_usage(self._folder).free
        if size > room:
            raise ResourceError(
                f"the parsed data needs about {size / 1e9:.2f} GB in {self._folder}, "
                f"which has {room / 1e9:.2f} GB: {_REMEDY}"
            )

    def __del__(self) -> None:
        for file in self._files:
            file.raw.close()  # Not `file.close`, which would try a failed write again.


def disk_failure(folder: Path, error: OSError) -> ResourceError:
    """Returns the error that tells the user of a failed write to the scratch folder."""
    return ResourceError(f"cannot cache the parsed data in {folder}: {error.strerror}; {_REMEDY}")


def _narrow(array: Array, error: float) -> tuple[_Encoding, Array]:
    flat, stored = array.ravel(), array.dtype
    if array.dtype == np.float64 and len(flat):
        varies, fractional, inexact = _inspect(flat, error)
        if not varies:
            return _Encoding(array.dtype, array.shape, None, float(flat[0])), np.empty(0)
        stored = np.dtype(np.float64 if inexact else np.float32 if fractional else np.int16)
    elif array.dtype.kind == "u" or (array.dtype.kind == "i" and flat.min(initial=0) == 0):
        stored = np.min_scalar_type(flat.max(initial=0))
    return _Encoding(array.dtype, array.shape, stored), flat.astype(stored, copy=False)


@kernel
def _inspect(values: Floats, error: float) -> tuple[int, int, int]:
    """Returns whether the values differ, whether an int16 cannot hold them, and whether a float32 cannot."""
    varies = fractional = inexact = 0
    for i in range(len(values)):
        value = values[i]
        varies |= value != values[0]
        fractional |= (np.trunc(value) != value) | (abs(value) > 32767)
        inexact |= abs(np.float32(value) - value) > error
    return varies, fractional, inexact
