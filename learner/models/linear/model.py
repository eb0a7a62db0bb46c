"""A fitted linear model: all that is needed to score rows, and the record of how it was made."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Rows, Slots
from terafit.learner.data.labels import Classes
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.errors import OptionError
from terafit.learner.models.linear.products import scores_of
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.model import Model
from terafit.learner.models.model_file import Contents
from terafit.learner.models.settings import within
from terafit.learner.models.supervised.model import SupervisedModel
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Floats, Mask
from terafit.learner.task import Json, State


@dataclass(frozen=True, kw_only=True)
class LinearModel(SupervisedModel[LinearSettings]):
    FAMILY = "linear"

    weights: Floats
    """Shape (1 + slots, outputs): the intercept, then a row for each slot. Other slots weigh nothing."""
    online_state: State = field(default_factory=dict)
    """What the online solver needs, beside the weights, to go on as if it had never stopped."""
    replicates: Floats | None = None
    """The weights of each fit of `--bootstrap`, of shape (1 + slots, fits). `weights` is their mean."""
    term_scales: NDArray[np.float32] | None = None
    """Of a model of weighted text, for each row of `weights`: the factor that a word's weight has for its rarity."""
    vw: Json = field(default_factory=dict)
    """For a model of `terafit vw`: the flags that it keeps, its range of scores, and the rule's clock."""

    def contents(self) -> Contents:
        optional: dict[str, Any] = {"replicates": self.replicates, "term_scales": self.term_scales}
        present = {name: array for name, array in optional.items() if array is not None}
        return self._contents(
            {"weights": self.weights, **self.online_state, **present}, **{"vw": self.vw} if self.vw else {}
        )

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        header, arrays = contents.header, dict(contents.arrays)
        targets = Targets(LinearSettings(**header["settings"]), Classes.from_json(header["classes"]))
        shared, weights = cls._shared_fields(contents), arrays.pop("weights")
        if weights.shape != (len(arrays.pop("slots")) + 1, targets.outputs) or weights.dtype != np.float64:
            raise ValueError("its arrays do not fit each other")
        replicates, fits = arrays.pop("replicates", None), targets.settings.bootstrap
        if replicates is not None and (
            replicates.shape != (len(weights), fits) or replicates.dtype != np.float64
        ):
            raise ValueError("its arrays do not fit each other")
        term_scales = arrays.pop("term_scales", None)
        if term_scales is not None and not (term_scales.shape == (len(weights),) and (term_scales > 0).all()):
            raise ValueError("its arrays do not fit each other")
        if not all(np.isfinite(table).all() for table in (weights, replicates) if table is not None):
            raise ValueError("its weights are not finite")
        return cls(
            **shared,
            targets=targets,
            weights=weights,
            online_state=arrays,
            replicates=replicates,
            term_scales=term_scales,
            vw=header.get("vw", {}),
        )

    def scores(self, rows: Rows) -> Floats:
        scores = scores_of(self._numbered(rows), self._index[1])
        scores += self.weights[0]
        return scores

    def _numbered(self, rows: Rows) -> Rows:
        return rows._replace(slots=self._index[0].look_up(rows.slots)[0], weights=np.ones(len(rows.labels)))

    def with_interval(self, level: float) -> Model:
        from terafit.learner.models.linear.intervals import Intervals

        if self.replicates is None:
            return super().with_interval(level)
        if not (within(level, 0, 1) and level):
            raise OptionError(f"--interval must be between 0 and 1, such as 0.9, not {level!r}")
        own = {each.name: getattr(self, each.name) for each in fields(LinearModel)}
        return Intervals(**own, level=level)

    def lacks(self, slots: Slots) -> Mask:
        return self._weightless.take(self._index[0].look_up(slots)[0])

    @property
    def has_zeroed_features(self) -> bool:
        settings = self.settings
        sparse = settings.l1 > 0 or settings.loss in ("hinge", "squared-hinge", "quantile")
        return bool(sparse and np.count_nonzero(~self._weightless) < self.summary["slots"])

    @cached_property
    def _weightless(self) -> Mask:
        return np.concatenate([[True], ~self.weights[1:].any(axis=1)])

    @cached_property
    def _index(self) -> tuple[Vocabulary, Floats]:
        table = self.weights.copy()
        table[0] = 0  # Unknown slots are numbered 0.
        return Vocabulary.closed(self.slots), table


def linear(model: Model, user: str) -> LinearModel:
    """For a `user` that can serve no other family."""
    if not isinstance(model, LinearModel):
        raise OptionError(f"{user} is for linear models, and this is a {model.FAMILY} model")
    return model
