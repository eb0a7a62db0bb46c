"""Which solver runs."""

from collections.abc import Iterator
from importlib import import_module

from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.linear.solvers.exact import TINY_FEATURES
from terafit.learner.models.linear.solvers.fit import Fit
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.task import Round, State

_MOST_THREADS = 8
"""Coordinate steps run on one thread, and the hybrid's passes on all."""
_FEW_FEATURES = 3e6
_LONG_ROW = 100
_ROWS_A_SLOT = 4


def rounds_of(fit: Fit, state: State | None) -> Iterator[Round]:
    if fit.settings.bootstrap:
        from terafit.learner.models.linear.solvers.bootstrap import bagged

        return bagged(_solve, fit, state)
    return _solve(fit, state)


def _solve(fit: Fit, state: State | None) -> Iterator[Round]:
    module = import_module(f"{__package__}.{chosen(fit).replace('-', '_')}")
    rounds: Iterator[Round] = module.solve(fit, state)
    return rounds


def chosen(fit: Fit) -> str:
    """`auto` is the hybrid, but where docs/solvers.md shows another to be clearly quicker."""
    settings, examples = fit.settings, fit.examples
    if settings.solver != "auto":
        return settings.solver
    if fit.label_stats.features < TINY_FEATURES:
        return "hybrid"
    rows, slots = fit.label_stats.labelled, examples.union.size
    # With few rows for each slot, L-BFGS spends its time on the weights, and not on the rows.
    sparse = slots * _ROWS_A_SLOT > rows and fit.label_stats.features < rows * slots / 20
    text = examples.scaling and len(examples.scaling.terms)
    suited = sparse and (settings.loss == "multinomial" or text)
    if suited and not settings.unserved_by("sdca") and fit.held_in_memory and fit.initial_model is None:
        return "sdca"
    # A search and early stopping both rely on L-BFGS's steady progress.
    if fit.trail or (fit.held_out and settings.early_stop):
        return "hybrid"
    alone = fit.communicator.size == 1 and examples.shard.threads <= _MOST_THREADS
    features = sum(chunk.features for chunk in examples.chunks)
    if not settings.unserved_by("cocoa-primal") and settings.l1:
        few_and_sparse = alone and features < min(_FEW_FEATURES, rows * slots / 2)
        return "cocoa-primal" if slots > rows or few_and_sparse else "hybrid"
    if settings.unserved_by("cocoa") or not alone:
        return "hybrid"
    cold = settings.fixed_l2 and fit.initial_model is None
    wide = slots > rows and features > max(_LONG_ROW * rows, _FEW_FEATURES)
    return (
        "cocoa" if settings.loss == "hinge" or (settings.loss == "logistic" and cold and wide) else "hybrid"
    )


def expects_hybrid(spec: TrainingSpec[LinearSettings]) -> bool:
    """A guess from before the rows are read, when the hybrid would begin its online pass."""
    settings = spec.settings
    crossed = settings.loss == "logistic" and spec.source.features.interactions
    return settings.solver != "auto" or not (settings.loss == "hinge" or crossed)
