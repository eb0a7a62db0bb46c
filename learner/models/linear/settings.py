"""The settings of a linear model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from terafit.learner.data.features.options import Features
from terafit.learner.errors import OptionError
from terafit.learner.models.linear.solvers.registry import SOLVERS, SolverTraits
from terafit.learner.models.settings import Budget, Range, SearchSpace, in_range, int_in_range, option
from terafit.learner.models.supervised.settings import SupervisedSettings, require_rate

MAX_BATCH_PASSES = 5000
"""The default limit of the solvers that converge. It is only meant to end a fit that never would."""
ONE_OR_AUTO = "1-or-auto"
"""The estimators' `l2`: scikit-learn's 1, unless the columns or the row weights are too small for that."""

_FOR_COMPARISON = ", ".join(name for name, traits in SOLVERS.items() if traits.for_comparison)


@dataclass(frozen=True, kw_only=True)
class LinearSettings(SupervisedSettings):
    """The penalties, the solver and its limits. A solver that cannot fit the loss or the penalties is refused."""

    tau: float = option(0.5, "The quantile that quantile loss predicts.")  # Allowed with any loss.
    solver: str = option(
        "auto",
        f"auto picks the quickest that reaches the optimum. These exist for comparison: {_FOR_COMPARISON}.",
        choices=tuple(SOLVERS),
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
    passes: int | None = option(None, "The passes of a solver that streams (default: 1); else, a limit.")
    tol: float = option(1e-4, "How close to the optimum to come, as a share of it.")
    learning_rate: float = option(0.5, "The step size of online passes and mini-batches.")
    average: str = option("weighted", "How workers average online weights.", choices=("weighted", "uniform"))
    aggregation: str = option(
        "add",
        "How workers' dual steps are combined: average is the cautious way.",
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
        "prior": "Centre the penalty on this model's weights. New columns and crosses are added to its own.",
    }
    UNTUNABLE = (*SupervisedSettings.UNTUNABLE, "scale", "negative_rate", "sample_negatives")
    INGEST_SETTINGS = ("solver",)
    CONVERGENCE_REMEDY = "Raise --passes, --l2 or --tol"
    JSON_ONLY = ("gap", "table_full")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("l1", in_range(self.l1, 0), "0 or more")
        self._require(
            "l2", self.l2 in (None, "auto", ONE_OR_AUTO) or in_range(self.l2, 0), "auto, or 0 or more"
        )
        self._require("passes", self.passes is None or in_range(self.passes, 1), "1 or more")
        self._require("tol", in_range(self.tol, 1e-12, 1), "from 1e-12 to below 1")
        self._require("learning_rate", in_range(self.learning_rate, 1e-30, 1e30), "above 0")
        self._require("early_stop", in_range(self.early_stop, 0), "0 or more")
        for name in "negative_rate", "sample_negatives":
            require_rate(name, getattr(self, name), self.loss)
        self._require("batch_size", int_in_range(self.batch_size, 1, 1 << 24), "from 1 to 16,777,216")
        self._require("shards", self.shards is None or int_in_range(self.shards, 1, 1024), "from 1 to 1,024")
        self._require(
            "bootstrap", self.bootstrap == 0 or int_in_range(self.bootstrap, 2, 1000), "from 2 to 1,000"
        )
        if self.bootstrap and self.loss_function.multiclass:
            raise OptionError(f"--bootstrap needs one score a row, which {self.loss} loss does not give")
        if reason := self._incompatibility(SOLVERS[self.solver]):
            able = ", ".join(filter(self.allows, SOLVERS))
            raise OptionError(f"--solver {self.solver} {reason}; these solvers can do that: {able}")

    def allows(self, solver: str) -> bool:
        """Returns whether the solver of this name can fit the loss and the penalties."""
        return not self._incompatibility(SOLVERS[solver])

    def _incompatibility(self, solver: SolverTraits) -> str | None:
        cannot_choose = solver.streams and self.l2 in ("auto", ONE_OR_AUTO)
        reasons = {
            f"cannot fit {self.loss} loss": not solver.fits(self.loss_function),
            "cannot take --l1": self.l1 and not solver.l1,
            "cannot take --l2": self.l2 and not solver.l2,
            "cannot fit without a penalty": solver.needs_penalty and self.l2 == 0 and not self.l1,
            "cannot choose a penalty, as --l2 auto needs a solver that converges": cannot_choose,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def adapt_features(self, wanted: Features, given: Mapping[str, Any]) -> Features:
        return replace(
            wanted, impute=True, missing_indicators=True, calendar=True, term_weights=self.standardises
        )

    def budget(self) -> Budget:
        return Budget("passes", 1, 27) if self.traits.streams else Budget("passes", 4, 108, is_limit=True)

    def search_space(self) -> SearchSpace:
        if not self.traits.streams:
            return {"l2": Range(0.01, 1e4, log=True)}
        rates = {"learning_rate": Range(self.learning_rate / 30, self.learning_rate * 30, log=True)}
        return rates | {"l2": Range(0.01, 1000.0, log=True)} if self.traits.l2 else rates

    def trial_overrides(self) -> Mapping[str, Any]:
        """Loosens `tol` for a converging solver's trials, and turns early stopping off.

        A trial that stopped early would say nothing of the optimum that the final fit goes on to.
        """
        return {} if self.traits.streams else {"tol": 1e-3, "early_stop": 0}

    def options_to_reproduce(self) -> Mapping[str, Any]:
        return {"scale": self.scale} if self.standardises != replace(self, scale="auto").standardises else {}

    def overrides_for_budget(self, share: float) -> Mapping[str, Any]:
        """Weakens the penalty of a short trial, since few passes shrink the weights as a penalty does."""
        brief = self.traits.streams and share < 0.25
        return {"l2": self.fixed_l2 * (3 * share) ** 0.5} if brief and self.fixed_l2 else {}

    def path_position(self) -> float | None:
        """Returns a key that sorts trials from strong penalties to weak ones, or None if they cannot warm-start."""
        follows = self.traits.warm_starts and not (self.traits.streams or self.bootstrap)
        return -(self.l1 + self.fixed_l2) if follows and self.fixed_l2 is not None else None

    @property
    def traits(self) -> SolverTraits:
        return SOLVERS[self.solver]

    @property
    def standardises(self) -> bool:
        return self.fixed_l2 is None if self.scale == "auto" else self.scale == "standard"

    def with_scale_resolved(self) -> "LinearSettings":
        """Replaces `--scale auto` by `standard` or `none`, so that it stays when a search or a bootstrap sets `l2`."""
        return replace(self, scale="standard" if self.standardises else "none")

    @property
    def kept_negatives(self) -> float:
        return self.negative_rate * self.sample_negatives

    @property
    def fixed_l2(self) -> float | None:
        """The L2 penalty, or None if it is to be chosen from the data."""
        if self.l2 is None or self.l2 == "auto":
            return 0.0 if self.traits.streams else None
        return 1.0 if self.l2 == ONE_OR_AUTO else float(self.l2)

    @property
    def max_passes(self) -> int:
        return self.passes or (1 if self.traits.streams else MAX_BATCH_PASSES)
