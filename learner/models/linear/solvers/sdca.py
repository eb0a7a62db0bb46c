"""`--solver sdca`: dual coordinate ascent for the logistic losses. It suits rows of many rare features, as text has."""

from collections.abc import Iterator

from terafit.learner.models.linear.softmax_dual import DualSolver
from terafit.learner.models.linear.solvers.exact import Patience, Start, Steps, converge
from terafit.learner.models.linear.solvers.fit import Fit
from terafit.learner.task import Round, State


def solve(fit: Fit, state: State | None) -> Iterator[Round]:
    if fit.held_in_memory:
        return converge(fit, state, "SDCA", ascend, path_solver=DualSolver)
    return converge(fit, state, "SDCA", _give_up)


def ascend(fit: Fit, start: Start) -> Steps:
    solver, patience = DualSolver(fit.examples, fit.problem, start.weights), Patience(20)
    tol, due = fit.settings.tol, 16
    for estimate in solver.gaps(start.l2):
        # A check costs a pass, so it waits until the estimate promises the end, or the passes have doubled.
        if estimate > 4 * tol and solver.passes < min(due, fit.settings.most_passes - start.passes - 1):
            continue
        iterate, due = solver.check(), 2 * solver.passes
        yield iterate, start.passes + solver.passes
        if iterate.gap <= tol:
            break
        if patience.spent(iterate.gap, solver.passes):
            return "the duality gap has stopped shrinking"
    return None


def _give_up(fit: Fit, start: Start) -> Steps:
    yield from ()
    return "it needs all the rows in the memory of one worker"
