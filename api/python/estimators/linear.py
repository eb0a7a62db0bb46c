"""The linear estimators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from terafit.learner.data.block import Slots
from terafit.learner.data.hashing import CONSTANT_HASH
from terafit.learner.data.tables.columns import FEATURES, columns_of, namespaces
from terafit.learner.data.vocabulary import relocated
from terafit.learner.models.linear.catalogue import SOLVERS
from terafit.learner.models.linear.model import linear
from terafit.learner.models.linear.settings import ONE_OR_AUTO
from terafit.learner.runtime.arrays import Floats
from terafit.python.estimators.base import Estimator
from terafit.python.estimators.supervised import Classifier, Regressor

_WIDEST_DENSE_COEFFICIENTS = 1 << 24


@dataclass(kw_only=True, repr=False, eq=False)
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
        return linear(self.model_.fitted, "coef_").weights

    def _column_slots(self) -> Slots | None:
        """The slot of each column, unless a column gives anything but one number."""
        source = self.model_.fitted.source
        if source.features.needs_groups or source.format == "vw":
            return None
        if source.format == "libsvm":
            wide = self.n_features_in_ > _WIDEST_DENSE_COEFFICIENTS
            return None if wide else np.arange(self.n_features_in_, dtype=np.uint32)
        columns = columns_of(source.layout)
        if any(column.role in FEATURES and not column.is_number for column in columns):
            return None
        # A column that is left out gets the intercept's slot in VW, which no column of numbers has.
        slots = {column.name: column.hash_of("", source.features) for column in columns if column.is_number}
        names = namespaces(list(self.feature_names_in_), "the columns")
        hashes = np.array([slots.get(name, CONSTANT_HASH) for name in names], np.uint32)
        return hashes & np.uint32(source.features.mask)

    def _coefficients(self, weights: Floats) -> Any:
        """Shape (outputs, columns); or where features are hashed, a sparse array with a column for each slot."""
        fitted = self.model_.fitted
        if (slots := self._column_slots()) is not None:
            return relocated(weights, fitted.slots, slots)[1:].T
        rows, outputs = np.nonzero(weights[1:])
        exact = fitted.source.format == "libsvm" and not fitted.source.features.needs_groups
        width = max(0 if exact else 1 << fitted.source.features.bits, getattr(self, "n_features_in_", 0))
        shape = weights.shape[1], width
        return sparse.csr_array((weights[rows + 1, outputs], (outputs, fitted.slots[rows])), shape)


@dataclass(kw_only=True, repr=False, eq=False)
class LinearClassifier(_Linear, Classifier):
    """Logistic regression, or with hinge loss a linear SVM. `l2` is scikit-learn's 1/C.

    By default `l2` is 1, as there. It is chosen on held-out rows, for standardised columns, where there is text or
    where 1 would crush a column in small units or rows of small weights.

    Logistic loss turns multinomial for more than two classes. The other parameters are the options of
    `terafit.train`, and `options` takes any that have no parameter. `model_` is the fitted `terafit.Model`.
    """

    @property
    def coef_(self) -> Any:
        return self._coefficients(self._by_class(self._weights))

    @property
    def intercept_(self) -> Floats:
        return self._by_class(self._weights[:1]).flatten()


@dataclass(kw_only=True, repr=False, eq=False)
class LinearRegressor(_Linear, Regressor):
    """Ridge, lasso and elastic net, and quantile and Poisson regression. With squared loss, `l2` is ridge's alpha.

    The default of `l2` is as for `LinearClassifier`.

    The other parameters are the options of `terafit.train`, and `options` takes any that have no parameter.
    `model_` is the fitted `terafit.Model`.
    """

    @property
    def coef_(self) -> Any:
        return self._coefficients(self._weights)[0]

    @property
    def intercept_(self) -> float:
        return float(self._weights[0, 0])
