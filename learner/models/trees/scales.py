"""Robust estimates of the size of the labels and the weights, beside their extremes.

Defaults and fixed-point units follow the typical sizes, which no single row can move. They are the same on any
number of workers, and they scale with the weights and with the label's unit.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.data.dense import featureless
from terafit.learner.data.labels import LabelStats
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.trees.binning.dataset import BinnedDataset
from terafit.learner.runtime.arrays import Array, Floats, Indices, Mask
from terafit.learner.runtime.communicator import (
    Communicator,
    allgather_json,
    allgather_sorted,
    allreduce_scalars,
)
from terafit.learner.runtime.thread_pool import ThreadPool

_Targets = Targets[Any]

_SAMPLE_ROWS = 1 << 14
"""The rows that the quantiles come from. Every rank receives and sorts them all."""
_MAX_COUNT = 1 << 20
"""The most rows that a typical weight may stand for, since any weights are multiples of a tiny enough one."""
_OUTLYING_WEIGHT, _CLIPPED_WEIGHT = 2.0**8, 2.0**4
"""If a row has more typical weights than the first, the label statistics clip all weights to the second."""
_OUTLYING_LABEL, _CLIPPED_LABEL = 2.0**14, 2.0**10
"""If a label is more spreads from the median than the first, the label statistics clip all labels to the second."""


@dataclass(frozen=True)
class Scales:
    """The sizes of the labels and weights of those training rows that have a weight. Class weights are included."""

    rows: float
    typical_weight: float
    count_weight: float
    """The smallest weight if all others are whole multiples of it, as counts of rows are; otherwise 0."""
    max_weight: float
    total_weight: float
    """An upper bound on the sum of the weights."""
    median: float
    spread: float
    """The lower quartile of the labels' non-zero distances from their median; 1 for two classes."""
    max_deviation: float
    """The largest distance of a label from the median."""
    small_label: float
    """The lowest decile of the labels above 0."""
    influence: float
    """The largest product of a row's weight and distance, each in typical sizes and the distance at least 1."""
    label_stats: LabelStats
    """Outlying weights and labels are clipped in these, so that they do not decide a fit's initial score."""


def measure_scales(
    communicator: Communicator, pool: ThreadPool, train: BinnedDataset, targets: _Targets, stats: LabelStats
) -> Scales:
    """Returns the scales of all ranks' rows. All ranks call it."""
    local_rows = sum(train.map_pages(pool, lambda page: int(np.count_nonzero(train.weights[page]))))
    rows = allreduce_scalars(communicator, local_rows)[0]

    def sample(page: slice) -> tuple[Floats, Floats]:
        taken = page.start + np.flatnonzero(in_sample(train.row_ids[page], rows))
        labels, weights = encode_labels(targets, train, taken)
        return labels[weights > 0], weights[weights > 0]

    samples = zip(*train.map_pages(pool, sample), strict=True)
    labels, weights = (allgather_sorted(communicator, parts) for parts in samples)
    weight, min_weight = typical_weight(weights), _quantile(weights, 0, 1.0)
    median = 0.0 if targets.classes else _quantile(labels, 0.5, 0.0)

    def extremes(page: slice) -> tuple[float, ...]:
        labels, weights = encode_labels(targets, train, page)
        counts, distances = weights / min_weight, np.abs(labels - median) * (weights > 0)
        fractional = (np.abs(counts - np.rint(counts)) > 1e-9 * counts).any()
        moment = (weights * distances).max(initial=0)
        return weights.max(initial=0), distances.max(initial=0), moment, float(fractional), weights.sum()

    by_page = np.array(train.map_pages(pool, extremes))
    max_weight, deviation, moment, fractional, _ = communicator.allreduce(by_page.max(axis=0), "max").tolist()
    max_weight, deviation = max_weight or 1.0, deviation or 1.0
    spread = _quantile(np.sort(np.abs(labels[labels != median] - median)), 0.25, deviation)
    total_weight = allreduce_scalars(communicator, by_page[:, -1].sum())[0]
    weight_limit = _CLIPPED_WEIGHT * weight if max_weight > _OUTLYING_WEIGHT * weight else math.inf
    label_limit = _CLIPPED_LABEL * spread if deviation > _OUTLYING_LABEL * spread else math.inf

    def clipped_stats(page: slice) -> LabelStats:
        labels = train.labels[page].clip(median - label_limit, median + label_limit)
        clipped = featureless(labels, np.minimum(train.weights[page], weight_limit))
        return LabelStats.of(Block(clipped, 0, np.empty(0, np.int64), str), classes=bool(targets.classes))

    if min(weight_limit, label_limit) < math.inf:
        local = LabelStats.merged(train.map_pages(pool, clipped_stats)).to_json()
        stats = LabelStats.merged(map(LabelStats.from_json, allgather_json(communicator, local)))
    return Scales(
        rows=rows,
        typical_weight=weight,
        count_weight=0.0 if fractional or min_weight * _MAX_COUNT < weight else min_weight,
        max_weight=max_weight,
        # A power of two hides the order of the sum. The factor keeps round totals away from its steps.
        total_weight=max_weight * next_power_of_two(1.4 * max(total_weight / max_weight, 1)),
        median=median,
        spread=spread,
        max_deviation=deviation,
        small_label=_quantile(labels[labels > 0], 0.1, deviation),
        influence=max(max_weight, moment / spread) / weight,
        label_stats=stats,
    )


def encode_labels(targets: _Targets, dataset: BinnedDataset, rows: slice | Indices) -> tuple[Floats, Floats]:
    """Returns some rows' labels as the loss takes them, and their weights. A row without a label has 0 for both."""
    labels, weights, *_ = targets.encode(dataset.label_rows(rows))
    return np.where(weights > 0, labels, 0), weights


def in_sample(row_ids: Array, total_rows: float) -> Mask:
    """Marks about `_SAMPLE_ROWS` of all rows, spread evenly by Fibonacci hashing of their ids."""
    share = min(_SAMPLE_ROWS / max(total_rows, 1), 1)
    return row_ids.astype(np.uint32) * np.uint32(0x9E3779B1) <= share * 2**32


def typical_weight(weights: Floats) -> float:
    """Returns the mean of some sorted weights, with the heaviest tenth clipped."""
    if not len(weights):
        return 1.0
    cap = _quantile(weights, 0.9, 1.0)
    return cap * (math.fsum(np.minimum(weights / cap, 1).tolist()) / len(weights))


def next_power_of_two(size: float) -> float:
    return math.ldexp(1, math.frexp(size)[1])


def _quantile(ordered: Floats, share: float, default: float) -> float:
    return float(ordered[int(share * (len(ordered) - 1))]) if len(ordered) else default
