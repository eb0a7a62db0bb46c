"""Evaluates `--where` on the rows of a table, in the workers."""

from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from terafit.learner.data.filters import predicates, statistics
from terafit.learner.data.filters.parser import parse
from terafit.learner.data.filters.predicates import MAYBE, NO, YES, Comparison, Kind, TruthValues
from terafit.learner.data.schema.columns import Role
from terafit.learner.data.source import ROW_FILTER, Source
from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.column_parser import ColumnParser
from terafit.learner.data.tables.table import Table
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Mask

_TEXT_ORDERINGS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}


class RowFilter:
    """Applies `--where` to rows and Parquet row groups, where partition keys alone could not decide it."""

    def __init__(self, source: Source) -> None:
        self._predicate = parse(source.layout[ROW_FILTER])
        self.names = predicates.names_in(self._predicate)
        self._decimal = source.schema.decimal

    def may_match(self, keys: dict[str, str], titles: dict[str, str] | None, row_group: Any) -> bool:
        return statistics.may_match(self._predicate, keys, titles, row_group)

    def select(self, table: Table) -> tuple[Mask, dict[int, str]]:
        """Returns a mask of the rows that may match, and a message for each of those that cannot be evaluated."""
        keys, column = table.keys, cache(partial(self._column, table))

        @cache
        def evaluator(part: Comparison) -> TruthValues:
            try:
                return self._compare(part, column(part.name))
            except arrays.ARROW_ERRORS as error:
                raise DataError(
                    f"{table.origin}: --where cannot compare {part.name}, which holds "
                    f"{column(part.name).type}, with {'a ' * (part.kind != Kind.TEXT)}{part.kind}"
                ) from error

        truths = predicates.evaluate(self._predicate, keys, lambda _: MAYBE)
        if truths == MAYBE and len(table):
            truths = predicates.evaluate(self._predicate, keys, evaluator)
        truths = np.broadcast_to(truths, len(table))
        errors: dict[int, str] = {}
        for part in self._predicate.comparisons() if (truths == MAYBE).any() else ():
            if part.name not in keys:
                rows = np.flatnonzero((truths == MAYBE) & (evaluator(part) == MAYBE))
                texts = arrays.strings(arrays.as_text(column(part.name)).take(arrays.from_numpy(rows)))
                causes = (f"in --where, {part.type_error(text)}" for text in texts)
                errors.update(zip(rows.tolist(), causes, strict=True))
        return truths != NO, errors

    def _column(self, table: Table, name: str) -> Array:
        found = table.column(name)
        return pa.nulls(len(table)) if found is None else arrays.decoded(found)

    def _compare(self, part: Comparison, array: Array) -> TruthValues:
        if part.kind == Kind.TEXT:
            return _compare_texts(part, array)
        if types.is_decimal(array.type):  # Arrow's own cast may miss the nearest float.
            return part.of_numbers(ColumnParser(".").scalars(arrays.as_text(array), Role.NUMBER, 0))
        role = Role.NUMBER if part.kind == Kind.NUMBER else Role.DATE
        numbers = ColumnParser(self._decimal).scalars(array, role, 0)
        return part.of_numbers(numbers.astype(np.float32) if types.is_float32(array.type) else numbers)


def _compare_texts(part: Comparison, array: Array) -> TruthValues:
    texts = pc.ascii_trim(arrays.as_text(array), values.BLANKS)
    filled = arrays.integers(pc.binary_length(texts)) > 0
    if not part.literals:
        return (filled == (part.op == "is not null")) * np.int8(YES)
    literals = arrays.from_strings(part.literals)
    if part.op in _TEXT_ORDERINGS:
        holds = pc.call_function(_TEXT_ORDERINGS[part.op], [texts, literals[0]])
    else:
        holds = pc.is_in(texts, literals) if part.op == "in" else pc.invert(pc.is_in(texts, literals))
    return (filled & (arrays.integers(holds.cast(pa.int8())) > 0)) * np.int8(YES)
