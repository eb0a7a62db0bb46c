"""The solvers that `--solver` names. Each advances in rounds, from the start or from a round's state."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from terafit.learner.collectives import total
from terafit.learner.data.block import Floats
from terafit.learner.data.labels import Tally
from terafit.learner.data.shard import Record
from terafit.learner.linear.batch import BatchSolver, Problem, penalty
from terafit.learner.linear.census import take_census
from terafit.learner.linear.examples import Examples
from terafit.learner.linear.objective import losses_between
from terafit.learner.linear.online import Memory, OnlineLearner
from terafit.learner.linear.penalty_path import FEWEST_ROWS, PenaltyPath
from terafit.learner.linear.products import scatter
from terafit.learner.linear.settings import Settings
from terafit.learner.task import Json, Round, State

_FREE_FEATURES = 2e8
"""Visiting this many takes a fraction of a second, so a small fit goes on well past its tolerance."""


@dataclass(frozen=True)
class Fit:
    """What a solver is given. Tables are shared: they follow the union's slots."""

    examples: Examples
    tally: Tally
    intercept: bool
    history: int
    start: Memory | None
    """From `--init`."""
    online_pass: Callable[[Memory | None, Floats | None], OnlineLearner]
    """This rank's learner after a pass from a shared memory, or after the first pass."""
    note: Callable[[str], None]

    @property
    def settings(self) -> Settings:
        return self.examples.targets.settings

    def constant_model(self) -> Floats:
        weights = np.zeros((self.examples.union.size, self.examples.targets.outputs))
        weights[0] = self.examples.targets.constant_model(self.tally) * self.intercept
        self.examples.union.communicator.broadcast(weights[0])  # Logarithms differ by processor.
        return weights


class Solution(NamedTuple):
    tables: State
    """`weights`, and whatever else the model keeps."""
    summary: Json


Solving = Generator[Round, None, Solution]


def solve_online(fit: Fit, state: State | None) -> Solving:
    """Online passes, averaged after each."""
    settings, union = fit.settings, fit.examples.union
    memory = Memory(*(state[name] for name in Memory._fields)) if state else None
    passes, loss = (int(state["passes"]), float(state["loss"])) if state else (0, math.nan)
    penalised = settings.l1 or settings.fixed_l2
    feature_weights = _feature_weights(fit.examples) if penalised else None
    while passes < settings.most_passes:
        learner = fit.online_pass(memory, feature_weights)
        memory, passes = learner.average(union, fit.examples.table_shape[0]), passes + 1
        pass_loss = _progressive_loss(fit, learner)
        loss = pass_loss if passes == 1 else loss  # Later passes have seen their rows before.
        progress = {"stage": "online", "passes": passes, "progressive_loss": pass_loss}
        yield Round(progress, memory._asdict() | {"passes": np.array(passes), "loss": np.array(loss)})
    assert memory
    summary = {"l2": settings.fixed_l2, "passes": passes, "progressive_loss": loss}
    return Solution(memory._asdict(), summary | {"objective": None, "converged": None})


def _feature_weights(examples: Examples) -> Floats:
    def add(record: Record, table: Floats) -> None:
        for rows, _ in examples.batches(record):
            scatter(rows._replace(values=np.ones_like(rows.values)), rows.weights[:, None].copy(), table)

    return examples.union.combine(examples.sum_over_rows([(examples.table_shape[0], 1)], add)[0])


def _progressive_loss(fit: Fit, learner: OnlineLearner) -> float:
    loss, weight = total(fit.examples.union.communicator, learner.loss, learner.weight)
    return loss / weight if weight else math.nan


def solve_batch(fit: Fit, state: State | None) -> Solving:
    """L-BFGS to the optimum: for the hybrid, from the averaged online pass, or from the path that chose l2."""
    settings, examples = fit.settings, fit.examples
    unit = examples.targets.unit(fit.tally)
    floor = 1e-6 * fit.tally.weight * (unit * unit if settings.loss == "squared" else unit)
    problem = Problem(take_census(examples), fit.intercept, float(settings.l1), unit, floor, fit.history)
    l2, curvature, passes = settings.fixed_l2, None, 0
    if state:
        weights, l2, passes = state["weights"], float(state["l2"]), int(state["passes"])
    elif l2 is None and fit.tally.labelled >= FEWEST_ROWS:
        # Not from an online pass or --init, which may have seen the held-out rows.
        path = PenaltyPath.cross_validating(examples, problem, fit.constant_model())
        search = path.search()
        try:
            while True:
                yield Round(next(search), {})
        except StopIteration as found:
            l2, weights, curvature = found.value, path.weights, path.curvature
        del path, search
        fit.note(f"chose --l2 {l2:g} on held-out rows; give that to skip the search")
    else:
        if l2 is None:
            fit.note(f"using --l2 1: under {FEWEST_ROWS} rows are too few to choose it by")
            l2 = 1.0
        weights = fit.constant_model()
        if fit.start:
            weights = _safe_start(fit, fit.start.weights, weights, l2)
        elif settings.solver == "hybrid":
            learner = fit.online_pass(None, None)
            online, loss = (
                learner.average(examples.union, examples.table_shape[0]).weights,
                _progressive_loss(fit, learner),
            )
            del learner
            yield Round({"stage": "online", "passes": 1, "progressive_loss": loss}, {})
            weights, passes = _safe_start(fit, online, weights, l2), 1
            del online

    assert l2 is not None
    solver = BatchSolver(examples, problem, weights, curvature)
    del weights, curvature
    pass_work = problem.census.features * examples.targets.outputs + 100 * examples.union.size + 1e6
    for iterate in solver.descend(l2):
        done = passes + solver.passes
        progress = {"stage": "L-BFGS", "passes": done, "objective": iterate.objective, "gap": iterate.gap}
        yield Round(progress, {"weights": iterate.weights, "l2": np.array(l2), "passes": np.array(done)})
        wanted = settings.tol * (1e-4 if solver.passes * pass_work < _FREE_FEATURES else 1)
        if iterate.gap <= wanted or done >= settings.most_passes:
            break
    summary = {"l2": l2, "passes": done, "objective": iterate.objective, "gap": iterate.gap}
    return Solution({"weights": iterate.weights}, summary | {"converged": iterate.gap <= settings.tol})


def _safe_start(fit: Fit, weights: Floats, constant: Floats, l2: float) -> Floats:
    """The best of a few points between the constant model and a warm start.

    An online pass knows no penalty, and on rows sorted by label it ends far worse than no start at all.
    """
    if not np.isfinite(weights).all():
        return constant
    shares = np.linspace(0, 1, 5)
    losses, weight = losses_between(fit.examples.sample(), weights, constant[0], shares)
    penalties = shares * penalty(weights[1:], fit.settings.l1, 0) + shares**2 * penalty(weights[1:], 0, l2)
    share = shares[np.argmin(losses * (fit.tally.weight / weight if weight else 0) + penalties)]
    return np.array(share * weights + (1 - share) * constant)


SOLVERS = {"hybrid": solve_batch, "lbfgs": solve_batch, "online": solve_online}
