"""What the user may ask of a linear model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from terafit.learner.data.features import Features
from terafit.learner.errors import OptionError
from terafit.learner.models.linear.catalogue import SOLVERS, Solver
from terafit.learner.models.settings import Budget, Range, Space, option, whole, within
from terafit.learner.models.supervised.settings import SupervisedSettings, require_rate

AVERAGES = ("weighted", "uniform")
MOST_BATCH_PASSES = 5000
ONE_OR_AUTO = "1-or-auto"
"""The estimators' `l2`: scikit-learn's 1, unless the columns or the row weights are too small for that."""


@dataclass(frozen=True, kw_only=True)
class LinearSettings(SupervisedSettings):
    solver: str = option(
        "auto", "auto picks the quickest of those that reach the optimum.", choices=tuple(SOLVERS)
    )
    l1: float = option(0.0, "The L1 penalty on the summed loss. It gives exact zeros. Default: 0.")
    l2: float | str | None = option(
        None,
        "The L2 penalty: scikit-learn's 1/C. Default: auto; for solvers that stream, 0.",
        metavar="FLOAT|auto",
    )
    scale: str = option(
        "auto",
        "Whether penalties apply to standardised columns. auto: yes, unless --l2 is given or the solver streams.",
        choices=("auto", "standard", "none"),
    )
    passes: int | None = option(None, "Of a solver that streams (default: 1); for the others, a limit.")
    tol: float = option(1e-4, "How close to the optimum to come, as a share of it.")
    learning_rate: float = option(0.5, "Of online passes and mini-batches.")
    average: str = option("weighted", "How workers' online weights are averaged.", choices=AVERAGES)
    aggregation: str = option(
        "add",
        "How workers' dual steps are joined: average is the cautious way.",
        choices=("add", "average"),
        only={"solver": ("cocoa",)},
    )
    batch_size: int = option(1024, "The rows of a step, over all workers.", only={"solver": ("minibatch",)})
    shards: int | None = option(
        None,
        "How many parts the features form. Default: one a worker, and at least 2.",
        only={"solver": ("feature-shard",)},
    )
    bootstrap: int = option(0, "Average K fits to reweighted rows, for predict --interval.", metavar="K")
    early_stop: int = option(3, "Keep the best pass once N in a row are worse; 0 never.", metavar="N")
    negative_rate: float = option(
        1.0, "The data has only this share of its negatives: correct for that.", metavar="R"
    )
    sample_negatives: float = option(
        1.0, "Read only this share of the negatives, and correct for that.", metavar="R"
    )

    WARM_START_HELP: ClassVar[Mapping[str, str]] = {
        "init": "Start from this model. It only speeds convergence: the optimum stays the same.",
        "prior": "Centre the penalty on this model's weights, and take its feature options.",
    }
    UNTUNABLE: ClassVar[tuple[str, ...]] = (
        *SupervisedSettings.UNTUNABLE,
        "scale",
        "negative_rate",
        "sample_negatives",
    )
    INGEST_SETTINGS: ClassVar[tuple[str, ...]] = ("solver",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("l1", within(self.l1, 0), "0 or more")
        self._require(
            "l2", self.l2 in (None, "auto", ONE_OR_AUTO) or within(self.l2, 0), "auto, or 0 or more"
        )
        self._require("passes", self.passes is None or within(self.passes, 1), "1 or more")
        self._require("tol", within(self.tol, 1e-12, 1), "from 1e-12 to below 1")
        self._require("learning_rate", within(self.learning_rate, 1e-30, 1e30), "above 0")
        self._require("early_stop", within(self.early_stop, 0), "0 or more")
        for name in "negative_rate", "sample_negatives":
            require_rate(name, getattr(self, name), self.loss)
        self._require("batch_size", whole(self.batch_size, 1, 1 << 24), "from 1 to 16,777,216")
        self._require("shards", self.shards is None or whole(self.shards, 1, 1024), "from 1 to 1,024")
        self._require("bootstrap", self.bootstrap == 0 or whole(self.bootstrap, 2, 1000), "from 2 to 1,000")
        if self.bootstrap and self.loss == "multinomial":
            raise OptionError("--bootstrap needs one score a row, which multinomial loss does not give")
        if fault := self.unserved_by(self.solver):
            able = [name for name in SOLVERS if not self.unserved_by(name)]
            raise OptionError(f"--solver {self.solver} {fault}; these solvers can do that: {', '.join(able)}")

    def unserved_by(self, name: str) -> str | None:
        """What keeps this solver from these settings, if anything."""
        solver = SOLVERS[name]
        faults = {
            f"cannot fit {self.loss} loss": self.loss not in solver.losses,
            "cannot take --l1": self.l1 and not solver.l1,
            "cannot take --l2": name == "feature-shard" and self.l2,
            "cannot fit without a penalty": solver.needs_penalty and self.l2 == 0 and not self.l1,
            "cannot choose a penalty, as --l2 auto needs a solver that converges": solver.streams
            and self.l2 in ("auto", ONE_OR_AUTO),
        }
        return next((fault for fault, holds in faults.items() if holds), None)

    def features(self, wanted: Features, given: Mapping[str, Any]) -> Features:
        return replace(
            wanted, impute=True, missing_indicators=True, calendar=True, term_weights=self.standardises
        )

    def budget(self) -> Budget:
        return Budget("passes", 1, 27) if self.method.streams else Budget("passes", 4, 108, is_limit=True)

    def search_space(self) -> Space:
        if not self.method.streams:
            return {"l2": Range(0.01, 1e4, log=True)}
        rates = {"learning_rate": Range(self.learning_rate / 30, self.learning_rate * 30, log=True)}
        return rates if self.solver == "feature-shard" else rates | {"l2": Range(0.01, 1000.0, log=True)}

    def trial_overrides(self) -> Mapping[str, Any]:
        """A fit that stopped early would say nothing of the optimum, which a fit on all rows goes on to."""
        return {} if self.method.streams else {"tol": 1e-3, "early_stop": 0}

    def pinned(self) -> Mapping[str, Any]:
        return {"scale": self.scale} if self.standardises != replace(self, scale="auto").standardises else {}

    def shortened(self, share: float) -> Mapping[str, Any]:
        """Few passes hold the weights back as a penalty does, and so would favour too weak a one."""
        brief = self.method.streams and share < 0.25
        return {"l2": self.fixed_l2 * (3 * share) ** 0.5} if brief and self.fixed_l2 else {}

    def path_position(self) -> float | None:
        """From strong penalties to weak ones."""
        follows = self.method.starts and not (self.method.streams or self.bootstrap)
        return -(self.l1 + self.fixed_l2) if follows and self.fixed_l2 is not None else None

    @property
    def method(self) -> Solver:
        return SOLVERS[self.solver]

    @property
    def standardises(self) -> bool:
        return self.fixed_l2 is None if self.scale == "auto" else self.scale == "standard"

    def with_scale_chosen(self) -> "LinearSettings":
        """So that the scale stays as it is when a search or a bootstrap fixes `l2`."""
        return replace(self, scale="standard" if self.standardises else "none")

    @property
    def starts_online(self) -> bool:
        """Whether to make the hybrid's online pass while reading."""
        return self.solver in ("auto", "hybrid") and self.fixed_l2 is not None

    @property
    def kept_negatives(self) -> float:
        return self.negative_rate * self.sample_negatives

    @property
    def fixed_l2(self) -> float | None:
        """None where it is to be chosen from the data."""
        if self.l2 is None or self.l2 == "auto":
            return 0.0 if self.method.streams else None
        return 1.0 if self.l2 == ONE_OR_AUTO else float(self.l2)

    @property
    def most_passes(self) -> int:
        return self.passes or (1 if self.method.streams else MOST_BATCH_PASSES)
