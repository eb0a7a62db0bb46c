"""What the estimators share. They check their input as scikit-learn does, and fit it as `terafit.train` does."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from terafit.commands.convergence import shortfall
from terafit.learner.data.tables.columns import LABELS, columns_of
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Floats
from terafit.python import training
from terafit.python.in_process import WIDTH
from terafit.python.inputs import as_table, feature_titles, is_paths, is_table, titled

_READING = ("format", "runner", "workers", "threads", "verbose", "header", "no_header", "delimiter", "quote")
_AS_MATRIX = {"accept_sparse": "csr", "ensure_all_finite": False}
"""The values are checked as they are read, on all cores."""


@dataclass(kw_only=True, repr=False, eq=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    """The fields are options of `terafit.train`, and `options` holds any others. `model_` is the `terafit.Model`."""

    FAMILY: ClassVar[str]

    seed: int = 0
    random_state: int | None = None
    """scikit-learn's name for `seed`, which it overrules."""
    label: Any = None
    text: Any = None
    categorical: Any = None
    numeric: Any = None
    date: Any = None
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
        data = self._training_rows(X)
        if sample_weight is not None:
            options["weight"] = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            if not options["weight"].any():
                raise DataError("every sample_weight is zero")
        labelled = self._fit(data, y, options)
        source = self.model_.fitted.source
        if not labelled and "columns" in source.layout:
            self._name_features(feature_titles(source))
        elif is_paths(data) and source.format == "libsvm" and not source.features.needs_groups:
            self.n_features_in_ = int(self.model_.fitted.slots.max(initial=0)) + 1
        self.n_iter_ = self.model_.summary.get("passes")
        if warning := shortfall(self.model_.summary):
            warnings.warn(warning, ConvergenceWarning, stacklevel=2)
        return self

    def _fit(self, data: Any, y: Any, options: dict[str, Any]) -> bool:
        """Sets `model_`, and tells whether the labels came from `y`."""
        if is_table(data) and options["label"] is None:
            options["label"] = ""  # Even a column called label is a feature.
        self.model_ = training.fit(data, None, None, options)
        return False

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = self.get_params(deep=False)
        further = options.pop("options") or {}
        if (seed := options.pop("random_state")) is not None:
            options["seed"] = seed
        return {"model": self.FAMILY, **options, **further}

    def _training_rows(self, X: Any) -> Any:
        if _are_files(X):
            return X
        if not _has_names(X):
            return validate_data(self, X, **_AS_MATRIX)
        table = as_table(X)
        self._name_features(table.column_names)
        return table

    def _name_features(self, titles: list[str]) -> None:
        self.feature_names_in_, self.n_features_in_ = np.array(titles, object), len(titles)

    def _scores(self, X: Any) -> Floats:
        """Shape (rows, outputs)."""
        rows, options = self._to_score(X)
        scores = self.model_.decision_function(rows, **options)
        return scores[:, None] if scores.ndim == 1 else scores

    def _to_score(self, X: Any) -> tuple[Any, dict[str, Any]]:
        """The rows, and how to read them. A data frame's columns are matched by name, and a matrix's by place."""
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
                    self._column_titles(),
                )
        elif options["runner"] in ("hadoop", "emr"):  # The predictions are wanted here.
            options["runner"] = options["workers"] = None
        return X, options

    def _column_titles(self) -> list[str]:
        """shap sets `feature_names_in_` to None, and passes a matrix. The model still knows its columns."""
        if self.feature_names_in_ is not None:
            return list(self.feature_names_in_)
        source = self.model_.fitted.source
        if len(titles := feature_titles(source)) == self.n_features_in_:
            return titles
        return [
            column.title or column.name for column in columns_of(source.layout) if column.role not in LABELS
        ]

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
