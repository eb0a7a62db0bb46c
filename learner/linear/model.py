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
        shapes_fit = slots.ndim == 1 and weights.shape == (len(slots) + 1, targets.outputs)
        if not (shapes_fit and slots.dtype == np.uint32 and weights.dtype == np.float64):
            raise ValueError("its arrays do not fit each other")
        if not np.isfinite(weights).all():
            raise ValueError("its weights are not finite")
        origin: Json = {key: header[key] for key in ("terafit", "inputs") if key in header}
        return cls(
            Source.from_json(header["source"]), targets, slots, weights, header["summary"], origin, arrays
        )

    def scores(self, rows: Rows) -> Floats:
        """Of expanded rows; shape (rows, outputs)."""
        vocabulary, table = self._index
        numbered = rows._replace(slots=vocabulary.look_up(rows.slots)[0], weights=np.ones(len(rows.labels)))
        scores = scores_of(numbered, table)
        scores += self.weights[0]
        return scores

    @cached_property
    def _index(self) -> tuple[Vocabulary, Floats]:
        table = self.weights.copy()
        table[0] = 0  # Unknown slots are numbered 0.
        return Vocabulary(self.slots), table
