"""Single trees and random forests (Breiman, 2001), whose leaves hold means or the shares of classes.

A bootstrap sample takes each row a Poisson number of times, which needs no word between workers (Oza and
Russell, 2001).
"""

import math
from collections.abc import Generator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from terafit.learner.errors import OptionError, ResourceError
from terafit.learner.models.trees.ensemble import Ensemble, Plantation
from terafit.learner.models.trees.exchange import gathered
from terafit.learner.models.trees.finishing import finished
from terafit.learner.models.trees.ground import Ground, Tracker, figures, list_rows
from terafit.learner.models.trees.growth import Grower
from terafit.learner.models.trees.layout import (
    CLASSES,
    FLOATS,
    LABELS,
    MANTISSA,
    float_bits,
    row_draw,
    weight_bits,
)
from terafit.learner.models.trees.model import Grown, averaged, sums_of_forest
from terafit.learner.models.trees.scales import power_of_two
from terafit.learner.models.trees.settings import ForestSettings, TreeSettings
from terafit.learner.models.trees.subtrees import Sapling
from terafit.learner.models.trees.table import Table
from terafit.learner.models.trees.tabulation import dealt, row_bytes
from terafit.learner.runtime.arrays import Floats, Int64s, Mask, UInt32s
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.intrinsics import I64, U64
from terafit.learner.task import Json, Round, State

_MOST_DRAWS = 8
"""Of one row into one sample: more have a chance of one in a million."""
_WEIGHT_BITS = 20
_LABEL_BITS = 30
_LEAST_WEIGHT_UNITS, _LEAST_SPREAD_UNITS = 2**10, 2**12
"""Units that give a typical weight or distance between labels fewer steps are too coarse."""
_NEGLIGIBLE = 1e-3
"""As a share of the typical weight: no leaf has less."""
_RARE = 10
"""A node does not tell apart categories with the weight of fewer typical rows: it would fit noise."""
_TREES_A_TURN = 5
"""A thread's share of a round."""


class _Pairs:
    """Labels and weights as integers, in units that keep every sum within 63 bits."""

    def __init__(self, ground: Ground) -> None:
        self._ground, targets, scales = ground, ground.targets, ground.scales
        spare_bits = 62 - (2 * ground.label_stats.rows + 4 * _MOST_DRAWS).bit_length()
        most_units = 2 ** min(_WEIGHT_BITS, spare_bits // 2)
        counted = scales.heaviest < most_units * scales.count_weight
        self.weight_unit = scales.count_weight if counted else scales.heaviest / most_units
        most_weight = round(scales.heaviest / self.weight_unit)
        label_bits = 0 if targets.classes else min(_LABEL_BITS, spare_bits - most_weight.bit_length())
        self.unit = 1.0 if targets.classes else power_of_two(scales.reach) / 2**label_bits
        self.kind, self.lanes = CLASSES if targets.outputs > 1 else LABELS, 1 + targets.outputs
        largest = _MOST_DRAWS * most_weight, _MOST_DRAWS * most_weight << label_bits
        self.largest = largest if self.kind == LABELS else None
        if (not counted and scales.weight < _LEAST_WEIGHT_UNITS * self.weight_unit) or (
            not targets.classes and scales.spread < _LEAST_SPREAD_UNITS * self.unit
        ):
            self.weight_unit, self.largest = _MOST_DRAWS * scales.total_weight / 2**62, None
            if not targets.classes:
                self.kind, (self.lanes, most) = FLOATS, ground.float_lanes(_MOST_DRAWS * scales.influence)
                moment = _MOST_DRAWS * scales.influence * scales.weight * scales.spread
                self.unit = moment / self.weight_unit / most

    def of(self, table: Table) -> Int64s:
        ground, pairs = self._ground, table.space.array(table.rows, np.int64)

        def write(page: slice, thread: int) -> None:
            labels, weights, *_ = ground.encoded(table, page)
            amounts = labels.clip(0) if ground.targets.classes else labels - ground.scales.median
            floats = self.kind == FLOATS
            _write_pairs(
                amounts if floats else amounts / self.unit, weights / self.weight_unit, floats, pairs[page]
            )
            table.space.release()

        ground.pool.map(write, table.pages)
        return pairs


class _Forester:
    def __init__(self, ground: Ground, settings: TreeSettings, strategy: str, partitions: int) -> None:
        self._ground, self._partitions, self._shared = ground, partitions, strategy == "distribute"
        communicator, targets, binning = ground.communicator, ground.targets, ground.binning
        self._limits, share = np.array([0] + [1 << 32] * (_MOST_DRAWS - 1)), 1.0
        if isinstance(settings, ForestSettings):
            self._limits = communicator.broadcast(_poisson_limits(settings.row_share))
            share = settings.column_share or (
                round(math.sqrt(binning.width)) / binning.width if targets.classes else 1
            )
        self._units = units = _Pairs(ground)
        scales, many = ground.scales, targets.outputs > 1
        self._smoothing = settings.smoothing * (scales.count_weight or scales.weight)
        self._priors = _priors(ground)
        self.base = self._priors if many else np.array([scales.median])
        self._gain_unit = units.weight_unit * (1 if many else 2 if targets.classes else units.unit**2 / 2)
        self._rule = ground.rule(
            *(units.kind, units.lanes, share, units.largest),
            least_weight=max(settings.min_leaf or 0, scales.weight * _NEGLIGIBLE)
            / units.weight_unit
            * (1 - 1e-9),
            scale=units.unit,
            multiplier=1 / units.unit,
            rare=_RARE
            * scales.weight
            / units.weight_unit
            * (1 - 1e-9)
            * isinstance(settings, ForestSettings),
            least_gain=settings.min_gain / self._gain_unit,
        )
        self._salt, self._table = ground.key(0xFFFFFFFF), ground.table
        if not self._shared and (communicator.size > 1 or not ground.table.space.resident):
            self._table = dealt(communicator, ground.table, self._holds, binning, ground.pool)
        self._pairs = units.of(self._table)
        self._grower = Grower(communicator, ground.pool, self._table, self._rule, ground.memory // 4)
        self.batch = 1 if self._shared else _TREES_A_TURN * self._grower.threads

    def grow(self, trees: range) -> list[Ensemble]:
        """A collective."""
        ground, grower, rule = self._ground, self._grower, self._rule
        if self._shared:
            return [
                self._finished(grower.together(rule, ground.key(n), partial(self._sample, n))) for n in trees
            ]

        def grow(tree: int, thread: int) -> list[NDArray[np.generic]]:
            return list(
                self._finished(grower.alone(rule, ground.key(tree), partial(self._sample, tree), thread))
            )

        own = [tree for tree in trees if self._owner(tree) == ground.communicator.rank]
        found = gathered(ground.communicator, dict(zip(own, ground.pool.map(grow, own), strict=True)))
        kinds = Ensemble.empty(ground.binning.width)
        return [
            Ensemble._make(
                flat.view(kind.dtype).reshape(-1, *kind.shape[1:])
                for flat, kind in zip(found[tree], kinds.arrays, strict=True)
            )
            for tree in trees
        ]

    def _owner(self, tree: int) -> int:
        return (tree % self._partitions if self._partitions > 1 else tree) % self._ground.communicator.size

    def _holds(self, numbers: UInt32s) -> Mask:
        communicator, parts = self._ground.communicator, np.empty(len(numbers), np.int64)
        _find_parts(numbers, self._salt, self._partitions, parts)
        return (parts % communicator.size == communicator.rank) | (self._partitions == 1)  # type: ignore[no-any-return]

    def _sample(self, tree: int, page: slice, pairs: Int64s, order: UInt32s) -> int:
        part = self._salt, self._partitions, tree % self._partitions
        _draw(
            self._pairs[page], self._table.numbers[page], self._ground.key(tree), self._limits, *part, pairs
        )
        return list_rows(pairs, page.start, order)

    def _finished(self, sapling: Sapling) -> Ensemble:
        tree = finished(sapling, self._rule, self._units.weight_unit, self._gain_unit)
        if self._ground.targets.classes:
            weights = tree.weights.astype(np.float64)  # Of very few rows, a sample may take none.
            pull = np.divide(
                self._smoothing, weights + self._smoothing, np.ones(len(weights)), where=weights > 0
            )
            if self._rule.kind == CLASSES:
                tree.values[:, 0] = pull
                tree.shares[:] *= (1 - pull).repeat(np.diff(tree.share_ends, prepend=0))
            else:
                tree.values[:, 0] += pull * (self._priors[1] - tree.values[:, 0])
        return tree


def grow_forest(ground: Ground, settings: TreeSettings, state: State | None) -> Generator[Round, None, Grown]:
    trees = settings.trees if isinstance(settings, ForestSettings) else 1
    strategy, partitions = _strategy(ground, settings, state)
    start = Ensemble.among(state) if state else Ensemble.empty(ground.binning.width)
    plantation, forester = Plantation(start, ground.memory), _Forester(ground, settings, strategy, partitions)
    evaluator = ground.held_out and Tracker(ground, ground.held_out, np.zeros(sums_of_forest(ground.targets)))
    while (done := plantation.ensemble.trees) < trees:
        for tree in forester.grow(range(done, min(done + forester.batch, trees))):
            plantation.add(tree)
        ensemble = plantation.ensemble
        progress: Json = {"stage": "growing", "trees": ensemble.trees, "leaves": len(ensemble.values)}
        if evaluator:
            scores_of = partial(averaged, ground.targets, forester.base, ensemble.trees)
            progress |= figures(evaluator.measure(ensemble, scores_of), "validation_")
        yield Round(progress, ensemble._asdict() | {"partitions": np.array(partitions)})
    told: Json = {"strategy": strategy} if isinstance(settings, ForestSettings) else {}
    if strategy == "partition":
        told["partitions"] = partitions
    return Grown(plantation.ensemble.first(trees), forester.base, told)


def _strategy(ground: Ground, settings: TreeSettings, state: State | None) -> tuple[str, int]:
    """With the number of parts that the rows are cut into."""
    if not isinstance(settings, ForestSettings):
        return "distribute", 1
    communicator, strategy, partitions = ground.communicator, settings.strategy, 1
    if strategy == "partition":
        partitions = int(state["partitions"]) if state else settings.partitions or communicator.size
        partitions = min(partitions, settings.trees)
        if partitions > ground.label_stats.labelled:
            raise OptionError(
                f"--partitions {partitions} is more than the {ground.label_stats.labelled:,} rows"
            )
    threads = int(ground.highest([(ground.pool.size,)])[0])
    share = -(-partitions // communicator.size) / partitions
    needed = ground.label_stats.rows * share * row_bytes(ground.binning, 1, threads)
    fits = needed <= ground.memory / 2
    if strategy == "auto":
        return "replicate" if fits and settings.trees >= communicator.size * threads else "distribute", 1
    if strategy != "distribute" and not fits:
        raise ResourceError(
            f"--strategy {strategy} needs about {2 * needed / 1e9:.2g} GB on each worker, and one has "
            f"{ground.memory / 1e9:.2g} GB: leave the option out, and all workers will share each tree"
        )
    return strategy, partitions


def _priors(ground: Ground) -> Floats:
    """Each class's share of the weight, to so few digits that the order of the rows' sum does not show."""
    targets = ground.targets
    if not targets.classes:
        return np.empty(0)
    totals = targets.classes.totals(ground.scales.label_stats) * (targets.class_weights or 1)
    return ground.communicator.broadcast(np.array((totals / totals.sum()).astype(np.float32), np.float64))


def _poisson_limits(mean: float) -> Int64s:
    """A row is taken once for each of these that its 32 random bits reach."""
    chances = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(_MOST_DRAWS)]
    return np.array(np.cumsum(chances) * 2**32, np.int64)


@inline
def _part_of(number: int, salt: int, partitions: int) -> int:
    return I64(U64(row_draw(number, salt)) * U64(partitions) >> U64(32))  # type: ignore[no-any-return]


@kernel
def _write_pairs(amounts: Floats, weights: Floats, floats: bool, pairs: Int64s) -> None:
    for row in range(len(pairs)):
        upper = float_bits(amounts[row]) if floats else I64(np.rint(amounts[row]))
        pairs[row] = upper << 32 | weight_bits(weights[row]) if weights[row] > 0 else 0


@kernel
def _find_parts(numbers: UInt32s, salt: int, partitions: int, parts: Int64s) -> None:
    for row in range(len(numbers)):
        parts[row] = _part_of(numbers[row], salt, partitions)


@kernel
def _draw(
    pairs: Int64s,
    numbers: UInt32s,
    key: int,
    limits: Int64s,
    salt: int,
    partitions: int,
    part: int,
    drawn: Int64s,
) -> None:
    for row in range(len(pairs)):
        bits, count = I64(row_draw(numbers[row], key)), 0
        for limit in range(_MOST_DRAWS):
            count += bits >= limits[limit]
        count *= _part_of(numbers[row], salt, partitions) == part
        drawn[row] = pairs[row] + (pairs[row] & MANTISSA) * (count - 1)
