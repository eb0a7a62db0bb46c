"""What the solvers that converge have in common: the start, `--l2 auto`, the stop, and who takes over."""

import math
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from terafit.learner.models.linear.batch import BatchSolver, Iterate, penalty
from terafit.learner.models.linear.curvature import Curvature
from terafit.learner.models.linear.objective import losses_between
from terafit.learner.models.linear.penalty_path import FEWEST_ROWS, PathSolver, PenaltyPath, in_units
from terafit.learner.models.linear.solvers.fit import Fit, state_of
from terafit.learner.models.linear.solvers.online import averaged_pass
from terafit.learner.runtime.arrays import Floats
from terafit.learner.task import Round, State

_FREE_FEATURES = 1e8
"""Visiting this many takes a fraction of a second, so a small fit goes on well past its tolerance."""
TINY_FEATURES = 10_000
"""With fewer, a fit goes on to the last digits, so that a row of weight 2 gives just what two rows give."""


class Start(NamedTuple):
    weights: Floats
    l2: float
    passes: int = 0
    curvature: Curvature | None = None
    warm: bool = True


Steps = Generator[tuple[Iterate, int], None, str | None]
"""Iterates, each with the passes made so far. A method that ends with a reason has given up."""
Method = Callable[[Fit, Start], Steps]


def converge(
    fit: Fit,
    state: State | None,
    stage: str,
    method: Method,
    *,
    online_start: bool = False,
    path_solver: type[PathSolver] = BatchSolver,
) -> Iterator[Round]:
    """The rounds of a method. Where it gives up, L-BFGS goes on from its last iterate."""
    on_path = bool(
        fit.trail and fit.held_out
    )  # It starts at the strongest penalty, close to no model at all.
    start = yield from starting(fit, state, online=online_start and not on_path, path_solver=path_solver)
    steps, l2, passes, weights = method(fit, start), start.l2, start.passes, start.weights
    more: dict[str, float] = {}
    rise = 0.0
    lowest = float(state["lowest"]) if state and "lowest" in state else math.inf
    del start, state
    while passes < fit.settings.most_passes or "gap" not in more:
        try:
            iterate, passes = next(steps)
        except StopIteration as end:
            risen = rise > fit.settings.tol and "handed_over" not in more
            if not (reason := end.value or (risen and "the objective has risen")):
                return
            fit.note(f"{stage} hands over to L-BFGS: {reason}")
            stage, more = "L-BFGS", {"handed_over": passes}
            steps = descent(fit, Start(_safe_start(fit, weights, l2), l2, passes))
            continue
        # The optimum is no higher than any objective so far, whatever the method's own test may say.
        lowest = min(lowest, iterate.objective) if iterate.measured else lowest
        rise = (iterate.objective - lowest) / max(iterate.objective, fit.floor)
        gap = max(iterate.gap, rise)
        weights, more = iterate.weights, more | {"gap": gap, "lowest": lowest}
        figures = {"passes": passes, "objective": iterate.objective, "gap": gap}
        yield Round({"stage": stage, **figures}, state_of(weights=weights, l2=l2, **figures | more))


def descent(fit: Fit, start: Start, kind: type[BatchSolver] = BatchSolver) -> Steps:
    """The method of L-BFGS, or of another kind of descent under the same preconditioner."""
    examples, problem, l2, initial_model = fit.examples, fit.problem, start.l2, start.passes
    trail = fit.trail if fit.settings.path_position() is not None else None
    carried = trail and trail.solver and trail.solver.carried_over(examples)
    solver = carried or kind(examples, problem, start.weights, start.curvature)
    if trail:
        trail.solver = solver
    solver.most_passes = fit.settings.most_passes - initial_model
    del start
    pass_work = problem.census.features * examples.targets.outputs + 100 * examples.union.size + 1e6
    tiny = problem.census.features < TINY_FEATURES and not examples.targets.loss.kinked
    tightening = 1e-16 if tiny else 0.1 if trail and fit.held_out else 1e-4
    iterates = solver.descend(l2)
    for iterate in _once_moved(iterates, solver.weights) if carried else iterates:
        yield iterate, initial_model + solver.passes
        if iterate.gap <= fit.settings.tol * (
            tightening if solver.passes * pass_work < _FREE_FEATURES else 1
        ):
            break
    return None


def _once_moved(iterates: Iterator[Iterate], start: Floats) -> Iterator[Iterate]:
    """A trial that stayed where the one before it ended would only repeat that one's loss."""
    for iterate in iterates:
        if not np.array_equal(iterate.weights, start):
            break
    yield iterate
    yield from iterates


class Patience:
    """Tells when a method has stopped gaining: its best gap has not halved while its rounds doubled."""

    def __init__(self, least: int) -> None:
        self._least, self._best, self._at = least, np.inf, 0.0

    def spent(self, gap: float, rounds: float) -> bool:
        if gap < self._best / 2:
            self._best, self._at = gap, rounds
        return rounds - self._at > max(self._least, self._at) or not np.isfinite(gap)


def starting(
    fit: Fit, state: State | None, *, online: bool = False, path_solver: type[PathSolver] = BatchSolver
) -> Generator[Round, None, Start]:
    """The best start at hand."""
    if state:
        return Start(state["weights"], float(state["l2"]), int(state["passes"]))
    l2 = fit.settings.fixed_l2
    if l2 is None and fit.label_stats.labelled >= FEWEST_ROWS:
        return (yield from _choose_l2(fit, path_solver))
    if l2 is None:
        l2 = in_units(fit.penalty_squares[1], fit.penalty_unit)
        fit.note(f"using {_flags(fit, l2)}: under {FEWEST_ROWS} rows are too few to choose the penalty by")
    if fit.prior or (fit.initial_model is None and not online):
        return Start(fit.null_model(), l2, warm=False)
    if fit.initial_model is not None:
        return Start(_safe_start(fit, fit.initial_model, l2), l2)
    memory, loss = averaged_pass(fit, None, None)
    yield Round({"stage": "online", "passes": 1, "progressive_loss": loss}, {})
    return Start(_safe_start(fit, memory.weights, l2), l2, passes=1)


def _choose_l2(fit: Fit, kind: type[PathSolver]) -> Generator[Round, None, Start]:
    """The path is the warm start. It cannot begin from an online pass, which has seen the held-out rows."""
    if fit.held_out:
        path = PenaltyPath([(fit.examples, fit.held_out)], fit.problem, fit.null_model(), kind)
    else:
        path = PenaltyPath.cross_validating(fit.examples, fit.problem, fit.null_model(), kind)
    l2 = yield from path.search(fit.penalty_unit, *fit.penalty_squares)
    if not fit.held_out:
        fit.cross_validated.append(path.beside(fit.examples.targets.constant_model(fit.label_stats)))
    fit.note(f"chose {_flags(fit, l2)} on held-out rows; give those flags to skip the search")
    return Start(path.weights, l2, curvature=path.curvature)


def _flags(fit: Fit, l2: float) -> str:
    return f"--l2 {l2:g} --scale {fit.settings.scale}"


def _safe_start(fit: Fit, weights: Floats, l2: float) -> Floats:
    """The best of a few points between the constant model and a warm start.

    An online pass knows no penalty, and on rows sorted by label it ends far worse than no start at all.
    """
    constant, shares = fit.null_model(), np.linspace(0, 1, 5)
    if not np.isfinite(weights).all():
        return constant
    if fit.prior:
        return weights
    losses, weight = losses_between(fit.examples.sample(), weights, constant[0], shares)
    penalties = shares * penalty(weights[1:], fit.settings.l1, 0) + shares**2 * penalty(weights[1:], 0, l2)
    share = shares[np.argmin(losses * (fit.label_stats.weight / weight if weight else 0) + penalties)]
    start: Floats = share * weights
    start[0] += (1 - share) * constant[0]
    return start
