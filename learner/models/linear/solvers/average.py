"""`--solver average`: each worker fits its own rows, and their weights are averaged once. Approximate.

After Zinkevich, Weimer, Smola and Li, "Parallelized Stochastic Gradient Descent" (2010). A worker has the share of
the penalties that it has of the rows' weight, and that share of the vote.
"""

from collections.abc import Iterator

import numpy as np

from terafit.learner.models.linear.batch import BatchSolver, Problem, penalty
from terafit.learner.models.linear.census import take_census
from terafit.learner.models.linear.objective import losses_between
from terafit.learner.models.linear.solvers.exact import starting
from terafit.learner.models.linear.solvers.fit import Fit, state_of
from terafit.learner.task import Round, State


def solve(fit: Fit, state: State | None) -> Iterator[Round]:
    if state and "objective" in state:
        return
    start = yield from starting(fit, state)
    settings, (own, share) = fit.settings, fit.own_share()
    weights, passes = np.zeros_like(start.weights), 0
    if share:
        l1, floor = share * settings.l1, share * fit.floor
        problem = Problem(take_census(own), fit.intercept, l1, fit.centre, fit.unit, floor, fit.history)
        solver = BatchSolver(own, problem, start.weights)
        for iterate in solver.descend(share * start.l2):
            if iterate.gap <= settings.tol or solver.passes >= settings.most_passes:
                break
        weights, passes = share * solver.weights, solver.passes
    fit.communicator.allreduce(weights)
    passes = int(fit.communicator.allreduce(np.array([passes]), "max")[0])
    [loss], _ = losses_between(fit.examples, weights, weights[0], np.ones(1))
    distance = weights if fit.centre is None else weights - fit.centre
    figures = {"passes": passes + 1, "objective": float(loss) + penalty(distance[1:], settings.l1, start.l2)}
    yield Round({"stage": "average", **figures}, state_of(weights=weights, l2=start.l2, **figures))
