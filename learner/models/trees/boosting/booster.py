"""Gradient boosting: each round grows one tree of Newton steps for each output (Friedman, 2001)."""

import math
from functools import partial

import numpy as np

from terafit.learner.errors import ConvergenceError
from terafit.learner.losses.boosting import write_gradients
from terafit.learner.models.trees.boosting.leaf_renewal import leaf_quantiles
from terafit.learner.models.trees.boosting.quantisation import find_extremes, quantise, quantise_to_floats
from terafit.learner.models.trees.boosting.regularisation import Regularisation
from terafit.learner.models.trees.context import Bounds, GrownEnsemble, TrainingContext
from terafit.learner.models.trees.ensemble.ensemble import Ensemble, EnsembleBuilder
from terafit.learner.models.trees.ensemble.prediction import MAX_BRANCH_FREE_LEAVES
from terafit.learner.models.trees.evaluation import ScoreUpdater, progress_metrics
from terafit.learner.models.trees.growing.gradient_pairs import FLOATS, GRADIENTS
from terafit.learner.models.trees.growing.serial_learner import NO_SCORES
from terafit.learner.models.trees.scales import encode_labels
from terafit.learner.models.trees.settings import BoostingSettings
from terafit.learner.runtime.arrays import Array, Floats, Int64s
from terafit.learner.task import Json, Round, Rounds, State

_HESSIAN_BITS, _GRADIENT_BITS = 17, 18
"""The bits of the largest quantised Hessian and gradient. With more, fewer rows could be summed in one int64."""
_CONSTANT_HESSIAN_GRADIENT_BITS = 27
"""Where all rows have the same Hessian, it needs one bit, and the gradient takes more."""
_MAX_WEIGHT_RATIO, _MAX_INFLUENCE, _MAX_CONSTANT_HESSIAN_INFLUENCE = 2**10, 2**13, 2**18
"""Above these weight ratios or `Scales.influence` values, a typical row gets too few bits, so `FLOATS` is used."""
_MAX_HESSIAN = 4
"""It bounds the Hessian of a row of weight 1, under any loss without a log link."""
_MAX_LOGIT_STEP, _MAX_LOG_STEP = 10.0, 2.0
"""The largest step in classification, and under a log link. Newton's method overshoots where the Hessian is small."""
_INITIAL_QUANTILE_STEPS = 3
"""The initial score moves from the median to the quantile in this many steps, each as exact as a bucket is wide."""


class _Booster:
    """Holds the training rows' scores, gradients and Hessians, and grows each round's trees from them."""

    def __init__(self, context: TrainingContext, settings: BoostingSettings) -> None:
        self._context, self._settings, train, targets = context, settings, context.train, context.targets
        self._loss = loss = targets.loss
        scales, empty, rows = context.scales, train.arrays.empty, train.n_rows
        self._labels, self._weights = empty(rows, np.float64), empty(rows, np.float32)
        self._derivatives = empty((2, targets.outputs, rows), np.float32)
        # Weights are divided by the largest, and gradients by this unit, so that both fit a float32.
        self._unit = math.sqrt(scales.spread * scales.max_deviation) if loss.quadratic else 1.0

        def encode(page: slice) -> None:
            self._labels[page], weights = encode_labels(targets, train, page)
            self._weights[page] = weights / scales.max_weight

        train.map_pages(context.pool, encode)
        self.base = np.array([scales.median]) if loss.predicts_quantile else context.constant_scores()
        for _ in range(_INITIAL_QUANTILE_STEPS * loss.predicts_quantile):
            self.base = self.base + leaf_quantiles(context, 1, self._initial_residuals)
        self.scores = ScoreUpdater(context, train, self.base)
        self._regularisation = Regularisation(context, settings, self._initial_hessian())
        influence = scales.max_weight / scales.typical_weight if loss.predicts_quantile else scales.influence
        same_hessians = loss.quadratic and scales.max_weight == scales.count_weight
        uneven = influence > (_MAX_CONSTANT_HESSIAN_INFLUENCE if same_hessians else _MAX_INFLUENCE)
        self._encoding, self._channels, self._max_float = GRADIENTS, 2, 0.0
        if uneven or scales.max_weight > _MAX_WEIGHT_RATIO * scales.typical_weight:
            self._encoding, (self._channels, self._max_float) = FLOATS, context.float_channels(influence)
        params = context.growth_params(self._encoding, self._channels, 1, None)
        self._learner = context.tree_learner(train, context.matrix, params)
        # The learner can add a tree to the scores for less than a prediction costs, unless that is branch-free.
        branch_free = not context.categorical.any() and 1 << settings.depth <= MAX_BRANCH_FREE_LEAVES
        final_leaves = settings.row_share == 1 and not loss.predicts_quantile
        self._learner_adds_scores = self._learner.in_place and final_leaves and not branch_free

    def grow_round(self, ensemble: Ensemble) -> list[Ensemble]:
        """Returns the next tree of each output. All ranks call it."""
        context, settings, loss, outputs = self._context, self._settings, self._loss, len(self.base)
        max_gradient, max_hessian, minus_min_hessian = self._update_gradients(ensemble)
        same_hessians, max_weight = max_hessian == -minus_min_hessian, context.scales.max_weight
        scales, bounds = self._quantisation(max_gradient or 1, max_hessian or 1, same_hessians)
        gradient_unit, weight_unit = self._unit * max_weight / scales[0], max_weight / scales[1]
        gain_unit, row_seed = gradient_unit**2 / weight_unit / 2, context.seed(ensemble.n_trees)
        max_step = _MAX_LOGIT_STEP if loss.classifies else _MAX_LOG_STEP if loss.log_link else math.inf
        round_params = context.growth_params(
            *(self._encoding, self._channels, settings.column_share, bounds),
            float_scale=scales[0] / scales[1],
            min_gain=settings.min_gain / gain_unit,
            l1=settings.l1 / gradient_unit,
            min_category_weight=self._regularisation.min_category_weight / weight_unit,
            leaf_scale=-settings.learning_rate * gradient_unit / weight_unit,
            max_delta_step=settings.learning_rate * max_step,
        )

        def write_pairs(output: int, page: slice, pairs: Int64s) -> None:
            gradients, hessians = self._derivatives[:, output, page]
            draws = context.train.row_ids[page], row_seed, int(settings.row_share * 2**32)
            if self._encoding == FLOATS:
                quantise_to_floats(gradients, hessians, *draws, scales[1], pairs)
            else:
                quantise(gradients, hessians, *draws, scales, pairs)

        def grow(output: int, thread: int | None = None) -> Ensemble:
            largest = max_gradient * self._unit * max_weight
            min_weight, l2, exempt = self._regularisation.for_tree(ensemble, output, largest)
            params = round_params._replace(
                min_child_weight=min_weight / weight_unit * (1 - 1e-9),
                l2=l2 / weight_unit,
                exempt_gradient=exempt / gradient_unit,
            )
            seed, write = context.seed(ensemble.n_trees + output), partial(write_pairs, output)
            scores = self.scores.sums[output] if self._learner_adds_scores else NO_SCORES
            tree = self._learner.grow(params, seed, write, thread, scores)
            return tree.finish(params, weight_unit, gain_unit)

        if self._learner_adds_scores:
            self.scores.mark_added(ensemble.n_trees + outputs)
        if loss.predicts_quantile:
            return [self._renew_leaves(grow(0))]
        if self._learner.in_place and outputs >= context.pool.size:
            return context.pool.map(grow, range(outputs))
        return [grow(output) for output in range(outputs)]

    def _update_gradients(self, ensemble: Ensemble) -> list[float]:
        """Brings the scores and their derivatives up to date, and returns `find_extremes` over all ranks."""
        context, rows = self._context, (self._labels, self._weights, self.scores.sums)

        def update(page: slice) -> tuple[float, ...]:
            self.scores.update(page, ensemble)
            write_gradients(self._loss, *rows, page, 1 / self._unit, self._derivatives)
            return find_extremes(self._derivatives, page)

        local = np.max(context.train.map_pages(context.pool, update), axis=0)
        extremes: list[float] = context.communicator.allreduce(local, "max").tolist()
        if not math.isfinite(extremes[0] + extremes[1]):
            raise ConvergenceError("the scores overflowed, so no model was saved: rescale the labels")
        return extremes

    def _quantisation(
        self, max_gradient: float, max_hessian: float, same_hessians: bool
    ) -> tuple[tuple[float, float], Bounds | None]:
        """Returns the factors that quantise gradients and Hessians, and the `bounds` for `growth_params`."""
        if self._encoding == FLOATS:
            scales, total = self._context.scales, max_hessian * self._context.label_stats.rows
            if not self._loss.log_link:
                total = min(total, _MAX_HESSIAN * scales.total_weight / scales.max_weight)
            return (self._max_float / max_gradient, 2**61 / total), None
        bits = (_CONSTANT_HESSIAN_GRADIENT_BITS, 0) if same_hessians else (_GRADIENT_BITS, _HESSIAN_BITS)
        gradient, hessian = 1 << bits[0], 1 << bits[1]
        return (gradient / max_gradient, hessian / max_hessian), (hessian, gradient)

    def _initial_hessian(self) -> float:
        """Returns the mean Hessian of a row of weight 1 at the initial scores, as rank 0 computes it."""
        scores, out = self.base[:, None].copy(), np.empty((2, len(self.base), 1), np.float32)
        write_gradients(self._loss, np.zeros(1), np.ones(1, np.float32), scores, slice(0, 1), 1.0, out)
        return float(self._context.communicator.broadcast(np.array([out[1].mean(dtype=np.float64)]))[0])

    def _initial_residuals(self, page: slice) -> tuple[Int64s, Floats, Array]:
        residuals = self._labels[page] - self.base[0]
        return np.zeros(len(residuals), np.int64), residuals, self._weights[page]

    def _renew_leaves(self, tree: Ensemble) -> Ensemble:
        """Returns the tree with each leaf's value set to the learning rate times its residuals' quantile."""
        index_tree = tree._replace(values=np.arange(len(tree.values), dtype=np.float32)[:, None])

        def residuals(page: slice) -> tuple[Int64s, Floats, Array]:
            leaves = index_tree.predict(self._context.train.bins[:, page].copy(), 1)[:, 0].astype(np.int64)
            return leaves, self._labels[page] - self.scores.sums[0, page], self._weights[page]

        steps = leaf_quantiles(self._context, len(tree.values), residuals)
        return tree._replace(values=(steps * self._settings.learning_rate).astype(np.float32)[:, None])


def boost(
    context: TrainingContext, settings: BoostingSettings, state: State | None, *, report: bool
) -> Rounds[GrownEnsemble]:
    """Runs gradient boosting, from a checkpoint if there is one, with early stopping on any held-out rows.

    `report` adds training metrics to each round's progress.
    """
    outputs, booster = context.targets.outputs, _Booster(context, settings)
    ensemble = Ensemble.from_arrays(state) if state else Ensemble.empty(context.mapper.n_columns)
    builder, losses = EnsembleBuilder(ensemble, context.memory), state["held_out"] if state else np.empty(0)
    validation = context.held_out and ScoreUpdater(context, context.held_out, booster.base)
    while ensemble.n_trees < settings.trees * outputs:
        if len(losses) and 0 < settings.early_stop < len(losses) - losses.argmin():
            break
        for tree in booster.grow_round(ensemble):
            builder.append(tree)
        ensemble = builder.ensemble
        progress: Json = {"stage": "boosting", "trees": ensemble.n_trees // outputs}
        if report:
            progress |= progress_metrics(booster.scores.evaluate(ensemble, np.asarray), "training_")
        if validation:
            metrics = validation.evaluate(ensemble, np.asarray)
            losses = np.append(losses, metrics.loss)
            progress |= progress_metrics(metrics, "validation_")
        yield Round(progress, ensemble._asdict() | {"held_out": losses})
    rounds = min(ensemble.n_trees // outputs, settings.trees)
    best = int(losses[:rounds].argmin()) + 1 if len(losses) and settings.early_stop else rounds
    summary = {"stopped_early": rounds < settings.trees, "best_round": best} if validation else {}
    return GrownEnsemble(ensemble.truncate(best * outputs), booster.base, summary)
