"""A fitted linear model: all that is needed to score rows, and the record of how it was made."""

from dataclasses import asdict, dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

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
    """The version of terafit, the inputs and the options; of a table, each column's share of empty cells."""
    online_state: State = field(default_factory=dict)
    """What the online solver needs, beside the weights, to go on as if it had never stopped."""
    vw: Json = field(default_factory=dict)
    """For a model of `terafit vw`: the flags that it keeps, its range of scores, and the rule's clock."""

    def contents(self) -> Contents:
        header = {
            "model": "linear",
            **self.origin,
            "settings": asdict(self.targets.settings),
            "source": asdict(self.source),
            "classes": asdict(self.targets.classes) if self.targets.classes else None,
            "summary": self.summary,
            **({"vw": self.vw} if self.vw else {}),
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
        origin: Json = {
            key: header[key] for key in ("terafit", "inputs", "options", "empty_shares") if key in header
        }
        return cls(
            Source.from_json(header["source"]),
            targets,
            slots,
            weights,
            header["summary"],
            origin,
            arrays,
            header.get("vw", {}),
        )

    def scores(self, rows: Rows) -> Floats:
        """Of expanded rows; shape (rows, outputs)."""
        vocabulary, table = self._index
        numbered = rows._replace(slots=vocabulary.look_up(rows.slots)[0], weights=np.ones(len(rows.labels)))
        scores = scores_of(numbered, table)
        scores += self.weights[0]
        return scores

    def lacks(self, slots: Slots) -> NDArray[np.bool_]:
        """Whether each of these slots has no weight."""
        return self._weightless.take(self._index[0].look_up(slots)[0])

    @property
    def has_zeroed_features(self) -> bool:
        """Whether features that were met in training may have been left with no weight."""
        settings = self.targets.settings
        sparse = settings.l1 > 0 or settings.loss in ("hinge", "squared-hinge", "quantile")
        return bool(sparse and np.count_nonzero(~self._weightless) < self.summary["slots"])

    @cached_property
    def _weightless(self) -> NDArray[np.bool_]:
        return np.concatenate([[True], ~self.weights[1:].any(axis=1)])

    @cached_property
    def _index(self) -> tuple[Vocabulary, Floats]:
        table = self.weights.copy()
        table[0] = 0  # Unknown slots are numbered 0.
        return Vocabulary(self.slots), table
