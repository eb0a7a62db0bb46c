"""The objective and its gradient, summed over all ranks. The AllReduce happens here, so optimisers never see it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.store import Chunk
from terafit.learner.losses.base import Loss
from terafit.learner.losses.kernels import differentiate
from terafit.learner.models.linear.batch.lbfgs import Point
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.products import scatter, score_rows
from terafit.learner.models.linear.vectors import dot, linear_combination
from terafit.learner.runtime.arrays import Floats


class Evaluation(NamedTuple):
    """The summed loss and its gradient at some weights, without the penalties."""

    weights: Floats
    loss: float
    smooth_loss: float
    """A smooth lower bound on the loss, which equals it unless the loss has a kink."""
    dual_move: float
    """How much that bound would rise if the rows' duals were updated."""
    gradient: Floats
    """The gradient of the smooth bound, shape (1 + slots, outputs)."""


def evaluate(dataset: Dataset, loss: Loss, weights: Floats, duals_from: Loss | None = None) -> Evaluation:
    """Returns the loss and its gradient at these weights, summed over all ranks, in one pass.

    With `duals_from`, each row's dual variable is first set to the row's gradient under that smoothed loss.
    """
    if (scaling := dataset.scaling) and scaling.raw_is_precise:
        raw = evaluate(replace(dataset, scaling=None), loss, scaling.raw_weights(weights), duals_from)
        return raw._replace(weights=weights, gradient=scaling.scaled_gradient(raw.gradient))
    local, store = dataset.union.to_local(weights), dataset.shard.store

    def add(chunk: Chunk, gradient: Floats, sums: Floats) -> None:
        duals = store.state(chunk) if loss.width else np.empty(0, np.float32)
        for rows, span in dataset.batches(chunk):
            scores = score_rows(rows, local)
            if duals_from:
                found = differentiate(duals_from, rows.labels, np.sign(rows.weights), scores, duals[span])
                duals[span] = found.gradients[:, 0]
            *values, gradients, _ = differentiate(loss, rows.labels, rows.weights, scores, duals[span])
            scatter(rows, gradients, gradient)
            sums += values
        if duals_from:
            store.set_state(chunk, duals)

    gradient, sums = dataset.accumulate([local.shape, (3,)], add)
    value, smooth_value, dual_move = dataset.communicator.allreduce(sums).tolist()
    return Evaluation(weights, value, smooth_value, dual_move, dataset.union.allreduce(gradient))


def losses_along(
    dataset: Dataset, intercepts: Floats, weights: Floats, shares: Floats
) -> tuple[Floats, float]:
    """Returns the summed loss at points on the line from a constant model to `weights`, and the rows' total weight.

    Each of `shares` gives one point: 0 is the constant model with these `intercepts`, and 1 is `weights`.
    """
    local, loss = dataset.union.to_local(weights), dataset.targets.loss

    def add(chunk: Chunk, sums: Floats) -> None:
        for rows, _ in dataset.batches(chunk):
            constant = rows.offsets[:, None] + intercepts
            scores = score_rows(rows, local) if shares.any() else constant
            for i, share in enumerate(shares):
                mixed = share * scores + (1 - share) * constant if share else constant
                sums[i] += differentiate(loss, rows.labels, rows.weights, mixed).value
            sums[-1] += rows.weights.sum()

    sums = dataset.communicator.allreduce(dataset.accumulate([(len(shares) + 1,)], add)[0])
    return np.nan_to_num(sums[:-1], nan=np.inf), float(sums[-1])


def total_loss(dataset: Dataset, weights: Floats) -> tuple[float, float]:
    """Returns the loss at these coefficients, summed over all ranks' rows, and the sum of the row weights."""
    [loss], weight = losses_along(dataset, weights[0], weights, np.ones(1))
    return float(loss), weight


def penalty(weights: Floats, l1: float, l2: float) -> float:
    """Returns (l2/2)‖w‖² + l1‖w‖₁. The caller leaves the intercept out of the weights."""
    flat = weights.reshape(-1)
    return (l2 / 2 * dot(flat, flat) if l2 else 0.0) + (l1 * float(np.abs(flat).sum()) if l1 else 0.0)


@dataclass
class CentredObjective:
    """The penalised loss as a function of a flat vector, in which the intercept is the score of an average row.

    This change of variables has the effect of centring the columns, while the rows stay sparse.
    """

    evaluate: Callable[[Floats], Evaluation]
    means: Floats
    """The average row, shape (1 + slots, outputs)."""
    l2: float = 0.0
    l1: float = 0.0

    def __call__(self, x: Floats) -> Point:
        return self._point(x, self.evaluate(self.weights_at(x)))

    def point_of(self, evaluation: Evaluation) -> Point:
        """Returns the optimiser's `Point` for an evaluation that is already at hand, without another pass."""
        x = evaluation.weights.copy()
        x[0] += self._average_scores(x)
        return self._point(x.reshape(-1), evaluation)

    def weights_at(self, x: Floats) -> Floats:
        weights = linear_combination((1.0, x)).reshape(self.means.shape)
        weights[0] -= self._average_scores(weights)
        return weights

    def hessian_product(self, of_loss: Callable[[Floats], Floats], x: Floats) -> Floats:
        """Returns the Hessian times `x`, given a function that multiplies a table by the loss's Hessian."""
        return self._gradient(x, of_loss(self.weights_at(x)))

    def _average_scores(self, weights: Floats) -> Floats:
        if weights.shape[1] == 1:
            return np.array([dot(self.means.reshape(-1), weights.reshape(-1))])
        return np.array((self.means * weights).sum(axis=0))

    def _gradient(self, x: Floats, of_loss: Floats) -> Floats:
        of_intercept, outputs = of_loss[0], self.means.shape[1]
        factor, means = (-of_intercept[0], self.means) if outputs == 1 else (-1.0, self.means * of_intercept)
        gradient = linear_combination((factor, means.reshape(-1)), (1.0, of_loss.reshape(-1)), (self.l2, x))
        gradient[:outputs] = of_intercept
        return gradient

    def _point(self, x: Floats, evaluation: Evaluation) -> Point:
        value = evaluation.smooth_loss + penalty(x[self.means.shape[1] :], self.l1, self.l2)
        gradient = self._gradient(x, evaluation.gradient)
        return Point(x, value if math.isfinite(value) else math.inf, gradient, evaluation)
