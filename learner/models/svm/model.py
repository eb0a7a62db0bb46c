"""A fitted kernel SVM: support vectors, and a decision function for each pair of classes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.data.labels import Classes
from terafit.learner.dataset.points.blas import serial_blas
from terafit.learner.dataset.points.feature_space import FeatureSpace, require_array
from terafit.learner.dataset.points.kernel_functions import Kernel, KernelExpansion
from terafit.learner.dataset.points.matrix import Dense, Points, load_points
from terafit.learner.dataset.points.products import slices
from terafit.learner.dataset.sparse import Csr
from terafit.learner.errors import DataError
from terafit.learner.models.archive import ModelArchive
from terafit.learner.models.supervised.model import SupervisedModel
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.runtime.arrays import Floats, Indices, Mask, Slots
from terafit.learner.runtime.compiled import kernel

_ARRAYS = "counts", "rows", "coefficients", "intercepts", "variances"
_MAX_FLOAT64_VECTORS = 256
"""A dense model with at most this many support vectors can afford to predict in float64."""
_BATCH_VALUES = 1 << 21
"""The most values of dense points, or of pairs' decisions, that prediction holds at a time."""


def kernel_of(settings: KernelSettings) -> Kernel:
    assert settings.gamma
    return Kernel(settings.kernel, settings.gamma, settings.degree, settings.coef0)


@dataclass(frozen=True, kw_only=True)
class KernelModel(SupervisedModel[KernelSettings]):
    """The support vectors and their coefficients, laid out as in LIBSVM."""

    FAMILY = "kernel-svm"

    space: FeatureSpace
    support: Points
    """The support vectors, ordered by class."""
    counts: Indices
    """The number of support vectors in each class."""
    rows: Indices
    """The row id of each support vector."""
    coefficients: Floats
    """Shape (support vectors, classes - 1), against each other class. A positive decision favours the later class."""
    intercepts: Floats
    """The intercepts of the pairs of classes (0, 1), (0, 2), ... (1, 2), ..."""
    variances: Floats
    """Each column's variance, in the feature space."""

    def to_archive(self) -> ModelArchive:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return self._archive(self.space.arrays() | self.support.arrays("support_") | arrays)

    @classmethod
    def from_archive(cls, archive: ModelArchive) -> Self:
        header, arrays = archive.header, archive.arrays
        shared, space = cls._shared_fields(archive), FeatureSpace.from_arrays(arrays)
        classes, support = Classes.from_json(header["classes"]), load_points(arrays, space.width, "support_")
        count, vectors = len(classes.labels) if classes else 0, len(support)
        settings = KernelSettings(**header["settings"]).for_classes(count)
        shapes = (count,), (vectors,), (vectors, count - 1), (count * (count - 1) // 2,), (space.width,)
        for name, shape in zip(_ARRAYS, shapes, strict=True):
            dtype = np.int64 if name in ("counts", "rows") else np.float64
            shared[name] = require_array(arrays[name], shape, dtype)
        counted = arrays["counts"].min() >= 0 and arrays["counts"].sum() == vectors
        if not (counted and settings.gamma and isinstance(support, Dense) == space.dense):
            raise ValueError("its support vectors do not fit its classes or its columns")
        return cls(**shared, targets=Targets(settings, classes), space=space, support=support)

    def scores(self, rows: Rows) -> Floats:
        scores, space = np.empty((len(rows.labels), self.outputs)), self.space
        with serial_blas():
            for part in slices(len(scores), _BATCH_VALUES // (space.width if space.dense else 1) + 1):
                scores[part] = self.score_points(space.transform(Csr.of(rows).take(part)))
        return scores + rows.offsets[:, None]

    def score_points(self, points: Points, threads: int = 1) -> Floats:
        """Returns the decision values for two classes, or else each class's votes plus a tie-breaker within ±1/3."""
        scores = np.empty((len(points), self.outputs))
        with np.errstate(over="ignore", invalid="ignore"):
            for part in slices(len(points), _BATCH_VALUES // len(self.counts) ** 2):
                scores[part] = self._score_batch(points[part], threads)
        if not np.isfinite(scores).all():
            raise DataError(
                "a row's values are so far beyond those of training that the polynomial overflows"
            )
        return scores

    def _score_batch(self, points: Points, threads: int) -> Floats:
        sums = [expansion.at(points, threads) for expansion in self._expansions]
        if self.outputs == 1:
            return sums[0] + self.intercepts
        scores = np.empty((len(points), self.outputs))
        _vote(np.stack(sums, axis=1), self.intercepts, np.empty(self.outputs), scores)
        return scores

    def is_unknown(self, slots: Slots) -> Mask:
        return self.space.is_unknown(slots)

    @cached_property
    def _expansions(self) -> list[KernelExpansion]:
        """The kernel expansion over each class's support vectors. Two classes share one."""
        edges = [0, len(self.support)] if self.outputs == 1 else [0, *np.cumsum(self.counts)]
        function = kernel_of(self.settings)
        small = self.space.dense and len(self.support) <= _MAX_FLOAT64_VECTORS
        return [
            KernelExpansion(function, self.support[first:last], self.coefficients[first:last], float64=small)
            for first, last in pairwise(edges)
        ]


@kernel
def _vote(sums: Floats, intercepts: Floats, decisions: Floats, scores: Floats) -> None:
    """Writes each class's score. `sums[row, c]` is over the support vectors of class c, against each other class."""
    for row in range(len(scores)):
        votes, pair = scores[row], 0
        for c in range(len(votes)):
            votes[c] = decisions[c] = 0
        for earlier in range(len(votes)):
            for later in range(earlier + 1, len(votes)):
                decision = sums[row, earlier, later - 1] + sums[row, later, earlier] + intercepts[pair]
                votes[later] += decision > 0
                votes[earlier] += decision <= 0
                decisions[later] += decision
                decisions[earlier] -= decision
                pair += 1
            votes[earlier] += decisions[earlier] / (3 * (abs(decisions[earlier]) + 1))
