"""The fitted linear model, and its view with the prediction intervals of `--bootstrap`."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.data.labels import Classes
from terafit.learner.errors import OptionError
from terafit.learner.models.archive import ModelArchive
from terafit.learner.models.linear.products import score_rows
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.model import Columns, Model
from terafit.learner.models.settings import in_range
from terafit.learner.models.supervised.model import SupervisedModel
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Float32s, Floats, Mask, Slots
from terafit.learner.task import Json, State


@dataclass(frozen=True, kw_only=True)
class LinearModel(SupervisedModel[LinearSettings]):
    """An intercept and a weight for each of `slots`, in raw units. Every other slot has weight 0."""

    FAMILY = "linear"

    weights: Floats
    """The intercept and then a row for each slot, shape (1 + slots, outputs)."""
    online_state: State = field(default_factory=dict)
    """What the online solver needs, beside the weights, to go on as if it had never stopped."""
    replicates: Floats | None = None
    """The weights of each fit of `--bootstrap`, shape (1 + slots, fits). `weights` is their mean."""
    term_scales: Float32s | None = None
    """In a model of weighted text, the idf factor that each row of `weights` includes."""
    vw: Json = field(default_factory=dict)
    """In a model of `terafit vw`, the flags that it keeps, its range of scores, and its update rule's t."""

    def to_archive(self) -> ModelArchive:
        optional: dict[str, Any] = {"replicates": self.replicates, "term_scales": self.term_scales}
        present = {name: array for name, array in optional.items() if array is not None}
        arrays = {"weights": self.weights, **self.online_state, **present}
        return self._archive(arrays, **{"vw": self.vw} if self.vw else {})

    @classmethod
    def from_archive(cls, archive: ModelArchive) -> Self:
        header, arrays, shared = archive.header, dict(archive.arrays), cls._shared_fields(archive)
        targets = Targets(LinearSettings(**header["settings"]), Classes.from_json(header["classes"]))
        size, weights = len(arrays.pop("slots")) + 1, arrays.pop("weights")
        replicates, scales = arrays.pop("replicates", None), arrays.pop("term_scales", None)
        tables = [(weights, targets.outputs)]
        tables += [] if replicates is None else [(replicates, targets.settings.bootstrap)]
        fitting = all(table.shape == (size, width) and table.dtype == np.float64 for table, width in tables)
        if not (fitting and (scales is None or (scales.shape == (size,) and (scales > 0).all()))):
            raise ValueError("its arrays do not fit each other")
        if not all(np.isfinite(table).all() for table, _ in tables):
            raise ValueError("its weights are not finite")
        optional = {"replicates": replicates, "term_scales": scales, "vw": header.get("vw", {})}
        return cls(**shared, **optional, targets=targets, weights=weights, online_state=arrays)

    def scores(self, rows: Rows) -> Floats:
        """Returns the raw scores, shape (rows, columns of the weights)."""
        indices = self._vocabulary.look_up(rows.slots)[0]
        intercepts, table = self._scoring_weights
        scores = score_rows(rows._replace(slots=indices, weights=np.ones(len(rows.labels))), table)
        scores += intercepts
        return scores

    def with_interval(self, level: float) -> Model:
        if self.replicates is None:
            return super().with_interval(level)
        if not (in_range(level, 0, 1) and level):
            raise OptionError(f"--interval must be between 0 and 1, such as 0.9, not {level!r}")
        shared = {each.name: getattr(self, each.name) for each in fields(LinearModel)}
        return _IntervalModel(**shared, level=level)

    def is_unknown(self, slots: Slots) -> Mask:
        return self._is_zero.take(self._vocabulary.look_up(slots)[0])

    @property
    def has_zeroed_features(self) -> bool:
        loss = self.targets.loss
        sparse = self.settings.l1 > 0 or loss.kinked or (loss.binary and not loss.gives_probabilities)
        return bool(sparse and np.count_nonzero(~self._is_zero) < self.summary["slots"])

    @cached_property
    def _is_zero(self) -> Mask:
        return np.concatenate([[True], ~self.weights[1:].any(axis=1)])

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary.closed(self.slots)

    @cached_property
    def _scoring_weights(self) -> tuple[Floats, Floats]:
        return _split_intercepts(self.weights)


@dataclass(frozen=True, kw_only=True)
class _IntervalModel(LinearModel):
    """Predicts intervals from two scores a row: the mean and the standard deviation of the bootstrap fits' scores.

    The bounds take the fits' scores to be normal. Their own quantiles would need hundreds of fits to be as steady.
    """

    level: float

    @property
    def outputs(self) -> int:
        return 2

    def scores(self, rows: Rows) -> Floats:
        by_fit = super().scores(rows)
        return np.column_stack([by_fit.mean(axis=1), by_fit.std(axis=1, ddof=1)])

    def columns(self, scores: Floats, kind: str) -> Columns:
        means, deviations = scores.T
        if kind == "scores":
            return {"score": means, "deviation": deviations}
        columns = super().columns(scores[:, :1], kind)
        columns["lower"], columns["upper"] = self._bounds(means, deviations)
        if (noise := self.summary.get("left_out_rmse")) is not None:
            columns["label_lower"], columns["label_upper"] = self._bounds(means, np.hypot(deviations, noise))
        return columns

    def _bounds(self, means: Floats, deviations: Floats) -> list[Floats]:
        """Returns the lower and upper bounds on the prediction or, where that is a class, on the score."""
        from statistics import NormalDist

        half = NormalDist().inv_cdf((1 + self.level) / 2) * deviations
        bounds = [means - half, means + half]
        if self.classes and not self.targets.loss.gives_probabilities:
            return bounds
        return [self.predictions(bound[:, None]) for bound in bounds]

    @cached_property
    def _scoring_weights(self) -> tuple[Floats, Floats]:
        assert self.replicates is not None
        return _split_intercepts(self.replicates)


def _split_intercepts(weights: Floats) -> tuple[Floats, Floats]:
    """Returns the intercepts, and a copy of the weights whose row 0 is zero, since unknown slots get the index 0."""
    table = weights.copy()
    table[0] = 0
    return weights[0], table


def require_linear(model: Model, user: str) -> LinearModel:
    """Returns the model if it is linear. Otherwise it raises an error that names `user`, the thing that needs one."""
    if not isinstance(model, LinearModel):
        raise OptionError(f"{user} is for linear models, and this is a {model.FAMILY} model")
    return model
