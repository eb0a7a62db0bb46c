"""A fitted linear model: all that is needed to score rows, and the record of how it was made."""

from dataclasses import asdict, dataclass, field
from functools import cached_property

import numpy as np

from terafit.learner.data.block import Floats, Rows, Slots
from terafit.learner.data.labels import Classes
from terafit.learner.data.source import Source
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.linear.products import scores_of
from terafit.learner.linear.settings import Settings
from terafit.learner.linear.targets import Targets
from terafit.learner.model_file import Contents
from terafit.learner.task import Json, State


@dataclass(frozen=True)
class LinearModel:
    source: Source
    targets: Targets
    slots: Slots
    weights: Floats
    """Shape (1 + slots, outputs): the intercept, then a row for each slot. Other slots weigh nothing."""
    summary: Json
    origin: Json = field(default_factory=dict)
    """The inputs, and the version of terafit."""
    online_state: State = field(default_factory=dict)
    """What the online solver needs, beside the weights, to go on as if it had never stopped."""

    def contents(self) -> Contents:
        header = {
            "model": "linear",
            **self.origin,
            "settings": asdict(self.targets.settings),
            "source": asdict(self.source),
            "classes": asdict(self.targets.classes) if self.targets.classes else None,
            "summary": self.summary,
        }
        return Contents(header, {"slots": self.slots, "weights": self.weights, **self.online_state})

    @classmethod
    def from_contents(cls, contents: Contents) -> "LinearModel":
        header, arrays = contents.header, dict(contents.arrays)
        targets = Targets(Settings(**header["settings"]), Classes.from_json(header["classes"]))
        slots, weights = arrays.pop("slots"), arrays.pop("weights")
        # The kernels trust these.
        if (slots.dtype, slots.ndim, weights.dtype, weights.shape) != (
            np.uint32,
            1,
            float,
            (len(slots) + 1, targets.outputs),
        ):
            raise ValueError("its arrays do not fit each other")
        if not np.isfinite(weights).all():
            raise ValueError("its weights are not finite")
        origin = {key: header[key] for key in ("terafit", "inputs") if key in header}
        return cls(
            Source.from_json(header["source"]), targets, slots, weights, header["summary"], origin, arrays
        )

    def scores(self, rows: Rows) -> Floats:
        """Of expanded rows; shape (rows, outputs)."""
        vocabulary, table = self._index
        numbered = rows._replace(slots=vocabulary.look_up(rows.slots)[0], weights=np.ones(len(rows.labels)))
        return np.add(scores_of(numbered, table), self.weights[0])

    @cached_property
    def _index(self) -> tuple[Vocabulary, Floats]:
        table = self.weights.copy()
        table[0] = 0  # Unknown slots are numbered 0.
        return Vocabulary(self.slots), table

    def predictions(self, scores: Floats) -> Floats:
        """For each row a probability, a number, or (where the loss gives neither) a class's index."""
        loss = self.targets.settings.loss
        if loss == "logistic":
            return self.probabilities(scores)[:, 1]
        if self.targets.classes:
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
