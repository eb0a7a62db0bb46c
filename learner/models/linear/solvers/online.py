"""`--solver online`: each worker makes an online pass over its rows, and they average their weights after each."""

import math
from collections.abc import Iterator

from terafit.learner.models.linear.data.column_statistics import column_moments
from terafit.learner.models.linear.online.learner import OptimiserState
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.states import make_state
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.task import Round, State


def solve(fit: FitContext, state: State | None) -> Iterator[Round]:
    averaged = OptimiserState(*(state[name] for name in OptimiserState._fields)) if state else None
    feature_weights = column_moments(fit.dataset, 0)[0] if fit.settings.l1 or fit.settings.fixed_l2 else None
    for _ in passes_left(fit, state):
        averaged, loss = averaged_pass(fit, averaged, feature_weights)
        yield (done := streaming_round(fit, state, loss, averaged._asdict()))
        state = done.state


def averaged_pass(
    fit: FitContext, start: OptimiserState | None, feature_weights: Floats | None
) -> tuple[OptimiserState, float]:
    """Makes an online pass on every rank, and returns their averaged state and their mean progressive loss.

    Penalties apply only with `feature_weights`, the total weight of each feature's rows.
    """
    learner = fit.online.make_pass(fit.dataset, start, feature_weights)
    loss, weight = allreduce_scalars(fit.communicator, learner.loss, learner.weight)
    return learner.average(fit.dataset.union, fit.dataset.local_size), loss / weight if weight else math.nan


def passes_left(fit: FitContext, state: State | None) -> range:
    return range(int(state["passes"]) if state else 0, fit.settings.max_passes)


def streaming_round(fit: FitContext, state: State | None, loss: float, arrays: State) -> Round:
    """Returns a streaming solver's `Round` after a pass.

    Its state keeps the first pass's progressive loss, since only that pass predicts rows not yet seen.
    """
    passes, first_loss = (int(state["passes"]) + 1, state["progressive_loss"]) if state else (1, loss)
    state = make_state(**arrays, l2=fit.settings.fixed_l2, passes=passes, progressive_loss=first_loss)
    return Round({"stage": fit.settings.solver, "passes": passes, "progressive_loss": loss}, state)
