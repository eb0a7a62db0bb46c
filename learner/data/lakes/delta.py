"""Lists a version of a Delta Lake table, through delta-rs."""

import math
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from terafit.learner.data.lakes.projection import pack_rows, pack_schema, physical_name
from terafit.learner.data.lakes.snapshot import Bounds, Snapshot, no_such_snapshot, parse_choice, time_text
from terafit.learner.data.storage import absolute, hadoop_install, is_local, storage_of
from terafit.learner.data.storage.base import TableFile
from terafit.learner.data.storage.hdfs import default_authority
from terafit.learner.data.tables import arrays
from terafit.learner.errors import DataError

_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}
"""The features that terafit honours. The protocol bars a reader from a table that lists any other."""
_MAX_READER_VERSION = 3


def open_snapshot(uri: str, choice: object, recorded: dict[str, Any] | None) -> Snapshot:
    """Returns the version that is `recorded`, or else the one that the user has chosen, or else the latest."""
    options = storage_of(uri).object_store_options(uri)
    try:
        table = DeltaTable(_url(uri), recorded["snapshot"] if recorded else None, options)
    except DeltaError as error:
        if "DataType udt" not in str(error):
            raise
        cause = "a column of a user-defined type, such as Spark ML's vector, which delta-rs cannot read"
        raise DataError(f"{uri} has {cause}: export its rows as Parquet") from error
    if choice is not None and not recorded:
        table.load_as_version(_version(table, uri, parse_choice(choice)))
    protocol = table.protocol()
    unknown = sorted(set(protocol.reader_features or ()) - _READER_FEATURES)
    if unknown or protocol.min_reader_version > _MAX_READER_VERSION:
        needs = f"feature {', '.join(unknown)}" if unknown else f"version {protocol.min_reader_version}"
        raise DataError(
            f"{uri} needs Delta's reader {needs}, which terafit lacks: export its rows as Parquet"
        )

    schema = pa.schema(table.schema().to_arrow())
    columns = pack_schema(
        schema, by_id=table.metadata().configuration.get("delta.columnMapping.mode") == "id"
    )
    listed = pa.table(table.get_add_actions())
    actions = dict(
        zip(listed.column_names, (column.combine_chunks() for column in listed.columns), strict=True)
    )
    paths = [unquote(path) for path in actions["path"].to_pylist()]
    keys = {name: arrays.as_text(values).to_pylist() for name, values in _fields(actions.get("partition"))}
    vectors = actions.get("deletion_vector", pa.nulls(len(paths)))
    deleted = dict(_deleted_rows(table)) if vectors.null_count < len(paths) else {}
    root, files = f"{unquote(table.table_uri).rstrip('/')}/", []
    for index, (path, size) in enumerate(zip(paths, actions["size_bytes"].to_pylist(), strict=True)):
        is_whole = re.match(r"(\w+:)?/", path)  # A shallow clone names the files of another table.
        rows = deleted[absolute(path if is_whole else root + path)] if vectors[index].is_valid else ""
        partition = {name: texts[index] for name, texts in keys.items()}
        files.append(
            TableFile(absolute(path) if is_whole else f"{uri}/{path}", size, "", columns, partition, rows)
        )

    def bounds(field: Any) -> Bounds | None:
        ends: list[Any] = [
            dict(_fields(actions.get(end))).get(physical_name(field)) for end in ("min", "max")
        ]
        if any(end is None or end.type != field.type for end in ends):
            return None
        lows, highs = (end.to_pylist() if arrays.is_text(field.type) else arrays.floats(end) for end in ends)
        return [None if None in pair else pair for pair in zip(lows, highs, strict=True)]

    return Snapshot({"format": "delta", "snapshot": table.version()}, schema, files, bounds)


def _url(uri: str) -> str:
    """Returns the table's URL for delta-rs, with ?, # and % escaped and the default HDFS cluster filled in."""
    if is_local(uri):
        return Path(uri).as_uri()
    scheme, authority, path = re.split("://|/", f"{uri}/", maxsplit=2)
    return f"{scheme}://{authority or default_authority(hadoop_install.settings())}/{quote(path)}"


def _version(table: DeltaTable, uri: str, choice: int | datetime | str) -> int:
    """Returns the version that `choice` names, or that was current at that time.

    It searches the commits itself, since delta-rs would take version 0 for a time before the table was made.
    """
    known = f"give a version from 0 to {table.version()}, or a time like 2027-01-31T12:00"
    if isinstance(choice, int) and choice <= table.version():
        return choice
    for commit in table.history() if isinstance(choice, datetime) else ():
        committed = commit.get("inCommitTimestamp") or commit.get("timestamp", math.inf)
        if isinstance(choice, datetime) and committed <= choice.timestamp() * 1000:
            return int(commit["version"])
        known = f"its log starts at {time_text(committed)}" if committed < math.inf else known
    raise no_such_snapshot(uri, choice, known)


def _fields(struct: Any) -> Iterator[tuple[str, Any]]:
    if struct is not None:
        yield from zip(struct.type.names, struct.flatten(), strict=True)


def _deleted_rows(table: DeltaTable) -> Iterator[tuple[str, str]]:
    """Yields the URI of each file that has a deletion vector, and its deleted rows."""
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for path, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            deleted = arrays.integers(kept.values.cast(pa.int8())) == 0
            yield absolute(unquote(path)), pack_rows(np.flatnonzero(deleted))
