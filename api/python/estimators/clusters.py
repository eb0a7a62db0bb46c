"""k-means and spectral clustering, as scikit-learn estimators."""

from dataclasses import field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from terafit.learner.errors import OptionError
from terafit.learner.models.cluster.model import CentreDistances, ClusterModel
from terafit.learner.runtime.arrays import Floats
from terafit.python.estimators.aliases import estimator
from terafit.python.estimators.base import Estimator
from terafit.python.in_process import WIDTH
from terafit.python.inputs import is_paths
from terafit.python.model import Model


@estimator
class _Clusterer(ClusterMixin, Estimator):  # type: ignore[misc]
    """A clustering estimator. It has `labels_` after a fit to data in memory; for files, call `predict`."""

    n_clusters: int = field(default=8, kw_only=False)

    def predict(self, X: Any) -> NDArray[np.int32]:
        """Returns each row's cluster."""
        return self._scores(X)[:, 0].astype(np.int32)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> NDArray[np.int32]:
        """Fits the clusters and returns each training row's."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        return {"k": options.pop("n_clusters"), **options}

    def _fit(self, data: Any, y: Any, options: dict[str, Any]) -> bool:
        super()._fit(data, y, options)
        if (assigned := self._clusters.assigned) is not None:
            self.labels_ = assigned
        return False

    @property
    def _clusters(self) -> ClusterModel:
        check_is_fitted(self)
        assert isinstance(self.model_.fitted, ClusterModel)
        return self.model_.fitted


@estimator
class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Clusterer):  # type: ignore[misc]
    """k-means clustering. It also takes the parameters of `Estimator`.

    Parameters
    ----------
    n_clusters : int, default 8
        The number of clusters.
    init : matrix, table, path or terafit.Model, optional
        The starting centroids. By default they are drawn by k-means||.
    distance : {"euclidean", "cosine"}, optional
        By default it is cosine for text, and otherwise euclidean.
    scale : {"standard", "idf", "none"}, optional
        By default a table's numbers are standardised, its text is weighted by idf, and a matrix is left as it is.
    passes : int, default 300
        The most iterations.
    tol : float, optional
        Stop once the centroids' squared moves sum to this fraction of a column's mean variance.
    restarts : int, default 1
        The number of runs from different seeds, of which the best is kept.

    Examples
    --------
    >>> from terafit import KMeans
    >>> sorted(KMeans(2).fit([[0], [2], [10], [12]]).cluster_centers_.tolist())
    [[1.0], [11.0]]
    """

    FAMILY = "kmeans"

    init: Any = None
    distance: str | None = None
    scale: str | None = None
    passes: int = 300
    tol: float | None = None
    restarts: int = 1

    @property
    def inertia_(self) -> float:
        """The weighted sum of the training rows' squared distances from their centroids."""
        return float(self._clusters.summary["inertia"])

    @property
    def cluster_centers_(self) -> Floats:
        """The centroids in the input's units, shape (clusters, columns). A table must hold only numbers and vectors."""
        model = self._clusters
        centres = model.space.inverse_transform(model.centres)
        if model.source.format == "libsvm":
            spread = np.zeros((len(centres), model.summary.get(WIDTH) or model.slots[-1] + 1))
            spread[:, model.slots] = centres
            return spread
        from terafit.learner.models.cluster.words import has_words, number_features

        if has_words(model.source):
            raise AttributeError("these centres have hashed features: see model_.weights()")
        slots = np.array(list(number_features(model).values()), np.uint32)
        return np.pad(centres, ((0, 0), (1, 0)))[:, model.space.vocabulary.look_up(slots)[0]]

    def transform(self, X: Any) -> Floats:
        """Returns each row's distance from each centroid, shape (rows, clusters)."""
        model = self._clusters
        if is_paths(X):
            raise OptionError(
                "transform is for data in memory; for files, model_.decision_function has the nearest"
            )
        distances = Model(CentreDistances(**{each.name: getattr(model, each.name) for each in fields(model)}))
        rows, options = self._scoring_input(X)
        return distances.decision_function(rows, **options).reshape(-1, len(model.centres))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Returns the inertia of X, negated."""
        squares = self._scores(X)[:, 1] ** 2
        return -float(squares.sum() if sample_weight is None else squares @ np.asarray(sample_weight))

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        return options if isinstance(self.init, Model) else {"centres": options.pop("init")} | options

    @property
    def _n_features_out(self) -> int:
        return len(self._clusters.centres)


@estimator
class SpectralClustering(_Clusterer):
    """Spectral clustering that can also `predict` new rows. It also takes the parameters of `Estimator`.

    Parameters
    ----------
    n_clusters, distance, scale
        As for `KMeans`.
    affinity : {"auto", "graph", "nystrom"}, default "auto"
        A graph of nearest neighbours, or Nyström's approximation of a Gaussian kernel. "auto" takes the graph up to
        100,000 rows.
    neighbours : int, optional
        The neighbours of a row in the graph, itself among them. By default there are up to 10.
    landmarks, gamma : optional
        The rows that Nyström's method samples (by default 1000), and its kernel's gamma.
    restarts : int, default 10
        The number of k-means runs on the eigenvectors, of which the best is kept.

    Examples
    --------
    >>> from terafit import SpectralClustering
    >>> labels = SpectralClustering(2).fit_predict([[x] for x in [*range(40), *range(500, 540)]])
    >>> len(set(labels[:40])), len(set(labels))
    (1, 2)
    """

    FAMILY = "spectral"

    affinity: str = "auto"
    neighbours: int | None = None
    landmarks: int | None = None
    gamma: float | None = None
    distance: str | None = None
    scale: str | None = None
    restarts: int = 10
