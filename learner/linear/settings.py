"""What the user may ask of a linear model. Light to import: the command line's help reads it."""

import math
from dataclasses import dataclass

from terafit.learner.errors import OptionError

LOSSES = ("logistic", "multinomial", "squared", "hinge", "squared-hinge", "quantile", "poisson")
BINARY_LOSSES = ("logistic", "hinge", "squared-hinge")
SOLVERS = ("hybrid", "lbfgs", "online")
AVERAGES = ("weighted", "uniform")
MOST_BATCH_PASSES = 5000


@dataclass(frozen=True)
class Settings:
    loss: str = "logistic"
    solver: str = "hybrid"
    l1: float = 0.0
    l2: float | str | None = None
    """A number, or `auto`. None is `auto`, except for the online solver, where it is 0."""
    passes: int | None = None
    tol: float = 1e-4
    seed: int = 0
    tau: float = 0.5
    positive: str | None = None
    learning_rate: float = 0.5
    average: str = "weighted"
    class_weight: dict[str, float] | str | None = None
    """`balanced`, or a weight for some of the classes, by name."""
    holdout: float = 0.0
    early_stop: int = 3
    """Where rows are held out: the rounds in a row that may be worse than the best. 0 never stops."""
    negative_rate: float = 1.0
    """The share of the negatives that the input has."""
    sample_negatives: float = 1.0
    """The share of those to keep."""

    def __post_init__(self) -> None:
        for name, choices in ("loss", LOSSES), ("solver", SOLVERS), ("average", AVERAGES):
            if getattr(self, name) not in choices:
                raise OptionError(
                    f"--{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}"
                )
        self._require("l1", _within(self.l1, 0, math.inf), "0 or more")
        self._require("l2", self.l2 in (None, "auto") or _within(self.l2, 0, math.inf), "auto, or 0 or more")
        self._require("passes", self.passes is None or _within(self.passes, 1, math.inf), "1 or more")
        self._require("tol", _within(self.tol, 1e-12, 1), "from 1e-12 to below 1")
        self._require("seed", _within(self.seed, 0, 2**32), "from 0 to below 2^32")
        self._require("tau", _within(self.tau, 0, 1) and self.tau > 0, "between 0 and 1")
        self._require("learning_rate", _within(self.learning_rate, 1e-30, 1e30), "above 0")
        self._require("holdout", _within(self.holdout, 0, 1), "from 0 to below 1")
        self._require("early_stop", _within(self.early_stop, 0, math.inf), "0 or more")
        for name in "negative_rate", "sample_negatives":
            require_rate(name, getattr(self, name), self.loss)
        if self.class_weight:
            weights = self.class_weight.values() if isinstance(self.class_weight, dict) else [None]
            valid = self.class_weight == "balanced" or all(_within(weight, 0, math.inf) for weight in weights)
            self._require("class_weight", valid, "balanced, or CLASS=WEIGHT with a weight of 0 or more")
            if not self.classifies:
                raise OptionError(f"--class-weight is for classes, and the loss is {self.loss}")
        if self.solver == "online" and self.l2 == "auto":
            raise OptionError(
                "--l2 auto needs a solver that converges: give a number, or drop --solver online"
            )
        if self.positive is not None and not self.binary:
            raise OptionError(f"--positive is for two classes, and the loss is {self.loss}")

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise OptionError(f"--{name.replace('_', '-')} must be {wanted}, not {getattr(self, name)!r}")

    @property
    def binary(self) -> bool:
        return self.loss in BINARY_LOSSES

    @property
    def classifies(self) -> bool:
        return self.binary or self.loss == "multinomial"

    @property
    def fixed_l2(self) -> float | None:
        """None where it is to be chosen from the data."""
        if self.l2 is None or self.l2 == "auto":
            return 0.0 if self.solver == "online" else None
        return float(self.l2)

    @property
    def most_passes(self) -> int:
        return self.passes or (1 if self.solver == "online" else MOST_BATCH_PASSES)


def require_rate(name: str, rate: float, loss: str) -> None:
    flag = "--" + name.replace("_", "-")
    if not (_within(rate, 1e-9, 1) or rate == 1):
        raise OptionError(f"{flag} must be above 0 and at most 1, not {rate!r}")
    if rate < 1 and loss != "logistic":
        raise OptionError(f"{flag} corrects probabilities, so it needs logistic loss, not {loss}")


def _within(value: object, lowest: float, above_highest: float) -> bool:
    return isinstance(value, int | float) and lowest <= value < above_highest
