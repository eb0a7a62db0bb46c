"""The online pass: VW's adaptive, normalized, importance-aware update, and averaging across workers.

The rule is from Ross, Mineiro and Langford, "Normalized Online Learning" (2013).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import Rows, Slots
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.losses import MULTINOMIAL, Loss, invariant_step, pointwise, softmax
from terafit.learner.models.linear.cells import (
    CELL,
    F32,
    INVERSE_SCALE,
    LANES,
    SHARE,
    SQUARES,
    WEIGHT,
    adapt,
    root_rates,
    score_row,
)
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.intrinsics import U64

TABLES = ("weights", "squares", "scales")
"""The fields of a `OptimiserState` that have a row for each slot."""


class OptimiserState(NamedTuple):
    """What the learner knows, in the features' own units: tables of shape (1 + slots, outputs), and sums."""

    weights: Floats
    squares: Float32s
    """In units of `scales`, squared."""
    scales: Float32s
    """0 where unknown."""
    norms: Floats
    """For each output, the weight of the rows learnt from, and their weighted squared lengths."""

    @classmethod
    def starting_at(cls, weights: Floats) -> "OptimiserState":
        return cls(
            weights,
            np.zeros(weights.shape, F32),
            np.zeros(weights.shape, F32),
            np.zeros((weights.shape[1], 2)),
        )


class _Rule(NamedTuple):
    loss: Loss
    outputs: int
    learning_rate: float
    intercept: float
    """The constant feature's value: 1, or 0 to do without."""
    l1: float
    l2: float


class OnlineLearner:
    def __init__(
        self, targets: Targets[LinearSettings], *, intercept: bool, l1: float = 0.0, l2: float = 0.0
    ) -> None:
        self.targets = targets
        outputs, rate = targets.outputs, targets.settings.learning_rate
        self._rule = _Rule(targets.loss, outputs, float(rate), float(intercept), float(l1), float(l2))
        self._cells = np.zeros((0, outputs, CELL), F32)
        self._norms = np.zeros((outputs, 2))
        self._fresh = True
        self.loss = self.weight = 0.0
        """Progressive validation: each row's loss is taken before it is learnt from."""

    def learn(self, rows: Rows, size: int) -> None:
        """Learns from encoded rows, numbered by a vocabulary of this size."""
        self._reserve(size)
        scratch = np.empty((2, int(np.diff(rows.starts).max(initial=0)) + 1 + LANES), F32)
        scores = np.empty((2, self._rule.outputs))
        self.loss += _learn(rows, self._rule, self._cells.reshape(-1), self._norms, *scratch, *scores)
        self.weight += float(rows.weights.sum())

    def scores(self, rows: Rows, size: int) -> Floats:
        """What the first output would predict now, without the rows' offsets."""
        self._reserve(size)
        _score(rows, self._cells.reshape(-1), self._rule.outputs, scores := np.empty(len(rows.labels)))
        return scores

    def recall(self, memory: OptimiserState, feature_weights: Floats | None = None) -> None:
        """Starts a pass from this memory. A penalty needs each feature's total row weight."""
        self._cells = np.zeros((*memory.weights.shape, CELL), F32)
        scales = np.where(memory.scales > 0, memory.scales, F32(-1))
        self._cells[..., WEIGHT] = memory.weights * scales
        self._cells[..., SQUARES] = memory.squares
        self._cells[..., INVERSE_SCALE] = 1 / scales
        if feature_weights is not None:
            self._cells[1:, :, SHARE] = 1 / feature_weights[1:].clip(1e-30)
        self._norms = memory.norms.copy()
        self._fresh = not memory.weights[1:].any()
        self.loss = self.weight = 0.0

    def average(self, union: SlotUnion, size: int) -> OptimiserState:
        """The shared memory of all ranks."""
        own, communicator = self._memory(size), union.communicator
        if communicator.size == 1:
            return own
        [busy] = allreduce_scalars(communicator, self.weight > 0)
        votes, all_votes = self._votes(union, own)
        scales, weights = union.allreduce(own.scales, "max"), union.allreduce(votes * own.weights) / all_votes
        squares = union.allreduce(votes * _raw_squares(own)) / all_votes
        squares /= scales.astype(np.float64).clip(1e-100) ** 2
        return OptimiserState(weights, squares.astype(F32), scales, communicator.allreduce(own.norms) / busy)

    def average_weights(self, union: SlotUnion, size: int) -> Floats:
        """Those of `average`, at half the traffic: all that a warm start needs."""
        own = self._memory(size)
        if union.communicator.size == 1:
            return own.weights
        votes, all_votes = self._votes(union, own)
        weights = union.allreduce(np.multiply(votes, own.weights, out=votes))
        return np.divide(weights, all_votes, out=weights)

    def _memory(self, size: int) -> OptimiserState:
        self._reserve(size)
        shape = size, self._rule.outputs
        own = OptimiserState(np.empty(shape), np.empty(shape, F32), np.empty(shape, F32), self._norms.copy())
        _unpack(self._cells.reshape(-1), own.weights.ravel(), own.squares.ravel(), own.scales.ravel())
        return own

    def _votes(self, union: SlotUnion, own: OptimiserState) -> tuple[Floats, Floats]:
        """This rank's say in each weight, by default its squared gradients; and that of all ranks."""
        if self.targets.settings.average == "weighted":
            votes = _raw_squares(own)
            votes += 1e-100  # A weight that no rank has moved stays as it is.
        else:
            votes = np.full(own.weights.shape, float(self.weight > 0) or 1e-100)
            # A rank without a slot has left it at 0 in a first pass. Later that would erase what was learnt.
            if self._fresh_everywhere(union):
                return votes, np.array(allreduce_scalars(union.communicator, self.weight > 0)[0])
        return votes, union.allreduce(votes)

    def _fresh_everywhere(self, union: SlotUnion) -> bool:
        return not allreduce_scalars(union.communicator, not self._fresh)[0]

    def _reserve(self, size: int) -> None:
        if size > len(self._cells):
            # Untouched pages cost nothing, so there is room to spare.
            cells = np.zeros((max(4 * size, (1 << 22) // self._rule.outputs), *self._cells.shape[1:]), F32)
            cells[: len(self._cells)] = self._cells
            self._cells = cells


def _raw_squares(memory: OptimiserState) -> Floats:
    squares: Floats = np.square(memory.scales, dtype=np.float64)
    squares *= memory.squares
    return squares


@kernel
def _unpack(cells: Float32s, weights: Floats, squares: Float32s, scales: Float32s) -> None:
    for i in range(len(weights)):
        inverse = cells[CELL * i + INVERSE_SCALE]
        weights[i] = np.float64(cells[CELL * i + WEIGHT]) * inverse
        squares[i] = cells[CELL * i + SQUARES]
        scales[i] = F32(1) / inverse if inverse > 0 else 0


@kernel
def _score(rows: Rows, cells: Float32s, outputs: int, scores: Floats) -> None:
    for row in range(len(scores)):
        scores[row] = score_row(cells, U64(CELL * outputs), rows, rows.starts[row], rows.starts[row + 1])


@kernel
def _learn(
    rows: Rows,
    rule: _Rule,
    cells: Float32s,
    norms: Floats,
    inputs: Float32s,
    steps: Float32s,
    scores: Floats,
    chances: Floats,
) -> float:
    progressive, stride = 0.0, U64(CELL * rule.outputs)
    for row in range(len(rows.labels)):
        y, importance = rows.labels[row], rows.weights[row]
        if not importance:
            continue
        begin, end = rows.starts[row], rows.starts[row + 1]
        for output in range(rule.outputs):
            score = score_row(cells[CELL * output :], stride, rows, begin, end)
            scores[output] = rows.offsets[row] + score
        if rule.loss.kind == MULTINOMIAL:
            progressive += importance * (softmax(scores, chances) - scores[int(y)])
        for output in range(rule.outputs):
            target, score = y, scores[output]
            if rule.loss.kind == MULTINOMIAL:
                target = 1.0 if output == y else -1.0
                if target < 0 and chances[output] < 1e-5:
                    continue
                score = math.log(max(chances[output], 1e-20) / max(1 - chances[output], 1e-20))
            value, slope, _ = pointwise(rule.loss, target, score)
            if rule.loss.kind != MULTINOMIAL:
                progressive += importance * value
            own = cells[CELL * output :]
            slots, values = rows.slots[begin:end], rows.values[begin:end]
            if slope:
                square = F32(importance * slope * slope)
                count = len(slots)
                for i in range(count):
                    inputs[i], steps[i] = adapt(own, stride * slots[i], F32(values[i]), square)
                if rule.intercept:
                    inputs[count], steps[count] = adapt(own, U64(0), F32(rule.intercept), square)
                length, effect = root_rates(inputs, steps, count + (rule.intercept != 0))
                norms[output, 0] += importance
                norms[output, 1] += importance * length
                if effect > 0:
                    rate = rule.learning_rate * math.sqrt(norms[output, 0] / norms[output, 1])
                    move = F32(
                        invariant_step(rule.loss, target, score, slope, rate * importance * effect) / effect
                    )
                    for i in range(count):
                        own[stride * slots[i]] += move * steps[i]
                    if rule.intercept:
                        own[WEIGHT] += move * steps[count]
            if (rule.l1 or rule.l2) and norms[output, 1]:
                rate = rule.learning_rate * math.sqrt(norms[output, 0] / norms[output, 1])
                _penalise(own, stride, slots, rule, rate * importance)
    return progressive


@inline
def _penalise(cells: Float32s, stride: Any, slots: Slots, rule: _Rule, rate: float) -> None:
    """A proximal step on this row's share of each feature's penalty. A pass so applies the whole of it."""
    for slot in slots:
        cell = cells[stride * slot :]
        if cell[SQUARES] > 0:
            inverse = np.float64(cell[INVERSE_SCALE])
            step = rate * cell[SHARE] * inverse / math.sqrt(cell[SQUARES])
            size = max(abs(cell[WEIGHT]) - step * rule.l1, 0.0) / (1 + step * inverse * rule.l2)
            cell[WEIGHT] = math.copysign(size, cell[WEIGHT])
