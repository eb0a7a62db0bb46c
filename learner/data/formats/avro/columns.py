"""Turns the cells that the decoder has filled into Arrow arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from terafit.learner.data.formats.avro.decoder import LENGTH_BITS, PADDING, gather_bytes, gather_decimals
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array, DataType
from terafit.learner.runtime.arrays import Bytes, Int64s, Mask

UUID = "uuid"
MERGED = "merged"


class Node(NamedTuple):
    """A node of an Avro schema's tree: its Arrow type, the decoder's column that holds it, and its children."""

    kind: DataType
    column: int
    children: tuple["Node", ...] = ()
    detail: Any = None
    """The symbols of an enum, `UUID` for 16 bytes that become text, or `MERGED` for a union of single values."""


def to_arrow(node: Node, data: Bytes, cells_of: Callable[[int], tuple[Int64s, Mask]]) -> Array:
    """Returns a node's array. `cells_of` returns a column's values and validity, and strings point into `data`."""
    kind, (cells, valid) = node.kind, cells_of(node.column)
    if types.is_null(kind) or types.is_union(kind):
        return pa.nulls(len(cells), kind)
    children = [to_arrow(child, data, cells_of) for child in node.children]
    if node.detail is MERGED:
        as_kind = arrays.as_text if arrays.is_text(kind) else lambda member: member.cast(kind, safe=False)
        return pc.coalesce(*map(as_kind, children))
    bitmap = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))

    def array(kind: DataType, *buffers: Any) -> Array:
        return pa.Array.from_buffers(
            kind, len(cells), [bitmap, *map(pa.py_buffer, buffers)], children=children or None
        )

    if types.is_boolean(kind):
        return array(kind, np.packbits(cells, bitorder="little"))
    if types.is_primitive(kind):
        return array(kind, cells if kind.byte_width == 8 else cells.astype(np.int32))
    if types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(
            array(pa.int32(), cells.astype(np.int32)), node.detail, safe=False
        )
    if types.is_struct(kind):
        return array(kind)
    if types.is_nested(kind):
        if types.is_map(kind):
            children = [pa.StructArray.from_arrays(children, fields=[kind.key_field, kind.item_field])]
        return array(kind, np.append(0, cells.cumsum()).astype(np.int32))
    if types.is_decimal(kind):
        digits = np.empty((len(cells), kind.byte_width), np.uint8)
        if not gather_decimals(data, cells, digits):
            raise pa.ArrowInvalid("a decimal has more digits than its precision")
        return array(kind, digits)
    if types.is_fixed_size_binary(kind):
        return array(kind, _fixed(data, cells, kind.byte_width))
    if node.detail is UUID:
        return array(kind, *arrays.uuid_buffers(_fixed(data, cells, 16)))
    size = int(cells.view(np.uint64).sum()) % (1 << LENGTH_BITS)
    offsets, text = np.empty(len(cells) + 1, np.int32), np.empty(size + PADDING, np.uint8)
    is_ascii = gather_bytes(data, cells, offsets, text)
    strings = array(kind, offsets, text)
    if not is_ascii:
        strings.validate(full=True)
    return strings


def _fixed(data: Bytes, cells: Int64s, size: int) -> Bytes:
    return data.take((cells >> LENGTH_BITS)[:, None] + np.arange(size), mode="clip")
