"""Compiles an Avro schema to the decoder's instructions and to an Arrow schema."""

import json
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from terafit.learner.data.formats.avro import decoder
from terafit.learner.data.formats.avro.columns import MERGED, UUID, Node, to_arrow
from terafit.learner.data.formats.avro.decoder import ARGUMENT, COLUMN, NULL_BRANCH, TARGET
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import DataType, RecordBatch
from terafit.learner.runtime.arrays import Bytes, Indices, Int64s, Mask

_MAX_INSTRUCTIONS = 1 << 18
"""A named type is compiled wherever it is used, so a short schema can have very many values."""
_PRIMITIVES = {
    "null": (decoder.RECORD, pa.null()),
    "boolean": (decoder.BOOLEAN, pa.bool_()),
    "int": (decoder.LONG, pa.int32()),
    "long": (decoder.LONG, pa.int64()),
    "float": (decoder.FLOAT, pa.float32()),
    "double": (decoder.DOUBLE, pa.float64()),
    "bytes": (decoder.BYTES, pa.binary()),
    "string": (decoder.BYTES, pa.string()),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_LOGICAL_TYPES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{name}"): pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(unit) for name, unit in _UNITS.items()},
}
"""As the specification asks, any other logical type is read as its underlying type."""


class RowFault(Exception):
    """A row cannot be decoded. The arguments are its index in the batch, and the cause."""


class Program:
    """Decodes the rows of one schema. It keeps the top-level fields with the given titles, or else all."""

    def __init__(self, schema: Any, titles: Collection[str] | None) -> None:
        compiler = _Compiler()
        kept = compiler.compile_rows(schema, titles)
        self.schema = pa.schema([(title, node.kind) for title, node in kept])
        self._nodes = [node for _, node in kept]
        self._instructions = np.array(compiler.instructions, np.int64)
        self._levels, self._level_count = np.array(compiler.levels, np.int64), compiler.level_count
        self.width = len(self._instructions)

    def decode(self, data: Bytes, ends: Indices, rows: Indices) -> RecordBatch:
        """Decodes the blocks in `data`, which must be followed by `decoder.PADDING` bytes."""
        capacities = np.zeros(self._level_count, np.int64)
        capacities[0] = rows.sum()
        out, firsts = self._run(data, ends, rows, capacities)
        if out.counts[self._levels].any():
            capacities[1:] = out.counts[1:]  # The first run has only counted the items of arrays and maps.
            out, firsts = self._run(data, ends, rows, capacities)
        begins, stops = firsts[:-1].tolist(), (firsts[1:] - 1).tolist()

        def cells_of(column: int) -> tuple[Int64s, Mask]:
            return out.values[begins[column] : stops[column]], out.valid[begins[column] : stops[column]]

        return pa.RecordBatch.from_arrays(
            [to_arrow(node, data, cells_of) for node in self._nodes], schema=self.schema
        )

    def _run(
        self, data: Bytes, ends: Indices, rows: Indices, capacities: Indices
    ) -> tuple[decoder.Columns, Indices]:
        firsts = np.append(0, np.cumsum(capacities[self._levels] + 1))
        columns = self._instructions[:, COLUMN]
        starts = np.where(columns < 0, -1, firsts[columns])
        cells = np.zeros(firsts[-1], np.int64), np.zeros(firsts[-1], bool)
        out = decoder.Columns(*cells, starts, capacities, np.zeros_like(capacities))
        stack = np.empty(decoder.MAX_DEPTH, np.int64)
        fault, row = decoder.decode_rows(data, ends, rows, self._instructions, out, stack)
        if fault:
            raise RowFault(row, decoder.FAULTS[fault])
        return out, firsts


@lru_cache(64)
def compile_schema(text: bytes, titles: tuple[str, ...] | None = None) -> Program:
    try:
        return Program(json.loads(text), None if titles is None else set(titles))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise pa.ArrowInvalid(f"its schema is not valid: {error}") from error


class _Compiler:
    """Walks a schema. Throughout, `level` is the level of the value's column, or -1 if the value is only skipped."""

    def __init__(self) -> None:
        self.instructions: list[list[int]] = []
        self.levels: list[int] = []
        """The level of each column."""
        self.level_count = 1
        self._named: dict[str, tuple[Any, str]] = {}
        """The definition and the namespace of each named type, by its full name."""
        self._open: set[str] = set()
        """The records that are being compiled. A reference to one of them is recursion."""
        self._calls: list[tuple[int, str]] = []

    def compile_rows(self, schema: Any, titles: Collection[str] | None) -> list[tuple[str, Node]]:
        """Returns the kept columns. A schema that is not a record is the one column `value`."""
        fields, namespace = [{"name": "value", "type": schema}], ""
        if isinstance(schema, dict) and schema["type"] == "record":
            name, namespace = self._define(schema, "")
            fields, self._open = schema["fields"], {name}
        kept = []
        for field in fields:
            wanted = titles is None or field["name"] in titles
            node = self._value(field["type"], namespace, 0 if wanted else -1)
            kept += [(field["name"], node)] * wanted
        self._emit(decoder.RETURN)
        entries: dict[str, int] = {}
        # A recursive type gets a subroutine that skips it, and that may add calls.
        for call, name in self._calls:
            if name not in entries:
                entries[name], self._open = len(self.instructions), set()
                self._value(*self._named[name], -1)
                self._emit(decoder.RETURN)
            self.instructions[call][ARGUMENT] = entries[name]
        return kept

    def _emit(self, operation: int, argument: int = 0, column: int = -1, target: int = 0) -> int:
        if len(self.instructions) >= _MAX_INSTRUCTIONS:
            raise ValueError(f"it has more than the limit of {_MAX_INSTRUCTIONS:,} values")
        self.instructions.append([operation, argument, -1, target, column])
        return len(self.instructions) - 1

    def _cell(self, operation: int, level: int, argument: int = 0) -> int:
        """Emits an instruction with a new column, and returns the column."""
        self.levels += [level] * (level >= 0)
        column = len(self.levels) - 1 if level >= 0 else -1
        self._emit(operation, argument, column)
        return column

    def _patch_jump(self, jump: int) -> None:
        """Points the jump at this index to the next instruction that will be emitted."""
        self.instructions[jump][TARGET] = len(self.instructions)

    def _define(self, schema: dict[str, Any], namespace: str) -> tuple[str, str]:
        """Registers a named type, and returns its full name and its namespace."""
        name = _full_name(schema["name"], schema.get("namespace", namespace))
        self._named[name] = schema, namespace
        return name, name.rpartition(".")[0]

    def _value(self, schema: Any, namespace: str, level: int) -> Node:
        if isinstance(schema, list):
            return self._union(schema, namespace, level)
        schema = schema if isinstance(schema, dict) else {"type": schema}
        match kind := schema["type"]:
            case list() | dict():
                return self._value(kind, namespace, level)
            case "record" | "error":
                return self._record(schema, namespace, level)
            case "array" | "map":
                return self._list(schema, namespace, level)
            case "enum":
                self._define(schema, namespace)
                symbols = arrays.from_strings(schema["symbols"]).cast(pa.string())
                column = self._cell(decoder.ENUM, level, len(symbols))
                return Node(pa.dictionary(pa.int32(), pa.string()), column, detail=symbols)
            case "fixed":
                self._define(schema, namespace)
                if (size := int(schema["size"])) < 0:
                    raise ValueError("a size is negative")
                column = self._cell(decoder.FIXED, level, size)
                if size == 16 and schema.get("logicalType") == "uuid":
                    return Node(pa.string(), column, detail=UUID)
                return Node(_decimal(schema) or pa.binary(size), column)
            case _ if kind in _PRIMITIVES:
                operation, plain = _PRIMITIVES[kind]
                logical = (
                    _decimal(schema)
                    if kind == "bytes"
                    else _LOGICAL_TYPES.get((kind, schema.get("logicalType")))
                )
                return Node(logical or plain, self._cell(operation, level))
        name = _full_name(kind, namespace)
        return self._value(*self._named[name if name in self._named else kind], level)

    def _record(self, schema: dict[str, Any], namespace: str, level: int) -> Node:
        name, namespace = self._define(schema, namespace)
        if name in self._open:
            self._calls.append((len(self.instructions), name))
            return Node(arrays.unreadable(f"the recursive Avro type {name}"), self._cell(decoder.CALL, level))
        column = self._cell(decoder.RECORD, level)
        self._open.add(name)
        children = tuple(self._value(field["type"], namespace, level) for field in schema["fields"])
        self._open.remove(name)
        return _struct([field["name"] for field in schema["fields"]], column, children)

    def _list(self, schema: dict[str, Any], namespace: str, level: int) -> Node:
        column = self._cell(decoder.OPEN_LIST, level)
        loop = self._emit(decoder.NEXT_ITEM, self.level_count, column)
        inner = self.level_count if level >= 0 else -1
        self.level_count += 1
        parts = ["string", schema["values"]] if schema["type"] == "map" else [schema["items"]]
        children = tuple(self._value(part, namespace, inner) for part in parts)
        self._emit(decoder.JUMP, target=loop)
        self._patch_jump(loop)
        kinds = [child.kind for child in children]
        return Node(pa.map_(*kinds) if schema["type"] == "map" else pa.list_(*kinds), column, children)

    def _union(self, branches: list[Any], namespace: str, level: int) -> Node:
        """Compiles a union. Several members merge into one column, or form a struct if any of them is nested."""
        if any(isinstance(branch, list) for branch in branches):
            raise ValueError("a union holds a union")
        nulls = [branch in ("null", {"type": "null"}) for branch in branches]
        if sorted(nulls) == [False, True]:
            first, node = len(self.instructions), self._value(branches[nulls.index(False)], namespace, level)
            self.instructions[first][NULL_BRANCH] = nulls.index(True)
            self._patch_jump(first)
            return node
        column = self._cell(decoder.RECORD, level)
        self._emit(decoder.UNION, len(branches))
        members, exits = [], []
        for branch, jump in zip(branches, [self._emit(decoder.JUMP) for _ in branches], strict=True):
            self._patch_jump(jump)
            members.append(self._value(branch, namespace, level))
            exits.append(self._emit(decoder.JUMP))
        for jump in exits:
            self._patch_jump(jump)
        children = tuple(member for member in members if not types.is_null(member.kind))
        kinds = [child.kind for child in children]
        if len(children) < 2:
            return children[0] if children else Node(pa.null(), column)
        if any(map(types.is_nested, kinds)):
            return _struct(
                [f"member{index}" for index in range(len(children))], column, children
            )  # As in Spark.
        numbers = pa.int64() if all(map(types.is_integer, kinds)) else pa.float64()
        return Node(
            numbers if all(map(arrays.is_plain_number, kinds)) else pa.large_string(),
            column,
            children,
            MERGED,
        )


def _struct(names: list[str], column: int, children: tuple[Node, ...]) -> Node:
    return Node(pa.struct(zip(names, (child.kind for child in children), strict=True)), column, children)


def _full_name(name: str, namespace: str | None) -> str:
    return name if "." in name or not namespace else f"{namespace}.{name}"


def _decimal(schema: dict[str, Any]) -> DataType | None:
    if schema.get("logicalType") != "decimal":
        return None
    precision, scale = int(schema["precision"]), int(schema.get("scale", 0))
    if precision > 76:
        return arrays.unreadable("decimals of more than 76 digits")
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
