"""What terafit needs of a place that holds files."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Protocol


@dataclass(frozen=True)
class FileInfo:
    uri: str
    size: int
    version: str
    """Changes when the content does: a modification time or an ETag."""


class Storage(Protocol):
    """Methods take whole URIs. They retry what may pass, within a deadline, and then raise `OSError`."""

    def stat(self, uri: str) -> FileInfo | None:
        """None where there is a folder or nothing."""

    def walk(self, folder: str, enter: Callable[[str], bool] = bool) -> Iterator[FileInfo]:
        """Every file below the folder, in any order; none if it is absent.

        A subfolder whose URI `enter` refuses is not wanted, and need not be listed.
        """

    def open(self, uri: str) -> BinaryIO:
        """A seekable stream with `readinto`. Text is read forwards from one seek, a megabyte at a time."""

    def create(self, uri: str) -> AbstractContextManager[BinaryIO]:
        """A new file, and any folders above it. It takes the name only if the block ends without error."""

    def rename(self, source: str, target: str) -> None:
        """Replaces the target file at one stroke."""

    def remove(self, uri: str) -> None:
        """Deletes a file or a whole folder, if there is one."""

    def block_hosts(self, file: FileInfo) -> list[tuple[int, tuple[str, ...]]]:
        """Each block's first byte and the hosts that hold it; empty where data has no home."""
