"""Stochastic dual coordinate ascent for logistic and multinomial loss, on rows that one worker holds in memory.

After Shalev-Shwartz and Zhang, "Accelerated Proximal Stochastic Dual Coordinate Ascent" (2016). Each row's dual is a
distribution over the classes, and l2·w = Σ row weight·(label - dual)·row. A step makes one row's dual optimal. It
touches only that row's weights, where a step of L-BFGS reads all weights once for each pair in its history.

The intercept has no penalty. It is the multiplier of the constraint that the duals sum to the labels, and is found
by the method of multipliers. Logistic loss is multinomial loss for two classes under twice the penalty, and its
weights are the difference of theirs.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.losses import softmax
from terafit.learner.models.linear.batch import Iterate, PathLimits, Problem, penalty
from terafit.learner.models.linear.cells import F32
from terafit.learner.models.linear.curvature import Curvature
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.solvers.exchange import joined_rows
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.intrinsics import U64, prefetch
from terafit.learner.runtime.simd import LANES, load, multiply_add, padded, splat, store

_INTERCEPT_SHARE = 0.02
"""The intercept moves as a feature would that made up this share of an average row's squared length."""
_LEAST_PENALTY = 2.5e-3
"""Of a path, for each unit of a row's squared length. Below it the passes multiply, and accuracy gains nothing."""
_AHEAD = 12
_STEP_COST = 30
"""Finding a row's dual takes about as long as this many of its features do."""
_MOST_REPEATS = 200


class _Duals(NamedTuple):
    probabilities: Floats
    """Shape (rows, classes)."""
    entropies: Floats
    lengths: Floats
    """Each row's squared length."""
    gaps: Floats
    """Each row's share of the duality gap, when it was last visited."""


class DualSolver:
    """Each call of `gaps` goes on from the duals that the last one left."""

    curvature: Curvature | None = None

    def __init__(self, examples: Examples, problem: Problem, weights: Floats) -> None:
        """Only the intercepts of the weights are used: duals that suit other weights are no better a start."""
        rows = joined_rows([rows for chunk in examples.chunks for rows, _ in examples.batches(chunk)])
        self._binary = weights.shape[1] == 1
        if self._binary:
            rows, intercepts = rows._replace(labels=(rows.labels + 1) / 2), weights[0] * [-0.5, 0.5]
        else:  # An offset that all classes share has no effect.
            rows, intercepts = rows._replace(offsets=np.zeros(len(rows.labels))), weights[0].copy()
        self._rows = rows
        self._counted, self._floor = np.flatnonzero(rows.weights), problem.floor
        self._random = np.random.default_rng(examples.targets.settings.seed)
        slots, classes = len(weights), len(intercepts)
        self._duals = _Duals(np.zeros((len(rows.labels), classes)), *np.zeros((3, len(rows.labels))))
        self._duals.probabilities[self._counted, rows.labels[self._counted].astype(int)] = 1
        _measure_lengths(rows, np.zeros(slots), self._duals.lengths)
        typical = self._duals.lengths[self._counted].sum() / max(len(self._counted), 1)
        self._intercept_square = _INTERCEPT_SHARE * (typical or 1.0) * problem.intercept
        # Few passes rank the penalties as well as many do, since the duals of one suit the next.
        self.path = PathLimits(first=8.0, weakest=typical * _LEAST_PENALTY, passes=5)
        self._table = np.zeros((slots, padded(classes)), F32)
        self._intercepts, self._imbalance = intercepts, np.zeros(classes)
        self._l2, self.passes = 0.0, 0

    @property
    def weights(self) -> Floats:
        weights = self._table[:, : len(self._intercepts)].astype(np.float64)
        weights[0] = self._intercepts
        return np.diff(weights) if self._binary else weights

    def gaps(self, l2: float) -> Iterator[float]:
        """Makes a pass for each item, which estimates the relative gap by each row's share before its step."""
        l2 *= 1 + self._binary
        if self._l2:
            self._table *= F32(self._l2 / l2)
        self._l2 = l2
        while True:
            self._intercepts += self._intercept_square / l2 * self._imbalance
            loss, gap = self._pass(self._random.permutation(self._counted), learn=True)
            yield gap / max(loss, self._floor)
            self._revisit()

    def _revisit(self) -> None:
        """Rows that are nearly alike but differ in class undo each other's steps, and soon hold most of the gap.

        They get half a pass's work to themselves.
        """
        gaps, starts = self._duals.gaps, self._rows.starts
        hard = np.flatnonzero(gaps * len(self._counted) > 2 * gaps.sum())
        cost = int((starts[hard + 1] - starts[hard]).sum()) + _STEP_COST * len(hard)
        repeats = min((int(starts[-1]) + _STEP_COST * len(self._counted)) // (2 * cost + 1), _MOST_REPEATS)
        if repeats > 1:
            self._pass(np.tile(self._random.permutation(hard), repeats), learn=True)

    def check(self) -> Iterate:
        """Measures the objective and the duality gap, in a pass."""
        (loss, gap), weights = self._pass(self._counted, learn=False), self.weights
        objective = loss + penalty(weights[1:], 0, self._l2 / (1 + self._binary))
        # The duals miss their constraint a little. That counts as if each intercept might yet move by 1.
        gap += float(np.abs(self._imbalance).sum()) * bool(self._intercept_square)
        return Iterate(weights, objective, gap / max(objective, self._floor))

    def _pass(self, order: Indices, *, learn: bool) -> tuple[float, float]:
        self.passes += 1
        return _sweep(
            *(self._rows, order, self._duals, self._table.reshape(-1), self._intercepts, self._imbalance),
            *(self._intercept_square, learn / self._l2),
            *(np.zeros(self._table.shape[1], F32), np.empty((4, len(self._intercepts)))),
        )


@kernel
def _measure_lengths(rows: Rows, dense: Floats, lengths: Floats) -> None:
    """A row may have a slot more than once, so its values are first summed in `dense`."""
    for row in range(len(lengths)):
        features = range(U64(rows.starts[row]), U64(rows.starts[row + 1]))
        for i in features:
            dense[rows.slots[i]] += rows.values[i]
        for i in features:
            lengths[row] += dense[rows.slots[i]] ** 2
            dense[rows.slots[i]] = 0


@kernel
def _sweep(
    rows: Rows,
    order: Indices,
    duals: _Duals,
    table: Float32s,
    intercepts: Floats,
    imbalance: Floats,
    intercept_square: float,
    inverse_l2: float,
    lanes: Float32s,
    scratch: Floats,
) -> tuple[float, float]:
    """Returns the rows' loss and their duality gap. With an `inverse_l2` of 0, it takes no steps."""
    scores, fresh, logs, targets = scratch[0], scratch[1], scratch[2], scratch[3]
    width, classes = len(lanes), len(intercepts)
    loss = gap = 0.0
    for row in order:
        begin, end, old = rows.starts[row], rows.starts[row + 1], duals.probabilities[row]
        for block in range(0, width, LANES):
            sums = splat(F32(0))
            for i in range(begin, end):
                prefetch(table, np.int64(rows.slots[U64(min(i + _AHEAD, end - 1))]) * width + block)
                at = np.int64(rows.slots[U64(i)]) * width + block
                sums = multiply_add(load(table, at), splat(F32(rows.values[U64(i)])), sums)
            store(lanes, block, sums)
        expected = 0.0
        for c in range(classes):
            scores[c] = lanes[c] + intercepts[c] + c * rows.offsets[row]
            expected += old[c] * scores[c]
        normaliser, weight = softmax(scores, fresh), rows.weights[row]
        loss += weight * (normaliser - scores[int(rows.labels[row])])
        duals.gaps[row] = weight * (normaliser - expected - duals.entropies[row])
        gap += duals.gaps[row]
        if not inverse_l2:
            continue
        stiffness = weight * inverse_l2 * (duals.lengths[row] + intercept_square)
        for c in range(classes):
            logs[c] = scores[c] - normaliser
            targets[c] = logs[c] + stiffness * old[c]
        duals.entropies[row] = _best_dual(stiffness, targets, logs, fresh)
        for c in range(classes):
            change = weight * (old[c] - fresh[c])
            old[c], lanes[c] = fresh[c], change * inverse_l2
            imbalance[c] += change
            intercepts[c] += change * inverse_l2 * intercept_square
        for block in range(0, width, LANES):
            steps = load(lanes, block)
            for i in range(begin, end):
                at = np.int64(rows.slots[U64(i)]) * width + block
                store(table, at, multiply_add(steps, splat(F32(rows.values[U64(i)])), load(table, at)))
    return loss, gap


@inline
def _best_dual(stiffness: float, targets: Floats, logs: Floats, probabilities: Floats) -> Any:
    """Newton's method for the distribution p with log p + stiffness·p = targets - a constant. Returns its entropy."""
    for _ in range(50):
        excess, slope = -1.0, 0.0
        for c in range(len(logs)):
            p = probabilities[c]
            share = p / (1 + stiffness * p)
            excess += p + share * (targets[c] - logs[c] - stiffness * p)
            slope += share
        constant, largest = excess / slope, 0.0
        for c in range(len(logs)):
            pull = stiffness * probabilities[c]
            residual = targets[c] - logs[c] - pull - constant
            step = residual / (1 + pull)
            if step > 0.5:  # The exponential would overshoot, and this is another bound on the step.
                step = min(step, math.log1p(residual / (pull + 1e-300)))
            logs[c] += step
            probabilities[c] = math.exp(logs[c])
            largest = max(largest, abs(step))
        if largest < 0.05:
            break
    total = entropy = 0.0
    for c in range(len(logs)):
        total += probabilities[c]
    for c in range(len(logs)):
        probabilities[c] /= total
        entropy -= probabilities[c] * logs[c]
    return entropy + math.log(total)
