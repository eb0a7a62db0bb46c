"""From labels to what a loss is computed on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from terafit.learner.data.bad_rows import reject
from terafit.learner.data.block import Block, Rows
from terafit.learner.data.labels import MOST_CLASSES, Classes, LabelStats, number_text
from terafit.learner.errors import DataError, OptionError
from terafit.learner.losses.base import Loss
from terafit.learner.models.supervised.settings import SupervisedSettings
from terafit.learner.runtime.arrays import Floats

SupervisedT = TypeVar("SupervisedT", bound=SupervisedSettings)

_FEW_CLASSES, _MANY_CLASSES = 20, 100
_LEAST_ROWS_A_CLASS = 10


@dataclass(frozen=True)
class Targets(Generic[SupervisedT]):
    settings: SupervisedT
    classes: Classes | None
    class_weights: tuple[float, ...] = ()
    offset: float = 0.0
    """Added to scores while learning: where negatives were sampled, the rows' odds are the true odds over the rate."""
    negative_rate: float = 1.0
    """While judging: each negative row stands for one over this many."""
    bounds: tuple[float, float] | None = None
    """While learning: what labels that are numbers are clipped to."""

    @classmethod
    def trained_by(
        cls, settings: SupervisedT, classes: Classes | None, weights: tuple[float, ...] = ()
    ) -> Self:
        return cls(settings, classes, weights, -math.log(settings.kept_negatives))

    @classmethod
    def settle(
        cls,
        settings: SupervisedT,
        label_stats: LabelStats,
        where: str,
        initial_model: "Targets[Any] | None" = None,
    ) -> Self:
        """From the tally of all rows, which `where` names. An earlier model's classes stay as they are."""
        _require_labels(label_stats, where)
        if not settings.classifies:
            return cls(settings, None)
        if initial_model and initial_model.classes:
            initial_model.require_fit(label_stats, where)
            classes = initial_model.classes
        else:
            try:
                _require_few_classes(settings, label_stats, list(label_stats.classes))
                classes = Classes.settle(label_stats, binary=settings.binary, positive=settings.positive)
                _require_two_weighed(classes, label_stats)
            except DataError as error:
                raise DataError(f"{where}: {error}") from None
        return cls.trained_by(settings, classes, _class_weights(settings, classes, label_stats))

    def require_fit(self, label_stats: LabelStats, where: str) -> None:
        """Refuses rows that have no labels, or labels that are none of the classes."""
        _require_labels(label_stats, where)
        if self.classes:
            labels = np.array(list(label_stats.classes))
            for label in labels[np.isnan(self.classes.indices(labels))]:
                raise DataError(f"{where}: the label {label_stats.name(label)!r} {self.classes.lacks}")

    def judging(self, negative_rate: float) -> Self:
        """For measuring the model as it will be used, on rows with this share of the negatives."""
        return replace(self, offset=0.0, negative_rate=negative_rate)

    def without_class_weights(self) -> Self:
        return replace(self, class_weights=())

    @property
    def loss(self) -> Loss:
        return self.settings.loss_function

    @property
    def outputs(self) -> int:
        return len(self.classes.labels) if self.classes and not self.settings.binary else 1

    def encode(self, rows: Rows) -> Rows:
        """Labels become ±1, or a class's index. One that is no class becomes NaN."""
        if not self.classes:
            return rows._replace(labels=rows.labels.clip(*self.bounds)) if self.bounds else rows
        indices = self.classes.indices(rows.labels)
        if self.class_weights:
            rows = rows._replace(
                weights=rows.weights * np.take(self.class_weights, np.nan_to_num(indices).astype(int))
            )
        if self.negative_rate < 1:
            rows = rows._replace(
                weights=np.where(indices == 0, rows.weights / self.negative_rate, rows.weights)
            )
        if self.offset:
            rows = rows._replace(offsets=rows.offsets + self.offset)
        return rows._replace(labels=2 * indices - 1 if self.settings.binary else indices)

    def constant_model(self, label_stats: LabelStats) -> Floats:
        """Intercepts at or near the best for a model without features."""
        if not self.classes:
            return np.array(
                [
                    math.log(max(label_stats.mean, 1e-9))
                    if self.settings.loss == "poisson"
                    else label_stats.mean
                ]
            )
        totals = self.classes.totals(label_stats) * (self.class_weights or 1)
        shares = totals / totals.sum()
        logarithms = np.log(shares.clip(1e-9))
        if self.settings.loss == "multinomial":
            return np.array(logarithms - logarithms.mean())
        return np.array(np.diff(logarithms if self.settings.loss == "logistic" else shares) - self.offset)

    def unit(self, label_stats: LabelStats) -> float:
        """The size of a typical error in a score."""
        if self.settings.loss not in ("squared", "quantile"):
            return 1.0
        return math.sqrt(label_stats.scatter / label_stats.weight) or abs(label_stats.mean) or 1.0

    def predictions(self, scores: Floats) -> Floats:
        """For each row a probability, a number, or (where the loss gives neither) a class's index."""
        loss = self.settings.loss
        if loss == "logistic":
            return self.probabilities(scores)[:, 1]
        if self.classes:
            return self.likeliest(scores)
        return np.exp(scores[:, 0].clip(max=700)) if loss == "poisson" else scores[:, 0]

    def probabilities(self, scores: Floats) -> Floats:
        """Of each class, under logistic or multinomial loss."""
        if scores.shape[1] == 1:
            return np.array(1 / (1 + np.exp((scores * [1, -1]).clip(max=700))))
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.array(odds / odds.sum(axis=1, keepdims=True))

    def likeliest(self, scores: Floats) -> Floats:
        return np.array(scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1), np.float64)


def _require_labels(label_stats: LabelStats, where: str) -> None:
    if not label_stats.weight:
        cause = (
            "every row has weight 0"
            if label_stats.labelled
            else "no row has a label"
            if label_stats.rows
            else "no rows"
        )
        raise DataError(f"{where}: {cause}")


def _require_two_weighed(classes: Classes, label_stats: LabelStats) -> None:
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
    """The settings with multinomial loss, unless they name another loss or a positive class."""
    unchosen = settings.loss == "logistic" and settings.positive is None
    return replace(settings, loss="multinomial") if unchosen else settings


def infer_loss(
    label_stats: LabelStats, settings: SupervisedT, where: str, note: Callable[[str], None]
) -> SupervisedT:
    """Logistic loss turns multinomial for more than two classes.

    Numbers with fractions, or with many values that seldom repeat, are hardly classes, and are refused.
    """
    classes, chosen = len(label_stats.classes), as_multiclass(settings)
    if classes <= 2 or chosen.loss != "multinomial":
        return settings
    guessed, scattered = chosen != settings, classes * _LEAST_ROWS_A_CLASS > label_stats.labelled
    if guessed:
        fractional = not all(map(float.is_integer, label_stats.classes))
        doubtful = fractional or classes > _MANY_CLASSES or (scattered and classes > _FEW_CLASSES)
    else:
        doubtful = scattered and classes > _MANY_CLASSES
    if doubtful and not label_stats.names:
        remedy = (
            "if they are classes, --loss multinomial"
            if guessed and not scattered
            else "as classes, most would have too few rows"
        )
        raise DataError(
            f"{where}: the labels are {classes:,} different numbers in {label_stats.labelled:,} rows: "
            f"use --loss squared to predict a number; {remedy}"
        )
    if guessed:
        note(
            f"taking the labels for {classes:,} classes"
            + "; to predict a number, add --loss squared" * (not label_stats.names)
        )
    return chosen


def count_labels(settings: SupervisedSettings, block: Block) -> LabelStats:
    """Tallies a block for training. Labels that the loss cannot take are rejected; rows without one get weight 0."""
    labels = block.rows.labels
    if block.label_names and not settings.classifies:
        names = block.label_names
        reject(
            block, np.isin(labels, list(names)), lambda label: f"the label {names[label]!r} is not a number"
        )
    if settings.loss == "poisson":
        reject(
            block,
            labels < 0,
            lambda label: f"Poisson loss needs counts, and the label is {number_text(label)}",
        )
    block.rows.weights[np.isnan(labels)] = 0
    return LabelStats.of(block, classes=settings.classifies)


def check_classes(settings: SupervisedSettings, block: Block, label_stats: LabelStats) -> None:
    """Stops at the row that brings one class too many, given the tally up to and including this block."""
    most = 2 if settings.binary and settings.positive is None else MOST_CLASSES
    if len(label_stats.classes) <= most:
        return
    labels, first_rows = np.unique(block.rows.labels, return_index=True)
    first_row = dict(zip(labels.tolist(), first_rows.tolist(), strict=True))
    seen = sorted(label_stats.classes, key=lambda label: (label in first_row, first_row.get(label, 0)))
    rarest = min(seen[most - 1 :], key=lambda label: (label not in first_row, label_stats.classes[label]))
    try:
        _require_few_classes(settings, label_stats, seen)
    except DataError as error:
        raise DataError(f"{block.locate(int(block.positions[first_row[rarest]]))}: {error}") from None


def _require_few_classes(settings: SupervisedSettings, label_stats: LabelStats, labels: list[float]) -> None:
    if len(labels) > MOST_CLASSES:
        raise DataError(
            f"more than {MOST_CLASSES:,} classes; to predict a number, use {settings.FLAGS_FOR_NUMBERS}"
        )
    if settings.binary and settings.positive is None and len(labels) > 2:
        names = ", ".join(map(label_stats.name, labels[:5])) + (", ..." if labels[5:] else "")
        raise DataError(
            f"{settings.loss} loss takes two classes, but the labels are {names}; "
            "use --loss multinomial for them all, --positive for one against the rest, "
            "or --loss squared to predict a number"
        )
