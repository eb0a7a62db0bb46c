"""A model whose scores are those of a loss: one number, or one for each class."""

from dataclasses import dataclass
from typing import Generic

import numpy as np

from terafit.learner.data.bad_rows import reject
from terafit.learner.data.block import Block, Rows
from terafit.learner.data.labels import Classes, number_text
from terafit.learner.errors import OptionError
from terafit.learner.metrics.accumulator import Evaluator, PartialSums
from terafit.learner.models.model import CategoricalColumn, Columns, Model
from terafit.learner.models.supervised.levels import ClassLevels, NumberLevels
from terafit.learner.models.supervised.metrics import LossMetrics, loss_name
from terafit.learner.models.supervised.settings import require_rate
from terafit.learner.models.supervised.targets import SupervisedT, Targets
from terafit.learner.runtime.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class SupervisedModel(Model, Generic[SupervisedT]):
    targets: Targets[SupervisedT]

    @property
    def settings(self) -> SupervisedT:
        return self.targets.settings

    @property
    def outputs(self) -> int:
        return self.targets.outputs

    @property
    def classes(self) -> Classes | None:
        return self.targets.classes

    @property
    def loss_name(self) -> str:
        return loss_name(self.settings.loss)

    @property
    def aim(self) -> str:
        settings, classes = self.settings, self.classes
        aim = f"with {settings.loss} loss" + f" at --tau {settings.tau:g}" * (settings.loss == "quantile")
        return aim + (f" to the class {classes.names[1]!r}" if classes and settings.binary else "")

    def predictions(self, scores: Floats) -> Floats:
        return self.targets.predictions(scores)

    def probabilities(self, scores: Floats) -> Floats:
        if not self.settings.gives_probabilities:
            raise OptionError(f"{self.settings.loss} loss gives no probabilities")
        return self.targets.probabilities(scores)

    def columns(self, scores: Floats, kind: str) -> Columns:
        classes = self.classes
        if kind == "scores":
            names = (
                [f"score_{name}" for name in classes.names] if classes and scores.shape[1] > 1 else ["score"]
            )
            return dict(zip(names, scores.T, strict=True))
        chances = self.probabilities(scores).T if kind == "probabilities" else ()
        if not classes or (kind, self.settings.loss) == ("prediction", "logistic"):
            return {"prediction": self.predictions(scores)}
        columns: Columns = {"prediction": CategoricalColumn(classes.names, self.targets.likeliest(scores))}
        return columns | {
            f"probability_{name}": row for name, row in zip(classes.names, chances, strict=False)
        }

    def evaluator(self, negative_rate: float = 1.0) -> Evaluator:
        require_rate("negative_rate", negative_rate, self.settings.loss)
        return _Judge(self, self.targets.judging(negative_rate))


class _Judge(Evaluator):
    def __init__(self, model: Model, targets: Targets[SupervisedT]) -> None:
        self._model, self._targets = model, targets
        self._meter, self._levels = (
            LossMetrics(targets),
            (ClassLevels if targets.classes else NumberLevels)(targets),
        )
        self.accumulators = self._meter, self._levels

    def measure(self, block: Block) -> list[PartialSums]:
        scores, rows = self._model.score_block(block), encode_known(self._targets, block)
        return [self._meter.measure(rows, scores), self._levels.measure(rows, scores)]

    @property
    def weight(self) -> float:
        return self._meter.weight


def encode_known(targets: Targets[SupervisedT], block: Block) -> Rows:
    """The block's encoded rows, after rejecting labels that the model cannot be judged by."""
    labels = block.rows.labels
    rows = targets.encode(block.rows)
    if targets.classes:
        strange, why = np.isnan(rows.labels) & ~np.isnan(labels), targets.classes.lacks
    else:
        strange = np.isin(labels, list(block.label_names)) | (
            (labels < 0) & (targets.settings.loss == "poisson")
        )
        why = "is not a count" if targets.settings.loss == "poisson" else "is not a number"
    reject(
        block,
        strange,
        lambda label: f"the label {block.label_names.get(label) or number_text(label)!r} {why}",
    )
    return rows
