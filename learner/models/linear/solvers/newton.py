"""`--solver newton`: trust-region Newton, whose steps come from preconditioned conjugate gradients.

Each Hessian-vector product is a pass and an AllReduce, as in distributed LIBLINEAR (Zhuang, Chin, Juan and Lin,
"Distributed Newton Methods for Regularized Logistic Regression", 2015). The region is round in the
preconditioner's norm, so the scale of a column does not matter.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from terafit.learner.dataset.store import Chunk
from terafit.learner.losses import differentiate
from terafit.learner.models.linear.batch import BatchSolver, Penalised
from terafit.learner.models.linear.lbfgs import VALUE_NOISE, Point
from terafit.learner.models.linear.preconditioner import Preconditioner
from terafit.learner.models.linear.products import scatter, scores_of
from terafit.learner.models.linear.solvers.exact import converge, descent
from terafit.learner.models.linear.vectors import combination, dot
from terafit.learner.runtime.arrays import Floats

_RESIDUAL = 0.1
"""The Newton system is solved to this share of the gradient's length."""
_MOST_PRODUCTS = 100


class TrustRegionNewton(BatchSolver):
    _radius = math.inf

    def _minimise(
        self, objective: Penalised, point: Point, preconditioner: Preconditioner
    ) -> Iterator[tuple[Point, float, float]]:
        while True:
            square = preconditioner.squared_length(point.gradient, None)
            yield point, square / 2, preconditioner.hidden_decrease(point.gradient)
            product = partial(objective.hessian_product, self._hessian())
            while not objective.spent():
                step, length, promised = _step(
                    point.gradient, product, preconditioner, self._radius, objective
                )
                if not promised > VALUE_NOISE * abs(point.value):
                    self._radius = math.inf
                    return
                trial = objective(combination((1.0, point.x), (1.0, step)))
                kept = (point.value - trial.value) / promised
                if kept > 0.75:
                    self._radius = max(self._radius, 4 * length)
                elif not kept > 0.25:
                    self._radius = length * (0.5 if kept > 0 else 0.25 if kept > -100 else 0.02)
                if kept > 1e-4:
                    point = trial
                    break

    def _hessian(self) -> Callable[[Floats], Floats]:
        """Of the loss, here. With one score a row, its curvatures are kept as row state by the first product."""
        examples, shard, known = self._examples, self._examples.shard, set[Chunk]()
        weights = examples.union.to_local(self.weights)

        def add(direction: Floats, chunk: Chunk, table: Floats) -> None:
            curvatures = shard.store.state(chunk)
            for rows, place in examples.batches(chunk):
                moves = scores_of(rows._replace(offsets=np.zeros(len(rows.labels))), direction)
                if weights.shape[1] > 1:
                    chances = examples.targets.probabilities(scores_of(rows, weights))
                    moves = chances * (moves - (chances * moves).sum(axis=1, keepdims=True))
                else:
                    if chunk not in known:
                        counted, scores = np.sign(rows.weights), scores_of(rows, weights)
                        curvatures[place] = differentiate(
                            self._loss, rows.labels, counted, scores
                        ).curvatures[:, 0]
                    moves *= curvatures[place, None]
                scatter(rows, moves * rows.weights[:, None], table)
            if weights.shape[1] == 1 and chunk not in known:
                shard.store.set_state(chunk, curvatures)
                known.add(chunk)

        def product(direction: Floats) -> Floats:
            self.passes += 1
            [table] = examples.sum_over_rows(
                [weights.shape], partial(add, examples.union.to_local(direction))
            )
            return examples.union.allreduce(table)

        return product


def _step(
    gradient: Floats,
    product: Callable[[Floats], Floats],
    preconditioner: Preconditioner,
    radius: float,
    objective: Penalised,
) -> tuple[Floats, float, float]:
    """Steihaug's method. Returns a step, its length, and the decrease that the quadratic model promises for it."""
    step, residual = np.zeros_like(gradient), -gradient
    direction = residual.copy()
    preconditioner.apply(direction, None)
    first = square = dot(residual, direction)
    step_square, overlap, direction_square, promised = 0.0, 0.0, square, 0.0
    for _ in range(_MOST_PRODUCTS if square > 0 else 0):
        curved = product(direction)
        bend = dot(direction, curved)
        to_edge = (
            math.sqrt(overlap * overlap + direction_square * (radius * radius - step_square)) - overlap
        ) / direction_square
        share = min(square / bend if bend > 0 else 1.0, to_edge)
        combination((1.0, step), (share, direction), out=step)
        promised += share * (square - share * bend / 2)
        step_square += share * (2 * overlap + share * direction_square)
        scaled = combination((1.0, residual), (-share, curved), out=residual).copy()
        preconditioner.apply(scaled, None)
        initial_model, square = square, dot(residual, scaled)
        if share == to_edge or not (bend > 0 and square > _RESIDUAL**2 * first) or objective.spent():
            break
        kept = square / initial_model
        direction = combination((1.0, scaled), (kept, direction), out=scaled)
        overlap = kept * (overlap + share * direction_square)
        direction_square = square + kept * kept * direction_square
    return step, math.sqrt(step_square), promised


solve = partial(converge, stage="Newton", method=partial(descent, kind=TrustRegionNewton))
