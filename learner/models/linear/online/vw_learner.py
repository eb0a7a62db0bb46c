"""The online learner of `terafit vw`, which has all of VW's update rules and reports each row's prediction.

It has its own loop so that the other rules do not slow the default one. Multiclass is one-against-all.
FTRL is from McMahan et al., "Ad Click Prediction: a View from the Trenches" (2013).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.losses.base import Loss
from terafit.learner.models.linear.online.learner import OnlineLearner, OptimiserState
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
from terafit.learner.models.linear.online.vw_rule import VwRule
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Float32s, Floats, Slots
from terafit.learner.runtime.compiled import F32, U64, inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import unlikely

_LOWEST, _HIGHEST, _TIME, _CONTRACTION, _GRAVITY = range(5)
"""The scalars that all weights share. VW applies L1 and L2 lazily: a weight is its stored value, moved towards 0 by the
gravity, times the contraction."""
_DUAL = PENALTY_SHARE
"""The field in which FTRL keeps its sum of gradients."""


class ProgressiveScores(NamedTuple):
    """Each row's scores and losses from before it was learnt from, shape (rows, outputs)."""

    raw: Floats
    clipped: Floats
    losses: Floats


class _Scratch(NamedTuple):
    """Buffers with a number for each feature of the current row."""

    inputs: Float32s
    squares: Float32s
    steps: Float32s


class _KernelRule(NamedTuple):
    """A `VwRule` in the form that the kernel takes. `track_min` and `track_max` widen the score range to the labels."""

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
    track_min: bool
    track_max: bool


class VwLearner(OnlineLearner):
    """An online learner with any of VW's update rules.

    Labels are as the loss takes them or, with several outputs, class indices. NaN means no label.
    """

    def __init__(
        self, targets: Targets[LinearSettings], loss: Loss, rule: VwRule, *, intercept: bool
    ) -> None:
        super().__init__(targets, intercept=intercept)
        self.rule = rule
        self._scalars = np.array([0, 0, rule.initial_t, 1, 0], np.float64)
        self._norms += rule.initial_t
        adaptive = rule.adaptive and not rule.ftrl
        initial_decay = (rule.initial_t or 1) ** (0.0 if rule.adaptive else rule.power_t)
        self._kernel_rule = _KernelRule(
            loss,
            targets.outputs,
            intercept,
            rule.ftrl_alpha if rule.ftrl else rule.learning_rate * initial_decay,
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
            track_min=rule.min_prediction is None and targets.outputs == 1,
            track_max=rule.max_prediction is None and targets.outputs == 1,
        )

    @property
    def accumulators(self) -> tuple[float, float, float]:
        """The lowest and the highest score allowed, and the total weight of the rows so far, which is VW's t."""
        lowest, highest, time = self._scalars[:_CONTRACTION].tolist()
        return lowest, highest, time

    @accumulators.setter
    def accumulators(self, values: tuple[float, float, float]) -> None:
        self._scalars[:_CONTRACTION] = values

    def predict_and_learn(self, rows: Rows, size: int) -> ProgressiveScores:
        """Predicts each row and then learns from it. Rows of weight 0 are only predicted."""
        self._reserve(size)
        scratch = _Scratch(*row_buffers(rows, 3))
        out = ProgressiveScores(*np.zeros((3, len(rows.labels), self._kernel_rule.outputs)))
        _learn(rows, self._kernel_rule, self._params.reshape(-1), self._norms, self._scalars, scratch, out)
        self.weight += float(rows.weights.sum())
        return out

    def end_pass(self) -> None:
        if not self.rule.ftrl:
            self._kernel_rule = self._kernel_rule._replace(
                rate=self._kernel_rule.rate * self.rule.decay_learning_rate
            )

    def load_state(self, state: OptimiserState, feature_weights: Floats | None = None) -> None:
        rule = self.rule
        if not self._kernel_rule.normalized:
            known = state.scales > 0
            state = state._replace(squares=state.squares * state.scales**2, scales=known.astype(F32))
        super().load_state(state._replace(norms=np.where(state.norms > 0, state.norms, rule.initial_t)))
        self._scalars[_CONTRACTION:] = 1, 0
        if rule.ftrl:
            self._params[..., _DUAL] = ftrl_duals(rule, state.weights, state.squares)

    def state(self, size: int) -> OptimiserState:
        """Returns this rank's state with the lazy penalties applied to its weights. The learner stays as it is."""
        self._reserve(size)
        stored = self._params[:size, :, WEIGHT].copy()
        contraction, gravity = self._scalars[_CONTRACTION:]
        if (contraction, gravity) != (1, 0):
            _sync_weights_kernel(self._params[:size].reshape(-1), self._scalars.copy())
        state = super().state(size)
        self._params[:size, :, WEIGHT] = stored
        return state


def ftrl_duals(rule: VwRule, weights: Floats, squares: Float32s) -> Floats:
    """Returns FTRL's z accumulators for these weights. Where L1 holds a weight at 0, z is unknown and set to 0."""
    denominator = rule.l2 + (rule.ftrl_beta + np.sqrt(squares)) / rule.ftrl_alpha
    return np.array(-weights * denominator - np.sign(weights) * rule.l1)


@kernel
def _learn(
    rows: Rows,
    rule: _KernelRule,
    params: Float32s,
    norms: Floats,
    scalars: Floats,
    scratch: _Scratch,
    out: ProgressiveScores,
) -> None:
    """Predicts each row into `out`, and then updates the parameters by it."""
    loss, stride = rule.loss, U64(N_FIELDS * rule.outputs)
    factor = 2.0 if loss.quadratic else 1.0  # VW's squared loss has no half.
    for row in range(len(rows.labels)):
        label, importance = rows.labels[row], rows.weights[row]
        begin, end = rows.starts[row], rows.starts[row + 1]
        slots, values = rows.slots[begin:end], rows.values[begin:end]
        if importance and rule.track_min:
            scalars[_LOWEST] = min(scalars[_LOWEST], label)
        if importance and rule.track_max:
            scalars[_HIGHEST] = max(scalars[_HIGHEST], label)
        for output in range(rule.outputs):
            local = params[N_FIELDS * output :]
            if scalars[_GRAVITY]:
                score = _truncated_score(local, stride, slots, values, scalars[_GRAVITY])
            else:
                score = score_row(local, stride, rows, begin, end)
            out.raw[row, output] = score = scalars[_CONTRACTION] * (rows.offsets[row] + score)
            out.clipped[row, output] = min(max(score, scalars[_LOWEST]), scalars[_HIGHEST])
        if math.isnan(label):
            continue
        scalars[_TIME] += importance
        for output in range(rule.outputs):
            target = label if rule.outputs == 1 else 1.0 if output == label else -1.0
            local, score = params[N_FIELDS * output :], out.clipped[row, output]
            value, gradient, _ = loss.derivatives(target, score)
            out.losses[row, output] = value * (2 if loss.log_link else factor)
            if not (importance and gradient):
                continue
            if rule.ftrl:
                _ftrl_update(local, stride, slots, values, rule, factor * gradient * importance)
                continue
            if loss.gives_probabilities and F32(1) + F32(value) == F32(1):
                continue  # In VW's float32 there is no loss here.
            square = F32(importance * (factor * gradient) ** 2)
            norm, sensitivity = _feature_steps(local, stride, slots, values, rule, square, scratch)
            if not sensitivity > 0:
                continue
            shared = _shared_rate(rule, norms[output], scalars[_TIME], importance, norm)
            rate = rule.rate * importance * shared
            move = -factor * gradient * rate
            if rule.invariant:
                move = loss.online_step(target, score, gradient, factor * rate * sensitivity) / sensitivity
            if rule.l1 or rule.l2:
                move = _penalise(scalars, rule, move, factor * gradient, _multiplier(rule, norms[output]))
            _apply_steps(local, stride, slots, values, rule, F32(move), scratch)
            if scalars[_CONTRACTION] < 1e-9 or scalars[_GRAVITY] > 1e3:
                _sync_weights(params, scalars)


@inline
def _feature_steps(
    params: Float32s, stride: Any, slots: Slots, values: Floats, rule: _KernelRule, square: Any, out: _Scratch
) -> tuple[Any, Any]:
    """Updates the scales and sums of squares of a row's features, and writes each feature's step to `out`.

    It generalises `adagrad_steps` from a `power_t` of 0.5 to any, and returns the same two sums.
    """
    inputs, squares, steps = out
    count = len(slots)
    if rule.normalized and rule.square_power == 0.5 and not rule.first_squares:
        for i in range(count):
            inputs[i], squares[i] = observe(params, stride * slots[i], F32(values[i]), square)
    else:
        for i in range(count):
            inputs[i], squares[i] = _observe_by_rule(params, stride * slots[i], F32(values[i]), square, rule)
    if rule.intercept:
        inputs[count], squares[count] = _observe_by_rule(params, U64(0), F32(1), square, rule)
        count += 1
    if rule.square_power == 0.5:
        for i in range(count):
            steps[i] = squares[i]
        return adagrad_steps(inputs, steps, count)
    norm = sensitivity = F32(0)
    for i in range(count):
        inverse = params[stride * slots[i] + U64(INVERSE_SCALE)] if i < len(slots) else F32(1)
        steps[i] = inputs[i] * _rate(rule, squares[i], inverse)
        norm += inputs[i] * inputs[i]
        sensitivity += inputs[i] * steps[i]
    return norm, sensitivity


@inline
def _rate(rule: _KernelRule, squares: Any, inverse_scale: Any) -> Any:
    """Returns one feature's factor of the learning rate."""
    if rule.square_power:
        return (squares + 1e-30) ** -rule.square_power
    return inverse_scale ** (-2 * rule.scale_power) if rule.normalized and rule.scale_power else 1.0


@inline
def _apply_steps(
    params: Float32s, stride: Any, slots: Slots, values: Floats, rule: _KernelRule, move: Any, row: _Scratch
) -> None:
    """Adds `move` times each feature's step to its weight."""
    for i in range(len(slots)):
        at, step = stride * slots[i], row.steps[i]
        squares = params[at + U64(SQUARES)]
        if unlikely(squares != row.squares[i]):  # The slot recurs in the row, and its last rate holds.
            inverse = params[at + U64(INVERSE_SCALE)]
            step = F32(values[i] * inverse * _rate(rule, squares, inverse))
        params[at] += move * step
    if rule.intercept:
        params[WEIGHT] += move * row.steps[len(slots)]


@inline
def _observe_by_rule(
    params: Float32s, at: Any, value: Any, square: Any, rule: _KernelRule
) -> tuple[Any, Any]:
    """Updates a feature's scale and sum of squares as `observe` does, but for any rule, power and initial t."""
    inverse = params[at + U64(INVERSE_SCALE)]
    if unlikely(inverse <= 0):
        params[at + U64(SQUARES)] += rule.first_squares / (np.float64(value) ** 2 if rule.normalized else 1)
    if not rule.normalized:
        _use_unit_scale(params, at)
        params[at + U64(SQUARES)] += square * value * value
        return value, params[at + U64(SQUARES)]
    if unlikely(inverse * abs(value) > F32(1.000001)):
        params[at] *= (inverse * abs(value)) ** (2 * rule.scale_power - 1)
    return observe(params, at, value, square)


@inline
def _use_unit_scale(params: Float32s, at: Any) -> None:
    params[at] *= params[at + U64(INVERSE_SCALE)]
    params[at + U64(INVERSE_SCALE)] = 1


@inline
def _shared_rate(rule: _KernelRule, norms: Floats, time: float, importance: float, norm: float) -> float:
    """Adds the row to `norms`, and returns the factors of the learning rate that all its features share."""
    norms[0] += importance
    norms[1] += importance * norm
    return _multiplier(rule, norms) * (time**-rule.time_power if rule.time_power else 1.0)


@inline
def _multiplier(rule: _KernelRule, norms: Floats) -> float:
    """Returns the normalized rule's correction for the rows' mean squared norm."""
    if not rule.normalized:
        return 1.0
    ratio: float = norms[0] / norms[1]
    return math.sqrt(ratio) if rule.scale_power == 0.5 else ratio ** (1 - rule.scale_power)


@inline
def _penalise(scalars: Floats, rule: _KernelRule, move: float, gradient: float, multiplier: float) -> float:
    """Applies L2 and L1 lazily, by updating the shared contraction and gravity. Returns the move in stored units."""
    if abs(move / multiplier) <= 1e-8:
        return move
    rate = -move / multiplier / gradient if abs(gradient) > 1e-8 else 0.0
    scalars[_CONTRACTION] *= max(1 - rule.l2 * rate, 1e-12)  # A strong penalty must not flip the signs.
    scalars[_GRAVITY] += rule.l1 * rate
    return float(move / scalars[_CONTRACTION])


@inline
def _truncated(params: Float32s, at: Any, gravity: float) -> float:
    """Returns a stored weight, soft-thresholded by `gravity`, the L1 penalty that is yet to be applied."""
    weight = params[at] * params[at + U64(INVERSE_SCALE)]
    return math.copysign(max(abs(weight) - gravity, 0.0), weight)


@subroutine
def _truncated_score(params: Float32s, stride: Any, slots: Slots, values: Floats, gravity: float) -> float:
    score = _truncated(params, U64(0), gravity)
    for i in range(len(slots)):
        score += _truncated(params, stride * slots[i], gravity) * values[i]
    return score


@subroutine
def _sync_weights(params: Float32s, scalars: Floats) -> None:
    """Applies the contraction and the gravity to every stored weight, and resets them."""
    for at in range(0, len(params), N_FIELDS):
        if params[at]:
            real = scalars[_CONTRACTION] * _truncated(params, U64(at), scalars[_GRAVITY])
            params[at] = real / params[at + INVERSE_SCALE]
    scalars[_CONTRACTION], scalars[_GRAVITY] = 1.0, 0.0


@kernel
def _sync_weights_kernel(params: Float32s, scalars: Floats) -> None:
    _sync_weights(params, scalars)


@subroutine
def _ftrl_update(
    params: Float32s, stride: Any, slots: Slots, values: Floats, rule: _KernelRule, of_score: float
) -> None:
    """Takes FTRL-Proximal's step for a row, given the gradient of its loss with respect to the score."""
    for i in range(len(slots) + rule.intercept):
        at, gradient = (stride * slots[i], of_score * values[i]) if i < len(slots) else (U64(0), of_score)
        _use_unit_scale(params, at)
        fields = params[at:]
        before = math.sqrt(fields[SQUARES])
        fields[SQUARES] += gradient * gradient
        root = math.sqrt(fields[SQUARES])
        fields[_DUAL] += gradient - (root - before) / rule.rate * fields[WEIGHT]
        size = max(abs(fields[_DUAL]) - rule.l1, 0.0)
        denominator = rule.l2 + (rule.ftrl_beta + root) / rule.rate
        fields[WEIGHT] = -math.copysign(size / denominator, fields[_DUAL]) if size else 0.0
