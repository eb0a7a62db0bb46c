"""Finds, reads and writes files by URI: local paths, `hdfs://`, `s3://`, `gs://` and `abfss://`."""

import glob
import os
import pkgutil
import posixpath
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from terafit.learner.data.storage.base import FileInfo as FileInfo
from terafit.learner.data.storage.base import Storage as Storage
from terafit.learner.errors import DataError, OptionError, StorageError

REMOTE_SCHEMES = "hdfs://, s3://, gs:// or abfss://"
"""The schemes, as messages list them."""
_STORAGES = {
    "": "local:LocalStorage",
    "hdfs": "hdfs:HdfsStorage",
    "s3": "s3:S3Storage",
    "gs": "gcs:GcsStorage",
    "abfss": "azure:AzureStorage",
}
_ALIASES = {"s3a": "s3", "s3n": "s3", "abfs": "abfss"}
"""Hadoop's other names for the same stores."""


def _scheme(uri: str) -> str:
    match = "://" in uri and re.match(r"([a-z][a-z0-9+]*)://", uri)
    return _ALIASES.get(match[1], match[1]) if match else ""


@cache
def _connect(scheme: str) -> Storage:
    try:
        storage: Storage = pkgutil.resolve_name(f"{__name__}.{_STORAGES[scheme]}")()
    except ModuleNotFoundError as error:
        raise OptionError(
            f"{scheme}:// needs the package {error.name}: pip install 'terafit[clouds]'"
        ) from None
    return storage


def storage_of(uri: str) -> Storage:
    """Returns the file system that holds this path or URI."""
    if _scheme(uri) not in _STORAGES:
        raise OptionError(f"{uri}: give a local path, or a URI that starts with {REMOTE_SCHEMES}")
    return _connect(_scheme(uri))


def is_local(uri: str) -> bool:
    return not _scheme(uri)


def absolute(uri: str) -> str:
    """Returns the path or URI in a form that also works in a process with another working folder.

    Hadoop's spellings, such as `s3a://` and `file:/`, become the usual ones.
    """
    uri = re.sub(r"^file:(//(localhost(?=/))?|(?=/))", "", uri)
    if is_local(uri):
        return str(Path(uri).expanduser().absolute())
    return f"{_scheme(uri)}://{uri.partition('://')[2]}".rstrip("/")


def canonical(uri: str) -> str:
    """Returns one name for all spellings of an absolute URI. HDFS's host is left out, since a cluster has several."""
    if is_local(uri):
        return os.path.realpath(uri)
    scheme, _, path = uri.partition("://")
    path = path.partition("/")[2] if scheme == "hdfs" else path
    return f"{scheme}:/{posixpath.normpath('/' + path.lstrip('/'))}"


def is_same_file(first: FileInfo, second: FileInfo) -> bool:
    if (first.size, first.version) != (second.size, second.version):
        return False
    if is_local(first.uri) and is_local(second.uri):
        return Path(first.uri).samefile(second.uri)
    return canonical(first.uri) == canonical(second.uri)


@contextmanager
def explained(action: str, uri: str) -> Iterator[None]:
    """Turns an `OSError` in the `with` body into a `StorageError` that says "cannot `action` `uri`" and the cause."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot {action} {uri}: {error.strerror or error}") from error


class _Discard(Exception):
    """Raised inside `with storage.create(...)` to abandon the file."""


def require_writable(uri: str) -> None:
    """Refuses an absolute URI at which no file could be written. Any file that is there stays as it is."""
    storage, local = storage_of(uri), is_local(uri)
    with explained("write", uri):
        if not storage.stat(uri) and (Path(uri).is_dir() if local else any(storage.walk(uri))):
            raise OptionError(f"{uri} is a folder: give the name of a file")
        probe = f"{uri.rpartition('/')[0]}/.terafit-{secrets.token_hex(6)}"
        with suppress(_Discard), storage.create(probe) as file:
            file.write(b"?")
            if local:  # A disk has answered by now, so leaving early spares it the sync. A server answers on closing.
                file.flush()
                raise _Discard
        storage.remove(probe)


def find_files(
    patterns: Iterable[str], enter: Callable[[str], bool] = bool, on_seen: Callable[[str], object] = bool
) -> list[FileInfo]:
    """Returns the files that each file name, folder or glob stands for, in the order given and then by name.

    `patterns` are local paths or URIs. Subfolders whose URI `enter` refuses need not be listed. `on_seen` is
    told the URIs that the listing meets, including hidden ones and those that do not match.
    """
    found: dict[str, FileInfo] = {}
    for pattern in patterns:
        with explained("read", pattern):
            files = sorted(_expand(absolute(pattern), enter, on_seen), key=lambda file: file.uri)
        if not files:
            raise DataError(f"{pattern}: no such file, and no folder or pattern with files in it")
        found.update((file.uri, file) for file in files)
    return list(found.values())


def _expand(
    pattern: str, enter: Callable[[str], bool], on_seen: Callable[[str], object]
) -> Iterator[FileInfo]:
    storage = storage_of(pattern)
    if file := storage.stat(pattern):
        yield file
        return
    parts = pattern.split("/")
    # A folder whose own name holds brackets is meant literally.
    literal = is_local(pattern) and Path(pattern).is_dir()
    fixed = next((i for i, part in enumerate(parts) if glob.has_magic(part) and not literal), len(parts))

    def may_match_below(folder: str) -> bool:
        on_seen(folder)
        return _path_matches(parts[fixed:], folder.split("/")[fixed:], partly=True) and enter(folder)

    for file in storage.walk("/".join(parts[:fixed]) or "/", may_match_below):
        on_seen(file.uri)
        if _path_matches(parts[fixed:], file.uri.split("/")[fixed:]):
            yield file


def _path_matches(pattern: list[str], names: list[str], partly: bool = False) -> bool:
    """Returns whether a path, or a folder above it, matches. As in Hadoop, `_SUCCESS` and hidden files do not.

    With `partly`, it returns whether anything below the path could match.
    """
    if not names:
        return partly or all(part == "**" for part in pattern)
    hidden = names[0].startswith(".") or (names[0].startswith("_") and "=" not in names[0])
    if hidden and not (pattern and pattern[0][:1] == names[0][0]):
        return False
    if pattern[:1] == ["**"]:
        return _path_matches(pattern[1:], names, partly) or _path_matches(pattern, names[1:], partly)
    return (not pattern or fnmatchcase(names[0], pattern[0])) and _path_matches(
        pattern[1:], names[1:], partly
    )
