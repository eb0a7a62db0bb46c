"""Turning labels as they were read into the targets of a loss, and the checks that labels must pass."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from terafit.learner.data.bad_rows import reject
from terafit.learner.data.block import Block, Rows
from terafit.learner.data.labels import MAX_CLASSES, Classes, LabelStats, number_text
from terafit.learner.errors import DataError, OptionError
from terafit.learner.losses.base import Loss
from terafit.learner.models.supervised.settings import SupervisedSettings
from terafit.learner.runtime.arrays import Floats

SupervisedT = TypeVar("SupervisedT", bound=SupervisedSettings)

_FEW_CLASSES, _MANY_CLASSES, _MIN_ROWS_PER_CLASS = 20, 100, 10
"""These separate classes from numbers. Looser limits would let a forgotten `--loss squared` fit a huge model."""


@dataclass(frozen=True)
class Targets(Generic[SupervisedT]):
    """The encoding of a supervised fit's labels and weights, and the decoding of its scores."""

    settings: SupervisedT
    classes: Classes | None
    class_weights: tuple[float, ...] = ()
    offset: float = 0.0
    """It is added to training scores, since negative downsampling multiplies the rows' odds by 1 / rate."""
    negative_rate: float = 1.0
    """In evaluation, each negative row stands for 1 / `negative_rate` rows."""
    bounds: tuple[float, float] | None = None
    """In training, numeric labels are clipped to this range."""

    @classmethod
    def trained_by(
        cls, settings: SupervisedT, classes: Classes | None, weights: tuple[float, ...] = ()
    ) -> Self:
        """Returns the targets for training, with the offset that negative downsampling needs."""
        return cls(settings, classes, weights, -math.log(settings.kept_negatives))

    @classmethod
    def fit(
        cls, settings: SupervisedT, label_stats: LabelStats, where: str, initial: "Targets[Any] | None" = None
    ) -> Self:
        """Infers the class weights and, unless an initial model has them, the classes. `where` names the input."""
        _require_labels(label_stats, where)
        if not settings.classifies:
            return cls(settings, None)
        if initial and initial.classes:
            initial.check_labels(label_stats, where)
            classes = initial.classes
        else:
            try:
                _require_few_classes(settings, label_stats, list(label_stats.classes))
                classes = Classes.fit(label_stats, binary=settings.binary, positive=settings.positive)
                _require_two_weighted_classes(classes, label_stats)
            except DataError as error:
                raise DataError(f"{where}: {error}") from None
        return cls.trained_by(settings, classes, _class_weights(settings, classes, label_stats))

    def check_labels(self, label_stats: LabelStats, where: str) -> None:
        """Raises `DataError` if the rows have no labels, or a label that is none of the classes."""
        _require_labels(label_stats, where)
        if self.classes:
            labels = np.array(list(label_stats.classes))
            for label in labels[np.isnan(self.classes.indices(labels))]:
                raise DataError(
                    f"{where}: the label {label_stats.name(label)!r} {self.classes.unknown_label_message}"
                )

    def for_evaluation(self, negative_rate: float) -> Self:
        """Returns the targets for evaluation, on rows that have kept this fraction of their negatives."""
        return replace(self, offset=0.0, negative_rate=negative_rate)

    def without_class_weights(self) -> Self:
        return replace(self, class_weights=())

    @property
    def loss(self) -> Loss:
        return self.settings.loss_function

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def outputs(self) -> int:
        return len(self.classes.labels) if self.classes and not self.settings.binary else 1

    def encode(self, rows: Rows) -> Rows:
        """Returns the rows with class weights applied, and labels of ±1 or class indices (NaN for no class)."""
        if not self.classes:
            return rows._replace(labels=rows.labels.clip(*self.bounds)) if self.bounds else rows
        indices = self.classes.indices(rows.labels)
        if self.class_weights:
            factors = np.take(self.class_weights, np.nan_to_num(indices).astype(int))
            rows = rows._replace(weights=rows.weights * factors)
        if self.negative_rate < 1:
            rows = rows._replace(weights=rows.weights / np.where(indices == 0, self.negative_rate, 1))
        if self.offset:
            rows = rows._replace(offsets=rows.offsets + self.offset)
        return rows._replace(labels=2 * indices - 1 if self.settings.binary else indices)

    def constant_model(self, label_stats: LabelStats) -> Floats:
        """Returns intercepts at or near the best for a model without features, shape (outputs,)."""
        if not self.classes:
            return self.loss.constant_scores(np.array([label_stats.mean]), np.ones(1))
        return self.loss.constant_scores(np.empty(0), self._class_totals(label_stats)) - self.offset

    def constant_loss(self, label_stats: LabelStats) -> float | None:
        """Returns the best constant's mean loss, or None where label statistics do not determine it."""
        if not self.classes:
            return label_stats.scatter / label_stats.weight / 2 if self.loss.quadratic else None
        totals = self._class_totals(label_stats)
        return self.loss.constant_loss(np.empty(0), totals) / float(totals.sum())

    def unit(self, label_stats: LabelStats) -> float:
        """Returns the scale of the scores: the labels' standard deviation for a loss of the residual, and otherwise 1.

        For constant labels it is their magnitude, or 1 if that is 0.
        """
        if not self.loss.residual:
            return 1.0
        return math.sqrt(label_stats.scatter / label_stats.weight) or abs(label_stats.mean) or 1.0

    def predictions(self, scores: Floats) -> Floats:
        return self.loss.predict(scores)

    def _class_totals(self, label_stats: LabelStats) -> Floats:
        assert self.classes
        return self.classes.totals(label_stats) * (self.class_weights or 1)


def _require_labels(label_stats: LabelStats, where: str) -> None:
    if not label_stats.weight:
        without_labels = "no row has a label" if label_stats.rows else "no rows"
        raise DataError(f"{where}: {'every row has weight 0' if label_stats.labelled else without_labels}")


def _require_two_weighted_classes(classes: Classes, label_stats: LabelStats) -> None:
    if np.count_nonzero(totals := classes.totals(label_stats)) < 2:
        name = classes.names[int(totals.argmax())]
        raise DataError(f"only one class has weight: every row that is not {name!r} has weight 0")


def _class_weights(
    settings: SupervisedSettings, classes: Classes, label_stats: LabelStats
) -> tuple[float, ...]:
    if not settings.class_weight:
        return ()
    weights = np.ones(len(classes.labels))
    if isinstance(settings.class_weight, str):
        totals = classes.totals(label_stats)
        np.divide(totals.mean(), totals, out=weights, where=totals > 0)
    else:
        for name, weight in settings.class_weight.items():
            weights[classes.find(name, "--class-weight")] = weight
    if np.count_nonzero(weights) < 2:
        raise OptionError("--class-weight must leave two classes with a weight above 0")
    return tuple(weights.tolist())


def as_multiclass(settings: SupervisedT) -> SupervisedT:
    """Returns the settings with multinomial loss, unless they choose another loss or a positive class."""
    unchosen = settings.loss == "logistic" and settings.positive is None
    return replace(settings, loss="multinomial") if unchosen else settings


def infer_loss(
    label_stats: LabelStats, settings: SupervisedT, where: str, note: Callable[[str], None]
) -> SupervisedT:
    """Returns the settings, with multinomial loss in place of logistic loss if there are more than two classes.

    Numeric labels that have fractions, or many values that seldom repeat, are hardly classes, and are refused.
    """
    classes, chosen = len(label_stats.classes), as_multiclass(settings)
    if classes <= 2 or not chosen.loss_function.multiclass:
        return settings
    guessed, scattered = chosen != settings, classes * _MIN_ROWS_PER_CLASS > label_stats.labelled
    if guessed:
        fractional = not all(map(float.is_integer, label_stats.classes))
        implausible = fractional or classes > _MANY_CLASSES or (scattered and classes > _FEW_CLASSES)
    else:
        implausible = scattered and classes > _MANY_CLASSES
    if implausible and not label_stats.names:
        remedy = "as classes, most would have too few rows"
        if guessed and not scattered:
            remedy = "if they are classes, --loss multinomial"
        raise DataError(
            f"{where}: the labels are {classes:,} different numbers in {label_stats.labelled:,} rows: "
            f"use --loss squared to predict a number; {remedy}"
        )
    if guessed:
        advice = "" if label_stats.names else "; to predict a number, add --loss squared"
        note(f"taking the labels for {classes:,} classes{advice}")
    return chosen


def count_labels(settings: SupervisedSettings, block: Block) -> LabelStats:
    """Returns a block's label statistics. It marks invalid labels as bad, and gives unlabelled rows weight 0."""
    loss, labels, names = settings.loss_function, block.rows.labels, block.label_names
    if not loss.classifies:
        if names:
            reject(block, np.isin(labels, list(names)), lambda y: f"the label {names[y]!r} is not a number")
        needs = f"{loss.name.capitalize()} loss needs {loss.label_kind}s"
        reject(block, loss.invalid_labels(labels), lambda y: f"{needs}, and the label is {number_text(y)}")
    block.rows.weights[np.isnan(labels)] = 0
    return LabelStats.of(block, classes=settings.classifies)


def check_classes(settings: SupervisedSettings, block: Block, label_stats: LabelStats) -> None:
    """Raises `DataError` at the row that brings one class too many. `label_stats` must include this block."""
    limit = 2 if settings.binary and settings.positive is None else MAX_CLASSES
    if len(label_stats.classes) <= limit:
        return
    labels, first_rows = np.unique(block.rows.labels, return_index=True)
    first_row = dict(zip(labels.tolist(), first_rows.tolist(), strict=True))
    seen = sorted(label_stats.classes, key=lambda label: (label in first_row, first_row.get(label, 0)))
    rarest = min(seen[limit - 1 :], key=lambda label: (label not in first_row, label_stats.classes[label]))
    try:
        _require_few_classes(settings, label_stats, seen)
    except DataError as error:
        raise DataError(f"{block.locate(int(block.positions[first_row[rarest]]))}: {error}") from None


def _require_few_classes(settings: SupervisedSettings, label_stats: LabelStats, labels: list[float]) -> None:
    if len(labels) > MAX_CLASSES:
        advice = f"to predict a number, use {settings.FLAGS_FOR_NUMBERS}"
        raise DataError(f"more than {MAX_CLASSES:,} classes; {advice}")
    if settings.binary and settings.positive is None and len(labels) > 2:
        names = ", ".join(map(label_stats.name, labels[:5])) + (", ..." if labels[5:] else "")
        raise DataError(
            f"{settings.loss} loss takes two classes, but the labels are {names}; "
            "use --loss multinomial for them all, --positive for one against the rest, "
            "or --loss squared to predict a number"
        )
