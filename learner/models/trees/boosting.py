"""Gradient boosting: each round grows a tree of Newton steps for each score (Friedman, 2001).

Slopes and curvatures are rounded to integers, the slopes at random so that no bias comes of it (Shi, Ke, Chen,
Zheng and Liu, "Quantized Training of Gradient Boosting Decision Trees", 2022).
"""

import math
from collections.abc import Generator
from functools import partial

import numpy as np

from terafit.learner.errors import ConvergenceError
from terafit.learner.losses import POISSON, QUANTILE, SQUARED
from terafit.learner.models.trees.ensemble import Ensemble, Plantation
from terafit.learner.models.trees.finishing import finished
from terafit.learner.models.trees.ground import Ground, Tracker, figures, list_rows
from terafit.learner.models.trees.growth import Grower
from terafit.learner.models.trees.layout import FLOATS, SLOPES
from terafit.learner.models.trees.limits import Limits
from terafit.learner.models.trees.model import Grown
from terafit.learner.models.trees.renewal import leaf_quantiles
from terafit.learner.models.trees.settings import BoostingSettings
from terafit.learner.models.trees.slopes import derive, quantise, quantise_to_floats
from terafit.learner.models.trees.subtrees import NO_SCORES
from terafit.learner.models.trees.walking import MOST_SWEPT_LEAVES
from terafit.learner.runtime.arrays import Floats, Int64s, UInt32s
from terafit.learner.task import Json, Round, State

_CURVATURE_BITS = 17
_SLOPE_BITS = 18
_LONE_SLOPE_BITS = 27
"""Where all rows have the same curvature."""
_MOST_WEIGHT, _MOST_INFLUENCE, _MOST_LONE_INFLUENCE = 2**10, 2**13, 2**18
"""Past these multiples of a typical row, the bits above would leave it too few, so pairs of `FLOATS` are used."""
_MOST_CURVATURE = 4
"""Of a row of weight 1, under any loss but Poisson."""
_LONGEST_STEP = 10.0
"""Of a logit. Newton's method overshoots where the curvature is slight."""
_LONGEST_LOG_STEP = 2.0
_FIRST_STEPS = 3
"""From the median of the labels to their quantile."""


class _Booster:
    def __init__(self, ground: Ground, settings: BoostingSettings) -> None:
        self._ground, self._settings, table, targets = ground, settings, ground.table, ground.targets
        self._loss, space, scales = targets.loss, table.space, ground.scales
        self.base = np.array([scales.median]) if self._loss.kind == QUANTILE else ground.start()
        self._labels, self._weights = space.array(table.rows, np.float64), space.array(table.rows, np.float32)
        self._derivatives = space.array((2, targets.outputs, table.rows), np.float32)
        self._unit = math.sqrt(scales.spread * scales.reach) if self._loss.kind == SQUARED else 1.0

        def weigh(page: slice, thread: int) -> None:
            self._labels[page], weights, *_ = ground.encoded(table, page)
            self._weights[page] = weights / scales.heaviest
            space.release()

        ground.pool.map(weigh, table.pages)
        for _ in range(_FIRST_STEPS * (self._loss.kind == QUANTILE)):
            self.base = self.base + leaf_quantiles(ground, 1, self._first_errors)
        self.tracker, first = Tracker(ground, table, self.base), np.empty((2, targets.outputs, 1), np.float32)
        derive(
            self._loss,
            np.zeros(1),
            np.ones(1, np.float32),
            self.base[:, None].copy(),
            slice(0, 1),
            1.0,
            first,
        )
        curvature = ground.communicator.broadcast(np.array([first[1].mean(dtype=np.float64)]))
        self._limits = Limits(ground, settings, float(curvature[0]))
        influence = scales.heaviest / scales.weight if self._loss.kind == QUANTILE else scales.influence
        lone = self._loss.kind == SQUARED and scales.heaviest == scales.count_weight
        uneven = influence > (_MOST_LONE_INFLUENCE if lone else _MOST_INFLUENCE)
        self._kind = FLOATS if uneven or scales.heaviest > _MOST_WEIGHT * scales.weight else SLOPES
        self._lanes, self._most_amount = ground.float_lanes(influence) if self._kind == FLOATS else (2, 0.0)
        rule = ground.rule(self._kind, self._lanes, 1, None)
        self._grower = Grower(ground.communicator, ground.pool, table, rule, ground.memory // 4)
        slow_to_walk = bool(ground.unordered.any()) or 1 << settings.depth > MOST_SWEPT_LEAVES
        final = settings.row_share == 1 and self._loss.kind != QUANTILE
        self._scores_as_it_grows = self._grower.in_place and final and slow_to_walk

    def grow(self, ensemble: Ensemble) -> list[Ensemble]:
        """A collective: the next round's trees."""
        ground, settings, outputs = self._ground, self._settings, len(self.base)
        steepest, most_curved, least_curved = self._derive(ensemble)
        scales, largest = self._scales(steepest or 1, most_curved or 1, even=most_curved == -least_curved)
        heaviest = ground.scales.heaviest
        slope_unit, weight_unit = self._unit * heaviest / scales[0], heaviest / scales[1]
        gain_unit = slope_unit**2 / weight_unit / 2
        longest = _LONGEST_LOG_STEP if self._loss.kind == POISSON else math.inf
        rule = ground.rule(
            *(self._kind, self._lanes, settings.column_share, largest),
            multiplier=scales[0] / scales[1],
            least_gain=settings.min_gain / gain_unit,
            l1=settings.l1 / slope_unit,
            rare=self._limits.rare / weight_unit,
            scale=-settings.learning_rate * slope_unit / weight_unit,
            longest=settings.learning_rate * (_LONGEST_STEP if ground.targets.classes else longest),
        )

        def sample(output: int, page: slice, pairs: Int64s, order: UInt32s) -> int:
            slopes, curvatures = self._derivatives[:, output, page]
            draws = ground.table.numbers[page], ground.key(ensemble.trees), int(settings.row_share * 2**32)
            if self._kind == FLOATS:
                quantise_to_floats(slopes, curvatures, *draws, scales[1], pairs)
            else:
                quantise(slopes, curvatures, *draws, *scales, pairs)
            return list_rows(pairs, page.start, order)

        def grow(output: int, thread: int | None = None) -> Ensemble:
            min_leaf, l2, enough = self._limits.of_tree(ensemble, output, steepest * self._unit * heaviest)
            own = rule._replace(
                least_weight=min_leaf / weight_unit * (1 - 1e-9),
                l2=l2 / weight_unit,
                enough_amount=enough / slope_unit,
            )
            work = own, ground.key(ensemble.trees + output), partial(sample, output)
            scores = self.tracker.sums[output] if self._scores_as_it_grows else NO_SCORES
            sapling = (
                grower.together(*work, scores) if thread is None else grower.alone(*work, thread, scores)
            )
            return finished(sapling, rule, weight_unit, gain_unit)

        grower = self._grower
        if self._scores_as_it_grows:
            self.tracker.skip(ensemble.trees + outputs)
        if self._loss.kind == QUANTILE:
            return [self._renewed(grow(0))]
        if self._grower.in_place and outputs >= ground.pool.size:
            return ground.pool.map(grow, range(outputs))
        return [grow(output) for output in range(outputs)]

    def _scales(
        self, steepest: float, most_curved: float, *, even: bool
    ) -> tuple[tuple[float, float], tuple[int, int] | None]:
        """The factors that turn slopes and curvatures into pairs, and any bounds as `Ground.rule` takes them."""
        if self._kind == FLOATS:
            scales, total = self._ground.scales, most_curved * self._ground.label_stats.rows
            if self._loss.kind != POISSON:
                total = min(total, _MOST_CURVATURE * scales.total_weight / scales.heaviest)
            return (self._most_amount / steepest, 2**61 / total), None
        slope, curvature = (1 << _LONE_SLOPE_BITS, 1) if even else (1 << _SLOPE_BITS, 1 << _CURVATURE_BITS)
        return (slope / steepest, curvature / most_curved), (curvature, slope)

    def _first_errors(self, page: slice) -> tuple[Int64s, Floats, Floats]:
        errors = self._labels[page] - self.base[0]
        return np.zeros(len(errors), np.int64), errors, self._weights[page]

    def _renewed(self, tree: Ensemble) -> Ensemble:
        numbered = tree._replace(values=np.arange(len(tree.values), dtype=np.float32)[:, None])

        def errors_of(page: slice) -> tuple[Int64s, Floats, Floats]:
            leaves = numbered.sums(self._ground.table.binned.columns[:, page].copy(), 1)[:, 0].astype(
                np.int64
            )
            return leaves, self._labels[page] - self.tracker.sums[0, page], self._weights[page]

        steps = leaf_quantiles(self._ground, len(tree.values), errors_of)
        return tree._replace(values=(steps * self._settings.learning_rate).astype(np.float32)[:, None])

    def _derive(self, ensemble: Ensemble) -> list[float]:
        """Returns the largest slope and curvature, and the least curvature negated."""
        ground, table = self._ground, self._ground.table

        def visit(page: slice, thread: int) -> tuple[float, ...]:
            self.tracker.catch_up(page, ensemble)
            rows = self._labels, self._weights, self.tracker.sums
            found = derive(self._loss, *rows, page, 1 / self._unit, self._derivatives)
            table.space.release()
            return found

        extremes = ground.highest(ground.pool.map(visit, table.pages))
        if not math.isfinite(extremes[0] + extremes[1]):
            raise ConvergenceError("the scores overflowed, so no model was saved: rescale the labels")
        return extremes


def boost(
    ground: Ground, settings: BoostingSettings, state: State | None, *, report: bool
) -> Generator[Round, None, Grown]:
    outputs, booster = ground.targets.outputs, _Booster(ground, settings)
    start = Ensemble.among(state) if state else Ensemble.empty(ground.binning.width)
    plantation, losses = Plantation(start, ground.memory), state["held_out"] if state else np.empty(0)
    evaluator = ground.held_out and Tracker(ground, ground.held_out, booster.base)

    def stalled() -> bool:
        return bool(len(losses) and 0 < settings.early_stop < len(losses) - losses.argmin())

    while plantation.ensemble.trees < settings.trees * outputs and not stalled():
        for tree in booster.grow(plantation.ensemble):
            plantation.add(tree)
        ensemble = plantation.ensemble
        progress: Json = {"stage": "boosting", "trees": ensemble.trees // outputs}
        if report:
            progress |= figures(booster.tracker.measure(ensemble, np.asarray), "training_")
        if evaluator:
            meter = evaluator.measure(ensemble, np.asarray)
            losses, progress = np.append(losses, meter.loss), progress | figures(meter, "validation_")
        yield Round(progress, ensemble._asdict() | {"held_out": losses})
    rounds = min(plantation.ensemble.trees // outputs, settings.trees)
    kept = int(losses[:rounds].argmin()) + 1 if len(losses) and settings.early_stop else rounds
    told = {"stopped_early": rounds < settings.trees, "best_round": kept} if evaluator else {}
    return Grown(plantation.ensemble.first(kept * outputs), booster.base, told)
