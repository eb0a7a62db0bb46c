"""The settings of a decision tree, a random forest and gradient boosting."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from terafit.learner.data.features.options import MAX_BITS, Features
from terafit.learner.errors import OptionError
from terafit.learner.losses.registry import LOSSES
from terafit.learner.models.settings import Budget, Range, SearchSpace, flag, in_range, int_in_range, option
from terafit.learner.models.supervised.settings import SupervisedSettings

STRATEGIES = ("auto", "replicate", "distribute", "partition")
MAX_BINS, MAX_CATEGORIES = 4095, 65535
"""A numeric column's edges must fit three levels of a 16-ary search tree, and any bin's index two bytes."""
MAX_TREE_DEPTH, MAX_TREES = 64, 1 << 20

_DEPTH_HELP = "The most splits from the root to a leaf."
_BINS_HELP = "The most bins that a numeric column is cut into."
_SMOOTHING_HELP = "Each leaf gains this many rows, shared among all classes, so that no class is ruled out."
_AUTO_DEPTH: Any = None
"""This depth stands for `default_depth`, which needs the labels."""
_FOREST_LOSSES = ("logistic", "multinomial", "squared")
"""A tree or a forest minimises Gini impurity or squared error, and so fits these losses alone."""


@dataclass(frozen=True, kw_only=True)
class GrowthSettings(SupervisedSettings):
    """The settings that all tree models share. Logistic loss turns multinomial for more than two classes."""

    depth: int = option(8, _DEPTH_HELP)
    bins: int = option(1023, _BINS_HELP)
    min_leaf: float | None = option(None, "The least weight of the rows in a leaf. Default: next to none.")
    min_gain: float = option(0.0, "The least that a split must take off the summed loss. Default: 0.")

    def __post_init__(self) -> None:
        super().__post_init__()
        valid = self.depth is _AUTO_DEPTH or int_in_range(self.depth, 1, MAX_TREE_DEPTH)
        self._require("depth", valid, f"a whole number from 1 to {MAX_TREE_DEPTH}")
        self._require("bins", int_in_range(self.bins, 2, MAX_BINS), f"a whole number from 2 to {MAX_BINS}")
        for name in "min_leaf", "min_gain":
            self._require(name, in_range(getattr(self, name) or 0, 0), "0 or more")

    def adapt_features(self, wanted: Features, given: Mapping[str, Any]) -> Features:
        for name in sorted(given.keys() - {"hash", "hash_seed"}):
            raise OptionError(
                f"{flag(name)} is for hashed features, and trees take columns as they are: "
                "leave it out, or use --model linear"
            )
        return replace(wanted, bits=MAX_BITS, dense=True, calendar=True)

    def default_depth(self, classes: int) -> int:
        return 8

    def _require_share(self, name: str) -> None:
        share = getattr(self, name)
        self._require(name, share in (None, 1) or in_range(share, 1e-9, 1), "above 0 and at most 1")

    def _require_trees(self, trees: int) -> None:
        self._require("trees", int_in_range(trees, 1, MAX_TREES), f"a whole number from 1 to {MAX_TREES:,}")


@dataclass(frozen=True, kw_only=True)
class TreeSettings(GrowthSettings):
    """The settings of a single decision tree."""

    loss: str = option("logistic", "Logistic turns multinomial for many classes.", choices=_FOREST_LOSSES)
    smoothing: float = option(1.0, _SMOOTHING_HELP)

    def __post_init__(self) -> None:
        if self.loss in LOSSES and self.loss not in _FOREST_LOSSES:
            raise OptionError(
                f"a tree or a forest predicts means, so {self.loss} loss needs --model boosting"
            )
        super().__post_init__()
        self._require("smoothing", in_range(self.smoothing, 0), "0 or more")

    def overrides_for_subsample(self, share: float) -> Mapping[str, Any]:
        """Scales `min_leaf` for a subsample, since the best leaf size grows as about the square root of the rows."""
        return {"min_leaf": self.min_leaf * share**0.5}

    def ranking_metric(self) -> str:
        """Ranks single trees by accuracy, since the few rows that a pure leaf gets wrong decide their log loss."""
        return "accuracy" if self.classifies and type(self) is TreeSettings else "loss"

    def search_space(self) -> SearchSpace:
        return {"depth": Range(2, 20), "min_leaf": Range(1.0, 300.0, log=True)}


@dataclass(frozen=True, kw_only=True)
class ForestSettings(TreeSettings):
    """The settings of a random forest."""

    trees: int = option(100, "How many trees to grow.")
    depth: int = option(
        _AUTO_DEPTH, f"{_DEPTH_HELP} Default: 20; for more than 20 classes, {MAX_TREE_DEPTH}."
    )
    smoothing: float = option(0.001, _SMOOTHING_HELP)
    row_share: float = option(1.0, "The size of each tree's bootstrap sample, as a share of the rows.")
    column_share: float | None = option(
        None, "The share of columns that a split tries. Default: all, or their square root for classes."
    )
    strategy: str = option(
        "auto",
        "Copy all rows to every worker, grow each tree on all workers, or grow it on one random part of the "
        "rows, which costs accuracy. Default: the first if the rows fit, or else the second.",
        choices=STRATEGIES,
    )
    partitions: int | None = option(
        None, "How many random parts. Default: one for each worker.", only={"strategy": ("partition",)}
    )

    UNTUNABLE: ClassVar[tuple[str, ...]] = (*SupervisedSettings.UNTUNABLE, "strategy")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_trees(self.trees)
        self._require_share("row_share")
        self._require_share("column_share")
        valid = self.partitions is None or int_in_range(self.partitions, 1, self.trees)
        self._require("partitions", valid, f"a whole number from 1 to that of the trees, {self.trees}")

    def default_depth(self, classes: int) -> int:
        """Returns 20, or the maximum for over 20 classes, since Gini impurity splits off only a few classes a level."""
        return MAX_TREE_DEPTH if classes > 20 and not self.binary else 20

    def budget(self) -> Budget | None:
        return None if self.strategy == "partition" else Budget("trees", 4, 108)

    def search_space(self) -> SearchSpace:
        return {
            "depth": Range(6, 30),
            "min_leaf": Range(1.0, 50.0, log=True),
            "column_share": Range(0.1, 1.0),
        }


@dataclass(frozen=True, kw_only=True)
class BoostingSettings(GrowthSettings):
    """The settings of gradient boosting."""

    trees: int = option(100, "How many rounds. Each grows a tree, or one for each of many classes.")
    learning_rate: float = option(0.1, "Each tree's leaf values are multiplied by this.")
    depth: int = option(_AUTO_DEPTH, f"{_DEPTH_HELP} Default: 6 for classes, 7 for a number.")
    bins: int = option(255, _BINS_HELP)
    min_leaf: float | None = option(
        None, "The least sum of the Hessians in a leaf. Default: it follows the loss and the rows."
    )
    l1: float = option(0.0, "The L1 penalty on a leaf's value. Default: 0.")
    l2: float | None = option(None, "The L2 penalty on a leaf's value. Default: about one row's weight.")
    row_share: float = option(1.0, "The share of the rows that a round learns from.")
    column_share: float = option(1.0, "The share of the columns that a split chooses among.")
    early_stop: int = option(20, "Keep the best round once N in a row are no better; 0 never.", metavar="N")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_trees(self.trees)
        for name in "learning_rate", "row_share", "column_share":
            self._require_share(name)
        for name in "l1", "l2":
            self._require(name, in_range(getattr(self, name) or 0, 0), "0 or more")
        self._require("early_stop", int_in_range(self.early_stop, 0), "a whole number from 0")

    def default_depth(self, classes: int) -> int:
        return 6 if classes else 7

    def budget(self) -> Budget:
        return Budget("trees", 15, 405)

    def overrides_for_budget(self, share: float) -> Mapping[str, Any]:
        """Raises a short trial's learning rate.

        Otherwise its few trees would favour the highest rate, which seldom wins with the full budget.
        """
        speedup = (3 * share) ** -0.5 if share < 0.25 else 1.0
        return {"learning_rate": max(min(self.learning_rate * speedup, 0.5), self.learning_rate)}

    def search_space(self) -> SearchSpace:
        return {
            "learning_rate": Range(0.03, 0.4, log=True),
            "depth": Range(3, 10),
            "min_leaf": Range(0.3, 100.0, log=True),
            "l2": Range(0.1, 100.0, log=True),
            "column_share": Range(0.3, 1.0),
        }
