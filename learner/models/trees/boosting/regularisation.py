"""Computes each tree's default minimum child weight and L2 penalty, as multiples of a typical row's Hessian.

Except under a loss of the residual, both shrink with the previous tree's total Hessian. A child with a large gradient
sum is exempt from the minimum.

A fixed minimum Hessian would suit only one kind of problem. It lets a regression tree fit single rows, it stops
a classifier that is nearly right from learning more, and it hides a rare feature that decides a rare class.
Of the constants below, higher values guard more against noise, and lower ones find smaller groups of rows.
"""

import math

from terafit.learner.models.trees.context import TrainingContext
from terafit.learner.models.trees.ensemble.ensemble import Ensemble
from terafit.learner.models.trees.ensemble.nodes import LEAVES
from terafit.learner.models.trees.settings import BoostingSettings

_MIN_REGRESSION_ROWS, _MIN_QUANTILE_ROWS = 15, 20
"""The typical rows that a leaf needs under a loss of the residual. A quantile is noisier than a mean."""
_SMALL_DATA_SHARE = 0.02
"""This share of all rows replaces those counts where it is less, so that small tables are still split."""
_MAX_ROOT_SHARE, _MIN_HESSIAN = 0.2, 1e-3
"""Under other losses, neither default exceeds the first share of the previous root's Hessian, so that trees still grow
once most rows are right; nor falls below the second share of a typical row's weight.
"""
_EXEMPT_LARGEST, _EXEMPT_ERRORS, _EXEMPT_DEVIATIONS = 4, 5, 20
"""A smaller leaf is allowed if its gradients add up to this many times the largest row's, or to those of this many
misclassified rows or, in regression, standard deviations of the label."""
_MIN_CATEGORY_ROWS = 14.99
"""A node keeps together all categories with the Hessian of fewer than 15 typical rows, allowing for rounding."""


class Regularisation:
    """The limits on each tree's leaves. `hessian` is that of a row of weight 1 at the initial scores."""

    def __init__(self, context: TrainingContext, settings: BoostingSettings, hessian: float) -> None:
        scales, self._settings, self._targets = context.scales, settings, context.targets
        loss, rows = self._targets.loss, scales.rows * settings.row_share
        self._row_hessian = scales.typical_weight * (scales.small_label if loss.log_link else 1)
        self._first_root = hessian * scales.typical_weight * rows
        self._min_rows, self._exempt = 1.0, _EXEMPT_ERRORS * self._row_hessian
        if loss.residual:
            min_rows = _MIN_QUANTILE_ROWS if loss.predicts_quantile else _MIN_REGRESSION_ROWS
            self._min_rows = min(max(_SMALL_DATA_SHARE * rows, 1), min_rows)
            self._exempt = _EXEMPT_DEVIATIONS * self._targets.unit(scales.label_stats) * self._row_hessian
        self.min_category_weight = _MIN_CATEGORY_ROWS * hessian * scales.typical_weight

    def for_tree(self, ensemble: Ensemble, output: int, max_gradient: float) -> tuple[float, float, float]:
        """Returns the next tree's minimum child weight, its L2 penalty, and the gradient sum that exempts a child."""
        settings, loss, row = self._settings, self._targets.loss, self._row_hessian
        if not loss.residual:
            root, previous = self._first_root, ensemble.n_trees - self._targets.outputs + output
            if previous >= 0:
                begin, end = ensemble.entries[previous : previous + 2, LEAVES]
                root = math.fsum(ensemble.weights[begin:end].tolist())
            row = min(max(_MAX_ROOT_SHARE * root, _MIN_HESSIAN * row), row)
        l2 = row if settings.l2 is None else settings.l2
        if settings.min_leaf is not None:
            return settings.min_leaf, l2, math.inf
        exempt = math.inf if loss.predicts_quantile else min(self._exempt, _EXEMPT_LARGEST * max_gradient)
        return self._min_rows * row, l2, exempt
