"""`--solver admm`: consensus ADMM, with rho adapted by balancing the residuals. It exists for comparison.

After Boyd, Parikh, Chu, Peleato and Eckstein, "Distributed Optimization and Statistical Learning via the Alternating
Direction Method of Multipliers" (2011), sections 3.4.1 and 7.1. Each worker fits its own rows by a few steps of
L-BFGS, held near the consensus; the penalties act on the consensus alone. Distances are weighted by the diagonal of
the Hessian, so rho does not depend on the columns' units. The stopping test is that of L-BFGS.
"""

import math
from functools import partial
from itertools import islice

import numpy as np

from terafit.learner.models.linear.batch.lbfgs import L1Penalty, Point, minimise
from terafit.learner.models.linear.batch.objective import CentredObjective, Evaluation, evaluate
from terafit.learner.models.linear.batch.preconditioner import Preconditioner
from terafit.learner.models.linear.batch.solver import BatchSolver, DecrementHistory
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.solvers.convergence import StallDetector, Start, Steps, converge
from terafit.learner.models.linear.vectors import dot
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.communicator import allreduce_scalars

_FIRST_RHO, _MIN_RHO, _MAX_RHO = 0.2, 1e-12, 1e3
_RESTART_RATIO = 0.8
"""Once the objective has fallen to this share, the Hessian is out of date, and ADMM restarts under a new one."""
_MAX_IMBALANCE = 3.0
"""Rho is doubled or halved when the primal and the dual residual differ by more than this factor."""
_RELAXATION = 1.5
"""Over-relaxation, for which Boyd et al. suggest 1.5 to 1.8."""
_LOCAL_STEPS, _LOCAL_ACCURACY, _LOCAL_HISTORY = 10, 0.02, 5
"""The limits of a worker's L-BFGS. Solving its subproblem more closely saves rounds, and costs passes."""


def _steps(fit: FitContext, start: Start) -> Steps:
    checker = BatchSolver(fit.dataset, fit.problem, start.weights, start.hessian)
    (local, share), stall, passes = fit.local_dataset(), StallDetector(300), start.passes
    consensus, restarted_at, decrements = None, math.inf, DecrementHistory()
    while True:
        iterate = checker.check(consensus.weights if consensus else start.weights, start.l2, decrements)
        yield iterate, passes + checker.passes
        if iterate.gap <= fit.settings.tol:
            return None
        if stall.has_stalled(iterate.gap, passes + checker.passes):
            return "the workers have stopped drawing nearer to the optimum"
        if not consensus or iterate.objective < _RESTART_RATIO * restarted_at:
            restarted_at, rho = iterate.objective, consensus.rho if consensus else _FIRST_RHO
            consensus = _Consensus(fit, local, share, checker, start.l2, rho)
        passes += consensus.step(fit.settings.max_passes - passes - checker.passes - 1)


class _Consensus:
    """ADMM's variables on one rank: the consensus z, the local solution and the dual, as `CentredObjective`'s vectors.

    `share` is the rank's share of the rows' weight. z starts at the last point that `checker` measured.
    """

    def __init__(
        self, fit: FitContext, local: Dataset, share: float, checker: BatchSolver, l2: float, rho: float
    ) -> None:
        assert checker.hessian
        self._fit, self._dataset, self._share, self._l2 = fit, local, share, l2
        self._hessian, self.rho, self._passes = checker.hessian, rho, 0
        self._metric, self._outputs = self._hessian.diagonal.reshape(-1).clip(1e-300), local.targets.outputs
        self._local_loss = CentredObjective(self._evaluate, self._hessian.means)
        total, l1 = self._local_loss.point_of(checker.current), fit.settings.l1
        self._z, self._local = total.x, self._local_loss(total.x)
        # The duals start as they would be at an optimum, and so are rebuilt from the weights alone.
        of_penalty = l2 * self._z + np.where(self._z, l1 * np.sign(self._z), -total.gradient.clip(-l1, l1))
        of_penalty[: self._outputs] = 0
        self._dual = share * (total.gradient + of_penalty) - self._local.gradient
        self._preconditioners: dict[float, Preconditioner] = {}

    @property
    def weights(self) -> Floats:
        return self._uncentre(self._local_loss.weights_at(self._z))

    def step(self, max_passes: int) -> int:
        """Updates the local solution, z, the dual and rho, and returns the passes that the busiest rank made."""
        fit, rhos, self._passes = self._fit, self.rho * self._metric, 0
        if self._share:
            self._fit_locally(self._share * rhos, max_passes)
        relaxed = self._z + _RELAXATION * (self._local.x - self._z)
        sums = fit.communicator.allreduce(self._share * rhos * relaxed + self._dual)
        z = (sums - sums.clip(-fit.settings.l1, fit.settings.l1)) / (rhos + self._l2)
        z[: self._outputs] = (sums / rhos)[: self._outputs] * fit.intercept
        self._dual += self._share * rhos * (relaxed - z)
        apart, moved, self._z = self._local.x - z, z - self._z, z
        [primal] = allreduce_scalars(fit.communicator, self._share * dot(apart, self._metric * apart))
        dual = dot(moved, self._metric * moved)  # Both are squared residuals.
        factor = 2 if primal > _MAX_IMBALANCE**2 * dual else 0.5 if dual > _MAX_IMBALANCE**2 * primal else 1
        self.rho = min(max(factor * self.rho, _MIN_RHO), _MAX_RHO)
        return int(fit.communicator.allreduce(np.array([self._passes]), "max")[0])

    def _fit_locally(self, rhos: Floats, max_passes: int) -> None:
        """Approximately minimises this rank's augmented Lagrangian."""

        def augment(point: Point) -> Point:
            away = point.x - self._z
            proximal = rhos * away
            value = point.value + dot(away, self._dual + proximal / 2)
            value = value if math.isfinite(value) else math.inf
            return Point(point.x, value, point.gradient + self._dual + proximal, point)

        options, first = (self._preconditioner(), L1Penalty(), _LOCAL_HISTORY), 0.0
        steps = minimise(lambda x: augment(self._local_loss(x)), augment(self._local), *options)
        for point, decrement, _ in islice(steps, _LOCAL_STEPS):
            self._local, first = point.detail, first or decrement
            if decrement < _LOCAL_ACCURACY * first or self._passes >= max_passes:
                break

    def _preconditioner(self) -> Preconditioner:
        if self.rho not in self._preconditioners:
            fit, total, share = self._fit, self._hessian, self._share
            local = total._replace(
                diagonal=total.diagonal * (share * (1 + self.rho)), blocks=total.blocks * share
            )
            inverse = Preconditioner(local, fit.problem.plan.rows, 0, 0, fit.intercept, zero_sum=False)
            self._preconditioners = {self.rho: inverse}
        return self._preconditioners[self.rho]

    def _uncentre(self, distance: Floats) -> Floats:
        return distance if self._fit.centre is None else distance + self._fit.centre

    def _evaluate(self, distance: Floats) -> Evaluation:
        self._passes += 1
        return evaluate(self._dataset, self._dataset.targets.loss, self._uncentre(distance))


solve = partial(converge, stage="ADMM", method=_steps)
