"""Fitted clusterings. A row's two scores are its cluster, and its distance from that cluster's centre."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from terafit.learner.data.block import Block, Rows
from terafit.learner.data.source import Source
from terafit.learner.dataset.points.blas import serial_blas
from terafit.learner.dataset.points.feature_space import FeatureSpace, require_array
from terafit.learner.dataset.points.matrix import Arrays, Points
from terafit.learner.dataset.points.products import slices
from terafit.learner.dataset.sparse import Csr
from terafit.learner.errors import DataError, OptionError
from terafit.learner.metrics.accumulator import Evaluator
from terafit.learner.models.archive import ModelArchive
from terafit.learner.models.cluster.kmeans.centres import Centres
from terafit.learner.models.cluster.metrics import ClusterEvaluator
from terafit.learner.models.cluster.settings import ClusterSettings, KMeansSettings, SpectralSettings
from terafit.learner.models.model import Columns, Model
from terafit.learner.runtime.arrays import Floats, Indices, Int32s, Mask, Slots
from terafit.learner.runtime.parallel import parallel_for

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory
    from terafit.learner.models.cluster.spectral.embedding import Embedding


@dataclass(frozen=True, kw_only=True)
class ClusterModel(Model):
    """The centres of a clustering, with the feature space in which they lie."""

    fit_settings: ClusterSettings
    space: FeatureSpace
    centres: Floats
    """Shape (k, columns), in the feature space. For spectral clusters, these are their means."""
    deviation: Floats
    """Each column's standard deviation, in the feature space."""
    sizes: Floats
    """Shape (k, 2): each cluster's training rows, and their weight."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """The names of the leading features that are hashed, by slot."""
    assigned: Int32s | None = None
    """The cluster of each training row, if those were in memory. It is not saved."""

    @property
    def settings(self) -> ClusterSettings:
        return self.fit_settings

    @property
    def outputs(self) -> int:
        return 2

    @property
    def loss_metric(self) -> str:
        return "mean_squared_distance"

    @property
    def objective_phrase(self) -> str:
        return f"as {self.FAMILY} with {self.fit_settings.distance} distance and --scale {self.fit_settings.scale}"

    def scores(self, rows: Rows) -> Floats:
        return self._scores_of(self.space.transform(Csr.of(rows)))

    def score_memory(
        self, rows: "InMemory", source: Source, threads: int, visit: Callable[[Block, int], None]
    ) -> Floats:
        """Reads a dense matrix in place, if it has exactly the model's columns."""
        matrix, space = rows.dense_matrix(), self.space
        with serial_blas():
            if matrix is not None and space.matches(matrix) and not source.features.needs_groups:
                scores = np.empty((len(matrix), self.outputs))

                def score(part: slice, _: int) -> None:
                    scores[part] = self._scores_of(space.transform_matrix(matrix[part]))

                with suppress(DataError):  # The usual way then names the faulty row.
                    parallel_for(slices(len(matrix), (1 << 20) // space.width), threads, score)
                    return scores
            return super().score_memory(rows, source, threads, visit)

    def is_unknown(self, slots: Slots) -> Mask:
        return self.space.is_unknown(slots)

    def predictions(self, scores: Floats) -> Indices:
        return scores[:, 0].astype(np.int64)

    def columns(self, scores: Floats, kind: str) -> Columns:
        if kind == "probabilities":
            self.probabilities(scores)  # This raises the error.
        if kind == "scores":
            return {"cluster": self.predictions(scores), "distance": scores[:, 1]}
        return {"prediction": self.predictions(scores)}

    def evaluator(self, negative_rate: float = 1.0) -> Evaluator:
        if negative_rate != 1:
            raise OptionError("--negative-rate does not apply to clusters")
        return ClusterEvaluator(self)

    def leading_columns(self, top: int) -> list[Indices]:
        """Returns, for each cluster, the `top` columns that most set it apart.

        For sparse rows or text, that is by how far the cluster's mean exceeds the overall mean. For other rows, it is
        by their absolute difference.
        """
        space, found = self.space, []
        by_excess = space.unit_norm or not space.dense
        for centre in self.centres:
            scores = centre - self.mean if by_excess else np.abs(centre - self.mean) * (self.deviation > 0)
            best = np.argpartition(-scores, top)[:top] if top < len(scores) else np.arange(len(scores))
            found.append(best[np.lexsort((best, -scores[best]))][: np.count_nonzero(scores[best] > 0)])
        return found

    @cached_property
    def mean(self) -> Floats:
        """The weighted mean of all training rows, in the feature space."""
        mean: Floats = self.sizes[:, 1] @ self.centres / self.sizes[:, 1].sum()
        return mean

    def to_archive(self) -> ModelArchive:
        return self._archive(self._arrays(), names=self.names)

    def _arrays(self) -> Arrays:
        arrays = {"centres": self.centres, "deviation": self.deviation, "sizes": self.sizes}
        return self.space.arrays() | arrays

    @classmethod
    def _fields(cls, archive: ModelArchive, settings: ClusterSettings) -> dict[str, Any]:
        """Returns the constructor arguments that k-means and spectral models share, read from a model file."""
        shared, space = cls._shared_fields(archive), FeatureSpace.from_arrays(archive.arrays)
        if not (settings.k and space.width):
            raise ValueError("it has no centres")
        shapes = {"centres": (settings.k, space.width), "deviation": (space.width,), "sizes": (settings.k, 2)}
        shared |= {name: require_array(archive.arrays[name], shape) for name, shape in shapes.items()}
        return shared | {"fit_settings": settings, "space": space, "names": dict(archive.header["names"])}

    def _scores_of(self, points: Points) -> Floats:
        labels = self._centres.nearest(points)[0]
        return np.column_stack([labels, np.sqrt(self._centres.distances(points, labels))])

    @cached_property
    def _centres(self) -> Centres:
        return Centres.of(self.centres, dense=self.space.dense, unit_norm=self.space.unit_norm)


@dataclass(frozen=True, kw_only=True)
class KMeansModel(ClusterModel):
    """A k-means model, which gives a row the nearest centre."""

    FAMILY = "kmeans"

    @classmethod
    def from_archive(cls, archive: ModelArchive) -> Self:
        return cls(**cls._fields(archive, KMeansSettings(**archive.header["settings"])))


@dataclass(frozen=True, kw_only=True)
class CentreDistances(KMeansModel):
    """A k-means model whose scores are the distances from all centres, for `KMeans.transform`."""

    @property
    def outputs(self) -> int:
        return len(self.centres)

    def _scores_of(self, points: Points) -> Floats:
        return np.sqrt(self._centres.all_distances(points))


@dataclass(frozen=True, kw_only=True)
class SpectralModel(ClusterModel):
    """A spectral clustering, which embeds a row and gives it the nearest centre in the embedding."""

    FAMILY = "spectral"

    embedding: "Embedding"
    embedded_centres: Floats
    eigenvalues: Floats

    @classmethod
    def from_archive(cls, archive: ModelArchive) -> Self:
        from terafit.learner.models.cluster.spectral.embedding import Embedding

        arrays, settings = archive.arrays, SpectralSettings(**archive.header["settings"])
        fields = cls._fields(archive, settings)
        embedding = Embedding.from_arrays(arrays, fields["space"])
        centres = require_array(arrays["embedded_centres"], (settings.clusters, embedding.vectors.shape[1]))
        eigenvalues = require_array(arrays["eigenvalues"], (settings.clusters,))
        return cls(**fields, embedding=embedding, embedded_centres=centres, eigenvalues=eigenvalues)

    def _arrays(self) -> Arrays:
        spectral = {"embedded_centres": self.embedded_centres, "eigenvalues": self.eigenvalues}
        return super()._arrays() | self.embedding.arrays() | spectral

    def _scores_of(self, points: Points) -> Floats:
        return super()._scores_of(self.embedding.transform(points))

    @cached_property
    def _centres(self) -> Centres:
        return Centres.of(self.embedded_centres, dense=True)
