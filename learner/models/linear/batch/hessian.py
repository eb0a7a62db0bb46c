"""An approximation of the loss's Hessian that is cheap to invert, and makes L-BFGS invariant to columns' units.

Every column is centred and scaled by its Hessian-weighted moments. The most frequent columns, where strong
correlations occur, also get their correlation matrix from a sample of rows. With few columns, that is Newton's method.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.store import Chunk
from terafit.learner.losses.base import Loss
from terafit.learner.losses.kernels import differentiate
from terafit.learner.models.linear.batch.hessian_plan import HessianPlan
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.products import scatter, score_rows
from terafit.learner.runtime.arrays import Floats, Indices, Int32s
from terafit.learner.runtime.compiled import U64, kernel

_MIN_UNSHIFTED_VARIANCE = 1e-4
"""A column whose variance is below this share of its mean square loses digits unless it is shifted first."""

_RowHessians = Callable[[Chunk, Rows, slice], Floats]


class HessianApproximation(NamedTuple):
    """The loss's Hessian in centred coordinates, where the intercept is the score of an average row."""

    means: Floats
    """Each column's Hessian-weighted mean, shape (1 + slots, outputs). The intercept's is 0."""
    diagonal: Floats
    """The Hessian's diagonal, shape (1 + slots, outputs)."""
    frequent: Indices
    blocks: Floats
    """The dense Hessian of the `frequent` columns, shape (outputs, frequent, frequent)."""


def approximate_hessian(
    dataset: Dataset, loss: Loss, weights: Floats, plan: HessianPlan, intercept: bool
) -> HessianApproximation:
    """Approximates the Hessian at these weights, over all ranks, in one pass and a sample."""
    local = dataset.union.to_local(weights)

    def row_hessians(chunk: Chunk, rows: Rows, span: slice) -> Floats:
        duals = dataset.shard.store.state(chunk)[span] if loss.width else None
        return differentiate(loss, rows.labels, rows.weights, score_rows(rows, local), duals).hessians

    def add_moments(chunk: Chunk, sums: Floats, squares: Floats) -> None:
        for rows, span in dataset.batches(chunk):
            hessians = row_hessians(chunk, rows, span)
            scatter(rows, hessians, sums)
            scatter(rows._replace(values=rows.values**2), hessians, squares)

    means, squares = map(dataset.union.allreduce, dataset.accumulate([local.shape] * 2, add_moments))
    totals = squares[0].clip(1e-300)
    means *= intercept / totals
    means[0] = 0
    diagonal = np.maximum(squares - means * means * totals, 1e-12 * squares)
    diagonal[0] = totals

    shifted = (diagonal[plan.frequent] < _MIN_UNSHIFTED_VARIANCE * squares[plan.frequent]).any(axis=1)
    order = np.argsort(~shifted, kind="stable")
    frequent, shifted = plan.frequent[order], shifted[order]
    shifts = means[frequent[shifted], 0]
    blocks = _covariances(dataset, row_hessians, plan.row_step, frequent, shifts, intercept)
    for output, block in enumerate(blocks):
        sampled = block.diagonal().clip(0) * totals[output]
        noise = 1e-22 * squares[frequent, output]  # Below this, a column's variance is rounding error.
        exact = np.where(shifted, np.maximum(sampled, noise), diagonal[frequent, output])
        diagonal[frequent, output] = exact
        rescale = np.sqrt(np.where(sampled > noise, exact, 0) / block.diagonal().clip(1e-300))
        if plan.row_step > 1:  # Rows outside the sample may break a collinearity that holds within it.
            rescale *= np.sqrt(1 - 1 / (plan.counts[order] + 1))
        block *= np.outer(rescale, rescale)
    return HessianApproximation(means, diagonal, frequent, blocks)


def _covariances(
    dataset: Dataset, hessians: _RowHessians, step: int, columns: Indices, shifts: Floats, centred: bool
) -> Floats:
    """Returns the columns' Hessian-weighted covariances, shape (outputs, columns, columns), from one row in `step`.

    `shifts` are subtracted from the first columns beforehand. Unless `centred`, the result is raw second moments.
    """
    size, positions = len(columns) + 1, dataset.positions_in(np.append(0, columns))
    sample = dataset.every_nth_chunk(min(step, len(dataset.chunks) // 16))  # Keeps at least 16 chunks.
    nth_row = max(round(step * len(sample.chunks) / max(len(dataset.chunks), 1)), 1)

    def add(chunk: Chunk, products: Floats) -> None:
        scratch = np.zeros(size), np.empty(size, np.int64)
        for rows, span in dataset.batches(chunk):
            rows = rows._replace(weights=rows.weights * (np.arange(len(rows.labels)) % nth_row == 0))
            _add_products(rows, hessians(chunk, rows, span), positions, shifts, products, *scratch)

    [products] = sample.accumulate([(dataset.targets.outputs, size, size)], add)
    for block in dataset.communicator.allreduce(products):
        block += block.T - np.diag(block.diagonal())
        block /= max(block[0, 0], 1e-300)
        block -= centred * np.outer(block[0], block[0])
    return products[:, 1:, 1:]


@kernel
def _add_products(
    rows: Rows, factors: Floats, positions: Int32s, shifts: Floats, out: Floats, dense: Floats, used: Indices
) -> None:
    """Adds the outer product of each row's frequent columns, times its factor, to `out`.

    Each pair of columns goes to only one of the two triangles, so the caller must add the transpose. Position 0 is
    the constant 1. The next positions have `shifts` subtracted, and so are non-zero in every row.
    """
    always = len(shifts) + 1
    for row in range(len(rows.labels)):
        if not rows.weights[row]:
            continue
        for j in range(always):
            used[j], dense[j] = j, -shifts[j - 1] if j else 1.0
        count = always
        for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
            j = positions[rows.slots[i]]
            if j >= always and not dense[j]:
                used[count] = j
                count += 1
            if j > 0:
                dense[j] = dense[j] + rows.values[i] or (1e-300 if j >= always else 0.0)
        for output in range(factors.shape[1]):
            for a in range(count):
                line, scaled = out[output, U64(used[a])], factors[row, output] * dense[U64(used[a])]
                for b in range(a + 1):
                    line[U64(used[b])] += scaled * dense[U64(used[b])]
        for a in range(count):
            dense[U64(used[a])] = 0.0
