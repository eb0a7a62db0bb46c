"""From labels to what a loss is computed on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from terafit.learner.data.bad_rows import reject
from terafit.learner.data.block import Block, Floats, Rows
from terafit.learner.data.labels import MOST_CLASSES, Classes, Tally, number_text
from terafit.learner.errors import DataError, OptionError
from terafit.learner.supervised.aim import Aim
from terafit.learner.supervised.losses import Loss

SomeAim = TypeVar("SomeAim", bound=Aim)

_FEW_CLASSES, _MANY_CLASSES = 20, 100
_LEAST_ROWS_A_CLASS = 10


@dataclass(frozen=True)
class Targets(Generic[SomeAim]):
    settings: SomeAim
    classes: Classes | None
    class_weights: tuple[float, ...] = ()
    offset: float = 0.0
    """Added to scores while learning: where negatives were sampled, the rows' odds are the true odds over the rate."""
    negative_rate: float = 1.0
    """While judging: each negative row stands for one over this many."""
    bounds: tuple[float, float] | None = None
    """While learning: what labels that are numbers are clipped to."""

    @classmethod
    def trained_by(cls, settings: SomeAim, classes: Classes | None, weights: tuple[float, ...] = ()) -> Self:
        return cls(settings, classes, weights, -math.log(settings.kept_negatives))

    @classmethod
    def settle(
        cls, settings: SomeAim, tally: Tally, where: str, earlier: "Targets[Any] | None" = None
    ) -> Self:
        """From the tally of all rows, which `where` names. An earlier model's classes stay as they are."""
        _require_labels(tally, where)
        if not settings.classifies:
            return cls(settings, None)
        if earlier and earlier.classes:
            earlier.require_fit(tally, where)
            classes = earlier.classes
        else:
            try:
                _require_few_classes(settings, tally, list(tally.classes))
                classes = Classes.settle(tally, binary=settings.binary, positive=settings.positive)
                _require_two_weighed(classes, tally)
            except DataError as error:
                raise DataError(f"{where}: {error}") from None
        return cls.trained_by(settings, classes, _class_weights(settings, classes, tally))

    def require_fit(self, tally: Tally, where: str) -> None:
        """Refuses rows that have no labels, or labels that are none of the classes."""
        _require_labels(tally, where)
        if self.classes:
            labels = np.array(list(tally.classes))
            for label in labels[np.isnan(self.classes.indices(labels))]:
                raise DataError(f"{where}: the label {tally.name(label)!r} {self.classes.lacks}")

    def judging(self, negative_rate: float) -> Self:
        """For measuring the model as it will be used, on rows with this share of the negatives."""
        return replace(self, offset=0.0, negative_rate=negative_rate)

    def without_class_weights(self) -> Self:
        return replace(self, class_weights=())

    @property
    def loss(self) -> Loss:
        return Loss.named(self.settings.loss, self.settings.tau)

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

    def constant_model(self, tally: Tally) -> Floats:
        """Intercepts at or near the best for a model without features."""
        if not self.classes:
            return np.array(
                [math.log(max(tally.mean, 1e-9)) if self.settings.loss == "poisson" else tally.mean]
            )
        totals = self.classes.totals(tally) * (self.class_weights or 1)
        shares = totals / totals.sum()
        logarithms = np.log(shares.clip(1e-9))
        if self.settings.loss == "multinomial":
            return np.array(logarithms - logarithms.mean())
        return np.array(np.diff(logarithms if self.settings.loss == "logistic" else shares) - self.offset)

    def unit(self, tally: Tally) -> float:
        """The size of a typical error in a score."""
        if self.settings.loss not in ("squared", "quantile"):
            return 1.0
        return math.sqrt(tally.scatter / tally.weight) or abs(tally.mean) or 1.0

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


def _require_labels(tally: Tally, where: str) -> None:
    if not tally.weight:
        cause = (
            "every row has weight 0" if tally.labelled else "no row has a label" if tally.rows else "no rows"
        )
        raise DataError(f"{where}: {cause}")


def _require_two_weighed(classes: Classes, tally: Tally) -> None:
    if np.count_nonzero(totals := classes.totals(tally)) < 2:
        name = classes.names[int(totals.argmax())]
        raise DataError(f"only one class has weight: every row that is not {name!r} has weight 0")


def _class_weights(settings: Aim, classes: Classes, tally: Tally) -> tuple[float, ...]:
    if not settings.class_weight:
        return ()
    weights = np.ones(len(classes.labels))
    if isinstance(settings.class_weight, str):
        totals = classes.totals(tally)
        np.divide(totals.mean(), totals, out=weights, where=totals > 0)
    else:
        for name, weight in settings.class_weight.items():
            weights[classes.find(name, "--class-weight")] = weight
    if np.count_nonzero(weights) < 2:
        raise OptionError("--class-weight must leave two classes with a weight above 0")
    return tuple(weights.tolist())


def any_classes(settings: SomeAim) -> SomeAim:
    """The settings with multinomial loss, unless they name another loss or a positive class."""
    unchosen = settings.loss == "logistic" and settings.positive is None
    return replace(settings, loss="multinomial") if unchosen else settings


def with_loss_for(tally: Tally, settings: SomeAim, where: str, note: Callable[[str], None]) -> SomeAim:
    """Logistic loss turns multinomial for more than two classes.

    Numbers with fractions, or with many values that seldom repeat, are hardly classes, and are refused.
    """
    classes, chosen = len(tally.classes), any_classes(settings)
    if classes <= 2 or chosen.loss != "multinomial":
        return settings
    guessed, scattered = chosen != settings, classes * _LEAST_ROWS_A_CLASS > tally.labelled
    if guessed:
        fractional = not all(map(float.is_integer, tally.classes))
        doubtful = fractional or classes > _MANY_CLASSES or (scattered and classes > _FEW_CLASSES)
    else:
        doubtful = scattered and classes > _MANY_CLASSES
    if doubtful and not tally.names:
        remedy = (
            "if they are classes, --loss multinomial"
            if guessed and not scattered
            else "as classes, most would have too few rows"
        )
        raise DataError(
            f"{where}: the labels are {classes:,} different numbers in {tally.labelled:,} rows: "
            f"use --loss squared to predict a number; {remedy}"
        )
    if guessed:
        note(
            f"taking the labels for {classes:,} classes"
            + "; to predict a number, add --loss squared" * (not tally.names)
        )
    return chosen


def tally_labels(settings: Aim, block: Block) -> Tally:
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
    return Tally.of(block, classes=settings.classifies)


def check_classes(settings: Aim, block: Block, tally: Tally) -> None:
    """Stops at the row that brings one class too many, given the tally up to and including this block."""
    most = 2 if settings.binary and settings.positive is None else MOST_CLASSES
    if len(tally.classes) <= most:
        return
    labels, first_rows = np.unique(block.rows.labels, return_index=True)
    first_row = dict(zip(labels.tolist(), first_rows.tolist(), strict=True))
    seen = sorted(tally.classes, key=lambda label: (label in first_row, first_row.get(label, 0)))
    rarest = min(seen[most - 1 :], key=lambda label: (label not in first_row, tally.classes[label]))
    try:
        _require_few_classes(settings, tally, seen)
    except DataError as error:
        raise DataError(f"{block.locate(int(block.positions[first_row[rarest]]))}: {error}") from None


def _require_few_classes(settings: Aim, tally: Tally, labels: list[float]) -> None:
    if len(labels) > MOST_CLASSES:
        raise DataError(
            f"more than {MOST_CLASSES:,} classes; to predict a number, use {settings.FLAGS_FOR_NUMBERS}"
        )
    if settings.binary and settings.positive is None and len(labels) > 2:
        names = ", ".join(map(tally.name, labels[:5])) + (", ..." if labels[5:] else "")
        raise DataError(
            f"{settings.loss} loss takes two classes, but the labels are {names}; "
            "use --loss multinomial for them all, --positive for one against the rest, "
            "or --loss squared to predict a number"
        )
