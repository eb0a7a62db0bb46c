"""Decision trees, random forests and gradient boosting, as scikit-learn estimators."""

from collections import defaultdict
from typing import Any, Literal

import numpy as np
from sklearn.utils.validation import check_is_fitted

from terafit.learner.data.schema.names import name_of, shared_names
from terafit.learner.models.trees.model import TreesModel
from terafit.learner.models.trees.settings import MAX_TREE_DEPTH
from terafit.learner.runtime.arrays import Floats
from terafit.python.estimators.aliases import estimator
from terafit.python.estimators.base import Estimator
from terafit.python.estimators.supervised import Classifier, Regressor


@estimator
class _Tree(Estimator):
    FAMILY = "tree"

    depth: int | Literal["auto"] | None = 8
    bins: int = 1023
    min_leaf: float | None = None
    min_gain: float = 0.0

    def _options(self) -> dict[str, Any]:
        """Reads a depth of None as no limit, as scikit-learn does, and "auto" as the default of `terafit.train`."""
        options = super()._options()
        depth = options.pop("depth")
        return options if depth == "auto" else options | {"depth": MAX_TREE_DEPTH if depth is None else depth}

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the total split gain. `model_.weights()` breaks list and map columns down."""
        check_is_fitted(self)
        fitted = self.model_.fitted
        assert isinstance(fitted, TreesModel)
        if not hasattr(self, "n_features_in_"):
            raise AttributeError("these rows have no columns: model_.weights() gives the importances by name")
        shares, schema = fitted.importances, fitted.source.schema
        numbers, categories = schema.numbers, schema.categories
        if fitted.source.format == "libsvm":
            return np.bincount(fitted.binning.columns.slots, shares, self.n_features_in_).astype(np.float64)
        named = np.append(shares[: len(numbers)], shares[fitted.binning.categorical])
        by_name: dict[str, float] = defaultdict(float)
        for column, share in zip(numbers + categories, named, strict=True):
            by_name[column.input] += share  # A date's includes those of its hour, weekday and month.
        shared = shared_names(names := self._column_names())
        return np.array([by_name[name_of(name, shared)] for name in names])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


@estimator
class _Forest(_Tree):
    FAMILY = "forest"

    trees: int = 100
    depth: int | Literal["auto"] | None = "auto"
    row_share: float = 1.0
    column_share: float | None = None
    strategy: str = "auto"
    partitions: int | None = None


@estimator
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


@estimator
class TreeClassifier(_Tree, Classifier):
    """A decision tree grown by Gini impurity. It also takes the parameters of `Classifier`.

    Parameters
    ----------
    depth : int or None, default 8
        The maximum depth, also called `max_depth`. None sets no limit.
    bins : int, default 1023
        The maximum number of histogram bins of a numeric column.
    min_leaf : float, optional
        The minimum total row weight in a leaf.
    min_gain : float, default 0
        The minimum reduction of the summed loss for a split.
    smoothing : float, default 1
        The pseudo-rows that pull each leaf towards the overall class shares, so that no class gets probability 0.

    Examples
    --------
    >>> from terafit import TreeClassifier
    >>> TreeClassifier(max_depth=1).fit([[0], [1], [8], [9]], [0, 0, 1, 1]).predict([[8]]).tolist()
    [1]
    """

    smoothing: float = 1.0


@estimator
class TreeRegressor(_Tree, Regressor):
    """A decision tree grown by squared error.

    It takes the parameters of `Regressor` and `TreeClassifier`, except `smoothing`.

    Examples
    --------
    >>> from terafit import TreeRegressor
    >>> TreeRegressor(max_depth=1).fit([[0], [1], [8], [9]], [1, 3, 10, 10]).predict([[0]]).round(2)
    array([2.])
    """


@estimator
class ForestClassifier(_Forest, Classifier):
    """A random forest, which averages its leaves' class shares. It also takes the parameters of `TreeClassifier`.

    Parameters
    ----------
    trees : int, default 100
        The number of trees, also called `n_estimators`.
    depth : int, None or "auto", default "auto"
        "auto" is 20, or 64 for more than 20 classes.
    row_share : float, default 1
        The size of each tree's bootstrap sample, as a fraction of the rows.
    column_share : float, optional
        The fraction of the columns that a split chooses among. By default, classification tries the square root of
        their number, and regression tries all.
    smoothing : float, default 0.001
        As in `TreeClassifier`. It is smaller because averaging the trees already smooths the probabilities.
    strategy, partitions : optional
        How several workers divide the work, as on the command line.

    Examples
    --------
    >>> from terafit import ForestClassifier
    >>> ForestClassifier(n_estimators=10).fit([[0], [9]] * 20, [0, 1] * 20).predict([[9]]).tolist()
    [1]
    """

    smoothing: float = 0.001


@estimator
class ForestRegressor(_Forest, Regressor):
    """A random forest of regression trees.

    It takes the parameters of `Regressor` and `ForestClassifier`, except `smoothing`.

    Examples
    --------
    >>> from terafit import ForestRegressor
    >>> ForestRegressor(n_estimators=10).fit([[0], [9]] * 20, [1, 5] * 20).predict([[9]]).round(2)
    array([5.])
    """


@estimator
class BoostingClassifier(_Boosting, Classifier):
    """Gradient-boosted trees for classification. It also takes the parameters of `Classifier`.

    Parameters
    ----------
    trees : int, default 100
        The boosting rounds, also called `n_estimators`. With more than two classes, each grows a tree for each class.
    learning_rate : float, default 0.1
        The factor on each tree's leaf values.
    depth : int, None or "auto", default "auto"
        The maximum depth, also called `max_depth`. "auto" is 6 for classification and 7 for regression.
    bins : int, default 255
        The maximum number of histogram bins of a numeric column.
    min_leaf, min_gain : float, optional
        The minimum sum of Hessians in a leaf, and the minimum gain of a split.
    l1, l2 : float, optional
        The penalties on leaf values. By default `l2` is about a typical row's weight.
    row_share, column_share : float, default 1
        The fraction of the rows that a round learns from, and of the columns that a split chooses among.
    holdout : float, default 0
        The fraction of the rows that is held out to choose the best round.
    early_stop : int, default 20
        With held-out rows, stop after this many rounds without improvement.

    Examples
    --------
    >>> from terafit import BoostingClassifier
    >>> boosted = BoostingClassifier(n_estimators=20, categorical=[0])
    >>> boosted.fit([[3], [7], [9]] * 50, [0, 1, 0] * 50).predict([[7]]).tolist()
    [1]
    """


@estimator
class BoostingRegressor(_Boosting, Regressor):
    """Gradient-boosted trees for regression, with the parameters of `Regressor` and `BoostingClassifier`.

    Examples
    --------
    >>> from terafit import BoostingRegressor
    >>> BoostingRegressor().fit([[0], [9]] * 50, [1, 5] * 50).predict([[9]]).round(2)
    array([5.])
    """
