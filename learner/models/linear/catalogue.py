"""What each `--solver` can serve. Light to import: a bad pairing is refused before any job starts."""

from typing import NamedTuple

from terafit.learner.models.supervised.settings import LOSSES

KINKED = ("hinge", "quantile")
_SMOOTH = tuple(loss for loss in LOSSES if loss not in KINKED)
_ONE_SCORE = tuple(loss for loss in LOSSES if loss != "multinomial")


class Solver(NamedTuple):
    """Its code is `solve` in the module of its name, under `solvers/`."""

    losses: tuple[str, ...] = LOSSES
    l1: bool = True
    needs_penalty: bool = False
    """Without one there is no duality gap to stop on."""
    streams: bool = False
    """Whether it makes a set number of passes, and by default has no penalty."""
    starts: bool = True
    """Whether it takes `--init` and `--prior`."""
    tables: int = 18
    """Its memory, in float64 numbers for each weight."""


SOLVERS = {
    "auto": Solver(),
    "hybrid": Solver(),
    "lbfgs": Solver(),
    "cg": Solver(l1=False),
    "newton": Solver(_SMOOTH, l1=False),
    "cocoa": Solver(_ONE_SCORE, l1=False, needs_penalty=True),
    "cocoa-primal": Solver(tuple(loss for loss in _SMOOTH if loss in _ONE_SCORE), needs_penalty=True),
    "sdca": Solver(("logistic", "multinomial"), l1=False, needs_penalty=True, starts=False),
    "admm": Solver(_SMOOTH, tables=30),
    "average": Solver(),
    "online": Solver(streams=True, tables=6),
    "minibatch": Solver(streams=True, starts=False, tables=10),
    "feature-shard": Solver(_ONE_SCORE, l1=False, streams=True, starts=False, tables=10),
}
