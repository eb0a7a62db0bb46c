"""Stochastic dual coordinate ascent for logistic and multinomial loss, on rows that one worker holds in memory.

After Shalev-Shwartz and Zhang, "Accelerated Proximal Stochastic Dual Coordinate Ascent" (2016). Each row's dual is a
distribution over the classes, and l2·w = Σ row weight·(label - dual)·row. A step makes one row's dual optimal. It
touches only that row's weights, where a step of L-BFGS reads all weights once for each pair in its history.

The intercept has no penalty. It is the multiplier of the constraint that the duals sum to the labels, and is found
by the method of multipliers. Logistic loss is multinomial loss for two classes under twice the penalty, and its
weights are the difference of theirs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.sparse import concatenate_rows
from terafit.learner.losses.kernels import softmax, softmax_dual_step
from terafit.learner.models.linear.batch.hessian import HessianApproximation
from terafit.learner.models.linear.batch.objective import penalty
from terafit.learner.models.linear.batch.solver import Iterate, PathLimits, Problem
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.compiled import F32, U64, kernel
from terafit.learner.runtime.intrinsics import prefetch
from terafit.learner.runtime.simd import LANES, load, multiply_add, padded, splat, store

_INTERCEPT_SHARE = 0.02
"""The intercept moves as a feature would that made up this share of an average row's squared norm."""
_MIN_PENALTY = 2.5e-3
"""The path's weakest penalty, per unit of a row's squared norm. Below it passes multiply, and accuracy
gains nothing.
"""
_PREFETCH_DISTANCE = 12
"""How many entries ahead weights are prefetched. Rows come in random order, so it stays within the row."""
_STEP_COST = 30
"""Solving for a row's dual takes about as long as visiting this many of its features."""
_MAX_REPEATS = 200
"""The most visits to a hard row between passes. Without a limit, a handful of rows would get half a pass's work."""


class _DualState(NamedTuple):
    """Each row's dual, shape (rows, classes); its entropy; the row's squared norm; and its last term of the gap."""

    probabilities: Floats
    entropies: Floats
    norms: Floats
    gaps: Floats


class SoftmaxDualSolver:
    """SDCA on a copy of the rows. Each call of `gaps` goes on from the duals that the last one left."""

    hessian: HessianApproximation | None = None

    def __init__(self, dataset: Dataset, problem: Problem, weights: Floats) -> None:
        """Takes only the intercepts from `weights`, since duals derived from the rest would be no better a start."""
        rows = concatenate_rows(list(dataset.all_batches()))
        self._binary = weights.shape[1] == 1
        if self._binary:
            rows, intercepts = rows._replace(labels=(rows.labels + 1) / 2), weights[0] * [-0.5, 0.5]
        else:  # An offset that all classes share has no effect.
            rows, intercepts = rows._replace(offsets=np.zeros(len(rows.labels))), weights[0].copy()
        self._rows = rows
        self._weighted, self._min_objective = np.flatnonzero(rows.weights), problem.min_objective
        self._random = np.random.default_rng(dataset.targets.settings.seed)
        slots, classes = len(weights), len(intercepts)
        self._duals = _DualState(np.zeros((len(rows.labels), classes)), *np.zeros((3, len(rows.labels))))
        self._duals.probabilities[self._weighted, rows.labels[self._weighted].astype(int)] = 1
        _measure_norms(rows, np.zeros(slots), self._duals.norms)
        typical = self._duals.norms[self._weighted].sum() / max(len(self._weighted), 1)
        self._intercept_square = _INTERCEPT_SHARE * (typical or 1.0) * problem.intercept
        # Few passes rank the penalties as well as many do, since the duals of one suit the next.
        self.path_limits = PathLimits(first=8.0, weakest=typical * _MIN_PENALTY, passes_each=5)
        self._table = np.zeros((slots, padded(classes)), F32)
        self._intercepts, self._imbalance = intercepts, np.zeros(classes)
        self._l2, self.passes = 0.0, 0

    @property
    def weights(self) -> Floats:
        weights = self._table[:, : len(self._intercepts)].astype(np.float64)
        weights[0] = self._intercepts
        return np.diff(weights) if self._binary else weights

    def gaps(self, l2: float) -> Iterator[float]:
        """Makes passes, and yields for each an estimate of the relative gap, from each row's term before its step."""
        l2 *= 1 + self._binary
        if self._l2:
            self._table *= F32(self._l2 / l2)
        self._l2 = l2
        while True:
            self._intercepts += self._intercept_square / l2 * self._imbalance
            loss, gap = self._sweep_rows(self._random.permutation(self._weighted), learn=True)
            yield gap / max(loss, self._min_objective)
            self._revisit()

    def _revisit(self) -> None:
        """Spends half a pass's work on the rows that hold most of the gap.

        Those are rows that are nearly alike but differ in class, and so undo each other's steps.
        """
        gaps, starts = self._duals.gaps, self._rows.starts
        hard = np.flatnonzero(gaps * len(self._weighted) > 2 * gaps.sum())
        cost = int((starts[hard + 1] - starts[hard]).sum()) + _STEP_COST * len(hard)
        repeats = min((int(starts[-1]) + _STEP_COST * len(self._weighted)) // (2 * cost + 1), _MAX_REPEATS)
        if repeats > 1:
            self._sweep_rows(np.tile(self._random.permutation(hard), repeats), learn=True)

    def check(self) -> Iterate:
        """Measures the objective and the duality gap, in a pass."""
        (loss, gap), weights = self._sweep_rows(self._weighted, learn=False), self.weights
        objective = loss + penalty(weights[1:], 0, self._l2 / (1 + self._binary))
        # The duals miss their constraint a little. That counts as if each intercept might yet move by 1.
        gap += float(np.abs(self._imbalance).sum()) * bool(self._intercept_square)
        return Iterate(weights, objective, gap / max(objective, self._min_objective))

    def _sweep_rows(self, order: Indices, *, learn: bool) -> tuple[float, float]:
        self.passes += 1
        model = self._table.reshape(-1), self._intercepts, self._imbalance, self._intercept_square
        scratch = np.zeros(self._table.shape[1], F32), np.empty((4, len(self._intercepts)))
        return _sweep(self._rows, order, self._duals, *model, learn / self._l2, *scratch)


@kernel
def _measure_norms(rows: Rows, dense: Floats, norms: Floats) -> None:
    """Writes each row's squared norm. A row may repeat a slot, so its values are first summed in `dense`."""
    for row in range(len(norms)):
        features = range(U64(rows.starts[row]), U64(rows.starts[row + 1]))
        for i in features:
            dense[rows.slots[i]] += rows.values[i]
        for i in features:
            norms[row] += dense[rows.slots[i]] ** 2
            dense[rows.slots[i]] = 0


@kernel
def _sweep(
    rows: Rows,
    order: Indices,
    duals: _DualState,
    table: Float32s,
    intercepts: Floats,
    imbalance: Floats,
    intercept_square: float,
    inverse_l2: float,
    padded_row: Float32s,
    scratch: Floats,
) -> tuple[float, float]:
    """Takes a dual step for each row of `order`, unless `inverse_l2` is 0. Returns the loss and the duality gap."""
    scores, new, logs, targets = scratch[0], scratch[1], scratch[2], scratch[3]
    width, classes = len(padded_row), len(intercepts)
    loss = gap = 0.0
    for row in order:
        begin, end, old = rows.starts[row], rows.starts[row + 1], duals.probabilities[row]
        for block in range(0, width, LANES):
            sums = splat(F32(0))
            for i in range(begin, end):
                ahead = rows.slots[U64(min(i + _PREFETCH_DISTANCE, end - 1))]
                prefetch(table, np.int64(ahead) * width + block)
                at = np.int64(rows.slots[U64(i)]) * width + block
                sums = multiply_add(load(table, at), splat(F32(rows.values[U64(i)])), sums)
            store(padded_row, block, sums)
        expected = 0.0
        for c in range(classes):
            scores[c] = padded_row[c] + intercepts[c] + c * rows.offsets[row]
            expected += old[c] * scores[c]
        normaliser, weight = softmax(scores, new), rows.weights[row]
        loss += weight * (normaliser - scores[int(rows.labels[row])])
        duals.gaps[row] = weight * (normaliser - expected - duals.entropies[row])
        gap += duals.gaps[row]
        if not inverse_l2:
            continue
        quadratic = weight * inverse_l2 * (duals.norms[row] + intercept_square)
        for c in range(classes):
            logs[c] = scores[c] - normaliser
            targets[c] = logs[c] + quadratic * old[c]
        duals.entropies[row] = softmax_dual_step(quadratic, targets, logs, new)
        for c in range(classes):
            change = weight * (old[c] - new[c])
            old[c], padded_row[c] = new[c], change * inverse_l2
            imbalance[c] += change
            intercepts[c] += change * inverse_l2 * intercept_square
        for block in range(0, width, LANES):
            steps = load(padded_row, block)
            for i in range(begin, end):
                at = np.int64(rows.slots[U64(i)]) * width + block
                store(table, at, multiply_add(steps, splat(F32(rows.values[U64(i)])), load(table, at)))
    return loss, gap
