"""The online learner: VW's adaptive, normalized, importance-aware update, and the averaging of workers' weights.

The rule is from Ross, Mineiro and Langford, "Normalized Online Learning" (2013).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.losses.base import Loss
from terafit.learner.losses.kernels import softmax
from terafit.learner.models.linear.online.parameters import (
    INVERSE_SCALE,
    N_FIELDS,
    PENALTY_SHARE,
    SQUARES,
    WEIGHT,
    adagrad_steps,
    observe,
    row_buffers,
    score_row,
)
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Float32s, Floats, Slots
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.runtime.compiled import F32, U64, inline, kernel

TABLES = ("weights", "squares", "scales")
"""The fields of an `OptimiserState` that have a row for each slot."""


class OptimiserState(NamedTuple):
    """All that an online learner needs to go on. The first three arrays have shape (1 + slots, outputs)."""

    weights: Floats
    squares: Float32s
    """Each weight's sum of squared gradients, over the square of its scale."""
    scales: Float32s
    """The largest magnitude that each feature has had, or 0 if it is unknown."""
    norms: Floats
    """For each output, the total weight of the rows so far, and the weighted sum of their squared norms."""

    @classmethod
    def starting_at(cls, weights: Floats) -> "OptimiserState":
        squares, scales = np.zeros(weights.shape, F32), np.zeros(weights.shape, F32)
        return cls(weights, squares, scales, np.zeros((weights.shape[1], 2)))


class _Rule(NamedTuple):
    loss: Loss
    outputs: int
    learning_rate: float
    intercept: float
    """The constant feature's value: 1, or 0 for a model without an intercept."""
    l1: float
    l2: float


class OnlineLearner:
    """Learns a row at a time. The `size` that its methods take is that of the vocabulary, which may keep growing."""

    def __init__(
        self, targets: Targets[LinearSettings], *, intercept: bool, l1: float = 0.0, l2: float = 0.0
    ) -> None:
        self.targets = targets
        outputs, rate = targets.outputs, targets.settings.learning_rate
        self._rule = _Rule(targets.loss, outputs, float(rate), float(intercept), float(l1), float(l2))
        self._params, self._norms = np.zeros((0, outputs, N_FIELDS), F32), np.zeros((outputs, 2))
        self._resumed = False
        self.loss = self.weight = 0.0
        """This pass's progressive loss, which takes each row before it is learnt from, and its rows' total weight."""

    def learn(self, rows: Rows, size: int) -> None:
        """Learns from rows with encoded labels, whose slots are indices in the vocabulary."""
        self._reserve(size)
        scratch = *row_buffers(rows, 2), *np.empty((2, self._rule.outputs))
        self.loss += _learn(rows, self._rule, self._params.reshape(-1), self._norms, *scratch)
        self.weight += float(rows.weights.sum())

    def scores(self, rows: Rows, size: int) -> Floats:
        """Returns the first output's current scores, without the rows' offsets."""
        self._reserve(size)
        _score(rows, self._params.reshape(-1), self._rule.outputs, scores := np.empty(len(rows.labels)))
        return scores

    def load_state(self, state: OptimiserState, feature_weights: Floats | None = None) -> None:
        """Starts a pass from this state. Penalties need `feature_weights`, the total weight of each feature's rows."""
        self._params = np.zeros((*state.weights.shape, N_FIELDS), F32)
        scales = np.where(state.scales > 0, state.scales, F32(-1))
        self._params[..., WEIGHT] = state.weights * scales
        self._params[..., SQUARES] = state.squares
        self._params[..., INVERSE_SCALE] = 1 / scales
        if feature_weights is not None:
            self._params[1:, :, PENALTY_SHARE] = 1 / feature_weights[1:].clip(1e-30)
        self._norms, self._resumed = state.norms.copy(), bool(state.weights[1:].any())
        self.loss = self.weight = 0.0

    def state(self, size: int) -> OptimiserState:
        """Returns a copy of this rank's state."""
        self._reserve(size)
        shape = size, self._rule.outputs
        weights, squares, scales = np.empty(shape), np.empty(shape, F32), np.empty(shape, F32)
        _unpack(self._params.reshape(-1), weights.ravel(), squares.ravel(), scales.ravel())
        return OptimiserState(weights, squares, scales, self._norms.copy())

    def average(self, union: SlotUnion, size: int) -> OptimiserState:
        """Returns the average of all ranks' states, over the union of their slots, weighted as `--average` says."""
        local, communicator = self.state(size), union.communicator
        if communicator.size == 1:
            return local
        busy_ranks, resumed_ranks = allreduce_scalars(communicator, self.weight > 0, self._resumed)
        if self.targets.settings.average == "weighted":
            shares = _raw_squares(local)
            shares += 1e-100  # A weight that no rank has moved stays as it is.
            totals = union.allreduce(shares)
        else:
            shares = np.full(local.weights.shape, float(self.weight > 0) or 1e-100)
            # A rank without a slot has left it at 0 in a first pass. Later that would erase what was learnt.
            totals = union.allreduce(shares) if resumed_ranks else np.array(busy_ranks)
        scales = union.allreduce(local.scales, "max")
        weights = union.allreduce(shares * local.weights) / totals
        squares = union.allreduce(shares * _raw_squares(local)) / totals
        squares /= scales.astype(np.float64).clip(1e-100) ** 2
        norms = communicator.allreduce(local.norms) / busy_ranks
        return OptimiserState(weights, squares.astype(F32), scales, norms)

    def _reserve(self, size: int) -> None:
        if size > len(self._params):
            # Untouched pages cost nothing, so it grows by a lot at a time.
            params = np.zeros((max(4 * size, (1 << 22) // self._rule.outputs), *self._params.shape[1:]), F32)
            params[: len(self._params)] = self._params
            self._params = params


def _raw_squares(state: OptimiserState) -> Floats:
    squares: Floats = np.square(state.scales, dtype=np.float64)
    squares *= state.squares
    return squares


@kernel
def _unpack(params: Float32s, weights: Floats, squares: Float32s, scales: Float32s) -> None:
    for i in range(len(weights)):
        inverse = params[N_FIELDS * i + INVERSE_SCALE]
        weights[i] = np.float64(params[N_FIELDS * i + WEIGHT]) * inverse
        squares[i] = params[N_FIELDS * i + SQUARES]
        scales[i] = F32(1) / inverse if inverse > 0 else 0


@kernel
def _score(rows: Rows, params: Float32s, outputs: int, scores: Floats) -> None:
    for row in range(len(scores)):
        scores[row] = score_row(params, U64(N_FIELDS * outputs), rows, rows.starts[row], rows.starts[row + 1])


@kernel
def _learn(
    rows: Rows,
    rule: _Rule,
    params: Float32s,
    norms: Floats,
    inputs: Float32s,
    steps: Float32s,
    scores: Floats,
    probabilities: Floats,
) -> float:
    """Updates the parameters by each row in turn, and returns the rows' weighted progressive loss."""
    loss, progressive, stride = rule.loss, 0.0, U64(N_FIELDS * rule.outputs)
    for row in range(len(rows.labels)):
        y, importance = rows.labels[row], rows.weights[row]
        if not importance:
            continue
        begin, end = rows.starts[row], rows.starts[row + 1]
        for output in range(rule.outputs):
            score = score_row(params[N_FIELDS * output :], stride, rows, begin, end)
            scores[output] = rows.offsets[row] + score
        if loss.multiclass:
            progressive += importance * (softmax(scores, probabilities) - scores[int(y)])
        for output in range(rule.outputs):
            target, score = y, scores[output]
            if loss.multiclass:  # Each class takes a binary step against the rest, on its log-odds.
                target = 1.0 if output == y else -1.0
                if target < 0 and probabilities[output] < 1e-5:
                    continue
                score = math.log(max(probabilities[output], 1e-20) / max(1 - probabilities[output], 1e-20))
            value, gradient, _ = loss.derivatives(target, score)
            if not loss.multiclass:
                progressive += importance * value
            local = params[N_FIELDS * output :]
            slots, values = rows.slots[begin:end], rows.values[begin:end]
            if gradient:
                square = F32(importance * gradient * gradient)
                count = len(slots)
                for i in range(count):
                    inputs[i], steps[i] = observe(local, stride * slots[i], F32(values[i]), square)
                if rule.intercept:
                    inputs[count], steps[count] = observe(local, U64(0), F32(rule.intercept), square)
                norm, sensitivity = adagrad_steps(inputs, steps, count + (rule.intercept != 0))
                norms[output, 0] += importance
                norms[output, 1] += importance * norm
                if sensitivity > 0:
                    rate = rule.learning_rate * math.sqrt(norms[output, 0] / norms[output, 1])
                    time = rate * importance * sensitivity
                    move = F32(loss.online_step(target, score, gradient, time) / sensitivity)
                    for i in range(count):
                        local[stride * slots[i]] += move * steps[i]
                    if rule.intercept:
                        local[WEIGHT] += move * steps[count]
            if (rule.l1 or rule.l2) and norms[output, 1]:
                rate = rule.learning_rate * math.sqrt(norms[output, 0] / norms[output, 1])
                _penalise(local, stride, slots, rule, rate * importance)
    return progressive


@inline
def _penalise(params: Float32s, stride: Any, slots: Slots, rule: _Rule, rate: float) -> None:
    """Takes a proximal step on this row's share of each feature's penalty, so that a pass applies all of it."""
    for slot in slots:
        fields = params[stride * slot :]
        if fields[SQUARES] > 0:
            inverse = np.float64(fields[INVERSE_SCALE])
            step = rate * fields[PENALTY_SHARE] * inverse / math.sqrt(fields[SQUARES])
            size = max(abs(fields[WEIGHT]) - step * rule.l1, 0.0) / (1 + step * inverse * rule.l2)
            fields[WEIGHT] = math.copysign(size, fields[WEIGHT])
