"""`--solver average`: each worker fits its own rows, and their weights are averaged once. The result is approximate.

After Zinkevich, Weimer, Smola and Li, "Parallelized Stochastic Gradient Descent" (2010). A worker's share of the
penalties, and its weight in the average, are its share of the rows' total weight.
"""

from collections.abc import Iterator

import numpy as np

from terafit.learner.models.linear.batch.hessian_plan import plan_hessian
from terafit.learner.models.linear.batch.objective import penalty, total_loss
from terafit.learner.models.linear.batch.solver import BatchSolver, Problem
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.solvers.convergence import find_start
from terafit.learner.models.linear.states import make_state
from terafit.learner.task import Round, State


def solve(fit: FitContext, state: State | None) -> Iterator[Round]:
    if state and "objective" in state:
        return
    start = yield from find_start(fit, state)
    settings, (local, share) = fit.settings, fit.local_dataset()
    weights, passes = np.zeros_like(start.weights), 0
    if share:
        limits = fit.score_unit, share * fit.min_objective, fit.memory.history
        problem = Problem(plan_hessian(local), fit.intercept, share * settings.l1, fit.centre, *limits)
        solver = BatchSolver(local, problem, start.weights)
        for gap in solver.gaps(share * start.l2):
            if gap <= settings.tol or solver.passes >= settings.max_passes:
                break
        weights, passes = share * solver.weights, solver.passes
    fit.communicator.allreduce(weights)
    passes = int(fit.communicator.allreduce(np.array([passes]), "max")[0])
    distance = weights if fit.centre is None else weights - fit.centre
    objective = total_loss(fit.dataset, weights)[0] + penalty(distance[1:], settings.l1, start.l2)
    progress = {"passes": passes + 1, "objective": objective}
    yield Round({"stage": "average", **progress}, make_state(weights=weights, l2=start.l2, **progress))
