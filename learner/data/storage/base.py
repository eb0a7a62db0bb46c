"""The contract of a file system, and the seekable stream that the remote ones share."""

import errno
import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol


@dataclass(frozen=True)
class FileInfo:
    """A file as it was when it was listed."""

    uri: str
    size: int
    version: str
    """A modification time or an ETag, which changes when the content does."""
    content: bytes | None = field(default=None, compare=False, repr=False, kw_only=True)
    """The bytes of a small file, once a worker has fetched them."""


@dataclass(frozen=True)
class TableFile(FileInfo):
    """A data file of a Delta or Iceberg table, with what the table says of it. It never changes, so has no version."""

    columns: str = field(compare=False, repr=False)
    """The table's schema, from `lakes.projection.pack_schema`."""
    partition: dict[str, str | None] = field(compare=False)
    """The text of each column that has one value in all the file's rows."""
    deleted: str = field(compare=False, repr=False)
    """The rows that are no longer the table's, from `lakes.projection.pack_rows`; empty if there are none."""


class Storage(Protocol):
    """A file system whose methods take whole URIs. They retry transient failures for a while, then raise `OSError`."""

    def stat(self, uri: str) -> FileInfo | None:
        """Returns the file, or None where there is a folder or nothing."""

    def walk(self, folder: str, enter: Callable[[str], bool] = bool) -> Iterator[FileInfo]:
        """Yields any files below the folder, in any order. Subfolders that `enter` refuses may be skipped."""

    def open(self, uri: str) -> BinaryIO:
        """Returns a seekable stream with `readinto`. Text is read forwards from one seek, a megabyte at a time."""

    def create(self, uri: str) -> AbstractContextManager[BinaryIO]:
        """Writes a new file, and any folders above it. The file appears only if the `with` body raises no error."""

    def rename(self, source: str, target: str) -> None:
        """Moves a file, and replaces the target atomically."""

    def remove(self, uri: str) -> None:
        """Deletes a file or a whole folder, if there is one."""

    def block_hosts(self, file: FileInfo) -> list[tuple[int, tuple[str, ...]]]:
        """Returns each HDFS block's first byte and the hosts that hold it. Other file systems have no blocks."""
        return []

    def object_store_options(self, uri: str) -> dict[str, str]:
        """Returns the options with which Rust's object_store, as in deltalake, reaches the URI. They may be secret."""
        return {}

    def worker_environment(self, uri: str) -> dict[str, str]:
        """Returns the variables with which another machine reaches the URI as this one does. They may be secret."""
        return {}


class RemoteReader(io.RawIOBase):
    """A seekable stream over a remote file of `size` bytes. `readall` asks for `bulk_bytes` at a time."""

    def __init__(self, size: int, bulk_bytes: int) -> None:
        self._size, self._bulk_bytes, self._position = size, bulk_bytes, 0

    def _read_some(self, limit: int) -> bytes | memoryview:
        """Returns from 1 to `limit` bytes that start at the current position, which is within the file."""
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "a position before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self._read_some(len(view)) if view and self._position < self._size else b""
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(self._bulk_bytes), b""))
