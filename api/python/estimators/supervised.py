"""The base classes of classifiers and regressors, of any family."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from terafit.learner.data.labels import number_text
from terafit.learner.data.memory import Labels
from terafit.learner.errors import DataError, OptionError
from terafit.learner.losses.registry import LOSSES, get_loss
from terafit.learner.models.supervised.settings import SupervisedSettings
from terafit.learner.runtime.arrays import Array, Floats
from terafit.python import training
from terafit.python.estimators.aliases import estimator
from terafit.python.estimators.base import Estimator
from terafit.python.inputs import is_paths, is_table, read_labels, to_builtin


@estimator
class _Supervised(Estimator):
    """An estimator that learns from labels: those of `y`, or those that the files or the table hold."""

    loss: str

    def _fit(self, data: Any, y: Any, options: dict[str, Any]) -> bool:
        if SupervisedSettings(loss=self.loss).classifies != isinstance(self, ClassifierMixin):
            raise OptionError(f"{type(self).__name__} cannot take {self.loss} loss")
        if y is not None:
            title = getattr(y, "name", None)
            self._fit_labels(
                data, column_or_1d(y, warn=True), title if isinstance(title, str) else "label", options
            )
        elif is_paths(data) or (is_table(data) and self.label is not None):
            self._fit_own_labels(data, options)
        else:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        return y is not None

    def _fit_labels(self, data: Any, y: Array, title: str, options: dict[str, Any]) -> None:
        values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self.model_ = training.fit(data, Labels(values, title=title), None, options)

    def _fit_own_labels(self, data: Any, options: dict[str, Any]) -> None:
        self.model_ = training.fit(data, None, None, options)


def _gives_probabilities(classifier: "Classifier") -> bool:
    return classifier.loss in LOSSES and get_loss(classifier.loss).gives_probabilities


@estimator
class Classifier(ClassifierMixin, _Supervised):  # type: ignore[misc]
    """The base of all classifiers. Its other parameters are those of `Estimator`.

    Parameters
    ----------
    loss : str, default "logistic"
        The training loss. Logistic loss turns multinomial for more than two classes.
    class_weight : dict or "balanced", optional
        A factor on the row weights of each class.
    positive : optional
        Of two classes, the positive one. By default it is the second of `classes_`.
    """

    SUPPORTS_MULTICLASS_HINGE: ClassVar[bool] = False
    """Whether the family fits more than two classes under hinge loss."""

    loss: str = "logistic"
    class_weight: dict[Any, float] | str | None = None
    positive: Any = None

    def _fit_labels(self, data: Any, y: Array, title: str, options: dict[str, Any]) -> None:
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        classes, indices = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise DataError(f"every label is {classes[0]}: that is one class, and a classifier needs two")
        if len(classes) > 2 and self.loss == Classifier.loss:
            options["loss"] = "multinomial"
        elif len(classes) > 2 and get_loss(self.loss).binary and not self.SUPPORTS_MULTICLASS_HINGE:
            raise DataError(
                f"Only binary classification is supported. {self.loss} loss takes two classes, and there are "
                f"{len(classes)}: use logistic loss, or OneVsRestClassifier"
            )
        coded = _encode_classes(classes, booleans_as_words=is_table(data))
        names = {
            label: coded.names.get(code) or number_text(code)
            for label, code in zip(classes.tolist(), coded.values.tolist(), strict=True)
        }

        def name_of(label: Any, parameter: str) -> str:
            if label not in names:
                raise OptionError(f"{parameter} names {label!r}, but the classes are {classes[:20].tolist()}")
            return names[label]

        if get_loss(options["loss"]).binary and len(classes) == 2:
            options["positive"] = name_of(classes[1] if self.positive is None else self.positive, "positive")
        if isinstance(self.class_weight, dict):
            # A fold of a cross-validation may lack a class.
            complete = names.keys() <= self.class_weight.keys()
            options["class_weight"] = {
                name_of(label, "class_weight"): weight
                for label, weight in to_builtin(self.class_weight).items()
                if label in names or not complete
            }
        self.model_ = training.fit(data, Labels(coded.values[indices], coded.names, title), None, options)
        self.classes_ = classes
        self._places = self._class_indices(coded.values)

    def _fit_own_labels(self, data: Any, options: dict[str, Any]) -> None:
        # Only reading the labels tells how many classes there are, so the default loss is left to the fit.
        super()._fit_own_labels(
            data, options | {"loss": None} if options["loss"] == SupervisedSettings.loss else options
        )
        assert self.model_.classes is not None
        self._places = np.argsort(self.model_.classes)
        self.classes_ = self.model_.classes[self._places]

    def _class_indices(self, codes: Floats) -> NDArray[np.intp]:
        """Returns the model's index of each of `classes_`. Users' pickles hold it as `_places`."""
        classes = self.model_.fitted.classes
        assert classes
        return classes.indices(codes).astype(np.intp)

    def _in_class_order(self, table: Floats) -> Floats:
        """Reorders a table's columns, one for each output, as `classes_`. Two classes get one column, the second's."""
        if table.shape[1] == 1:
            return table if self._places[1] else -table
        ordered = table[:, self._places]
        return np.diff(ordered) if len(self._places) == 2 else ordered

    def decision_function(self, X: Any) -> Floats:
        """Returns the raw scores: shape (rows,) for two classes, and otherwise (rows, classes)."""
        scores = self._in_class_order(self._scores(X))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """Returns each row's most likely class."""
        scores = self.decision_function(X)
        predicted: Array = self.classes_[(scores > 0) * 1 if scores.ndim == 1 else scores.argmax(axis=1)]
        return predicted

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Returns each row's probability of each of `classes_`, shape (rows, classes)."""
        scores = self._scores(X)
        return self.model_.fitted.probabilities(scores)[:, self._places]

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """Returns the logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = _gives_probabilities(self) or self.SUPPORTS_MULTICLASS_HINGE
        return tags


def _encode_classes(classes: Array, *, booleans_as_words: bool) -> Labels:
    """Encodes the classes as labels in a file would be. If that fails or merges two, they are numbered from 0."""
    try:
        coded = read_labels(classes, booleans_as_words=booleans_as_words)
        if len(np.unique(coded.values[~np.isnan(coded.values)])) == len(classes):
            return coded
    except DataError:
        pass
    return Labels(np.arange(len(classes), dtype=np.float64))


@estimator
class Regressor(RegressorMixin, _Supervised):  # type: ignore[misc]
    """The base of all regressors. Its other parameters are those of `Estimator`.

    Parameters
    ----------
    loss : {"squared", "quantile", "poisson"}, default "squared"
        The training loss.
    tau : float, default 0.5
        The quantile that quantile loss predicts.
    """

    loss: str = "squared"
    tau: float = 0.5

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        unused = (
            options["tau"] == Regressor.tau and "tau" in SupervisedSettings(loss=self.loss).unused_settings()
        )
        return options | {"tau": None} if unused else options

    def predict(self, X: Any) -> Floats:
        """Returns each row's predicted number."""
        scores = self._scores(X)
        return self.model_.fitted.predictions(scores)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in LOSSES and get_loss(self.loss).log_link
        return tags
