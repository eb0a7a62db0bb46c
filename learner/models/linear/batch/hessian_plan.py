"""Decides, from a sample of rows, for which columns the preconditioner can afford a dense block of the Hessian."""

from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.products import scatter
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.communicator import allreduce_scalars

_MIN_BLOCK, _MAX_BLOCK = 128, 1024
"""Up to `_MIN_BLOCK` columns always get a dense block. Its factorisation takes cubic time, hence `_MAX_BLOCK`."""
_ROWS_PER_COLUMN, _ENOUGH_ROWS = 30, 50_000
"""The dense block's sample needs `_ROWS_PER_COLUMN` rows a column. Past `_ENOUGH_ROWS`, only rare columns gain."""
_NEGLIGIBLE_WORK = 6e7
"""So many multiplications take too little time to be worth saving."""


class HessianPlan(NamedTuple):
    """The size of the data on all ranks, and how the Hessian is to be sampled."""

    rows: float
    features: float
    """The number of non-zero values."""
    frequent: Indices
    """The columns of the dense block, as indices in the union of all ranks' slots."""
    counts: Floats
    """How often each frequent column is expected among the sampled rows."""
    row_step: int
    """The dense block is estimated from one row in this many."""
    complete: bool
    """Whether the dense block covers every column."""
    square_range: tuple[float, float]
    """The minimum and the median, over the columns, of the mean square of their non-zero values."""
    cost: float
    """The time that one approximation of the Hessian takes, in passes."""


def plan_hessian(dataset: Dataset) -> HessianPlan:
    """A collective that chooses the columns of the Hessian's dense block, and how many rows to sample for it."""
    ranks, outputs = dataset.communicator.size, dataset.targets.outputs
    rows, features = allreduce_scalars(dataset.communicator, dataset.local_rows, dataset.local_features)

    def add(chunk: Chunk, counts: Floats, squares: Floats) -> None:
        for batch, _ in dataset.batches(chunk):
            ones = np.ones((len(batch.labels), 1))
            scatter(batch._replace(values=np.ones_like(batch.values)), ones, counts)
            scatter(batch._replace(values=batch.values**2), ones, squares)

    tables = dataset.sample().accumulate([(dataset.local_size, 1)] * 2, add)
    counts, squares = (dataset.union.allreduce(table)[:, 0] for table in tables)
    seen = np.flatnonzero(counts[1:]) + 1
    mean_squares = np.sort(squares[seen] / counts[seen]) if len(seen) else np.ones(1)
    square_range = float(mean_squares[0]), float(mean_squares[len(mean_squares) // 2])

    # Each output has a matrix to factorise. That is worth more time where it covers every column.
    factoring_budget = min(max(100 * features * outputs, 2 * _NEGLIGIBLE_WORK), _MAX_BLOCK**3)
    size = len(seen) if len(seen) ** 3 * outputs <= _MAX_BLOCK**3 else _MAX_BLOCK
    while size < len(seen) and size**3 * outputs > factoring_budget:
        size = size * 7 // 8
    frequent = seen[np.argsort(-counts[seen], kind="stable")[:size]]
    densities = counts[frequent] / counts[0]

    # The block may cost about two passes. Keep the columns for which that buys enough rows.
    budget = max(4 * features, _NEGLIGIBLE_WORK * ranks) / np.sqrt(outputs)
    row_costs = np.cumsum([0, *densities]) ** 2 / 2 + features / rows + 1
    needed = np.maximum(_ROWS_PER_COLUMN * np.arange(len(row_costs)), [1, *(10 / densities)]).clip(max=rows)
    kept = max(int(np.count_nonzero(row_costs * needed <= budget)) - 1, 0)
    kept = len(frequent) if len(frequent) <= _MIN_BLOCK else kept
    step = max(int(rows / max(min(budget / row_costs[kept], _ENOUGH_ROWS), needed[kept])), 1)
    products = row_costs[kept] * rows / step / ranks
    cost = float(2 + (products + kept**3 / 24) / (2 * features / ranks + 2e5))
    expected, complete = densities[:kept] * rows / step, kept == len(counts) - 1
    return HessianPlan(rows, features, frequent[:kept], expected, step, complete, square_range, cost)
