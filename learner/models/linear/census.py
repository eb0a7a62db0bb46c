"""What a sample of rows says of the columns, and so how much of the Hessian can be afforded."""

from dataclasses import dataclass

import numpy as np

from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.products import scatter
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.collectives import allreduce_scalars

_MOST_FREQUENT = 1024
_ALWAYS_AFFORDED = 128
_ROWS_PER_COLUMN = 30
_ENOUGH_ROWS = 50_000
_FREE_WORK = 6e7
"""Multiplications that take too little time to be worth saving."""


@dataclass(frozen=True)
class Census:
    rows: float
    features: float
    frequent: Indices
    """The columns whose correlations are measured, as rows of the shared table."""
    counts: Floats
    """How often each of them occurs among the rows used for that."""
    every: int
    """Correlations use one row in this many."""
    complete: bool
    """Whether every column is among the frequent."""
    least_square: float
    median_square: float
    """Over the columns, of the mean square of their non-zero values."""
    work: float
    """Of measuring the curvature, in passes."""


def take_census(examples: Examples) -> Census:
    communicator, outputs = examples.union.communicator, examples.targets.outputs
    chunks = examples.chunks
    rows, features = allreduce_scalars(
        communicator, sum(r.rows for r in chunks), sum(r.features for r in chunks)
    )

    def add(chunk: Chunk, counts: Floats, squares: Floats) -> None:
        for batch, _ in examples.batches(chunk):
            ones = np.ones((len(batch.labels), 1))
            scatter(batch._replace(values=np.ones_like(batch.values)), ones, counts)
            scatter(batch._replace(values=batch.values**2), ones, squares)

    tables = examples.sample().sum_over_rows([(examples.table_shape[0], 1)] * 2, add)
    counts, squares = (examples.union.allreduce(table)[:, 0] for table in tables)
    seen = np.flatnonzero(counts[1:]) + 1
    mean_squares = squares[seen] / counts[seen] if len(seen) else np.ones(1)
    # Each output has a matrix to factorise. That is worth more time where it covers every column.
    factoring = min(max(100 * features * outputs, 2 * _FREE_WORK), _MOST_FREQUENT**3)
    most = len(seen) if len(seen) ** 3 * outputs <= _MOST_FREQUENT**3 else _MOST_FREQUENT
    while most < len(seen) and most**3 * outputs > factoring:
        most = most * 7 // 8
    frequent = seen[np.argsort(-counts[seen], kind="stable")[:most]]
    shares = counts[frequent] / counts[0]

    # Correlations may cost about two passes. Keep the columns for which that buys enough rows.
    budget = max(4 * features, _FREE_WORK * communicator.size) / np.sqrt(outputs)
    row_costs = np.cumsum([0, *shares]) ** 2 / 2 + features / rows + 1
    needed = np.maximum(_ROWS_PER_COLUMN * np.arange(len(row_costs)), [1, *(10 / shares)]).clip(max=rows)
    kept = max(int(np.count_nonzero(row_costs * needed <= budget)) - 1, 0)
    kept = len(frequent) if len(frequent) <= _ALWAYS_AFFORDED else kept
    every = max(int(rows / max(min(budget / row_costs[kept], _ENOUGH_ROWS), needed[kept])), 1)
    products = row_costs[kept] * rows / every / communicator.size
    work = 2 + (products + kept**3 / 24) / (2 * features / communicator.size + 2e5)
    return Census(
        *(rows, features, frequent[:kept], shares[:kept] * rows / every, every, kept == len(counts) - 1),
        *(float(mean_squares.min()), float(np.sort(mean_squares)[len(mean_squares) // 2]), float(work)),
    )
