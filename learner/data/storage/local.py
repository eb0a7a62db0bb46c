"""The local file system, whose files are named by plain paths."""

import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from terafit.learner.data.storage.base import FileInfo, Storage

_DESCRIPTORS = "/proc/self/fd"


def is_stream(path: str) -> bool:
    """Returns whether the path is a pipe, a device or an open descriptor, which is written to and never replaced."""
    descriptor = path in ("/dev/stdout", "/dev/stderr") or path.startswith(("/dev/fd/", "/proc/self/fd/"))
    return descriptor or (Path(path).exists() and not Path(path).is_file() and not Path(path).is_dir())


def _anonymous_file(folder: Path) -> BinaryIO | None:
    """Returns a new file that vanishes if the process is killed, or None where the file system has no `O_TMPFILE`."""
    if hasattr(os, "O_TMPFILE") and Path(_DESCRIPTORS).is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


class LocalStorage(Storage):
    """Local files. A new file is synced to disk and then renamed into place."""

    def stat(self, uri: str) -> FileInfo | None:
        try:
            status = os.stat(uri)  # noqa: PTH116 - making a Path takes longer than the call.
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISDIR(status.st_mode):
            return None
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is a pipe or a device, and only regular files will do")
        return FileInfo(uri, status.st_size, str(status.st_mtime_ns))

    def walk(self, folder: str, enter: Callable[[str], bool] = bool) -> Iterator[FileInfo]:
        if not Path(folder).is_dir():
            return
        for entry in list(os.scandir(folder)):
            if entry.is_dir():
                yield from self.walk(entry.path, enter) if enter(entry.path) else ()
            elif entry.is_file():
                with suppress(FileNotFoundError):
                    yield FileInfo(entry.path, entry.stat().st_size, str(entry.stat().st_mtime_ns))

    def open(self, uri: str) -> BinaryIO:
        return open(uri, "rb")  # noqa: PTH123

    @contextmanager
    def create(self, uri: str) -> Iterator[BinaryIO]:
        target = Path(uri)
        if is_stream(uri) or target.is_dir():  # Opening a folder fails, as it should.
            with target.open("ab") as stream:
                yield stream
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".terafit-{secrets.token_hex(6)}")
        anonymous = _anonymous_file(target.parent)
        try:
            with anonymous or partial.open("xb") as stream:
                with suppress(FileNotFoundError):  # A private file stays private.
                    os.fchmod(stream.fileno(), stat.S_IMODE(target.stat().st_mode))
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
                if anonymous:  # Any `src_dir_fd` makes Python call linkat, which follows the link in /proc.
                    os.link(f"{_DESCRIPTORS}/{stream.fileno()}", partial, src_dir_fd=stream.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def rename(self, source: str, target: str) -> None:
        Path(source).replace(target)

    def remove(self, uri: str) -> None:
        if Path(uri).is_dir():
            shutil.rmtree(uri)
        else:
            Path(uri).unlink(missing_ok=True)
