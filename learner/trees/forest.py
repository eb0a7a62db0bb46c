"""Single trees and random forests (Breiman, 2001), whose leaves hold means or the shares of classes.

A bootstrap sample takes each row a Poisson number of times, which needs no word between workers (Oza and
Russell, 2001).
"""

import math
from collections.abc import Generator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from terafit.learner.collectives import total
from terafit.learner.compiled import inline, kernel
from terafit.learner.errors import OptionError, ResourceError
from terafit.learner.intrinsics import I64, U64
from terafit.learner.task import Json, Round, State
from terafit.learner.trees.ensemble import Ensemble, Plantation
from terafit.learner.trees.exchange import gathered
from terafit.learner.trees.finishing import finished
from terafit.learner.trees.ground import RARE, Ground, Tracker, figures, list_rows, power_of_two
from terafit.learner.trees.growth import Grower
from terafit.learner.trees.layout import CLASSES, LABELS, SUMS, Integers, Places, row_draw, weight_of
from terafit.learner.trees.model import Grown, averaged
from terafit.learner.trees.settings import ForestSettings, TreeSettings
from terafit.learner.trees.subtrees import Sapling
from terafit.learner.trees.table import Table
from terafit.learner.trees.tabulation import dealt, row_bytes

_MOST_DRAWS = 8
"""Of one row into one sample: more have a chance of one in a million."""
_WEIGHT_BITS = 20
_LABEL_BITS = 30
_NEGLIGIBLE = 1e-3
"""As a share of the mean weight: no leaf has less."""
_TREES_A_TURN = 5
"""A thread's share of a round."""


class _Pairs:
    """Labels and weights as integers, in units that keep every sum within 63 bits."""

    def __init__(self, ground: Ground) -> None:
        self._ground, targets, table = ground, ground.targets, ground.table
        self.base = np.zeros(targets.outputs) if targets.classes else ground.start(3)

        def survey(page: slice, hand: int) -> tuple[float, ...]:
            labels, weights, *_ = ground.encoded(table, page)
            table.space.release()
            reach = np.abs(labels - self.base[0]).max(initial=0, where=weights > 0)
            return reach, weights.max(initial=0), float((weights != np.rint(weights)).any()), weights.sum()

        found = ground.crew.map(survey, table.pages)
        reach, heaviest, fractional, _ = ground.highest(found)
        weight, rows = total(ground.communicator, sum(page[-1] for page in found), table.rows)
        self.usual = power_of_two(0.7 * weight / rows)
        spare_bits = 62 - (2 * ground.tally.rows + 4 * _MOST_DRAWS).bit_length()
        weight_bits = min(_WEIGHT_BITS, spare_bits // 2)
        whole = not fractional and heaviest < 2**weight_bits
        self.weight_unit = 1.0 if whole else power_of_two(heaviest) / 2**weight_bits
        most_weight = math.ceil(heaviest / self.weight_unit)
        label_bits = 0 if targets.classes else min(_LABEL_BITS, spare_bits - most_weight.bit_length())
        self.unit = 1.0 if targets.classes else power_of_two(reach) / 2**label_bits
        self.largest = _MOST_DRAWS * most_weight, _MOST_DRAWS * most_weight << label_bits

    def of(self, table: Table) -> Integers:
        ground, pairs = self._ground, table.space.array(table.rows, np.int64)

        def write(page: slice, hand: int) -> None:
            labels, weights, *_ = ground.encoded(table, page)
            amounts = labels.clip(0) if ground.targets.classes else (labels - self.base[0]) / self.unit
            whole = np.maximum(np.rint(weights / self.weight_unit), weights > 0).astype(np.int64)
            pairs[page] = np.rint(amounts * (weights > 0)).astype(np.int64) << 32 | whole
            table.space.release()

        ground.crew.map(write, table.pages)
        return pairs


class _Forester:
    def __init__(self, ground: Ground, settings: TreeSettings, strategy: str, partitions: int) -> None:
        self._ground, self._partitions, self._shared = ground, partitions, strategy == "distribute"
        communicator, targets, binning = ground.communicator, ground.targets, ground.binning
        self._limits, share = np.array([0] + [1 << 32] * (_MOST_DRAWS - 1)), 1.0
        if isinstance(settings, ForestSettings):
            self._limits = communicator.broadcast(_poisson_limits(settings.row_share))
            share = settings.column_share or (
                math.isqrt(binning.width) / binning.width if targets.classes else 1
            )
        self._units = units = _Pairs(ground)
        self._smoothing = settings.smoothing * min(units.usual, 1)
        self.base, many = units.base, targets.outputs > 1
        self._gain_unit = units.weight_unit * (1 if many else 2 if targets.classes else units.unit**2 / 2)
        self._rule = ground.rule(
            *(CLASSES if many else LABELS, 1 + targets.outputs, share, None if many else units.largest),
            least_weight=max(settings.min_leaf or 0, units.usual * _NEGLIGIBLE) / units.weight_unit,
            scale=units.unit,
            rare=RARE * units.usual / units.weight_unit if isinstance(settings, ForestSettings) else 0,
            least_gain=settings.min_gain / self._gain_unit,
        )
        self._salt, self._table = ground.key(0xFFFFFFFF), ground.table
        if not self._shared and (communicator.size > 1 or not ground.table.space.resident):
            self._table = dealt(communicator, ground.table, self._holds, binning, ground.crew)
        self._pairs = units.of(self._table)
        self._grower = Grower(communicator, ground.crew, self._table, self._rule, ground.memory // 4)
        self.batch = 1 if self._shared else _TREES_A_TURN * self._grower.hands

    def grow(self, trees: range) -> list[Ensemble]:
        """A collective."""
        ground, grower, rule = self._ground, self._grower, self._rule
        if self._shared:
            return [
                self._finished(grower.together(rule, ground.key(n), partial(self._sample, n))) for n in trees
            ]

        def grow(tree: int, hand: int) -> list[NDArray[np.generic]]:
            return list(
                self._finished(grower.alone(rule, ground.key(tree), partial(self._sample, tree), hand))
            )

        own = [tree for tree in trees if self._owner(tree) == ground.communicator.rank]
        found = gathered(ground.communicator, dict(zip(own, ground.crew.map(grow, own), strict=True)))
        kinds = Ensemble.empty(ground.binning.width, ground.targets.outputs)
        return [
            Ensemble._make(
                flat.view(kind.dtype).reshape(-1, *kind.shape[1:])
                for flat, kind in zip(found[tree], kinds.arrays, strict=True)
            )
            for tree in trees
        ]

    def _owner(self, tree: int) -> int:
        return (tree % self._partitions if self._partitions > 1 else tree) % self._ground.communicator.size

    def _holds(self, numbers: Places) -> NDArray[np.bool_]:
        communicator, parts = self._ground.communicator, np.empty(len(numbers), np.int64)
        _find_parts(numbers, self._salt, self._partitions, parts)
        return (parts % communicator.size == communicator.rank) | (self._partitions == 1)  # type: ignore[no-any-return]

    def _sample(self, tree: int, page: slice, pairs: Integers, order: Places) -> int:
        part = self._salt, self._partitions, tree % self._partitions
        _draw(
            self._pairs[page], self._table.numbers[page], self._ground.key(tree), self._limits, *part, pairs
        )
        return list_rows(pairs, page.start, order)

    def _finished(self, sapling: Sapling) -> Ensemble:
        tree = finished(sapling, self._rule, self._units.weight_unit, self._gain_unit)
        if classes := self._ground.targets.classes:
            root, weights = sapling.nodes[0, SUMS:], tree.weights[:, None].astype(np.float64)
            if root[0]:
                pull = self._smoothing / (weights + self._smoothing)
                tree.values[:] += pull * (root[1:] / root[0] - tree.values)
            else:  # Of very few rows, a sample may take none.
                tree.values[:] = 1 / len(classes.labels)
        return tree


def grow_forest(ground: Ground, settings: TreeSettings, state: State | None) -> Generator[Round, None, Grown]:
    trees = settings.trees if isinstance(settings, ForestSettings) else 1
    strategy, partitions = _strategy(ground, settings, state)
    start = Ensemble.among(state) if state else Ensemble.empty(ground.binning.width, ground.targets.outputs)
    plantation, forester = Plantation(start, ground.memory), _Forester(ground, settings, strategy, partitions)
    judge = ground.held_out and Tracker(ground, ground.held_out, np.zeros(ground.targets.outputs))
    while (done := plantation.ensemble.trees) < trees:
        for tree in forester.grow(range(done, min(done + forester.batch, trees))):
            plantation.add(tree)
        ensemble = plantation.ensemble
        progress: Json = {"stage": "growing", "trees": ensemble.trees, "leaves": len(ensemble.values)}
        if judge:
            scores_of = partial(averaged, ground.targets, forester.base, ensemble.trees)
            progress |= figures(judge.measure(ensemble, scores_of), "validation_")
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
        if partitions > ground.tally.labelled:
            raise OptionError(f"--partitions {partitions} is more than the {ground.tally.labelled:,} rows")
    threads = int(ground.highest([(ground.crew.size,)])[0])
    share = -(-partitions // communicator.size) / partitions
    needed = ground.tally.rows * share * row_bytes(ground.binning, 1, threads)
    fits = needed <= ground.memory / 2
    if strategy == "auto":
        return "replicate" if fits and settings.trees >= communicator.size * threads else "distribute", 1
    if strategy != "distribute" and not fits:
        raise ResourceError(
            f"--strategy {strategy} needs about {2 * needed / 1e9:.2g} GB on each worker, and one has "
            f"{ground.memory / 1e9:.2g} GB: leave the option out, and all workers will share each tree"
        )
    return strategy, partitions


def _poisson_limits(mean: float) -> Integers:
    """A row is taken once for each of these that its 32 random bits reach."""
    chances = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(_MOST_DRAWS)]
    return np.array(np.cumsum(chances) * 2**32, np.int64)


@inline
def _part_of(number: int, salt: int, partitions: int) -> int:
    return I64(U64(row_draw(number, salt)) * U64(partitions) >> U64(32))  # type: ignore[no-any-return]


@kernel
def _find_parts(numbers: Places, salt: int, partitions: int, parts: Integers) -> None:
    for row in range(len(numbers)):
        parts[row] = _part_of(numbers[row], salt, partitions)


@kernel
def _draw(
    pairs: Integers,
    numbers: Places,
    key: int,
    limits: Integers,
    salt: int,
    partitions: int,
    part: int,
    drawn: Integers,
) -> None:
    for row in range(len(pairs)):
        bits, count = I64(row_draw(numbers[row], key)), 0
        for limit in range(_MOST_DRAWS):
            count += bits >= limits[limit]
        count *= _part_of(numbers[row], salt, partitions) == part
        drawn[row] = pairs[row] + weight_of(pairs[row]) * (count - 1)
