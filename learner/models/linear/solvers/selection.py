"""Chooses the solver for `--solver auto`, by the measurements in docs/benchmarks/solvers.md, and runs it."""

from collections.abc import Iterator
from importlib import import_module

import numpy as np

from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.linear.solvers.bootstrap import bootstrap
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.solvers.convergence import TINY_FEATURES
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.task import Round, State

_MAX_THREADS = 8
"""Coordinate steps run on one thread and the hybrid's passes on all, so with more threads the hybrid is chosen."""
_FEW_FEATURES, _LONG_ROW = 3e6, 100
"""Primal coordinate steps win for a sparse lasso of under `_FEW_FEATURES` non-zeros. Dual steps win for logistic loss
on more than that, if rows have over `_LONG_ROW` each.
"""
_MAX_ROWS_PER_SLOT = 4
"""With fewer rows for each slot, L-BFGS spends its time on the weights, and not on the rows."""


def run_solver(fit: FitContext, state: State | None) -> Iterator[Round]:
    """Yields the solver's rounds. numpy's warnings are off within them, as a line search expects overflows."""
    rounds = bootstrap(_solve, fit, state) if fit.settings.bootstrap else _solve(fit, state)
    del state  # It may be large, and the solver soon has a newer one.
    while True:
        with np.errstate(all="ignore"):
            done = next(rounds, None)
        if done is None:
            return
        yield done


def _solve(fit: FitContext, state: State | None) -> Iterator[Round]:
    module = import_module(f"{__package__}.{choose_solver(fit).replace('-', '_')}")
    rounds: Iterator[Round] = module.solve(fit, state)
    return rounds


def choose_solver(fit: FitContext) -> str:
    """Returns the name of the solver to run. `auto` is the hybrid, unless another is clearly quicker on such data."""
    settings, dataset, loss = fit.settings, fit.dataset, fit.dataset.targets.loss
    rows, slots, cold = fit.label_stats.labelled, dataset.union.size, fit.initial_weights is None
    if settings.solver != "auto":
        return settings.solver
    if fit.label_stats.features < TINY_FEATURES:
        return "hybrid"
    sparse = slots * _MAX_ROWS_PER_SLOT > rows and fit.label_stats.features < rows * slots / 20
    text = dataset.scaling and len(dataset.scaling.terms)
    if sparse and (loss.multiclass or text) and settings.allows("sdca") and fit.fits_in_memory and cold:
        return "sdca"
    # A search and early stopping both rely on L-BFGS's steady progress.
    if fit.search_cache or (fit.held_out and settings.early_stop):
        return "hybrid"
    alone = fit.communicator.size == 1 and dataset.shard.threads <= _MAX_THREADS
    features = dataset.local_features
    if settings.l1 and settings.allows("cocoa-primal"):
        few_and_sparse = alone and features < min(_FEW_FEATURES, rows * slots / 2)
        return "cocoa-primal" if slots > rows or few_and_sparse else "hybrid"
    wide = slots > rows and features > max(_LONG_ROW * rows, _FEW_FEATURES)
    suited = loss.kinked or (loss.gives_probabilities and settings.fixed_l2 and cold and wide)
    return "cocoa" if alone and loss.binary and suited and settings.allows("cocoa") else "hybrid"


def starts_online(spec: TrainingSpec[LinearSettings]) -> bool:
    """Returns whether to make the hybrid's online pass while parsing: not where `auto` is likely to choose CoCoA."""
    settings, loss = spec.settings, spec.settings.loss_function
    dual = loss.binary and (loss.kinked or (loss.gives_probabilities and spec.source.features.interactions))
    hybrid = settings.solver == "hybrid" or (settings.solver == "auto" and not dual)
    return hybrid and settings.fixed_l2 is not None
