"""The outer loop of the solvers that converge: their start, `--l2 auto`, their stop, and the fallback to L-BFGS."""

import math
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from terafit.learner.models.linear.batch.hessian import HessianApproximation
from terafit.learner.models.linear.batch.objective import losses_along, penalty
from terafit.learner.models.linear.batch.penalty_path import (
    PathSolver,
    PenaltyPath,
    cross_validation_folds,
    round_penalty,
)
from terafit.learner.models.linear.batch.solver import BatchSolver, Iterate
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.solvers.online import averaged_pass
from terafit.learner.models.linear.states import make_state
from terafit.learner.runtime.arrays import Floats
from terafit.learner.task import Round, Rounds, State

TINY_FEATURES = 10_000
"""With fewer non-zeros, a fit goes on to the last digits, so that a row of weight 2 gives just what two rows give."""
GAP_STALLED = "the duality gap has stopped shrinking"
_CHEAP_WORK = 1e8
"""Visiting this many values takes a fraction of a second, so until then a fit goes on well past its tolerance."""
_MIN_PATH_ROWS = 10
"""With fewer rows, a fifth of them is at most one, which cannot rank penalties."""


class Start(NamedTuple):
    """The point that a method starts from. It is `warm` if it is better than the null model."""

    weights: Floats
    l2: float
    passes: int = 0
    hessian: HessianApproximation | None = None
    warm: bool = True


Steps = Generator[tuple[Iterate, int], None, str | None]
"""A method's iterates, each with the passes made so far. A method that gives up returns the reason."""


def converge(
    fit: FitContext,
    state: State | None,
    stage: str,
    method: Callable[[FitContext, Start], Steps],
    *,
    online_start: bool = False,
    path_solver: type[PathSolver] = BatchSolver,
) -> Iterator[Round]:
    """Runs `method` from the best start, and yields a round for each iterate. If it gives up, L-BFGS takes over."""
    # A search starts at the strongest penalty, where the null model is nearer than an online pass would get.
    online = online_start and not (fit.search_cache and fit.held_out)
    start = yield from find_start(fit, state, online=online, path_solver=path_solver)
    steps, l2, passes, weights = method(fit, start), start.l2, start.passes, start.weights
    extra: dict[str, float] = {}
    rise, lowest = 0.0, float(state["lowest"]) if state and "lowest" in state else math.inf
    del start, state
    while passes < fit.settings.max_passes or "gap" not in extra:
        try:
            iterate, passes = next(steps)
        except StopIteration as end:
            risen = rise > fit.settings.tol and "handed_over" not in extra
            if not (reason := end.value or (risen and "the objective has risen")):
                return
            fit.note(f"{stage} hands over to L-BFGS: {reason}")
            stage, extra = "L-BFGS", {"handed_over": passes}
            steps = batch_steps(fit, Start(_safe_start(fit, weights, l2), l2, passes))
            continue
        # The optimum is no higher than any objective so far, whatever the method's own test may say.
        lowest = min(lowest, iterate.objective) if iterate.measured else lowest
        rise = (iterate.objective - lowest) / max(iterate.objective, fit.min_objective)
        gap = max(iterate.gap, rise)
        weights, extra = iterate.weights, extra | {"gap": gap, "lowest": lowest}
        progress = {"passes": passes, "objective": iterate.objective, "gap": gap}
        yield Round({"stage": stage, **progress}, make_state(weights=weights, l2=l2, **progress | extra))


def batch_steps(fit: FitContext, start: Start, solver_class: type[BatchSolver] = BatchSolver) -> Steps:
    """Runs L-BFGS, or another method under the same preconditioner, until the gap is within the tolerance."""
    dataset, problem, l2, earlier_passes = fit.dataset, fit.problem, start.l2, start.passes
    cache = fit.search_cache if fit.settings.path_position() is not None else None
    reused = cache and cache.solver and cache.solver.reuse(dataset)
    solver = reused or solver_class(dataset, problem, start.weights, start.hessian)
    if cache:
        cache.solver = solver
    solver.max_passes = fit.settings.max_passes - earlier_passes
    del start
    pass_work = problem.plan.features * dataset.targets.outputs + 100 * dataset.union.size + 1e6
    tiny = problem.plan.features < TINY_FEATURES and not dataset.targets.loss.kinked
    tightening = 1e-16 if tiny else 0.1 if cache and fit.held_out else 1e-4
    iterates = solver.iterates(l2)
    for iterate in _skip_until_moved(iterates, solver.weights) if reused else iterates:
        yield iterate, earlier_passes + solver.passes
        if iterate.gap <= fit.settings.tol * (tightening if solver.passes * pass_work < _CHEAP_WORK else 1):
            break
    return None


def _skip_until_moved(iterates: Iterator[Iterate], start: Floats) -> Iterator[Iterate]:
    """Drops the iterates at `start`: a trial that stopped there would only repeat the last trial's loss."""
    for iterate in iterates:
        if not np.array_equal(iterate.weights, start):
            break
    yield iterate
    yield from iterates


class StallDetector:
    """Detects that a solver's gap has stopped shrinking.

    It has if the gap has not halved for over `patience` passes, and for over half of all the passes so far.
    """

    def __init__(self, patience: int) -> None:
        self._patience, self._best, self._best_at = patience, np.inf, 0.0

    def has_stalled(self, gap: float, passes: float) -> bool:
        if gap < self._best / 2:
            self._best, self._best_at = gap, passes
        return passes - self._best_at > max(self._patience, self._best_at) or not np.isfinite(gap)


def find_start(
    fit: FitContext, state: State | None, *, online: bool = False, path_solver: type[PathSolver] = BatchSolver
) -> Rounds[Start]:
    """Returns the penalty and the best start: a state, the penalty path, `--init`, an online pass or a constant."""
    if state:
        return Start(state["weights"], float(state["l2"]), int(state["passes"]))
    l2 = fit.settings.fixed_l2
    if l2 is None and fit.label_stats.labelled >= _MIN_PATH_ROWS:
        return (yield from _choose_l2(fit, path_solver))
    if l2 is None:
        l2 = round_penalty(fit.square_range[1], fit.penalty_unit)
        fit.note(f"using {_flags(fit, l2)}: under {_MIN_PATH_ROWS} rows are too few to choose the penalty by")
    if fit.prior or (fit.initial_weights is None and not online):
        return Start(fit.null_model(), l2, warm=False)
    if fit.initial_weights is not None:
        return Start(_safe_start(fit, fit.initial_weights, l2), l2)
    averaged, loss = averaged_pass(fit, None, None)
    yield Round({"stage": "online", "passes": 1, "progressive_loss": loss}, {})
    return Start(_safe_start(fit, averaged.weights, l2), l2, passes=1)


def _choose_l2(fit: FitContext, solver: type[PathSolver]) -> Rounds[Start]:
    """Chooses `l2` by held-out loss. It cannot start from an online pass, which has seen the held-out rows."""
    folds = (
        [(fit.dataset, fit.held_out)] if fit.held_out else cross_validation_folds(fit.dataset, fit.problem)
    )
    path = PenaltyPath(folds, fit.problem, fit.null_model(), solver)
    l2 = yield from path.search(fit.penalty_unit, *fit.square_range)
    if not fit.held_out:
        intercepts = fit.dataset.targets.constant_model(fit.label_stats)
        fit.cross_validated.append(path.compare_with_constant(intercepts))
    fit.note(f"chose {_flags(fit, l2)} on held-out rows; give those flags to skip the search")
    return Start(path.weights, l2, hessian=path.hessian)


def _flags(fit: FitContext, l2: float) -> str:
    return f"--l2 {l2:g} --scale {fit.settings.scale}"


def _safe_start(fit: FitContext, weights: Floats, l2: float) -> Floats:
    """Returns the best of a few points between the null model and a warm start, by their objective on a sample.

    An online pass knows no penalty, and on rows sorted by label it ends far worse than no start at all.
    """
    constant, shares = fit.null_model(), np.linspace(0, 1, 5)
    if not np.isfinite(weights).all():
        return constant
    if fit.prior:
        return weights
    losses, weight = losses_along(fit.dataset.sample(), constant[0], weights, shares)
    penalties = shares * penalty(weights[1:], fit.settings.l1, 0) + shares**2 * penalty(weights[1:], 0, l2)
    share = shares[np.argmin(losses * (fit.label_stats.weight / weight if weight else 0) + penalties)]
    start: Floats = share * weights
    start[0] += (1 - share) * constant[0]
    return start
