"""The imputation values that come from the sample: origins of sparse columns, and means of dense vectors."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from terafit.learner.data.schema.columns import Column, Role
from terafit.learner.data.schema.inference.sample import ColumnSample, Sample
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.column_parser import ColumnParser

_MIN_SPARSE_COLUMNS = 32
"""With fewer mostly empty columns, imputing the exact mean adds too few features to be worth avoiding."""
MAX_IMPUTED_POSITIONS = 1 << 14
"""The longest vector that is imputed, since its means are stored in the model's JSON header."""


def with_origins(columns: list[Column], sample: Sample, decimal: str) -> list[Column]:
    """Centres the mostly empty numeric columns, if there are many, to keep the rows sparse. See `Column.origin`.

    Imputing the mean and adding an indicator makes two features of an empty cell. Subtracting the mean and marking
    the filled cells spans the same linear models, and makes none.
    """
    sparse = {c.name for c in columns if c.is_number and c.role == Role.NUMBER and c.gaps}
    sparse = {name for name in sparse if sample.columns[name].filled_share(sample.rows) < 0.5}
    if len(sparse) < _MIN_SPARSE_COLUMNS:
        return columns
    return [
        replace(c, fill=0.0, origin=_mean(sample.columns[c.name], decimal)) if c.name in sparse else c
        for c in columns
    ]


def _mean(sampled: ColumnSample, decimal: str) -> float:
    parts = (ColumnParser(decimal).scalars(arrays.as_text(part), Role.NUMBER, 0) for part in sampled.parts)
    numbers = np.concatenate([np.empty(0), *parts])
    return float(numbers[np.isfinite(numbers)].mean()) if np.isfinite(numbers).any() else 0.0


def with_means(column: Column, sampled: ColumnSample, decimal: str) -> Column:
    """Sets `Column.means` for a dense vector. A sparse vector gets none, since its absent positions are zeros."""
    if not 0 < column.width <= MAX_IMPUTED_POSITIONS:
        return column
    counts, sums, rows = np.zeros(column.width), np.zeros(column.width), 0
    lowest, highest = np.full(column.width, np.inf), np.full(column.width, -np.inf)
    for part in sampled.lists:
        starts, keys, items = arrays.items(part)
        positions = arrays.item_indices(starts) if keys is None else arrays.integers(keys)
        try:
            numbers = ColumnParser(decimal).scalars(items, Role.NUMBER, 0)
        except pa.ArrowException:  # The encoder refuses such a column, by its name.
            return column
        known = np.isfinite(numbers) & (positions >= 0)
        counts += np.bincount(positions[known], minlength=column.width)
        sums += np.bincount(positions[known], numbers[known], column.width)
        np.minimum.at(lowest, positions[known], numbers[known])
        np.maximum.at(highest, positions[known], numbers[known])
        rows += len(part) - part.null_count
    if not rows or counts.sum() < rows * column.width / 2:
        return column
    means = np.where(lowest == highest, lowest, sums / counts.clip(1))  # A constant stays exactly so.
    return replace(column, means=tuple(means.tolist()))
