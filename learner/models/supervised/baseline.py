"""Tells when a fit is no better than the best constant prediction."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from terafit.learner.data.labels import LabelStats
from terafit.learner.models.supervised.levels import ClassLevels, NumberLevels, constant_class_loss
from terafit.learner.models.supervised.metrics import LossMetrics, Scored, loss_name
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.communicator import Communicator

NO_BETTER = "the model is no better than a constant"
_ADVICE = "Check the label, the columns' roles and any settings that you gave"
FEWEST_ROWS = 30
_LEAST_GAIN = 0.002
"""Of the constant's loss. Chance adds about two over the number of rows."""


class Comparison(NamedTuple):
    """The mean loss of a model and of a constant on the same rows. Of squared loss, these are the RMSEs."""

    loss: float
    constant: float
    rows: float
    where: str
    """Names the rows, as in `on held-out rows`."""

    @classmethod
    def of_means(cls, loss: str, own: float, constant: float, rows: float, where: str) -> "Comparison":
        """From losses as solvers measure them, where squared loss is half the squared error."""
        if loss == "squared":
            own, constant = math.sqrt(2 * own), math.sqrt(2 * constant)
        return cls(own, constant, rows, where)

    def warning(self, loss: str) -> str | None:
        if self.rows < FEWEST_ROWS or self.loss < self.constant * (1 - _LEAST_GAIN - 2 / self.rows):
            return None
        return (
            f"{NO_BETTER}: {self.where} its {loss_name(loss).replace('_', ' ')} is {self.loss:.4g}, against "
            f"{self.constant:.4g}. {_ADVICE}"
        )


def constant_loss(targets: Targets[Any], label_stats: LabelStats) -> float | None:
    """The best constant's mean loss as solvers measure it, if the tally is enough to tell."""
    if not targets.classes:
        return label_stats.scatter / label_stats.weight / 2 if targets.settings.loss == "squared" else None
    totals = targets.classes.totals(label_stats) * (targets.class_weights or 1)
    return constant_class_loss(targets.settings.loss, totals) / float(totals.sum())


def warning_on(
    communicator: Communicator,
    targets: Targets[Any],
    label_stats: LabelStats,
    pieces: Iterable[Scored],
    where: str,
) -> str | None:
    """A collective that compares the scores of some rows with the best constant for those rows."""
    meter, levels = LossMetrics(targets, 1), (ClassLevels if targets.classes else NumberLevels)(targets)
    loss = targets.settings.loss
    centre = (
        label_stats.mean if loss in ("squared", "quantile") else 0.0
    )  # Sums of squares would lose the spread.
    for rows, scores, _ in pieces:
        rows, scores = rows._replace(labels=rows.labels - centre), scores - centre
        meter.add(*meter.measure(rows, scores, rows.weights > 0))
        levels.add(*levels.measure(rows, scores))
    found = meter.allreduce(communicator).metrics() | levels.allreduce(communicator).metrics()
    name = loss_name(loss)
    if not found[f"constant_{name}"] or found["rows"] < FEWEST_ROWS:
        return None
    # A hinge loss gives no probabilities, so a model that always names the largest class is a constant.
    if loss == "hinge" and math.isclose(found["accuracy"], found["constant_accuracy"]):
        return f"{NO_BETTER}: {where} it is right as often as the largest class. {_ADVICE}"
    # Overconfident leaves can have a poor log loss and yet name the right classes.
    if targets.classes and found["accuracy"] > found["constant_accuracy"] + 1.5 / math.sqrt(found["rows"]):
        return None
    return Comparison(found[name], found[f"constant_{name}"], found["rows"], where).warning(loss)
