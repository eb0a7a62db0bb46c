"""`--solver sdca`: stochastic dual coordinate ascent for logistic and multinomial loss, which suits sparse text."""

from collections.abc import Iterator

from terafit.learner.models.linear.coordinate.softmax_dual import SoftmaxDualSolver
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.solvers.convergence import (
    GAP_STALLED,
    StallDetector,
    Start,
    Steps,
    converge,
)
from terafit.learner.task import Round, State


def solve(fit: FitContext, state: State | None) -> Iterator[Round]:
    if fit.fits_in_memory:
        return converge(fit, state, "SDCA", _steps, path_solver=SoftmaxDualSolver)
    return converge(fit, state, "SDCA", _steps)


def _steps(fit: FitContext, start: Start) -> Steps:
    if not fit.fits_in_memory:
        return "it needs all the rows in the memory of one worker"
    solver, stall = SoftmaxDualSolver(fit.dataset, fit.problem, start.weights), StallDetector(20)
    tol, due = fit.settings.tol, 16
    for estimate in solver.gaps(start.l2):
        # A check costs a pass, so it waits until the estimate nears the tolerance, or the passes have doubled.
        if estimate > 4 * tol and solver.passes < min(due, fit.settings.max_passes - start.passes - 1):
            continue
        iterate, due = solver.check(), 2 * solver.passes
        yield iterate, start.passes + solver.passes
        if iterate.gap <= tol:
            break
        if stall.has_stalled(iterate.gap, solver.passes):
            return GAP_STALLED
    return None
