"""The losses by name. This module imports neither numpy nor numba, because the command line's help reads it."""

import pkgutil
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from terafit.learner.losses.base import Loss

LOSSES = {
    "logistic": "terafit.learner.losses.logistic:Logistic",
    "multinomial": "terafit.learner.losses.multinomial:Multinomial",
    "squared": "terafit.learner.losses.squared:Squared",
    "hinge": "terafit.learner.losses.hinge:Hinge",
    "squared-hinge": "terafit.learner.losses.squared_hinge:SquaredHinge",
    "quantile": "terafit.learner.losses.quantile:Quantile",
    "poisson": "terafit.learner.losses.poisson:Poisson",
}


@cache
def get_loss(name: str, tau: float = 0.5) -> "Loss":
    """Returns the loss that `--loss` calls `name`. Its module is imported on first use."""
    loss: Loss = pkgutil.resolve_name(LOSSES[name])(float(tau))
    return loss
