"""Recognises a table format by its metadata folder, so that no table's files are read as a plain folder's."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from terafit.learner.data.storage import FileInfo, absolute, explained, is_local, storage_of
from terafit.learner.errors import DataError

CATALOG_SCHEME = "iceberg://"
ICEBERG_METADATA = r".*\.metadata\.json(\.gz)?"
_COLUMNAR = r".*\.(parquet|orc|avro)"
_HIVE_ACID = re.compile(r"/(base_\d{7,}|(delete_)?delta_\d{7,}_\d{7,})(_\w+)?/")
_EXPORT = "export its rows first, as in Spark with .write.parquet(FOLDER)"


class TableFormat(NamedTuple):
    """How a table format is recognised, and what reads it."""

    name: str
    folder: str
    """The name of the table's metadata folder."""
    metadata_files: str
    """A pattern that the name of some file in that folder matches."""
    data_files: str
    """The pattern of its data files' names. Any other file that lies in the table's folder is the user's own."""
    opener: str = ""
    """The function that returns a `Snapshot`, if terafit reads this format."""


DELTA = TableFormat("a Delta table", "_delta_log", ".*", _COLUMNAR, "delta:open_snapshot")
ICEBERG = TableFormat("an Iceberg table", "metadata", ICEBERG_METADATA, _COLUMNAR, "iceberg:open_snapshot")
_FORMATS = (
    DELTA,
    ICEBERG,
    TableFormat("a Hudi table", ".hoodie", ".*", _COLUMNAR),
    TableFormat("a Paimon table", "snapshot", r"snapshot-\d+", _COLUMNAR),
    TableFormat("a Spark streaming sink", "_spark_metadata", ".*", "part-.*"),
)
_METADATA_FOLDER = re.compile(f"/(?:{'|'.join(re.escape(each.folder) for each in _FORMATS)})(?=/|$)")


class TableDetector:
    """Looks for tables at, above and below the inputs, and asks the storage about each folder only once."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, TableFormat], bool] = {}
        self._below: set[str] = set()
        self._files: set[str] = set()
        """The inputs that are single files. HDFS reports an error for a path below a file."""

    def format_named_by(self, uri: str) -> TableFormat | None:
        """Returns the format if the URI names a whole table that terafit reads."""
        if uri.startswith(CATALOG_SCHEME) or (
            re.fullmatch(ICEBERG_METADATA, uri) and not glob.has_magic(uri)
        ):
            return ICEBERG
        with explained("read", uri), suppress(PermissionError):
            if storage_of(uri).stat(uri):
                self._files.add(uri)
        return next((each for each in (DELTA, ICEBERG) if self._is_table(uri, each)), None)

    def on_seen(self, uri: str) -> None:
        """Notes the folders that may be tables, from a URI that a listing has met."""
        for match in _METADATA_FOLDER.finditer(uri):
            self._below.add(uri[: match.start()])

    def refuse_table_files(self, pattern: str, files: Sequence[FileInfo]) -> None:
        """Raises `DataError` if one of the files that a pattern has just matched belongs to a table."""
        below, self._below = sorted(self._below), set()
        uris = [file.uri for file in files]
        if acid := next(filter(None, map(_HIVE_ACID.search, uris)), None):
            raise _refusal(pattern, acid.string[: acid.start()], TableFormat("a Hive ACID table", "", "", ""))
        inside = [(folder, [uri for uri in uris if uri.startswith(f"{folder}/")]) for folder in below]
        for folders, held in [(list(_ancestors(absolute(pattern))), uris), *(([f], u) for f, u in inside)]:
            for each in _FORMATS:
                is_data = re.compile(each.data_files).fullmatch
                for folder in folders if any(is_data(uri.rpartition("/")[2]) for uri in held) else ():
                    if self._is_table(folder, each):
                        raise _refusal(pattern, folder, each)

    def _is_table(self, folder: str, table_format: TableFormat) -> bool:
        if (key := (folder, table_format)) not in self._found and folder not in self._files:
            self._found[key] = False
            # A user may have the right to read only the input, and not what lies around it.
            with explained("read", folder), suppress(PermissionError, FileNotFoundError, NotADirectoryError):
                files = storage_of(folder).walk(f"{folder}/{table_format.folder}", lambda _: False)
                names = (file.uri.rpartition("/")[2] for file in files)
                self._found[key] = any(re.fullmatch(table_format.metadata_files, name) for name in names)
        return self._found.get(key, False)


def _ancestors(uri: str) -> Iterator[str]:
    """Yields the URI and the folders above it, up to the root or the bucket."""
    parts = (os.path.realpath(uri) if is_local(uri) else uri).split("/")
    for depth in range(len(parts), 1 if is_local(uri) else 2, -1):
        yield "/".join(parts[:depth])


def _refusal(pattern: str, folder: str, table_format: TableFormat) -> DataError:
    cause = f"{pattern}: {folder} is {table_format.name}, whose files may hold rows that are not the table's"
    if table_format.opener:
        return DataError(f"{cause}: name that folder itself, and choose rows with --where")
    return DataError(f"{cause}, and terafit does not read that format: {_EXPORT}")
