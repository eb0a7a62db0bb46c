"""The warning that a fitted model is no better than the best constant prediction."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from terafit.learner.data.labels import LabelStats
from terafit.learner.losses.registry import get_loss
from terafit.learner.metrics.baselines import baseline_accumulator
from terafit.learner.metrics.targets import PredictionTarget, Scored
from terafit.learner.models.supervised.metrics import LossMetrics
from terafit.learner.runtime.communicator import Communicator

NO_BETTER = "the model is no better than a constant"
_ADVICE = "Check the label, the columns' roles and any settings that you gave"
MIN_ROWS = 30
"""With fewer rows the comparison is mostly noise, so it is not made."""
_MIN_GAIN = 0.002
"""The share of the constant's loss that a model must save, on top of the 2 / rows that chance saves."""


class Comparison(NamedTuple):
    """The mean losses of a model and of the best constant on the same rows. For squared loss, they are RMSEs."""

    loss: float
    constant: float
    rows: float
    where: str
    """Words that name the rows, such as "on held-out rows"."""

    @classmethod
    def of_means(cls, loss: str, model: float, constant: float, rows: float, where: str) -> "Comparison":
        """Converts mean losses as solvers measure them, where squared loss is half the squared error."""
        if get_loss(loss).quadratic:
            model, constant = math.sqrt(2 * model), math.sqrt(2 * constant)
        return cls(model, constant, rows, where)

    def warning(self, loss: str) -> str | None:
        """Returns the warning, unless the model is clearly better than the constant."""
        if self.rows < MIN_ROWS or self.loss < self.constant * (1 - _MIN_GAIN - 2 / self.rows):
            return None
        metric = get_loss(loss).metric.replace("_", " ")
        return f"{NO_BETTER}: {self.where} its {metric} is {self.loss:.4g}, against {self.constant:.4g}. {_ADVICE}"


def warning_on(
    communicator: Communicator,
    target: PredictionTarget,
    label_stats: LabelStats,
    batches: Iterable[Scored],
    where: str,
) -> str | None:
    """Returns a warning if these scores are no better than a constant. All ranks must call it together."""
    loss, model, baseline = target.loss, LossMetrics(target, 1), baseline_accumulator(target)
    centre = label_stats.mean if loss.residual else 0.0  # A large mean would swamp the sums of squares.
    for rows, scores, _ in batches:
        rows, scores = rows._replace(labels=rows.labels - centre), scores - centre
        model.add(*model.measure(rows, scores, rows.weights > 0))
        baseline.add(*baseline.measure(rows, scores))
    metrics = model.allreduce(communicator).metrics() | baseline.allreduce(communicator).metrics()
    constant, count = metrics[f"constant_{loss.metric}"], metrics["rows"]
    if not constant or count < MIN_ROWS:
        return None
    if loss.classifies:
        accuracy, constant_accuracy = metrics["accuracy"], metrics["constant_accuracy"]
        # Hinge loss gives no probabilities, so a model that always names the largest class is a constant.
        if loss.kinked and math.isclose(accuracy, constant_accuracy):
            return f"{NO_BETTER}: {where} it is right as often as the largest class. {_ADVICE}"
        # Overconfident leaves can have a poor log loss and yet be right more often, by three standard errors.
        if accuracy > constant_accuracy + 1.5 / math.sqrt(count):
            return None
    return Comparison(metrics[loss.metric], constant, count, where).warning(loss.name)
