"""What one fit grows on: the binned rows, those that judge it, and the workers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.data.dense import featureless
from terafit.learner.data.labels import LabelStats
from terafit.learner.metrics.accumulator import PartialSums
from terafit.learner.models.supervised.metrics import BINS, LossMetrics
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.trees.binning import Binning
from terafit.learner.models.trees.ensemble import Ensemble
from terafit.learner.models.trees.layout import FLOATS, MANTISSA, Rule
from terafit.learner.models.trees.scales import Scales, encoded, power_of_two
from terafit.learner.models.trees.settings import GrowthSettings
from terafit.learner.models.trees.table import Table
from terafit.learner.runtime.arrays import Floats, Int64s, Mask, UInt32s
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U64
from terafit.learner.runtime.thread_pool import ThreadPool
from terafit.learner.task import Json

_UNLIMITED: Json = {
    "longest": math.inf,
    "enough_amount": math.inf,
    "scale": 1.0,
    "multiplier": 1.0,
} | dict.fromkeys(["least_weight", "least_gain", "l1", "l2", "rare"], 0.0)
_NEVER = 1 << 62
_LEAST_RUN_BITS = 9
_START_BITS = 20
_TYPICAL_BITS = 24


@dataclass(frozen=True)
class Ground:
    communicator: Communicator
    pool: ThreadPool
    binning: Binning
    unordered: Mask
    """Whether each column is split into sets of bins, and not at a threshold."""
    table: Table
    held_out: Table | None
    targets: Targets[GrowthSettings]
    label_stats: LabelStats
    scales: Scales
    memory: int
    """The least that any rank has for rows and trees."""

    def encoded(self, table: Table, page: slice) -> Rows:
        """With the classes' weights. A row without a label has weight 0."""
        return encoded(self.targets, table.labels[page], table.weights[page])

    def highest(self, found: list[tuple[float, ...]]) -> list[float]:
        """Of each of some figures, over all pages of all ranks."""
        return self.communicator.allreduce(np.array(found, np.float64).max(axis=0), "max").tolist()  # type: ignore[no-any-return]

    def start(self) -> Floats:
        """The best constant scores, to so few binary digits that the order of the rows' sum does not show."""
        label_stats = self.scales.label_stats
        scores = self.targets.constant_model(label_stats)
        if self.targets.classes or label_stats.scatter:
            step = power_of_two(self.targets.unit(label_stats)) / 2**_START_BITS
            scores = np.round(scores / step) * step
        return self.communicator.broadcast(scores)

    @property
    def radix(self) -> float:
        """As `Rule.radix`: the largest for which no sum overflows."""
        return float(1 << (62 - self.label_stats.rows.bit_length()) // 2)

    def float_lanes(self, influence: float) -> tuple[int, float]:
        """The lanes for pairs of `FLOATS` whose amounts reach this many typical ones, and the most that one may be."""
        lanes, most = 2, self.radix**2 / 2
        while most < influence * 2**_TYPICAL_BITS:
            lanes, most = lanes + 1, most * self.radix
        return lanes, most

    def rule(
        self, kind: int, lanes: int, share: float, largest: tuple[int, int] | None, **limits: float
    ) -> Rule:
        """`share` is of the columns, and `largest` bounds a row's weight and amount, if they make a pair of sums."""
        binning, tried = self.binning, max(int(share * self.binning.width + 1e-9), 1)
        shift = run = 0
        if largest:
            weight_bits, amount_bits = (bound.bit_length() for bound in largest)
            if (run_bits := (63 - weight_bits - amount_bits) // 2) >= _LEAST_RUN_BITS:
                shift, run = weight_bits + run_bits, 1 << run_bits
        whole_from = (
            2 * int(binning.starts[-1]) // tried
            if (run or kind == FLOATS) and 4 * tried >= binning.width
            else _NEVER
        )
        numbers: Json = _UNLIMITED | {name: float(limits[name]) for name in limits}
        depth = self.targets.settings.depth
        return Rule(
            *(binning.starts, self.unordered, kind, lanes, depth, tried),
            **numbers,
            radix=self.radix,
            shift=shift,
            run=run,
            whole_from=whole_from,
        )

    def key(self, tree: int) -> int:
        """Of a tree's draws. Its lowest 32 bits salt those of rows."""
        return ((self.targets.settings.seed << 32 | tree) + 1) * 0xD1342543DE82EF95 % 2**64 >> 2


class Tracker:
    """The sums of a growing ensemble's leaves, for each of some rows."""

    def __init__(self, ground: Ground, table: Table, start: Floats) -> None:
        self._ground, self._table = ground, table
        self.sums = table.space.array((len(start), table.rows), np.float64)
        self._trees: dict[tuple[int, int], int] = {}
        for page in table.pages:
            self.sums[:, page], self._trees[page.start, page.stop] = start[:, None], 0
            table.space.release()

    def skip(self, trees: int) -> None:
        """Someone else adds the trees up to this one."""
        self._trees = dict.fromkeys(self._trees, trees)

    def catch_up(self, page: slice, ensemble: Ensemble) -> None:
        first, self._trees[page.start, page.stop] = self._trees[page.start, page.stop], ensemble.trees
        ensemble.add_to(self.sums, self._table.binned.columns, page, first)

    def measure(
        self, ensemble: Ensemble, scores_of: Callable[[Floats], Floats], *, final: bool = False
    ) -> LossMetrics:
        """A collective. The `final` one is finer, and leaves the classes' weights out."""
        table, ground = self._table, self._ground
        targets = ground.targets.without_class_weights() if final else ground.targets
        meter = LossMetrics(targets, BINS if final else 1)

        def measure(page: slice, thread: int) -> PartialSums:
            rows = targets.encode(featureless(table.labels[page], table.weights[page]))
            self.catch_up(page, ensemble)
            addend = meter.measure(
                rows, scores_of(np.ascontiguousarray(self.sums[:, page].T)), rows.weights > 0
            )
            table.space.release()
            return addend

        for first in range(0, len(table.pages), ground.pool.size):
            for addend in ground.pool.map(measure, table.pages[first : first + ground.pool.size]):
                meter.add(*addend)
        return meter.allreduce(ground.communicator)


def figures(meter: LossMetrics, prefix: str) -> Json:
    return {prefix + name: value for name, value in meter.metrics().items() if name not in ("rows", "auc")}


@kernel
def list_rows(pairs: Int64s, first: int, order: UInt32s) -> int:
    """Of those that have a weight."""
    count = 0
    for row in range(len(pairs)):
        order[U64(count)] = first + row
        count += pairs[row] & MANTISSA != 0
    return count
