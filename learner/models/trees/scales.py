"""The typical and the extreme sizes of the labels and the weights.

Defaults and fixed-point units follow the typical sizes, which no single row can move. They are the same on any
number of workers, and they scale with the weights and with the label's unit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Block, Rows
from terafit.learner.data.dense import featureless
from terafit.learner.data.labels import LabelStats
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.trees.table import Table
from terafit.learner.runtime.arrays import Floats, Mask
from terafit.learner.runtime.collectives import allgather_json, allgather_sorted, allreduce_scalars
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.thread_pool import ThreadPool

_SAMPLE_ROWS = 1 << 14
_MOST_COUNT = 1 << 20
"""Of a typical row. Any weights are multiples of one that is tiny enough."""
_OUTLYING_WEIGHT, _CLIPPED_WEIGHT = 2.0**8, 2.0**4
"""In typical weights. If any row is heavier than the first, the tally clips all weights to the second."""
_OUTLYING_LABEL, _CLIPPED_LABEL = 2.0**14, 2.0**10
"""Likewise for the distance of labels from their median, in spreads."""


@dataclass(frozen=True)
class Scales:
    """Of the rows that have a weight. Weights include those of the classes."""

    rows: float
    weight: float
    """The typical weight: see `typical_weight`."""
    count_weight: float
    """If all weights are whole multiples of the least, as counts of rows are, it is that; otherwise 0."""
    heaviest: float
    total_weight: float
    """An upper bound."""
    median: float
    spread: float
    """The lower quartile of the labels' distances from their median, zeros aside; 1 for classes."""
    reach: float
    """The largest such distance, and at least the spread."""
    small_label: float
    """The lowest decile of the labels above 0."""
    influence: float
    """The largest product of a row's weight and distance, each in typical sizes and counted as at least 1."""
    label_stats: LabelStats
    """With outlying weights and labels clipped, so that they do not decide the constant that a fit starts from."""

    @classmethod
    def of(
        cls,
        communicator: Communicator,
        pool: ThreadPool,
        table: Table,
        targets: Targets[Any],
        label_stats: LabelStats,
    ) -> "Scales":
        """A collective."""

        def over_pages(visit: Callable[[slice], Any]) -> list[Any]:
            def work(page: slice, thread: int) -> Any:
                found = visit(page)
                table.space.release()
                return found

            return pool.map(work, table.pages)

        rows = allreduce_scalars(
            communicator, sum(over_pages(lambda page: np.count_nonzero(table.weights[page])))
        )[0]

        def sample(page: slice) -> Rows:
            taken = sampled(table.numbers[page], rows)
            return encoded(targets, table.labels[page][taken], table.weights[page][taken])

        parts = over_pages(sample)
        labels = allgather_sorted(communicator, (part.labels[part.weights > 0] for part in parts))
        weights = allgather_sorted(communicator, (part.weights[part.weights > 0] for part in parts))
        weight, lightest = typical_weight(weights), _quantile(weights, 0, 1.0)
        median = 0.0 if targets.classes else _quantile(labels, 0.5, 0.0)
        distances = np.sort(np.abs(labels[labels != median] - median))

        def extremes(page: slice) -> tuple[float, ...]:
            labels, weights, *_ = encoded(targets, table.labels[page], table.weights[page])
            counts, distances = weights / lightest, np.abs(labels - median) * (weights > 0)
            fractional = (np.abs(counts - np.rint(counts)) > 1e-9 * counts).any()
            moment = (weights * distances).max(initial=0)
            return weights.max(initial=0), distances.max(initial=0), moment, float(fractional), weights.sum()

        found = np.array(over_pages(extremes))
        heaviest, reach, moment, fractional, _ = communicator.allreduce(found.max(axis=0), "max").tolist()
        heaviest, reach = heaviest or 1.0, reach or 1.0
        spread = _quantile(distances, 0.25, reach)
        # A power of two hides the order of the sum. The factor keeps round totals away from its steps.
        total_weight = heaviest * power_of_two(
            1.4 * max(allreduce_scalars(communicator, found[:, -1].sum())[0] / heaviest, 1)
        )
        most_weight = _CLIPPED_WEIGHT * weight if heaviest > _OUTLYING_WEIGHT * weight else math.inf
        most_distance = _CLIPPED_LABEL * spread if reach > _OUTLYING_LABEL * spread else math.inf

        def clipped_tally(page: slice) -> LabelStats:
            labels = table.labels[page].clip(median - most_distance, median + most_distance)
            some = featureless(labels, np.minimum(table.weights[page], most_weight))
            return LabelStats.of(Block(some, 0, np.empty(0, np.int64), str), classes=bool(targets.classes))

        if min(most_weight, most_distance) < math.inf:
            own = LabelStats.merged(over_pages(clipped_tally)).to_json()
            label_stats = LabelStats.merged(map(LabelStats.from_json, allgather_json(communicator, own)))
        return cls(
            rows=rows,
            weight=weight,
            count_weight=0.0 if fractional or lightest * _MOST_COUNT < weight else lightest,
            heaviest=heaviest,
            total_weight=total_weight,
            median=median,
            spread=spread,
            reach=reach,
            small_label=_quantile(labels[labels > 0], 0.1, reach),
            influence=max(heaviest, moment / spread) / weight,
            label_stats=label_stats,
        )


def encoded(targets: Targets[Any], labels: Floats, weights: Floats) -> Rows:
    """Rows with the classes' weights. A row without a label has weight 0."""
    rows = targets.encode(featureless(labels, weights))
    return rows._replace(labels=np.where(rows.weights > 0, rows.labels, 0))


def sampled(numbers: NDArray[Any], rows: float) -> Mask:
    """Chooses some thousands of all the rows, by their places in the whole input."""
    return numbers.astype(np.uint32) * np.uint32(0x9E3779B1) <= min(_SAMPLE_ROWS / max(rows, 1), 1) * 2**32


def typical_weight(weights: Floats) -> float:
    """The mean of some sorted weights, with the heaviest tenth clipped."""
    if not len(weights):
        return 1.0
    cap = _quantile(weights, 0.9, 1.0)
    return cap * (math.fsum(np.minimum(weights / cap, 1).tolist()) / len(weights))


def power_of_two(size: float) -> float:
    """The least that is above it."""
    return math.ldexp(1, math.frexp(size)[1])


def _quantile(ordered: Floats, share: float, default: float) -> float:
    return float(ordered[int(share * (len(ordered) - 1))]) if len(ordered) else default
