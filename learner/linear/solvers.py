"""The solvers that `--solver` names. Each advances in rounds, from the start or from a round's state.

A state holds `weights`, `l2` and `passes`, and whatever else the solver wants saved or reported.
"""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.collectives import total
from terafit.learner.data.block import Floats
from terafit.learner.data.labels import Tally
from terafit.learner.data.shard import Record
from terafit.learner.linear.batch import BatchSolver, Problem, penalty
from terafit.learner.linear.census import take_census
from terafit.learner.linear.curvature import Curvature
from terafit.learner.linear.examples import Examples
from terafit.learner.linear.objective import losses_between
from terafit.learner.linear.online import Memory
from terafit.learner.linear.online_passes import OnlinePasses
from terafit.learner.linear.penalty_path import FEWEST_ROWS, PenaltyPath
from terafit.learner.linear.products import scatter
from terafit.learner.linear.settings import LinearSettings
from terafit.learner.task import Round, State

_FREE_FEATURES = 1e8
"""Visiting this many takes a fraction of a second, so a small fit goes on well past its tolerance."""
_TINY_FEATURES = 10_000
"""With fewer, a fit goes on to the last digits, so that a row of weight 2 gives just what two rows give."""


@dataclass(frozen=True)
class Fit:
    """What a solver is given. Tables are shared: they follow the union's slots."""

    examples: Examples
    held_out: Examples | None
    tally: Tally
    intercept: bool
    history: int
    earlier: Floats | None
    """The weights of `--init` or `--prior`."""
    prior: bool
    online: OnlinePasses
    note: Callable[[str], None]

    @property
    def settings(self) -> LinearSettings:
        return self.examples.targets.settings

    def null_model(self) -> Floats:
        """Where the penalty is least, with a fitting intercept."""
        if self.prior and self.earlier is not None:
            return self.earlier
        weights = np.zeros((self.examples.union.size, self.examples.targets.outputs))
        weights[0] = self.examples.targets.constant_model(self.tally) * self.intercept
        self.examples.union.communicator.broadcast(weights[0])  # Logarithms differ by processor.
        return weights


def _state(**values: Any) -> State:
    return {name: np.asarray(value) for name, value in values.items()}


def solve_online(fit: Fit, state: State | None) -> Iterator[Round]:
    """Online passes, averaged after each."""
    settings = fit.settings
    memory = Memory(*(state[name] for name in Memory._fields)) if state else None
    passes, first_loss = (int(state["passes"]), float(state["progressive_loss"])) if state else (0, math.nan)
    feature_weights = _feature_weights(fit.examples) if settings.l1 or settings.fixed_l2 else None
    while passes < settings.most_passes:
        memory, loss = _averaged_pass(fit, memory, feature_weights)
        passes += 1
        first_loss = loss if passes == 1 else first_loss  # Later passes have seen their rows before.
        yield Round(
            {"stage": "online", "passes": passes, "progressive_loss": loss},
            _state(**memory._asdict(), l2=settings.fixed_l2, passes=passes, progressive_loss=first_loss),
        )


def _averaged_pass(fit: Fit, memory: Memory | None, feature_weights: Floats | None) -> tuple[Memory, float]:
    """The ranks' averaged memory, and their progressive loss."""
    learner, union = fit.online.make(fit.examples, memory, feature_weights), fit.examples.union
    loss, weight = total(union.communicator, learner.loss, learner.weight)
    return learner.average(union, fit.examples.table_shape[0]), loss / weight if weight else math.nan


def _feature_weights(examples: Examples) -> Floats:
    def add(record: Record, table: Floats) -> None:
        for rows, _ in examples.batches(record):
            scatter(rows._replace(values=np.ones_like(rows.values)), rows.weights[:, None].copy(), table)

    return examples.union.combine(examples.sum_over_rows([(examples.table_shape[0], 1)], add)[0])


class _Start(NamedTuple):
    weights: Floats
    l2: float
    passes: int = 0
    curvature: Curvature | None = None


def solve_batch(fit: Fit, state: State | None) -> Iterator[Round]:
    """L-BFGS to the optimum, from the best start at hand."""
    settings, examples = fit.settings, fit.examples
    unit = examples.targets.unit(fit.tally)
    floor = 1e-6 * fit.tally.weight * (unit * unit if settings.loss == "squared" else unit)
    centre = fit.earlier if fit.prior else None
    problem = Problem(
        take_census(examples), fit.intercept, float(settings.l1), centre, unit, floor, fit.history
    )
    if state:
        start = _Start(state["weights"], float(state["l2"]), int(state["passes"]))
    elif settings.fixed_l2 is None and fit.tally.labelled >= FEWEST_ROWS:
        start = yield from _choose_l2(fit, problem)
    else:
        start = yield from _warm_start(fit)
    solver, l2, earlier_passes = (
        BatchSolver(examples, problem, start.weights, start.curvature),
        start.l2,
        start.passes,
    )
    del start, state
    pass_work = problem.census.features * examples.targets.outputs + 100 * examples.union.size + 1e6
    tiny = problem.census.features < _TINY_FEATURES and not examples.targets.loss.kinked
    tightening = 1e-16 if tiny else 1e-4
    for iterate in solver.descend(l2):
        figures = {
            "passes": earlier_passes + solver.passes,
            "objective": iterate.objective,
            "gap": iterate.gap,
        }
        yield Round({"stage": "L-BFGS", **figures}, _state(weights=iterate.weights, l2=l2, **figures))
        wanted = settings.tol * (tightening if solver.passes * pass_work < _FREE_FEATURES else 1)
        if iterate.gap <= wanted or figures["passes"] >= settings.most_passes:
            return


def _choose_l2(fit: Fit, problem: Problem) -> Generator[Round, None, _Start]:
    """The path is the warm start. It cannot begin from an online pass, which has seen the held-out rows."""
    if fit.held_out:
        path = PenaltyPath([(fit.examples, fit.held_out)], problem, fit.null_model())
    else:
        path = PenaltyPath.cross_validating(fit.examples, problem, fit.null_model())
    l2 = yield from path.search()
    fit.note(f"chose --l2 {l2:g} on held-out rows; give that to skip the search")
    return _Start(path.weights, l2, curvature=path.curvature)


def _warm_start(fit: Fit) -> Generator[Round, None, _Start]:
    l2 = fit.settings.fixed_l2
    if l2 is None:
        fit.note(f"using --l2 1: under {FEWEST_ROWS} rows are too few to choose it by")
        l2 = 1.0
    if fit.prior or (fit.earlier is None and fit.settings.solver != "hybrid"):
        return _Start(fit.null_model(), l2)
    if fit.earlier is not None:
        return _Start(_safe_start(fit, fit.earlier, l2), l2)
    memory, loss = _averaged_pass(fit, None, None)
    yield Round({"stage": "online", "passes": 1, "progressive_loss": loss}, {})
    return _Start(_safe_start(fit, memory.weights, l2), l2, passes=1)


def _safe_start(fit: Fit, weights: Floats, l2: float) -> Floats:
    """The best of a few points between the constant model and a warm start.

    An online pass knows no penalty, and on rows sorted by label it ends far worse than no start at all.
    """
    constant, shares = fit.null_model(), np.linspace(0, 1, 5)
    if not np.isfinite(weights).all():
        return constant
    losses, weight = losses_between(fit.examples.sample(), weights, constant[0], shares)
    penalties = shares * penalty(weights[1:], fit.settings.l1, 0) + shares**2 * penalty(weights[1:], 0, l2)
    share = shares[np.argmin(losses * (fit.tally.weight / weight if weight else 0) + penalties)]
    start: Floats = share * weights
    start[0] += (1 - share) * constant[0]
    return start


SOLVERS = {"hybrid": solve_batch, "lbfgs": solve_batch, "online": solve_online}
