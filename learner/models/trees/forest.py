"""Single trees and random forests (Breiman, 2001), whose leaves hold mean labels or class shares.

A bootstrap sample takes each row a Poisson number of times, which needs no communication between workers (Oza and
Russell, 2001).
"""

import math
from functools import partial
from typing import Any

import numpy as np

from terafit.learner.errors import OptionError, ResourceError
from terafit.learner.models.trees.binning.bundling import bundle_columns
from terafit.learner.models.trees.binning.dataset import BinnedDataset, redistribute, row_bytes
from terafit.learner.models.trees.context import GrownEnsemble, TrainingContext
from terafit.learner.models.trees.draws import row_draw
from terafit.learner.models.trees.ensemble.ensemble import Ensemble, EnsembleBuilder
from terafit.learner.models.trees.evaluation import ScoreUpdater, progress_metrics
from terafit.learner.models.trees.growing.gradient_pairs import (
    CLASSES,
    FLOATS,
    LABELS,
    MANTISSA,
    encode_weight,
    float_bits,
)
from terafit.learner.models.trees.growing.parallel_learner import allgather_trees
from terafit.learner.models.trees.growing.partial_tree import PartialTree
from terafit.learner.models.trees.model import forest_scores, forest_sum_count
from terafit.learner.models.trees.scales import encode_labels, next_power_of_two
from terafit.learner.models.trees.settings import ForestSettings, TreeSettings
from terafit.learner.runtime.arrays import Floats, Indices, Int64s, UInt32s
from terafit.learner.runtime.compiled import I64, U64, inline, kernel
from terafit.learner.task import Json, Round, Rounds, State

_MAX_DRAWS = 8
"""The most copies of a row in a bootstrap sample. More would have a chance of one in a million."""
_WEIGHT_BITS, _LABEL_BITS = 20, 30
"""The finest precision of the largest weight and label: what the halves of a gradient pair can hold."""
_MIN_WEIGHT_UNITS, _MIN_SPREAD_UNITS = 2**10, 2**12
"""A typical weight, and the labels' spread, must be this many integer units. Otherwise rows keep their own digits."""
_MIN_LEAF_SHARE = 1e-3
"""No leaf has less than this share of a typical row's weight, so rows that hardly count get none of their own."""
_MIN_CATEGORY_ROWS = 10
"""A forest's node keeps together all categories with the weight of fewer typical rows, lest it fit noise."""
_TREES_PER_THREAD = 5
"""A thread's trees in one round. More would wait less for the slowest thread, but report progress more rarely."""


class _LabelEncoding:
    """Turns labels and weights into gradient pairs, in integer units that keep every sum within 63 bits."""

    def __init__(self, context: TrainingContext) -> None:
        self._context, targets, scales = context, context.targets, context.scales
        typical = scales.typical_weight
        free_bits = 62 - (2 * context.label_stats.rows + 4 * _MAX_DRAWS).bit_length()
        max_units = 2 ** min(_WEIGHT_BITS, free_bits // 2)
        are_counts = scales.max_weight < max_units * scales.count_weight
        self.weight_unit = scales.count_weight if are_counts else scales.max_weight / max_units
        max_weight = round(scales.max_weight / self.weight_unit)
        label_bits = 0 if targets.classes else min(_LABEL_BITS, free_bits - max_weight.bit_length())
        self.label_unit = 1.0 if targets.classes else next_power_of_two(scales.max_deviation) / 2**label_bits
        self.encoding, self.channels = CLASSES if targets.outputs > 1 else LABELS, 1 + targets.outputs
        bounds = _MAX_DRAWS * max_weight, _MAX_DRAWS * max_weight << label_bits
        self.bounds = bounds if self.encoding == LABELS else None
        coarse_weights = not are_counts and typical < _MIN_WEIGHT_UNITS * self.weight_unit
        if coarse_weights or (not targets.classes and scales.spread < _MIN_SPREAD_UNITS * self.label_unit):
            self.weight_unit, self.bounds = _MAX_DRAWS * scales.total_weight / 2**62, None
            if not targets.classes:
                influence = _MAX_DRAWS * scales.influence
                self.encoding, (self.channels, largest) = FLOATS, context.float_channels(influence)
                self.label_unit = influence * typical * scales.spread / self.weight_unit / largest

    def encode(self, dataset: BinnedDataset) -> Int64s:
        """Returns each row's gradient pair. Numeric labels are centred on their median."""
        context, pairs = self._context, dataset.arrays.empty(dataset.n_rows, np.int64)

        def write(page: slice) -> None:
            labels, weights = encode_labels(context.targets, dataset, page)
            labels = labels.clip(0) if context.targets.classes else labels - context.scales.median
            labels = labels if self.encoding == FLOATS else labels / self.label_unit
            _write_pairs(labels, weights / self.weight_unit, self.encoding == FLOATS, pairs[page])

        dataset.map_pages(context.pool, write)
        return pairs


class _ForestGrower:
    """Grows a forest's trees: each on all ranks if the strategy is `distribute`, and otherwise on one thread."""

    def __init__(self, context: TrainingContext, settings: TreeSettings, strategy: str, partitions: int):
        self._context, self._partitions, self._distributed = context, partitions, strategy == "distribute"
        communicator, targets, mapper = context.communicator, context.targets, context.mapper
        scales, column_share, min_category_rows = context.scales, 1.0, 0
        self._thresholds = np.array([0] + [1 << 32] * (_MAX_DRAWS - 1))  # A single tree takes each row once.
        if isinstance(settings, ForestSettings):
            self._thresholds = communicator.broadcast(_poisson_thresholds(settings.row_share))
            default_share = round(math.sqrt(mapper.n_columns)) / mapper.n_columns if targets.classes else 1
            column_share, min_category_rows = settings.column_share or default_share, _MIN_CATEGORY_ROWS
        labels, multiclass = _LabelEncoding(context), targets.outputs > 1
        self._smoothing = settings.smoothing * (scales.count_weight or scales.typical_weight)
        self._priors, self._weight_unit = _class_priors(context), labels.weight_unit
        self.base = self._priors if multiclass else np.array([scales.median])
        loss_per_gain = 1 if multiclass else 2 if targets.classes else labels.label_unit**2 / 2
        self._gain_unit = labels.weight_unit * loss_per_gain
        min_leaf = max(settings.min_leaf or 0, scales.typical_weight * _MIN_LEAF_SHARE)
        self._params = context.growth_params(
            *(labels.encoding, labels.channels, column_share, labels.bounds),
            min_child_weight=min_leaf / labels.weight_unit * (1 - 1e-9),
            min_category_weight=min_category_rows * scales.typical_weight / labels.weight_unit * (1 - 1e-9),
            min_gain=settings.min_gain / self._gain_unit,
            leaf_scale=labels.label_unit,
            float_scale=1 / labels.label_unit,
        )
        self._partition_seed, train, matrix = context.seed(0xFFFFFFFF), context.train, context.matrix
        if not self._distributed and (communicator.size > 1 or not train.arrays.resident):
            rank_of = self._rank_of_rows if partitions > 1 else None
            train = redistribute(communicator, train, mapper, context.pool.size, rank_of)
            matrix = bundle_columns(train, mapper.starts, context.pool)
        self._row_ids, self._pairs = train.row_ids, labels.encode(train)
        self._learner = context.tree_learner(train, matrix, self._params)
        self.trees_per_round = 1 if self._distributed else _TREES_PER_THREAD * self._learner.total_threads

    def grow(self, trees: range) -> list[Ensemble]:
        """Returns the trees with these indices. All ranks call it."""
        context, learner, communicator = self._context, self._learner, self._context.communicator

        def grow(tree: int, thread: int | None = None) -> Ensemble:
            write = partial(self._write_sample, tree)
            return self._finish(learner.grow(self._params, context.seed(tree), write, thread))

        if self._distributed:
            return [grow(tree) for tree in trees]
        local = [tree for tree in trees if self._rank_of_tree(tree) == communicator.rank]
        grown = dict(zip(local, context.pool.map(grow, local), strict=True))
        return [tree for _, tree in sorted(allgather_trees(communicator, grown, Ensemble).items())]

    def _rank_of_tree(self, tree: int) -> int:
        return (tree % self._partitions if self._partitions > 1 else tree) % self._context.communicator.size

    def _rank_of_rows(self, row_ids: UInt32s) -> Indices:
        partitions = np.empty(len(row_ids), np.int64)
        _find_partitions(row_ids, self._partition_seed, self._partitions, partitions)
        return partitions % self._context.communicator.size

    def _write_sample(self, tree: int, page: slice, pairs: Int64s) -> None:
        partition = self._partition_seed, self._partitions, tree % self._partitions
        seed = self._context.seed(tree)
        _bootstrap(self._pairs[page], self._row_ids[page], seed, self._thresholds, partition, pairs)

    def _finish(self, grown: PartialTree) -> Ensemble:
        """Returns the finished tree, with each leaf's class shares smoothed towards the priors."""
        tree, smoothing = grown.finish(self._params, self._weight_unit, self._gain_unit), self._smoothing
        if self._context.targets.classes:
            weights = tree.weights.astype(np.float64)  # Of very few rows, a sample may take none.
            prior_share = np.divide(smoothing, weights + smoothing, np.ones(len(weights)), where=weights > 0)
            if self._params.encoding == CLASSES:
                tree.values[:, 0] = prior_share
                tree.shares[:] *= (1 - prior_share).repeat(np.diff(tree.share_ends, prepend=0))
            else:
                tree.values[:, 0] += prior_share * (self._priors[1] - tree.values[:, 0])
        return tree


def grow_forest(
    context: TrainingContext, settings: TreeSettings, state: State | None
) -> Rounds[GrownEnsemble]:
    """Grows a forest or a single tree, from any checkpoint."""
    trees, strategy, partitions, summary = 1, "distribute", 1, {}
    if isinstance(settings, ForestSettings):
        trees, (strategy, partitions) = settings.trees, _choose_strategy(context, settings, state)
        summary = {"strategy": strategy, **({"partitions": partitions} if strategy == "partition" else {})}
    ensemble = Ensemble.from_arrays(state) if state else Ensemble.empty(context.mapper.n_columns)
    builder = EnsembleBuilder(ensemble, context.memory)
    grower = _ForestGrower(context, settings, strategy, partitions)
    zeros = np.zeros(forest_sum_count(context.targets))
    validation = context.held_out and ScoreUpdater(context, context.held_out, zeros)
    while (done := ensemble.n_trees) < trees:
        for tree in grower.grow(range(done, min(done + grower.trees_per_round, trees))):
            builder.append(tree)
        ensemble = builder.ensemble
        progress: Json = {"stage": "growing", "trees": ensemble.n_trees, "leaves": len(ensemble.values)}
        if validation:
            scores_of = partial(forest_scores, context.targets, grower.base, ensemble.n_trees)
            progress |= progress_metrics(validation.evaluate(ensemble, scores_of), "validation_")
        yield Round(progress, ensemble._asdict() | {"partitions": np.array(partitions)})
    return GrownEnsemble(ensemble.truncate(trees), grower.base, summary)


def _choose_strategy(
    context: TrainingContext, settings: ForestSettings, state: State | None
) -> tuple[str, int]:
    """Returns `--strategy` with `auto` resolved, and the count of partitions of the rows. All ranks call it."""
    communicator, strategy, partitions = context.communicator, settings.strategy, 1
    if strategy == "partition":
        partitions = int(state["partitions"]) if state else settings.partitions or communicator.size
        partitions = min(partitions, settings.trees)
        if partitions > (rows := context.label_stats.labelled):
            raise OptionError(f"--partitions {partitions} is more than the {rows:,} rows")
    threads = int(communicator.allreduce(np.array([context.pool.size]), "max")[0])
    share = -(-partitions // communicator.size) / partitions
    needed = context.label_stats.rows * share * row_bytes(context.mapper, 1, threads)
    fits = needed <= context.memory / 2
    if strategy == "auto":
        return "replicate" if fits and settings.trees >= communicator.size * threads else "distribute", 1
    if strategy != "distribute" and not fits:
        raise ResourceError(
            f"--strategy {strategy} needs about {2 * needed / 1e9:.2g} GB on each worker, and one has "
            f"{context.memory / 1e9:.2g} GB: leave the option out, and all workers will share each tree"
        )
    return strategy, partitions


def _class_priors(context: TrainingContext) -> Floats:
    """Returns each class's share of the weight, rounded to float32 so that the order of the sum does not show."""
    targets = context.targets
    if not targets.classes:
        return np.empty(0)
    totals = targets.classes.totals(context.scales.label_stats) * (targets.class_weights or 1)
    return context.communicator.broadcast(np.array((totals / totals.sum()).astype(np.float32), np.float64))


def _poisson_thresholds(mean: float) -> Int64s:
    """Returns the Poisson CDF times 2^32. A row's bootstrap count is how many of these its 32-bit draw reaches."""
    probabilities = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(_MAX_DRAWS)]
    return np.array(np.cumsum(probabilities) * 2**32, np.int64)


@inline
def _partition_of(row_id: int, seed: int, partitions: int) -> Any:
    return I64(U64(row_draw(row_id, seed)) * U64(partitions) >> U64(32))


@kernel
def _find_partitions(row_ids: UInt32s, seed: int, partitions: int, out: Int64s) -> None:
    for row in range(len(row_ids)):
        out[row] = _partition_of(row_ids[row], seed, partitions)


@kernel
def _write_pairs(labels: Floats, weights: Floats, floats: bool, pairs: Int64s) -> None:
    for row in range(len(pairs)):
        high = float_bits(labels[row]) if floats else I64(np.rint(labels[row]))
        pairs[row] = high << 32 | encode_weight(weights[row]) if weights[row] > 0 else 0


@kernel
def _bootstrap(
    pairs: Int64s, row_ids: UInt32s, seed: int, thresholds: Int64s, partition: tuple[int, ...], out: Int64s
) -> None:
    """Multiplies each row's weight by a Poisson draw, or by 0 outside `partition`, which is (seed, count, index)."""
    for row in range(len(pairs)):
        bits, count = I64(row_draw(row_ids[row], seed)), 0
        for i in range(_MAX_DRAWS):
            count += bits >= thresholds[i]
        count *= _partition_of(row_ids[row], partition[0], partition[1]) == partition[2]
        out[row] = pairs[row] + (pairs[row] & MANTISSA) * (count - 1)
