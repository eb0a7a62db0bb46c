"""`--solver newton`: trust-region Newton, whose steps come from preconditioned conjugate gradients.

Each Hessian-vector product is a pass and an AllReduce, as in distributed LIBLINEAR (Zhuang, Chin, Juan and Lin,
"Distributed Newton Methods for Regularized Logistic Regression", 2015). The region is round in the
preconditioner's norm, so the scale of a column does not matter.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from terafit.learner.dataset.store import Chunk
from terafit.learner.losses.kernels import differentiate
from terafit.learner.models.linear.batch.lbfgs import VALUE_NOISE, Point, Progress
from terafit.learner.models.linear.batch.objective import CentredObjective
from terafit.learner.models.linear.batch.preconditioner import Preconditioner
from terafit.learner.models.linear.batch.solver import BatchSolver
from terafit.learner.models.linear.products import scatter, score_rows
from terafit.learner.models.linear.solvers.convergence import batch_steps, converge
from terafit.learner.models.linear.vectors import dot, linear_combination
from terafit.learner.runtime.arrays import Floats

_CG_TOLERANCE, _MAX_CG_STEPS = 0.1, 100
"""The Newton system is solved to this share of the gradient's norm. Less gives fewer steps, each of more passes."""

_Product = Callable[[Floats], Floats]


class TrustRegionNewton(BatchSolver):
    """The batch solver with trust-region Newton steps in place of L-BFGS."""

    _radius = math.inf

    def _minimise(
        self, objective: CentredObjective, point: Point, preconditioner: Preconditioner
    ) -> Progress:
        while True:
            square = preconditioner.squared_norm(point.gradient)
            yield point, square / 2, preconditioner.unmodelled_decrease(point.gradient)
            product = partial(objective.hessian_product, self._hessian_product())
            while self.passes < self.max_passes:
                step, length, predicted = self._steihaug(point.gradient, product, preconditioner)
                if not predicted > VALUE_NOISE * abs(point.value):
                    self._radius = math.inf
                    return
                trial = objective(linear_combination((1.0, point.x), (1.0, step)))
                ratio = (point.value - trial.value) / predicted
                if ratio > 0.75:
                    self._radius = max(self._radius, 4 * length)
                elif not ratio > 0.25:
                    self._radius = length * (0.5 if ratio > 0 else 0.25 if ratio > -100 else 0.02)
                if ratio > 1e-4:
                    point = trial
                    break

    def _hessian_product(self) -> _Product:
        """Returns a function that multiplies by the loss's exact Hessian at the current weights, in one pass.

        With one score a row, its first call caches each row's Hessian as row state.
        """
        dataset, store, loss, cached = self._dataset, self._dataset.shard.store, self._loss, set[Chunk]()
        weights = dataset.union.to_local(self.weights)

        def add(direction: Floats, chunk: Chunk, table: Floats) -> None:
            hessians = store.state(chunk)
            for rows, span in dataset.batches(chunk):
                moves = score_rows(rows._replace(offsets=np.zeros(len(rows.labels))), direction)
                if loss.multiclass:
                    moves = loss.hessian_product(score_rows(rows, weights), moves)
                else:
                    if chunk not in cached:
                        found = differentiate(
                            loss, rows.labels, np.sign(rows.weights), score_rows(rows, weights)
                        )
                        hessians[span] = found.hessians[:, 0]
                    moves *= hessians[span, None]
                scatter(rows, moves * rows.weights[:, None], table)
            if not loss.multiclass and chunk not in cached:
                store.set_state(chunk, hessians)
                cached.add(chunk)

        def product(direction: Floats) -> Floats:
            self.passes += 1
            [table] = dataset.accumulate([weights.shape], partial(add, dataset.union.to_local(direction)))
            return dataset.union.allreduce(table)

        return product

    def _steihaug(
        self, gradient: Floats, product: _Product, preconditioner: Preconditioner
    ) -> tuple[Floats, float, float]:
        """Returns a step within the trust region, its norm, and the decrease that the quadratic model predicts."""
        step, residual, radius = np.zeros_like(gradient), -gradient, self._radius
        direction = residual.copy()
        preconditioner.apply(direction)
        first = square = dot(residual, direction)
        ss = sd = predicted = 0.0  # ss, sd and dd are preconditioned products of the step and the direction.
        dd = square
        for _ in range(_MAX_CG_STEPS if square > 0 else 0):
            hd = product(direction)
            dhd = dot(direction, hd)
            to_boundary = (math.sqrt(sd * sd + dd * (radius * radius - ss)) - sd) / dd
            alpha = min(square / dhd if dhd > 0 else 1.0, to_boundary)
            linear_combination((1.0, step), (alpha, direction), out=step)
            predicted += alpha * (square - alpha * dhd / 2)
            ss += alpha * (2 * sd + alpha * dd)
            scaled = linear_combination((1.0, residual), (-alpha, hd), out=residual).copy()
            preconditioner.apply(scaled)
            last_square, square = square, dot(residual, scaled)
            unsolved = dhd > 0 and square > _CG_TOLERANCE**2 * first
            if alpha == to_boundary or not unsolved or self.passes >= self.max_passes:
                break
            beta = square / last_square
            direction = linear_combination((1.0, scaled), (beta, direction), out=scaled)
            sd, dd = beta * (sd + alpha * dd), square + beta * beta * dd
        return step, math.sqrt(ss), predicted


solve = partial(converge, stage="Newton", method=partial(batch_steps, solver_class=TrustRegionNewton))
