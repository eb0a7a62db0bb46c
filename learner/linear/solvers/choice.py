"""Which solver runs."""

from collections.abc import Iterator
from importlib import import_module

from terafit.learner.linear.solvers.fit import Fit
from terafit.learner.task import Round, State


def rounds_of(fit: Fit, state: State | None) -> Iterator[Round]:
    if fit.settings.bootstrap:
        from terafit.learner.linear.solvers.bootstrap import bagged

        return bagged(_solve, fit, state)
    return _solve(fit, state)


def _solve(fit: Fit, state: State | None) -> Iterator[Round]:
    module = import_module(f"{__package__}.{chosen(fit).replace('-', '_')}")
    rounds: Iterator[Round] = module.solve(fit, state)
    return rounds


def chosen(fit: Fit) -> str:
    return "hybrid" if fit.settings.solver == "auto" else fit.settings.solver
