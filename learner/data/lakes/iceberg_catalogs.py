"""Finds an Iceberg table's current metadata: in a catalog, in the table's folder, or in the file that is named."""

import re
from typing import Any

from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import FileIO, InputFile
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable, Table
from pyiceberg.table.metadata import TableMetadata

from terafit.learner.data.lakes.detection import CATALOG_SCHEME, ICEBERG_METADATA
from terafit.learner.data.storage import absolute, explained, storage_of
from terafit.learner.data.storage.ranges import in_background
from terafit.learner.errors import DataError, OptionError, StorageError

CATALOG_SECONDS = 60
"""The deadline for a catalog's answer. PyIceberg sets none."""


class TableIO(FileIO):
    """Lets PyIceberg read through terafit's storage, so that the metadata needs no settings beyond the data's."""

    moved = "", ""
    """The folder in which the table was written, and the one in which it lies now."""

    def locate(self, location: str) -> str:
        """Returns the URI of a file that the metadata names. A copy of a table must not read the original's."""
        uri, (old, new) = absolute(location), self.moved
        return new + uri.removeprefix(old) if old and uri.startswith(f"{old}/") else uri

    def new_input(self, location: str) -> InputFile:
        return _Input(self.locate(location))

    def new_output(self, location: Any) -> Any:
        raise PermissionError("terafit never changes a table")

    delete = new_output


class _Input(InputFile):
    def __len__(self) -> int:
        file = storage_of(self.location).stat(self.location)
        return file.size if file else 0

    def exists(self) -> bool:
        return bool(len(self))

    def open(self, seekable: bool = True) -> Any:
        with explained("read", self.location):
            return storage_of(self.location).open(self.location)


def load_table(uri: str) -> tuple[Table, TableIO]:
    io = TableIO()
    if uri.startswith(CATALOG_SCHEME):
        metadata = _ask_catalog(uri)
    else:
        location = uri if re.fullmatch(ICEBERG_METADATA, uri) else _current_metadata(uri)
        metadata = FromInputFile.table_metadata(io.new_input(location))
        if (folder := location.rpartition("/")[0]).endswith("/metadata"):
            io.moved = absolute(metadata.location), folder.removesuffix("/metadata")
    return StaticTable(("terafit", uri), metadata, uri, io, NoopCatalog("terafit")), io


def _current_metadata(folder: str) -> str:
    """Returns the metadata file with the highest version. Hadoop's `version-hint.text` may lag behind that."""
    versions = {}
    with explained("read", folder):
        for file in storage_of(folder).walk(f"{folder}/metadata", lambda _: False):
            if found := re.fullmatch(rf"v?(\d+)(?=[-.]){ICEBERG_METADATA}", file.uri.rpartition("/")[2]):
                versions[file.uri] = int(found[1])
    # A version occurs twice after a commit that lost a race, or in the folder of a table that was made anew.
    numbers = sorted(versions.values())
    if not numbers or numbers.count(numbers[-1]) > 1 or numbers.count(0) > 1:
        raise DataError(
            f"{folder}: only its catalog knows which metadata of this Iceberg table is current: "
            f"name the table as {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE, or name a .metadata.json file"
        )
    return max(versions, key=versions.__getitem__)


def _ask_catalog(uri: str) -> TableMetadata:
    if not (parts := re.fullmatch(r"([^/]+)/([^/]+[./].+)", uri.removeprefix(CATALOG_SCHEME))):
        raise OptionError(f"{uri}: name a catalog's table as {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE")
    settings = {"py-io-impl": f"{__name__}.TableIO", "init_catalog_tables": "false"}
    settings |= {"type": "glue"} if parts[1] == "glue" else {}
    answer = in_background(lambda: load_catalog(parts[1], **settings).load_table(parts[2].replace("/", ".")))
    try:
        return answer.result(CATALOG_SECONDS).metadata
    except TimeoutError:
        raise StorageError(f"{uri}: the catalog did not answer within {CATALOG_SECONDS} s") from None
