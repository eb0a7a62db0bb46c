"""The base class of supervised models, whose scores are those of a loss: one for a row, or one for each class."""

from dataclasses import dataclass
from typing import Generic

import numpy as np

from terafit.learner.data.bad_rows import reject
from terafit.learner.data.block import Block, Rows
from terafit.learner.data.labels import Classes, number_text
from terafit.learner.errors import OptionError
from terafit.learner.losses.base import predict_classes
from terafit.learner.metrics.accumulator import Evaluator, PartialSums
from terafit.learner.metrics.baselines import baseline_accumulator
from terafit.learner.models.model import CategoricalColumn, Columns, Model
from terafit.learner.models.supervised.metrics import LossMetrics
from terafit.learner.models.supervised.settings import require_rate
from terafit.learner.models.supervised.targets import SupervisedT, Targets
from terafit.learner.runtime.arrays import Floats
from terafit.learner.task import Json


@dataclass(frozen=True, kw_only=True)
class SupervisedModel(Model, Generic[SupervisedT]):
    """A model that was fitted to labels. Its `targets` turn scores into predictions."""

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
    def loss_metric(self) -> str:
        return self.targets.loss.metric

    @property
    def objective_phrase(self) -> str:
        loss, classes = self.targets.loss, self.classes
        words = f"with {loss.name} loss" + f" at --tau {loss.tau:g}" * loss.predicts_quantile
        return words + (f" to the class {classes.names[1]!r}" if classes and self.settings.binary else "")

    def target_facts(self) -> Json:
        return {"loss": self.settings.loss, "classes": self.classes and list(self.classes.names)}

    def predictions(self, scores: Floats) -> Floats:
        return self.targets.loss.predict(scores)

    def probabilities(self, scores: Floats) -> Floats:
        if not self.settings.gives_probabilities:
            raise OptionError(f"{self.settings.loss} loss gives no probabilities")
        return self.targets.loss.probabilities(scores)

    def columns(self, scores: Floats, kind: str) -> Columns:
        classes, loss = self.classes, self.targets.loss
        names = classes.names if classes else ()
        if kind == "scores":
            headers = [f"score_{name}" for name in names] if scores.shape[1] > 1 else ["score"]
            return dict(zip(headers, scores.T, strict=True))
        probabilities = self.probabilities(scores).T if kind == "probabilities" else ()
        if not classes or (kind == "prediction" and loss.binary and loss.gives_probabilities):
            return {"prediction": self.predictions(scores)}
        columns: Columns = {"prediction": CategoricalColumn(names, predict_classes(scores))}
        return columns | {f"probability_{name}": p for name, p in zip(names, probabilities, strict=False)}

    def evaluator(self, negative_rate: float = 1.0) -> Evaluator:
        require_rate("negative_rate", negative_rate, self.settings.loss)
        return _SupervisedEvaluator(self, self.targets.for_evaluation(negative_rate))


class _SupervisedEvaluator(Evaluator):
    """Evaluates a supervised model's metrics, beside those of the best constant."""

    def __init__(self, model: Model, targets: Targets[SupervisedT]) -> None:
        self._model, self._targets = model, targets
        self._metrics, self._baseline = LossMetrics(targets), baseline_accumulator(targets)
        self.accumulators = self._metrics, self._baseline

    def measure(self, block: Block) -> list[PartialSums]:
        scores, rows = self._model.score_block(block), self._encode(block)
        return [self._metrics.measure(rows, scores), self._baseline.measure(rows, scores)]

    @property
    def weight(self) -> float:
        return self._metrics.weight

    def _encode(self, block: Block) -> Rows:
        """Returns the encoded rows, after marking those as bad whose labels the model cannot predict."""
        targets, labels, names = self._targets, block.rows.labels, block.label_names
        rows = targets.encode(block.rows)
        if targets.classes:
            bad, why = np.isnan(rows.labels) & ~np.isnan(labels), targets.classes.unknown_label_message
        else:
            bad = np.isin(labels, list(names)) | targets.loss.invalid_labels(labels)
            why = f"is not a {targets.loss.label_kind}"
        reject(block, bad, lambda label: f"the label {names.get(label) or number_text(label)!r} {why}")
        return rows
