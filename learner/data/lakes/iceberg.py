"""Lists a snapshot of an Apache Iceberg table, through PyIceberg."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyiceberg.conversions import from_bytes
from pyiceberg.io import pyarrow as iceberg_arrow
from pyiceberg.manifest import FileFormat
from pyiceberg.table import FileScanTask, Table
from pyiceberg.transforms import IdentityTransform

from terafit.learner.data.lakes.iceberg_catalogs import TableIO, load_table
from terafit.learner.data.lakes.projection import DEFAULT_KEY, pack_rows, pack_schema, unpack_rows
from terafit.learner.data.lakes.snapshot import Bounds, Snapshot, no_such_snapshot, parse_choice, time_text
from terafit.learner.data.storage.base import TableFile
from terafit.learner.data.tables import arrays
from terafit.learner.errors import DataError

_REWRITE = "rewrite it first, as with Spark's procedure rewrite_data_files"


def open_snapshot(uri: str, choice: object, recorded: dict[str, Any] | None) -> Snapshot:
    """Returns the snapshot that is `recorded`, or else the one that the user has chosen, or else the current one."""
    table, io = load_table(uri)
    if recorded:
        if not table.snapshot_by_id(recorded["snapshot"]):
            raise DataError(f"{uri}: the snapshot {recorded['snapshot']} has expired; run without --resume")
    else:
        recorded = _choose(table, uri, choice)
    schema = table.schemas()[recorded["schema"]]
    try:
        tasks = list(table.scan(snapshot_id=recorded["snapshot"]).plan_files())
    except ValueError as error:
        if "equality deletes" not in str(error):
            raise
        raise DataError(f"{uri} has equality deletes, which terafit does not apply: {_REWRITE}") from error
    if any(task.file.file_format == FileFormat.AVRO for task in tasks):
        raise DataError(f"{uri} has data files in Avro, and terafit reads Parquet or ORC ones: {_REWRITE}")

    arrow_schema = pa.schema(map(_with_default, iceberg_arrow.schema_to_pyarrow(schema), schema.fields))
    mapping = table.name_mapping()
    columns = pack_schema(
        arrow_schema, by_id=True, names=dict(_mapped_names(mapping.root)) if mapping else {}
    )
    deleted, files = _deleted_rows(tasks, io), []
    fields = {each.field_id: field for each, field in zip(schema.fields, arrow_schema, strict=True)}
    specs = table.specs()
    for data in (task.file for task in tasks):
        partition = {
            fields[key.source_id].name: _text(data.partition[index], fields[key.source_id].type)
            for index, key in enumerate(specs[data.spec_id].fields)
            if isinstance(key.transform, IdentityTransform) and key.source_id in fields
            if not isinstance(data.partition[index], bytes | UUID)
        }
        location, rows = io.locate(data.file_path), deleted.get(data.file_path, "")
        files.append(TableFile(location, data.file_size_in_bytes, "", columns, partition, rows))

    def bounds(field: Any) -> Bounds:
        column = schema.find_field(field.name)
        per_day = (
            arrays.floats(arrays.from_numpy(np.ones(1, f"i{field.type.byte_width}")).view(field.type))[0]
            if arrays.is_date(field.type)
            else 1
        )

        def value(encoded: dict[int, bytes] | None) -> Any:
            decoded: Any = from_bytes(column.field_type, (encoded or {})[column.field_id])  # type: ignore[arg-type]
            return decoded if isinstance(decoded, str) else decoded * per_day

        def of_file(task: FileScanTask) -> tuple[Any, Any] | None:
            try:
                return value(task.file.lower_bounds), value(task.file.upper_bounds)
            except (KeyError, struct.error):  # The file has no bounds, or those of an earlier type.
                return None

        return list(map(of_file, tasks))

    return Snapshot(recorded, arrow_schema, files, bounds)


def _choose(table: Table, uri: str, choice: object) -> dict[str, Any]:
    """Returns the `Snapshot.record` for `choice`. As in Spark, a past snapshot has the schema of its own time."""
    if not (snapshot := table.current_snapshot()) and choice is None:
        raise DataError(f"{uri}: the table has no rows")
    ref = table.refs().get(str(choice))
    if choice is not None:
        match str(choice) if ref else parse_choice(choice):
            case int(number):
                snapshot = table.snapshot_by_id(number)
            case datetime() as moment:
                snapshot = table.snapshot_as_of_timestamp(round(moment.timestamp() * 1000))
            case name:
                snapshot = table.snapshot_by_name(name)
    if not snapshot:
        latest = (f"{each.snapshot_id} of {time_text(each.timestamp_ms)}" for each in table.history()[-3:])
        known = f"the latest are {', '.join(latest)}, and its branches and tags are {', '.join(table.refs())}"
        raise no_such_snapshot(uri, choice, known)
    is_current = choice is None or (ref and ref.snapshot_ref_type == "branch") or snapshot.schema_id is None
    schema_id = table.metadata.current_schema_id if is_current else snapshot.schema_id
    return {"format": "iceberg", "snapshot": snapshot.snapshot_id, "schema": schema_id}


def _text(value: Any, kind: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, str | UUID):
        return str(value)
    return arrays.strings(arrays.as_text(pa.array([value], kind)))[0]


def _with_default(field: Any, column: Any) -> Any:
    if column.initial_default is None:
        return field
    return field.with_metadata(field.metadata | {DEFAULT_KEY: _text(column.initial_default, field.type)})


def _mapped_names(fields: Any) -> Iterator[tuple[int, list[str]]]:
    for field in fields:
        yield field.field_id, field.names
        yield from _mapped_names(field.fields)


def _deleted_rows(tasks: list[FileScanTask], io: TableIO) -> dict[str, str]:
    """Reads each file of position deletes or deletion vectors once, and returns each data file's deleted rows."""
    targets, deleted = defaultdict(set), dict[str, str]()
    for task in tasks:
        for deletes in task.delete_files:
            targets[deletes].add(task.file.file_path)
    for deletes, paths in targets.items():
        for path, rows in iceberg_arrow._read_deletes(io, deletes).items():
            if path in paths:
                earlier = np.flatnonzero(unpack_rows(deleted.get(path, "")))
                deleted[path] = pack_rows(np.concatenate([earlier, *map(arrays.integers, rows.chunks)]))
    return deleted
