"""scikit-learn estimators. They check their input as scikit-learn does, and fit it as `terafit.train` does."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

try:
    from scipy import sparse
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        "the estimators need scikit-learn 1.6 or later: pip install 'terafit[sklearn]'"
    ) from error

from terafit.learner.data.block import Floats, Slots
from terafit.learner.data.features import MOST_BITS
from terafit.learner.data.hashing import hash_name
from terafit.learner.data.labels import number_text
from terafit.learner.data.memory import Labels
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.columns import FEATURES, Role, Shape, columns_of, namespace
from terafit.learner.data.vocabulary import relocated
from terafit.learner.errors import DataError, OptionError
from terafit.learner.linear.settings import BINARY_LOSSES, Settings
from terafit.python import training
from terafit.python.in_process import WIDTH
from terafit.python.inputs import as_table, feature_titles, is_paths, is_table, plain, read_labels, titled
from terafit.verdict import shortfall

_READING = ("format", "runner", "workers", "threads", "verbose", "header", "no_header", "delimiter", "quote")
_WIDEST_DENSE_COEFFICIENTS = 1 << 24
_AS_MATRIX = {"accept_sparse": "csr", "ensure_all_finite": False}
"""The values are checked as they are read, on all cores."""


@dataclass(kw_only=True, repr=False, eq=False)
class _Linear(BaseEstimator):  # type: ignore[misc]
    """The fields are options of `terafit.train`, and `options` holds any others."""

    loss: str
    l2: float | str = 1.0
    l1: float = 0.0
    solver: str = "hybrid"
    tol: float = 1e-4
    passes: int | None = None
    seed: int = 0
    noconstant: bool = False
    bits: int | None = None
    quadratic: Any = None
    interactions: Any = None
    ngram: Any = None
    label: Any = None
    text: Any = None
    categorical: Any = None
    numeric: Any = None
    bucket: Any = None
    drop: Any = None
    format: str | None = None
    runner: str | None = None
    workers: int | None = None
    threads: int | None = None
    verbose: bool = False
    options: dict[str, Any] | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Files hold their own labels, and a data frame may, in the column that `label` names."""
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        options = self._options()
        if Settings(loss=self.loss).classifies != isinstance(self, ClassifierMixin):
            raise OptionError(f"{type(self).__name__} cannot take {self.loss} loss")
        data = self._training_rows(X, options)
        if sample_weight is not None:
            options["weight"] = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            if not options["weight"].any():
                raise DataError("every sample_weight is zero")
        if y is not None:
            title = getattr(y, "name", None)
            self._fit_labels(
                data, column_or_1d(y, warn=True), title if isinstance(title, str) else "label", options
            )
        elif is_paths(data) or (is_table(data) and self.label is not None):
            self._fit_labelled(data, options)
        else:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        source = self.model_.fitted.source
        if y is None and "columns" in source.layout:
            self._name_features(feature_titles(source))
        elif y is None and source.format == "libsvm" and not source.features.needs_groups:
            self.n_features_in_ = int(self.model_.fitted.slots.max(initial=0)) + 1
        self.n_iter_ = self.model_.summary["passes"]
        if warning := shortfall(self.model_.summary):
            warnings.warn(warning, ConvergenceWarning, stacklevel=2)
        return self

    def _fit_labels(self, data: Any, y: NDArray[Any], title: str, options: dict[str, Any]) -> None:
        values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self.model_ = training.fit(data, Labels(values, title=title), None, options)

    def _fit_labelled(self, data: Any, options: dict[str, Any]) -> None:
        self.model_ = training.fit(data, None, None, options)

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = self.get_params(deep=False)
        return options | (options.pop("options") or {})

    def _training_rows(self, X: Any, options: dict[str, Any]) -> Any:
        if _are_files(X):
            return X
        if not _has_names(X):
            return validate_data(self, X, **_AS_MATRIX)
        table = as_table(X)
        self._name_features(table.column_names)
        if self.bits is None and all(map(arrays.is_plain_number, table.schema.types)):
            options["bits"] = MOST_BITS  # So that each column has a coefficient of its own.
        return table

    def _name_features(self, titles: list[str]) -> None:
        self.feature_names_in_, self.n_features_in_ = np.array(titles, object), len(titles)

    def _scores(self, X: Any) -> Floats:
        """Shape (rows, outputs). A data frame's columns are matched by name, and a matrix's by place."""
        check_is_fitted(self)
        options = {name: value for name, value in self._options().items() if name in _READING}
        if not _are_files(X):
            options = {name: options[name] for name in ("threads", "verbose")}
            if self.model_.fitted.source.format == "libsvm" and WIDTH not in self.model_.summary:
                X = check_array(
                    X, **_AS_MATRIX
                )  # A file does not say how many columns follow the last in use.
            elif not hasattr(self, "feature_names_in_"):
                X = validate_data(self, X, reset=False, **_AS_MATRIX)
            elif not _has_names(X):
                X = titled(
                    validate_data(self, X, reset=False, dtype=None, **_AS_MATRIX),
                    list(self.feature_names_in_),
                )
        elif options["runner"] in ("hadoop", "emr"):  # The predictions are wanted here.
            options["runner"] = options["workers"] = None
        scores = self.model_.decision_function(X, **options)
        return scores[:, None] if scores.ndim == 1 else scores

    def _column_slots(self) -> Slots | None:
        """The slot of each column, unless a column gives anything but one number."""
        source = self.model_.fitted.source
        if source.features.needs_groups or source.format == "vw":
            return None
        if source.format == "libsvm":
            wide = self.n_features_in_ > _WIDEST_DENSE_COEFFICIENTS
            return None if wide else np.arange(self.n_features_in_, dtype=np.uint32)
        used = [column for column in columns_of(source.layout) if column.role in FEATURES]
        if any(
            column.role not in (Role.NUMBER, Role.DATE) or column.shape != Shape.SCALAR for column in used
        ):
            return None
        names = (namespace(title).encode() for title in self.feature_names_in_)
        hashes = np.array([hash_name(name, source.features.hash_seed, True) for name in names], np.uint32)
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

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _are_files(X: Any) -> bool:
    return is_paths(X) and X != [] and X != ()


def _has_names(X: Any) -> bool:
    """To scikit-learn, a data frame whose columns are merely numbered is a matrix."""
    return is_table(X) and (not hasattr(X, "iloc") or any(isinstance(title, str) for title in X.columns))


def _gives_probabilities(estimator: "LinearClassifier") -> bool:
    return estimator.loss in ("logistic", "multinomial")


@dataclass(kw_only=True, repr=False, eq=False)
class LinearClassifier(ClassifierMixin, _Linear):  # type: ignore[misc]
    """Logistic regression, or with hinge loss a linear SVM. `l2` is scikit-learn's 1/C.

    Logistic loss turns multinomial for more than two classes. The other parameters are the options of
    `terafit.train`, and `options` takes any that have no parameter. `model_` is the fitted `terafit.Model`.
    """

    loss: str = "logistic"
    class_weight: dict[Any, float] | str | None = None
    positive: Any = None

    def _fit_labels(self, data: Any, y: NDArray[Any], title: str, options: dict[str, Any]) -> None:
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        classes, indices = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise DataError(f"every label is {classes[0]}: that is one class, and a classifier needs two")
        if len(classes) > 2 and self.loss == "logistic":
            options["loss"] = "multinomial"
        elif len(classes) > 2 and self.loss in BINARY_LOSSES:
            raise DataError(
                f"Only binary classification is supported. {self.loss} loss takes two classes, and there are "
                f"{len(classes)}: use logistic loss, or OneVsRestClassifier"
            )
        coded = _coded(classes, truths=is_table(data))
        names = {
            label: coded.names.get(code) or number_text(code)
            for label, code in zip(classes.tolist(), coded.values.tolist(), strict=True)
        }

        def name_of(label: Any, parameter: str) -> str:
            if label not in names:
                raise OptionError(f"{parameter} names {label!r}, but the classes are {classes[:20].tolist()}")
            return names[label]

        if options["loss"] in BINARY_LOSSES:
            options["positive"] = name_of(classes[1] if self.positive is None else self.positive, "positive")
        if isinstance(self.class_weight, dict):
            # A fold of a cross-validation may lack a class.
            complete = names.keys() <= self.class_weight.keys()
            options["class_weight"] = {
                name_of(label, "class_weight"): weight
                for label, weight in plain(self.class_weight).items()
                if label in names or not complete
            }
        self.model_ = training.fit(data, Labels(coded.values[indices], coded.names, title), None, options)
        self.classes_ = classes
        self._places = self._places_of(coded.values)

    def _fit_labelled(self, data: Any, options: dict[str, Any]) -> None:
        try:
            super()._fit_labelled(data, dict(options))
        except DataError as error:  # Only reading the labels tells how many classes there are.
            if "logistic loss takes two classes" not in str(error):
                raise
            super()._fit_labelled(data, options | {"loss": "multinomial"})
        assert self.model_.classes is not None
        self._places = np.argsort(self.model_.classes)
        self.classes_ = self.model_.classes[self._places]

    def _places_of(self, codes: Floats) -> NDArray[np.intp]:
        """Where the model keeps each of `classes_`."""
        classes = self.model_.fitted.targets.classes
        assert classes
        return classes.indices(codes).astype(np.intp)

    def _by_class(self, table: Floats) -> Floats:
        """A column for each of the model's outputs, in scikit-learn's convention: of two classes, for the second."""
        if table.shape[1] == 1:
            return table if self._places[1] else -table
        ordered = table[:, self._places]
        return np.diff(ordered) if len(self._places) == 2 else ordered

    @property
    def coef_(self) -> Any:
        check_is_fitted(self)
        return self._coefficients(self._by_class(self.model_.fitted.weights))

    @property
    def intercept_(self) -> Floats:
        check_is_fitted(self)
        return self._by_class(self.model_.fitted.weights[:1]).flatten()

    def decision_function(self, X: Any) -> Floats:
        scores = self._scores(X)
        scores = self._by_class(scores)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        scores = self.decision_function(X)
        likeliest: NDArray[Any] = self.classes_[
            (scores > 0) * 1 if scores.ndim == 1 else scores.argmax(axis=1)
        ]
        return likeliest

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        scores = self._scores(X)
        return self.model_.fitted.targets.probabilities(scores)[:, self._places]

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = _gives_probabilities(self)
        return tags


def _coded(classes: NDArray[Any], *, truths: bool) -> Labels:
    """The labels themselves, so that the saved model fits files; or, where files would confuse them, numbers."""
    try:
        coded = read_labels(classes, truths=truths)
        if len(np.unique(coded.values[~np.isnan(coded.values)])) == len(classes):
            return coded
    except DataError:
        pass
    return Labels(np.arange(len(classes), dtype=np.float64))


@dataclass(kw_only=True, repr=False, eq=False)
class LinearRegressor(RegressorMixin, _Linear):  # type: ignore[misc]
    """Ridge, lasso and elastic net, and quantile and Poisson regression. With squared loss, `l2` is ridge's alpha.

    The other parameters are the options of `terafit.train`, and `options` takes any that have no parameter.
    `model_` is the fitted `terafit.Model`.
    """

    loss: str = "squared"
    tau: float = 0.5

    @property
    def coef_(self) -> Any:
        check_is_fitted(self)
        return self._coefficients(self.model_.fitted.weights)[0]

    @property
    def intercept_(self) -> float:
        check_is_fitted(self)
        return float(self.model_.fitted.weights[0, 0])

    def predict(self, X: Any) -> Floats:
        scores = self._scores(X)
        return self.model_.fitted.targets.predictions(scores)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags
