"""Maps a Delta or Iceberg data file to its table's schema, in which columns may have been renamed, added or widened.

It also fills in partition values, and drops deleted rows.
"""

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import types

from terafit.learner.data.storage.base import TableFile
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array, RecordBatch
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Indices, Mask

DEFAULT_KEY = b"default"
"""The key, in a field's metadata, of the text of its value in files that were written before it was added."""
_ID_KEYS = b"PARQUET:field_id", b"iceberg.id", b"delta.columnMapping.id"

Field = Any


def pack_schema(schema: Any, *, by_id: bool, names: dict[int, list[str]] | None = None) -> str:
    """Serialises a table's schema, and the rules for finding its columns in a data file, for `TableFile.columns`.

    With `by_id`, columns are matched by field id if the file has ids. Otherwise they are matched by the names that
    `names` lists for each id or, if that is None, by Delta's physical names.
    """
    rules = json.dumps({"by_id": by_id, "names": names})
    return b64encode(zlib.compress(schema.with_metadata({"matching": rules}).serialize())).decode()


@lru_cache(16)
def _unpack_schema(columns: str) -> tuple[Any, dict[str, Any]]:
    schema = pa.ipc.read_schema(pa.py_buffer(zlib.decompress(b64decode(columns))))
    return schema, json.loads(schema.metadata[b"matching"])


def pack_rows(rows: Indices) -> str:
    """Returns `TableFile.deleted` for these row indices: a compressed bitmap."""
    mask = np.zeros(rows.max(initial=-1) + 1, bool)
    mask[rows] = True
    return b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()


def unpack_rows(packed: str) -> Mask:
    """Returns the mask of the deleted rows, which may end after the last of them."""
    return np.unpackbits(np.frombuffer(zlib.decompress(b64decode(packed)) if packed else b"", np.uint8)).view(
        bool
    )


class Projection:
    """Maps the columns that one data file stores to those of its table."""

    def __init__(self, file: TableFile, stored: Any) -> None:
        self.schema, rules = _unpack_schema(file.columns)
        self._by_id, self._names = rules["by_id"], rules["names"]
        self._partition, self._deleted = file.partition, unpack_rows(file.deleted)
        if self._names == {} and not any(map(_field_id, stored)):
            raise DataError(f"{file.uri} has no field ids, and its Iceberg table has no name mapping")
        found = zip(self.schema, self._match(list(stored), list(self.schema)), strict=True)
        self.stored = {field.name: stored.field(index) for field, index in found if index is not None}
        """The file's field for each of the table's columns that it has."""

    def has(self, field: Field) -> bool:
        """Returns whether the file's rows have values in this column of the table."""
        return (
            field.name in self.stored
            or field.name in self._partition
            or DEFAULT_KEY in (field.metadata or ())
        )

    def unchanged_titles(self) -> dict[str, str]:
        """Maps titles in the file to titles in the table, for the columns whose statistics no cast invalidates."""
        pairs = ((self.schema.field(title), stored) for title, stored in self.stored.items())
        return {
            stored.name: field.name for field, stored in pairs if not _needs_cast(stored.type, field.type)
        }

    def apply(self, batch: RecordBatch, titles: list[str], positions: Indices) -> tuple[RecordBatch, Indices]:
        """Returns these columns of the table for the batch's rows that are not deleted, and those rows' positions."""
        columns = [self._column(self.schema.field(title), batch) for title in titles]
        batch = pa.RecordBatch.from_arrays(columns, titles)
        if len(positions) and (deleted := self._deleted[positions[0] : positions[-1] + 1]).any():
            kept = np.flatnonzero(~np.pad(deleted, (0, len(positions) - len(deleted))))
            return batch.take(arrays.from_numpy(kept)), positions[kept]
        return batch, positions

    def _column(self, field: Field, batch: RecordBatch) -> Array:
        if field.name in self._partition:
            return _constant(self._partition[field.name], field, batch.num_rows)
        stored = self.stored.get(field.name)
        return (
            self._convert(batch.column(stored.name), stored, field)
            if stored
            else _absent(field, batch.num_rows)
        )

    def _convert(self, array: Array, stored: Field, field: Field) -> Array:
        kind, wanted = array.type, field.type
        if types.is_struct(kind) and types.is_struct(wanted):
            children, stored_children = array.flatten(), list(stored.type)
            columns = [
                _absent(child, len(array))
                if at is None
                else self._convert(children[at], stored_children[at], child)
                for child, at in zip(wanted, self._match(stored_children, list(wanted)), strict=True)
            ]
            return pa.StructArray.from_arrays(columns, wanted.names, mask=array.is_null())
        if types.is_list(kind) or types.is_large_list(kind):
            items = self._convert(array.values, stored.type.value_field, wanted.value_field)
            kind = (pa.list_ if types.is_list(kind) else pa.large_list)(items.type)
            return pa.Array.from_buffers(
                kind, len(array), array.buffers()[:2], offset=array.offset, children=[items]
            )
        if isinstance(wanted, pa.UuidType) and kind != wanted:  # ORC and older Parquet store plain bytes.
            return array.cast(wanted.storage_type).cast(wanted)
        return array.cast(wanted) if _needs_cast(kind, wanted) else array

    def _match(self, stored: Sequence[Field], wanted: Sequence[Field]) -> list[int | None]:
        """Returns the index among `stored` of each wanted field, or None if the file lacks it."""
        if self._by_id and any(ids := list(map(_field_id, stored))):
            by_id = {field_id: index for index, field_id in enumerate(ids)}
            return [by_id.get(_field_id(field)) for field in wanted]
        # Delta's names ignore letter case, and Iceberg's do not.
        spell = str.lower if self._names is None else str
        by_name = {spell(field.name): index for index, field in enumerate(stored)}
        names = (map(spell, self._stored_names(field)) for field in wanted)
        return [next((by_name[name] for name in each if name in by_name), None) for each in names]

    def _stored_names(self, field: Field) -> list[str]:
        return [physical_name(field)] if self._names is None else self._names.get(_field_id(field), [])


def physical_name(field: Field) -> str:
    """Returns the name under which Delta's files and statistics hold a column."""
    return bytes(
        (field.metadata or {}).get(b"delta.columnMapping.physicalName", field.name.encode())
    ).decode()


def _field_id(field: Field) -> str:
    metadata = field.metadata or {}
    return next((metadata[key].decode() for key in _ID_KEYS if key in metadata), "")


def _needs_cast(stored: Any, wanted: Any) -> bool:
    """Returns whether a widened type would read differently. Integers, strings and times read alike in any width."""
    return bool(stored != wanted and (types.is_floating(wanted) or types.is_decimal(wanted)))


def _absent(field: Field, rows: int) -> Array:
    default = (field.metadata or {}).get(DEFAULT_KEY)
    return _constant(default and default.decode(), field, rows)


def _constant(text: str | None, field: Field, rows: int) -> Array:
    if text is None:
        return pa.nulls(rows, field.type)
    value = (
        pa.array([UUID(text).bytes], field.type) if field.type == pa.uuid() else arrays.from_strings([text])
    )
    if types.is_timestamp(field.type):  # The text is in UTC, and has no offset.
        value = value.cast(pa.timestamp(field.type.unit))
    return pa.repeat(value.cast(field.type)[0], rows)
