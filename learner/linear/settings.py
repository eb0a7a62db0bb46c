"""What the user may ask of a linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from terafit.learner.errors import OptionError
from terafit.learner.settings import option, within
from terafit.learner.supervised.aim import Aim, require_rate

SOLVERS = ("hybrid", "lbfgs", "online")
AVERAGES = ("weighted", "uniform")
MOST_BATCH_PASSES = 5000


@dataclass(frozen=True, kw_only=True)
class LinearSettings(Aim):
    solver: str = option("hybrid", "The hybrid is an online pass and then L-BFGS.", choices=SOLVERS)
    l1: float = option(0.0, "The L1 penalty on the summed loss. It gives exact zeros. Default: 0.")
    l2: float | str | None = option(
        None, "The L2 penalty: scikit-learn's 1/C. Default: auto; online, 0.", metavar="FLOAT|auto"
    )
    passes: int | None = option(None, "Of the online solver (default: 1); for the others, a limit.")
    tol: float = option(1e-4, "How close to the optimum to come, as a share of it.")
    learning_rate: float = option(0.5, "Of the online pass.")
    average: str = option("weighted", "How workers' online weights are averaged.", choices=AVERAGES)
    early_stop: int = option(3, "Keep the best pass once N in a row are worse; 0 never.", metavar="N")
    negative_rate: float = option(
        1.0, "The data has only this share of its negatives: correct for that.", metavar="R"
    )
    sample_negatives: float = option(
        1.0, "Read only this share of the negatives, and correct for that.", metavar="R"
    )

    STARTS: ClassVar[Mapping[str, str]] = {
        "init": "Start from this model. It only speeds convergence: the optimum stays the same.",
        "prior": "Centre the penalty on this model's weights, and take its feature options.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("l1", within(self.l1, 0), "0 or more")
        self._require("l2", self.l2 in (None, "auto") or within(self.l2, 0), "auto, or 0 or more")
        self._require("passes", self.passes is None or within(self.passes, 1), "1 or more")
        self._require("tol", within(self.tol, 1e-12, 1), "from 1e-12 to below 1")
        self._require("learning_rate", within(self.learning_rate, 1e-30, 1e30), "above 0")
        self._require("early_stop", within(self.early_stop, 0), "0 or more")
        for name in "negative_rate", "sample_negatives":
            require_rate(name, getattr(self, name), self.loss)
        if self.solver == "online" and self.l2 == "auto":
            raise OptionError(
                "--l2 auto needs a solver that converges: give a number, or drop --solver online"
            )

    @property
    def kept_negatives(self) -> float:
        return self.negative_rate * self.sample_negatives

    @property
    def fixed_l2(self) -> float | None:
        """None where it is to be chosen from the data."""
        if self.l2 is None or self.l2 == "auto":
            return 0.0 if self.solver == "online" else None
        return float(self.l2)

    @property
    def most_passes(self) -> int:
        return self.passes or (1 if self.solver == "online" else MOST_BATCH_PASSES)
