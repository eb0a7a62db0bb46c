"""Boosting's defaults for the least leaf and the L2 penalty, which follow the loss and the typical row.

A fixed least curvature would do for only one kind of problem. It lets a regression tree fit single rows, it stops
a classifier that is nearly right from learning more, and it hides a rare feature that decides a rare class.
"""

import math

from terafit.learner.losses import POISSON, QUANTILE, SQUARED
from terafit.learner.models.trees.ensemble import Ensemble
from terafit.learner.models.trees.ground import Ground
from terafit.learner.models.trees.settings import BoostingSettings
from terafit.learner.models.trees.walking import LEAVES

_LEAST_ROWS = {SQUARED: 15, QUANTILE: 20}
_LEAST_SHARE_OF_ROWS = 0.02
"""Replaces those counts where it is less, so that small tables are still split."""
_SHARE_OF_ROOT = 0.2
"""Under other losses, neither default exceeds this share of the root's curvature."""
_LEAST_CURVATURE = 1e-3
_ENOUGH_STEEPEST, _ENOUGH_MISSES, _ENOUGH_DEVIATIONS = 4, 5, 20
"""A smaller leaf is allowed if its slopes add up to this many times the steepest row's, or to those of this many
wrong rows or, under squared loss, standard deviations."""
_RARE_ROWS = 14.99
"""A node does not tell apart categories with the curvature of fewer typical rows: it would fit noise."""


class Limits:
    def __init__(self, ground: Ground, settings: BoostingSettings, curvature: float) -> None:
        """`curvature` is that of a row of weight 1 at the starting scores."""
        scales, self._settings, self._outputs = ground.scales, settings, ground.targets.outputs
        self._kind, rows = ground.targets.loss.kind, scales.rows * settings.row_share
        self._row = scales.weight * (scales.small_label if self._kind == POISSON else 1)
        self._first_root = curvature * scales.weight * rows
        self._rows = min(max(_LEAST_SHARE_OF_ROWS * rows, 1), _LEAST_ROWS.get(self._kind, 1))
        self._enough = _ENOUGH_MISSES * self._row
        if self._kind == SQUARED:
            self._enough = _ENOUGH_DEVIATIONS * ground.targets.unit(scales.label_stats) * self._row
        self.rare = _RARE_ROWS * curvature * scales.weight

    def of_tree(self, ensemble: Ensemble, output: int, steepest: float) -> tuple[float, float, float]:
        """The next tree's least curvature in a leaf, its L2 penalty, and the slope that allows a smaller leaf."""
        settings, row = self._settings, self._row
        if self._kind not in _LEAST_ROWS:
            root, initial_model = self._first_root, ensemble.trees - self._outputs + output
            if initial_model >= 0:
                begin, end = ensemble.entries[initial_model : initial_model + 2, LEAVES]
                root = math.fsum(ensemble.weights[begin:end].tolist())
            row = min(max(_SHARE_OF_ROOT * root, _LEAST_CURVATURE * row), row)
        l2 = row if settings.l2 is None else settings.l2
        if settings.min_leaf is not None:
            return settings.min_leaf, l2, math.inf
        enough = math.inf if self._kind == QUANTILE else min(self._enough, _ENOUGH_STEEPEST * steepest)
        return self._rows * row, l2, enough
