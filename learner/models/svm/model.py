"""A fitted kernel SVM: support vectors, and a decision function for each pair of classes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from terafit.learner.data.block import Rows, Slots
from terafit.learner.data.labels import Classes
from terafit.learner.dataset.points.kernels import Expansion, Kernel
from terafit.learner.dataset.points.points import Dense, Points, from_file
from terafit.learner.dataset.points.products import serial_blas
from terafit.learner.dataset.points.space import Space
from terafit.learner.errors import DataError
from terafit.learner.models.model_file import Contents
from terafit.learner.models.supervised.model import SupervisedModel
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.runtime.arrays import Floats, Indices, Mask
from terafit.learner.runtime.compiled import kernel

_ARRAYS = {
    "counts": np.int64,
    "rows": np.int64,
    "coefficients": float,
    "intercepts": float,
    "variances": float,
}
_FEW_SUPPORT_VECTORS = 256
_VALUES_AT_ONCE = 1 << 21


def kernel_of(settings: KernelSettings) -> Kernel:
    assert settings.gamma
    return Kernel(settings.kernel, settings.gamma, settings.degree, settings.coef0)


@dataclass(frozen=True, kw_only=True)
class KernelModel(SupervisedModel[KernelSettings]):
    FAMILY = "kernel-svm"

    space: Space
    support: Points
    """Ordered by class."""
    counts: Indices
    """Of each class's support vectors."""
    rows: Indices
    """Their places in the input, from 0."""
    coefficients: Floats
    """For each of them, against each other class in order. A positive score speaks for the later class."""
    intercepts: Floats
    """Of the pairs (0, 1), (0, 2), ... (1, 2), ..."""
    variances: Floats
    """Of the columns, in the space."""

    def contents(self) -> Contents:
        own = {name: getattr(self, name) for name in _ARRAYS}
        return self._contents(self.space.arrays() | self.support.arrays("support_") | own)

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        header, arrays = contents.header, contents.arrays
        shared, space = cls._shared_fields(contents), Space.from_arrays(arrays)
        classes, support = Classes.from_json(header["classes"]), from_file(arrays, space.width, "support_")
        count, own = len(classes.labels) if classes else 0, {name: arrays[name] for name in _ARRAYS}
        settings = KernelSettings(**header["settings"]).for_classes(count)
        shapes = (
            (count,),
            (len(support),),
            (len(support), count - 1),
            (count * (count - 1) // 2,),
            (space.width,),
        )
        for array, shape, kind in zip(own.values(), shapes, _ARRAYS.values(), strict=True):
            if array.shape != shape or array.dtype != kind or not np.isfinite(array).all():
                raise ValueError("its arrays do not fit each other")
        counted = own["counts"].min() >= 0 and own["counts"].sum() == len(support)
        if not (counted and settings.gamma and isinstance(support, Dense) == space.dense):
            raise ValueError("its support vectors do not fit its classes or its columns")
        shared |= own
        return cls(**shared, targets=Targets(settings, classes), space=space, support=support)

    def scores(self, rows: Rows) -> Floats:
        scores = np.empty((len(rows.labels), self.outputs))
        step = _VALUES_AT_ONCE // (self.space.width if self.space.dense else 1) + 1
        with serial_blas():
            for first in range(0, len(scores), step):
                scores[first : first + step] = self.scores_at(
                    self.space.points(_run(rows, first, first + step))
                )
        return scores + rows.offsets[:, None]

    def scores_at(self, points: Points, threads: int = 1) -> Floats:
        """Of many classes, each one's votes, and within ±1/3 its summed decisions, which so break ties."""
        step = _VALUES_AT_ONCE // len(self.counts) ** 2
        scores = np.empty((len(points), self.outputs))
        with np.errstate(over="ignore", invalid="ignore"):
            for first in range(0, len(points), step):
                scores[first : first + step] = self._scores_at(points[first : first + step], threads)
        if not np.isfinite(scores).all():
            raise DataError(
                "a row's values are so far beyond those of training that the polynomial overflows"
            )
        return scores

    def _scores_at(self, points: Points, threads: int) -> Floats:
        sums = [expansion.at(points, threads) for expansion in self._expansions]
        if self.outputs == 1:
            return sums[0] + self.intercepts
        scores = np.empty((len(points), self.outputs))
        _vote(np.stack(sums, axis=1), self.intercepts, np.empty(self.outputs), scores)
        return scores

    def lacks(self, slots: Slots) -> Mask:
        return np.array(self.space.vocabulary.look_up(slots)[0] == 0)

    @cached_property
    def _expansions(self) -> list[Expansion]:
        """One for each class; two classes share one. A small model can afford float64."""
        edges = [0, len(self.support)] if self.outputs == 1 else [0, *np.cumsum(self.counts)]
        function, small = (
            kernel_of(self.settings),
            self.space.dense and len(self.support) <= _FEW_SUPPORT_VECTORS,
        )
        return [
            Expansion(function, self.support[first:last], self.coefficients[first:last], doubles=small)
            for first, last in pairwise(edges)
        ]


@kernel
def _vote(sums: Floats, intercepts: Floats, decisions: Floats, scores: Floats) -> None:
    """`sums[row, c]` is over the support vectors of class c, against each other class."""
    for row in range(len(scores)):
        votes, pair = scores[row], 0
        for c in range(len(votes)):
            votes[c] = decisions[c] = 0
        for initial_model in range(len(votes)):
            for later in range(initial_model + 1, len(votes)):
                decision = (
                    sums[row, initial_model, later - 1] + sums[row, later, initial_model] + intercepts[pair]
                )
                votes[later] += decision > 0
                votes[initial_model] += decision <= 0
                decisions[later] += decision
                decisions[initial_model] -= decision
                pair += 1
            votes[initial_model] += decisions[initial_model] / (3 * (abs(decisions[initial_model]) + 1))


def _run(rows: Rows, first: int, last: int) -> Rows:
    """Some consecutive rows, so that only so many are dense at a time."""
    starts = rows.starts[first : last + 1]
    part, span = slice(first, last), slice(starts[0], starts[-1])
    header = rows.labels[part], rows.weights[part], rows.offsets[part]
    return Rows(*header, starts - starts[0], rows.slots[span], rows.values[span], rows.groups[span])
