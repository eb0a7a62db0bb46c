"""The training context: the binned rows, the targets and the workers that a forest or a booster is fitted with."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from terafit.learner.data.labels import LabelStats
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.trees.binning.bin_mapper import BinMapper
from terafit.learner.models.trees.binning.bundling import BinMatrix
from terafit.learner.models.trees.binning.dataset import BinnedDataset
from terafit.learner.models.trees.ensemble.ensemble import Ensemble
from terafit.learner.models.trees.growing.gradient_pairs import FLOATS
from terafit.learner.models.trees.growing.parallel_learner import ParallelTreeLearner
from terafit.learner.models.trees.growing.params import GrowthParams
from terafit.learner.models.trees.scales import Scales, next_power_of_two
from terafit.learner.models.trees.settings import GrowthSettings
from terafit.learner.runtime.arrays import Floats, Mask
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.thread_pool import ThreadPool
from terafit.learner.task import Json

Bounds = tuple[int, int]
"""The largest weight and the largest gradient that one row's pair may have."""

_MIN_PACKED_ROW_BITS = 9
"""Packed sums must last for 2^9 rows, since each unpacking is a pass over all bins."""
_CONSTANT_SCORE_BITS = 20
"""The initial scores are rounded to this many bits, so that they do not depend on the order of the rows' sum."""
_TYPICAL_GRADIENT_BITS = 24
"""Under `FLOATS`, a typical row's gradient keeps the precision of a float32."""


class GrownEnsemble(NamedTuple):
    """The trees of a fit, the base score that they add to, and further entries for the model's summary."""

    ensemble: Ensemble
    base: Floats
    summary: Json


@dataclass(frozen=True)
class TrainingContext:
    """The binned rows, targets, threads and communicator that one rank uses to grow the trees of one fit."""

    communicator: Communicator
    pool: ThreadPool
    mapper: BinMapper
    categorical: Mask
    """Whether each column is split into sets of bins. Ordinal categories, such as hours, are split at a threshold."""
    train: BinnedDataset
    matrix: BinMatrix
    """The training rows' bins, bundled for building histograms."""
    held_out: BinnedDataset | None
    targets: Targets[GrowthSettings]
    label_stats: LabelStats
    scales: Scales
    memory: int
    """The bytes that every rank has for rows and trees."""

    @property
    def radix(self) -> float:
        """The largest `GrowthParams.radix` for which no sum overflows."""
        return float(1 << (62 - self.label_stats.rows.bit_length()) // 2)

    def constant_scores(self) -> Floats:
        """Returns the best scores of a model without trees, shape (outputs,). All ranks call it."""
        label_stats = self.scales.label_stats
        scores = self.targets.constant_model(label_stats)
        if self.targets.classes or label_stats.scatter:
            step = next_power_of_two(self.targets.unit(label_stats)) / 2**_CONSTANT_SCORE_BITS
            scores = np.round(scores / step) * step
        return self.communicator.broadcast(scores)

    def float_channels(self, influence: float) -> tuple[int, float]:
        """Returns how many histogram channels the `FLOATS` encoding needs, and the largest gradient that they can take.

        `influence` is the largest row's gradient, as a multiple of a typical row's.
        """
        channels, largest = 2, self.radix**2 / 2
        while largest < influence * 2**_TYPICAL_GRADIENT_BITS:
            channels, largest = channels + 1, largest * self.radix
        return channels, largest

    def growth_params(
        self, encoding: int, channels: int, column_share: float, bounds: Bounds | None, **limits: float
    ) -> GrowthParams:
        """Returns the `GrowthParams` for this dataset, with `limits` as its optional fields.

        Only with `bounds` can a histogram sum a row's weight and gradient in one int64.
        """
        starts, columns = self.mapper.starts, self.mapper.n_columns
        max_features, weight_bits, packed_rows = max(int(column_share * columns + 1e-9), 1), 0, 0
        row_bits = (63 - sum(bound.bit_length() for bound in bounds)) // 2 if bounds else 0
        if bounds and row_bits >= _MIN_PACKED_ROW_BITS:
            weight_bits, packed_rows = bounds[0].bit_length() + row_bits, 1 << row_bits
        # A whole histogram pays only if a node tries many of its columns, and has more cells in them than it has bins.
        whole = (packed_rows or encoding == FLOATS) and 4 * max_features >= columns
        min_histogram_rows = 2 * int(starts[-1]) // max_features if whole else 1 << 62
        floats: Json = {name: float(limit) for name, limit in limits.items()}  # An int would recompile.
        shape = starts, self.categorical, encoding, channels, self.targets.settings.depth, max_features
        return GrowthParams(*shape, self.radix, weight_bits, packed_rows, min_histogram_rows, **floats)

    def tree_learner(
        self, rows: BinnedDataset, matrix: BinMatrix, params: GrowthParams
    ) -> ParallelTreeLearner:
        """Returns a learner that may take a quarter of the memory: the rows have half, and the model the rest."""
        return ParallelTreeLearner(self.communicator, self.pool, rows, matrix, params, self.memory // 4)

    def seed(self, tree: int) -> int:
        """Returns the seed of a tree's random draws. Draws for rows use only its low 32 bits."""
        return ((self.targets.settings.seed << 32 | tree) + 1) * 0xD1342543DE82EF95 % 2**64 >> 2
