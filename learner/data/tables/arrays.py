"""Conversions between Arrow arrays, numpy arrays and text cells.

They work on the buffers, because `pa.array`, `pa.scalar`, `to_numpy` and Python arguments to compute functions
all import pandas where it is installed, which takes longer than a small run.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from terafit.learner.data.block import Tags
from terafit.learner.data.features.hashing import PADDING
from terafit.learner.data.schema.columns import Shape
from terafit.learner.data.tables.cells import Cells
from terafit.learner.data.tables.values import BLANKS, SECONDS_PER_DAY
from terafit.learner.runtime.arrays import Bytes, Floats, Indices, Mask

Array = Any
"""pyarrow ships no type annotations."""
DataType = Any
RecordBatch = Any

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_VIEW_TYPES = {pa.string_view(), pa.binary_view()}
_TEXT_TYPES = {pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), *_VIEW_TYPES}
ARROW_ERRORS = pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError
"""What Arrow raises for a column whose type or values do not suit an operation."""


def is_text(kind: DataType) -> bool:
    return kind in _TEXT_TYPES


def is_date(kind: DataType) -> bool:
    return bool(types.is_date(kind) or types.is_timestamp(kind))


def is_plain_number(kind: DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind))


def is_vector(kind: DataType) -> bool:
    """Returns whether the type is Spark ML's vector: a struct of `values`, with `indices` if it is sparse."""
    names = {field.name.strip() for field in kind} if types.is_struct(kind) else set()
    return {"type", "values"} <= names <= {"type", "size", "indices", "values"}


def is_feature_bag(kind: DataType) -> bool:
    """Returns whether the type is a list of records of `name`, `value` and perhaps `term`, which is read as a map."""
    record = getattr(kind, "value_type", None) if types.is_nested(kind) else None
    if record is None or not types.is_struct(record):
        return False
    return sorted(field.name.strip().lower() for field in record) in (
        ["name", "value"],
        ["name", "term", "value"],
    )


def shape_of(kind: DataType) -> Shape:
    if types.is_map(kind) or is_feature_bag(kind):
        return Shape.MAP
    return Shape.LIST if types.is_nested(kind) else Shape.SCALAR


def may_have_shape(kind: DataType, shape: Shape) -> bool:
    """Returns whether the type suits the shape. Feature bags that are all empty are inferred as lists of nulls."""
    untyped_list = shape_of(kind) == Shape.LIST and types.is_null(getattr(kind, "value_type", kind))
    return shape_of(kind) == shape or (untyped_list and shape == Shape.MAP)


def unreadable(reason: str) -> DataType:
    """Returns a type that stands in for a column that cannot be decoded. `items` refuses it with this reason."""
    return pa.sparse_union([pa.field(reason, pa.null())])


def leaves(
    titles: Sequence[str], arrays: Sequence[Array], raw_uuids: bool = False
) -> Iterator[tuple[str, Array]]:
    """Yields each column with its title, flattening the fields of a struct into columns such as `user.age`."""
    for title, array in zip(titles, arrays, strict=True):
        array = _without_extension(array, raw_uuids)
        if types.is_struct(array.type) and not is_vector(array.type):
            fields = [f"{title.strip()}.{field.name.strip()}" for field in array.type]
            yield from leaves(fields, _fields(array), raw_uuids)
        else:
            yield title, array


def _without_extension(array: Array, raw_uuids: bool = False) -> Array:
    """Returns the storage of an array of an extension type, or for UUIDs their text."""
    if not isinstance(array, pa.ExtensionArray):
        return array
    if raw_uuids or not isinstance(array.type, pa.UuidType):
        return array.storage
    valid = np.packbits(~nulls(array.storage), bitorder="little")
    buffers = valid, *uuid_buffers(_view(array.storage, np.dtype((np.uint8, 16))))
    return pa.Array.from_buffers(pa.string(), len(array), list(map(pa.py_buffer, buffers)))


def uuid_buffers(uuids: Bytes) -> tuple[NDArray[np.int32], Bytes]:
    """Returns the offsets and the text of an Arrow string array that spells these UUIDs, of shape (rows, 16)."""
    digits = np.frombuffer(uuids.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return np.arange(len(text) + 1, dtype=np.int32) * text.shape[1], text.ravel()


def _fields(structs: Array) -> list[Array]:
    """Returns an array for each field, null where the struct is null, except that a union is left as it is.

    Arrow's `flatten` would abort on a union, which cannot be made null.
    """
    return [
        structs.field(index) if types.is_union(field.type) else pc.struct_field(structs, [index])
        for index, field in enumerate(structs.type)
    ]


def _view(array: Array, dtype: Any, extra: int = 0) -> NDArray[Any]:
    if not len(array):
        return np.zeros(extra, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + extra)[array.offset :]


def nulls(array: Array) -> Mask:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count > 0)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return ~bits[array.offset : array.offset + len(array)].view(bool)


def _filled(array: Array, dtype: Any, null: float) -> NDArray[Any]:
    kind = "f" if types.is_floating(array.type) else "u" if types.is_unsigned_integer(array.type) else "i"
    values = _view(array, f"{kind}{array.type.byte_width}").astype(dtype)
    if array.null_count:
        np.putmask(values, nulls(array), null)
    return values


def integers(array: Array, null: int = 0) -> Indices:
    return _filled(array, np.int64, null)


def dictionary_indices(array: Array) -> NDArray[np.int32]:
    """Returns the indices of a dictionary-encoded array, with -1 for null."""
    is_ready = not array.null_count and types.is_int32(array.type.index_type)
    return _view(array, np.int32) if is_ready else _filled(array.indices, np.int32, -1)


def floats(array: Array) -> Floats:
    """Converts to float64. Nulls become NaN, dates days since 1970, and times and durations seconds."""
    kind = array.type
    if types.is_date(kind):
        days = array if types.is_date32(kind) else array.cast(pa.date32(), safe=False)
        return _filled(days, np.float64, np.nan)
    if types.is_temporal(kind):
        seconds: Floats = _filled(array, np.float64, np.nan) / _TICKS_PER_SECOND[kind.unit]
        return seconds / SECONDS_PER_DAY if types.is_timestamp(kind) else seconds
    if types.is_decimal(kind):
        return _decimal_floats(array)
    return _filled(array if is_plain_number(kind) else array.cast(pa.float64()), np.float64, np.nan)


def _decimal_floats(array: Array) -> Floats:
    """Rounds decimals as their text would be rounded. Arrow's own cast is often wrong in the last bit."""
    kind = array.type
    if not (types.is_decimal128(kind) and kind.precision <= 15 and 0 <= kind.scale <= 15):
        return floats(array.cast(pa.string()).cast(pa.float64()))
    # The digits and the power of ten are both exact as floats, so their quotient is correctly rounded.
    values: Floats = _view(array, np.dtype([("low", "i8"), ("high", "i8")]))["low"] / 10.0**kind.scale
    values[nulls(array)] = np.nan
    return values


def from_numpy(values: NDArray[Any]) -> Array:
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(np.ascontiguousarray(values))])


def from_tags(tags: Tags) -> Array:
    buffers = [None, pa.py_buffer(tags.starts), pa.py_buffer(tags.text)]
    return pa.Array.from_buffers(pa.large_string(), len(tags.starts) - 1, buffers)


def from_strings(strings: Sequence[str]) -> Array:
    encoded = [string.encode() for string in strings]
    starts = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return from_tags(Tags(np.frombuffer(b"".join(encoded), np.uint8), starts))


def strings(array: Array) -> list[str]:
    """Converts an array of text to Python strings. Nulls become empty strings."""
    return [(text or b"").decode(errors="replace") for text in array.cast(pa.large_binary()).to_pylist()]


def decoded(array: Array) -> Array:
    """Returns the array without dictionary encoding, and without string views, which few Arrow functions accept."""
    if types.is_dictionary(array.type):
        return decoded(array.dictionary).take(array.indices)
    return as_text(array) if array.type in _VIEW_TYPES else array


def python_values(array: Array) -> list[Any]:
    """Converts to Python values. Dates become text, since Arrow needs pandas to convert nanoseconds."""
    values: list[Any] = (as_text(array) if is_date(array.type) else array).to_pylist()
    return values


def as_text(array: Array) -> Array:
    """Formats the values as a CSV file would hold them: whole floats as integers, and midnights as dates."""
    kind, text = array.type, pa.large_string()
    if types.is_dictionary(kind):
        return as_text(array.dictionary).take(array.indices)
    if types.is_floating(kind):
        values = floats(array)
        whole = (values == np.trunc(values)) & (np.abs(values) < 2**63)
        choice = from_numpy(np.where(np.isnan(values), 2, whole).astype(np.int8))
        as_integers = from_numpy(np.where(whole, values, 0).astype(np.int64)).cast(text)
        return pc.choose(choice, array.cast(text), as_integers, pa.nulls(len(array), text))
    if types.is_timestamp(kind):
        formatted = array.cast(pa.timestamp(kind.unit)).cast(text)
        return pc.replace_substring_regex(formatted, r" 00:00:00(\.0+)?$|\.0+$", "")
    if is_text(kind) or types.is_fixed_size_binary(kind):
        return array.cast(pa.large_binary()).view(text)
    return array.cast(text)


@cache
def _padding(kind: DataType) -> Array:
    return from_strings([" " * PADDING]).cast(kind)


def as_cells(arrays: Sequence[Array]) -> Cells:
    """Copies text arrays of one type and one length into the columns of one `Cells`."""
    kind, rows = arrays[0].type, len(arrays[0])
    joined = pa.concat_arrays([*arrays, _padding(kind)])
    if types.is_string(kind) or types.is_binary(kind):
        edges = _view(joined, np.uint32, 1)
    else:
        joined = joined if types.is_large_string(kind) else joined.cast(pa.large_binary())
        if joined.buffers()[2].size >= 1 << 32:
            raise pa.ArrowInvalid("one batch of rows holds 4 GiB of text or more")
        edges = _view(joined, np.int64, 1).astype(np.uint32)
    text = np.frombuffer(joined.buffers()[2], np.uint8)
    begins, ends = edges[:-2], edges[1:-1]
    if joined.null_count:  # A null may cover bytes.
        ends = np.where(nulls(joined)[:-1], begins, ends)
    return Cells(text, begins.reshape(len(arrays), rows), ends.reshape(len(arrays), rows), rows)


def items(array: Array) -> tuple[Indices, Array | None, Array]:
    """Flattens lists, vectors or maps into each row's start, the items' keys (None for lists) and their values."""
    if types.is_union(array.type):
        first = array.type.field(0)
        raise pa.ArrowInvalid(first.name if types.is_null(first.type) else "a union of several types")
    if types.is_map(array.type):
        entry = pa.struct([array.type.key_field, array.type.item_field])
        starts, pairs = _list_items(array.cast(pa.list_(entry)))
        keys, values = map(_without_extension, pairs.flatten())
        return starts, keys, values
    if is_vector(array.type):
        names = (field.name.strip() for field in array.type)
        return _vector_items(dict(zip(names, array.flatten(), strict=True)))
    if types.is_null(array.type):
        return np.zeros(len(array) + 1, np.int64), None, array[:0]
    starts, flat = _list_items(array)
    return (starts, *_bag_items(flat)) if is_feature_bag(array.type) else (starts, None, flat)


def width(array: Array) -> int:
    """Returns the greatest length of the lists or vectors."""
    starts, keys, _ = items(array)
    lengths = [np.diff(starts)] if keys is None else [integers(keys) + 1]
    for field, sizes in zip(array.type, array.flatten(), strict=True) if is_vector(array.type) else ():
        if field.name.strip() == "size":
            lengths.append(integers(pc.ascii_trim_whitespace(as_text(sizes)).cast(pa.int64())))
    return int(np.concatenate(lengths).max(initial=0))


def item_indices(starts: Indices) -> Indices:
    """Returns each item's index within its row."""
    return np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))


def _list_items(array: Array) -> tuple[Indices, Array]:
    starts = np.concatenate([[0], np.cumsum(integers(pc.list_value_length(array)))])
    return starts, _without_extension(array.flatten())


def _bag_items(records: Array) -> tuple[Array, Array]:
    """Returns the keys and values of a feature bag's records. A key is `name=term`, or `name` if there is no term."""
    fields = dict(zip((field.name.strip().lower() for field in records.type), _fields(records), strict=True))
    empty, equals = from_strings(["", "="])
    names, terms = (
        pc.ascii_trim(pc.coalesce(as_text(fields.get(part, pa.nulls(len(records)))), empty), BLANKS)
        for part in ("name", "term")
    )
    text = bytes(names.buffers()[2] or b"")
    if b"=" in text or b"\\" in text:  # Escaping keeps different pairs apart.
        names = pc.replace_substring_regex(names, r"[=\\]", r"\\\0")
    keys = pc.if_else(pc.equal(terms, empty), names, pc.binary_join_element_wise(names, terms, equals))
    return keys, fields["value"]


def _vector_items(fields: dict[str, Array]) -> tuple[Indices, Array, Array]:
    starts, _, values = items(fields["values"])
    keys, lengths = item_indices(starts), np.diff(starts)
    if "indices" in fields:
        index_starts, _, indices = items(fields["indices"])
        sparse = np.diff(index_starts) > 0
        if not np.array_equal(np.diff(index_starts), lengths * sparse):
            raise pa.ArrowInvalid("a sparse vector has more or fewer indices than values")
        indices = pc.ascii_trim_whitespace(indices) if is_text(indices.type) else indices
        keys[np.repeat(sparse, lengths)] = integers(indices.cast(pa.int64()))
    return starts, from_numpy(keys), values
