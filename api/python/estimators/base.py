"""The estimators' base class. It checks input as scikit-learn does, and fits it as `terafit.train` does."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from terafit.commands.convergence import convergence_warning
from terafit.jobs.runners.registry import find_runner
from terafit.learner.data.schema.columns import LABELS
from terafit.learner.errors import DataError, OptionError
from terafit.learner.runtime.arrays import Floats
from terafit.python import training
from terafit.python.estimators.aliases import ALIASES, aliases_of, estimator
from terafit.python.in_process import WIDTH
from terafit.python.inputs import as_table, default_names, feature_names, is_paths, is_table, matrix_as_table

_READING_OPTIONS = (
    "format",
    "runner",
    "workers",
    "threads",
    "verbose",
    "header",
    "no_header",
    "delimiter",
    "quote",
    "escape",
    "decimal",
    "encoding",
    "skip_rows",
)
"""The options that also apply when rows are scored."""
_MATRIX_CHECKS = {"accept_sparse": "csr", "ensure_all_finite": False}
"""The arguments of scikit-learn's checks. Values are not checked there, but as they are read, on all cores."""


@estimator
class Estimator(BaseEstimator):  # type: ignore[misc]
    """The base of all estimators, whose parameters are options of `terafit.train`.

    Estimators also take scikit-learn's names for their parameters, such as `n_estimators`, `max_depth`, `subsample`,
    `max_iter`, `fit_intercept` and `n_jobs`.

    Parameters
    ----------
    seed : int, default 0
        The seed of all random draws.
    random_state : int, RandomState or Generator, optional
        scikit-learn's name for `seed`, which it overrules.
    label : str, optional
        The column that holds the labels, where `fit` is given no `y`.
    text, categorical, numeric, date, bucket, drop : str or list, optional
        The table's columns that have each role. For a matrix, `categorical` takes indices from 0, or a mask.
    format, runner, workers : optional
        For files: their format, and where and on how many workers they are fitted.
    threads : int, optional
        The threads of each worker. By default all cores are used.
    verbose : bool, default False
        Whether to show progress on standard error.
    options : dict, optional
        Any other options of `terafit.train`.

    Attributes
    ----------
    model_ : terafit.Model
        The fitted model.
    """

    FAMILY: ClassVar[str]

    seed: int = 0
    random_state: Any = None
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
        """Fits the model and returns the estimator.

        `X` is a matrix, a data frame or paths. Files hold their own labels, and a data frame may, in the column that
        `label` names.
        """
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        options, data = self._options(), self._training_rows(X)
        if isinstance(options["seed"], np.random.RandomState | np.random.Generator):
            options["seed"] = int.from_bytes(options["seed"].bytes(4))
        if sample_weight is not None:
            options["weight"] = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            if not options["weight"].any():
                raise DataError("every sample_weight is zero")
        labelled = self._fit(data, y, options)
        source = self.model_.fitted.source
        if not labelled and source.is_table and not isinstance(data, np.ndarray):
            self._set_feature_names(feature_names(source))
        elif is_paths(data) and source.format == "libsvm" and not source.features.needs_groups:
            self.n_features_in_ = int(self.model_.fitted.slots.max(initial=0)) + 1
        self.n_iter_ = self.model_.summary.get("passes")
        if warning := convergence_warning(self.FAMILY, self.model_.summary):
            warnings.warn(warning, ConvergenceWarning, stacklevel=2)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Returns the parameters, with those aliases that were given."""
        given = {name: vars(self)[name] for name in aliases_of(type(self)) if name in vars(self)}
        return dict(super().get_params(deep)) | given

    def set_params(self, **params: Any) -> Self:
        """Sets parameters by their names or their aliases, and returns the estimator."""
        self.__dict__.update({name: params[name] for name in aliases_of(type(self)) if name in params})
        super().set_params(**params)
        return self

    def _fit(self, data: Any, y: Any, options: dict[str, Any]) -> bool:
        """Sets `model_`, and returns whether the labels came from `y`."""
        if is_table(data) and options["label"] is None:
            options["label"] = ""  # Even a column called label is a feature.
        self.model_ = training.fit(data, None, None, options)
        return False

    def _options(self) -> dict[str, Any]:
        """Returns the parameters as options of `terafit.train`."""
        options: dict[str, Any] = self.get_params(deep=False)
        further = options.pop("options") or {}
        given: dict[str, str] = {}  # The name under which each parameter was first set.
        for alias, name in aliases_of(type(self)).items():
            if alias in options:
                if options[name] != getattr(type(self), name):
                    given.setdefault(name, name)
                value = ALIASES[alias].convert(options.pop(alias))
                if given.setdefault(name, alias) != alias and options[name] != value:
                    raise OptionError(
                        f"{alias} and {given[name]} set the same thing, and differ: give one of them"
                    )
                options[name] = value
        if (seed := options.pop("random_state")) is not None:
            options["seed"] = seed
        return {"model": self.FAMILY, **options, **further}

    def _training_rows(self, X: Any) -> Any:
        if _are_files(X):
            return X
        if not _has_names(X):
            return self._check_matrix(X, reset=True)
        table = as_table(X)
        self._set_feature_names(table.column_names)
        return table

    def _check_matrix(self, X: Any, *, reset: bool) -> Any:
        dtype = "numeric" if self.categorical is None else None  # Categories may be strings.
        return validate_data(self, X, reset=reset, dtype=dtype, **_MATRIX_CHECKS)

    def _set_feature_names(self, titles: list[str]) -> None:
        self.feature_names_in_, self.n_features_in_ = np.array(titles, object), len(titles)

    def _scores(self, X: Any) -> Floats:
        """Returns the model's raw scores, shape (rows, outputs)."""
        rows, options = self._scoring_input(X)
        scores = self.model_.decision_function(rows, **options)
        return scores[:, None] if scores.ndim == 1 else scores

    def _scoring_input(self, X: Any) -> tuple[Any, dict[str, Any]]:
        """Returns the checked rows, and the options to read them with."""
        check_is_fitted(self)
        options = {name: value for name, value in self._options().items() if name in _READING_OPTIONS}
        if not _are_files(X):
            options = {name: options[name] for name in ("threads", "verbose")}
            if self.model_.fitted.source.format == "libsvm" and WIDTH not in self.model_.summary:
                X = check_array(X, **_MATRIX_CHECKS)  # A LIBSVM file does not state its width.
            elif not hasattr(self, "feature_names_in_"):
                X = self._check_matrix(X, reset=False)
                if self.model_.fitted.source.is_table:
                    X = matrix_as_table(X, self._column_names())
            elif not _has_names(X):
                matrix = validate_data(self, X, reset=False, dtype=None, **_MATRIX_CHECKS)
                X = matrix_as_table(matrix, self._column_names())
        elif find_runner(options["runner"]).is_remote:  # The predictions are wanted here.
            options["runner"] = options["workers"] = None
        return X, options

    def _column_names(self) -> list[str]:
        """Returns the names of the columns that `fit` was given."""
        if not hasattr(self, "feature_names_in_"):
            return default_names(self.n_features_in_)
        if self.feature_names_in_ is not None:  # shap sets it to None, and then passes a matrix.
            return list(self.feature_names_in_)
        source = self.model_.fitted.source
        if len(titles := feature_names(source)) == self.n_features_in_:
            return titles
        return [column.title or column.name for column in source.schema.columns if column.role not in LABELS]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _are_files(X: Any) -> bool:
    return is_paths(X) and X != [] and X != ()


def _has_names(X: Any) -> bool:
    """Returns whether X is a table. To scikit-learn, a data frame whose columns are merely numbered is a matrix."""
    return is_table(X) and (not hasattr(X, "iloc") or any(isinstance(title, str) for title in X.columns))
