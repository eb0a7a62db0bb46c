"""Finds the rows whose cells contradict their columns' roles, and writes the messages for them."""

import math
from collections.abc import Iterator

import numpy as np

from terafit.learner.data.block import MAX_MAGNITUDE
from terafit.learner.data.encoding.assembly import any_too_large
from terafit.learner.data.schema.columns import LABELS, Column, Role
from terafit.learner.data.schema.inference.column_types import ambiguous_mark
from terafit.learner.data.source import Source
from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.column_parser import Ragged
from terafit.learner.data.tables.table import Table
from terafit.learner.runtime.arrays import Floats, Indices

RowErrors = Iterator[tuple[int, str]]


class CellValidator:
    """Finds the numeric cells that are unreadable or out of range, and gives an error message for each.

    Learners of dense blocks only compare numbers, so for them it clamps an infinity to `MAX_MAGNITUDE` instead.
    """

    def __init__(self, source: Source) -> None:
        self._dense = source.features.dense

    def in_numbers(
        self, table: Table, columns: dict[int, Column], matrix: Floats, words: dict[float, str]
    ) -> RowErrors:
        """Checks `matrix`, whose first row is the labels. `columns` gives the column of each row of the matrix."""
        if any_too_large(matrix[bool(words) and not np.isinf(matrix[0]).any() :].ravel()):
            wrong, cells = np.abs(matrix) > MAX_MAGNITUDE, table.columns()
            for target in np.flatnonzero(wrong.any(axis=1))[::-1].tolist():
                if (column := columns[target]).role in LABELS:
                    wrong[target] &= ~np.isin(matrix[target], list(words))
                rows = np.flatnonzero(wrong[target])
                yield from self._explain(column, cells[column.name], matrix[target], rows, rows)

    def in_lists(self, table: Table, column: Column, features: Ragged) -> RowErrors:
        if any_too_large(features.values):
            wrong = np.flatnonzero(np.abs(features.values) > MAX_MAGNITUDE)
            rows = np.searchsorted(features.starts[0], wrong, side="right") - 1
            items = arrays.items(table.columns()[column.name])[2]
            yield from self._explain(column, items, features.values, wrong, rows)

    def _explain(
        self, column: Column, array: Array, numbers: Floats, wrong: Indices, rows: Indices
    ) -> RowErrors:
        """Yields the row and the message for each `wrong` item of an array that was parsed as `numbers`."""
        texts = arrays.strings(arrays.as_text(array).take(arrays.from_numpy(wrong)))
        for item, row, text in zip(wrong.tolist(), rows.tolist(), map(str.strip, texts), strict=True):
            if self._dense and column.role == Role.NUMBER and values.is_infinity(text):
                numbers[item] = math.copysign(MAX_MAGNITUDE, float(text))
            elif column.role != Role.DATE and values.has_either_mark(text):
                yield row, ambiguous_mark(column.name, text)
            else:
                yield row, _contradiction(column, text)


def negative_weights(name: str, weights: Floats) -> RowErrors:
    for row in np.flatnonzero(weights < 0).tolist():
        yield row, f"the weight in {name} is negative: {weights[row]:g}"


def _contradiction(column: Column, text: str) -> str:
    name, shown = column.name, repr(text if len(text) <= 40 else text[:39] + "…")
    if column.role == Role.DATE:
        like = column.date_format or "2024-01-31"
        return f"the column {name} holds dates, and {shown} is not one like {like}: fix it, or --drop {name}"
    if text[:1] == text[-1:] == '"' and any(math.isfinite(values.number(text[1:-1], mark)) for mark in ".,"):
        return f"the column {name} holds the quoted number {shown}: if the file quotes its cells, add --quote '\"'"
    if marks := [mark for mark in ".," if math.isfinite(values.number(text, mark))]:
        return (
            f"the column {name} holds {shown}, whose decimal mark is not that of the first rows: "
            f"fix it, or add --decimal {marks[0]} if it is right"
        )
    error = f"the column {name} holds numbers, and {shown} is not a finite number within ±{MAX_MAGNITUDE:g}"
    if column.role == Role.WEIGHT:
        return error
    return f"{error}: fix it, name it in --na, or train a new model with --categorical {name}"
