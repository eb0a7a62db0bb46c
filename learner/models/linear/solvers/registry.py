"""The linear solvers by name, and what each can fit. It imports none of them, so that settings load quickly."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from terafit.learner.losses.base import Loss


class SolverTraits(NamedTuple):
    """A solver's abilities and needs, by which settings are checked. Its code is `solve` in the module of its name."""

    fits: Callable[["Loss"], bool] = lambda loss: True
    l1: bool = True
    l2: bool = True
    needs_penalty: bool = False
    """Whether it stops on a duality gap, which is infinite without a penalty."""
    streams: bool = False
    """Whether it makes a set number of passes in row order, and by default has no penalty."""
    warm_starts: bool = True
    """Whether it takes `--init` and `--prior`."""
    tables: int = 18
    """Its memory, in float64 numbers for each weight."""
    for_comparison: bool = False
    """Whether it is only there to be compared with: it was slower than the hybrid on every input measured."""


SOLVERS = {
    "auto": SolverTraits(),
    "hybrid": SolverTraits(),
    "lbfgs": SolverTraits(),
    "cg": SolverTraits(l1=False),
    "newton": SolverTraits(lambda loss: not loss.kinked, l1=False),
    "cocoa": SolverTraits(lambda loss: loss.has_conjugate, l1=False, needs_penalty=True),
    "cocoa-primal": SolverTraits(lambda loss: loss.has_conjugate and not loss.kinked, needs_penalty=True),
    # Its steps are derived for a softmax, and would not serve another loss that gives probabilities.
    "sdca": SolverTraits(
        lambda loss: loss.name in ("logistic", "multinomial"), l1=False, needs_penalty=True, warm_starts=False
    ),
    "admm": SolverTraits(lambda loss: not loss.kinked, tables=30, for_comparison=True),
    "average": SolverTraits(),
    "online": SolverTraits(streams=True, tables=6),
    "minibatch": SolverTraits(streams=True, warm_starts=False, tables=10, for_comparison=True),
    "feature-shard": SolverTraits(
        lambda loss: not loss.multiclass,
        l1=False,
        l2=False,
        streams=True,
        warm_starts=False,
        tables=10,
        for_comparison=True,
    ),
}
