"""Linear models, as scikit-learn estimators."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from terafit.learner.data.features.hashing import CONSTANT_HASH
from terafit.learner.data.features.vocabulary import relocated
from terafit.learner.data.schema.columns import FEATURES
from terafit.learner.data.schema.names import column_names
from terafit.learner.models.linear.model import require_linear
from terafit.learner.models.linear.settings import ONE_OR_AUTO
from terafit.learner.models.linear.solvers.registry import SOLVERS
from terafit.learner.runtime.arrays import Floats, Slots
from terafit.python.estimators.aliases import estimator
from terafit.python.estimators.base import Estimator
from terafit.python.estimators.supervised import Classifier, Regressor

_MAX_DENSE_COEFFICIENTS = 1 << 24
"""The widest matrix whose `coef_` is dense. That takes 128 MiB an output, so a wider one gets a sparse array."""


@estimator
class _Linear(Estimator):
    FAMILY = "linear"

    l2: float | str | None = None
    l1: float = 0.0
    scale: str = "auto"
    solver: str = "auto"
    tol: float = 1e-4
    passes: int | None = None
    bootstrap: int = 0
    noconstant: bool = False
    bits: int | None = None
    quadratic: Any = None
    interactions: Any = None
    ngram: Any = None

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        if options["l2"] is None:
            # Neither a given `l1` nor a solver that streams may be moved to another scale unasked.
            fixed = options["l1"] or (options["solver"] in SOLVERS and SOLVERS[options["solver"]].streams)
            options["l2"] = 1.0 if fixed else "auto" if options["text"] else ONE_OR_AUTO
        return options

    @property
    def _weights(self) -> Floats:
        check_is_fitted(self)
        return require_linear(self.model_.fitted, "coef_").weights

    def _column_slots(self) -> Slots | None:
        """Returns the slot of each input column, or None if `coef_` cannot be dense, as with categories or text."""
        source = self.model_.fitted.source
        if source.features.needs_groups or source.format == "vw":
            return None
        if source.format == "libsvm":
            wide = self.n_features_in_ > _MAX_DENSE_COEFFICIENTS
            return None if wide else np.arange(self.n_features_in_, dtype=np.uint32)
        columns = source.schema.columns
        if any(column.role in FEATURES and not column.is_number for column in columns):
            return None
        # A column that is left out gets the intercept's slot in VW, which no column of numbers has.
        slots = {column.name: column.hash_of("", source.features) for column in columns if column.is_number}
        names = column_names(self._column_names(), "the columns")
        hashes = np.array([slots.get(name, CONSTANT_HASH) for name in names], np.uint32)
        return hashes & np.uint32(source.features.mask)

    def _coefficients(self, weights: Floats) -> Any:
        """Returns `coef_`, shape (outputs, columns). For hashed features it is sparse, with a column for each slot."""
        fitted = self.model_.fitted
        if (slots := self._column_slots()) is not None:
            return relocated(weights, fitted.slots, slots)[1:].T
        rows, outputs = np.nonzero(weights[1:])
        exact = fitted.source.format == "libsvm" and not fitted.source.features.needs_groups
        width = max(0 if exact else 1 << fitted.source.features.bits, getattr(self, "n_features_in_", 0))
        shape = weights.shape[1], width
        return sparse.csr_array((weights[rows + 1, outputs], (outputs, fitted.slots[rows])), shape)


@estimator
class LinearClassifier(_Linear, Classifier):
    """Logistic regression, or with hinge loss a linear SVM. It also takes the parameters of `Classifier`.

    Parameters
    ----------
    l2 : float or "auto", optional
        The L2 penalty on the summed loss: scikit-learn's 1/C. By default it is 1. It is chosen on held-out rows
        instead, for standardised columns, where there is text or where 1 would crush a column in small units or rows of
        small weights.
    l1 : float, default 0
        The L1 penalty on the summed loss.
    scale : {"auto", "standard", "none"}, default "auto"
        Whether the penalties apply to standardised columns.
    solver : str, default "auto"
        As `--solver` of `terafit train`.
    tol : float, default 1e-4
        How close to the optimum to come, as a fraction of it.
    passes : int, optional
        The most passes over the rows.
    bootstrap : int, default 0
        The number of bootstrap fits to average, which `model_.predict_interval` needs.
    noconstant : bool, default False
        Whether to fit no intercept.
    bits, quadratic, interactions, ngram : optional
        The hashed features, as on the command line.

    Attributes
    ----------
    coef_, intercept_
        The weights, as in scikit-learn. With categories, text or interactions, `coef_` is sparse, with a column for
        each hash slot.

    Examples
    --------
    >>> from terafit import LinearClassifier
    >>> LinearClassifier().fit([[0], [1], [8], [9]], ["a", "a", "b", "b"]).predict([[7]]).tolist()
    ['b']
    """

    @property
    def coef_(self) -> Any:
        return self._coefficients(self._in_class_order(self._weights))

    @property
    def intercept_(self) -> Floats:
        return self._in_class_order(self._weights[:1]).flatten()


@estimator
class LinearRegressor(_Linear, Regressor):
    """Ridge, lasso, elastic net, quantile and Poisson regression.

    It takes the parameters of `Regressor`, and has those and the attributes that `LinearClassifier` lists. Under
    squared loss, `l2` is `Ridge`'s alpha, and `l1` is `Lasso`'s alpha times the number of rows.

    Examples
    --------
    >>> from terafit import LinearRegressor
    >>> LinearRegressor(l2=0).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(2)
    array([2.])
    """

    @property
    def coef_(self) -> Any:
        return self._coefficients(self._weights)[0]

    @property
    def intercept_(self) -> float:
        return float(self._weights[0, 0])
