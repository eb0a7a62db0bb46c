"""Fitted clusterings. A row's two scores are its cluster, and its distance from that cluster's centre."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Block, Rows, Slots
from terafit.learner.data.source import Source
from terafit.learner.dataset.points.points import Arrays, Points
from terafit.learner.dataset.points.products import serial_blas
from terafit.learner.dataset.points.space import Space
from terafit.learner.errors import DataError, OptionError
from terafit.learner.metrics.accumulator import Evaluator
from terafit.learner.models.cluster.centres import Centres
from terafit.learner.models.cluster.judge import ClusterJudge
from terafit.learner.models.cluster.nearest import Labels
from terafit.learner.models.cluster.settings import ClusterSettings, KMeansSettings, SpectralSettings
from terafit.learner.models.model import Columns, Model
from terafit.learner.models.model_file import Contents
from terafit.learner.runtime.arrays import Floats, Indices, Mask
from terafit.learner.runtime.parallel import parallel_for

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory
    from terafit.learner.models.cluster.embedding import Embedding


@dataclass(frozen=True, kw_only=True)
class ClusterModel(Model):
    chosen: ClusterSettings
    space: Space
    centres: Floats
    """Shape (k, columns), in the space. Of spectral clusters, their means."""
    deviation: Floats
    """Of each column, in the space."""
    sizes: Floats
    """Shape (k, 2): each cluster's training rows, and their weight."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """Of the leading features that are hashed, by slot."""
    assigned: Labels | None = None
    """The cluster of each training row, where those lay in memory. It is not saved."""

    @property
    def settings(self) -> ClusterSettings:
        return self.chosen

    @property
    def outputs(self) -> int:
        return 2

    @property
    def loss_name(self) -> str:
        return "mean_squared_distance"

    @property
    def aim(self) -> str:
        return f"as {self.FAMILY} with {self.chosen.distance} distance and --scale {self.chosen.scale}"

    def scores(self, rows: Rows) -> Floats:
        return self._scores_of(self.space.points(rows))

    def score_memory(
        self, rows: "InMemory", source: Source, threads: int, visit: Callable[[Block, int], None]
    ) -> Floats:
        """A dense matrix with just the model's columns is read where it lies."""
        matrix, space = rows.dense_matrix(), self.space
        with serial_blas():
            if (
                matrix is not None
                and space.dense
                and matrix.shape[1] == space.width == space.slots[-1] + 1
                and not source.features.needs_groups
            ):
                found, step = np.empty((len(matrix), self.outputs)), max((1 << 20) // space.width, 1)

                def score(first: int, _: int) -> None:
                    found[first : first + step] = self._scores_of(
                        space.of_matrix(matrix[first : first + step])
                    )

                try:
                    parallel_for(list(range(0, len(matrix), step)), threads, score)
                except DataError:
                    return super().score_memory(rows, source, threads, visit)  # It names the faulty row.
                return found
            return super().score_memory(rows, source, threads, visit)

    def lacks(self, slots: Slots) -> Mask:
        return np.asarray(self.space.vocabulary.look_up(slots)[0] == 0)

    def predictions(self, scores: Floats) -> Indices:
        return scores[:, 0].astype(np.int64)

    def columns(self, scores: Floats, kind: str) -> Columns:
        if kind == "probabilities":
            self.probabilities(scores)
        if kind == "scores":
            return {"cluster": self.predictions(scores), "distance": scores[:, 1]}
        return {"prediction": self.predictions(scores)}

    def evaluator(self, negative_rate: float = 1.0) -> Evaluator:
        if negative_rate != 1:
            raise OptionError("--negative-rate does not apply to clusters")
        return ClusterJudge(self)

    def leading(self, top: int) -> list[Indices]:
        """The columns that set each cluster apart the most.

        Those of sparse rows or of text count by how far the cluster's mean exceeds the mean of all; others by
        their difference from it either way, as the distance sees it.
        """
        space, found = self.space, []
        by_excess = space.unit or not space.dense
        for centre in self.centres:
            merits = centre - self.mean if by_excess else np.abs(centre - self.mean) * (self.deviation > 0)
            best = np.argpartition(-merits, top)[:top] if top < len(merits) else np.arange(len(merits))
            found.append(best[np.lexsort((best, -merits[best]))][: np.count_nonzero(merits[best] > 0)])
        return found

    @cached_property
    def mean(self) -> Floats:
        mean: Floats = self.sizes[:, 1] @ self.centres / self.sizes[:, 1].sum()
        return mean

    def contents(self) -> Contents:
        return self._contents(self._arrays(), names=self.names)

    def _arrays(self) -> Arrays:
        return self.space.arrays() | {
            "centres": self.centres,
            "deviation": self.deviation,
            "sizes": self.sizes,
        }

    @classmethod
    def _fields(cls, contents: Contents, settings: ClusterSettings) -> dict[str, Any]:
        shared, space, k = cls._shared_fields(contents), Space.from_arrays(contents.arrays), settings.k
        shapes = {"centres": (k, space.width), "deviation": (space.width,), "sizes": (k, 2)}
        arrays = {name: _checked(contents.arrays[name], shape) for name, shape in shapes.items()}
        return shared | arrays | {"chosen": settings, "space": space, "names": dict(contents.header["names"])}

    def _scores_of(self, points: Points) -> Floats:
        labels = self._prepared.nearest(points)
        return np.column_stack([labels, np.sqrt(self._prepared.distances(points, labels))])

    @cached_property
    def _prepared(self) -> Centres:
        return Centres.of(self.centres, dense=self.space.dense, unit=self.space.unit)


@dataclass(frozen=True, kw_only=True)
class KMeansModel(ClusterModel):
    FAMILY = "kmeans"

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        return cls(**cls._fields(contents, KMeansSettings(**contents.header["settings"])))


@dataclass(frozen=True, kw_only=True)
class CentreDistances(KMeansModel):
    """The same model, whose scores are the distances from all centres."""

    @property
    def outputs(self) -> int:
        return len(self.centres)

    def _scores_of(self, points: Points) -> Floats:
        return np.sqrt(self._prepared.all_distances(points))


@dataclass(frozen=True, kw_only=True)
class SpectralModel(ClusterModel):
    FAMILY = "spectral"

    embedding: "Embedding"
    embedded_centres: Floats
    eigenvalues: Floats

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        from terafit.learner.models.cluster.embedding import Embedding

        arrays, settings = contents.arrays, SpectralSettings(**contents.header["settings"])
        fields = cls._fields(contents, settings)
        embedding = Embedding.from_arrays(arrays, fields["space"])
        return cls(
            **fields,
            embedding=embedding,
            embedded_centres=_checked(arrays["embedded_centres"], (settings.k, embedding.vectors.shape[1])),
            eigenvalues=_checked(arrays["eigenvalues"], (settings.k,)),
        )

    def _arrays(self) -> Arrays:
        own = {"embedded_centres": self.embedded_centres, "eigenvalues": self.eigenvalues}
        return super()._arrays() | self.embedding.arrays() | own

    def _scores_of(self, points: Points) -> Floats:
        return super()._scores_of(self.embedding.of(points))

    @cached_property
    def _prepared(self) -> Centres:
        return Centres.of(self.embedded_centres, dense=True)


def _checked(array: NDArray[Any], shape: tuple[int | None, ...]) -> Floats:
    if array.shape != shape or array.dtype != np.float64 or not array.size or not np.isfinite(array).all():
        raise ValueError("its arrays do not fit each other")
    return array
