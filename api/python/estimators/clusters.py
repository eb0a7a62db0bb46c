"""k-means and spectral clustering, as scikit-learn estimators."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from terafit.learner.errors import OptionError
from terafit.learner.models.cluster.model import CentreDistances, ClusterModel
from terafit.learner.runtime.arrays import Floats
from terafit.python.estimators.base import Estimator
from terafit.python.in_process import WIDTH
from terafit.python.inputs import is_paths
from terafit.python.model import Model


@dataclass(repr=False, eq=False)
class _Clusterer(ClusterMixin, Estimator):  # type: ignore[misc]
    """`labels_` is there after a fit to data in memory; for files, call `predict`."""

    n_clusters: int = 8

    def predict(self, X: Any) -> NDArray[np.int32]:
        return self._scores(X)[:, 0].astype(np.int32)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> NDArray[np.int32]:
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


@dataclass(kw_only=True, repr=False, eq=False)
class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Clusterer):  # type: ignore[misc]
    """`init` is a matrix or a table of starting centres, a file of them, or an earlier `terafit.Model`."""

    FAMILY = "kmeans"

    init: Any = None
    distance: str | None = None
    scale: str | None = None
    passes: int = 300
    tol: float | None = None
    restarts: int = 1

    @property
    def inertia_(self) -> float:
        return float(self._clusters.summary["inertia"])

    @property
    def cluster_centers_(self) -> Floats:
        """In the input's units, with its columns in order. A table must hold only numbers and vectors."""
        model = self._clusters
        centres = model.space.original(model.centres)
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
        """Each row's distance from each centre."""
        model = self._clusters
        if is_paths(X):
            raise OptionError(
                "transform is for data in memory; for files, model_.decision_function has the nearest"
            )
        twin = Model(CentreDistances(**{field.name: getattr(model, field.name) for field in fields(model)}))
        rows, options = self._to_score(X)
        return twin.decision_function(rows, **options).reshape(-1, len(model.centres))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The inertia of X, negated."""
        squares = self._scores(X)[:, 1] ** 2
        return -float(squares.sum() if sample_weight is None else squares @ np.asarray(sample_weight))

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        return options if isinstance(self.init, Model) else {"centres": options.pop("init")} | options

    @property
    def _n_features_out(self) -> int:
        return len(self._clusters.centres)


@dataclass(kw_only=True, repr=False, eq=False)
class SpectralClustering(_Clusterer):
    """Unlike scikit-learn's, it can `predict` new rows."""

    FAMILY = "spectral"

    affinity: str = "auto"
    neighbours: int | None = None
    landmarks: int | None = None
    gamma: float | None = None
    distance: str | None = None
    scale: str | None = None
    restarts: int = 10
