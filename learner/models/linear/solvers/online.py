"""`--solver online`: online passes, averaged after each."""

import math
from collections.abc import Iterator

from terafit.learner.models.linear.online import OptimiserState
from terafit.learner.models.linear.solvers.fit import Fit, column_moments, state_of
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.task import Round, State


def solve(fit: Fit, state: State | None) -> Iterator[Round]:
    settings = fit.settings
    memory = OptimiserState(*(state[name] for name in OptimiserState._fields)) if state else None
    feature_weights = column_moments(fit.examples, 0)[0] if settings.l1 or settings.fixed_l2 else None
    for _ in passes_left(fit, state):
        memory, loss = averaged_pass(fit, memory, feature_weights)
        yield (done := after_pass(fit, state, loss, memory._asdict()))
        state = done.state


def averaged_pass(
    fit: Fit, memory: OptimiserState | None, feature_weights: Floats | None
) -> tuple[OptimiserState, float]:
    """The ranks' averaged memory, and their progressive loss."""
    learner, union = fit.online.make(fit.examples, memory, feature_weights), fit.examples.union
    loss, weight = allreduce_scalars(union.communicator, learner.loss, learner.weight)
    return learner.average(union, fit.examples.table_shape[0]), loss / weight if weight else math.nan


def passes_left(fit: Fit, state: State | None) -> range:
    return range(int(state["passes"]) if state else 0, fit.settings.most_passes)


def after_pass(fit: Fit, state: State | None, loss: float, arrays: State) -> Round:
    """The round of any solver that streams. Later passes have seen their rows before, so the first loss is kept."""
    passes, first_loss = (int(state["passes"]) + 1, state["progressive_loss"]) if state else (1, loss)
    return Round(
        {"stage": fit.settings.solver, "passes": passes, "progressive_loss": loss},
        state_of(**arrays, l2=fit.settings.fixed_l2, passes=passes, progressive_loss=first_loss),
    )
