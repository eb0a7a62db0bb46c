"""Intervals from the fits of `--bootstrap`."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.products import scores_of
from terafit.learner.models.model import Columns
from terafit.learner.runtime.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class Intervals(LinearModel):
    """Its two scores are the model's, and the standard deviation of the fits' scores.

    Bounds take those to be normal. The fits' own quantiles would need hundreds of fits to be as steady.
    """

    level: float

    @property
    def outputs(self) -> int:
        return 2

    def scores(self, rows: Rows) -> Floats:
        assert self.replicates is not None
        spread = scores_of(self._numbered(rows), self._replicate_table) + self.replicates[0]
        return np.column_stack([spread.mean(axis=1), spread.std(axis=1, ddof=1)])

    def columns(self, scores: Floats, kind: str) -> Columns:
        if kind == "scores":
            return {"score": scores[:, 0], "deviation": scores[:, 1]}
        columns = super().columns(scores[:, :1], kind)
        columns["lower"], columns["upper"] = self._bounds(scores, scores[:, 1])
        if (noise := self.summary.get("left_out_rmse")) is not None:
            columns["label_lower"], columns["label_upper"] = self._bounds(
                scores, np.hypot(scores[:, 1], noise)
            )
        return columns

    def _bounds(self, scores: Floats, deviations: Floats) -> list[Floats]:
        """On the prediction; where that is a class, on the score."""
        half = NormalDist().inv_cdf((1 + self.level) / 2) * deviations
        bounds = [scores[:, 0] - half, scores[:, 0] + half]
        if self.classes and not self.settings.gives_probabilities:
            return bounds
        return [self.predictions(bound[:, None]) for bound in bounds]

    @cached_property
    def _replicate_table(self) -> Floats:
        assert self.replicates is not None
        return np.vstack([np.zeros(self.replicates.shape[1]), self.replicates[1:]])
