"""The online pass with all of Vowpal Wabbit's switches, which also tells what it predicted for each row.

It has a loop of its own so that the default rule pays nothing for them. Several outputs are one against all.
FTRL is from McMahan et al., "Ad Click Prediction: a View from the Trenches" (2013).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import Rows, Slots
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.losses import LOGISTIC, POISSON, SQUARED, Loss, invariant_step, pointwise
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
from terafit.learner.models.linear.online import OnlineLearner, OptimiserState
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.linear.vw_rule import VwRule
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.runtime.compiled import inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import U64, unlikely

_LOWEST, _HIGHEST, _TIME, _CONTRACTION, _GRAVITY = range(5)
"""The gauges, which all weights share. A weight counts as its cell's, less the gravity, times the contraction."""
_DUAL = SHARE
"""Where FTRL keeps its sum of gradients."""


class ProgressiveScores(NamedTuple):
    """For each row and output, from before the row was learnt from."""

    raw: Floats
    clipped: Floats
    losses: Floats


class _Scratch(NamedTuple):
    """For each feature of the row at hand."""

    inputs: Float32s
    squares: Float32s
    steps: Float32s


class _Step(NamedTuple):
    loss: Loss
    outputs: int
    intercept: bool
    rate: float
    square_power: float
    scale_power: float
    """A feature's rate is squares ** -square_power * scale ** (2 * scale_power - 2)."""
    time_power: float
    first_squares: float
    normalized: bool
    invariant: bool
    ftrl: bool
    ftrl_beta: float
    l1: float
    l2: float
    widen_down: bool
    widen_up: bool


class VwLearner(OnlineLearner):
    """Labels are as the loss takes them, or with several outputs, a class's index. NaN is none."""

    def __init__(
        self, targets: Targets[LinearSettings], loss: Loss, rule: VwRule, *, intercept: bool
    ) -> None:
        super().__init__(targets, intercept=intercept)
        self.rule = rule
        self._gauges = np.array([0, 0, rule.initial_t, 1, 0], np.float64)
        self._norms += rule.initial_t
        adaptive = rule.adaptive and not rule.ftrl
        self._step = _Step(
            loss,
            targets.outputs,
            intercept,
            rule.ftrl_alpha if rule.ftrl else rule.learning_rate * (rule.initial_t or 1) ** self._clock_power,
            square_power=rule.power_t * adaptive,
            scale_power=rule.power_t * (adaptive or rule.power_t != 0.5),
            time_power=rule.power_t * (not adaptive),
            first_squares=rule.initial_t * adaptive,
            normalized=rule.normalized and not rule.ftrl,
            invariant=rule.invariant,
            ftrl=rule.ftrl,
            ftrl_beta=rule.ftrl_beta,
            l1=rule.l1,
            l2=rule.l2,
            widen_down=rule.min_prediction is None and targets.outputs == 1,
            widen_up=rule.max_prediction is None and targets.outputs == 1,
        )

    @property
    def _clock_power(self) -> float:
        return 0.0 if self.rule.adaptive else self.rule.power_t

    @property
    def accumulators(self) -> tuple[float, float, float]:
        """The lowest and the highest score allowed, and the weight of the rows so far."""
        lowest, highest, time = self._gauges[:_CONTRACTION].tolist()
        return lowest, highest, time

    @accumulators.setter
    def accumulators(self, values: tuple[float, float, float]) -> None:
        self._gauges[:_CONTRACTION] = values

    def guess_and_learn(self, rows: Rows, size: int) -> ProgressiveScores:
        """Rows of weight 0 are only guessed at."""
        self._reserve(size)
        scratch = _Scratch(*np.empty((3, int(np.diff(rows.starts).max(initial=0)) + 1 + LANES), F32))
        out = ProgressiveScores(*np.zeros((3, len(rows.labels), self._step.outputs)))
        _learn(rows, self._step, self._cells.reshape(-1), self._norms, self._gauges, scratch, out)
        self.weight += float(rows.weights.sum())
        return out

    def end_pass(self) -> None:
        if not self.rule.ftrl:
            self._step = self._step._replace(rate=self._step.rate * self.rule.decay_learning_rate)

    def recall(self, memory: OptimiserState, feature_weights: Floats | None = None) -> None:
        rule = self.rule
        if not self._step.normalized:
            known = memory.scales > 0
            memory = memory._replace(squares=memory.squares * memory.scales**2, scales=known.astype(F32))
        super().recall(memory._replace(norms=np.where(memory.norms > 0, memory.norms, rule.initial_t)))
        self._gauges[_CONTRACTION:] = 1, 0
        if rule.ftrl:
            self._cells[..., _DUAL] = ftrl_duals(rule, memory.weights, memory.squares)

    def average(self, union: SlotUnion, size: int) -> OptimiserState:
        """The weights are the real ones, with the penalties folded in. The learner stays as it is."""
        self._reserve(size)
        stored = self._cells[:size, :, WEIGHT].copy()
        contraction, gravity = self._gauges[_CONTRACTION:]
        if (contraction, gravity) != (1, 0):
            _fold_all(self._cells[:size].reshape(-1), self._gauges.copy())
        memory = super().average(union, size)
        self._cells[:size, :, WEIGHT] = stored
        return memory


def ftrl_duals(rule: VwRule, weights: Floats, squares: Float32s) -> Floats:
    """The sums of gradients that give these weights. Of a weight that L1 holds at 0, the sum is lost."""
    stiffness = rule.l2 + (rule.ftrl_beta + np.sqrt(squares)) / rule.ftrl_alpha
    return np.array(-weights * stiffness - np.sign(weights) * rule.l1)


@kernel
def _learn(
    rows: Rows,
    step: _Step,
    cells: Float32s,
    norms: Floats,
    accumulators: Floats,
    scratch: _Scratch,
    out: ProgressiveScores,
) -> None:
    stride = U64(CELL * step.outputs)
    gain = 2.0 if step.loss.kind == SQUARED else 1.0  # VW's squared loss has no half.
    for row in range(len(rows.labels)):
        label, importance = rows.labels[row], rows.weights[row]
        begin, end = rows.starts[row], rows.starts[row + 1]
        slots, values = rows.slots[begin:end], rows.values[begin:end]
        if importance and step.widen_down:
            accumulators[_LOWEST] = min(accumulators[_LOWEST], label)
        if importance and step.widen_up:
            accumulators[_HIGHEST] = max(accumulators[_HIGHEST], label)
        for output in range(step.outputs):
            own = cells[CELL * output :]
            if accumulators[_GRAVITY]:
                score = _truncated_score(own, stride, slots, values, accumulators[_GRAVITY])
            else:
                score = score_row(own, stride, rows, begin, end)
            out.raw[row, output] = score = accumulators[_CONTRACTION] * (rows.offsets[row] + score)
            out.clipped[row, output] = min(max(score, accumulators[_LOWEST]), accumulators[_HIGHEST])
        if math.isnan(label):
            continue
        accumulators[_TIME] += importance
        for output in range(step.outputs):
            target = label if step.outputs == 1 else 1.0 if output == label else -1.0
            own, score = cells[CELL * output :], out.clipped[row, output]
            value, slope, _ = pointwise(step.loss, target, score)
            out.losses[row, output] = value * (2 if step.loss.kind == POISSON else gain)
            if not (importance and slope):
                continue
            if step.ftrl:
                _follow_leader(own, stride, slots, values, step, gain * slope * importance)
                continue
            if step.loss.kind == LOGISTIC and F32(1) + F32(value) == F32(1):
                continue  # In VW's float32 there is no loss here.
            square = F32(importance * (gain * slope) ** 2)
            length, effect = _rates(own, stride, slots, values, step, square, scratch)
            if not effect > 0:
                continue
            rate = (
                step.rate * importance * _pace(step, norms[output], accumulators[_TIME], importance, length)
            )
            move = -gain * slope * rate
            if step.invariant:
                move = invariant_step(step.loss, target, score, slope, gain * rate * effect) / effect
            if step.l1 or step.l2:
                move = _penalise(accumulators, step, move, gain * slope, _multiplier(step, norms[output]))
            _move(own, stride, slots, values, step, F32(move), scratch)
            if accumulators[_CONTRACTION] < 1e-9 or accumulators[_GRAVITY] > 1e3:
                _fold(cells, accumulators)


@inline
def _rates(
    cells: Float32s, stride: Any, slots: Slots, values: Floats, step: _Step, square: Any, scratch: _Scratch
) -> tuple[Any, Any]:
    """Takes in a row's gradient, and does for any power what `root_rates` does for a half."""
    inputs, squares, steps = scratch
    count = len(slots)
    if step.normalized and step.square_power == 0.5 and not step.first_squares:
        for i in range(count):
            inputs[i], squares[i] = adapt(cells, stride * slots[i], F32(values[i]), square)
    else:
        for i in range(count):
            inputs[i], squares[i] = _take_in(cells, stride * slots[i], F32(values[i]), square, step)
    if step.intercept:
        inputs[count], squares[count] = _take_in(cells, U64(0), F32(1), square, step)
        count += 1
    if step.square_power == 0.5:
        for i in range(count):
            steps[i] = squares[i]
        return root_rates(inputs, steps, count)
    length = effect = F32(0)
    for i in range(count):
        inverse = cells[stride * slots[i] + U64(INVERSE_SCALE)] if i < len(slots) else F32(1)
        steps[i] = inputs[i] * _rate(step, squares[i], inverse)
        length += inputs[i] * inputs[i]
        effect += inputs[i] * steps[i]
    return length, effect


@inline
def _rate(step: _Step, squares: Any, inverse_scale: Any) -> Any:
    if step.square_power:
        return (squares + 1e-30) ** -step.square_power
    return inverse_scale ** (-2 * step.scale_power) if step.normalized and step.scale_power else 1.0


@inline
def _move(
    cells: Float32s, stride: Any, slots: Slots, values: Floats, step: _Step, move: Any, scratch: _Scratch
) -> None:
    for i in range(len(slots)):
        at, along = stride * slots[i], scratch.steps[i]
        squares = cells[at + U64(SQUARES)]
        if unlikely(squares != scratch.squares[i]):  # The slot recurs in the row, and its last rate holds.
            inverse = cells[at + U64(INVERSE_SCALE)]
            along = F32(values[i] * inverse * _rate(step, squares, inverse))
        cells[at] += move * along
    if step.intercept:
        cells[WEIGHT] += move * scratch.steps[len(slots)]


@inline
def _take_in(cells: Float32s, at: Any, value: Any, square: Any, step: _Step) -> tuple[Any, Any]:
    inverse = cells[at + U64(INVERSE_SCALE)]
    if unlikely(inverse <= 0):
        cells[at + U64(SQUARES)] += step.first_squares / (np.float64(value) ** 2 if step.normalized else 1)
    if not step.normalized:
        _use_unit_scale(cells, at)
        cells[at + U64(SQUARES)] += square * value * value
        return value, cells[at + U64(SQUARES)]
    if unlikely(inverse * abs(value) > F32(1.000001)):
        cells[at] *= (inverse * abs(value)) ** (2 * step.scale_power - 1)
    return adapt(cells, at, value, square)


@inline
def _use_unit_scale(cells: Float32s, at: Any) -> None:
    cells[at] *= cells[at + U64(INVERSE_SCALE)]
    cells[at + U64(INVERSE_SCALE)] = 1


@inline
def _pace(step: _Step, norms: Floats, time: float, importance: float, length: float) -> float:
    """Counts the row in, and returns the factors of the learning rate that all its features share."""
    norms[0] += importance
    norms[1] += importance * length
    return _multiplier(step, norms) * (time**-step.time_power if step.time_power else 1.0)


@inline
def _multiplier(step: _Step, norms: Floats) -> float:
    if not step.normalized:
        return 1.0
    ratio: float = norms[0] / norms[1]
    return math.sqrt(ratio) if step.scale_power == 0.5 else ratio ** (1 - step.scale_power)


@inline
def _penalise(accumulators: Floats, step: _Step, move: float, slope: float, multiplier: float) -> float:
    """Shrinks every weight at once. Returns the move, in the units that the cells then have."""
    if abs(move / multiplier) <= 1e-8:
        return move
    rate = -move / multiplier / slope if abs(slope) > 1e-8 else 0.0
    accumulators[_CONTRACTION] *= max(
        1 - step.l2 * rate, 1e-12
    )  # A stronger penalty must not flip the signs.
    accumulators[_GRAVITY] += step.l1 * rate
    return float(move / accumulators[_CONTRACTION])


@inline
def _truncated(cells: Float32s, at: Any, gravity: float) -> float:
    weight = cells[at] * cells[at + U64(INVERSE_SCALE)]
    return math.copysign(max(abs(weight) - gravity, 0.0), weight)


@subroutine
def _truncated_score(cells: Float32s, stride: Any, slots: Slots, values: Floats, gravity: float) -> float:
    score = _truncated(cells, U64(0), gravity)
    for i in range(len(slots)):
        score += _truncated(cells, stride * slots[i], gravity) * values[i]
    return score


@subroutine
def _fold(cells: Float32s, accumulators: Floats) -> None:
    for at in range(0, len(cells), CELL):
        if cells[at]:
            real = accumulators[_CONTRACTION] * _truncated(cells, U64(at), accumulators[_GRAVITY])
            cells[at] = real / cells[at + INVERSE_SCALE]
    accumulators[_CONTRACTION], accumulators[_GRAVITY] = 1.0, 0.0


@kernel
def _fold_all(cells: Float32s, accumulators: Floats) -> None:
    _fold(cells, accumulators)


@subroutine
def _follow_leader(
    cells: Float32s, stride: Any, slots: Slots, values: Floats, step: _Step, slope: float
) -> None:
    for i in range(len(slots) + step.intercept):
        at, gradient = (stride * slots[i], slope * values[i]) if i < len(slots) else (U64(0), slope)
        _use_unit_scale(cells, at)
        cell = cells[at:]
        before = math.sqrt(cell[SQUARES])
        cell[SQUARES] += gradient * gradient
        root = math.sqrt(cell[SQUARES])
        cell[_DUAL] += gradient - (root - before) / step.rate * cell[WEIGHT]
        size = max(abs(cell[_DUAL]) - step.l1, 0.0)
        stiffness = step.l2 + (step.ftrl_beta + root) / step.rate
        cell[WEIGHT] = -math.copysign(size / stiffness, cell[_DUAL]) if size else 0.0
