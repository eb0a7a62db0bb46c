"""A model of the loss's Hessian, cheap to invert, that makes L-BFGS blind to how columns are scaled and placed.

Every column is centred and scaled by its curvature-weighted moments. The most frequent columns, where strong
correlations live, also get their correlation matrix from a sample of rows. With few columns, that is Newton's method.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Rows
from terafit.learner.dataset.store import Chunk
from terafit.learner.losses import Loss, differentiate
from terafit.learner.models.linear.census import Census
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.products import scatter, scores_of
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U64

_FAR_FROM_ZERO = 1e-4
"""A column whose variance is below this share of its mean square loses digits unless it is shifted first."""


class Curvature(NamedTuple):
    """The loss's Hessian in centred coordinates, where the intercept is the score of an average row."""

    means: Floats
    """Shape (1 + slots, outputs), as is `diagonal`. The intercept's is 0."""
    diagonal: Floats
    frequent: Indices
    blocks: Floats
    """Shape (outputs, frequent, frequent)."""


Curvatures = Callable[[Chunk, Rows, slice], Floats]


def measure_curvature(
    examples: Examples, loss: Loss, weights: Floats, census: Census, intercept: bool
) -> Curvature:
    own = examples.union.to_local(weights)

    def curvatures(chunk: Chunk, batch: Rows, place: slice) -> Floats:
        duals = examples.shard.store.state(chunk)[place] if loss.width else None
        return differentiate(loss, batch.labels, batch.weights, scores_of(batch, own), duals).curvatures

    def add_moments(chunk: Chunk, sums: Floats, squares: Floats) -> None:
        for batch, place in examples.batches(chunk):
            factors = curvatures(chunk, batch, place)
            scatter(batch, factors, sums)
            scatter(batch._replace(values=batch.values**2), factors, squares)

    means, squares = map(examples.union.allreduce, examples.sum_over_rows([own.shape] * 2, add_moments))
    masses = squares[0].clip(1e-300)
    means *= intercept / masses
    means[0] = 0
    diagonal = np.maximum(squares - means * means * masses, 1e-12 * squares)
    diagonal[0] = masses

    far = (diagonal[census.frequent] < _FAR_FROM_ZERO * squares[census.frequent]).any(axis=1)
    order = np.argsort(~far, kind="stable")
    frequent, far = census.frequent[order], far[order]
    blocks = _covariances(examples, curvatures, census.every, frequent, means[frequent[far], 0], intercept)
    for output, block in enumerate(blocks):
        sampled = block.diagonal().clip(0) * masses[output]
        noise = 1e-22 * squares[frequent, output]  # Below this, a column's spread is rounding error.
        exact = diagonal[frequent, output] = np.where(
            far, np.maximum(sampled, noise), diagonal[frequent, output]
        )
        rescale = np.sqrt(np.where(sampled > noise, exact, 0) / block.diagonal().clip(1e-300))
        if census.every > 1:  # Rows outside the sample may break a dependence that holds within it.
            rescale *= np.sqrt(1 - 1 / (census.counts[order] + 1))
        block *= np.outer(rescale, rescale)
    return Curvature(means, diagonal, frequent, blocks)


def _covariances(
    examples: Examples, curvatures: Curvatures, every: int, columns: Indices, shifts: Floats, centred: bool
) -> Floats:
    """Of some columns, for each output, from one row in `every`. The first columns are shifted."""
    size = len(columns) + 1
    places = np.full(examples.union.size, -1, np.int32)
    places[columns] = np.arange(1, size)
    places = examples.union.to_local(places)
    sample = examples.every(min(every, len(examples.chunks) // 16))
    nth_row = max(round(every * len(sample.chunks) / max(len(examples.chunks), 1)), 1)

    def add(chunk: Chunk, products: Floats) -> None:
        scratch = np.zeros(size), np.empty(size, np.int64)
        for batch, place in examples.batches(chunk):
            batch = batch._replace(weights=batch.weights * (np.arange(len(batch.labels)) % nth_row == 0))
            _add_products(batch, curvatures(chunk, batch, place), places, shifts, products, *scratch)

    [products] = sample.sum_over_rows([(examples.targets.outputs, size, size)], add)
    for block in examples.union.communicator.allreduce(products):
        block += block.T - np.diag(block.diagonal())
        block /= max(block[0, 0], 1e-300)
        block -= centred * np.outer(block[0], block[0])
    return products[:, 1:, 1:]


@kernel
def _add_products(
    rows: Rows,
    factors: Floats,
    places: NDArray[np.int32],
    shifts: Floats,
    products: Floats,
    dense: Floats,
    used: Indices,
) -> None:
    """Adds each row's frequent columns times themselves, in one triangle or the other.

    Place 0 is the constant 1. The next places are shifted, and so are non-zero in every row.
    """
    always = len(shifts) + 1
    for row in range(len(rows.labels)):
        if not rows.weights[row]:
            continue
        for place in range(always):
            used[place], dense[place] = place, -shifts[place - 1] if place else 1.0
        count = always
        for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
            place = places[rows.slots[i]]
            if place >= always and not dense[place]:
                used[count] = place
                count += 1
            if place > 0:
                dense[place] = dense[place] + rows.values[i] or (1e-300 if place >= always else 0.0)
        for output in range(factors.shape[1]):
            for a in range(count):
                line, scaled = products[output, U64(used[a])], factors[row, output] * dense[U64(used[a])]
                for b in range(a + 1):
                    line[U64(used[b])] += scaled * dense[U64(used[b])]
        for a in range(count):
            dense[U64(used[a])] = 0.0
