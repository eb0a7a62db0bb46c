"""Files by URI: local paths, `hdfs://` and `s3://`."""

import glob
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from terafit.learner.data.storage.base import FileInfo, Storage
from terafit.learner.errors import DataError, OptionError, StorageError

__all__ = ["FileInfo", "Storage", "absolute", "explained", "find_files", "is_local", "storage_of"]

_STORAGES = {"": "local:LocalStorage", "hdfs": "hdfs:HdfsStorage", "s3": "s3:S3Storage"}


def _scheme(uri: str) -> str:
    match = re.match(r"([a-z][a-z0-9+]*)://", uri)
    return match[1] if match else ""


@cache
def _connect(scheme: str) -> Storage:
    storage: Storage = pkgutil.resolve_name(f"{__name__}.{_STORAGES[scheme]}")()
    return storage


def storage_of(uri: str) -> Storage:
    if _scheme(uri) not in _STORAGES:
        raise OptionError(f"{uri}: give a local path, or a URI that starts with hdfs:// or s3://")
    return _connect(_scheme(uri))


def is_local(uri: str) -> bool:
    return not _scheme(uri)


def absolute(uri: str) -> str:
    """The same place, named so that a process in another folder finds it."""
    uri = uri.removeprefix("file://")
    return str(Path(uri).expanduser().absolute()) if is_local(uri) else uri.rstrip("/")


@contextmanager
def explained(action: str, uri: str) -> Iterator[None]:
    """Turns a storage's failure into an error that says what was being done."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot {action} {uri}: {error.strerror or error}") from error


def find_files(patterns: Iterable[str], enter: Callable[[str], bool] = bool) -> list[FileInfo]:
    """The files that each file name, folder or glob stands for, in the order given and then by name.

    Subfolders that `enter` refuses need not be listed.
    """
    found: dict[str, FileInfo] = {}
    for pattern in patterns:
        with explained("read", pattern):
            files = sorted(_matches(absolute(pattern), enter), key=lambda file: file.uri)
        if not files:
            raise DataError(f"{pattern}: no such file, and no folder or pattern with files in it")
        found.update((file.uri, file) for file in files)
    return list(found.values())


def _matches(pattern: str, enter: Callable[[str], bool]) -> Iterator[FileInfo]:
    storage = storage_of(pattern)
    if file := storage.stat(pattern):
        yield file
        return
    parts = pattern.split("/")
    # A folder whose own name holds brackets is meant literally.
    literal = is_local(pattern) and Path(pattern).is_dir()
    fixed = next((i for i, part in enumerate(parts) if glob.has_magic(part) and not literal), len(parts))

    def may_match_below(folder: str) -> bool:
        return _selects(parts[fixed:], folder.split("/")[fixed:], partly=True) and enter(folder)

    for file in storage.walk("/".join(parts[:fixed]) or "/", may_match_below):
        if _selects(parts[fixed:], file.uri.split("/")[fixed:]):
            yield file


def _selects(pattern: list[str], names: list[str], partly: bool = False) -> bool:
    """Whether a path, or a folder above it, matches. As in Hadoop, `_SUCCESS` and hidden files do not."""
    if not names:
        return partly or all(part == "**" for part in pattern)
    hidden = names[0].startswith(".") or (names[0].startswith("_") and "=" not in names[0])
    if hidden and not (pattern and pattern[0][:1] == names[0][0]):
        return False
    if pattern[:1] == ["**"]:
        return _selects(pattern[1:], names, partly) or _selects(pattern, names[1:], partly)
    return (not pattern or fnmatchcase(names[0], pattern[0])) and _selects(pattern[1:], names[1:], partly)
