"""`--solver admm`: consensus ADMM, with rho adapted by balancing the residuals.

After Boyd, Parikh, Chu, Peleato and Eckstein, "Distributed Optimization and Statistical Learning via the Alternating
Direction Method of Multipliers" (2011), sections 3.4.1 and 7.1. Each worker fits its own rows by a few steps of
L-BFGS, held near the consensus; the penalties act on the consensus alone. Distances are measured by the
curvature of the centred columns, so rho is free of their scale. The consensus is judged as L-BFGS's iterates are.
"""

import math
from functools import partial
from itertools import islice

import numpy as np

from terafit.learner.models.linear.batch import BatchSolver, Penalised, TrackRecord
from terafit.learner.models.linear.curvature import Curvature
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.lbfgs import L1, Point, minimise
from terafit.learner.models.linear.objective import Evaluation, evaluate
from terafit.learner.models.linear.preconditioner import Preconditioner
from terafit.learner.models.linear.solvers.exact import Patience, Start, Steps, converge
from terafit.learner.models.linear.solvers.fit import Fit
from terafit.learner.models.linear.vectors import dot
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.collectives import allreduce_scalars

_FIRST_RHO, _LEAST_RHO, _MOST_RHO = 0.2, 1e-12, 1e3
_STALE = 0.8
"""Once the objective has fallen to this share, distances are measured anew."""
_IMBALANCE = 3.0
_RELAXATION = 1.5
_LOCAL_STEPS = 10
_LOCAL_ACCURACY = 0.02
_HISTORY = 5


def agree(fit: Fit, start: Start) -> Steps:
    evaluator, chunk = BatchSolver(fit.examples, fit.problem, start.weights, start.curvature), TrackRecord()
    own, share = fit.own_share()
    iterate, patience, passes = (
        evaluator.evaluator(start.weights, start.l2, chunk),
        Patience(300),
        start.passes,
    )
    consensus, measured_at = None, math.inf
    while True:
        yield iterate, passes + evaluator.passes
        if iterate.gap <= fit.settings.tol:
            return None
        if patience.spent(iterate.gap, passes + evaluator.passes):
            return "the workers have stopped drawing nearer to the optimum"
        assert evaluator.curvature
        if not consensus or iterate.objective < _STALE * measured_at:
            measured_at = iterate.objective
            rho = consensus.rho if consensus else _FIRST_RHO
            consensus = _Consensus(fit, own, share, evaluator.curvature, evaluator.evaluation, start.l2, rho)
        passes += consensus.step(fit.settings.most_passes - passes - evaluator.passes - 1)
        iterate = evaluator.evaluator(consensus.weights, start.l2, chunk)


class _Consensus:
    """Its vectors are flat, centred as `Penalised` has them, and measured from the penalty's centre."""

    def __init__(
        self,
        fit: Fit,
        own: Examples,
        share: float,
        curvature: Curvature,
        at: Evaluation,
        l2: float,
        rho: float,
    ) -> None:
        self._fit, self._own, self._share, self._l2 = fit, own, share, l2
        self._curvature, self.rho, self._passes = curvature, rho, 0
        self._metric, self._outputs = curvature.diagonal.reshape(-1).clip(1e-300), at.weights.shape[1]
        self._loss = Penalised(self._evaluate, curvature.means, 0, 0)
        whole = self._loss.at(at)
        self._z, self._local = whole.x, self._loss(whole.x)
        # The duals start as they would be at an optimum, and so are rebuilt from the weights alone.
        l1 = fit.settings.l1
        of_penalty = l2 * self._z + np.where(self._z, l1 * np.sign(self._z), -whole.gradient.clip(-l1, l1))
        of_penalty[: self._outputs] = 0
        self._dual = share * (whole.gradient + of_penalty) - self._local.gradient
        self._preconditioners: dict[float, Preconditioner] = {}

    @property
    def weights(self) -> Floats:
        return self._uncentred(self._loss.weights_at(self._z))

    def step(self, most_passes: int) -> int:
        """Returns the passes of the busiest worker."""
        fit, stiffness, self._passes = self._fit, self.rho * self._metric, 0
        if self._share:
            self._fit_locally(self._share * stiffness, most_passes)
        relaxed = self._z + _RELAXATION * (self._local.x - self._z)
        pulls = fit.communicator.allreduce(self._share * stiffness * relaxed + self._dual)
        z = (pulls - pulls.clip(-fit.settings.l1, fit.settings.l1)) / (stiffness + self._l2)
        z[: self._outputs] = (pulls / stiffness)[: self._outputs] * fit.intercept
        self._dual += self._share * stiffness * (relaxed - z)
        apart, moved, self._z = self._local.x - z, z - self._z, z
        [disagreement] = allreduce_scalars(fit.communicator, self._share * dot(apart, self._metric * apart))
        progress = dot(moved, self._metric * moved)
        factor = (
            2
            if disagreement > _IMBALANCE**2 * progress
            else 0.5
            if progress > _IMBALANCE**2 * disagreement
            else 1
        )
        self.rho = min(max(factor * self.rho, _LEAST_RHO), _MOST_RHO)
        return int(fit.communicator.allreduce(np.array([self._passes]), "max")[0])

    def _fit_locally(self, stiffness: Floats, most_passes: int) -> None:
        def held(point: Point) -> Point:
            away = point.x - self._z
            pull = stiffness * away
            value = point.value + dot(away, self._dual + pull / 2)
            return Point(
                point.x,
                value if math.isfinite(value) else math.inf,
                point.gradient + self._dual + pull,
                point,
            )

        steps = minimise(
            lambda x: held(self._loss(x)), held(self._local), self._preconditioner(), L1(0, 0), _HISTORY
        )
        first = 0.0
        for point, decrement, _ in islice(steps, _LOCAL_STEPS):
            self._local, first = point.detail, first or decrement
            if decrement < _LOCAL_ACCURACY * first or self._passes >= most_passes:
                break

    def _preconditioner(self) -> Preconditioner:
        if self.rho not in self._preconditioners:
            fit, whole = self._fit, self._curvature
            own = whole._replace(
                diagonal=whole.diagonal * (self._share * (1 + self.rho)), blocks=whole.blocks * self._share
            )
            self._preconditioners = {
                self.rho: Preconditioner(own, fit.problem.census, 0, 0, fit.intercept, False)
            }
        return self._preconditioners[self.rho]

    def _uncentred(self, distance: Floats) -> Floats:
        return distance if self._fit.centre is None else distance + self._fit.centre

    def _evaluate(self, distance: Floats) -> Evaluation:
        self._passes += 1
        return evaluate(self._own, self._own.targets.loss, self._uncentred(distance))


solve = partial(converge, stage="ADMM", method=agree)
