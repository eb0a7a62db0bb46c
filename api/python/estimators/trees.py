"""The estimators of trees. Each parameter is an option of `terafit.train`, and `options` takes any others."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sklearn.utils.validation import check_is_fitted

from terafit.learner.data.tables.columns import name_of, shared_names
from terafit.learner.models.trees.model import TreesModel, table_columns
from terafit.learner.models.trees.settings import MOST_DEPTH
from terafit.learner.runtime.arrays import Floats
from terafit.python.estimators.base import Estimator
from terafit.python.estimators.supervised import Classifier, Regressor


@dataclass(kw_only=True, repr=False, eq=False)
class _Tree(Estimator):
    FAMILY = "tree"

    depth: int | Literal["auto"] | None = 8
    bins: int = 1023
    min_leaf: float | None = None
    min_gain: float = 0.0

    def _options(self) -> dict[str, Any]:
        """As in scikit-learn, a depth of None sets no limit. "auto" is the default of `terafit.train`."""
        options = super()._options()
        depth = options.pop("depth")
        return options if depth == "auto" else options | {"depth": MOST_DEPTH if depth is None else depth}

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of what all splits gained. `model_.weights()` has those of lists' and maps' items."""
        check_is_fitted(self)
        fitted = self.model_.fitted
        assert isinstance(fitted, TreesModel)
        if not hasattr(self, "n_features_in_"):
            raise AttributeError("these rows have no columns: model_.weights() gives the importances by name")
        shares, (numbers, categories) = fitted.importances, table_columns(fitted.source)
        if fitted.source.format == "libsvm":
            return np.bincount(fitted.binning.columns.slots, shares, self.n_features_in_).astype(np.float64)
        named = np.append(shares[: len(numbers)], shares[fitted.binning.categorical])
        by_name: dict[str, float] = defaultdict(float)
        for column, share in zip(numbers + categories, named, strict=True):
            by_name[column.input] += share  # A date's includes those of its hour, weekday and month.
        shared = shared_names(self.feature_names_in_)
        return np.array([by_name[name_of(title, shared)] for title in self.feature_names_in_])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class _Forest(_Tree):
    FAMILY = "forest"

    trees: int = 100
    depth: int | Literal["auto"] | None = "auto"
    row_share: float = 1.0
    column_share: float | None = None
    strategy: str = "auto"
    partitions: int | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class _Boosting(_Tree):
    FAMILY = "boosting"

    trees: int = 100
    learning_rate: float = 0.1
    depth: int | Literal["auto"] | None = "auto"
    bins: int = 255
    l1: float = 0.0
    l2: float | None = None
    row_share: float = 1.0
    column_share: float = 1.0
    holdout: float = 0.0
    early_stop: int = 20


@dataclass(kw_only=True, repr=False, eq=False)
class TreeClassifier(_Tree, Classifier):
    """A decision tree by Gini impurity. `model_.describe()["rules"]` spells it out."""

    smoothing: float = 1.0


@dataclass(kw_only=True, repr=False, eq=False)
class TreeRegressor(_Tree, Regressor):
    """A decision tree by squared error. `model_.describe()["rules"]` spells it out."""


@dataclass(kw_only=True, repr=False, eq=False)
class ForestClassifier(_Forest, Classifier):
    """A random forest, whose probabilities are the means of its leaves' shares of each class."""

    smoothing: float = 0.001


@dataclass(kw_only=True, repr=False, eq=False)
class ForestRegressor(_Forest, Regressor):
    """A random forest, which predicts the mean of its leaves."""


@dataclass(kw_only=True, repr=False, eq=False)
class BoostingClassifier(_Boosting, Classifier):
    """Gradient-boosted trees. With a `holdout`, it keeps the round that is best on those rows."""


@dataclass(kw_only=True, repr=False, eq=False)
class BoostingRegressor(_Boosting, Regressor):
    """Gradient-boosted trees, with squared, quantile or Poisson loss."""
